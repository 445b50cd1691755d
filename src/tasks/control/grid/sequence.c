#include "tasks/control/grid/sequence.h"

#include "tasks/control/grid/population.h"

enum { PRELIMINARY_ITERATION_COUNT = 500 };

static constexpr double max_stored_value_count = 0x1p29;

bool MfpGridMeshFits(const MfpGridMesh *mesh, double label_count)
{
  return MfpGridCountStoredValues(mesh->problem, label_count, (double)MfpGridCountNodes(mesh)) <=
         max_stored_value_count;
}

PetscErrorCode MfpGridDescribeMesh(MfpPool pool, const MfpGridMesh *mesh, const char **text)
{
  const MfpGridProblem *problem = mesh->problem;

  PetscFunctionBegin;
  PetscCall(
      MfpFormatString(pool, text, "%d label%s", mesh->labels->count, mesh->labels->count == 1 ? "" : "s"));
  if (problem->mode_count > 1)
    PetscCall(MfpFormatString(pool, text, "%s; %d discrete states", *text, problem->mode_count));
  for (int k = 0; k < problem->dimension; k++)
    PetscCall(MfpFormatString(pool, text, "%s; %d %snodes of %s in [%.4g, %.4g]", *text,
                              mesh->axes[k].node_count, mesh->axes[k].is_logarithmic ? "logarithmic " : "",
                              problem->axes[k].name, mesh->axes[k].limits[0], mesh->axes[k].limits[1]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSequenceSolve(MfpGridSequence *sequence, const MfpGridMesh *mesh, double tolerance,
                                    bool preliminary)
{
  MfpGridSystem *previous = sequence->system;
  const MfpGridEquilibriumPlan plan = {
      .tolerance = tolerance,
      .max_iteration_count = preliminary
                                 ? PetscMin(PRELIMINARY_ITERATION_COUNT, sequence->max_iteration_count)
                                 : sequence->max_iteration_count,
      .is_cold = !previous || (mesh && !sequence->equilibrium.is_converged),
      .is_global = preliminary || sequence->convex_solve_count < (mesh ? 2 : 1),
      .is_preliminary = preliminary,
      .skips_acceleration = previous && sequence->equilibrium.used_fictitious_play &&
                            sequence->equilibrium.is_converged && sequence->problem->is_bang_bang,
      .max_error = sequence->max_error};

  PetscFunctionBegin;
  if (!mesh && !sequence->problem->is_coupled) PetscFunctionReturn(PETSC_SUCCESS);
  if (mesh) {
    if (!MfpGridMeshFits(mesh, mesh->labels->count)) {
      const char *description;
      PetscCall(MfpGridDescribeMesh(sequence->pool, mesh, &description));
      MfpRaiseError(sequence->problem->model->comm,
                    "the grid would need more than %.0f GiB for %" PRId64 " steps and %s",
                    max_stored_value_count * 0x1p-27, sequence->problem->step_count, description);
    }
    PetscCall(MfpGridSystemCreate(sequence->pool, mesh, sequence->work, &sequence->system));
    PetscCall(plan.is_cold ? MfpGridInitialiseFields(sequence->system)
                           : MfpGridSystemTransfer(previous, sequence->system));
    if (previous) PetscCall(MfpPoolDestroy(&(MfpPool){previous->pool}));
  }
  PetscCall(MfpGridSolveEquilibrium(sequence->system, &plan, &sequence->equilibrium));
  sequence->convex_solve_count = sequence->equilibrium.found_other_basin ? 0
                                 : preliminary ? 1
                                               : sequence->convex_solve_count + (mesh != nullptr);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The derivatives of the cost by the model's parameters, from central differences of solves on the last
/// mesh.
#include "tasks/control/grid/population.h"
#include "tasks/control/grid/solver.h"

/// Collective. Solves the model with other parameter values, starting from the solution.
static PetscErrorCode SolvePerturbed(MfpPool pool, MfpGridSolver solver, const double parameter_values[],
                                     double tolerance, double *cost)
{
  const MfpGridSystem *solution = solver->sequence.system;
  MfpGridEquilibriumPlan plan = {.tolerance = tolerance,
                                 .max_iteration_count = solver->settings.max_iteration_count,
                                 .is_global = solver->sequence.convex_solve_count == 0,
                                 .skips_acceleration = solver->sequence.equilibrium.used_fictitious_play,
                                 .max_error = solver->accuracy.max_error};
  MfpGridMesh mesh = solution->mesh;
  MfpGridEquilibrium equilibrium;
  MfpGridProblem *problem;
  MfpGridSystem *system;
  MfpModel model;
  MfpMesh cells;

  PetscFunctionBegin;
  PetscCall(MfpModelRebuild(pool, solver->problem.model,
                            (MfpModelOverrides){.parameter_values = parameter_values}, &model));
  PetscCall(MfpAllocate(pool, 1, &problem));
  PetscCall(MfpGridProblemCreate(pool, model, solver->coupling, problem));
  mesh.problem = problem;
  PetscCall(MfpGridChooseLabelCells(pool, problem, &cells, &(int){}, &(bool){}));
  PetscCall(MfpMeshMerge(&cells, &solution->mesh.labels->cells));
  PetscCall(MfpGridLabelsCreate(pool, problem, &cells, solution->mesh.labels->rule.node_count, &mesh.labels));
  for (int k = 0; k < problem->dimension; k++)
    for (int side = 0; side < 2; side++)
      if (mesh.axes[k].limits[side] == solver->problem.axes[k].limits[side])
        mesh.axes[k].limits[side] = problem->axes[k].limits[side];
  PetscCall(MfpGridSystemCreate(pool, &mesh, &solver->work, &system));
  // A parameter that was 0 or 1 may have been folded away, together with a field.
  const bool has_same_fields = problem->fields.count == solver->problem.fields.count &&
                               problem->is_social == solver->problem.is_social;
  plan.is_cold = !has_same_fields;
  plan.skips_acceleration &= has_same_fields;
  PetscCall(has_same_fields ? MfpGridSystemTransfer(solution, system) : MfpGridInitialiseFields(system));
  PetscCall(MfpGridSolveEquilibrium(system, &plan, &equilibrium));
  PetscCall(MfpGridCheckEquilibrium(system, &equilibrium));
  *cost = equilibrium.totals.cost;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSolverComputeSensitivities(MfpGridSolver solver, double sensitivities[])
{
  const MfpModel model = solver->problem.model;
  // A discontinuous best response cannot reach a tight tolerance, so it needs a longer step.
  const bool is_rough = solver->sequence.equilibrium.used_fictitious_play;
  const double relative_step = is_rough ? 0.1 : 0.01,
               tolerance =
                   is_rough ? solver->accuracy.target_error / 2 : fmin(solver->accuracy.target_error, 1e-5);
  double *values;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(solver->pool, model->parameter_count, &values));
  for (int k = 0; k < model->parameter_count; k++) values[k] = model->parameters[k].value;
  for (int k = 0; k < model->parameter_count; k++) {
    const MfpModelParameter *parameter = &model->parameters[k];
    const double step = relative_step * fmin(parameter->value != 0 ? fabs(parameter->value) : 1,
                                             parameter->upper - parameter->lower);
    const double ends[2] = {fmax(parameter->value - step, parameter->lower),
                            fmin(parameter->value + step, parameter->upper)};
    double costs[2];
    for (int side = 0; side < 2; side++) {
      MfpPool pool;
      values[k] = ends[side];
      PetscCall(MfpPoolCreate(solver->pool, &pool));
      PetscCall(SolvePerturbed(pool, solver, values, tolerance, &costs[side]));
      PetscCall(MfpPoolDestroy(&pool));
    }
    values[k] = parameter->value;
    sensitivities[k] = (costs[1] - costs[0]) / (ends[1] - ends[0]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

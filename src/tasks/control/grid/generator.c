#include "tasks/control/grid/generator.h"

#include "tasks/control/grid/branches.h"

/// Appends the move by offsets [dimension] cells.
static PetscErrorCode AddMove(MfpGridBranchBuilder *builder, const double spacings[], const int offsets[],
                              MfpExpr rate)
{
  MfpGraph *graph = builder->problem->graph;
  MfpGridBranch branch = MfpGridGetRestingBranch(builder->problem);

  branch.weight = MfpMultiply(graph, branch.weight, rate);
  for (int k = 0; k < builder->problem->dimension; k++)
    branch.states[k] = MfpAdd(graph, branch.states[k], MfpConstant(graph, offsets[k] * spacings[k]));
  return MfpGridAddBoundedBranch(builder, branch, spacings);
}

static MfpExpr BuildCovariance(const MfpGridProblem *problem)
{
  const MfpDiffusionCoefficient *terms = problem->diffusions;
  MfpExpr covariance = MFP_ZERO;

  for (int i = 0; i < problem->model->diffusion_count; i++)
    for (int j = 0; j < i; j++)
      if (terms[i].source == terms[j].source)
        covariance =
            MfpAdd(problem->graph, covariance, MfpMultiply(problem->graph, terms[i].value, terms[j].value));
  return covariance;
}

static PetscErrorCode AddDriftAndDiffusion(MfpGridBranchBuilder *builder, const double spacings[])
{
  const MfpGridProblem *problem = builder->problem;
  MfpGraph *graph = problem->graph;
  const MfpExpr diagonal_rate = MfpScale(graph, 0.5 / (spacings[0] * spacings[1]), BuildCovariance(problem));

  PetscFunctionBegin;
  for (int k = 0; k < problem->dimension; k++) {
    const MfpExpr advection = MfpScale(graph, 0.5 / spacings[k], problem->axes[k].drift);
    MfpExpr diffusion = MfpUnary(graph, MFP_ABS, advection);
    if (problem->axes[k].variance != MFP_ZERO)
      diffusion = MfpBinary(
          graph, MFP_MAX, MfpScale(graph, 0.5 / PetscSqr(spacings[k]), problem->axes[k].variance), diffusion);
    diffusion = MfpSubtract(graph, diffusion, MfpUnary(graph, MFP_ABS, diagonal_rate));
    for (int sign = -1; sign <= 1; sign += 2)
      PetscCall(AddMove(builder, spacings, (int[]){k == 0 ? sign : 0, k == 1 ? sign : 0},
                        MfpAdd(graph, diffusion, MfpScale(graph, sign, advection))));
  }
  for (int corner = 0; corner < 4 && diagonal_rate != MFP_ZERO; corner++) {
    const int offsets[2] = {corner / 2 * 2 - 1, corner % 2 * 2 - 1};
    PetscCall(AddMove(
        builder, spacings, offsets,
        MfpBinary(graph, MFP_MAX, MfpScale(graph, offsets[0] * offsets[1], diagonal_rate), MFP_ZERO)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddJumpsAndLevelChanges(MfpGridBranchBuilder *builder)
{
  const MfpGridProblem *problem = builder->problem;
  MfpGraph *graph = problem->graph;
  const MfpGridBranch resting = MfpGridGetRestingBranch(problem);
  MfpExpr rate, mode_change, *sizes;
  const double *weights;
  int node_count;

  PetscFunctionBegin;
  for (const MfpJump *jump = problem->jumps; jump < problem->jumps + problem->model->jump_count; jump++) {
    const int axis = MfpGridFindAxis(problem, jump->state);
    PetscCall(MfpGridDiscretiseJump(builder, jump, &node_count, &sizes, &weights));
    for (int node = 0; node < node_count; node++) {
      MfpGridBranch branch = resting;
      branch.weight = MfpMultiply(graph, resting.weight, MfpScale(graph, weights[node], jump->rate));
      branch.states[axis] = MfpAdd(graph, resting.states[axis], sizes[node]);
      PetscCall(MfpGridAddBoundedBranch(builder, branch, nullptr));
    }
  }
  for (int k = 0; k < problem->model->finite_state_count; k++)
    for (int index = 0;
         MfpGridSelectLevelChange(problem, &problem->discrete_states[k], index, &rate, &mode_change);
         index++) {
      MfpGridBranch branch = resting;
      branch.weight = MfpMultiply(graph, resting.weight, rate);
      branch.mode = MfpAdd(graph, resting.mode, mode_change);
      PetscCall(MfpGridAddBranch(builder, branch));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridBuildGenerator(MfpPool pool, const MfpGridMesh *mesh, MfpGridTransition *transition)
{
  const MfpGridProblem *problem = mesh->problem;
  MfpGraph *graph = problem->graph;
  double spacings[MFP_GRID_MAX_DIMENSION] = {1, 1};
  MfpExpr drift_bounds[MFP_GRID_MAX_DIMENSION][2];
  MfpGridBranchBuilder builder;

  PetscFunctionBegin;
  PetscCall(MfpGridBeginBranches(pool, problem, transition, &builder));
  for (int k = 0; k < problem->dimension; k++) {
    spacings[k] = MfpGridGetSpacing(&mesh->axes[k]);
    for (int side = 0; side < 2; side++) { // The drift may not point outward at the node next to a bound.
      const MfpExpr distance = MfpGridBuildDistance(&builder, k, side, problem->axes[k].variable);
      drift_bounds[k][side] =
          MfpIf(graph, MfpBinary(graph, MFP_LESS, distance, MfpConstant(graph, spacings[k])), MFP_ZERO,
                MfpConstant(graph, side ? INFINITY : -INFINITY));
      transition->extensions[k][side] =
          problem->axes[k].is_periodic ? MFP_GRID_EXTEND_PERIODIC : MFP_GRID_EXTEND_CONSTANT;
    }
  }
  PetscCall(MfpGridConstrainControls(&builder, drift_bounds));
  PetscCall(AddDriftAndDiffusion(&builder, spacings));
  PetscCall(AddJumpsAndLevelChanges(&builder));
  MfpGridMergeBranches(graph, transition);
  PetscFunctionReturn(PETSC_SUCCESS);
}

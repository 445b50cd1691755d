/// Infinite horizons, discounted or ergodic. The feedback is the limit of the Riccati solution as the time to
/// go grows, and the cost is the mean running cost under the stationary law: the growth rate of the
/// undiscounted value.

#include "tasks/control/riccati/solution.h"

static PetscErrorCode ComputeFeedback(MfpPool pool, const MfpRiccatiSolution *solution, MfpAffine *feedback)
{
  MfpRiccatiState rates;
  bool convex;

  PetscFunctionBegin;
  PetscCall(MfpEquationsAllocateState(pool, &solution->equations, &rates));
  PetscCall(
      MfpEquationsComputeStep(pool, &solution->equations, 0, 0, solution->state, rates, feedback, &convex));
  if (!convex) PetscCall(MfpEquationsRaiseBreakdownError(&solution->equations, 0));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Solves drift(x, y) = force(x, y) = 0. With y = K x + s, the local parts of both equations' matrices are
/// those of the stable closed loop, so that s and then x can be eliminated.
static PetscErrorCode SolveSteadyMeans(MfpPool pool, const MfpCanonicalSystem *system, MfpAffine k,
                                       MfpAffine *x, MfpAffine *y, bool *solved)
{
  MfpAffine closed_drift = {0}, by_state = {0}, by_offset = {0}, offset = {0}, constant;

  PetscFunctionBegin;
  PetscCall(MfpAffineAdd(pool, 1, system->drift[0], &closed_drift));
  PetscCall(MfpAffineAddProduct(pool, 1, system->drift[1], k, &closed_drift));
  // force + K drift = by_state x + by_offset s
  PetscCall(MfpAffineAdd(pool, 1, system->force[0], &by_state));
  PetscCall(MfpAffineAddProduct(pool, 1, system->force[1], k, &by_state));
  PetscCall(MfpAffineAddProduct(pool, 1, k, closed_drift, &by_state));
  PetscCall(MfpAffineAdd(pool, 1, system->force[1], &by_offset));
  PetscCall(MfpAffineAddProduct(pool, 1, k, system->drift[1], &by_offset));
  PetscCall(MfpAffineAddSolution(pool, -1, by_offset, MFP_MATRIX_INVERTIBLE, by_state, &offset, solved));
  if (!*solved) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAffineAddProduct(pool, 1, system->drift[1], offset, &closed_drift));
  PetscCall(MfpAffineGetConstantPart(pool, closed_drift, &constant));
  PetscCall(MfpAffineAddSolution(pool, -1, closed_drift, MFP_MATRIX_INVERTIBLE, constant, x, solved));
  PetscCall(MfpAffineAddProduct(pool, 1, k, *x, y));
  PetscCall(MfpAffineAddImage(pool, 1, offset, *x, y));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets `map`, which is zero on entry, to the one with the local part `local` and the value `image` at `x`.
static PetscErrorCode AnchorMap(MfpPool pool, MfpAffine local, MfpAffine x, MfpAffine image, MfpAffine map)
{
  PetscFunctionBegin;
  PetscCall(MfpAffineAdd(pool, 1, local, &map));
  PetscCall(MfpAffineAddProduct(pool, -1, local, x, &image));
  for (int64_t point = 0; point < map.points->local_range.count; point++)
    for (int row = 0; row < map.row_count; row++)
      MfpAffineGetRow(map, point, row)[map.column_count] = MfpAffineGetConstant(image, point, row);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A game's Riccati solution may oscillate forever. Its stationary equilibrium then attracts no other initial
/// law, and is found directly, with a feedback that does not respond to the population.
static PetscErrorCode SolveStaticGame(MfpPool pool, MfpRiccati riccati, double *cost)
{
  MfpRiccatiSolution *fluctuation = &riccati->fluctuation;
  MfpIntegrationResult result;
  MfpCanonicalSystem system;
  MfpAffine x = {0}, y = {0}, a = {0}, local_feedback, gain = riccati->gain_shape;
  double mean_cost = 0;
  bool solved;

  PetscFunctionBegin;
  PetscCall(MfpRiccatiIntegrateToSteadyState(riccati, MFP_EQUATIONS_FLUCTUATION, fluctuation, cost, &result));
  PetscCall(MfpRiccatiCheckIntegration(&fluctuation->equations, result));
  PetscCall(ComputeFeedback(pool, fluctuation, &local_feedback));
  PetscCall(MfpCanonicalSystemCreate(pool, &fluctuation->equations, &system));
  PetscCall(SolveSteadyMeans(pool, &system, fluctuation->state.costate, &x, &y, &solved));
  PetscCall(MfpCanonicalSystemApply(pool, 1, system.control, x, y, &a));
  PetscCall(MfpAddMeanRunningCost(pool, &riccati->terms, 1, x, a, &mean_cost));
  PetscCall(MfpAllreduceSum(riccati->points.comm, 1, &mean_cost));

  MfpCheck(solved && isfinite(mean_cost), riccati->model->comm,
           "the game has no unique stationary equilibrium: the equations of its means are singular");
  *cost += mean_cost;
  PetscCall(MfpAffineAllocate(pool, &gain));
  PetscCall(AnchorMap(pool, local_feedback, x, a, gain));
  PetscCall(MfpRiccatiStoreGain(pool, riccati, 0, gain));
  PetscCall(AnchorMap(pool, fluctuation->state.costate, x, y, MfpRiccatiViewOutput(riccati, 0)));
  riccati->discrete = (MfpRiccatiSolution){.state.costate = MfpRiccatiViewOutput(riccati, 0),
                                           .max_value_norm = fluctuation->max_value_norm};
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiSolveStationary(MfpRiccati riccati)
{
  MfpRiccatiSolution *solution = &riccati->discrete;
  MfpIntegrationResult result;
  MfpAffine feedback;
  MfpPool scratch;
  double cost;

  PetscFunctionBegin;
  PetscCall(MfpRiccatiIntegrateToSteadyState(riccati, MFP_EQUATIONS_FULL, solution, &cost, &result));
  PetscCall(MfpPoolCreate(riccati->solution_pool, &scratch));
  if (result.status != MFP_INTEGRATION_COMPLETE && riccati->terms.is_game &&
      riccati->problem.has_additive_noise) {
    PetscCall(SolveStaticGame(scratch, riccati, &cost));
    riccati->has_frozen_means = true;
  } else {
    PetscCall(MfpRiccatiCheckIntegration(&solution->equations, result));
    PetscCall(ComputeFeedback(scratch, solution, &feedback));
    PetscCall(MfpRiccatiStoreGain(scratch, riccati, 0, feedback));
    PetscCall(PetscArraycpy(riccati->output_costates, solution->state.costate.entries,
                            MfpAffineGetLength(riccati->costate_shape)));
  }
  PetscCall(MfpPoolDestroy(&scratch));
  riccati->continuous_cost = riccati->discrete_cost = cost;
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/grid/finite_horizon.h"

#include "tasks/control/grid/population.h"

enum { BLOCK_SIZE = MFP_GRID_BLOCK_SIZE };

static PetscErrorCode ComputeBestResponse(MfpGridSystem *system, MfpGridResponsePlan *plan, double *value)
{
  const MfpGridProblem *problem = system->problem;
  const int64_t step_count = problem->step_count, point_count = system->point_count;

  PetscFunctionBegin;

  plan->search.cost_scale = system->gross_cost / (double)step_count;
  MfpGridSystemSelectTime(system, step_count, plan->controls);
  MfpGridLoadEntries(system, plan->fields, step_count);
  MfpGridFormulasRun(system->terminal.value, system->slots, 0, point_count,
                     system->values + step_count * point_count, 0);
  for (int64_t step = step_count - 1; step >= 0; step--) {
    for (int k = 0; k < problem->control_count && plan->start != plan->controls; k++) {
      const int64_t offset = (k * step_count + step) * point_count;
      const double *start = plan->start             ? plan->start + offset
                            : step < step_count - 1 ? plan->controls + offset + point_count
                                                    : nullptr;
      if (start) PetscCall(PetscArraycpy(plan->controls + offset, start, point_count));
    }
    MfpGridSystemSelectTime(system, step, plan->controls);
    MfpGridLoadEntries(system, plan->fields, step);
    PetscCall(MfpGridSystemSetStencils(system));
    MfpGridSystemFitSpline(system, system->values + (step + 1) * point_count);

    MfpGridMinimise(system->minimiser, system->slots, point_count, &plan->search,
                    system->values + step * point_count);
    PetscCall(MfpGridSystemAddWork(system, plan->search.is_global ? 8 : 2));
  }
  PetscCall(
      MfpGridComputeExpectation(system, system->initial_masses, system->values, value, &system->value_scale));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the costs at the selected time index to `sums`, and scatters the masses along the objective's
/// branches.
static void AdvanceMasses(MfpGridSystem *system, MfpGridObjective *objective, const double *masses,
                          double discount, double sums[])
{
  const int location_count = 1 + system->problem->dimension;

  for (int64_t first = 0; first < system->point_count; first += BLOCK_SIZE) {
    const int count = (int)PetscMin(BLOCK_SIZE, system->point_count - first);
    MfpGridFormulasRun(objective->weights, system->slots, first, count, system->block_outputs, BLOCK_SIZE);
    MfpGridAddBlockCosts(system, first, count, masses, discount, sums);
    MfpGridFormulasRun(objective->locate, system->slots, first, count, objective->locations, BLOCK_SIZE);
    for (int j = 0; j < objective->branch_count; j++) {
      double *weights = system->block_outputs + (MFP_GRID_OUTPUT_FIRST_WEIGHT + j) * BLOCK_SIZE;
      for (int i = 0; i < count; i++) weights[i] *= masses[first + i];
      MFP_SIMD(MfpGridSplineScatter)(&system->spline, count,
                                     objective->locations + j * location_count * BLOCK_SIZE, weights);
    }
  }
}

/// The adjoint of the forward solve, for the social optimum. It measures the multipliers, and overwrites
/// `values` with the feedback's own.
static PetscErrorCode SolveAdjoint(MfpGridSystem *system, const MfpGridForwardPlan *plan,
                                   MfpGridTotals *totals)
{
  const int64_t step_count = system->problem->step_count, point_count = system->point_count;

  PetscFunctionBegin;
  for (int64_t n = step_count; n >= 0; n--) {
    MfpGridSystemSelectTime(system, n, plan->controls);
    MfpGridLoadEntries(system, system->measured, n);
    if (n < step_count) {
      PetscCall(MfpGridSystemSetStencils(system));
      MfpGridSystemFitSpline(system, system->values + (n + 1) * point_count);
    }
    PetscCall(MfpGridMeasureMultipliers(system, n, plan->masses + n * point_count,
                                        system->values + n * point_count));
    PetscCall(MfpGridSystemAddWork(system, 1));
  }
  PetscCall(MfpGridComputeExpectation(system, system->initial_masses, system->values, &totals->lagrangian,
                                      nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateFeedback(MfpGridSystem *system, const MfpGridForwardPlan *plan,
                                       MfpGridTotals *totals)
{
  const MfpGridProblem *problem = system->problem;
  double sums[MFP_GRID_SUM_COUNT] = {}, discount = 1, *masses = plan->masses;

  PetscFunctionBegin;
  PetscCall(PetscArraycpy(masses, system->initial_masses, system->point_count));
  for (int64_t step = 0; step < problem->step_count; step++) {
    MfpGridSystemSelectTime(system, step, plan->controls);
    PetscCall(MfpGridMeasureFields(system, plan, step, masses));
    PetscCall(MfpGridSystemSetStencils(system));
    MfpGridSystemBeginScatter(system, masses + system->point_count);
    AdvanceMasses(system, &system->running, masses, discount, sums);
    masses += system->point_count;
    discount *= problem->discount_factor;
    MfpGridSystemEndScatter(system, true, masses);
    PetscCall(MfpGridSystemAddWork(system, 1));
  }
  MfpGridSystemSelectTime(system, problem->step_count, plan->controls);
  PetscCall(MfpGridMeasureFields(system, plan, problem->step_count, masses));
  AdvanceMasses(system, &system->terminal, masses, discount, sums);
  PetscCall(MfpGridReduceCosts(system, sums, totals));
  if (problem->is_social && !plan->skips_multipliers) PetscCall(SolveAdjoint(system, plan, totals));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeGap(MfpGridSystem *, const MfpGridTotals *totals, double value, double *gap)
{
  *gap = totals->lagrangian - value;
  return PETSC_SUCCESS;
}

const MfpGridScheme mfp_grid_finite_horizon = {
    .respond = ComputeBestResponse, .evaluate = EvaluateFeedback, .compute_gap = ComputeGap};

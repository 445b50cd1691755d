/// The Riccati equations of the time-discrete problem.
#include <cblas.h>

#include "base/progress.h"
#include "tasks/control/riccati/solution.h"

PetscErrorCode MfpRiccatiStoreGain(MfpPool scratch, MfpRiccati riccati, int64_t step, MfpAffine feedback)
{
  const int64_t width = riccati->gain_shape.row_count * MfpAffineGetWidth(riccati->gain_shape);
  const double *gathered;

  PetscFunctionBegin;
  PetscCall(MfpPointsGather(scratch, &riccati->points, width, feedback.entries, &gathered));
  PetscCall(PetscArraycpy(MfpRiccatiGetGain(riccati, step), gathered, riccati->points.count * width));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiUpdateMaxNorms(MfpRiccatiSolution *solution)
{
  double linear, constant, unused, value;

  PetscFunctionBegin;
  PetscCall(MfpAffineComputeNorms(solution->state.costate, &linear, &constant));
  PetscCall(MfpAffineComputeNorms(solution->state.value, &unused, &value));
  solution->max_linear_norm = fmax(solution->max_linear_norm, linear);
  solution->max_constant_norm = fmax(solution->max_constant_norm, constant);
  solution->max_value_norm = fmax(solution->max_value_norm, value);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckFinite(MfpRiccati riccati, MfpRiccatiSolution *solution, double time)
{
  PetscFunctionBegin;
  PetscCall(MfpRiccatiUpdateMaxNorms(solution));
  MfpCheck(isfinite(solution->max_linear_norm + solution->max_constant_norm + solution->max_value_norm),
           riccati->model->comm,
           "the Riccati solution is not finite at t = %.4g: a coefficient is not, or the states grow without "
           "bound",
           time);
  PetscFunctionReturn(PETSC_SUCCESS);
}

typedef enum { STORE_NOTHING, STORE_GAINS, STORE_OUTPUTS } SweepOutput;

/// Solves backward from the horizon. Anything is stored only if `step_count` is the model's.
static PetscErrorCode SweepBackward(MfpRiccati riccati, int64_t step_count, SweepOutput output,
                                    MfpRiccatiSolution *solution)
{
  const MfpRiccatiState state = solution->state;

  const double horizon = riccati->model->settings.horizon, h = horizon / (double)step_count,
               discount_factor = MfpRiccatiGetDiscountFactor(riccati, h);
  MfpProgress progress = MfpProgressBegin(riccati->points.comm, "Riccati step", 0, step_count);
  int output_index = riccati->output_count - 1;

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(state.costate.entries, state.length));
  PetscCall(MfpEquationsAddTerminalCondition(&solution->equations, state));
  for (int64_t step = step_count;; step--) {
    PetscCall(CheckFinite(riccati, solution, horizon * (double)step / (double)step_count));
    if (output == STORE_OUTPUTS && step == riccati->output_steps[output_index]) {
      const MfpAffine costate = MfpRiccatiViewOutput(riccati, output_index--);
      PetscCall(PetscArraycpy(costate.entries, state.costate.entries, MfpAffineGetLength(costate)));
    }
    if (step == 0) PetscFunctionReturn(PETSC_SUCCESS);

    const double time = horizon * (double)(step - 1) / (double)step_count;
    MfpPool scratch;
    MfpAffine feedback;
    bool convex;
    if (discount_factor != 1) cblas_dscal((int)state.length, discount_factor, state.costate.entries, 1);
    PetscCall(MfpPoolCreate(riccati->solution_pool, &scratch));
    PetscCall(
        MfpEquationsComputeStep(scratch, &solution->equations, time, h, state, state, &feedback, &convex));
    if (!convex) PetscCall(MfpEquationsRaiseBreakdownError(&solution->equations, time));
    if (output == STORE_GAINS) PetscCall(MfpRiccatiStoreGain(scratch, riccati, step - 1, feedback));
    PetscCall(MfpPoolDestroy(&scratch));
    PetscCall(MfpProgressUpdate(&progress, step_count - step + 1));
  }
}

PetscErrorCode MfpRiccatiSolveDiscrete(MfpRiccati riccati, MfpEquationsPart part,
                                       MfpRiccatiSolution *solution)
{
  PetscFunctionBegin;
  *solution = (MfpRiccatiSolution){};
  PetscCall(MfpEquationsCreate(riccati->solution_pool, &riccati->terms, part, &solution->equations));
  PetscCall(MfpEquationsAllocateState(riccati->solution_pool, &solution->equations, &solution->state));
  PetscCall(SweepBackward(riccati, riccati->step_count,
                          part == MFP_EQUATIONS_FLUCTUATION ? STORE_NOTHING : STORE_GAINS, solution));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// E[X.V X + 2 X.Lambda + value] = integral of  trace(K covariance) + m.(V m + 2 Lambda) + value
PetscErrorCode MfpRiccatiEvaluateCost(MfpRiccati riccati, MfpRiccatiState state, bool with_means,
                                      double *cost)
{
  const MfpPoints *points = &riccati->points;
  const MfpAffine law = riccati->initial_law;
  MfpAffine image = {0}; // its local part is K times the covariance, and its constant V m
  MfpPool scratch;

  PetscFunctionBegin;
  *cost = NAN;
  if (!law.entries) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPoolCreate(riccati->solution_pool, &scratch));
  PetscCall(MfpAffineAddProduct(scratch, 1, state.cost, law, &image));
  *cost = MfpAffineIntegrateConstant(state.value);
  if (with_means)
    *cost += MfpAffineIntegrateProduct(law, image) + 2 * MfpAffineIntegrateProduct(law, state.cost);
  for (int64_t point = 0; point < points->local_range.count; point++)
    for (int k = 0; k < law.row_count; k++)
      *cost += points->weight[points->local_range.first + point] * MfpAffineGetRow(image, point, k)[k];
  PetscCall(MfpAllreduceSum(points->comm, 1, cost));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Rounding errors next to a pole grow with the step count, so the estimate that changed least is the result.
PetscErrorCode MfpRiccatiExtrapolate(MfpRiccati riccati)
{
  static constexpr int step_counts[] = {24,  36,  48,  72,   96,   144,  192, 288,
                                        384, 576, 768, 1152, 1536, 2304, 3072};
  constexpr int level_count = sizeof step_counts / sizeof *step_counts;
  constexpr int max_degree = 5;
  constexpr double tolerance = 1e-8;
  constexpr double max_relative_error = 1e-4;
  MfpRiccatiSolution solution = {.equations = riccati->discrete.equations};
  double table[level_count][max_degree + 1], previous_estimate = NAN, min_error = INFINITY; // Neville's table

  PetscFunctionBegin;
  PetscCall(MfpEquationsAllocateState(riccati->solution_pool, &solution.equations, &solution.state));
  PetscCall(SweepBackward(riccati, riccati->step_count, STORE_OUTPUTS, &solution));
  for (int level = 0; level < level_count && min_error > tolerance; level++) {
    double *row = table[level];
    const int degree = PetscMin(level, max_degree);
    PetscCall(SweepBackward(riccati, step_counts[level], STORE_NOTHING, &solution));
    PetscCall(MfpRiccatiEvaluateCost(riccati, solution.state, true, &row[0]));
    for (int k = 1; k <= degree; k++)
      row[k] = row[k - 1] + (row[k - 1] - table[level - 1][k - 1]) /
                                ((double)step_counts[level] / step_counts[level - k] - 1);
    const double error =
        fabs(row[degree] - previous_estimate) / (fabs(row[degree]) + fabs(row[0] - table[0][0]) + 1e-300);
    if (level > 1 && error < min_error) {
      min_error = error;
      riccati->continuous_cost = row[degree];
    }
    previous_estimate = row[degree];
  }
  MfpCheck(min_error <= max_relative_error, riccati->model->comm,
           "the cost does not converge as the time step shrinks: the game has no equilibrium at or near "
           "model.horizon = %g",
           riccati->model->settings.horizon);
  PetscFunctionReturn(PETSC_SUCCESS);
}

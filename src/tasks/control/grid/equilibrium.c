#include "tasks/control/grid/equilibrium.h"

#include "tasks/control/grid/anderson.h"
#include "tasks/control/grid/finite_horizon.h"
#include "tasks/control/grid/residual.h"
#include "tasks/control/grid/stationary.h"

enum {
  STALL_ITERATION_COUNT =
      30, ///< Anderson acceleration has stalled if so many iterations do not halve the residual.
  MAX_RESTART_COUNT = 4,
  MAX_CONTINUATION_STEP_COUNT = 10,
  MIN_PLAY_ITERATION_COUNT = 128,
  FORECAST_START_COUNT = 512, ///< Fictitious play that has not converged by then is taken to cycle.
  MIN_HISTORY_DEPTH = 6,
  MAX_HISTORY_DEPTH = 24,
  MAX_HISTORY_LENGTH = 1 << 22 ///< Over all ranks. A longer history would cost more than it saves.
};

/// Gains of the global search, relative to one step's cost: the least that is not rounding, and the least
/// that shows a second basin instead of a ripple of the spline.
static constexpr double min_improvement = 1e-5;
static constexpr double basin_improvement = 1e-2;

typedef struct {
  MfpGridSystem *system;
  const MfpGridScheme *scheme;
  const MfpGridEquilibriumPlan *plan;
  MfpGridEquilibrium *result;
  MfpPool pool;
  int64_t length;      ///< Of the system's fields.
  double *best_fields; ///< [length]
  MfpGridResidual residual;
  bool is_cold, always_searches_globally;
} FixedPoint;

const MfpGridScheme *MfpGridGetScheme(const MfpGridProblem *problem)
{
  return problem->is_stationary ? &mfp_grid_stationary : &mfp_grid_finite_horizon;
}

double MfpGridGetCostScale(const MfpGridSystem *system, double cost)
{
  return fmax(fmax(fabs(cost), 0.1 * system->gross_cost), 1e-5 * system->value_scale + 1e-300);
}

static double GetGapTolerance(const FixedPoint *solver)
{
  return solver->plan->tolerance / 4 * MfpGridGetCostScale(solver->system, solver->result->totals.cost);
}

static PetscErrorCode ComputeResidual(FixedPoint *solver)
{
  PetscFunctionBegin;
  PetscCall(MfpGridResidualCompute(&solver->residual));
  solver->result->residual = solver->residual.relative_norm;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void ClipRoots(MfpGridSystem *system)
{
  const MfpGridProblem *problem = system->problem;

  for (int k = 0; k < problem->fields.count; k++)
    for (int64_t n = 0; n < problem->time_count && problem->fields.items[k].kind == MFP_GRID_FIELD_ROOT;
         n++) {
      const MfpAggregate *root = problem->fields.items[k].aggregate;
      double *values = system->fields + MfpGridGetEntryOffset(system, n, k);
      for (int64_t label = 0; label < system->mesh.labels->local.count; label++)
        values[label] = PetscClipInterval(values[label], root->lower, root->upper);
    }
}

/// Collective. Fails with the latest time and a state at which the value is not finite.
static PetscErrorCode RaiseValueError(const MfpGridSystem *system)
{
  const MfpGridProblem *problem = system->problem;
  double position = -1; // time index * nodes + node
  char state[128] = "";

  PetscFunctionBegin;
  for (int64_t i = 0; i < problem->time_count * system->point_count; i++) {
    const int64_t time_index = i / system->point_count;
    if (!isfinite(system->values[i]))
      position = fmax(position, (double)(time_index * system->node_count + i % system->node_count));
  }
  PetscCall(MfpAllreduceMax(system->mesh.labels->comm, 1, &position));
  MfpCheck(position >= 0, problem->model->comm,
           "policy iteration on the grid did not converge: the cost may have no minimum, or the controls "
           "need bounds");
  const int64_t time_index = (int64_t)position / system->node_count,
                node = (int64_t)position % system->node_count;
  for (int k = 0; k < problem->dimension; k++) {
    const int64_t index =
        (k == 0 ? node / system->mesh.axes[1].node_count : node) % system->mesh.axes[k].node_count;
    snprintf(state + strlen(state), sizeof state - strlen(state), ", %.30s = %.4g", problem->axes[k].name,
             MfpGridGetState(&system->mesh.axes[k], (double)index));
  }
  MfpRaiseError(problem->model->comm,
                "the value function on the grid is not finite at step %" PRId64
                "%s: a formula leaves its domain there, or the cost has no "
                "minimum; set bounds on the states or controls",
                time_index, state);
}

static PetscErrorCode ComputeBestResponse(FixedPoint *solver, MfpGridResponsePlan *response, double *value)
{
  PetscFunctionBegin;
  PetscCall(solver->scheme->respond(solver->system, response, value));
  if (solver->result->iteration_count == 0 && !isfinite(*value)) PetscCall(RaiseValueError(solver->system));
  solver->result->iteration_count++;
  solver->system->work->iteration_count++;
  if (response->search.is_global)
    PetscCall(MfpAllreduceMax(solver->system->mesh.labels->comm, 1, &response->search.improvement));
  else response->search.improvement = 0;
  // Without a guess the local search may start in any basin, which says nothing about convexity.
  solver->result->found_other_basin |= response->search.improvement > basin_improvement && response->start;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateControls(FixedPoint *solver)
{
  const MfpGridForwardPlan plan = {.controls = solver->system->controls,
                                   .masses = solver->system->masses,
                                   .measured_usage =
                                       solver->system->problem->is_stationary ? MFP_GRID_USED_OBSERVED : 0};
  return solver->scheme->evaluate(solver->system, &plan, &solver->result->totals);
}

/// Replaces the controls by the best response to the fields, and measures the fields that they produce.
static PetscErrorCode ApplyMap(FixedPoint *solver)
{
  MfpGridSystem *system = solver->system;
  const bool is_checked_later = system->problem->is_coupled;
  MfpGridResponsePlan response = {.fields = system->fields,
                                  .start = solver->is_cold ? nullptr : system->controls,
                                  .controls = system->controls,
                                  .search.is_global = solver->is_cold || solver->always_searches_globally ||
                                                      (solver->plan->is_global && !is_checked_later)};
  double value;

  PetscFunctionBegin;
  solver->is_cold = false;
  PetscCall(ComputeBestResponse(solver, &response, &value));
  PetscCall(EvaluateControls(solver));
  PetscCall(ComputeResidual(solver));
  if (!isfinite(value + solver->result->totals.cost)) {
    solver->result->residual = INFINITY;
    for (int64_t i = 0; i < solver->length; i++) solver->residual.values[i] = NAN;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the best response to the measured fields, and its gap.
static PetscErrorCode ComputeGap(FixedPoint *solver, const double *start, bool is_global)
{
  MfpGridSystem *system = solver->system;
  MfpGridResponsePlan response = {.fields = system->measured,
                                  .start = start,
                                  .controls = system->responses,
                                  .search.is_global = is_global};
  double value;

  PetscFunctionBegin;
  PetscCall(ComputeBestResponse(solver, &response, &value));
  PetscCall(solver->scheme->compute_gap(system, &solver->result->totals, value, &solver->result->gap));
  solver->always_searches_globally |=
      response.search.improvement > min_improvement && solver->result->gap > GetGapTolerance(solver);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Iterates until the residual is within `tolerance`, or else ends at the fields with the smallest one.
static PetscErrorCode RunAnderson(FixedPoint *solver, double tolerance)
{
  MfpGridSystem *system = solver->system;
  const MfpGridEquilibrium *result = solver->result;
  double global_length = (double)solver->length, best_norm = INFINITY, reference_norm = INFINITY, norm;
  MfpGridAnderson anderson;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(ApplyMap(solver));
  if (result->residual <= tolerance || isinf(result->residual)) PetscFunctionReturn(PETSC_SUCCESS);
  MfpGridResidualSetWeights(&solver->residual);
  PetscCall(MfpAllreduceSum(system->mesh.labels->comm, 1, &global_length));
  PetscCall(MfpPoolCreate(solver->pool, &scratch));
  PetscCall(MfpGridAndersonCreate(
      scratch, system->mesh.labels->comm, solver->length,
      (int)PetscClipInterval(MAX_HISTORY_LENGTH / global_length, MIN_HISTORY_DEPTH, MAX_HISTORY_DEPTH),
      solver->residual.weights, &anderson));
  for (int stalled_count = 0; !(result->residual <= tolerance);) {
    // `measured` is free until the next evaluation, and keeps the point that the update overwrites.
    PetscCall(PetscArraycpy(system->measured, system->fields, solver->length));
    PetscCall(MfpGridAndersonUpdate(anderson, solver->residual.values, system->fields, &norm));
    if (norm < best_norm) PetscCall(PetscArraycpy(solver->best_fields, system->measured, solver->length));
    best_norm = fmin(best_norm, norm);
    stalled_count = norm < reference_norm / 2 ? 0 : stalled_count + 1;
    if (stalled_count == 0) reference_norm = norm;
    const bool is_last = stalled_count >= STALL_ITERATION_COUNT ||
                         result->iteration_count >= solver->plan->max_iteration_count;
    if (is_last) PetscCall(PetscArraycpy(system->fields, solver->best_fields, solver->length));
    ClipRoots(system);
    PetscCall(ApplyMap(solver));
    if (is_last) break;
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Starts again from the anchor with a weak coupling, and strengthens it in steps that each move the anchor.
/// This follows the damped iteration with implicit steps, which suits a stiff map such as a large penalty on
/// a mean.
static PetscErrorCode RunContinuation(FixedPoint *solver)
{
  constexpr double tolerance = 3e-3;
  MfpGridSystem *system = solver->system;
  const int64_t max_iteration_count = solver->plan->max_iteration_count;

  PetscFunctionBegin;
  solver->residual.strength = 1e-3;
  solver->is_cold = true;
  for (int round = 0; round < MAX_CONTINUATION_STEP_COUNT && solver->residual.strength < 1 &&
                      solver->result->iteration_count < max_iteration_count;
       round++) {
    PetscCall(PetscArraycpy(system->fields, solver->residual.anchor, solver->length));
    PetscCall(RunAnderson(solver, tolerance * sqrt(solver->residual.strength)));
    const bool has_converged = solver->result->residual <= tolerance;
    if (has_converged) PetscCall(PetscArraycpy(solver->residual.anchor, system->fields, solver->length));
    solver->residual.strength *= has_converged ? 4 : 0.1;
  }
  solver->residual.strength = 1;
  PetscCall(PetscArraycpy(system->fields, solver->residual.anchor, solver->length));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveByAcceleration(FixedPoint *solver)
{
  MfpGridSystem *system = solver->system;
  MfpGridEquilibrium *result = solver->result;
  // The social cost is stationary at the fixed point, so its error is quadratic in the residual.
  double tolerance =
      solver->plan->tolerance * (system->problem->is_social && !system->problem->is_stationary ? 2 : 0.1);
  const double max_residual = fmax(tolerance, 10 * solver->plan->tolerance);

  PetscFunctionBegin;
  for (int restart = 0; restart <= MAX_RESTART_COUNT; restart++) {
    const bool searched_globally = solver->always_searches_globally;
    PetscCall(RunAnderson(solver, tolerance));
    if (restart == 0 && !system->problem->is_bang_bang && !(result->residual <= max_residual) &&
        result->iteration_count < solver->plan->max_iteration_count) {
      PetscCall(RunContinuation(solver));
      PetscCall(RunAnderson(solver, tolerance));
    }
    PetscCall(ComputeGap(solver, system->controls, solver->plan->is_global));
    result->is_converged = fabs(result->gap) <= GetGapTolerance(solver) && result->residual <= max_residual;
    const bool found_basin = solver->always_searches_globally && !searched_globally;
    if (result->is_converged || (!found_basin && !(result->residual <= tolerance))) break;
    if (!found_basin) tolerance = fmin(tolerance, result->residual) / 10;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether the masses are probabilities. Along an axis without noise, the spline's oscillate in sign.
static bool HasPositiveMasses(const MfpGridSystem *system)
{
  for (int k = 0; k < system->problem->dimension && !system->spline.is_linear; k++)
    if (system->problem->axes[k].variance == MFP_ZERO) return false;
  return true;
}

/// Mixes a fraction of the best response into the population: each control becomes the mean over those who
/// use it or, without positive masses, the plain mean.
static void MixControls(MfpGridSystem *system, double fraction)
{
  const int64_t length = system->problem->step_count * system->point_count;

  const double scale = HasPositiveMasses(system);
  for (int64_t k = 0; k < system->problem->control_count; k++)
    for (int64_t i = 0; i < length; i++) {
      const double old_mass = (1 - fraction) * (scale * fabs(system->masses[i]) + 1e-30),
                   new_mass = fraction * (scale * fabs(system->response_masses[i]) + 1e-30);
      system->controls[k * length + i] +=
          new_mass / (old_mass + new_mass) *
          (system->responses[k * length + i] - system->controls[k * length + i]);
    }
}

/// The means of the cost over the last two complete windows of iterations, each twice as long as the one
/// before.
typedef struct {
  double sum, squared_sum, means[2], standard_deviation;
} CostWindows;

static void AddCost(CostWindows *windows, int64_t count, double cost)
{
  windows->sum += cost;
  windows->squared_sum += cost * cost;
  if (count & (count - 1)) return;
  const double length = fmax((double)count / 2, 1), mean = windows->sum / length;
  *windows = (CostWindows){.means = {windows->means[1], mean},
                           .standard_deviation = sqrt(fmax(windows->squared_sum / length - mean * mean, 0))};
}

/// The iterates may cycle, with costs that differ by much more than their gaps. They have converged once the
/// mean cost has, and the result is an iterate whose cost is close to that mean.
static bool HasPlayConverged(const FixedPoint *solver, const CostWindows *windows, int64_t count)
{
  const MfpGridEquilibrium *result = solver->result;
  const double tolerance = solver->plan->max_error * MfpGridGetCostScale(solver->system, result->totals.cost);

  if (solver->system->problem->is_stationary && !(result->residual <= 10 * solver->plan->max_error))
    return false;
  if (fabs(result->gap) <= 1e-4 * GetGapTolerance(solver)) return true;
  if (count >= FORECAST_START_COUNT && fabs(result->gap) <= tolerance / 100) return true;
  return count >= MIN_PLAY_ITERATION_COUNT && fabs(result->gap) <= tolerance &&
         fabs(windows->means[1] - windows->means[0]) <= tolerance &&
         fabs(result->totals.cost - windows->means[1]) <= tolerance / 4;
}

/// Replaces the response by the best response to the measured fields extrapolated along their recent trend.
/// This derivative action damps the cycles of fictitious play, and vanishes at an equilibrium. `best_fields`
/// holds the moving average of the fields, and `fraction` is the weight of the next response.
static PetscErrorCode RespondToForecast(FixedPoint *solver, double fraction, bool is_first)
{
  // In a unit of time, the fractions add up to 1.
  constexpr double lead_time = 0.5;
  constexpr double averaging_rate = 30;
  MfpGridSystem *system = solver->system;
  MfpGridResponsePlan response = {.fields = system->fields,
                                  .start = system->responses,
                                  .controls = system->responses,
                                  .search.is_global = solver->always_searches_globally};
  double *averages = solver->best_fields, value;

  PetscFunctionBegin;
  if (is_first) PetscCall(PetscArraycpy(averages, system->measured, solver->length));
  for (int64_t i = 0; i < solver->length; i++) {
    const double trend = averaging_rate * (system->measured[i] - averages[i]);
    system->fields[i] = system->measured[i] + lead_time * trend;
    averages[i] += fraction * trend;
  }
  PetscCall(ComputeBestResponse(solver, &response, &value));
  if (isfinite(value)) PetscFunctionReturn(PETSC_SUCCESS);
  // The forecast has left the domain of a formula, as a negative density may.
  PetscCall(PetscArraycpy(system->fields, system->measured, solver->length));
  response.start = system->controls;
  PetscCall(ComputeBestResponse(solver, &response, &value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the weight of response number `count` in the mixture. At first that gives response k a share
/// proportional to k^2, so the poor early ones are soon forgotten. With forecasts it decays more slowly.
static double GetResponseFraction(int64_t count)
{
  return count < FORECAST_START_COUNT ? 3 / (double)(count + 3)
                                      : 3 / pow(FORECAST_START_COUNT, 0.75) / pow((double)count, 0.25);
}

static PetscErrorCode RunFictitiousPlay(FixedPoint *solver)
{
  MfpGridSystem *system = solver->system;
  MfpGridEquilibrium *result = solver->result;
  const MfpGridForwardPlan response_plan = {.controls = system->responses,
                                            .masses = system->response_masses,
                                            .is_frozen = true,
                                            .skips_fields = true,
                                            .skips_multipliers = true};
  CostWindows windows = {};

  PetscFunctionBegin;
  result->used_fictitious_play = true;
  // Bang-bang iterates remember their start. From the same neutral one, two meshes differ by their
  // discretisation alone.
  for (int64_t i = 0; system->problem->is_bang_bang &&
                      i < system->problem->control_count * system->problem->step_count * system->point_count;
       i++)
    system->controls[i] = NAN;
  for (int64_t count = 1;; count++) {
    PetscCall(EvaluateControls(solver));
    PetscCall(ComputeGap(solver, count == 1 ? system->controls : system->responses,
                         solver->always_searches_globally));
    if (system->problem->is_stationary) PetscCall(ComputeResidual(solver));
    AddCost(&windows, count, result->totals.cost);
    if (HasPlayConverged(solver, &windows, count) && solver->plan->is_global &&
        !solver->always_searches_globally)
      PetscCall(ComputeGap(solver, system->responses, true));
    result->is_converged =
        HasPlayConverged(solver, &windows, count) ||
        (solver->plan->is_preliminary && count == MIN_PLAY_ITERATION_COUNT / 4 && isfinite(result->gap));
    result->drift = count < MIN_PLAY_ITERATION_COUNT
                        ? 0
                        : fabs(windows.means[1] - windows.means[0]) + windows.standard_deviation;
    PetscCall(PetscArraycpy(system->fields, system->measured, solver->length));
    if (result->is_converged || !isfinite(result->gap) ||
        result->iteration_count >= solver->plan->max_iteration_count)
      break;
    const double gross_cost = system->gross_cost, fraction = GetResponseFraction(count);
    if (count >= FORECAST_START_COUNT)
      PetscCall(RespondToForecast(solver, fraction, count == FORECAST_START_COUNT));
    if (HasPositiveMasses(system))
      PetscCall(solver->scheme->evaluate(system, &response_plan, &(MfpGridTotals){}));
    system->gross_cost = gross_cost;
    MixControls(system, fraction);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSolveEquilibrium(MfpGridSystem *system, const MfpGridEquilibriumPlan *plan,
                                       MfpGridEquilibrium *result)
{
  const MfpGridProblem *problem = system->problem;
  FixedPoint solver = {.system = system,
                       .scheme = MfpGridGetScheme(problem),
                       .plan = plan,
                       .result = result,
                       .length = MfpGridGetEntryOffset(system, problem->time_count, 0),
                       .is_cold = plan->is_cold};

  PetscFunctionBegin;
  *result = (MfpGridEquilibrium){};
  PetscCall(MfpPoolCreate(system->pool, &solver.pool));
  PetscCall(MfpAllocate(solver.pool, solver.length, &solver.best_fields));
  PetscCall(MfpGridResidualCreate(solver.pool, system, &solver.residual));
  if (!problem->is_coupled) {
    PetscCall(ApplyMap(&solver));
    result->is_converged = isfinite(result->residual);
  } else if (!plan->skips_acceleration) {
    PetscCall(SolveByAcceleration(&solver));
  }
  if (problem->is_coupled && !problem->has_root && !result->is_converged &&
      (!plan->is_preliminary || problem->is_bang_bang))
    PetscCall(RunFictitiousPlay(&solver));
  PetscCall(MfpPoolDestroy(&solver.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridCheckEquilibrium(const MfpGridSystem *system, const MfpGridEquilibrium *result)
{
  const MfpGridProblem *problem = system->problem;
  MPI_Comm comm = problem->model->comm;

  PetscFunctionBegin;
  MfpCheck(!(result->totals.violation > 1e-6), comm, "under the grid's feedback a rate is negative%s",
           problem->is_stationary ? "; bound the controls"
                                  : ", or the rates of a state times the time step exceed 1; bound the "
                                    "controls, or raise model.steps");
  if (result->is_converged) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(isfinite(result->totals.cost + result->gap), comm,
           "the cost on the grid is not finite after %" PRId64
           " iterations: a formula leaves its domain, or the cost has no minimum",
           result->iteration_count);
  MfpCheck(!problem->has_root, comm,
           "the grid found no root() that clears its condition: the relative residual is %.2g after %" PRId64
           " iterations. Check that the condition changes sign between lo and hi",
           result->residual, result->iteration_count);
  MfpRaiseError(
      comm,
      "the grid did not converge to %s in %" PRId64
      " iterations: a best response saves %.3g of the cost %.6g. Raise "
      "grid.iterations or grid.tolerance; if that does not help, none may exist among feedback controls",
      problem->is_social ? "the social optimum" : "an equilibrium", result->iteration_count, result->gap,
      result->totals.cost);
}

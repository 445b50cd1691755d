/// The Riccati equations in continuous time, by an explicit Runge-Kutta method of ARKODE, in the time to go.
#include <arkode/arkode_arkstep.h>
#include <cblas.h>

#include "base/progress.h"
#include "particles/ode_vector.h"

#include "tasks/control/riccati/solution.h"

/// After WARMUP_STEP_COUNT steps, the current step size is extrapolated and compared with the step limit.
enum {
  WARMUP_STEP_COUNT = 2000,
  MAX_STEP_COUNT = 100'000,
  MAX_STATIONARY_STEP_COUNT = 20'000,
  MAX_NONCONVEX_COUNT = 200
};

typedef struct {
  MfpRiccati riccati;
  const MfpRiccatiSolution *scales; ///< The equations, and the norms that bound the tolerances from below.
  MfpRiccatiState state;
  double relative_tolerance;
  int64_t max_step_count;
  SUNContext context;
  void *integrator;
  N_Vector vector; ///< A view of `state`.
  N_Vector initial_rates;
  double time_to_go;
  PetscErrorCode error; ///< The first error raised in a callback.
  double costate_norm;  ///< The norm of the costate's linear part after the latest step.
  int64_t nonconvex_count;
  MfpIntegrationResult result;
  MfpProgress progress;
} RiccatiIntegration;

/// The vectors are SUNDIALS' serial ones, which every build has. A vector operation has no argument that
/// could carry the communicator of their norm.
static thread_local MPI_Comm norm_comm;

static sunrealtype ComputeWeightedRmsNorm(N_Vector vector, N_Vector weights)
{
  double sums[2] = {N_VWSqrSumLocal_Serial(vector, weights), (double)N_VGetLength(vector)};
  return MfpAllreduceSum(norm_comm, 2, sums) ? NAN : sqrt(sums[0] / sums[1]);
}

/// Views `vector` as a state. A rank without points gets non-null entries, since nullptr means the zero map.
static MfpRiccatiState ViewState(const RiccatiIntegration *integration, N_Vector vector)
{
  if (integration->state.length == 0) return integration->state;
  return MfpEquationsViewState(&integration->scales->equations, N_VGetArrayPointer(vector));
}

static double GetModelTime(MfpModel model, double time_to_go)
{
  return MfpModelIsStationary(model) ? 0 : fmax(0, model->settings.horizon - time_to_go);
}

static PetscErrorCode ComputeRates(RiccatiIntegration *integration, double time_to_go, N_Vector state_vector,
                                   N_Vector rate_vector)
{
  MfpModel model = integration->riccati->model;
  const MfpEquations *equations = &integration->scales->equations;
  const MfpRiccatiState state = ViewState(integration, state_vector),
                        rates = ViewState(integration, rate_vector);
  const int64_t discounted_length =
      MfpModelIsStationary(model) ? MfpAffineGetLength(state.costate) : state.length;
  MfpPool scratch;
  MfpAffine feedback;
  bool convex;

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(rates.costate.entries, rates.length));
  if (model->settings.discount != 0)
    cblas_daxpy((int)discounted_length, -model->settings.discount, state.costate.entries, 1,
                rates.costate.entries, 1);
  PetscCall(MfpPoolCreate(integration->riccati->solution_pool, &scratch));
  PetscCall(MfpEquationsComputeStep(scratch, equations, GetModelTime(model, time_to_go), 0, state, rates,
                                    &feedback, &convex));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpProgressUpdate(&integration->progress, integration->result.step_count));
  if (convex) PetscFunctionReturn(PETSC_SUCCESS);
  // A trial stage may overshoot. Very large rates make ARKODE retry with a shorter step.
  if (time_to_go == 0 || ++integration->nonconvex_count > MAX_NONCONVEX_COUNT)
    PetscCall(MfpEquationsRaiseBreakdownError(equations, GetModelTime(model, time_to_go)));
  N_VConst(1e30 * (double)integration->nonconvex_count * (integration->costate_norm + 1), rate_vector);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the magnitudes that errors in a map's linear part and constant are compared with. That of the
/// constant is never smaller than its effect on the cost requires.
static PetscErrorCode ComputeMapScales(const MfpRiccatiSolution *scales, MfpAffine map, double *linear,
                                       double *constant)
{
  PetscFunctionBegin;
  PetscCall(MfpAffineComputeNorms(map, linear, constant));
  *linear += 1e-6 * scales->max_linear_norm + 1e-100;
  *constant += 1e-6 * scales->max_constant_norm + sqrt(*linear * scales->max_value_norm) + 1e-100;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Weights each part of a map by its own current norm, independently of its entry count.
static PetscErrorCode SetMapErrorWeights(const RiccatiIntegration *integration, MfpAffine map,
                                         MfpAffine weights, double *linear)
{
  const int64_t width = MfpAffineGetWidth(map);
  const double factor = sqrt((double)width / map.column_count) / integration->relative_tolerance;
  double constant;

  PetscFunctionBegin;
  PetscCall(ComputeMapScales(integration->scales, map, linear, &constant));
  const double linear_weight = factor / *linear;
  for (double *row = weights.entries; row < weights.entries + MfpAffineGetLength(map); row += width) {
    for (int64_t k = 0; k < width; k++) row[k] = linear_weight;
    row[map.column_count] = factor / constant;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetErrorWeights(RiccatiIntegration *integration, N_Vector state, N_Vector weight_vector)
{
  const MfpRiccatiState current = ViewState(integration, state),
                        weights = ViewState(integration, weight_vector);
  const double max_value_norm = integration->scales->max_value_norm,
               factor = sqrt((double)(current.cost.row_count * MfpAffineGetWidth(current.cost))) /
                        integration->relative_tolerance;
  double unused, value;

  PetscFunctionBegin;
  if (integration->scales->equations.has_cost_map)
    PetscCall(SetMapErrorWeights(integration, current.cost, weights.cost, &unused));
  PetscCall(SetMapErrorWeights(integration, current.costate, weights.costate, &integration->costate_norm));
  PetscCall(MfpAffineComputeNorms(current.value, &unused, &value));
  for (int64_t point = 0; point < MfpAffineGetLength(weights.value); point++)
    weights.value.entries[point] = max_value_norm > 0 ? factor / (value + max_value_norm) : 1e-100;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int RatesCallback(double time_to_go, N_Vector state, N_Vector rates, void *context)
{
  RiccatiIntegration *integration = context;
  if (!integration->error) integration->error = ComputeRates(integration, time_to_go, state, rates);
  return integration->error ? -1 : 0;
}

static int ErrorWeightsCallback(N_Vector state, N_Vector weights, void *context)
{
  RiccatiIntegration *integration = context;
  if (!integration->error) integration->error = SetErrorWeights(integration, state, weights);
  return integration->error ? -1 : 0;
}

static PetscErrorCode ReleaseIntegrator(void *object)
{
  RiccatiIntegration *integration = object;

  ARKodeFree(&integration->integrator);
  N_VDestroy(integration->vector);
  N_VDestroy(integration->initial_rates);
  SUNContext_Free(&integration->context);
  return PETSC_SUCCESS;
}

/// Shortens `step` if the initial state changes much faster than that.
static PetscErrorCode LimitFirstStep(RiccatiIntegration *integration, double *step)
{
  const double max_change = 0.2 * integration->scales->max_linear_norm;
  double rate, unused;

  PetscFunctionBegin;
  PetscCall(ComputeRates(integration, 0, integration->vector, integration->initial_rates));
  PetscCall(
      MfpAffineComputeNorms(ViewState(integration, integration->initial_rates).costate, &rate, &unused));
  if (rate * *step > max_change) *step = max_change / rate;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Creates an integrator of `state`, which `pool` owns. `scales` gives the equations.
static PetscErrorCode CreateIntegration(MfpPool pool, MfpRiccati riccati, const MfpRiccatiSolution *scales,
                                        MfpRiccatiState state, double first_step,
                                        RiccatiIntegration **created)
{
  const bool is_stationary = MfpModelIsStationary(riccati->model);
  RiccatiIntegration *integration;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &integration));
  *integration = (RiccatiIntegration){
      .riccati = riccati,
      .scales = scales,
      .state = state,
      .relative_tolerance = is_stationary ? 1e-4 : 1e-8,
      .max_step_count = is_stationary ? MAX_STATIONARY_STEP_COUNT : MAX_STEP_COUNT,
      .progress = MfpProgressBegin(riccati->points.comm, "Riccati integration step", 0, 0)};
  *created = integration;
  norm_comm = riccati->points.comm;
  MfpCallSundials(SUNContext_Create(MFP_SUNDIALS_NO_COMM, &integration->context));
  PetscCall(MfpPoolDefer(pool, ReleaseIntegrator, integration));
  N_Vector vector = integration->vector =
      N_VMake_Serial(state.length, state.costate.entries, integration->context);
  PetscCheck(vector, PETSC_COMM_SELF, PETSC_ERR_MEM, "could not create ARKODE's vectors");
  vector->ops->nvwrmsnorm = ComputeWeightedRmsNorm;
  MfpOdeVectorAccelerate(vector);
  integration->initial_rates = N_VClone(vector);
  void *integrator = integration->integrator =
      ARKStepCreate(RatesCallback, nullptr, 0, vector, integration->context);
  PetscCheck(integrator && integration->initial_rates, PETSC_COMM_SELF, PETSC_ERR_MEM,
             "could not create an ARKODE integrator");
  MfpCallSundials(MfpSilenceArkode(integration->context, integrator));
  MfpCallSundials(ARKodeSetUserData(integrator, integration));
  MfpCallSundials(ARKodeWFtolerances(integrator, ErrorWeightsCallback));
  MfpCallSundials(ARKodeSetMaxErrTestFails(integrator, 50));
  // Steps end exactly on the output times. Hermite interpolation would cost one more evaluation per step.
  MfpCallSundials(ARKodeSetInterpolantType(integrator, ARK_INTERP_LAGRANGE));
  MfpCallSundials(ARKodeSetInterpolantDegree(integrator, 1));
  PetscCall(LimitFirstStep(integration, &first_step));
  MfpCallSundials(ARKodeSetInitStep(integrator, first_step));
  // Fehlberg's pair is faster, but its error estimate misses errors that depend on the time alone.
  MfpCallSundials(
      ARKStepSetTableNum(integrator, ARKODE_DIRK_NONE,
                         riccati->terms.is_autonomous ? ARKODE_FEHLBERG_13_7_8 : ARKODE_VERNER_8_5_6));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Integrates to the time to go `end`, on the way to `final_end`. A pole is detected as a growth rate that
/// increases over consecutive steps.
static PetscErrorCode AdvanceTo(RiccatiIntegration *integration, double end, double final_end)
{
  MfpIntegrationResult *result = &integration->result;
  double growth = 0;

  PetscFunctionBegin;
  MfpCallSundials(ARKodeSetStopTime(integration->integrator, end));
  for (int flag = ARK_SUCCESS, accelerating_step_count = 0; flag != ARK_TSTOP_RETURN && !result->status;) {
    const double start = integration->time_to_go, start_norm = integration->costate_norm,
                 previous_growth = growth;
    flag = ARKodeEvolve(integration->integrator, end, integration->vector, &integration->time_to_go,
                        ARK_ONE_STEP);
    PetscCall(integration->error);
    const double step = integration->time_to_go - start;
    growth = log(integration->costate_norm / start_norm) / step * final_end;
    accelerating_step_count = growth > 1e6 && growth > previous_growth ? accelerating_step_count + 1 : 0;
    result->step_count++;
    const bool exceeds_step_limit = result->step_count > WARMUP_STEP_COUNT && flag != ARK_TSTOP_RETURN &&
                                    final_end - integration->time_to_go >
                                        (double)(integration->max_step_count - result->step_count) * step;
    if (accelerating_step_count > 8 ||
        (flag < 0 && (accelerating_step_count > 0 || integration->nonconvex_count > 0)))
      result->status = MFP_INTEGRATION_BLEW_UP;
    else if (exceeds_step_limit || flag < 0) result->status = MFP_INTEGRATION_TOO_STIFF;
  }
  result->time = GetModelTime(integration->riccati->model, integration->time_to_go);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiIntegrate(MfpRiccati riccati, const MfpRiccatiSolution *discrete,
                                   MfpRiccatiState *state, MfpIntegrationResult *result)
{
  const double horizon = riccati->model->settings.horizon;
  const bool stores_outputs = discrete->equations.part == MFP_EQUATIONS_FULL;
  RiccatiIntegration *integration;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpEquationsAllocateState(riccati->solution_pool, &discrete->equations, state));
  PetscCall(MfpEquationsAddTerminalCondition(&discrete->equations, *state));
  PetscCall(MfpPoolCreate(riccati->solution_pool, &scratch));
  PetscCall(
      CreateIntegration(scratch, riccati, discrete, *state, MfpRiccatiGetTime(riccati, 1), &integration));
  for (int k = stores_outputs ? riccati->output_count - 1 : 0; k >= 0 && !integration->result.status; k--) {
    const int64_t remaining_step_count = riccati->step_count - riccati->output_steps[k];
    if (remaining_step_count > 0)
      PetscCall(AdvanceTo(integration, MfpRiccatiGetTime(riccati, remaining_step_count), horizon));
    if (stores_outputs)
      PetscCall(PetscArraycpy(MfpRiccatiViewOutput(riccati, k).entries, state->costate.entries,
                              MfpAffineGetLength(riccati->costate_shape)));
  }
  *result = integration->result;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Takes a few discrete steps from a zero terminal cost, after which no part of the state is zero by accident
/// and relative tolerances apply. The limit does not depend on the error of these steps.
static PetscErrorCode TakeStartingSteps(MfpPool pool, double h, MfpRiccatiSolution *solution)
{
  constexpr int step_count = 4;
  MfpAffine feedback;
  bool convex;

  PetscFunctionBegin;
  for (int step = 0; step < step_count; step++) {
    MfpPool scratch;
    PetscCall(MfpPoolCreate(pool, &scratch));
    PetscCall(MfpEquationsComputeStep(scratch, &solution->equations, 0, h, solution->state, solution->state,
                                      &feedback, &convex));
    PetscCall(MfpPoolDestroy(&scratch));
    if (!convex) PetscCall(MfpEquationsRaiseBreakdownError(&solution->equations, 0));
  }
  PetscCall(MfpRiccatiUpdateMaxNorms(solution));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the largest relative change of the maps. `change` is the earlier state on entry, and the earlier
/// minus the current state on return.
static PetscErrorCode MeasureChange(const MfpRiccatiSolution *solution, MfpRiccatiState change,
                                    double *relative_change)
{
  const MfpAffine maps[2][2] = {{solution->state.costate, change.costate},
                                {solution->state.cost, change.cost}};

  PetscFunctionBegin;
  cblas_daxpy((int)change.length, -1, solution->state.costate.entries, 1, change.costate.entries, 1);
  *relative_change = 0;
  for (int k = 0; k < 2; k++) {
    double linear, constant, linear_change, constant_change;
    PetscCall(ComputeMapScales(solution, maps[k][0], &linear, &constant));
    PetscCall(MfpAffineComputeNorms(maps[k][1], &linear_change, &constant_change));
    *relative_change +=
        linear + constant < 1e90 ? linear_change / linear + constant_change / constant : INFINITY;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The time to go doubles until the maps no longer change. The transient does not matter, so the tolerance is
/// tightened only as they settle.
PetscErrorCode MfpRiccatiIntegrateToSteadyState(MfpRiccati riccati, MfpEquationsPart part,
                                                MfpRiccatiSolution *solution, double *cost_rate,
                                                MfpIntegrationResult *result)
{
  constexpr double first_end = 1e-4;
  constexpr int max_doubling_count = 60;
  constexpr double final_tolerance = 1e-10;
  RiccatiIntegration *integration;
  MfpRiccatiState change;
  MfpPool scratch;
  bool has_converged = false;

  PetscFunctionBegin;
  *solution = (MfpRiccatiSolution){};
  PetscCall(MfpEquationsCreate(riccati->solution_pool, &riccati->terms, part, &solution->equations));
  PetscCall(MfpEquationsAllocateState(riccati->solution_pool, &solution->equations, &solution->state));
  PetscCall(MfpPoolCreate(riccati->solution_pool, &scratch));
  PetscCall(MfpEquationsAllocateState(scratch, &solution->equations, &change));
  PetscCall(TakeStartingSteps(scratch, first_end / 4, solution));
  PetscCall(CreateIntegration(scratch, riccati, solution, solution->state, first_end, &integration));
  for (int doubling = 0; !has_converged && !integration->result.status; doubling++) {
    const double start = integration->time_to_go, end = ldexp(first_end, doubling);
    double relative_change;
    PetscCall(PetscArraycpy(change.costate.entries, solution->state.costate.entries, change.length));
    PetscCall(AdvanceTo(integration, end, end));
    PetscCall(MfpRiccatiUpdateMaxNorms(solution));
    PetscCall(MeasureChange(solution, change, &relative_change));
    *cost_rate = -MfpAffineIntegrateConstant(change.value) / (end - start);
    if (relative_change <= 300 * integration->relative_tolerance) {
      has_converged = integration->relative_tolerance == final_tolerance;
      integration->relative_tolerance = final_tolerance;
    }
    if (isinf(relative_change) || doubling == max_doubling_count)
      integration->result.status = MFP_INTEGRATION_BLEW_UP;
  }
  PetscCall(MfpAllreduceSum(riccati->points.comm, 1, cost_rate));
  *result = integration->result;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiCheckIntegration(const MfpEquations *equations, MfpIntegrationResult result)
{
  MfpModel model = equations->terms->model;

  PetscFunctionBegin;
  if (result.status == MFP_INTEGRATION_COMPLETE) PetscFunctionReturn(PETSC_SUCCESS);
  if (result.status == MFP_INTEGRATION_BLEW_UP)
    PetscCall(MfpEquationsRaiseBreakdownError(equations, result.time));
  MfpCheck(!MfpModelIsStationary(model), model->comm,
           "the Riccati solution has no limit after %" PRId64
           " steps: with model.horizon = inf, the controlled states "
           "have no stationary law, or their time scales differ too widely",
           result.step_count);
  MfpRaiseError(model->comm,
                "the Riccati equations are too stiff, as when a control is almost free: %" PRId64
                " steps reach only t = %.4g",
                result.step_count, result.time);
}

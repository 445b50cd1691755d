#include "tasks/control/deep_graphon/scale_estimation.h"

#include "backend/backend.h"
#include "base/phase.h"
#include "model/transform.h"

enum { MAX_SEPARATE_CONTROL_COUNT = 8, MAX_DESCENT_COUNT = 8, MAX_DOUBLING_COUNT = 60 };

typedef struct {
  MfpPool pool;
  MPI_Comm world;
  MfpLearner learner; ///< Its model is truncated to the stable steps.
  MfpDeepOnet net;
  MfpMomentAccumulator state_moments;
  double *step_lengths; ///< [controls]
  bool *excludes_zero;  ///< [controls] Zero is not strictly within the bounds.
  double *margins;      ///< [controls] The distance of the initial control from a bound that excludes zero.
  double *ranges;       ///< [controls] The mean distance between the bounds; 0 if it is not finite.
} ScaleEstimator;

/// The initial control is zero or, if the bounds exclude zero, just inside the nearer bound.
static PetscErrorCode ChooseInitialControl(ScaleEstimator *estimator)
{
  const MfpVariableSet *controls = &estimator->learner.plan.model->controls;
  const MfpOutput outputs[] = {{controls->count, controls->lower, MFP_OUTPUT_SUMMED},
                               {controls->count, controls->upper, MFP_OUTPUT_SUMMED}};
  const int64_t length = estimator->learner.local_populations.count * controls->count;
  double *lower, *upper, *mean;
  MfpEvaluator observer;

  PetscFunctionBegin;
  if (!controls->is_bounded) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(estimator->pool, length, &lower));
  PetscCall(MfpAllocate(estimator->pool, length, &upper));
  PetscCall(MfpAllocate(estimator->pool, 2 * controls->count, &mean));
  PetscCall(MfpSystemCreateObserver(estimator->learner.system, 2, outputs, &observer));
  PetscCall(MfpLearnerStartBatch(&estimator->learner, MFP_SCALE_ESTIMATION_ITERATION, false));
  PetscCall(MfpSystemObserve(estimator->learner.system, observer, (double *[]){lower, upper}));
  for (int64_t i = 0; i < length && estimator->learner.system->labels.local.count; i++) {
    mean[2 * (i % controls->count)] += lower[i] / (double)estimator->learner.plan.batch_size;
    mean[2 * (i % controls->count) + 1] += upper[i] / (double)estimator->learner.plan.batch_size;
  }
  PetscCall(MfpAllreduceSum(estimator->world, 2 * controls->count, mean));
  for (int c = 0; c < controls->count; c++) {
    const double low = mean[2 * c], high = mean[2 * c + 1], nearest = PetscClipInterval(0, low, high);
    const double margin = 1e-6 * (isfinite(high - low) ? high - low : fabs(nearest) + 1e-3);
    estimator->excludes_zero[c] = low >= 0 || high <= 0;
    estimator->ranges[c] = isfinite(high - low) ? high - low : 0;
    if (!estimator->excludes_zero[c]) continue;
    estimator->margins[c] = margin;
    estimator->net->output_scaling.shift[c] = nearest + (low >= 0 ? margin : -margin);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Integrates `step_count` steps with the initial control. Sets `diverges` if a state is not
/// finite, or if a component's RMS displacement grows by more than a factor of 6 from the midpoint to the
/// end.
static PetscErrorCode DetectDivergence(ScaleEstimator *estimator, int64_t step_count, bool *diverges)
{
  MfpSystem system = estimator->learner.system;
  MfpScaling moments[3];
  bool finite = true;

  PetscFunctionBegin;
  PetscCall(MfpLearnerStartBatch(&estimator->learner, MFP_SCALE_ESTIMATION_ITERATION, false));
  for (int k = 0; k < 3; k++) {
    while (MfpSystemGetStepIndex(system) < k * step_count / 2) PetscCall(MfpSystemStep(system));
    PetscCall(MfpSystemAccumulateStates(system, estimator->learner.plan.feedback->embedding,
                                        estimator->state_moments));
    PetscCall(MfpScalingCreate(estimator->pool, estimator->state_moments.component_count, &moments[k]));
    PetscCall(
        MfpMomentAccumulatorFitScaling(estimator->state_moments, estimator->world, moments[k], &finite));
  }
  *diverges = !finite;
  for (int s = 0; s < estimator->state_moments.component_count; s++)
    *diverges |= hypot(moments[2].scale[s], moments[2].shift[s] - moments[0].shift[s]) >
                 6 * hypot(moments[1].scale[s], moments[1].shift[s] - moments[0].shift[s]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Halves the horizon until the states do not diverge. The scales of an open-loop unstable system are
/// meaningful only at early times.
static PetscErrorCode ChooseStableHorizon(ScaleEstimator *estimator)
{
  MfpLearnerPlan plan = estimator->learner.plan;
  const MfpModelSettings *settings = &plan.model->settings;
  int64_t step_count = settings->step_count;
  bool diverges;

  PetscFunctionBegin;
  for (; step_count >= 4; step_count /= 2) {
    PetscCall(DetectDivergence(estimator, step_count, &diverges));
    if (!diverges) break;
  }
  if (step_count == settings->step_count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpModelSetHorizon(estimator->pool, plan.model, step_count, &plan.model));
  PetscCall(MfpLearnerCreate(estimator->pool, &plan, &estimator->learner));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Moves the parameters by a unit step along the negative gradient. Only the last layer has a nonzero
/// gradient initially, so the controls are proportional to their output scales. `step_length` would reduce a
/// linear cost to zero.
static PetscErrorCode TakeUnitGradientStep(ScaleEstimator *estimator, double *step_length)
{
  MfpParameters parameters = estimator->learner.plan.feedback->parameters;
  double *sums, gradient_norm = 0;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(estimator->pool, parameters->length + 1, &sums));
  PetscCall(MfpLearnerComputeGradient(&estimator->learner, MFP_SCALE_ESTIMATION_ITERATION,
                                      &sums[parameters->length]));
  MfpGetHostArray(parameters->gradient, parameters->length, MFP_READ);
  for (int64_t i = 0; i < parameters->length; i++) sums[i] = parameters->gradient[i];
  PetscCall(MfpAllreduceSum(estimator->world, parameters->length + 1, sums));
  for (int64_t i = 0; i < parameters->length; i++) gradient_norm += sums[i] * sums[i];
  gradient_norm = sqrt(gradient_norm);
  *step_length = sums[parameters->length] == 0 ? 1 : fabs(sums[parameters->length]) / gradient_norm;
  if (!isnormal(*step_length) || !isnormal(gradient_norm)) *step_length = 0;
  for (int64_t i = 0; i < parameters->length && *step_length > 0; i++)
    parameters->value[i] -= (MfpReal)(sums[i] / gradient_norm);
  MfpParametersPackWeights(parameters);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the cost when `active_controls` take `factor` times their step lengths and the others keep their
/// initial values.
static PetscErrorCode EvaluateStepLength(ScaleEstimator *estimator, MfpRange active_controls, double factor,
                                         double *cost)
{
  const MfpScaling scaling = estimator->net->output_scaling;

  PetscFunctionBegin;
  for (int c = 0; c < scaling.component_count; c++)
    scaling.scale[c] = c >= active_controls.first && c < active_controls.first + active_controls.count
                           ? factor * estimator->step_lengths[c]
                           : 0;
  PetscCall(MfpLearnerStartBatch(&estimator->learner, MFP_SCALE_ESTIMATION_ITERATION, false));
  PetscCall(MfpLearnerComputeCost(&estimator->learner, estimator->learner.system, cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Halves the step lengths until the cost decreases, then continues halving, or else doubling, while it
/// decreases further.
static PetscErrorCode RunLineSearch(ScaleEstimator *estimator, MfpRange active_controls)
{
  double initial_cost, best_cost, cost, factor = 1;

  PetscFunctionBegin;
  PetscCall(EvaluateStepLength(estimator, active_controls, 0, &initial_cost));
  PetscCall(EvaluateStepLength(estimator, active_controls, 1, &best_cost));
  for (int direction = -1; direction <= 1 && factor == 1; direction += 2)
    for (int k = 0; k < MAX_DOUBLING_COUNT; k++) {
      PetscCall(EvaluateStepLength(estimator, active_controls, ldexp(factor, direction), &cost));
      if (best_cost < initial_cost && cost > best_cost - 0.01 * (initial_cost - best_cost)) break;
      factor = ldexp(factor, direction);
      best_cost = cost;
    }
  if (!(best_cost < initial_cost - 1e-12 * fabs(initial_cost))) factor = 0;
  for (int64_t c = active_controls.first; c < active_controls.first + active_controls.count; c++)
    estimator->step_lengths[c] *= factor;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TakeDescentStep(ScaleEstimator *estimator)
{
  const int control_count = estimator->learner.plan.model->controls.count;
  double step_length;

  PetscFunctionBegin;
  PetscCall(TakeUnitGradientStep(estimator, &step_length));
  for (int c = 0; c < control_count; c++) estimator->step_lengths[c] = step_length;
  for (int c = 0; c < control_count && control_count > 1 && control_count <= MAX_SEPARATE_CONTROL_COUNT; c++)
    PetscCall(RunLineSearch(estimator, (MfpRange){c, 1}));
  PetscCall(RunLineSearch(estimator, (MfpRange){0, control_count}));
  PetscCall(PetscArraycpy(estimator->net->output_scaling.scale, estimator->step_lengths, control_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets the network's scalings from the moments of the initial policy.
static void ApplyScalings(ScaleEstimator *estimator, MfpScaling states, MfpScaling controls)
{
  const MfpScaling outputs = estimator->net->output_scaling;

  MfpScalingCopy(states, estimator->net->state_scaling);
  for (int c = 0; c < controls.component_count; c++) {
    outputs.scale[c] = hypot(controls.scale[c], controls.shift[c] - outputs.shift[c]);
    // A control has no measurable scale if its step is zero, or only moves it onto its bound.
    if (!(estimator->step_lengths[c] > 0 && outputs.scale[c] > 100 * estimator->margins[c]))
      outputs.scale[c] = estimator->ranges[c] > 0 ? fmin(estimator->ranges[c] / 2, 1) : 1;
    if (estimator->excludes_zero[c]) outputs.shift[c] = controls.shift[c];
    // Zero may be a saddle point, as when the control enters only through its square, so perturb it.
    else if (estimator->step_lengths[c] == 0) outputs.shift[c] = 0.01;
  }
}

/// Whether a state's measured scale is far above the scale that the descent step assumed.
static bool ExceedsScale(MfpScaling measured, MfpScaling assumed)
{
  for (int s = 0; s < measured.component_count; s++)
    if (measured.scale[s] > 8 * assumed.scale[s]) return true;
  return false;
}

static PetscErrorCode RestoreParameters(MfpParameters parameters, const MfpReal *values)
{
  PetscFunctionBegin;
  PetscCall(PetscArraycpy(parameters->value, values, parameters->length));
  MfpParametersPackWeights(parameters);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetAuxiliaryInputScalings(const MfpLearner *learner, MfpScaling states,
                                                const MfpAuxiliaryNetworks *auxiliary)
{
  PetscFunctionBegin;
  for (int k = 0; k < auxiliary->net_count; k++) {
    MfpScalingCopy(states, auxiliary->nets[k]->state_scaling);
    PetscCall(MfpSystemWhitenFeatures(learner->system, &learner->plan, auxiliary->nets[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EstimateScales(ScaleEstimator *estimator, const MfpAuxiliaryNetworks *auxiliary)
{
  const MfpLearner *learner = &estimator->learner;
  MfpParameters parameters = learner->plan.feedback->parameters;
  MfpScaling states, controls;
  MfpReal *initial_parameters;
  bool finite = true;

  PetscFunctionBegin;
  PetscCall(MfpScalingCreate(estimator->pool, estimator->state_moments.component_count, &states));
  PetscCall(MfpScalingCreate(estimator->pool, estimator->learner.plan.model->controls.count, &controls));
  PetscCall(MfpAllocate(estimator->pool, parameters->length, &initial_parameters));
  PetscCall(PetscArraycpy(initial_parameters, parameters->value, parameters->length));
  PetscCall(ChooseInitialControl(estimator));
  PetscCall(ChooseStableHorizon(estimator));
  PetscCall(MfpSystemFitScalings(learner->system, &learner->plan, false, states, controls, &finite));
  for (int k = 0;
       finite && k < MAX_DESCENT_COUNT && (k == 0 || ExceedsScale(states, estimator->net->state_scaling));
       k++) {
    PetscCall(RestoreParameters(parameters, initial_parameters));
    for (int c = 0; c < controls.component_count; c++) estimator->net->output_scaling.scale[c] = 1;
    MfpScalingCopy(states, estimator->net->state_scaling);
    PetscCall(TakeDescentStep(estimator));
    PetscCall(MfpSystemFitScalings(learner->system, &learner->plan, true, states, controls, &finite));
  }
  MfpCheck(
      finite, estimator->world,
      "the states are not finite under the zero control: the model overflows or leaves a function's domain. "
      "Increase model.steps, or set bounds");
  if (auxiliary) PetscCall(auxiliary->estimate_output_scales(auxiliary->context, learner));
  PetscCall(RestoreParameters(parameters, initial_parameters));
  ApplyScalings(estimator, states, controls);
  PetscCall(MfpSystemWhitenFeatures(learner->system, &learner->plan, estimator->net));
  if (auxiliary) PetscCall(SetAuxiliaryInputScalings(learner, states, auxiliary));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackEstimateScales(const MfpLearnerPlan *plan, const MfpAuxiliaryNetworks *auxiliary,
                                         int64_t *stable_step_count)
{
  ScaleEstimator estimator = {.world = plan->process_grid->world, .net = plan->feedback->net};
  MfpLearnerPlan reduced = MfpLearnerReducePlan(plan);

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SOLVE);

  // The line search needs a descent direction of the cost itself.
  reduced.coupling = MFP_POPULATION_COUPLED;
  reduced.population_strategy = nullptr;
  reduced.exploration = 0;
  PetscCall(MfpPoolCreate(plan->model->pool, &estimator.pool));
  PetscCall(
      MfpMomentAccumulatorCreate(estimator.pool, estimator.net->shape.state_count, &estimator.state_moments));

  PetscCall(MfpAllocate(estimator.pool, plan->model->controls.count, &estimator.step_lengths));
  PetscCall(MfpAllocate(estimator.pool, plan->model->controls.count, &estimator.excludes_zero));
  PetscCall(MfpAllocate(estimator.pool, plan->model->controls.count, &estimator.margins));
  PetscCall(MfpAllocate(estimator.pool, plan->model->controls.count, &estimator.ranges));
  PetscCall(MfpLearnerCreate(estimator.pool, &reduced, &estimator.learner));
  PetscCall(EstimateScales(&estimator, auxiliary));
  *stable_step_count = estimator.learner.plan.model->settings.step_count;
  PetscCall(MfpPoolDestroy(&estimator.pool));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackTransferScales(const MfpLearnerPlan *plan, const MfpAuxiliaryNetworks *auxiliary)
{
  const MfpLearnerPlan reduced = MfpLearnerReducePlan(plan);
  MfpLearner learner;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(plan->model->pool, &pool));
  PetscCall(MfpLearnerCreate(pool, &reduced, &learner));
  PetscCall(auxiliary->estimate_output_scales(auxiliary->context, &learner));
  PetscCall(SetAuxiliaryInputScalings(&learner, plan->feedback->net->state_scaling, auxiliary));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

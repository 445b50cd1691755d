#include "tasks/control/bsde/costate_scales.h"

#include "tasks/control/deep_graphon/scale_estimation.h"

typedef struct {
  MfpPool pool;
  MfpFbsde *fbsde;
  MfpCoupling coupling;
  MfpMomentAccumulator costate_moments;
  double *unweighted_costates;  ///< [states][local particles]
  MfpScaling diffusion_scaling; ///< Of the model's diffusion coefficients.
} CostateScaleEstimator;

static PetscErrorCode AccumulateCostateMoments(void *context, const MfpPolicyView *view, double *costates)
{
  CostateScaleEstimator *estimator = ((MfpFeedbackContext *)context)->user_data;

  for (int64_t k = 0; k < estimator->costate_moments.component_count * view->count; k++)
    estimator->unweighted_costates[k] = costates[k] / view->weights[k % view->count];
  MfpMomentAccumulatorAdd(estimator->costate_moments, view->count, view->weights,
                          estimator->unweighted_costates);
  return PETSC_SUCCESS;
}

/// Integrates to the horizon, accumulating the moments of the diffusion coefficients at each step.
static PetscErrorCode AccumulateDiffusionMoments(MfpPool pool, MfpSystem system, MfpMomentAccumulator moments)
{
  const int64_t length = moments.component_count * system->labels.local.count;
  MfpEvaluator observer;
  MfpExpr *formulas;
  double *values;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, moments.component_count, &formulas));
  PetscCall(MfpAllocate(pool, system->plan.population_count * length, &values));
  for (int k = 0; k < system->model->diffusion_count; k++) formulas[k] = system->model->diffusions[k].value;
  PetscCall(MfpSystemCreateObserver(system, 1, &(MfpOutput){moments.component_count, formulas}, &observer));
  while (!MfpSystemIsFinished(system)) {
    PetscCall(MfpSystemObserve(system, observer, &values));
    for (int p = 0; p < system->plan.population_count; p++)
      MfpMomentAccumulatorAdd(moments, system->labels.local.count, system->labels.weight,
                              values + p * length);
    PetscCall(MfpSystemStep(system));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EstimateOutputScales(void *context, const MfpLearner *learner)
{
  CostateScaleEstimator *estimator = context;
  MfpPool pool = estimator->pool;
  MfpModel model = learner->plan.model;
  MPI_Comm world = learner->plan.process_grid->world;
  MfpFeedbackContext feedback;
  MfpPolicy policy = MfpFeedbackGetPolicy(learner->plan.feedback, &feedback);
  MfpSystemPlan plan = learner->system->plan;
  MfpSystem system;
  MfpMomentAccumulator diffusion_moments;
  bool finite = true;

  PetscFunctionBegin;
  feedback.user_data = estimator;
  policy.adjust_costate = AccumulateCostateMoments;
  policy.uses_buffers = false;
  plan.policy = &policy;
  plan.coupling = estimator->coupling;
  PetscCall(MfpSystemCreate(learner->pool, model, &plan, &system));
  PetscCall(MfpMomentAccumulatorCreate(pool, model->states.count, &estimator->costate_moments));
  PetscCall(MfpMomentAccumulatorCreate(pool, PetscMax(1, model->diffusion_count), &diffusion_moments));
  PetscCall(MfpScalingCreate(pool, diffusion_moments.component_count, &estimator->diffusion_scaling));
  PetscCall(
      MfpAllocate(pool, model->states.count * system->labels.local.count, &estimator->unweighted_costates));
  PetscCall(MfpSystemStart(system, MFP_SCALE_ESTIMATION_ITERATION, learner->local_populations.first, true));
  PetscCall(AccumulateDiffusionMoments(pool, system, diffusion_moments));
  PetscCall(MfpSystemSolveAdjoint(system, 1));
  PetscCall(MfpMomentAccumulatorFitScaling(estimator->costate_moments, world,
                                           estimator->fbsde->nets[0]->output_scaling, &finite));
  PetscCall(MfpMomentAccumulatorFitScaling(diffusion_moments, world, estimator->diffusion_scaling, &finite));
  MfpCheck(
      finite, world,
      "the costates are not finite under the initial policy: a formula is not differentiable on its paths");
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Z is dY/dX times the diffusion, and dY/dX is about the ratio of the two standard deviations.
static PetscErrorCode SetZScales(const CostateScaleEstimator *estimator)
{
  const MfpFbsde *fbsde = estimator->fbsde;
  MfpModel model = fbsde->model;
  const MfpScaling states = fbsde->nets[0]->state_scaling, costates = fbsde->nets[0]->output_scaling;
  double *rates; // [sources] The variance rate of the scaled states

  PetscFunctionBegin;
  PetscCall(MfpAllocate(estimator->pool, model->states.count + 1, &rates));
  for (int k = 0; k < model->diffusion_count; k++)
    rates[model->diffusions[k].source] +=
        PetscSqr(fmax(fabs(estimator->diffusion_scaling.shift[k]), estimator->diffusion_scaling.scale[k]) /
                 states.scale[model->diffusions[k].state]);
  for (int k = 0; k < fbsde->hamiltonian.z_count; k++) {
    const MfpCostateDiffusionEntry entry = fbsde->hamiltonian.z[k];
    fbsde->nets[1]->output_scaling.scale[k] =
        costates.scale[entry.state] *
        sqrt(rates[entry.source] * (entry.second < 0 ? 1 : rates[entry.second]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeEstimateScales(MfpFbsde *fbsde, MfpLearnerPlan plan)
{
  CostateScaleEstimator estimator = {.fbsde = fbsde, .coupling = plan.coupling};
  const MfpAuxiliaryNetworks auxiliary = {fbsde->net_count, fbsde->nets, EstimateOutputScales, &estimator};
  MfpFeedback feedback;
  int64_t stable_step_count;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(fbsde->model->pool, &estimator.pool));
  if (plan.feedback) {
    PetscCall(MfpFeedbackTransferScales(&plan, &auxiliary));
  } else {
    PetscCall(MfpFeedbackCreate(estimator.pool, fbsde->model, &fbsde->nets[0]->shape.settings, plan.seed,
                                &feedback));
    plan.feedback = &feedback;
    PetscCall(MfpFeedbackEstimateScales(&plan, &auxiliary, &stable_step_count));
  }
  MfpScalingCopy(plan.feedback->net->output_scaling, fbsde->control_scaling);
  PetscCall(SetZScales(&estimator));
  PetscCall(MfpPoolDestroy(&estimator.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

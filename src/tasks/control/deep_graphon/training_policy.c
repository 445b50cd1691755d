#include "tasks/control/deep_graphon/training_policy.h"

/// The exploration noise is constant over each of this many intervals of the horizon. White noise of the same
/// level would average out, and hardly move the states.
enum { NOISE_INTERVAL_COUNT = 8 };

/// The callbacks receive `network_context` and cast it to the policy that contains it.
static_assert(offsetof(MfpTrainingPolicy, network_context) == 0);

/// Bounds and exploration noise are applied on the host, also if the network runs on a device.
static MfpParticleView GetParticles(const MfpTrainingPolicy *self, const MfpPolicyView *view)
{
  MfpGetHostArray(view->states, self->system->model->states.count * view->count, MFP_READ);
  return (MfpParticleView){.count = view->count, .labels = view->labels, .states = view->states};
}

static double *GetOutputs(const MfpTrainingPolicy *self, const MfpPolicyView *view)
{
  MfpSystem system = self->system;
  const int64_t row = view->step.is_saved ? view->step.index : system->model->settings.step_count;

  return self->outputs + (row * system->plan.population_count + view->population) *
                             system->model->controls.count * view->count;
}

static void AddExplorationNoise(const MfpTrainingPolicy *self, const MfpPolicyView *view, double *outputs)
{
  const MfpScaling scaling = self->network_context.net->output_scaling;
  MfpRandomStream stream = self->system->stream;

  stream.purpose = MFP_DRAW_DATA;
  stream.sample += view->population;
  stream.step =
      (uint32_t)(view->step.index * NOISE_INTERVAL_COUNT / self->system->model->settings.step_count);
  for (int c = 0; c < scaling.component_count; c++) {
    stream.component = c;
    MfpSampleParticleNoise(&self->system->labels, stream, MFP_NORMAL, 0, view->count, self->workspace);
    for (int64_t i = 0; i < view->count; i++)
      outputs[c * view->count + i] += self->noise_level * scaling.scale[c] * self->workspace[i];
  }
}

static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  MfpTrainingPolicy *self = context;
  double *outputs = self->bounds ? GetOutputs(self, view) : controls;

  PetscFunctionBegin;
  PetscCall(self->network_policy.evaluate_policy(context, view, features, outputs));
  MfpGetHostArray(controls, self->system->model->controls.count * view->count,
                  self->bounds ? MFP_WRITE : MFP_READ_WRITE);
  if (self->noise_level > 0) AddExplorationNoise(self, view, outputs);
  if (self->bounds)
    MfpControlBoundsApply(self->bounds, view->step.time, GetParticles(self, view), outputs, controls);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicyAdjoint(void *context, const MfpPolicyView *view, const double *features,
                                            const double *controls_bar, double *states_bar,
                                            double *features_bar)
{
  constexpr double max_excess = 4; // in output scales
  MfpTrainingPolicy *self = context;
  const MfpScaling scaling = self->network_context.net->output_scaling;
  const double *outputs = GetOutputs(self, view);
  double *outputs_bar = self->workspace, *controls = outputs_bar + scaling.component_count * view->count;

  PetscFunctionBegin;
  MfpGetHostArray(controls_bar, scaling.component_count * view->count, MFP_READ);
  MfpGetHostArray(states_bar, self->system->model->states.count * view->count, MFP_READ_WRITE);
  MfpControlBoundsApplyAdjoint(self->bounds, view->step.time, GetParticles(self, view), outputs, controls_bar,
                               outputs_bar, states_bar);
  if (self->saturation_weight > 0) {
    MfpControlBoundsApply(self->bounds, view->step.time, GetParticles(self, view), outputs, controls);
    for (int c = 0; c < scaling.component_count; c++)
      for (int64_t k = c * view->count; k < (c + 1) * view->count; k++) {
        const double excess =
            PetscClipInterval((outputs[k] - controls[k]) / scaling.scale[c], -max_excess, max_excess);
        outputs_bar[k] +=
            self->saturation_weight * (controls_bar[k] - outputs_bar[k] + fabs(controls_bar[k]) * excess);
      }
  }
  PetscCall(self->network_policy.evaluate_policy_adjoint(context, view, features, outputs_bar, states_bar,
                                                         features_bar));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrainingPolicyCreate(MfpPool pool, MfpModel model, const MfpFeedback *feedback,
                                       bool explores, MfpTrainingPolicy *self, MfpPolicy *policy)
{
  PetscFunctionBegin;
  *self = (MfpTrainingPolicy){};
  *policy = self->network_policy = MfpFeedbackGetPolicy(feedback, &self->network_context);
  if (MfpModelBoundsControls(model)) {
    PetscCall(MfpControlBoundsCreate(pool, model, true, &self->bounds));
    policy->evaluate_policy_adjoint = EvaluatePolicyAdjoint;
  }
  if (self->bounds || explores) policy->evaluate_policy = EvaluatePolicy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrainingPolicySetSystem(MfpTrainingPolicy *self, MfpSystem system)
{
  const int64_t length = system->model->controls.count * system->labels.local.count;

  PetscFunctionBegin;
  self->system = system;
  PetscCall(MfpFeedbackReserveTape(&self->network_context, system));
  PetscCall(MfpAllocate(system->pool, 2 * length, &self->workspace));
  if (self->bounds)
    PetscCall(MfpAllocate(system->pool,
                          (system->model->settings.step_count + 1) * system->plan.population_count * length,
                          &self->outputs));
  PetscFunctionReturn(PETSC_SUCCESS);
}

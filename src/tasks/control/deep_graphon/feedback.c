#include "tasks/control/deep_graphon/feedback.h"

#define NETWORK_NAME "feedback"

/// Above this size, reloading activations from memory is no faster than recomputing them.
enum { MAX_TAPE_BYTES = 24 << 20 };

static PetscErrorCode AllocateBuffers(MfpPool pool, int64_t seed, MfpFeedback *feedback)
{
  PetscFunctionBegin;
  PetscCall(MfpParametersSetUp(feedback->parameters, seed));
  PetscCall(MfpAllocate(pool, feedback->net->shape.output_count, &feedback->lower));
  PetscCall(MfpAllocate(pool, feedback->net->shape.output_count, &feedback->upper));
  PetscCall(MfpAllocate(pool, feedback->net->feature_count, &feedback->features));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetPeriod(MfpModel model, int state)
{
  const MfpNode *nodes = model->graph->nodes;

  return MfpModelGetBoundary(model, state).kinds[0] == MFP_BOUNDARY_PERIODIC
             ? nodes[model->states.upper[state]].value - nodes[model->states.lower[state]].value
             : 0;
}

bool MfpFeedbackMatchesPeriods(const MfpFeedback *feedback, MfpModel model)
{
  for (int s = 0; s < model->states.count; s++)
    if (GetPeriod(model, s) != (feedback->embedding ? feedback->embedding->periods[s] : 0)) return false;
  return true;
}

static PetscErrorCode CreateFromShape(MfpPool pool, MfpModel model, MfpDeepOnetShape shape, int64_t seed,
                                      MfpFeedback *feedback)
{
  double *periods;

  PetscFunctionBegin;
  *feedback = (MfpFeedback){.state_count = model->states.count,
                            .has_varying_bounds = MfpModelHasBoundary(model, MFP_BOUNDARY_CONSTRAIN)};
  PetscCall(MfpAllocate(pool, model->states.count, &periods));
  for (int s = 0; s < model->states.count; s++) periods[s] = GetPeriod(model, s);
  PetscCall(MfpPeriodicEmbeddingCreate(pool, model->states.count, periods, &feedback->embedding));
  if (feedback->embedding) shape.state_count = feedback->embedding->input_count;
  PetscCall(MfpParametersCreate(pool, &feedback->parameters));
  PetscCall(MfpDeepOnetCreate(feedback->parameters, NETWORK_NAME, shape, &feedback->net));
  PetscCall(AllocateBuffers(pool, seed, feedback));
  for (int c = 0; c < model->controls.count; c++) {
    const MfpNode lower = model->graph->nodes[model->controls.lower[c]];
    const MfpNode upper = model->graph->nodes[model->controls.upper[c]];
    feedback->lower[c] = lower.op == MFP_CONSTANT ? lower.value : -INFINITY;
    feedback->upper[c] = upper.op == MFP_CONSTANT ? upper.value : INFINITY;
    feedback->has_varying_bounds |= lower.op != MFP_CONSTANT || upper.op != MFP_CONSTANT;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpDeepOnetShape MfpFeedbackGetShape(MfpModel model, const MfpDeepOnetSettings *settings, int output_count)
{
  return (MfpDeepOnetShape){.settings = *settings,
                            .state_count = model->states.count,
                            .output_count = output_count,
                            .horizon = model->settings.horizon,
                            .discontinuity_count = model->strata.cell_count - 1,
                            .discontinuities = model->strata.edge + 1};
}

PetscErrorCode MfpFeedbackCreate(MfpPool pool, MfpModel model, const MfpDeepOnetSettings *settings,
                                 int64_t seed, MfpFeedback *feedback)
{
  return CreateFromShape(pool, model, MfpFeedbackGetShape(model, settings, model->controls.count), seed,
                         feedback);
}

PetscErrorCode MfpFeedbackCopy(MfpPool pool, MfpModel model, const MfpFeedback *original, MfpFeedback *copy)
{
  PetscFunctionBegin;
  PetscCall(CreateFromShape(pool, model, original->net->shape, 0, copy));
  PetscCall(MfpDeepOnetCopyScalings(original->net, copy->net));
  PetscCall(PetscArraycpy(copy->parameters->value, original->parameters->value, copy->parameters->length));
  MfpParametersPackWeights(copy->parameters);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackSave(const MfpFeedback *feedback, MfpFile file)
{
  const MfpSlab bounds = MFP_REPLICATED(MFP_FLOAT64, "control", feedback->net->shape.output_count);

  PetscFunctionBegin;
  PetscCall(MfpDeepOnetSave(feedback->net, file));
  PetscCall(MfpParametersSave(feedback->parameters, file, "parameters"));
  PetscCall(MfpFileWrite(file, NETWORK_NAME "/lower", bounds, feedback->lower));
  PetscCall(MfpFileWrite(file, NETWORK_NAME "/upper", bounds, feedback->upper));
  PetscCall(MfpFileWrite(file, NETWORK_NAME "/varying_bounds", MFP_SCALAR(MFP_INT64),
                         &(int64_t){feedback->has_varying_bounds}));
  if (feedback->embedding)
    PetscCall(MfpFileWrite(file, NETWORK_NAME "/periods",
                           MFP_REPLICATED(MFP_FLOAT64, "state", feedback->state_count),
                           feedback->embedding->periods));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LoadEmbedding(MfpPool pool, MfpFile file, MfpFeedback *feedback)
{
  const int input_count = feedback->net->shape.state_count;
  double *periods;
  MfpSlab saved;

  PetscFunctionBegin;
  feedback->state_count = input_count;
  feedback->embedding = nullptr;
  PetscCall(MfpFileGetShape(file, NETWORK_NAME "/periods", &saved));
  if (saved.dimension_count != 1) PetscFunctionReturn(PETSC_SUCCESS);
  feedback->state_count = (int)PetscMin(saved.shape[0], input_count);
  PetscCall(MfpAllocate(pool, feedback->state_count, &periods));
  PetscCall(MfpFileRead(file, NETWORK_NAME "/periods",
                        MFP_REPLICATED(MFP_FLOAT64, "state", feedback->state_count), periods));
  PetscCall(MfpPeriodicEmbeddingCreate(pool, feedback->state_count, periods, &feedback->embedding));
  MfpCheck(feedback->embedding && feedback->embedding->input_count == input_count, PETSC_COMM_SELF,
           "the saved model is damaged: " NETWORK_NAME "/periods does not match the network's %d inputs",
           input_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackLoad(MfpPool pool, MfpFile file, MfpFeedback *feedback)
{
  int64_t has_varying_bounds;

  PetscFunctionBegin;
  PetscCall(MfpParametersCreate(pool, &feedback->parameters));
  PetscCall(MfpDeepOnetLoad(feedback->parameters, NETWORK_NAME, file, &feedback->net));
  PetscCall(AllocateBuffers(pool, 0, feedback));
  PetscCall(MfpParametersLoad(feedback->parameters, file, "parameters"));
  const MfpSlab bounds = MFP_REPLICATED(MFP_FLOAT64, "control", feedback->net->shape.output_count);
  PetscCall(MfpFileRead(file, NETWORK_NAME "/lower", bounds, feedback->lower));
  PetscCall(MfpFileRead(file, NETWORK_NAME "/upper", bounds, feedback->upper));
  PetscCall(MfpFileRead(file, NETWORK_NAME "/varying_bounds", MFP_SCALAR(MFP_INT64), &has_varying_bounds));
  feedback->has_varying_bounds = has_varying_bounds;
  PetscCall(LoadEmbedding(pool, file, feedback));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackObserveLaw(const MfpFeedback *feedback, MPI_Comm comm, MfpParticleView particles)
{
  PetscFunctionBegin;
  PetscCall(MfpPeriodicEmbeddingApply(feedback->embedding, &particles));
  PetscCall(MfpDeepOnetComputeFeatures(feedback->net, particles, feedback->features));
  PetscCall(MfpAllreduceSum(comm, feedback->net->feature_count, feedback->features));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackEvaluate(const MfpFeedback *feedback, double time, MfpParticleView particles,
                                   double *controls)
{
  PetscFunctionBegin;
  PetscCall(MfpPeriodicEmbeddingApply(feedback->embedding, &particles));
  PetscCall(MfpDeepOnetApply(feedback->net, particles, time, feedback->features, controls));
  for (int c = 0; c < feedback->net->shape.output_count; c++)
    for (double *a = controls + c * particles.count; a < controls + (c + 1) * particles.count; a++)
      *a = PetscClipInterval(*a, feedback->lower[c], feedback->upper[c]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpParticleView MfpSystemGetParticleView(MfpSystem system, int population)
{
  const MfpLabels *labels = &system->labels;
  const int64_t length = system->model->states.count * labels->local.count;

  return (MfpParticleView){labels->local.count, labels->u, labels->weight,
                           MfpSystemGetStates(system) + population * length};
}

static PetscErrorCode GetNetworkInputs(const MfpFeedbackContext *context, const MfpPolicyView *view,
                                       MfpParticleView *inputs)
{
  *inputs = (MfpParticleView){.count = view->count,
                              .labels = view->labels,
                              .weights = view->weights,
                              .states = view->states,
                              .uses_buffers = view->uses_buffers};
  if (context->tape && view->step.is_saved)
    inputs->tape = context->tape +
                   (view->step.index * context->population_count + view->population) * context->tape_length;
  return MfpPeriodicEmbeddingApply(context->embedding, inputs);
}

static PetscErrorCode ComputeFeatures(void *context, const MfpPolicyView *view, double *features)
{
  const MfpFeedbackContext *self = context;
  MfpParticleView inputs;

  PetscFunctionBegin;
  PetscCall(GetNetworkInputs(self, view, &inputs));
  PetscCall(MfpDeepOnetComputeFeatures(self->net, inputs, features));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeFeaturesAdjoint(void *context, const MfpPolicyView *view,
                                             const double *features_bar, double *states_bar)
{
  const MfpFeedbackContext *self = context;
  MfpParticleView inputs;

  PetscFunctionBegin;
  PetscCall(GetNetworkInputs(self, view, &inputs));
  double *inputs_bar = MfpPeriodicEmbeddingBeginAdjoint(self->embedding, view->count, states_bar);
  PetscCall(MfpDeepOnetComputeFeaturesAdjoint(self->net, inputs, features_bar, inputs_bar));
  MfpPeriodicEmbeddingEndAdjoint(self->embedding, view->count, states_bar);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  const MfpFeedbackContext *self = context;
  MfpParticleView inputs;

  PetscFunctionBegin;
  PetscCall(GetNetworkInputs(self, view, &inputs));
  PetscCall(MfpDeepOnetApply(self->net, inputs, view->step.time, features, controls));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicyAdjoint(void *context, const MfpPolicyView *view, const double *features,
                                            const double *controls_bar, double *states_bar,
                                            double *features_bar)
{
  const MfpFeedbackContext *self = context;
  MfpParticleView inputs;

  PetscFunctionBegin;
  PetscCall(GetNetworkInputs(self, view, &inputs));
  double *inputs_bar = MfpPeriodicEmbeddingBeginAdjoint(self->embedding, view->count, states_bar);
  PetscCall(MfpDeepOnetApplyAdjoint(self->net, inputs, view->step.time, features, controls_bar, inputs_bar,
                                    features_bar));
  MfpPeriodicEmbeddingEndAdjoint(self->embedding, view->count, states_bar);
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpPolicy MfpFeedbackGetPolicy(const MfpFeedback *feedback, MfpFeedbackContext *context)
{
  *context = (MfpFeedbackContext){.net = feedback->net, .embedding = feedback->embedding};
  return (MfpPolicy){.feature_count = feedback->net->feature_count,
                     .context = context,
                     .compute_features = ComputeFeatures,
                     .evaluate_policy = EvaluatePolicy,
                     .evaluate_policy_adjoint = EvaluatePolicyAdjoint,
                     .compute_features_adjoint = ComputeFeaturesAdjoint,
                     .uses_buffers = true};
}

PetscErrorCode MfpFeedbackCreateStrategy(MfpPool pool, const MfpFeedback *feedback, MfpStrategy *strategy)
{
  MfpFeedbackContext *context;
  MfpPolicy *policy;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &context));
  PetscCall(MfpAllocate(pool, 1, &policy));
  *policy = MfpFeedbackGetPolicy(feedback, context);
  *strategy = (MfpStrategy){.policy = policy, .feedback = feedback};
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackReserveTape(MfpFeedbackContext *context, MfpSystem system)
{
  PetscFunctionBegin;
  context->population_count = system->plan.population_count;
  context->tape_length = MfpDeepOnetGetTapeLength(context->net, system->labels.local.count);
  const int64_t length = MfpSystemGetStepCount(system) * context->population_count * context->tape_length;
  if (!MfpBackendIsDevice() && length <= MAX_TAPE_BYTES / (int64_t)sizeof(MfpReal))
    PetscCall(MfpAllocate(system->pool, length, &context->tape));
  PetscFunctionReturn(PETSC_SUCCESS);
}

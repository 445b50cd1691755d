/// The inputs of a system's evaluators: time, random streams, tapes and the policy's controls.
#include "particles/system_work.h"

int64_t MfpSystemGetStepIndex(MfpSystem system)
{
  return system->work->step_index;
}

int64_t MfpSystemGetStepCount(MfpSystem system)
{
  return system->work->step_count;
}

double MfpSystemGetTime(MfpSystem system, int64_t index)
{
  const double horizon = system->model->settings.horizon;
  const int64_t step_count = system->work->step_count;
  return index == step_count ? horizon : horizon * (double)index / (double)step_count;
}

const double *MfpSystemGetSavedStates(MfpSystem system, int64_t index)
{
  return system->work->trajectory + index * system->work->local_length;
}

double *MfpSystemGetStateBuffer(MfpSystem system)
{
  const struct MfpSystemWork *work = system->work;
  return work->trajectory + (work->is_saving ? work->step_index * work->local_length : 0);
}

double *MfpSystemGetStates(MfpSystem system)
{
  return MfpGetHostArray(MfpSystemGetStateBuffer(system), system->work->local_length, MFP_READ_WRITE);
}

void MfpSystemFetchTotals(MfpSystem system)
{
  MfpGetHostArray(system->cost, system->plan.population_count, MFP_READ_WRITE);
  MfpGetHostArray(system->clipped_weight, system->plan.population_count, MFP_READ_WRITE);
}

const double *MfpSystemGetNoiseIncrements(MfpSystem system)
{
  return system->work->noise_increments;
}

MfpStep MfpSystemGetStep(MfpSystem system, int64_t index)
{
  const int64_t step_count = system->work->step_count;
  return (MfpStep){.index = index,
                   .time = MfpSystemGetTime(system, index),
                   .size = system->model->settings.horizon / (double)step_count,
                   .is_last = index == step_count - 1};
}

double *MfpSystemGetTapeRow(MfpSystem system, const MfpStepTape *tape)
{
  const MfpStep *step = &system->work->current_step;
  const int64_t last_row = system->plan.save_trajectory ? system->work->step_count : 0;
  return tape->values + (step->is_saved ? step->index : last_row) * tape->row_length;
}

MfpInputs MfpSystemPrepareInputs(MfpSystem system, MfpStep step, const double *states)
{
  struct MfpSystemWork *work = system->work;
  MfpSystem frozen = system->plan.frozen_population;
  MfpInputs inputs = {
      .time = step.time, .step_size = step.size, .scale = work->scale, .stream = system->stream};

  if (system->plan.halves_steps) { // The policy and the random streams keep the model's steps.
    inputs.scale = step.index % 2 ? -1 : 1;
    step.index /= 2;
    step.time = MfpSystemGetTime(system, 2 * step.index);
    step.size *= 2;
    step.is_last = step.index == system->model->settings.step_count - 1;
  }
  work->current_step = step;
  work->current_states = states;
  work->skips_policy = false;
  inputs.stream.step = (uint32_t)step.index;
  inputs.arrays[MFP_STATE] = states;
  inputs.arrays[MFP_CONTROL] = MfpSystemGetTapeRow(system, &work->controls);
  inputs.arrays[MFP_EXTRA] = MfpSystemGetTapeRow(system, &work->means);
  if (frozen) {
    const MfpStepTape *controls = &frozen->work->controls;
    inputs.arrays[MFP_FROZEN_STATE] = MfpSystemGetSavedStates(frozen, step.index);
    inputs.arrays[MFP_FROZEN_CONTROL] =
        controls->values + PetscMin(step.index, work->step_count - 1) * controls->row_length;
  }
  return inputs;
}

double *MfpSystemGetPolicyArray(MfpSystem system, const double *array, int population, int64_t length,
                                MfpAccess access)
{
  double *part = (double *)array + population * length;
  return system->work->policy.uses_buffers ? part : MfpGetHostArray(part, length, access);
}

/// Return one population's part of an array of states, controls or features, for a callback of the policy.
static double *GetStates(MfpSystem system, const double *array, int population, MfpAccess access)
{
  return MfpSystemGetPolicyArray(system, array, population,
                                 MfpSystemGetOffset(system, 1, system->state_count), access);
}

static double *GetControls(MfpSystem system, const double *array, int population, MfpAccess access)
{
  return MfpSystemGetPolicyArray(system, array, population,
                                 MfpSystemGetOffset(system, 1, system->model->controls.count), access);
}

static double *GetFeatures(MfpSystem system, const double *array, int population, MfpAccess access)
{
  return MfpSystemGetPolicyArray(system, array, population, system->work->policy.feature_count, access);
}

MfpPolicyView MfpSystemGetView(MfpSystem system, int population, const double *states)
{
  return (MfpPolicyView){.step = system->work->current_step,
                         .population = population,
                         .count = system->labels.local.count,
                         .labels = system->labels.u,
                         .weights = system->labels.weight,
                         .uses_buffers = system->work->policy.uses_buffers,
                         .states = GetStates(system, states, population, MFP_READ)};
}

/// Returns a population of the states whose features the policy receives.
static MfpPolicyView GetFeatureView(MfpSystem system, int population)
{
  MfpSystem frozen = system->plan.frozen_population;
  const struct MfpSystemWork *work = system->work;
  return MfpSystemGetView(system, population,
                          frozen ? MfpSystemGetSavedStates(frozen, work->current_step.index)
                                 : work->current_states);
}

static PetscErrorCode ComputeFeatures(void *context, double *features)
{
  MfpSystem system = context;
  const MfpPolicy *policy = &system->work->policy;

  PetscFunctionBegin;
  for (int p = 0; p < system->plan.population_count && policy->feature_count && !system->work->skips_policy;
       p++) {
    const MfpPolicyView view = GetFeatureView(system, p);
    PetscCall(
        policy->compute_features(policy->context, &view, GetFeatures(system, features, p, MFP_READ_WRITE)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeFeaturesAdjoint(void *context, const double *features_bar)
{
  MfpSystem system = context;
  const MfpPolicy *policy = &system->work->policy;
  const bool is_frozen = system->plan.frozen_population || system->plan.coupling == MFP_POPULATION_FROZEN;

  PetscFunctionBegin;
  for (int p = 0; p < system->plan.population_count && policy->feature_count; p++) {
    const MfpPolicyView view = GetFeatureView(system, p);
    double *states_bar = is_frozen ? nullptr : GetStates(system, system->work->states_bar, p, MFP_READ_WRITE);
    PetscCall(policy->compute_features_adjoint(policy->context, &view,
                                               GetFeatures(system, features_bar, p, MFP_READ), states_bar));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicy(void *context, const double *features)
{
  MfpSystem system = context;
  struct MfpSystemWork *work = system->work;
  double *controls = MfpSystemGetTapeRow(system, &work->controls);

  PetscFunctionBegin;
  if (work->skips_policy) PetscFunctionReturn(PETSC_SUCCESS);
  double *saved_features = MfpSystemGetTapeRow(system, &work->features);
  MfpBufferCopy(saved_features, features, work->features.row_length);
  for (int p = 0; p < system->plan.population_count; p++) {
    const MfpPolicyView view = MfpSystemGetView(system, p, work->current_states);
    PetscCall(work->policy.evaluate_policy(work->policy.context, &view,
                                           GetFeatures(system, saved_features, p, MFP_READ),
                                           GetControls(system, controls, p, MFP_READ_WRITE)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicyAdjoint(void *context, double *features_bar)
{
  MfpSystem system = context;
  struct MfpSystemWork *work = system->work;

  PetscFunctionBegin;
  for (int p = 0; p < system->plan.population_count; p++) {
    const MfpPolicyView view = MfpSystemGetView(system, p, work->current_states);
    PetscCall(work->policy.evaluate_policy_adjoint(
        work->policy.context, &view,
        GetFeatures(system, MfpSystemGetTapeRow(system, &work->features), p, MFP_READ),
        GetControls(system, work->controls_bar, p, MFP_READ),
        GetStates(system, work->states_bar, p, MFP_READ_WRITE),
        GetFeatures(system, features_bar, p, MFP_READ_WRITE)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpSystemAttachPolicy(MfpSystem system)
{
  struct MfpSystemWork *work = system->work;
  const int64_t value_count = (int64_t)system->plan.population_count * system->plan.policy->feature_count;

  work->policy = *system->plan.policy;
  system->plan.policy = &work->policy;
  work->forward = (MfpFusedReduction){.value_count = value_count,
                                      .pack = ComputeFeatures,
                                      .unpack = EvaluatePolicy,
                                      .context = system,
                                      .output_mask = MFP_ON(MFP_CONTROL)};
  if (work->policy.evaluate_policy_adjoint)
    work->backward = (MfpFusedReduction){.value_count = value_count,
                                         .pack = EvaluatePolicyAdjoint,
                                         .unpack = ComputeFeaturesAdjoint,
                                         .context = system};
}

void MfpSystemSampleIncrements(MfpSystem system, const MfpPolicyView *view, int source, double *increments)
{
  const bool is_common = source == system->model->states.count;
  const double deviation = sqrt(view->step.size);
  MfpRandomStream stream = system->stream;
  double common_sample = 0;

  stream.sample += view->population;
  stream.step = (uint32_t)view->step.index;
  stream.component = is_common ? 0 : source;
  if (is_common) MfpSampleCommonNoise(stream, MFP_COMMON_NORMAL, &common_sample);
  else MfpSampleParticleNoise(&system->labels, stream, MFP_NORMAL, 0, view->count, increments);
  for (int64_t i = 0; i < view->count; i++)
    increments[i] = deviation * (is_common ? common_sample : increments[i]);
}

#include "train/optimiser.h"

#include "backend/backend.h"
#include "backend/tensor.h"
#include "base/phase.h"
#include "io/store/checkpoint.h"

static const double BETA1 = 0.9, RELATIVE_EPSILON = 1e-6, NORM_DECAY = 0.95;

PetscErrorCode MfpOptimiserCreate(MfpPool pool, MPI_Comm comm, const MfpTrainSettings *settings,
                                  MfpParameters parameters, MfpOptimiser *optimiser)
{
  PetscFunctionBegin;
  *optimiser = (MfpOptimiser){.comm = comm, .settings = settings, .parameters = parameters};
  PetscCall(MfpButterflyCreate(pool, comm, parameters->length, &optimiser->butterfly));
  optimiser->local_range = optimiser->butterfly.local_range;
  MfpReal **arrays[] = {&optimiser->first_moments, &optimiser->second_moments, &optimiser->latest,
                        &optimiser->best};
  for (size_t i = 0; i < PETSC_STATIC_ARRAY_LENGTH(arrays); i++)
    PetscCall(MfpBufferCreate(pool, optimiser->local_range.count, arrays[i]));
  optimiser->mean = optimiser->latest;
  if (settings->averaging > 0)
    PetscCall(MfpBufferCreate(pool, optimiser->local_range.count, &optimiser->mean));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpOptimiserBegin(MfpOptimiser *optimiser, MfpRun run, const char *name)
{
  const MfpSlab slab = {MFP_REAL_TYPE, 1, {optimiser->parameters->length}, {optimiser->local_range}};
  const MfpReal *start = optimiser->parameters->value + optimiser->local_range.first;

  PetscFunctionBegin;
  MfpBufferCopy(optimiser->latest, start, optimiser->local_range.count);
  MfpBufferCopy(optimiser->best, start, optimiser->local_range.count);
  PetscCall(MfpCheckpointRegisterGroupArray(run, name, "parameters", slab, optimiser->latest));
  PetscCall(MfpCheckpointRegisterGroupArray(run, name, "best_parameters", slab, optimiser->best));
  PetscCall(MfpCheckpointRegisterGroupArray(run, name, "first_moments", slab, optimiser->first_moments));
  PetscCall(MfpCheckpointRegisterGroupArray(run, name, "second_moments", slab, optimiser->second_moments));
  PetscCall(MfpCheckpointRegisterGroupArray(
      run, name, "gradient_lengths", MFP_REPLICATED(MFP_FLOAT64, nullptr, 2), &optimiser->gradient_norm));
  if (optimiser->mean != optimiser->latest) {
    MfpBufferCopy(optimiser->mean, start, optimiser->local_range.count);
    PetscCall(MfpCheckpointRegisterGroupArray(run, name, "mean_parameters", slab, optimiser->mean));
  }
  PetscCall(MfpOptimiserAllgatherParameters(optimiser, optimiser->latest));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpOptimiserReset(MfpOptimiser *optimiser)
{
  const int64_t count = optimiser->local_range.count;

  PetscFunctionBegin;
  MfpBufferCopy(optimiser->latest, optimiser->best, count);
  MfpBufferCopy(optimiser->mean, optimiser->best, count);
  MfpBufferZero(optimiser->first_moments, count);
  MfpBufferZero(optimiser->second_moments, count);
  optimiser->gradient_norm.initial = optimiser->gradient_norm.running_mean = 0;
  PetscCall(MfpOptimiserAllgatherParameters(optimiser, optimiser->latest));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static const MfpReal *GetReducedGradient(const MfpOptimiser *optimiser)
{
  return optimiser->parameters->gradient + optimiser->local_range.first;
}

PetscErrorCode MfpOptimiserReduceGradient(MfpOptimiser *optimiser, double *loss, double *gradient_norm)
{
  PetscFunctionBegin;
  if (optimiser->butterfly.stage_count)
    PetscCall(MfpButterflyReduceScatter(
        &optimiser->butterfly,
        MfpGetHostArray(optimiser->parameters->gradient, optimiser->parameters->length, MFP_READ_WRITE)));
  double sums[] = {*loss, 0};
  PetscCall(MfpGetTensorOperations()->sum_squares(optimiser->local_range.count, GetReducedGradient(optimiser),
                                                  &sums[1]));
  PetscCall(MfpAllreduceSum(optimiser->comm, 2, sums));
  *loss = sums[0];
  *gradient_norm = sqrt(sums[1]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpOptimiserGetLearningRate(const MfpTrainSettings *settings, int64_t iteration)
{
  const double total = (double)settings->iterations, warm_up = PetscMin(100, 0.03 * total);
  const double decay = (1 + cos(M_PI * (double)iteration / total)) / 2;
  return settings->learning_rate * PetscMin(1, (double)(iteration + 1) / warm_up) *
         (settings->final_rate + (1 - settings->final_rate) * decay);
}

/// Returns the factor that clips an unusually large gradient, and updates the running mean of the norm.
static double ComputeClipFactor(MfpOptimiser *optimiser, double gradient_norm)
{
  const double clip = optimiser->settings->clip;

  if (optimiser->gradient_norm.initial == 0)
    optimiser->gradient_norm.initial = optimiser->gradient_norm.running_mean = gradient_norm;
  // The running mean can double within a few steps, even if the gradient is clipped more tightly.
  const double limit = clip > 0 ? clip * optimiser->gradient_norm.running_mean : INFINITY;
  const double limited_norm =
      PetscMin(gradient_norm, PetscMax(limit, 3 * optimiser->gradient_norm.running_mean));
  if (gradient_norm > 0)
    optimiser->gradient_norm.running_mean +=
        (1 - NORM_DECAY) * (limited_norm - optimiser->gradient_norm.running_mean);
  return gradient_norm > limit ? limit / gradient_norm : 1;
}

PetscErrorCode MfpOptimiserStep(MfpOptimiser *optimiser, int64_t iteration, double gradient_norm)
{
  const MfpTrainSettings *settings = optimiser->settings;
  const double step_count = (double)iteration + 1, rate = MfpOptimiserGetLearningRate(settings, iteration);

  PetscFunctionBegin;
  const double factor = ComputeClipFactor(optimiser, gradient_norm),
               initial_norm = optimiser->gradient_norm.initial;
  if (initial_norm == 0) PetscFunctionReturn(PETSC_SUCCESS); // every gradient so far was zero
  MfpPhaseBegin(MFP_PHASE_OPTIMISER);
  const double bias2 = 1 - pow(settings->beta2, step_count);
  // The decay is smaller in early iterations, so that the random initialisation leaves the average quickly.
  const double decay = PetscMin(settings->averaging, step_count / (step_count + 9));
  MfpAdamStep step = {.average_weight = (MfpReal)(1 - decay),
                      .gradient_scale = (MfpReal)(factor / initial_norm),
                      .beta1 = (MfpReal)BETA1,
                      .beta2 = (MfpReal)settings->beta2,
                      .learning_rate = (MfpReal)(rate * sqrt(bias2) / (1 - pow(BETA1, step_count))),
                      .epsilon =
                          (MfpReal)(bias2 * PetscSqr(RELATIVE_EPSILON *
                                                     optimiser->gradient_norm.running_mean / initial_norm) +
                                    1e-35)};
  for (const MfpParameterBlock *block = optimiser->parameters->blocks; block; block = block->next) {
    const int64_t start = block->value - optimiser->parameters->value - optimiser->local_range.first;
    const int64_t first = PetscMax(start, 0);
    const int64_t end =
        PetscMin(start + (int64_t)block->row_count * block->stride, optimiser->local_range.count);
    step.decay_factor = block->is_weight_matrix ? (MfpReal)exp(-rate * settings->weight_decay) : 1;
    if (first >= end) continue;
    step.length = end - first;
    step.gradient = GetReducedGradient(optimiser) + first;
    step.m = optimiser->first_moments + first;
    step.v = optimiser->second_moments + first;
    step.value = optimiser->latest + first;
    step.average = optimiser->mean != optimiser->latest ? optimiser->mean + first : nullptr;
    PetscCall(MfpGetTensorOperations()->update_adam(&step));
  }
  MfpPhaseEnd();
  PetscCall(MfpOptimiserAllgatherParameters(optimiser, optimiser->latest));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpOptimiserAllgatherParameters(MfpOptimiser *optimiser, const MfpReal *state)
{
  PetscFunctionBegin;
  memcpy(optimiser->parameters->value + optimiser->local_range.first,
         MfpGetHostArray(state, optimiser->local_range.count, MFP_READ),
         optimiser->local_range.count * sizeof *state);
  PetscCall(MfpButterflyAllgather(&optimiser->butterfly, optimiser->parameters->value));
  MfpPhaseBegin(MFP_PHASE_OPTIMISER);
  MfpParametersPackWeights(optimiser->parameters);
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

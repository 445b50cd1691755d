#include "tasks/operator/regression.h"

#include "base/phase.h"
#include "base/progress.h"

// Scaling, validation and testing use disjoint laws.
#define SCALING_ITERATION MFP_SCORING_ITERATION
#define VALIDATION_ITERATION (MFP_SCORING_ITERATION + 1)
#define TEST_ITERATION (MFP_SCORING_ITERATION + 2)
enum { SCALING_LAW_COUNT = 256, VALIDATION_LAW_COUNT = 64 };

/// Returns the number of queries that go forward and backward together. On the host their activations must
/// stay in the cache.
static int64_t GetChunkSize(void)
{
  return MfpBackendIsDevice() ? 1 << 20 : 512;
}

PetscErrorCode MfpRegressionCreate(MfpSampler *sampler, const MfpProcessGrid *grid, MfpParameters parameters,
                                   MfpDeepOnet net, int64_t batch_size, int64_t query_count,
                                   MfpRegression *regression)
{
  const int64_t local_count = sampler->labels.local.count,
                stride = (sampler->labels.global_count + query_count - 1) / query_count;
  const int64_t max_query_count = PetscMin(GetChunkSize(), (local_count + stride - 1) / stride);
  MfpPool pool = sampler->pool;

  PetscFunctionBegin;
  *regression = (MfpRegression){.sampler = sampler,
                                .grid = grid,
                                .parameters = parameters,
                                .net = net,
                                .batch_size = batch_size,
                                .stride = stride};
  PetscCall(MfpAllocate(pool, net->feature_count, &regression->features));
  PetscCall(MfpAllocate(pool, net->feature_count, &regression->features_bar));
  PetscCall(MfpAllocate(pool, net->shape.output_count * local_count, &regression->prediction));
  PetscCall(MfpAllocate(pool, max_query_count, &regression->query_labels));
  PetscCall(MfpAllocate(pool, net->shape.state_count * max_query_count, &regression->query_states));
  if (!MfpBackendIsDevice())
    PetscCall(MfpAllocate(pool, MfpDeepOnetGetTapeLength(net, max_query_count), &regression->tape));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpRange GetLocalLaws(const MfpRegression *regression, int64_t law_count)
{
  return MfpPartitionRange(law_count, regression->grid->batch_rank_count, regression->grid->batch_rank);
}

/// Progress updates are collective, so every rank takes as many turns as the one with the most laws.
static int64_t CountTurns(const MfpRegression *regression, int64_t law_count)
{
  return MfpPartitionRange(law_count, regression->grid->batch_rank_count, 0).count;
}

static PetscErrorCode ComputeFeatures(MfpRegression *regression, uint32_t iteration, int64_t law,
                                      double *features)
{
  PetscFunctionBegin;
  PetscCall(MfpSamplerSampleLaw(regression->sampler, iteration, law));
  PetscCall(
      MfpDeepOnetComputeFeatures(regression->net, MfpSamplerGetParticles(regression->sampler), features));
  PetscCall(MfpAllreduceSum(regression->grid->particle_comm, regression->net->feature_count, features));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ScaleStatesAndTarget(MfpRegression *regression, MfpPool pool)
{
  MfpSampler *sampler = regression->sampler;
  const MfpScaling outputs = regression->net->output_scaling;
  const MfpRange laws = GetLocalLaws(regression, SCALING_LAW_COUNT);
  MPI_Comm world = regression->grid->world;
  MfpMomentAccumulator states, values;
  bool finite = true;

  PetscFunctionBegin;
  PetscCall(MfpMomentAccumulatorCreate(pool, regression->net->shape.state_count, &states));
  PetscCall(MfpMomentAccumulatorCreate(pool, outputs.component_count, &values));
  MfpProgress progress = MfpProgressBegin(world, "scaled law", 0, CountTurns(regression, SCALING_LAW_COUNT));
  for (int64_t turn = 0; turn < progress.total_count; turn++) {
    PetscCall(MfpProgressUpdate(&progress, turn));
    if (turn >= laws.count) continue;
    PetscCall(MfpSamplerSampleLaw(sampler, SCALING_ITERATION, laws.first + turn));
    MfpMomentAccumulatorAdd(states, sampler->labels.local.count, sampler->labels.weight, sampler->states);
    MfpMomentAccumulatorAdd(values, sampler->labels.local.count, sampler->labels.weight, sampler->values);
  }
  PetscCall(MfpMomentAccumulatorFitScaling(states, world, regression->net->state_scaling, &finite));
  if (!finite)
    PetscCall(MfpDeckRaiseError(sampler->model->deck, "operator.transport", "its value is not finite"));
  PetscCall(MfpMomentAccumulatorFitScaling(values, world, outputs, &finite));
  if (!finite)
    PetscCall(MfpDeckRaiseError(sampler->model->deck, "operator.target", "its value is not finite"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRegressionFitScalings(MfpRegression *regression)
{
  MfpDeepOnet net = regression->net;
  const MfpRange laws = GetLocalLaws(regression, SCALING_LAW_COUNT);
  // Learned features change during training, so whitening must not strongly amplify any current direction.
  const double resolution = net->shape.settings.features == MFP_FEATURES_LEARNED ? 0.1 : 0.01;
  MfpPool pool;
  double *samples;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(regression->sampler->pool, &pool));
  PetscCall(ScaleStatesAndTarget(regression, pool));
  PetscCall(MfpAllocate(pool, laws.count * net->feature_count, &samples));
  MfpProgress progress =
      MfpProgressBegin(regression->grid->world, "whitened law", 0, CountTurns(regression, SCALING_LAW_COUNT));
  for (int64_t k = 0; k < progress.total_count; k++) {
    PetscCall(MfpProgressUpdate(&progress, k));
    if (k < laws.count)
      PetscCall(
          ComputeFeatures(regression, SCALING_ITERATION, laws.first + k, samples + k * net->feature_count));
  }
  PetscCall(MfpDeepOnetFitWhitening(net, regression->grid->world,
                                    regression->grid->particle_rank ? 0 : laws.count, samples, resolution));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Training uses every stride-th particle from a random offset. Returns the first such particle on this rank.
static int64_t GetFirstQuery(const MfpRegression *regression, uint32_t iteration, int64_t law)
{
  const MfpSampler *sampler = regression->sampler;
  const int64_t stride = regression->stride;
  double random_sample;

  MFP_SIMD(MfpRandomUniform)((MfpRandomStream){(uint32_t)sampler->seed, MFP_DRAW_BATCH, iteration}, law, 1,
                             &random_sample);
  return ((int64_t)(random_sample * (double)stride) + stride - sampler->labels.local.first % stride) % stride;
}

static MfpParticleView GatherQueries(MfpRegression *regression, int64_t first)
{
  const MfpSampler *sampler = regression->sampler;
  const int64_t local_count = sampler->labels.local.count, stride = regression->stride;
  const int64_t count = PetscMin(GetChunkSize(), (local_count - first + stride - 1) / stride);

  for (int64_t q = 0; q < count; q++) regression->query_labels[q] = sampler->labels.u[first + q * stride];
  for (int s = 0; s < regression->net->shape.state_count; s++)
    for (int64_t q = 0; q < count; q++)
      regression->query_states[s * count + q] = sampler->states[s * local_count + first + q * stride];
  return (MfpParticleView){.count = count,
                           .labels = regression->query_labels,
                           .states = regression->query_states,
                           .tape = regression->tape,
                           .uses_buffers = true};
}

/// Returns the target's squared norm, from the network's output scaling.
static double GetTargetSquaredNorm(MfpDeepOnet net)
{
  const MfpScaling *outputs = &net->output_scaling;
  double sum = 0;

  for (int o = 0; o < outputs->component_count; o++)
    sum += PetscSqr(outputs->shift[o]) + PetscSqr(outputs->scale[o]);
  return sum;
}

/// Adds one chunk of queries into the loss, the gradient and features_bar.
static PetscErrorCode AccumulateChunkGradient(MfpRegression *regression, int64_t first, double *loss)
{
  const MfpSampler *sampler = regression->sampler;
  MfpDeepOnet net = regression->net;
  const double factor =
      (double)regression->stride / ((double)regression->batch_size * GetTargetSquaredNorm(net));

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_FORWARD);
  const MfpParticleView queries = GatherQueries(regression, first);
  PetscCall(MfpDeepOnetApply(net, queries, 0, regression->features, regression->prediction));
  for (int o = 0; o < net->shape.output_count; o++)
    for (int64_t q = 0, p = first; q < queries.count; q++, p += regression->stride) {
      double *y = &regression->prediction[o * queries.count + q];
      const double error = *y - sampler->values[o * sampler->labels.local.count + p];
      *y = 2 * factor * sampler->labels.weight[p] * error; // from here on, dLoss/dy
      *loss += *y * error / 2;
    }
  MfpPhaseEnd();

  MfpPhaseBegin(MFP_PHASE_BACKWARD);
  PetscCall(MfpDeepOnetApplyAdjoint(net, queries, 0, regression->features, regression->prediction, nullptr,
                                    regression->features_bar));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AccumulateLawGradient(MfpRegression *regression, uint32_t iteration, int64_t law,
                                            double *loss)
{
  const MfpParticleView particles = MfpSamplerGetParticles(regression->sampler);
  MfpDeepOnet net = regression->net;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_DATA);
  PetscCall(ComputeFeatures(regression, iteration, law, regression->features));
  MfpPhaseEnd();
  PetscCall(PetscArrayzero(regression->features_bar, net->feature_count));
  for (int64_t first = GetFirstQuery(regression, iteration, law); first < particles.count;
       first += GetChunkSize() * regression->stride)
    PetscCall(AccumulateChunkGradient(regression, first, loss));
  if (net->shape.settings.features != MFP_FEATURES_LEARNED) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_BACKWARD);
  PetscCall(MfpAllreduceSum(regression->grid->particle_comm, net->feature_count, regression->features_bar));
  PetscCall(MfpDeepOnetComputeFeaturesAdjoint(net, particles, regression->features_bar, nullptr));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateLoss(void *task, int64_t iteration, double *loss)
{
  MfpRegression *regression = task;
  const MfpRange laws = GetLocalLaws(regression, regression->batch_size);

  PetscFunctionBegin;
  *loss = 0;
  for (int64_t law = laws.first; law < laws.first + laws.count; law++)
    PetscCall(AccumulateLawGradient(regression, (uint32_t)iteration, law, loss));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode PredictLaw(MfpRegression *regression, uint32_t iteration, int64_t law)
{
  PetscFunctionBegin;
  PetscCall(ComputeFeatures(regression, iteration, law, regression->features));
  PetscCall(MfpDeepOnetApply(regression->net, MfpSamplerGetParticles(regression->sampler), 0,
                             regression->features, regression->prediction));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRegressionPredict(MfpRegression *regression, int64_t law)
{
  return PredictLaw(regression, TEST_ITERATION, law);
}

static PetscErrorCode ComputeErrors(MfpRegression *regression, uint32_t iteration, int64_t law_count,
                                    double *error, double *max_error)
{
  const MfpSampler *sampler = regression->sampler;
  const MfpRange laws = GetLocalLaws(regression, law_count);
  const int64_t local_count = sampler->labels.local.count;
  double total[2] = {0}; // the sums of the squared errors and of the squared target

  PetscFunctionBegin;
  *max_error = 0;
  const int batch_rank_count = regression->grid->batch_rank_count;
  MfpProgress progress = MfpProgressBegin(regression->grid->world, "scored law", 0, law_count);
  for (int64_t turn = 0; turn < CountTurns(regression, law_count); turn++) {
    const int64_t law = laws.first + turn;
    double sums[2] = {0};
    PetscCall(MfpProgressUpdate(&progress, turn * batch_rank_count));
    if (turn >= laws.count) continue;
    PetscCall(PredictLaw(regression, iteration, law));
    for (int o = 0; o < regression->net->shape.output_count; o++)
      for (int64_t p = 0; p < local_count; p++) {
        const double value = sampler->values[o * local_count + p];
        sums[0] += sampler->labels.weight[p] * PetscSqr(regression->prediction[o * local_count + p] - value);
        sums[1] += sampler->labels.weight[p] * PetscSqr(value);
      }
    PetscCall(MfpAllreduceSum(regression->grid->particle_comm, 2, sums));
    if (sums[1] > 0) *max_error = fmax(*max_error, sqrt(sums[0] / sums[1]));
    total[0] += sums[0];
    total[1] += sums[1];
  }
  PetscCall(MfpAllreduceSum(regression->grid->batch_comm, 2, total));
  PetscCall(MfpAllreduceMax(regression->grid->batch_comm, 1, max_error));
  if (total[1] == 0)
    PetscCall(
        MfpDeckRaiseError(sampler->model->deck, "operator.target", "it is zero: there is nothing to learn"));
  *error = sqrt(total[0] / total[1]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeValidationError(void *task, double *error)
{
  return ComputeErrors(task, VALIDATION_ITERATION, VALIDATION_LAW_COUNT, error, &(double){0});
}

PetscErrorCode MfpRegressionTest(MfpRegression *regression, int64_t law_count, double *error,
                                 double *max_error)
{
  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  PetscCall(ComputeErrors(regression, TEST_ITERATION, law_count, error, max_error));
  MfpPhaseEnd();
  MfpCheck(isfinite(*error), regression->grid->world,
           "the target or the network's value is not finite on a test law");
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpObjective mfp_regression_objective = {.evaluate = EvaluateLoss, .validate = ComputeValidationError};

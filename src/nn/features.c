/// The cylindrical features Phi = sum_i weight_i phi(u_i, x_i) of a DeepONetCyl, and their adjoint.
#include "backend/backend.h"
#include "nn/deeponet_private.h"

static const char features_source[] = {
#embed "../kernels/features.h" suffix(, 0)
};

/// On a device, the feature network takes this many particles at a time.
enum { LEARNED_TILE_SIZE = 1 << 17, MAX_FEATURE_BLOCK_COUNT = 256 };

static bool IsLearned(MfpDeepOnet net)
{
  return net->shape.settings.features == MFP_FEATURES_LEARNED;
}

/// The feature network has no branch: its bias and its head are parameters.
static void LoadFeatureWeights(MfpDeepOnet net)
{
  const MfpTrunk *trunk = &net->layers->feature_net;
  const int64_t stride = trunk->time_weight->stride, head_length = net->feature_count * stride;

  MfpGetHostArray(trunk->weights.bias, trunk->weights_length, MFP_READ_WRITE);
  memcpy(trunk->weights.bias, MfpGetHostArray(trunk->time_weight->value, stride, MFP_READ),
         stride * sizeof(MfpReal));
  memcpy(trunk->weights.head, MfpGetHostArray(net->layers->feature_head->value, head_length, MFP_READ),
         head_length * sizeof(MfpReal));
}

static void LoadFeatureWeightsAdjoint(MfpDeepOnet net)
{
  const MfpTrunk *trunk = &net->layers->feature_net;
  const int64_t stride = trunk->time_weight->stride, head_length = net->feature_count * stride;
  MfpReal *bias_bar = MfpGetHostArray(trunk->time_weight->gradient, stride, MFP_READ_WRITE);
  MfpReal *head_bar = MfpGetHostArray(net->layers->feature_head->gradient, head_length, MFP_READ_WRITE);

  MfpGetHostArray(trunk->weights_bar.bias, trunk->weights_length, MFP_READ);
  for (int64_t i = 0; i < stride; i++) bias_bar[i] += trunk->weights_bar.bias[i];
  for (int64_t i = 0; i < head_length; i++) head_bar[i] += trunk->weights_bar.head[i];
}

static PetscErrorCode AddLearnedFeatures(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                                         double *features)
{
  const double *weights = particles.weights + tile.first, *phi = net->layers->tile_values;

  PetscFunctionBegin;
  PetscCall(MfpTrunkApply(&net->layers->feature_net, particles, tile, net->layers->tile_values));
  for (int j = 0; j < net->feature_count; j++, phi += tile.count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t p = 0; p < tile.count; p++) sum += weights[p] * phi[p];
    features[j] += sum;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddLearnedFeaturesAdjoint(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                                                const double *features_bar, double *states_bar)
{
  double *phi_bar = net->layers->tile_values;

  PetscFunctionBegin;
  for (int j = 0; j < net->feature_count; j++)
    for (int64_t p = 0; p < tile.count; p++)
      phi_bar[j * tile.count + p] = particles.weights[tile.first + p] * features_bar[j];
  PetscCall(MfpTrunkApplyAdjoint(&net->layers->feature_net, particles, tile, phi_bar, states_bar));
  LoadFeatureWeightsAdjoint(net);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the arguments that the two device kernels share.
static MfpFeatureArguments GetDeviceArguments(MfpDeepOnet net, MfpParticleView particles, MfpRange tile)
{
  MfpTrunk *trunk = &net->layers->trunk;
  const int64_t state_count = net->shape.state_count, component_count = state_count + net->shape.output_count;

  MfpTrunkUpdateScalings(trunk);
  return (MfpFeatureArguments){
      .kind = (MfpFeatureKind)net->shape.settings.features,
      .state_count = net->shape.state_count,
      .moment_count = (int)net->shape.settings.moment_count,
      .label_mode_count = (int)net->shape.settings.label_mode_count,
      .particle_count = tile.count,
      .state_stride = particles.count,
      .shifts = MfpGetDeviceArray(trunk->scalings, state_count, MFP_READ),
      .scales = MfpGetDeviceArray(trunk->scalings + component_count, state_count, MFP_READ),
      .labels = MfpGetDeviceArray(particles.labels + tile.first, tile.count, MFP_READ),
      .weights = MfpGetDeviceArray(particles.weights + tile.first, tile.count, MFP_READ),
      .states =
          MfpGetDeviceArray(particles.states, IsLearned(net) ? 0 : state_count * particles.count, MFP_READ)};
}

static PetscErrorCode AddFeaturesOnDevice(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                                          double *features)
{
  struct MfpDeepOnetLayers *layers = net->layers;
  const int64_t block_count =
      PetscMin((tile.count - 1) / (4 * (int64_t)MFP_FEATURE_THREAD_COUNT) + 1, MAX_FEATURE_BLOCK_COUNT);
  const int64_t sum_count = net->feature_count * block_count;

  PetscFunctionBegin;
  if (IsLearned(net)) PetscCall(MfpTrunkApply(&layers->feature_net, particles, tile, layers->learned_values));
  MfpFeatureArguments arguments = GetDeviceArguments(net, particles, tile);
  arguments.learned = MfpGetDeviceArray(layers->learned_values, net->feature_count * tile.count, MFP_READ);
  arguments.partial_sums = MfpGetDeviceArray(layers->partial_sums, sum_count, MFP_WRITE);
  const MfpLaunchShape shape = {
      .block_count = net->feature_count, .row_count = block_count, .thread_count = MFP_FEATURE_THREAD_COUNT};
  PetscCall(MfpTensorKernelLaunch(features_source, "SumFeatures", shape, &arguments));
  MfpGetHostArray(layers->partial_sums, sum_count, MFP_READ);
  for (int64_t i = 0; i < sum_count; i++) features[i / block_count] += layers->partial_sums[i];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddFeaturesAdjointOnDevice(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                                                 const double *features_bar, double *states_bar)
{
  struct MfpDeepOnetLayers *layers = net->layers;
  MfpFeatureArguments arguments = GetDeviceArguments(net, particles, tile);

  PetscFunctionBegin;
  arguments.features_bar = MfpGetDeviceArray(features_bar, net->feature_count, MFP_READ);
  arguments.learned = MfpGetDeviceArray(layers->learned_values, net->feature_count * tile.count, MFP_WRITE);
  arguments.states_bar = MfpGetDeviceArray(
      states_bar, IsLearned(net) ? 0 : net->shape.state_count * particles.count, MFP_READ_WRITE);
  PetscCall(
      MfpTensorKernelLaunch(features_source, "SumFeaturesAdjoint", MfpGetMapShape(tile.count), &arguments));
  if (!IsLearned(net)) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpTrunkApplyAdjoint(&layers->feature_net, particles, tile, layers->learned_values, states_bar));
  LoadFeatureWeightsAdjoint(net);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Prepares a pass over the particles, and chooses its tile size.
static PetscErrorCode BeginPass(MfpDeepOnet net, MfpParticleView *particles, int64_t *tile_size)
{
  struct MfpDeepOnetLayers *layers = net->layers;
  const int64_t feature_count = net->feature_count;

  PetscFunctionBegin;
  particles->tape = nullptr;
  particles->uses_buffers &= MfpBackendIsDevice();
  *tile_size = !particles->uses_buffers ? MFP_TILE_SIZE
               : IsLearned(net)         ? LEARNED_TILE_SIZE
                                        : particles->count;
  if (IsLearned(net)) LoadFeatureWeights(net);
  if (!particles->uses_buffers || layers->partial_sums) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(
      MfpBufferCreate(layers->trunk.pool, feature_count * MAX_FEATURE_BLOCK_COUNT, &layers->partial_sums));
  if (IsLearned(net))
    PetscCall(
        MfpBufferCreate(layers->trunk.pool, feature_count * LEARNED_TILE_SIZE, &layers->learned_values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetComputeFeatures(MfpDeepOnet net, MfpParticleView particles, double *features)
{
  int64_t tile_size;

  PetscFunctionBegin;
  if (!net->feature_count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(BeginPass(net, &particles, &tile_size));
  MfpGetHostArray(features, net->feature_count, MFP_WRITE);
  PetscCall(PetscArrayzero(features, net->feature_count));
  for (int64_t first = 0; first < particles.count; first += tile_size) {
    const MfpRange tile = {.first = first, .count = PetscMin(tile_size, particles.count - first)};
    if (particles.uses_buffers) PetscCall(AddFeaturesOnDevice(net, particles, tile, features));
    else if (IsLearned(net)) PetscCall(AddLearnedFeatures(net, particles, tile, features));
    else MFP_SIMD(MfpAddPolynomialFeatures)(net, particles, tile, features);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetComputeFeaturesAdjoint(MfpDeepOnet net, MfpParticleView particles,
                                                 const double *features_bar, double *states_bar)
{
  int64_t tile_size;

  PetscFunctionBegin;
  if (!net->feature_count || (!states_bar && !IsLearned(net))) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(BeginPass(net, &particles, &tile_size));
  for (int64_t first = 0; first < particles.count; first += tile_size) {
    const MfpRange tile = {.first = first, .count = PetscMin(tile_size, particles.count - first)};
    if (particles.uses_buffers)
      PetscCall(AddFeaturesAdjointOnDevice(net, particles, tile, features_bar, states_bar));
    else if (IsLearned(net))
      PetscCall(AddLearnedFeaturesAdjoint(net, particles, tile, features_bar, states_bar));
    else MFP_SIMD(MfpAddPolynomialFeaturesAdjoint)(net, particles, tile, features_bar, states_bar);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

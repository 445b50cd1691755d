#include "nn/deeponet_private.h"

#include <petscblaslapack.h>

enum {
  MAX_FULL_GAIN_COUNT = 64,  ///< up to this count, every output has a gain for every state
  MAX_WEIGHT_COUNT = 1 << 28 ///< in one layer
};

static PetscErrorCode ResolveCount(MfpDeck deck, const char *section, const char *name, int64_t default_value,
                                   int64_t *value)
{
  char key[128];

  PetscFunctionBegin;
  if (*value != MFP_AUTO) PetscFunctionReturn(PETSC_SUCCESS);
  *value = default_value;
  PetscCall(PetscSNPrintf(key, sizeof key, "%s.%s", section, name));
  PetscCall(MfpDeckResolveDefault(deck, key, "%" PRId64, default_value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetSettingsResolve(MfpDeck deck, const char *section,
                                          const MfpDeepOnetSettings *defaults, MfpDeepOnetSettings *settings)
{
  static const char *const kinds[] = {"moments", "mixed", "learned"};
  char key[128];

  PetscFunctionBegin;
  if (settings->features == MFP_AUTO) {
    settings->features = defaults->features;
    PetscCall(PetscSNPrintf(key, sizeof key, "%s.features", section));
    PetscCall(MfpDeckResolveDefault(deck, key, "%s", kinds[settings->features]));
  }
  PetscCall(ResolveCount(deck, section, "moments", defaults->moment_count, &settings->moment_count));
  PetscCall(ResolveCount(deck, section, "rank", defaults->rank, &settings->rank));
  PetscCall(ResolveCount(deck, section, "depth", defaults->depth, &settings->depth));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the part of a trunk's shape that the main trunk and the feature network share.
static MfpTrunkShape GetTrunkShape(MfpDeepOnet net)
{
  return (MfpTrunkShape){.width = (int)net->shape.settings.width,
                         .state_scaling = &net->state_scaling,
                         .discontinuity_count = net->shape.discontinuity_count,
                         .discontinuities = net->shape.discontinuities};
}

static PetscErrorCode CreateTrunk(MfpParameters parameters, MfpDeepOnet net)
{
  const MfpDeepOnetShape *shape = &net->shape;
  const int rank = (int)shape->settings.rank;
  struct MfpDeepOnetLayers *layers = net->layers;
  MfpTrunkShape trunk = GetTrunkShape(net);
  const char *name;

  PetscFunctionBegin;
  trunk.time_feature_count = shape->horizon ? 2 + 2 * (int)shape->settings.time_scale_count : 1;
  trunk.depth = (int)shape->settings.depth;
  trunk.output_count = shape->output_count;
  trunk.output_scaling = &net->output_scaling;
  if (shape->settings.skip)
    trunk.gain_count =
        (int64_t)shape->state_count * shape->output_count <= MAX_FULL_GAIN_COUNT ? shape->state_count : 1;
  const int head_count = shape->output_count * (1 + trunk.gain_count);
  MfpCheck((int64_t)head_count * rank * MfpGetPaddedWidth(trunk.width) <= MAX_WEIGHT_COUNT, MPI_COMM_WORLD,
           "a network with %d outputs, rank %d and width %d is too large: lower the rank or the width",
           shape->output_count, rank, trunk.width);
  PetscCall(MfpFormatString(parameters->pool, &name, "%s.trunk", net->name));
  PetscCall(MfpTrunkCreate(parameters, name, trunk, &layers->trunk));
  PetscCall(
      MfpParametersAddBlock(parameters, name, "basis", head_count * rank, trunk.width, 0, &layers->basis));
  PetscCall(MfpParametersAddBlock(parameters, name, "basis_bias", head_count, rank, 0, &layers->basis_bias));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateFeatures(MfpParameters parameters, MfpDeepOnet net)
{
  const MfpDeepOnetSettings *settings = &net->shape.settings;
  const bool is_mixed = settings->features == MFP_FEATURES_MIXED;
  const int group_size = (int)(settings->moment_count * (is_mixed ? settings->label_mode_count : 1));
  struct MfpDeepOnetLayers *layers = net->layers;
  MfpPool pool = parameters->pool;
  MfpTrunkShape shape = GetTrunkShape(net);
  const char *name;

  PetscFunctionBegin;
  layers->group_size = group_size;
  net->feature_count = group_size * (is_mixed ? net->shape.state_count : 1);
  PetscCall(MfpAllocate(pool, net->feature_count, &layers->center));
  PetscCall(MfpAllocate(pool, net->feature_count, &layers->whitened));
  PetscCall(MfpAllocate(pool, (int64_t)net->feature_count * group_size, &layers->factor));
  PetscCall(MfpAllocate(pool, PetscMax(settings->label_mode_count, settings->moment_count) * MFP_TILE_SIZE,
                        &layers->tile_values));
  for (int i = 0; i < net->feature_count; i++) layers->factor[i * group_size + i % group_size] = 1;
  if (settings->features != MFP_FEATURES_LEARNED || !net->feature_count) PetscFunctionReturn(PETSC_SUCCESS);

  shape.time_feature_count = shape.depth = 1;
  shape.output_count = net->feature_count;
  PetscCall(MfpFormatString(pool, &name, "%s.features", net->name));
  PetscCall(MfpTrunkCreate(parameters, name, shape, &layers->feature_net));
  PetscCall(MfpParametersAddBlock(parameters, name, "head", net->feature_count, shape.width,
                                  1 / sqrt(shape.width), &layers->feature_head));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateBranch(MfpParameters parameters, MfpDeepOnet net)
{
  struct MfpDeepOnetLayers *layers = net->layers;
  const MfpTrunkShape *trunk = &layers->trunk.shape;
  const MfpMlpShape shape = {.input_count = PetscMax(1, trunk->time_feature_count - 1 + net->feature_count),
                             .width = trunk->width,
                             .output_count = layers->basis->row_count,
                             .depth = trunk->depth,
                             .activation = MFP_ACTIVATION_TANH,
                             .gain = 0.7,
                             .output_gain = 1};
  const char *name;
  MfpMlp branch;
  MfpTape tape;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(parameters->pool, &name, "%s.branch", net->name));
  PetscCall(MfpMlpCreate(parameters, name, shape, &branch));
  PetscCall(MfpTapeCreate(parameters->pool, &tape));
  MfpTapeSetOnHost(tape);
  layers->time_features = MfpTapeAddInput(tape, 1, trunk->time_feature_count, false);
  layers->time_bias = MfpTapeAddLinear(
      layers->time_features, (MfpLinear){.weight = layers->trunk.time_weight}, (MfpLinearOptions){});
  layers->branch_input = MfpTapeAddInput(tape, 1, shape.input_count, net->feature_count > 0);
  layers->coefficients = MfpTapeAddMlp(layers->branch_input, &branch, nullptr);
  MfpTapeMarkOutput(layers->time_bias);
  MfpTapeMarkOutput(layers->coefficients);
  PetscCall(MfpTapeSetUp(tape, 1));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetCreate(MfpParameters parameters, const char *name, MfpDeepOnetShape shape,
                                 MfpDeepOnet *created)
{
  MfpPool pool = parameters->pool;
  MfpDeepOnet net;
  double *discontinuities;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &net));
  PetscCall(MfpAllocate(pool, 1, &net->layers));
  PetscCall(MfpBufferCreate(pool, shape.discontinuity_count, &discontinuities));
  PetscCall(PetscArraycpy(discontinuities, shape.discontinuities, shape.discontinuity_count));
  PetscCall(MfpFormatString(pool, &net->name, "%s", name));
  net->shape = shape;
  net->shape.discontinuities = discontinuities;
  PetscCall(MfpScalingCreate(pool, shape.state_count, &net->state_scaling));
  PetscCall(MfpScalingCreate(pool, shape.output_count, &net->output_scaling));
  PetscCall(CreateTrunk(parameters, net));
  PetscCall(CreateFeatures(parameters, net));
  PetscCall(CreateBranch(parameters, net));
  *created = net;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Estimates the change of a feature when the states change by their standard deviations. Powers of |x| are
/// not centered, so their relative change is small far from the origin.
static double EstimateFeatureScale(MfpDeepOnet net)
{
  const MfpScaling *states = &net->state_scaling;
  double scale_sum = 0;

  if (net->shape.settings.features != MFP_FEATURES_MOMENTS) return 1;
  for (int s = 0; s < states->component_count; s++)
    scale_sum += states->scale[s] / hypot(states->shift[s], states->scale[s]);
  return fmax(scale_sum / states->component_count, 1e-5); // the bound keeps the covariance nonsingular
}

PetscErrorCode MfpDeepOnetFitWhitening(MfpDeepOnet net, MPI_Comm comm, int64_t sample_count,
                                       const double *samples, double resolution)
{
  const int feature_count = net->feature_count;
  double *center = net->layers->center, *factor = net->layers->factor, total_count = (double)sample_count;
  PetscBLASInt group_size = net->layers->group_size, info;

  PetscFunctionBegin;
  PetscCall(MfpAllreduceSum(comm, 1, &total_count));
  PetscCall(PetscArrayzero(center, feature_count));
  for (int64_t n = 0; n < sample_count; n++)
    for (int i = 0; i < feature_count; i++) center[i] += samples[n * feature_count + i] / total_count;
  PetscCall(MfpAllreduceSum(comm, feature_count, center));

  PetscCall(PetscArrayzero(factor, (int64_t)feature_count * group_size));
  for (const double *phi = samples; phi < samples + sample_count * feature_count; phi += feature_count)
    for (int i = 0; i < feature_count; i++)
      for (int first = i - i % group_size, j = first; j <= i; j++)
        factor[i * group_size + j - first] += (phi[i] - center[i]) * (phi[j] - center[j]) / total_count;
  PetscCall(MfpAllreduceSum(comm, (int64_t)feature_count * group_size, factor));

  const double min_scale = resolution * EstimateFeatureScale(net);
  for (int i = 0; i < feature_count; i++) {
    double *variance = &factor[i * group_size + i % group_size];
    *variance += min_scale * min_scale * (1 + *variance);
  }
  for (int first = 0; first < feature_count; first += group_size) {
    LAPACKpotrf_("U", &group_size, factor + first * group_size, &group_size,
                 &info); // column-major upper is row-major lower
    MfpCheck(!info, comm, "the features of the law are not finite: use fewer moments");
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetCopyScalings(MfpDeepOnet source, MfpDeepOnet destination)
{
  PetscFunctionBegin;
  MfpScalingCopy(source->state_scaling, destination->state_scaling);
  MfpScalingCopy(source->output_scaling, destination->output_scaling);
  PetscCall(PetscArraycpy(destination->layers->center, source->layers->center, destination->feature_count));
  PetscCall(PetscArraycpy(destination->layers->factor, source->layers->factor,
                          destination->feature_count * destination->layers->group_size));
  PetscFunctionReturn(PETSC_SUCCESS);
}

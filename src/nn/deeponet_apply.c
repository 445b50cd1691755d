/// The sum of trunk times branch. The branch is the same for a whole population, so it is evaluated once and
/// folded into the trunk's last layer: the cost of a particle does not grow with the rank.
#include "backend/backend.h"
#include "nn/deeponet_private.h"

/// With s = t / horizon, the time features are 1, s centered, and exp(-4^k s) and exp(-4^k (1 - s)) for each
/// time scale k.
static void ComputeTimeFeatures(MfpDeepOnet net, double time, MfpReal *features)
{
  *features++ = 1;
  if (!net->shape.horizon) return;
  const double s = time / net->shape.horizon;
  double early = exp(-s), late = exp(s - 1);
  *features++ = (MfpReal)(3 * s - 1.5);
  for (int k = 0; k < net->shape.settings.time_scale_count; k++) {
    early *= early, early *= early;
    late *= late, late *= late;
    *features++ = early > 1e-12 ? (MfpReal)early : 0; // subnormal numbers would slow the products
    *features++ = late > 1e-12 ? (MfpReal)late : 0;
  }
}

static void WhitenFeatures(MfpDeepOnet net, const double *features, MfpReal *input)
{
  const struct MfpDeepOnetLayers *layers = net->layers;

  for (int64_t i = 0; i < net->feature_count; i++) {
    const int64_t index = i % layers->group_size;
    const double *row = layers->factor + i * layers->group_size, *solved = layers->whitened + i - index;
    double residual = features[i] - layers->center[i];
    for (int j = 0; j < index; j++) residual -= row[j] * solved[j];
    layers->whitened[i] = residual / row[index];
    input[i] = (MfpReal)layers->whitened[i];
  }
}

static void WhitenFeaturesAdjoint(MfpDeepOnet net, const MfpReal *input_bar, double *features_bar)
{
  const struct MfpDeepOnetLayers *layers = net->layers;
  double *bar = layers->whitened;

  for (int i = 0; i < net->feature_count; i++) bar[i] = input_bar[i];
  for (int64_t i = net->feature_count - 1; i >= 0; i--) {
    const int64_t index = i % layers->group_size;
    const double *row = layers->factor + i * layers->group_size, residual_bar = bar[i] / row[index];
    for (int j = 0; j < index; j++) bar[i - index + j] -= row[j] * residual_bar;
    features_bar[i] += residual_bar;
  }
}

/// Returns the coefficient of term k of a head. The first term starts as the trunk alone, because a product
/// of two small factors would be slow to grow.
static MfpReal GetCoefficient(MfpDeepOnet net, int64_t head, int k, MfpReal normalization)
{
  return normalization * net->layers->coefficients->values[head * net->shape.settings.rank + k] +
         (MfpReal)(k == 0);
}

/// Evaluates the branch, and sets the trunk's weights: head_h = sum_k coefficient_hk basis_hk, and likewise
/// the head's bias.
static PetscErrorCode FoldBranch(MfpDeepOnet net, double time, const double *features)
{
  const struct MfpDeepOnetLayers *layers = net->layers;
  const MfpTrunk *trunk = &layers->trunk;
  const int time_count = trunk->shape.time_feature_count - 1, rank = (int)net->shape.settings.rank;
  const int64_t stride = layers->basis->stride, bias_stride = layers->basis_bias->stride;
  const MfpReal normalization = (MfpReal)(1 / sqrt(rank));
  const MfpReal *basis = MfpGetHostArray(layers->basis->value, layers->basis->row_count * stride, MFP_READ);
  const MfpReal *basis_bias =
      MfpGetHostArray(layers->basis_bias->value, trunk->head_count * bias_stride, MFP_READ);

  PetscFunctionBegin;
  ComputeTimeFeatures(net, time, layers->time_features->values);
  PetscCall(PetscArraycpy(layers->branch_input->values, layers->time_features->values + 1, time_count));
  WhitenFeatures(net, features, layers->branch_input->values + time_count);
  PetscCall(MfpTapeRunForward(layers->coefficients->tape, (MfpTapeRun){.sample_count = 1}));

  PetscCall(PetscArrayzero(MfpGetHostArray(trunk->weights.bias, trunk->weights_length, MFP_WRITE),
                           trunk->weights_length));
  PetscCall(PetscArraycpy(trunk->weights.bias, layers->time_bias->values, stride));
  for (int64_t h = 0; h < trunk->head_count; h++)
    for (int k = 0; k < rank; k++, basis += stride) {
      const MfpReal coefficient = GetCoefficient(net, h, k, normalization);
      trunk->weights.head_bias[h] += coefficient * basis_bias[h * bias_stride + k];
#pragma omp simd
      for (int j = 0; j < stride; j++) trunk->weights.head[h * stride + j] += coefficient * basis[j];
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FoldBranchAdjoint(MfpDeepOnet net, double *features_bar)
{
  const struct MfpDeepOnetLayers *layers = net->layers;
  const MfpTrunk *trunk = &layers->trunk;
  const int rank = (int)net->shape.settings.rank;
  const int64_t stride = layers->basis->stride, bias_stride = layers->basis_bias->stride;
  const MfpReal normalization = (MfpReal)(1 / sqrt(rank)), *basis = layers->basis->value;
  MfpReal *basis_bar =
      MfpGetHostArray(layers->basis->gradient, layers->basis->row_count * stride, MFP_READ_WRITE);
  MfpReal *basis_bias_bar =
      MfpGetHostArray(layers->basis_bias->gradient, trunk->head_count * bias_stride, MFP_READ_WRITE);

  PetscFunctionBegin;
  MfpGetHostArray(trunk->weights_bar.bias, trunk->weights_length, MFP_READ);
  for (int64_t h = 0; h < trunk->head_count; h++)
    for (int k = 0; k < rank; k++, basis += stride, basis_bar += stride) {
      const MfpReal *head_bar = trunk->weights_bar.head + h * stride,
                    bias_bar = trunk->weights_bar.head_bias[h];
      const MfpReal coefficient = GetCoefficient(net, h, k, normalization);
      MfpReal coefficient_bar = bias_bar * layers->basis_bias->value[h * bias_stride + k];
      basis_bias_bar[h * bias_stride + k] += coefficient * bias_bar;
#pragma omp simd reduction(+ : coefficient_bar)
      for (int j = 0; j < stride; j++) {
        coefficient_bar += head_bar[j] * basis[j];
        basis_bar[j] += coefficient * head_bar[j];
      }
      layers->coefficients->gradient[h * rank + k] = normalization * coefficient_bar;
    }
  PetscCall(PetscArraycpy(layers->time_bias->gradient, trunk->weights_bar.bias, stride));
  PetscCall(MfpTapeRunBackward(layers->coefficients->tape));
  if (net->feature_count)
    WhitenFeaturesAdjoint(net, layers->branch_input->gradient + trunk->shape.time_feature_count - 1,
                          features_bar);
  PetscFunctionReturn(PETSC_SUCCESS);
}

int64_t MfpDeepOnetGetTapeLength(MfpDeepOnet net, int64_t particle_count)
{
  return MfpTrunkGetTapeLength(&net->layers->trunk, particle_count);
}

PetscErrorCode MfpDeepOnetApply(MfpDeepOnet net, MfpParticleView particles, double time,
                                const double *features, double *y)
{
  PetscFunctionBegin;
  PetscCall(FoldBranch(net, time, MfpGetHostArray(features, net->feature_count, MFP_READ)));
  PetscCall(MfpTrunkApply(&net->layers->trunk, particles, (MfpRange){.count = particles.count}, y));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeepOnetApplyAdjoint(MfpDeepOnet net, MfpParticleView particles, double time,
                                       const double *features, const double *y_bar, double *states_bar,
                                       double *features_bar)
{
  MfpTrunk *trunk = &net->layers->trunk;

  PetscFunctionBegin;
  PetscCall(FoldBranch(net, time, MfpGetHostArray(features, net->feature_count, MFP_READ)));
  PetscCall(MfpTrunkApplyAdjoint(trunk, particles, (MfpRange){.count = particles.count}, y_bar, states_bar));
  PetscCall(FoldBranchAdjoint(net, MfpGetHostArray(features_bar, net->feature_count, MFP_READ_WRITE)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

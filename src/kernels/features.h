/// The features Phi of a DeepONetCyl on a device; nn/features_simd.c has their vectorized form for the host.
#ifndef MFP_JIT
#pragma once

#include "kernels/real.h"
#endif

typedef enum {
  MFP_FEATURES_MOMENTS, ///< |x|^j + u^j
  MFP_FEATURES_MIXED,   ///< Legendre polynomials of u, times powers of each component of x
  MFP_FEATURES_LEARNED  ///< a network of (u, x)
} MfpFeatureKind;

typedef struct {
  MfpFeatureKind kind;
  int state_count, moment_count, label_mode_count;
  int64_t particle_count, state_stride;
  const double *shifts, *scales; ///< of the states
  const double *labels, *weights, *states, *features_bar;
  double *learned; ///< [moment_count][particle_count] the feature network's outputs, or their derivatives
  double *partial_sums; ///< [feature][block]
  double *states_bar;
} MfpFeatureArguments;

enum { MFP_FEATURE_THREAD_COUNT = 256 };

/// Returns the factor of a component in |x|, which divides it by its root mean square. It is not centered,
/// because the norm would then identify the two sides of the mean.
MFP_FUNCTION double MfpGetNormFactor(int state_count, double shift, double scale)
{
  return 1 / sqrt(state_count * (shift * shift + scale * scale));
}

#ifdef MFP_JIT
MFP_FUNCTION double ComputePower(double x, int exponent)
{
  double power = 1;
  for (int k = 0; k < exponent; k++) power *= x;
  return power;
}

MFP_FUNCTION double ComputeLegendre(double u, int degree)
{
  double value = 1, previous = 0;

  for (int k = 1; k <= degree; k++) {
    const double next = ((2 * k - 1) * (2 * u - 1) * value - (k - 1) * previous) / k;
    previous = value;
    value = next;
  }
  return value;
}

MFP_FUNCTION double ComputeNorm(const MfpFeatureArguments *a, int64_t p)
{
  double square = 0;

  for (int s = 0; s < a->state_count; s++) {
    const double x =
        MfpGetNormFactor(a->state_count, a->shifts[s], a->scales[s]) * a->states[s * a->state_stride + p];
    square += x * x;
  }
  return sqrt(square);
}

MFP_FUNCTION double GetScaledState(const MfpFeatureArguments *a, int s, int64_t p)
{
  return (a->states[s * a->state_stride + p] - a->shifts[s]) / a->scales[s];
}

MFP_FUNCTION double ComputeFeature(const MfpFeatureArguments *a, int feature, int64_t p)
{
  if (a->kind == MFP_FEATURES_LEARNED) return a->learned[feature * a->particle_count + p];
  if (a->kind == MFP_FEATURES_MOMENTS)
    return ComputePower(ComputeNorm(a, p), feature + 1) + ComputePower(a->labels[p], feature + 1);
  const int term = feature / a->label_mode_count;
  return ComputeLegendre(a->labels[p], feature % a->label_mode_count) *
         ComputePower(GetScaledState(a, term / a->moment_count, p), term % a->moment_count + 1);
}

/// Block (x, y) sums feature x over its share of the particles.
MFP_KERNEL(SumFeatures, MfpFeatureArguments)
{
  __shared__ double warp_sums[MFP_FEATURE_THREAD_COUNT / 32];
  double sum = 0;

  for (int64_t p = (int64_t)blockIdx.y * blockDim.x + threadIdx.x; p < arguments.particle_count;
       p += (int64_t)gridDim.y * blockDim.x)
    sum += arguments.weights[p] * ComputeFeature(&arguments, blockIdx.x, p);
  sum = MfpSumLanes(sum, 32);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < MFP_FEATURE_THREAD_COUNT / 32; warp++) sum += warp_sums[warp];
  arguments.partial_sums[(int64_t)blockIdx.x * gridDim.y + blockIdx.y] = sum;
}

MFP_FUNCTION void AddMomentsAdjoint(const MfpFeatureArguments *a, int64_t p)
{
  const double norm = ComputeNorm(a, p);
  double derivative = 0;

  for (int j = a->moment_count; j > 0; j--) derivative = derivative * norm + j * a->features_bar[j - 1];
  derivative *= a->weights[p] / (norm > 0 ? norm : 1);
  for (int s = 0; s < a->state_count; s++) {
    const double factor = MfpGetNormFactor(a->state_count, a->shifts[s], a->scales[s]);
    a->states_bar[s * a->state_stride + p] +=
        derivative * factor * factor * a->states[s * a->state_stride + p];
  }
}

MFP_FUNCTION void AddMixedFeaturesAdjoint(const MfpFeatureArguments *a, int64_t p)
{
  for (int s = 0; s < a->state_count; s++) {
    const double x = GetScaledState(a, s, p);
    double sum = 0;
    for (int k = 0; k < a->label_mode_count; k++) {
      double derivative = 0;
      for (int j = a->moment_count; j > 0; j--)
        derivative =
            derivative * x + j * a->features_bar[(s * a->moment_count + j - 1) * a->label_mode_count + k];
      sum += derivative * ComputeLegendre(a->labels[p], k);
    }
    a->states_bar[s * a->state_stride + p] += sum * a->weights[p] / a->scales[s];
  }
}

MFP_KERNEL(SumFeaturesAdjoint, MfpFeatureArguments)
{
  MFP_FOR_EACH_INDEX (p, arguments.particle_count) {
    if (arguments.kind == MFP_FEATURES_MOMENTS) AddMomentsAdjoint(&arguments, p);
    else if (arguments.kind == MFP_FEATURES_MIXED) AddMixedFeaturesAdjoint(&arguments, p);
    else
      for (int j = 0; j < arguments.moment_count; j++)
        arguments.learned[j * arguments.particle_count + p] =
            arguments.weights[p] * arguments.features_bar[j];
  }
}
#endif

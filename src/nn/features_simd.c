/// The polynomial features of a DeepONetCyl on the host, vectorized over a tile of particles.
#include "nn/deeponet_private.h"

static double GetNormFactor(MfpDeepOnet net, int state)
{
  return MfpGetNormFactor(net->shape.state_count, net->state_scaling.shift[state],
                          net->state_scaling.scale[state]);
}

static void ComputeNorms(MfpDeepOnet net, MfpParticleView particles, MfpRange tile, double *norm)
{
  memset(norm, 0, tile.count * sizeof *norm);
  for (int s = 0; s < net->shape.state_count; s++) {
    const double *x = particles.states + s * particles.count + tile.first, factor = GetNormFactor(net, s);
#pragma omp simd
    for (int64_t p = 0; p < tile.count; p++) norm[p] += (factor * x[p]) * (factor * x[p]);
  }
#pragma omp simd
  for (int64_t p = 0; p < tile.count; p++) norm[p] = sqrt(norm[p]);
}

static void AddMoments(MfpDeepOnet net, MfpParticleView particles, MfpRange tile, double *features)
{
  const double *u = particles.labels + tile.first;
  double norm[MFP_TILE_SIZE], norm_power[MFP_TILE_SIZE], label_power[MFP_TILE_SIZE];

  ComputeNorms(net, particles, tile, norm);
  for (int64_t p = 0; p < tile.count; p++) norm_power[p] = label_power[p] = particles.weights[tile.first + p];
  for (int j = 0; j < net->feature_count; j++) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t p = 0; p < tile.count; p++) {
      norm_power[p] *= norm[p];
      label_power[p] *= u[p];
      sum += norm_power[p] + label_power[p];
    }
    features[j] += sum;
  }
}

static void AddMomentsAdjoint(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                              const double *features_bar, double *states_bar)
{
  const double *weight = particles.weights + tile.first;
  double norm[MFP_TILE_SIZE], derivative[MFP_TILE_SIZE] = {0};

  ComputeNorms(net, particles, tile, norm);
  for (int j = net->feature_count; j > 0; j--) {
    const double coefficient = j * features_bar[j - 1];
#pragma omp simd
    for (int64_t p = 0; p < tile.count; p++) derivative[p] = derivative[p] * norm[p] + coefficient;
  }
#pragma omp simd
  for (int64_t p = 0; p < tile.count; p++) derivative[p] *= weight[p] / (norm[p] > 0 ? norm[p] : 1);
  for (int s = 0; s < net->shape.state_count; s++) {
    const double *x = particles.states + s * particles.count + tile.first, factor = GetNormFactor(net, s);
    double *x_bar = states_bar + s * particles.count + tile.first;
#pragma omp simd
    for (int64_t p = 0; p < tile.count; p++) x_bar[p] += derivative[p] * factor * factor * x[p];
  }
}

/// Sets tile_values [k] = weight P_k(2 u - 1), by Bonnet's recursion.
static void ComputeLabelPolynomials(MfpDeepOnet net, MfpParticleView particles, MfpRange tile)
{
  const double *u = particles.labels + tile.first;
  double *polynomials = net->layers->tile_values;

  memcpy(polynomials, particles.weights + tile.first, tile.count * sizeof *polynomials);
  for (int k = 1; k < net->shape.settings.label_mode_count; k++) {
    double *next = polynomials + k * MFP_TILE_SIZE;
    const double *previous = next - MFP_TILE_SIZE,
                 *second_previous = k > 1 ? previous - MFP_TILE_SIZE : previous;
    const double a = (2.0 * k - 1) / k, b = (k - 1.0) / k;
#pragma omp simd
    for (int64_t p = 0; p < tile.count; p++)
      next[p] = a * (2 * u[p] - 1) * previous[p] - b * second_previous[p];
  }
}

/// The features are ordered as [state][power][label mode].
static void AddMixedFeatures(MfpDeepOnet net, MfpParticleView particles, MfpRange tile, double *features)
{
  ComputeLabelPolynomials(net, particles, tile);
  for (int s = 0; s < net->shape.state_count; s++) {
    const double *x = particles.states + s * particles.count + tile.first;
    const double shift = net->state_scaling.shift[s], factor = 1 / net->state_scaling.scale[s];
    double power[MFP_TILE_SIZE];

    for (int j = 0; j < net->shape.settings.moment_count; j++) {
#pragma omp simd
      for (int64_t p = 0; p < tile.count; p++) power[p] = (j ? power[p] : 1) * (x[p] - shift) * factor;
      for (int k = 0; k < net->shape.settings.label_mode_count; k++) {
        const double *polynomial = net->layers->tile_values + k * MFP_TILE_SIZE;
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t p = 0; p < tile.count; p++) sum += polynomial[p] * power[p];
        *features++ += sum;
      }
    }
  }
}

static void AddMixedFeaturesAdjoint(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                                    const double *features_bar, double *states_bar)
{
  ComputeLabelPolynomials(net, particles, tile);
  for (int s = 0; s < net->shape.state_count; s++) {
    const double *x = particles.states + s * particles.count + tile.first;
    const double shift = net->state_scaling.shift[s], factor = 1 / net->state_scaling.scale[s];
    double *x_bar = states_bar + s * particles.count + tile.first, power[MFP_TILE_SIZE];

    for (int j = 0; j < net->shape.settings.moment_count; j++) {
#pragma omp simd
      for (int64_t p = 0; p < tile.count; p++) power[p] = j ? power[p] * (x[p] - shift) * factor : factor;
      for (int k = 0; k < net->shape.settings.label_mode_count; k++) {
        const double *polynomial = net->layers->tile_values + k * MFP_TILE_SIZE;
        const double coefficient = (j + 1) * *features_bar++;
#pragma omp simd
        for (int64_t p = 0; p < tile.count; p++) x_bar[p] += coefficient * polynomial[p] * power[p];
      }
    }
  }
}

void MFP_VARIANT(MfpAddPolynomialFeatures)(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                                           double *features)
{
  if (net->shape.settings.features == MFP_FEATURES_MIXED) AddMixedFeatures(net, particles, tile, features);
  else AddMoments(net, particles, tile, features);
}

void MFP_VARIANT(MfpAddPolynomialFeaturesAdjoint)(MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                                                  const double *features_bar, double *states_bar)
{
  if (net->shape.settings.features == MFP_FEATURES_MIXED)
    AddMixedFeaturesAdjoint(net, particles, tile, features_bar, states_bar);
  else AddMomentsAdjoint(net, particles, tile, features_bar, states_bar);
}

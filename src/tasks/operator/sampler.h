/// Samples laws mu = Law(U, T(U, Y)) as particles, and evaluates the target at each particle.
///
/// Labels are evenly spaced, and the quantile levels of Y form a lattice with them that is shifted at random
/// for each law. The error of a mean over N particles is then about 1 / N, against 1 / sqrt(N) for
/// independent samples.
#pragma once

#include "nn/trunk.h"
#include "particles/evaluator.h"

typedef enum {
  MFP_SAMPLING_RANDOM_BASE,     ///< S2: T is fixed, and the law of Y is random.
  MFP_SAMPLING_RANDOM_TRANSPORT ///< S1: Y is uniform, and T is sampled once for each law.
} MfpSampling;

typedef struct {
  MfpPool pool;
  MfpModel model;
  MfpExpr *transport; ///< [states] Formulas of the label and the levels, which are the MFP_EXTRA array.
  MfpValue target;

  // The fields below are set by MfpSamplerSetUp.
  int64_t seed;
  MfpLabels labels;
  MfpEvaluator transport_evaluator, target_evaluator;
  double *strides;         ///< [states] The lattice's generating vector.
  double *levels, *states; ///< [states][local particles] The latest law.
  double *values;          ///< [target.width][local particles] The target's values.
} MfpSampler;

/// Collective. Reads operator.transport and operator.target, before MfpModelSetUp.
PetscErrorCode MfpSamplerRead(MfpModel model, MfpSampling sampling, MfpSampler *sampler);

/// Collective over the ranks that hold a law's particles.
PetscErrorCode MfpSamplerSetUp(MfpSampler *sampler, MPI_Comm comm, int64_t seed);

/// Collective over the same ranks. Fills `states` and `values` with law number `law` of `iteration`.
PetscErrorCode MfpSamplerSampleLaw(MfpSampler *sampler, uint32_t iteration, int64_t law);

static inline MfpParticleView MfpSamplerGetParticles(const MfpSampler *sampler)
{
  return (MfpParticleView){.count = sampler->labels.local.count,
                           .labels = sampler->labels.u,
                           .weights = sampler->labels.weight,
                           .states = sampler->states,
                           .uses_buffers = true};
}

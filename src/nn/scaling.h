/// Affine normalization of a network's inputs and outputs, and its estimation from samples.
#pragma once

#include "base/ranks.h"

/// A network works on (v - shift) / scale, component by component.
typedef struct {
  int component_count;
  double *shift, *scale;
} MfpScaling;

/// Creates the identity scaling.
PetscErrorCode MfpScalingCreate(MfpPool pool, int component_count, MfpScaling *scaling);

void MfpScalingCopy(MfpScaling source, MfpScaling destination);

/// Weighted means and variances, accumulated over batches of samples.
typedef struct {
  int component_count;
  double *moments; ///< [component_count][3]: total weight, mean, and weighted sum of squared deviations.
} MfpMomentAccumulator;

PetscErrorCode MfpMomentAccumulatorCreate(MfpPool pool, int component_count,
                                          MfpMomentAccumulator *accumulator);

/// Accumulates values [component_count][particle_count] with weights [particle_count].
void MfpMomentAccumulatorAdd(MfpMomentAccumulator accumulator, int64_t particle_count, const double *weights,
                             const double *values);

/// Collective. Sets `scaling` to the means and standard deviations over all ranks, and resets the
/// accumulator. The scale of a constant component is its magnitude, or 1 if that is zero. Clears `is_finite`
/// if a standard deviation is not finite.
PetscErrorCode MfpMomentAccumulatorFitScaling(MfpMomentAccumulator accumulator, MPI_Comm comm,
                                              MfpScaling scaling, bool *is_finite);

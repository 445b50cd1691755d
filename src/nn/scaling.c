#include "nn/scaling.h"

#include <math.h>

enum { WEIGHT, MEAN, SQUARES, MOMENT_COUNT };

PetscErrorCode MfpScalingCreate(MfpPool pool, int component_count, MfpScaling *scaling)
{
  PetscFunctionBegin;
  scaling->component_count = component_count;
  PetscCall(MfpAllocate(pool, component_count, &scaling->shift));
  PetscCall(MfpAllocate(pool, component_count, &scaling->scale));
  for (int i = 0; i < component_count; i++) scaling->scale[i] = 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpScalingCopy(MfpScaling source, MfpScaling destination)
{
  memcpy(destination.shift, source.shift, destination.component_count * sizeof *destination.shift);
  memcpy(destination.scale, source.scale, destination.component_count * sizeof *destination.scale);
}

PetscErrorCode MfpMomentAccumulatorCreate(MfpPool pool, int component_count,
                                          MfpMomentAccumulator *accumulator)
{
  PetscFunctionBegin;
  accumulator->component_count = component_count;
  PetscCall(MfpAllocate(pool, MOMENT_COUNT * component_count, &accumulator->moments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Uses Chan's pairwise update, which avoids cancellation when the mean is much larger than the standard
/// deviation.
void MfpMomentAccumulatorAdd(MfpMomentAccumulator accumulator, int64_t particle_count, const double *weights,
                             const double *values)
{
  for (int i = 0; i < accumulator.component_count && particle_count; i++) {
    const double *v = values + i * particle_count;
    double *moments = accumulator.moments + MOMENT_COUNT * i, weight = 0, mean = 0, squares = 0;

#pragma omp simd reduction(+ : weight, mean)
    for (int64_t p = 0; p < particle_count; p++) {
      weight += weights[p];
      mean += weights[p] * v[p];
    }
    mean /= weight;
#pragma omp simd reduction(+ : squares)
    for (int64_t p = 0; p < particle_count; p++) squares += weights[p] * (v[p] - mean) * (v[p] - mean);
    const double difference = mean - moments[MEAN], fraction = weight / (moments[WEIGHT] + weight);
    moments[SQUARES] += squares + difference * difference * moments[WEIGHT] * fraction;
    moments[MEAN] += difference * fraction;
    moments[WEIGHT] += weight;
  }
}

PetscErrorCode MfpMomentAccumulatorFitScaling(MfpMomentAccumulator accumulator, MPI_Comm comm,
                                              MfpScaling scaling, bool *is_finite)
{
  double weight = accumulator.moments[WEIGHT];

  PetscFunctionBegin;
  PetscCall(MfpAllreduceSum(comm, 1, &weight));
  const double fraction = accumulator.moments[WEIGHT] / weight;
  for (int i = 0; i < accumulator.component_count; i++)
    scaling.shift[i] = fraction * accumulator.moments[MOMENT_COUNT * i + MEAN];
  PetscCall(MfpAllreduceSum(comm, accumulator.component_count, scaling.shift));
  for (int i = 0; i < accumulator.component_count; i++) {
    const double *moments = accumulator.moments + MOMENT_COUNT * i,
                 difference = moments[MEAN] - scaling.shift[i];
    scaling.scale[i] = moments[SQUARES] / weight + fraction * difference * difference;
  }
  PetscCall(MfpAllreduceSum(comm, accumulator.component_count, scaling.scale));
  for (int i = 0; i < accumulator.component_count; i++) {
    const double magnitude = fabs(scaling.shift[i]), standard_deviation = sqrt(scaling.scale[i]);
    if (!isfinite(standard_deviation)) *is_finite = false;
    scaling.scale[i] = standard_deviation > 1e-12 * magnitude ? standard_deviation
                       : magnitude > 0                        ? magnitude
                                                              : 1;
  }
  PetscCall(PetscArrayzero(accumulator.moments, MOMENT_COUNT * accumulator.component_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

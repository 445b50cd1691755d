#include "particles/statistics_host.h"

#include <math.h>

double MFP_VARIANT(MfpComputeWeightedMoment)(int64_t count, const double *weight, const double *x,
                                             const double *center)
{
  const double shift = center ? *center : 0;
  double first = 0, second = 0;
  if (weight) {
#pragma omp simd reduction(+ : first, second)
    for (int64_t i = 0; i < count; i++)
      first += weight[i] * x[i], second += weight[i] * (x[i] - shift) * (x[i] - shift);
  } else {
#pragma omp simd reduction(+ : first, second)
    for (int64_t i = 0; i < count; i++) first += x[i], second += (x[i] - shift) * (x[i] - shift);
  }
  return center ? second : first;
}

void MFP_VARIANT(MfpComputeExtrema)(int64_t count, const double *x, double extrema[2])
{
  enum { WIDTH = 16 };
  double low[WIDTH], high[WIDTH];
  for (int k = 0; k < WIDTH; k++) low[k] = INFINITY, high[k] = -INFINITY;
  for (int64_t first = 0; first < count; first += WIDTH)
    for (int64_t k = 0; k < (count - first < WIDTH ? count - first : WIDTH); k++) {
      low[k] = x[first + k] < low[k] ? x[first + k] : low[k];
      high[k] = x[first + k] > high[k] ? x[first + k] : high[k];
    }
  extrema[0] = extrema[1] = -INFINITY;
  for (int k = 0; k < WIDTH; k++)
    extrema[0] = fmax(extrema[0], -low[k]), extrema[1] = fmax(extrema[1], high[k]);
}

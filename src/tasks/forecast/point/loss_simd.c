#include "tasks/forecast/point/loss.h"

#include <math.h>

double MFP_VARIANT(MfpComputePseudoHuberLoss)(int64_t count, double weight, double huber_delta,
                                              const double *truth, double *errors)
{
  const double curvature = 1 / (huber_delta * huber_delta);
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; i++) {
    const double raw = errors[i], error = isnan(truth[i]) ? 0 : raw;
    const double root = sqrt(1 + curvature * error * error), ratio = 2 * error / (root * (1 + root));
    sum += ratio * root * error;
    errors[i] = weight * ratio * (1 + root);
  }
  return weight * sum;
}

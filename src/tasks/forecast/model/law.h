/// The predictive law of one value. A particle with normal score z has the value Q(z), so the particles with
/// standard normal scores are the law, and Q(z) is its quantile at level Phi(z).
#pragma once

#include <math.h>

/// Q(z) = median + sign(z) (slopes[side] |z| + curvatures[side] z^2), where side is 0 below the median and 1
/// above it. The coefficients are nonnegative. A weighted mean of such functions is one too.
typedef struct {
  double median, slopes[2], curvatures[2];
} MfpQuantileFunction;

/// The quantile function in the data's units, clipped to the bounds and, for counts, rounded.
typedef struct {
  MfpQuantileFunction function;
  double lower_bound, upper_bound;
  bool is_integer;
} MfpPredictiveLaw;

/// The normal score of the level 0.95.
constexpr double MFP_NORMAL_SCORE_95 = 1.6448536269514726;

static inline double MfpQuantileFunctionEvaluate(const MfpQuantileFunction *function, double score)
{
  const int side = score > 0;
  return function->median + score * (function->slopes[side] + function->curvatures[side] * fabs(score));
}

/// Returns the value of the particle with the normal `score`.
static inline double MfpPredictiveLawGetValue(const MfpPredictiveLaw *law, double score)
{
  double value = MfpQuantileFunctionEvaluate(&law->function, score);
  if (law->is_integer) value = rint(value) + 0.0; // the sum turns -0 into 0
  return value < law->lower_bound ? law->lower_bound : value > law->upper_bound ? law->upper_bound : value;
}

/// Returns the mean of the clipped quantile function, before any rounding.
double MfpPredictiveLawGetMean(const MfpPredictiveLaw *law);

/// Returns the normal score of `value`, within [-4, 4]. On a bound, it is the mean score of the particles
/// there.
double MfpPredictiveLawGetScore(const MfpPredictiveLaw *law, double value);

/// Returns the inverse of the standard normal distribution function at `level`, in (0, 1).
double MfpComputeNormalScore(double level);

#include "tasks/forecast/model/law.h"

constexpr double MAX_SCORE = 8;
constexpr double NORMAL_PEAK = 0.3989422804014327;

static double GetNormalDensity(double score)
{
  return NORMAL_PEAK * exp(-score * score / 2);
}

static double GetUpperTail(double score)
{
  return erfc(score / M_SQRT2) / 2;
}

/// Returns the score at which the quantile function has `value`, within [-MAX_SCORE, MAX_SCORE].
static double InvertFunction(const MfpQuantileFunction *function, double value)
{
  const int side = value > function->median;
  const double distance = fabs(value - function->median), slope = function->slopes[side];
  if (distance == 0) return 0;
  const double score =
      2 * distance / (slope + sqrt(slope * slope + 4 * function->curvatures[side] * distance));
  return (side ? 1 : -1) * (score < MAX_SCORE ? score : MAX_SCORE);
}

/// Returns the integral of |Q(z) - median| against the normal density over |z| > score >= 0 on one side.
static double IntegrateTail(const MfpQuantileFunction *function, int side, double score)
{
  const double density = GetNormalDensity(score);
  return function->slopes[side] * density +
         function->curvatures[side] * (score * density + GetUpperTail(score));
}

/// Returns E max(0, Q - bound) for side 1, and E max(0, bound - Q) for side 0.
static double ComputeExcess(const MfpQuantileFunction *function, int side, double bound)
{
  const double sign = side ? 1 : -1, distance = sign * (bound - function->median);
  if (distance >= 6 * (function->slopes[side] + 6 * function->curvatures[side])) return 0;
  const double score = sign * InvertFunction(function, bound);
  if (distance >= 0) return IntegrateTail(function, side, score) - distance * GetUpperTail(score);
  return IntegrateTail(function, side, 0) - IntegrateTail(function, !side, 0) +
         IntegrateTail(function, !side, -score) - distance * GetUpperTail(score);
}

double MfpPredictiveLawGetMean(const MfpPredictiveLaw *law)
{
  const MfpQuantileFunction *function = &law->function;
  const double mean = function->median + NORMAL_PEAK * (function->slopes[1] - function->slopes[0]) +
                      (function->curvatures[1] - function->curvatures[0]) / 2 +
                      ComputeExcess(function, 0, law->lower_bound) -
                      ComputeExcess(function, 1, law->upper_bound);
  return mean < law->lower_bound ? law->lower_bound : mean > law->upper_bound ? law->upper_bound : mean;
}

double MfpPredictiveLawGetScore(const MfpPredictiveLaw *law, double value)
{
  const double margin = law->is_integer ? 0.5 : 0;
  double score = InvertFunction(&law->function, value);
  if (value <= law->lower_bound || value >= law->upper_bound) {
    const double sign = value >= law->upper_bound ? 1 : -1;
    const double threshold = sign * InvertFunction(&law->function, value - sign * margin);
    score = sign * GetNormalDensity(threshold) / GetUpperTail(threshold);
  }
  return fmin(fmax(score, -4), 4);
}

double MfpComputeNormalScore(double level)
{
  // Newton's method on the logarithm of the tail, which is concave, converges from any start.
  const double log_tail = log(fmin(level, 1 - level));
  double score = sqrt(-2 * log_tail);
  for (int iteration = 0; iteration < 12; iteration++) {
    const double tail = GetUpperTail(score);
    score += (log(tail) - log_tail) * tail / GetNormalDensity(score);
  }
  return level == 0.5 ? 0 : level < 0.5 ? -score : score;
}

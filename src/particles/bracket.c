#include "particles/bracket.h"

#include <float.h>
#include <math.h>

MfpBracket MfpBracketBegin(double lower, double upper, double relative_tolerance)
{
  const double resolution = 4 * DBL_EPSILON * fmax(fabs(lower), fabs(upper));
  return (MfpBracket){
      .x = lower, .tolerance = relative_tolerance * (upper - lower) + resolution, .points = {lower, upper}};
}

/// Returns the fraction of the bracket at which to evaluate: by inverse quadratic interpolation if that is
/// monotone.
static double ChooseFraction(const double x[3], const double f[3])
{
  const double position = (x[0] - x[1]) / (x[2] - x[1]), level = (f[0] - f[1]) / (f[2] - f[1]);

  if (!(level * level < position && (1 - level) * (1 - level) < 1 - position)) return 0.5;
  return f[0] / (f[1] - f[0]) * f[2] / (f[1] - f[2]) +
         (x[2] - x[0]) / (x[1] - x[0]) * f[0] / (f[2] - f[0]) * f[1] / (f[2] - f[1]);
}

void MfpBracketUpdate(MfpBracket *bracket, double value)
{
  double *x = bracket->points, *f = bracket->values;
  const int index = bracket->evaluation_count++;
  double fraction = 0.5;

  if (value == 0 || isnan(value) || (index == 1 && (value < 0) == (f[0] < 0))) {
    bracket->is_done = true;
    if (value != 0) bracket->x = NAN;
    return;
  }
  if (index < 2) {
    f[index] = value;
  } else {
    const int discarded = (value < 0) != (f[0] < 0);
    x[2] = x[discarded], f[2] = f[discarded];
    x[1] = x[!discarded], f[1] = f[!discarded];
    x[0] = bracket->x, f[0] = value;
    fraction = ChooseFraction(x, f);
  }
  const double margin = bracket->tolerance / fabs(x[1] - x[0]);
  bracket->is_done = index > 0 && margin > 0.5;
  if (index == 0) bracket->x = x[1];
  else if (bracket->is_done)
    bracket->x = isfinite(f[0] - f[1]) ? x[0] + (x[1] - x[0]) * f[0] / (f[0] - f[1]) : x[0];
  else bracket->x = x[0] + fmin(fmax(fraction, margin), 1 - margin) * (x[1] - x[0]);
}

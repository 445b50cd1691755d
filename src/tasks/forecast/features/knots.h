/// Grids of lags and leads, and piecewise-linear functions on them.
#pragma once

/// Sets edges [bin_count + 1] to integers that divide [0, length] into bins whose widths start at 1 and grow
/// geometrically. Requires 1 <= bin_count <= length.
void MfpComputeGeometricEdges(int length, int bin_count, int *edges);

/// A time between knots `left` and `left + 1`, where a function is (1 - weight) f[left] + weight f[left + 1].
typedef struct {
  int left;
  double weight;
} MfpKnotPosition;

/// Finds `time` among knots [interval_count + 1], searching forward from `start`. Times outside the knots are
/// clamped.
static inline MfpKnotPosition MfpFindKnotPosition(const double *knots, int interval_count, double time,
                                                  MfpKnotPosition start)
{
  int left = start.left;
  while (left + 1 < interval_count && knots[left + 1] < time) left++;
  const double weight = (time - knots[left]) / (knots[left + 1] - knots[left]);
  return (MfpKnotPosition){left, weight < 0 ? 0 : weight > 1 ? 1 : weight};
}

static inline double MfpInterpolateKnots(MfpKnotPosition position, double left, double right)
{
  return left + position.weight * (right - left);
}

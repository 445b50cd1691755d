/// A bracketing search for a zero of a scalar function (Chandrupatla, 1997), in which the caller evaluates:
///
///     for (MfpBracket b = MfpBracketBegin(lo, hi, tolerance); !b.is_done; MfpBracketUpdate(&b, f(b.x)));
#pragma once

typedef struct {
  double x; ///< The point to evaluate. Once `is_done`, the zero, or NAN if the ends have no sign change.
  bool is_done;
  int evaluation_count;
  double tolerance;
  double points[3], values[3]; ///< The newest point, the other end of the bracket, and the discarded point.
} MfpBracket;

/// `relative_tolerance` is a fraction of upper - lower.
MfpBracket MfpBracketBegin(double lower, double upper, double relative_tolerance);
void MfpBracketUpdate(MfpBracket *bracket, double value);

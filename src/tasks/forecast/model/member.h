/// The interface of an ensemble's members: networks, a linear model and statistical baselines.
#pragma once

#include "tasks/forecast/features/window_batch.h"
#include "tasks/forecast/model/law.h"

typedef struct {
  MfpQuantileFunction function; ///< in the normalization of the point's history
  double reliability;           ///< in (0, 1]; multiplies the member's weight at this point
} MfpMemberForecast;

typedef struct {
  const char *name;
  double prior_weight; ///< relative to the other members
  void *state;
  /// Computes forecasts [batch->selected.count].
  PetscErrorCode (*predict)(void *state, const MfpWindowBatch *batch, MfpMemberForecast *forecasts);
} MfpMember;

/// Returns a symmetric quantile function with slightly heavier tails than a normal law of that standard
/// deviation.
static inline MfpQuantileFunction MfpCreateSymmetricFunction(double median, double standard_deviation)
{
  const double slope = 0.8 * standard_deviation, curvature = 0.12 * standard_deviation;
  return (MfpQuantileFunction){
      .median = median, .slopes = {slope, slope}, .curvatures = {curvature, curvature}};
}

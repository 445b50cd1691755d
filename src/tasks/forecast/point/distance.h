/// The paper's two Wasserstein diagnostics. States are compared in the agent's normalized coordinates.
#pragma once

#include "tasks/forecast/point/forecaster.h"

/// Measures how far one stage of fictitious play moves the populations of one window (Proposition 3.5).
typedef struct {
  int count, stride; ///< the number of predictors compared, and their index stride in the population
  double *paths;
  double *before, *after; ///< [views][count][targets] at the final time
} MfpUpdateMonitor;

PetscErrorCode MfpUpdateMonitorCreate(MfpPool pool, const MfpPointConfig *config, MfpUpdateMonitor *monitor);

/// Collective over particle_comm. If `after` is true, sets `distance` to the RMS Wasserstein distance from
/// the populations of the previous call, under the same labels and noise.
PetscErrorCode MfpUpdateMonitorMeasureDistance(MfpUpdateMonitor *monitor, MfpPointForecaster forecaster,
                                               MfpWindow window, bool after, double *distance);

/// Collective. Computes the squared distance between the main population and one of
/// forecast.reference_predictors, which approximates the mean-field limit (Proposition 4.1). The result is
/// the maximum over four times of the median over 32 windows. A mean would be dominated by rare windows in
/// which a predictor of negligible weight diverges.
PetscErrorCode MfpComputeMeanFieldDistance(MfpPointForecaster forecaster, MfpWindowSample sample,
                                           int64_t seed, double *squared_distance);

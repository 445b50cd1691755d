/// The history of one window as a function on the lags 0 to context - 1. It is linear between observations,
/// constant outside them, and equal to the training mean if there are none. Its integrals against functions
/// of the label are the cylindrical features.
#pragma once

#include "tasks/forecast/features/sample.h"
#include "tasks/forecast/settings.h"

typedef struct {
  MfpPool pool;
  const MfpDataset *data;
  int context;
  double min_unit;
  MfpWindow window;
  float *rows; ///< [origin - first][channels] as observed, noise included

  double *integral;                  ///< [context + 1][channels] prefix sums over the lags
  bool *complete;                    ///< [channels] whether every lag is observed
  int *observed_counts;              ///< [context + 1][channels] prefix counts; unset for complete channels
  double *last, *mean;               ///< [channels]
  double *unit, *standard_deviation; ///< [channels]; standard_deviation is in multiples of unit
  double *known_values;              ///< [horizon + 1][known] the known channels at each lead

  double *random_samples;
} MfpHistory;

/// If `min_unit` is 0, the unit of every channel is 1, a training standard deviation. Otherwise the unit of a
/// target is proportional to its magnitude in each history, which makes the forecast scale-equivariant.
PetscErrorCode MfpHistoryCreate(MfpPool pool, const MfpDataset *data, int context, double min_unit,
                                MfpHistory *history);

/// Sets `window` and `rows`.
PetscErrorCode MfpHistoryOpen(MfpHistory *history, MfpWindow window, MfpHistoryNoise noise);

/// Computes the integrals and statistics. Call it after MfpHistoryOpen.
void MfpHistoryIntegrate(MfpHistory *history);

/// Opens and integrates the history of one of the windows.
PetscErrorCode MfpWindowSampleReadHistory(const MfpWindowSample *sample, int64_t index, MfpHistory *history);

/// Returns the mean over the lags [from, to).
static inline double MfpHistoryGetMean(const MfpHistory *history, int channel, int from, int to)
{
  const int64_t channel_count = history->data->channel_count;
  const double *integral = history->integral + channel;
  return (integral[to * channel_count] - integral[from * channel_count]) / (to - from);
}

/// Returns the number of observed lags in [from, to).
static inline int MfpHistoryCountObserved(const MfpHistory *history, int channel, int from, int to)
{
  const int64_t channel_count = history->data->channel_count;
  const int *observed_counts = history->observed_counts + channel;
  return history->complete[channel]
             ? to - from
             : observed_counts[to * channel_count] - observed_counts[from * channel_count];
}

/// Normalized values are (value - center) / scale.
typedef struct {
  double center, scale;
} MfpNormalization;

/// The scale has a floor proportional to `typical_standard_deviation`, so that a constant history is not
/// amplified.
MfpNormalization MfpHistoryGetNormalization(const MfpHistory *history, int channel, MfpWindowScaling scaling,
                                            double typical_standard_deviation);

/// The point forecaster of forecast.agent = paper and cylindrical. Its members are two ridge regressions and
/// one population for each view. Its forecast is their weighted mean, with a symmetric interval; the weights
/// and the interval are fitted to the validation windows.
#pragma once

#include "tasks/forecast/point/population.h"

enum { MFP_MAX_POINT_MEMBERS = MFP_RIDGE_COUNT + MFP_MAX_VIEWS };

/// The half width of an interval is half_widths[lead][channel] * (volatility_offset + the history's standard
/// deviation / its training mean).
typedef struct {
  double volatility_offset;
  double *half_widths; ///< [horizon + 1][targets]
} MfpIntervalModel;

typedef struct MfpPointForecaster_ {
  MfpPool pool;
  MfpProcessGrid grid;
  MfpPointConfig config;
  MfpParameters parameters;
  MfpRidge ridges[MFP_RIDGE_COUNT];
  MfpPopulation populations[MFP_MAX_VIEWS];
  int member_count; ///< the ridge regressions come first
  double weights[MFP_MAX_POINT_MEMBERS];
  MfpIntervalModel intervals;

  // The current batch, and its forecasts [rows][targets].
  MfpHistory history;
  MfpPointBatch batch;
  double *member_forecasts[MFP_MAX_POINT_MEMBERS], *forecasts, *half_widths;
  struct {
    MfpReal *x, *y;
    MfpNormalization *normalizations;
  } regressions[MFP_RIDGE_COUNT];
} *MfpPointForecaster;

/// Collective. A batch holds at most `window_capacity` windows on each batch rank. The regressions, feature
/// scales, weights and intervals must be fitted or loaded afterwards.
PetscErrorCode MfpPointForecasterCreate(MfpPool pool, const MfpProcessGrid *grid,
                                        const MfpPointConfig *config, int64_t window_capacity, int64_t seed,
                                        MfpPointForecaster *forecaster);

const char *MfpPointForecasterGetMemberName(MfpPointForecaster forecaster, int member);

/// Returns the population with the largest weight among those that have an agent.
MfpPopulation *MfpPointForecasterGetMainPopulation(MfpPointForecaster forecaster);

/// Member masks have one bit for each member.
enum {
  MFP_ALL_MEMBERS_MASK = (1 << MFP_MAX_POINT_MEMBERS) - 1,
  MFP_POPULATIONS_MASK = MFP_ALL_MEMBERS_MASK - ((1 << MFP_RIDGE_COUNT) - 1)
};
unsigned MfpPointForecasterGetActiveMask(MfpPointForecaster forecaster);

/// Collective over particle_comm. Loads `count` windows, at most the batch capacity, and computes the
/// forecasts of the members in `member_mask`. If `loss` is given, accumulates the loss and its gradient;
/// otherwise also sets `forecasts` and `half_widths`.
PetscErrorCode MfpPointForecasterEvaluate(MfpPointForecaster forecaster, int count, const MfpWindow *windows,
                                          const MfpSamplingOptions *options, unsigned member_mask,
                                          MfpForecastLoss *loss);

/// Receives the current batch, whose first window has index `first` in the sample.
typedef void (*MfpPointBatchCallback)(MfpPointForecaster forecaster, int64_t first, void *accumulator);

/// Collective. Forecasts the local range of `sample` batch by batch. Fails if a forecast is not finite.
PetscErrorCode MfpPointForecasterForEachBatch(MfpPointForecaster forecaster, const MfpWindowSample *sample,
                                              unsigned member_mask, MfpPointBatchCallback callback,
                                              void *accumulator);

static inline double MfpIntervalModelGetVolatility(MfpPointForecaster forecaster, double volatility_offset,
                                                   int window, int channel)
{
  const MfpPointConfig *config = &forecaster->config;
  const int64_t i = (int64_t)window * config->data->target_count + channel;
  return forecaster->batch.unit[i] * (volatility_offset + forecaster->batch.standard_deviation[i] /
                                                              config->statistics.standard_deviation[channel]);
}

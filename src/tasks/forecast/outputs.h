/// The forecasts past the end of each series, in memory and as forecast.csv and samples.csv.
#pragma once

#include "tasks/forecast/model/forecaster.h"

/// The columns of a forecast before its quantiles: the mean, lower_90 and upper_90.
constexpr int MFP_SUMMARY_COLUMN_COUNT = 3;

typedef struct {
  int quantile_count;
  const double *levels; ///< [quantile_count] in (0, 1)
  int sample_count;
  int64_t seed; ///< of the samples
} MfpForecastRequest;

/// In the data's units. The arrays are set on rank 0 only; their rows are those of data.future_instants.
typedef struct {
  const char *header; ///< the names of the columns, with commas between them
  int column_count;   ///< MFP_SUMMARY_COLUMN_COUNT + quantile_count
  double *values;     ///< [future rows][targets][column_count]
  double *samples;    ///< [future rows][targets][sample_count] joint over rows, targets and series
  double *last_values, *linear_means; ///< [future rows][targets] the baselines
} MfpForecastOutputs;

/// Returns the request that forecast.quantiles and forecast.samples make.
MfpForecastRequest MfpForecastSettingsGetRequest(const MfpForecastSettings *settings, int64_t seed);

/// Fails unless the levels and the sample count are valid for `data`.
PetscErrorCode MfpForecastRequestCheck(const MfpForecastRequest *request, MPI_Comm comm,
                                       const MfpDataset *data);

/// Returns the memory that MfpForecasterPredictFuture allocates on rank 0.
double MfpForecastRequestEstimateBytes(const MfpForecastRequest *request, const MfpDataset *data);

/// Returns false if the known channels lack values at a time to forecast. The point forecasters repeat the
/// last value.
bool MfpCanForecastFuture(const MfpForecastSettings *settings, const MfpDataset *data);

/// Fails unless MfpCanForecastFuture.
PetscErrorCode MfpCheckKnownFuture(MPI_Comm comm, const MfpForecastSettings *settings,
                                   const MfpDataset *data);

/// Collective. Forecasts the future rows of the forecaster's current dataset; see MfpForecasterSetData.
PetscErrorCode MfpForecasterPredictFuture(MfpForecaster forecaster, MfpPool pool,
                                          const MfpForecastRequest *request, MfpForecastOutputs *outputs);

/// Collective. Writes forecast.csv and, if forecast.samples is set, samples.csv.
PetscErrorCode MfpForecasterWriteFuture(MfpForecaster forecaster, MfpRun run);

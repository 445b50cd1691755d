/// Forecasts of arrays in memory, by a trained model. They equal those of run.mode = predict for the same
/// data.
#ifndef MFP_FORECAST_H
#define MFP_FORECAST_H

#include <mpi.h>
#include <stdint.h>

#include "mfp/status.h"
#include "mfp/table.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MfpForecastModel_ *MfpForecastModel;

typedef enum {
  MFP_TIMES_NUMBERS, ///< row numbers, or the numbers of the training data's time column
  MFP_TIMES_ELAPSED, ///< seconds from any start
  MFP_TIMES_DATES    ///< seconds from 1970-01-01 00:00
} MfpTimeKind;

typedef struct {
  int channels;             ///< that the model reads: the targets, then the covariates, then the known ones
  int targets;              ///< that it forecasts
  int known;                ///< whose future values it reads
  const char *const *names; ///< [channels]
  int context, horizon;     ///< steps that it looks back, and ahead
  MfpTimeKind times;
} MfpForecastModelInfo;

/// The history of one series, in the data's own units. NaN is a missing value.
typedef struct {
  int64_t rows;
  /// [rows][columns]. With known channels, the rows after the last observed target hold their future.
  const double *values;
  const double *times; ///< [rows]. NULL means one step apart, unless the model's times are dates
  int utc_offset;      ///< in seconds, if the training data's dates gave one; the times are then in UTC
} MfpSeriesArrays;

typedef struct MfpForecastInput {
  int columns;
  const char *const *names; ///< [columns], in any order and with any extra; NULL means the model's channels
  int64_t count;
  const MfpSeriesArrays *series; ///< [count]
} MfpForecastInput;

/// Arrays to fill. Any may be NULL.
typedef struct {
  double *forecast, *lower_90, *upper_90; ///< [count][horizon][targets]
  double *times;                          ///< [count][horizon]
} MfpForecastOutput;

/// Collective. `path` is a model.h5 of the forecast task, or its folder.
MfpStatus MfpForecastModelLoad(MPI_Comm comm, const char *path, MfpForecastModel *model);

/// The names last as long as the model.
MfpForecastModelInfo MfpForecastModelGetInfo(MfpForecastModel model);

/// Not collective: each rank forecasts its own series, past the end of each.
MfpStatus MfpForecastModelPredict(MfpForecastModel model, const MfpForecastInput *input,
                                  const MfpForecastOutput *output);

typedef struct {
  int quantile_count;
  const double *quantiles; ///< [quantile_count] levels in (0, 1); NULL means the model's forecast.quantiles
  int sample_count;        ///< joint sample paths
  int64_t seed;            ///< of the samples, like run.seed
} MfpForecastOptions;

/// Indices into the arrays of MfpForecastResult.
typedef struct {
  int32_t series, time, channel;
} MfpForecastRow;

typedef struct {
  char text[128]; ///< as in forecast.csv
  double number;  ///< the value of `text` if that is a number, such as 24 or 202401; otherwise NaN
  /// For dates, the time since 1970, in UTC if the data has UTC offsets; for elapsed times, since zero.
  int64_t seconds;
  int32_t nanoseconds; ///< from 0 to 999,999,999
  int32_t utc_offset;  ///< in seconds
} MfpForecastTime;

/// The rows of forecast.csv and samples.csv. The model owns the arrays until its next prediction.
typedef struct {
  int64_t row_count;
  const MfpForecastRow *rows; ///< [row_count]
  const char *header;         ///< the columns' names, such as "forecast,lower_90,upper_90,q0.1"
  int column_count;
  const double *values;  ///< [row_count][column_count]
  const double *samples; ///< [row_count][sample_count]

  int32_t series_count, time_count, channel_count;
  const char *const *series_names;
  const MfpForecastTime *times; ///< a time may occur more than once
  const char *const *channel_names;
} MfpForecastResult;

/// Not collective. Forecasts past the end of each series of `table`, with quantiles and samples.
MfpStatus MfpForecastModelPredictTable(MfpForecastModel model, const MfpInputTable *table,
                                       const MfpForecastOptions *options, MfpForecastResult *result);

/// Collective. Nulls the handle, which may be NULL already.
MfpStatus MfpForecastModelDestroy(MfpForecastModel *model);

#ifdef __cplusplus
}
#endif

#endif

/// Time series prepared for forecasting: read, aligned to a common calendar, split and normalized.
///
/// Rank 0 prepares the data; each node then holds one read-only copy of the large arrays.
#pragma once

#include "io/series/settings.h"
#include "io/store/run.h"
#include "io/time/calendar.h"

typedef enum {
  MFP_SPLIT_TRAIN,
  MFP_SPLIT_VALIDATION,
  MFP_SPLIT_TEST,
  MFP_SPLIT_ALL, ///< every recorded row, for refitting
} MfpSplit;

/// One series' rows in the dataset's arrays: first <= cut[0] <= ... <= cut[3] <= end < future_end.
typedef struct {
  int64_t first, end; ///< the recorded rows, at least one
  int64_t cut[4];     ///< split k holds rows [cut[k], cut[k + 1])
  int64_t future_end; ///< rows [end, future_end) are the times to forecast: only known channels have values
  int64_t first_future_index; ///< the total number of future rows of the preceding series
  int64_t name_offset;        ///< offset into MfpDataset.text
  int utc_offset;             ///< seconds; used to format future times
} MfpSeries;

typedef struct {
  // Channels are ordered targets, covariates, known.
  int channel_count, target_count, covariate_count, known_count;
  const char **channel_names; ///< [name count] the channels, then the constants, then the static covariates
  /// [name count] 0 for a numeric column. The values of a categorical one are indices, with mean 0 and
  /// scale 1.
  const int *category_counts;
  const char ***category_names; ///< [name count][category count], in name order
  /// [name count] statistics of the training rows: value = mean + scale * z. If every
  /// target is constant, one remains a target, with scale 0 and z = 0.
  const double *mean, *scale;
  double *inverse_scale; ///< [channel_count] 0 if the scale is 0

  int64_t series_count, row_count;
  const MfpSeries *series;  ///< [series_count], in name order
  const double *raw_values; ///< [row_count][channel_count] in the data's units; NaN is missing
  const double *time;       ///< [row_count] in sampling steps, increasing within a series

  double lower_bound, upper_bound; ///< data.bounds; both NaN if it is not set

  /// The number of future rows for which the files give no row or no value of a numeric known channel, and
  /// the series of the first.
  int64_t missing_known_count, missing_known_series;

  int horizon;     ///< steps
  int context;     ///< steps; 0 lets the forecaster choose it
  bool is_regular; ///< within each series, consecutive recorded rows are exactly one step apart
  MfpCalendar calendar;
  unsigned date_orders; ///< the day/month orders that are consistent with the dates
  uint64_t checksum;    ///< hash of the times and values before normalization
  uint64_t label_hash;  ///< hash of the names, series ids and time format
  bool is_simulated;    ///< the data is a builtin simulation
  bool is_unseen_data;  ///< the loaded model was trained on other data, so every row is a test row

  int static_count;
  const double *static_values; ///< [series_count][static_count] in data units; NaN is missing
  const bool *has_target;      ///< [series_count][target_count + constant_count] the series has a value of it

  // Targets that are constant in training are excluded from the model; forecast.csv repeats their last value.
  int constant_count;
  const double *constant_values;  ///< [series_count][constant_count]
  const double *future_instants;  ///< [future row count] instants on the calendar's axis
  const char *text, *description; ///< the null-terminated names; the lines for the log
  const char *category_text;      ///< the null-terminated category names
  MfpList paths;                  ///< data.path
} MfpDataset;

/// Collective. Reads the run's [data] section, loads data.path or run->input_table, and logs how it was
/// interpreted. With run.load, the model's channels, normalization, calendar and horizon apply, and its
/// [data] keys are the defaults.
PetscErrorCode MfpDatasetLoad(MfpRun run, MfpDataset *data);

/// Collective. Like MfpDatasetLoad, without a run or a log. `model` may be nullptr.
PetscErrorCode MfpDatasetCreate(MfpPool pool, MPI_Comm comm, const MfpDataSettings *settings, MfpFile model,
                                MfpDataset *data);

/// Collective. Reads the dataset metadata of run.load into `saved`, and fills the unset `settings` from the
/// model.
PetscErrorCode MfpDatasetInheritSettings(MfpRun run, MfpDataSettings *settings, MfpDataset *saved);

struct MfpForecastInput;
struct MfpInputTable;

/// Creates a rank-local dataset from series in memory, in their order. `settings` and `saved` come from
/// MfpDatasetInheritSettings.
PetscErrorCode MfpDatasetCreateFromArrays(MfpPool pool, const MfpDataSettings *settings,
                                          const MfpDataset *saved, const struct MfpForecastInput *arrays,
                                          MfpDataset *data);

/// Collective. Like MfpDatasetCreate, with rank 0's `table` in place of data.path. `saved` is nullptr, or
/// comes with `settings` from MfpDatasetInheritSettings.
PetscErrorCode MfpDatasetCreateFromTable(MfpPool pool, MPI_Comm comm, const MfpDataSettings *settings,
                                         const MfpDataset *saved, const struct MfpInputTable *table,
                                         MfpDataset *data);

/// Collective. Writes the channel names, normalization, calendar and checksum under "data/".
PetscErrorCode MfpDatasetSave(const MfpDataset *data, MfpFile file);

/// Returns the standardized value, or NaN if it is missing.
static inline float MfpDatasetGetZScore(const MfpDataset *data, int64_t row, int channel)
{
  return (float)((data->raw_values[row * data->channel_count + channel] - data->mean[channel]) *
                 data->inverse_scale[channel]);
}

static inline int MfpDatasetGetNameCount(const MfpDataset *data)
{
  return data->channel_count + data->constant_count + data->static_count;
}

/// Returns the index into channel_names of an output: the targets, followed by the constants.
static inline int MfpDatasetGetOutputChannel(const MfpDataset *data, int output_index)
{
  return output_index + (output_index < data->target_count ? 0 : data->channel_count - data->target_count);
}

static inline const char *MfpDatasetGetSeriesName(const MfpDataset *data, int64_t series_index)
{
  return data->text + data->series[series_index].name_offset;
}

/// forecast.csv: the future of each series, in the data's own units and time format.
#pragma once

#include "io/series/dataset.h"
#include "mfp/forecast.h"

/// Returns the future row count over all series. Row r of a series has the index first_future_index + (r -
/// end).
int64_t MfpDatasetGetFutureRowCount(const MfpDataset *data);

/// Returns the instant of `time`, in sampling steps, by counting from the series' first future row; NaN if
/// the series has none.
double MfpDatasetGetInstant(const MfpDataset *data, int64_t series, double time);

/// Formats a recorded row's time in the data's format. The result is empty if the series has no future row.
MfpTimeText MfpDatasetFormatRowTime(const MfpDataset *data, int64_t series, int64_t row);

/// The labels of the rows of forecast.csv: one for each future time, and each target or constant that its
/// series has a value of.
typedef struct {
  int64_t row_count;
  MfpForecastRow *rows;   ///< `channel` counts the targets, then the constants
  int64_t *value_indices; ///< [row_count] into [future rows][targets], or for a constant into constant_values
  int32_t time_count;
  MfpForecastTime *times;
} MfpForecastLabels;

PetscErrorCode MfpForecastLabelsCreate(MfpPool pool, const MfpDataset *data, MfpForecastLabels *labels);

/// Copies the `value_count` values of one row from `values` [future rows][targets][value_count] to
/// `row_values`. Fails if one is not finite.
PetscErrorCode MfpForecastLabelsGetValues(const MfpForecastLabels *labels, const MfpDataset *data,
                                          int64_t row, int value_count, const double *values,
                                          double *row_values);

/// A table of future values with the leading columns series, time and channel.
typedef struct {
  const char *name;   ///< of the output file
  const char *header; ///< the names of the further columns, with commas between them
  int column_count;   ///< values per line
  /// If nonzero, column_count is ignored, and each of this many values gets a line "sample index,value".
  int sample_count;
  const double *values; ///< [future rows][targets][values] in data units; read on rank 0 only
} MfpForecastTable;

/// Collective. Writes a line for each future row and each target or constant that its series has a value of.
/// Fails if one of those values is not finite.
PetscErrorCode MfpForecastTableWrite(MfpRun run, const MfpDataset *data, const MfpForecastTable *table);

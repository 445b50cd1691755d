/// The input columns, seasonal periods and per-column statistics that all members of an ensemble share.
#pragma once

#include "io/series/dataset.h"

constexpr int MFP_MAX_PERIOD_COUNT = 2;
constexpr int MFP_CALENDAR_CYCLE_COUNT = 3;

/// A categorical channel has at most this many indicator columns; further categories share them cyclically.
constexpr int MFP_MAX_INDICATOR_COUNT = 32;

/// A numeric channel, or the indicator of one category of a categorical channel.
typedef struct {
  int channel;
  int category; ///< -1 for a numeric channel
} MfpFeatureColumn;

/// The choices that fix the shapes of the networks. Saved models store them.
typedef struct {
  int64_t context;
  int64_t period_count, periods[MFP_MAX_PERIOD_COUNT]; ///< seasonal periods in steps, in increasing order
  int64_t harmonic_counts[MFP_CALENDAR_CYCLE_COUNT];
  int64_t has_missing_values;
  int64_t is_heterogeneous; ///< the series differ so much in size that no normalization serves all of them
} MfpFeatureConfig;

/// Statistics of one column over the training rows, in the data's units. All fields are doubles, so that an
/// array of them is stored as a matrix.
typedef struct {
  double center, scale;            ///< the winsorized mean and standard deviation
  double lower_bound, upper_bound; ///< of a target; infinite if there is none
  double is_integer;
  double is_multiplicative;                            ///< the decomposition of a target works on logarithms
  double typical_window_scale, typical_relative_scale; ///< medians of scale, and of scale / |center|
  double min_window_mean, max_window_mean;
  double max_window_standard_deviation, max_log_roughness;
} MfpColumnStatistics;

typedef struct {
  MfpFeatureConfig config;
  const MfpDataset *data;
  int column_count, known_column_count; ///< columns are ordered targets, covariates, known
  int static_column_count;
  MfpFeatureColumn *columns;       ///< [column_count + static_column_count]
  MfpColumnStatistics *statistics; ///< [column_count + static_column_count]
  int calendar_feature_count;
} MfpFeatureLayout;

/// Collective. Chooses the configuration from the calendar, the series' lengths and the rows before the test
/// split.
PetscErrorCode MfpFeatureConfigSelect(MfpPool pool, MPI_Comm comm, const MfpDataset *data,
                                      MfpFeatureConfig *config);

/// Lists the columns of `data`, and allocates their statistics.
PetscErrorCode MfpFeatureLayoutCreate(MfpPool pool, const MfpDataset *data, MfpFeatureConfig config,
                                      MfpFeatureLayout *layout);

/// Collective. Sets the center, scale, bounds and integrality of every column from the rows of `split`.
PetscErrorCode MfpFeatureLayoutMeasureRows(MfpFeatureLayout *layout, MPI_Comm comm, MfpSplit split);

/// Computes values [calendar_feature_count], the sines and cosines of the calendar's cycles at `time`.
void MfpComputeCalendarFeatures(const MfpFeatureLayout *layout, double time, float *values);

static inline double MfpFeatureColumnEncode(MfpFeatureColumn column, double value)
{
  if (column.category < 0 || isnan(value)) return value;
  return (int)value % MFP_MAX_INDICATOR_COUNT == column.category;
}

/// Returns the value of a column in a row of the dataset, or NaN if it is missing.
static inline double MfpFeatureLayoutGetValue(const MfpFeatureLayout *layout, int column, int64_t row)
{
  const MfpDataset *data = layout->data;
  const MfpFeatureColumn input = layout->columns[column];
  return MfpFeatureColumnEncode(input, data->raw_values[row * data->channel_count + input.channel]);
}

/// Returns the value of static column `index` for a series, or NaN if it is missing.
static inline double MfpFeatureLayoutGetStaticValue(const MfpFeatureLayout *layout, int index, int64_t series)
{
  const MfpDataset *data = layout->data;
  const MfpFeatureColumn input = layout->columns[layout->column_count + index];
  return MfpFeatureColumnEncode(input, data->static_values[series * data->static_count + input.channel]);
}

/// A softsign-like compression with unit slope at 0 that grows as sqrt(|x|), and is bounded beyond |x| = 100.
static inline float MfpCompressFeature(float x)
{
  const float clipped = x < -100 ? -100 : x > 100 ? 100 : x;
  return clipped / sqrtf(sqrtf(1 + clipped * clipped / 4));
}

/// Returns the range of a series' rows in `split`.
static inline MfpRange MfpSeriesGetRows(const MfpSeries *series, MfpSplit split)
{
  if (split == MFP_SPLIT_ALL) return (MfpRange){series->first, series->end - series->first};
  return (MfpRange){series->cut[split], series->cut[split + 1] - series->cut[split]};
}

// Finds the end of each series, and computes the checksum and the outliers of its values.
#include "io/series/prepare/stages.h"

#define XXH_INLINE_ALL // for a state on the stack
#include <xxhash.h>

#include "io/pages.h"
#include "io/text/number.h"

// Counts the rows up to the last observed target. A target that is constant within the series, such as a
// floor area, may be filled in for future rows, so it counts only if no target varies.
static int64_t CountObservedRows(const MfpRawData *raw, const MfpRawSeries *series)
{
  int64_t varying_row_count = 0, observed_row_count = 1;
  for (const MfpColumn *column = raw->columns; column < raw->columns + raw->names.count; column++) {
    if (column->role != MFP_ROLE_TARGET && column->role != MFP_ROLE_CONSTANT) continue;
    int64_t last = series->row_count - 1;
    while (last > 0 && isnan(MfpRawSeriesGetValue(series, last, column->slot))) last--;
    observed_row_count = PetscMax(observed_row_count, last + 1);
    for (int64_t row = last - 1; row >= 0 && varying_row_count <= last; row--)
      if (fabs(MfpRawSeriesGetValue(series, row, column->slot) -
               MfpRawSeriesGetValue(series, last, column->slot)) > 0)
        varying_row_count = last + 1;
  }
  return varying_row_count ? varying_row_count : observed_row_count;
}

// If there are known channels, the rows after the last observed target are future rows.
PetscErrorCode MfpFindSeriesEnds(MfpRawData *raw)
{
  bool has_known = false;
  int64_t trailing_blank_count = 0;

  PetscFunctionBegin;
  for (int c = 0; c < raw->names.count; c++) has_known |= raw->columns[c].role == MFP_ROLE_KNOWN;
  for (MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    const int64_t observed_count = CountObservedRows(raw, series);
    series->recorded_count = has_known ? observed_count : series->row_count;
    trailing_blank_count += observed_count < series->recorded_count;
  }
  if (trailing_blank_count)
    PetscCall(MfpRawDataAddNote(
        raw, "forecasts start after the empty rows at the end of %" PRId64 " series; data.span can drop them",
        trailing_blank_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Adds `offset` + values[row * stride] of `row_count` rows to the checksum, or NaNs if `values` is nullptr.
// Returns the greatest distance of a value from `mean`, and adds the number of values to `value_count`.
static double HashColumn(const double *values, int64_t stride, int64_t row_count, double offset, double mean,
                         uint64_t *checksum, int64_t *value_count)
{
  enum { BLOCK_ROW_COUNT = 256 };
  double block[BLOCK_ROW_COUNT], max_distance = 0, count = 0;
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset_withSeed(&state, *checksum);
  for (int64_t first = 0; first < row_count; first += BLOCK_ROW_COUNT) {
    const int64_t length = PetscMin(BLOCK_ROW_COUNT, row_count - first);
    for (int64_t k = 0; k < length; k++) {
      MfpPrefetchAhead(values, (first + k + 128) * stride * (int64_t)sizeof *values);
      block[k] = values ? offset + values[(first + k) * stride] : NAN;
    }
#pragma omp simd reduction(max : max_distance) reduction(+ : count)
    for (int64_t k = 0; k < length; k++) {
      const double distance = isnan(block[k]) ? 0 : fabs(block[k] - mean);
      max_distance = distance > max_distance ? distance : max_distance, count += isnan(block[k]) ? 0 : 1;
    }
    XXH3_64bits_update(&state, block, (size_t)length * sizeof *block);
  }
  *checksum = XXH3_64bits_digest(&state), *value_count += (int64_t)count;
  return max_distance;
}

// Adds one channel of a series to the checksum, masks its outliers, and counts the remaining values.
static PetscErrorCode HashAndMaskChannel(MfpDatasetBuilder *builder, MfpRawSeries *series, int k,
                                         int64_t *outlier_count)
{
  MfpDataset *data = &builder->data;
  const MfpDataSettings *settings = builder->raw.settings;
  const double outlier_threshold = settings->outlier_rule == MFP_OUTLIERS_GLOBAL ? settings->outliers : 0,
               mean = data->mean[k];
  const double limit = data->scale[k] > 0 && !data->category_counts[k]
                           ? data->scale[k] * (outlier_threshold > 0 ? fmin(outlier_threshold, 1e18) : 1e18)
                           : INFINITY;
  const int slot = builder->slots[k];
  double *values = slot >= 0 && slot < series->slot_count ? series->values + slot : nullptr;
  int64_t observed_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpRawDataUpdateProgress(&builder->raw, "hashed series", series - builder->raw.series));
  const bool has_outliers = // adding -0.0 changes no value
      HashColumn(values, series->slot_count, series->row_count, -0.0, mean, &data->checksum,
                 &observed_count) > limit;
  for (int64_t row = 0; values && has_outliers && row < series->row_count; row++) {
    double *value = values + row * series->slot_count;
    if (!(fabs(*value - mean) > limit)) continue;
    MfpCheck(
        outlier_threshold > 0, PETSC_COMM_SELF,
        "%s: %.9g in column %s exceeds the training rows' scale by over 1e18; if it marks a missing value, "
        "add it to data.missing",
        MfpNamesGet(&builder->raw.files, series->file_index), *value, data->channel_names[k]);
    *value = NAN;
    ++*outlier_count, observed_count--;
  }
  for (int64_t row = series->recorded_count; row < series->row_count; row++)
    observed_count -= !isnan(MfpRawSeriesGetValue(series, row, slot));
  builder->observed_count += k < data->channel_count ? observed_count : 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHashAndMaskOutliers(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  MfpDataset *data = &builder->data;
  const double zero = raw->time_parser.axis.origin;
  int64_t outlier_count = builder->isolated_count;

  PetscFunctionBegin;
  for (MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    HashColumn(series->instants, 1, series->row_count, zero, 0, &data->checksum, &(int64_t){0});
    for (int k = 0; k < data->channel_count + data->constant_count; k++)
      PetscCall(HashAndMaskChannel(builder, series, k, &outlier_count));
  }
  if (raw->settings->outliers > 0 && raw->settings->outlier_rule == MFP_OUTLIERS_ISOLATED)
    data->checksum = ~data->checksum;
  if (raw->settings->outliers > 0)
    PetscCall(MfpRawDataAddNote(raw, "%" PRId64 " values beyond %.9g standard deviations count as missing",
                                outlier_count, raw->settings->outliers));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadTargetBounds(MfpDatasetBuilder *builder)
{
  const MfpList items = builder->raw.settings->bounds;
  double bounds[2] = {NAN, NAN};

  PetscFunctionBegin;
  MfpCheck(items.count == 0 || items.count == 2, PETSC_COMM_SELF,
           "data.bounds has %d values, expected 2: lo, hi", items.count);
  for (int k = 0; k < items.count; k++) {
    if (MfpWordIsInList(items.items[k], k ? "inf|+inf" : "-inf")) bounds[k] = k ? INFINITY : -INFINITY;
    else
      MfpCheck(MfpNumberParse(items.items[k], &bounds[k]) && isfinite(bounds[k]), PETSC_COMM_SELF,
               "data.bounds: '%s' is neither a number nor %s", items.items[k], k ? "inf" : "-inf");
  }
  MfpCheck(!(bounds[0] >= bounds[1]), PETSC_COMM_SELF,
           "data.bounds: the lower bound %g is not below the upper bound %g", bounds[0], bounds[1]);
  builder->data.lower_bound = bounds[0];
  builder->data.upper_bound = bounds[1];
  PetscFunctionReturn(PETSC_SUCCESS);
}

// The training, validation and test split, and the statistics of the training rows.
#include "io/series/prepare/stages.h"

#include "io/pages.h"
#include "io/series/formats/columns.h"
#include "io/text/number.h"

#include <string.h>

typedef struct {
  double size[3];
  bool in_rows; // the sizes are row counts; otherwise fractions
} SplitSizes;

static PetscErrorCode ParseSplitSizes(const MfpDataSettings *settings, SplitSizes *sizes)
{
  const MfpList split = settings->split;
  bool all_integers = true;
  double sum = 0;

  PetscFunctionBegin;
  *sizes = (SplitSizes){{0.6, 0.2, 0.2}};
  MfpCheck(split.count == 0 || split.count == 3 || (split.count == 2 && settings->test_path.count),
           PETSC_COMM_SELF, "data.split takes three numbers: for training, validation and test");
  if (split.count == 2) sizes->size[2] = 0;
  for (int k = 0; k < split.count; k++) {
    const char *rest = MfpNumberScan(split.items[k], &sizes->size[k]);
    MfpCheck(rest && MfpWordIsInList(rest, "|%") && sizes->size[k] >= 0 && sizes->size[k] < 1e15,
             PETSC_COMM_SELF, "data.split: %s is neither a fraction nor a number of rows", split.items[k]);
    if (*rest) sizes->size[k] /= 100;
    all_integers &= sizes->size[k] == floor(sizes->size[k]);
    sum += sizes->size[k];
  }
  sizes->in_rows = all_integers && sum > 1;
  MfpCheck(sizes->in_rows || sum <= 1.001, PETSC_COMM_SELF,
           "the fractions in data.split add up to %.9g, which is over 1", sum);
  MfpCheck(sizes->size[0] > 0, PETSC_COMM_SELF, "data.split leaves nothing for training");
  if (settings->test_path.count) sizes->size[2] = 0;
  sum = sizes->size[0] + sizes->size[1] + sizes->size[2];
  const bool covers_all_rows = settings->split_by == MFP_SPLIT_BY_SERIES ||
                               (!sizes->in_rows && (settings->test_path.count || sum > 0.985));
  for (int k = 0; k < 3 && covers_all_rows; k++) sizes->size[k] /= sum;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Counts the observed rows before `instant`.
static int64_t CountRowsBefore(const MfpRawSeries *series, double instant)
{
  int64_t low = 0, high = series->recorded_count;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (series->instants[middle] < instant) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Counts the rows before the instant `before` that are subject to the split, which excludes rows from
// data.test_path.
static int64_t CountSplittableRows(const MfpRawSeries *series, double before)
{
  return CountRowsBefore(series, fmin(before, series->test_start));
}

static int64_t FloorFraction(double fraction, int64_t count)
{
  return (int64_t)floor(fraction * (double)count * (1 + 1e-12));
}

// Returns the latest instant before which all series together have at most `row_count` rows.
static double FindCommonCutoff(const MfpRawData *raw, int64_t row_count, double precision)
{
  double low = INFINITY, high = -INFINITY;
  for (int64_t s = 0; s < raw->series_count; s++) {
    low = fmin(low, raw->series[s].instants[0]);
    high = fmax(high, raw->series[s].instants[raw->series[s].recorded_count - 1] + 1);
  }
  for (int iteration = 0; iteration < 64 && high - low > precision; iteration++) {
    const double middle = (low + high) / 2;
    int64_t before = 0;
    for (int64_t s = 0; s < raw->series_count; s++) before += CountSplittableRows(&raw->series[s], middle);
    *(before <= row_count ? &low : &high) = middle;
  }
  return low;
}

static PetscErrorCode SplitByTime(MfpRawData *raw, const MfpCalendar *calendar, SplitSizes sizes,
                                  MfpText *description)
{
  const bool has_common_cutoff = calendar->axis.kind == MFP_AXIS_DATE;
  // precision of a cutoff
  const double precision = calendar->kind == MFP_STEP_MONTHS ? MFP_HOUR : 1e-4 * calendar->step;
  const MfpRawSeries *longest = raw->series;
  int64_t total = 0;
  double sum = 0;

  PetscFunctionBegin;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    total += CountSplittableRows(series, INFINITY);
    if (CountSplittableRows(series, INFINITY) > CountSplittableRows(longest, INFINITY)) longest = series;
  }
  const double requested_row_count = sizes.size[0] + sizes.size[1] + sizes.size[2];
  MfpCheck(!sizes.in_rows || requested_row_count <= (double)CountSplittableRows(longest, INFINITY),
           PETSC_COMM_SELF, "data.split asks for %.0f rows, but the longest series has %" PRId64,
           requested_row_count, CountSplittableRows(longest, INFINITY));
  PetscCall(MfpTextAppend(description,
                          has_common_cutoff || raw->series_count == 1 ? "by time" : "each series by time"));
  for (int k = 1; k <= 3; k++) {
    sum += sizes.size[k - 1];
    double instant = INFINITY;
    if (has_common_cutoff && !sizes.in_rows)
      instant = FloorFraction(sum, total) < total
                    ? FindCommonCutoff(raw, FloorFraction(sum, total), precision)
                    : INFINITY;
    else if (has_common_cutoff && sum < (double)longest->recorded_count)
      instant = longest->instants[(int64_t)sum];
    for (MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
      const int64_t row_count = CountSplittableRows(series, instant);
      series->cut[k] = has_common_cutoff ? row_count
                       : sizes.in_rows   ? PetscMin(row_count, (int64_t)sum)
                                         : FloorFraction(sum, row_count);
    }
    const int64_t row = longest->cut[k];
    if (k < 3 && sizes.size[k] > 0 && (has_common_cutoff || raw->series_count == 1) &&
        row < longest->recorded_count)
      PetscCall(MfpTextAppend(description, ", %s from %s", k == 1 ? "validation" : "test",
                              MfpCalendarFormat(calendar, longest->instants[row],
                                                MfpRawSeriesGetTimestamp(longest, row).utc_offset)
                                  .text));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Assigns the series round-robin, for example three to training, one to validation and one to test. A round
// is as short as the fractions allow, and no longer than the series count.
static PetscErrorCode SplitBySeries(MfpRawData *raw, SplitSizes sizes, MfpText *description)
{
  const int min_series_count = 1 + (sizes.size[1] > 0) + (sizes.size[2] > 0);
  int64_t count = 0, round_size = min_series_count, round_counts[3], round_index = 0;

  PetscFunctionBegin;
  for (int64_t s = 0; s < raw->series_count; s++) count += CountSplittableRows(&raw->series[s], INFINITY) > 0;
  MfpCheck(count >= min_series_count, PETSC_COMM_SELF,
           "data.split_by = series needs at least %d series, and there %s %" PRId64
           "; data.series names the columns that tell series apart",
           min_series_count, count == 1 ? "is" : "are", count);
  while (round_size < PetscMin(count, 100) && fabs(remainder(sizes.size[1] * (double)round_size, 1)) +
                                                      fabs(remainder(sizes.size[2] * (double)round_size, 1)) >
                                                  1e-6)
    round_size++;
  for (int k = 1; k < 3; k++)
    round_counts[k] = PetscMax(sizes.size[k] > 0, llround(sizes.size[k] * (double)round_size));
  while (round_counts[1] + round_counts[2] >= round_size)
    round_counts[round_counts[1] > round_counts[2] ? 1 : 2]--;
  round_counts[0] = round_size - round_counts[1] - round_counts[2];
  for (MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    const int64_t row_count = CountSplittableRows(series, INFINITY);
    series->cut[1] = round_index < round_counts[0] ? row_count : 0;
    series->cut[2] = round_index < round_counts[0] + round_counts[1] ? row_count : 0;
    series->cut[3] = row_count;
    if (row_count) round_index = (round_index + 1) % round_size;
  }
  PetscCall(MfpTextAppend(description, "by series in name order, %" PRId64 ":%" PRId64 ":%" PRId64,
                          round_counts[0], round_counts[1], round_counts[2]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSplitRows(MfpRawData *raw, const MfpCalendar *calendar, const char **description)
{
  MfpText text = {raw->pool};
  SplitSizes sizes;

  PetscFunctionBegin;
  PetscCall(ParseSplitSizes(raw->settings, &sizes));
  if (raw->settings->split_by == MFP_SPLIT_BY_SERIES) PetscCall(SplitBySeries(raw, sizes, &text));
  else PetscCall(SplitByTime(raw, calendar, sizes, &text));
  if (raw->settings->test_path.count) {
    for (MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
      series->cut[2] = CountSplittableRows(series, INFINITY), series->cut[3] = series->recorded_count;
    PetscCall(MfpTextAppend(&text, "; data.test_path is the test"));
  }
  *description = text.text;
  PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
  int64_t count;
  double first, sum, sum_of_squares;
} ShiftedMoments;

// Accumulates the values of a series' first `row_count` rows minus `first`, the first such value. No value
// lies more than sqrt(count) standard deviations from the mean, so with that shift a single pass gives an
// accurate variance.
static void AccumulateMoments(const MfpRawSeries *series, int64_t row_count, ShiftedMoments *moments)
{
  enum { BLOCK_ROW_COUNT = 256 }; // rows that fit in the cache
  for (int64_t start = 0; start < row_count; start += BLOCK_ROW_COUNT)
    for (int slot = 0; slot < series->slot_count; slot++) {
      ShiftedMoments m = moments[slot];
      for (int64_t row = start; row < PetscMin(start + BLOCK_ROW_COUNT, row_count); row++) {
        const double value = series->values[row * series->slot_count + slot];
        MfpPrefetchAhead(series->values + start * series->slot_count,
                         ((series->slot_count + slot) * BLOCK_ROW_COUNT + row - start) *
                             (int64_t)sizeof value); // the next block
        if (isnan(value)) continue;
        if (m.count++ == 0) m.first = value;
        m.sum += value - m.first, m.sum_of_squares += (value - m.first) * (value - m.first);
      }
      moments[slot] = m;
    }
}

// Sets the column's mean and scale, and returns whether it varies.
static bool SetColumnStatistics(ShiftedMoments moments, MfpColumn *column)
{
  const double shift = moments.sum / (double)moments.count;
  column->mean = moments.first + shift;
  column->scale = sqrt(fabs(moments.sum_of_squares / (double)moments.count - shift * shift));
  return moments.count > 0 && !(column->scale <= 1e-15 * fabs(column->mean));
}

PetscErrorCode MfpComputeColumnStatistics(MfpRawData *raw)
{
  ShiftedMoments *moments, *all_moments = nullptr;
  int target_count = 0;
  MfpColumn *constant = nullptr;
  const char *excluded_columns;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(raw->pool, raw->slot_count, &moments));
  for (int64_t s = 0; s < raw->series_count; s++)
    AccumulateMoments(&raw->series[s], raw->series[s].cut[1], moments);
  for (MfpColumn *column = raw->columns; column < raw->columns + raw->names.count; column++) {
    if (column->role == MFP_ROLE_NONE) continue;
    ShiftedMoments m = moments[column->slot];
    if (!SetColumnStatistics(m, column)) {
      // A column that starts to vary after the training rows takes its statistics from all rows.
      if (!all_moments) {
        PetscCall(MfpAllocate(raw->pool, raw->slot_count, &all_moments));
        for (int64_t s = 0; s < raw->series_count; s++)
          AccumulateMoments(&raw->series[s], raw->series[s].recorded_count, all_moments);
      }
      m = all_moments[column->slot];
    }
    const bool is_constant = !SetColumnStatistics(m, column);
    MfpCheck(m.count == 0 || isfinite(column->scale), PETSC_COMM_SELF,
             "column %s of %s has values too large to square; if they mark missing values, add them to "
             "data.missing",
             column->name, MfpNamesGet(&raw->files, 0));
    if (m.count == 0) column->exclusion_reason = "no values";
    else if (is_constant && column->role != MFP_ROLE_TARGET) column->exclusion_reason = "constant";
    else if (is_constant)
      column->role = MFP_ROLE_CONSTANT, column->scale = 0, constant = constant ? constant : column;
    if (column->exclusion_reason) column->role = MFP_ROLE_NONE;
    target_count += column->role == MFP_ROLE_TARGET;
  }
  if (!target_count && constant)
    constant->role = MFP_ROLE_TARGET; // a model needs a target; with scale 0 it stays constant
  PetscCall(MfpColumnsListExcluded(raw, &excluded_columns));
  MfpCheck(target_count || constant, PETSC_COMM_SELF, "%s has nothing to train on: %s",
           MfpNamesGet(&raw->files, 0), excluded_columns);
  PetscFunctionReturn(PETSC_SUCCESS);
}

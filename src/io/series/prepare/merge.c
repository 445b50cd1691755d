// Produces one row per time: sorts the rows, averages those with the same time or bin, and pivots long tables
// to wide ones.
#include "io/series/prepare/stages.h"

#include <string.h>

typedef struct {
  MfpRawData *raw;
  const MfpCalendar *bins;   // nullptr without data.resample
  double from, to;           // data.span
  const MfpColumn **columns; // [slots] nullptr if the slot's column has no role
  int *count;                // [slots] number of values in the current row
  int64_t *order;
  bool sorted; // the current series was already sorted
  int64_t unsorted_series_count, duplicate_row_count, conflict_count;
} RowMerger;

static int CompareByInstant(const void *a, const void *b, void *instants)
{
  const int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
  const double *instant = instants;
  return instant[i] != instant[j] ? (instant[i] < instant[j] ? -1 : 1) : i < j ? -1 : 1;
}

static PetscErrorCode SortRows(RowMerger *merger, const MfpRawSeries *series)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(merger->raw->pool, series->row_count, &merger->order));
  for (int64_t row = 0; row < series->row_count; row++) merger->order[row] = row;
  if (merger->sorted) PetscFunctionReturn(PETSC_SUCCESS);
  qsort_r(merger->order, (size_t)series->row_count, sizeof *merger->order, CompareByInstant,
          series->instants);
  merger->unsorted_series_count += !series->is_long;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns the distance below which times differ by rounding only: a small fraction of the series' longer
// intervals. `order` sorts the rows; it is nullptr if they are sorted already.
static double ComputeTimeTolerance(const MfpRawSeries *series, const int64_t *order)
{
  enum { SAMPLE_COUNT = 63 };
  double intervals[2 * SAMPLE_COUNT];
  int count = 0;
  const int64_t stride = (series->row_count / SAMPLE_COUNT + 1) | 1;
  for (int64_t k = 1; k < series->row_count; k += stride) {
    const double interval =
        series->instants[order ? order[k] : k] - series->instants[order ? order[k - 1] : k - 1];
    if (interval > 0) intervals[count++] = interval;
  }
  PetscSortReal(count, intervals);
  const int64_t middle = (series->row_count - 1) / 2;
  const double typical = fabs(series->instants[order ? order[middle] : middle]);
  return fmax(count > 2 ? 1e-4 * intervals[(count - 1) * 2 / 3] : 0, 1e-14 * typical);
}

// Returns the start of the bin that contains `timestamp`.
static double GetBinStart(const MfpCalendar *bins, MfpTimestamp timestamp)
{
  const double zero = bins->axis.origin + timestamp.utc_offset;
  if (bins->kind == MFP_STEP_MONTHS) {
    const double bin = floor(MfpCalendarGetStepIndex(bins, timestamp.instant, timestamp.utc_offset));
    return (double)(MfpDateToDays(1970, 1 + (int)(bin * bins->step), 1) * MFP_DAY) - zero;
  }
  const double start = bins->anchor - zero;
  return start + floor((timestamp.instant - start) / bins->step + 1e-9) * bins->step;
}

// Adds a value to the running mean of the last row, and returns whether that cell already had a value. A
// categorical cell keeps its last value.
static bool AccumulateValue(RowMerger *merger, MfpRawSeries *series, int slot, double value)
{
  if (isnan(value) || !merger->columns[slot]) return false;
  double *mean = series->values + (series->row_count - 1) * series->slot_count + slot;
  const int count = ++merger->count[slot];
  merger->conflict_count += count > 1 && value != *mean && !merger->bins;
  *mean = count == 1 || merger->columns[slot]->is_categorical ? value : *mean + (value - *mean) / count;
  return count > 1;
}

static PetscErrorCode StartRow(RowMerger *merger, MfpRawSeries *series, MfpTimestamp timestamp)
{
  memset(merger->count, 0, (size_t)series->slot_count * sizeof *merger->count);
  return MfpRawSeriesAppendRows(merger->raw, series, 1, timestamp);
}

// With bins and a data.span of elapsed time, pads every series to cover the span.
static PetscErrorCode PadWithBins(RowMerger *merger, MfpRawSeries *series, double until)
{
  const MfpCalendar *bins = merger->bins;

  PetscFunctionBegin;
  if (!bins || bins->axis.kind == MFP_AXIS_DATE || !isfinite(merger->to - merger->from))
    PetscFunctionReturn(PETSC_SUCCESS);
  const double first = series->row_count ? series->instants[series->row_count - 1] + bins->step
                                         : GetBinStart(bins, (MfpTimestamp){merger->from});
  const double count = ceil((until - first) / bins->step - 1e-6);
  for (int64_t k = 0; (double)k < count; k++)
    PetscCall(StartRow(merger, series, (MfpTimestamp){first + (double)k * bins->step}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Most times of `series` had rows with different values. That refutes a time that data.time does not name, if
// it is a cyclic counter such as the day of the year, or if an unused column may be the rest of it.
static PetscErrorCode CheckInferredTime(const RowMerger *merger, const MfpRawSeries *series)
{
  const MfpRawData *raw = merger->raw;
  const char *path = MfpNamesGet(&raw->files, series->file_index);

  PetscFunctionBegin;
  if (raw->settings->time.count) PetscFunctionReturn(PETSC_SUCCESS);
  for (const MfpColumn *column = raw->columns; column < raw->columns + raw->names.count; column++)
    MfpCheck(!column->may_be_time, PETSC_COMM_SELF,
             "%s: most times have several rows, and column %s may be a part of the time; name all columns of "
             "the time in data.time",
             path, column->name);
  MfpCheck(
      series->row_count < 10 || merger->sorted || raw->time_parser.axis.kind == MFP_AXIS_DATE,
      PETSC_COMM_SELF,
      "%s: most times come again with other values; set data.series to the columns that tell series "
      "apart, or data.time = row to count the rows, or name the time column there to average the repeats",
      path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RebuildSeries(RowMerger *merger, MfpRawSeries *series, double tolerance)
{
  const int64_t initial_conflict_count = merger->conflict_count;
  MfpRawSeries old;

  PetscFunctionBegin;
  PetscCall(MfpRawSeriesDetachArrays(merger->raw, series, &old));
  for (int64_t k = 0; k < old.row_count; k++) {
    if (k) PetscCall(MfpRawDataUpdateRowProgress(merger->raw, "merged row", k));
    const int64_t row = merger->order[k];
    MfpTimestamp timestamp = MfpRawSeriesGetTimestamp(&old, row);
    if (timestamp.instant < merger->from - tolerance || timestamp.instant >= merger->to - tolerance) continue;
    if (merger->bins) timestamp.instant = GetBinStart(merger->bins, timestamp);
    // A bin that contains a change of UTC offset has two start times.
    const double min_separation = !merger->bins                           ? tolerance
                                  : merger->bins->kind == MFP_STEP_MONTHS ? MFP_DAY
                                                                          : merger->bins->step / 2;
    const bool is_new =
        !series->row_count || timestamp.instant - series->instants[series->row_count - 1] > min_separation;
    if (is_new) PetscCall(PadWithBins(merger, series, timestamp.instant));
    if (is_new) PetscCall(StartRow(merger, series, timestamp));
    bool is_duplicate = false;
    for (int slot = 0; slot < old.slot_count; slot++)
      is_duplicate |= AccumulateValue(merger, series, old.is_long ? old.slots[row] : slot,
                                      old.values[row * old.slot_count + slot]);
    merger->duplicate_row_count += is_duplicate && !merger->bins;
  }
  PetscCall(PadWithBins(merger, series, merger->to));
  if (merger->conflict_count > initial_conflict_count || merger->bins)
    PetscCall(MfpCheckDuplicateTimes(merger->raw, &old, merger->order));
  if (2 * (merger->conflict_count - initial_conflict_count) >= series->row_count &&
      merger->conflict_count > initial_conflict_count && !old.is_long)
    PetscCall(CheckInferredTime(merger, series));
  if (merger->bins && isfinite(series->test_start))
    series->test_start = GetBinStart(merger->bins, (MfpTimestamp){series->test_start});
  PetscCall(MfpPoolDestroy(&old.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SortAndMergeSeries(RowMerger *merger, MfpRawSeries *series)
{
  const double *instants = series->instants;
  double min_interval = INFINITY;

  PetscFunctionBegin;
  for (int64_t row = 1; row < series->row_count; row++)
    min_interval = PetscMin(min_interval, instants[row] - instants[row - 1]);
  PetscCall(MfpRawDataUpdateProgress(merger->raw, "sorted series", series - merger->raw->series));
  if (!(merger->sorted = min_interval >= 0)) PetscCall(SortRows(merger, series));
  const double tolerance =
      series->row_count ? ComputeTimeTolerance(series, merger->sorted ? nullptr : merger->order) : 0;
  if (series->row_count && !series->is_long && !merger->bins && min_interval > tolerance &&
      instants[0] >= merger->from && instants[series->row_count - 1] < merger->to - tolerance)
    PetscFunctionReturn(PETSC_SUCCESS);
  if (merger->sorted) PetscCall(SortRows(merger, series));
  PetscCall(RebuildSeries(merger, series, tolerance));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadSpan(RowMerger *merger)
{
  const MfpRawData *raw = merger->raw;
  const MfpList span = raw->settings->span;
  const int utc_offset =
      raw->series[0].row_count ? MfpRawSeriesGetTimestamp(&raw->series[0], 0).utc_offset : 0;
  double *ends[] = {&merger->from, &merger->to};

  PetscFunctionBegin;
  MfpCheck(span.count <= 2, PETSC_COMM_SELF, "data.span takes a first time and an end; * leaves either open");
  for (int k = 0; k < span.count; k++)
    if (!MfpWordIsInList(span.items[k], "|*"))
      PetscCall(MfpTimeAxisParse(&raw->time_parser.axis, "data.span", span.items[k],
                                 raw->time_parser.date_orders, utc_offset, ends[k]));
  MfpCheck(merger->from < merger->to, PETSC_COMM_SELF, "data.span ends before it starts");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadBins(const MfpRawData *raw, MfpCalendar *bins)
{
  const char *text = raw->settings->resample;
  const MfpTimeAxis *axis = &raw->time_parser.axis;
  MfpDuration size;

  PetscFunctionBegin;
  MfpCheck(MfpDurationParse(text, &size) && size.months + size.seconds + size.number > 0, PETSC_COMM_SELF,
           "data.resample = %s is not a duration such as 15min, 1h, 1d or 1mo", text);
  MfpCheck((size.number > 0) == (axis->kind == MFP_AXIS_NUMBER), PETSC_COMM_SELF,
           "data.resample = %s needs %s, as the times are %s", text,
           size.number > 0 ? "a unit, such as h or d" : "to be a plain number or data.time_unit to be set",
           mfp_axis_names[axis->kind]);
  MfpCheck(size.months == 0 ||
               (axis->kind == MFP_AXIS_DATE && size.months == floor(size.months) && size.months < 1e5),
           PETSC_COMM_SELF, "data.resample = %s needs dates and an integer number of months", text);
  *bins = (MfpCalendar){*axis, size.months > 0 ? MFP_STEP_MONTHS : MFP_STEP_FIXED,
                        size.months + size.seconds + size.number};
  if (axis->kind == MFP_AXIS_DATE && fmod(size.seconds, MFP_WEEK) == 0)
    bins->anchor = 4 * MFP_DAY; // a Monday
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DropEmptySeries(MfpRawData *raw)
{
  MfpText names = {raw->pool};
  int64_t empty_count = 0, listed_count = 0, nonempty_count = 0;

  PetscFunctionBegin;
  for (int64_t s = 0; s < raw->series_count; s++) empty_count += raw->series[s].row_count == 0;
  MfpCheck(empty_count < raw->series_count, PETSC_COMM_SELF, "%s has no rows%s", MfpNamesGet(&raw->files, 0),
           raw->settings->span.count ? " within data.span" : " of data");
  for (int64_t s = 0; s < raw->series_count; s++) {
    if (raw->series[s].row_count) raw->series[nonempty_count++] = raw->series[s];
    else PetscCall(MfpTextAppendItem(&names, listed_count++, empty_count, raw->series[s].name));
  }
  raw->series_count = nonempty_count;
  if (empty_count) PetscCall(MfpRawDataAddNote(raw, "series without rows are left out: %s", names.text));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSortAndMergeRows(MfpRawData *raw, MfpCalendar *bins)
{
  RowMerger merger = {raw, .from = -INFINITY, .to = INFINITY};

  PetscFunctionBegin;
  PetscCall(ReadSpan(&merger));
  if (raw->settings->resample) {
    PetscCall(ReadBins(raw, bins));
    merger.bins = bins;
  }
  PetscCall(MfpAllocate(raw->pool, raw->slot_count, &merger.columns));
  PetscCall(MfpAllocate(raw->pool, raw->slot_count, &merger.count));
  for (int c = 0; c < raw->names.count; c++)
    if (raw->columns[c].role != MFP_ROLE_NONE) merger.columns[raw->columns[c].slot] = &raw->columns[c];
  for (int64_t s = 0; s < raw->series_count; s++) PetscCall(SortAndMergeSeries(&merger, &raw->series[s]));
  PetscCall(DropEmptySeries(raw));
  if (merger.unsorted_series_count)
    PetscCall(MfpRawDataAddNote(raw, "the rows of %" PRId64 " series were sorted by time",
                                merger.unsorted_series_count));
  if (merger.duplicate_row_count)
    PetscCall(MfpRawDataAddNote(
        raw, "%" PRId64 " row%s repeated a time and %s merged; %" PRId64 " conflicting value%s averaged",
        merger.duplicate_row_count, merger.duplicate_row_count == 1 ? "" : "s",
        merger.duplicate_row_count == 1 ? "was" : "were", merger.conflict_count,
        merger.conflict_count == 1 ? " was" : "s were"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Infers the sampling step and the calendar of the times, and inserts absent rows.
#include "io/series/prepare/stages.h"

#include <string.h>

// intervals sampled; rows after filling per row before
enum { MAX_INTERVAL_COUNT = 100000, MAX_FILL_RATIO = 5 };

enum { EVERY_DAY = 0x7f, MONDAY_TO_FRIDAY = 0x1f };

typedef struct {
  double *sorted;
  int count;
} IntervalSample;

static int CompareDoubles(const void *a, const void *b)
{
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Samples the intervals between consecutive rows, in calendar steps.
static PetscErrorCode SampleIntervals(const MfpRawData *raw, const MfpCalendar *calendar,
                                      IntervalSample *intervals)
{
  int64_t total = 0, cumulative_count = 0;

  PetscFunctionBegin;
  for (int64_t s = 0; s < raw->series_count; s++) total += raw->series[s].row_count - 1;
  *intervals = (IntervalSample){0};
  PetscCall(MfpAllocate(raw->pool, PetscMin(total, MAX_INTERVAL_COUNT), &intervals->sorted));
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    // Consecutive intervals are sampled, so that rounding errors cancel in their mean.
    cumulative_count += series->row_count - 1;
    const int sample_end =
        (int)(total <= MAX_INTERVAL_COUNT ? cumulative_count : cumulative_count * MAX_INTERVAL_COUNT / total);
    for (int64_t row = 1; intervals->count < sample_end; row++)
      intervals->sorted[intervals->count++] = MfpRawSeriesGetStepIndex(series, row, calendar) -
                                              MfpRawSeriesGetStepIndex(series, row - 1, calendar);
  }
  qsort(intervals->sorted, (size_t)intervals->count, sizeof(double), CompareDoubles);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsNearInteger(double steps)
{
  return steps > 0.5 && fabs(steps - round(steps)) <= MFP_STEP_TOLERANCE;
}

// Returns the number with the fewest significant digits within `tolerance` of `length`. With dates, a
// multiple of one minute takes precedence.
static double RoundWithinTolerance(double length, double tolerance, bool has_dates)
{
  if (has_dates && length > 30 && fabs(remainder(length, 60)) <= tolerance) return 60 * round(length / 60);
  for (int digits = 0; digits < 16; digits++) {
    char text[32];
    snprintf(text, sizeof text, "%.*e", digits, length);
    if (fabs(strtod(text, nullptr) - length) <= tolerance) return strtod(text, nullptr);
  }
  return length;
}

// Returns the median interval. With dates, a frequent shortest interval that divides all others is the step,
// even if most rows are absent. For rounded times such as 0.033, 0.067, 0.100, returns the mean of the
// intervals near the median.
static double EstimateStep(IntervalSample intervals, bool has_dates)
{
  const double *sorted = intervals.sorted;
  double step = sorted[(intervals.count - 1) / 2], sum = 0, max_deviation = 0;
  bool on_grid = true, on_shortest = has_dates && sorted[intervals.count / 5] < 1.001 * sorted[0];
  int count = 0;
  for (int k = 0; k < intervals.count && on_shortest; k++) on_shortest = IsNearInteger(sorted[k] / sorted[0]);
  if (on_shortest) step = sorted[0];
  for (int k = 0; k < intervals.count; k++)
    if (fabs(sorted[k] - step) <= 2 * MFP_STEP_TOLERANCE * step)
      sum += sorted[k], count++, max_deviation = fmax(max_deviation, fabs(sorted[k] - step));
  const double mean = sum / count;
  for (int k = 0; k < intervals.count && on_grid; k++) on_grid = IsNearInteger(sorted[k] / mean);
  return on_grid ? RoundWithinTolerance(mean, fmax(1e-9 * mean, 2 * max_deviation / count), has_dates)
                 : RoundWithinTolerance(step, 1e-9 * step, has_dates);
}

// Returns whether consecutive rows lie in different months and follow one day-of-month rule, and sets that
// rule.
static bool FollowsMonths(const MfpRawData *raw, MfpCalendar *calendar)
{
  bool same = true, early = true, late = true, last = true, weekdays = true;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    const int anchor_day = MfpGetSeriesEnd(series, series->row_count - 1, calendar).day;
    for (int64_t row = 0; row < series->row_count; row++) {
      const int64_t day = MfpTimeAxisGetLocalDay(&calendar->axis, series->instants[row],
                                                 MfpRawSeriesGetTimestamp(series, row).utc_offset, nullptr);
      const MfpDate date = MfpDateFromDays(day);
      const int remaining_days = (int)(MfpDateToDays(date.year, date.month + 1, 0) - day);
      if (row > 0 && MfpRawSeriesGetStepIndex(series, row, calendar) ==
                         MfpRawSeriesGetStepIndex(series, row - 1, calendar))
        return false;
      same &= date.day == anchor_day || (remaining_days == 0 && date.day < anchor_day);
      early &= date.day <= 5, late &= remaining_days <= 4, last &= remaining_days == 0,
          weekdays &= MfpDaysToWeekday(day) < 5;
    }
  }
  calendar->day_of_month = last                ? MFP_LAST_DAY
                           : same || !weekdays ? MFP_SAME_DAY
                           : early             ? MFP_FIRST_WEEKDAY
                                               : MFP_LAST_WEEKDAY;
  return same || early || late;
}

static int64_t GetLocalDay(const MfpRawData *raw, const MfpRawSeries *series, int64_t row, double *seconds)
{
  return MfpTimeAxisGetLocalDay(&raw->time_parser.axis, series->instants[row],
                                MfpRawSeriesGetTimestamp(series, row).utc_offset, seconds);
}

// Returns true if all rows lie on steps of `calendar`, and most steps have a row.
static bool FitsCalendar(const MfpRawData *raw, const MfpCalendar *calendar)
{
  double row_count = 0, step_count = 0;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    double previous = MfpRawSeriesGetStepIndex(series, 0, calendar);
    for (int64_t row = 1; row < series->row_count; row++) {
      const double index = MfpRawSeriesGetStepIndex(series, row, calendar);
      if (!IsNearInteger(index - previous)) return false;
      step_count += index - previous, previous = index;
    }
    row_count += (double)series->row_count, step_count++;
  }
  return row_count >= 0.6 * step_count;
}

// Switches to a calendar of fixed days of the month, such as the 1st and the 15th, if all rows confirm it.
static void FindMonthDays(const MfpRawData *raw, MfpCalendar *calendar)
{
  constexpr int max_day_count = 6;
  constexpr int min_month_length = 28;
  MfpCalendar candidate = {.axis = calendar->axis, .kind = MFP_STEP_MONTH_DAYS};
  int64_t max_row_count = 0;
  int late_day = 0; // the one day that short months may truncate
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    for (int64_t row = 0; row < series->row_count; row++) {
      const int day = MfpDateFromDays(GetLocalDay(raw, series, row, nullptr)).day;
      if (day >= min_month_length) late_day = PetscMax(late_day, day);
      else candidate.month_days |= 1U << (day - 1);
    }
    max_row_count = PetscMax(max_row_count, series->row_count);
  }
  if (late_day) candidate.month_days |= 1U << (late_day - 1);
  const int day_count = __builtin_popcount(candidate.month_days);
  if (day_count < 2 || day_count > max_day_count || max_row_count <= 2 * day_count) return;
  candidate.step = MFP_MEAN_MONTH / day_count;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int64_t row = 0; row < series->row_count; row++)
      if (!MfpCalendarIsOpen(&candidate, series->instants[row],
                             MfpRawSeriesGetTimestamp(series, row).utc_offset))
        return;
  if (FitsCalendar(raw, &candidate)) *calendar = candidate;
}

// Returns `calendar` restricted to the weekdays and hours of the rows from `first_day` on.
static MfpCalendar MeasureOpeningTimes(const MfpRawData *raw, MfpCalendar calendar, int64_t first_day)
{
  double closing_time = 0, seconds;
  calendar.kind = MFP_STEP_OPEN, calendar.opening_time = MFP_DAY;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int64_t row = series->row_count - 1; row >= 0; row--) {
      const int64_t day = GetLocalDay(raw, series, row, &seconds);
      if (day < first_day) break;
      calendar.open_days |= 1U << MfpDaysToWeekday(day);
      calendar.opening_time = PetscMin(calendar.opening_time, seconds);
      closing_time = PetscMax(closing_time, seconds);
    }
  calendar.steps_per_day = PetscMin((int)round(MFP_DAY / calendar.step),
                                    (int)round((closing_time - calendar.opening_time) / calendar.step) + 1);
  return calendar;
}

static bool IsAlwaysOpen(const MfpCalendar *calendar)
{
  return calendar->open_days == EVERY_DAY && calendar->steps_per_day > 0.9 * round(MFP_DAY / calendar->step);
}

// If the last weeks have fewer opening times than `overall`, returns a calendar that changes to those after
// the last row outside them. Otherwise returns `overall`.
static MfpCalendar FindScheduleChange(const MfpRawData *raw, MfpCalendar calendar, MfpCalendar overall)
{
  constexpr int recent_day_count = 8 * 7;
  int64_t last_day = INT64_MIN, last_former_day = INT64_MIN;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    last_day = PetscMax(last_day, GetLocalDay(raw, series, series->row_count - 1, nullptr));
  MfpCalendar recent = MeasureOpeningTimes(raw, calendar, last_day - recent_day_count);
  if (IsAlwaysOpen(&recent) ||
      (recent.open_days == overall.open_days && recent.steps_per_day == overall.steps_per_day))
    return overall;
  int64_t recent_row_count = 0;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int64_t row = series->row_count - 1; row >= 0; row--) {
      const int64_t day = GetLocalDay(raw, series, row, nullptr);
      recent_row_count += day >= last_day - recent_day_count;
      if (MfpCalendarIsOpen(&recent, series->instants[row], MfpRawSeriesGetTimestamp(series, row).utc_offset))
        continue;
      last_former_day = PetscMax(last_former_day, day);
      break;
    }
  // A few rows after a long gap are no evidence of a schedule.
  if (last_former_day == INT64_MIN ||
      recent_row_count < 6 * __builtin_popcount(recent.open_days) * recent.steps_per_day)
    return overall;
  recent.former_open_days = overall.open_days, recent.former_steps_per_day = overall.steps_per_day;
  recent.former_opening_time = overall.opening_time;
  recent.change_day = (double)(last_former_day + 7 - MfpDaysToWeekday(last_former_day));
  return recent;
}

// Switches to a business calendar if some weekdays or hours have no data, or no longer have any, and the
// others mostly do.
static void FindBusinessHours(const MfpRawData *raw, MfpCalendar *calendar)
{
  MfpCalendar open = MeasureOpeningTimes(raw, *calendar, INT64_MIN);
  double max_duration = 0;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    max_duration = fmax(max_duration, series->instants[series->row_count - 1] - series->instants[0]);
  if (max_duration < (open.open_days == MONDAY_TO_FRIDAY ? MFP_WEEK : 3 * MFP_WEEK))
    open.open_days = EVERY_DAY;
  else open = FindScheduleChange(raw, *calendar, open);
  if (!IsAlwaysOpen(&open) && max_duration >= 2 * MFP_DAY && FitsCalendar(raw, &open)) *calendar = open;
}

static void FindCycles(MfpCalendar *calendar)
{
  const double year = 365.2425, step = calendar->step;
  double lengths[3] = {MFP_DAY / step, MFP_WEEK / step, year * MFP_DAY / step};
  if (calendar->kind == MFP_STEP_MONTHS) lengths[0] = lengths[1] = 0, lengths[2] = 12 / step;
  if (calendar->kind == MFP_STEP_MONTH_DAYS) lengths[1] = 0;
  if (calendar->kind == MFP_STEP_OPEN) {
    lengths[0] = calendar->steps_per_day;
    lengths[1] = lengths[0] * __builtin_popcount(calendar->open_days);
    lengths[2] = lengths[1] * year / 7;
  }
  for (int k = 0; k < 3; k++)
    if (calendar->axis.kind == MFP_AXIS_DATE && lengths[k] > 2)
      calendar->cycle_lengths[calendar->cycle_count++] = lengths[k];
}

// The number after a year may be a quarter, or the end of a fiscal year, although it could be a month.
static PetscErrorCode CheckMonths(const MfpRawData *raw, const MfpCalendar *calendar)
{
  const char *pattern = calendar->axis.format.pattern;
  int max_month = 0;
  int64_t max_row_count = 0;

  PetscFunctionBegin;
  if (raw->settings->time_format || !MfpPatternHasField(pattern, "m") || MfpPatternHasField(pattern, "d"))
    PetscFunctionReturn(PETSC_SUCCESS);
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    for (int64_t row = 0; row < series->row_count && max_month <= 4; row++)
      max_month = PetscMax(max_month, MfpDateFromDays(GetLocalDay(raw, series, row, nullptr)).month);
    max_row_count = PetscMax(max_row_count, series->row_count);
  }
  MfpCheck(calendar->step != 13, PETSC_COMM_SELF,
           "%s: the times are 13 months apart, as if a fiscal year such as 2001-02 were a month; write one "
           "year in each cell, or set data.time_format if they are months",
           MfpNamesGet(&raw->files, 0));
  MfpCheck(calendar->step != 1 || max_month != 4 || max_row_count <= 4, PETSC_COMM_SELF,
           "%s: the number beside the year runs from 1 to 4, and could be a month or a quarter; set "
           "data.time_format, with %%m or %%q",
           MfpNamesGet(&raw->files, 0));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode InferStep(const MfpRawData *raw, MfpCalendar *calendar)
{
  const bool has_dates = calendar->axis.kind == MFP_AXIS_DATE;
  MfpCalendar months = {calendar->axis, MFP_STEP_MONTHS, 1};
  IntervalSample intervals;

  PetscFunctionBegin;
  calendar->step = 1;
  calendar->anchor = calendar->axis.origin;
  PetscCall(SampleIntervals(raw, calendar, &intervals));
  if (!intervals.count) {
    calendar->step = has_dates ? MFP_DAY : 1;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  calendar->step = EstimateStep(intervals, has_dates);
  const double days = round(calendar->step / MFP_DAY);
  if (has_dates && days >= 1 && fabs(calendar->step - days * MFP_DAY) <= MFP_HOUR &&
      raw->time_parser.has_offset)
    calendar->step = days * MFP_DAY;
  if (has_dates && intervals.sorted[0] > 2 * MFP_DAY && calendar->step < 23 * MFP_DAY)
    FindMonthDays(raw, calendar);
  if (!has_dates || intervals.sorted[0] < 23 * MFP_DAY || !FollowsMonths(raw, &months))
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(SampleIntervals(raw, &months, &intervals));
  months.step = round(EstimateStep(intervals, true));
  PetscCall(CheckMonths(raw, &months));
  *calendar = months;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCalendarInfer(const MfpRawData *raw, MfpCalendar *calendar)
{
  PetscFunctionBegin;
  calendar->axis = raw->time_parser.axis;
  if (calendar->step == 0) PetscCall(InferStep(raw, calendar));
  calendar->anchor = calendar->axis.origin;
  if (calendar->axis.kind == MFP_AXIS_DATE) {
    // The anchor is the first Monday of the first year, so that the annual phase is close to the calendar's.
    const int year =
        MfpDateFromDays(MfpTimeAxisGetLocalDay(&calendar->axis, raw->series[0].instants[0], 0, nullptr)).year;
    calendar->anchor = (double)(MfpIsoWeekToDays(year, 1) * MFP_DAY);
    if (calendar->kind == MFP_STEP_FIXED && calendar->step >= 1 && fmod(MFP_DAY, calendar->step) == 0)
      FindBusinessHours(raw, calendar);
  }
  FindCycles(calendar);
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpSeriesEnd MfpGetSeriesEnd(const MfpRawSeries *series, int64_t row, const MfpCalendar *calendar)
{
  const MfpTimestamp timestamp = MfpRawSeriesGetTimestamp(series, row);
  MfpSeriesEnd end = {timestamp.instant, timestamp.utc_offset};
  // Day 30 is clamped to 28 in February, so the neighbouring months are inspected too.
  for (int64_t k = PetscMax(0, row - 2);
       calendar->kind == MFP_STEP_MONTHS && k < PetscMin(series->row_count, row + 3); k++) {
    const int64_t day = MfpTimeAxisGetLocalDay(&calendar->axis, series->instants[k],
                                               MfpRawSeriesGetTimestamp(series, k).utc_offset, nullptr);
    end.day = PetscMax(end.day, MfpDateFromDays(day).day);
  }
  return end;
}

// Counts the steps that a series spans; the count is infinite if its intervals are not integer steps.
static PetscErrorCode CountSteps(const MfpRawData *raw, const MfpRawSeries *series,
                                 const MfpCalendar *calendar, double *count)
{
  double previous = -INFINITY;

  PetscFunctionBegin;
  bool is_uniform = calendar->kind == MFP_STEP_FIXED && !series->utc_offsets &&
                    fabs(MfpRawSeriesGetStepIndex(series, 0, calendar)) < 1e14;
  for (int64_t row = 1; row < series->row_count && is_uniform; row++)
    is_uniform = series->instants[row] - series->instants[row - 1] == calendar->step;
  *count = is_uniform ? (double)series->row_count : 1;
  for (int64_t row = 0; !is_uniform && row < series->row_count; row++) {
    const MfpTimestamp timestamp = MfpRawSeriesGetTimestamp(series, row);
    const double steps = MfpRawSeriesGetStepIndex(series, row, calendar), interval = steps - previous;
    MfpCheck(
        interval > 0 && fabs(steps) < 1e15 &&
            MfpCalendarIsOpen(calendar, timestamp.instant, timestamp.utc_offset),
        PETSC_COMM_SELF,
        "%s: the time %s of series %s does not fit steps of %s; data.span or data.resample can leave it out",
        MfpNamesGet(&raw->files, series->file_index),
        MfpCalendarFormat(calendar, timestamp.instant, timestamp.utc_offset).text, series->name,
        MfpCalendarDescribe(calendar).text);
    if (row > 0) *count += interval == 1 ? 1 : IsNearInteger(interval) ? round(interval) : INFINITY;
    previous = steps;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode InsertMissingRows(MfpRawData *raw, MfpRawSeries *series, const MfpCalendar *calendar)
{
  MfpRawSeries old;

  PetscFunctionBegin;
  PetscCall(MfpRawSeriesDetachArrays(raw, series, &old));
  series->slot_count = old.slot_count;
  for (int64_t row = 0; row < old.row_count; row++) {
    const int64_t steps = row ? llround(MfpRawSeriesGetStepIndex(&old, row, calendar) -
                                        MfpRawSeriesGetStepIndex(&old, row - 1, calendar))
                              : 1;
    for (int64_t k = 1; k < steps; k++) {
      const MfpSeriesEnd before = MfpGetSeriesEnd(&old, row - 1, calendar);
      PetscCall(MfpRawSeriesAppendRows(
          raw, series, 1,
          (MfpTimestamp){MfpCalendarAdvance(calendar, before, (double)k), before.utc_offset}));
    }
    PetscCall(MfpRawSeriesAppendRows(raw, series, 1, MfpRawSeriesGetTimestamp(&old, row)));
    memcpy(series->values + (series->row_count - 1) * old.slot_count, old.values + row * old.slot_count,
           (size_t)old.slot_count * sizeof(double));
  }
  PetscCall(MfpPoolDestroy(&old.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFillMissingRows(MfpRawData *raw, const MfpCalendar *calendar, bool *regular)
{
  double row_count = 0, steps = 0, *counts;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(raw->pool, raw->series_count, &counts));
  for (int64_t s = 0; s < raw->series_count; s++) {
    PetscCall(CountSteps(raw, &raw->series[s], calendar, &counts[s]));
    row_count += (double)raw->series[s].row_count, steps += counts[s];
  }
  *regular = steps <= MAX_FILL_RATIO * row_count;
  for (int64_t s = 0; s < raw->series_count && *regular; s++)
    if (counts[s] > (double)raw->series[s].row_count)
      PetscCall(InsertMissingRows(raw, &raw->series[s], calendar));
  if (*regular && steps > row_count)
    PetscCall(MfpRawDataAddNote(raw, "%.0f absent row%s as missing values", steps - row_count,
                                steps - row_count == 1 ? " counts" : "s count"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

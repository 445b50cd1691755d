#include "io/time/calendar.h"

#include "io/limits.h"
#include "io/text/names.h"
#include "io/text/number.h"
#include "io/time/pattern.h"

#include <limits.h>
#include <math.h>
#include <string.h>

const char *const mfp_axis_names[] = {"no times", "plain numbers", "elapsed times", "dates"};

static const struct {
  const char *name, *spellings;
  double months, seconds;
} units[] = {
    {"year", "y|yr|yrs|year|years", 12},
    {"quarter", "q|quarter|quarters", 3},
    {"month", "mo|month|months", 1},
    {"week", "w|wk|week|weeks", 0, MFP_WEEK},
    {"day", "d|day|days", 0, MFP_DAY},
    {"hour", "h|hr|hrs|hour|hours", 0, MFP_HOUR},
    {"minute", "m|min|mins|minute|minutes", 0, 60},
    {"second", "s|sec|secs|second|seconds", 0, 1},
    {"millisecond", "ms|msec|millisecond|milliseconds", 0, 1e-3},
    {"microsecond", "us|\u00b5s|microsecond|microseconds", 0, 1e-6},
    {"nanosecond", "ns|nanosecond|nanoseconds", 0, 1e-9},
};
enum { UNIT_COUNT = sizeof units / sizeof *units };

bool MfpDurationParse(const char *text, MfpDuration *duration)
{
  double count = 1;
  const char *end = MfpNumberScan(text, &count), *unit = end ? end + strspn(end, " _") : text;
  *duration = (MfpDuration){0};
  if (end && (!*unit || MfpWordIsInList(unit, "step|steps"))) return duration->number = count, true;
  for (int k = 0; k < UNIT_COUNT && strcmp(unit, "M") != 0; k++) // M is months to some and minutes to others
    if (MfpWordIsInList(unit, units[k].spellings)) {
      *duration = (MfpDuration){count * units[k].months, count * units[k].seconds};
      return true;
    }
  return false;
}

// Returns the unit in extended precision: 0.001 has no exact double, but its inverse has.
static long double GetExactUnit(const MfpTimeAxis *axis)
{
  const double inverse = round(1 / axis->unit);
  return inverse > 1 && 1 / inverse == axis->unit ? 1.0L / inverse : axis->unit;
}

long double MfpTimeAxisConvertNumber(const MfpTimeAxis *axis, long double number)
{
  return axis->unit == 1 ? axis->epoch + number : axis->epoch + GetExactUnit(axis) * number;
}

int64_t MfpTimeAxisGetLocalDay(const MfpTimeAxis *axis, double instant, int utc_offset, double *seconds)
{
  const double time = axis->origin + instant + utc_offset, day = floor((time + 1e-4) / MFP_DAY);
  if (seconds) *seconds = (axis->origin + utc_offset - day * MFP_DAY) + instant;
  return (int64_t)day;
}

// Returns the number of open days among the first `weekday_count` days of the week.
static int CountOpenDays(const MfpCalendar *calendar, int weekday_count)
{
  return __builtin_popcount(calendar->open_days & ((1U << weekday_count) - 1));
}

static int64_t GetAnchorDay(const MfpCalendar *calendar)
{
  return (int64_t)round(calendar->anchor / MFP_DAY);
}

// Returns the calendar with the opening times that apply on `day`.
static MfpCalendar GetCalendarOfDay(const MfpCalendar *calendar, int64_t day)
{
  MfpCalendar result = *calendar;
  if (calendar->former_open_days && (double)day < calendar->change_day) {
    result.open_days = calendar->former_open_days, result.steps_per_day = calendar->former_steps_per_day;
    result.opening_time = calendar->former_opening_time;
  }
  return result;
}

// Returns the step index of the first opening time in the week of calendar->change_day.
static int64_t GetChangeIndex(const MfpCalendar *calendar)
{
  const int64_t week_count = ((int64_t)calendar->change_day - GetAnchorDay(calendar)) / 7;
  return week_count * CountOpenDays(calendar, 7) * calendar->steps_per_day;
}

// Returns the day of step `index` of a calendar with month_days.
static int64_t GetMonthDay(const MfpCalendar *calendar, int64_t index)
{
  const int count = __builtin_popcount(calendar->month_days);
  const int month = (int)floor((double)index / count);
  unsigned days = calendar->month_days;
  for (int64_t k = (int64_t)month * count; k < index; k++) days &= days - 1;
  return PetscMin(MfpDateToDays(1970, month + 1, __builtin_ctz(days) + 1), MfpDateToDays(1970, month + 2, 0));
}

double MfpCalendarGetStepIndex(const MfpCalendar *calendar, double instant, int utc_offset)
{
  if (calendar->kind == MFP_STEP_FIXED) {
    // Daily steps use local time, so a day with a daylight-saving transition is still one step.
    const int shift = utc_offset && fmod(calendar->step, MFP_DAY) == 0 ? utc_offset : 0;
    return (calendar->axis.origin - calendar->anchor + shift + instant) / calendar->step;
  }
  double seconds;
  const int64_t day = MfpTimeAxisGetLocalDay(&calendar->axis, instant, utc_offset, &seconds);
  if (calendar->kind != MFP_STEP_OPEN) {
    const MfpDate date = MfpDateFromDays(day);
    const int month = 12 * (date.year - 1970) + date.month - 1;
    if (calendar->kind == MFP_STEP_MONTHS) return month / calendar->step;
    return (double)month * __builtin_popcount(calendar->month_days) +
           __builtin_popcount(calendar->month_days & ((1U << (date.day - 1)) - 1));
  }
  const MfpCalendar active = GetCalendarOfDay(calendar, day);
  const int weekday = MfpDaysToWeekday(day);
  const int64_t weeks = (day - weekday - GetAnchorDay(calendar)) / 7;
  const int64_t open_days = weeks * CountOpenDays(&active, 7) + CountOpenDays(&active, weekday);
  // The shift makes the index continuous at change_day.
  const int64_t shift = calendar->former_open_days ? GetChangeIndex(calendar) - GetChangeIndex(&active) : 0;
  return (double)(open_days * active.steps_per_day + shift) +
         (seconds - active.opening_time) / calendar->step;
}

bool MfpCalendarIsOpen(const MfpCalendar *calendar, double instant, int utc_offset)
{
  if (calendar->kind == MFP_STEP_FIXED || calendar->kind == MFP_STEP_MONTHS) return true;
  double seconds;
  const int64_t day = MfpTimeAxisGetLocalDay(&calendar->axis, instant, utc_offset, &seconds);
  if (calendar->kind == MFP_STEP_MONTH_DAYS)
    return day == GetMonthDay(calendar, (int64_t)MfpCalendarGetStepIndex(calendar, instant, utc_offset));
  const MfpCalendar active = GetCalendarOfDay(calendar, day);
  const double slot = (seconds - active.opening_time) / calendar->step;
  return active.open_days >> MfpDaysToWeekday(day) & 1 &&
         (calendar->step == MFP_DAY || (slot > -0.5 && slot < active.steps_per_day - 0.5));
}

static int64_t GetDayInMonth(const MfpCalendar *calendar, int year, int month, int default_day)
{
  const int64_t first = MfpDateToDays(year, month, 1), last = MfpDateToDays(year, month + 1, 0);
  switch (calendar->day_of_month) {
  case MFP_LAST_DAY: return last;
  case MFP_FIRST_WEEKDAY: return MfpDaysToWeekday(first) > 4 ? first + 7 - MfpDaysToWeekday(first) : first;
  case MFP_LAST_WEEKDAY: return MfpDaysToWeekday(last) > 4 ? last + 4 - MfpDaysToWeekday(last) : last;
  default: return PetscMin(first + default_day - 1, last);
  }
}

// Advances within one set of opening times.
static double AdvanceOpenSteps(const MfpCalendar *calendar, MfpSeriesEnd end, double step_count)
{
  double seconds;
  const int64_t day = MfpTimeAxisGetLocalDay(&calendar->axis, end.instant, end.utc_offset, &seconds);
  const int weekday = MfpDaysToWeekday(day), per_week = CountOpenDays(calendar, 7);
  const double slot = (seconds - calendar->opening_time) / calendar->step, slots = slot + step_count;
  const double days = floor((slots + 0.5) / calendar->steps_per_day);
  const int64_t open_day = CountOpenDays(calendar, weekday) + (int64_t)days;
  const int64_t weeks = (int64_t)floor((double)open_day / per_week);
  int new_weekday = 0;
  while (CountOpenDays(calendar, new_weekday + 1) <= open_day - weeks * per_week) new_weekday++;
  const int64_t days_later = 7 * weeks + new_weekday - weekday;
  return end.instant + (double)(days_later * MFP_DAY) +
         (step_count - days * calendar->steps_per_day) * calendar->step;
}

double MfpCalendarAdvance(const MfpCalendar *calendar, MfpSeriesEnd end, double step_count)
{
  if (calendar->kind == MFP_STEP_FIXED) return end.instant + step_count * calendar->step;
  int64_t day = MfpTimeAxisGetLocalDay(&calendar->axis, end.instant, end.utc_offset, nullptr);
  if (calendar->kind == MFP_STEP_MONTHS) {
    const MfpDate date = MfpDateFromDays(day);
    const int month = date.month + (int)lround(step_count * calendar->step);
    return end.instant + (double)((GetDayInMonth(calendar, date.year, month, end.day) - day) * MFP_DAY);
  }
  const double index = MfpCalendarGetStepIndex(calendar, end.instant, end.utc_offset) + step_count;
  if (calendar->kind == MFP_STEP_MONTH_DAYS)
    return end.instant + (double)((GetMonthDay(calendar, llround(index)) - day) * MFP_DAY);
  if (!calendar->former_open_days) return AdvanceOpenSteps(calendar, end, step_count);

  // Restart from the first opening time of a week that is on the same side of change_day as the result.
  day = (int64_t)calendar->change_day - (index + 0.5 < (double)GetChangeIndex(calendar) ? 7 : 0);
  const MfpCalendar active = GetCalendarOfDay(calendar, day);
  day += __builtin_ctz(active.open_days);
  end.instant = (double)(day * MFP_DAY) - calendar->axis.origin - end.utc_offset + active.opening_time;
  return AdvanceOpenSteps(&active, end,
                          index - MfpCalendarGetStepIndex(calendar, end.instant, end.utc_offset));
}

// On a calendar with closed periods, a day means an open day and a week contains only open days.
static double ConvertToOpenSteps(const MfpCalendar *calendar, MfpDuration length)
{
  const double per_week = CountOpenDays(calendar, 7) * calendar->steps_per_day;
  if (length.months > 0) return length.months * MFP_MEAN_MONTH / MFP_WEEK * per_week;
  if (fmod(length.seconds, MFP_WEEK) == 0) return length.seconds / MFP_WEEK * per_week;
  if (fmod(length.seconds, MFP_DAY) == 0) return length.seconds / MFP_DAY * calendar->steps_per_day;
  return length.seconds / calendar->step;
}

PetscErrorCode MfpCalendarParseLength(const MfpCalendar *calendar, const char *key, const char *text,
                                      double *step_count)
{
  MfpDuration length;

  PetscFunctionBegin;
  MfpCheck(MfpDurationParse(text, &length) && length.months + length.seconds + length.number > 0,
           PETSC_COMM_SELF,
           "%s = %s is neither a positive number of steps nor a duration such as 90min, 36h, 2w or 3mo", key,
           text);
  MfpCheck(length.number > 0 || calendar->axis.kind != MFP_AXIS_NUMBER, PETSC_COMM_SELF,
           "%s = %s is a duration, but the times have no unit; give a number of steps, or set data.time_unit",
           key, text);
  const double seconds = length.seconds + length.months * MFP_MEAN_MONTH;
  if (length.number > 0) *step_count = length.number;
  else if (calendar->kind == MFP_STEP_OPEN) *step_count = ConvertToOpenSteps(calendar, length);
  else *step_count = seconds / (calendar->kind == MFP_STEP_MONTHS ? MFP_MEAN_MONTH : 1) / calendar->step;
  MfpCheck(*step_count <= MFP_MAX_STEPS, PETSC_COMM_SELF, "%s = %s is %.3g steps of %s, over the limit of %d",
           key, text, *step_count, MfpCalendarDescribe(calendar).text, MFP_MAX_STEPS);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTimeAxisParse(const MfpTimeAxis *axis, const char *key, const char *text, unsigned orders,
                                int utc_offset, double *instant)
{
  const bool has_dates = axis->kind == MFP_AXIS_DATE;
  long double number, time;
  const char *rest = MfpNumberScanCell(text, '.', &number);
  const bool is_number = rest && !*rest;
  MfpParsedTime parsed_time;
  MfpDuration length;

  PetscFunctionBegin;
  if (axis->format.detail_score == INT_MAX && MfpPatternParse(axis->format.pattern, text, &parsed_time)) {
    time = parsed_time.seconds - (parsed_time.has_offset ? parsed_time.utc_offset : utc_offset);
  } else if (is_number && has_dates && strlen(text) == 4) {
    time = (long double)(MfpDateToDays((int)number, 1, 1) * MFP_DAY - utc_offset);
  } else if (is_number && axis->unit > 0) {
    time = MfpTimeAxisConvertNumber(axis, number);
  } else if (axis->kind == MFP_AXIS_ELAPSED && MfpDurationParse(text, &length) && length.number == 0) {
    time = length.seconds + length.months * MFP_MEAN_MONTH;
  } else {
    MfpCheck(axis->kind != MFP_AXIS_NUMBER && MfpTimestampParse(text, orders, &parsed_time, nullptr) &&
                 parsed_time.has_date == has_dates,
             PETSC_COMM_SELF, "%s: %s is not a time like the data's, which are %s", key, text,
             mfp_axis_names[axis->kind]);
    MfpCheck(!parsed_time.is_ambiguous, PETSC_COMM_SELF,
             "%s: day and month could be either way round in %s; write it as YYYY-MM-DD", key, text);
    time = parsed_time.seconds - (parsed_time.has_offset ? parsed_time.utc_offset : utc_offset);
  }
  *instant = (double)(time - axis->origin);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpTimeText FormatNumber(const MfpCalendar *calendar, long double time)
{
  MfpTimeText out;
  const long double number = (time - calendar->axis.epoch) / GetExactUnit(&calendar->axis);
  // Round to a millionth of a step and remove trailing zeros.
  const double step =
      calendar->step * (calendar->kind == MFP_STEP_MONTHS ? MFP_MEAN_MONTH : 1) / calendar->axis.unit;
  const int decimals = (int)fmax(0, fmin(40, ceil(6 - log10(step))));
  int length = snprintf(out.text, sizeof out.text, "%.*Lf", decimals, number);
  length = PetscMin(length, (int)sizeof out.text - 1);
  while (decimals && out.text[length - 1] == '0') length--;
  out.text[length - (out.text[length - 1] == '.')] = '\0';
  return out;
}

MfpTimeText MfpCalendarFormat(const MfpCalendar *calendar, double instant, int utc_offset)
{
  const long double time = (long double)calendar->axis.origin + instant;
  if (calendar->axis.unit > 0) return FormatNumber(calendar, time);

  // Switch to a format with seconds if the time is finer than the data's format can represent.
  MfpTimeFormat format = calendar->axis.format;
  double seconds;
  MfpTimeAxisGetLocalDay(&calendar->axis, instant, utc_offset, &seconds);
  const double resolution = MfpPatternHasField(format.pattern, "S")    ? 0
                            : MfpPatternHasField(format.pattern, "N")  ? 60
                            : MfpPatternHasField(format.pattern, "HI") ? MFP_HOUR
                                                                       : MFP_DAY;
  if (resolution > 0 && fabs(remainder(seconds, resolution)) >= 0.5) {
    const char *zone = strstr(format.pattern, "%z") || strpbrk(format.pattern, "ZK") ? "%Z" : "";
    format = (MfpTimeFormat){0};
    snprintf(format.pattern, sizeof format.pattern, "%s%%H:%%N:%%S%s",
             calendar->axis.kind == MFP_AXIS_DATE ? "%Y-%m-%d " : "", zone);
  }
  MfpTimeText out;
  MfpTimestampFormat(&format, time + utc_offset, utc_offset, out.text, sizeof out.text);
  return out;
}

static MfpTimeText FormatDuration(double months, double seconds)
{
  MfpTimeText out;
  for (int k = 0; k < UNIT_COUNT; k++) {
    if ((months > 0) != (units[k].months > 0)) continue;
    const double count = months > 0 ? months / units[k].months : seconds / units[k].seconds;
    snprintf(out.text, sizeof out.text, "%.6g %s%s", count, units[k].name, fabs(count - 1) < 1e-6 ? "" : "s");
    if (count > 0.999999 && (fabs(remainder(count, 1)) < 1e-6 || (months == 0 && units[k].seconds <= 1)))
      break;
  }
  return out;
}

MfpTimeText MfpTimeAxisDescribe(const MfpTimeAxis *axis, double length)
{
  MfpTimeText out;
  snprintf(out.text, sizeof out.text, "%.6g", length);
  return axis->kind == MFP_AXIS_NUMBER ? out : FormatDuration(0, length);
}

MfpTimeText MfpCalendarDescribe(const MfpCalendar *calendar)
{
  if (calendar->kind == MFP_STEP_MONTHS) return FormatDuration(calendar->step, 0);
  MfpTimeText out = MfpTimeAxisDescribe(&calendar->axis, calendar->step);
  if (calendar->kind == MFP_STEP_FIXED) return out;
  if (calendar->kind == MFP_STEP_MONTH_DAYS) {
    char *end = out.text + snprintf(out.text, sizeof out.text, "1/%d month, on days",
                                    __builtin_popcount(calendar->month_days));
    for (int day = 1; day <= 31; day++)
      if (calendar->month_days >> (day - 1) & 1) end += snprintf(end, 4, " %d", day);
    return out;
  }
  char *end = out.text + strlen(out.text);
  if (calendar->steps_per_day * calendar->step < MFP_DAY) {
    const int opens = (int)calendar->opening_time / 60,
              last = opens + (int)((calendar->steps_per_day - 1) * calendar->step / 60);
    end += snprintf(end, 40, ", from %02d:%02d to %02d:%02d", opens / 60, opens % 60, last / 60, last % 60);
  }
  if (CountOpenDays(calendar, 7) == 7) return out;
  end = stpcpy(end, ", on");
  for (int day = 0; day < 7; day++)
    if (calendar->open_days >> day & 1) end += snprintf(end, 5, " %.3s", &"MonTueWedThuFriSatSun"[3 * day]);
  return out;
}

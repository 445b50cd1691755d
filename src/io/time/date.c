// Gregorian calendar arithmetic and time formatting.
#include "io/time/timestamp.h"

#include "io/text/number.h"

#include <math.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const month_names[12] = {"January",   "February", "March",    "April",
                                            "May",       "June",     "July",     "August",
                                            "September", "October",  "November", "December"};
static const char *const weekday_names[7] = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                             "Friday", "Saturday", "Sunday"};

const MfpTimeZone mfp_time_zones[] = {{{0}},
                                      {{"EST", "EDT"}, -5},
                                      {{"CST", "CDT"}, -6},
                                      {{"MST", "MDT"}, -7},
                                      {{"PST", "PDT"}, -8},
                                      {{"GMT", "BST"}, 0},
                                      {{"WET", "WEST"}, 0},
                                      {{"CET", "CEST"}, 1},
                                      {{"EET", "EEST"}, 2},
                                      {{"JST", "JDT"}, 9},
                                      {{"AEST", "AEDT"}, 10},
                                      {{"NZST", "NZDT"}, 12},
                                      {{0}}};

static int64_t FloorDivide(int64_t a, int64_t b)
{
  return a / b - (a % b < 0);
}

// Years are counted from March, which puts the leap day last; 1970-01-01 is then day 719468.
int64_t MfpDateToDays(int year, int month, int day)
{
  const int64_t months = 12 * (int64_t)year + month - 3, y = FloorDivide(months, 12), m = months - 12 * y;
  const int64_t leap_days = FloorDivide(y, 4) - FloorDivide(y, 100) + FloorDivide(y, 400);
  return 365 * y + leap_days + (153 * m + 2) / 5 + day - 1 - 719468;
}

MfpDate MfpDateFromDays(int64_t days)
{
  int year = 1970 + (int)floor((double)days / 365.2425);
  while (MfpDateToDays(year, 3, 1) > days) year--;
  const int in_year = (int)(days - MfpDateToDays(year, 3, 1)), m = (5 * in_year + 2) / 153;
  return (MfpDate){year + (m >= 10), (m + 2) % 12 + 1, in_year - (153 * m + 2) / 5 + 1};
}

int MfpDaysToWeekday(int64_t days)
{
  return (int)(days + 3 - 7 * FloorDivide(days + 3, 7));
}

int64_t MfpIsoWeekToDays(int year, int week)
{
  const int64_t in_first_week = MfpDateToDays(year, 1, 4);
  return in_first_week - MfpDaysToWeekday(in_first_week) + 7 * (int64_t)(week - 1);
}

int MfpMonthParseName(const char *name, size_t length)
{
  for (int m = 0; m < 12 && length >= 3; m++)
    if (!strncasecmp(name, month_names[m], length)) return m + 1;
  return 0;
}

typedef struct {
  int64_t days, seconds, fraction; // seconds: since midnight, or the total for an elapsed time
  MfpDate date;
  int utc_offset;
} TimeFields;

// Writes one field, and returns the end of the text. A field has at most 24 bytes.
static char *FormatField(const MfpTimeFormat *format, char letter, const TimeFields *f, char *text)
{
  static const char *const ordinals[] = {"th", "st", "nd", "rd"};
  const int width = format->unpadded_fields >> (letter & 31) & 1 ? 1 : 2, day = f->date.day;
  const int64_t hour = f->seconds / MFP_HOUR;
  switch (letter) {
  case 'Y': return MfpNumberWriteInteger(text, f->date.year, 4);
  case 'y': return MfpNumberWriteInteger(text, abs(f->date.year) % 100, 2);
  case 'G':
  case 'V': {
    const int year = MfpDateFromDays(f->days - MfpDaysToWeekday(f->days) + 3).year;
    return letter == 'G' ? MfpNumberWriteInteger(text, year, 4)
                         : MfpNumberWriteInteger(text, (f->days - MfpIsoWeekToDays(year, 1)) / 7 + 1, width);
  }
  case 'u': return MfpNumberWriteInteger(text, MfpDaysToWeekday(f->days) + 1, 1);
  case 'q': return MfpNumberWriteInteger(text, (f->date.month + 2) / 3, 1);
  case 'm': return MfpNumberWriteInteger(text, f->date.month, width);
  case 'b': return mempcpy(text, month_names[f->date.month - 1], 3);
  case 'B': return stpcpy(text, month_names[f->date.month - 1]);
  case 'd': return MfpNumberWriteInteger(text, day, width);
  case 'j': return MfpNumberWriteInteger(text, f->days - MfpDateToDays(f->date.year, 1, 0), 2 * width - 1);
  case 'o': return stpcpy(text, ordinals[day % 10 > 3 || day / 10 == 1 ? 0 : day % 10]);
  case 'a': return mempcpy(text, weekday_names[MfpDaysToWeekday(f->days)], 3);
  case 'A': return stpcpy(text, weekday_names[MfpDaysToWeekday(f->days)]);
  case 'H': return MfpNumberWriteInteger(text, hour, width);
  case 'I': return MfpNumberWriteInteger(text, (hour + 11) % 12 + 1, width);
  case 'p': return stpcpy(text, hour < 12 ? "AM" : "PM");
  case 'N': return MfpNumberWriteInteger(text, f->seconds / 60 % 60, width);
  case 'L': return MfpNumberWriteInteger(text, f->seconds / 60, width);
  case 'S': return MfpNumberWriteInteger(text, f->seconds % 60, width);
  case 'f': return MfpNumberWriteInteger(text, f->fraction, format->decimal_count);
  case 'E': return MfpNumberWriteInteger(text, f->days, 1);
  case '%': return stpcpy(text, "%");
  default: break;
  }
  const MfpTimeZone *zone = &mfp_time_zones[format->zone];
  const int daylight_offset = f->utc_offset - zone->hours * MFP_HOUR, minutes = abs(f->utc_offset / 60);
  if (letter == 'K' && (daylight_offset == 0 || daylight_offset == MFP_HOUR))
    return stpcpy(text, zone->names[daylight_offset > 0]);
  *text++ = f->utc_offset < 0 ? '-' : '+';
  text = MfpNumberWriteInteger(text, minutes / 60, 2);
  if (letter != 'z') *text++ = ':';
  return MfpNumberWriteInteger(text, minutes % 60, 2);
}

bool MfpPatternHasField(const char *pattern, const char *letters)
{
  for (const char *p = pattern; (p = strchr(p, '%')) && p[1]; p += 2)
    if (strchr(letters, p[1])) return true;
  return false;
}

void MfpTimestampFormat(const MfpTimeFormat *format, long double seconds, int utc_offset, char *text,
                        size_t size)
{
  constexpr int max_field_bytes = 24;
  const long double ticks = mfp_powers_of_ten[format->decimal_count];
  const int64_t integer_seconds = (int64_t)floorl(seconds + 0.5L / ticks);
  const bool is_elapsed = !MfpPatternHasField(format->pattern, "YyGE");
  TimeFields f = {.days = is_elapsed ? 0 : FloorDivide(integer_seconds, MFP_DAY), .utc_offset = utc_offset};
  f.seconds = integer_seconds - MFP_DAY * f.days;
  if (format->decimal_count)
    f.fraction = (int64_t)fmaxl(0, floorl((seconds - integer_seconds) * ticks + 0.5L));
  f.date = MfpDateFromDays(f.days);
  char *end = text;
  for (const char *p = format->pattern; *p && end + max_field_bytes < text + size; p++) {
    if (*p == '%' && p[1]) end = FormatField(format, *++p, &f, end);
    else *end++ = *p;
  }
  *end = '\0';
}

#include "io/time/pattern.h"

#include "io/text/number.h"

#include <math.h>
#include <string.h>
#include <strings.h>

typedef enum {
  YEAR,
  SHORT_YEAR,
  WEEK_YEAR,
  WEEK,
  WEEKDAY,
  QUARTER,
  MONTH,
  DAY,
  YEAR_DAY,
  HOUR,
  HOUR_12,
  MINUTE,
  SECOND,
  FIELD_COUNT
} PatternField;

static const char field_letters[] = "YyGVuqmdjHINS";
static const int field_widths[FIELD_COUNT] = {4, 2, 4, 2, 1, 1, 2, 2, 3, 2, 2, 2, 2};

PetscErrorCode MfpPatternCompile(const char *time_format, MfpTimeFormat *format)
{
  char *end = format->pattern;

  PetscFunctionBegin;
  *format = (MfpTimeFormat){0};
  for (const char *p = time_format; *p; p++) {
    MfpCheck(end + sizeof "%Y-%m-%d" < format->pattern + sizeof format->pattern, PETSC_COMM_SELF,
             "data.time_format = %s is too long", time_format);
    if ((*end++ = *p) != '%') continue;
    const bool is_unpadded = *++p == '-';
    p += is_unpadded;
    MfpCheck(
        *p && strchr("YyGVuqmbBdjaAHIpMSfzFT%", *p), PETSC_COMM_SELF,
        "data.time_format = %s has an unknown directive; use %%Y %%y %%G %%V %%u %%q %%m %%b %%B %%d %%j %%a "
        "%%A %%H %%I %%p %%M %%S %%f %%z %%F %%T or %%%%",
        time_format);
    if (*p == 'F' || *p == 'T') end = stpcpy(end, *p == 'F' ? "Y-%m-%d" : "H:%N:%S");
    else
      *end++ = (char)(*p == 'M' ? 'N' : *p == 'z' ? 'Z' : *p == 'Y' && strstr(time_format, "%V") ? 'G' : *p);
    if (is_unpadded) format->unpadded_fields |= 1U << (end[-1] & 31);
  }
  MfpCheck(MfpPatternHasField(format->pattern, "YyG") ||
               (MfpPatternHasField(format->pattern, "HI") && !MfpPatternHasField(format->pattern, "VqmbBdj")),
           PETSC_COMM_SELF, "data.time_format = %s needs a year, or must be a time of day alone",
           time_format);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Parses `min_count` to `max_count` digits. Returns their end, or nullptr.
static const char *ScanDigits(const char *text, int min_count, int max_count, int *value)
{
  int count = 0;
  for (*value = 0; count < max_count && MfpIsDigit(text[count]); count++)
    *value = 10 * *value + (text[count] - '0');
  return count >= min_count ? text + count : nullptr;
}

// Parses Z, +hh, +hhmm or +hh:mm.
static const char *ScanOffset(const char *text, MfpParsedTime *parsed)
{
  int hours, minutes = 0;
  parsed->has_offset = true;
  if (*text == 'Z') return text + 1;
  const char *end = *text == '+' || *text == '-' ? ScanDigits(text + 1, 2, 2, &hours) : nullptr;
  if (end && (*end == ':' || MfpIsDigit(*end))) end = ScanDigits(end + (*end == ':'), 2, 2, &minutes);
  if (!end || hours > 18 || minutes > 59) return nullptr;
  parsed->utc_offset = (hours * MFP_HOUR + minutes * 60) * (*text == '-' ? -1 : 1);
  return end;
}

// Converts the date fields to days since 1970. `present` has a bit for each field of the pattern.
static bool ConvertDate(const int *field, unsigned present, int64_t *days)
{
  int year = present >> WEEK_YEAR & 1 ? field[WEEK_YEAR] : field[YEAR];
  if (present >> SHORT_YEAR & 1)
    year = field[SHORT_YEAR] + (field[SHORT_YEAR] < MFP_CENTURY_PIVOT ? 2000 : 1900);
  if (present >> WEEK & 1) {
    *days = MfpIsoWeekToDays(year, field[WEEK]) + field[WEEKDAY] - 1;
    return field[WEEK] >= 1 && field[WEEKDAY] >= 1 && field[WEEKDAY] <= 7 &&
           *days < MfpIsoWeekToDays(year + 1, 1);
  }
  if (present >> YEAR_DAY & 1) {
    *days = MfpDateToDays(year, 1, field[YEAR_DAY]);
    return field[YEAR_DAY] >= 1 && *days < MfpDateToDays(year + 1, 1, 1);
  }
  const int month = present >> QUARTER & 1 ? 3 * field[QUARTER] - 2 : field[MONTH];
  *days = MfpDateToDays(year, month, field[DAY]);
  return month >= 1 && month <= 12 && field[DAY] >= 1 &&
         (field[DAY] <= 28 || *days < MfpDateToDays(year, month + 1, 1));
}

bool MfpPatternParse(const char *pattern, const char *text, MfpParsedTime *parsed)
{
  int field[FIELD_COUNT] = {[WEEKDAY] = 1, [MONTH] = 1, [DAY] = 1}, fraction = 0, afternoon_hours = 0;
  unsigned present = 0;
  *parsed = (MfpParsedTime){.orders = MFP_ANY_ORDER};
  for (const char *p = pattern; *p && text; p++) {
    const bool is_directive = *p == '%';
    p += is_directive;
    if (!is_directive || *p == '%') {
      text = *text != *p ? nullptr : text + (*p == ' ' && p[1] != ' ' ? strspn(text, " ") : 1);
      continue;
    }
    const char *start = text, *letter = *p ? strchr(field_letters, *p) : nullptr;
    if (letter) {
      // Without a separator, only the full width is unambiguous.
      const int index = (int)(letter - field_letters), width = field_widths[index];
      const bool is_fixed = index <= WEEK_YEAR || p[1] == '%' || (p - pattern > 2 && p[-3] == '%');
      text = ScanDigits(text, is_fixed ? width : 1, width, &field[index]);
      present |= 1U << index;
    } else if (*p == 'f') {
      if ((text = ScanDigits(text, 1, 9, &fraction))) parsed->decimal_count = (int)(text - start);
    } else if (*p == 'z' || *p == 'Z') {
      text = ScanOffset(text, parsed);
    } else {
      while ((unsigned)((*text | 0x20) - 'a') < 26) text++;
      if (*p == 'b' || *p == 'B') field[MONTH] = MfpMonthParseName(start, (size_t)(text - start));
      else if (*p == 'p' && text - start == 2 && !strncasecmp(start, "pm", 2)) afternoon_hours = 12;
      else if (*p == 'p' ? strncasecmp(start, "am", 2) != 0 : *p != 'a' && *p != 'A') return false;
    }
  }
  int64_t days = 0;
  parsed->has_date = present & (1U << YEAR | 1U << SHORT_YEAR | 1U << WEEK_YEAR);
  parsed->has_time_of_day = present & (1U << HOUR | 1U << HOUR_12);
  if (!text || *text || (parsed->has_date && (field[HOUR] > 24 || !ConvertDate(field, present, &days))) ||
      field[HOUR_12] > 12 || field[MINUTE] > 59 || field[SECOND] > 60)
    return false;
  const int hour = present >> HOUR_12 & 1 ? field[HOUR_12] % 12 + afternoon_hours : field[HOUR];
  parsed->seconds = hour * MFP_HOUR + field[MINUTE] * 60 + field[SECOND];
  if (fraction)
    parsed->seconds += (long double)fraction / (long double)mfp_powers_of_ten[parsed->decimal_count];
  parsed->seconds += (long double)(days * MFP_DAY);
  return true;
}

const char *MfpPatternFormatNumber(const char *pattern, double value, char buffer[static 32])
{
  if (pattern[2] != '.') return MfpNumberFormat(value, buffer);
  snprintf(buffer, 32, "%.2f", value);
  return buffer;
}

typedef struct {
  const char *pattern;
  double year_factor; // value / year_factor is the year
  int cycle_end;      // some value must reach this after the year, since short cycles fit other numbers too
} NumericPattern;

static bool FitsPattern(NumericPattern candidate, const double *values, int64_t count, int64_t stride)
{
  constexpr int64_t decisive_count = 30;
  const double scale = candidate.pattern[2] == '.' ? 100 : 1;
  double previous = NAN, max_remainder = -1;
  int64_t fitting_count = 0;
  for (int64_t k = 0; k < count; k++) {
    const double value = values[k * stride], digits = scale * value;
    const double year = floor(digits / candidate.year_factor);
    MfpParsedTime parsed;
    char buffer[32];
    if (isnan(value) || value == previous) continue;
    if (year < 1500 || year > 2200 || fabs(digits - round(digits)) > 1e-6 ||
        !MfpPatternParse(candidate.pattern, MfpPatternFormatNumber(candidate.pattern, value, buffer),
                         &parsed))
      return false;
    max_remainder = fmax(max_remainder, round(digits) - year * candidate.year_factor);
    previous = value;
    // Full dates cannot fit so often by chance. A later invalid one is reported when its row is read.
    if (++fitting_count == decisive_count && candidate.year_factor >= 1e4) return true;
  }
  return max_remainder >= candidate.cycle_end;
}

const char *MfpPatternInferFromNumbers(const double *values, int64_t count, int64_t stride, bool is_weekly)
{
  const NumericPattern candidates[] = {
      {"%Y", 1},           {"%Y%q", 1e1, 4},      {is_weekly ? "%G%V" : "%Y%m", 1e2},
      {"%G%V", 1e2, 52},   {"%Y.%m", 1e2, 12},    {"%G.%V", 1e2, 52},
      {"%Y%j", 1e3, 365},  {"%Y%m%d", 1e4},       {"%Y%m%d%H", 1e6},
      {"%Y%m%d%H%N", 1e8}, {"%Y%m%d%H%N%S", 1e10}};
  for (size_t k = 0; k < sizeof candidates / sizeof *candidates; k++)
    if (FitsPattern(candidates[k], values, count, stride)) return candidates[k].pattern;
  return nullptr;
}

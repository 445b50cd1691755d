#include "io/time/parser.h"

#include "io/text/names.h"
#include "io/time/pattern.h"

#include <limits.h>
#include <math.h>
#include <string.h>

PetscErrorCode MfpTimestampParserSetAxisKind(MfpTimestampParser *parser, const char *path, MfpAxisKind kind)
{
  PetscFunctionBegin;
  MfpCheck(!parser->axis.kind || parser->axis.kind == kind, PETSC_COMM_SELF,
           "%s has %s where those read before are %s; data.time names the time column", path,
           mfp_axis_names[kind], mfp_axis_names[parser->axis.kind]);
  parser->axis.kind = kind;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns true for Unix times from 1979 to 2096. The range spans less than a factor of 1000, so the unit is
// unique.
static bool IsEpochTime(double seconds)
{
  return seconds >= 3e8 && seconds < 4e9;
}

double MfpGetUnixTimeUnit(double number)
{
  static const double units[] = {1, 1e-3, 1e-6, 1e-9};
  for (size_t k = 0; k < sizeof units / sizeof *units; k++)
    if (IsEpochTime(number * units[k])) return units[k];
  return 0;
}

PetscErrorCode MfpTimestampParserSetNumericAxis(MfpTimestampParser *parser, const char *path, double typical,
                                                const char *unit, double default_seconds)
{
  MfpDuration duration = {.seconds = default_seconds > 0 ? default_seconds : MfpGetUnixTimeUnit(typical)};

  PetscFunctionBegin;
  if (unit && MfpWordIsInList(unit, "none")) duration.seconds = 0;
  else if (unit)
    MfpCheck(MfpDurationParse(unit, &duration) && duration.seconds > 0, PETSC_COMM_SELF,
             "data.time_unit = %s is not a fixed duration such as s, ms, 0.02s, h or d, or `none`", unit);
  PetscCall(MfpTimestampParserSetAxisKind(parser, path,
                                          duration.seconds == 0                     ? MFP_AXIS_NUMBER
                                          : IsEpochTime(typical * duration.seconds) ? MFP_AXIS_DATE
                                                                                    : MFP_AXIS_ELAPSED));
  parser->axis.unit = duration.seconds > 0 ? duration.seconds : 1;
  parser->axis.epoch = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTimestampParserSetSerialDayAxis(MfpTimestampParser *parser, const char *path)
{
  parser->axis.unit = MFP_DAY;
  parser->axis.epoch = (double)(MfpDateToDays(1899, 12, 30) * MFP_DAY);
  return MfpTimestampParserSetAxisKind(parser, path, MFP_AXIS_DATE);
}

static double ConvertToInstant(MfpTimestampParser *parser, long double time)
{
  if (!parser->has_origin) parser->axis.origin = fabsl(time) < 1e6 ? 0 : (double)floorl(time);
  parser->has_origin = true;
  return (double)(time - parser->axis.origin);
}

bool MfpTimestampParserIsInRange(const MfpTimestampParser *parser, double number)
{
  return fabs(number * parser->axis.unit) <= (parser->axis.kind == MFP_AXIS_NUMBER ? 1e30 : 2e11);
}

MfpTimestamp MfpTimestampParserConvertNumber(MfpTimestampParser *parser, long double number)
{
  return (MfpTimestamp){ConvertToInstant(parser, MfpTimeAxisConvertNumber(&parser->axis, number))};
}

static unsigned GetLowestBit(unsigned set)
{
  return set & -set;
}

// Detects "Jan-31" followed by "Feb-01": days without a year, not January 2031 and February 2001.
static bool IsMonthAndDayRollover(const MfpTimestampParser *parser, const MfpParsedTime *parsed)
{
  const char *pattern = parser->axis.format.pattern;
  if (!parser->has_origin || parser->input_pattern || MfpPatternHasField(pattern, "d")) return false;
  const MfpDate previous =
      MfpDateFromDays(MfpTimeAxisGetLocalDay(&parser->axis, parser->cached_timestamp.instant, 0, nullptr));
  const MfpDate current = MfpDateFromDays((int64_t)(parsed->seconds / MFP_DAY));
  return previous.year >= 2028 && previous.year <= 2031 && current.year <= 2003 &&
         current.month == previous.month % 12 + 1;
}

static PetscErrorCode CheckTwoDigitYear(MfpTimestampParser *parser, MfpLocation location, const char *text,
                                        const MfpParsedTime *parsed)
{
  const int year = MfpDateFromDays((int64_t)floorl(parsed->seconds / MFP_DAY)).year;

  PetscFunctionBegin;
  MfpCheckAt(!IsMonthAndDayRollover(parser, parsed), &location,
             "%s has no year; add it, or set data.time = row", text);
  parser->has_late_years |= year == 2000 + MFP_CENTURY_PIVOT - 1;
  parser->has_early_years |= year == 1900 + MFP_CENTURY_PIVOT;
  MfpCheckAt(!parser->has_late_years || !parser->has_early_years || *parser->first_ambiguous_date, &location,
             "the two-digit years include both %d and %d, so the century of %s is unknown; write four "
             "digits, or set data.time = row",
             MFP_CENTURY_PIVOT - 1, MFP_CENTURY_PIVOT, text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// A text as long as the previous one usually has its pattern. For ISO dates, that has only one reading, and
// is several times faster than inferring the format again.
static bool ParseLikePrevious(const MfpTimestampParser *parser, const char *text, MfpParsedTime *parsed)
{
  const char *pattern = parser->axis.format.pattern;
  if (strncmp(pattern, "%Y-%m-%d", 8) != 0 || strlen(text) != strlen(parser->cached_text) ||
      !MfpPatternParse(pattern, text, parsed))
    return false;
  parsed->has_offset = parser->has_offset; // a literal Z is not a field
  parsed->orders = parser->date_orders;
  return true;
}

PetscErrorCode MfpTimestampParserParseText(MfpTimestampParser *parser, MfpLocation location, const char *text,
                                           MfpTimestamp *timestamp, bool *found)
{
  MfpTimeFormat *format = &parser->axis.format;
  MfpParsedTime parsed;

  PetscFunctionBegin;
  *timestamp = parser->cached_timestamp;
  if ((*found = *text && !strcmp(text, parser->cached_text))) PetscFunctionReturn(PETSC_SUCCESS);
  if (parser->input_pattern) {
    if (!(*found = MfpPatternParse(parser->input_pattern, text, &parsed))) PetscFunctionReturn(PETSC_SUCCESS);
    format->decimal_count = PetscMax(format->decimal_count, parsed.decimal_count);
    parsed.orders = parser->date_orders;
  } else if (!(*found = ParseLikePrevious(parser, text, &parsed) ||
                        MfpTimestampParse(text, parser->date_orders, &parsed, format))) {
    MfpCheckAt(
        !MfpTimestampParse(text, MFP_ANY_ORDER, &parsed, nullptr), &location,
        "%s is not a date in the order of day and month that data.date_order or the preceding dates give",
        text);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  const MfpAxisKind kind = parsed.has_date ? MFP_AXIS_DATE : MFP_AXIS_ELAPSED;
  MfpCheckAt(!parser->axis.kind || parser->axis.kind == kind, &location,
             "the time %s is unlike those before it, which are %s", text, mfp_axis_names[parser->axis.kind]);
  MfpCheckAt(!parser->has_origin || parsed.has_offset == parser->has_offset, &location,
             "the time %s has %s UTC offset, unlike those before it", text, parsed.has_offset ? "a" : "no");
  MfpCheckAt(
      parser->has_origin || parser->input_pattern || parsed.has_date || strlen(text) > 7 ||
          fabsl(parsed.seconds / MFP_HOUR - 2000) > 200,
      &location,
      "%s could be hours and minutes, or a year and a period; set data.time_format, as in %%Y:%%m or %%Y:%%q",
      text);
  if (parsed.has_date && strstr(format->pattern, "%y"))
    PetscCall(CheckTwoDigitYear(parser, location, text, &parsed));
  parser->axis.kind = kind;
  parser->has_offset = parsed.has_offset;
  parser->needs_reread |=
      *parser->first_ambiguous_date && GetLowestBit(parsed.orders) != GetLowestBit(parser->date_orders);
  parser->date_orders = parsed.orders;
  if (parsed.is_ambiguous && !*parser->first_ambiguous_date)
    snprintf(parser->first_ambiguous_date, sizeof parser->first_ambiguous_date, "%s:%" PRId64 ": %s",
             location.path, location.line, text);
  *timestamp = parser->cached_timestamp =
      (MfpTimestamp){ConvertToInstant(parser, parsed.seconds - parsed.utc_offset), parsed.utc_offset};
  if (!memccpy(parser->cached_text, text, 0, sizeof parser->cached_text)) *parser->cached_text = '\0';
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpTimestampParserSetPattern(MfpTimestampParser *parser, const char *pattern)
{
  snprintf(parser->axis.format.pattern, sizeof parser->axis.format.pattern, "%s", pattern);
  parser->axis.format.detail_score = INT_MAX;
}

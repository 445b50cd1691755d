/// Parsing and formatting of dates and times of day.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MFP_HOUR = 3600, MFP_DAY = 24 * MFP_HOUR, MFP_WEEK = 7 * MFP_DAY };
enum { MFP_CENTURY_PIVOT = 40 }; ///< two-digit years below it are 20xx

typedef struct {
  int year, month, day;
} MfpDate;

/// Returns days since 1970-01-01 in the Gregorian calendar. `month` and `day` may exceed their ranges.
int64_t MfpDateToDays(int year, int month, int day);
MfpDate MfpDateFromDays(int64_t days);
/// Returns the weekday; 0 is Monday.
int MfpDaysToWeekday(int64_t days);
/// Returns the Monday of an ISO week, in days since 1970-01-01.
int64_t MfpIsoWeekToDays(int year, int week);
/// Returns 1 to 12 for an English month name or its abbreviation, and otherwise 0.
int MfpMonthParseName(const char *name, size_t length);

/// A time zone's standard and daylight-saving abbreviations, and its standard offset in hours.
typedef struct {
  const char *names[2];
  int hours;
} MfpTimeZone;

/// The first and the last entries are sentinels without names.
extern const MfpTimeZone mfp_time_zones[];

/// A bit set of the field orders of a date such as 01/02/03.
enum { MFP_DAY_FIRST = 1, MFP_MONTH_FIRST = 2, MFP_YEAR_FIRST = 4, MFP_ANY_ORDER = 7 };

/// The format of a column's times, inferred from the cells parsed so far.
typedef struct {
  char pattern[96];         ///< strftime-like fields; see timestamp.c
  int detail_score;         ///< a cell with a higher score replaces the pattern
  int decimal_count;        ///< fractional digits of a second
  int zone;                 ///< index into mfp_time_zones
  unsigned unpadded_fields; ///< a bit for each field that was seen with a single digit
} MfpTimeFormat;

typedef struct {
  long double seconds; ///< local time: since 1970 with a date, else since zero
  bool has_date, has_time_of_day, has_offset;
  int utc_offset;    ///< seconds
  unsigned orders;   ///< the orders that give a valid date; the lowest bit was used
  int decimal_count; ///< of the seconds; set by MfpPatternParse only
  bool is_ambiguous; ///< the valid orders give different dates
} MfpParsedTime;

/// Parses a date, a date and time, or an elapsed H:MM[:SS], in one of `orders`. Updates `format` unless it is
/// nullptr.
bool MfpTimestampParse(const char *text, unsigned orders, MfpParsedTime *parsed, MfpTimeFormat *format);

/// Returns true if `pattern` has a field whose letter is one of `letters`.
bool MfpPatternHasField(const char *pattern, const char *letters);

/// Formats a local time.
void MfpTimestampFormat(const MfpTimeFormat *format, long double seconds, int utc_offset, char *text,
                        size_t size);

/// Converts the times of all input files to instants on one axis.
#pragma once

#include "io/text/source.h"
#include "io/time/calendar.h"

typedef struct {
  double instant;
  int utc_offset;
} MfpTimestamp;

typedef struct {
  MfpTimeAxis axis;
  const char *input_pattern; ///< that the current file's times follow, or nullptr to infer it from each
  bool has_origin;           ///< axis.origin is set
  bool has_offset;           ///< the times have UTC offsets
  unsigned date_orders;      ///< the day/month orders that are consistent with every date so far
  bool needs_reread;         ///< a later date ruled out the order in which earlier dates were parsed
  bool has_late_years, has_early_years; ///< two-digit years were seen on either side of the century's pivot
  char cached_text[64];                 ///< consecutive rows of a panel often repeat a time
  MfpTimestamp cached_timestamp;
  char first_ambiguous_date[PETSC_MAX_PATH_LEN + 128]; ///< "file:line: text", or empty
} MfpTimestampParser;

/// Declares the axis kind of a file's times. Fails if an earlier file had another kind.
PetscErrorCode MfpTimestampParserSetAxisKind(MfpTimestampParser *parser, const char *path, MfpAxisKind kind);

/// Returns the seconds per unit (s, ms, us or ns) under which `number` is a Unix time from 1979 to 2096, or
/// 0.
double MfpGetUnixTimeUnit(double number);

/// Declares that a file's times are numbers such as `typical`. `unit` is data.time_unit. If that is nullptr,
/// a unit has `default_seconds`, or if that is 0, is inferred from the magnitude.
PetscErrorCode MfpTimestampParserSetNumericAxis(MfpTimestampParser *parser, const char *path, double typical,
                                                const char *unit, double default_seconds);

/// Declares that a file's times are a spreadsheet's serial day numbers.
PetscErrorCode MfpTimestampParserSetSerialDayAxis(MfpTimestampParser *parser, const char *path);

/// Both require a numeric axis. A converted `number` must be in range.
bool MfpTimestampParserIsInRange(const MfpTimestampParser *parser, double number);
MfpTimestamp MfpTimestampParserConvertNumber(MfpTimestampParser *parser, long double number);

/// Returns the instant of a row in a file without a time column.
static inline double MfpTimestampParserConvertRowIndex(const MfpTimestampParser *parser, int64_t row)
{
  return parser->axis.unit * (double)row - parser->axis.origin;
}

/// Parses a date or an elapsed time that is at `location`. `found` is false if `text` is neither.
PetscErrorCode MfpTimestampParserParseText(MfpTimestampParser *parser, MfpLocation location, const char *text,
                                           MfpTimestamp *timestamp, bool *found);

/// Sets the output pattern, overriding the one inferred from the input.
void MfpTimestampParserSetPattern(MfpTimestampParser *parser, const char *pattern);

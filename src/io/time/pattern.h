/// Times that follow a known pattern. The letters of a pattern are those of MfpTimeFormat.
#pragma once

#include "base/error.h"
#include "io/time/timestamp.h"

/// Converts data.time_format, which has the directives of strftime, to a pattern.
PetscErrorCode MfpPatternCompile(const char *time_format, MfpTimeFormat *format);

/// Returns true if all of `text` follows `pattern` and is a valid time.
bool MfpPatternParse(const char *pattern, const char *text, MfpParsedTime *parsed);

/// Returns the pattern, such as "%Y%m", under which the numbers values[k * stride] for k < `count` are dates,
/// or nullptr. NaN is skipped. With `is_weekly`, 202401 is a week and not a month.
const char *MfpPatternInferFromNumbers(const double *values, int64_t count, int64_t stride, bool is_weekly);

/// Writes a number for MfpPatternParse, where `pattern` is a result of MfpPatternInferFromNumbers.
const char *MfpPatternFormatNumber(const char *pattern, double value, char buffer[static 32]);

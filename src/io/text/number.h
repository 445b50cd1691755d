/// Locale-independent parsing of numbers.
#pragma once

#include <stdint.h>

/// The powers of ten that a double represents exactly.
enum { MFP_EXACT_POWER_COUNT = 23 };
extern const double mfp_powers_of_ten[MFP_EXACT_POWER_COUNT];

/// Parses a number such as -1.5e3 at the start of `text`, to within one unit in the last place. Returns its
/// end, or nullptr if there is no number or it overflows a double.
const char *MfpNumberScan(const char *text, double *value);

/// Parses a spreadsheet cell whose decimal separator is '.' or ','. Also accepts thousands separators, a
/// currency sign, a typographic minus, and (12) or 12- for -12. Returns the suffix, such as a unit, or
/// nullptr.
const char *MfpNumberScanCell(const char *text, char decimal_separator, long double *value);

/// Returns true if all of `text` is one plain number.
bool MfpNumberParse(const char *text, double *value);

/// Writes `value` with at least `width` digits, and returns the end of the text. It is faster than printf.
char *MfpNumberWriteInteger(char *text, int64_t value, int width);

/// Writes an integer in full, and any other number with 15 significant digits. Returns `buffer`.
const char *MfpNumberFormat(double value, char buffer[static 32]);

static inline bool MfpIsDigit(char c)
{
  return (unsigned)(c - '0') < 10;
}

#include "io/text/number.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  uint64_t digits; // the first 19 significant ones
  int exponent;    // the value is digits * 10^exponent
  bool negative;
} Decimal;

static inline const char *ScanDecimal(const char *p, Decimal *number)
{
  const uint64_t digit_limit = 1000000000000000000;
  uint64_t digits = 0;
  int exponent = 0;
  const bool negative = *p == '-';
  p += *p == '-' || *p == '+';
  if (!MfpIsDigit(p[0]) && !(p[0] == '.' && MfpIsDigit(p[1]))) return nullptr;
  for (; MfpIsDigit(*p); p++) {
    if (digits < digit_limit) digits = 10 * digits + (uint64_t)(*p - '0');
    else exponent++;
  }
  if (*p == '.')
    for (p++; MfpIsDigit(*p); p++)
      if (digits < digit_limit) digits = 10 * digits + (uint64_t)(*p - '0'), exponent--;
  if ((*p | 0x20) == 'e' || (*p | 0x20) == 'd') { // Fortran writes 1.5D+03
    const char *q = p + 1 + (p[1] == '-' || p[1] == '+');
    if (MfpIsDigit(*q) && ((*p | 0x20) == 'e' || q == p + 2)) {
      int power = 0;
      for (; MfpIsDigit(*q); q++)
        if (power < 100000) power = 10 * power + (*q - '0');
      exponent += p[1] == '-' ? -power : power;
      p = q;
    }
  }
  *number = (Decimal){digits, exponent, negative};
  return p;
}

const double mfp_powers_of_ten[MFP_EXACT_POWER_COUNT] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                         1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                         1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

static long double ConvertToLongDouble(Decimal number)
{
  const int size = number.exponent < 0 ? -number.exponent : number.exponent;
  const long double power = size < MFP_EXACT_POWER_COUNT ? mfp_powers_of_ten[size] : powl(10, size);
  const long double digits = number.negative ? -(long double)number.digits : (long double)number.digits;
  if (number.digits == 0) return digits;
  return number.exponent < 0 ? digits / power : digits * power;
}

const char *MfpNumberScan(const char *text, double *value)
{
  static const double sign[2] = {1, -1};
  Decimal number;
  const char *end = ScanDecimal(text, &number);
  if (!end) return nullptr;
  // Both operands are exact doubles here, so the one division rounds correctly.
  if (number.digits >> 53 == 0 && number.exponent <= 0 && number.exponent > -MFP_EXACT_POWER_COUNT) {
    *value = sign[number.negative] * (double)(int64_t)number.digits / mfp_powers_of_ten[-number.exponent];
    return end;
  }
  *value = (double)ConvertToLongDouble(number);
  return isfinite(*value) ? end : nullptr;
}

bool MfpNumberParse(const char *text, double *value)
{
  const char *end = MfpNumberScan(text, value);
  return end && !*end;
}

// Advances `text` past the first matching item of the nullptr-terminated `prefixes`.
static bool SkipPrefix(const char **text, const char *const *prefixes)
{
  for (; *prefixes; prefixes++)
    if (**text == **prefixes && !strncmp(*text, *prefixes, strlen(*prefixes))) {
      *text += strlen(*prefixes);
      return true;
    }
  return false;
}

static const char *const spaces[] = {" ", "\u00a0", "\u202f", "\u2009", nullptr};

// Skips a thousands separator that is followed by three digits (or two, in the Indian 12,34,567).
static bool SkipThousandsSeparator(const char **text, char decimal_separator)
{
  const char *p = *text;
  if (!SkipPrefix(&p, spaces) &&
      !SkipPrefix(&p, (const char *const[]){decimal_separator == '.' ? "," : ".", "'", "\u2019", nullptr}))
    return false;
  const size_t digits = strspn(p, "0123456789");
  if (digits != 3 && !(digits == 2 && decimal_separator == '.' && **text == ',' && p[2] == ',')) return false;
  *text = p;
  return true;
}

const char *MfpNumberScanCell(const char *text, char decimal_separator, long double *value)
{
  static const char *const minus[] = {"-", "\u2212", "\u2013", nullptr};
  static const char *const currencies[] = {"$", "\u20ac", "\u00a3", "\u00a5", "\u20b9", "R$", nullptr};
  const char *p = text;
  const bool bracketed = *p == '(';
  p += bracketed || *p == '+';
  bool negative = SkipPrefix(&p, minus);
  if (SkipPrefix(&p, currencies)) {
    SkipPrefix(&p, spaces);
    negative = negative || SkipPrefix(&p, minus);
  }
  if (!MfpIsDigit(*p) && *p != decimal_separator) return nullptr;

  char normalized[128];
  size_t length = 0;
  const bool may_group = *p != '0' && *p != decimal_separator && strspn(p, "0123456789") <= 3;
  do {
    while (MfpIsDigit(*p) && length < sizeof normalized / 2) normalized[length++] = *p++;
  } while (may_group && length < sizeof normalized / 2 && SkipThousandsSeparator(&p, decimal_separator));
  const size_t integer_length = length;
  if (*p == decimal_separator) normalized[length++] = '.';
  else if (*p == '.' || *p == ',') return nullptr;
  for (const char *q = p + (length - integer_length); *q && length < sizeof normalized - 1; q++)
    normalized[length++] = *q;
  normalized[length] = '\0';

  Decimal number;
  const char *end = ScanDecimal(normalized, &number);
  if (!end) return nullptr;
  p += (size_t)(end - normalized) - integer_length;
  if (bracketed && *p++ != ')') return nullptr;
  // trailing minus, as in accounting
  if (!negative && !bracketed && !strcmp(p, "-")) negative = true, p++;
  if (MfpIsDigit(*p) || *p == '.' || *p == ',') return nullptr;
  number.negative = negative || bracketed;
  *value = ConvertToLongDouble(number);
  SkipPrefix(&p, spaces);
  return isfinite((double)*value) ? p : nullptr;
}

char *MfpNumberWriteInteger(char *text, int64_t value, int width)
{
  uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
  int count = 1;
  if (value < 0) *text++ = '-';
  for (uint64_t rest = magnitude / 10; rest || count < width; rest /= 10) count++;
  for (int k = count - 1; k >= 0; k--, magnitude /= 10) text[k] = (char)('0' + magnitude % 10);
  text[count] = '\0';
  return text + count;
}

const char *MfpNumberFormat(double value, char buffer[static 32])
{
  if (fabs(value) < 1e18 && value == (double)(int64_t)value) MfpNumberWriteInteger(buffer, (int64_t)value, 1);
  else snprintf(buffer, 32, "%.15g", value);
  return buffer;
}

#include "io/text/csv_writer.h"

#include "io/text/number.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

void MfpCsvWriteText(FILE *file, const char *text, char terminator)
{
  double number;
  const size_t unquoted_length = strcspn(text, ",;\"\t\n\r");
  const bool is_quoted = text[unquoted_length];
  if (is_quoted) putc_unlocked('"', file);
  if (*text && strchr("=+-@\t\r", *text) && !MfpNumberParse(text, &number)) putc_unlocked('\'', file);
  fwrite_unlocked(text, 1, unquoted_length, file);
  for (const char *p = text + unquoted_length; *p; p++) {
    if (*p == '"') putc_unlocked('"', file);
    putc_unlocked(*p, file);
  }
  if (is_quoted) putc_unlocked('"', file);
  putc_unlocked(terminator, file);
}

// Numbers without an exponent are scaled to an integer, since printf's exact conversion dominates the time to
// write a large table.
void MfpCsvWriteReal(FILE *file, double value, int digit_count, char terminator)
{
  const double magnitude = fabs(value);
  if (digit_count > 15 || !(magnitude >= 1e-4 && magnitude < mfp_powers_of_ten[digit_count])) {
    if (value == 0) putc_unlocked('0', file);
    else if (!isnan(value)) fprintf(file, "%.*g", digit_count, value);
    putc_unlocked(terminator, file);
    return;
  }
  int decimal_count = digit_count + 3;
  while (magnitude * mfp_powers_of_ten[decimal_count] >= mfp_powers_of_ten[digit_count]) decimal_count--;
  uint64_t digits = (uint64_t)llrint(magnitude * mfp_powers_of_ten[decimal_count]);
  while (decimal_count > 0 && digits % 10 == 0) digits /= 10, decimal_count--;

  char buffer[32], *start = buffer + sizeof buffer;
  *--start = terminator;
  for (int position = -decimal_count; digits || position <= 0; position++, digits /= 10) {
    if (position == 0 && decimal_count) *--start = '.';
    *--start = (char)('0' + digits % 10);
  }
  if (value < 0) *--start = '-';
  fwrite_unlocked(start, 1, (size_t)(buffer + sizeof buffer - start), file);
}

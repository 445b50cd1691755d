/// Writes the cells of a CSV file. Each call ends its cell with `terminator`, which is ',' or '\n'.
#pragma once

#include <stdio.h>

/// Quotes `text` if necessary. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
void MfpCsvWriteText(FILE *file, const char *text, char terminator);

/// Writes `value` in the style of %g with `digit_count` significant digits. NaN is an empty cell.
void MfpCsvWriteReal(FILE *file, double value, int digit_count, char terminator);

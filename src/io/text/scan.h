/// The two hot loops of text parsing: finding delimiters and parsing plain decimals. Both are vectorized, and
/// read up to MFP_SCAN_PADDING bytes past the end of their text.
#pragma once

#include "backend/cpu/simd.h"

enum { MFP_SCAN_PADDING = 64 };

/// Returns the number of occurrences of `c` in text [length].
MFP_SIMD_DECLARE(int, MfpScanCount, const char *text, int length, char c);

/// Splits text [length] at each delimiter and newline, and returns the cell count. Cell k is text[offsets[k]]
/// up to, but not including, text[offsets[k + 1] - 1]. `offsets` needs a capacity of length +
/// MFP_SCAN_PADDING.
MFP_SIMD_DECLARE(int, MfpScanCells, const char *text, int length, char delimiter, int *offsets);

/// Sets values [count] to MfpNumberParse's result for each cell of the form -12.345 with at most 15 digits
/// and points, and to NaN for any other cell. Returns true if there is such another cell.
MFP_SIMD_DECLARE(bool, MfpScanNumbers, const char *text, const int *offsets, int count, double *values);

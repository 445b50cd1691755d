/// Matrix products with bfloat16 factors and single-precision accumulation. A 32-bit word holds the entries
/// of two successive rows of B. Processors with AVX512-BF16 multiply words in one instruction; others emulate
/// it, which gives the same result up to rounding but is slower than float32.
#pragma once

#include <stdint.h>

#include "backend/cpu/product.h"
#include "backend/cpu/simd.h"

/// Packs B [k][n], stored as [n][k] if `transposed`, into words [(k + 1) / 2 * MfpGetPaddedWidth(n)].
MFP_SIMD_DECLARE(void, MfpPackBfloat16, int k, int n, const MfpReal *b, int b_stride, bool transposed,
                 uint32_t *words);

/// As MfpMultiplyMatrices, for n a multiple of MFP_PADDING. With `in_panels`, b holds words from
/// MfpPackBfloat16.
MFP_SIMD_DECLARE(void, MfpMultiplyMatricesBfloat16, MfpProductShape shape, const MfpReal *a, const void *b,
                 MfpReal *c);

/// Linear combinations of rows of doubles, and products that are too sparse or small for
/// MfpMultiplyMatricesDouble.
#pragma once

#include <stdint.h>

#include "backend/cpu/product.h"
#include "backend/cpu/simd.h"

/// Sets sum [length] to the combination of rows [count][length] with factors [count]. It may alias a row.
MFP_SIMD_DECLARE(void, MfpCombineRows, int64_t length, int count, const double *factors,
                 const double *const *rows, double *sum);

/// Returns whether A [m][k] has more than `limit` nonzero entries.
MFP_SIMD_DECLARE(bool, MfpExceedsNonzeroCount, const MfpProductShape *shape, const double *a, int64_t limit);

/// C += scale A B, skipping the zeros of A. Only the sizes and strides of `shape` are used.
MFP_SIMD_DECLARE(void, MfpAddSparseProduct, const MfpProductShape *shape, double scale, const double *a,
                 const double *b, double *c);

/// C [m][n] += A [m][n] diag(diagonal), where `a_step` and `c_step` are the column strides of A and C.
MFP_SIMD_DECLARE(void, MfpAddDiagonalProduct, const MfpProductShape *shape, int64_t a_step, int64_t c_step,
                 const double *a, const double *diagonal, double *c);

/// Vectorised kernels of the products of affine maps.
#pragma once

#include "backend/cpu/simd.h"
#include "tasks/control/riccati/affine.h"

/// sum = previous + scale (the local part of a) b, at every local point. `previous` may be the zero map, have
/// no dense part, or alias `sum`.
MFP_SIMD_DECLARE(void, MfpAddLocalProduct, double scale, const MfpAffine *a, const MfpAffine *b,
                 const MfpAffine *previous, const MfpAffine *sum);

typedef struct {
  double value;
  int row, column;
} MfpSparseEntry;

/// Lists the nonzero entries of B [k][n] by rows, and returns their count; -1 if it exceeds `capacity`.
/// `entries` has `capacity` + 1 elements.
MFP_SIMD_DECLARE(int64_t, MfpListNonzeros, const MfpProductShape *shape, const double *b, int64_t capacity,
                 MfpSparseEntry *entries);

constexpr int MFP_SPARSE_TILE_ROWS = 8;

/// C += scale A B, where B has the nonzero `entries`. `work` has (k + n) MFP_SPARSE_TILE_ROWS elements.
MFP_SIMD_DECLARE(void, MfpAddRightSparseProduct, const MfpProductShape *shape, double scale, const double *a,
                 int64_t entry_count, const MfpSparseEntry *entries, double *work, double *c);

#include "tasks/control/riccati/kernels.h"

#include <string.h>

/// The sizes are arguments, so that constant ones specialise the loops.
[[gnu::always_inline]] static inline void
AddLocalProduct(double scale, const MfpAffine *a, const MfpAffine *b, const MfpAffine *previous,
                const MfpAffine *sum, int row_count, int column_count, int64_t b_width, int64_t sum_width)
{
  const int64_t point_count = a->points->local_range.count, a_width = MfpAffineGetWidth(*a);
  const bool is_new = previous->entries != sum->entries;

  for (int64_t point = 0, row = 0; point < point_count; point++)
    for (; row < (point + 1) * row_count; row++) {
      const double *factors = a->entries + row * a_width, *restrict source =
                                                              b->entries + point * column_count * b_width;
      double *restrict target = sum->entries + row * sum_width;
      int k = 0;
      if (is_new) {
        int64_t filled_count = b_width;
        if (previous->entries) {
          filled_count = MfpAffineGetWidth(*previous);
          memcpy(target, previous->entries + row * filled_count, filled_count * sizeof *target);
        } else {
          const double factor = scale * factors[k++];
#pragma omp simd
          for (int64_t j = 0; j < b_width; j++) target[j] = factor * source[j];
        }
        if (filled_count < sum_width)
          memset(target + filled_count, 0, (sum_width - filled_count) * sizeof *target);
      }
      for (; k < column_count; k++) {
        const double factor = scale * factors[k];
        if (factor == 0) continue;
#pragma omp simd
        for (int64_t j = 0; j < b_width; j++) target[j] += factor * source[k * b_width + j];
      }
    }
}

void MFP_VARIANT(MfpAddLocalProduct)(double scale, const MfpAffine *a, const MfpAffine *b,
                                     const MfpAffine *previous, const MfpAffine *sum)
{
  const int64_t b_width = MfpAffineGetWidth(*b), sum_width = MfpAffineGetWidth(*sum);
  const bool is_scalar = a->row_count == 1 && a->column_count == 1;

  if (is_scalar && b_width == 1 && sum_width == 1) AddLocalProduct(scale, a, b, previous, sum, 1, 1, 1, 1);
  else if (is_scalar && b_width == 2 && sum_width == 2)
    AddLocalProduct(scale, a, b, previous, sum, 1, 1, 2, 2);
  else AddLocalProduct(scale, a, b, previous, sum, a->row_count, a->column_count, b_width, sum_width);
}

int64_t MFP_VARIANT(MfpListNonzeros)(const MfpProductShape *shape, const double *b, int64_t capacity,
                                     MfpSparseEntry *entries)
{
  const int column_count = shape->n;
  int64_t count = 0;

  for (int row = 0; row < shape->k; row++, b += shape->b_stride) {
    for (int column = 0; column < column_count; column++) {
      entries[count] = (MfpSparseEntry){.value = b[column], .row = row, .column = column};
      count += b[column] != 0;
      if (count > capacity) return -1;
    }
  }
  return count;
}

/// The tiles of A and C are transposed, so that each entry of B updates contiguous elements.
void MFP_VARIANT(MfpAddRightSparseProduct)(const MfpProductShape *shape, double scale, const double *a,
                                           int64_t entry_count, const MfpSparseEntry *entries, double *work,
                                           double *c)
{
  constexpr int tile_rows = MFP_SPARSE_TILE_ROWS;
  const MfpProductShape s = *shape;
  double (*a_tile)[tile_rows] = (double (*)[tile_rows])work, (*c_tile)[tile_rows] = a_tile + s.k;

  for (int64_t first = 0; first < s.m; first += tile_rows) {
    const int row_count = (int)PetscMin(tile_rows, s.m - first);
    const double *a_rows[tile_rows];
    for (int i = 0; i < tile_rows; i++) a_rows[i] = a + (first + PetscMin(i, row_count - 1)) * s.a_stride;
    for (int l = 0; l < s.k; l++)
      for (int i = 0; i < tile_rows; i++) a_tile[l][i] = a_rows[i][l];
    memset(c_tile, 0, s.n * sizeof *c_tile);
    for (const MfpSparseEntry *entry = entries; entry < entries + entry_count; entry++) {
      const MfpSparseEntry term = *entry;
#pragma omp simd
      for (int i = 0; i < tile_rows; i++) c_tile[term.column][i] += term.value * a_tile[term.row][i];
    }
    for (int i = 0; i < row_count; i++) {
      double *restrict target = c + (first + i) * s.c_stride;
#pragma omp simd
      for (int j = 0; j < s.n; j++) target[j] += scale * c_tile[j][i];
    }
  }
}

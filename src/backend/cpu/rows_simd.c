#include "backend/cpu/rows.h"

#include "backend/cpu/lanes.h"

/// The widest register of the instruction set, at any address.
typedef double DoubleVector
    __attribute__((vector_size(MFP_VECTOR_BYTES), aligned(sizeof(double)), may_alias));

enum { LANE_COUNT = sizeof(DoubleVector) / sizeof(double), UNROLL_COUNT = 4, MAX_TERM_COUNT = 32 };

static inline void SumVectors(int vector_count, int64_t first, int count, const double *factors,
                              const double *const *rows, DoubleVector *sum)
{
  DoubleVector total[UNROLL_COUNT] = {0};

  for (int k = 0; k < count; k++)
    for (int v = 0; v < vector_count; v++)
      total[v] += factors[k] * ((const DoubleVector *)(rows[k] + first))[v];
  for (int v = 0; v < vector_count; v++) sum[v] = total[v];
}

/// The last vector overlaps the previous ones, so it is computed before `sum` overwrites a row that it
/// aliases.
static inline __attribute__((always_inline)) void
CombineRows(int64_t length, int count, const double *factors, const double *const *rows, double *sum)
{
  DoubleVector last;
  int64_t j = 0;

  if (length < LANE_COUNT) {
    for (; j < length; j++) {
      double total = 0;
      for (int k = 0; k < count; k++) total += factors[k] * rows[k][j];
      sum[j] = total;
    }
    return;
  }
  SumVectors(1, length - LANE_COUNT, count, factors, rows, &last);
  for (; j + UNROLL_COUNT * LANE_COUNT <= length; j += UNROLL_COUNT * LANE_COUNT)
    SumVectors(UNROLL_COUNT, j, count, factors, rows, (DoubleVector *)(sum + j));
  for (; j + LANE_COUNT < length; j += LANE_COUNT)
    SumVectors(1, j, count, factors, rows, (DoubleVector *)(sum + j));
  *(DoubleVector *)(sum + length - LANE_COUNT) = last;
}

void MFP_VARIANT(MfpCombineRows)(int64_t length, int count, const double *factors, const double *const *rows,
                                 double *sum)
{
  CombineRows(length, count, factors, rows, sum);
}

bool MFP_VARIANT(MfpExceedsNonzeroCount)(const MfpProductShape *shape, const double *a, int64_t limit)
{
  for (int64_t i = 0; i < shape->m && limit >= 0; i++, a += shape->a_stride)
    for (int l = 0; l < shape->k; l++) limit -= a[l] != 0;
  return limit < 0;
}

void MFP_VARIANT(MfpAddSparseProduct)(const MfpProductShape *shape, double scale, const double *a,
                                      const double *b, double *c)
{
  double factors[MAX_TERM_COUNT];
  const double *rows[MAX_TERM_COUNT];

  factors[0] = 1;
  for (int64_t i = 0; i < shape->m; i++, a += shape->a_stride, c += shape->c_stride)
    for (int64_t l = 0; l < shape->k;) {
      int count = 1;
      rows[0] = c;
      for (; l < shape->k && count < MAX_TERM_COUNT; l++)
        if (a[l] != 0) factors[count] = scale * a[l], rows[count++] = b + l * shape->b_stride;
      if (count > 1) CombineRows(shape->n, count, factors, rows, c);
    }
}

void MFP_VARIANT(MfpAddDiagonalProduct)(const MfpProductShape *shape, int64_t a_step, int64_t c_step,
                                        const double *a, const double *diagonal, double *c)
{
  const MfpProductShape s = *shape;

  for (int64_t i = 0; i < s.m; i++, a += s.a_stride, c += s.c_stride)
    if (a_step == 1 && c_step == 1)
#pragma omp simd
      for (int64_t j = 0; j < s.n; j++) c[j] += a[j] * diagonal[j];
    else
      for (int64_t j = 0; j < s.n; j++) c[j * c_step] += a[j * a_step] * diagonal[j];
}

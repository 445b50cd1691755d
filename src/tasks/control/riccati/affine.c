#include "tasks/control/riccati/affine.h"

#include <cblas.h>
#include <math.h>

#include "backend/cpu/rows.h"
#include "tasks/control/riccati/kernels.h"

/// Smaller products do not amortise LIBXSMM's initialisation and kernel generation.
enum { MIN_DENSE_MULTIPLICATIONS = 1 << 12, TILE_ROWS = 8 };

/// Local parts with more columns are multiplied as matrices; smaller factors are not searched for zeros.
enum { MAX_SMALL_COLUMN_COUNT = 8, MIN_SPARSE_SIZE = 64 };

PetscErrorCode MfpAffineAllocate(MfpPool pool, MfpAffine *map)
{
  PetscFunctionBegin;
  PetscCall(MfpPointsGetWorkArray(pool, map->points, MfpAffineGetLength(*map), &map->entries));
  PetscCall(PetscArrayzero(map->entries, MfpAffineGetLength(*map)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Ensures that `sum` can hold a term of the given shape. InitialisePoint must fill newly allocated entries.
static PetscErrorCode ReserveEntries(MfpPool pool, MfpAffine shape, MfpAffine *sum)
{
  PetscFunctionBegin;
  if (sum->entries && (sum->dense || !shape.dense)) PetscFunctionReturn(PETSC_SUCCESS);
  shape.dense |= sum->dense;
  *sum = shape;
  PetscCall(MfpPointsGetWorkArray(pool, sum->points, MfpAffineGetLength(*sum), &sum->entries));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Copies one point's rows into the new entries, immediately before their use so that they stay in cache.
static inline void InitialisePoint(MfpAffine previous, MfpAffine sum, int64_t point)
{
  if (previous.entries == sum.entries) return;
  memset(MfpAffineGetRow(sum, point, 0), 0, sum.row_count * MfpAffineGetWidth(sum) * sizeof(double));
  for (int row = 0; previous.entries && row < sum.row_count; row++)
    memcpy(MfpAffineGetRow(sum, point, row), MfpAffineGetRow(previous, point, row),
           MfpAffineGetWidth(previous) * sizeof(double));
}

PetscErrorCode MfpAffineAdd(MfpPool pool, double scale, MfpAffine a, MfpAffine *sum)
{
  const MfpAffine previous = *sum;

  PetscFunctionBegin;
  if (!a.entries || scale == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(ReserveEntries(pool, a, sum));
  if (a.dense == sum->dense && (!previous.entries || previous.entries == sum->entries)) {
    MFP_SIMD(MfpCombineRows)
    (MfpAffineGetLength(a), previous.entries ? 2 : 1, (double[]){scale, 1},
     (const double *[]){a.entries, previous.entries}, sum->entries);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  for (int64_t point = 0; point < a.points->local_range.count; point++) {
    InitialisePoint(previous, *sum, point);
    for (int row = 0; row < a.row_count; row++)
      cblas_daxpy((int)MfpAffineGetWidth(a), scale, MfpAffineGetRow(a, point, row), 1,
                  MfpAffineGetRow(*sum, point, row), 1);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsSparse(MfpProductShape shape, const double *a)
{
  return !MFP_SIMD(MfpExceedsNonzeroCount)(&shape, a, (int64_t)shape.m * (shape.k / 10 + 2));
}

PetscErrorCode MfpAddMatrixProduct(MfpPool pool, const MfpPoints *points, double scale, MfpProductShape shape,
                                   const double *a, const double *b, double *c)
{
  MfpPool scratch = nullptr;
  double *scaled;

  PetscFunctionBegin;
  if (shape.k <= 2 || (int64_t)shape.m * shape.n * shape.k < MIN_DENSE_MULTIPLICATIONS ||
      IsSparse(shape, a)) {
    MFP_SIMD(MfpAddSparseProduct)(&shape, scale, a, b, c);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  if (scale != 1) {
    PetscCall(MfpPoolCreate(pool, &scratch));
    PetscCall(MfpPointsGetWorkArray(scratch, points, (int64_t)shape.m * shape.k, &scaled));
    for (int64_t i = 0; i < shape.m; i++, a += shape.a_stride)
      MFP_SIMD(MfpCombineRows)(shape.k, 1, &scale, &a, scaled + i * shape.k);
    a = scaled;
    shape.a_stride = shape.k;
  }
  shape.accumulate = true;
  MfpMultiplyMatricesDouble(shape, a, b, c);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// C += scale A B, skipping the zeros of B too if it is sparse, as the coefficients of a network are.
static PetscErrorCode AddProductOfDenseParts(MfpPool scratch, const MfpPoints *points, double scale,
                                             MfpProductShape shape, const double *a, const double *b,
                                             double *c)
{
  const int64_t capacity = (int64_t)shape.k * shape.n / 4;
  double *storage, *work;

  PetscFunctionBegin;
  if (shape.m >= MFP_SPARSE_TILE_ROWS && shape.k >= MIN_SPARSE_SIZE && shape.n >= MIN_SPARSE_SIZE &&
      !IsSparse(shape, a)) {
    PetscCall(MfpPointsGetWorkArray(
        scratch, points, (capacity + 1) * (int64_t)(sizeof(MfpSparseEntry) / sizeof(double)), &storage));
    MfpSparseEntry *entries = (MfpSparseEntry *)storage;
    const int64_t entry_count = MFP_SIMD(MfpListNonzeros)(&shape, b, capacity, entries);
    if (entry_count >= 0) {
      PetscCall(
          MfpPointsGetWorkArray(scratch, points, (int64_t)(shape.k + shape.n) * MFP_SPARSE_TILE_ROWS, &work));
      MFP_SIMD(MfpAddRightSparseProduct)(&shape, scale, a, entry_count, entries, work, c);
      PetscFunctionReturn(PETSC_SUCCESS);
    }
  }
  PetscCall(MfpAddMatrixProduct(scratch, points, scale, shape, a, b, c));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the products of a's dense part with all parts of b.
static PetscErrorCode AddDenseProduct(MfpPool pool, double scale, MfpAffine a, MfpAffine b, MfpAffine sum)
{
  const int point_count = a.points->count, b_width = (int)MfpAffineGetWidth(b);
  MfpProductShape shape = {(int)a.points->local_range.count * a.row_count,
                           b_width - b.column_count,
                           point_count * a.column_count,
                           (int)MfpAffineGetWidth(a),
                           b_width,
                           (int)MfpAffineGetWidth(sum)};
  const double *gathered, *dense = a.entries + a.column_count + 1;
  MfpPool scratch;
  double *diagonal;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpPointsGather(scratch, a.points, (int64_t)b.row_count * b_width, b.entries, &gathered));
  if (shape.n > 1)
    PetscCall(AddProductOfDenseParts(scratch, a.points, scale, shape, dense, gathered + b.column_count,
                                     sum.entries + b.column_count));
  else if (cblas_dasum(shape.k, gathered + b.column_count, b_width) != 0)
    cblas_dgemv(CblasRowMajor, CblasNoTrans, shape.m, shape.k, scale, dense, shape.a_stride,
                gathered + b.column_count, b_width, 1, sum.entries + b.column_count, shape.c_stride);

  shape.n = point_count;
  PetscCall(MfpPointsGetWorkArray(scratch, a.points, point_count, &diagonal));
  for (int k = 0; k < a.column_count; k++)
    for (int column = 0; column < b.column_count; column++) {
      bool has_nonzero = false;
      for (int64_t point = 0; point < point_count; point++)
        has_nonzero |=
            (diagonal[point] = scale * gathered[(point * b.row_count + k) * b_width + column]) != 0;
      if (has_nonzero) MFP_SIMD(MfpAddDiagonalProduct)
      (&shape, a.column_count, b.column_count, dense + k, diagonal,
       sum.entries + b.column_count + 1 + column);
    }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAffineAddProduct(MfpPool pool, double scale, MfpAffine a, MfpAffine b, MfpAffine *sum)
{
  const MfpAffine previous = *sum;

  PetscFunctionBegin;
  if (!a.entries || !b.entries || scale == 0) PetscFunctionReturn(PETSC_SUCCESS);
  const bool is_dense = (a.dense || b.dense) && b.column_count > 0;
  PetscCall(ReserveEntries(pool, (MfpAffine){a.points, a.row_count, b.column_count, is_dense}, sum));
  if (a.column_count <= MAX_SMALL_COLUMN_COUNT) {
    MFP_SIMD(MfpAddLocalProduct)(scale, &a, &b, &previous, sum);
  } else {
    const int width = (int)MfpAffineGetWidth(b);
    const MfpProductShape local = {
        a.row_count, width, a.column_count, (int)MfpAffineGetWidth(a), width, (int)MfpAffineGetWidth(*sum)};
    for (int64_t point = 0; point < a.points->local_range.count; point++) {
      InitialisePoint(previous, *sum, point);
      PetscCall(MfpAddMatrixProduct(pool, a.points, scale, local, MfpAffineGetRow(a, point, 0),
                                    MfpAffineGetRow(b, point, 0), MfpAffineGetRow(*sum, point, 0)));
    }
  }
  if (a.dense) PetscCall(AddDenseProduct(pool, scale, a, b, *sum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAffineGetConstantPart(MfpPool pool, MfpAffine map, MfpAffine *constant)
{
  PetscFunctionBegin;
  *constant = (MfpAffine){map.points, map.row_count};
  if (!map.entries) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAffineAllocate(pool, constant));
  for (int64_t k = 0; k < MfpAffineGetLength(*constant); k++)
    constant->entries[k] = map.entries[k * MfpAffineGetWidth(map) + map.column_count];
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAffineGetLocalPart(MfpPool pool, MfpAffine map, MfpAffine *local)
{
  PetscFunctionBegin;
  *local = (MfpAffine){map.points, map.row_count, map.column_count};
  if (!map.entries || !map.column_count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAffineAllocate(pool, local));
  for (int64_t row = 0; row < map.points->local_range.count * map.row_count; row++)
    memcpy(local->entries + row * MfpAffineGetWidth(*local), map.entries + row * MfpAffineGetWidth(map),
           map.column_count * sizeof(double));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAffineCreateIdentity(MfpPool pool, const MfpPoints *points, int size, MfpAffine *identity)
{
  PetscFunctionBegin;
  *identity = (MfpAffine){points, size, size};
  PetscCall(MfpAffineAllocate(pool, identity));
  for (int64_t point = 0; point < points->local_range.count; point++)
    for (int k = 0; k < size; k++) MfpAffineGetRow(*identity, point, k)[k] = 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAffineAddImage(MfpPool pool, double scale, MfpAffine map, MfpAffine vector, MfpAffine *sum)
{
  MfpAffine constant;

  PetscFunctionBegin;
  PetscCall(MfpAffineGetConstantPart(pool, map, &constant));
  PetscCall(MfpAffineAdd(pool, scale, constant, sum));
  PetscCall(MfpAffineAddProduct(pool, scale, map, vector, sum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpAffineIntegrateProduct(MfpAffine a, MfpAffine b)
{
  double integral = 0;

  for (int64_t point = 0; a.entries && b.entries && point < a.points->local_range.count; point++)
    for (int row = 0; row < a.row_count; row++)
      integral += a.points->weight[a.points->local_range.first + point] *
                  MfpAffineGetConstant(a, point, row) * MfpAffineGetConstant(b, point, row);
  return integral;
}

double MfpAffineIntegrateConstant(MfpAffine a)
{
  double integral = 0;

  for (int64_t point = 0; a.entries && point < a.points->local_range.count; point++)
    integral += a.points->weight[a.points->local_range.first + point] * MfpAffineGetConstant(a, point, 0);
  return integral;
}

PetscErrorCode MfpAffineTranspose(MfpPool pool, MfpAffine a, MfpAffine *transposed)
{
  const MfpPoints *points = a.points;
  const double *gathered = nullptr;

  PetscFunctionBegin;
  *transposed = (MfpAffine){points, a.column_count, a.row_count, a.dense};
  if (!a.entries) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPointsGetWorkArray(pool, points, MfpAffineGetLength(*transposed), &transposed->entries));
  const int64_t width = MfpAffineGetWidth(a), stride = MfpAffineGetWidth(*transposed),
                row_count = points->local_range.count * a.column_count;
  if (a.dense) PetscCall(MfpPointsGather(pool, points, a.row_count * width, a.entries, &gathered));
  // a tile of rows reads whole cache lines
  for (int64_t first = 0; first < row_count; first += TILE_ROWS) {
    const int count = (int)PetscMin(TILE_ROWS, row_count - first);
    double *out = transposed->entries + first * stride, factors[TILE_ROWS];
    for (int i = 0; i < count; i++) {
      const int64_t point = (first + i) / a.column_count;
      for (int k = 0; k < a.row_count; k++)
        out[i * stride + k] = MfpAffineGetRow(a, point, k)[(first + i) % a.column_count];
      out[i * stride + a.row_count] = 0;
      factors[i] = 1 / points->weight[points->local_range.first + point];
    }
    const int64_t offset = a.column_count + 1 + points->local_range.first * a.column_count + first;
    for (int64_t j = 0; gathered && j < points->count; j++)
      for (int64_t k = j * a.row_count; k < (j + 1) * a.row_count; k++)
        for (int i = 0; i < count; i++)
          out[i * stride + a.row_count + 1 + k] =
              points->weight[j] * factors[i] * gathered[k * width + offset + i];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns max(size, |value|). Unlike fmax it propagates a NaN, as infinity.
static double MaxMagnitude(double size, double value)
{
  return fabs(value) <= size ? size : isnan(value) ? INFINITY : fabs(value);
}

PetscErrorCode MfpAffineComputeNorms(MfpAffine a, double *linear_norm, double *constant_norm)
{
  double norms[2] = {0, 0};

  PetscFunctionBegin;
  for (int64_t row = 0; a.entries && row < a.points->local_range.count * a.row_count; row++) {
    const double *entry = a.entries + row * MfpAffineGetWidth(a);
    double integral = 0;
    for (int k = 0; k < a.column_count; k++) norms[0] = MaxMagnitude(norms[0], entry[k]);
    if (a.dense) integral = cblas_dasum(a.points->count * a.column_count, entry + a.column_count + 1, 1);
    norms[0] = MaxMagnitude(norms[0], integral);
    norms[1] = MaxMagnitude(norms[1], entry[a.column_count]);
  }
  if (a.entries) PetscCall(MfpAllreduceMax(a.points->comm, 2, norms));
  *linear_norm = norms[0];
  *constant_norm = norms[1];
  PetscFunctionReturn(PETSC_SUCCESS);
}

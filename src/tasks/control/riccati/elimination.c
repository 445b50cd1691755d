/// The local parts are solved point by point, and the dense part by block Gauss-Jordan elimination. Each rank
/// stores its own rows, and nearly all the work is matrix products.
#include "tasks/control/riccati/elimination.h"

#include <cblas.h>
#include <petscblaslapack.h>

#include "backend/cpu/rows.h"
#include "base/phase.h"
#include "base/progress.h"

/// Up to MAX_SMALL_SIZE, LAPACK's overhead exceeds the work. From MIN_SLOW_SIZE on, one solve shows progress.
enum { BLOCK_ROWS = 48, MAX_SMALL_SIZE = 16, MIN_SLOW_SIZE = 1024 };

/// Gauss-Jordan elimination without pivoting, in place. Returns whether all pivots are positive.
static bool InvertSmallDefinite(int size, double *matrix, double *inverse, int64_t stride)
{
  for (int64_t k = 0; k < size; k++) {
    double *pivot_row = matrix + k * size;
    if (!(pivot_row[k] > 0)) return false;
    const double reciprocal = 1 / pivot_row[k];
    pivot_row[k] = 1;
    for (int j = 0; j < size; j++) pivot_row[j] *= reciprocal;
    for (double *row = matrix; row < matrix + (int64_t)size * size; row += size) {
      if (row == pivot_row) continue;
      const double factor = row[k];
      row[k] = 0;
      for (int j = 0; j < size; j++) row[j] -= factor * pivot_row[j];
    }
  }
  for (int64_t k = 0; k < size; k++) memcpy(inverse + k * stride, matrix + k * size, size * sizeof *inverse);
  return true;
}

/// Writes the inverse of `matrix`, which is destroyed, to `inverse` [size][size], which is zero on entry and
/// has row stride `stride`. Clears `is_regular` if the matrix is singular, or must be and is not positive
/// `definite`. Cholesky is used only for that test: solving with one triangle would amplify the rounding
/// asymmetry in every step, at the growth rate of the uncontrolled system.
static PetscErrorCode InvertMatrix(MfpPool pool, bool definite, PetscBLASInt size, double *matrix,
                                   double *inverse, PetscBLASInt stride, bool *is_regular)
{
  PetscBLASInt indefinite = 0, singular, *pivots;
  double *copy;

  PetscFunctionBegin;
  if (size <= MAX_SMALL_SIZE && definite) {
    *is_regular &= InvertSmallDefinite(size, matrix, inverse, stride);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  if (definite) {
    PetscCall(MfpAllocate(pool, (int64_t)size * size, &copy));
    PetscCall(PetscArraycpy(copy, matrix, (int64_t)size * size));
    LAPACKpotrf_("L", &size, copy, &size, &indefinite);
  }
  PetscCall(MfpAllocate(pool, size, &pivots));
  LAPACKgetrf_(&size, &size, matrix, &size, pivots, &singular);
  if (indefinite || singular) *is_regular = false;
  for (int64_t k = 0; k < size; k++) inverse[k * stride + k] = 1;
  if (*is_regular) LAPACKgetrs_("N", &size, &size, matrix, &size, pivots, inverse, &stride, &singular);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void CopyRows(int64_t count, int64_t length, const double *from, int64_t from_stride, double *to,
                     int64_t to_stride)
{
  for (int64_t row = 0; row < count; row++)
    memcpy(to + row * to_stride, from + row * from_stride, length * sizeof *to);
}

static PetscErrorCode InvertLocal(MfpPool pool, MfpAffine a, bool definite, MfpAffine *inverse, bool *solved)
{
  const int size = a.row_count;
  double *matrix = nullptr;
  bool is_regular = true;

  PetscFunctionBegin;
  *inverse = (MfpAffine){a.points, size, size};
  PetscCall(MfpAffineAllocate(pool, inverse));
  if (size > 1) PetscCall(MfpAllocate(pool, size * size, &matrix));
  for (int64_t point = 0; point < a.points->local_range.count && is_regular; point++) {
    const double *source = MfpAffineGetRow(a, point, 0);
    double *rows = MfpAffineGetRow(*inverse, point, 0);
    if (size > 1) {
      CopyRows(size, size, source, MfpAffineGetWidth(a), matrix, size);
      PetscCall(InvertMatrix(pool, definite, size, matrix, rows, size + 1, &is_regular));
    } else {
      is_regular = definite ? *source > 0 : *source != 0;
      *rows = 1 / *source;
    }
  }
  double failed = !is_regular;
  PetscCall(MfpAllreduceMax(a.points->comm, 1, &failed));
  *solved = failed == 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// W [A | right-hand sides], where the quadrature weights W make the matrix of a symmetric map symmetric.
typedef struct {
  MfpPool pool;
  const MfpPoints *points;
  bool symmetric, is_regular;
  int size, width;
  MfpRange local_rows;
  double *rows;  ///< [local rows][width]
  double *block; ///< [BLOCK_ROWS][width] The rows that are being eliminated.
  int *unknowns; ///< [size] The unknown of each column.
} AugmentedSystem;

/// Applies partial pivoting among the columns, since each rank stores complete rows.
static PetscErrorCode PivotColumns(MfpPool scratch, AugmentedSystem *system, int first, PetscBLASInt count)
{
  PetscBLASInt remaining_count = system->size - first, singular, pivots[BLOCK_ROWS];
  const int width = system->width;
  double *panel;

  PetscFunctionBegin;
  PetscCall(MfpPointsGetWorkArray(scratch, system->points, (int64_t)BLOCK_ROWS * system->size, &panel));
  CopyRows(count, remaining_count, system->block + first, width, panel, remaining_count);
  LAPACKgetrf_(&remaining_count, &count, panel, &remaining_count, pivots, &singular);
  for (int k = first; k < first + count; k++) {
    const int other = first + pivots[k - first] - 1, unknown = system->unknowns[k];
    if (other == k) continue;
    cblas_dswap(count, system->block + k, width, system->block + other, width);
    cblas_dswap((int)system->local_rows.count, system->rows + k, width, system->rows + other, width);
    system->unknowns[k] = system->unknowns[other];
    system->unknowns[other] = unknown;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// With D the block's diagonal part, subtracts (the row's entries in D's columns) / D times the block from
/// each row. The block's own rows are first set to [-I | 0], so the same update divides them by D.
static PetscErrorCode EliminateBlock(MfpPool scratch, AugmentedSystem *system, int owner, int first,
                                     int count)
{
  const int width = system->width, row_count = (int)system->local_rows.count, end = first + count;
  const int64_t local_index = first - system->local_rows.first;
  double *diagonal, *inverse, *factors;

  PetscFunctionBegin;
  const bool is_owner = local_index >= 0 && local_index < row_count;
  if (is_owner)
    PetscCall(PetscArraycpy(system->block, system->rows + local_index * width, (int64_t)count * width));
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  PetscCallMPI(MPI_Bcast(system->block, count * width, MPI_DOUBLE, owner, system->points->comm));
  MfpPhaseEnd();
  if (!system->symmetric && end < system->size) PetscCall(PivotColumns(scratch, system, first, count));
  if (is_owner) PetscCall(PetscArrayzero(system->rows + local_index * width, (int64_t)count * width));
  for (int k = 0; is_owner && k < count; k++) system->rows[(local_index + k) * width + first + k] = -1;

  PetscCall(MfpPointsGetWorkArray(scratch, system->points, (int64_t)count * count, &diagonal));
  PetscCall(MfpAllocate(scratch, count * count, &inverse));
  PetscCall(MfpAllocate(scratch, (int64_t)row_count * count, &factors));
  CopyRows(count, count, system->block + first, width, diagonal, count);
  PetscCall(InvertMatrix(scratch, system->symmetric, count, diagonal, inverse, count, &system->is_regular));
  cblas_dscal(count * count, -1, inverse, 1);
  PetscCall(MfpAddMatrixProduct(scratch, system->points, 1,
                                (MfpProductShape){row_count, count, count, width, count, count},
                                system->rows + first, inverse, factors));
  PetscCall(MfpAddMatrixProduct(scratch, system->points, 1,
                                (MfpProductShape){row_count, width - end, count, count, width, width},
                                factors, system->block + end, system->rows + end));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EliminateAllBlocks(AugmentedSystem *system)
{
  const int rows_per_point = system->size / system->points->count;
  MfpPool scratch;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(system->points->comm, &rank_count));
  MfpProgress progress = MfpProgressBegin(system->points->comm, "Riccati elimination row", 0, system->size);
  for (int owner = 0; owner < rank_count; owner++) {
    const MfpRange range = MfpPartitionRange(system->points->count, rank_count, owner);
    const int end = (int)(range.first + range.count) * rows_per_point;
    for (int first = (int)range.first * rows_per_point; first < end && system->is_regular;
         first += BLOCK_ROWS) {
      PetscCall(MfpPoolCreate(system->pool, &scratch));
      PetscCall(EliminateBlock(scratch, system, owner, first, PetscMin(BLOCK_ROWS, end - first)));
      PetscCall(MfpPoolDestroy(&scratch));
      if (system->size >= MIN_SLOW_SIZE) PetscCall(MfpProgressUpdate(&progress, first));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Overwrites the constant and the dense part of b, which may be the zero map, with the corresponding
/// solution.
static PetscErrorCode SolveDense(MfpPool pool, MfpAffine a, bool symmetric, MfpAffine b, bool *solved)
{
  const MfpPoints *points = a.points;
  const int size = points->count * a.row_count,
            rhs_count = b.entries ? (int)MfpAffineGetWidth(b) - b.column_count : 0;
  const int64_t a_width = MfpAffineGetWidth(a), b_width = b.column_count + rhs_count;
  AugmentedSystem system = {
      .pool = pool,
      .points = points,
      .symmetric = symmetric,
      .is_regular = true,
      .size = size,
      .width = size + rhs_count,
      .local_rows = {points->local_range.first * a.row_count, points->local_range.count * a.row_count}};
  const MfpRange local_rows = system.local_rows;
  const double *gathered;
  bool swapped = false;

  PetscFunctionBegin;
  PetscCall(MfpPointsGetWorkArray(pool, points, local_rows.count * system.width, &system.rows));
  PetscCall(
      MfpPointsGetWorkArray(pool, points, (int64_t)PetscMin(BLOCK_ROWS, size) * system.width, &system.block));
  PetscCall(MfpAllocate(pool, size, &system.unknowns));
  for (int k = 0; k < size; k++) system.unknowns[k] = k;
  for (int64_t k = 0; k < local_rows.count; k++) {
    const int64_t point = (local_rows.first + k) / a.row_count;
    double *row = system.rows + k * system.width;
    const double *weight = &points->weight[point], *a_row = a.entries + k * a_width;
    MFP_SIMD(MfpCombineRows)(size, 1, weight, &(const double *){a_row + a.column_count + 1}, row);
    for (int j = 0; j < a.column_count; j++) row[point * a.row_count + j] += *weight * a_row[j];
    if (rhs_count)
      MFP_SIMD(MfpCombineRows)(rhs_count, 1, weight,
                               &(const double *){b.entries + k * b_width + b.column_count}, row + size);
  }
  PetscCall(EliminateAllBlocks(&system));
  *solved = system.is_regular;
  if (!rhs_count || !*solved) PetscFunctionReturn(PETSC_SUCCESS);

  for (int k = 0; k < size; k++) swapped |= system.unknowns[k] != k;
  gathered = system.rows;
  if (swapped)
    PetscCall(MfpPointsGather(pool, points, (int64_t)a.row_count * system.width, system.rows, &gathered));
  for (int64_t k = 0; k < size; k++) {
    const int64_t row = system.unknowns[k] - local_rows.first;
    if (row >= 0 && row < local_rows.count)
      PetscCall(PetscArraycpy(b.entries + row * b_width + b.column_count,
                              gathered + (swapped ? k : row) * system.width + size, rhs_count));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAffineAddSolution(MfpPool pool, double scale, MfpAffine a, MfpMatrixKind kind, MfpAffine b,
                                    MfpAffine *sum, bool *solved)
{
  MfpAffine inverse, local, local_solution = {0}, residual = {0};

  PetscFunctionBegin;
  *solved = false;
  if (a.entries) PetscCall(InvertLocal(pool, a, kind != MFP_MATRIX_INVERTIBLE, &inverse, solved));
  if (!*solved) PetscFunctionReturn(PETSC_SUCCESS);
  if (!a.dense) PetscFunctionReturn(MfpAffineAddProduct(pool, scale, inverse, b, sum));

  PetscCall(MfpAffineGetLocalPart(pool, b, &local));
  PetscCall(MfpAffineAddProduct(pool, 1, inverse, local, &local_solution));
  PetscCall(MfpAffineAdd(pool, scale, b, &residual));
  PetscCall(MfpAffineAddProduct(pool, -scale, a, local_solution, &residual));
  PetscCall(SolveDense(pool, a, kind == MFP_MATRIX_DEFINITE, residual, solved));
  for (int64_t row = 0; local.entries && row < b.points->local_range.count * b.row_count; row++)
    for (int k = 0; k < b.column_count; k++)
      residual.entries[row * MfpAffineGetWidth(residual) + k] =
          scale * local_solution.entries[row * (b.column_count + 1) + k];
  if (!sum->entries && residual.entries && residual.dense >= sum->dense) *sum = residual;
  else PetscCall(MfpAffineAdd(pool, 1, residual, sum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

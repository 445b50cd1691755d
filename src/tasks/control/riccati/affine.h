/// Affine maps between vector-valued functions of the label, discretised on Gauss points:
///
///     (A f)(u_i) = local(u_i) f(u_i) + sum_j dense[i][j] f(u_j) + constant(u_i)
///
/// They are closed under sums, composition and inversion, and the local parts combine among themselves, so
/// one equation for the map K + Kbar + Lambda contains the three equations for K, Kbar and Lambda. Each rank
/// stores the rows of its local points. Calls are collective, and allocate their results in the given pool.
#pragma once

#include "backend/cpu/product.h"
#include "tasks/control/riccati/points.h"

typedef struct {
  const MfpPoints *points;
  int row_count, column_count; ///< The number of components of the value and of the argument.
  bool dense;
  /// [local points][row_count][MfpAffineGetWidth]. Each row holds the local part [column_count], the
  /// constant, and the dense part [points][column_count]. nullptr represents the zero map.
  double *entries;
} MfpAffine;

static inline int64_t MfpAffineGetWidth(MfpAffine map)
{
  return map.column_count + 1 + (map.dense ? (int64_t)map.points->count * map.column_count : 0);
}

static inline int64_t MfpAffineGetLength(MfpAffine map)
{
  return map.points->local_range.count * map.row_count * MfpAffineGetWidth(map);
}

/// Returns a row of the map at a local point.
static inline double *MfpAffineGetRow(MfpAffine map, int64_t point, int row)
{
  return map.entries + (point * map.row_count + row) * MfpAffineGetWidth(map);
}

static inline double MfpAffineGetConstant(MfpAffine map, int64_t point, int row)
{
  return map.entries ? MfpAffineGetRow(map, point, row)[map.column_count] : 0;
}

/// Allocates zeroed entries for `map`.
PetscErrorCode MfpAffineAllocate(MfpPool pool, MfpAffine *map);

/// sum += scale a
PetscErrorCode MfpAffineAdd(MfpPool pool, double scale, MfpAffine a, MfpAffine *sum);

/// sum += scale (the linear part of a, composed with b)
PetscErrorCode MfpAffineAddProduct(MfpPool pool, double scale, MfpAffine a, MfpAffine b, MfpAffine *sum);

/// Copies the constant of a map into a vector, which is a map with no columns.
PetscErrorCode MfpAffineGetConstantPart(MfpPool pool, MfpAffine map, MfpAffine *constant);

/// Copies the local part of a map, without its constant.
PetscErrorCode MfpAffineGetLocalPart(MfpPool pool, MfpAffine map, MfpAffine *local);

PetscErrorCode MfpAffineCreateIdentity(MfpPool pool, const MfpPoints *points, int size, MfpAffine *identity);

/// sum += scale (the value of `map`, with its constant, at `vector`)
PetscErrorCode MfpAffineAddImage(MfpPool pool, double scale, MfpAffine map, MfpAffine vector, MfpAffine *sum);

/// Return this rank's partial sum of the integral over the labels: of the dot product of the constants of `a`
/// and `b`, and of the constant of a map with one row.
double MfpAffineIntegrateProduct(MfpAffine a, MfpAffine b);
double MfpAffineIntegrateConstant(MfpAffine a);

/// Computes the L2 adjoint of the linear part.
PetscErrorCode MfpAffineTranspose(MfpPool pool, MfpAffine a, MfpAffine *transposed);

/// C += scale A B, for matrices. The zeros of a sparse A, such as a network's, are skipped.
PetscErrorCode MfpAddMatrixProduct(MfpPool pool, const MfpPoints *points, double scale, MfpProductShape shape,
                                   const double *a, const double *b, double *c);

/// Computes the maximum norms of the linear part (a dense row counts as its absolute sum) and of the
/// constant.
PetscErrorCode MfpAffineComputeNorms(MfpAffine a, double *linear_norm, double *constant_norm);

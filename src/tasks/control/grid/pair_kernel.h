/// A kernel K(x, x') between the nodes of a mesh, stored as a sum of Kronecker products.
///
/// A node is (row, column), where the column is the second continuous state and the row is everything else.
/// K = sum_r A_r (x) B_r, so a product costs O(rank n^3) on n x n nodes instead of O(n^4). A Gaussian has
/// rank 1.
#pragma once

#include "base/pool.h"

/// Sets values [count] to the kernel between the nodes targets [count] and sources [count].
typedef void (*MfpGridKernelFunction)(void *context, int count, const int targets[], const int sources[],
                                      double values[]);

typedef struct {
  int row_count, column_count, rank;
  double *row_factors;    ///< [rank][row_count][row_count]
  double *column_factors; ///< [rank][column_count][column_count]
  double *work;           ///< [row_count][column_count]
} MfpGridPairKernel;

/// Factorises the kernel by adaptive cross approximation. Errors are raised on `comm`, whose ranks must all
/// make the same call. `function` is called with at most MFP_GRID_BLOCK_SIZE nodes.
PetscErrorCode MfpGridPairKernelCreate(MfpPool pool, MPI_Comm comm, int row_count, int column_count,
                                       MfpGridKernelFunction function, void *context,
                                       MfpGridPairKernel *kernel);

/// out [nodes] = K in, or the transpose of K times `in`.
void MfpGridPairKernelApply(const MfpGridPairKernel *kernel, bool transposed, const double *in, double *out);

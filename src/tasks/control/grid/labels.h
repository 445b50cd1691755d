/// The Gauss points that stand for the labels, distributed over ranks, and the graphons as matrices on them.
#pragma once

#include "graphon/legendre.h"
#include "tasks/control/grid/problem.h"

/// The local rows of a graphon's matrix, quadrature weights included. A sparse one is in CSR format.
typedef struct {
  double *entries;
  int64_t *row_starts; ///< [local labels + 1]; nullptr if `entries` is dense.
  int *columns;
  double norm; ///< The mean absolute row sum.
} MfpGridGraphonMatrix;

typedef struct {
  MfpPool pool;
  MPI_Comm comm; ///< PETSC_COMM_SELF if the problem is so small that every rank solves all of it.
  int rank_count;
  MfpMesh cells;
  MfpGaussRule rule;
  int count;
  MfpRange local;
  double *u, *weights;             ///< [count]
  MfpGridGraphonMatrix **matrices; ///< [fields]; nullptr for G = 1.
  int *gather_counts;              ///< [2][rank_count] work array
  double *work;
} MfpGridLabels;

/// Returns the coarsest cells and order that the problem allows, and whether they represent it exactly.
PetscErrorCode MfpGridChooseLabelCells(MfpPool pool, const MfpGridProblem *problem, MfpMesh *cells,
                                       int *order, bool *is_exact);

/// Doubles the number of labels.
PetscErrorCode MfpGridRefineLabelCells(MfpMesh *cells, int *order);

/// Collective. `cells` is copied, and must contain those of MfpGridChooseLabelCells.
PetscErrorCode MfpGridLabelsCreate(MfpPool pool, const MfpGridProblem *problem, const MfpMesh *cells,
                                   int order, MfpGridLabels **created);

/// Collective. Gathers global_values [labels][width] from local_values [local labels][width].
PetscErrorCode MfpGridLabelsGather(const MfpGridLabels *labels, int64_t width, const double *local_values,
                                   double *global_values);

/// Collective. Replaces values [local labels][width] by their means under the graphon of a field, or under
/// its transpose.
PetscErrorCode MfpGridLabelsApplyGraphon(MfpGridLabels *labels, int field, bool transposed, int64_t width,
                                         double *values);

/// Partitions of the label interval [0, 1] into cells, and the search for cells on which a function is
/// smooth.
#pragma once

#include "base/pool.h"

/// A function is resolved on a cell if a polynomial with this many coefficients matches it there.
enum { MFP_MAX_ORDER = 12 };
#define MFP_MESH_TOLERANCE 1e-9

/// Edges closer than this distance are merged.
#define MFP_MIN_CELL_WIDTH 1e-11

typedef struct {
  MfpPool pool;
  int cell_count;
  double *edge; ///< [cell_count + 1], increasing from 0 to 1.
} MfpMesh;

PetscErrorCode MfpMeshCreate(MfpPool pool, int cell_count, MfpMesh *mesh);

PetscErrorCode MfpMeshCopy(MfpPool pool, const MfpMesh *mesh, MfpMesh *copy);

/// Adds edges [count], which must increase.
PetscErrorCode MfpMeshAddEdges(MfpMesh *mesh, int count, const double *edges);

static inline PetscErrorCode MfpMeshMerge(MfpMesh *mesh, const MfpMesh *other)
{
  return MfpMeshAddEdges(mesh, other->cell_count + 1, other->edge);
}

static inline double MfpCellGetWidth(const MfpMesh *mesh, int cell)
{
  return mesh->edge[cell + 1] - mesh->edge[cell];
}

/// These two functions convert between a label and the coordinate s in [-1, 1] of a cell.
static inline double MfpCellGetLabel(const MfpMesh *mesh, int cell, double s)
{
  return mesh->edge[cell] + (s + 1) / 2 * MfpCellGetWidth(mesh, cell);
}

static inline double MfpCellGetCoordinate(const MfpMesh *mesh, int cell, double u)
{
  return 2 * (u - mesh->edge[cell]) / MfpCellGetWidth(mesh, cell) - 1;
}

/// Returns the index of the cell that contains label u.
int MfpMeshFindCell(const MfpMesh *mesh, double u);

/// A vector-valued function of the label.
typedef struct {
  int function_count;
  /// Sets values [function_count][count] at u [count]. It must fail on all ranks or on none.
  PetscErrorCode (*evaluate)(void *context, int count, const double *u, double *values);
  void *context;
  int test_point_count; ///< Features narrower than 1 / test_point_count can be missed; 0 if none exist.
  double tolerance;     ///< Relative to each function's scale; 0 means MFP_MESH_TOLERANCE.
  double min_scale;     ///< A lower bound of each function's scale, so that rounding errors cause no cuts.
} MfpLabelFunction;

typedef enum { MFP_CUT_DISCONTINUITIES, MFP_CUT_KINKS, MFP_CUT_ALL } MfpCut;

/// Adds edges at the functions' discontinuities, also at their kinks, or wherever needed to resolve them,
/// according to `cut`. Stops after `max_cut_count` cuts; the optional `complete` is then false.
PetscErrorCode MfpMeshCut(MfpMesh *mesh, const MfpLabelFunction *function, MfpCut cut, int max_cut_count,
                          bool *complete);

/// Computes the minimum number of coefficients, up to MFP_MAX_ORDER, that resolves the functions on every
/// cell.
PetscErrorCode MfpMeshComputeOrder(const MfpMesh *mesh, const MfpLabelFunction *function, int *order);

/// The Gauss points of a label mesh, distributed over ranks, and a cache of work arrays.
#pragma once

#include "base/ranks.h"
#include "graphon/legendre.h"
#include "graphon/mesh.h"

typedef struct {
  MPI_Comm comm;
  MfpMesh mesh;
  MfpGaussRule rule;
  int count;
  MfpRange local_range;
  double *u, *weight; ///< [count]
  struct MfpWorkArrayCache *work_arrays;
} MfpPoints;

/// Creates `order` points on each cell of a copy of `mesh`.
PetscErrorCode MfpPointsCreate(MfpPool pool, MPI_Comm comm, const MfpMesh *mesh, int order,
                               MfpPoints *points);

/// Collective. Gathers *global_values [points][width] from each rank's local_values [local points][width].
PetscErrorCode MfpPointsGather(MfpPool pool, const MfpPoints *points, int64_t width,
                               const double *local_values, const double **global_values);

/// Like MfpAllocate, but the array is not zeroed, and it returns to the cache when `pool` is destroyed, which
/// must happen before the points' pool is. Every evaluation of the equations needs the same large arrays, and
/// a new allocation would page-fault on every page; small ones would cost as much as their arithmetic.
PetscErrorCode MfpPointsGetWorkArray(MfpPool pool, const MfpPoints *points, int64_t count, double **array);

/// The linear map from values at the nodes to the spline coefficients of their Gaussian average.
///
/// The expectation over additive noise is a convolution, and so is spline interpolation. One symmetric
/// stencil for each axis does both. If the noise spans a cell or more, its weights are positive and the time
/// step is a Markov chain on the nodes.
#pragma once

#include "base/pool.h"
#include "tasks/control/grid/spline.h"

/// How values continue beyond the ends of an axis.
typedef enum : uint8_t {
  MFP_GRID_EXTEND_LINEAR,
  MFP_GRID_EXTEND_CONSTANT,
  MFP_GRID_EXTEND_EVEN,
  MFP_GRID_EXTEND_PERIODIC
} MfpGridExtension;

typedef struct {
  double variance; ///< In squared cells. The weights are recomputed when it changes.
  int half_width;
  double *weights; ///< [half_width + 1]; nullptr before the first MfpGridFilterSetStencil.
} MfpGridStencil;

typedef struct {
  MfpPool pool;
  const MfpGridSpline *spline;
  MfpGridExtension extensions[MFP_GRID_MAX_DIMENSION][2]; ///< [axis][lower end, upper end]
  double *padded, *spread, *intermediate;                 ///< Work arrays, which grow with the stencils.
} MfpGridFilter;

/// Sets `stencil` for noise of the given variance, in squared cells.
PetscErrorCode MfpGridFilterSetStencil(MfpGridFilter *filter, double variance, MfpGridStencil *stencil);

/// Computes the coefficients of one plane from values [nodes of a plane], with stencils [dimension].
void MfpGridFilterApply(const MfpGridFilter *filter, const MfpGridStencil stencils[], int64_t plane,
                        const double *values);

/// The transpose of MfpGridFilterApply: sets masses [nodes of a plane] from the coefficients of one plane.
void MfpGridFilterApplyTranspose(const MfpGridFilter *filter, const MfpGridStencil stencils[], int64_t plane,
                                 double *masses);

/// Tensor-product B-splines on a uniform mesh of up to two axes, in mesh coordinates: node i is at i.
#pragma once

#include <stdint.h>

#include "backend/cpu/simd.h"

enum {
  MFP_GRID_MAX_DIMENSION = 2,
  MFP_GRID_GHOST_COUNT = 3,  ///< The number of coefficients beyond each end of an axis.
  MFP_GRID_BLOCK_SIZE = 248, ///< Points per kernel call. A power of two would cause cache conflicts.
};

/// One spline for each plane, which is a label with a combination of finite states.
typedef struct {
  int dimension;
  /// Piecewise linear and constant beyond the mesh, which is monotone. Otherwise cubic, and linear beyond it.
  bool is_linear;
  int node_count[MFP_GRID_MAX_DIMENSION];
  int row_size, plane_size; ///< Coefficient counts along the last axis and in a plane, including ghosts.
  double *coefficients;     ///< [planes][plane_size]
} MfpGridSpline;

/// Returns the number of values and derivatives up to second order, in the order S, Sx, Sy, Sxx, Sxy, Syy.
static inline int MfpGridCountDerivatives(int dimension)
{
  return (dimension + 1) * (dimension + 2) / 2;
}

/// Evaluates the splines at locations [1 + dimension][MFP_GRID_BLOCK_SIZE]: the plane, then the coordinates.
/// `results` is [MfpGridCountDerivatives][MFP_GRID_BLOCK_SIZE]; only row 0 is set unless `with_derivatives`.
/// A NaN coordinate gives NaN.
MFP_SIMD_DECLARE(void, MfpGridSplineEvaluate, const MfpGridSpline *spline, int count, const double *locations,
                 bool with_derivatives, double *results);

/// The transpose of MfpGridSplineEvaluate: adds masses [count] times the basis functions to the coefficients.
MFP_SIMD_DECLARE(void, MfpGridSplineScatter, const MfpGridSpline *spline, int count, const double *locations,
                 const double *masses);

/// out[i] = sum over |k| <= half_width of weights[|k|] in[i + k stride], for i < count.
MFP_SIMD_DECLARE(void, MfpGridConvolve, int64_t count, int64_t stride, int half_width, const double *weights,
                 const double *in, double *out);

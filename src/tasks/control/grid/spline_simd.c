#include "tasks/control/grid/spline.h"

#include <math.h>
#include <string.h>

enum { STRIDE = MFP_GRID_BLOCK_SIZE, TILE_SIZE = 64 };

typedef double Quad __attribute__((vector_size(4 * sizeof(double)), aligned(sizeof(double)), may_alias));

/// The four nonzero basis functions at each point of a tile, along one axis.
typedef struct {
  int first[TILE_SIZE]; ///< The index of the first one's coefficient, counted from the first ghost.
  double weights[3][4][TILE_SIZE]; ///< [derivative order][basis function][point]
} AxisBasis;

static inline double ClampCoordinate(double coordinate, double node_count)
{
  const double above_lower = coordinate > -1 ? coordinate : -1; // NaN becomes -1
  return above_lower < node_count ? above_lower : node_count;
}

[[gnu::always_inline]] static inline void ComputeBasis(const MfpGridSpline *spline, int axis, int count,
                                                       const double *coordinates, bool with_derivatives,
                                                       AxisBasis *basis)
{
  const double node_count = spline->node_count[axis];

  if (spline->is_linear) {
    for (int i = 0; i < count; i++) {
      const double clamped = ClampCoordinate(coordinates[i], node_count), cell = floor(clamped);
      const double t = isnan(coordinates[i]) ? NAN : clamped - cell, slope = clamped == coordinates[i];
      const double weights[3][4] = {{0, 1 - t, t, 0}, {0, -slope, slope, 0}};
      basis->first[i] = (int)cell + MFP_GRID_GHOST_COUNT - 1;
      for (int k = 0; k < (with_derivatives ? 12 : 4); k++)
        basis->weights[k / 4][k % 4][i] = weights[k / 4][k % 4];
    }
    return;
  }
#pragma omp simd
  for (int i = 0; i < count; i++) {
    const double clamped = ClampCoordinate(coordinates[i], node_count), cell = floor(clamped);
    const double t = clamped - cell, s = 1 - t, excess = coordinates[i] - clamped;
    const double slope0 = -0.5 * s * s, slope1 = t * (1.5 * t - 2), slope2 = s * (2 - 1.5 * s),
                 slope3 = 0.5 * t * t;
    basis->first[i] = (int)cell + MFP_GRID_GHOST_COUNT - 1;
    basis->weights[0][0][i] = slope0 * (excess - s * (1.0 / 3));
    basis->weights[0][1][i] = 2.0 / 3 + t * t * (0.5 * t - 1) + excess * slope1;
    basis->weights[0][2][i] = 2.0 / 3 + s * s * (0.5 * s - 1) + excess * slope2;
    basis->weights[0][3][i] = slope3 * (excess + t * (1.0 / 3));
    if (!with_derivatives) continue;
    const double inside = excess == 0 ? 1 : 0;
    basis->weights[1][0][i] = slope0;
    basis->weights[1][1][i] = slope1;
    basis->weights[1][2][i] = slope2;
    basis->weights[1][3][i] = slope3;
    basis->weights[2][0][i] = inside * s;
    basis->weights[2][1][i] = inside * (3 * t - 2);
    basis->weights[2][2][i] = inside * (3 * s - 2);
    basis->weights[2][3][i] = inside * t;
  }
}

/// Sets results [count] to the products of each point's four coefficients with its weights.
static inline void ContractRows(int count, const Quad rows[], const double weights[4][TILE_SIZE],
                                double *results)
{
  const double *values = (const double *)rows;

#pragma omp simd
  for (int i = 0; i < count; i++)
    results[i] = values[4 * i] * weights[0][i] + values[4 * i + 1] * weights[1][i] +
                 values[4 * i + 2] * weights[2][i] + values[4 * i + 3] * weights[3][i];
}

/// Reduces each point's coefficients to the four along the last axis, and then contracts those.
[[gnu::always_inline]] static inline void EvaluateTile(const MfpGridSpline *spline, int count,
                                                       const double *locations, bool with_derivatives,
                                                       double *results)
{
  const int order_count = with_derivatives ? 3 : 1;
  AxisBasis outer, inner;
  Quad rows[3][TILE_SIZE];

  ComputeBasis(spline, spline->dimension - 1, count, locations + spline->dimension * STRIDE, with_derivatives,
               &inner);
  if (spline->dimension == 1) {
    for (int i = 0; i < count; i++)
      rows[0][i] =
          *(const Quad *)(spline->coefficients + (int64_t)locations[i] * spline->plane_size + inner.first[i]);
    for (int order = 0; order < order_count; order++)
      ContractRows(count, rows[0], inner.weights[order], results + order * STRIDE);
    return;
  }
  ComputeBasis(spline, 0, count, locations + STRIDE, with_derivatives, &outer);
  const int64_t row_size = spline->row_size;
  for (int i = 0; i < count; i++) {
    const double *corner = spline->coefficients + (int64_t)locations[i] * spline->plane_size +
                           outer.first[i] * row_size + inner.first[i];
    const Quad a = *(const Quad *)corner, b = *(const Quad *)(corner + row_size),
               c = *(const Quad *)(corner + 2 * row_size), d = *(const Quad *)(corner + 3 * row_size);
    for (int order = 0; order < order_count; order++)
      rows[order][i] = a * outer.weights[order][0][i] + b * outer.weights[order][1][i] +
                       c * outer.weights[order][2][i] + d * outer.weights[order][3][i];
  }
  for (int order = 0; order < order_count; order++)
    for (int inner_order = 0; inner_order <= order; inner_order++, results += STRIDE)
      ContractRows(count, rows[order - inner_order], inner.weights[inner_order], results);
}

void MFP_VARIANT(MfpGridSplineEvaluate)(const MfpGridSpline *spline, int count, const double *locations,
                                        bool with_derivatives, double *results)
{
  if (spline->dimension == 0) {
    for (int i = 0; i < count; i++) results[i] = spline->coefficients[(int64_t)locations[i]];
    return;
  }
  for (int first = 0; first < count; first += TILE_SIZE) {
    const int tile_count = count - first < TILE_SIZE ? count - first : TILE_SIZE;
    if (with_derivatives) EvaluateTile(spline, tile_count, locations + first, true, results + first);
    else EvaluateTile(spline, tile_count, locations + first, false, results + first);
  }
}

static inline void ScatterTile(const MfpGridSpline *spline, int count, const double *locations,
                               const double *masses)
{
  const int64_t row_size = spline->row_size;
  AxisBasis outer, inner;

  ComputeBasis(spline, spline->dimension - 1, count, locations + spline->dimension * STRIDE, false, &inner);
  if (spline->dimension == 2) ComputeBasis(spline, 0, count, locations + STRIDE, false, &outer);
  // Adjacent points update overlapping coefficients, which would stall on store forwarding.
  for (int phase = 0; phase < 8; phase++)
    for (int i = phase; i < count; i += 8) {
      if (masses[i] == 0) continue;
      double *corner = spline->coefficients + (int64_t)locations[i] * spline->plane_size + inner.first[i];
      const Quad row = masses[i] * (Quad){inner.weights[0][0][i], inner.weights[0][1][i],
                                          inner.weights[0][2][i], inner.weights[0][3][i]};
      if (spline->dimension == 1) *(Quad *)corner += row;
      else
        for (int k = 0; k < 4; k++)
          *(Quad *)(corner + (outer.first[i] + k) * row_size) += row * outer.weights[0][k][i];
    }
}

void MFP_VARIANT(MfpGridSplineScatter)(const MfpGridSpline *spline, int count, const double *locations,
                                       const double *masses)
{
  if (spline->dimension == 0) {
    for (int i = 0; i < count; i++) spline->coefficients[(int64_t)locations[i]] += masses[i];
    return;
  }
  for (int first = 0; first < count; first += TILE_SIZE)
    ScatterTile(spline, count - first < TILE_SIZE ? count - first : TILE_SIZE, locations + first,
                masses + first);
}

void MFP_VARIANT(MfpGridConvolve)(int64_t count, int64_t stride, int half_width, const double *weights,
                                  const double *in, double *out)
{
  enum { QUAD_COUNT = 4, WIDTH = 4 * QUAD_COUNT };

  if (count < WIDTH) {
    for (int64_t i = 0; i < count; i++) {
      out[i] = weights[0] * in[i];
      for (int k = 1; k <= half_width; k++) out[i] += weights[k] * (in[i - k * stride] + in[i + k * stride]);
    }
    return;
  }
  for (int64_t start = 0; start < count; start += WIDTH) {
    const int64_t first = start + WIDTH <= count ? start : count - WIDTH; // The last group overlaps.
    Quad sums[QUAD_COUNT];
    for (int j = 0; j < QUAD_COUNT; j++) sums[j] = weights[0] * ((const Quad *)(in + first))[j];
    for (int k = 1; k <= half_width; k++)
      for (int j = 0; j < QUAD_COUNT; j++)
        sums[j] += weights[k] * (((const Quad *)(in + first - k * stride))[j] +
                                 ((const Quad *)(in + first + k * stride))[j]);
    memcpy(out + first, sums, sizeof sums);
  }
}

#include "tasks/control/grid/filter.h"

#include <math.h>

enum { GHOST_COUNT = MFP_GRID_GHOST_COUNT, INVERSE_HALF_WIDTH = 10 };

/// The variance of the cubic B-spline, and the least noise variance from which a sampled Gaussian supplies
/// the remainder, both in squared cells.
static constexpr double spline_variance = 1.0 / 3;
static constexpr double min_sampled_variance = 0.7;

/// Returns weight k of the inverse of the B-spline's nodal stencil (1, 4, 1) / 6.
static double GetInverseWeight(int k)
{
  return sqrt(3) * pow(sqrt(3) - 2, abs(k));
}

/// Returns weight k of spline interpolation after a five-point stencil with a Gaussian's first five moments.
static double GetNarrowWeight(double variance, int k)
{
  const double outer = variance * (3 * variance - 1) / 24, inner = variance / 2 - 4 * outer;

  return (1 - 2 * inner - 2 * outer) * GetInverseWeight(k) +
         inner * (GetInverseWeight(k - 1) + GetInverseWeight(k + 1)) +
         outer * (GetInverseWeight(k - 2) + GetInverseWeight(k + 2));
}

static PetscErrorCode ReserveWorkArrays(MfpGridFilter *filter, int half_width)
{
  const MfpGridSpline *spline = filter->spline;
  const int64_t row_size = spline->dimension == 2 ? spline->row_size : 1;
  const int64_t length = spline->plane_size + 4 * half_width * row_size;

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(filter->pool, length, &filter->padded));
  PetscCall(MfpGrowArray(filter->pool, length, &filter->spread));
  PetscCall(MfpGrowArray(filter->pool, spline->plane_size, &filter->intermediate));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridFilterSetStencil(MfpGridFilter *filter, double variance, MfpGridStencil *stencil)
{
  const bool is_linear = filter->spline->is_linear, is_sampled = variance >= min_sampled_variance;
  const double stencil_variance = is_linear ? variance : variance - spline_variance;

  PetscFunctionBegin;
  if (stencil->weights && stencil->variance == variance) PetscFunctionReturn(PETSC_SUCCESS);
  stencil->variance = variance;
  stencil->half_width = is_sampled  ? (int)ceil(5.5 * sqrt(stencil_variance))
                        : is_linear ? 1
                                    : INVERSE_HALF_WIDTH;
  PetscCall(MfpGrowArray(filter->pool, stencil->half_width + 1, &stencil->weights));
  PetscCall(ReserveWorkArrays(filter, stencil->half_width));

  // The three central weights make the sum and the variance exact, despite sampling and truncation.
  double *weights = stencil->weights, tail_sum = 0, tail_variance = 0;
  for (int k = 2; k <= stencil->half_width; k++) {
    weights[k] = is_sampled ? exp(-0.5 * k * k / stencil_variance) / sqrt(2 * PETSC_PI * stencil_variance)
                            : GetNarrowWeight(variance, k);
    tail_sum += 2 * weights[k];
    tail_variance += 2.0 * k * k * weights[k];
  }
  if (stencil_variance < 4) {
    weights[1] = (stencil_variance - tail_variance) / 2;
  } else { // Sampling is exact, and a correction for the truncation would add high frequencies.
    weights[1] = exp(-0.5 / stencil_variance) / sqrt(2 * PETSC_PI * stencil_variance);
  }
  weights[0] = 1 - tail_sum - 2 * weights[1];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A row beyond the mesh, as (1 + distance) times row `edge` minus `distance` times row `neighbour`.
typedef struct {
  int edge, neighbour;
  double distance;
} GhostRow;

static inline GhostRow GetGhostRow(const MfpGridExtension extensions[2], int node_count, int index)
{
  const bool is_upper = index > 0;
  const int edge = is_upper ? node_count - 1 : 0;

  switch (extensions[is_upper]) {
  case MFP_GRID_EXTEND_LINEAR:
    return (GhostRow){.edge = edge, .neighbour = is_upper ? edge - 1 : 1, .distance = abs(index - edge)};
  case MFP_GRID_EXTEND_EVEN: {
    const int wrapped = (is_upper ? index : -1 - index) % (2 * node_count);
    return (GhostRow){.edge = wrapped < node_count ? wrapped : 2 * node_count - 1 - wrapped};
  }
  case MFP_GRID_EXTEND_PERIODIC: return (GhostRow){.edge = (index % node_count + node_count) % node_count};
  default: return (GhostRow){.edge = edge};
  }
}

/// Maps in [nodes][width] to out [nodes + ghosts][width] along one axis.
[[gnu::always_inline]] static inline void FilterRows(const MfpGridFilter *filter, int axis,
                                                     const MfpGridStencil *stencil, int64_t width,
                                                     const double *in, double *out)
{
  const int node_count = filter->spline->node_count[axis], margin = GHOST_COUNT + stencil->half_width;
  double *rows = filter->padded + margin * width;

  memcpy(rows, in, node_count * width * sizeof *in);
  for (int index = -margin; index < node_count + margin; index = index == -1 ? node_count : index + 1) {
    const GhostRow ghost = GetGhostRow(filter->extensions[axis], node_count, index);
    for (int64_t j = 0; j < width; j++)
      rows[index * width + j] = (1 + ghost.distance) * in[ghost.edge * width + j] -
                                ghost.distance * in[ghost.neighbour * width + j];
  }
  MFP_SIMD(MfpGridConvolve)((node_count + 2 * GHOST_COUNT) * width, width, stencil->half_width,
                            stencil->weights, rows - GHOST_COUNT * width, out);
}

[[gnu::always_inline]] static inline void FilterRowsTranspose(const MfpGridFilter *filter, int axis,
                                                              const MfpGridStencil *stencil, int64_t width,
                                                              const double *in, double *out)
{
  const int node_count = filter->spline->node_count[axis], margin = GHOST_COUNT + stencil->half_width;
  const int64_t length = (node_count + 2 * GHOST_COUNT) * width, tap_span = stencil->half_width * width;
  const double *rows = filter->spread + margin * width;

  memset(filter->padded, 0, 2 * tap_span * sizeof *in);
  memcpy(filter->padded + 2 * tap_span, in, length * sizeof *in);
  memset(filter->padded + 2 * tap_span + length, 0, 2 * tap_span * sizeof *in);
  MFP_SIMD(MfpGridConvolve)(length + 2 * tap_span, width, stencil->half_width, stencil->weights,
                            filter->padded + tap_span, filter->spread);
  memcpy(out, rows, node_count * width * sizeof *in);
  for (int index = -margin; index < node_count + margin; index = index == -1 ? node_count : index + 1) {
    const GhostRow ghost = GetGhostRow(filter->extensions[axis], node_count, index);
    for (int64_t j = 0; j < width; j++) {
      out[ghost.edge * width + j] += (1 + ghost.distance) * rows[index * width + j];
      out[ghost.neighbour * width + j] -= ghost.distance * rows[index * width + j];
    }
  }
}

void MfpGridFilterApply(const MfpGridFilter *filter, const MfpGridStencil stencils[], int64_t plane,
                        const double *values)
{
  const MfpGridSpline *spline = filter->spline;
  double *coefficients = spline->coefficients + plane * spline->plane_size;

  if (spline->dimension == 1) {
    FilterRows(filter, 0, stencils, 1, values, coefficients);
    return;
  }
  for (int64_t row = 0; row < spline->node_count[0]; row++)
    FilterRows(filter, 1, &stencils[1], 1, values + row * spline->node_count[1],
               filter->intermediate + row * spline->row_size);
  FilterRows(filter, 0, stencils, spline->row_size, filter->intermediate, coefficients);
}

void MfpGridFilterApplyTranspose(const MfpGridFilter *filter, const MfpGridStencil stencils[], int64_t plane,
                                 double *masses)
{
  const MfpGridSpline *spline = filter->spline;
  const double *coefficients = spline->coefficients + plane * spline->plane_size;

  if (spline->dimension == 1) {
    FilterRowsTranspose(filter, 0, stencils, 1, coefficients, masses);
    return;
  }
  FilterRowsTranspose(filter, 0, stencils, spline->row_size, coefficients, filter->intermediate);
  for (int64_t row = 0; row < spline->node_count[0]; row++)
    FilterRowsTranspose(filter, 1, &stencils[1], 1, filter->intermediate + row * spline->row_size,
                        masses + row * spline->node_count[1]);
}

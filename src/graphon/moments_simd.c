#include "graphon/moments.h"

#include "graphon/mesh.h"
#include "kernels/vector.h"

/// The scan processes particles in tiles that fit the L1 cache.
enum : int { TILE_SIZE = 256, WIDTH = MFP_VECTOR_WIDTH };

/// Calls `function` with `order` as a constant first argument, so that its coefficients stay in registers.
#define CALL_WITH_ORDER(order, function, ...) \
  switch (order) {                            \
  case 2: function(2, __VA_ARGS__); break;    \
  case 3: function(3, __VA_ARGS__); break;    \
  case 4: function(4, __VA_ARGS__); break;    \
  case 5: function(5, __VA_ARGS__); break;    \
  case 6: function(6, __VA_ARGS__); break;    \
  case 7: function(7, __VA_ARGS__); break;    \
  case 8: function(8, __VA_ARGS__); break;    \
  case 9: function(9, __VA_ARGS__); break;    \
  case 10: function(10, __VA_ARGS__); break;  \
  case 11: function(11, __VA_ARGS__); break;  \
  default: function(12, __VA_ARGS__);         \
  }
static_assert(MFP_MAX_ORDER == 12);

static inline double ComputeWeightedSum(const MfpCells *cells, int64_t first, int count, const double *f)
{
  double sum = 0;

  if (count < 16) {
    for (int i = 0; i < count; i++) sum += cells->weight[first + i] * f[i];
  } else if (cells->uniform_weight > 0) {
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (int i = 0; i < count; i++) sum += f[i];
    sum *= cells->uniform_weight;
  } else {
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (int i = 0; i < count; i++) sum += cells->weight[first + i] * f[i];
  }
  return sum;
}

/// Adds the moments of the particles [first, first + count) of one cell.
MFP_VECTOR_FUNCTION void ProjectRun(int order, const MfpCells *cells, int cell, int64_t first, int count,
                                    const double *f, double *moments)
{
  const double center = (cells->edge[cell] + cells->edge[cell + 1]) / 2,
               scale = 2 / (cells->edge[cell + 1] - cells->edge[cell]);
  const double *u = cells->u + first, *weight = cells->weight + first;
  const bool is_uniform = cells->uniform_weight > 0;
  MfpDoubleVector sums[MFP_MAX_ORDER] = {};
  int i = 0;

  for (; i + WIDTH <= count; i += WIDTH) {
    const MfpDoubleVector s = (MfpLoadVector(u + i) - center) * scale, square = s * s, cube = square * s;
    MfpDoubleVector term = MfpLoadVector(f + i) * (is_uniform ? MfpBroadcastVector(cells->uniform_weight)
                                                              : MfpLoadVector(weight + i));
#pragma GCC unroll 4
    for (int b = 0; b < order; b += 3, term *= cube) {
      sums[b] += term;
      sums[b + 1] += term * s;
      sums[b + 2] += term * square;
    }
  }
#pragma GCC unroll 12
  for (int b = 0; b < order; b++) {
    double sum = 0;
    for (int lane = 0; lane < WIDTH; lane++) sum += sums[b][lane];
    moments[b] += sum;
  }
  for (; i < count; i++) {
    double term = weight[i] * f[i];
    for (int b = 0; b < order; b++, term *= (u[i] - center) * scale) moments[b] += term;
  }
}

/// Evaluates the polynomial of one cell at its particles [first, first + count). The even and the odd powers
/// form separate chains, which halves the latency.
MFP_VECTOR_FUNCTION void EvaluateRun(int order, const MfpCells *cells, int cell, int64_t first, int count,
                                     const double *restrict coefficients, double *restrict values)
{
  const double center = (cells->edge[cell] + cells->edge[cell + 1]) / 2,
               scale = 2 / (cells->edge[cell + 1] - cells->edge[cell]);
  const double *restrict u = cells->u + first;

  for (int i = 0; i < count; i++) {
    const double s = (u[i] - center) * scale;
    double chains[2];
#pragma GCC unroll 12
    for (int a = order - 1; a >= 0; a--)
      chains[a % 2] = a >= order - 2 ? coefficients[a] : chains[a % 2] * (s * s) + coefficients[a];
    values[i] = chains[1] * s + chains[0];
  }
}

/// Returns the length of the run of particles in one cell that starts at `particle`, and advances *cell to
/// it.
static inline int GetNextRunLength(const MfpCells *cells, int64_t particle, int64_t end, int *cell)
{
  constexpr int max_run_length = 4096;

  while (cells->first[*cell + 1] <= particle) ++*cell;
  return (int)PetscMin(max_run_length, PetscMin(end, cells->first[*cell + 1]) - particle);
}

void MFP_VARIANT(MfpCellsProject)(const MfpCells *cells, int cell, int64_t first, int64_t count,
                                  const double *f, double *moments)
{
  if (cells->one_particle_per_cell) {
    for (int64_t i = 0; i < count; i++)
      moments[(first + i) * cells->stride] += cells->weight[first + i] * f[i];
    return;
  }
  for (int64_t completed_count = 0, run_length; completed_count < count; completed_count += run_length) {
    run_length = GetNextRunLength(cells, first + completed_count, first + count, &cell);
    if (cells->order == 1)
      moments[cell * cells->stride] +=
          ComputeWeightedSum(cells, first + completed_count, (int)run_length, f + completed_count);
    else
      CALL_WITH_ORDER(cells->order, ProjectRun, cells, cell, first + completed_count, (int)run_length,
                      f + completed_count, moments + cell * cells->stride);
  }
}

void MFP_VARIANT(MfpCellsEvaluate)(const MfpCells *cells, int cell, int64_t first, int64_t count,
                                   const double *coefficients, double *values)
{
  if (cells->one_particle_per_cell) {
    for (int64_t i = 0; i < count; i++) values[i] = coefficients[(first + i) * cells->stride];
    return;
  }
  for (int64_t completed_count = 0, run_length; completed_count < count; completed_count += run_length) {
    run_length = GetNextRunLength(cells, first + completed_count, first + count, &cell);
    const double *cell_coefficients = coefficients + cell * cells->stride;
    if (cells->order == 1)
      for (int64_t i = 0; i < run_length; i++) values[completed_count + i] = *cell_coefficients;
    else
      CALL_WITH_ORDER(cells->order, EvaluateRun, cells, cell, first + completed_count, (int)run_length,
                      cell_coefficients, values + completed_count);
  }
}

/// A tile of labels in WIDTH consecutive segments, one in each lane, so that the prefix sums are vector
/// additions.
typedef struct {
  int length; ///< of a segment
  MfpDoubleVector s[TILE_SIZE / WIDTH], values[TILE_SIZE / WIDTH];
} ScanTile;

/// Replaces the tile's weighted values by the scan's results, and adds their moments to `running` [order].
MFP_VECTOR_FUNCTION void ScanSegments(int order, const double *restrict below, double *restrict running,
                                      ScanTile *restrict tile)
{
  MfpDoubleVector sums[MFP_MAX_ORDER] = {};

  for (int i = 0; i < tile->length; i++) {
    MfpDoubleVector term = tile->values[i];
#pragma GCC unroll 12
    for (int b = 0; b < order; b++, term *= tile->s[i]) sums[b] += term;
  }
  for (int b = 0; b < order; b++)
    for (int lane = 0; lane < WIDTH; lane++) {
      const double total = sums[b][lane];
      sums[b][lane] = running[b];
      running[b] += total;
    }
  for (int i = 0; i < tile->length; i++) {
    const MfpDoubleVector s = tile->s[i];
    MfpDoubleVector half_term = tile->values[i] / 2, result = {};
#pragma GCC unroll 12
    for (int b = 0; b < order; b++, half_term *= s) {
      // The triangles' fits have a + b < order.
      MfpDoubleVector factor = MfpBroadcastVector(below[(order - b - 1) * order + b]);
#pragma GCC unroll 12
      for (int a = order - b - 2; a >= 0; a--) factor = factor * s + below[a * order + b];
      const MfpDoubleVector midpoint = sums[b] + half_term;
      result += factor * midpoint;
      sums[b] = midpoint + half_term;
    }
    tile->values[i] = result;
  }
}

void MFP_VARIANT(MfpCellsScan)(const MfpCells *cells, int cell, int copy_count, const double *below,
                               const double *prefix_moments, double *f)
{
  const double center = (cells->edge[cell] + cells->edge[cell + 1]) / 2,
               scale = 2 / (cells->edge[cell + 1] - cells->edge[cell]);
  double running[MFP_MAX_ORDER];
  ScanTile tile;

  for (int b = 0; b < cells->order; b++) running[b] = prefix_moments[b];
  for (int64_t first = cells->first[cell]; first < cells->first[cell + 1];
       first += (int64_t)TILE_SIZE * copy_count) {
    const int64_t end = PetscMin(first + (int64_t)TILE_SIZE * copy_count, cells->first[cell + 1]);
    tile.length = (int)((end - first) / copy_count + WIDTH - 1) / WIDTH;
    for (int64_t lane = 0, k = first; lane < WIDTH; lane++)
      for (int i = 0; i < tile.length; i++, k += copy_count) {
        tile.s[i][lane] = k < end ? (cells->u[k] - center) * scale : 0;
        tile.values[i][lane] = k < end ? cells->weight[k] * (copy_count == 1 ? f[k] : f[k] + f[k + 1]) : 0;
      }
    if (cells->order == 1) ScanSegments(1, below, running, &tile);
    else CALL_WITH_ORDER(cells->order, ScanSegments, below, running, &tile);
    for (int64_t lane = 0, k = first; lane < WIDTH; lane++)
      for (int i = 0; i < tile.length && k < end; i++, k += copy_count)
        f[k] = f[k + copy_count - 1] = tile.values[i][lane];
  }
}

/// Means under a graphon on a device; see graphon/mean.h. The kernels need MFP_ORDER, the number of
/// coefficients on a cell. Each cell's particles are cut into tiles, and every sum has a fixed order.
#ifndef MFP_JIT
#pragma once

#include "kernels/prelude.h"
#endif

/// The coordinate of label u in a cell is s = (u - center) scale.
typedef struct {
  double center, scale;
} MfpCellMap;

/// What a pass needs to evaluate one field's mean in every population.
typedef struct {
  const double *coefficients, *prefix_terms; ///< `prefix_terms` is nullptr except for the diagonal kind.
  int64_t coefficient_stride, prefix_stride; ///< Between populations.
  const double *labels;
  const int *particle_cells; ///< nullptr if there is one cell.
  const MfpCellMap *cell_maps;
  int64_t cell_stride;
} MfpMeanView;

typedef struct {
  int64_t first;
  int count, cell;
} MfpMeanTile;

/// Entry (field, index, b) of an array is at data[field field_stride + index index_stride + b].
typedef struct {
  double *data;
  int64_t field_stride, index_stride;
} MfpFieldArray;

typedef struct {
  int64_t field_count, tile_count, cell_count, lane_count, copy_count;
  const MfpMeanTile *tiles;
  const int64_t *first_tiles; ///< [cell_count + 1]
  const MfpCellMap *cell_maps;
  const double *labels, *weights; ///< `weights` is nullptr if all equal `uniform_weight`.
  double uniform_weight;
  MfpFieldArray values, tile_moments, moments;

  // The diagonal kind. `prefix_terms` holds a copy of the values until the scan replaces it.
  MfpFieldArray prefix_terms, prefix_moments;
  const double *below; ///< [cell_count][order][order]
  int64_t is_transposed;
} MfpMeanArguments;

/// A matrix in compressed sparse row format, applied to each field.
typedef struct {
  int64_t field_count, row_count, lane_count;
  const int64_t *row_start;
  const int *columns;
  const double *entries;
  MfpFieldArray input, output;
} MfpSparseProductArguments;

#ifdef MFP_JIT
MFP_FUNCTION double MfpEvaluateMean(const MfpMeanView *mean, int order, int64_t population, int64_t i)
{
  const int cell = mean->particle_cells ? mean->particle_cells[i] : 0;
  const double *coefficients =
      mean->coefficients + population * mean->coefficient_stride + cell * mean->cell_stride;
  const double s =
      order > 1 ? (mean->labels[i] - mean->cell_maps[cell].center) * mean->cell_maps[cell].scale : 0;
  double value = coefficients[order - 1];

  MFP_UNROLL
  for (int a = order - 2; a >= 0; a--) value = value * s + coefficients[a];
  return mean->prefix_terms ? value + mean->prefix_terms[population * mean->prefix_stride + i] : value;
}
#endif

#ifdef MFP_ORDER
MFP_FUNCTION double *GetEntry(MfpFieldArray array, int64_t field, int64_t index)
{
  return array.data + field * array.field_stride + index * array.index_stride;
}

/// Returns the sum of `value` over this lane and the lower lanes of its warp.
MFP_FUNCTION double ScanWarp(double value)
{
  const int lane = threadIdx.x % 32;
  for (int distance = 1; distance < 32; distance *= 2) {
    const double lower = MfpShuffle(value, (lane - distance) & 31);
    if (lane >= distance) value += lower;
  }
  return value;
}

/// Sets tile_moments[field][tile][b] to sum_i weight_i f_i s_i^b, with `lane_count` threads for each tile.
MFP_KERNEL(ProjectTiles, MfpMeanArguments)
{
  enum { BATCH_SIZE = 4 }; // Loads that are in flight together.
  const int lane_count = (int)arguments.lane_count, lane = threadIdx.x % lane_count;
  const int64_t item = MfpGetThreadIndex() / lane_count, field = item / arguments.tile_count;
  const MfpMeanTile tile = arguments.tiles[item % arguments.tile_count];
  const MfpCellMap map = arguments.cell_maps[tile.cell];
  const int count = field < arguments.field_count ? tile.count : 0;
  double moments[MFP_ORDER] = {0};

  for (int first = lane; first < count; first += BATCH_SIZE * lane_count) {
    double values[BATCH_SIZE], weights[BATCH_SIZE], labels[BATCH_SIZE];
    MFP_UNROLL
    for (int k = 0; k < BATCH_SIZE; k++) {
      const int64_t i = tile.first + (first + k * lane_count < count ? first + k * lane_count : first);
      values[k] = *GetEntry(arguments.values, field, i);
      weights[k] = arguments.weights ? arguments.weights[i] : arguments.uniform_weight;
      labels[k] = MFP_ORDER > 1 ? arguments.labels[i] : 0;
    }
    MFP_UNROLL
    for (int k = 0; k < BATCH_SIZE; k++) {
      if (first + k * lane_count >= count) break;
      if (arguments.prefix_terms.data)
        *GetEntry(arguments.prefix_terms, field, tile.first + first + k * lane_count) = values[k];
      double term = weights[k] * values[k];
      MFP_UNROLL
      for (int b = 0; b < MFP_ORDER; b++, term *= (labels[k] - map.center) * map.scale) moments[b] += term;
    }
  }
  MFP_UNROLL
  for (int b = 0; b < MFP_ORDER; b++) {
    const double moment = MfpSumLanes(moments[b], lane_count);
    if (lane == 0 && field < arguments.field_count)
      GetEntry(arguments.tile_moments, field, item % arguments.tile_count)[b] = moment;
  }
}

/// Sums each cell's tiles into `moments`, with one warp for each sum. For the diagonal kind, also replaces
/// each tile's moments by the sum over the earlier tiles of its cell.
MFP_KERNEL(ReduceTiles, MfpMeanArguments)
{
  const int64_t warp = MfpGetThreadIndex() / 32, cell = warp / MFP_ORDER % arguments.cell_count;
  const int64_t field = warp / MFP_ORDER / arguments.cell_count, end = arguments.first_tiles[cell + 1];
  const int lane = threadIdx.x % 32, b = (int)(warp % MFP_ORDER);
  double sum = 0;

  if (field >= arguments.field_count) return;
  if (arguments.prefix_terms.data) {
    for (int64_t tile = arguments.first_tiles[cell] + lane; tile - lane < end; tile += 32) {
      double *moment = GetEntry(arguments.tile_moments, field, tile) + b;
      const double inclusive = ScanWarp(tile < end ? *moment : 0),
                   exclusive = MfpShuffle(inclusive, (lane - 1) & 31);
      if (tile < end) *moment = lane ? sum + exclusive : sum;
      sum += MfpShuffle(inclusive, 31);
    }
  } else {
    for (int64_t tile = arguments.first_tiles[cell] + lane; tile < end; tile += 32)
      sum += GetEntry(arguments.tile_moments, field, tile)[b];
    sum = MfpSumLanes(sum, 32);
  }
  if (lane == 0) GetEntry(arguments.moments, field, cell)[b] = sum;
}

/// As MfpCellsScan, with one warp for each tile and one lane for each label.
MFP_KERNEL(ScanTiles, MfpMeanArguments)
{
  const int64_t warp = MfpGetThreadIndex() / 32, field = warp / arguments.tile_count;
  const int lane = threadIdx.x % 32, copy_count = (int)arguments.copy_count;
  const MfpMeanTile tile = arguments.tiles[warp % arguments.tile_count];
  const MfpCellMap map = arguments.cell_maps[tile.cell];
  const double *below = arguments.below + (int64_t)tile.cell * MFP_ORDER * MFP_ORDER;
  double running[MFP_ORDER];

  if (field >= arguments.field_count) return;
  MFP_UNROLL
  for (int b = 0; b < MFP_ORDER; b++) {
    running[b] = GetEntry(arguments.tile_moments, field, warp % arguments.tile_count)[b];
    if (arguments.prefix_moments.data) running[b] += GetEntry(arguments.prefix_moments, field, tile.cell)[b];
    if (arguments.is_transposed) running[b] -= GetEntry(arguments.moments, field, tile.cell)[b];
  }
  for (int first = 0; first < tile.count; first += 32 * copy_count) {
    const bool is_active = first + lane * copy_count < tile.count;
    const int64_t i = tile.first + first + (is_active ? lane * copy_count : 0);
    const double s = (arguments.labels[i] - map.center) * map.scale;
    double *values = GetEntry(arguments.prefix_terms, field, i), term = 0, sum = 0;
    for (int copy = 0; copy < copy_count && is_active; copy++) term += values[copy];
    term *= arguments.weights ? arguments.weights[i] : arguments.uniform_weight;
    MFP_UNROLL
    for (int b = 0; b < MFP_ORDER; b++, term *= s) {
      const double prefix = running[b] + ScanWarp(term);
      double factor = 0;
      for (int a = MFP_ORDER - 1 - b; a >= 0; a--) factor = factor * s + below[a * MFP_ORDER + b];
      sum += factor * (prefix - term / 2);
      running[b] = MfpShuffle(prefix, 31);
    }
    for (int copy = 0; copy < copy_count && is_active; copy++) values[copy] = sum;
  }
}

MFP_KERNEL(MultiplySparse, MfpSparseProductArguments)
{
  const int lane_count = (int)arguments.lane_count, lane = threadIdx.x % lane_count;
  const int64_t item = MfpGetThreadIndex() / lane_count, row = item / arguments.field_count,
                field = item % arguments.field_count;
  double sum = 0;

  if (row < arguments.row_count)
    for (int64_t k = arguments.row_start[row] + lane; k < arguments.row_start[row + 1]; k += lane_count)
      sum += arguments.entries[k] * *GetEntry(arguments.input, field, arguments.columns[k]);
  sum = MfpSumLanes(sum, lane_count);
  if (lane == 0 && row < arguments.row_count) *GetEntry(arguments.output, field, row) = sum;
}
#endif

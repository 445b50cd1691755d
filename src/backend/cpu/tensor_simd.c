/// The tensor operations other than products, and the CPU's table of operations.
#include "backend/cpu/lanes.h"
#include "backend/cpu/tensor_kernels.h"

static PetscErrorCode ZeroArray(int64_t length, MfpReal *x)
{
  memset(x, 0, length * sizeof *x);
  return PETSC_SUCCESS;
}

static PetscErrorCode BroadcastRows(const MfpRowMap *arguments)
{
  const MfpRowMap map = *arguments;

  for (int row = 0; row < map.row_count; row++) {
    const int64_t source = MfpMapRow(&map, row) * map.stride, first = (int64_t)row * map.stride;
    for (int c = 0; c < map.stride; c += MFP_LANE_COUNT) {
      MfpLanes value = {};
      if (source >= 0) value = MFP_AT(map.x + source + c);
      if (map.factor) value *= MFP_AT(map.factor + first + c);
      if (map.addend) value += MFP_AT(map.addend + first + c);
      MFP_AT(map.y + first + c) = value;
    }
  }
  return PETSC_SUCCESS;
}

MFP_INLINE MfpLanes GetTerm(const MfpReal *y, const MfpReal *factor, int64_t index)
{
  if (factor) return MFP_AT(y + index) * MFP_AT(factor + index);
  return MFP_AT(y + index);
}

/// Adds rows [first, end) of y * factor into `sum`, through independent partial sums.
MFP_INLINE void AddRowRange(const MfpRowMap *map, const MfpReal *factor, int first, int end, MfpReal *sum)
{
  enum { UNROLL_COUNT = 4 };
  const int64_t stride = map->stride;
  const MfpReal *y = map->y;

  for (int c = 0; c < stride; c += MFP_LANE_COUNT) {
    MfpLanes sums[UNROLL_COUNT] = {MFP_AT(sum + c)};
    int64_t i = first * stride + c;
    for (; i + (UNROLL_COUNT - 1) * stride < end * stride; i += UNROLL_COUNT * stride)
      for (int k = 0; k < UNROLL_COUNT; k++) sums[k] += GetTerm(y, factor, i + k * stride);
    for (; i < end * stride; i += stride) sums[0] += GetTerm(y, factor, i);
    MFP_AT(sum + c) = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
}

static PetscErrorCode ReduceRows(const MfpRowMap *map)
{
  for (int row = 0, end; row < map->row_count; row = end) {
    const int64_t target = MfpMapRow(map, row);
    end = row + map->repeat_count;
    while (map->indices && end < map->row_count && map->indices[end] == target) end++;
    if (target < 0) continue;
    if (map->factor) AddRowRange(map, map->factor, row, end, map->x + target * map->stride);
    else AddRowRange(map, nullptr, row, end, map->x + target * map->stride);
  }
  return PETSC_SUCCESS;
}

/// Returns the vector at column c with its padding zeroed.
MFP_INLINE MfpLanes MaskPadding(MfpLanes x, int c, int width)
{
  if (c + MFP_LANE_COUNT <= width) return x;
  return MfpLanesSelect(MfpGetLaneIndices() < (MfpReal)(width - c), x, MfpLanesBroadcast(0));
}

// Each loop covers all rows, so that the sums of one row need not finish before the next row starts.
static PetscErrorCode NormalizeRows(const MfpLayerNorm *arguments)
{
  const MfpLayerNorm norm = *arguments;
  const int width = norm.column_count;
  const int64_t stride = MfpGetPaddedWidth(width), scale_stride = norm.is_shared ? 0 : stride;
  const MfpReal inverse_width = 1 / (MfpReal)width;
  MfpReal *means = norm.moments, *inverse_deviations = norm.moments + norm.row_count;

  for (int i = 0; i < norm.row_count; i++) {
    MfpLanes sum = {};
    for (int c = 0; c < width; c += MFP_LANE_COUNT) sum += MFP_AT(norm.x + i * stride + c);
    means[i] = inverse_width * MfpLanesSum(sum);
  }
  for (int i = 0; i < norm.row_count; i++) {
    MfpLanes sum = {};
    for (int c = 0; c < width; c += MFP_LANE_COUNT) {
      const MfpLanes centered = MaskPadding(MFP_AT(norm.x + i * stride + c) - means[i], c, width);
      sum += centered * centered;
    }
    inverse_deviations[i] = inverse_width * MfpLanesSum(sum);
  }
  for (int i = 0; i < norm.row_count; i++)
    inverse_deviations[i] = (MfpReal)(1 / sqrt(inverse_deviations[i] + 1e-5));
  for (int64_t i = 0; i < norm.row_count; i++) {
    const MfpReal *scale = norm.scale + i * scale_stride, *shift = norm.shift + i * scale_stride;
    const MfpLanes mean = MfpLanesBroadcast(means[i]), factor = MfpLanesBroadcast(inverse_deviations[i]);
    for (int c = 0; c < stride; c += MFP_LANE_COUNT) {
      const MfpLanes normalized = (MFP_AT(norm.x + i * stride + c) - mean) * factor;
      MFP_AT(norm.y + i * stride + c) =
          MaskPadding((1 + MFP_AT(scale + c)) * normalized + MFP_AT(shift + c), c, width);
    }
  }
  return PETSC_SUCCESS;
}

// With n the normalized x and g = dLoss/dn:  x_bar = (g - mean g - n mean(g n)) / sqrt(var x + 1e-5).
static PetscErrorCode NormalizeRowsAdjoint(const MfpLayerNorm *arguments)
{
  enum { GROUP_SIZE = 8 };
  const MfpLayerNorm norm = *arguments;
  const int width = norm.column_count;
  const int64_t stride = MfpGetPaddedWidth(width), scale_stride = norm.is_shared ? 0 : stride;
  const MfpReal inverse_width = 1 / (MfpReal)width, *inverse_deviations = norm.moments + norm.row_count;

  for (int first = 0; first < norm.row_count; first += GROUP_SIZE) {
    const int end = PetscMin(first + GROUP_SIZE, norm.row_count);
    MfpReal mean_g[GROUP_SIZE], mean_gn[GROUP_SIZE];
    for (int64_t i = first; i < end; i++) {
      const MfpLanes mean = MfpLanesBroadcast(norm.moments[i]),
                     factor = MfpLanesBroadcast(inverse_deviations[i]);
      MfpLanes sum_g = {}, sum_gn = {};
      for (int c = 0; c < width; c += MFP_LANE_COUNT) {
        const MfpLanes normalized = (MFP_AT(norm.x + i * stride + c) - mean) * factor;
        const MfpLanes y_bar = MFP_AT(norm.y_bar + i * stride + c);
        const MfpLanes g = y_bar * (1 + MFP_AT(norm.scale + i * scale_stride + c));
        MFP_AT(norm.scale_bar + i * scale_stride + c) += y_bar * normalized;
        MFP_AT(norm.shift_bar + i * scale_stride + c) += y_bar;
        sum_g += g;
        sum_gn += g * normalized;
      }
      mean_g[i - first] = inverse_width * MfpLanesSum(sum_g);
      mean_gn[i - first] = inverse_width * MfpLanesSum(sum_gn);
    }
    for (int64_t i = first; i < end; i++) {
      const MfpLanes mean = MfpLanesBroadcast(norm.moments[i]),
                     factor = MfpLanesBroadcast(inverse_deviations[i]);
      for (int c = 0; c < stride; c += MFP_LANE_COUNT) {
        const MfpLanes normalized = (MFP_AT(norm.x + i * stride + c) - mean) * factor;
        const MfpLanes g =
            MFP_AT(norm.y_bar + i * stride + c) * (1 + MFP_AT(norm.scale + i * scale_stride + c));
        MfpLanes x_bar =
            MaskPadding(factor * (g - mean_g[i - first] - normalized * mean_gn[i - first]), c, width);
        if (norm.accumulates) x_bar += MFP_AT(norm.x_bar + i * stride + c);
        MFP_AT(norm.x_bar + i * stride + c) = x_bar;
      }
    }
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode DropOut(const MfpDropoutMask *arguments)
{
  enum { CHUNK_SIZE = 256 };
  MfpDropoutMask mask = *arguments;
  const int64_t quarter_length = mask.sample_length / 4;
  double uniform[CHUNK_SIZE] = {};

  for (int64_t sample = 0; sample < mask.sample_count; sample++, mask.stream.sample++)
    for (int64_t first = 0; first < quarter_length; first += CHUNK_SIZE) {
      const int count = (int)PetscMin(CHUNK_SIZE, quarter_length - first);
      if (mask.threshold) MFP_VARIANT(MfpRandomUniform)(mask.stream, first, count, uniform);
      for (int quarter = 0; quarter < 4; quarter++) {
        const int64_t offset = sample * mask.sample_length + quarter * quarter_length + first;
#pragma omp simd
        for (int i = 0; i < count; i++) MfpDropOutEntry(&mask, uniform[i], quarter, offset + i);
      }
    }
  return PETSC_SUCCESS;
}

static PetscErrorCode UpdateAdam(const MfpAdamStep *arguments)
{
  const MfpAdamStep step = *arguments;

#pragma omp simd
  for (int64_t i = 0; i < step.length; i++) MfpUpdateAdamEntry(&step, i);
  return PETSC_SUCCESS;
}

static PetscErrorCode SumSquares(int64_t length, const MfpReal *x, double *result)
{
  double sum = 0;

#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < length; i++) sum += (double)x[i] * x[i];
  *result = sum;
  return PETSC_SUCCESS;
}

const MfpTensorOperations *MFP_VARIANT(MfpGetCpuTensorOperations)(void)
{
  static const MfpTensorOperations operations = {.zero = ZeroArray,
                                                 .multiply = MFP_VARIANT(MfpMultiplyTensors),
                                                 .broadcast_rows = BroadcastRows,
                                                 .reduce_rows = ReduceRows,
                                                 .normalize = NormalizeRows,
                                                 .normalize_adjoint = NormalizeRowsAdjoint,
                                                 .drop_out = DropOut,
                                                 .update_adam = UpdateAdam,
                                                 .sum_squares = SumSquares};
  return &operations;
}

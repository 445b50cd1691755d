/// The device kernels of the tensor operations. backend/tensor_device.c launches them.
#ifndef MFP_JIT
#pragma once

#include "kernels/tensor_arguments.h"
#endif

/// One stage of a reduction of rows. Block (x, y) sums chunk y of the rows that map to one vector of `map.x`.
typedef struct {
  MfpRowMap map;
  int candidate_count, chunk_size; ///< the rows that may map to one row, in all and in a chunk
  MfpReal *partial_sums;           ///< [chunk][period][stride] if there are several chunks, else nullptr
} MfpRowReduction;

typedef struct {
  MfpTensorProduct product;
  bool has_product; ///< `c` holds A B
} MfpEpilogueArguments;

typedef struct {
  int64_t length;
  const MfpReal *x;
  double *partial_sums; ///< one for each warp
} MfpSquaresArguments;

enum { MFP_REDUCTION_WIDTH = 16, MFP_MAX_REDUCTION_LANE_COUNT = 32 };

#ifdef MFP_JIT
MFP_KERNEL(ApplyEpilogue, MfpEpilogueArguments)
{
  const MfpTensorProduct *p = &arguments.product;
  const int stride = MfpGetPaddedWidth(p->n);

  MFP_FOR_EACH_INDEX (i, (int64_t)p->m * stride) {
    const int column = (int)(i % stride);
    MfpReal v = arguments.has_product && column < p->n ? p->c[i] : 0;
    if (p->bias) v += p->bias[column];
    if (p->addend) v += p->addend[i];
    if (p->preactivation) p->preactivation[i] = v;
    if (p->epilogue == MFP_EPILOGUE_TANH) v = MfpComputeTanh(v);
    if (p->epilogue == MFP_EPILOGUE_TANH_ADJOINT) v *= 1 - p->auxiliary[i] * p->auxiliary[i];
    if (p->epilogue == MFP_EPILOGUE_SCALE) v *= p->auxiliary[i];
    if (p->epilogue == MFP_EPILOGUE_SWISH) {
      const MfpReal gate = MfpComputeSigmoid(v);
      v *= gate;
      p->auxiliary[i] = gate + v * (1 - gate);
    }
    p->c[i] = v;
  }
}

MFP_KERNEL(BroadcastRows, MfpRowMap)
{
  MFP_FOR_EACH_INDEX (i, (int64_t)arguments.row_count * arguments.stride) {
    const int64_t source = MfpMapRow(&arguments, (int)(i / arguments.stride));
    MfpReal value = source < 0 ? 0 : arguments.x[source * arguments.stride + i % arguments.stride];
    if (arguments.factor) value *= arguments.factor[i];
    arguments.y[i] = arguments.addend ? value + arguments.addend[i] : value;
  }
}

MFP_KERNEL(ReduceRows, MfpRowReduction)
{
  __shared__ MfpReal sums[MFP_MAX_REDUCTION_LANE_COUNT * MFP_REDUCTION_WIDTH];
  const MfpRowMap *map = &arguments.map;
  const int64_t entry = (int64_t)blockIdx.x * MFP_REDUCTION_WIDTH + threadIdx.x % MFP_REDUCTION_WIDTH;
  const int target = (int)(entry / map->stride), column = (int)(entry % map->stride);
  const int lane = threadIdx.x / MFP_REDUCTION_WIDTH, lane_count = blockDim.x / MFP_REDUCTION_WIDTH;
  const int first = blockIdx.y * arguments.chunk_size, remaining_count = arguments.candidate_count - first;
  const int end = first + (remaining_count < arguments.chunk_size ? remaining_count : arguments.chunk_size);
  MfpReal sum = 0;

  int j = first + lane;
  // The sum of all rows, a bias's gradient, is bound by latency unless several loads are in flight.
  if (map->period == 1 && !map->indices && !map->factor)
    for (; j + 7 * lane_count < end; j += 8 * lane_count) {
      MfpReal terms[8];
      MFP_UNROLL
      for (int k = 0; k < 8; k++) terms[k] = map->y[(int64_t)(j + k * lane_count) * map->stride + column];
      MFP_UNROLL
      for (int k = 0; k < 8; k++) sum += terms[k];
    }
  for (; j < end; j += lane_count) {
    int64_t row = j;
    if (map->indices && map->indices[j] != target) continue;
    if (!map->indices && map->period > 1)
      row = ((int64_t)(j / map->repeat_count) * map->period + target) * map->repeat_count +
            j % map->repeat_count;
    const int64_t i = row * map->stride + column;
    sum += map->factor ? map->y[i] * map->factor[i] : map->y[i];
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (lane > 0) return;
  for (int k = 1; k < lane_count; k++) sum += sums[k * MFP_REDUCTION_WIDTH + threadIdx.x];
  if (arguments.partial_sums)
    arguments.partial_sums[(int64_t)blockIdx.y * map->period * map->stride + entry] = sum;
  else map->x[entry] += sum;
}

/// A warp takes one row in this kernel and the next.
MFP_KERNEL(Normalize, MfpLayerNorm)
{
  const int64_t row = MfpGetThreadIndex() / 32;
  const int lane = threadIdx.x % 32, width = arguments.column_count, stride = MfpGetPaddedWidth(width);
  const int64_t first = row * stride, first_scale = arguments.is_shared ? 0 : first;
  MfpReal sum = 0, square_sum = 0;

  if (row >= arguments.row_count) return;
  const MfpReal *x = arguments.x + first;
  for (int c = lane; c < width; c += 32) sum += x[c];
  const MfpReal mean = (MfpReal)MfpSumLanes(sum, 32) / width;
  for (int c = lane; c < width; c += 32) square_sum += (x[c] - mean) * (x[c] - mean);
  const MfpReal factor = (MfpReal)rsqrt(MfpSumLanes(square_sum, 32) / width + 1e-5);
  if (lane == 0) arguments.moments[row] = mean, arguments.moments[arguments.row_count + row] = factor;
  for (int c = lane; c < stride; c += 32)
    arguments.y[first + c] = c < width ? (1 + arguments.scale[first_scale + c]) * ((x[c] - mean) * factor) +
                                             arguments.shift[first_scale + c]
                                       : 0;
}

/// With a shared scale, it only sets scale_bar [row_count][stride] to each row's term.
MFP_KERNEL(NormalizeAdjoint, MfpLayerNorm)
{
  const int64_t row = MfpGetThreadIndex() / 32;
  const int lane = threadIdx.x % 32, width = arguments.column_count, stride = MfpGetPaddedWidth(width);
  const int64_t first = row * stride;
  MfpReal sum_g = 0, sum_gn = 0;

  if (row >= arguments.row_count) return;
  const MfpReal *x = arguments.x + first, *y_bar = arguments.y_bar + first;
  const MfpReal *scale = arguments.scale + (arguments.is_shared ? 0 : first);
  const MfpReal mean = arguments.moments[row], factor = arguments.moments[arguments.row_count + row];
  for (int c = lane; c < width; c += 32) {
    sum_g += y_bar[c] * (1 + scale[c]);
    sum_gn += y_bar[c] * (1 + scale[c]) * ((x[c] - mean) * factor);
  }
  const MfpReal mean_g = (MfpReal)MfpSumLanes(sum_g, 32) / width,
                mean_gn = (MfpReal)MfpSumLanes(sum_gn, 32) / width;
  for (int c = lane; c < stride; c += 32) {
    const MfpReal normalized = (x[c] - mean) * factor, bar = y_bar[c];
    const MfpReal x_bar = c < width ? factor * (bar * (1 + scale[c]) - mean_g - normalized * mean_gn) : 0;
    arguments.x_bar[first + c] = arguments.accumulates ? arguments.x_bar[first + c] + x_bar : x_bar;
    if (arguments.is_shared) {
      arguments.scale_bar[first + c] = bar * normalized;
    } else {
      arguments.scale_bar[first + c] += bar * normalized;
      arguments.shift_bar[first + c] += bar;
    }
  }
}

MFP_KERNEL(DropOut, MfpDropoutMask)
{
  const int64_t quarter_length = arguments.sample_length / 4;

  MFP_FOR_EACH_INDEX (i, arguments.sample_count * quarter_length) {
    const int64_t sample = i / quarter_length, index = i % quarter_length;
    MfpRandomStream stream = arguments.stream;
    stream.sample += (uint32_t)sample;
    const double uniform = MfpSampleUniform(stream, index);
    for (int quarter = 0; quarter < 4; quarter++)
      MfpDropOutEntry(&arguments, uniform, quarter, (4 * sample + quarter) * quarter_length + index);
  }
}

MFP_KERNEL(UpdateAdam, MfpAdamStep)
{
  MFP_FOR_EACH_INDEX (i, arguments.length) MfpUpdateAdamEntry(&arguments, i);
}

MFP_KERNEL(SumSquares, MfpSquaresArguments)
{
  double sum = 0;

  MFP_FOR_EACH_INDEX (i, arguments.length) sum += (double)arguments.x[i] * arguments.x[i];
  sum = MfpSumLanes(sum, 32);
  if (threadIdx.x % 32 == 0) arguments.partial_sums[MfpGetThreadIndex() / 32] = sum;
}
#endif

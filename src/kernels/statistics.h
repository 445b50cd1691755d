/// The device kernels of particles/statistics.h. One warp takes one slice of one bin.
#ifndef MFP_JIT
#pragma once

#include "kernels/prelude.h"
#endif

typedef struct MfpSliceSummary {
  double moment, extrema[2];
} MfpSliceSummary;

typedef struct {
  int64_t bin_count, slice_count;
  const int64_t *offsets;
  const double *x, *weights; ///< `weights` is nullptr if all equal `uniform_weight`.
  double uniform_weight;

  const double *centers;
  int64_t center_stride;
  MfpSliceSummary *summaries;

  const double *factors;
  double low, inverse_width;
  int64_t cell_count;
  uint64_t *masses; ///< [bin][cell] in fixed point, whose sums do not depend on their order.
} MfpStatisticsArguments;

#define MFP_FIXED_POINT_ONE 0x1p62

/// Returns the histogram cell of `x`, which is at least `low` or is NaN.
MFP_FUNCTION int64_t MfpFindHistogramCell(double x, double low, double inverse_width, int64_t cell_count)
{
  const double position = (x - low) * inverse_width, last = (double)(cell_count - 1);
  return (int64_t)(position < last ? position : last);
}

#ifdef MFP_JIT
/// Sets this thread's first particle and the end of its slice, and returns its bin.
MFP_FUNCTION int64_t FindSlice(const MfpStatisticsArguments *arguments, int64_t *first, int64_t *end)
{
  const int64_t warp = MfpGetThreadIndex() / 32, bin = warp / arguments->slice_count,
                slice = warp % arguments->slice_count;

  if (bin >= arguments->bin_count) return -1;
  const int64_t offset = arguments->offsets[bin], count = arguments->offsets[bin + 1] - offset;
  *first = offset + slice * count / arguments->slice_count + threadIdx.x % 32;
  *end = offset + (slice + 1) * count / arguments->slice_count;
  return bin;
}

MFP_KERNEL(SummarizeSlices, MfpStatisticsArguments)
{
  int64_t first, end;
  const int64_t bin = FindSlice(&arguments, &first, &end);
  MfpSliceSummary summary = {0, {-INFINITY, -INFINITY}};

  if (bin < 0) return;
  const double center = arguments.centers ? arguments.centers[bin * arguments.center_stride] : 0;
  for (int64_t i = first; i < end; i += 32) {
    const double x = arguments.x[i],
                 weight = arguments.weights ? arguments.weights[i] : arguments.uniform_weight;
    summary.moment += weight * (arguments.centers ? (x - center) * (x - center) : x);
    summary.extrema[0] = fmax(summary.extrema[0], -x);
    summary.extrema[1] = fmax(summary.extrema[1], x);
  }
  summary.moment = MfpSumLanes(summary.moment, 32);
  for (int distance = 16; distance > 0; distance /= 2)
    for (int k = 0; k < 2; k++)
      summary.extrema[k] =
          fmax(summary.extrema[k], MfpShuffle(summary.extrema[k], (threadIdx.x % 32) ^ distance));
  if (threadIdx.x % 32 == 0) arguments.summaries[MfpGetThreadIndex() / 32] = summary;
}

MFP_KERNEL(CountCells, MfpStatisticsArguments)
{
  int64_t first, end;
  const int64_t bin = FindSlice(&arguments, &first, &end);

  if (bin < 0) return;
  for (int64_t i = first; i < end; i += 32) {
    const double weight = (arguments.weights ? arguments.weights[i] : arguments.uniform_weight) *
                          (arguments.factors ? arguments.factors[i] : 1);
    const int64_t cell =
        MfpFindHistogramCell(arguments.x[i], arguments.low, arguments.inverse_width, arguments.cell_count);
    atomicAdd(&arguments.masses[bin * arguments.cell_count + cell],
              (uint64_t)(weight * MFP_FIXED_POINT_ONE + 0.5));
  }
}
#endif

/// The continuous ranked probability score (CRPS) of quantile functions, by quadrature over 16 particles with
/// stratified labels, and its gradient. It is twice the mean pinball loss, which is a proper score.
#pragma once

#include "kernels/real.h"
#include "tasks/forecast/features/window_batch.h"
#include "tasks/forecast/model/law.h"

constexpr int MFP_LOSS_BLOCK_SIZE = 256;

/// A block of points, as a structure of arrays.
typedef struct {
  MfpReal errors[MFP_LOSS_BLOCK_SIZE]; ///< truth - median
  MfpReal slopes[2][MFP_LOSS_BLOCK_SIZE], curvatures[2][MFP_LOSS_BLOCK_SIZE];
  /// The weights of the particles below and above the truth. A particle beyond a bound on which the truth
  /// lies is clipped to the truth, so its weight is 0.
  MfpReal weights[2][MFP_LOSS_BLOCK_SIZE];
  MfpReal medians_bar[MFP_LOSS_BLOCK_SIZE];
  MfpReal slopes_bar[2][MFP_LOSS_BLOCK_SIZE], curvatures_bar[2][MFP_LOSS_BLOCK_SIZE];
  /// For a network: the slope at a raw output of 0, and the derivative of log(curvature) by the raw tail.
  MfpReal base_slopes[MFP_LOSS_BLOCK_SIZE], tail_derivatives[2][MFP_LOSS_BLOCK_SIZE];
} MfpLossBlock;

static inline void MfpLossBlockSetTruth(MfpLossBlock *block, int index, double median,
                                        const MfpForecastPoint *point, double weight)
{
  block->errors[index] = (MfpReal)(point->truth - median);
  for (int side = 0; side < 2; side++)
    block->weights[side][index] = point->is_at_bound[side] ? 0 : (MfpReal)weight;
}

static inline void MfpLossBlockSetPoint(MfpLossBlock *block, int index, const MfpQuantileFunction *function,
                                        const MfpForecastPoint *point, double weight)
{
  MfpLossBlockSetTruth(block, index, function->median, point, weight);
  for (int side = 0; side < 2; side++) {
    block->slopes[side][index] = (MfpReal)function->slopes[side];
    block->curvatures[side][index] = (MfpReal)function->curvatures[side];
  }
}

/// Replaces a network's raw outputs in `slopes` and `curvatures` by the positive values that they stand for.
MFP_SIMD_DECLARE(void, MfpLossBlockTransformOutputs, int count, MfpLossBlock *block);

/// Returns the weighted sum of the scores of the first `count` points, and sets the `_bar` arrays.
MFP_SIMD_DECLARE(double, MfpLossBlockEvaluate, int count, MfpLossBlock *block);

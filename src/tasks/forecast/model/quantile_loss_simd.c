#include "tasks/forecast/model/quantile_loss.h"

#include <tgmath.h>

#include "backend/cpu/lanes.h"

constexpr int SIDE_LEVEL_COUNT = 8;

void MFP_VARIANT(MfpLossBlockTransformOutputs)(int count, MfpLossBlock *block)
{
  constexpr MfpReal tail_ratio = 0.15F; // of the curvature to the slope, at a raw output of 0
  constexpr MfpReal min_log_slope = -16;
  constexpr MfpReal max_log_slope = 10;

  for (int side = 0; side < 2; side++) {
    MfpReal *slopes = block->slopes[side], *curvatures = block->curvatures[side];
    for (int i = 0; i < count; i++) slopes[i] = PetscClipInterval(slopes[i], min_log_slope, max_log_slope);
    for (int i = 0; i < count; i += MFP_LANE_COUNT) {
      const MfpLanesFraction power = MfpLanesExp2AsFraction(MFP_AT(slopes + i) * (MfpReal)M_LOG2E);
      MFP_AT(slopes + i) = MFP_AT(block->base_slopes + i) * power.numerator / power.denominator;
    }
#pragma omp simd
    for (int i = 0; i < count; i++) {
      // tail + root cancels for a negative tail, where it equals 1 / (root - tail).
      const MfpReal tail = curvatures[i], root = sqrt(1 + tail * tail), sum = root + fabs(tail);
      curvatures[i] = slopes[i] * tail_ratio * (tail < 0 ? 1 / sum : sum);
      block->tail_derivatives[side][i] = 1 / root;
    }
  }
}

double MFP_VARIANT(MfpLossBlockEvaluate)(int count, MfpLossBlock *block)
{
  // The tail probabilities of the particles on each side of the median, and their normal scores.
  static const MfpReal tails[SIDE_LEVEL_COUNT] = {0.02F, 0.06F, 0.12F, 0.19F, 0.26F, 0.33F, 0.40F, 0.47F};
  static const MfpReal scores[SIDE_LEVEL_COUNT] = {2.053749F, 1.554774F, 1.174987F, 0.877896F,
                                                   0.643345F, 0.439913F, 0.253347F, 0.075270F};
  // The kink of the pinball loss is smoothed over this width, so that finite differences can check the
  // gradient.
  constexpr MfpReal squared_width = 1e-5F;
  MfpReal losses[MFP_LOSS_BLOCK_SIZE];
  for (int i = 0; i < count; i++) losses[i] = block->medians_bar[i] = 0;
  for (int side = 0; side < 2; side++) {
    const MfpReal sign = side ? 1 : -1;
#pragma omp simd
    for (int i = 0; i < count; i++) {
      const MfpReal outer_weight = block->weights[!side][i] / (2 * SIDE_LEVEL_COUNT);
      const MfpReal inner_weight = block->weights[side][i] / (2 * SIDE_LEVEL_COUNT);
      MfpReal loss = 0, median_bar = 0, slope_bar = 0, curvature_bar = 0;
#pragma GCC unroll 8
      for (int k = 0; k < SIDE_LEVEL_COUNT; k++) {
        // `excess` is positive if the truth is farther from the median, on this side, than the particle.
        const MfpReal score = scores[k];
        const MfpReal excess =
            sign * block->errors[i] - score * (block->slopes[side][i] + score * block->curvatures[side][i]);
        const MfpReal magnitude = sqrt(excess * excess + squared_width);
        const MfpReal outer = outer_weight * (1 - tails[k]), inner = inner_weight * tails[k];
        const MfpReal excess_bar = outer - inner + (outer + inner) * excess / magnitude;
        loss += (outer - inner) * excess + (outer + inner) * magnitude;
        median_bar -= excess_bar;
        slope_bar -= excess_bar * score;
        curvature_bar -= excess_bar * score * score;
      }
      losses[i] += loss;
      block->medians_bar[i] += sign * median_bar;
      block->slopes_bar[side][i] = slope_bar;
      block->curvatures_bar[side][i] = curvature_bar;
    }
  }
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; i++) sum += losses[i];
  return sum;
}

/// The per-pair bodies of the gradient's control variate, and their device kernels. The method is described
/// in tasks/control/deep_graphon/control_variate.h.
#ifndef MFP_JIT
#pragma once

#include "kernels/prelude.h"
#endif

enum { MFP_LABEL_BIN_COUNT = 8, MFP_MAX_COUPLED_STATE_COUNT = 8 };

/// One step of one population. Particle arrays are [states][particle_count].
typedef struct {
  int state_count, column_count;
  int64_t particle_count, slice_count;
  int64_t bin_offsets[MFP_LABEL_BIN_COUNT + 1];
  double scale;
  const double *weights, *states, *noise_increments;
  const double *hessians; ///< [bins][states][column_count]
  double *sums;           ///< [bins][states][slice_count][column_count + 2]
  double *costates;
} MfpControlVariateStep;

/// Subtracts row `z` of Z times the noise from the costates of `state` of the antithetic pair at particle p,
/// and adds the pair's terms of the normal equations to sums [column_count + 2].
MFP_FUNCTION void MfpSubtractPairVariate(const MfpControlVariateStep *step, int column_count, int state,
                                         int64_t p, const double *restrict z, double *restrict sums)
{
  const int64_t first = (state - state % column_count) * step->particle_count + p;
  const double weight = step->scale * step->weights[p];
  double *restrict costates = step->costates + state * step->particle_count + p;
  double difference[MFP_MAX_COUPLED_STATE_COUNT], residual = (costates[0] - costates[1]) / weight,
                                                  noise[2] = {0};

  sums[column_count + 1] += residual * residual;
  for (int j = 0; j < column_count; j++) {
    const int64_t index = first + j * step->particle_count;
    difference[j] = step->states[index] - step->states[index + 1];
    residual -= z[j] * difference[j];
    for (int member = 0; member < 2; member++) noise[member] += z[j] * step->noise_increments[index + member];
  }
  for (int member = 0; member < 2; member++) costates[member] -= weight * noise[member];
  for (int j = 0; j < column_count; j++) sums[j] += residual * difference[j];
  sums[column_count] += difference[state % column_count] * difference[state % column_count];
}

typedef struct {
  int64_t pair_count;
  const double *increments;
  double *saved;
} MfpNoiseCopy;

/// Copies the noise increments of one antithetic pair without their common part. That part shifts the entire
/// population, whose response is not Z.
MFP_FUNCTION void MfpRemoveCommonNoise(const MfpNoiseCopy *copy, int64_t pair)
{
  copy->saved[2 * pair] = (copy->increments[2 * pair] - copy->increments[2 * pair + 1]) / 2;
  copy->saved[2 * pair + 1] = -copy->saved[2 * pair];
}

#ifdef MFP_JIT
/// One warp takes one slice of one bin and state.
MFP_KERNEL(SubtractVariate, MfpControlVariateStep)
{
  const int64_t warp = MfpGetThreadIndex() / 32, row = warp / arguments.slice_count,
                bin = row / arguments.state_count;
  double sums[MFP_COLUMN_COUNT + 2] = {0};

  if (bin >= MFP_LABEL_BIN_COUNT) return;
  for (int64_t p = arguments.bin_offsets[bin] + 2 * (warp % arguments.slice_count * 32 + threadIdx.x % 32);
       p < arguments.bin_offsets[bin + 1]; p += 64 * arguments.slice_count)
    MfpSubtractPairVariate(&arguments, MFP_COLUMN_COUNT, (int)(row % arguments.state_count), p,
                           arguments.hessians + row * MFP_COLUMN_COUNT, sums);
  for (int j = 0; j < MFP_COLUMN_COUNT + 2; j++) {
    const double sum = MfpSumLanes(sums[j], 32);
    if (threadIdx.x % 32 == 0) arguments.sums[warp * (MFP_COLUMN_COUNT + 2) + j] += sum;
  }
}

MFP_KERNEL(RemoveCommonNoise, MfpNoiseCopy)
{
  if (MfpGetThreadIndex() < arguments.pair_count) MfpRemoveCommonNoise(&arguments, MfpGetThreadIndex());
}
#endif

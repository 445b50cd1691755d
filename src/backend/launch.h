/// Arithmetic for the shapes of launches.
#pragma once

#include "backend/backend.h"

static inline int64_t MfpDivideRoundingUp(int64_t dividend, int64_t divisor)
{
  return (dividend + divisor - 1) / divisor;
}

/// Returns the number of threads that should share a row, if `row_count` rows hold `entry_count` entries: a
/// power of two up to a warp, such that each thread gets about two entries or more.
static inline int MfpChooseLaneCount(int64_t entry_count, int64_t row_count)
{
  int lane_count = 1;
  while (lane_count < 32 && entry_count >= 4 * row_count * lane_count) lane_count *= 2;
  return lane_count;
}

/// Launches a one-dimensional grid of at least `thread_count` threads.
static inline PetscErrorCode MfpKernelLaunchThreads(MfpKernel kernel, int64_t thread_count,
                                                    const void *arguments)
{
  constexpr int block_size = 128;
  return MfpKernelLaunch(kernel,
                         (MfpLaunchShape){.block_count = MfpDivideRoundingUp(thread_count, block_size),
                                          .thread_count = block_size},
                         arguments);
}

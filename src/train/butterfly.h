/// An in-place reduce-scatter and allgather of a long vector. There is one stage for each prime factor of the
/// rank count, in which each group of ranks splits its range among its ranks. Adjacent ranks communicate
/// first, so the long messages stay within a node: with 256 ranks at 64 per node, each sends 8 messages, and
/// 1.2% of the vector crosses the network. MPI_Reduce_scatter would need a second buffer.
#pragma once

#include "base/ranks.h"
#include "kernels/real.h"

typedef struct {
  int group_size, group_rank, rank_stride; ///< The group consists of every `rank_stride`-th rank.
  MfpRange range;                          ///< The range of the vector that the group holds.
} MfpButterflyStage;

typedef struct {
  MPI_Comm comm;
  int rank, stage_count;
  MfpButterflyStage stages[31];
  MfpRange local_range; ///< This rank's range, in multiples of MFP_PADDING values.
  MfpReal *receive_buffer;
} MfpButterfly;

/// Collective. `length` is a multiple of MFP_PADDING.
PetscErrorCode MfpButterflyCreate(MfpPool pool, MPI_Comm comm, int64_t length, MfpButterfly *butterfly);

/// Collective. Leaves the sums in the local range of values [length], and partial sums elsewhere.
PetscErrorCode MfpButterflyReduceScatter(const MfpButterfly *butterfly, MfpReal *values);

/// Collective. Copies each rank's local range of values [length] to all other ranks.
PetscErrorCode MfpButterflyAllgather(const MfpButterfly *butterfly, MfpReal *values);

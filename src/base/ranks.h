/// Distribution of work over MPI ranks.
#pragma once

#include "base/pool.h"

/// The index range [first, first + count).
typedef struct {
  int64_t first, count;
} MfpRange;

/// Partitions `total_count` items into `part_count` contiguous ranges whose sizes differ by at most one, and
/// returns range `part_index`. Larger ranges come first, so range 0 is empty only if all are.
MfpRange MfpPartitionRange(int64_t total_count, int part_count, int part_index);

/// A `batch_rank_count` x `particle_rank_count` grid of ranks. A batch of populations is partitioned over the
/// rows, and each population's particles over the consecutive ranks of one row.
typedef struct {
  MPI_Comm world;
  MPI_Comm particle_comm; ///< this rank's row, in which its rank is `particle_rank`
  MPI_Comm batch_comm;    ///< this rank's column, in which its rank is `batch_rank`
  int rank, rank_count;
  int batch_rank, batch_rank_count;
  int particle_rank, particle_rank_count;
} MfpProcessGrid;

/// Collective. Creates the grid for `batch_size` populations of `particle_count` particles. If
/// `particle_rank_count` < 1, chooses the shape that minimizes the maximum work per rank.
PetscErrorCode MfpProcessGridCreate(MfpPool pool, MPI_Comm world, int64_t particle_rank_count,
                                    int64_t batch_size, int64_t particle_count, MfpProcessGrid *grid);

/// Collective. Sums `values` [count] over the ranks in place. The time counts as the exchange phase.
PetscErrorCode MfpAllreduceSum(MPI_Comm comm, int64_t count, double *values);

/// Collective. Takes the maximum of `values` [count] over the ranks in place. The time counts as the exchange
/// phase.
PetscErrorCode MfpAllreduceMax(MPI_Comm comm, int64_t count, double *values);

/// Collective. Replaces `*text` on every rank with a copy of rank 0's string, which `pool` owns.
PetscErrorCode MfpBroadcastString(MfpPool pool, MPI_Comm comm, const char **text);

/// Collective. Sets `equal` if `value` is the same on all ranks.
PetscErrorCode MfpCompareAcrossRanks(MPI_Comm comm, uint64_t value, bool *equal);

/// Collective. Runs a non-collective call on rank 0 and synchronizes its error code.
#define MfpCallOnRoot(comm, ...)                                                    \
  do {                                                                              \
    int rank_;                                                                      \
    PetscCallMPI(MPI_Comm_rank(comm, &rank_));                                      \
    PetscCall(MfpSynchronizeError(comm, rank_ == 0 ? __VA_ARGS__ : PETSC_SUCCESS)); \
  } while (0)

/// Collective. Transfers ownership of a communicator to the pool.
PetscErrorCode MfpPoolAdoptComm(MfpPool pool, MPI_Comm comm);

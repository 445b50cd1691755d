/// Read-only arrays that rank 0 fills and that each node holds once, in shared memory.
#pragma once

#include "base/ranks.h"

typedef struct {
  void *address; ///< the address of the array's pointer
  int64_t bytes; ///< significant on rank 0 only
} MfpSharedArray;

#define MFP_SHARED_ARRAY(pointer, count) ((MfpSharedArray){&(pointer), (count) * (int64_t)sizeof *(pointer)})

typedef struct {
  MPI_Comm node_comm, leader_comm;
  MPI_Win window;
  char *base;
  int64_t bytes;
} MfpSharedMemory;

/// Collective. Redirects each pointer to memory shared within the node. An array whose pointer is not nullptr
/// on rank 0 is copied; rank 0 may fill the others until MfpSharedMemoryBroadcast.
PetscErrorCode MfpSharedMemoryCreate(MfpPool pool, MPI_Comm comm, int count, MfpSharedArray *arrays,
                                     MfpSharedMemory **shared);

/// Collective. Makes rank 0's writes visible on every rank.
PetscErrorCode MfpSharedMemoryBroadcast(MfpSharedMemory *shared);

/// On the ranks that would otherwise be idle, allocates the later pages of [begin, end) while the node's
/// first rank fills the earlier ones.
PetscErrorCode MfpSharedMemoryPopulate(const MfpSharedMemory *shared, const void *begin, const void *end);

#include "io/series/shared.h"

#include "io/pages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

enum { ALIGNMENT = 64, MAX_MESSAGE_BYTES = 1 << 30 };

static int64_t AlignSize(int64_t bytes)
{
  return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static PetscErrorCode ReleaseWindow(void *object)
{
  MfpSharedMemory *shared = object;

  PetscFunctionBegin;
  if (shared->window != MPI_WIN_NULL) PetscCallMPI(MPI_Win_free(&shared->window));
  if (shared->leader_comm != MPI_COMM_NULL) PetscCallMPI(MPI_Comm_free(&shared->leader_comm));
  PetscCallMPI(MPI_Comm_free(&shared->node_comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// If the backing file does not fit, Open MPI fails on one rank and leaves the others waiting.
static PetscErrorCode CheckBackingSpace(int64_t byte_count)
{
  const char *directory = getenv("OMPI_MCA_osc_sm_backing_directory");
  const double required_bytes = 1.05 * (double)byte_count + (64 << 10); // with Open MPI's margin
  struct statvfs status;

  PetscFunctionBegin;
  if (!directory) directory = "/dev/shm";
  if (statvfs(directory, &status) != 0) PetscFunctionReturn(PETSC_SUCCESS);
  const double free_bytes = (double)status.f_bavail * (double)status.f_frsize;
  MfpCheck(required_bytes <= free_bytes, PETSC_COMM_SELF,
           "the data needs %.1f MiB of shared memory, and %s has %.1f MiB free; enlarge it, or name another "
           "directory "
           "in OMPI_MCA_osc_sm_backing_directory",
           0x1p-20 * required_bytes, directory, 0x1p-20 * free_bytes);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateWindow(MfpSharedMemory *shared, int64_t local_bytes)
{
  int displacement_unit;
  MPI_Aint size;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_set_errhandler(shared->node_comm, MPI_ERRORS_RETURN));
  int error_code = MPI_Win_allocate_shared(local_bytes, 1, MPI_INFO_NULL, shared->node_comm, &shared->base,
                                           &shared->window);
  if (error_code) shared->window = MPI_WIN_NULL;
  if (!error_code) error_code = MPI_Win_set_errhandler(shared->window, MPI_ERRORS_RETURN);
  if (!error_code)
    error_code = MPI_Win_shared_query(shared->window, 0, &size, &displacement_unit, &shared->base);
  MfpCheck(!error_code, PETSC_COMM_SELF,
           "MPI cannot create a shared-memory window for the data. Open MPI needs its osc component sm: drop "
           "--mca osc "
           "and OMPI_MCA_osc, or add sm to their list");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AllocateWindow(MfpPool pool, MPI_Comm comm, MfpSharedMemory *shared)
{
  int node_rank, node_rank_count;

  PetscFunctionBegin;
  shared->window = MPI_WIN_NULL;
  PetscCallMPI(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &shared->node_comm));
  PetscCallMPI(MPI_Comm_rank(shared->node_comm, &node_rank));
  PetscCallMPI(MPI_Comm_size(shared->node_comm, &node_rank_count));
  PetscCallMPI(MPI_Comm_split(comm, node_rank == 0 ? 0 : MPI_UNDEFINED, 0, &shared->leader_comm));
  PetscCall(MfpPoolDefer(pool, ReleaseWindow, shared));
  // Nodes may have different rank counts, so all of them take part in both synchronizations.
  const bool is_shared = node_rank_count > 1;
  PetscCall(MfpSynchronizeError(comm, !is_shared       ? MfpAllocate(pool, shared->bytes, &shared->base)
                                      : node_rank == 0 ? CheckBackingSpace(shared->bytes)
                                                       : PETSC_SUCCESS));
  PetscCall(MfpSynchronizeError(
      comm,
      is_shared ? CreateWindow(shared, node_rank == 0 ? shared->bytes + ALIGNMENT : 0) : PETSC_SUCCESS));
  if (!is_shared) PetscFunctionReturn(PETSC_SUCCESS);
  if (node_rank == 0) PetscCall(MfpPoolDeclareMemory(pool, (double)shared->bytes, MFP_MEMORY_PERSISTENT));
  shared->base += -(uintptr_t)shared->base % ALIGNMENT;
  PetscCallMPI(MPI_Win_fence(0, shared->window));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSharedMemoryCreate(MfpPool pool, MPI_Comm comm, int count, MfpSharedArray *arrays,
                                     MfpSharedMemory **shared)
{
  int rank;
  int64_t *bytes;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCall(MfpAllocate(pool, 1, shared));
  PetscCall(MfpAllocate(pool, count, &bytes));
  for (int k = 0; k < count; k++) bytes[k] = arrays[k].bytes;
  PetscCallMPI(MPI_Bcast(bytes, count, MPI_INT64_T, 0, comm));
  for (int k = 0; k < count; k++) (*shared)->bytes += AlignSize(bytes[k]);
  PetscCall(AllocateWindow(pool, comm, *shared));

  char *address = (*shared)->base;
  for (int k = 0; k < count; k++) {
    const void *contents;
    memcpy(&contents, arrays[k].address, sizeof contents);
    if (rank == 0 && contents) memcpy(address, contents, (size_t)bytes[k]);
    memcpy(arrays[k].address, &address, sizeof address);
    address += AlignSize(bytes[k]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSharedMemoryBroadcast(MfpSharedMemory *shared)
{
  PetscFunctionBegin;
  for (int64_t sent_bytes = 0; shared->leader_comm != MPI_COMM_NULL && sent_bytes < shared->bytes;
       sent_bytes += MAX_MESSAGE_BYTES) {
    const int bytes = (int)PetscMin(shared->bytes - sent_bytes, MAX_MESSAGE_BYTES);
    PetscCallMPI(MPI_Bcast(shared->base + sent_bytes, bytes, MPI_BYTE, 0, shared->leader_comm));
  }
  if (shared->window != MPI_WIN_NULL) PetscCallMPI(MPI_Win_fence(0, shared->window));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSharedMemoryPopulate(const MfpSharedMemory *shared, const void *begin, const void *end)
{
  int node_rank, node_rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(shared->node_comm, &node_rank));
  PetscCallMPI(MPI_Comm_size(shared->node_comm, &node_rank_count));
  // The first rank also copies, so its range is half as long as each of the others.
  const int64_t unit = ((const char *)end - (const char *)begin) / (2 * node_rank_count - 1);
  if (node_rank > 0)
    MfpPopulateSharedPages((char *)begin + (2 * node_rank - 1) * unit,
                           (char *)begin + (2 * node_rank + 1) * unit);
  PetscFunctionReturn(PETSC_SUCCESS);
}

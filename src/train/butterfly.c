#include "train/butterfly.h"

#include "base/phase.h"

/// The number of values per message, small enough that they are added while in cache.
enum { MESSAGE_LENGTH = 1 << 17 };

static MfpRange GetSubrange(const MfpButterflyStage *stage, int group_rank)
{
  const MfpRange vectors = MfpPartitionRange(stage->range.count / MFP_PADDING, stage->group_size, group_rank);
  return (MfpRange){stage->range.first + vectors.first * MFP_PADDING, vectors.count * MFP_PADDING};
}

PetscErrorCode MfpButterflyCreate(MfpPool pool, MPI_Comm comm, int64_t length, MfpButterfly *butterfly)
{
  int rank_count;

  PetscFunctionBegin;
  *butterfly = (MfpButterfly){.local_range = {0, length}};
  PetscCallMPI(MPI_Comm_dup(comm, &butterfly->comm));
  PetscCall(MfpPoolAdoptComm(pool, butterfly->comm));
  PetscCallMPI(MPI_Comm_rank(comm, &butterfly->rank));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  for (int rank_stride = 1, group_size = 2; rank_stride < rank_count; rank_stride *= group_size) {
    while (rank_count / rank_stride % group_size) group_size++;
    MfpButterflyStage *stage = &butterfly->stages[butterfly->stage_count++];
    *stage = (MfpButterflyStage){group_size, butterfly->rank / rank_stride % group_size, rank_stride,
                                 butterfly->local_range};
    butterfly->local_range = GetSubrange(stage, stage->group_rank);
  }
  PetscCall(MfpAllocate(pool, PetscMin(length, MESSAGE_LENGTH), &butterfly->receive_buffer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int GetMessageLength(MfpRange part, int64_t offset)
{
  return (int)PetscClipInterval(part.count - offset, 0, MESSAGE_LENGTH);
}

/// Sends to group rank + `shift` and receives from group rank - `shift`, modulo the group size.
static PetscErrorCode SendrecvSubranges(const MfpButterfly *butterfly, const MfpButterflyStage *stage,
                                        int shift, bool accumulate, MfpReal *values)
{
  const int destination = (stage->group_rank + shift) % stage->group_size;
  const int source = (stage->group_rank + stage->group_size - shift) % stage->group_size;
  const int first_rank = butterfly->rank - stage->group_rank * stage->rank_stride;
  const MfpRange send_range = GetSubrange(stage, accumulate ? destination : stage->group_rank),
                 receive_range = GetSubrange(stage, accumulate ? stage->group_rank : source);
  MPI_Datatype type = sizeof(MfpReal) == sizeof(double) ? MPI_DOUBLE : MPI_FLOAT;

  PetscFunctionBegin;
  for (int64_t offset = 0; offset < GetSubrange(stage, 0).count; offset += MESSAGE_LENGTH) {
    MfpReal *local_values = values + receive_range.first + offset,
            *received = accumulate ? butterfly->receive_buffer : local_values;
    const int count = GetMessageLength(receive_range, offset);
    PetscCallMPI(MPI_Sendrecv(values + send_range.first + offset, GetMessageLength(send_range, offset), type,
                              first_rank + destination * stage->rank_stride, 0, received, count, type,
                              first_rank + source * stage->rank_stride, 0, butterfly->comm,
                              MPI_STATUS_IGNORE));
    for (int i = 0; accumulate && i < count; i++) local_values[i] += received[i];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpButterflyReduceScatter(const MfpButterfly *butterfly, MfpReal *values)
{
  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  for (int s = 0; s < butterfly->stage_count; s++)
    for (int shift = 1; shift < butterfly->stages[s].group_size; shift++)
      PetscCall(SendrecvSubranges(butterfly, &butterfly->stages[s], shift, true, values));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpButterflyAllgather(const MfpButterfly *butterfly, MfpReal *values)
{
  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  for (int s = butterfly->stage_count - 1; s >= 0; s--)
    for (int shift = 1; shift < butterfly->stages[s].group_size; shift++)
      PetscCall(SendrecvSubranges(butterfly, &butterfly->stages[s], shift, false, values));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "base/ranks.h"

#include <math.h>
#include <string.h>

#include "base/phase.h"

MfpRange MfpPartitionRange(int64_t total_count, int part_count, int part_index)
{
  const int64_t size = total_count / part_count, remainder = total_count % part_count;
  return (MfpRange){.first = part_index * size + PetscMin(part_index, remainder),
                    .count = size + (part_index < remainder)};
}

/// Returns the divisor of `rank_count` that minimizes the maximum work per rank. Distributing a population
/// costs an allreduce at every step, modelled as `particles_per_round` particles of work per message round.
static int ChooseParticleRankCount(int rank_count, int64_t batch_size, int64_t particle_count)
{
  const double particles_per_round = 1.5;
  double min_work = INFINITY;
  int best_count = 1;

  for (int particle_rank_count = 1; particle_rank_count <= rank_count; particle_rank_count++) {
    if (rank_count % particle_rank_count) continue;
    const int batch_rank_count = rank_count / particle_rank_count;
    const double population_count = (double)MfpPartitionRange(batch_size, batch_rank_count, 0).count;
    const double work =
        population_count * ((double)MfpPartitionRange(particle_count, particle_rank_count, 0).count +
                            particles_per_round * log2(particle_rank_count));
    if (work < min_work) {
      min_work = work;
      best_count = particle_rank_count;
    }
  }
  return best_count;
}

static PetscErrorCode ReleaseComm(void *comm)
{
  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_free(comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPoolAdoptComm(MfpPool pool, MPI_Comm comm)
{
  MPI_Comm *stored_comm;

  PetscFunctionBegin;
  PetscCall(MfpAllocateBytes(pool, 1, sizeof(MPI_Comm), &stored_comm));
  *stored_comm = comm;
  PetscCall(MfpPoolDefer(pool, ReleaseComm, stored_comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpProcessGridCreate(MfpPool pool, MPI_Comm world, int64_t particle_rank_count,
                                    int64_t batch_size, int64_t particle_count, MfpProcessGrid *grid)
{
  PetscFunctionBegin;
  grid->world = world;
  PetscCallMPI(MPI_Comm_rank(world, &grid->rank));
  PetscCallMPI(MPI_Comm_size(world, &grid->rank_count));
  if (particle_rank_count < 1)
    particle_rank_count = ChooseParticleRankCount(grid->rank_count, batch_size, particle_count);
  MfpCheck(grid->rank_count % particle_rank_count == 0, world,
           "run.ranks_per_population = %" PRId64 " does not divide the number of ranks, %d",
           particle_rank_count, grid->rank_count);
  grid->particle_rank_count = (int)particle_rank_count;
  grid->batch_rank_count = grid->rank_count / grid->particle_rank_count;
  grid->particle_rank = grid->rank % grid->particle_rank_count;
  grid->batch_rank = grid->rank / grid->particle_rank_count;
  PetscCallMPI(MPI_Comm_split(world, grid->batch_rank, grid->particle_rank, &grid->particle_comm));
  PetscCall(MfpPoolAdoptComm(pool, grid->particle_comm));
  PetscCallMPI(MPI_Comm_split(world, grid->particle_rank, grid->batch_rank, &grid->batch_comm));
  PetscCall(MfpPoolAdoptComm(pool, grid->batch_comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AllreduceInChunks(MPI_Comm comm, int64_t count, double *values, MPI_Op operation)
{
  const int64_t max_chunk_size = 1 << 28; // MPI counts are ints
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  if (rank_count == 1) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  for (int64_t first = 0; first < count; first += max_chunk_size) {
    const int chunk_size = (int)PetscMin(max_chunk_size, count - first);
    PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, values + first, chunk_size, MPI_DOUBLE, operation, comm));
  }
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAllreduceSum(MPI_Comm comm, int64_t count, double *values)
{
  return AllreduceInChunks(comm, count, values, MPI_SUM);
}

PetscErrorCode MfpAllreduceMax(MPI_Comm comm, int64_t count, double *values)
{
  return AllreduceInChunks(comm, count, values, MPI_MAX);
}

PetscErrorCode MfpBroadcastString(MfpPool pool, MPI_Comm comm, const char **text)
{
  char *copy;
  int rank;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  int length = rank == 0 ? (int)strlen(*text) : 0;
  PetscCallMPI(MPI_Bcast(&length, 1, MPI_INT, 0, comm));
  PetscCall(MfpAllocate(pool, length + 1, &copy));
  if (rank == 0) memcpy(copy, *text, length + 1);
  PetscCallMPI(MPI_Bcast(copy, length, MPI_CHAR, 0, comm));
  *text = copy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCompareAcrossRanks(MPI_Comm comm, uint64_t value, bool *equal)
{
  uint64_t bits[2] = {value, ~value};

  PetscFunctionBegin;
  PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, bits, 2, MPI_UINT64_T, MPI_BOR, comm));
  *equal = !(bits[0] & bits[1]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

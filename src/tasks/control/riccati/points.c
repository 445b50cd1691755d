#include "tasks/control/riccati/points.h"

#include "base/phase.h"

/// A cached block of memory. While a pool holds it, that pool's requests are served from it in sequence.
typedef struct WorkBlock {
  int64_t capacity, used_count;
  double *array;
  MfpPool holder; ///< nullptr if the block is free
  struct WorkBlock *next;
} WorkBlock;

struct MfpWorkArrayCache {
  MfpPool pool;
  WorkBlock *blocks;
};

/// Arrays share blocks of MIN_BLOCK_LENGTH elements, and start on cache lines.
enum { MIN_BLOCK_LENGTH = 1 << 11, LINE_LENGTH = 8 };

static PetscErrorCode ReleaseWorkBlock(void *object)
{
  WorkBlock *block = object;

  block->holder = nullptr;
  block->used_count = 0;
  return PETSC_SUCCESS;
}

static bool CanServe(const WorkBlock *block, MfpPool pool, int64_t count)
{
  if (block->holder && block->holder != pool) return false;
  return block->used_count + count <= block->capacity &&
         block->capacity <= PetscMax(MIN_BLOCK_LENGTH, count + count / 8);
}

PetscErrorCode MfpPointsGetWorkArray(MfpPool pool, const MfpPoints *points, int64_t count, double **array)
{
  WorkBlock **link = &points->work_arrays->blocks;

  PetscFunctionBegin;
  count = (count / LINE_LENGTH + 1) * LINE_LENGTH;
  while (*link && !CanServe(*link, pool, count)) link = &(*link)->next;
  if (!*link) {
    PetscCall(MfpAllocate(points->work_arrays->pool, 1, link));
    PetscCall(MfpAllocate(points->work_arrays->pool, PetscMax(count, MIN_BLOCK_LENGTH), &(*link)->array));
    (*link)->capacity = PetscMax(count, MIN_BLOCK_LENGTH);
  }
  WorkBlock *block = *link;
  if (!block->holder) PetscCall(MfpPoolDefer(pool, ReleaseWorkBlock, block));
  block->holder = pool;
  *array = block->array + block->used_count;
  block->used_count += count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointsCreate(MfpPool pool, MPI_Comm comm, const MfpMesh *mesh, int order, MfpPoints *points)
{
  int rank, rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  *points = (MfpPoints){.comm = comm, .count = mesh->cell_count * order};
  points->local_range = MfpPartitionRange(points->count, rank_count, rank);
  PetscCall(MfpAllocate(pool, 1, &points->work_arrays));
  PetscCall(MfpPoolCreate(pool, &points->work_arrays->pool));
  PetscCall(MfpMeshCopy(pool, mesh, &points->mesh));
  PetscCall(MfpGaussRuleCreate(order, &points->rule));
  PetscCall(MfpAllocate(pool, points->count, &points->u));
  PetscCall(MfpAllocate(pool, points->count, &points->weight));
  for (int i = 0; i < points->count; i++) {
    points->u[i] = MfpCellGetLabel(mesh, i / order, points->rule.node[i % order]);
    points->weight[i] = MfpCellGetWidth(mesh, i / order) * points->rule.weight[i % order] / 2;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointsGather(MfpPool pool, const MfpPoints *points, int64_t width,
                               const double *local_values, const double **global_values)
{
  double *gathered;
  int rank_count, *counts;

  PetscFunctionBegin;
  *global_values = local_values;
  PetscCallMPI(MPI_Comm_size(points->comm, &rank_count));
  if (rank_count == 1) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPointsGetWorkArray(pool, points, points->count * width, &gathered));
  PetscCall(MfpAllocate(pool, 2 * rank_count, &counts));
  for (int rank = 0; rank < rank_count; rank++) {
    const MfpRange range = MfpPartitionRange(points->count, rank_count, rank);
    counts[rank] = (int)(range.count * width);
    counts[rank_count + rank] = (int)(range.first * width);
  }
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  PetscCallMPI(MPI_Allgatherv(local_values, (int)(points->local_range.count * width), MPI_DOUBLE, gathered,
                              counts, counts + rank_count, MPI_DOUBLE, points->comm));
  MfpPhaseEnd();
  *global_values = gathered;
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "particles/pair_kernels.h"

#include "backend/launch.h"

static const char pairs_source[] = {
#embed "../kernels/pairs.h" suffix(, 0)
};

enum : int {
  TARGET_BLOCK_COUNT = 4096, ///< Enough blocks to fill any current GPU several times.
  MIN_SLICE_LENGTH = 64,
  MAX_SHARED_COLUMN_COUNT =
      16, ///< Up to this many columns and sums, two targets share a thread's source loads.
};

typedef struct MfpPairKernels {
  MfpKernel sum, reduce;
  MfpPairArguments *arguments;
  double *slice_sums;
  int *target_nodes; ///< [local particles] the index among the local nodes.
} MfpPairKernels;

static PetscErrorCode SetUpEdges(MfpPool pool, MfpPairs *pairs)
{
  const MfpPairEdges *edges = pairs->edges;
  MfpPairKernels *kernels = pairs->kernels;
  MfpPairArguments *arguments = kernels->arguments;

  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(pool, arguments->target_count, &kernels->target_nodes));
  for (int node = 0; node < edges->nodes.count; node++)
    for (int i = edges->first_target[node]; i < edges->first_target[node + 1]; i++)
      kernels->target_nodes[i] = node;
  arguments->lane_count = MfpChooseLaneCount(edges->row_start[edges->nodes.count], edges->nodes.count);
  arguments->block_count =
      MfpDivideRoundingUp(arguments->target_count * arguments->lane_count, MFP_PAIR_THREAD_COUNT);
  arguments->source_stride = edges->ghost_stride;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetUpSlices(MfpPool pool, MfpPairs *pairs, int targets_per_thread)
{
  MfpPairArguments *arguments = pairs->kernels->arguments;

  arguments->block_count =
      MfpDivideRoundingUp(pairs->stride, (int64_t)targets_per_thread * MFP_PAIR_THREAD_COUNT);
  arguments->slice_count =
      PetscMin(MfpDivideRoundingUp(TARGET_BLOCK_COUNT, arguments->block_count * pairs->population_count),
               MfpDivideRoundingUp(pairs->stride, MIN_SLICE_LENGTH));
  return MfpBufferCreate(pool, arguments->slice_count * MfpPairsGetSize(pairs, &pairs->sums),
                         &pairs->kernels->slice_sums);
}

PetscErrorCode MfpPairKernelsCreate(MfpPool pool, MfpPairs *pairs)
{
  const int targets_per_thread = pairs->targets.count + pairs->sums.count <= MAX_SHARED_COLUMN_COUNT ? 2 : 1;
  int constant_count;
  const double *constants = MfpProgramGetConstants(pairs->program, &constant_count);
  const char *sources[] = {nullptr, pairs_source, nullptr};

  PetscFunctionBegin;
  MfpCheck(
      MfpProgramIsCompilable(pairs->program), pairs->labels->comm,
      "on a device, a network in pair() must be a factor of the whole term, as in pair(G*f); rewrite the "
      "term, or use run.device = cpu");
  PetscCall(MfpAllocate(pool, 1, &pairs->kernels));
  MfpPairKernels *kernels = pairs->kernels;
  PetscCall(MfpAllocateBytes(pool, 1, sizeof(MfpPairArguments) + constant_count * sizeof(double),
                             &kernels->arguments));
  *kernels->arguments = (MfpPairArguments){.population_count = pairs->population_count,
                                           .target_count = pairs->labels->local.count,
                                           .stride = pairs->stride,
                                           .source_stride = pairs->stride,
                                           .factor = pairs->factor};
  PetscCall(PetscArraycpy(kernels->arguments->constants, constants, constant_count));
  PetscCall(pairs->edges ? SetUpEdges(pool, pairs) : SetUpSlices(pool, pairs, targets_per_thread));
  PetscCall(
      MfpFormatString(pool, &sources[0],
                      "enum { MFP_TARGET_COUNT = %d, MFP_SOURCE_COUNT = %d, MFP_TARGETS_PER_THREAD = %d };\n"
                      "#define MFP_IS_DENSE %d\n",
                      pairs->targets.count, pairs->sources.count, targets_per_thread, !pairs->edges));
  PetscCall(MfpProgramCreateKernel(pairs->program, sources, pairs->edges ? "SumEdges" : "SumSlices",
                                   &kernels->sum));
  if (!pairs->edges)
    PetscCall(MfpProgramCreateKernel(pairs->program, sources, "ReduceSlices", &kernels->reduce));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LaunchBlocks(MfpKernel kernel, int64_t block_count, const MfpPairArguments *arguments)
{
  return MfpKernelLaunch(
      kernel, (MfpLaunchShape){.block_count = block_count, .thread_count = MFP_PAIR_THREAD_COUNT}, arguments);
}

PetscErrorCode MfpPairKernelsAccumulate(MfpPairs *pairs, int64_t source_count, int64_t self_offset)
{
  const MfpPairKernels *kernels = pairs->kernels;
  const int64_t size = MfpPairsGetSize(pairs, &pairs->sums);
  MfpPairArguments *arguments = kernels->arguments;

  PetscFunctionBegin;
  if (arguments->target_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  arguments->source_count = source_count;
  arguments->self_offset = self_offset;
  arguments->adds_to_sums = self_offset < 0;
  arguments->targets =
      MfpGetDeviceArray(pairs->targets.values, MfpPairsGetSize(pairs, &pairs->targets), MFP_READ);
  arguments->sources =
      MfpGetDeviceArray(pairs->sources.values, MfpPairsGetSize(pairs, &pairs->sources), MFP_READ);
  arguments->slice_sums = MfpGetDeviceArray(kernels->slice_sums, arguments->slice_count * size, MFP_WRITE);
  arguments->sums = MfpGetDeviceArray(pairs->sums.values, size, self_offset < 0 ? MFP_READ_WRITE : MFP_WRITE);
  PetscCall(LaunchBlocks(
      kernels->sum, arguments->block_count * arguments->slice_count * pairs->population_count, arguments));
  PetscCall(LaunchBlocks(kernels->reduce, MfpDivideRoundingUp(size, MFP_PAIR_THREAD_COUNT), arguments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPairKernelsSumEdges(MfpPairs *pairs)
{
  const MfpPairEdges *edges = pairs->edges;
  const MfpPairKernels *kernels = pairs->kernels;
  MfpPairArguments *arguments = kernels->arguments;

  arguments->targets =
      MfpGetDeviceArray(pairs->targets.values, MfpPairsGetSize(pairs, &pairs->targets), MFP_READ);
  arguments->sources = MfpGetDeviceArray(
      edges->ghosts, edges->ghost_stride * pairs->population_count * pairs->sources.count, MFP_READ);
  arguments->sums = MfpGetDeviceArray(pairs->sums.values, MfpPairsGetSize(pairs, &pairs->sums), MFP_WRITE);
  arguments->target_nodes = MfpGetDeviceArray(kernels->target_nodes, arguments->target_count, MFP_READ);
  arguments->self_ghosts = MfpGetDeviceArray(edges->self_ghost, arguments->target_count, MFP_READ);
  arguments->row_start = MfpGetDeviceArray(edges->row_start, edges->nodes.count + 1, MFP_READ);
  arguments->links = MfpGetDeviceArray(edges->links, edges->row_start[edges->nodes.count], MFP_READ);
  return LaunchBlocks(kernels->sum, arguments->block_count * pairs->population_count, arguments);
}

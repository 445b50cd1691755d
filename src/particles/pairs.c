#include "particles/pairs.h"

#include "base/phase.h"
#include "particles/pair_blocks.h"
#include "particles/pair_kernels.h"

enum : int {
  TILE_WORKSPACE_SIZE = 2048,
  MIN_TILE_SIZE = 64,
  MAX_REPLICATED_COUNT = 256,
  MIN_SINGLE_PRECISION_COUNT = 32
};

static int64_t RoundUpToGroups(int64_t count)
{
  return (count + MFP_GROUP_SIZE - 1) / MFP_GROUP_SIZE * MFP_GROUP_SIZE;
}

/// Returns the number of targets whose columns and sums fit the L1 cache together.
static int64_t GetTileSize(const MfpPairs *pairs)
{
  return PetscMax(MIN_TILE_SIZE,
                  RoundUpToGroups(TILE_WORKSPACE_SIZE / (pairs->targets.count + pairs->sums.count)));
}

static bool IsOperand(const MfpGraph *graph, MfpExpr f, const void *support)
{
  return f == *(const MfpExpr *)support || MfpIsPairOperand(graph, f, nullptr);
}

/// Lists the target and source operands of `bodies`, and compiles their terms. Targets are in vector lanes,
/// so each sum is accumulated in the order of its sources. Over all pairs, the lanes share one source.
static PetscErrorCode CompilePairProgram(MfpPool pool, MfpPool scratch, const MfpGraph *graph,
                                         MfpExpr support, const MfpExpr bodies[], MfpPairs *pairs)
{
  const bool dense = support == MFP_ONE;
  MfpExpr *inputs;
  MfpOutputKind *kinds;
  bool *uniform;
  MfpWalk walk;
  int count = 0;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(scratch, graph, pairs->sums.count, bodies, IsOperand, &support, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &pairs->targets.formulas));
  PetscCall(MfpAllocate(pool, walk.count, &pairs->sources.formulas));
  PetscCall(MfpAllocate(scratch, walk.count, &inputs));
  PetscCall(MfpAllocate(scratch, walk.count, &uniform));
  PetscCall(MfpAllocate(scratch, pairs->sums.count, &kinds));
  for (int k = 0; k < walk.count; k++) {
    const MfpExpr f = walk.order[k];
    if (MfpDepends(graph, f, MFP_ON_OTHER) || graph->nodes[f].op == MFP_CONSTANT) continue;
    inputs[count++] = pairs->targets.formulas[pairs->targets.count++] = f;
  }
  for (int k = 0; k < walk.count; k++) {
    const MfpNode *node = &graph->nodes[walk.order[k]];
    if (node->op != MFP_OTHER) continue;
    uniform[count] = dense;
    inputs[count++] = walk.order[k];
    pairs->sources.formulas[pairs->sources.count++] = node->arg[0];
  }
  if (!dense) inputs[count++] = support;
  for (int k = 0; k < pairs->sums.count; k++) kinds[k] = MFP_OUTPUT_ADDED;
  const MfpProgramSignature signature = {count, inputs, uniform, pairs->sums.count, bodies, kinds};
  PetscCall(MfpProgramCreate(pool, graph, &signature, &pairs->program));
  PetscCall(MfpAllocate(pool, count, &pairs->inputs));
  PetscCall(MfpAllocate(pool, pairs->sums.count, &pairs->outputs));
  PetscCall(MfpAllocate(pool, count, &pairs->repeat_strides));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetUpSummation(MfpPool pool, const MfpGraph *graph, const MfpPairsPlan *plan,
                                     MfpPairs *pairs)
{
  const MfpLabels *labels = plan->labels;
  double pair_count = (double)labels->local.count * (double)labels->global_count;

  PetscFunctionBegin;
  if (plan->support != MFP_ONE) PetscCall(MfpPairEdgesCreate(pool, graph, plan->support, pairs));
  if (plan->is_on_device) PetscFunctionReturn(MfpPairKernelsCreate(pool, pairs));
  if (pairs->edges) {
    pair_count = (double)pairs->edges->pair_count;
    PetscCall(MfpPairBlocksCreate(pool, pairs));
  } else {
    for (int k = 0; k < pairs->sources.count; k++) pairs->repeat_strides[pairs->targets.count + k] = 1;
    PetscCall(MfpAllocate(pool, pairs->sums.count * GetTileSize(pairs), &pairs->saved_sums));
    if (plan->allows_single_precision && labels->global_count >= MIN_SINGLE_PRECISION_COUNT)
      MfpProgramUseSinglePrecision(pairs->program);
  }
  MfpProgramExpectElements(pairs->program, pair_count * plan->population_count * plan->expected_run_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPairsCreate(MfpPool pool, MfpGraph *graph, const MfpPairsPlan *plan, MfpPairs *pairs)
{
  const MfpLabels *labels = plan->labels;
  const bool uniform_weight = graph->nodes[plan->weight].op == MFP_CONSTANT;
  double max_local_count = (double)labels->local.count;
  MfpPool scratch;
  MfpExpr *bodies;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(labels->comm, &rank_count));
  PetscCall(MfpAllreduceMax(labels->comm, 1, &max_local_count));
  *pairs =
      (MfpPairs){.sums.count = plan->count, .labels = labels, .population_count = plan->population_count};
  pairs->replicated =
      plan->support == MFP_ONE && rank_count > 1 && labels->global_count <= MAX_REPLICATED_COUNT;
  pairs->stride = RoundUpToGroups(pairs->replicated ? labels->global_count : (int64_t)max_local_count);
  pairs->factor = uniform_weight ? graph->nodes[plan->weight].value : 1;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpAllocate(scratch, plan->count, &bodies));
  for (int k = 0; k < plan->count; k++) {
    bodies[k] = graph->nodes[plan->nodes[k]].arg[0];
    if (!uniform_weight) bodies[k] = MfpMultiply(graph, MfpOther(graph, plan->weight), bodies[k]);
  }
  PetscCall(CompilePairProgram(pool, scratch, graph, plan->support, bodies, pairs));
  PetscCall(MfpPoolDestroy(&scratch));
  MfpCheck(MfpPairsGetSize(pairs, &pairs->sources) < INT_MAX, labels->comm,
           "pair() needs %" PRId64
           " source values on a rank, and the maximum is %d; use more ranks, or mean()",
           MfpPairsGetSize(pairs, &pairs->sources), INT_MAX - 1);
  PetscCall(MfpBufferCreate(pool, MfpPairsGetSize(pairs, &pairs->targets), &pairs->targets.values));
  PetscCall(MfpBufferCreate(pool, MfpPairsGetSize(pairs, &pairs->sources) + 1, &pairs->sources.values));
  PetscCall(MfpBufferCreate(pool, MfpPairsGetSize(pairs, &pairs->sums), &pairs->sums.values));
  PetscCall(SetUpSummation(pool, graph, plan, pairs));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A range of the local targets of one population. The program's targets and outputs point to it.
typedef struct {
  int population;
  int64_t first, count;
} TargetTile;

/// Adds the terms of the sources [first, end) to the sums of `tile`.
static void AccumulatePairs(MfpPairs *pairs, TargetTile tile, int64_t first, int64_t end)
{
  for (int k = 0; k < pairs->sources.count; k++)
    pairs->inputs[pairs->targets.count + k] =
        MfpPairsGetColumn(pairs, &pairs->sources, tile.population, k) + first;
  MfpProgramRunRepeatedly(pairs->program, RoundUpToGroups(tile.count), end - first, pairs->repeat_strides,
                          pairs->inputs, pairs->outputs);
}

/// Accumulates all sources without a test for self-interaction. If a sum is then not finite, restores the
/// sums and returns false.
static bool TryAccumulateAll(MfpPairs *pairs, TargetTile tile, int64_t source_count)
{
  const size_t byte_count = tile.count * sizeof(double);
  bool are_finite = true;

  for (int k = 0; k < pairs->sums.count; k++)
    memcpy(pairs->saved_sums + k * tile.count, pairs->outputs[k], byte_count);
  AccumulatePairs(pairs, tile, 0, source_count);
  for (int k = 0; k < pairs->sums.count; k++)
    for (int64_t i = 0; i < tile.count; i++) are_finite &= isfinite(pairs->outputs[k][i]) != 0;
  for (int k = 0; k < pairs->sums.count && !are_finite; k++)
    memcpy(pairs->outputs[k], pairs->saved_sums + k * tile.count, byte_count);
  return are_finite;
}

/// Adds all sources to the sums of `tile`. Local particle i is source self_offset + i, if that is not
/// negative.
static void AccumulateTile(MfpPairs *pairs, TargetTile tile, int64_t source_count, int64_t self_offset)
{
  const int64_t diagonal = self_offset + tile.first;

  for (int k = 0; k < pairs->targets.count; k++)
    pairs->inputs[k] = MfpPairsGetColumn(pairs, &pairs->targets, tile.population, k) + tile.first;
  for (int k = 0; k < pairs->sums.count; k++)
    pairs->outputs[k] = MfpPairsGetColumn(pairs, &pairs->sums, tile.population, k) + tile.first;
  if (self_offset < 0) {
    AccumulatePairs(pairs, tile, 0, source_count);
    return;
  }
  if (!pairs->has_singular_diagonal && TryAccumulateAll(pairs, tile, source_count)) return;
  pairs->has_singular_diagonal = true;
  AccumulatePairs(pairs, tile, 0, diagonal);
  for (int64_t i = 0; i < tile.count; i++) {
    for (int k = 0; k < pairs->sums.count; k++) pairs->saved_sums[k] = pairs->outputs[k][i];
    AccumulatePairs(pairs, tile, diagonal + i, diagonal + i + 1);
    for (int k = 0; k < pairs->sums.count; k++)
      if (!isfinite(pairs->outputs[k][i])) pairs->outputs[k][i] = pairs->saved_sums[k];
  }
  AccumulatePairs(pairs, tile, diagonal + tile.count, source_count);
}

static PetscErrorCode AccumulateSources(MfpPairs *pairs, int64_t source_count, int64_t self_offset)
{
  const int64_t tile_size = GetTileSize(pairs), local_count = pairs->labels->local.count;

  if (pairs->kernels) return MfpPairKernelsAccumulate(pairs, source_count, self_offset);
  for (int population = 0; population < pairs->population_count; population++)
    for (int64_t first = 0; first < local_count; first += tile_size)
      AccumulateTile(pairs,
                     (TargetTile){.population = population,
                                  .first = first,
                                  .count = PetscMin(tile_size, local_count - first)},
                     source_count, self_offset);
  return PETSC_SUCCESS;
}

/// Shifts the sources around a ring of ranks, so that each rank stores only one rank's sources at a time.
static PetscErrorCode SumOverRing(MfpPairs *pairs)
{
  MPI_Comm comm = pairs->labels->comm;
  const int size = (int)MfpPairsGetSize(pairs, &pairs->sources);
  int64_t source_count = pairs->labels->local.count;
  int rank, rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  PetscCall(AccumulateSources(pairs, source_count, 0));
  for (int shift = 1; shift < rank_count; shift++) {
    double *message = MfpGetHostArray(pairs->sources.values, size + 1, MFP_READ_WRITE);
    message[size] = (double)source_count;
    MfpPhaseBegin(MFP_PHASE_EXCHANGE);
    PetscCallMPI(MPI_Sendrecv_replace(message, size + 1, MPI_DOUBLE, (rank + 1) % rank_count, 0,
                                      (rank + rank_count - 1) % rank_count, 0, comm, MPI_STATUS_IGNORE));
    MfpPhaseEnd();
    source_count = (int64_t)message[size];
    PetscCall(AccumulateSources(pairs, source_count, -1));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Replicates a small population on every rank, which takes one message instead of a ring of them.
static PetscErrorCode SumReplicated(MfpPairs *pairs)
{
  const MfpRange local = pairs->labels->local;
  const int64_t size = MfpPairsGetSize(pairs, &pairs->sources), end = local.first + local.count;
  double *sources = MfpGetHostArray(pairs->sources.values, size, MFP_READ_WRITE);

  PetscFunctionBegin;
  for (double *column = sources; column < sources + size; column += pairs->stride) {
    PetscCall(PetscArraymove(column + local.first, column, local.count));
    PetscCall(PetscArrayzero(column, local.first));
    PetscCall(PetscArrayzero(column + end, pairs->stride - end));
  }
  PetscCall(MfpAllreduceSum(pairs->labels->comm, size, sources));
  PetscCall(AccumulateSources(pairs, pairs->labels->global_count, local.first));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Fills the last group of lanes with copies of the last target, so that callbacks see only real particles.
static void PadTargets(MfpPairs *pairs)
{
  const int64_t count = pairs->labels->local.count, size = MfpPairsGetSize(pairs, &pairs->targets);
  for (double *column = pairs->targets.values; column < pairs->targets.values + size; column += pairs->stride)
    for (int64_t i = count; i < RoundUpToGroups(count); i++) column[i] = column[count - 1];
}

PetscErrorCode MfpPairsSum(MfpPairs *pairs)
{
  const int64_t size = MfpPairsGetSize(pairs, &pairs->sums);
  const double factor = pairs->factor;

  PetscFunctionBegin;
  if (!pairs->kernels) {
    PadTargets(pairs);
    PetscCall(PetscArrayzero(pairs->sums.values, size));
  }
  if (pairs->edges) PetscCall(MfpPairEdgesExchangeGhosts(pairs));
  if (!pairs->edges) PetscCall(pairs->replicated ? SumReplicated(pairs) : SumOverRing(pairs));
  else if (pairs->kernels) PetscCall(MfpPairKernelsSumEdges(pairs));
  else PetscCall(MfpPairBlocksAccumulate(pairs));
  for (int64_t k = 0; k < size && !pairs->kernels; k++) pairs->sums.values[k] *= factor;
  PetscFunctionReturn(PETSC_SUCCESS);
}

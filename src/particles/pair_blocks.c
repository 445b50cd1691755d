#include "particles/pair_blocks.h"

enum : int {
  BLOCK_ROW_COUNT = 64,
  MAX_ROW_LENGTH = 32,
  MAX_PAIRS_PER_EDGE = 4, ///< Above this ratio, blocks are not stored but regenerated for every sum.
};

typedef struct {
  int row_length, row_count;
  bool is_diagonal; ///< Each row is a particle's pair with itself.
  int targets[BLOCK_ROW_COUNT];
  int *sources;    ///< [row_length][BLOCK_ROW_COUNT] ghost indices.
  double *weights; ///< [row_length][BLOCK_ROW_COUNT]
} PairBlock;

typedef struct MfpPairBlocks {
  MfpPool pool;
  bool is_stored;
  PairBlock open_blocks[MAX_ROW_LENGTH + 1]; ///< Indexed by row length, with the diagonal block at 0.
  int64_t stored_count;
  PairBlock *stored_blocks;
  double *workspace; ///< [targets + sums][BLOCK_ROW_COUNT], then [sources][MAX_ROW_LENGTH][BLOCK_ROW_COUNT]
} MfpPairBlocks;

static void GatherValues(const double *values, int count, const int indices[], double *restrict gathered)
{
#pragma GCC unroll 8
  for (int k = 0; k < count; k++) gathered[k] = values[indices[k]];
}

static void AccumulateBlock(MfpPairs *pairs, const PairBlock *block, int population)
{
  const MfpPairEdges *edges = pairs->edges;
  const int target_count = pairs->targets.count, source_count = pairs->sources.count;
  const int lane_count = (block->row_count + MFP_GROUP_SIZE - 1) / MFP_GROUP_SIZE * MFP_GROUP_SIZE;

  for (int k = 0; k < target_count; k++)
    GatherValues(MfpPairsGetColumn(pairs, &pairs->targets, population, k), lane_count, block->targets,
                 (double *)pairs->inputs[k]);
  for (int64_t k = 0; k < source_count; k++)
    for (int first = 0; first < block->row_length * BLOCK_ROW_COUNT; first += BLOCK_ROW_COUNT)
      GatherValues(edges->ghosts + ((int64_t)population * source_count + k) * edges->ghost_stride, lane_count,
                   block->sources + first, (double *)pairs->inputs[target_count + k] + first);
  pairs->inputs[target_count + source_count] = block->weights;
  memset(pairs->outputs[0], 0, sizeof(double) * BLOCK_ROW_COUNT * pairs->sums.count);
  MfpProgramRunRepeatedly(pairs->program, lane_count, block->row_length, pairs->repeat_strides, pairs->inputs,
                          pairs->outputs);
  for (int k = 0; k < pairs->sums.count; k++) {
    const double *terms = pairs->outputs[k];
    double *sums = MfpPairsGetColumn(pairs, &pairs->sums, population, k);
    for (int row = 0; row < block->row_count; row++)
      if (!block->is_diagonal || isfinite(terms[row])) sums[block->targets[row]] += terms[row];
  }
}

static PetscErrorCode AllocateBlock(MfpPool pool, PairBlock *block)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, (int64_t)block->row_length * BLOCK_ROW_COUNT, &block->sources));
  PetscCall(MfpAllocate(pool, (int64_t)block->row_length * BLOCK_ROW_COUNT, &block->weights));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Stores or accumulates an open block, and empties it. Its last group of lanes is padded with its first row.
static PetscErrorCode CloseBlock(MfpPairs *pairs, PairBlock *block)
{
  MfpPairBlocks *blocks = pairs->blocks;

  PetscFunctionBegin;
  if (block->row_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  for (int row = block->row_count; row % MFP_GROUP_SIZE; row++) {
    block->targets[row] = block->targets[0];
    for (int first = 0; first < block->row_length * BLOCK_ROW_COUNT; first += BLOCK_ROW_COUNT)
      block->sources[first + row] = block->sources[first],
                             block->weights[first + row] = block->weights[first];
  }
  if (blocks->is_stored) {
    PetscCall(MfpGrowArray(blocks->pool, blocks->stored_count + 1, &blocks->stored_blocks));
    blocks->stored_blocks[blocks->stored_count++] = *block;
    block->sources = nullptr;
  }
  for (int population = 0; population < pairs->population_count && !blocks->is_stored; population++)
    AccumulateBlock(pairs, block, population);
  block->row_count = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AppendRow(MfpPairs *pairs, PairBlock *block, int target, const int sources[],
                                const double weights[])
{
  PetscFunctionBegin;
  if (!block->sources) PetscCall(AllocateBlock(pairs->blocks->pool, block));
  block->targets[block->row_count] = target;
  for (int k = 0; k < block->row_length; k++) {
    block->sources[k * BLOCK_ROW_COUNT + block->row_count] = sources[k];
    block->weights[k * BLOCK_ROW_COUNT + block->row_count] = weights[k];
  }
  if (++block->row_count == BLOCK_ROW_COUNT) PetscCall(CloseBlock(pairs, block));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AppendTargetRows(MfpPairs *pairs, int64_t node, int target)
{
  const MfpPairEdges *edges = pairs->edges;
  PairBlock *open_blocks = pairs->blocks->open_blocks;
  int sources[MAX_ROW_LENGTH], length = 0;
  double weights[MAX_ROW_LENGTH];

  PetscFunctionBegin;
  for (const MfpPairLink *link = edges->links + edges->row_start[node];
       link < edges->links + edges->row_start[node + 1]; link++)
    for (int source = link->first; source < link->first + link->count; source++) {
      if (source == edges->self_ghost[target]) {
        PetscCall(AppendRow(pairs, &open_blocks[0], target, &source, &link->weight));
        continue;
      }
      sources[length] = source;
      weights[length++] = link->weight;
      if (length == MAX_ROW_LENGTH)
        PetscCall(AppendRow(pairs, &open_blocks[length], target, sources, weights));
      length %= MAX_ROW_LENGTH;
    }
  if (length) PetscCall(AppendRow(pairs, &open_blocks[length], target, sources, weights));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode GenerateBlocks(MfpPairs *pairs)
{
  const MfpPairEdges *edges = pairs->edges;

  PetscFunctionBegin;
  for (int64_t node = 0; node < edges->nodes.count; node++)
    for (int target = edges->first_target[node]; target < edges->first_target[node + 1]; target++)
      PetscCall(AppendTargetRows(pairs, node, target));
  for (int k = 0; k <= MAX_ROW_LENGTH; k++) PetscCall(CloseBlock(pairs, &pairs->blocks->open_blocks[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPairBlocksCreate(MfpPool pool, MfpPairs *pairs)
{
  const MfpPairEdges *edges = pairs->edges;
  const int target_count = pairs->targets.count, source_count = pairs->sources.count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &pairs->blocks));
  MfpPairBlocks *blocks = pairs->blocks;
  blocks->pool = pool;
  blocks->is_stored = edges->pair_count <= MAX_PAIRS_PER_EDGE * edges->row_start[edges->nodes.count];
  for (int k = 0; k <= MAX_ROW_LENGTH; k++)
    blocks->open_blocks[k] = (PairBlock){.row_length = PetscMax(k, 1), .is_diagonal = k == 0};
  PetscCall(MfpAllocate(
      pool, (target_count + pairs->sums.count + (int64_t)source_count * MAX_ROW_LENGTH) * BLOCK_ROW_COUNT,
      &blocks->workspace));
  double *next = blocks->workspace;
  for (int k = 0; k < pairs->sums.count; k++, next += BLOCK_ROW_COUNT) pairs->outputs[k] = next;
  for (int k = 0; k < target_count; k++, next += BLOCK_ROW_COUNT) pairs->inputs[k] = next;
  for (int64_t k = 0; k < source_count; k++)
    pairs->inputs[target_count + k] = next + k * MAX_ROW_LENGTH * BLOCK_ROW_COUNT;
  for (int k = 0; k <= source_count; k++) pairs->repeat_strides[target_count + k] = BLOCK_ROW_COUNT;
  if (blocks->is_stored) PetscCall(GenerateBlocks(pairs));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPairBlocksAccumulate(MfpPairs *pairs)
{
  const MfpPairBlocks *blocks = pairs->blocks;

  if (!blocks->is_stored) return GenerateBlocks(pairs);
  for (int population = 0; population < pairs->population_count; population++)
    for (int64_t k = 0; k < blocks->stored_count; k++)
      AccumulateBlock(pairs, &blocks->stored_blocks[k], population);
  return PETSC_SUCCESS;
}

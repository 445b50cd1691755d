/// The device drivers of a pair program. They follow the program's lists (see formula/generate.h),
/// kernels/scalar.h, MFP_TARGET_COUNT, MFP_SOURCE_COUNT and MFP_TARGETS_PER_THREAD.
#ifndef MFP_JIT
#pragma once

#include "kernels/prelude.h"
#endif

enum { MFP_PAIR_THREAD_COUNT = 128 };

/// An edge of a network, from a local node.
typedef struct {
  int first, count; ///< The range of ghosts of the source node.
  double weight;
} MfpPairLink;

/// Targets and sums are [populations][columns][stride], and sources are
/// [populations][columns][source_stride].
typedef struct {
  const double *targets, *sources;
  double *sums;
  int64_t population_count, target_count, stride, source_stride;
  int64_t block_count; ///< For one population and slice.
  double factor;

  // Over all pairs, the sources are cut into slices so that few targets still fill the device.
  double *slice_sums; ///< [slice_count][populations][columns][stride]
  int64_t source_count, slice_count;
  int64_t self_offset; ///< Target i is source self_offset + i. Negative if no target is a source.
  int64_t adds_to_sums;

  // Over edges, `lane_count` threads share the links of one target.
  const int *target_nodes, *self_ghosts;
  const int64_t *row_start;
  const MfpPairLink *links;
  int64_t lane_count;
#ifdef MFP_JIT
  double constants[MFP_CONSTANT_COUNT];
#else
  double constants[];
#endif
} MfpPairArguments;

#ifdef MFP_JIT
/// One target's columns and sums.
typedef struct {
  double columns[MFP_TARGET_COUNT + 1], sums[MFP_OUTPUT_COUNT];
} PairTarget;

MFP_FUNCTION void LoadTarget(const MfpPairArguments *arguments, int64_t population, int64_t i,
                             PairTarget *target)
{
  const double *columns = arguments->targets + population * MFP_TARGET_COUNT * arguments->stride +
                          (i < arguments->target_count ? i : arguments->target_count - 1);
  MFP_UNROLL
  for (int k = 0; k < MFP_TARGET_COUNT; k++) target->columns[k] = columns[k * arguments->stride];
  MFP_UNROLL
  for (int k = 0; k < MFP_OUTPUT_COUNT; k++) target->sums[k] = 0;
}

#define LOAD_INPUT(slot, k)                                                      \
  s[slot] = k < MFP_TARGET_COUNT ? target->columns[k < MFP_TARGET_COUNT ? k : 0] \
            : k < MFP_TARGET_COUNT + MFP_SOURCE_COUNT                            \
                ? source[(k - MFP_TARGET_COUNT) * arguments->source_stride]      \
                : weight;
#define LOAD_CONSTANT(slot, k) s[slot] = arguments->constants[k];
#define LOAD_SUM(slot, k) s[slot] = target->sums[k];
#define STORE_SUM(slot, k) \
  if (!is_self || isfinite(s[slot])) target->sums[k] = s[slot];

/// Adds the terms of one source. A particle's term with itself is omitted if it is not finite.
MFP_FUNCTION void AddTerms(const MfpPairArguments *arguments, const double *source, double weight,
                           bool is_self, PairTarget *target)
{
  double s[MFP_SLOT_COUNT];

  MFP_CONSTANTS(LOAD_CONSTANT);
  MFP_UNIFORM_INPUTS(LOAD_INPUT);
  MFP_ARRAY_INPUTS(LOAD_INPUT);
  MFP_ADDED_OUTPUTS(LOAD_SUM);
  MFP_UNIFORM_CODE(MFP_EXECUTE);
  MFP_ELEMENT_CODE(MFP_EXECUTE);
  MFP_ADDED_OUTPUTS(STORE_SUM);
}

#if MFP_IS_DENSE
MFP_KERNEL(SumSlices, MfpPairArguments)
{
  enum { BLOCK_SIZE = MFP_TARGETS_PER_THREAD * MFP_PAIR_THREAD_COUNT };
  const int64_t row = blockIdx.x / arguments.block_count,
                first_target = blockIdx.x % arguments.block_count * BLOCK_SIZE;
  const int64_t population = row % arguments.population_count, slice = row / arguments.population_count;
  const int first = (int)(slice * arguments.source_count / arguments.slice_count),
            end = (int)((slice + 1) * arguments.source_count / arguments.slice_count);
  const int64_t diagonal = arguments.self_offset + first_target;
  const double *sources = arguments.sources + population * MFP_SOURCE_COUNT * arguments.source_stride;
  PairTarget targets[MFP_TARGETS_PER_THREAD];

#define FOR_TARGETS \
  MFP_UNROLL for (int t = 0, i = threadIdx.x; t < MFP_TARGETS_PER_THREAD; t++, i += MFP_PAIR_THREAD_COUNT)
  FOR_TARGETS LoadTarget(&arguments, population, first_target + i, &targets[t]);
  if (arguments.self_offset >= 0 && diagonal < end && diagonal + BLOCK_SIZE > first) {
    for (int j = first; j < end; j++)
      FOR_TARGETS AddTerms(&arguments, sources + j, 1, j == diagonal + i, &targets[t]);
  } else {
    for (int j = first; j < end; j++) FOR_TARGETS AddTerms(&arguments, sources + j, 1, false, &targets[t]);
  }
  FOR_TARGETS if (first_target + i < arguments.stride)
  {
    MFP_UNROLL
    for (int k = 0; k < MFP_OUTPUT_COUNT; k++)
      arguments.slice_sums[(row * MFP_OUTPUT_COUNT + k) * arguments.stride + first_target + i] =
          targets[t].sums[k];
  }
}

MFP_KERNEL(ReduceSlices, MfpPairArguments)
{
  const int64_t size = arguments.population_count * MFP_OUTPUT_COUNT * arguments.stride,
                i = MfpGetThreadIndex();
  double sum = 0;

  if (i >= size) return;
  for (int64_t slice = 0; slice < arguments.slice_count; slice++)
    sum += arguments.slice_sums[slice * size + i];
  arguments.sums[i] = arguments.factor * sum + (arguments.adds_to_sums ? arguments.sums[i] : 0);
}
#else
MFP_KERNEL(SumEdges, MfpPairArguments)
{
  const int lane_count = (int)arguments.lane_count, lane = threadIdx.x % lane_count;
  const int64_t population = blockIdx.x / arguments.block_count;
  const int64_t i =
      blockIdx.x % arguments.block_count * (MFP_PAIR_THREAD_COUNT / lane_count) + threadIdx.x / lane_count;
  const double *sources = arguments.sources + population * MFP_SOURCE_COUNT * arguments.source_stride;
  PairTarget target;

  LoadTarget(&arguments, population, i, &target);
  if (i < arguments.target_count) {
    const int64_t *row = arguments.row_start + arguments.target_nodes[i];
    for (int64_t k = row[0] + lane; k < row[1]; k += lane_count) {
      const MfpPairLink link = arguments.links[k];
      for (int j = link.first; j < link.first + link.count; j++)
        AddTerms(&arguments, sources + j, link.weight, j == arguments.self_ghosts[i], &target);
    }
  }
  MFP_UNROLL
  for (int k = 0; k < MFP_OUTPUT_COUNT; k++) {
    const double sum = MfpSumLanes(target.sums[k], lane_count);
    if (lane == 0 && i < arguments.target_count)
      arguments.sums[(population * MFP_OUTPUT_COUNT + k) * arguments.stride + i] = arguments.factor * sum;
  }
}
#endif
#endif

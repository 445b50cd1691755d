/// The device driver of one pass of an evaluator: it samples the noise, evaluates the means, runs the program
/// and reduces its sums in a fixed order. It follows the program's lists (see formula/generate.h),
/// kernels/scalar.h, kernels/random.h, kernels/means.h, MFP_COPY_COUNT, MFP_MEAN_COUNT, and a macro
/// MFP_LOAD_k for each input k, which names one of the loaders below.
#ifndef MFP_JIT
#pragma once

#include "kernels/means.h"
#include "kernels/random.h"
#endif

/// A thread takes the particles of the four words of a random counter, so that they share its encryption.
enum { MFP_PASS_THREAD_COUNT = 128, MFP_PARTICLES_PER_THREAD = 4 };

/// An input or an output.
typedef struct {
  union {
    double *data;
    double value;      ///< Of a time variable.
    int64_t component; ///< Of random samples.
  };
  int64_t population_stride;
} MfpPassOperand;

/// The kernel's parameter is this header followed by its means, its operands and its constants.
typedef struct {
  MfpRandomStream stream;
  int64_t common_purpose;
  int64_t first_particle, particle_count; ///< This rank's range in a population.
  int64_t block_count;                    ///< For each population.
  double *block_sums;                     ///< [populations][outputs][block_count]
  unsigned *finished_counts;              ///< [populations] zero between launches.
} MfpPassHeader;

#ifdef MFP_JIT
typedef struct {
  MfpPassHeader header;
  MfpMeanView means[MFP_MEAN_COUNT + 1];
  MfpPassOperand operands[MFP_INPUT_COUNT + MFP_OUTPUT_COUNT];
  double constants[MFP_CONSTANT_COUNT];
} PassArguments;

typedef struct {
  int64_t population, index; ///< `index` is clamped to this rank's particles.
  int64_t counter;
  int word;
  bool is_valid, is_antithetic;
} PassParticle;

#define LOADER(name, ...) \
  MFP_FUNCTION double name(const PassArguments *arguments, int k, PassParticle particle, ##__VA_ARGS__)

MFP_FUNCTION double *GetColumn(const PassArguments *arguments, int k, int64_t population)
{
  return arguments->operands[k].data + population * arguments->operands[k].population_stride;
}

LOADER(LoadValue)
{
  return arguments->operands[k].value;
}

LOADER(LoadScalar)
{
  return *GetColumn(arguments, k, particle.population);
}

LOADER(LoadElement)
{
  return GetColumn(arguments, k, particle.population)[particle.index];
}

LOADER(LoadMean, int mean, int order)
{
  return MfpEvaluateMean(&arguments->means[mean], order, particle.population, particle.index);
}

/// Matches MfpSampleParticleNoise and MfpSampleCommonNoise.
LOADER(LoadSample, bool is_normal, bool is_common)
{
  MfpRandomStream stream = arguments->header.stream;

  stream.sample += (uint32_t)particle.population;
  stream.component = (uint32_t)arguments->operands[k].component;
  if (is_common) stream.purpose = (uint32_t)arguments->header.common_purpose;
  const double sample = MfpSampleWord(stream, is_normal, particle.counter, particle.word);
  return particle.is_antithetic ? (is_normal ? 0 : 1) - sample : sample;
}

/// Returns the sum of `value` over the block to thread 0.
MFP_FUNCTION double SumBlock(double value)
{
  __shared__ double warp_sums[MFP_PASS_THREAD_COUNT / 32];
  double sum = MfpSumLanes(value, 32);

  __syncthreads();
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  for (int warp = 1; warp < MFP_PASS_THREAD_COUNT / 32; warp++) sum += warp_sums[warp];
  return sum;
}

MFP_FUNCTION double *GetBlockSums(const MfpPassHeader *header, int64_t population, int output)
{
  return header->block_sums + (population * MFP_OUTPUT_COUNT + output) * header->block_count;
}

/// Returns true in the block that finishes a population last, once the sums of all blocks are visible to it.
MFP_FUNCTION bool IsLastBlock(const MfpPassHeader *header, int64_t population)
{
  __shared__ bool is_last;

  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(&header->finished_counts[population], 1u) + 1 == header->block_count;
    if (is_last) header->finished_counts[population] = 0;
    __threadfence();
  }
  __syncthreads();
  return is_last;
}

MFP_FUNCTION void ReduceBlockSums(const PassArguments *arguments, int64_t population, int output)
{
  const volatile double *block_sums = GetBlockSums(&arguments->header, population, output);
  double sum = 0;

  for (int block = threadIdx.x; block < arguments->header.block_count; block += MFP_PASS_THREAD_COUNT)
    sum += block_sums[block];
  sum = SumBlock(sum);
  if (threadIdx.x == 0) *GetColumn(arguments, MFP_INPUT_COUNT + output, population) += sum;
}

#define COUNT_SLOT(slot, k) +1
#define OUTPUT(k) GetColumn(&arguments, MFP_INPUT_COUNT + k, population)[particles[b].index]
#define LOAD_CONSTANT(slot, k) s[slot] = arguments.constants[k];
#define LOAD_UNIFORM(slot, k) s[slot] = MFP_LOAD_##k(&arguments, k, common);
#define ZERO_SUM(slot, k) sums[k] = 0;
#define PRELOAD_INPUT(slot, k) loaded[b][slot] = MFP_LOAD_##k(&arguments, k, particles[b]);
#define PRELOAD_OUTPUT(slot, k) loaded[b][slot] = OUTPUT(k);
#define COPY_LOADED(slot, k) s[slot] = loaded[b][slot];
#define LOAD_SUM(slot, k) s[slot] = sums[k];
#define STORE_SUM(slot, k) sums[k] = s[slot];
#define STORE_OUTPUT(slot, k) OUTPUT(k) = s[slot];
#define STORE_BLOCK_SUM(slot, k) \
  sums[k] = SumBlock(sums[k]);   \
  if (threadIdx.x == 0) GetBlockSums(header, population, k)[block] = sums[k];
#define REDUCE_BLOCK_SUMS(slot, k) ReduceBlockSums(&arguments, population, k);

MFP_KERNEL(RunPass, PassArguments)
{
  // A small program loads all of a thread's particles before it stores any, to keep the memory busy.
  enum {
    BATCH_SIZE =
        0 MFP_ARRAY_INPUTS(COUNT_SLOT) <= 12 && MFP_INSTRUCTION_COUNT <= 100 ? MFP_PARTICLES_PER_THREAD : 1,
    ROW_LENGTH = MFP_RANDOM_COUNTER_COUNT * MFP_COPY_COUNT, // The particles of one word of a random block.
    TILE_SIZE = ROW_LENGTH * MFP_PARTICLES_PER_THREAD
  };
  const MfpPassHeader *header = &arguments.header;
  const int population = blockIdx.x / (unsigned)header->block_count,
            block = blockIdx.x % (unsigned)header->block_count;
  const int column = threadIdx.x % ROW_LENGTH;
  const PassParticle common = {population};
  double s[MFP_SLOT_COUNT], sums[MFP_OUTPUT_COUNT];

  MFP_CONSTANTS(LOAD_CONSTANT);
  MFP_UNIFORM_INPUTS(LOAD_UNIFORM);
  MFP_UNIFORM_CODE(MFP_EXECUTE);
  MFP_SUMMED_OUTPUTS(ZERO_SUM);
  for (int64_t tile =
           header->first_particle / TILE_SIZE + (block * MFP_PASS_THREAD_COUNT + threadIdx.x) / ROW_LENGTH;
       tile * TILE_SIZE < header->first_particle + header->particle_count;
       tile += header->block_count * (MFP_PASS_THREAD_COUNT / ROW_LENGTH)) {
    MFP_NO_UNROLL
    for (int first_word = 0; first_word < MFP_PARTICLES_PER_THREAD; first_word += BATCH_SIZE) {
      PassParticle particles[BATCH_SIZE];
      double loaded[BATCH_SIZE][MFP_INPUT_COUNT + MFP_OUTPUT_COUNT];
      MFP_UNROLL
      for (int b = 0; b < BATCH_SIZE; b++) {
        const int word = BATCH_SIZE == 1 ? first_word : b;
        const int64_t index = tile * TILE_SIZE + word * ROW_LENGTH + column - header->first_particle;
        const bool is_valid = (uint64_t)index < (uint64_t)header->particle_count;
        const PassParticle particle = {population,
                                       is_valid ? index : 0,
                                       tile * MFP_RANDOM_COUNTER_COUNT + column / MFP_COPY_COUNT,
                                       word,
                                       is_valid,
                                       column % MFP_COPY_COUNT == 1};
        particles[b] = particle;
        MFP_ARRAY_INPUTS(PRELOAD_INPUT);
        MFP_ADDED_OUTPUTS(PRELOAD_OUTPUT);
      }
      MFP_UNROLL
      for (int b = 0; b < BATCH_SIZE; b++) {
        if (!particles[b].is_valid) continue;
        MFP_ARRAY_INPUTS(COPY_LOADED);
        MFP_ADDED_OUTPUTS(COPY_LOADED);
        MFP_SUMMED_OUTPUTS(LOAD_SUM);
        MFP_ELEMENT_CODE(MFP_EXECUTE);
        MFP_STORED_OUTPUTS(STORE_OUTPUT);
        MFP_ADDED_OUTPUTS(STORE_OUTPUT);
        MFP_SUMMED_OUTPUTS(STORE_SUM);
      }
    }
  }
  if (0 MFP_SUMMED_OUTPUTS(COUNT_SLOT) == 0) return;
  MFP_SUMMED_OUTPUTS(STORE_BLOCK_SUM);
  if (!IsLastBlock(header, population)) return;
  MFP_SUMMED_OUTPUTS(REDUCE_BLOCK_SUMS);
}
#endif

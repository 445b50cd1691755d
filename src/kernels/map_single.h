/// The CPU driver of a compiled pair program in single precision, which has twice the lanes of kernels/map.h.
/// It follows the program's lists and takes the same arguments. The array inputs are the targets, each
/// repetition is a source, and all outputs are added.
#ifndef MFP_JIT
#pragma once

#include "kernels/map.h"
#else
#include <tgmath.h>

#ifdef __AVX512F__
#define LANE_COUNT 16
#elif defined(__AVX2__)
#define LANE_COUNT 8
#else
#define LANE_COUNT 4
#endif

/// Sums are kept in single precision over this many sources.
#define SOURCE_BLOCK_SIZE 256
#define FLOAT_FUNCTION static inline __attribute__((always_inline, unused)) FloatVector

typedef float FloatVector __attribute__((vector_size(4 * LANE_COUNT)));

#define DEFINE_OPERATION(op, name, operands, cost, value)                                 \
  FLOAT_FUNCTION Lanewise_##op(FloatVector x, FloatVector y, FloatVector z)               \
  {                                                                                       \
    union {                                                                               \
      FloatVector vector;                                                                 \
      float lanes[LANE_COUNT];                                                            \
    } u = {x}, v = {y}, w = {z}, result;                                                  \
    _Pragma("omp simd") for (int k = 0; k < LANE_COUNT; k++)                              \
    {                                                                                     \
      __attribute__((unused)) const float a = u.lanes[k], b = v.lanes[k], c = w.lanes[k]; \
      result.lanes[k] = (float)(value);                                                   \
    }                                                                                     \
    return result.vector;                                                                 \
  }
MFP_ELEMENTWISE(DEFINE_OPERATION)

#ifdef __AVX2__
/// Refines the hardware's estimate by one Newton step. The operand must be positive and finite.
FLOAT_FUNCTION ComputeInverseRoot(FloatVector a)
{
#ifdef __AVX512F__
  const FloatVector estimate = __builtin_ia32_rsqrt14ps512_mask(a, a, 0xffff);
#else
  const FloatVector estimate = __builtin_ia32_rsqrtps256(a);
#endif
  return estimate * Lanewise_SUBTRACT_PRODUCT(0.5F * a, estimate * estimate, 1.5F - (FloatVector){0});
}
#define Lanewise_INVERSE_ROOT(x, y, z) ComputeInverseRoot(x)
#endif

#define LOAD_CONSTANT(slot, k) s[slot] = (float)arguments->constants[k] - (FloatVector){0};
#define CONVERT_SOURCES(slot, k)           \
  float sources_##slot[SOURCE_BLOCK_SIZE]; \
  for (int j = 0; j < source_count; j++)   \
    sources_##slot[j] = (float)arguments->inputs[k][(first + j) * arguments->repeat_strides[k]];
#define LOAD_SOURCE(slot, k) s[slot] = sources_##slot[j] - (FloatVector){0};
#define LOAD_TARGETS(slot, k) s[slot] = LoadTargets(arguments->inputs[k] + i, lane_count);
#define ZERO_SUMS(slot, k) s[slot] = (FloatVector){0};
#define STORE_SUMS(slot, k) AddSums(s[slot], lane_count, arguments->outputs[k] + i);
#define EXECUTE(op, out, a, b, c) s[out] = Lanewise_##op(s[a], s[b], s[c]);

static __attribute__((noinline)) FloatVector LoadTargets(const double *values, int lane_count)
{
  FloatVector x;
  for (int k = 0; k < LANE_COUNT; k++) x[k] = (float)values[k < lane_count ? k : 0];
  return x;
}

static __attribute__((noinline)) void AddSums(FloatVector x, int lane_count, double *sums)
{
  for (int k = 0; k < lane_count; k++) sums[k] += x[k];
}

void RunMap(const MfpMapArguments *arguments)
{
  FloatVector s[MFP_SLOT_COUNT];

  MFP_CONSTANTS(LOAD_CONSTANT);
  for (long long first = 0; first < arguments->repeat_count; first += SOURCE_BLOCK_SIZE) {
    const long long remaining_count = arguments->repeat_count - first;
    const int source_count = remaining_count < SOURCE_BLOCK_SIZE ? (int)remaining_count : SOURCE_BLOCK_SIZE;
    MFP_UNIFORM_INPUTS(CONVERT_SOURCES);
    for (long long i = 0; i < arguments->count; i += LANE_COUNT) {
      const int lane_count = arguments->count - i < LANE_COUNT ? (int)(arguments->count - i) : LANE_COUNT;
      MFP_ARRAY_INPUTS(LOAD_TARGETS);
      MFP_ADDED_OUTPUTS(ZERO_SUMS);
      for (int j = 0; j < source_count; j++) {
        MFP_UNIFORM_INPUTS(LOAD_SOURCE);
        MFP_UNIFORM_CODE(EXECUTE);
        MFP_ELEMENT_CODE(EXECUTE);
      }
      MFP_ADDED_OUTPUTS(STORE_SUMS);
    }
  }
}
#endif

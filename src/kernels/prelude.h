/// The dialect of kernel sources: the common subset of C and CUDA C++, without system headers. MFP_JIT is
/// defined when a source is compiled at run time. A header of this directory that the host also includes
/// keeps its includes under #ifndef MFP_JIT and its kernels under #ifdef MFP_JIT:
///
///     typedef struct { int64_t count; float *x; } MfpScaleArguments;
///     #ifdef MFP_JIT
///     MFP_KERNEL(Scale, MfpScaleArguments)
///     {
///       for (int64_t i = MfpGetThreadIndex(); i < arguments.count; i += MfpGetThreadCount())
///         arguments.x[i] *= 2;
///     }
///     #endif
///
/// Kernels may use threadIdx.x, blockIdx, blockDim.x, gridDim, __shared__ arrays, MFP_DYNAMIC_SHARED,
/// __syncthreads, __threadfence, atomicAdd on integers, MfpShuffle, and the functions of <math.h>.
#ifndef MFP_JIT
#pragma once

#include <math.h>
#include <stdint.h>

#define MFP_FUNCTION static inline __attribute__((always_inline))
#define MFP_UNROLL _Pragma("GCC unroll 64")

#elif defined(__CUDACC_RTC__)

typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define restrict __restrict__
#define INFINITY __int_as_float(0x7f800000)
#define MFP_FUNCTION static __device__ __forceinline__
#define MFP_UNROLL _Pragma("unroll")
#define MFP_NO_UNROLL _Pragma("unroll 1")
#define MFP_KERNEL(name, Arguments) \
  extern "C" __global__ void name(const __grid_constant__ Arguments arguments)

#define MFP_DYNAMIC_SHARED(Type, name) extern __shared__ __align__(16) Type name[]

/// Returns the `value` of the thread at `lane` of this warp. All 32 threads must call it.
#define MfpShuffle(value, lane) __shfl_sync(0xffffffffu, value, lane)

#else

#define _GNU_SOURCE
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MFP_FUNCTION static inline
#define MFP_UNROLL
#define MFP_NO_UNROLL
#define MFP_KERNEL(name, Arguments)            \
  static void name##_Run(Arguments arguments); \
  void name(const void *arguments)             \
  {                                            \
    name##_Run(*(const Arguments *)arguments); \
  }                                            \
  static void name##_Run(const Arguments arguments)

/// The emulated back end sets this pointer when it loads the module.
const MfpEmulatedThread *mfp_emulated_thread;

#define threadIdx (mfp_emulated_thread->thread_index)
#define blockIdx (mfp_emulated_thread->block_index)
#define blockDim (mfp_emulated_thread->block_size)
#define gridDim (mfp_emulated_thread->grid_size)
#define __shared__ static
#define MFP_DYNAMIC_SHARED(Type, name) Type *const name = mfp_emulated_thread->shared_memory
#define __syncthreads() mfp_emulated_thread->synchronize_block()
#define __threadfence() ((void)0)
#define atomicAdd(address, value) __atomic_fetch_add(address, value, __ATOMIC_RELAXED)
#define MfpShuffle(value, lane) ((__typeof__(value))mfp_emulated_thread->shuffle(value, lane))
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (1 / sqrtf(x))

#endif

#ifdef MFP_JIT
/// Returns the index of this thread among those of its grid row.
MFP_FUNCTION int64_t MfpGetThreadIndex(void)
{
  return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/// Returns the number of threads in a grid row.
MFP_FUNCTION int64_t MfpGetThreadCount(void)
{
  return (int64_t)gridDim.x * blockDim.x;
}

/// Returns the sum of `value` over each aligned group of `lane_count` threads, a power of two up to 32, in a
/// fixed order. All 32 threads of a warp must call it.
MFP_FUNCTION double MfpSumLanes(double value, int lane_count)
{
  for (int distance = lane_count / 2; distance > 0; distance /= 2)
    value += MfpShuffle(value, (threadIdx.x % 32) ^ distance);
  return value;
}
#endif

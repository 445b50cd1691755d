/// One vector of MfpReal, as wide as the instruction set being compiled for, and arithmetic on it.
/// For *_simd.c files only. Operators work lane by lane, and take scalars on either side.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/real.h"

#if defined(__AVX512F__)
#define MFP_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define MFP_VECTOR_BYTES 32
#else
#define MFP_VECTOR_BYTES 16
#endif

#if MFP_VECTOR_BYTES > 16 && !defined(MFP_DOUBLE)
#include <immintrin.h>
#define MFP_FLOAT_VECTOR_BYTES MFP_VECTOR_BYTES
#else
#define MFP_FLOAT_VECTOR_BYTES 0
#endif

#define MFP_INLINE static inline __attribute__((always_inline, unused))

enum { MFP_LANE_COUNT = MFP_VECTOR_BYTES / sizeof(MfpReal) };

typedef MfpReal MfpLanes __attribute__((vector_size(MFP_VECTOR_BYTES), aligned(sizeof(MfpReal)), may_alias));
/// The result type of comparisons: each lane is all ones or all zeros.
typedef __typeof__((MfpLanes){0} < (MfpLanes){0}) MfpMask;

/// The vector at `address`, as an lvalue.
#define MFP_AT(address) (*(MfpLanes *)(address))

MFP_INLINE MfpLanes MfpLanesBroadcast(MfpReal value)
{
  return value - (MfpLanes){0};
}

/// 0, 1, 2, ...
MFP_INLINE MfpLanes MfpGetLaneIndices(void)
{
  static const MfpReal indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return MFP_AT(indices);
}

MFP_INLINE MfpLanes MfpLanesSelect(MfpMask mask, MfpLanes if_true, MfpLanes if_false)
{
  return (MfpLanes)((mask & (MfpMask)if_true) | (~mask & (MfpMask)if_false));
}

MFP_INLINE MfpReal MfpLanesSum(MfpLanes x)
{
#if MFP_FLOAT_VECTOR_BYTES == 64
  return _mm512_reduce_add_ps(x);
#elif MFP_FLOAT_VECTOR_BYTES == 32
  __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
#else
  MfpReal sum = 0;
  for (int lane = 0; lane < MFP_LANE_COUNT; lane++) sum += x[lane];
  return sum;
#endif
}

/// Clamps x to [-bound, bound]. NaN propagates, so that divergence is detected.
MFP_INLINE MfpLanes MfpLanesClamp(MfpLanes x, MfpReal bound)
{
#if MFP_FLOAT_VECTOR_BYTES == 64
  return _mm512_min_ps(MfpLanesBroadcast(bound), _mm512_max_ps(MfpLanesBroadcast(-bound), x));
#elif MFP_FLOAT_VECTOR_BYTES == 32
  return _mm256_min_ps(MfpLanesBroadcast(bound), _mm256_max_ps(MfpLanesBroadcast(-bound), x));
#else
  return MfpLanesSelect(x > bound, MfpLanesBroadcast(bound),
                        MfpLanesSelect(x < -bound, MfpLanesBroadcast(-bound), x));
#endif
}

/// Returns x 2^n in float, given rounded = n + 1.5 2^23, whose low bits hold the integer n.
MFP_INLINE MfpLanes MfpLanesScaleByPowerOfTwo(MfpLanes x, MfpLanes rounded)
{
  typedef uint32_t Bits __attribute__((vector_size(MFP_VECTOR_BYTES)));
  return (MfpLanes)((Bits)x + ((Bits)rounded << 23));
}

/// 2^x as a quotient, for a caller that divides anyway.
typedef struct {
  MfpLanes numerator, denominator;
} MfpLanesFraction;

/// With x = n + f, 2^f is (even + odd) / (even - odd). This needs fewer multiplications than a polynomial,
/// and they compete with those of a matrix product. x is clamped to [-60, 60], so that the derivatives of
/// activations never underflow. It is inline because a library call spills every vector register.
MFP_INLINE MfpLanesFraction MfpLanesExp2AsFraction(MfpLanes x)
{
  x = MfpLanesClamp(x, 60);
#ifdef MFP_DOUBLE
  for (int lane = 0; lane < MFP_LANE_COUNT; lane++) x[lane] = exp2(x[lane]);
  return (MfpLanesFraction){.numerator = x, .denominator = MfpLanesBroadcast(1)};
#else
  const MfpLanes rounded = x + 0x1.8p23F, f = x - (rounded - 0x1.8p23F), square = f * f;
  const MfpLanes even = 20.8185201F + square, odd = f * (7.21514924F + 0.0576956043F * square);
  return (MfpLanesFraction){.numerator = MfpLanesScaleByPowerOfTwo(even + odd, rounded),
                            .denominator = even - odd};
#endif
}

MFP_INLINE MfpLanes MfpLanesSigmoid(MfpLanes x)
{
  const MfpLanesFraction power = MfpLanesExp2AsFraction(x * (MfpReal)-M_LOG2E);
  return power.denominator / (power.denominator + power.numerator);
}

/// Computes tanh with an absolute error of 2e-7 in float.
MFP_INLINE MfpLanes MfpLanesTanh(MfpLanes x)
{
  x *= (MfpReal)(2 * M_LOG2E);
#if MFP_FLOAT_VECTOR_BYTES == 64
  // One instruction takes the fraction off x, and another scales by 2^floor(x); neither needs a clamp.
  const MfpLanes f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  const MfpLanes power =
      1 + f * (0.693151312F +
               f * (0.24016445F + f * (0.0557999146F + f * (0.00901702829F + f * 0.00186713102F))));
  return 1 - 2 / (1 + (MfpLanes)_mm512_scalef_ps(power, x));
#else
  const MfpLanesFraction power = MfpLanesExp2AsFraction(x);
  return (power.numerator - power.denominator) / (power.numerator + power.denominator);
#endif
}

/// Formula operations on the CPU's vectors. The interpreter and compiled programs share these functions for
/// every operation that is not correctly rounded, so their results have identical bits.
#ifndef MFP_JIT
#pragma once

#include <math.h>

#include "kernels/ops.h"

#if defined(__x86_64__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235
#define MFP_HAS_LIBMVEC 1
#else
#define MFP_HAS_LIBMVEC 0
#endif
#elif MFP_HAS_LIBMVEC // Parsing <math.h> would be a tenth of the compilation.
double fabs(double), floor(double), ceil(double), sqrt(double), fma(double, double, double);
#else
#include <math.h>
#endif

#ifdef __AVX512F__
#define MFP_VECTOR_WIDTH 8
#define MFP_LIBMVEC_PREFIX "_ZGVeN8"
#elif defined(__AVX2__)
#define MFP_VECTOR_WIDTH 4
#define MFP_LIBMVEC_PREFIX "_ZGVdN4"
#else
#define MFP_VECTOR_WIDTH 2
#define MFP_LIBMVEC_PREFIX "_ZGVbN2"
#endif

/// Two compilations of this header round alike only if they agree on this number.
#define MFP_ROUNDING_SIGNATURE (2 * MFP_VECTOR_WIDTH + MFP_HAS_FMA)

typedef double MfpDoubleVector __attribute__((vector_size(8 * MFP_VECTOR_WIDTH)));

#define MFP_VECTOR_FUNCTION static inline __attribute__((always_inline, unused))

MFP_VECTOR_FUNCTION MfpDoubleVector MfpLoadVector(const double *values)
{
  MfpDoubleVector x;
  __builtin_memcpy(&x, values, sizeof x);
  return x;
}

MFP_VECTOR_FUNCTION void MfpStoreVector(double *values, MfpDoubleVector x)
{
  __builtin_memcpy(values, &x, sizeof x);
}

MFP_VECTOR_FUNCTION MfpDoubleVector MfpBroadcastVector(double value)
{
  return value - (MfpDoubleVector){0};
}

/// Defines MfpApply_OP(x, y, z), which evaluates `value` in each lane.
#define MFP_DEFINE_LANEWISE(op, name, operands, cost, value)                                                 \
  MFP_VECTOR_FUNCTION MfpDoubleVector MfpApply_##op(MfpDoubleVector x, MfpDoubleVector y, MfpDoubleVector z) \
  {                                                                                                          \
    double lanes[3][MFP_VECTOR_WIDTH], results[MFP_VECTOR_WIDTH];                                            \
    MfpStoreVector(lanes[0], x), MfpStoreVector(lanes[1], y), MfpStoreVector(lanes[2], z);                   \
    _Pragma("omp simd") for (int k = 0; k < MFP_VECTOR_WIDTH; k++)                                           \
    {                                                                                                        \
      __attribute__((unused)) const double a = lanes[0][k], b = lanes[1][k], c = lanes[2][k];                \
      results[k] = value;                                                                                    \
    }                                                                                                        \
    return MfpLoadVector(results);                                                                           \
  }
MFP_ARITHMETIC(MFP_DEFINE_LANEWISE)

#if MFP_HAS_LIBMVEC
#define MFP_LIBMVEC_SIGNATURE_1(name) (MfpDoubleVector) __asm__(MFP_LIBMVEC_PREFIX "v_" name)
#define MFP_LIBMVEC_SIGNATURE_2(name) \
  (MfpDoubleVector, MfpDoubleVector) __asm__(MFP_LIBMVEC_PREFIX "vv_" name)
#define MFP_LIBMVEC_ARGUMENTS_1 (x)
#define MFP_LIBMVEC_ARGUMENTS_2 (x, y)
#define MFP_DEFINE_LIBMVEC(op, name, operands, cost, value)                                                  \
  __attribute__((const)) MfpDoubleVector MfpLibmvec_##op MFP_LIBMVEC_SIGNATURE_##operands(name);             \
  MFP_VECTOR_FUNCTION MfpDoubleVector MfpApply_##op(MfpDoubleVector x, MfpDoubleVector y, MfpDoubleVector z) \
  {                                                                                                          \
    (void)y, (void)z;                                                                                        \
    return MfpLibmvec_##op MFP_LIBMVEC_ARGUMENTS_##operands;                                                 \
  }
MFP_LIBRARY_FUNCTIONS(MFP_DEFINE_LIBMVEC)
#else
MFP_LIBRARY_FUNCTIONS(MFP_DEFINE_LANEWISE)
#endif

/// Returns 1 / sqrt(a). With residual = 1 - a estimate^2, the series of (1 - residual)^(-1/2) refines the
/// hardware's estimate to full precision, which is faster than a square root and a division.
/// Every second vector of a group uses the divider instead, which works in parallel with the multipliers.
MFP_VECTOR_FUNCTION MfpDoubleVector MfpComputeInverseRoot(MfpDoubleVector a, int vector_index)
{
  if (vector_index % 2) return MfpApply_INVERSE_ROOT(a, a, a);
#ifdef __AVX2__
  typedef long long Mask __attribute__((vector_size(sizeof a)));
#ifdef __AVX512F__
  const MfpDoubleVector estimate = __builtin_ia32_rsqrt14pd512_mask(a, a, 0xff);
#else
  typedef float Floats __attribute__((vector_size(sizeof a / 2)));
  const MfpDoubleVector estimate =
      __builtin_convertvector(__builtin_ia32_rsqrtps(__builtin_convertvector(a, Floats)), MfpDoubleVector);
#endif
  const MfpDoubleVector residual = MfpApply_SUBTRACT_PRODUCT(a * estimate, estimate, MfpBroadcastVector(1));
  MfpDoubleVector series = MfpBroadcastVector(0.3125);
  if (MFP_VECTOR_WIDTH == 4) series = MfpApply_MULTIPLY_ADD(residual, MfpBroadcastVector(0.2734375), series);
  series = MfpApply_MULTIPLY_ADD(residual, series, MfpBroadcastVector(0.375));
  series = MfpApply_MULTIPLY_ADD(residual, series, MfpBroadcastVector(0.5));
  const MfpDoubleVector root = MfpApply_MULTIPLY_ADD(estimate * residual, series, estimate);
#ifdef __AVX512F__
  // At 0 and infinity the estimate is exact and the residual is NaN.
  const Mask is_valid = residual == residual;
  return (MfpDoubleVector)(((Mask)root & is_valid) | ((Mask)estimate & ~is_valid));
#else
  // The estimate is invalid outside the range of single precision.
  const Mask is_valid = MfpApply_ABS(residual, a, a) < 1e-3;
  if (__builtin_expect(__builtin_ia32_movmskpd256((MfpDoubleVector)is_valid) == 15, 1)) return root;
#endif
#endif
  return MfpApply_INVERSE_ROOT(a, a, a);
}

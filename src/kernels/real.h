/// The number type of networks, and the layout of their matrices.
#ifndef MFP_JIT
#pragma once

#include "kernels/prelude.h"
#endif

/// States and reductions are always double. Networks are too when built for checking gradients.
#ifdef MFP_DOUBLE
typedef double MfpReal;
#else
typedef float MfpReal;
#endif

enum { MFP_PADDING = 16 };

/// Returns the row stride of a network's matrices. They are row-major, and each row of `width` numbers is
/// padded with zeros, so that kernels work on whole vectors at any width.
MFP_FUNCTION int MfpGetPaddedWidth(int width)
{
  return (width + MFP_PADDING - 1) / MFP_PADDING * MFP_PADDING;
}

#ifdef MFP_DOUBLE
#define MfpComputeSquareRoot(x) sqrt(x)
#else
#define MfpComputeSquareRoot(x) sqrtf(x)
#endif

#ifdef MFP_JIT
#define MFP_FOR_EACH_INDEX(i, count) \
  for (int64_t i = MfpGetThreadIndex(); i < (count); i += MfpGetThreadCount())

/// The GPU's approximate exponential and division are accurate to a few units in the last place.
MFP_FUNCTION MfpReal MfpComputeSigmoid(MfpReal x)
{
#if defined(__CUDACC_RTC__) && !defined(MFP_DOUBLE)
  return __fdividef(1, 1 + __expf(-x));
#else
  return (MfpReal)(1 / (1 + exp(-(double)x)));
#endif
}

MFP_FUNCTION MfpReal MfpComputeTanh(MfpReal x)
{
  return 1 - 2 * MfpComputeSigmoid(-2 * x);
}
#endif

/// The body and the device kernel of particles/combination.h.
#ifndef MFP_JIT
#pragma once

#include "kernels/prelude.h"
#endif

typedef struct {
  int64_t count;
  double a, b, *restrict y;
  const double *restrict u, *restrict v;
} MfpCombination;

MFP_FUNCTION void MfpCombineElement(MfpCombination combination, int64_t i)
{
  combination.y[i] = combination.y[i] + combination.a * combination.u[i] + combination.b * combination.v[i];
}

#ifdef MFP_JIT
MFP_KERNEL(AddCombination, MfpCombination)
{
  if (MfpGetThreadIndex() < arguments.count) MfpCombineElement(arguments, MfpGetThreadIndex());
}
#endif

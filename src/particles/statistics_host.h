/// The CPU loops of particles/statistics.h.
#pragma once

#include <stdint.h>

#include "backend/cpu/simd.h"

/// Returns the sum of weight x, or of weight (x - center)^2 if `center` is given. A nullptr `weight` means 1.
MFP_SIMD_DECLARE(double, MfpComputeWeightedMoment, int64_t count, const double *weight, const double *x,
                 const double *center);

/// Sets extrema [2] to the maximum of -x and the maximum of x. NaNs are ignored.
MFP_SIMD_DECLARE(void, MfpComputeExtrema, int64_t count, const double *x, double extrema[2]);

/// Ranges of the random numbers of kernels/random.h, generated with SIMD instructions.
#pragma once

#include "backend/cpu/simd.h"
#include "kernels/random.h"

/// Evaluation uses iteration indices from this one on, which training never reaches.
#define MFP_SCORING_ITERATION 0x80000000u

/// Sets values [count] to the stream's numbers from index `first`, uniform on (0, 1) with 32 random bits.
/// Numbers are generated in blocks of 64, so long ranges are most efficient.
MFP_SIMD_DECLARE(void, MfpRandomUniform, MfpRandomStream stream, int64_t first, int64_t count,
                 double *values);

/// As MfpRandomUniform, for normal numbers with standard deviation `scale`, in single precision.
MFP_SIMD_DECLARE(void, MfpRandomNormal, MfpRandomStream stream, int64_t first, int64_t count, double scale,
                 double *values);

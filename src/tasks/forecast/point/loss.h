/// The elementwise training loss of the point forecaster.
#pragma once

#include <stdint.h>

#include "backend/cpu/simd.h"

/// Returns the sum of weight * 2 d (sqrt(e^2 + d^2) - d), with d = `huber_delta`, and replaces each error e
/// by the derivative. An infinite d gives weight * e^2. An error counts as 0 if its truth is NaN.
MFP_SIMD_DECLARE(double, MfpComputePseudoHuberLoss, int64_t count, double weight, double huber_delta,
                 const double *truth, double *errors);

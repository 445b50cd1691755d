/// The 2-Wasserstein distance between two uniform empirical measures.
#pragma once

#include "base/error.h"

/// Computes the exact squared distance between a [a_count][channel_count] and b [b_count][channel_count] in
/// O(b_count^3). a_count must divide b_count. Not collective.
PetscErrorCode MfpComputeWassersteinSquared(int channel_count, int a_count, const double *a, int b_count,
                                            const double *b, double *distance);

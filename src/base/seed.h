/// Seeds of independent random streams.
#pragma once

#include <stdint.h>

/// Returns the seed for one `purpose`, such as "best response", and `index`. Unlike seed + index, it is
/// unrelated to the seed of any other run.
int64_t MfpDeriveSeed(int64_t seed, const char *purpose, int64_t index);

/// Mixes the high word of `seed` into its low word, so that a stream with a 32-bit key depends on all 64
/// bits. The map is a bijection, and the identity on [0, 2^32).
int64_t MfpMixSeed(int64_t seed);

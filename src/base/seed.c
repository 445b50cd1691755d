#include "base/seed.h"

#include <string.h>
#include <xxhash.h>

int64_t MfpDeriveSeed(int64_t seed, const char *purpose, int64_t index)
{
  const int64_t words[] = {seed, index};
  return (int64_t)(XXH64(words, sizeof words, XXH64(purpose, strlen(purpose), 0)) >> 1);
}

int64_t MfpMixSeed(int64_t seed)
{
  const uint32_t high_word = (uint32_t)((uint64_t)seed >> 32);
  return high_word ? seed ^ XXH32(&high_word, sizeof high_word, 0) : seed;
}

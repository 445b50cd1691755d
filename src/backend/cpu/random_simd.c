#include "backend/cpu/random.h"

enum : int { COUNTER_COUNT = MFP_RANDOM_COUNTER_COUNT, BLOCK_SIZE = MFP_RANDOM_BLOCK_SIZE };

static inline void GenerateBits(MfpRandomStream stream, int64_t block, uint32_t *restrict bits)
{
  const uint32_t low = (uint32_t)(block * COUNTER_COUNT), high = (uint32_t)(block * COUNTER_COUNT >> 32);

  for (uint32_t i = 0; i < COUNTER_COUNT; i++) {
    const MfpRandomWords words = MfpEncryptCounter(stream, high, low + i);
    bits[i] = words.a;
    bits[i + COUNTER_COUNT] = words.b;
    bits[i + 2 * COUNTER_COUNT] = words.c;
    bits[i + 3 * COUNTER_COUNT] = words.d;
  }
}

static inline void ConvertToUniform(const uint32_t *restrict bits, double *restrict values)
{
  for (int i = 0; i < BLOCK_SIZE; i++) values[i] = MfpConvertToUniform(bits[i]);
}

static inline void ConvertToNormal(const uint32_t *restrict bits, double scale, double *restrict values)
{
  for (int i = 0; i < BLOCK_SIZE / 2; i++) {
    values[i] = scale * MfpConvertToNormal(bits[i], bits[i + BLOCK_SIZE / 2], false);
    values[i + BLOCK_SIZE / 2] = scale * MfpConvertToNormal(bits[i], bits[i + BLOCK_SIZE / 2], true);
  }
}

static inline void GenerateSamples(MfpRandomStream stream, int64_t first, int64_t count, const double *scale,
                                   double *values)
{
  while (count > 0) {
    const int64_t skipped_count = first % BLOCK_SIZE,
                  copied_count = count < BLOCK_SIZE - skipped_count ? count : BLOCK_SIZE - skipped_count;
    uint32_t bits[BLOCK_SIZE];
    double scratch[BLOCK_SIZE], *block = copied_count == BLOCK_SIZE ? values : scratch;

    GenerateBits(stream, first / BLOCK_SIZE, bits);
    if (scale) ConvertToNormal(bits, *scale, block);
    else ConvertToUniform(bits, block);
    if (copied_count < BLOCK_SIZE)
      memcpy(values, scratch + skipped_count, (size_t)copied_count * sizeof *values);
    first += copied_count;
    count -= copied_count;
    values += copied_count;
  }
}

void MFP_VARIANT(MfpRandomUniform)(MfpRandomStream stream, int64_t first, int64_t count, double *values)
{
  GenerateSamples(stream, first, count, nullptr, values);
}

void MFP_VARIANT(MfpRandomNormal)(MfpRandomStream stream, int64_t first, int64_t count, double scale,
                                  double *values)
{
  GenerateSamples(stream, first, count, &scale, values);
}

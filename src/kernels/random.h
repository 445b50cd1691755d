/// Counter-based random numbers (Threefry-4x32; Salmon et al., 2011). Number i of a stream depends on the
/// stream's fields and i alone, so any rank or thread can generate any part of it, and a checkpoint needs no
/// generator state.
///
/// A block of 64 numbers comes from 16 counters. Number 64 b + 16 w + c uses word w of counter 16 b + c.
#ifndef MFP_JIT
#pragma once

#include <string.h>

#include "kernels/prelude.h"
#endif

/// The purpose field of a stream. Saved results depend on these values: add new ones at the end.
typedef enum {
  MFP_DRAW_PARAMETERS,
  MFP_DRAW_GRADIENT_CHECK,
  MFP_DRAW_BATCH,
  MFP_DRAW_LABELS,
  MFP_DRAW_INITIAL,
  MFP_DRAW_LAW,
  MFP_DRAW_BROWNIAN,
  MFP_DRAW_COMMON,
  MFP_DRAW_DROPOUT,
  MFP_DRAW_DATA,
  MFP_DRAW_HISTORY_NOISE
} MfpRandomPurpose;

typedef struct {
  uint32_t seed, purpose, iteration, sample, step, component;
} MfpRandomStream;

enum { MFP_RANDOM_COUNTER_COUNT = 16, MFP_RANDOM_BLOCK_SIZE = 4 * MFP_RANDOM_COUNTER_COUNT };

typedef struct {
  uint32_t a, b, c, d;
} MfpRandomWords;

MFP_FUNCTION void MfpMixWords(uint32_t *a, uint32_t *b, int rotation)
{
  *a += *b;
  *b = (*b << rotation | *b >> (32 - rotation)) ^ *a;
}

/// Encrypts the counter (high, low) with the stream's key. The key, rotated by one word each time, is
/// injected before every fourth round. Twelve rounds pass the BigCrush tests; this function runs thirteen.
MFP_FUNCTION MfpRandomWords MfpEncryptCounter(MfpRandomStream stream, uint32_t high, uint32_t low)
{
  const int rotations[8][2] = {{10, 26}, {11, 21}, {13, 27}, {23, 5}, {6, 20}, {17, 11}, {25, 10}, {18, 20}};
  const uint32_t key[5] = {stream.seed, stream.purpose, stream.iteration, stream.sample,
                           0x1BD11BDA ^ stream.seed ^ stream.purpose ^ stream.iteration ^ stream.sample};
  uint32_t a = low, b = high, c = stream.step, d = stream.component;

  MFP_UNROLL
  for (uint32_t round = 0; round < 13; round++) {
    const uint32_t k = round / 4;
    if (round % 4 == 0)
      a += key[k % 5], b += key[(k + 1) % 5], c += key[(k + 2) % 5], d += key[(k + 3) % 5] + k;
    MfpMixWords(&a, round % 2 ? &d : &b, rotations[round % 8][0]);
    MfpMixWords(&c, round % 2 ? &b : &d, rotations[round % 8][1]);
  }
  const MfpRandomWords words = {a, b, c, d};
  return words;
}

/// Returns a number that is uniform on (0, 1).
MFP_FUNCTION double MfpConvertToUniform(uint32_t bits)
{
  return 0.5 + 0x1p-32 * (0.5 + (int32_t)bits);
}

/// Returns log u for u in (0, 1]. With u = 2^e m and m near 1, it is e log 2 + 2 atanh((m - 1) / (m + 1)).
MFP_FUNCTION float MfpComputeLogOfUniform(float u)
{
  int32_t bits;
  float m;

  memcpy(&bits, &u, sizeof bits);
  const int32_t e = (bits - 0x3f3504f3) >> 23; // The constant holds the bits of sqrt(1/2).
  bits -= e * (1 << 23);
  memcpy(&m, &bits, sizeof m);
  const float s = (m - 1) / (m + 1), z = s * s;
  return (float)e * 0.693147180559945F + s * (2 + z * (2 / 3.F + z * (2 / 5.F + z * (2 / 7.F))));
}

/// Returns the first or the second normal number of the Box-Muller transform. Inline series keep it in vector
/// registers. The angle lies in (-pi/4, pi/4), and two further bits reflect it into the other quadrants.
MFP_FUNCTION float MfpConvertToNormal(uint32_t radius_bits, uint32_t angle_bits, bool is_second)
{
  const float radius =
      sqrtf(-2 * MfpComputeLogOfUniform(0x1p-31F * (0.5F + (float)(int32_t)(radius_bits >> 1))));
  const float a = (float)(int32_t)(angle_bits | 3) * (float)(0.78539816339744831 * 0x1p-31), z = a * a;
  const float sine = a * (1 + z * (-1 / 6.F + z * (1 / 120.F + z * (-1 / 5040.F))));
  const float cosine = 1 + z * (-1 / 2.F + z * (1 / 24.F + z * (-1 / 720.F + z * (1 / 40320.F))));
  const float signed_radius = angle_bits & 2 ? -radius : radius;
  return signed_radius * (angle_bits & 1 ? (is_second ? cosine : sine) : (is_second ? sine : cosine));
}

/// Returns the normal or uniform number of `word` of `counter`. A kernel that takes several words of one
/// counter encrypts it once, after common subexpression elimination.
MFP_FUNCTION double MfpSampleWord(MfpRandomStream stream, bool is_normal, int64_t counter, int word)
{
  const MfpRandomWords words = MfpEncryptCounter(stream, (uint32_t)(counter >> 32), (uint32_t)counter);
  const uint32_t first = word % 2 ? words.b : words.a, second = word % 2 ? words.d : words.c;
  return is_normal ? MfpConvertToNormal(first, second, word >= 2)
                   : MfpConvertToUniform(word < 2 ? first : second);
}

/// Return number `index` of the stream, as MfpRandomUniform and MfpRandomNormal do.
MFP_FUNCTION double MfpSampleUniform(MfpRandomStream stream, int64_t index)
{
  return MfpSampleWord(stream, false, (index >> 6 << 4) + (index & 15), (int)(index >> 4 & 3));
}

MFP_FUNCTION double MfpSampleNormal(MfpRandomStream stream, int64_t index)
{
  return MfpSampleWord(stream, true, (index >> 6 << 4) + (index & 15), (int)(index >> 4 & 3));
}

#include "io/text/scan.h"

#include <math.h>

#include "backend/cpu/lanes.h"
#include "io/text/number.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

// Returns a mask whose bit k is set if text[k] is `c`, for k < 64.
MFP_INLINE uint64_t MatchBytes(const char *text, char c)
{
  uint64_t bits = 0;
#ifdef __AVX2__
  for (int k = 0; k < 64; k += 32)
    bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8(
                _mm256_cmpeq_epi8(_mm256_loadu_si256((const __m256i *)(text + k)), _mm256_set1_epi8(c)))
            << k;
#elifdef __SSE2__
  for (int k = 0; k < 64; k += 16)
    bits |= (uint64_t)_mm_movemask_epi8(
                _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(text + k)), _mm_set1_epi8(c)))
            << k;
#else
  for (int k = 0; k < 64; k++) bits |= (uint64_t)(text[k] == c) << k;
#endif
  return bits;
}

int MFP_VARIANT(MfpScanCount)(const char *text, int length, char c)
{
  int count = 0;
  for (int block = 0; block < length; block += 64)
    count += __builtin_popcountll(MatchBytes(text + block, c)
                                  << (length - block < 64 ? 64 - (length - block) : 0));
  return count;
}

int MFP_VARIANT(MfpScanCells)(const char *text, int length, char delimiter, int *offsets)
{
  int count = 1;
  offsets[0] = 0;
  for (int block = 0; block < length; block += 64) {
    uint64_t bits = MatchBytes(text + block, delimiter) | MatchBytes(text + block, '\n');
    if (length - block < 64) bits &= (1ULL << (length - block)) - 1;
    int *offset = offsets + count;
    count += __builtin_popcountll(bits);
    do { // unconditional groups keep the loop branch predictable
      for (int k = 0; k < 9; k++, bits &= bits - 1)
        *offset++ = block + 1 + __builtin_ctzll(bits | 1ULL << 63);
    } while (bits);
  }
  offsets[count] = length + 1;
  return count;
}

enum { MAX_CELL_LENGTH = 15 }; // so that the digits are an integer that a double represents exactly

#ifdef __AVX2__
enum { BATCH_SIZE = 64 };

// Returns the cell's digits without the point, as values aligned to the last byte. They are to be divided by
// `divisor`, a power of ten with the cell's sign, or NaN if the cell has no digit or is too long.
MFP_INLINE __m128i AlignDigits(const char *cell, uint64_t length, double *divisor)
{
  // A negative index selects a zero.
  static const signed char indices[32] = {-16, -15, -14, -13, -12, -11, -10, -9, -8, -7, -6,
                                          -5,  -4,  -3,  -2,  -1,  0,   1,   2,  3,  4,  5,
                                          6,   7,   8,   9,   10,  11,  12,  13, 14};
  static const signed char shifts[32] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
  static const double divisors[33] = {1e0,  1e1,  1e2,  1e3,  1e4,   1e5,   1e6,   1e7,   1e8,   1e9,  1e10,
                                      1e11, 1e12, 1e13, 1e14, 1,     -1e0,  -1e1,  -1e2,  -1e3,  -1e4, -1e5,
                                      -1e6, -1e7, -1e8, -1e9, -1e10, -1e11, -1e12, -1e13, -1e14, -1,   NAN};
  const uint64_t is_negative = *cell == '-';
  const __m128i bytes = _mm_loadu_si128((const __m128i *)(cell + is_negative));
  length -= is_negative;
  const uint64_t points = (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('.')));
  const uint64_t point = (uint64_t)__builtin_ctzll(points | 1ULL << (length & 15));
  const uint64_t decimal_count = (length - point - 1) & 15; // 15 without a point
  const bool is_valid = length - 1 < MAX_CELL_LENGTH && length + point != 1;
  *divisor = divisors[is_valid ? 16 * is_negative + decimal_count : 32];
  return _mm_shuffle_epi8(_mm_sub_epi8(bytes, _mm_set1_epi8('0')),
                          _mm_add_epi8(_mm_loadu_si128((const __m128i *)(indices + (length & 15))),
                                       _mm_loadu_si128((const __m128i *)(shifts + decimal_count))));
}

// Converts the 16 digits of each of four cells by summing adjacent digits, then adjacent pairs, and so on. A
// cell with a byte that is not a digit gives NaN.
MFP_INLINE __m256d ConvertDigits(const __m128i *digits)
{
  const __m256i tens = _mm256_set1_epi16(0x010a), hundreds = _mm256_set1_epi32(0x00010064),
                nine = _mm256_set1_epi8(9);
  const __m256i even = _mm256_set_m128i(digits[2], digits[0]), odd = _mm256_set_m128i(digits[3], digits[1]);
  const __m256i halves =
      _mm256_madd_epi16(_mm256_packus_epi32(_mm256_madd_epi16(_mm256_maddubs_epi16(even, tens), hundreds),
                                            _mm256_madd_epi16(_mm256_maddubs_epi16(odd, tens), hundreds)),
                        _mm256_set1_epi32(0x00012710));
  const __m256i integers = _mm256_add_epi64(_mm256_mul_epu32(halves, _mm256_set1_epi64x(100000000)),
                                            _mm256_srli_epi64(halves, 32));
  const __m256d offset = _mm256_set1_pd(0x1p52); // its last bit is worth 1
  const __m256i excess = _mm256_subs_epu8(
      _mm256_max_epu8(_mm256_unpacklo_epi64(even, odd), _mm256_unpackhi_epi64(even, odd)), nine);
  return _mm256_blendv_pd(_mm256_set1_pd(NAN), _mm256_or_pd(_mm256_castsi256_pd(integers), offset) - offset,
                          _mm256_castsi256_pd(_mm256_cmpeq_epi64(excess, _mm256_setzero_si256())));
}

bool MFP_VARIANT(MfpScanNumbers)(const char *text, const int *offsets, int count, double *values)
{
  __m128i digits[BATCH_SIZE];
  double numbers[BATCH_SIZE];
  int nan_mask = 0;
  for (int first = 0; first < count; first += BATCH_SIZE, offsets += BATCH_SIZE) {
    const int cell_count = count - first < BATCH_SIZE ? count - first : BATCH_SIZE;
    for (int k = 0; k < cell_count; k++)
      digits[k] = AlignDigits(text + offsets[k], (uint64_t)(offsets[k + 1] - 1 - offsets[k]), &numbers[k]);
    for (int k = cell_count; k % 4; k++) digits[k] = _mm_setzero_si128(), numbers[k] = 1;
    for (int k = 0; k < cell_count; k += 4) { // both operands are exact, so the quotient rounds correctly
      const __m256d quotients = ConvertDigits(digits + k) / _mm256_loadu_pd(numbers + k);
      nan_mask |= _mm256_movemask_pd(_mm256_cmp_pd(quotients, quotients, _CMP_UNORD_Q));
      _mm256_storeu_pd(numbers + k, quotients);
    }
    memcpy(values + first, numbers, (size_t)cell_count * sizeof *values);
  }
  return nan_mask;
}
#else
bool MFP_VARIANT(MfpScanNumbers)(const char *text, const int *offsets, int count, double *values)
{
  bool has_nan = false;
  for (int k = 0; k < count; k++) {
    const bool is_negative = text[offsets[k]] == '-';
    const char *start = text + offsets[k] + is_negative, *end = text + offsets[k + 1] - 1, *point = nullptr,
               *p = start;
    int64_t digits = 0;
    for (; p < end && end - start <= MAX_CELL_LENGTH && (MfpIsDigit(*p) || (*p == '.' && !point)); p++) {
      if (*p == '.') point = p;
      else digits = 10 * digits + (*p - '0');
    }
    const bool is_valid = p == end && end - start > (point != nullptr);
    values[k] = is_valid ? copysign((double)digits / mfp_powers_of_ten[point ? end - point - 1 : 0],
                                    0.5 - is_negative)
                         : NAN;
    has_nan |= !is_valid;
  }
  return has_nan;
}
#endif

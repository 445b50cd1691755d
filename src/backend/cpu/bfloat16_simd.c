#include "backend/cpu/bfloat16.h"

#include "backend/cpu/lanes.h"

enum {
  LANE_COUNT = MFP_VECTOR_BYTES / sizeof(float),
  TILE_ROW_COUNT = 4,
  TILE_VECTOR_COUNT = LANE_COUNT == 16 ? 4 : 2
};
enum { PANEL_WIDTH = 64, BLOCK_ROW_COUNT = 64, BLOCK_PAIR_COUNT = 64 };

typedef float FloatVector __attribute__((vector_size(MFP_VECTOR_BYTES)));
typedef uint32_t WordVector
    __attribute__((vector_size(MFP_VECTOR_BYTES), aligned(sizeof(uint32_t)), may_alias));

MFP_INLINE int GetMinimum(int64_t a, int64_t b)
{
  return (int)(a < b ? a : b);
}

/// Returns the nearest bfloat16, ties to even, in the high half of the result.
MFP_INLINE uint32_t RoundToBfloat16(float value)
{
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
}

/// Packs even[i * step] and odd[i * step] into words [count]. `odd` may be nullptr.
MFP_INLINE void PackPairs(int count, const MfpReal *even, const MfpReal *odd, int64_t step,
                          uint32_t *restrict words)
{
  if (odd)
    for (int i = 0; i < count; i++)
      words[i] = RoundToBfloat16((float)even[i * step]) >> 16 | RoundToBfloat16((float)odd[i * step]);
  else
    for (int i = 0; i < count; i++) words[i] = RoundToBfloat16((float)even[i * step]) >> 16;
}

/// Packs b [k][n] into words [(k + 1) / 2][pitch].
MFP_INLINE void PackRowPairs(int k, int n, const MfpReal *b, int64_t row_step, int64_t column_step,
                             uint32_t *words, int pitch)
{
  for (int l = 0; l < k; l += 2, b += 2 * row_step, words += pitch)
    PackPairs(n, b, l + 1 < k ? b + row_step : nullptr, column_step, words);
}

void MFP_VARIANT(MfpPackBfloat16)(int k, int n, const MfpReal *b, int b_stride, bool transposed,
                                  uint32_t *words)
{
  for (int64_t j = 0; j < n; j += PANEL_WIDTH) {
    const int pitch = GetMinimum(PANEL_WIDTH, MfpGetPaddedWidth(n) - j),
              count = GetMinimum(PANEL_WIDTH, n - j);
    uint32_t *panel = words + j * ((k + 1) / 2);
    if (count < pitch) memset(panel, 0, (size_t)(k + 1) / 2 * pitch * sizeof *panel);
    if (transposed) PackRowPairs(k, count, b + j * b_stride, 1, b_stride, panel, pitch);
    else PackRowPairs(k, count, b + j, b_stride, 1, panel, pitch);
  }
}

MFP_INLINE FloatVector AddProducts(bool native, FloatVector sum, WordVector a, WordVector b)
{
  if (native) {
#ifdef __AVX512F__
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
  }
  sum += (FloatVector)(a & 0xffff0000) * (FloatVector)(b & 0xffff0000);
  return sum + (FloatVector)(a << 16) * (FloatVector)(b << 16);
}

typedef struct {
  int row_count, column_count, pair_count;
  /// Word l of row i is a[i * a_row_stride + l * a_pair_stride]; b is [pair_count][column_count].
  const uint32_t *a, *b;
  int64_t a_row_stride, a_pair_stride, c_stride;
  MfpReal *c;
  bool accumulate;
} Bfloat16Block;

/// Accumulates in registers up to TILE_ROW_COUNT rows from row i, and `vector_count` vectors from column j.
MFP_INLINE void MultiplyTile(const Bfloat16Block *block, bool native, int i, int j, int vector_count)
{
  FloatVector sum[TILE_ROW_COUNT][TILE_VECTOR_COUNT] = {0};
  const uint32_t *a[TILE_ROW_COUNT], *b = block->b + j;

  for (int r = 0; r < TILE_ROW_COUNT; r++)
    a[r] = block->a + GetMinimum(i + r, block->row_count - 1) * block->a_row_stride;
  for (int l = 0; l < block->pair_count; l++, b += block->column_count)
#pragma GCC unroll 4
    for (int r = 0; r < TILE_ROW_COUNT; r++)
#pragma GCC unroll 4
      for (int v = 0; v < vector_count; v++)
        sum[r][v] = AddProducts(native, sum[r][v], (WordVector){0} + a[r][l * block->a_pair_stride],
                                *(const WordVector *)(b + v * LANE_COUNT));
  typedef MfpReal RealVector
      __attribute__((vector_size(LANE_COUNT * sizeof(MfpReal)), aligned(sizeof(MfpReal)), may_alias));
#pragma GCC unroll 4
  for (int r = 0; r < TILE_ROW_COUNT; r++)
#pragma GCC unroll 4
    for (int v = 0; v < vector_count; v++) {
      if (i + r >= block->row_count) continue;
      RealVector *c = (RealVector *)(block->c + (i + r) * block->c_stride + j + v * LANE_COUNT);
      if (block->accumulate) *c += __builtin_convertvector(sum[r][v], RealVector);
      else *c = __builtin_convertvector(sum[r][v], RealVector);
    }
}

MFP_INLINE void MultiplyBlock(const Bfloat16Block *block, bool native)
{
  for (int i = 0; i < block->row_count; i += TILE_ROW_COUNT) {
    int j = 0;
    for (; j + TILE_VECTOR_COUNT * LANE_COUNT <= block->column_count; j += TILE_VECTOR_COUNT * LANE_COUNT)
      MultiplyTile(block, native, i, j, TILE_VECTOR_COUNT);
    for (; j < block->column_count; j += LANE_COUNT) MultiplyTile(block, native, i, j, 1);
  }
}

/// Rounds the block's part of A, which has `depth` columns, into `words`.
MFP_INLINE void PackA(const MfpProductShape *shape, const MfpReal *a, int depth, uint32_t *words,
                      Bfloat16Block *block)
{
  block->a = words;
  block->a_row_stride = shape->transpose_a ? 1 : block->pair_count;
  block->a_pair_stride = shape->transpose_a ? block->row_count : 1;
  if (shape->transpose_a)
    PackRowPairs(depth, block->row_count, a, shape->a_stride, 1, words, block->row_count);
  else
    for (int i = 0; i < block->row_count; i++, a += shape->a_stride, words += block->pair_count) {
      PackPairs(depth / 2, a, a + 1, 2, words);
      PackPairs(depth % 2, a + depth - 1, nullptr, 2, words + depth / 2);
    }
}

void MFP_VARIANT(MfpMultiplyMatricesBfloat16)(MfpProductShape shape, const MfpReal *a, const void *b,
                                              MfpReal *c)
{
  _Alignas(64) uint32_t a_words[BLOCK_ROW_COUNT * BLOCK_PAIR_COUNT], b_words[BLOCK_PAIR_COUNT * PANEL_WIDTH];
  const bool native = LANE_COUNT == 16 && MfpHasBfloat16();
  const int total_pair_count = (shape.k + 1) / 2;

  for (int64_t first = 0; first < total_pair_count || first == 0; first += BLOCK_PAIR_COUNT) {
    const int depth = GetMinimum(2 * BLOCK_PAIR_COUNT, shape.k - 2 * first), pair_count = (depth + 1) / 2;
    const int max_row_count =
        BLOCK_ROW_COUNT * BLOCK_PAIR_COUNT / (pair_count ? pair_count : 1); // a shallow product packs B once
    for (int64_t i = 0; i < shape.m; i += max_row_count) {
      Bfloat16Block block = {GetMinimum(max_row_count, shape.m - i), .pair_count = pair_count,
                             .c_stride = shape.c_stride, .accumulate = shape.accumulate || first > 0};
      PackA(&shape, a + (shape.transpose_a ? 2 * first * shape.a_stride + i : i * shape.a_stride + 2 * first),
            depth, a_words, &block);
      for (int64_t j = 0; j < shape.n; j += PANEL_WIDTH) {
        block.column_count = GetMinimum(PANEL_WIDTH, shape.n - j);
        block.c = c + i * shape.c_stride + j;
        block.b = shape.in_panels ? (const uint32_t *)b + j * total_pair_count + first * block.column_count
                                  : b_words;
        if (!shape.in_panels)
          PackRowPairs(depth, block.column_count, (const MfpReal *)b + 2 * first * shape.b_stride + j,
                       shape.b_stride, 1, b_words, block.column_count);
        if (native) MultiplyBlock(&block, true);
        else MultiplyBlock(&block, false);
      }
    }
  }
}

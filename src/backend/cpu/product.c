#include "backend/cpu/product.h"

#include <cblas.h>
#include <stdint.h>
#include <string.h>

#include "backend/cpu/simd.h"

#ifdef MFP_HAVE_LIBXSMM
#include "backend/cpu/xsmm_compat.h"
#endif

/// LIBXSMM generates a kernel for each shape, and neither blocks for the cache nor packs. Larger products are
/// split into blocks, whose part of B stays in the first-level cache while the rows of A are streamed.
enum { BLOCK_ROW_COUNT = 256, BLOCK_DEPTH = 128, MAX_PANEL_WIDTH = 64, NO_PANELS = 1 << 30 };

static int GetMinimum(int64_t a, int64_t b)
{
  return (int)(a < b ? a : b);
}

#ifdef MFP_HAVE_LIBXSMM
/// Row-major C = A B is column-major C' = B' A'.
static MfpXsmmKernel GenerateKernel(const MfpProductShape *s, int element_size)
{
  const int flags =
      (s->transpose_a ? LIBXSMM_GEMM_FLAG_TRANS_B : 0) | (s->accumulate ? 0 : LIBXSMM_GEMM_FLAG_BETA_0);

  // The generated code addresses a whole block with 32-bit offsets.
  if ((int64_t)(s->a_stride | s->b_stride | s->c_stride) * BLOCK_ROW_COUNT * element_size > INT32_MAX)
    return nullptr;
  return MfpXsmmGenerateKernel(mfp_isa == MFP_ISA_AVX512, element_size, s->n, s->m, s->k, s->b_stride,
                               s->a_stride, s->c_stride, flags);
}

/// The library's own lookup takes as long as a small product, so kernels are cached in a direct-mapped table.
static inline MfpXsmmKernel FindKernel(const MfpProductShape *s, int element_size)
{
  static struct {
    uint64_t sizes, strides;
    MfpXsmmKernel kernel;
  } cache[512];
  const uint64_t sizes =
      (uint64_t)s->c_stride << 32 | (uint32_t)(s->m << 22 | s->n << 14 | s->k << 6 | element_size << 2 |
                                               s->transpose_a << 1 | s->accumulate);
  const uint64_t strides = (uint64_t)s->a_stride << 32 | (uint32_t)s->b_stride,
                 hash_multiplier = 0x9e3779b97f4a7c15;
  const uint64_t slot = (sizes * hash_multiplier + strides) * hash_multiplier >> 55;

  if (cache[slot].sizes != sizes || cache[slot].strides != strides) {
    cache[slot].sizes = sizes;
    cache[slot].strides = strides;
    cache[slot].kernel = GenerateKernel(s, element_size);
  }
  return cache[slot].kernel;
}

int MfpGetPanelWidth(void)
{
  return mfp_isa == MFP_ISA_GENERIC ? NO_PANELS
         : mfp_isa == MFP_ISA_AVX2  ? MAX_PANEL_WIDTH / 2
                                    : MAX_PANEL_WIDTH;
}
#else
int MfpGetPanelWidth(void)
{
  return NO_PANELS;
}
#endif

static void CallBlas(const MfpProductShape *s, int element_size, const void *a, const void *b, void *c)
{
  const enum CBLAS_TRANSPOSE form = s->transpose_a ? CblasTrans : CblasNoTrans;
  if (element_size == sizeof(float))
    cblas_sgemm(CblasRowMajor, form, CblasNoTrans, s->m, s->n, s->k, 1, a, s->a_stride, b, s->b_stride,
                s->accumulate, c, s->c_stride);
  else
    cblas_dgemm(CblasRowMajor, form, CblasNoTrans, s->m, s->n, s->k, 1, a, s->a_stride, b, s->b_stride,
                s->accumulate, c, s->c_stride);
}

/// Rows of B with a large stride cause cache conflict misses, so they are first packed contiguously.
static inline void MultiplyBlock(MfpProductShape block, int element_size, const char *a, const char *b,
                                 char *c)
{
  enum { CACHE_LINE_SIZE = 64 };
  _Alignas(CACHE_LINE_SIZE) char packed[BLOCK_DEPTH * MAX_PANEL_WIDTH * sizeof(float)];
  const size_t row = (size_t)block.n * element_size, pitch = (size_t)block.b_stride * element_size;

  if (pitch >= 512 && block.m >= 32 && row % CACHE_LINE_SIZE == 0 && row * block.k <= sizeof packed) {
    for (int l = 0; l < block.k; l++)
      for (size_t byte = 0; byte < row; byte += CACHE_LINE_SIZE)
        memcpy(packed + l * row + byte, b + l * pitch + byte, CACHE_LINE_SIZE);
    b = packed;
    block.b_stride = block.n;
  }
#ifdef MFP_HAVE_LIBXSMM
  const MfpXsmmKernel kernel = FindKernel(&block, element_size);
  if (kernel) {
    MfpXsmmCallKernel(kernel, b, a, c);
    return;
  }
#endif
  CallBlas(&block, element_size, a, b, c);
}

static inline __attribute__((always_inline)) void MultiplyBlocked(MfpProductShape s, int element_size,
                                                                  const char *a, const char *b, char *c)
{
  int width = s.in_panels ? s.b_stride : MfpGetPanelWidth();

  if (s.m == 0 || s.n == 0) return;
  if (s.k == 0) {
    for (int64_t i = 0; i < s.m && !s.accumulate; i++)
      memset(c + i * element_size * s.c_stride, 0, (size_t)s.n * element_size);
    return;
  }
  if (width == NO_PANELS) {
    if (s.in_panels) s.b_stride = s.n;
    CallBlas(&s, element_size, a, b, c);
    return;
  }
  if (!s.in_panels)
    width = s.b_stride * element_size < 512 ? MAX_PANEL_WIDTH : width * (int)sizeof(float) / element_size;
  const int64_t a_row_stride = s.transpose_a ? 1 : s.a_stride,
                a_depth_stride = s.transpose_a ? s.a_stride : 1;
  MfpProductShape block = s;
  for (int64_t i = 0; i < s.m; i += BLOCK_ROW_COUNT)
    for (int64_t j = 0; j < s.n; j += width)
      for (int64_t l = 0; l < s.k; l += BLOCK_DEPTH) {
        block.m = GetMinimum(BLOCK_ROW_COUNT, s.m - i);
        block.n = GetMinimum(width, s.n - j);
        block.k = GetMinimum(BLOCK_DEPTH, s.k - l);
        block.b_stride = s.in_panels ? block.n : s.b_stride;
        block.accumulate = s.accumulate || l > 0;
        MultiplyBlock(block, element_size, a + (i * a_row_stride + l * a_depth_stride) * element_size,
                      b + (l * block.b_stride + (s.in_panels ? j * s.k : j)) * element_size,
                      c + (i * s.c_stride + j) * element_size);
      }
}

void MfpMultiplyMatrices(MfpProductShape shape, const MfpReal *a, const MfpReal *b, MfpReal *c)
{
  MultiplyBlocked(shape, sizeof *c, (const char *)a, (const char *)b, (char *)c);
}

void MfpMultiplyMatricesDouble(MfpProductShape shape, const double *a, const double *b, double *c)
{
  MultiplyBlocked(shape, sizeof *c, (const char *)a, (const char *)b, (char *)c);
}

void MfpPackPanels(int k, int n, const MfpReal *b, int b_stride, bool transposed, int width, MfpReal *panels)
{
  for (int64_t first = 0; first < n; first += MFP_PADDING) {
    const int64_t start = first / width * width, stride = GetMinimum(width, MfpGetPaddedWidth(n) - start);
    const int count = GetMinimum(MFP_PADDING, n - first);
    MfpReal *destination = panels + start * k + (first - start);
    for (int64_t l = 0; l < k; l++, destination += stride)
      if (transposed)
        for (int j = 0; j < MFP_PADDING; j++) destination[j] = j < count ? b[(first + j) * b_stride + l] : 0;
      else memcpy(destination, b + l * b_stride + first, MFP_PADDING * sizeof *destination);
  }
}

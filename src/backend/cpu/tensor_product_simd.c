/// Matrix products with a fused epilogue. A tile of C is accumulated in registers, so that the bias, the
/// activation or its derivative cost no further pass over memory.
#include "backend/cpu/bfloat16.h"
#include "backend/cpu/lanes.h"
#include "backend/cpu/tensor_kernels.h"

/// The accumulators of a tile fill three quarters of the vector registers.
enum { MAX_TILE_ROW_COUNT = 6, MAX_TILE_VECTOR_COUNT = MFP_VECTOR_BYTES == 64 ? 4 : 2 };
/// A block of rows of A stays in the second-level cache while the panels of B pass.
enum { BLOCK_ROW_COUNT = 96, DOT_ROW_COUNT = 4 };
enum { PANEL_WIDTH = MFP_VECTOR_BYTES == 64 ? 4 * MFP_PADDING : MFP_PADDING };

/// The factors of one column panel.
typedef struct {
  const MfpReal *a, *b;
  int64_t a_stride, b_stride, c_stride;
  int depth;
} PanelFactors;

/// Each layout has its own inner loop, whose constant strides leave few instructions besides the arithmetic.
typedef enum {
  LAYOUT_GENERAL,
  LAYOUT_PACKED,  ///< B is one of a sequence of full panels
  LAYOUT_GRADIENT ///< A is transposed, and the product is only added to the addend
} PanelLayout;

#define FOR_EACH_ENTRY(r, v)                                  \
  _Pragma("GCC unroll 6") for (int r = 0; r < row_count; r++) \
      _Pragma("GCC unroll 4") for (int v = 0; v < vector_count; v++)

/// Computes the tile of `row_count` rows and `vector_count` vectors whose first entry is (row, column).
MFP_INLINE void MultiplyTile(const MfpTensorProduct *product, const PanelFactors *factors, PanelLayout layout,
                             int row, int column, int row_count, int vector_count)
{
  const int64_t stride = factors->c_stride, first = row * stride + column;
  const int64_t a_row_stride = layout == LAYOUT_GRADIENT ? 1 : factors->a_stride,
                a_depth_stride = layout == LAYOUT_GRADIENT ? factors->a_stride : 1,
                b_stride = layout == LAYOUT_PACKED ? PANEL_WIDTH : factors->b_stride;
  const MfpReal *a = factors->a + row * a_row_stride, *b = factors->b;
  const int64_t panel_length = b_stride * factors->depth;
  MfpLanes sums[MAX_TILE_ROW_COUNT][MAX_TILE_VECTOR_COUNT];
#define ENTRY(matrix) MFP_AT((matrix) + r * stride + v * MFP_LANE_COUNT)

  if (layout != LAYOUT_GRADIENT && product->bias)
    FOR_EACH_ENTRY (r, v) sums[r][v] = MFP_AT(product->bias + column + v * MFP_LANE_COUNT);
  else
    FOR_EACH_ENTRY (r, v) sums[r][v] = MfpLanesBroadcast(0);
  for (const MfpReal *end = b + panel_length; b != end; a += a_depth_stride, b += b_stride) {
    if (layout == LAYOUT_PACKED) __builtin_prefetch(b + panel_length, 0, 2);
    FOR_EACH_ENTRY (r, v) sums[r][v] += a[r * a_row_stride] * MFP_AT(b + v * MFP_LANE_COUNT);
  }
  if (product->addend) {
    const MfpReal *addend = product->addend + first;
    FOR_EACH_ENTRY (r, v) sums[r][v] += ENTRY(addend);
  }
  if (layout != LAYOUT_GRADIENT && product->preactivation) {
    MfpReal *preactivation = product->preactivation + first;
    FOR_EACH_ENTRY (r, v) ENTRY(preactivation) = sums[r][v];
  }
  MfpReal *c = product->c + first, *auxiliary = product->auxiliary ? product->auxiliary + first : c;
  switch (layout == LAYOUT_GRADIENT ? MFP_EPILOGUE_NONE : product->epilogue) {
  case MFP_EPILOGUE_NONE:
    FOR_EACH_ENTRY (r, v) ENTRY(c) = sums[r][v];
    break;
  case MFP_EPILOGUE_TANH:
    FOR_EACH_ENTRY (r, v) ENTRY(c) = MfpLanesTanh(sums[r][v]);
    break;
  case MFP_EPILOGUE_SWISH:
    FOR_EACH_ENTRY (r, v) {
      const MfpLanes gate = MfpLanesSigmoid(sums[r][v]), swish = sums[r][v] * gate;
      ENTRY(c) = swish;
      ENTRY(auxiliary) = gate + swish * (1 - gate);
    }
    break;
  case MFP_EPILOGUE_TANH_ADJOINT:
    FOR_EACH_ENTRY (r, v) ENTRY(c) = sums[r][v] * (1 - ENTRY(auxiliary) * ENTRY(auxiliary));
    break;
  case MFP_EPILOGUE_SCALE:
    FOR_EACH_ENTRY (r, v) ENTRY(c) = sums[r][v] * ENTRY(auxiliary);
    break;
  }
}

/// Splits an even number of rows into tiles of six and four.
static int GetTileRowCount(int remaining_count)
{
  return remaining_count >= 10 || remaining_count / 2 == 3 ? 6 : remaining_count >= 4 ? 4 : 1;
}

MFP_INLINE void MultiplyRows(const MfpTensorProduct *product, const PanelFactors *factors, PanelLayout layout,
                             int row, int end, int column, int vector_count)
{
  for (int row_count; row < end; row += row_count) {
    row_count = GetTileRowCount(end - row);
    if (row_count == 6) MultiplyTile(product, factors, layout, row, column, 6, vector_count);
    else if (row_count == 4) MultiplyTile(product, factors, layout, row, column, 4, vector_count);
    else MultiplyTile(product, factors, layout, row, column, 1, vector_count);
  }
}

/// Computes rows [row, end) of as many columns from `column` as one tile takes, and returns their number.
MFP_INLINE int MultiplyColumns(const MfpTensorProduct *product, const PanelFactors *factors,
                               PanelLayout layout, int row, int end, int column, int column_count)
{
  if (MAX_TILE_VECTOR_COUNT == 4 && column_count > 3 * MFP_LANE_COUNT) {
    MultiplyRows(product, factors, layout, row, end, column, MAX_TILE_VECTOR_COUNT);
    return 4 * MFP_LANE_COUNT;
  }
  if (column_count > MFP_LANE_COUNT) MultiplyRows(product, factors, layout, row, end, column, 2);
  else MultiplyRows(product, factors, layout, row, end, column, 1);
  return (column_count > MFP_LANE_COUNT ? 2 : 1) * MFP_LANE_COUNT;
}

#define DEFINE_LAYOUT(name, layout)                                                                 \
  static __attribute__((noinline)) int name(const MfpTensorProduct *restrict product,               \
                                            const PanelFactors *restrict factors, int row, int end, \
                                            int column, int column_count)                           \
  {                                                                                                 \
    return MultiplyColumns(product, factors, layout, row, end, column, column_count);               \
  }
DEFINE_LAYOUT(MultiplyGeneralColumns, LAYOUT_GENERAL)
DEFINE_LAYOUT(MultiplyPackedColumns, LAYOUT_PACKED)
DEFINE_LAYOUT(MultiplyGradientColumns, LAYOUT_GRADIENT)

/// Computes rows [row, end) of the columns [column, end_column), where factors.b points at `column`.
MFP_INLINE void MultiplyPanel(const MfpTensorProduct *product, PanelFactors factors, int row, int end,
                              int column, int end_column)
{
  auto const multiply = product->transpose_a              ? MultiplyGradientColumns
                        : factors.b_stride == PANEL_WIDTH ? MultiplyPackedColumns
                                                          : MultiplyGeneralColumns;

  while (column < end_column) {
    const int count = multiply(product, &factors, row, end, column, end_column - column);
    column += count;
    factors.b += count;
  }
}

void MFP_VARIANT(MfpPackWeight)(int k, int n, const MfpReal *b, bool is_transposed, bool is_bfloat16,
                                MfpReal *panels)
{
  const int b_stride = MfpGetPaddedWidth(is_transposed ? k : n);

  if (is_bfloat16) MFP_VARIANT(MfpPackBfloat16)(k, n, b, b_stride, is_transposed, (uint32_t *)panels);
  else MfpPackPanels(k, n, b, b_stride, is_transposed, PANEL_WIDTH, panels);
}

/// For one or two columns of a B that is stored as [n][k]: dot products waste no lanes on the padding.
MFP_INLINE void MultiplyByDots(const MfpTensorProduct *arguments, int n)
{
  const MfpTensorProduct product = *arguments;
  const int64_t stride = MfpGetPaddedWidth(product.k);
  MfpReal bias[MFP_PADDING] = {};

  if (product.bias) memcpy(bias, product.bias, sizeof bias);
  for (int64_t next = 0; next < product.m; next += DOT_ROW_COUNT) {
    const int64_t first = PetscMin(next, product.m - DOT_ROW_COUNT); // the last group may repeat rows
    const MfpReal *a = product.a + first * stride;
    MfpReal *c = product.c + first * MFP_PADDING;
    MfpLanes sums[DOT_ROW_COUNT][2] = {};
    const int row_count = DOT_ROW_COUNT, vector_count = n;
    for (int64_t l = 0; l < stride; l += MFP_LANE_COUNT)
      FOR_EACH_ENTRY (r, j) sums[r][j] += MFP_AT(a + r * stride + l) * MFP_AT(product.b + j * stride + l);
    for (int r = 0; r < DOT_ROW_COUNT; r++)
      for (int j = 0; j < MFP_PADDING; j += MFP_LANE_COUNT)
        MFP_AT(c + r * MFP_PADDING + j) = MFP_AT(bias + j);
    FOR_EACH_ENTRY (r, j) c[r * MFP_PADDING + j] = bias[j] + MfpLanesSum(sums[r][j]);
  }
}

/// For a B that is stored as [n][k] and was not packed: transposes it block by block.
static __attribute__((noinline)) void MultiplyUnpacked(const MfpTensorProduct *product, PanelFactors factors)
{
  enum { BLOCK_DEPTH = 128 };
  alignas(64) MfpReal panel[BLOCK_DEPTH * MFP_PADDING];

  factors.b = panel;
  factors.b_stride = MFP_PADDING;
  for (int l = 0; l < product->k; l += BLOCK_DEPTH) {
    MfpTensorProduct block = *product;
    if (l > 0) block.bias = nullptr, block.addend = product->c;
    if (l + BLOCK_DEPTH < product->k) block.epilogue = MFP_EPILOGUE_NONE;
    factors.a = product->a + l;
    factors.depth = PetscMin(BLOCK_DEPTH, product->k - l);
    for (int column = 0; column < product->n; column += MFP_PADDING) {
      const int count = PetscMin(MFP_PADDING, product->n - column);
      MfpPackPanels(factors.depth, count, product->b + column * factors.a_stride + l, (int)factors.a_stride,
                    true, MFP_PADDING, panel);
      MultiplyPanel(&block, factors, 0, product->m, column, column + count);
    }
  }
}

/// Leaves the product to a kernel without an epilogue, and then applies that.
static PetscErrorCode MultiplyUnfused(const MfpTensorProduct *product)
{
  const int stride = MfpGetPaddedWidth(product->n);
  const MfpProductShape shape = {.m = product->m,
                                 .n = stride,
                                 .k = product->k,
                                 .a_stride =
                                     MfpGetPaddedWidth(product->transpose_a ? product->m : product->k),
                                 .b_stride = stride,
                                 .c_stride = stride,
                                 .transpose_a = product->transpose_a,
                                 .accumulate = product->addend,
                                 .in_panels = product->panels};
  MfpTensorProduct epilogue = *product;

  if (product->addend && product->addend != product->c)
    memcpy(product->c, product->addend, (size_t)product->m * stride * sizeof(MfpReal));
  if (product->reduced_precision)
    MFP_VARIANT(MfpMultiplyMatricesBfloat16)(shape, product->a,
                                             product->panels ? product->panels : product->b, product->c);
  else MfpMultiplyMatrices(shape, product->a, product->b, product->c);
  if (!product->bias && !product->preactivation && product->epilogue == MFP_EPILOGUE_NONE)
    return PETSC_SUCCESS;
  epilogue.k = 0;
  epilogue.addend = product->c;
  return MFP_VARIANT(MfpMultiplyTensors)(&epilogue);
}

PetscErrorCode MFP_VARIANT(MfpMultiplyTensors)(const MfpTensorProduct *product)
{
  const int m = product->m, n = product->n, k = product->k, stride = MfpGetPaddedWidth(n);
  const int a_stride = MfpGetPaddedWidth(product->transpose_a ? m : k);
  PanelFactors factors = {.a = k ? product->a : product->c,
                          .b = k ? product->b : product->c,
                          .a_stride = a_stride,
                          .b_stride = stride,
                          .c_stride = stride,
                          .depth = k};

  // A transposed A has no packed B. Its wide rows would map to few cache sets, which the library avoids.
  if (k && (product->reduced_precision || (product->transpose_a && (m < 4 || m > 64 || n > 64))))
    return MultiplyUnfused(product);
  if (k && product->transpose_b && n <= 2 && m >= DOT_ROW_COUNT && product->epilogue == MFP_EPILOGUE_NONE &&
      !product->addend && !product->preactivation) {
    if (n == 1) MultiplyByDots(product, 1);
    else MultiplyByDots(product, 2);
    return PETSC_SUCCESS;
  }
  for (int column = (n + MFP_LANE_COUNT - 1) / MFP_LANE_COUNT * MFP_LANE_COUNT; column < stride;
       column += MFP_LANE_COUNT)
    for (int64_t i = column; i < (int64_t)m * stride; i += stride)
      MFP_AT(product->c + i) = MfpLanesBroadcast(0);
  if (k && product->transpose_b && !product->panels) {
    MultiplyUnpacked(product, factors);
    return PETSC_SUCCESS;
  }
  const int panel_width = k && product->panels ? PANEL_WIDTH : stride;
  for (int row = 0; row < m; row += BLOCK_ROW_COUNT)
    for (int column = 0; column < n; column += panel_width) {
      if (k && product->panels) {
        factors.b = product->panels + (int64_t)column * k;
        factors.b_stride = PetscMin(panel_width, stride - column);
      }
      MultiplyPanel(product, factors, row, PetscMin(row + BLOCK_ROW_COUNT, m), column,
                    PetscMin(column + panel_width, n));
    }
  return PETSC_SUCCESS;
}

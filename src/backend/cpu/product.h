/// Row-major matrix products, by LIBXSMM if it is available and otherwise by CBLAS.
#pragma once

#include "kernels/real.h"

/// C [m][n] = A B, with B [k][n], and A [m][k] or, if transposed, stored as [k][m].
typedef struct {
  int m, n, k;
  int a_stride, b_stride, c_stride;
  bool transpose_a;
  bool accumulate; ///< C += A B
  bool in_panels;  ///< B comes from MfpPackPanels, and b_stride is the width of a panel
} MfpProductShape;

void MfpMultiplyMatrices(MfpProductShape shape, const MfpReal *a, const MfpReal *b, MfpReal *c);
void MfpMultiplyMatricesDouble(MfpProductShape shape, const double *a, const double *b, double *c);

/// Returns the panel width that makes products fastest, a multiple of MFP_PADDING.
int MfpGetPanelWidth(void);

/// Packs B into consecutive panels [k][width]; the last may be narrower. Its columns are padded to
/// MfpGetPaddedWidth(n), as those of b are. If `transposed`, b is [n][k].
void MfpPackPanels(int k, int n, const MfpReal *b, int b_stride, bool transposed, int width, MfpReal *panels);

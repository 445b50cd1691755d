/// The CPU's tensor operations, in each instruction set.
#pragma once

#include "backend/cpu/product.h"
#include "backend/tensor.h"

MFP_SIMD_DECLARE(typeof(const MfpTensorOperations *), MfpGetCpuTensorOperations, void);
MFP_SIMD_DECLARE(PetscErrorCode, MfpMultiplyTensors, const MfpTensorProduct *product);

/// Packs B [k][n], stored as [n][k] if `is_transposed`, into MfpTensorProduct.panels
/// [k][MfpGetPaddedWidth(n)].
MFP_SIMD_DECLARE(void, MfpPackWeight, int k, int n, const MfpReal *b, bool is_transposed, bool is_bfloat16,
                 MfpReal *panels);

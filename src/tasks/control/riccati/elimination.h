/// Solves linear equations whose matrix is an affine map.
#pragma once

#include "tasks/control/riccati/affine.h"

/// What a linear equation requires of its matrix.
typedef enum {
  MFP_MATRIX_DEFINITE,         ///< symmetric and positive definite
  MFP_MATRIX_LOCALLY_DEFINITE, ///< invertible, with a symmetric positive definite local part
  MFP_MATRIX_INVERTIBLE,       ///< invertible, with an invertible local part
} MfpMatrixKind;

/// Collective. sum += scale (the inverse of a's linear part, composed with b), if that part is of the given
/// `kind`; `solved` tells whether it is.
PetscErrorCode MfpAffineAddSolution(MfpPool pool, double scale, MfpAffine a, MfpMatrixKind kind, MfpAffine b,
                                    MfpAffine *sum, bool *solved);

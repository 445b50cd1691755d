/// The two expansions of a graphon that is given as a function. Private to this directory.
#pragma once

#include "graphon/graphon.h"

/// The maximum number of label blocks of a graphon formula.
enum { MFP_MAX_LABEL_BLOCK_COUNT = 1024 };

/// G as a function of v at fixed u, or of u at fixed v if `transposed`.
typedef struct {
  const MfpGraphon *graphon;
  double fixed;
  bool transposed;
} MfpSlice;

void MfpSliceEvaluate(MfpSlice slice, int count, const double *labels, double *values);

/// Unless `within_limit`, raises the error for more than MFP_MAX_LABEL_BLOCK_COUNT blocks.
PetscErrorCode MfpGraphonCheckBlockCount(const MfpGraphon *graphon, bool within_limit);

/// Applies MfpMeshCut to a slice. Fails if the slice needs more than MFP_MAX_LABEL_BLOCK_COUNT cuts.
PetscErrorCode MfpSliceCut(MfpSlice slice, MfpCut cut, MfpMesh *mesh);

/// For the smooth and diagonal kinds, bisects cells of graphon->mesh until polynomials match G on each pair
/// of cells, and sets the expansion. `fitted` is false if that needs too many cells.
PetscErrorCode MfpExpandPiecewise(MfpPool pool, MfpGraphon *graphon, bool *fitted);

/// For the curved kind, refines graphon->mesh until it resolves the means of smooth functions under G and its
/// transpose, and sets the expansion to the orthogonal projection of G.
PetscErrorCode MfpExpandCurved(MfpPool pool, MfpGraphon *graphon);

/// Converts graphon->matrix from Legendre coefficients to monomial coefficients.
void MfpExpansionConvertToMonomials(MfpGraphon *graphon);

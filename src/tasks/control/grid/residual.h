/// The residual of a system's fixed point, and the scales that make its entries comparable:
///
///     strength (measured - fields) - (1 - strength) (fields - anchor)
///
/// A root has a multiple of its condition in place of measured - fields. A strength below 1 serves
/// continuation.
#pragma once

#include "tasks/control/grid/system.h"

typedef struct {
  const MfpGridSystem *system;
  double strength;
  double *values, *weights, *anchor;  ///< Each has the shape of the system's fields.
  double *sums, *scales, *root_gains; ///< [3 entries], [entries] and [entries]
  double relative_norm;               ///< The largest over the entries; infinite if one is not finite.
} MfpGridResidual;

/// The strength starts at 1, and the anchor at the system's fields.
PetscErrorCode MfpGridResidualCreate(MfpPool pool, const MfpGridSystem *system, MfpGridResidual *residual);

/// Collective. Computes `values`, `scales` and `relative_norm` after a forward solve.
PetscErrorCode MfpGridResidualCompute(MfpGridResidual *residual);

/// Sets the weights that make the Euclidean norm the root sum of the entries' squared relative errors.
void MfpGridResidualSetWeights(MfpGridResidual *residual);

/// Refines the labels and each axis in turn, always where the error is largest, until the cost has converged.
#pragma once

#include "tasks/control/grid/sequence.h"

/// Errors are relative to MfpGridGetCostScale.
typedef struct {
  double target_error; ///< Refinement continues to this while it is cheap.
  double max_error;    ///< The solve fails if this cannot be reached.
  bool has_exact_labels;
} MfpGridRefinementPlan;

typedef struct {
  /// [1 + fields] The cost, and then each mean or root at the last time. In a stationary problem they are
  /// extrapolated to a vanishing cell size, where three meshes show a first or second order. Otherwise only
  /// the cost and roots are set.
  double *quantities;
  double cost_error; ///< Absolute.
} MfpGridEstimate;

/// Collective. Continues a sequence whose domain is chosen. Fails if a solve or the refinement does not
/// converge.
PetscErrorCode MfpGridRefine(MfpGridSequence *sequence, const MfpGridRefinementPlan *plan,
                             MfpGridEstimate *estimate);

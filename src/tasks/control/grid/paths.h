/// Samples paths against a system's fields, to find the region of the states that the mesh must cover.
///
/// The noise is inflated, so that a few hundred paths reach about five standard deviations. Samples depend on
/// neither the seed nor the rank count.
#pragma once

#include "tasks/control/grid/system.h"

/// An interval for each axis; empty if lower > upper.
typedef struct {
  double limits[MFP_GRID_MAX_DIMENSION][2];
} MfpGridBox;

static const MfpGridBox mfp_grid_empty_box = {{{INFINITY, -INFINITY}, {INFINITY, -INFINITY}}};

static inline void MfpGridBoxMerge(MfpGridBox *box, const MfpGridBox *other)
{
  for (int k = 0; k < MFP_GRID_MAX_DIMENSION; k++) {
    box->limits[k][0] = fmin(box->limits[k][0], other->limits[k][0]);
    box->limits[k][1] = fmax(box->limits[k][1], other->limits[k][1]);
  }
}

typedef struct {
  bool is_positive[MFP_GRID_MAX_DIMENSION]; ///< A path ends if that state stops being positive.
  /// The controls are neutral instead of the system's, and a path ends if it grows much faster than time.
  /// Otherwise it ends two widths outside the mesh.
  bool is_neutral;
  /// Each path adds a constant to its controls, drawn from all magnitudes. Only the states that it reaches at
  /// a cost of at most `max_cost` count as visited.
  bool explores;
  double max_cost;
} MfpGridPathPlan;

typedef struct {
  MfpGridBox visited;
  MfpGridBox reachable; ///< The states at which the model is finite, at any cost.
  double cost, gross_cost;
  double noise_scales[MFP_GRID_MAX_DIMENSION]
                     [2]; ///< The RMS noise of a step: absolute, and relative to the state.
} MfpGridPaths;

/// Collective. Returns the range of the initial law.
PetscErrorCode MfpGridFindInitialBox(MfpPool pool, const MfpGridProblem *problem, const MfpGridLabels *labels,
                                     MfpGridBox *box);

/// Collective.
PetscErrorCode MfpGridSamplePaths(const MfpGridSystem *system, const MfpGridPathPlan *plan,
                                  MfpGridPaths *paths);

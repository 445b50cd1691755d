/// Minimises the objective over the bounded controls, at every point.
///
/// The local search is a projected Newton method with a trust region. The global search scans lines through
/// the local minimiser, out to the bounds or to controls that cross the whole domain in one step, and repeats
/// the local search from the best point of any other basin.
#pragma once

#include "tasks/control/grid/objective.h"

typedef struct MfpGridMinimiser_ *MfpGridMinimiser;

typedef struct {
  bool is_global;
  bool verifies_steps; ///< Even a small Newton step is evaluated, since it may cross a kink.
  double cost_scale;   ///< The magnitude of one step's cost.

  double improvement; ///< Raised to the global search's largest gain over the local one, relative to
                      ///< `cost_scale`.
} MfpGridSearch;

PetscErrorCode MfpGridMinimiserCreate(MfpPool pool, MfpGridObjective *objective, MfpGridMinimiser *created);

/// Starts from the controls in `slots`, overwrites them with the minimisers, and sets minima [point_count]. A
/// minimum is infinite if no control was found at which the objective is finite.
void MfpGridMinimise(MfpGridMinimiser minimiser, double *const slots[], int64_t point_count,
                     MfpGridSearch *search, double *minima);

/// Clips the controls in `slots` to their bounds. A NaN becomes a control that is inside them.
void MfpGridClipControls(MfpGridMinimiser minimiser, double *const slots[], int64_t point_count);

/// Returns `control` within its bounds. For NaN it returns their midpoint, a unit from the only bound, or 0.
static inline double MfpGridClipControl(double control, double lower, double upper)
{
  if (isnan(control))
    control = isfinite(lower)   ? (isfinite(upper) ? (lower + upper) / 2 : lower + 1)
              : isfinite(upper) ? upper - 1
                                : 0;
  control = control < lower ? lower : control;
  return control > upper ? upper : control;
}

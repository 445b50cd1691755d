/// Minimizes a calibration's sum of squares with TAO's bounded trust-region Newton method.
#pragma once

#include "io/store/run.h"
#include "tasks/calibrate/residuals.h"

/// Collective. Improves values [parameters] in place, and adds to `iteration_count`. Both are consistent
/// whenever it polls for a checkpoint. Returns early if the run is stopped.
PetscErrorCode MfpFitMinimize(MfpRun run, const MfpFitProblem *problem, double values[],
                              int64_t *iteration_count);

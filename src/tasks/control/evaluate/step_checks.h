/// Checks of the time step, on a small sample of particles.
#pragma once

#include "tasks/control/problem/problem.h"

/// Collective. Fails with a message that names model.steps if the step is unstable under the given policy, or
/// else under the zero control. An optimized control would hide the instability by cancelling it.
PetscErrorCode MfpControlCheckStepStability(MfpControl control);

/// Collective. Writes the summary's step_error: the magnitude of the estimated bias of the strategy's cost,
/// relative to continuous time.
PetscErrorCode MfpStrategyReportStepError(MfpControl control, MfpStrategy strategy);

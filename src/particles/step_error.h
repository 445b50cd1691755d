/// The bias of the time step, from two small systems on the same noise with steps h and h / 2.
#pragma once

#include "particles/system.h"

/// Estimates of the value with the model's step minus the value in continuous time. They are NaN if a state
/// of the small systems is not finite.
typedef struct {
  double cost;
  double *observables; ///< [observable_count], owned by the pool that was passed.
} MfpStepError;

/// Collective over plan.comm. Simulates the plan's populations twice, which costs about five times as much as
/// once. Fails with a message that names model.steps if the step is unstable.
PetscErrorCode MfpEstimateStepError(MfpPool pool, MfpModel model, MfpSystemPlan plan, MfpStepError *error);

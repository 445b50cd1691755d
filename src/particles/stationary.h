/// The simulation of a stationary problem as a long finite horizon.
#pragma once

#include "particles/system.h"

/// Collective over plan.comm. Simulates at most a few thousand of the plan's particles until their law stops
/// changing, and returns MfpModelAverageOverTime for that burn-in. Unless the deck sets model.step_size, the
/// model is rebuilt with a step of about a hundredth of the relaxation time if 0.01 is more. Fails if the law
/// does not settle.
PetscErrorCode MfpStationaryModelCreate(MfpPool pool, MfpModel model, MfpSystemPlan plan, MfpModel *result);

/// The summary keys step_error and observable_step_error of a simulation.
#pragma once

#include "io/store/run.h"
#include "particles/system.h"

/// Collective. Fails if the time step is unstable, and reports its bias as [record] asks: in the cost if
/// `has_cost`, and otherwise the largest in an observable. `plan` describes the whole batch on the run's
/// communicator; a sample of it is simulated.
PetscErrorCode MfpReportStepError(MfpRun run, MfpModel model, MfpSystemPlan plan, bool has_cost);

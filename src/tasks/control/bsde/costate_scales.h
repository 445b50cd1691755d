/// Estimates the scales of an FBSDE's networks from the pathwise costates of the initial policy.
#pragma once

#include "tasks/control/bsde/fbsde.h"
#include "tasks/control/deep_graphon/learner.h"

/// Collective. `plan` is the training plan. If it has a trained feedback, that replaces the initial policy,
/// so that the networks start from its mean costate.
PetscErrorCode MfpFbsdeEstimateScales(MfpFbsde *fbsde, MfpLearnerPlan plan);

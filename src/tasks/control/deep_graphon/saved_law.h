/// A feedback without features of the law has learned the population's means as functions of time, so it is
/// valid only for the initial law that it was trained on.
#pragma once

#include "tasks/control/problem/problem.h"

/// Collective. Fails if the model's initial law differs from that of the deck in run.load. `policy` is the
/// saved feedback.
PetscErrorCode MfpCheckSavedInitialLaw(MfpControl control, const MfpPolicy *policy);

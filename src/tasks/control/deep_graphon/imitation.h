/// Fits a feedback network to another policy, such as a grid solution, by regression on simulated paths.
///
/// The paths follow a blend that moves from the teacher's control to the network's during training. The
/// network therefore also learns the teacher's corrections of its own errors.
#pragma once

#include "tasks/control/deep_graphon/learner.h"

/// Collective. Sets the scalings of the new plan->feedback from the teacher's paths, and trains it for
/// `iteration_count` iterations, checkpointed under `name`. plan->model should be the unsmoothed model.
PetscErrorCode MfpFeedbackImitate(MfpRun run, const char *name, const MfpLearnerPlan *plan,
                                  const MfpPolicy *teacher, int64_t iteration_count);

/// Initializes a new feedback for training.
#pragma once

#include "tasks/control/deep_graphon/learner.h"

/// Collective. Estimates the model's scales. If the states diverge under the zero control, gradients over the
/// full horizon are uninformative, so the feedback is first trained on a short horizon that doubles at each
/// stage. The stages are checkpointed under `name`, and may return with run->stopped set.
/// `is_pretrained`, which may be nullptr, is set if there were stages.
PetscErrorCode MfpFeedbackWarmUp(MfpRun run, const char *name, const MfpLearnerPlan *plan,
                                 bool *is_pretrained);

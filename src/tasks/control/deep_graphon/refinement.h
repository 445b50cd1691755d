/// Continues training after verification: from a better solution that the check found, or at a higher
/// resolution.
#pragma once

#include "tasks/control/deep_graphon/verifier.h"

/// A trained feedback, with its assessment.
typedef struct {
  MfpStrategy strategy;
  MfpResolution resolution;
  MfpAssessment assessment;
} MfpCandidate;

/// A candidate at a higher resolution is less biased, so it only has to be no worse within the sampling
/// error.
bool MfpCandidateIsBetter(const MfpCandidate *candidate, const MfpCandidate *best);

/// Collective. Creates a feedback in the run's pool: a copy of the teacher's network if it has one, and
/// otherwise an imitation of its policy. `round` counts from 1, and later rounds train longer.
PetscErrorCode MfpFeedbackCreateFromTeacher(const MfpVerifier *verifier, MfpStrategy teacher, int round,
                                            MfpFeedback **feedback);

/// Collective. Trains a copy of `source` for a third of the iterations at a third of the learning rate,
/// checkpointed under `name`. `*feedback` is nullptr if training diverges.
PetscErrorCode MfpFeedbackFineTune(MfpControl control, const char *name, const MfpTrainSettings *training,
                                   MfpResolution resolution, const MfpFeedback *source,
                                   MfpFeedback **feedback);

/// Collective. Replaces `best`, which is assessed, by better candidates until it meets its target, for up to
/// four rounds. May return with run->stopped set.
PetscErrorCode MfpFeedbackRefine(MfpVerifier *verifier, MfpCandidate *best);

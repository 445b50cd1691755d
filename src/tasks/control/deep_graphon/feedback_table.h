/// The feedback on a grid of (t, u, x), in results.h5:
///
///     feedback/time [T], labels [U], states [state][X], controls [state][T][U][X][control]
///
/// One state varies at a time; the others are fixed at their means, feedback/centre [states]. The law is that
/// of the first scored population. Only the first 4 states and 8 controls are tabulated.
#pragma once

#include "tasks/control/deep_graphon/feedback.h"
#include "tasks/control/problem/problem.h"

/// Collective.
PetscErrorCode MfpFeedbackTabulate(MfpControl control, const MfpFeedback *feedback, MfpFile results);

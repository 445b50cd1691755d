/// A strategy's optimality gap on individual held-out samples of a random initial law.
#pragma once

#include "tasks/control/evaluate/score.h"

/// Collective. Scores control.test_laws laws separately, if the initial law is random and `plan` has a
/// reference. Writes worst_gap to the summary, and unseen_laws/cost, gap and gap_error to the results.
PetscErrorCode MfpScoreTestLaws(MfpControl control, MfpScorePlan plan, MfpFile results);

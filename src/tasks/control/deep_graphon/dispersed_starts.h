/// Chooses initial controls that are far apart, so that restarts reach different local optima.
#pragma once

#include "tasks/control/deep_graphon/learner.h"

/// The initial exploration noise of a start that has found no basin, in output scales.
constexpr double MFP_MAX_EXPLORATION_LEVEL = 2;

/// Collective. Evaluates constant controls in random directions, with amplitudes from 1/2 to 256 output
/// scales of the untrained plan->feedback. Sets starts [start_count][controls] to the cheapest local minima
/// among them, and then to the cheapest ones that are well separated from the starts so far. Sets
/// exploration_levels [start_count] to the initial noise that suits each, in output scales.
PetscErrorCode MfpChooseDispersedStarts(const MfpLearnerPlan *plan, int start_count, double starts[],
                                        double exploration_levels[]);

/// Collective. Makes the untrained plan->feedback output `start` [controls], and fits its scalings to the
/// paths that the start and the plan's exploration noise generate.
PetscErrorCode MfpFeedbackSetStart(const MfpLearnerPlan *plan, const double start[]);

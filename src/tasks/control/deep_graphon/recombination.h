/// Combines two local optima of a social cost into a feedback that sends part of the population to each.
/// Gradient descent cannot find such a split, because no path visits the other optimum.
#pragma once

#include "tasks/control/problem/problem.h"

/// Collective. Tries to split the population between `*best` and each of alternatives [count] whose mean path
/// is distinct. Replaces `*best` by the cheapest split, if that is cheaper. A split has no network, and the
/// run's pool owns it. No strategy may have a `prepare` callback.
PetscErrorCode MfpRecombineStrategies(MfpControl control, int count, const MfpStrategy alternatives[],
                                      MfpStrategy *best);

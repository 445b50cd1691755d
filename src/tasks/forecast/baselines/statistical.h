/// Members that need no training. They forecast series that are too short for the others, and bound the
/// ensemble's validation loss.
#pragma once

#include "tasks/forecast/model/member.h"

/// Seasonal exponential smoothing with a regression on the known columns.
extern const MfpMember mfp_smoothing_member;

/// The latest value with the same seasonal phase.
extern const MfpMember mfp_seasonal_naive_member;

/// The latest value, with the spread of a random walk.
extern const MfpMember mfp_last_value_member;

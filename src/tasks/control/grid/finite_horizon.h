/// Dynamic programming and the forward equation over the model's time steps. The forward step is the exact
/// transpose of the backward one, so the cost of a feedback is the same in both directions.
#pragma once

#include "tasks/control/grid/system.h"

extern const MfpGridScheme mfp_grid_finite_horizon;

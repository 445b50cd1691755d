/// control.method = grid.
#pragma once

#include "tasks/control/problem/problem.h"

extern const MfpControlMethod mfp_grid_method;

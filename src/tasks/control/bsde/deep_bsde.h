/// Deep BSDE Graphon: learns the costate of the maximum principle, from which the control follows.
#pragma once

#include "tasks/control/problem/problem.h"

extern const MfpControlMethod mfp_deep_bsde;

/// Deep Graphon: the feedback is a DeepONetCyl, trained on its simulated cost or loaded from run.load.
#pragma once

#include "tasks/control/problem/problem.h"

extern const MfpControlMethod mfp_deep_graphon;

/// Discounted and ergodic problems: policy iteration and the stationary law, by PETSc's sparse LU
/// factorisation.
///
/// With A the generator under a feedback, the value solves (discount - A) V = cost. An ergodic problem takes
/// a discount that is negligible against the fastest rate. The law is the limit of the chain from the initial
/// law, found by inverse iteration with that same shift, so it is right even if some nodes do not
/// communicate.
#pragma once

#include "tasks/control/grid/system.h"

extern const MfpGridScheme mfp_grid_stationary;

/// The values of control.method.
#pragma once

#include "tasks/control/problem/problem.h"

/// Collective. Resolves control.method = auto, checks that the method supports the model's terms, and calls
/// its `create`.
PetscErrorCode MfpControlCreateMethod(MfpControl control, const MfpControlMethod **method, void **state);

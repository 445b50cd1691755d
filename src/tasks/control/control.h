/// The control task: computes a control for a formula model with one of several methods, and scores it.
#pragma once

#include "tasks/control/problem/problem.h"

PetscErrorCode MfpControlRun(MfpRun run);

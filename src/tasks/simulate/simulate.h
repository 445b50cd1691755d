/// run.task = simulate: steps a formula model's particles to the horizon and records them.
#pragma once

#include "io/store/run.h"

PetscErrorCode MfpSimulateRun(MfpRun run);

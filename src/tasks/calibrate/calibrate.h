/// run.task = calibrate: fits a model's parameter() so that its observables match observed series.
#pragma once

#include "io/store/run.h"

PetscErrorCode MfpCalibrateRun(MfpRun run);

/// run.task = operator: learns V(u, x, mu) over random laws mu, with a DeepONetCyl.
#pragma once

#include "io/store/run.h"

extern const MfpSection mfp_operator_section;

PetscErrorCode MfpOperatorRun(MfpRun run);

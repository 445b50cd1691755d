/// Compares an objective's gradient with finite differences, block by block.
#pragma once

#include "train/trainer.h"

/// Collective. Reports each block's relative error and gradient norm. The parameters are restored on return.
PetscErrorCode MfpCheckGradient(MfpRun run, MfpParameters parameters, const MfpObjective *objective,
                                void *task);

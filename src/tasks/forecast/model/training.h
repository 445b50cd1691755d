/// Trains an ensemble: first on the training split, with choices made on the validation split, and then on
/// all rows.
#pragma once

#include "tasks/forecast/model/forecaster.h"

/// Collective. Creates an ensemble that is ready to train on base->data, and allocates what training needs,
/// so call it before MfpRunBegin. `base` gives the pool, comm, settings and data. `stage` prefixes the
/// checkpoint names, and is empty for a run's main model. `checksum` is updated with any further input file.
PetscErrorCode MfpEnsembleCreateForTraining(MfpRun run, const struct MfpForecaster_ *base, const char *stage,
                                            uint64_t *checksum, MfpForecaster *forecaster);

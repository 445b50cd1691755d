/// Stores an ensemble in model.h5, in the group "ensemble/" under a prefix.
#pragma once

#include "tasks/forecast/model/ensemble.h"

/// Collective.
PetscErrorCode MfpEnsembleSave(MfpForecaster forecaster, MfpFile file, const char *prefix);

/// Collective over the file's ranks. `base` gives the pool, comm, settings and data, of which only the
/// metadata is read.
PetscErrorCode MfpEnsembleLoad(const struct MfpForecaster_ *base, MfpFile file, const char *prefix,
                               MfpForecaster *forecaster);

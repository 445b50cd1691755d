/// Writes the predictors of a point forecaster to results.h5. doc/files.md lists the datasets.
#pragma once

#include "tasks/forecast/point/forecaster.h"

/// Collective. Writes the main population's labels, paths, weights and graphon on each window of `sample`.
PetscErrorCode MfpPointExamplesWrite(MfpPointForecaster f, const MfpWindowSample *sample, MfpFile results,
                                     const char *group);

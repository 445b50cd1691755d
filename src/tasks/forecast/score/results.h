/// Writes forecasts to results.h5, as training z-scores. doc/files.md lists the datasets.
#pragma once

#include "tasks/forecast/model/forecaster.h"

/// Collective. Writes the means, intervals and truth of the windows under `group`.
PetscErrorCode MfpForecastsWrite(MfpForecaster forecaster, const MfpWindowSample *sample, MfpFile results,
                                 const char *group);

/// Collective. Writes the same for at most eight of the windows, with their histories, quantiles, sample
/// paths and seasonal naive forecasts. `data` gives the times of the captions: it is the forecaster's dataset
/// or, in a backtest, the complete one.
PetscErrorCode MfpExamplesWrite(MfpForecaster forecaster, const MfpDataset *data, MfpWindowSample sample,
                                MfpFile results, const char *group);

/// Returns the bytes that MfpExamplesWrite holds while it runs.
double MfpExamplesEstimateBytes(MfpForecaster forecaster);

/// Scores of a forecaster and of its baselines, pooled over every observed target.
#pragma once

#include "tasks/forecast/model/forecaster.h"

typedef struct MfpScores_ *MfpScores;

PetscErrorCode MfpScoresCreate(MfpPool pool, const MfpDataset *data, MfpScores *scores);

/// Returns the bytes that scoring `data` allocates.
double MfpScoresEstimateBytes(const MfpDataset *data);

/// Collective. Adds the errors on the windows of `sample`.
PetscErrorCode MfpScoresAccumulate(MfpScores self, MfpForecaster forecaster, const MfpWindowSample *sample);

/// Collective. Reports the scores in the summary, and writes them under "errors/" and "calibration/".
PetscErrorCode MfpScoresReport(MfpScores self, MfpRun run, MfpFile results);

/// Returns the latest observation before the origin of `window` with the seasonal phase of `row`, or
/// `default_value` if there is none.
double MfpGetSeasonalNaiveValue(MfpForecaster forecaster, const MfpWindow *window, int64_t row, int channel,
                                double default_value);

/// Trains the populations of a point forecaster together, each on its own loss, and retains the best
/// parameters of each.
#pragma once

#include "tasks/forecast/point/forecaster.h"
#include "train/trainer.h"

/// Returns the default [train] settings for this configuration and these windows.
MfpTrainSettings MfpPointTrainingGetDefaults(const MfpPointConfig *config, const MfpFitSamples *samples);

typedef struct MfpPointTraining_ *MfpPointTraining;

/// Allocates, so call it before MfpRunBegin. `settings` and `samples` must outlive it.
PetscErrorCode MfpPointTrainingCreate(MfpRun run, MfpPointForecaster forecaster,
                                      const MfpTrainSettings *settings, const MfpFitSamples *samples,
                                      MfpPointTraining *training);

/// Collective. Fits the regressions and the feature scales, then trains until completion or a stop request.
PetscErrorCode MfpPointTrainingRun(MfpPointTraining training);

/// Collective. Trains again on all rows from the same initial parameters, and retains each population at its
/// best iteration of the first training.
PetscErrorCode MfpPointTrainingRefit(MfpPointTraining training);

/// Collective.
PetscErrorCode MfpPointTrainingReport(MfpPointTraining training, MfpFile results);

/// Returns the iteration with the member's minimum validation error; 0 for a ridge regression.
int64_t MfpPointTrainingGetBestIteration(MfpPointTraining training, int member);

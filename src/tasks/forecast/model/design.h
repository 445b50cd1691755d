/// Chooses the configuration of an ensemble for a dataset.
#pragma once

#include "tasks/forecast/model/ensemble.h"

/// Collective. Selects the features, the coupling and the networks. With forecast.coupling = network(...), it
/// also reads `network`. `window_count` is the number of training windows.
PetscErrorCode MfpEnsembleConfigSelect(MfpRun run, const MfpDataset *data,
                                       const MfpForecastSettings *settings, int64_t window_count,
                                       MfpEnsembleConfig *config, MfpNetwork *network);

/// Logs the configuration.
void MfpEnsembleDescribe(MfpEnsemble ensemble);

/// The forecasting task. To forecast from a model in memory, call MfpForecasterLoad once, and then
/// MfpForecasterSetData and MfpForecasterPredictFuture for each dataset.
#pragma once

#include "tasks/forecast/backtest.h"

/// Collective. Loads the run's data, and trains, evaluates, predicts or backtests, as run.mode says.
PetscErrorCode MfpForecastRun(MfpRun run);

/// Collective. The whole of run.mode = train on a dataset in memory. `trained` is the final model, in the
/// run's pool, or nullptr if the run stops or does not proceed. If the known channels have no future rows, it
/// fails if `requires_future`, and otherwise writes no forecast.csv.
PetscErrorCode MfpForecastTrain(MfpRun run, const MfpDataset *data, bool requires_future,
                                MfpForecaster *trained);

/// Collective over the ranks of `model`, each of which gets a forecaster on PETSC_COMM_SELF. `saved` is the
/// metadata that MfpDatasetInheritSettings reads.
PetscErrorCode MfpForecasterLoad(MfpPool pool, MfpFile model, const MfpDataset *saved,
                                 MfpForecaster *forecaster);

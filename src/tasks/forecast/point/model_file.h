/// Stores a point forecaster in model.h5, under "forecast/" and "parameters/".
#pragma once

#include "tasks/forecast/point/forecaster.h"

/// Collective.
PetscErrorCode MfpPointForecasterSave(MfpPointForecaster forecaster, MfpFile file);

/// Collective. `data` must have been read under the same model, and `settings` from the model's deck.
/// `particle_rank_count` is passed to MfpGridCreate.
PetscErrorCode MfpPointForecasterLoad(MfpPool pool, MPI_Comm comm, MfpFile file, const MfpDataset *data,
                                      const MfpForecastSettings *settings, int64_t particle_rank_count,
                                      MfpPointForecaster *forecaster);

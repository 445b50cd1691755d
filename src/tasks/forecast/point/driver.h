/// The point forecaster behind the interface of model/forecaster.h. Its predictive law is the normal law
/// through its 90% interval.
#pragma once

#include "tasks/forecast/model/forecaster.h"

/// Collective. Creates a forecaster that is ready to train, so call it before MfpRunBegin. `base` gives the
/// pool, comm, settings and data.
PetscErrorCode MfpPointDriverCreateForTraining(MfpRun run, const struct MfpForecaster_ *base,
                                               MfpForecaster *forecaster);

/// Collective over the file's ranks. `particle_rank_count` is passed to MfpProcessGridCreate.
PetscErrorCode MfpPointDriverLoad(const struct MfpForecaster_ *base, MfpFile file,
                                  int64_t particle_rank_count, MfpForecaster *forecaster);

/// Tests which calendar cycles are present in the data. Phase features of absent cycles identify the training
/// windows, and so cause overfitting.
#pragma once

#include "io/series/dataset.h"

/// Collective. Sets `harmonic_count` to the highest of the first four harmonics of `period`, in steps, that
/// is significant in the training rows, or to 0.
PetscErrorCode MfpCountSignificantHarmonics(MfpPool pool, MPI_Comm comm, const MfpDataset *data,
                                            double period, int64_t *harmonic_count);

/// The times of an HDF5 file.
#pragma once

#include "io/series/formats/hdf5_input.h"
#include "io/time/parser.h"
#include "io/time/ticks.h"

/// Returns true if the attributes of `array` declare its numbers to be dates or NumPy durations.
bool MfpHdf5ArrayHoldsTicks(const MfpHdf5Array *array);

/// Reads an array for which MfpHdf5ArrayHoldsTicks is true.
PetscErrorCode MfpHdf5ArrayReadTicks(const MfpHdf5Input *file, const MfpHdf5Array *array, MfpTicks *ticks);

/// Reads `timestamps` [array->size] from ticks, strings or plain numbers. `unit` is data.time_unit.
PetscErrorCode MfpHdf5ArrayReadTimes(MfpHdf5Input *file, const MfpHdf5Array *array, const char *unit,
                                     MfpTimestampParser *parser, MfpTimestamp *timestamps);

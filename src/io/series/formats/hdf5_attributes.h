/// The attributes by which CF, netCDF and pandas describe a dataset.
#pragma once

#include "io/series/formats/hdf5_input.h"

/// Sets array->attributes from the open `dataset`, whose elements or `field` have the type `type`.
PetscErrorCode MfpHdf5ReadAttributes(const MfpHdf5Input *file, hid_t dataset, hid_t type,
                                     MfpHdf5Array *array);

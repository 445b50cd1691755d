/// The datasets of a user's HDF5 or netCDF-4 file, as one rank reads them. Nothing here is collective.
#pragma once

#include "base/ranks.h"
#include "io/deck/deck.h"

#include <hdf5.h>

enum { MFP_HDF5_MAX_RANK = 5, MFP_HDF5_MAX_FILL_COUNT = 8 };

/// What a dataset's attributes declare, by the conventions of CF, netCDF and pandas. A text is "" if absent.
typedef struct {
  double scale, offset; ///< value = offset + scale * stored value
  double modulus;       ///< is added to a negative stored value, if the integers are declared unsigned
  int fill_count;
  double fill_values[MFP_HDF5_MAX_FILL_COUNT]; ///< stored values that are missing
  double valid_range[2];
  bool is_range_unpacked; ///< valid_range applies to the values, and not to the stored ones

  const char *units, *calendar, *bounds, *role; ///< CF; `role` is cf_role
  const char *kind, *zone;                      ///< pandas: the NumPy type, and the time zone
  bool is_dimension, is_placeholder;            ///< a dimension scale; one without values
  hobj_ref_t dimensions[MFP_HDF5_MAX_RANK];     ///< the scale of each axis, or 0
} MfpHdf5Attributes;

/// A dataset of numbers or strings. A compound dataset is a group with one array for each field.
typedef struct {
  const char *name;            ///< its path, without the first slash
  const char *dataset, *field; ///< `field` is nullptr outside a compound dataset
  hobj_ref_t reference;
  bool is_text, is_single_precision;
  int rank;
  int64_t shape[MFP_HDF5_MAX_RANK], size;
  int64_t chunk_length; ///< along the first axis; 1 if the dataset is contiguous
  MfpHdf5Attributes attributes;
} MfpHdf5Array;

typedef struct {
  MfpPool pool;
  const char *path;
  hid_t id;
  bool is_netcdf;
  const char *nested_field;        ///< a field of a compound dataset that is itself an array, or nullptr
  double remaining_element_budget; ///< elements that may still be read
  MfpHdf5Array *arrays;            ///< [array_count] in name order
  int array_count;
} MfpHdf5Input;

/// Lists the arrays. The file stays open while the pool lives, which `file` must outlast.
PetscErrorCode MfpHdf5InputOpen(MfpPool pool, const char *path, MfpHdf5Input *file);

/// Call it before allocating for an array. Refuses a file that declares far more elements than it stores.
PetscErrorCode MfpHdf5ArrayCheckSize(MfpHdf5Input *file, const MfpHdf5Array *array);

/// Reads the stored elements whose first index is in `rows`, converted to `type`.
PetscErrorCode MfpHdf5ArrayRead(const MfpHdf5Input *file, const MfpHdf5Array *array, MfpRange rows,
                                hid_t type, void *values);

/// Reads the same elements as values: unpacked, and NaN where the attributes declare them missing.
PetscErrorCode MfpHdf5ArrayReadValues(const MfpHdf5Input *file, const MfpHdf5Array *array, MfpRange rows,
                                      double *values);

PetscErrorCode MfpHdf5ArrayReadStrings(MfpHdf5Input *file, const MfpHdf5Array *array, MfpList *texts);

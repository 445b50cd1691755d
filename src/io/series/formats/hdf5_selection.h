/// Selects the arrays of an HDF5 file that hold the values and the times, and assigns their axes.
#pragma once

#include "io/series/formats/hdf5_input.h"
#include "io/series/raw/raw_data.h"

/// Every axis besides those of the time and the channels indexes series.
typedef struct {
  const MfpHdf5Array *array;
  int time_axis, channel_axis; ///< channel_axis is -1 if there is none
  int64_t series_count, time_count, channel_count;
} MfpHdf5Values;

typedef struct {
  const char *group;           ///< ends with a slash, or is empty
  MfpNames names;              ///< of the group's arrays, without the group
  const MfpHdf5Array **arrays; ///< [names.count]
  const MfpHdf5Array *single;  ///< the array that data.dataset names, or nullptr if it names a group
  const MfpHdf5Array *time;    ///< nullptr if there is none
  int value_count;
  MfpHdf5Values *values; ///< [value_count], with equal series and time counts
} MfpHdf5Selection;

PetscErrorCode MfpHdf5Select(MfpRawData *raw, const MfpHdf5Input *file, MfpHdf5Selection *selection);

/// Returns the group's array `name`, in any letter case, or nullptr.
const MfpHdf5Array *MfpHdf5SelectionFind(const MfpHdf5Selection *selection, const char *name);

#include "io/series/formats/hdf5_selection.h"

#include "io/series/formats/hdf5_times.h"
#include "io/table/vocabulary.h"
#include "io/text/paths.h"

#include <string.h>

static bool HoldsNumbers(const MfpHdf5Input *file, const MfpHdf5Array *array)
{
  return !array->is_text && array->rank >= 1 && array->rank <= (file->is_netcdf ? MFP_HDF5_MAX_RANK : 3) &&
         array->size > 0 && !array->attributes.is_placeholder;
}

static bool IsInGroup(const char *group, const MfpHdf5Array *array)
{
  return !strncmp(array->name, group, strlen(group)) && !strchr(array->name + strlen(group), '/');
}

static PetscErrorCode SetGroup(MfpPool pool, const MfpHdf5Array *array, MfpHdf5Selection *selection)
{
  return MfpFormatString(pool, &selection->group, "%.*s",
                         (int)(MfpPathGetFileName(array->name) - array->name), array->name);
}

// Selects the dataset or group `name`, if there is one.
static PetscErrorCode SelectByName(const MfpHdf5Input *file, const char *name, MfpHdf5Selection *selection)
{
  size_t length = strlen(name += strspn(name, "/"));

  PetscFunctionBegin;
  while (length && name[length - 1] == '/') length--;
  for (const MfpHdf5Array *array = file->arrays;
       array < file->arrays + file->array_count && !selection->group; array++) {
    if (!HoldsNumbers(file, array) || strncmp(array->name, name, length) != 0) continue;
    if (!array->name[length]) selection->single = array;
    if (selection->single || (size_t)(MfpPathGetFileName(array->name) - array->name) == length + (length > 0))
      PetscCall(SetGroup(file->pool, array, selection));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SelectGroup(const MfpHdf5Input *file, const char *requested,
                                  MfpHdf5Selection *selection)
{
  MfpText list = {.pool = file->pool};
  int count = 0, listed_count = 0;
  bool has_one_group = true;

  PetscFunctionBegin;
  PetscCall(SelectByName(file, requested ? requested : "trajectories/states", selection));
  if (!requested) PetscCall(SelectByName(file, "observables", selection));
  if (selection->group) PetscFunctionReturn(PETSC_SUCCESS);
  for (int k = 0; k < file->array_count; k++) count += HoldsNumbers(file, &file->arrays[k]);
  MfpCheck(count, PETSC_COMM_SELF, "%s has no dataset of numbers with one to three axes", file->path);
  for (const MfpHdf5Array *array = file->arrays; array < file->arrays + file->array_count; array++) {
    if (!HoldsNumbers(file, array)) continue;
    if (!selection->group) PetscCall(SetGroup(file->pool, array, selection));
    has_one_group &= IsInGroup(selection->group, array);
    PetscCall(MfpTextAppendItem(&list, listed_count++, count, array->name));
  }
  MfpCheck(has_one_group && !requested, PETSC_COMM_SELF,
           "%s has %s%s%s%s; set data.dataset to one of them, or to its group", file->path,
           requested ? "no " : "", requested ? requested : "", requested ? ", but has " : "", list.text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpHdf5Array *MfpHdf5SelectionFind(const MfpHdf5Selection *selection, const char *name)
{
  const int index = MfpNamesFind(&selection->names, name);
  return index < 0 ? nullptr : selection->arrays[index];
}

// Ranks an array as the time: declared dates come first, and then conventional names.
static int ScoreTime(const MfpHdf5Array *array, const char *name)
{
  const bool is_vector =
      array->rank >= 1 && array->size == array->shape[0] && !array->attributes.is_placeholder;
  const bool is_named = MfpWordIsInList(name, "time|times|t|timestamp|timestamps|date|dates|axis1|index") ||
                        (array->attributes.is_dimension && MfpNameGetTimeConfidence(name));
  return is_vector && MfpHdf5ArrayHoldsTicks(array) ? 2 + is_named + 2 * array->attributes.is_dimension
                                                    : is_named && !array->attributes.is_placeholder;
}

// Indexes the group's arrays, and sets `time` to the one that data.time names or that scores highest.
static PetscErrorCode IndexGroup(const MfpHdf5Input *file, MfpList time_names, MfpHdf5Selection *selection,
                                 const MfpHdf5Array **time)
{
  const bool counts_rows = time_names.count && MfpWordIsInList(time_names.items[0], "row|none");
  int best_score = 0, index;

  PetscFunctionBegin;
  *time = nullptr;
  selection->names = (MfpNames){.pool = file->pool, .ignore_case = true};
  PetscCall(MfpAllocate(file->pool, file->array_count, &selection->arrays));
  for (const MfpHdf5Array *array = file->arrays; array < file->arrays + file->array_count; array++) {
    if (!IsInGroup(selection->group, array)) continue;
    const char *name = MfpPathGetFileName(array->name);
    PetscCall(MfpNamesAdd(&selection->names, name, &index));
    selection->arrays[index] = array;
    const int score =
        time_names.count && !counts_rows ? MfpNameMatches(time_names.items[0], name) : ScoreTime(array, name);
    if (score > best_score) best_score = score, *time = array;
  }
  MfpCheck(*time || !time_names.count || counts_rows, PETSC_COMM_SELF, "data.time: %s has no dataset %s%s",
           file->path, selection->group, time_names.items[0]);
  selection->time = counts_rows ? nullptr : *time;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// netCDF declares which axis is the time; time_axis is -1 if the array does not depend on it.
static MfpHdf5Values AssignAxes(const MfpHdf5Array *array, hobj_ref_t time_dimension, bool is_across)
{
  static const int axes[2][3][2] = {{{0, -1}, {0, 1}, {1, 2}}, {{0, -1}, {1, -1}, {2, 1}}}; // time, channel
  MfpHdf5Values values = {.array = array, .time_axis = -1, .channel_axis = -1, .channel_count = 1};
  if (time_dimension && array->attributes.dimensions[0]) {
    for (int k = 0; k < array->rank; k++)
      if (array->attributes.dimensions[k] == time_dimension) values.time_axis = k;
  } else if (array->rank <= 3) {
    values.time_axis = axes[is_across][array->rank - 1][0],
    values.channel_axis = axes[is_across][array->rank - 1][1];
  }
  if (values.time_axis < 0) return values;
  values.time_count = array->shape[values.time_axis];
  if (values.channel_axis >= 0) values.channel_count = array->shape[values.channel_axis];
  values.series_count = array->size / values.time_count / values.channel_count;
  return values;
}

// Returns true for an array that describes the values: a coordinate, or one of pandas' labels.
static bool IsMetadata(const MfpHdf5Input *file, const MfpHdf5Array *array, const MfpHdf5Array *time)
{
  const char *name = MfpPathGetFileName(array->name);
  return MfpHdf5ArrayHoldsTicks(array) || (file->is_netcdf && array->attributes.is_dimension) ||
         (time && !strcmp(name, time->attributes.bounds)) || MfpNameMatches("axis?", name) ||
         MfpNameMatches("block*_items", name);
}

// Keeps the arrays that have as many series and times as the largest.
static PetscErrorCode SelectValues(MfpRawData *raw, const MfpHdf5Input *file, const MfpHdf5Array *time,
                                   MfpHdf5Selection *selection)
{
  const hobj_ref_t time_dimension = !time || !file->is_netcdf       ? 0
                                    : time->attributes.is_dimension ? time->reference
                                                                    : time->attributes.dimensions[0];
  MfpHdf5Values largest = {0};
  int candidate_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(file->pool, file->array_count, &selection->values));
  for (const MfpHdf5Array *array = file->arrays; array < file->arrays + file->array_count; array++) {
    if (selection->single ? array != selection->single
                          : !IsInGroup(selection->group, array) || array == selection->time ||
                                !HoldsNumbers(file, array) || IsMetadata(file, array, time))
      continue;
    MfpHdf5Values values = AssignAxes(array, time_dimension, raw->settings->layout == MFP_LAYOUT_ACROSS);
    if (values.time_axis < 0) continue;
    // netCDF stores no trailing fill values along an unlimited dimension.
    if (time_dimension && array->attributes.dimensions[0])
      values.time_count = PetscMax(values.time_count, time->size);
    selection->values[candidate_count++] = values;
    if (!largest.array || array->size > largest.array->size) largest = values;
  }
  for (const MfpHdf5Values *values = selection->values; values < selection->values + candidate_count;
       values++) {
    if (values->series_count == largest.series_count && values->time_count == largest.time_count)
      selection->values[selection->value_count++] = *values;
    else
      PetscCall(MfpRawDataAddNote(raw, "dataset %s has another shape, and is left out", values->array->name));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHdf5Select(MfpRawData *raw, const MfpHdf5Input *file, MfpHdf5Selection *selection)
{
  const MfpHdf5Array *time;

  PetscFunctionBegin;
  *selection = (MfpHdf5Selection){0};
  PetscCall(SelectGroup(file, raw->settings->dataset, selection));
  MfpCheck(
      !file->nested_field || selection->single ||
          strncmp(file->nested_field, selection->group, strlen(selection->group)) != 0 ||
          !strstr(file->nested_field, "/values_block_"),
      PETSC_COMM_SELF,
      "%s: %s is a block of pandas' table format; save the frame with format=\"fixed\" or data_columns=True",
      file->path, file->nested_field);
  PetscCall(IndexGroup(file, raw->settings->time, selection, &time));
  PetscCall(SelectValues(raw, file, time, selection));
  MfpCheck(selection->value_count, PETSC_COMM_SELF, "%s has only times in /%s", file->path, selection->group);
  time = selection->time;
  MfpCheck(!time || (time->rank >= 1 && time->size == time->shape[0]), PETSC_COMM_SELF,
           "%s: %s has %d axes, expected one that all series share; data.time = row counts the times instead",
           file->path, time->name, time->rank);
  MfpCheck(!time || time->size == selection->values->time_count, PETSC_COMM_SELF,
           "%s: %s has %" PRId64 " times, and %s has %" PRId64
           "; data.layout says which of its axes is the time, and data.time = row counts along it",
           file->path, time->name, time->size, selection->values->array->name, selection->values->time_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// The dataset metadata stored with a model: channels, normalization, calendar and checksum.
#include "io/series/prepare/stages.h"

#include <limits.h>
#include <string.h>

#define CATEGORIES_FORMAT "data/categories_%d" // by the index in data/channels

typedef struct {
  const char *name;
  int *integer; // exactly one of `integer` and `real` is set
  double *real;
  bool is_optional; // absent in format 1, where it is 0
} SavedScalar;

enum { SCALAR_COUNT = 21 };

static void ListScalars(MfpDataset *data, int *enum_values, SavedScalar *scalars)
{
  MfpCalendar *calendar = &data->calendar;
  const SavedScalar list[SCALAR_COUNT] = {
      {"data/targets", &data->target_count},
      {"data/covariates", &data->covariate_count},
      {"data/known", &data->known_count},
      {"data/constants", &data->constant_count},
      {"data/horizon", &data->horizon},
      {"data/calendar/axis", &enum_values[0]},
      {"data/calendar/kind", &enum_values[1]},
      {"data/calendar/day_of_month", &enum_values[2]},
      {"data/calendar/open_days", &enum_values[3]},
      {"data/calendar/date_orders", &enum_values[4]},
      {"data/calendar/steps_per_day", &calendar->steps_per_day},
      {"data/calendar/cycles", &calendar->cycle_count},
      {"data/calendar/step", nullptr, &calendar->step},
      {"data/calendar/anchor", nullptr, &calendar->anchor},
      {"data/calendar/opens", nullptr, &calendar->opening_time},
      {"data/calendar/former_open_days", &enum_values[5], .is_optional = true},
      {"data/calendar/former_steps_per_day", &calendar->former_steps_per_day, .is_optional = true},
      {"data/calendar/former_opens", nullptr, &calendar->former_opening_time, true},
      {"data/calendar/change_day", nullptr, &calendar->change_day, true},
      {"data/calendar/month_days", &enum_values[6], .is_optional = true},
      {"data/statics", &data->static_count, .is_optional = true}};
  memcpy(scalars, list, sizeof list);
}

PetscErrorCode MfpDatasetSave(const MfpDataset *data, MfpFile file)
{
  MfpDataset copy = *data;
  const MfpCalendar *calendar = &data->calendar;
  const int name_count = MfpDatasetGetNameCount(data);
  int enum_values[] = {(int)calendar->axis.kind, (int)calendar->kind,    (int)calendar->day_of_month,
                       (int)calendar->open_days, (int)data->date_orders, (int)calendar->former_open_days,
                       (int)calendar->month_days};
  SavedScalar scalars[SCALAR_COUNT];

  PetscFunctionBegin;
  ListScalars(&copy, enum_values, scalars);
  for (const SavedScalar *scalar = scalars; scalar < scalars + SCALAR_COUNT; scalar++) {
    if (scalar->real) PetscCall(MfpFileWrite(file, scalar->name, MFP_SCALAR(MFP_FLOAT64), scalar->real));
    else PetscCall(MfpFileWrite(file, scalar->name, MFP_SCALAR(MFP_INT64), &(int64_t){*scalar->integer}));
  }
  PetscCall(MfpFileWrite(file, "data/calendar/cycle", MFP_REPLICATED(MFP_FLOAT64, "cycle", 3),
                         calendar->cycle_lengths));
  PetscCall(MfpFileWrite(file, "data/checksum", MFP_SCALAR(MFP_INT64), &data->checksum));
  PetscCall(MfpFileWriteStrings(file, "data/channels", (MfpList){name_count, data->channel_names}));
  PetscCall(MfpFileWrite(file, "data/mean", MFP_REPLICATED(MFP_FLOAT64, "channel", name_count), data->mean));
  PetscCall(
      MfpFileWrite(file, "data/scale", MFP_REPLICATED(MFP_FLOAT64, "channel", name_count), data->scale));
  for (int k = 0; k < name_count; k++) {
    char name[40];
    snprintf(name, sizeof name, CATEGORIES_FORMAT, k);
    if (data->category_counts[k])
      PetscCall(
          MfpFileWriteStrings(file, name, (MfpList){data->category_counts[k], data->category_names[k]}));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsConsistent(const MfpDataset *data, int name_count)
{
  const MfpCalendar *calendar = &data->calendar;
  const bool has_open_times = calendar->open_days & 0x7f && calendar->steps_per_day > 0 &&
                              (!calendar->former_open_days ||
                               (calendar->former_open_days & 0x7f && calendar->former_steps_per_day > 0));
  return data->target_count > 0 && data->horizon > 0 && MfpDatasetGetNameCount(data) == name_count &&
         calendar->axis.kind <= MFP_AXIS_DATE && calendar->kind <= MFP_STEP_MONTH_DAYS &&
         (calendar->kind != MFP_STEP_OPEN || has_open_times) &&
         (calendar->kind != MFP_STEP_MONTH_DAYS || calendar->month_days) && calendar->step > 0 &&
         calendar->cycle_count <= 3;
}

static PetscErrorCode ReadCategories(MfpPool pool, MfpFile file, MfpDataset *data)
{
  const int name_count = MfpDatasetGetNameCount(data);
  int *counts;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, name_count, &counts));
  PetscCall(MfpAllocate(pool, name_count, &data->category_names));
  for (int k = data->target_count; k < name_count; k++) {
    char name[40];
    MfpSlab slab;
    MfpList categories = {0};
    snprintf(name, sizeof name, CATEGORIES_FORMAT, k);
    PetscCall(MfpFileGetShape(file, name, &slab));
    if (slab.dimension_count >= 0) PetscCall(MfpFileReadStrings(file, name, pool, &categories));
    counts[k] = categories.count, data->category_names[k] = categories.items;
  }
  data->category_counts = counts;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDatasetReadSaved(MfpPool pool, MPI_Comm comm, MfpFile file, MfpDataset *data)
{
  MfpCalendar *calendar = &data->calendar;
  int enum_values[7] = {0};
  SavedScalar scalars[SCALAR_COUNT];
  MfpList names;
  double *mean, *scale;

  PetscFunctionBegin;
  *data = (MfpDataset){0};
  ListScalars(data, enum_values, scalars);
  for (const SavedScalar *scalar = scalars; scalar < scalars + SCALAR_COUNT; scalar++) {
    int64_t integer = 0;
    MfpSlab slab = {0};
    if (scalar->is_optional) PetscCall(MfpFileGetShape(file, scalar->name, &slab));
    if (slab.dimension_count < 0) continue;
    if (scalar->real) PetscCall(MfpFileRead(file, scalar->name, MFP_SCALAR(MFP_FLOAT64), scalar->real));
    else PetscCall(MfpFileRead(file, scalar->name, MFP_SCALAR(MFP_INT64), &integer));
    MfpCheck(integer >= 0 && integer <= (scalar->integer == &enum_values[6] ? INT_MAX : 1 << 28), comm,
             "run.load is damaged: %s is %" PRId64, scalar->name, integer);
    if (scalar->integer) *scalar->integer = (int)integer;
  }
  data->channel_count = data->target_count + data->covariate_count + data->known_count;
  PetscCall(MfpFileReadStrings(file, "data/channels", pool, &names));
  calendar->axis.kind = (MfpAxisKind)enum_values[0];
  calendar->kind = (MfpStepKind)enum_values[1];
  calendar->day_of_month = (MfpDayOfMonth)enum_values[2];
  calendar->open_days = (unsigned)enum_values[3];
  data->date_orders = (unsigned)enum_values[4];
  calendar->former_open_days = (unsigned)enum_values[5], calendar->month_days = (unsigned)enum_values[6];
  MfpCheck(IsConsistent(data, names.count), comm, "run.load is damaged: its group `data` is inconsistent");
  PetscCall(ReadCategories(pool, file, data));
  PetscCall(MfpFileRead(file, "data/calendar/cycle", MFP_REPLICATED(MFP_FLOAT64, nullptr, 3),
                        calendar->cycle_lengths));
  PetscCall(MfpFileRead(file, "data/checksum", MFP_SCALAR(MFP_INT64), &data->checksum));
  PetscCall(MfpAllocate(pool, names.count, &mean));
  PetscCall(MfpAllocate(pool, names.count, &scale));
  PetscCall(MfpFileRead(file, "data/mean", MFP_REPLICATED(MFP_FLOAT64, nullptr, names.count), mean));
  PetscCall(MfpFileRead(file, "data/scale", MFP_REPLICATED(MFP_FLOAT64, nullptr, names.count), scale));
  data->channel_names = names.items, data->mean = mean, data->scale = scale;
  PetscFunctionReturn(PETSC_SUCCESS);
}

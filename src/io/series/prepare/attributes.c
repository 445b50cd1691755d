// The parts of a dataset besides its time series: categories, static covariates, and the hash of its labels.
#include "io/series/prepare/stages.h"

#include "io/limits.h"
#include "io/series/formats/columns.h"

#include <string.h>
#include <xxhash.h>

// Returns the address of the value of `slot` in `row`, or nullptr if the row has none.
static double *FindValue(const MfpRawSeries *series, int64_t row, int slot)
{
  if (series->is_long) return series->slots[row] == slot ? &series->values[row] : nullptr;
  return slot < series->slot_count ? &series->values[row * series->slot_count + slot] : nullptr;
}

// Replaces the values of `column` by their indices in `categories`. If `can_add` is false, a value that is
// not in `categories` becomes missing.
static PetscErrorCode ReplaceByIndices(MfpRawData *raw, const MfpColumn *column, bool can_add,
                                       MfpNames *categories)
{
  double previous_value = NAN;
  int64_t unknown_count = 0;
  int index = -1;
  char buffer[32];

  PetscFunctionBegin;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int64_t row = 0; row < series->row_count; row++) {
      double *value = FindValue(series, row, column->slot);
      if (!value || isnan(*value)) continue;
      if (*value != previous_value) {
        const char *name = MfpColumnsGetCategoryName(raw, previous_value = *value, buffer);
        if (can_add) PetscCall(MfpNamesAdd(categories, name, &index));
        else index = MfpNamesFind(categories, name);
        MfpCheck(index < MFP_MAX_CATEGORY_COUNT, PETSC_COMM_SELF,
                 "column %s has more categories than the limit of %d", column->name, MFP_MAX_CATEGORY_COUNT);
      }
      unknown_count += index < 0;
      *value = index < 0 ? NAN : (double)index;
    }
  if (unknown_count)
    PetscCall(MfpRawDataAddNote(
        raw, "%" PRId64 " values of %s are not among the model's categories, and count as missing",
        unknown_count, column->name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int CompareCategories(const void *a, const void *b)
{
  return MfpNameCompare(*(const char *const *)a, *(const char *const *)b);
}

// Numbers the categories in name order, which makes the indices independent of the row order.
static PetscErrorCode EncodeNewCategories(MfpRawData *raw, MfpColumn *column)
{
  MfpNames found = {.pool = raw->pool};
  MfpList *sorted = &column->categories;
  int *sorted_indices;

  PetscFunctionBegin;
  PetscCall(ReplaceByIndices(raw, column, true, &found));
  PetscCall(MfpAllocate(raw->pool, sorted->count = found.count, &sorted->items));
  PetscCall(MfpAllocate(raw->pool, found.count, &sorted_indices));
  for (int k = 0; k < found.count; k++) sorted->items[k] = MfpNamesGet(&found, k);
  qsort(sorted->items, (size_t)found.count, sizeof *sorted->items, CompareCategories);
  for (int k = 0; k < found.count; k++) sorted_indices[MfpNamesFind(&found, sorted->items[k])] = k;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int64_t row = 0; row < series->row_count; row++) {
      double *value = FindValue(series, row, column->slot);
      if (value && !isnan(*value)) *value = sorted_indices[(int)*value];
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEncodeCategories(MfpRawData *raw)
{
  PetscFunctionBegin;
  for (MfpColumn *column = raw->columns; column < raw->columns + raw->names.count; column++) {
    MfpNames saved = {.pool = raw->pool};
    int index;
    if (!column->is_categorical || column->role == MFP_ROLE_NONE) continue;
    for (int k = 0; k < column->categories.count; k++)
      PetscCall(MfpNamesAdd(&saved, column->categories.items[k], &index));
    PetscCall(saved.count ? ReplaceByIndices(raw, column, false, &saved) : EncodeNewCategories(raw, column));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CollectStaticValues(MfpDatasetBuilder *builder)
{
  const MfpRawData *raw = &builder->raw;
  MfpDataset *data = &builder->data;
  const int first = data->channel_count + data->constant_count;
  double *values;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(raw->pool, raw->series_count * data->static_count, &values));
  data->static_values = values;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int k = first; k < first + data->static_count; k++, values++) {
      *values = NAN;
      for (int64_t row = 0; row < series->row_count; row++) {
        const double value = MfpRawSeriesGetValue(series, row, builder->slots[k]);
        if (isnan(*values)) *values = value;
        MfpCheck(isnan(value) || value == *values, PETSC_COMM_SELF,
                 "data.static: %s changes within series %s at time %s; move it to data.covariates or "
                 "data.known",
                 data->channel_names[k], series->name,
                 MfpCalendarFormat(&data->calendar, series->instants[row],
                                   MfpRawSeriesGetTimestamp(series, row).utc_offset)
                     .text);
      }
    }
  if (data->static_count)
    data->checksum = XXH3_64bits_withSeed(
        data->static_values, (size_t)(values - data->static_values) * sizeof *values, data->checksum);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FindObservedTargets(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  MfpDataset *data = &builder->data;
  const int count = data->target_count + data->constant_count;
  int64_t absent_count = 0;
  bool *has_target;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(raw->pool, raw->series_count * count, &has_target));
  data->has_target = has_target;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int k = 0; k < count; k++, has_target++) {
      const int slot = builder->slots[MfpDatasetGetOutputChannel(data, k)];
      for (int64_t row = 0; row < series->recorded_count && !*has_target; row++)
        *has_target = !isnan(MfpRawSeriesGetValue(series, row, slot));
      absent_count += !*has_target;
    }
  if (absent_count)
    PetscCall(MfpRawDataAddNote(
        raw, "%" PRId64 " pairs of a series and a channel have no values, and so get no forecast",
        absent_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Concatenates the null-terminated category names of all columns.
static PetscErrorCode GatherCategories(MfpDatasetBuilder *builder)
{
  MfpDataset *data = &builder->data;
  MfpText text = {.pool = builder->raw.pool};

  PetscFunctionBegin;
  for (int k = 0; k < MfpDatasetGetNameCount(data); k++)
    for (int c = 0; c < data->category_counts[k]; c++)
      PetscCall(MfpTextAppend(&text, "%s%c", data->category_names[k][c], 0));
  data->category_text = text.text;
  builder->category_text_bytes = text.length;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static uint64_t HashLabels(const MfpDatasetBuilder *builder)
{
  const MfpDataset *data = &builder->data;
  const MfpTimeAxis *axis = &data->calendar.axis;
  const double axis_fields[] = {axis->kind,        axis->unit,
                                axis->epoch,       axis->format.decimal_count,
                                axis->format.zone, axis->format.unpadded_fields};
  uint64_t hash = XXH3_64bits(axis_fields, sizeof axis_fields);
  hash = XXH3_64bits_withSeed(axis->format.pattern, strlen(axis->format.pattern), hash);
  hash = XXH3_64bits_withSeed(data->text, (size_t)builder->text_bytes, hash);
  hash = XXH3_64bits_withSeed(data->category_text, (size_t)builder->category_text_bytes, hash);
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++)
    hash = XXH3_64bits_withSeed(&series->utc_offset, sizeof series->utc_offset, hash);
  return hash;
}

PetscErrorCode MfpCollectAttributes(MfpDatasetBuilder *builder)
{
  PetscFunctionBegin;
  PetscCall(CollectStaticValues(builder));
  PetscCall(FindObservedTargets(builder));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHashLabels(MfpDatasetBuilder *builder)
{
  PetscFunctionBegin;
  PetscCall(GatherCategories(builder));
  builder->data.label_hash = HashLabels(builder);
  PetscFunctionReturn(PETSC_SUCCESS);
}

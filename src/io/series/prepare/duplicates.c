// Rows with the same time often belong to several series in one file. This finds the columns that identify
// them.
#include "io/series/prepare/stages.h"

#include "io/table/vocabulary.h"

#include <string.h>
#include <xxhash.h>

enum { MAX_SAMPLE_ROW_COUNT = 20000, MAX_CANDIDATE_COUNT = 32, MAX_ID_COLUMN_COUNT = 4 };

typedef struct {
  int row_count;
  uint64_t *key, *scratch; // [row_count] a hash of the time and of the ids selected so far
  const MfpRawSeries *series;
  const int64_t *order;
} RowSample;

static int CompareHashes(const void *a, const void *b)
{
  return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

// In a long table, a line's other columns follow its value, and the stable sort preserves that order.
static double GetSampleValue(const RowSample *sample, int k, int slot)
{
  const MfpRawSeries *series = sample->series;
  int64_t row = sample->order[k];
  if (!series->is_long) return MfpRawSeriesGetValue(series, row, slot);
  const int64_t last = PetscMin(row + MAX_CANDIDATE_COUNT, series->row_count - 1);
  while (row < last && series->slots[row] != slot) row++;
  return series->slots[row] == slot ? series->values[row] : NAN;
}

// Counts the distinct pairs of a row's key (if `include_key`) and its value in `slot` (if `slot` >= 0).
static int CountDistinct(const RowSample *sample, bool include_key, int slot)
{
  for (int k = 0; k < sample->row_count; k++) {
    const double value = slot < 0 ? 0 : GetSampleValue(sample, k, slot);
    sample->scratch[k] = XXH3_64bits_withSeed(&value, sizeof value, include_key ? sample->key[k] : 0);
  }
  qsort(sample->scratch, (size_t)sample->row_count, sizeof *sample->scratch, CompareHashes);
  int count = 1;
  for (int k = 1; k < sample->row_count; k++) count += sample->scratch[k] != sample->scratch[k - 1];
  return count;
}

// An id has few distinct values: for a numeric column, at most about twice the number of rows per time.
static bool MayBeId(const RowSample *sample, const MfpColumn *column, int time_count)
{
  const int distinct_count = CountDistinct(sample, false, column->slot);
  const bool is_id_like = column->text_count || MfpNameIsId(column->name);
  const bool within_two_times =
      // the sample is too short for an id to recur
      time_count <= 2 && sample->row_count == MAX_SAMPLE_ROW_COUNT;
  return distinct_count > 1 && (2 * distinct_count <= sample->row_count || within_two_times) &&
         (is_id_like || distinct_count <= 2 * (sample->row_count / time_count + 1));
}

static PetscErrorCode FindIdColumns(const MfpRawData *raw, RowSample *sample, MfpText *ids, bool *found_ids)
{
  const int time_count = CountDistinct(sample, true, -1), duplicate_count = sample->row_count - time_count;
  int distinct_count = time_count, candidates[MAX_CANDIDATE_COUNT], count = 0;

  PetscFunctionBegin;
  if (duplicate_count < 2 || 20 * duplicate_count < sample->row_count) PetscFunctionReturn(PETSC_SUCCESS);
  for (int c = 0, tested_count = 0; c < raw->names.count && tested_count < MAX_CANDIDATE_COUNT; c++) {
    const MfpColumn *column = &raw->columns[c];
    if (column->slot < 0 || (column->has_fractions && !column->text_count) ||
        (column->role != MFP_ROLE_NONE && (column->is_selected || sample->series->is_long)))
      continue;
    tested_count++;
    if (MayBeId(sample, column, time_count)) candidates[count++] = c;
  }
  for (int id_count = 0; id_count < MAX_ID_COLUMN_COUNT && !*found_ids; id_count++) {
    const MfpColumn *best = nullptr;
    for (int k = 0; k < count; k++) {
      const int extended_count = CountDistinct(sample, true, raw->columns[candidates[k]].slot);
      if (extended_count > distinct_count)
        distinct_count = extended_count, best = &raw->columns[candidates[k]];
    }
    if (!best) break;
    for (int k = 0; k < sample->row_count; k++) {
      const double value = GetSampleValue(sample, k, best->slot);
      sample->key[k] = XXH3_64bits_withSeed(&value, sizeof value, sample->key[k]);
    }
    PetscCall(MfpTextAppendItem(ids, id_count, MAX_ID_COLUMN_COUNT, best->name));
    *found_ids = 20 * (sample->row_count - distinct_count) <= duplicate_count;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns whether a row of a long table holds an extra column instead of a channel's value.
static bool IsExtraColumnRow(const MfpRawData *raw, const MfpRawSeries *series, int64_t row)
{
  for (int c = 0; series->is_long && c < PetscMin(raw->names.count, MAX_CANDIDATE_COUNT); c++)
    if (raw->columns[c].slot == series->slots[row]) return raw->columns[c].role == MFP_ROLE_NONE;
  return false;
}

PetscErrorCode MfpCheckDuplicateTimes(const MfpRawData *raw, const MfpRawSeries *series, const int64_t *order)
{
  RowSample sample = {.series = series};
  MfpText ids = {raw->pool};
  bool found_ids = false, has_candidates = !series->is_long;
  int64_t *sample_order;

  PetscFunctionBegin;
  for (int c = 0; c < PetscMin(raw->names.count, MAX_CANDIDATE_COUNT); c++)
    has_candidates |= raw->columns[c].slot >= 0 && raw->columns[c].role == MFP_ROLE_NONE;
  if (!has_candidates) PetscFunctionReturn(PETSC_SUCCESS);
  const int capacity = (int)PetscMin(series->row_count, MAX_SAMPLE_ROW_COUNT);
  PetscCall(MfpAllocate(series->pool, capacity, &sample.key));
  PetscCall(MfpAllocate(series->pool, capacity, &sample.scratch));
  PetscCall(MfpAllocate(series->pool, capacity, &sample_order));
  for (int64_t k = 0; k < series->row_count && sample.row_count < capacity; k++) {
    if (IsExtraColumnRow(raw, series, order[k])) continue;
    sample_order[sample.row_count] = order[k];
    sample.key[sample.row_count++] = XXH3_64bits_withSeed(
        &series->instants[order[k]], sizeof(double), series->is_long ? (uint64_t)series->slots[order[k]] : 0);
  }
  sample.order = sample_order;
  PetscCall(FindIdColumns(raw, &sample, &ids, &found_ids));
  if (!found_ids) PetscFunctionReturn(PETSC_SUCCESS);

  const MfpList series_keys = raw->settings->series;
  MfpText key = {raw->pool};
  for (int k = 0; k < series_keys.count; k++) PetscCall(MfpTextAppend(&key, "%s, ", series_keys.items[k]));
  const char *value = "";
  int target_count = 0;
  for (int c = 0; c < raw->names.count; c++)
    if (raw->columns[c].role == MFP_ROLE_TARGET) target_count++, value = raw->columns[c].name;
  const bool may_be_long = !series->is_long && !strchr(ids.text, ',') && target_count == 1;
  MfpRaiseError(PETSC_COMM_SELF,
                "%s: rows share a time and differ in %s; set data.series = %s%s to forecast each as a "
                "series%s%s%s%s%s; a part of the time belongs in data.time",
                MfpNamesGet(&raw->files, series->file_index), ids.text, key.text ? key.text : "", ids.text,
                may_be_long ? ", or data.long = " : "", may_be_long ? ids.text : "", may_be_long ? ", " : "",
                may_be_long ? value : "", may_be_long ? " to forecast them as channels" : "");
}

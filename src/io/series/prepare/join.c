// Names and sorts the series. An id that occurs in several files is one series if its times do not overlap.
#include "io/series/prepare/stages.h"

#include "io/text/paths.h"

#include <string.h>

typedef struct {
  MfpRawSeries series;
  double start, end;
} SeriesPart;

static int CompareByNameAndStart(const void *a, const void *b)
{
  const SeriesPart *x = a, *y = b;
  const int order = MfpNameCompare(x->series.name, y->series.name);
  return order                  ? order
         : x->start != y->start ? (x->start < y->start ? -1 : 1)
                                : x->series.file_index - y->series.file_index;
}

// Names files by their stems or, if two stems are equal, by their paths below the common directory.
static PetscErrorCode NameFiles(const MfpRawData *raw, const char **names)
{
  const int count = raw->files.count;
  const char *first = MfpNamesGet(&raw->files, 0);
  size_t prefix_length = (size_t)(MfpPathGetFileName(first) - first);
  int index;

  PetscFunctionBegin;
  for (int f = 1; f < count; f++)
    while (prefix_length && (strncmp(first, MfpNamesGet(&raw->files, f), prefix_length) != 0 ||
                             first[prefix_length - 1] != '/'))
      prefix_length--;
  for (int detail = 0; detail < 3; detail++) {
    MfpNames distinct = {raw->pool};
    for (int f = 0; f < count; f++) {
      const char *path = MfpNamesGet(&raw->files, f),
                 *name = detail ? path + prefix_length : MfpPathGetFileName(path);
      PetscCall(MfpFormatString(raw->pool, &names[f], "%.*s",
                                detail < 2 ? MfpPathGetStemLength(name) : (int)strlen(name), name));
      PetscCall(MfpNamesAdd(&distinct, names[f], &index));
    }
    if (distinct.count == count) break;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool CanJoin(const SeriesPart *parts, int64_t count)
{
  for (int64_t k = 1; k < count; k++) {
    const MfpRawSeries *a = &parts[k - 1].series, *b = &parts[k].series;
    if (parts[k - 1].end >= parts[k].start && b->row_count) return false;
    if (!a->id || !b->id || a->is_long != b->is_long || a->test_start < b->test_start) return false;
  }
  return true;
}

static PetscErrorCode ConcatenateParts(MfpRawData *raw, SeriesPart *parts, int64_t count)
{
  MfpRawSeries joined = parts[0].series, first;

  PetscFunctionBegin;
  PetscCall(MfpRawSeriesDetachArrays(raw, &joined, &first));
  if ((joined.is_long = first.is_long)) joined.slot_count = 1;
  for (int64_t k = 0; k < count; k++) {
    MfpRawSeries *part = &parts[k].series;
    if (k > 0 && part->test_start < 0) joined.test_start = fmin(joined.test_start, parts[k].start);
    for (int64_t row = 0; row < part->row_count; row++) {
      PetscCall(MfpRawSeriesAppendRows(raw, &joined, 1, MfpRawSeriesGetTimestamp(part, row)));
      memcpy(joined.values + (joined.row_count - 1) * joined.slot_count,
             part->values + row * part->slot_count, (size_t)part->slot_count * sizeof(double));
      if (joined.is_long) joined.slots[joined.row_count - 1] = part->slots[row];
    }
    PetscCall(MfpPoolDestroy(&part->pool));
  }
  parts[0].series = joined;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpJoinSeriesParts(MfpRawData *raw)
{
  const char **file_names;
  SeriesPart *parts;
  int64_t series_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(raw->pool, raw->files.count, &file_names));
  PetscCall(NameFiles(raw, file_names));
  PetscCall(MfpAllocate(raw->pool, raw->series_count, &parts));
  for (int64_t s = 0; s < raw->series_count; s++) {
    const MfpRawSeries *series = &raw->series[s];
    parts[s] = (SeriesPart){*series, INFINITY, -INFINITY};
    parts[s].series.name = series->id ? series->id : file_names[series->file_index];
    for (int64_t row = 0; row < series->row_count; row++) {
      parts[s].start = PetscMin(parts[s].start, series->instants[row]);
      parts[s].end = PetscMax(parts[s].end, series->instants[row]);
    }
  }
  qsort(parts, (size_t)raw->series_count, sizeof *parts, CompareByNameAndStart);
  for (int64_t s = 0, count; s < raw->series_count; s += count) {
    for (count = 1;
         s + count < raw->series_count && !strcmp(parts[s].series.name, parts[s + count].series.name);)
      count++;
    const bool can_join = CanJoin(parts + s, count);
    if (can_join && count > 1) PetscCall(ConcatenateParts(raw, parts + s, count));
    if (count > 1)
      PetscCall(MfpRawDataAddNote(
          raw, can_join ? "an id in several files is one series where its times do not overlap"
                        : "an id in several files is a series in each where its times overlap"));
    for (int64_t k = s; k < s + (can_join ? 1 : count); k++) {
      MfpRawSeries *series = &parts[k].series;
      if (!can_join && series->id)
        PetscCall(
            MfpFormatString(raw->pool, &series->name, "%s/%s", file_names[series->file_index], series->id));
      parts[series_count++] = parts[k];
    }
  }
  if (raw->files.count > 1) qsort(parts, (size_t)series_count, sizeof *parts, CompareByNameAndStart);
  for (raw->series_count = 0; raw->series_count < series_count; raw->series_count++)
    raw->series[raw->series_count] = parts[raw->series_count].series;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool HaveCommonTime(const MfpRawSeries *a, const MfpRawSeries *b)
{
  for (int64_t i = 0, j = 0; i < a->row_count && j < b->row_count;
       a->instants[i] < b->instants[j] ? i++ : j++)
    if (a->instants[i] == b->instants[j]) return true;
  return false;
}

PetscErrorCode MfpCheckSimilarIds(const MfpRawData *raw)
{
  MfpNames simplified = {.pool = raw->pool};
  const MfpRawSeries **first_series;

  PetscFunctionBegin;
  if (!raw->settings->series.count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(raw->pool, raw->series_count, &first_series));
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    int index;
    PetscCall(MfpNamesAddSimplified(&simplified, series->name, &index));
    if (!first_series[index]) first_series[index] = series;
    MfpCheck(HaveCommonTime(first_series[index], series), PETSC_COMM_SELF,
             "%s: the ids \"%.60s\" and \"%.60s\" of data.series never share a time, and may be two "
             "spellings of one id; "
             "spell them alike, or rename one",
             MfpNamesGet(&raw->files, series->file_index), first_series[index]->name, series->name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

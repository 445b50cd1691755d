#include "io/series/raw/raw_data.h"

#include "io/limits.h"
#include "io/pages.h"
#include "io/text/paths.h"
#include "io/time/pattern.h"

#include <stdarg.h>

enum { MAX_NOTE_COUNT = 40 };

PetscErrorCode MfpRawDataBeginFile(MfpRawData *raw, const char *path)
{
  const char *stem;
  int index;

  PetscFunctionBegin;
  PetscCall(MfpNamesAdd(&raw->files, path, &index));
  MfpCheck(index == raw->files.count - 1, PETSC_COMM_SELF, "%s is there twice", path);
  // Archives ship each set in several formats; two copies would put the test series in the training split.
  const int stem_count = raw->stems.count;
  PetscCall(MfpFormatString(raw->pool, &stem, "%.*s", MfpPathGetStemLength(path), path));
  PetscCall(MfpNamesAdd(&raw->stems, stem, &index));
  MfpCheck(index == stem_count, PETSC_COMM_SELF,
           "%s and %s look like the same data in two formats; name one kind in data.path, as in *.ts",
           MfpNamesGet(&raw->files, index), path);
  MfpTimestampParser *parser = &raw->time_parser;
  *parser->cached_text = '\0', parser->input_pattern = nullptr;
  if (!raw->settings->time_format || raw->arrays) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPatternCompile(raw->settings->time_format, &raw->time_format));
  MfpTimestampParserSetPattern(parser, parser->input_pattern = raw->time_format.pattern);
  parser->axis.format.unpadded_fields = raw->time_format.unpadded_fields;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRawDataUseRowIndexAxis(MfpRawData *raw)
{
  raw->time_parser.has_origin = true;
  return MfpTimestampParserSetNumericAxis(&raw->time_parser, MfpNamesGet(&raw->files, raw->files.count - 1),
                                          0, raw->settings->time_unit, 0);
}

PetscErrorCode MfpRawDataAddSeries(MfpRawData *raw, const char *id, bool is_long)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(raw->pool, raw->series_count + 1, &raw->series));
  MfpRawSeries *series = &raw->series[raw->series_count++];
  *series = (MfpRawSeries){.file_index = raw->files.count - 1,
                           .slot_count = is_long ? 1 : raw->slot_count,
                           .is_long = is_long,
                           .test_start = raw->is_reading_test ? -INFINITY : INFINITY};
  if (id) PetscCall(MfpFormatString(raw->pool, &series->id, "%s", id));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRawDataAddCase(MfpRawData *raw, const char *id, int64_t position, bool is_long)
{
  const char *file = MfpPathGetFileName(MfpNamesGet(&raw->files, raw->files.count - 1));
  char name[MFP_MAX_NAME_BYTES];
  if (!id)
    snprintf(name, sizeof name, "%.*s/%" PRId64,
             PetscMin(MfpPathGetStemLength(file), MFP_MAX_NAME_BYTES - 24), file, position);
  return MfpRawDataAddSeries(raw, id ? id : name, is_long);
}

PetscErrorCode MfpRawSeriesReserveRows(MfpRawData *raw, MfpRawSeries *series, int64_t row_count)
{
  PetscFunctionBegin;
  if (!series->pool) PetscCall(MfpPoolCreate(raw->pool, &series->pool));
  series->row_capacity = PetscMax(series->row_capacity, row_count);
  PetscCall(MfpGrowArray(series->pool, series->row_capacity, &series->instants));
  PetscCall(MfpGrowArray(series->pool, series->row_capacity * series->slot_count, &series->values));
  if (series->is_long) PetscCall(MfpGrowArray(series->pool, series->row_capacity, &series->slots));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRawSeriesAppendRows(MfpRawData *raw, MfpRawSeries *series, int64_t new_row_count,
                                      MfpTimestamp timestamp)
{
  const int64_t old_row_count = series->row_count, row_count = old_row_count + new_row_count;

  PetscFunctionBegin;
  raw->cell_count += new_row_count * series->slot_count;
  MfpCheck(
      raw->cell_count <= MFP_BASE_CELL_COUNT + MFP_MAX_CELLS_PER_VALUE * raw->read_value_count,
      PETSC_COMM_SELF,
      "%s: the table of times by %d channels has over %d empty cells for each value, which is the limit; "
      "choose fewer with data.channels, or a coarser step with data.resample",
      MfpNamesGet(&raw->files, series->file_index), raw->slot_count, MFP_MAX_CELLS_PER_VALUE);
  if (row_count > series->row_capacity)
    PetscCall(MfpRawSeriesReserveRows(
        raw, series, PetscMax(row_count, series->row_capacity + series->row_capacity / 2 + 4)));
  if (series->utc_offsets || timestamp.utc_offset) {
    const int64_t initialized_count = series->utc_offsets ? old_row_count : 0;
    PetscCall(MfpGrowArray(series->pool, row_count, &series->utc_offsets));
    for (int64_t row = initialized_count; row < row_count; row++)
      series->utc_offsets[row] = row < old_row_count ? 0 : timestamp.utc_offset;
  }
  if (new_row_count > 1) {
    MfpPopulatePages(series->instants + old_row_count, series->instants + row_count);
    MfpPopulatePages(series->values + old_row_count * series->slot_count,
                     series->values + row_count * series->slot_count);
  }
  for (int64_t row = old_row_count; row < row_count; row++) series->instants[row] = timestamp.instant;
  for (int64_t k = old_row_count * series->slot_count; k < row_count * series->slot_count; k++)
    series->values[k] = NAN;
  series->row_count = row_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRawSeriesPadRows(MfpRawData *raw, MfpRawSeries *series, int64_t row_count)
{
  const int64_t old_row_count = series->row_count;

  PetscFunctionBegin;
  if (row_count <= old_row_count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpRawSeriesAppendRows(raw, series, row_count - old_row_count, (MfpTimestamp){0}));
  for (int64_t row = old_row_count; row < row_count; row++)
    series->instants[row] = MfpTimestampParserConvertRowIndex(&raw->time_parser, row);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRawSeriesDetachArrays(MfpRawData *raw, MfpRawSeries *series, MfpRawSeries *old)
{
  PetscFunctionBegin;
  *old = *series;
  raw->cell_count -= old->row_count * old->slot_count;
  *series = (MfpRawSeries){.id = old->id,
                           .name = old->name,
                           .file_index = old->file_index,
                           .slot_count = raw->slot_count,
                           .test_start = old->test_start};
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRawDataUpdateProgress(MfpRawData *raw, const char *unit, int64_t index)
{
  if (raw->progress.unit != unit) raw->progress.unit = unit, raw->progress.update_stride = 0;
  return MfpProgressUpdate(&raw->progress, index);
}

PetscErrorCode MfpRawDataAddNote(MfpRawData *raw, const char *format, ...)
{
  char line[2048] = "further notes are left out";
  va_list arguments;
  int index;

  va_start(arguments, format);
  if (raw->notes.count < MAX_NOTE_COUNT) vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  return MfpNamesAdd(&raw->notes, line, &index);
}

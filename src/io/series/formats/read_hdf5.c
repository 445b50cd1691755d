// Reads HDF5 and netCDF-4: one dataset, or those of a group. Datasets beside them may give the times and the
// channels' names, as they do in results.h5 and in the fixed format of pandas.
#include "io/series/formats/readers.h"

#include "io/series/formats/columns.h"
#include "io/series/formats/hdf5_selection.h"
#include "io/series/formats/hdf5_times.h"
#include "io/table/vocabulary.h"
#include "io/text/number.h"
#include "io/text/paths.h"
#include "mfp/table.h"

#include <string.h>

typedef struct {
  MfpRawData *raw;
  MfpHdf5Input file;
  MfpHdf5Selection selection;
  MfpMissingMarkers markers;
  int64_t first_series; // in raw->series
  double *buffer;
} Hdf5Reader;

// Finds the array with the names of the channels along an axis of `values`.
static PetscErrorCode FindChannelNames(Hdf5Reader *reader, const MfpHdf5Values *values, MfpList *names)
{
  const char *name = MfpPathGetFileName(values->array->name),
             *candidates[] = {"channels", "columns", "names"};

  PetscFunctionBegin;
  if (!strcmp(name, "controls")) candidates[0] = candidates[1] = candidates[2] = "control_names";
  if (MfpNameMatches("block*_values", name))
    PetscCall(MfpFormatString(reader->file.pool, &candidates[0], "%.*sitems",
                              (int)(strlen(name) - strlen("values")), name));
  for (int k = 0; k < 3 && !names->count; k++) {
    const MfpHdf5Array *labels = MfpHdf5SelectionFind(&reader->selection, candidates[k]);
    if (labels && labels->is_text && labels->size == values->channel_count)
      PetscCall(MfpHdf5ArrayReadStrings(&reader->file, labels, names));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Sets `columns` [channel_count] to indices into raw->columns.
static PetscErrorCode RegisterChannels(Hdf5Reader *reader, const MfpHdf5Values *values, int **columns)
{
  const char *array_name = MfpPathGetFileName(values->array->name), *name = array_name;
  MfpList names = {0};

  PetscFunctionBegin;
  MfpCheck(
      values->channel_count <= MFP_MAX_COLUMNS, PETSC_COMM_SELF,
      "%s: %s has more channels than the limit of %d; if its last axis is the time, set data.layout = across",
      reader->file.path, values->array->name, MFP_MAX_COLUMNS);
  if (values->channel_axis >= 0) PetscCall(FindChannelNames(reader, values, &names));
  PetscCall(MfpAllocate(reader->file.pool, values->channel_count, columns));
  const MfpHdf5Array *time = reader->selection.time;
  const bool may_hold_time = names.count && !reader->raw->settings->time.count &&
                             (!time || !strcmp(time->attributes.kind, "integer"));
  for (int k = 0; k < values->channel_count; k++) {
    if (names.count) name = names.items[k];
    else if (values->channel_axis >= 0)
      PetscCall(MfpFormatString(reader->file.pool, &name, "%s_%d", array_name, k));
    MfpCheck(!may_hold_time ||
                 (MfpNameGetTimeConfidence(name) < 2 && MfpNameGetTimePart(name) != MFP_PART_YEAR),
             PETSC_COMM_SELF,
             "%s: column %s of %s may be the time; make it the frame's index or a dataset of its own, or set "
             "data.time = row",
             reader->file.path, name, values->array->name);
    if (values->array->rank == 1 && !reader->selection.single)
      PetscCall(MfpColumnsFindOrAdd(reader->raw, name, true, *columns + k));
    else PetscCall(MfpColumnsDeclare(reader->raw, name, *columns + k));
  }
  if (values->array->rank > 1)
    PetscCall(MfpRawDataAddNote(
        reader->raw, "%s is read as %" PRId64 " series of %" PRId64 " times and %" PRId64 " channel%s",
        values->array->name, values->series_count, values->time_count, values->channel_count,
        values->channel_count == 1 ? "" : "s"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads the netCDF coordinates along `axis` as text, or leaves `labels` empty if there are none.
static PetscErrorCode ReadAxisLabels(Hdf5Reader *reader, const MfpHdf5Array *values, int axis,
                                     MfpList *labels)
{
  const hobj_ref_t dimension = reader->file.is_netcdf ? values->attributes.dimensions[axis] : 0;
  const MfpHdf5Array *found = nullptr;
  double *numbers;

  PetscFunctionBegin;
  for (const MfpHdf5Array *array = reader->file.arrays;
       dimension && array < reader->file.arrays + reader->file.array_count; array++)
    if (array->rank == 1 && array->size == values->shape[axis] && array->size < INT_MAX &&
        !array->attributes.is_placeholder &&
        (array->reference == dimension
             ? !found
             : array->attributes.dimensions[0] == dimension && *array->attributes.role))
      found = array;
  if (!found) PetscFunctionReturn(PETSC_SUCCESS);
  if (found->is_text) PetscFunctionReturn(MfpHdf5ArrayReadStrings(&reader->file, found, labels));
  PetscCall(MfpAllocate(reader->file.pool, found->size, &numbers));
  PetscCall(MfpAllocate(reader->file.pool, labels->count = (int)found->size, &labels->items));
  PetscCall(MfpHdf5ArrayReadValues(&reader->file, found, (MfpRange){0, found->size}, numbers));
  for (int k = 0; k < labels->count; k++)
    PetscCall(MfpFormatString(reader->file.pool, &labels->items[k], "%.*g",
                              found->is_single_precision ? 7 : 15, numbers[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Sets the stride of each axis in the series index, which is 0 for the time and channel axes.
static void GetSeriesStrides(const MfpHdf5Values *values, int64_t strides[static MFP_HDF5_MAX_RANK])
{
  int64_t stride = 1;
  for (int axis = values->array->rank - 1; axis >= 0; axis--) {
    strides[axis] = axis == values->time_axis || axis == values->channel_axis ? 0 : stride;
    if (strides[axis]) stride *= values->array->shape[axis];
  }
}

// Appends every series, with all of its values missing.
static PetscErrorCode AddSeries(Hdf5Reader *reader)
{
  MfpRawData *raw = reader->raw;
  const MfpHdf5Values *values = reader->selection.values;
  const MfpHdf5Array *time = reader->selection.time;
  MfpList labels[MFP_HDF5_MAX_RANK] = {0};
  int64_t strides[MFP_HDF5_MAX_RANK] = {0};
  MfpText id = {.pool = reader->file.pool};
  MfpTimestamp *timestamps;
  char buffer[32];

  PetscFunctionBegin;
  PetscCall(MfpAllocate(reader->file.pool, values->time_count, &timestamps));
  if (time) PetscCall(MfpRawDataAddNote(raw, "the time is read from %s", time->name));
  if (time)
    PetscCall(
        MfpHdf5ArrayReadTimes(&reader->file, time, raw->settings->time_unit, &raw->time_parser, timestamps));
  else PetscCall(MfpRawDataUseRowIndexAxis(raw));
  for (int64_t row = 0; !time && row < values->time_count; row++)
    timestamps[row].instant = MfpTimestampParserConvertRowIndex(&raw->time_parser, row);
  GetSeriesStrides(values, strides);
  for (int axis = 0; axis < values->array->rank; axis++)
    if (strides[axis]) PetscCall(ReadAxisLabels(reader, values->array, axis, &labels[axis]));
  reader->first_series = raw->series_count;
  for (int64_t s = 0; s < values->series_count; s++) {
    id.length = 0;
    for (int axis = 0; axis < values->array->rank; axis++) {
      if (!strides[axis]) continue;
      const int64_t index = s / strides[axis] % values->array->shape[axis];
      PetscCall(MfpTextAppend(&id, "%s%s", id.length ? "/" : "",
                              labels[axis].count ? labels[axis].items[index]
                                                 : MfpNumberFormat((double)index, buffer)));
    }
    PetscCall(MfpRawDataAddSeries(raw, id.length ? id.text : nullptr, false));
    MfpRawSeries *series = &raw->series[raw->series_count - 1];
    PetscCall(MfpRawSeriesReserveRows(raw, series, values->time_count));
    for (int64_t row = 0; row < values->time_count; row++)
      PetscCall(MfpRawSeriesAppendRows(raw, series, 1, timestamps[row]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Copies the elements in reader->buffer, whose first indices are `rows`, to their series.
static PetscErrorCode ScatterSlab(Hdf5Reader *reader, const MfpHdf5Values *values, const int *columns,
                                  MfpRange rows)
{
  const MfpHdf5Array *array = values->array;
  int64_t index[MFP_HDF5_MAX_RANK] = {rows.first}, strides[MFP_HDF5_MAX_RANK];

  PetscFunctionBegin;
  GetSeriesStrides(values, strides);
  for (const double *value = reader->buffer; index[0] < rows.first + rows.count; value++) {
    MfpColumn *column =
        &reader->raw->columns[columns[values->channel_axis < 0 ? 0 : index[values->channel_axis]]];
    if (column->slot >= 0 && !isnan(*value) &&
        !MfpMissingMarkersContain(&reader->markers, isinf(*value) ? "inf" : "", *value)) {
      MfpRawSeries *series = &reader->raw->series[reader->first_series];
      for (int axis = 0; axis < array->rank; axis++) series += index[axis] * strides[axis];
      MfpCheck(isfinite(*value), PETSC_COMM_SELF,
               "%s: %s has an infinite value at time %" PRId64
               "; add inf to data.missing if it marks a missing value",
               reader->file.path, array->name, index[values->time_axis]);
      MfpColumnCountNumber(column, *value);
      series->values[index[values->time_axis] * series->slot_count + column->slot] = *value;
    }
    for (int axis = array->rank - 1; ++index[axis] == array->shape[axis] && axis > 0; axis--) index[axis] = 0;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads slabs of whole chunks, so that each chunk is decompressed once.
static PetscErrorCode ReadValues(Hdf5Reader *reader, const MfpHdf5Values *values, const int *columns,
                                 MfpProgress *progress, int64_t *completed_count)
{
  constexpr int64_t min_slab_size = 1 << 20;
  const MfpHdf5Array *array = values->array;
  const int64_t row_size = array->size / array->shape[0],
                chunk_length = PetscMin(array->chunk_length, array->shape[0]);
  const int64_t slab_length = (min_slab_size / (row_size * chunk_length) + 1) * chunk_length;

  PetscFunctionBegin;
  for (int64_t first = 0; first < array->shape[0]; first += slab_length) {
    const MfpRange rows = {first, PetscMin(slab_length, array->shape[0] - first)};
    PetscCall(MfpGrowArray(reader->file.pool, rows.count * row_size, &reader->buffer));
    PetscCall(MfpHdf5ArrayReadValues(&reader->file, array, rows, reader->buffer));
    PetscCall(ScatterSlab(reader, values, columns, rows));
    PetscCall(MfpProgressUpdate(progress, *completed_count += rows.count * row_size));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadColumn(MfpHdf5Input *file, const MfpHdf5Array *array, MfpInputColumn *column)
{
  PetscFunctionBegin;
  *column = (MfpInputColumn){.name = MfpPathGetFileName(array->name)};
  if (array->is_text) {
    MfpList texts;
    int32_t *codes;
    PetscCall(MfpHdf5ArrayReadStrings(file, array, &texts));
    PetscCall(MfpAllocate(file->pool, texts.count, &codes));
    for (int k = 0; k < texts.count; k++) codes[k] = k;
    column->type = MFP_COLUMN_TEXT, column->values = codes, column->string_count = texts.count,
    column->strings = texts.items;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(MfpHdf5ArrayCheckSize(file, array));
  if (MfpHdf5ArrayHoldsTicks(array)) {
    MfpTicks ticks;
    PetscCall(MfpHdf5ArrayReadTicks(file, array, &ticks));
    column->type = ticks.is_duration ? MFP_COLUMN_DURATION : MFP_COLUMN_TIMESTAMP;
    column->values = ticks.values, column->ticks_per_second = ticks.per_second,
    column->utc_offsets = ticks.utc_offsets;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  double *numbers;
  PetscCall(MfpAllocate(file->pool, array->size, &numbers));
  PetscCall(MfpHdf5ArrayReadValues(file, array, (MfpRange){0, array->size}, numbers));
  column->values = numbers;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads a group of vectors as a table, in which any column may be the time or an id.
static PetscErrorCode ReadAsTable(Hdf5Reader *reader)
{
  const MfpHdf5Selection *selection = &reader->selection;
  MfpInputTable table = {.name = reader->file.path, .row_count = selection->values->time_count};
  MfpInputColumn *columns;
  MfpFrame frame;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(reader->file.pool, reader->file.array_count, &columns));
  for (const MfpHdf5Array *array = reader->file.arrays;
       array < reader->file.arrays + reader->file.array_count; array++)
    if (array->rank == 1 && array->size == table.row_count && !array->attributes.is_placeholder &&
        (size_t)(MfpPathGetFileName(array->name) - array->name) == strlen(selection->group) &&
        !strncmp(array->name, selection->group, strlen(selection->group)))
      PetscCall(ReadColumn(&reader->file, array, &columns[table.column_count++]));
  table.columns = columns;
  PetscCall(MfpFrameCreateFromInput(reader->file.pool, reader->raw->pool, &table,
                                    reader->raw->settings->missing, &frame));
  PetscCall(MfpReadFrame(reader->raw, &frame));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// pandas pickles columns of text, which may be ids or times.
static PetscErrorCode CheckPickledBlocks(const Hdf5Reader *reader)
{
  const MfpHdf5Selection *selection = &reader->selection;
  char name[32];

  PetscFunctionBegin;
  for (int k = 0;
       !selection->single && !reader->raw->settings->channels.count && !reader->raw->saved_names.count; k++) {
    snprintf(name, sizeof name, "block%d_items", k);
    if (!MfpHdf5SelectionFind(selection, name)) break;
    snprintf(name, sizeof name, "block%d_values", k);
    MfpCheck(
        MfpHdf5SelectionFind(selection, name), PETSC_COMM_SELF,
        "%s: %s%s is not numeric, and may hold ids or times; save the frame as CSV, or name the columns to "
        "forecast in data.channels to ignore it",
        reader->file.path, selection->group, name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadFile(Hdf5Reader *reader, MfpPool pool, const char *path)
{
  MfpRawData *raw = reader->raw;
  const MfpHdf5Selection *selection = &reader->selection;
  const bool has_table_keys =
      raw->settings->series.count || raw->settings->long_columns.count || raw->settings->time.count > 1;
  int64_t total_count = 0, completed_count = 0;
  int **columns;

  PetscFunctionBegin;
  PetscCall(MfpMissingMarkersCreate(pool, raw->settings->missing, &reader->markers));
  PetscCall(MfpHdf5InputOpen(pool, path, &reader->file));
  PetscCall(MfpHdf5Select(raw, &reader->file, &reader->selection));
  PetscCall(CheckPickledBlocks(reader));
  bool is_table = !selection->single;
  for (int k = 0; k < selection->value_count; k++) is_table &= selection->values[k].array->rank == 1;
  if (is_table && (has_table_keys || !selection->time)) PetscFunctionReturn(ReadAsTable(reader));
  MfpCheck(
      !has_table_keys || raw->saved_names.count, PETSC_COMM_SELF,
      "%s: data.series, data.long and several columns in data.time need a group of one-dimensional datasets",
      path);

  PetscCall(MfpAllocate(pool, selection->value_count, &columns));
  for (int k = 0; k < selection->value_count; k++) {
    PetscCall(MfpHdf5ArrayCheckSize(&reader->file, selection->values[k].array));
    PetscCall(RegisterChannels(reader, &selection->values[k], &columns[k]));
    total_count += selection->values[k].array->size;
  }
  raw->read_value_count += total_count;
  PetscCall(AddSeries(reader));
  MfpProgress progress = MfpProgressBegin(PETSC_COMM_SELF, "HDF5 value", 0, total_count);
  for (int k = 0; k < selection->value_count; k++)
    PetscCall(ReadValues(reader, &selection->values[k], columns[k], &progress, &completed_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadHdf5(MfpRawData *raw, const char *path)
{
  Hdf5Reader reader = {.raw = raw};
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpRawDataBeginFile(raw, path));
  PetscCall(MfpPoolCreate(nullptr, &pool));
  const PetscErrorCode error_code = ReadFile(&reader, pool, path);
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(error_code);
}

// Reads a frame whose rows are times: wide, with a column for each channel, or long, with a name and a value.
#include "io/series/formats/readers.h"

#include "io/pages.h"
#include "io/series/formats/cells.h"
#include "io/series/formats/columns.h"
#include "io/series/formats/frame_reader.h"
#include "io/text/number.h"

enum { MAX_FOOTER_ROW_COUNT = 30, MAX_CANDIDATE_ID_COUNT = 8 };

typedef struct {
  MfpFrameReader base;
  int name_column, value_column; // of a long table; otherwise -1
  int *column_indices;           // [column_count] into raw->columns; -1 if the cells are not stored
  MfpCellConverter converter;

  double *instants;         // [row_count]; NaN for a row that is skipped
  int *utc_offsets;         // [row_count], or nullptr if all are 0
  int64_t *row_counts;      // [series count] the rows that are not skipped
  const char *footer_error; // describes the first row without a time
  int footer_row_count;
} TableReader;

static PetscErrorCode ReserveKeyColumns(TableReader *reader)
{
  MfpFrameReader *base = &reader->base;
  const MfpFrame *frame = base->frame;
  const MfpList ids = base->raw->settings->series, pair = base->raw->settings->long_columns;

  PetscFunctionBegin;
  for (int n = 0, unused; n < ids.count; n++) {
    const int previous_count = base->id_count;
    for (int k = 0; k < frame->column_count; k++)
      if (!base->is_reserved[k] && MfpNameMatches(ids.items[n], frame->columns[k].name))
        base->is_reserved[base->id_columns[base->id_count++] = k] = true;
    // New data for a saved model may be one series, with no id.
    if (base->id_count == previous_count && !base->raw->saved_names.count)
      PetscCall(MfpFrameRequireColumn(frame, "data.series", ids.items[n], &unused));
  }
  if (!pair.count) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(pair.count == 2, PETSC_COMM_SELF,
           "data.long takes two columns: that of the names, and that of the values");
  PetscCall(MfpFrameRequireColumn(frame, "data.long", pair.items[0], &reader->name_column));
  PetscCall(MfpFrameRequireColumn(frame, "data.long", pair.items[1], &reader->value_column));
  base->is_reserved[reader->name_column] = base->is_reserved[reader->value_column] = true;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode NumberSeries(MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  MfpText id = {.pool = frame->pool};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(frame->pool, frame->row_count, &reader->row_ids));
  for (int64_t row = 0; row < frame->row_count; row++) {
    const double *cells = MfpFrameGetRow(frame, row);
    PetscCall(MfpRawDataUpdateRowProgress(reader->raw, "id of row", row));
    bool is_repeated = row > 0;
    for (const int *k = reader->id_columns; k < reader->id_columns + reader->id_count && is_repeated; k++)
      is_repeated = MfpCellsAreIdentical(cells[*k], cells[*k - frame->column_count]);
    int *index = &reader->row_ids[row];
    *index = is_repeated ? index[-1] : -1;
    if (is_repeated) continue;
    PetscCall(MfpFrameJoinId(frame, row, reader->id_count, reader->id_columns, true, &id));
    // Rows in time order visit the series in turn.
    const int next = row > 0 ? index[-1] + 1 : 0;
    if (next < reader->ids.count && !strcmp(id.text, MfpNamesGet(&reader->ids, next))) *index = next;
    else if (id.length) PetscCall(MfpNamesAdd(&reader->ids, id.text, index));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsIdColumn(const MfpFrameReader *reader, int column)
{
  for (int k = 0; k < reader->id_count; k++)
    if (reader->id_columns[k] == column) return true;
  return false;
}

static PetscErrorCode RegisterChannels(TableReader *reader)
{
  const MfpFrameReader *base = &reader->base;
  MfpRawData *raw = base->raw;

  PetscFunctionBegin;
  for (int k = 0, candidate_id_count = 0; k < base->frame->column_count; k++) {
    const MfpTableColumn *info = &base->frame->columns[k];
    const bool is_static_id =
        IsIdColumn(base, k) && MfpListMatchesName(raw->settings->static_columns, info->name);
    reader->column_indices[k] = -1;
    if ((base->is_reserved[k] && !is_static_id) ||
        (info->is_unnamed && info->kind == MFP_CELL_MISSING && base->frame->has_header))
      continue;
    PetscCall(MfpColumnsFindOrAdd(raw, info->name, true, &reader->column_indices[k]));
    MfpColumn *column = &raw->columns[reader->column_indices[k]];
    const char *reason = info->is_nominal           ? "a class label"
                         : reader->name_column >= 0 ? "not in data.long"
                         : base->is_time[k]         ? "a time"
                                                    : nullptr;
    if (reason && !column->is_selected) column->role = MFP_ROLE_NONE, column->exclusion_reason = reason;
    column->may_be_time |= base->is_time[k];
    column->is_categorical |= is_static_id && !raw->saved_names.count;
    const bool may_be_id = info->kind == MFP_CELL_TEXT || MfpNameIsId(info->name);
    if (column->slot < 0 && may_be_id && candidate_id_count++ < MAX_CANDIDATE_ID_COUNT)
      MfpColumnAssignSlot(raw, column);
    if (column->slot < 0) reader->column_indices[k] = -1;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns true if the row has no number, and either has words where numbers belong or is too short.
static bool IsTextRow(const MfpFrame *frame, int64_t row)
{
  bool has_words = row >= frame->first_short_row.row;
  for (int k = 0; k < frame->column_count; k++) {
    const double cell = MfpFrameGetRow(frame, row)[k];
    if (frame->columns[k].kind != MFP_CELL_NUMBER) continue;
    if (!isnan(cell) || !isnan(MfpFrameGetNumber(frame, row, k))) return false;
    has_words |= MfpCellGetTextIndex(cell) >= 0 && !frame->columns[k].is_verbatim;
  }
  return frame->column_count > 1 && has_words;
}

// Totals and remarks may end a table. Anywhere else, a row without a time is an error.
static PetscErrorCode SkipFooterRow(TableReader *reader, int64_t row, const char *text)
{
  const MfpFrame *frame = reader->base.frame;
  const MfpLocation location = MfpFrameGetLocation(frame, row);
  const bool is_malformed_time =
      MfpIsDigit(*text) && row < PetscMin(frame->first_short_row.row, frame->first_long_row.row);
  const char *format = reader->base.raw->settings->time_format;

  PetscFunctionBegin;
  if (!reader->footer_error && *text)
    PetscCall(MfpFormatString(frame->pool, &reader->footer_error, "%s:%" PRId64 ": \"%.100s\" is %s%s",
                              frame->path, location.line, text,
                              reader->base.time.source == MFP_TIME_FROM_ROWS ? "not a row of data"
                              : format ? "not a time in data.time_format = "
                                       : "not a time (data.time names the time column, or `row` counts the "
                                         "rows; data.time_format gives its format)",
                              format ? format : ""));
  else if (!reader->footer_error)
    PetscCall(MfpFormatString(frame->pool, &reader->footer_error, "%s:%" PRId64 ": the row has no time",
                              frame->path, location.line));
  MfpCheck(++reader->footer_row_count <= MAX_FOOTER_ROW_COUNT && !is_malformed_time, PETSC_COMM_SELF, "%s",
           reader->footer_error);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Sets the instant of a row that is not empty, unless it belongs to a footer.
static PetscErrorCode ReadRowTime(TableReader *reader, int64_t row, int64_t *empty_count)
{
  MfpFrameReader *base = &reader->base;
  const MfpFrame *frame = base->frame;
  const bool counts_rows = base->time.source == MFP_TIME_FROM_ROWS;
  const int series = MfpFrameReaderGetSeries(base, row);
  MfpTimestamp timestamp = {0};
  const char *invalid_text = nullptr;
  char buffer[32];

  PetscFunctionBegin;
  if (!counts_rows) PetscCall(MfpTimeColumnsRead(base, row, &timestamp, &invalid_text));
  else if (IsTextRow(frame, row)) invalid_text = MfpFrameGetText(frame, row, 0, buffer);
  if (invalid_text) PetscFunctionReturn(SkipFooterRow(reader, row, invalid_text));
  MfpCheck(!reader->footer_error, PETSC_COMM_SELF, "%s", reader->footer_error);
  if (row == frame->first_short_row.row || row == frame->first_long_row.row || series < 0) {
    const MfpLocation location = MfpFrameGetLocation(frame, row);
    PetscCall(MfpFrameCheckCellCount(frame, &frame->first_short_row, row));
    PetscCall(MfpFrameCheckCellCount(frame, &frame->first_long_row, row));
    MfpCheckAt(false, &location, "the row has no %s", frame->columns[base->id_columns[0]].name);
  }
  if (counts_rows)
    timestamp.instant =
        MfpTimestampParserConvertRowIndex(&base->raw->time_parser, reader->row_counts[series]);
  if (timestamp.utc_offset && !reader->utc_offsets)
    PetscCall(MfpAllocate(frame->pool, frame->row_count, &reader->utc_offsets));
  if (timestamp.utc_offset) reader->utc_offsets[row] = timestamp.utc_offset;
  reader->instants[row] = timestamp.instant;
  reader->row_counts[series]++;
  *empty_count = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadTimes(TableReader *reader)
{
  MfpRawData *raw = reader->base.raw;
  MfpFrame *frame = reader->base.frame;
  // Without times or ids, a row of empty cells is a time at which nothing was observed.
  const bool keeps_empty_rows = reader->base.time.source == MFP_TIME_FROM_ROWS && !reader->base.id_count;
  // Among these rows, one that starts with a number needs no further check.
  const int64_t plain_row_count = keeps_empty_rows && frame->columns[0].kind == MFP_CELL_NUMBER
                                      ? PetscMin(frame->first_short_row.row, frame->first_long_row.row)
                                      : 0;
  int64_t empty_count = 0,
          end = 0; // the kept empty rows since the last row of data; the end of the kept rows

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(frame->cell_pool, frame->row_count, &reader->instants));
  MfpPopulatePages(reader->instants, reader->instants + frame->row_count);
  PetscCall(MfpAllocate(frame->pool, reader->base.ids.count + 1, &reader->row_counts));
  for (int64_t row = 0; row < frame->row_count && !raw->time_parser.needs_reread; row++) {
    PetscCall(MfpRawDataUpdateRowProgress(raw, "time of row", row));
    reader->instants[row] = NAN;
    MfpPrefetchAhead(MfpFrameGetRow(frame, row), 4096);
    if (row < plain_row_count && !reader->footer_error && !isnan(*MfpFrameGetRow(frame, row)))
      reader->instants[row] = MfpTimestampParserConvertRowIndex(&raw->time_parser, reader->row_counts[0]++),
      empty_count = 0;
    else if (!MfpFrameRowIsEmpty(frame, row)) PetscCall(ReadRowTime(reader, row, &empty_count));
    else if (keeps_empty_rows && !reader->footer_error && row != frame->first_short_row.row)
      reader->instants[row] = MfpTimestampParserConvertRowIndex(&raw->time_parser, reader->row_counts[0]++),
      empty_count++;
    else if (!reader->footer_error) PetscCall(MfpFrameCheckCellCount(frame, &frame->first_short_row, row));
    if (!isnan(reader->instants[row])) end = row + 1;
  }
  if (reader->footer_error) {
    end -= empty_count, reader->row_counts[0] -= empty_count;
    MfpCheck(end > 0, PETSC_COMM_SELF, "%s", reader->footer_error);
    PetscCall(MfpRawDataAddNote(raw, "%s; this ends the table, and %d row%s skipped", reader->footer_error,
                                reader->footer_row_count, reader->footer_row_count == 1 ? " is" : "s are"));
  }
  frame->row_count = end;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Appends a row, whose values are missing, at the time of the frame's `row`.
static PetscErrorCode AppendRow(const TableReader *reader, int64_t row, MfpRawSeries *series)
{
  return MfpRawSeriesAppendRows(
      reader->base.raw, series, 1,
      (MfpTimestamp){reader->instants[row], reader->utc_offsets ? reader->utc_offsets[row] : 0});
}

static PetscErrorCode AppendWideRow(const TableReader *reader, int64_t row, MfpRawSeries *series)
{
  const double *cells = MfpFrameGetRow(reader->base.frame, row);

  PetscFunctionBegin;
  PetscCall(AppendRow(reader, row, series));
  double *values = series->values + (series->row_count - 1) * series->slot_count;
  for (int k = 0; k < reader->base.frame->column_count; k++)
    if (reader->column_indices[k] >= 0)
      values[reader->base.raw->columns[reader->column_indices[k]].slot] = cells[k];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AppendValue(const TableReader *reader, int64_t row, int index, int slot,
                                  MfpRawSeries *series)
{
  PetscFunctionBegin;
  PetscCall(AppendRow(reader, row, series));
  series->slots[series->row_count - 1] = slot;
  series->values[series->row_count - 1] = MfpFrameGetRow(reader->base.frame, row)[index];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AppendLongRow(TableReader *reader, int64_t row, MfpRawSeries *series)
{
  MfpRawData *raw = reader->base.raw;
  const MfpFrame *frame = reader->base.frame;
  MfpNameBuffer name_buffer;
  char buffer[32];
  const char *name =
      MfpNameNormalize(MfpFrameGetText(frame, row, reader->name_column, buffer), false, &name_buffer);
  int index;

  PetscFunctionBegin;
  if (*name) PetscCall(MfpColumnsFindOrAdd(raw, name, false, &index));
  else
    PetscCall(
        MfpRawDataAddNote(raw, "rows with no %s are skipped", frame->columns[reader->name_column].name));
  if (*name && raw->columns[index].slot >= 0) {
    PetscCall(MfpCellConvert(&reader->converter, row, reader->value_column, &raw->columns[index]));
    PetscCall(AppendValue(reader, row, reader->value_column, raw->columns[index].slot, series));
  }
  for (int k = 0; k < frame->column_count; k++)
    if (reader->column_indices[k] >= 0)
      PetscCall(AppendValue(reader, row, k, raw->columns[reader->column_indices[k]].slot, series));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Makes the frame's cells the values of its only series, if its stored columns are the slots in their order.
static bool AdoptCells(TableReader *reader, MfpRawSeries *series)
{
  MfpRawData *raw = reader->base.raw;
  MfpFrame *frame = reader->base.frame;
  int slot_count = 0;
  for (int k = 0; k < frame->column_count; k++)
    if (reader->column_indices[k] >= 0 && raw->columns[reader->column_indices[k]].slot != slot_count++)
      return false;
  if (series->is_long || reader->utc_offsets || slot_count != series->slot_count) return false;
  double *value = frame->cells;
  for (int64_t row = 0; slot_count < frame->column_count && row < frame->row_count; row++)
    for (int k = 0; k < frame->column_count; k++)
      if (reader->column_indices[k] >= 0) *value++ = MfpFrameGetRow(frame, row)[k];
  MfpDiscardPages(frame->cells + frame->row_count * slot_count, MfpFrameGetRow(frame, frame->row_count));
  series->pool = frame->cell_pool, frame->cell_pool = nullptr;
  series->values = frame->cells, series->instants = reader->instants;
  series->row_count = series->row_capacity = frame->row_count;
  raw->cell_count += frame->row_count * slot_count;
  return true;
}

static PetscErrorCode CopyRows(TableReader *reader)
{
  constexpr int64_t discard_cell_count = 1 << 20;
  const MfpFrameReader *base = &reader->base;
  MfpRawData *raw = base->raw;
  const MfpFrame *frame = base->frame;
  int64_t *series_indices, discarded_row = 0;

  PetscFunctionBegin;
  raw->read_value_count += frame->row_count * frame->column_count;
  PetscCall(MfpAllocate(frame->pool, base->ids.count + 1, &series_indices));
  for (int k = 0; k < (base->id_count ? base->ids.count : 1); k++) {
    if (!reader->row_counts[k]) continue;
    series_indices[k] = raw->series_count;
    PetscCall(MfpRawDataAddSeries(raw, base->id_count ? MfpNamesGet(&base->ids, k) : nullptr,
                                  reader->name_column >= 0));
    MfpRawSeries *series = &raw->series[series_indices[k]];
    if (reader->row_counts[k] == frame->row_count && AdoptCells(reader, series))
      PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(MfpRawSeriesReserveRows(raw, series, reader->row_counts[k]));
  }
  for (int64_t row = 0; row < frame->row_count; row++) {
    PetscCall(MfpRawDataUpdateRowProgress(raw, "copied row", row));
    if (isnan(reader->instants[row])) continue;
    MfpRawSeries *series = &raw->series[series_indices[MfpFrameReaderGetSeries(base, row)]];
    PetscCall(series->is_long ? AppendLongRow(reader, row, series) : AppendWideRow(reader, row, series));
    if ((row - discarded_row) * frame->column_count < discard_cell_count) continue;
    MfpDiscardPages(MfpFrameGetRow(frame, discarded_row), MfpFrameGetRow(frame, row));
    discarded_row = row;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Times of day without a date would be sorted into the wrong order if they pass midnight.
static PetscErrorCode CheckNotPastMidnight(const MfpRawData *raw, const MfpRawSeries *series,
                                           const char *path)
{
  int64_t counts[2] = {0}, jump_counts[2] = {0}; // forward, backward

  PetscFunctionBegin;
  if (raw->time_parser.axis.kind != MFP_AXIS_ELAPSED || raw->time_parser.axis.unit > 0)
    PetscFunctionReturn(PETSC_SUCCESS);
  for (int64_t row = 1; row < series->row_count; row++) {
    const double step = series->instants[row] - series->instants[row - 1];
    if (series->instants[row] > MFP_DAY) PetscFunctionReturn(PETSC_SUCCESS);
    counts[step < 0] += step != 0, jump_counts[step < 0] += fabs(step) >= MFP_DAY / 2.0;
  }
  const int minority = counts[1] <= counts[0];
  MfpCheck(!jump_counts[minority] || jump_counts[minority] < counts[minority] ||
               counts[!minority] < 2 * counts[minority] || series->is_long,
           PETSC_COMM_SELF,
           "%s: the time of day passes midnight without a date; name a date column in data.time too, or set "
           "data.time = row",
           path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Without times, no repeated time reveals that a table holds several series. An id that repeats does.
static PetscErrorCode CheckUnusedIds(const MfpFrameReader *reader)
{
  const MfpFrame *frame = reader->frame;
  char buffer[32];

  PetscFunctionBegin;
  if (reader->time.source != MFP_TIME_FROM_ROWS || reader->raw->settings->series.count)
    PetscFunctionReturn(PETSC_SUCCESS);
  for (int k = 0, index; k < frame->column_count; k++) {
    const char *name = frame->columns[k].name;
    MfpNames ids = {.pool = frame->pool};
    int64_t count = 0, block_count = 0;
    if (!(MfpNameIsId(name) || (frame->columns[k].kind == MFP_CELL_TEXT && !MfpNameIsClass(name))) ||
        frame->columns[k].is_nominal || MfpColumnsIsListed(reader->raw, name))
      continue;
    for (int64_t row = 0, previous_index = -1; row < frame->row_count; row++) {
      const char *id = MfpFrameGetText(frame, row, k, buffer);
      if (!*id || IsTextRow(frame, row)) continue;
      PetscCall(MfpNamesAdd(&ids, id, &index));
      count++, block_count += index != previous_index, previous_index = index;
    }
    // Any text may be an id if each value has one block of rows.
    const bool is_id = MfpNameIsId(name) ||
                       (block_count == ids.count && count == frame->row_count && count >= 8 * block_count);
    MfpCheck(!is_id || ids.count < 2 || 2 * ids.count > count, PETSC_COMM_SELF,
             "%s: column %s may tell %d series apart; set data.series = %s, or add it to data.exclude to "
             "read the rows as one series",
             frame->path, name, ids.count, name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadRows(MfpRawData *raw, MfpFrame *frame)
{
  TableReader reader = {
      .base = {.raw = raw, .frame = frame, .ids = {frame->pool}}, .name_column = -1, .value_column = -1};
  const int64_t first_series = raw->series_count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(frame->pool, frame->column_count, &reader.base.is_reserved));
  PetscCall(MfpAllocate(frame->pool, frame->column_count, &reader.base.is_time));
  PetscCall(MfpAllocate(frame->pool, frame->column_count, &reader.base.id_columns));
  PetscCall(MfpAllocate(frame->pool, frame->column_count, &reader.column_indices));
  PetscCall(ReserveKeyColumns(&reader));
  if (reader.base.id_count) PetscCall(NumberSeries(&reader.base));
  PetscCall(MfpTimeColumnsFind(&reader.base));
  MfpCheck(reader.name_column < 0 || reader.base.time.source != MFP_TIME_FROM_ROWS, PETSC_COMM_SELF,
           "%s: a long table needs a time column; name it in data.time", frame->path);
  PetscCall(CheckUnusedIds(&reader.base));
  PetscCall(RegisterChannels(&reader));
  PetscCall(ReadTimes(&reader));
  if (raw->time_parser.needs_reread) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpCellConverterCreate(raw, frame, &reader.converter));
  PetscCall(MfpCellsConvertColumns(&reader.converter, reader.column_indices));
  PetscCall(CopyRows(&reader));
  for (int64_t s = first_series; s < raw->series_count; s++)
    PetscCall(CheckNotPastMidnight(raw, &raw->series[s], frame->path));
  for (int k = 0; k < frame->column_count; k++)
    if (frame->columns[k].decimal_separator == ',' && frame->columns[k].kind == MFP_CELL_NUMBER &&
        (reader.column_indices[k] >= 0 || k == reader.value_column))
      PetscCall(MfpRawDataAddNote(raw, "numbers have a decimal comma"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadFrame(MfpRawData *raw, MfpFrame *frame)
{
  bool is_transposed = false;

  PetscFunctionBegin;
  if (frame->row_count) PetscCall(MfpReadTransposedFrame(raw, frame, &is_transposed));
  if (frame->row_count && !is_transposed) PetscCall(ReadRows(raw, frame));
  PetscCall(MfpPoolDestroy(&frame->cell_pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Turns delimited text or a table in memory into a frame, and reads that.
#include "io/series/formats/readers.h"
#include "io/series/table_options.h"

#include "io/series/formats/columns.h"
#include "io/table/frame_chunks.h"
#include "io/table/vocabulary.h"
#include "io/time/pattern.h"

// Returns true if the number in `cell` has a leading zero, or more digits than a double may preserve.
static bool NeedsSpelling(const char *cell, bool is_first_column)
{
  const size_t length = strlen(cell), integer_length = strspn(cell, "0123456789");
  if (length == integer_length) return length > 15 || (is_first_column && length > 2 && *cell == '0');
  return integer_length >= 9 && cell[integer_length] == '.' && strspn(cell, "0123456789.") == length;
}

// Marks the columns that a frame must store as text: names, ids, and times that a number would not preserve.
static PetscErrorCode MarkVerbatimColumns(const MfpDataSettings *settings, MfpTable *table)
{
  const MfpList name_column = {settings->long_columns.count > 0, settings->long_columns.items};
  MfpTimeFormat format = {0};
  MfpParsedTime parsed;

  PetscFunctionBegin;
  if (settings->time_format) PetscCall(MfpPatternCompile(settings->time_format, &format));
  for (int k = 0; k < table->column_count; k++) {
    MfpTableColumn *column = &table->columns[k];
    const bool is_value =
        settings->long_columns.count == 2 && MfpNameEquals(settings->long_columns.items[1], column->name);
    const bool may_be_time =
        k == 0 || MfpNameGetTimeConfidence(column->name) || MfpListMatchesName(settings->time, column->name);
    column->is_verbatim = ((column->kind == MFP_CELL_TEXT || column->kind == MFP_CELL_TIME) && !is_value) ||
                          MfpListMatchesName(settings->series, column->name) ||
                          MfpListMatchesName(name_column, column->name) ||
                          (settings->time_format && MfpListMatchesName(settings->time, column->name));
    for (const MfpTableRow *row = table->sample;
         row < table->sample + table->sample_count && !column->is_verbatim; row++) {
      const char *cell = k < row->cell_count ? row->cells[k] : "";
      column->is_verbatim =
          (may_be_time && NeedsSpelling(cell, k == 0)) ||
          (settings->time_format && row == table->sample && MfpPatternParse(format.pattern, cell, &parsed));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpServeDelimited(MfpChunkServer *server, MfpSource *source, const MfpDataSettings *settings)
{
  MfpTable table;

  PetscFunctionBegin;
  PetscCall(MfpTableOpen(source, MfpDataSettingsGetTableOptions(settings), &table));
  PetscCall(MarkVerbatimColumns(settings, &table));
  PetscCall(MfpFrameServe(server, &table));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadTable(MfpRawData *raw, MPI_Comm comm, MfpTable *table)
{
  MfpFrame frame;

  PetscFunctionBegin;
  PetscCall(MarkVerbatimColumns(raw->settings, table));
  PetscCall(MfpFrameParse(raw->pool, comm, table, &frame));
  PetscCall(MfpReadFrame(raw, &frame));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadDelimited(MfpRawData *raw, MfpSource *source)
{
  MfpTable table;

  PetscFunctionBegin;
  PetscCall(MfpTableOpen(source, MfpDataSettingsGetTableOptions(raw->settings), &table));
  bool has_values = table.sample_count > 1;
  for (int k = 0; k < table.column_count && table.sample_count == 1; k++)
    has_values |= table.columns[k].kind != MFP_CELL_TEXT && table.columns[k].kind != MFP_CELL_MISSING;
  if (!has_values) PetscFunctionReturn(PETSC_SUCCESS);
  if (table.preamble_line_count)
    PetscCall(MfpRawDataAddNote(raw, "%d line%s of titles, comments or units above the data %s skipped",
                                table.preamble_line_count, table.preamble_line_count == 1 ? "" : "s",
                                table.preamble_line_count == 1 ? "is" : "are"));
  if (!table.header_line)
    PetscCall(MfpRawDataAddNote(raw, "no line holds column names; data.header names one"));
  PetscCall(MfpReadTable(raw, raw->comm, &table));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadInputTable(MfpRawData *raw)
{
  MfpFrame frame;
  MfpPool pool;

  PetscFunctionBegin;
  MfpCheck(!raw->settings->test_path.count, PETSC_COMM_SELF,
           "data.test_path cannot be combined with a table in memory");
  PetscCall(MfpPoolCreate(raw->pool, &pool));
  PetscCall(MfpFrameCreateFromInput(pool, raw->pool, raw->table, raw->settings->missing, &frame));
  PetscCall(MfpRawDataBeginFile(raw, frame.path));
  PetscCall(MfpReadFrame(raw, &frame));
  PetscCall(MfpPoolDestroy(&pool));
  MfpCheck(raw->series_count || raw->time_parser.needs_reread, PETSC_COMM_SELF, "%s has no rows of data",
           frame.path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Parses rows into a frame. A block of regular lines is scanned at once, and any other line on its own.
#include "io/table/frame_parser.h"

#include "io/text/scan.h"

// Converts a cell that the vectorized scanner did not.
static PetscErrorCode ConvertCell(MfpTable *table, MfpFrame *frame, int column, const char *text,
                                  double *cell)
{
  MfpCellKind kind = MFP_CELL_TEXT;

  PetscFunctionBegin;
  *cell = NAN;
  if (!*text) PetscFunctionReturn(PETSC_SUCCESS);
  if (!table->columns[column].is_verbatim) PetscCall(MfpTableParseNumber(table, column, text, cell, &kind));
  if (kind == MFP_CELL_TEXT) PetscCall(MfpFrameAddText(frame, text, strlen(text), cell));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns true if the scanner's `value` of text [length] is what MfpTableParseNumber would give.
static inline bool IsScannedValue(const MfpTableColumn *column, double value, const char *text, int length)
{
  return column->is_unitless && !isnan(value) &&
         (column->decimal_separator == '.' || !memchr(text, '.', (size_t)length));
}

static PetscErrorCode ParseLine(MfpTable *table, MfpFrame *frame, bool *found)
{
  PetscFunctionBegin;
  PetscCall(MfpTableReadRow(table, found));
  if (!*found) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpFrameReserveRows(frame, 1, table->line));
  PetscCall(MfpGrowArray(table->source->pool, table->cell_count, &table->numbers));
  MFP_SIMD(MfpScanNumbers)(table->text, table->cell_offsets, table->cell_count, table->numbers);
  double *cells = MfpFrameGetRow(frame, frame->row_count);
  for (int k = 0; k < frame->column_count; k++) {
    const int *offset = table->cell_offsets + k;
    if (k < table->cell_count &&
        IsScannedValue(&table->columns[k], table->numbers[k], table->text + *offset, offset[1] - *offset))
      cells[k] = table->numbers[k];
    else PetscCall(ConvertCell(table, frame, k, table->cells[k], &cells[k]));
  }
  MfpRaggedRow ragged = {.row = frame->row_count++};
  if (MfpTableRowIsBlank(table)) PetscFunctionReturn(PETSC_SUCCESS);
  frame->filled_row_count = frame->row_count;
  if (MfpTableHasExpectedCellCount(table, &ragged.cell_count, &ragged.expected_count))
    PetscFunctionReturn(PETSC_SUCCESS);
  MfpRaggedRow *first =
      ragged.cell_count < ragged.expected_count ? &frame->first_short_row : &frame->first_long_row;
  if (ragged.row < first->row) *first = ragged;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns true if a row that starts with the non-numeric `cell` may be blank, a comment or a repeated header.
static bool MayBeSpecialRow(const MfpTable *table, const char *cell)
{
  return !*cell || *cell == '#' || *cell == '%' || *cell == '\xef' || !strcmp(cell, table->columns[0].name);
}

// Parses the leading rows of text [length], which consists of whole lines, if all lines are unquoted and have
// one cell per column. Sets `row_count` to the number of rows that it has appended.
static PetscErrorCode ParseBlock(MfpTable *table, MfpFrame *frame, const char *text, int length,
                                 int line_count, int *row_count)
{
  MfpPool pool = table->source->pool;
  const int column_count = frame->column_count;

  PetscFunctionBegin;
  *row_count = 0;
  if (table->delimiter == ' ' || table->options.arff_quotes || memchr(text, '"', (size_t)length))
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpGrowArray(pool, length + MFP_SCAN_PADDING, &table->cell_offsets));
  const int *offsets = table->cell_offsets;
  const int cell_count = MFP_SIMD(MfpScanCells)(text, length - 1, table->delimiter, table->cell_offsets);
  if (cell_count != (int64_t)line_count * column_count) PetscFunctionReturn(PETSC_SUCCESS);
  for (int k = column_count; k <= cell_count; k += column_count)
    if (text[offsets[k] - 1] != '\n') PetscFunctionReturn(PETSC_SUCCESS);

  PetscCall(MfpFrameReserveRows(frame, line_count, table->source->line + 1));
  PetscCall(MfpTableReserveText(table, length));
  double *cell = MfpFrameGetRow(frame, frame->row_count);
  bool is_complete = !MFP_SIMD(MfpScanNumbers)(text, offsets, cell_count, cell);
  for (int k = 0; k < column_count; k++)
    is_complete &= table->columns[k].is_unitless && table->columns[k].decimal_separator == '.';
  if (is_complete) *row_count = line_count;
  for (; *row_count < line_count; ++*row_count)
    for (int k = 0; k < column_count; k++, cell++, offsets++) {
      const int cell_length = offsets[1] - 1 - *offsets;
      if (IsScannedValue(&table->columns[k], *cell, text + *offsets, cell_length)) continue;
      *(char *)mempcpy(table->text, text + *offsets, (size_t)cell_length) = '\0';
      const char *trimmed = MfpStringTrim(table->text);
      if (k == 0 && MayBeSpecialRow(table, trimmed)) PetscFunctionReturn(PETSC_SUCCESS);
      table->line = table->source->line + 1 + *row_count;
      PetscCall(ConvertCell(table, frame, k, trimmed, cell));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFrameParseRows(MfpTable *table, MfpFrame *frame)
{
  MfpSource *source = table->source;

  PetscFunctionBegin;
  for (bool found = true; found;) {
    const char *text;
    int length, row_count;
    PetscCall(MfpSourcePeekLines(source, &text, &length));
    if (!length) break;
    const int line_count = MFP_SIMD(MfpScanCount)(text, length, '\n');
    const int64_t end_line = source->line + line_count;
    PetscCall(ParseBlock(table, frame, text, length, line_count, &row_count));
    if (row_count) {
      frame->filled_row_count = frame->row_count += row_count;
      MfpSourceSkipLines(source, table->cell_offsets[row_count * frame->column_count], row_count);
    }
    while (found && source->line < end_line) PetscCall(ParseLine(table, frame, &found));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

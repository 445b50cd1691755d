// Copies a caller's typed columns into a frame.
#include "io/table/frame.h"

#include "io/text/names.h"
#include "io/text/number.h"
#include "io/time/ticks.h"
#include "mfp/table.h"

static PetscErrorCode CopyReals(MfpFrame *frame, int column, const double *values)
{
  PetscFunctionBegin;
  for (int64_t row = 0; row < frame->row_count; row++) {
    double *cell = MfpFrameGetRow(frame, row) + column;
    *cell = isnan(values[row]) ? NAN : values[row];
    if (isinf(*cell)) PetscCall(MfpFrameAddText(frame, *cell > 0 ? "inf" : "-inf", *cell > 0 ? 3 : 4, cell));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// A string becomes a number if that loses nothing of its spelling.
static PetscErrorCode ConvertString(MfpFrame *frame, const char *string, MfpText *scratch, double *cell)
{
  char buffer[32];

  PetscFunctionBegin;
  scratch->length = 0;
  PetscCall(MfpTextAppendString(scratch, string ? string : ""));
  const char *text = MfpStringTrim(scratch->text);
  if (!*text) *cell = NAN;
  else if (!MfpNumberParse(text, cell) || strcmp(text, MfpNumberFormat(*cell, buffer)) != 0)
    PetscCall(MfpFrameAddText(frame, text, strlen(text), cell));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CopyTexts(MfpFrame *frame, int column, const MfpInputColumn *input)
{
  const int32_t *codes = input->values;
  MfpText scratch = {.pool = frame->pool};
  double *cells;

  PetscFunctionBegin;
  MfpCheck(input->string_count == 0 || (input->string_count > 0 && input->strings), PETSC_COMM_SELF,
           "%s: column %s has string_count %d but no strings", frame->path, frame->columns[column].name,
           input->string_count);
  PetscCall(MfpAllocate(frame->pool, input->string_count, &cells));
  for (int k = 0; k < input->string_count; k++)
    PetscCall(ConvertString(frame, input->strings[k], &scratch, &cells[k]));
  for (int64_t row = 0; row < frame->row_count; row++) {
    MfpCheck(codes[row] < input->string_count, PETSC_COMM_SELF,
             "%s: row %" PRId64 " of column %s has the index %d, and string_count is %d", frame->path,
             row + 1, frame->columns[column].name, codes[row], input->string_count);
    MfpFrameGetRow(frame, row)[column] = codes[row] < 0 ? NAN : cells[codes[row]];
  }
  frame->columns[column].is_verbatim = true;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CopyTicks(MfpFrame *frame, int column, const MfpInputColumn *input)
{
  const int64_t per_second = input->ticks_per_second;
  MfpTicks ticks = {frame->row_count, input->values, per_second, input->type == MFP_COLUMN_DURATION};
  const int cache_bits = frame->row_count < 4096 ? 6 : 17;
  int64_t *cached_rows; // by the hash of the ticks: a row + 1, since a panel repeats its times
  MfpTimeText text;

  PetscFunctionBegin;
  MfpCheck(per_second == 1 || per_second == 1000 || per_second == 1000000 || per_second == 1000000000,
           PETSC_COMM_SELF, "%s: ticks_per_second of column %s is %" PRId64 ", expected 1, 1e3, 1e6 or 1e9",
           frame->path, frame->columns[column].name, per_second);
  if (!ticks.is_duration) ticks.utc_offsets = input->utc_offsets;
  if (!ticks.is_duration && !ticks.utc_offsets && input->zone)
    PetscCall(MfpTicksSetZone(frame->pool, input->zone, &ticks));
  PetscCall(MfpAllocate(frame->pool, 1 << cache_bits, &cached_rows));
  const MfpTimeFormat format = MfpTicksChooseFormat(&ticks);
  for (int64_t row = 0; row < frame->row_count; row++) {
    int64_t *entry = &cached_rows[(uint64_t)ticks.values[row] * 0x9e3779b97f4a7c15 >> (64 - cache_bits)];
    const int64_t other = *entry - 1;
    double *cell = MfpFrameGetRow(frame, row) + column;
    if (other >= 0 && ticks.values[other] == ticks.values[row] &&
        (!ticks.utc_offsets || ticks.utc_offsets[other] == ticks.utc_offsets[row])) {
      *cell = MfpFrameGetRow(frame, other)[column];
      continue;
    }
    *entry = row + 1, *cell = NAN;
    MfpTicksFormat(&ticks, &format, row, &text);
    if (*text.text) PetscCall(MfpFrameAddText(frame, text.text, strlen(text.text), cell));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFrameCreateFromInput(MfpPool pool, MfpPool cell_parent, const MfpInputTable *input,
                                       MfpList missing, MfpFrame *frame)
{
  const char *path = input->name ? input->name : "data";
  MfpTableColumn *columns;

  PetscFunctionBegin;
  MfpCheck(input->row_count > 0 && input->column_count > 0 && input->columns, PETSC_COMM_SELF,
           "%s has %" PRId64 " rows and %d columns, expected at least one of each", path, input->row_count,
           input->column_count);
  MfpCheck(input->column_count <= MFP_MAX_COLUMNS, PETSC_COMM_SELF, "%s has %d columns, over the limit of %d",
           path, input->column_count, MFP_MAX_COLUMNS);
  PetscCall(MfpAllocate(pool, input->column_count, &columns));
  PetscCall(MfpFrameCreate(pool, cell_parent, path, input->column_count, columns, frame));
  PetscCall(MfpMissingMarkersCreate(pool, missing, &frame->markers));
  PetscCall(MfpFrameReserveRows(frame, input->row_count, 1));
  frame->row_count = frame->filled_row_count = input->row_count;
  frame->has_header = true;
  for (int k = 0; k < input->column_count; k++) {
    const MfpInputColumn *column = &input->columns[k];
    PetscCall(MfpTableColumnSetName(pool, column->name ? column->name : "", k, &columns[k]));
    MfpCheck(column->values && (unsigned)column->type <= MFP_COLUMN_DURATION, PETSC_COMM_SELF,
             "%s: column %s has no values, or the invalid type %d", path, columns[k].name, (int)column->type);
    if (column->type == MFP_COLUMN_REAL) PetscCall(CopyReals(frame, k, column->values));
    else if (column->type == MFP_COLUMN_TEXT) PetscCall(CopyTexts(frame, k, column));
    else PetscCall(CopyTicks(frame, k, column));
  }
  MfpFrameFinish(frame);
  PetscFunctionReturn(PETSC_SUCCESS);
}

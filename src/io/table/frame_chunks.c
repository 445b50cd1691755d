// Builds a frame from the chunks of a file, each of which another rank has parsed into a frame of its own.
#include "io/table/frame_chunks.h"

#include "io/table/frame_parser.h"

enum { ARRAY_FRAME, ARRAY_COLUMNS, ARRAY_CELLS, ARRAY_TEXT, ARRAY_MARKS };

typedef struct {
  MfpTable *table;
  MfpFrame *frame;
  double *text_cells;              // on rank 0, the cell of each text of a chunk
  MfpTableColumn *initial_columns; // on other ranks, as inferred from the sample
} FrameBuilder;

static PetscErrorCode CreateFrame(MfpPool cell_parent, const MfpTable *table, MfpFrame *frame)
{
  PetscFunctionBegin;
  PetscCall(MfpFrameCreate(table->source->pool, cell_parent, table->path, table->column_count, table->columns,
                           frame));
  frame->has_header = table->header_line, frame->has_declared_names = table->options.names.count;
  frame->markers = table->markers;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseChunk(void *context, MfpParsedChunk *chunk)
{
  const FrameBuilder *builder = context;
  MfpFrame *frame = builder->frame;

  PetscFunctionBegin;
  MfpFrameClear(frame);
  PetscCall(PetscArraycpy(frame->columns, builder->initial_columns, frame->column_count));
  PetscCall(MfpFrameParseRows(builder->table, frame));
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_FRAME, frame, 1);
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_COLUMNS, frame->columns, frame->column_count);
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_CELLS, frame->cells, frame->row_count * frame->column_count);
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_TEXT, frame->text, frame->text_bytes);
  MFP_SET_CHUNK_ARRAY(chunk, ARRAY_MARKS, frame->marks, frame->mark_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFrameServe(MfpChunkServer *server, MfpTable *table)
{
  MfpFrame frame;
  FrameBuilder builder = {.table = table, .frame = &frame};

  PetscFunctionBegin;
  PetscCall(CreateFrame(table->source->pool, table, &frame));
  PetscCall(MfpAllocate(frame.pool, frame.column_count, &builder.initial_columns));
  PetscCall(PetscArraycpy(builder.initial_columns, frame.columns, frame.column_count));
  PetscCall(MfpChunkServerRun(server, ParseChunk, &builder));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Adopts the decimal separators and units that a chunk has determined. Returns false, and changes nothing, if
// one of them contradicts the preceding rows.
static bool MergeColumns(MfpFrame *frame, const MfpTableColumn *columns)
{
  for (int k = 0; k < frame->column_count; k++) {
    const MfpTableColumn *a = &frame->columns[k], *b = &columns[k];
    if ((a->decimal_separator && b->decimal_separator && a->decimal_separator != b->decimal_separator) ||
        (a->is_unit_known && b->is_unit_known && strcmp(a->unit, b->unit) != 0))
      return false;
  }
  for (int k = 0; k < frame->column_count; k++) {
    MfpTableColumn *a = &frame->columns[k];
    const MfpTableColumn *b = &columns[k];
    if (!a->decimal_separator) a->decimal_separator = b->decimal_separator;
    if (!a->is_unit_known) memcpy(a->unit, b->unit, sizeof a->unit), a->is_unit_known = b->is_unit_known;
  }
  return true;
}

static void MergeRaggedRow(MfpRaggedRow *first, MfpRaggedRow other, int64_t row_offset)
{
  if (first->row == INT64_MAX && other.row != INT64_MAX) *first = other, first->row += row_offset;
}

// Makes the chunk's text cells refer to the frame's texts.
static PetscErrorCode AdoptTexts(FrameBuilder *builder, const MfpParsedChunk *chunk)
{
  const MfpFrame *part = chunk->arrays[ARRAY_FRAME];
  const char *text = chunk->arrays[ARRAY_TEXT];
  double *cells = chunk->arrays[ARRAY_CELLS];

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(builder->frame->pool, part->text_count, &builder->text_cells));
  for (int64_t k = 0; k < part->text_count; k++, text += strlen(text) + 1)
    PetscCall(MfpFrameAddText(builder->frame, text, strlen(text), &builder->text_cells[k]));
  for (int64_t k = 0; part->text_count && k < part->row_count * part->column_count; k++)
    if (MfpCellGetTextIndex(cells[k]) >= 0) cells[k] = builder->text_cells[MfpCellGetTextIndex(cells[k])];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AppendChunk(void *context, const MfpParsedChunk *chunk, bool *is_accepted)
{
  FrameBuilder *builder = context;
  MfpFrame *frame = builder->frame;
  const MfpFrame *part = chunk->arrays[ARRAY_FRAME]; // only its counts are meaningful here
  const MfpLineMark *marks = chunk->arrays[ARRAY_MARKS];
  const int64_t first_row = frame->row_count;

  PetscFunctionBegin;
  *is_accepted =
      part->column_count == frame->column_count && MergeColumns(frame, chunk->arrays[ARRAY_COLUMNS]);
  if (!*is_accepted) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(AdoptTexts(builder, chunk));
  for (int64_t k = 0; k < part->mark_count; k++) {
    const int64_t row_count = (k + 1 < part->mark_count ? marks[k + 1].row : part->row_count) - marks[k].row;
    PetscCall(MfpFrameReserveRows(frame, row_count, builder->table->source->line + marks[k].line));
    frame->row_count += row_count;
  }
  if (part->row_count)
    memcpy(MfpFrameGetRow(frame, first_row), chunk->arrays[ARRAY_CELLS],
           (size_t)chunk->byte_counts[ARRAY_CELLS]);
  MergeRaggedRow(&frame->first_short_row, part->first_short_row, first_row);
  MergeRaggedRow(&frame->first_long_row, part->first_long_row, first_row);
  if (part->filled_row_count) frame->filled_row_count = first_row + part->filled_row_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseRows(void *context)
{
  const FrameBuilder *builder = context;
  return MfpFrameParseRows(builder->table, builder->frame);
}

PetscErrorCode MfpFrameParse(MfpPool cell_parent, MPI_Comm comm, MfpTable *table, MfpFrame *frame)
{
  FrameBuilder builder = {.table = table, .frame = frame};

  PetscFunctionBegin;
  PetscCall(CreateFrame(cell_parent, table, frame));
  PetscCall(
      MfpChunksRead(comm, table->source,
                    (MfpChunkConsumer){.parse = ParseRows, .append = AppendChunk, .context = &builder}));
  MfpFrameFinish(frame);
  PetscFunctionReturn(PETSC_SUCCESS);
}

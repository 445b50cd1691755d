#include "io/table/frame.h"

#include "io/pages.h"
#include "io/text/number.h"

#include <xxhash.h>

PetscErrorCode MfpFrameCreate(MfpPool pool, MfpPool cell_parent, const char *path, int column_count,
                              MfpTableColumn *columns, MfpFrame *frame)
{
  *frame = (MfpFrame){.pool = pool, .path = path, .column_count = column_count, .columns = columns};
  MfpFrameClear(frame);
  return MfpPoolCreate(cell_parent, &frame->cell_pool);
}

void MfpFrameClear(MfpFrame *frame)
{
  frame->row_count = frame->filled_row_count = frame->mark_count = 0;
  frame->text_count = frame->text_bytes = 0; // a stale entry of the cache fails its comparison
  frame->first_short_row.row = frame->first_long_row.row = INT64_MAX;
}

PetscErrorCode MfpFrameReserveRows(MfpFrame *frame, int64_t row_count, int64_t line)
{
  PetscFunctionBegin;
  if (frame->row_count + row_count > frame->row_capacity) {
    frame->row_capacity = PetscMax(frame->row_count + row_count, 2 * frame->row_capacity);
    PetscCall(MfpGrowArray(frame->cell_pool, frame->row_capacity * frame->column_count, &frame->cells));
  }
  if (row_count > 1 && frame->row_count + row_count > frame->resident_row_count)
    MfpPopulatePages(MfpFrameGetRow(frame, frame->row_count),
                     MfpFrameGetRow(frame, frame->resident_row_count = frame->row_count + row_count));
  const MfpLineMark *last = frame->mark_count ? &frame->marks[frame->mark_count - 1] : nullptr;
  if (last && last->line - last->row == line - frame->row_count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpGrowArray(frame->pool, frame->mark_count + 1, &frame->marks));
  frame->marks[frame->mark_count++] = (MfpLineMark){frame->row_count, line};
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFrameAddText(MfpFrame *frame, const char *text, size_t length, double *cell)
{
  constexpr int64_t max_cache_size = 1 << 19;

  PetscFunctionBegin;
  if (4 * frame->text_count >= frame->text_cache_size && frame->text_cache_size < max_cache_size) {
    frame->text_cache_size = PetscMax(128, 8 * frame->text_cache_size);
    PetscCall(MfpAllocate(frame->pool, frame->text_cache_size, &frame->text_cache));
  }
  // An entry holds the upper half of the hash too, so that most misses do not touch the texts.
  const uint64_t hash = XXH3_64bits(text, length), tag = hash >> 41 << 40;
  int64_t *entry = &frame->text_cache[hash & (uint64_t)(frame->text_cache_size - 1)];
  const uint64_t position = (uint64_t)*entry ^ tag;
  const char *cached =
      position - 1 < (uint64_t)frame->text_count ? frame->text + frame->text_offsets[position - 1] : nullptr;
  if (cached && !strncmp(cached, text, length) && !cached[length]) {
    *cell = MfpCellFromTextIndex((int64_t)position - 1);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(MfpGrowArray(frame->pool, frame->text_bytes + (int64_t)length + 1, &frame->text));
  PetscCall(MfpGrowArray(frame->pool, frame->text_count + 1, &frame->text_offsets));
  *(char *)mempcpy(frame->text + frame->text_bytes, text, length) = '\0';
  frame->text_offsets[frame->text_count] = frame->text_bytes;
  frame->text_bytes += (int64_t)length + 1;
  *cell = MfpCellFromTextIndex(frame->text_count++);
  *entry = (int64_t)tag | frame->text_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns the most frequent kind among the first non-missing cells of equal parts of a column.
static MfpCellKind ClassifyColumn(const MfpFrame *frame, int column)
{
  constexpr int64_t part_count = 20;
  int counts[MFP_CELL_KIND_COUNT] = {0};
  MfpCellKind majority = MFP_CELL_MISSING;
  for (int64_t part = 0, row = 0; part < part_count; part++) {
    MfpCellKind kind = MFP_CELL_MISSING;
    for (row = PetscMax(row, part * frame->row_count / part_count); row < frame->row_count && !kind; row++) {
      const double cell = MfpFrameGetRow(frame, row)[column];
      const int64_t index = MfpCellGetTextIndex(cell);
      if (index >= 0)
        kind = MfpCellClassifyWithMarkers(&frame->markers, frame->text + frame->text_offsets[index]);
      else if (!isnan(cell)) kind = MFP_CELL_NUMBER;
    }
    if (kind == MFP_CELL_MEASURE) kind = MFP_CELL_TEXT; // a unit that the column accepted is gone by now
    if (kind && ++counts[kind] > counts[majority]) majority = kind;
  }
  return majority;
}

void MfpFrameFinish(MfpFrame *frame)
{
  frame->row_count = frame->filled_row_count;
  for (int k = 0; k < frame->column_count; k++) frame->columns[k].kind = ClassifyColumn(frame, k);
}

const char *MfpFrameGetText(const MfpFrame *frame, int64_t row, int column, char buffer[static 32])
{
  const double cell = MfpFrameGetRow(frame, row)[column];
  const int64_t index = MfpCellGetTextIndex(cell);
  return index >= 0    ? frame->text + frame->text_offsets[index]
         : isnan(cell) ? ""
                       : MfpNumberFormat(cell, buffer);
}

long double MfpFrameGetNumber(const MfpFrame *frame, int64_t row, int column)
{
  const double cell = MfpFrameGetRow(frame, row)[column];
  const int64_t index = MfpCellGetTextIndex(cell);
  long double number;
  if (!isnan(cell)) return cell;
  if (index < 0 || !frame->columns[column].is_verbatim) return NAN;
  const char *rest = MfpNumberScanCell(frame->text + frame->text_offsets[index],
                                       frame->columns[column].decimal_separator == ',' ? ',' : '.', &number);
  return rest && !*rest ? number : NAN;
}

MfpLocation MfpFrameGetLocation(const MfpFrame *frame, int64_t row)
{
  int64_t low = 0, high = frame->mark_count;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    *(frame->marks[middle].row <= row ? &low : &high) = middle;
  }
  return (MfpLocation){frame->path, frame->marks[low].line + row - frame->marks[low].row};
}

PetscErrorCode MfpFrameJoinId(const MfpFrame *frame, int64_t row, int count, const int *columns,
                              bool keeps_empty, MfpText *id)
{
  MfpNameBuffer name_buffer;
  char buffer[32];

  PetscFunctionBegin;
  id->length = 0;
  for (int k = 0; k < count; k++) {
    if (keeps_empty ? k > 0 : id->length > 0) PetscCall(MfpTextAppendString(id, "/"));
    PetscCall(MfpTextAppendString(
        id, MfpNameNormalize(MfpFrameGetText(frame, row, columns[k], buffer), false, &name_buffer)));
  }
  MfpCheck(id->length <= MFP_MAX_NAME_BYTES, PETSC_COMM_SELF,
           "%s:%" PRId64 ": the id is longer than the limit of %d bytes", frame->path,
           MfpFrameGetLocation(frame, row).line, MFP_MAX_NAME_BYTES);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFrameCheckCellCount(const MfpFrame *frame, const MfpRaggedRow *ragged, int64_t row)
{
  if (row != ragged->row) return PETSC_SUCCESS;
  return MfpRaiseCellCountError(MfpFrameGetLocation(frame, row), frame->has_header, ragged->cell_count,
                                ragged->expected_count);
}

PetscErrorCode MfpFrameRequireColumn(const MfpFrame *frame, const char *key, const char *name, int *column)
{
  const char *list;

  PetscFunctionBegin;
  if ((*column = MfpTableColumnsFind(frame->column_count, frame->columns, name)) >= 0)
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpTableColumnsList(frame->pool, frame->column_count, frame->columns, &list));
  MfpRaiseError(PETSC_COMM_SELF, "%s: %s has no column %s; it has %s", key, frame->path, name, list);
}

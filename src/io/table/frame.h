/// A whole table in memory, so that decisions about its columns can rest on all of its rows.
///
/// A cell is a double: a number, NaN if it is missing, or a NaN whose payload is the index of its text.
#pragma once

#include "io/table/table.h"
#include "io/text/names.h"

#include <string.h>

/// From `row` on, consecutive rows are on consecutive lines that start with `line`.
typedef struct {
  int64_t row, line;
} MfpLineMark;

/// A row whose cell count differs from the table's.
typedef struct {
  int64_t row; ///< INT64_MAX if there is none
  int cell_count, expected_count;
} MfpRaggedRow;

typedef struct {
  MfpPool pool;
  MfpPool cell_pool; ///< owns `cells`; a series may take it over
  const char *path;
  bool has_header, has_declared_names;
  int column_count;
  MfpTableColumn *columns; ///< [column_count]
  MfpMissingMarkers markers;

  int64_t row_count, row_capacity, resident_row_count;
  int64_t filled_row_count; ///< the rows up to the last one that is not blank
  double *cells;            ///< [row_count][column_count]

  int64_t text_count, text_bytes;
  char *text;                           ///< null-terminated texts; the same one may occur more than once
  int64_t *text_offsets;                ///< [text_count]
  int64_t *text_cache, text_cache_size; ///< direct-mapped, from a text's hash to its index + 1

  int64_t mark_count;
  MfpLineMark *marks;
  MfpRaggedRow first_short_row, first_long_row;
} MfpFrame;

constexpr uint64_t MFP_TEXT_CELL_TAG = 0x7ffc000000000000;

/// Returns the index of the cell's text, or -1 for a number or a missing value.
static inline int64_t MfpCellGetTextIndex(double cell)
{
  uint64_t bits;
  memcpy(&bits, &cell, sizeof bits);
  return bits >> 48 == MFP_TEXT_CELL_TAG >> 48 ? (int64_t)(bits ^ MFP_TEXT_CELL_TAG) : -1;
}

static inline double MfpCellFromTextIndex(int64_t index)
{
  double cell;
  memcpy(&cell, &(uint64_t){MFP_TEXT_CELL_TAG | (uint64_t)index}, sizeof cell);
  return cell;
}

static inline bool MfpCellsAreIdentical(double a, double b)
{
  return a == b || (isnan(a) && isnan(b) && MfpCellGetTextIndex(a) == MfpCellGetTextIndex(b));
}

static inline double *MfpFrameGetRow(const MfpFrame *frame, int64_t row)
{
  return frame->cells + row * frame->column_count;
}

static inline bool MfpFrameRowIsEmpty(const MfpFrame *frame, int64_t row)
{
  const double *cells = MfpFrameGetRow(frame, row);
  for (int k = 0; k < frame->column_count; k++)
    if (!isnan(cells[k]) || MfpCellGetTextIndex(cells[k]) >= 0) return false;
  return true;
}

/// Creates a frame without rows. The cells belong to a new child of `cell_parent`, and the rest to `pool`.
PetscErrorCode MfpFrameCreate(MfpPool pool, MfpPool cell_parent, const char *path, int column_count,
                              MfpTableColumn *columns, MfpFrame *frame);

/// Removes all rows and texts, and keeps their memory.
void MfpFrameClear(MfpFrame *frame);

/// Ensures the capacity for `row_count` further rows, and records that the first of them is on `line`.
PetscErrorCode MfpFrameReserveRows(MfpFrame *frame, int64_t row_count, int64_t line);

/// Stores text [length], and sets `cell` to refer to it.
PetscErrorCode MfpFrameAddText(MfpFrame *frame, const char *text, size_t length, double *cell);

/// Removes trailing blank rows, and sets each column's kind from cells that are spread over all rows.
void MfpFrameFinish(MfpFrame *frame);

/// Returns the text of a cell, which is empty if it is missing. A number is written to `buffer`.
const char *MfpFrameGetText(const MfpFrame *frame, int64_t row, int column, char buffer[static 32]);

/// Returns the number in a cell, or NaN. A verbatim cell is parsed with extended precision.
long double MfpFrameGetNumber(const MfpFrame *frame, int64_t row, int column);

/// Sets `id` to the normalized cells of `columns` [count], joined by slashes. Empty cells at the start are
/// omitted unless `keeps_empty` is set.
PetscErrorCode MfpFrameJoinId(const MfpFrame *frame, int64_t row, int count, const int *columns,
                              bool keeps_empty, MfpText *id);

MfpLocation MfpFrameGetLocation(const MfpFrame *frame, int64_t row);

/// Fails if `row` is the row that `ragged` describes.
PetscErrorCode MfpFrameCheckCellCount(const MfpFrame *frame, const MfpRaggedRow *ragged, int64_t row);

/// Returns the index of the column `name`. Fails with a message that names the deck's `key` if there is none.
PetscErrorCode MfpFrameRequireColumn(const MfpFrame *frame, const char *key, const char *name, int *column);

struct MfpInputTable;

/// Creates a frame with a copy of a table in memory. The pools are as for MfpFrameCreate.
PetscErrorCode MfpFrameCreateFromInput(MfpPool pool, MfpPool cell_parent, const struct MfpInputTable *input,
                                       MfpList missing, MfpFrame *frame);

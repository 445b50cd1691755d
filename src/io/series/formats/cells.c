#include "io/series/formats/cells.h"

#include "io/pages.h"
#include "io/series/formats/columns.h"
#include "io/text/number.h"

enum { TEXT_UNCLASSIFIED, TEXT_MISSING, TEXT_NUMBER_LIKE, TEXT_OTHER };

PetscErrorCode MfpCellConverterCreate(MfpRawData *raw, const MfpFrame *frame, MfpCellConverter *converter)
{
  *converter = (MfpCellConverter){.raw = raw, .frame = frame};
  return MfpAllocate(frame->pool, frame->text_count, &converter->text_kinds);
}

// Returns true for a quantity with a qualifier, a flag or a unit, such as "<1", "12*" or "2.5k".
static bool IsNumberLike(const char *text)
{
  long double value;
  text += strspn(text, "<>=~ \u2264\u2265\u2248");
  for (const char *separator = ".,"; *separator; separator++) {
    const char *rest = MfpNumberScanCell(text, *separator, &value);
    if (rest && strlen(rest) <= 4 && !strpbrk(rest, "0123456789")) return true;
  }
  return false;
}

static PetscErrorCode ConvertText(MfpCellConverter *converter, int64_t row, int index, MfpColumn *column,
                                  double *cell)
{
  const MfpFrame *frame = converter->frame;
  const int64_t text_index = MfpCellGetTextIndex(*cell);
  const char *text = frame->text + frame->text_offsets[text_index];
  unsigned char *kind = &converter->text_kinds[text_index];

  PetscFunctionBegin;
  if (*kind == TEXT_UNCLASSIFIED)
    *kind = MfpTextIsMissing(text) || MfpMissingMarkersContain(&frame->markers, text, NAN) ? TEXT_MISSING
            : IsNumberLike(text)                                                           ? TEXT_NUMBER_LIKE
                                                                                           : TEXT_OTHER;
  double value = NAN;
  if (*kind == TEXT_NUMBER_LIKE && frame->columns[index].is_verbatim && !MfpNumberParse(text, &value))
    value = (double)MfpFrameGetNumber(frame, row, index);
  if (*kind == TEXT_OTHER && column->is_named && MfpWordIsInList(text, "true|false|yes|no"))
    value = MfpWordIsInList(text, "true|yes");
  if (*kind == TEXT_MISSING || MfpMissingMarkersContain(&frame->markers, "", value)) *cell = NAN;
  else if (!isnan(value)) MfpColumnCountNumber(column, *cell = value);
  else {
    column->number_like_count += *kind == TEXT_NUMBER_LIKE;
    PetscCall(MfpColumnCountText(converter->raw, column, MfpFrameGetLocation(frame, row), text, cell));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCellConvert(MfpCellConverter *converter, int64_t row, int index, MfpColumn *column)
{
  double *cell = MfpFrameGetRow(converter->frame, row) + index;
  if (MfpCellGetTextIndex(*cell) >= 0) return ConvertText(converter, row, index, column, cell);
  if (MfpMissingMarkersContain(&converter->frame->markers, "", *cell)) *cell = NAN;
  if (!isnan(*cell)) MfpColumnCountNumber(column, *cell);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpCellsConvertColumns(MfpCellConverter *converter, const int *column_indices)
{
  constexpr int64_t block_row_count = 256; // so that a block stays in the cache
  const MfpFrame *frame = converter->frame;
  const int64_t stride = frame->column_count;

  PetscFunctionBegin;
  for (int64_t first = 0; first < frame->row_count; first += block_row_count)
    for (int k = 0; k < frame->column_count; k++) {
      if (k == 0) PetscCall(MfpRawDataUpdateRowProgress(converter->raw, "checked row", first));
      if (column_indices[k] < 0) continue;
      MfpColumn *column = &converter->raw->columns[column_indices[k]];
      const int64_t end = PetscMin(first + block_row_count, frame->row_count);
      for (int64_t row = first; row < end; row++) {
        if (column->has_fractions &&
            !frame->markers.texts.count) { // a value between the extremes only counts
          const double low = column->lowest.second, high = -column->highest.second, *cells = frame->cells + k;
          const int64_t start = row;
          for (; row < end && cells[row * stride] >= low && cells[row * stride] <= high; row++)
            MfpPrefetchAhead(frame->cells + first * stride, ((stride + k) * block_row_count + row - first) *
                                                                (int64_t)sizeof *cells); // the next block
          column->number_count += row - start;
          if (row == end) break;
        }
        PetscCall(MfpCellConvert(converter, row, k, column));
      }
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

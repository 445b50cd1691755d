/// Converts the cells of a frame to the values of channels, and updates the channels' statistics.
#pragma once

#include "io/series/raw/raw_data.h"
#include "io/table/frame.h"

typedef struct {
  MfpRawData *raw;
  const MfpFrame *frame;
  unsigned char *text_kinds; ///< [text_count] caches the classification of each text
} MfpCellConverter;

PetscErrorCode MfpCellConverterCreate(MfpRawData *raw, const MfpFrame *frame, MfpCellConverter *converter);

/// Replaces cell (`row`, `index`) by a number, NaN, or the placeholder of its text.
PetscErrorCode MfpCellConvert(MfpCellConverter *converter, int64_t row, int index, MfpColumn *column);

/// Converts the cells of every column whose entry in `column_indices` [column_count] is not -1.
PetscErrorCode MfpCellsConvertColumns(MfpCellConverter *converter, const int *column_indices);

/// The first rows of a table, from which its dialect is inferred.
#pragma once

#include "io/table/table.h"

enum { MFP_SAMPLE_ROW_COUNT = 200 };

typedef struct {
  MfpTableRow rows[MFP_SAMPLE_ROW_COUNT];
  bool is_comment[MFP_SAMPLE_ROW_COUNT];
  int count;
  /// The later half of the rows that are not comments. Titles come first in a file, so these represent its
  /// data.
  int body[MFP_SAMPLE_ROW_COUNT], body_count;
  int column_count; ///< the most frequent cell count in the body
} MfpTableSample;

static inline const char *MfpTableRowGetCell(const MfpTableRow *row, int column)
{
  return column >= 0 && column < row->cell_count ? row->cells[column] : "";
}

/// Finds the header and the first row of data, and names the columns. Their kinds must be set.
PetscErrorCode MfpTableReadHeader(MfpTable *table, const MfpTableSample *sample, int *first_data_row);

/// Splits delimited text into rows of cells. The delimiter, header and decimal separators are inferred from a
/// sample of the first rows.
#pragma once

#include "io/deck/deck.h"
#include "io/text/source.h"

typedef enum {
  MFP_CELL_MISSING,
  MFP_CELL_NUMBER,
  MFP_CELL_MEASURE, ///< a number with a unit
  MFP_CELL_TIME,
  MFP_CELL_TEXT,
  MFP_CELL_KIND_COUNT
} MfpCellKind;

/// The parsed value of data.missing.
typedef struct {
  MfpList texts;
  double *numbers; ///< [texts.count] NaN for a non-numeric marker
} MfpMissingMarkers;

PetscErrorCode MfpMissingMarkersCreate(MfpPool pool, MfpList texts, MfpMissingMarkers *markers);

/// Returns true if the cell's text or its numeric `value` equals a marker.
bool MfpMissingMarkersContain(const MfpMissingMarkers *markers, const char *cell, double value);

typedef struct {
  const char *name; ///< "column3" if the header gives none
  bool is_unnamed;
  bool is_nominal;        ///< the format declares the column as categorical
  MfpCellKind kind;       ///< the most frequent kind of the non-missing cells in the sample
  char decimal_separator; ///< 0 until a cell determines it
  char unit[12];          ///< the suffix of every number in the column
  bool is_unit_known;
  bool is_unitless; ///< a number without a unit has been parsed
  bool is_verbatim; ///< a frame stores the cells as text, since their spelling or precision matters
} MfpTableColumn;

typedef struct {
  char **cells;
  int cell_count;
  int64_t line;
} MfpTableRow;

/// Explicit dialect settings. A zero field is inferred from the file.
typedef struct {
  char delimiter; ///< ' ' is any run of spaces and tabs
  char decimal_separator;
  bool no_header;
  int64_t header_line;
  MfpList names;      ///< the column names, if the format declares them
  MfpList missing;    ///< additional missing-value markers
  bool arff_quotes;   ///< single quotes and backslashes also quote
  bool has_data_keys; ///< error messages may name keys of [data]
  /// If not nullptr, the first row above the data for which this returns true is the header.
  bool (*is_header)(const MfpTableRow *row, const void *context);
  const void *context;
} MfpTableOptions;

typedef struct {
  MfpSource *source;
  MfpTableOptions options;
  const char *path;
  int64_t line; ///< the first line of the current row

  char delimiter; ///< '\n' if there is one column
  int column_count;
  MfpTableColumn *columns; ///< [width]
  int64_t header_line;     ///< 0 without a header
  int preamble_line_count; ///< the number of skipped title, comment and unit lines
  MfpTableRow *preamble;   ///< the skipped lines and the header; ends at `sample`
  MfpTableRow *sample;     ///< [sample_count] the first rows of data
  int sample_count;
  MfpMissingMarkers markers;

  char **cells; ///< [cell_count] the current row, padded with empty cells up to column_count
  int cell_count;
  bool is_comment; ///< the current line starts with # or %
  char *text;
  int *cell_offsets;     ///< [cell_count + 1] offsets into `text`
  double *numbers;       ///< scratch for the vectorized scanner
  int64_t text_capacity; ///< bytes, excluding MFP_SCAN_PADDING
} MfpTable;

/// Infers the dialect and leaves `source` at the first data row. An empty file has column_count 0.
PetscErrorCode MfpTableOpen(MfpSource *source, MfpTableOptions options, MfpTable *table);

/// Reads the next data row, skipping empty lines, comments and repeated headers.
PetscErrorCode MfpTableReadRow(MfpTable *table, bool *found);

/// Returns true if the current row has as many cells as the table has columns, ignoring empty trailing ones.
bool MfpTableHasExpectedCellCount(const MfpTable *table, int *cell_count, int *expected_count);

/// Fails unless MfpTableHasExpectedCellCount.
PetscErrorCode MfpTableCheckCellCount(const MfpTable *table);
PetscErrorCode MfpRaiseCellCountError(MfpLocation location, bool has_header, int cell_count,
                                      int expected_count);

bool MfpTableRowIsBlank(const MfpTable *table);

/// Returns true if the first cells of the sampled rows are non-empty and distinct.
bool MfpTableHasRowNames(const MfpTable *table);

/// Parses `cell` of column `index` as a number. `kind` is NUMBER, MISSING (`value` is NaN) or TEXT.
PetscErrorCode MfpTableParseNumber(MfpTable *table, int index, const char *cell, double *value,
                                   MfpCellKind *kind);

/// Sets the name of column `index` to a normalized copy of `name`, or to a default if that is empty.
PetscErrorCode MfpTableColumnSetName(MfpPool pool, const char *name, int index, MfpTableColumn *column);

/// Returns the index of the column `name`, preferring a case-sensitive match, or -1.
int MfpTableColumnsFind(int count, const MfpTableColumn *columns, const char *name);

/// Formats the column names as a list for an error message.
PetscErrorCode MfpTableColumnsList(MfpPool pool, int count, const MfpTableColumn *columns, const char **list);

/// Ensures that table->text can hold `length` bytes and a terminator.
PetscErrorCode MfpTableReserveText(MfpTable *table, int64_t length);

/// Splits the next non-empty line into cells; a quoted cell may continue over further lines. An unterminated
/// quote is an error, or with `lenient` ends at the line's end.
PetscErrorCode MfpTableSplitLine(MfpTable *table, bool lenient, bool *found);

MfpCellKind MfpCellClassify(const char *cell);
MfpCellKind MfpCellClassifyWithMarkers(const MfpMissingMarkers *markers, const char *cell);

/// Returns '.' or ',' if the cell is a number with only that decimal separator, '?' if the two give different
/// numbers, and otherwise 0.
char MfpCellDetectDecimalSeparator(const char *cell);

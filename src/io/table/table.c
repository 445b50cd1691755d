// Reads the rows and cells of a table. dialect.c infers the dialect.
#include "io/table/table.h"

#include "io/limits.h"
#include "io/text/names.h"
#include "io/text/number.h"
#include "io/text/scan.h"
#include "io/time/timestamp.h"

#include <string.h>
#include <strings.h>

typedef struct {
  const char *input;
  int length, line_count; // bytes written to table->text; lines in the row
} LineCursor;

static bool IsDelimiter(const MfpTable *table, char c)
{
  return c == table->delimiter || (c == '\t' && table->delimiter == ' ');
}

static const char *SkipBlanks(const MfpTable *table, const char *p)
{
  while (*p == ' ' || (*p == '\t' && table->delimiter != '\t')) p++;
  return p;
}

PetscErrorCode MfpTableReserveText(MfpTable *table, int64_t length)
{
  if (length < table->text_capacity) return PETSC_SUCCESS;
  return MfpGrowArray(table->source->pool, (table->text_capacity = length + 1) + MFP_SCAN_PADDING,
                      &table->text);
}

// Reserves capacity for `line`. Splitting never makes a line longer.
static PetscErrorCode BeginLine(MfpTable *table, LineCursor *cursor, const char *line)
{
  const int64_t length = cursor->length + (int64_t)strlen(line) + 1;

  PetscFunctionBegin;
  MfpCheckAt(length < (int64_t)(MFP_MAX_LINE_MIB + 1) << 20, table,
             "the row is longer than the limit of %d MiB", MFP_MAX_LINE_MIB);
  PetscCall(MfpTableReserveText(table, length));
  cursor->input = line;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CopyQuoted(MfpTable *table, bool lenient, LineCursor *cursor)
{
  const char quote = *cursor->input++;
  char *line = nullptr;

  PetscFunctionBegin;
  while (*cursor->input != quote || cursor->input[1] == quote) {
    if (*cursor->input) {
      const bool escaped = table->options.arff_quotes && *cursor->input == '\\' && cursor->input[1];
      cursor->input += escaped || *cursor->input == quote;
      table->text[cursor->length++] = (char)(escaped && *cursor->input == 'n' ? '\n' : *cursor->input);
      cursor->input++;
      continue;
    }
    if (lenient) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(MfpSourceReadLine(table->source, &line));
    if (!line) { // the cell may continue beyond this chunk of the file
      MfpSourceExtend(table->source);
      PetscCall(MfpSourceReadLine(table->source, &line));
    }
    MfpCheckAt(line && ++cursor->line_count <= MFP_MAX_LINES_IN_CELL, table,
               "a quote opens in this row and is not closed");
    table->text[cursor->length++] = '\n';
    PetscCall(BeginLine(table, cursor, line));
  }
  cursor->input++;
  // A multi-line cell must end at a delimiter, or two stray quotes would merge the rows between them.
  const char next = *(table->delimiter == ' ' ? cursor->input : SkipBlanks(table, cursor->input));
  MfpCheckAt(!line || !next || IsDelimiter(table, next), table,
             "a quote opens in this row and is not closed");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CopyCell(MfpTable *table, bool lenient, LineCursor *cursor)
{
  PetscFunctionBegin;
  cursor->input += cursor->input[0] == '=' &&
                   cursor->input[1] == '"'; // ="007" keeps a spreadsheet from making it a number
  if (*cursor->input == '"' || (*cursor->input == '\'' && table->options.arff_quotes))
    PetscCall(CopyQuoted(table, lenient, cursor));
  const char delimiter = table->delimiter, other = (char)(delimiter == ' ' ? '\t' : delimiter),
             *from = cursor->input;
  char *to = table->text + cursor->length;
  while (*from && *from != delimiter && *from != other) *to++ = *from++;
  *to++ = '\0';
  cursor->input = from;
  cursor->length = (int)(to - table->text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsComment(const char *line)
{
  if (*line != '#') return *line == '%';
  char word[12];
  snprintf(word, sizeof word, "%.*s", (int)strcspn(line, ",;|\t "), line);
  return !MfpTextIsMissing(word);
}

static bool MayNeedTrimming(char c)
{
  return (signed char)c <= ' ';
}

static PetscErrorCode SplitQuotedLine(MfpTable *table, bool lenient, LineCursor *cursor)
{
  PetscFunctionBegin;
  for (table->cell_count = 0;; cursor->input++) {
    cursor->input = SkipBlanks(table, cursor->input);
    if (table->delimiter == ' ' && !*cursor->input) break;
    MfpCheckAt(table->cell_count < MFP_MAX_COLUMNS, table, "the row has more than the limit of %d cells",
               MFP_MAX_COLUMNS);
    if (table->cell_count % 64 == 0)
      PetscCall(MfpGrowArray(table->source->pool, table->cell_count + 65, &table->cell_offsets));
    table->cell_offsets[table->cell_count++] = cursor->length;
    PetscCall(CopyCell(table, lenient || table->is_comment, cursor));
    if (!*cursor->input) break;
  }
  table->cell_offsets[table->cell_count] = cursor->length;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Splits a line that has no quotes and a single-character delimiter.
static PetscErrorCode SplitUnquotedLine(MfpTable *table, const char *line, int length)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(table->source->pool, length + MFP_SCAN_PADDING, &table->cell_offsets));
  table->cell_count = MFP_SIMD(MfpScanCells)(line, length, table->delimiter, table->cell_offsets);
  memcpy(table->text, line, (size_t)length);
  for (int k = 1; k <= table->cell_count; k++) table->text[table->cell_offsets[k] - 1] = '\0';
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTableSplitLine(MfpTable *table, bool lenient, bool *found)
{
  LineCursor cursor = {0};
  char *line;

  PetscFunctionBegin;
  do {
    PetscCall(MfpSourceReadLine(table->source, &line));
  } while (line && !*SkipBlanks(table, line));
  if (!(*found = line != nullptr)) PetscFunctionReturn(PETSC_SUCCESS);
  table->line = table->source->line;
  table->is_comment = IsComment(SkipBlanks(table, line));
  PetscCall(BeginLine(table, &cursor, line));
  const char *stop = strchrnul(line, '"');
  if (*stop || stop - line >= MFP_MAX_COLUMNS || table->delimiter == ' ' || table->options.arff_quotes)
    PetscCall(SplitQuotedLine(table, lenient, &cursor));
  else PetscCall(SplitUnquotedLine(table, line, (int)(stop - line)));

  PetscCall(
      MfpGrowArray(table->source->pool, PetscMax(table->cell_count, table->column_count), &table->cells));
  char *const text = table->text, **cells = table->cells;
  const int count = table->cell_count, *starts = table->cell_offsets;
  for (int k = 0; k < count; k++) {
    char *cell = text + starts[k];
    const bool padded = *cell && (MayNeedTrimming(*cell) || MayNeedTrimming(text[starts[k + 1] - 2]));
    cells[k] = padded ? MfpStringTrim(cell) : cell;
  }
  for (int k = count; k < table->column_count; k++) cells[k] = text + starts[count] - 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsRepeatedHeader(const MfpTable *table)
{
  double number;
  bool has_word = false;
  for (int k = 0; k < table->column_count; k++) {
    const MfpTableColumn *column = &table->columns[k];
    const char *name = column->is_unnamed ? "" : column->name;
    if (*table->cells[k] != *name || strcmp(table->cells[k], name) != 0) return false;
    has_word |= !column->is_unnamed && !MfpNumberParse(column->name, &number);
  }
  return has_word;
}

// A row of data may start with # too, as in "#12,2024-01-31,7": an id or a colour in a column of text.
static bool IsCommentRow(const MfpTable *table)
{
  return table->is_comment &&
         !(table->cell_count == table->column_count && table->columns[0].kind == MFP_CELL_TEXT &&
           table->cells[0][1] && table->cells[0][1] != ' ');
}

PetscErrorCode MfpTableReadRow(MfpTable *table, bool *found)
{
  PetscFunctionBegin;
  do {
    PetscCall(MfpTableSplitLine(table, false, found));
  } while (*found && (IsCommentRow(table) || IsRepeatedHeader(table)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpTableHasExpectedCellCount(const MfpTable *table, int *cell_count, int *expected_count)
{
  *cell_count = table->cell_count, *expected_count = table->column_count;
  while (*cell_count > table->column_count && !*table->cells[*cell_count - 1]) --*cell_count;
  while (*expected_count > *cell_count && table->columns[*expected_count - 1].is_unnamed &&
         table->columns[*expected_count - 1].kind == MFP_CELL_MISSING)
    --*expected_count;
  return *cell_count == *expected_count;
}

PetscErrorCode MfpRaiseCellCountError(MfpLocation location, bool has_header, int cell_count,
                                      int expected_count)
{
  PetscFunctionBegin;
  MfpCheckAt(false, &location, "the row has %d cell%s where the %s %d", cell_count,
             cell_count == 1 ? "" : "s", has_header ? "header has" : "others have", expected_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTableCheckCellCount(const MfpTable *table)
{
  int cell_count, expected_count;
  if (MfpTableHasExpectedCellCount(table, &cell_count, &expected_count)) return PETSC_SUCCESS;
  return MfpRaiseCellCountError((MfpLocation){table->path, table->line}, table->header_line, cell_count,
                                expected_count);
}

bool MfpTableRowIsBlank(const MfpTable *table)
{
  for (int k = 0; k < table->cell_count; k++)
    if (*table->cells[k]) return false;
  return true;
}

// Returns true if `text`, the suffix of a number, can be a unit such as %, kg or m/s2.
static bool IsUnit(const char *text)
{
  const size_t length = strlen(text), plain = strcspn(text, "0123456789 ,;|:\t");
  const bool has_valid_start =
      *text == '%' || *text == '$' || (signed char)*text < 0 || (unsigned)((*text | 0x20) - 'a') < 26;
  return has_valid_start && length < sizeof((MfpTableColumn *)nullptr)->unit &&
         !MfpWordIsInList(text, "e|e+|e-") &&
         (plain == length || (plain + 1 == length && strchr("23", text[plain])));
}

// Parses a number and returns its unit suffix, which may be empty. Returns nullptr for a non-numeric cell.
static const char *ScanWithUnit(const char *cell, char decimal_separator, long double *value)
{
  const char *rest = MfpNumberScanCell(cell, decimal_separator, value);
  return rest && (!*rest || IsUnit(rest)) ? rest : nullptr;
}

MfpCellKind MfpCellClassify(const char *cell)
{
  double plain;
  long double value;
  MfpParsedTime parsed_time;
  if (MfpNumberParse(cell, &plain)) return MFP_CELL_NUMBER;
  if (!strpbrk(cell, "0123456789")) return MfpTextIsMissing(cell) ? MFP_CELL_MISSING : MFP_CELL_TEXT;
  const char *unit = ScanWithUnit(cell, '.', &value);
  if (!unit) unit = ScanWithUnit(cell, ',', &value);
  if (unit && !*unit) return MFP_CELL_NUMBER;
  if (MfpTimestampParse(cell, MFP_ANY_ORDER, &parsed_time, nullptr)) return MFP_CELL_TIME;
  return unit ? MFP_CELL_MEASURE : MfpTextIsMissing(cell) ? MFP_CELL_MISSING : MFP_CELL_TEXT;
}

char MfpCellDetectDecimalSeparator(const char *cell)
{
  long double point, comma;
  if (!strpbrk(cell, ".,")) return 0;
  const bool with_point = ScanWithUnit(cell, '.', &point), with_comma = ScanWithUnit(cell, ',', &comma);
  if (with_point && with_comma) return point == comma ? 0 : '?';
  return (char)(with_point ? '.' : with_comma ? ',' : 0);
}

// Sets the column's decimal separator from one cell. For an ambiguous cell such as 1,234, the delimiter's
// convention decides if it has one for that character.
static PetscErrorCode ResolveDecimalSeparator(MfpTable *table, MfpTableColumn *column, const char *cell)
{
  PetscFunctionBegin;
  column->decimal_separator = MfpCellDetectDecimalSeparator(cell);
  if (column->decimal_separator != '?') PetscFunctionReturn(PETSC_SUCCESS);
  column->decimal_separator = table->delimiter == ';' ? ',' : '.';
  MfpCheckAt(table->delimiter == ',' || strchr(cell, column->decimal_separator), table,
             "in column %s, %s could be a fraction or a whole number with a thousands separator; %s",
             column->name, cell,
             table->options.has_data_keys ? "set data.decimal = point or comma"
                                          : "save the file with commas between cells");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMissingMarkersCreate(MfpPool pool, MfpList texts, MfpMissingMarkers *markers)
{
  PetscFunctionBegin;
  markers->texts = texts;
  PetscCall(MfpAllocate(pool, texts.count, &markers->numbers));
  for (int k = 0; k < texts.count; k++)
    if (!MfpNumberParse(texts.items[k], &markers->numbers[k])) markers->numbers[k] = NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpMissingMarkersContain(const MfpMissingMarkers *markers, const char *cell, double value)
{
  for (int k = 0; k < markers->texts.count; k++)
    if (value == markers->numbers[k] || (*cell && !strcasecmp(cell, markers->texts.items[k]))) return true;
  return false;
}

MfpCellKind MfpCellClassifyWithMarkers(const MfpMissingMarkers *markers, const char *cell)
{
  return MfpMissingMarkersContain(markers, cell, NAN) ? MFP_CELL_MISSING : MfpCellClassify(cell);
}

PetscErrorCode MfpTableParseNumber(MfpTable *table, int index, const char *cell, double *value,
                                   MfpCellKind *kind)
{
  MfpTableColumn *column = &table->columns[index];
  long double extended_value;

  PetscFunctionBegin;
  if (!column->decimal_separator && column->kind != MFP_CELL_TEXT)
    PetscCall(ResolveDecimalSeparator(table, column, cell));
  const char *unit = column->decimal_separator == ',' ? nullptr : MfpNumberScan(cell, value);
  if (!unit || *unit) {
    unit = ScanWithUnit(cell, (char)(column->decimal_separator ? column->decimal_separator : '.'),
                        &extended_value);
    *value = unit ? (double)extended_value : NAN;
  }
  if (MfpMissingMarkersContain(&table->markers, cell, *value) || (!unit && MfpTextIsMissing(cell))) {
    *kind = MFP_CELL_MISSING;
  } else {
    if (unit && !column->is_unit_known &&
        (column->kind == MFP_CELL_MISSING || (column->kind == MFP_CELL_MEASURE) == !!*unit)) {
      snprintf(column->unit, sizeof column->unit, "%s", unit);
      column->is_unit_known = true;
    }
    const bool matches_unit = unit && (*unit ? !strcmp(unit, column->unit) : !*column->unit || *value == 0);
    *kind = matches_unit ? MFP_CELL_NUMBER : MFP_CELL_TEXT;
  }
  if (*kind != MFP_CELL_NUMBER) *value = NAN;
  column->is_unitless = column->is_unit_known && !*column->unit;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTableColumnSetName(MfpPool pool, const char *name, int index, MfpTableColumn *column)
{
  MfpNameBuffer buffer;
  name = MfpNameNormalize(name, false, &buffer);
  column->is_unnamed = !*name;
  return *name ? MfpFormatString(pool, &column->name, "%s", name)
               : MfpFormatString(pool, &column->name, "column%d", index + 1);
}

int MfpTableColumnsFind(int count, const MfpTableColumn *columns, const char *name)
{
  int found = -1;
  for (int k = count - 1; k >= 0; k--) {
    if (!strcmp(columns[k].name, name)) return k;
    if (MfpNameEquals(columns[k].name, name)) found = k;
  }
  return found;
}

PetscErrorCode MfpTableColumnsList(MfpPool pool, int count, const MfpTableColumn *columns, const char **list)
{
  MfpText text = {.pool = pool};

  PetscFunctionBegin;
  for (int k = 0; k < count; k++) PetscCall(MfpTextAppendItem(&text, k, count, columns[k].name));
  *list = text.text;
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpTableHasRowNames(const MfpTable *table)
{
  for (const MfpTableRow *row = table->sample; row < table->sample + table->sample_count; row++) {
    if (!*row->cells[0]) return false;
    for (const MfpTableRow *other = table->sample; other < row; other++)
      if (!strcmp(other->cells[0], row->cells[0])) return false;
  }
  return true;
}

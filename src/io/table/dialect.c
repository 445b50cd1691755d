// Infers a table's delimiter and decimal separators from its first rows.
#include "io/table/sample.h"

#include "io/limits.h"
#include "io/text/number.h"

#include <string.h>
#include <strings.h>

enum { SAMPLE_BYTES = 1 << 20, MIN_SAMPLE_ROW_COUNT = 8, CLASSIFIED_ROW_COUNT = 20 };

static PetscErrorCode CopyRow(MfpPool pool, const MfpTable *table, MfpTableRow *row)
{
  const int bytes = table->cell_offsets[table->cell_count];
  char *text;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, table->cell_count * (int64_t)sizeof(char *) + bytes, &text));
  *row = (MfpTableRow){(char **)text, table->cell_count, table->line};
  text = memcpy(row->cells + row->cell_count, table->text, (size_t)bytes);
  for (int k = 0; k < row->cell_count; k++) row->cells[k] = text + (table->cells[k] - table->text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void FindBody(MfpTableSample *sample)
{
  int data_row_count = 0, max_match_count = 0;
  for (int r = 0; r < sample->count; r++) data_row_count += !sample->is_comment[r];
  for (int r = 0, position = 0; r < sample->count; r++)
    if (data_row_count < 2 ? data_row_count == 0 || r > 0 || sample->count == 1
                           : !sample->is_comment[r] && position++ >= data_row_count / 2)
      sample->body[sample->body_count++] = r;
  for (int a = 0; a < sample->body_count && 2 * max_match_count <= sample->body_count; a++) {
    const int cell_count = sample->rows[sample->body[a]].cell_count;
    int match_count = 0;
    for (int b = 0; b < sample->body_count; b++)
      match_count += sample->rows[sample->body[b]].cell_count == cell_count;
    if (match_count > max_match_count) max_match_count = match_count, sample->column_count = cell_count;
  }
}

// Reads the first rows with the table's delimiter, and rewinds the source.
static PetscErrorCode ReadSample(MfpPool pool, MfpTable *table, bool lenient, MfpTableSample *sample)
{
  bool found = true;

  PetscFunctionBegin;
  memset(sample, 0, sizeof *sample);
  MfpSourceMark(table->source);
  while (sample->count < MFP_SAMPLE_ROW_COUNT) {
    const int64_t bytes = table->source->next_offset - table->source->marked_offset;
    if (bytes > (sample->count < MIN_SAMPLE_ROW_COUNT ? (int64_t)MFP_MAX_LINE_MIB << 19 : SAMPLE_BYTES) &&
        sample->count > 1)
      break;
    PetscCall(MfpTableSplitLine(table, lenient, &found));
    if (!found) break;
    if (MfpTableRowIsBlank(table)) continue;
    sample->is_comment[sample->count] = table->is_comment;
    PetscCall(CopyRow(pool, table, &sample->rows[sample->count++]));
  }
  MfpSourceRewind(table->source);
  FindBody(sample);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Scores a delimiter from 0 to 2: rows should have equal cell counts, and their cells should be values.
static double ScoreDelimiter(const MfpTableSample *sample, char delimiter)
{
  const int row_count = PetscMin(sample->body_count, CLASSIFIED_ROW_COUNT);
  double even_row_count = 0, value_bytes = 0, cell_bytes = 0;
  for (int b = 0; b < row_count; b++) {
    const MfpTableRow *row = &sample->rows[sample->body[b]];
    even_row_count += row->cell_count == sample->column_count ? 1 : row->cell_count > 1 ? 0.75 : 0;
    for (int k = 0; k < PetscMin(row->cell_count, 64); k++) {
      const double length = (double)strlen(row->cells[k]) + 1;
      cell_bytes += length, value_bytes += MfpCellClassify(row->cells[k]) != MFP_CELL_TEXT ? length : 0;
    }
  }
  if (delimiter == '\n') // "1,5" is one number only under a name that is one cell
    return value_bytes == cell_bytes && sample->count && !sample->is_comment[0] &&
                   !MfpIsDigit(*sample->rows[0].cells[0]) &&
                   MfpCellClassify(sample->rows[0].cells[0]) == MFP_CELL_TEXT
               ? 2
               : 0.3;
  if (sample->column_count < 2) return 0;
  const double score = even_row_count / row_count * (1 + value_bytes / cell_bytes);
  return delimiter == ' ' && score < 2 ? score / 2.5 : score;
}

// Returns true if a row above the body has text, and at least as many cells as the body.
static bool HasFullHeader(const MfpTableSample *sample)
{
  for (int r = 0; sample->body_count && r <= sample->body[0]; r++)
    for (int k = 0; sample->rows[r].cell_count >= sample->column_count && k < sample->rows[r].cell_count; k++)
      if (MfpCellClassify(sample->rows[r].cells[k]) == MFP_CELL_TEXT) return true;
  return false;
}

static PetscErrorCode ChooseDelimiter(MfpTable *table)
{
  static const char candidates[] = "\t;|, \n";
  const MfpSource *source = table->source;
  double best_score = 0;
  char chosen = '\n';
  bool has_header = false;
  MfpTableSample sample;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(source->pool, &pool));
  for (const char *c = candidates; *c && !(best_score == 2 && has_header); c++) {
    const size_t buffered_bytes = (size_t)(source->length - source->next_offset);
    if (c > candidates && !strchr(" \n", *c) &&
        !memchr(source->text + source->next_offset, *c, buffered_bytes))
      continue;
    table->delimiter = *c;
    PetscCall(ReadSample(pool, table, true, &sample));
    const double score = ScoreDelimiter(&sample, *c);
    if (*c == '\n' && score == 2 ? !has_header : score > best_score)
      best_score = score, chosen = *c, has_header = HasFullHeader(&sample);
  }
  table->delimiter = chosen;
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpCellKind FindMajorityKind(const MfpTable *table, const MfpTableSample *sample, int column)
{
  int counts[MFP_CELL_KIND_COUNT] = {0}, classified_count = 0;
  MfpCellKind majority = MFP_CELL_MISSING;
  for (int b = 0; b < sample->body_count && classified_count < CLASSIFIED_ROW_COUNT; b++) {
    const MfpCellKind kind = MfpCellClassifyWithMarkers(
        &table->markers, MfpTableRowGetCell(&sample->rows[sample->body[b]], column));
    if (kind == MFP_CELL_MISSING) continue;
    classified_count++;
    if (++counts[kind] > counts[majority]) majority = kind;
  }
  return majority;
}

// A column gets the decimal separator that most of its cells show, or else that of the whole table.
static void ChooseDecimalSeparators(MfpTable *table)
{
  int table_point_excess = 0; // points minus commas
  for (int k = 0; k < table->column_count; k++) {
    MfpTableColumn *column = &table->columns[k];
    int point_excess = 0;
    for (int r = 0; r < table->sample_count && abs(point_excess) < 5 && column->kind != MFP_CELL_TEXT; r++) {
      const char separator = MfpCellDetectDecimalSeparator(MfpTableRowGetCell(&table->sample[r], k));
      point_excess += (separator == '.') - (separator == ',');
    }
    column->decimal_separator = (char)(table->options.decimal_separator ? table->options.decimal_separator
                                       : point_excess > 0               ? '.'
                                       : point_excess < 0               ? ','
                                                                        : 0);
    table_point_excess += point_excess;
  }
  for (int k = 0; k < table->column_count && table_point_excess; k++)
    if (!table->columns[k].decimal_separator)
      table->columns[k].decimal_separator = table_point_excess > 0 ? '.' : ',';
}

static PetscErrorCode SkipToLine(MfpSource *source, int64_t number)
{
  char *line = "";

  PetscFunctionBegin;
  while (line && source->line + 1 < number) PetscCall(MfpSourceReadLine(source, &line));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Takes the delimiter from a spreadsheet's first line "sep=;".
static PetscErrorCode ReadSepLine(MfpTable *table)
{
  char *line;

  PetscFunctionBegin;
  MfpSourceMark(table->source);
  PetscCall(MfpSourceReadLine(table->source, &line));
  const bool has_declaration = line && !strncasecmp(line, "sep=", 4) && strlen(line) == 5;
  if (has_declaration && !table->delimiter) table->delimiter = line[4];
  MfpSourceRewind(table->source);
  if (has_declaration) PetscCall(MfpSourceReadLine(table->source, &line));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTableOpen(MfpSource *source, MfpTableOptions options, MfpTable *table)
{
  MfpTableSample *sample;
  int first, max_cell_count = options.names.count;

  PetscFunctionBegin;
  *table =
      (MfpTable){.source = source, .options = options, .path = source->path, .delimiter = options.delimiter};
  PetscCall(MfpMissingMarkersCreate(source->pool, options.missing, &table->markers));
  PetscCall(ReadSepLine(table));
  PetscCall(SkipToLine(source, options.header_line));
  if (!table->delimiter) PetscCall(ChooseDelimiter(table));
  PetscCall(MfpAllocate(source->pool, 1, &sample));
  PetscCall(ReadSample(source->pool, table, false, sample));
  if (sample->count == 0) PetscFunctionReturn(PETSC_SUCCESS);

  for (int r = 0; r < sample->count; r++)
    max_cell_count = PetscMax(max_cell_count, sample->rows[r].cell_count);
  PetscCall(MfpAllocate(source->pool, max_cell_count, &table->columns));
  for (int k = 0; k < max_cell_count; k++) table->columns[k].kind = FindMajorityKind(table, sample, k);
  PetscCall(MfpTableReadHeader(table, sample, &first));
  table->preamble = sample->rows;
  table->sample = sample->rows + first;
  table->sample_count = sample->count - first;
  ChooseDecimalSeparators(table);

  // Blank rows between the header and the data stay: without a time column they are missing values.
  bool found = true;
  for (table->line = 0; first > 0 && found && table->line < sample->rows[first - 1].line;)
    PetscCall(MfpTableSplitLine(table, false, &found));
  PetscFunctionReturn(PETSC_SUCCESS);
}

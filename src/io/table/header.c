// Finds a table's header among the titles, comments and units above its data.
#include "io/table/sample.h"

#include "io/table/vocabulary.h"
#include "io/text/names.h"
#include "io/text/number.h"
#include "io/time/pattern.h"

#include <string.h>

static bool IsValue(MfpCellKind kind)
{
  return kind != MFP_CELL_MISSING && kind != MFP_CELL_TEXT;
}

// Returns true if the row's numbers label the columns: "0,1,2" above fractions, or "Country,2021,2020,2019".
static bool HasNumericLabels(const MfpTable *table, const MfpTableSample *sample, const MfpTableRow *row)
{
  double previous = NAN, step = 0, value;
  int count = 0;
  bool is_above_fractions = true, is_index = true, is_even = true, has_dates = true;
  for (int k = 0; k < PetscMin(row->cell_count, sample->column_count); k++) {
    if (!MfpNumberParse(row->cells[k], &value)) continue;
    if (count == 1) step = value - previous;
    if (strpbrk(row->cells[k], ".eE") || (value - previous) * step <= 0) return false;
    is_even &= count == 0 || value - previous == step;
    is_index &= value == count++;
    has_dates = has_dates && MfpPatternInferFromNumbers(&value, 1, 1, true);
    previous = value;
    bool has_fraction = table->columns[k].kind == MFP_CELL_MISSING;
    for (int b = 0; b < sample->body_count && !has_fraction && is_index; b++)
      has_fraction = strpbrk(MfpTableRowGetCell(&sample->rows[sample->body[b]], k), ".,");
    is_above_fractions &= has_fraction;
  }
  const bool has_date_steps = previous > 1e4 ? fabs(step) <= 100 : is_even && fabs(step) <= 10;
  return (has_dates && count >= (has_date_steps ? 3 : 8)) ||
         (is_index && count >= 2 && (is_above_fractions || !*row->cells[0]));
}

// Returns true for the line of field formats in an RDB file, such as "5s 20d 14n".
static bool IsRdbFormatRow(const MfpTable *table, const MfpTableRow *row)
{
  bool has_number = false;
  for (int k = 0; k < row->cell_count; k++) {
    const char *type = row->cells[k] + strspn(row->cells[k], "0123456789");
    if (!MfpWordIsInList(type, "s|d|n")) return false;
    has_number |= MfpWordIsInList(type, "n");
  }
  return has_number && table->delimiter == '\t';
}

// Returns true for a comment that is a sentence, and so names no columns however many words it has.
static bool IsSentence(const MfpTable *table, const MfpTableRow *row)
{
  for (int k = 0; k < row->cell_count; k++) {
    const char *cell = row->cells[k];
    if (MfpWordIsInList(cell + (*cell == '#' || *cell == '%'),
                        "the|of|and|are|for|by|with|this|these|please|not") ||
        (table->delimiter == ' ' && *cell && strchr(",:", cell[strlen(cell) - 1])))
      return true;
  }
  return false;
}

typedef struct {
  int value_count;  // cells like those below them
  int word_count;   // other cells in columns of values
  int filled_count; // non-empty cells
  int repeat_count; // cells equal to the previous one
  bool has_time, has_time_name, has_unit;
} RowSummary;

static RowSummary SummarizeRow(const MfpTable *table, const MfpTableSample *sample, const MfpTableRow *row)
{
  RowSummary summary = {0};
  for (int k = 0; k < PetscMin(row->cell_count, sample->column_count); k++) {
    const MfpCellKind kind = MfpCellClassifyWithMarkers(&table->markers, row->cells[k]),
                      below = table->columns[k].kind;
    if (!*row->cells[k]) continue;
    summary.filled_count++;
    summary.repeat_count += k > 0 && !strcmp(row->cells[k], row->cells[k - 1]);
    summary.value_count += IsValue(kind) && (kind == below || !IsValue(below));
    summary.word_count += IsValue(below) && kind != below && kind != MFP_CELL_MISSING;
    summary.has_time |= kind == MFP_CELL_TIME && below == MFP_CELL_TIME;
    summary.has_time_name |=
        kind == MFP_CELL_TEXT && IsValue(below) && MfpNameGetTimeConfidence(row->cells[k]) > 0;
    summary.has_unit |= MfpNameIsUnit(row->cells[k]);
  }
  return summary;
}

static bool IsFollowedByHeader(const MfpTable *table, const MfpTableSample *sample, int index)
{
  for (const MfpTableRow *row = sample->rows + index + 1; row <= sample->rows + sample->body[0]; row++) {
    const RowSummary summary = SummarizeRow(table, sample, row);
    if (row->cell_count >= sample->column_count - 1 &&
        (summary.word_count > summary.value_count || HasNumericLabels(table, sample, row)))
      return true;
    if (summary.value_count && row->cell_count >= sample->column_count && summary.filled_count > 2)
      return false;
  }
  return false;
}

// Returns true if the row has about one cell per column. A comment must have exactly that many.
static bool HasHeaderShape(const MfpTable *table, const MfpTableSample *sample, int index)
{
  const MfpTableRow *row = &sample->rows[index];
  const bool is_comment = sample->is_comment[index],
             has_lone_marker = is_comment && table->delimiter == ' ' && !row->cells[0][1];
  const int extra_count = row->cell_count - has_lone_marker - sample->column_count;
  return is_comment ? extra_count == 0 && !IsSentence(table, row)
                    : extra_count >= -1 &&
                          !(row->cell_count == 1 && sample->column_count > 1 && table->delimiter == ' ');
}

// Sets `header` to the row above the data that names the most columns, or -1, and `first` to the first data
// row.
static void InferHeader(const MfpTable *table, const MfpTableSample *sample, int *header, int *first)
{
  const int column_count = sample->column_count;
  int best_score = 0, value_column_count = 0;
  for (int k = 0; k < column_count; k++) value_column_count += IsValue(table->columns[k].kind);
  *header = -1;
  for (*first = 0; *first < sample->count; ++*first) {
    const MfpTableRow *row = &sample->rows[*first];
    const RowSummary s = SummarizeRow(table, sample, row);
    const bool is_comment = sample->is_comment[*first], is_full = row->cell_count >= column_count;
    if (*header >= 0 && IsRdbFormatRow(table, row)) continue;
    if (!value_column_count && !is_comment && is_full && s.filled_count >= PetscMin(2, column_count)) break;
    const bool is_data =
        s.has_time || (!s.word_count && (s.value_count || (s.filled_count == column_count && *header >= 0)));
    const bool has_labels =
        (*header < 0 || 4 * s.filled_count > best_score) && HasNumericLabels(table, sample, row);
    const bool is_title = *header < 0 && is_data && (!is_full || s.filled_count <= 2) &&
                          s.filled_count < column_count && !s.has_time &&
                          IsFollowedByHeader(table, sample, *first);
    if (is_data && !has_labels && !is_title && !is_comment) break;

    if (!HasHeaderShape(table, sample, *first) || (!s.word_count && !has_labels) ||
        (s.filled_count == 1 && column_count > 2)) {
      // A comment names the columns only if no further text comes between it and the data.
      if (*header >= 0 && sample->is_comment[*header] && table->delimiter == ' ' && is_comment &&
          !s.has_time_name &&
          strpbrk(MfpTableRowGetCell(row, row->cell_count - 1), "abcdefghijklmnopqrstuvwxyz") &&
          !s.value_count)
        *header = -1, best_score = 0;
      continue;
    }
    const int score = 4 * s.filled_count - 2 * s.repeat_count - (has_labels ? 0 : 3 * s.value_count) +
                      6 * s.has_time_name - 2 * is_comment;
    if (score > best_score || (score == best_score && !s.has_unit)) best_score = score, *header = *first;
  }
  // A row with values below the header is data with an error, which the reader reports.
  for (int r = *first - 1; *header >= 0 && r > *header; r--)
    if (!sample->is_comment[r] && SummarizeRow(table, sample, &sample->rows[r]).value_count &&
        !IsRdbFormatRow(table, &sample->rows[r]))
      *first = r;
}

static PetscErrorCode HasRepeatedNames(const MfpTable *table, bool *has_repeats)
{
  MfpNames names = {.pool = table->source->pool};

  PetscFunctionBegin;
  for (int k = 0, index; k < table->column_count; k++)
    PetscCall(MfpNamesAdd(&names, table->columns[k].name, &index));
  *has_repeats = names.count < table->column_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Joins the rows of a header with several levels, such as Close above AAA, to names such as Close_AAA. An
// empty cell of an upper level continues a merged cell.
static PetscErrorCode JoinHeaderLevels(MfpTable *table, const MfpTableSample *sample, int header, int first)
{
  MfpPool pool = table->source->pool;
  int top = header, bottom = header;

  PetscFunctionBegin;
  for (int direction = -1; direction <= 1; direction += 2)
    for (int *end = direction < 0 ? &top : &bottom, r = header + direction; r >= 0 && r < first;
         r += direction) {
      if (sample->is_comment[r] || sample->rows[r].cell_count != table->column_count ||
          SummarizeRow(table, sample, &sample->rows[r]).filled_count < 2)
        break;
      *end = r;
    }
  const char **merged;
  PetscCall(MfpAllocate(pool, bottom + 1, &merged));
  for (int k = 0; k < table->column_count && top < bottom; k++) {
    MfpText name = {.pool = pool};
    for (int r = top; r <= bottom; r++) {
      if (*sample->rows[r].cells[k] || r >= header || k == 0) merged[r] = sample->rows[r].cells[k];
      PetscCall(MfpTextAppend(&name, "%s%s", name.length && *merged[r] ? "_" : "", merged[r]));
    }
    // pandas writes the index's name on a row of its own.
    const bool has_index_name = k == 0 && bottom + 1 < first && *sample->rows[bottom + 1].cells[0];
    PetscCall(MfpTableColumnSetName(pool, has_index_name ? sample->rows[bottom + 1].cells[0] : name.text, k,
                                    &table->columns[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode NameColumns(MfpTable *table, const MfpTableSample *sample, MfpTableRow header,
                                  bool is_comment)
{
  PetscFunctionBegin;
  if (is_comment && !header.cells[0][1] && table->delimiter == ' ') // as NumPy writes it
    header.cells++, header.cell_count--, is_comment = false;
  // R omits the column of row names from the header. With commas, an extra cell is more likely a decimal
  // comma.
  const int shift = header.cell_count == sample->column_count - 1 && table->delimiter != ',' && header.line &&
                    table->columns[sample->column_count - 1].kind != MFP_CELL_MISSING;
  table->column_count = header.cell_count ? header.cell_count + shift : sample->column_count;
  table->header_line = header.line;
  for (int k = 0; k < table->column_count; k++)
    PetscCall(MfpTableColumnSetName(table->source->pool,
                                    MfpTableRowGetCell(&header, k - shift) + (is_comment && k == shift), k,
                                    &table->columns[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTableReadHeader(MfpTable *table, const MfpTableSample *sample, int *first_data_row)
{
  const MfpTableOptions *options = &table->options;
  int header = options->header_line ? 0 : -1, first = header + 1;
  bool has_repeats = false;

  PetscFunctionBegin;
  if (!options->header_line && !options->no_header && !options->names.count)
    InferHeader(table, sample, &header, &first);
  for (int r = 0; options->is_header && r <= PetscMin(first, sample->count - 1); r++)
    if (!sample->is_comment[r] && (r < first || header < 0) &&
        options->is_header(&sample->rows[r], options->context)) {
      // The inference may take a first row with an error for a header or for units. Units name no row.
      const bool has_units = r + 1 < first && !*sample->rows[r + 1].cells[0] &&
                             !SummarizeRow(table, sample, &sample->rows[r + 1]).value_count;
      header = r, first = r + 1 + has_units;
      break;
    }
  const MfpTableRow declared_names = {(char **)options->names.items, options->names.count};
  PetscCall(NameColumns(table, sample, header >= 0 ? sample->rows[header] : declared_names,
                        header >= 0 && sample->is_comment[header]));
  if (header >= 0 && first > 1 && sample->rows[header].cell_count == table->column_count)
    PetscCall(HasRepeatedNames(table, &has_repeats));
  if (has_repeats) PetscCall(JoinHeaderLevels(table, sample, header, first));
  table->preamble_line_count = first - (header >= 0);
  *first_data_row = first;
  PetscFunctionReturn(PETSC_SUCCESS);
}

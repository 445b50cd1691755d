// Reads edge lists: tables with a source, a target and an optional weight column.
#include "io/network/readers.h"

#include "io/table/sample.h"
#include "io/table/vocabulary.h"
#include "io/text/number.h"
#include "io/time/parser.h"
#include "io/time/pattern.h"

#include <string.h>

#define SOURCE_WORDS "source|from|src|origin"
#define TARGET_WORDS "target|to|dst|dest|destination"
#define SOURCE_NAMES SOURCE_WORDS "|start|u|i|row|sender|tail|fromnodeid|exporter"
#define TARGET_NAMES TARGET_WORDS "|end|v|j|col|column|receiver|head|tonodeid|importer"
#define WEIGHT_NAMES "weight|weights|w|value|strength|count|flow"

typedef struct {
  MfpTable table;
  MfpEdgeList *list;
  int source_column, target_column;
  int weight_column, type_column; // -1 if there is none
  bool has_column_names;          // the source and target are named as such, or declared by a banner
  int64_t row_count;
} EdgeListReader;

static int FindColumn(const MfpTable *table, const char *names)
{
  for (int k = 0; k < table->column_count; k++)
    if (MfpWordIsInList(table->columns[k].name, names)) return k;
  return -1;
}

// Returns 2 if `name` is that of an edge's source or target, 1 if it starts like one, as from_station does,
// or 0.
static int ScoreNodeName(const char *name, bool is_target)
{
  char word[16];
  snprintf(word, sizeof word, "%.*s", (int)strcspn(name, "_ ."), name);
  if (MfpWordIsInList(name, is_target ? TARGET_NAMES : SOURCE_NAMES)) return 2;
  return MfpWordIsInList(word, is_target ? TARGET_WORDS : SOURCE_WORDS) && !MfpNameGetTimeConfidence(name);
}

static int FindNodeColumn(const MfpTable *table, bool is_target)
{
  int found = -1, best_score = 0;
  for (int k = 0; k < table->column_count; k++) {
    const char *name = table->columns[k].name;
    const int score =
        ScoreNodeName(name, is_target) * (1 + (MfpNameIsId(name) || MfpNameMatches("*node", name)));
    if (score > best_score) best_score = score, found = k;
  }
  return found;
}

bool MfpAreEdgeColumnNames(const char *source, const char *target)
{
  return ScoreNodeName(source, false) && ScoreNodeName(target, true);
}

static bool IsEdgeHeader(const MfpTableRow *row, const void *)
{
  bool has_source = false, has_target = false;
  for (int k = 0; k < row->cell_count; k++) {
    has_source |= strlen(row->cells[k]) > 1 && ScoreNodeName(row->cells[k], false);
    has_target |= ScoreNodeName(row->cells[k], true) > 0;
  }
  return has_source && has_target;
}

// Returns true if the table is square, and has its row labels as its header, a zero diagonal, symmetry, or
// cells that an edge list would not have: fractions as ids, or a weight of 0.
static bool ResemblesMatrix(const MfpTable *table)
{
  const int size = table->sample_count, first = table->column_count - size; // 1 with row labels
  bool has_labels = first == 1 && table->header_line, is_symmetric = true, has_zero_diagonal = true,
       has_odd_cells = false;
  if (first < 0 || first > 1 || size < 2 ||
      (first == 1 && !has_labels && table->columns[0].kind != MFP_CELL_TEXT))
    return false;
  for (int i = 0; i < size; i++) {
    has_labels = has_labels && !strcmp(table->sample[i].cells[0], table->columns[1 + i].name);
    for (int j = 0; j < size; j++) {
      const char *cell = MfpTableRowGetCell(&table->sample[i], first + j);
      double value = 0;
      if (*cell && !MfpNumberParse(cell, &value)) return false;
      has_zero_diagonal &= i != j || value == 0;
      has_odd_cells |= j < 2 ? value != floor(value) : value == 0;
      is_symmetric &= !strcmp(cell, MfpTableRowGetCell(&table->sample[j], first + i));
    }
  }
  return has_labels || has_odd_cells || (size > 2 && (is_symmetric || has_zero_diagonal));
}

// Returns the number of sampled cells of `column` that are dates or could be Unix times.
static int CountTimes(const MfpTable *table, int column)
{
  double value;
  int count = 0;
  for (const MfpTableRow *row = table->sample; row < table->sample + table->sample_count; row++)
    count += MfpNumberParse(MfpTableRowGetCell(row, column), &value) && MfpGetUnixTimeUnit(value) > 0;
  return table->columns[column].kind == MFP_CELL_TIME ? table->sample_count : count;
}

// Without a header, only a weight and times may follow the nodes. Anything else suggests another layout.
static PetscErrorCode CheckUnnamedColumns(const EdgeListReader *reader)
{
  const MfpTable *table = &reader->table;

  PetscFunctionBegin;
  for (int k = 2; k < table->column_count && !table->header_line && !reader->has_column_names &&
                  !reader->list->ignores_weights;
       k++)
    MfpCheck(k == reader->weight_column || table->columns[k].kind == MFP_CELL_MISSING ||
                 CountTimes(table, k) == table->sample_count,
             PETSC_COMM_SELF,
             "%s:%" PRId64
             ": column %d, \"%.40s\", is neither a weight nor a time; start the file with a header that "
             "names source, target and weight, or use network(..., unweighted) to ignore all but two columns",
             table->path, table->sample->line, k + 1, MfpTableRowGetCell(table->sample, k));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns true if the header shows that `column` is an edge's time or number. Two further columns must follow
// it.
static bool PrecedesNodes(const MfpTable *table, int column)
{
  const MfpTableColumn *info = &table->columns[column];
  if (!table->header_line) return false;
  if (info->is_unnamed) return column == 0 && MfpTableHasRowNames(table);
  if (MfpWordIsInList(info->name, "id")) return MfpNameIsSuccessor(info[1].name, info[2].name);
  return info->kind == MFP_CELL_TIME || MfpNameGetTimeConfidence(info->name) == 2 ||
         MfpWordIsInList(info->name, "edge_id|edge|year");
}

static PetscErrorCode ChooseColumns(EdgeListReader *reader)
{
  const MfpTable *table = &reader->table;
  int candidate_count = 0, candidate_column = -1;

  PetscFunctionBegin;
  MfpCheck(table->column_count >= 2, PETSC_COMM_SELF,
           "%s:%" PRId64 ": expected a source, a target and perhaps a weight", table->path,
           table->sample->line);
  reader->source_column = FindNodeColumn(table, false), reader->target_column = FindNodeColumn(table, true);
  const bool has_named_columns = reader->source_column >= 0 && reader->target_column >= 0;
  reader->has_column_names |= has_named_columns;
  reader->type_column = FindColumn(table, "type");
  MfpCheck(
      reader->has_column_names || !ResemblesMatrix(table), PETSC_COMM_SELF,
      "%s could be an adjacency matrix or a list of %d edges; save a matrix in the Matrix Market format, or "
      "start an edge list with the header source, target, weight",
      table->path, table->sample_count);
  if (!has_named_columns) {
    reader->source_column = 0;
    while (reader->source_column + 2 < table->column_count && PrecedesNodes(table, reader->source_column))
      reader->source_column++;
    reader->target_column = reader->source_column + 1;
  }
  MfpCheck(reader->has_column_names || table->column_count < 3 ||
               CountTimes(table, reader->source_column) < table->sample_count ||
               CountTimes(table, reader->target_column) > 0,
           PETSC_COMM_SELF,
           "%s:%" PRId64
           ": \"%.40s\" could be a time or a node; start the file with a header that names source and target",
           table->path, table->sample->line, MfpTableRowGetCell(table->sample, reader->source_column));
  MfpCheck(!MfpWordIsInList(table->columns[reader->target_column].name, "weight|weights"), PETSC_COMM_SELF,
           "%s:%" PRId64 ": expected a source and a target before the weight", table->path,
           table->header_line);
  for (int k = table->column_count - 1; k >= 0; k--) {
    const MfpTableColumn *column = &table->columns[k];
    const bool is_index =
        table->header_line && (column->is_unnamed || MfpNameGetTimeConfidence(column->name) == 2 ||
                               MfpWordIsInList(column->name, "id|edge_id|index|key|label|year"));
    if (k != reader->source_column && k != reader->target_column && !is_index &&
        (column->kind == MFP_CELL_NUMBER || column->kind == MFP_CELL_MEASURE))
      candidate_count++, candidate_column = k;
  }
  MfpCheck(reader->has_column_names || candidate_count <= 2, PETSC_COMM_SELF,
           "%s has %d columns, too many for an edge list without the names source, target "
           "and weight; a dense matrix needs the Matrix Market format",
           table->path, table->column_count);
  reader->weight_column = -1;
  if (reader->list->ignores_weights) PetscFunctionReturn(PETSC_SUCCESS);
  reader->weight_column = FindColumn(table, WEIGHT_NAMES);
  if (reader->weight_column == reader->source_column || reader->weight_column == reader->target_column)
    reader->weight_column = -1;
  MfpCheck(
      reader->weight_column >= 0 || candidate_count < 2 || !table->header_line, PETSC_COMM_SELF,
      "%s:%" PRId64
      ": %d columns could be the weight; name the weight column \"weight\", or use network(..., unweighted)",
      table->path, table->header_line, candidate_count);
  if (reader->weight_column < 0) reader->weight_column = candidate_column;
  if ((reader->list->weighted = reader->weight_column >= 0))
    PetscCall(
        MfpTextAppend(&reader->list->notes, "; weights from %s", table->columns[reader->weight_column].name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadEdge(EdgeListReader *reader)
{
  MfpTable *table = &reader->table;
  const int columns[] = {reader->source_column, reader->target_column};
  double weight = 1;

  PetscFunctionBegin;
  PetscCall(MfpTableCheckCellCount(table));
  for (int end = 0; end < 2; end++) {
    const char *id = table->cells[columns[end]];
    const bool is_numeric_column = table->columns[columns[end]].kind == MFP_CELL_NUMBER;
    MfpCheckAt(*id && !(is_numeric_column && !MfpIsDigit(*id) && MfpTextIsMissing(id)), table,
               "the edge has no %s", end ? "target" : "source");
  }
  if (reader->weight_column >= 0) {
    const char *cell = table->cells[reader->weight_column];
    MfpCellKind kind;
    PetscCall(MfpTableParseNumber(table, reader->weight_column, cell, &weight, &kind));
    MfpCheckAt(kind != MFP_CELL_MISSING, table,
               "the edge's weight is missing; give one, or use network(..., unweighted)");
    MfpCheckAt(kind == MFP_CELL_NUMBER, table, "the weight \"%.60s\" is not a number", cell);
  }
  // Gephi declares the direction of each edge.
  const bool is_mirrored =
      reader->type_column >= 0 && MfpWordIsInList(table->cells[reader->type_column], "undirected|mutual");
  PetscCall(MfpEdgeListAddNamed(reader->list, (MfpLocation){table->path, table->line},
                                table->cells[columns[0]], table->cells[columns[1]], weight, is_mirrored));
  reader->row_count++;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckWeightsAreNotTimes(const EdgeListReader *reader)
{
  const MfpEdgeList *list = reader->list;
  const MfpTable *table = &reader->table;
  bool has_unix_times = true;

  PetscFunctionBegin;
  if (!list->weighted || MfpWordIsInList(table->columns[reader->weight_column].name, WEIGHT_NAMES))
    PetscFunctionReturn(PETSC_SUCCESS);
  for (int64_t k = 0; k < list->edge_count && has_unix_times; k++)
    has_unix_times = MfpGetUnixTimeUnit(list->edges[k].weight) > 0;
  MfpCheck(
      !has_unix_times && !MfpPatternInferFromNumbers(&list->edges->weight, list->edge_count,
                                                     sizeof(MfpEdge) / sizeof(double), false),
      PETSC_COMM_SELF,
      "%s: all values of %s, such as %.15g, could be times; use network(..., unweighted) to ignore them, or "
      "name the column \"weight\" in a header if they are weights",
      table->path, table->columns[reader->weight_column].name, list->edges->weight);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Many formats start with "nodes edges" or "rows columns entries", which would read as an edge.
static PetscErrorCode CheckSizeLine(const EdgeListReader *reader)
{
  const MfpTable *table = &reader->table;
  const MfpTableRow *row = table->sample;
  const MfpEdgeList *list = reader->list;
  double sizes[3] = {0}, id;

  PetscFunctionBegin;
  bool is_size =
      !table->header_line && !reader->has_column_names && row->cell_count <= 3 && reader->row_count > 2;
  for (int k = 0; k < row->cell_count && is_size; k++) is_size = MfpNumberParse(row->cells[k], &sizes[k]);
  is_size = is_size && sizes[row->cell_count - 1] == (double)reader->row_count - 1;
  for (const MfpEdge *edge = list->edges + 1; edge < list->edges + list->edge_count && is_size; edge++)
    is_size = MfpNumberParse(MfpNamesGet(&list->ids, edge->row), &id) && id <= sizes[0] &&
              MfpNumberParse(MfpNamesGet(&list->ids, edge->column), &id) && id <= sizes[row->cell_count - 2];
  MfpCheck(!is_size, PETSC_COMM_SELF,
           "%s:%" PRId64
           ": the line could be an edge, or could give the numbers of nodes and edges; remove it or add "
           "a Matrix Market banner, or start an edge list with the header source, target",
           table->path, row->line);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// A first line such as "person1,person2" is an edge if either name occurs again. Otherwise it is ambiguous.
static PetscErrorCode CheckFirstEdge(const EdgeListReader *reader)
{
  const MfpEdgeList *list = reader->list;
  const MfpTable *table = &reader->table;

  PetscFunctionBegin;
  if (table->header_line || list->edge_count < 4 || list->weighted || table->columns[0].kind != MFP_CELL_TEXT)
    PetscFunctionReturn(PETSC_SUCCESS);
  for (const MfpEdge *edge = list->edges + 1; edge < list->edges + list->edge_count; edge++)
    if (PetscMin(edge->row, edge->column) <= list->edges[0].column) PetscFunctionReturn(PETSC_SUCCESS);
  MfpRaiseError(
      PETSC_COMM_SELF,
      "%s:%" PRId64
      ": \"%.40s\" and \"%.40s\" are in no other edge, so they could be nodes or the names of columns; "
      "start the file with the header source, target",
      table->path, table->sample->line, MfpNamesGet(&reader->list->ids, 0),
      MfpNamesGet(&reader->list->ids, list->edges[0].column));
}

// A malformed edge at the top of the file is parsed as a title or header; this detects it by its node ids.
static PetscErrorCode CheckPreambleRows(const EdgeListReader *reader)
{
  const MfpTable *table = &reader->table;

  PetscFunctionBegin;
  for (const MfpTableRow *row = table->preamble; row < table->sample; row++) {
    if (row->cell_count < table->column_count || strchr("#%", *row->cells[0])) continue;
    const char *source = row->cells[reader->source_column], *target = row->cells[reader->target_column];
    MfpCheck(MfpAreEdgeColumnNames(source, target) || (MfpNamesFind(&reader->list->ids, source) < 0 &&
                                                       MfpNamesFind(&reader->list->ids, target) < 0),
             PETSC_COMM_SELF,
             "%s:%" PRId64 ": the line names a node but is not a valid edge; correct it, or start it with #",
             table->path, row->line);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEdgeListReadTable(MfpSource *source, bool is_konect, MfpEdgeList *list)
{
  const MfpTableOptions konect_options = {.delimiter = ' ', .no_header = true},
                        options = {.is_header = IsEdgeHeader};
  EdgeListReader reader = {.list = list, .has_column_names = is_konect};

  PetscFunctionBegin;
  PetscCall(MfpTableOpen(source, is_konect ? konect_options : options, &reader.table));
  if (!reader.table.sample_count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(ChooseColumns(&reader));
  for (bool found = true; found;) {
    PetscCall(MfpTableReadRow(&reader.table, &found));
    if (found && !MfpTableRowIsBlank(&reader.table)) PetscCall(ReadEdge(&reader));
  }
  if (!list->edge_count || is_konect) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(CheckUnnamedColumns(&reader));
  PetscCall(CheckWeightsAreNotTimes(&reader));
  PetscCall(CheckSizeLine(&reader));
  PetscCall(CheckFirstEdge(&reader));
  PetscCall(CheckPreambleRows(&reader));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads one column of a table with one row per node.
#include "io/network/network.h"

#include "base/log.h"
#include "io/network/edges.h"
#include "io/series/shared.h"
#include "io/table/sample.h"
#include "io/table/vocabulary.h"

#include <xxhash.h>

typedef struct {
  MfpPool pool;
  const char *column;
  const MfpNetwork *network;
  MfpNames nodes; // the network's node ids, or the table's if there is no network
  double *values; // [nodes.count]
  int64_t unmatched_row_count;
  bool has_read_file;
} NodeTableReader;

static int FindNode(const MfpNames *nodes, const char *id)
{
  char buffer[48];
  MfpNameBuffer name_buffer;
  const int node = MfpNamesFind(nodes, MfpNameNormalize(id, false, &name_buffer));
  return node < 0 && MfpFormatNumericNodeId(id, buffer) ? MfpNamesFind(nodes, buffer) : node;
}

// Returns the number of distinct nodes among the sampled cells of `column`.
static int CountNodes(const NodeTableReader *reader, const MfpTable *table, int column)
{
  int nodes[MFP_SAMPLE_ROW_COUNT], count = 0;
  for (const MfpTableRow *row = table->sample; row < table->sample + table->sample_count; row++) {
    int index = 0;
    nodes[count] = FindNode(&reader->nodes, MfpTableRowGetCell(row, column));
    while (nodes[index] != nodes[count]) index++;
    count += index == count && nodes[count] >= 0;
  }
  return count;
}

// Chooses the column that contains the most node ids, and among those the one whose name is most like an
// id's.
static PetscErrorCode ChooseIdColumn(const NodeTableReader *reader, const MfpTable *table, int value_column,
                                     int *chosen)
{
  int best_score = -1, best_count = 0;

  PetscFunctionBegin;
  *chosen = -1;
  for (int k = 0; k < table->column_count; k++) {
    const MfpTableColumn *column = &table->columns[k];
    const int name_score =
        MfpWordIsInList(column->name, "id|node|node_id|vertex") ? 3
        : MfpNameIsId(column->name) || MfpWordIsInList(column->name, "name|label|code")
            ? 2
            : !column->is_unnamed && (k == 0 || column->kind == MFP_CELL_TEXT || column[-1].is_unnamed);
    if (k == value_column) continue;
    const int count = CountNodes(reader, table, k), score = 4 * count + name_score;
    if (k > 0 && !name_score) {
      MfpCheck(count < PetscMax(best_count, 3) || best_score % 4 > 1, PETSC_COMM_SELF,
               "%s: column %s could hold the network's nodes; name the column that does \"id\"", table->path,
               column->name);
    } else if (score > best_score) best_score = score, best_count = count, *chosen = k;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadRow(NodeTableReader *reader, MfpTable *table, int id_column, int value_column)
{
  const char *id = table->cells[id_column], *cell = table->cells[value_column];
  int node = FindNode(&reader->nodes, id);
  MfpNameBuffer buffer;
  MfpCellKind kind;

  PetscFunctionBegin;
  PetscCall(MfpTableCheckCellCount(table));
  MfpCheckAt(*id, table, "the row has no %s", table->columns[id_column].name);
  MfpCheckAt(node < 0 || isnan(reader->values[node]), table, "node %.60s has a second row", id);
  reader->unmatched_row_count += node < 0 && reader->network;
  if (node < 0 && reader->network) PetscFunctionReturn(PETSC_SUCCESS);
  if (node < 0) PetscCall(MfpNamesAdd(&reader->nodes, MfpNameNormalize(id, false, &buffer), &node));
  PetscCall(MfpGrowArray(reader->pool, node + 1, &reader->values));
  PetscCall(MfpTableParseNumber(table, value_column, cell, &reader->values[node], &kind));
  MfpCheckAt(kind == MFP_CELL_NUMBER, table, "\"%.60s\" in column %s is not a number", cell, reader->column);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool NamesColumn(const MfpTableRow *row, const void *column)
{
  for (int k = 0; k < row->cell_count && row->cell_count > 1; k++)
    if (MfpNameEquals(row->cells[k], column)) return true;
  return false;
}

static PetscErrorCode ReadFile(MfpSource *source, void *context)
{
  NodeTableReader *reader = context;
  MfpTable table;
  const char *list;
  int id_column;

  PetscFunctionBegin;
  MfpCheck(!reader->has_read_file, PETSC_COMM_SELF, "%s is a second file in the archive, and a table is one",
           source->path);
  reader->has_read_file = true;
  PetscCall(
      MfpTableOpen(source, (MfpTableOptions){.is_header = NamesColumn, .context = reader->column}, &table));
  MfpCheck(table.sample_count, PETSC_COMM_SELF, "%s has no rows of data", source->path);
  PetscCall(MfpTableColumnsList(source->pool, table.column_count, table.columns, &list));
  const int value_column = MfpTableColumnsFind(table.column_count, table.columns, reader->column);
  MfpCheck(value_column >= 0, PETSC_COMM_SELF, "%s has no column %s; it has %s", source->path, reader->column,
           list);
  for (int k = 0; k < value_column; k++)
    MfpCheck(strcmp(table.columns[k].name, table.columns[value_column].name) != 0, PETSC_COMM_SELF,
             "%s: two columns are named %s; rename one", source->path, reader->column);
  PetscCall(ChooseIdColumn(reader, &table, value_column, &id_column));
  MfpCheck(id_column >= 0, PETSC_COMM_SELF, "%s has no column of node ids, such as one named id; it has %s",
           source->path, list);
  for (bool found = true; found;) {
    PetscCall(MfpTableReadRow(&table, &found));
    if (found && !MfpTableRowIsBlank(&table)) PetscCall(ReadRow(reader, &table, id_column, value_column));
  }
  for (int node = 0; node < reader->nodes.count; node++)
    MfpCheck(!isnan(reader->values[node]), PETSC_COMM_SELF, "%s has no row whose %s is the network's node %s",
             source->path, table.columns[id_column].name, MfpNamesGet(&reader->nodes, node));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LoadNodeTable(NodeTableReader *reader, const char *path, MfpNodeTable *table)
{
  MfpNames sorted = {reader->pool};
  double *values;
  int node, *sorted_index;

  PetscFunctionBegin;
  for (int k = 0; reader->network && k < reader->network->node_count; k++) {
    PetscCall(MfpNamesAdd(&reader->nodes, MfpNetworkGetNodeName(reader->network, k), &node));
    PetscCall(MfpGrowArray(reader->pool, node + 1, &reader->values));
    reader->values[node] = NAN;
  }
  PetscCall(MfpSourceForEach(path, nullptr, ReadFile, reader));
  *table = (MfpNodeTable){reader->nodes.count, reader->values};
  if (reader->network) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpSortNodeIds(&reader->nodes, &sorted, &sorted_index));
  MfpCheck(table->node_count && sorted.count == table->node_count, PETSC_COMM_SELF, "%s has %s", path,
           table->node_count ? "two rows for one node" : "no rows of data");
  PetscCall(MfpAllocate(reader->pool, table->node_count, &values));
  for (int k = 0; k < table->node_count; k++) values[sorted_index[k]] = reader->values[k];
  table->value = values;
  table->label_hash = XXH3_64bits(sorted.text, (size_t)sorted.offsets[sorted.count]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpNodeTableRead(MfpPool pool, MPI_Comm comm, const char *path, const char *column,
                                const MfpNetwork *network, MfpNodeTable *table)
{
  NodeTableReader reader = {.column = column, .network = network};
  MfpSharedMemory *shared;
  int rank;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &reader.pool));
  reader.nodes.pool = reader.pool;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  *table = (MfpNodeTable){0};
  PetscCall(MfpSynchronizeError(comm, rank == 0 ? LoadNodeTable(&reader, path, table) : PETSC_SUCCESS));
  PetscCallMPI(MPI_Bcast(&table->node_count, 1, MPI_INT, 0, comm));
  PetscCallMPI(MPI_Bcast(&table->label_hash, 1, MPI_UINT64_T, 0, comm));
  PetscCall(
      MfpSharedMemoryCreate(pool, comm, 1, &MFP_SHARED_ARRAY(table->value, table->node_count), &shared));
  PetscCall(MfpSharedMemoryBroadcast(shared));
  if (reader.unmatched_row_count)
    MfpLog(comm, "table: %" PRId64 " rows of %s match no node of the network, and are ignored",
           reader.unmatched_row_count, path);
  PetscCall(MfpPoolDestroy(&reader.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

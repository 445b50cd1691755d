// Converts a list of edges to a matrix in compressed sparse row format.
#include "io/network/network.h"

#include "base/log.h"
#include "io/network/readers.h"
#include "io/series/shared.h"

#include <string.h>
#include <xxhash.h>

static PetscErrorCode ReadEdges(MfpSource *source, void *context)
{
  MfpEdgeList *list = context;

  PetscFunctionBegin;
  MfpCheck(!list->node_count, PETSC_COMM_SELF, "%s is a second file in the archive, and a network is one",
           source->path);
  PetscCall(MfpEdgeListRead(source, list));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Sorts by row and then column, with a counting sort on each.
static PetscErrorCode SortEdges(MfpEdgeList *list)
{
  MfpPool scratch;
  MfpEdge *buffer;
  int64_t *start;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(list->pool, &scratch));
  PetscCall(MfpAllocate(scratch, list->edge_count, &buffer));
  MfpProgress progress = MfpProgressBegin(PETSC_COMM_SELF, "sorted edge", 0, 2 * list->edge_count);
  for (int by_row = 0; by_row < 2; by_row++) {
    MfpEdge *from = by_row ? buffer : list->edges, *to = by_row ? list->edges : buffer;
    PetscCall(MfpAllocate(scratch, list->node_count + 1, &start));
    for (int64_t k = 0; k < list->edge_count; k++) start[1 + (by_row ? from[k].row : from[k].column)]++;
    for (int node = 0; node < list->node_count; node++) start[node + 1] += start[node];
    for (int64_t k = 0; k < list->edge_count; k++) {
      if (k % 65536 == 0) PetscCall(MfpProgressUpdate(&progress, by_row * list->edge_count + k));
      to[start[by_row ? from[k].row : from[k].column]++] = from[k];
    }
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Merges the edges of each node pair into one, with the sum or the mean of their weights.
static PetscErrorCode MergeDuplicateEdges(MfpEdgeList *list, bool use_mean, int64_t *duplicate_count)
{
  int64_t unique_count = 0;

  PetscFunctionBegin;
  PetscCall(SortEdges(list));
  *duplicate_count = 0;
  for (int64_t k = 0, count; k < list->edge_count; k += count) {
    MfpEdge edge = list->edges[k];
    for (count = 1; k + count < list->edge_count && list->edges[k + count].row == edge.row &&
                    list->edges[k + count].column == edge.column;
         count++)
      edge.weight += list->edges[k + count].weight;
    if (use_mean) edge.weight /= (double)count;
    if (edge.weight != 0) list->edges[unique_count++] = edge;
    *duplicate_count += count - 1;
  }
  list->edge_count = unique_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ApplyOptions(MfpEdgeList *list, MfpNetworkOptions options)
{
  int64_t duplicate_count;

  PetscFunctionBegin;
  for (int64_t k = 0; k < list->edge_count; k++) {
    MfpEdge *edge = &list->edges[k];
    if (options.transpose) *edge = (MfpEdge){edge->column, edge->row, edge->weight};
    if (options.unweighted) edge->weight = 1, list->weighted = false;
    if (options.no_loops && edge->row == edge->column) edge->weight = 0;
  }
  PetscCall(MergeDuplicateEdges(list, !list->weighted, &duplicate_count));
  if (duplicate_count)
    PetscCall(MfpTextAppend(&list->notes, "; %" PRId64 " repeated edges %s", duplicate_count,
                            list->weighted ? "add their weights" : "count once"));
  if (!options.undirected && !list->is_undirected) PetscFunctionReturn(PETSC_SUCCESS);
  for (int64_t k = list->edge_count - 1; k >= 0; k--) {
    const MfpEdge edge = list->edges[k];
    PetscCall(MfpEdgeListAppend(list, (MfpEdge){edge.column, edge.row, edge.weight}));
  }
  PetscCall(MergeDuplicateEdges(list, true, &duplicate_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode NameNodes(MfpEdgeList *list, MfpNetwork *network)
{
  int64_t *start = list->names.offsets;
  MfpText text = {list->pool, list->names.text};

  PetscFunctionBegin;
  if (!list->names.count) PetscCall(MfpAllocate(list->pool, list->node_count + 1, &start));
  for (int node = 0; node < list->node_count && !list->names.count; node++) {
    PetscCall(MfpTextAppend(&text, "%d%c", node + 1, 0));
    start[node + 1] = text.length;
  }
  network->name_offset = start, network->text = text.text;
  network->label_hash = XXH3_64bits(text.text, (size_t)network->name_offset[list->node_count]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildCompressedRows(const char *path, const MfpEdgeList *list, bool normalize,
                                          MfpNetwork *network)
{
  int64_t *row_start = (int64_t *)network->row_start, k = 0;
  int *column = (int *)network->column;
  double *weight = (double *)network->weight;

  PetscFunctionBegin;
  for (int row = 0; row < list->node_count; row++) {
    double sum = 0;
    for (row_start[row] = k; k < list->edge_count && list->edges[k].row == row; k++)
      column[k] = list->edges[k].column, sum += weight[k] = list->edges[k].weight;
    const bool is_empty = k == row_start[row];
    MfpCheck(isfinite(sum) && (is_empty || !normalize || (sum > 0 && isfinite(list->node_count / sum))),
             PETSC_COMM_SELF, "%s: the weights of node %s add up to %.9g%s", path,
             MfpNetworkGetNodeName(network, row), sum, normalize ? ", so its row cannot be normalized" : "");
    for (int64_t j = row_start[row]; j < k && normalize; j++) weight[j] *= list->node_count / sum;
    network->empty_row_count += is_empty;
  }
  row_start[list->node_count] = k;
  network->checksum = XXH3_64bits(row_start, (size_t)(list->node_count + 1) * sizeof *row_start);
  network->checksum = XXH3_64bits_withSeed(column, (size_t)k * sizeof *column, network->checksum);
  network->checksum = XXH3_64bits_withSeed(weight, (size_t)k * sizeof *weight, network->checksum);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LoadEdgeList(const char *path, MfpNetworkOptions options, MfpEdgeList *list,
                                   MfpNetwork *network)
{
  PetscFunctionBegin;
  PetscCall(MfpSourceForEach(path, nullptr, ReadEdges, list));
  PetscCall(ApplyOptions(list, options));
  PetscCall(NameNodes(list, network));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpNetworkRead(MfpPool pool, MPI_Comm comm, const char *path, MfpNetworkOptions options,
                              MfpNetwork *network)
{
  MfpPool scratch;
  MfpSharedMemory *shared;
  int rank;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCall(MfpPoolCreate(pool, &scratch));
  MfpEdgeList list = {scratch, .names = {scratch}, .ignores_weights = options.unweighted, .notes = {scratch}};
  *network = (MfpNetwork){0};
  PetscCall(
      MfpSynchronizeError(comm, rank == 0 ? LoadEdgeList(path, options, &list, network) : PETSC_SUCCESS));
  MfpSharedArray arrays[] = {
      MFP_SHARED_ARRAY(network->row_start, list.node_count + 1),
      MFP_SHARED_ARRAY(network->column, list.edge_count), MFP_SHARED_ARRAY(network->weight, list.edge_count),
      MFP_SHARED_ARRAY(network->name_offset, list.node_count),
      MFP_SHARED_ARRAY(network->text, rank == 0 ? network->name_offset[list.node_count] : 0)};
  PetscCall(MfpSharedMemoryCreate(pool, comm, sizeof arrays / sizeof *arrays, arrays, &shared));
  PetscCall(MfpSynchronizeError(comm, rank == 0 ? BuildCompressedRows(path, &list, options.normalize, network)
                                                : PETSC_SUCCESS));
  PetscCall(MfpSharedMemoryBroadcast(shared));

  uint64_t scalars[] = {(uint64_t)list.node_count, (uint64_t)network->empty_row_count, network->checksum,
                        network->label_hash};
  PetscCallMPI(MPI_Bcast(scalars, 4, MPI_UINT64_T, 0, comm));
  network->node_count = (int)scalars[0], network->empty_row_count = (int)scalars[1],
  network->checksum = scalars[2];
  network->label_hash = scalars[3];
  MfpLog(comm, "network: %s has %d nodes, %" PRId64 " directed edges and %d empty rows%s", path,
         network->node_count, list.edge_count, network->empty_row_count,
         list.notes.text ? list.notes.text : "");
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

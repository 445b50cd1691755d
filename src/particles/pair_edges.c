#include "particles/pair_edges.h"

#include "base/phase.h"
#include "io/network/network.h"

/// Temporary state for the setup of the edges.
typedef struct {
  MfpPool scratch;
  const MfpLabels *labels;
  const MfpNetwork *network;
  bool transposed;
  int rank_count;
  int64_t *node_first; ///< [network nodes + 1] each node's first particle in the population.
  int *ghost_first;    ///< [network nodes] each node's first ghost, or -1 if no local edge uses it.
} EdgeLayout;

static PetscErrorCode FindLocalNodes(MfpPool pool, EdgeLayout *layout, MfpPairEdges *edges)
{
  const MfpRange local = layout->labels->local;
  const int node_count = layout->network->node_count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(layout->scratch, (int64_t)node_count + 1, &layout->node_first));
  for (int node = 0; node < node_count; node++) {
    layout->node_first[node + 1] = MfpLabelsCountBelow(layout->labels, (node + 1.0) / node_count);
    if (layout->node_first[node + 1] <= local.first) edges->nodes.first++;
    else if (layout->node_first[node] < local.first + local.count) edges->nodes.count++;
  }
  PetscCall(MfpAllocate(pool, edges->nodes.count + 1, &edges->first_target));
  for (int64_t k = 1; k <= edges->nodes.count; k++)
    edges->first_target[k] =
        (int)PetscMin(layout->node_first[edges->nodes.first + k] - local.first, local.count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Visits the edges of this rank's nodes. If `links` is nullptr, counts node k's edges in row_start[k + 2]
/// and marks their source nodes. Otherwise stores each link at row_start[k + 1] and increments that entry.
static void VisitEdges(const EdgeLayout *layout, MfpPairEdges *edges)
{
  const MfpNetwork *network = layout->network;
  const MfpRange rows = layout->transposed ? (MfpRange){0, network->node_count} : edges->nodes;
  for (int64_t row = rows.first; row < rows.first + rows.count; row++)
    for (int64_t edge = network->row_start[row]; edge < network->row_start[row + 1]; edge++) {
      const int64_t column = network->column[edge], end = layout->transposed ? row : column;
      const int64_t k = (layout->transposed ? column : row) - edges->nodes.first;
      if (k < 0 || k >= edges->nodes.count) continue;
      if (edges->links) {
        const int count = (int)(layout->node_first[end + 1] - layout->node_first[end]);
        edges->links[edges->row_start[k + 1]++] =
            (MfpPairLink){.first = layout->ghost_first[end], .count = count, .weight = network->weight[edge]};
        edges->pair_count += (int64_t)count * (edges->first_target[k + 1] - edges->first_target[k]);
      } else {
        edges->row_start[k + 2]++;
        layout->ghost_first[end] = 0;
      }
    }
}

/// Assigns a ghost index to every particle of the marked nodes.
static PetscErrorCode AssignGhostIndices(MfpPool pool, const EdgeLayout *layout, MfpPairEdges *edges)
{
  const MfpLabels *labels = layout->labels;
  PetscInt *particles = nullptr;
  PetscLayout owners;

  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(pool, labels->local.count, &edges->self_ghost));
  for (int64_t i = 0; i < labels->local.count; i++) edges->self_ghost[i] = -1;
  for (int node = 0; node < layout->network->node_count; node++) {
    if (layout->ghost_first[node] < 0) continue;
    layout->ghost_first[node] = edges->ghost_count;
    for (int64_t particle = layout->node_first[node]; particle < layout->node_first[node + 1]; particle++) {
      const int64_t i = particle - labels->local.first;
      if (i >= 0 && i < labels->local.count) edges->self_ghost[i] = edges->ghost_count;
      PetscCall(MfpGrowArray(layout->scratch, edges->ghost_count + 1, &particles));
      particles[edges->ghost_count++] = (PetscInt)particle;
    }
  }
  PetscCall(
      PetscLayoutCreateFromSizes(labels->comm, (PetscInt)labels->local.count, PETSC_DECIDE, 1, &owners));
  PetscCall(PetscSFCreate(labels->comm, &edges->ghost_exchange));
  PetscCall(MfpPoolAdopt(pool, edges->ghost_exchange));
  PetscCall(PetscSFSetGraphLayout(edges->ghost_exchange, owners, edges->ghost_count, nullptr,
                                  PETSC_OWN_POINTER, particles));
  PetscCall(PetscLayoutDestroy(&owners));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Marks every node if most are marked, or if there is one rank. Contiguous ghosts need no packing.
static void CompleteDenseMarks(const EdgeLayout *layout)
{
  const int node_count = layout->network->node_count;
  int marked_count = 0;

  for (int node = 0; node < node_count; node++) marked_count += layout->ghost_first[node] == 0;
  if (marked_count > node_count / 2 || layout->rank_count == 1)
    memset(layout->ghost_first, 0, node_count * sizeof *layout->ghost_first);
}

static PetscErrorCode BuildLinks(MfpPool pool, EdgeLayout *layout, MfpPairEdges *edges)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(layout->scratch, layout->network->node_count, &layout->ghost_first));
  for (int node = 0; node < layout->network->node_count; node++) layout->ghost_first[node] = -1;
  PetscCall(MfpBufferCreate(pool, edges->nodes.count + 2, &edges->row_start));
  VisitEdges(layout, edges);
  for (int64_t k = 0; k < edges->nodes.count; k++) edges->row_start[k + 2] += edges->row_start[k + 1];
  CompleteDenseMarks(layout);
  PetscCall(AssignGhostIndices(pool, layout, edges));
  PetscCall(MfpBufferCreate(pool, edges->row_start[edges->nodes.count + 1], &edges->links));
  VisitEdges(layout, edges);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPairEdgesCreate(MfpPool pool, const MfpGraph *graph, MfpExpr support, MfpPairs *pairs)
{
  const MfpNode *lookup = &graph->nodes[support];
  EdgeLayout layout = {.labels = pairs->labels,
                       .network = graph->lookups[lookup->index].context,
                       .transposed = MfpDepends(graph, lookup->arg[0], MFP_ON_OTHER)};

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(pairs->labels->comm, &layout.rank_count));
  PetscCall(MfpAllocate(pool, 1, &pairs->edges));
  PetscCall(MfpPoolCreate(pool, &layout.scratch));
  PetscCall(FindLocalNodes(pool, &layout, pairs->edges));
  PetscCall(BuildLinks(pool, &layout, pairs->edges));
  PetscCall(MfpPoolDestroy(&layout.scratch));
  MfpPairEdges *edges = pairs->edges;
  edges->ghosts = pairs->sources.values;
  edges->ghost_stride = layout.rank_count == 1 ? pairs->stride : edges->ghost_count;
  if (layout.rank_count > 1)
    PetscCall(MfpBufferCreate(pool, edges->ghost_stride * pairs->population_count * pairs->sources.count,
                              &edges->ghosts));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPairEdgesExchangeGhosts(MfpPairs *pairs)
{
  const MfpPairEdges *edges = pairs->edges;
  const int64_t column_count = (int64_t)pairs->population_count * pairs->sources.count;

  PetscFunctionBegin;
  if (edges->ghosts == pairs->sources.values) PetscFunctionReturn(PETSC_SUCCESS);
  const double *sources = MfpGetHostArray(pairs->sources.values, column_count * pairs->stride, MFP_READ);
  double *ghosts = MfpGetHostArray(edges->ghosts, column_count * edges->ghost_stride, MFP_WRITE);
  MfpPhaseBegin(MFP_PHASE_EXCHANGE);
  for (int64_t k = 0; k < column_count; k++, sources += pairs->stride, ghosts += edges->ghost_stride) {
    PetscCall(PetscSFBcastBegin(edges->ghost_exchange, MPI_DOUBLE, sources, ghosts, MPI_REPLACE));
    PetscCall(PetscSFBcastEnd(edges->ghost_exchange, MPI_DOUBLE, sources, ghosts, MPI_REPLACE));
  }
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A network as rank 0 reads it: an unordered list of edges.
#pragma once

#include "io/text/names.h"
#include "io/text/source.h"

typedef struct {
  int row, column;
  double weight;
} MfpEdge;

typedef struct {
  MfpPool pool;
  int node_count;
  MfpNames names; ///< in node order; empty for a matrix, whose nodes are named 1, 2, ...
  MfpEdge *edges;
  int64_t edge_count;
  bool weighted;
  bool ignores_weights; ///< the option `unweighted`
  bool is_undirected;   ///< the file declares it, as the option `undirected` would
  bool mirrors_edges;   ///< the file declares that each line is an edge in both directions
  MfpNames ids;         ///< the node ids in order of appearance, while an edge list is read
  MfpText notes;        ///< log messages, each starting with "; "
} MfpEdgeList;

PetscErrorCode MfpEdgeListAppend(MfpEdgeList *list, MfpEdge edge);

/// Appends an edge between two node ids, and with `is_mirrored` its reverse too.
PetscErrorCode MfpEdgeListAddNamed(MfpEdgeList *list, MfpLocation location, const char *source,
                                   const char *target, double weight, bool is_mirrored);

/// Replaces the edges' indices into list->ids by the nodes' final numbers.
PetscErrorCode MfpEdgeListNumberNodes(MfpEdgeList *list);

/// Sorts `ids` numerically if all are numbers, in which case 7, 07 and 7.0 are the same node, and otherwise
/// by name. `sorted_index` [ids->count] receives the index of each id in `sorted`.
PetscErrorCode MfpSortNodeIds(const MfpNames *ids, MfpNames *sorted, int **sorted_index);

/// Returns a numeric `id` in the canonical form of MfpSortNodeIds, or nullptr if it is not a number.
const char *MfpFormatNumericNodeId(const char *id, char buffer[static 48]);

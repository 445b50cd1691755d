/// Measured networks and per-node tables, read from files.
#pragma once

#include "base/pool.h"

typedef struct {
  bool normalize; ///< each nonempty row integrates to 1 over the labels, so it sums to `node_count`
  bool transpose;
  bool undirected; ///< adds reverse edges; a pair listed both ways gets the mean of its two weights
  bool no_loops;
  bool unweighted; ///< every edge has the weight 1
} MfpNetworkOptions;

/// A read-only square matrix in compressed sparse row format, stored once per compute node. Network node k of
/// n covers the labels [k/n, (k+1)/n), and weight (k, l) is the graphon's value there. Nodes are sorted by
/// id: numerically if all ids are numbers, otherwise by name. In an edge list, "a b" is row a, column b.
typedef struct {
  int node_count, empty_row_count;
  const int64_t *row_start;   ///< [node_count + 1]
  const int *column;          ///< [row_start[node_count]], increasing within a row
  const double *weight;       ///< [row_start[node_count]], finite and nonzero
  const int64_t *name_offset; ///< [node_count] offsets into `text`; see MfpNetworkGetNodeName
  const char *text;
  uint64_t checksum;   ///< of the matrix
  uint64_t label_hash; ///< of the node ids
} MfpNetwork;

/// Collective. Reads a Matrix Market file or an edge list, and logs its size.
PetscErrorCode MfpNetworkRead(MfpPool pool, MPI_Comm comm, const char *path, MfpNetworkOptions options,
                              MfpNetwork *network);

static inline const char *MfpNetworkGetNodeName(const MfpNetwork *network, int node)
{
  return network->text + network->name_offset[node];
}

typedef struct {
  int node_count;
  const double *value; ///< [node_count], finite
  uint64_t label_hash; ///< of the node ids; 0 with a network, whose ids they are
} MfpNodeTable;

/// Collective. Reads one column of a table with one row per node, joined on the ids of `network`. If
/// `network` is nullptr, the table's ids define the nodes, sorted by the same rule.
PetscErrorCode MfpNodeTableRead(MfpPool pool, MPI_Comm comm, const char *path, const char *column,
                                const MfpNetwork *network, MfpNodeTable *table);

/// The edges of a network over which a pair sum runs, and the exchange of ghosts: copies of the sources that
/// this rank's particles interact with. Private to the pair sums.
#pragma once

#include <petscsf.h>

#include "kernels/pairs.h"
#include "particles/pairs.h"

typedef struct MfpPairEdges {
  MfpRange nodes;     ///< The nodes that contain this rank's particles.
  int *first_target;  ///< [nodes.count + 1] each node's first local particle.
  int64_t *row_start; ///< [nodes.count + 1] each node's first link.
  MfpPairLink *links;
  int64_t pair_count; ///< The number of pairs of particles on this rank's links.

  PetscSF ghost_exchange;
  int ghost_count;
  int64_t ghost_stride;
  double *ghosts;  ///< [populations][source columns][ghost_stride]; on one rank, the sources themselves.
  int *self_ghost; ///< [local particles] the ghost index of the particle itself, or -1.
} MfpPairEdges;

/// Collective. Sets pairs->edges. `support` is the network's lookup node in the graph.
PetscErrorCode MfpPairEdgesCreate(MfpPool pool, const MfpGraph *graph, MfpExpr support, MfpPairs *pairs);

/// Collective. Copies the sources to the ghosts.
PetscErrorCode MfpPairEdgesExchangeGhosts(MfpPairs *pairs);

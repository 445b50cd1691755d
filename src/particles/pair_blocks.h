/// Pair sums over a network's edges on the CPU. Each target's sources are cut into rows of bounded length,
/// and rows of equal length form rectangular blocks, as in the sliced ELLPACK format. The program then runs
/// on complete vectors for any distribution of degrees. Private to pairs.c.
#pragma once

#include "particles/pair_edges.h"

/// Sets pairs->blocks from pairs->edges.
PetscErrorCode MfpPairBlocksCreate(MfpPool pool, MfpPairs *pairs);

/// Adds the terms of all edges to pairs->sums, from the current ghosts.
PetscErrorCode MfpPairBlocksAccumulate(MfpPairs *pairs);

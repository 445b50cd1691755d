/// Pair sums on a device, by the kernels of kernels/pairs.h. Private to pairs.c.
#pragma once

#include "particles/pair_edges.h"

/// Sets pairs->kernels. Call it after pairs->edges is set.
PetscErrorCode MfpPairKernelsCreate(MfpPool pool, MfpPairs *pairs);

/// Sums over all current sources. If self_offset >= 0, local particle i is source self_offset + i and the
/// sums are overwritten; otherwise the sources are another rank's, and their terms are added.
PetscErrorCode MfpPairKernelsAccumulate(MfpPairs *pairs, int64_t source_count, int64_t self_offset);

/// Sets the sums from the edges and the current ghosts.
PetscErrorCode MfpPairKernelsSumEdges(MfpPairs *pairs);

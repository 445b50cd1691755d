/// Chooses the region of the states that the mesh covers.
///
/// Coarse solves alternate with a look at where the solution takes the states, until the mesh fits that
/// region. On a finite horizon a last best response on a much wider mesh looks for a better region elsewhere.
#pragma once

#include "tasks/control/grid/paths.h"
#include "tasks/control/grid/sequence.h"

typedef struct {
  MfpGridBox reachable; ///< Margins end here, since the model may be undefined beyond.
  MfpGridPathPlan plan; ///< Only `is_positive` is set.
  double noise_scales[MFP_GRID_MAX_DIMENSION][2];
} MfpGridDomain;

/// Returns the number of nodes along each axis of the first mesh.
int MfpGridGetDefaultNodeCount(const MfpGridProblem *problem);

/// Collective. Leaves the sequence with a preliminary solution on the chosen domain, with about `node_count`
/// nodes on each axis.
PetscErrorCode MfpGridChooseDomain(MfpGridSequence *sequence, MfpGridLabels *labels, int node_count,
                                   MfpGridDomain *domain);

/// Collective. Samples paths under the system's controls. If they leave its mesh, sets `is_extended`, and
/// sets `mesh` to a wider one with up to three times the nodes on each axis.
PetscErrorCode MfpGridExtendDomain(MfpGridDomain *domain, const MfpGridSystem *system, MfpGridMesh *mesh,
                                   bool *is_extended);

/// The transition of a stationary model: a Markov chain on the mesh, in continuous time.
///
/// Differences are central where that keeps the rates positive, and become upwind as the drift dominates.
#pragma once

#include "tasks/control/grid/transition.h"

/// Collective.
PetscErrorCode MfpGridBuildGenerator(MfpPool pool, const MfpGridMesh *mesh, MfpGridTransition *transition);

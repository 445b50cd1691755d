/// The transition of a finite-horizon model, with the events in the order of the particles' step: transitions
/// of finite states, drift and noise, crossings of a bound within the step, and jumps.
#pragma once

#include "tasks/control/grid/transition.h"

/// Collective. Builds the step on a mesh.
PetscErrorCode MfpGridBuildEulerStep(MfpPool pool, const MfpGridMesh *mesh, MfpGridTransition *transition);

/// Collective. Builds the step of a finite-horizon model for sampling paths. Work variable k holds the
/// standard normal sample of the Brownian motion of axis k, and work variable `dimension` that of the common
/// one.
PetscErrorCode MfpGridBuildSampledEulerStep(MfpPool pool, const MfpGridProblem *problem,
                                            MfpGridTransition *transition);

/// Builds the terminal cost, as a step without branches.
MfpGridTransition MfpGridBuildTerminalStep(const MfpGridProblem *problem);

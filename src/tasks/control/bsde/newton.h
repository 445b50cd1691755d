/// Minimizes the Hamiltonian over the bounded controls, by projected Newton steps built as formulas.
#pragma once

#include "tasks/control/bsde/hamiltonian.h"

/// Updates the controls of `point` by `damping` times a projected Newton step, with other particles' controls
/// fixed. If H is not quadratic, the step is limited to about |a| + `scale` [controls], and backtracks until
/// H decreases. `concave` is set to a formula that is 1 where H is not convex in the inactive controls.
/// Temporaries are allocated in `pool`.
PetscErrorCode MfpHamiltonianBuildNewtonStep(MfpPool pool, const MfpHamiltonian *hamiltonian,
                                             const double scale[], double damping, MfpExpr point[],
                                             MfpExpr *concave);

/// Anderson acceleration of a fixed point x = F(x), with a trust region.
///
/// A trial point whose residual norm exceeds that of the last few accepted points is rejected and shrinks the
/// region, but its secant pair is kept. Stiff maps, such as a large penalty on a mean, then converge too.
#pragma once

#include "base/pool.h"

typedef struct MfpGridAnderson_ *MfpGridAnderson;

/// `weights` [length] scale this rank's entries in the Euclidean norm, and must outlive the object.
PetscErrorCode MfpGridAndersonCreate(MfpPool pool, MPI_Comm comm, int64_t length, int depth,
                                     const double *weights, MfpGridAnderson *created);

/// Collective. Takes the trial point x and its residual F(x) - x, and overwrites x with the next trial point.
/// Sets `residual_norm`, which is infinite if the residual is not finite. The first residual must be finite.
PetscErrorCode MfpGridAndersonUpdate(MfpGridAnderson anderson, const double *residual, double *x,
                                     double *residual_norm);

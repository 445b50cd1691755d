/// The moments of formulas that contain random samples, given the label.
#pragma once

#include "model/model.h"
#include "tasks/control/riccati/affine.h"

/// Sets `moments` to the map whose local part is the covariance of formulas [count] at `time`, and whose
/// constant is their mean. Its entries are nullptr if a formula depends on the population or on a common
/// random variable, or if two are nonlinear in more than four random variables.
PetscErrorCode MfpComputeMoments(MfpPool pool, MfpGraph *graph, int count, const MfpExpr formulas[],
                                 double time, const MfpPoints *points, MfpAffine *moments);

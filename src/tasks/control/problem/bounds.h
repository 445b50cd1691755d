/// Projects arrays of controls onto the feasible set, outside a particle system. The set is defined by the
/// controls' bounds, and by each boundary.x = constrain whose drift does not depend on the population.
#pragma once

#include "model/model.h"
#include "nn/deeponet.h"

typedef struct MfpControlBounds_ *MfpControlBounds;

/// Whether the model restricts its controls.
static inline bool MfpModelBoundsControls(MfpModel model)
{
  return model->controls.is_bounded || MfpModelHasBoundary(model, MFP_BOUNDARY_CONSTRAIN);
}

/// Call after MfpModelSetUp. With `for_training`, it also compiles the adjoint, and shrinks the set by a
/// relative 1e-10, so that a system's own projection of the result has the derivative 1.
PetscErrorCode MfpControlBoundsCreate(MfpPool pool, MfpModel model, bool for_training,
                                      MfpControlBounds *bounds);

/// Projects `raw` into `clipped`. Both are [controls][particle count] and must not overlap.
void MfpControlBoundsApply(MfpControlBounds bounds, double time, MfpParticleView particles, const double *raw,
                           double *clipped);

/// Sets raw_bar [controls][particle count], and adds to states_bar [states][particle count].
void MfpControlBoundsApplyAdjoint(MfpControlBounds bounds, double time, MfpParticleView particles,
                                  const double *raw, const double *clipped_bar, double *raw_bar,
                                  double *states_bar);

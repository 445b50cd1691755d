/// The DeepONetCyl networks of p and Z: the policy of an FBSDE's system, and their storage in model.h5.
#pragma once

#include "tasks/control/bsde/fbsde.h"

/// The FBSDE's model and Hamiltonian must be set. The initial scalings are the identity.
PetscErrorCode MfpFbsdeCreateNetworks(MfpPool pool, const MfpDeepOnetSettings *settings, int64_t seed,
                                      MfpFbsde *fbsde);

/// Collective. The file also stores the control scaling, the damping and the segment count. Loading fails if
/// the networks' shapes do not match the model.
PetscErrorCode MfpFbsdeSave(const MfpFbsde *fbsde, MfpFile file);
PetscErrorCode MfpFbsdeLoad(MfpPool pool, MfpFile file, MfpFbsde *fbsde);

/// The policy maps the leading states X to the controls (p, Z). It computes p only at the start of a segment.
PetscErrorCode MfpFbsdeCreatePolicy(MfpPool pool, const MfpFbsde *fbsde, MfpPolicy *policy);

/// Calls MfpFeedbackReserveTape for a system with that policy.
PetscErrorCode MfpFbsdeReserveTape(MfpSystem system);

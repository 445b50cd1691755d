/// An FBSDE's control as a strategy. It depends on the path through Y, so it is not a feedback. The FBSDE is
/// first solved on a system's noise, and the system then replays the stored controls.
#pragma once

#include "tasks/control/bsde/fbsde.h"

/// Retains `fbsde`, which must not change afterwards.
PetscErrorCode MfpFbsdeCreateStrategy(MfpPool pool, const MfpFbsde *fbsde, MfpStrategy *strategy);

/// Dispatches a deck to its task.
#pragma once

#include "io/store/run.h"
#include "mfp/run.h"

/// Every section that a deck may have, ending with nullptr.
extern const MfpSection *const mfp_sections[];

/// Collective, on any communicator, with PETSc initialized and errors captured. After an error that is not
/// collective (see MfpErrorIsCollective) nothing is released, since only MPI_Abort can follow. `outcome` may
/// be nullptr.
PetscErrorCode MfpTaskRun(MPI_Comm comm, const MfpRunRequest *request, MfpRunOutcome *outcome);

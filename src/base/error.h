/// Error handling. A user input error produces one message; any other error keeps PETSc's traceback.
#pragma once

#include <inttypes.h>

#include "base/compat.h"

/// Raises a user input error. Pass a communicator only if all of its ranks raise the same error; otherwise
/// pass PETSC_COMM_SELF, and propagate the error with MfpSynchronizeError in a caller.
#define MfpRaiseError(comm, ...) SETERRQ(comm, PETSC_ERR_USER_INPUT, __VA_ARGS__)
#define MfpCheck(condition, comm, ...) PetscCheck(condition, comm, PETSC_ERR_USER_INPUT, __VA_ARGS__)

/// The error code with which a computation unwinds after a stop request; see base/progress.h. Propagate it.
#define MFP_ERROR_STOPPED PETSC_ERR_SIG

/// Calls a SUNDIALS function and raises an error if its return flag is negative.
#define MfpCallSundials(...)                                                                       \
  do {                                                                                             \
    const int flag_ = __VA_ARGS__;                                                                 \
    PetscCheck(flag_ >= 0, PETSC_COMM_SELF, PETSC_ERR_LIB, "%s returned %d", #__VA_ARGS__, flag_); \
  } while (0)

/// Between these two calls, errors are recorded instead of printed.
PetscErrorCode MfpErrorBeginCapture(void);
PetscErrorCode MfpErrorEndCapture(void);

/// Returns the message of the last error on this rank.
const char *MfpErrorGetMessage(void);

/// Returns whether the last error was raised on every rank of `comm`. If not, the other ranks may be blocked
/// in a collective call, and only MPI_Abort can terminate them.
bool MfpErrorIsCollective(MPI_Comm comm);

/// Collective. Takes the `error_code` of rank-local work. If it is nonzero on any rank, raises an error on
/// all ranks with the message of the lowest failed rank:
///
///     PetscCall(MfpSynchronizeError(comm, rank == 0 ? ReadFile(path) : PETSC_SUCCESS));
PetscErrorCode MfpSynchronizeError(MPI_Comm comm, PetscErrorCode error_code);

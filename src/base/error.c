#include "base/error.h"

#include <stdio.h>
#include <string.h>

static struct {
  char message[4096];
  int rank_count; // size of the communicator on which the error was raised
} last_error;

static PetscErrorCode RecordError(MPI_Comm comm, int line, const char *function, const char *file,
                                  PetscErrorCode code, PetscErrorType type, const char *message,
                                  void *context)
{
  (void)context;
  if (type == PETSC_ERROR_INITIAL) {
    MPI_Comm_size(comm, &last_error.rank_count);
    snprintf(last_error.message, sizeof last_error.message, "%s", message ? message : "");
  }
  if (code != PETSC_ERR_USER_INPUT && code != MFP_ERROR_STOPPED) {
    const size_t length = strlen(last_error.message);
    snprintf(last_error.message + length, sizeof last_error.message - length, "\n  in %s (%s:%d)", function,
             file, line);
  }
  return code;
}

PetscErrorCode MfpErrorBeginCapture(void)
{
  last_error.message[0] = '\0';
  return PetscPushErrorHandler(RecordError, nullptr);
}

PetscErrorCode MfpErrorEndCapture(void)
{
  return PetscPopErrorHandler();
}

const char *MfpErrorGetMessage(void)
{
  return last_error.message;
}

bool MfpErrorIsCollective(MPI_Comm comm)
{
  int rank_count;
  MPI_Comm_size(comm, &rank_count);
  return last_error.rank_count >= rank_count;
}

PetscErrorCode MfpSynchronizeError(MPI_Comm comm, PetscErrorCode error_code)
{
  int rank, rank_count;
  char message[sizeof last_error.message];

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  // A failure on any rank takes precedence over a stop.
  int priority = !error_code ? 2 * rank_count : error_code == MFP_ERROR_STOPPED ? rank_count + rank : rank;
  PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &priority, 1, MPI_INT, MPI_MIN, comm));
  if (priority == 2 * rank_count) PetscFunctionReturn(PETSC_SUCCESS);
  memcpy(message, last_error.message, sizeof message);
  PetscCallMPI(MPI_Bcast(message, sizeof message, MPI_CHAR, priority % rank_count, comm));
  SETERRQ(comm, priority < rank_count ? PETSC_ERR_USER_INPUT : MFP_ERROR_STOPPED, "%s", message);
}

#include "io/store/watchdog.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct MfpWatchdog_ {
  MPI_Comm comm;
  const char *path;
  const volatile int *error_number; // the errno of the writing thread
  timer_t timer;
  struct timespec period;
};

bool MfpIsWriteFailure(int error_number)
{
  return error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG || error_number == EIO ||
         error_number == EROFS || error_number == ESTALE;
}

/// Runs in a timer thread.
static void CheckWriteError(union sigval value)
{
  MfpWatchdog watchdog = value.sival_ptr;
  const int error_number = *watchdog->error_number;

  if (!MfpIsWriteFailure(error_number)) return;
  fprintf(stderr, "error: cannot write %s: %s\n", watchdog->path, strerror(error_number));
  MPI_Abort(watchdog->comm, EXIT_FAILURE);
  _exit(EXIT_FAILURE); // MPICH returns
}

static PetscErrorCode ReleaseTimer(void *object)
{
  timer_delete(((MfpWatchdog)object)->timer);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpWatchdogCreate(MfpPool pool, MPI_Comm comm, const char *path, MfpWatchdog *watchdog)
{
  int rank;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCall(MfpAllocate(pool, 1, watchdog));
  // The timeout grows with the rank, so that only the lowest failed rank prints its message.
  **watchdog = (struct MfpWatchdog_){comm, path, &errno, .period = {.tv_sec = 2 + 2 * PetscMin(rank, 15)}};
  struct sigevent event = {.sigev_notify = SIGEV_THREAD,
                           .sigev_notify_function = CheckWriteError,
                           .sigev_value.sival_ptr = *watchdog};
  PetscCheck(timer_create(CLOCK_MONOTONIC, &event, &(*watchdog)->timer) == 0, PETSC_COMM_SELF, PETSC_ERR_SYS,
             "cannot create a timer: %s", strerror(errno));
  PetscCall(MfpPoolDefer(pool, ReleaseTimer, *watchdog));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpWatchdogArm(MfpWatchdog watchdog)
{
  errno = 0;
  if (watchdog)
    timer_settime(watchdog->timer, 0, &(struct itimerspec){watchdog->period, watchdog->period}, nullptr);
}

void MfpWatchdogDisarm(MfpWatchdog watchdog)
{
  if (watchdog) timer_settime(watchdog->timer, 0, &(struct itimerspec){0}, nullptr);
}

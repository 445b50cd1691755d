/// A watchdog for parallel writes. If a write fails on one rank, parallel HDF5 can deadlock, and Open MPI
/// reports a failed collective write as a success. The failed call's errno is the only indication.
#pragma once

#include "base/pool.h"

typedef struct MfpWatchdog_ *MfpWatchdog;

/// Monitors this thread's writes to `path` until `pool` is destroyed.
PetscErrorCode MfpWatchdogCreate(MfpPool pool, MPI_Comm comm, const char *path, MfpWatchdog *watchdog);

/// If a write fails after this call and MfpWatchdogDisarm does not follow within the timeout, aborts the job
/// with the error. Always clears errno; `watchdog` may be nullptr.
void MfpWatchdogArm(MfpWatchdog watchdog);
void MfpWatchdogDisarm(MfpWatchdog watchdog);

/// Returns whether `error_number`, an errno value, means that data was not written to disk.
bool MfpIsWriteFailure(int error_number);

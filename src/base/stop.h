/// Requests to stop a run: signals, the wall limit, the stop file and the host's progress hook. The state is
/// process-wide, and no function here is collective. base/progress.h and io/store/checkpoint.h act on it.
#pragma once

#include "base/pool.h"

/// If ranks have different reasons, the largest applies.
typedef enum : int {
  MFP_STOP_NONE,
  MFP_STOP_WALL_LIMIT,
  MFP_STOP_CALLBACK,
  MFP_STOP_SIGNAL,
  MFP_STOP_FILE
} MfpStopReason;

/// The values of `stopped_by` in summary.json; nullptr for MFP_STOP_NONE.
extern const char *const mfp_stop_reason_names[];

/// Installs handlers: SIGUSR1 requests a stop, and so do SIGTERM and SIGINT after MfpStopDeferTermination.
void MfpInstallSignalHandlers(void);

/// From now on, SIGTERM and a first SIGINT request a stop instead of terminating the process.
void MfpStopDeferTermination(void);

/// Monitors a run on `comm` until `pool` is destroyed: its `wall_limit` in seconds from `start_time`, and the
/// stop file in `directory`, which may be nullptr.
PetscErrorCode MfpStopBeginMonitoring(MfpPool pool, MPI_Comm comm, double start_time, double wall_limit,
                                      const char *directory);

/// Returns whether this process is rank 0 of the monitored run, or no run is monitored.
bool MfpStopIsRootProcess(void);

/// Records a request. MFP_STOP_NONE clears the recorded one.
void MfpStopSetRequest(MfpStopReason reason);

/// Returns the recorded request, without polling.
MfpStopReason MfpStopGetRequest(void);

/// Polls for a request. The wall limit counts as reached `margin_seconds` early. The stop file is checked
/// only if `check_file` is set, so that not every rank polls the file system.
MfpStopReason MfpStopPoll(double margin_seconds, bool check_file);

/// Polls on behalf of a phase that has no checkpoints, and returns a request only once it has been pending
/// for a grace period, in which the run may still finish or reach a checkpoint. A wall limit of 0 means "at
/// the first checkpoint", and is never returned.
MfpStopReason MfpStopPollOverdue(bool check_file);

/// Extends the grace period to the `seconds` of work that the next checkpoint would save.
void MfpStopSetUnsavedWork(double seconds);

/// Removes a stop file that requests a stop, unless it has content. Call it on one rank.
void MfpStopRemoveFile(void);

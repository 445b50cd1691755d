/// Progress lines and stop requests for any loop that may take more than two seconds:
///
///     MfpProgress progress = MfpProgressBegin(comm, "Riccati step", 0, step_count);
///     for (int64_t step = 0; step < step_count; step++) {
///       ...
///       PetscCall(MfpProgressUpdate(&progress, step + 1));
///     }
///
/// On a terminal one line is redrawn; a file receives lines at increasing intervals.
#pragma once

#include "base/error.h"

typedef struct {
  MPI_Comm comm;
  const char *unit;
  int64_t initial_count, total_count;
  double start_time, last_redraw_time, last_log_time, last_sync_time;
  int update_count, update_stride; ///< updates since the last synchronization, and between two of them
} MfpProgress;

/// Starts timing, with `completed_count` of `total_count` units (such as "iteration") already complete.
/// `total_count` is 0 if it is unknown.
[[nodiscard]] MfpProgress MfpProgressBegin(MPI_Comm comm, const char *unit, int64_t completed_count,
                                           int64_t total_count);

/// Collective: every rank calls it equally often, but few calls communicate. Shows the progress of a phase
/// that lasts over a second, and raises MFP_ERROR_STOPPED if a stop was requested. For rank-local work, begin
/// with PETSC_COMM_SELF inside a call that MfpSynchronizeError wraps.
PetscErrorCode MfpProgressUpdate(MfpProgress *progress, int64_t completed_count);

/// Only shows the progress, for a loop that stops through MfpCheckpointPoll. It is rate-limited and not
/// collective. `format` gives the metrics printed beside the count.
[[gnu::format(printf, 3, 4)]] void MfpProgressPrint(MfpProgress *progress, int64_t completed_count,
                                                    const char *format, ...);

/// Receives the progress up to ten times a second, also in quiet mode, and returns nonzero to request a stop.
/// `metrics` may be empty.
typedef int (*MfpProgressHook)(void *context, const char *unit, int64_t completed_count, int64_t total_count,
                               const char *metrics);

/// Sets this process's hook, which may be nullptr, and clears an earlier stop request. Ranks may differ.
void MfpProgressSetHook(MfpProgressHook hook, void *context);

/// Returns the number of calls until the ranks next synchronize, given that the slowest rank took `seconds`
/// for the last `call_count` calls. It grows gradually and is capped, in case the work per call increases.
int MfpChooseSyncStride(int call_count, double seconds, double interval_seconds);

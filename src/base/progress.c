#include "base/progress.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/phase.h"
#include "base/ranks.h"
#include "base/stop.h"

constexpr double sync_interval_seconds = 0.1;
constexpr double redraw_interval_seconds = 0.2;
constexpr double first_line_seconds = 1;

static struct {
  MfpProgressHook function;
  void *context;
  double last_call_time;
} host_hook;

void MfpProgressSetHook(MfpProgressHook hook, void *context)
{
  host_hook.function = hook;
  host_hook.context = context;
  host_hook.last_call_time = 0;
  MfpStopSetRequest(MFP_STOP_NONE);
}

int MfpChooseSyncStride(int call_count, double seconds, double interval_seconds)
{
  constexpr int max_stride = 32;
  return (int)PetscMin(interval_seconds * call_count / (seconds + 1e-9),
                       PetscMin(2 * call_count, max_stride));
}

MfpProgress MfpProgressBegin(MPI_Comm comm, const char *unit, int64_t completed_count, int64_t total_count)
{
  const double now = MfpGetTime();
  return (MfpProgress){.comm = comm,
                       .unit = unit,
                       .initial_count = completed_count,
                       .total_count = total_count,
                       .start_time = now,
                       .last_redraw_time = now,
                       .last_sync_time = now};
}

static bool IsFirstRank(MPI_Comm comm)
{
  int rank;
  MPI_Comm_rank(comm, &rank);
  return rank == 0;
}

static void DrawLine(MfpProgress *progress, double now, int64_t completed_count, const char *metrics,
                     bool is_final)
{
  const double elapsed = now - progress->start_time;
  const char *separator = *metrics ? "  " : "";
  char line[256];

  if (progress->total_count > 0) {
    const double seconds_per_unit = elapsed / (double)PetscMax(1, completed_count - progress->initial_count);
    const long remaining =
        (long)(seconds_per_unit * (double)PetscMax(0, progress->total_count - completed_count) + 0.5);
    snprintf(line, sizeof line, "%s %" PRId64 "/%" PRId64 "%s%s  %ld:%02ld:%02ld left", progress->unit,
             completed_count, progress->total_count, separator, metrics, remaining / 3600,
             remaining / 60 % 60, remaining % 60);
  } else {
    snprintf(line, sizeof line, "%s %" PRId64 "%s%s", progress->unit, completed_count, separator, metrics);
  }
  const bool is_due = progress->last_log_time > 0
                          ? now - progress->last_log_time >= PetscMin(2 + elapsed / 10, 300)
                          : elapsed >= first_line_seconds;
  if (is_due) progress->last_log_time = now;
  if (is_final) MfpLog(PETSC_COMM_SELF, "%s", line);
  else MfpLogStatus(line, is_due);
}

static bool IsHookDue(double now)
{
  return host_hook.function && now - host_hook.last_call_time >= sync_interval_seconds;
}

static bool IsRedrawDue(const MfpProgress *progress, double now)
{
  return now - progress->last_redraw_time >= redraw_interval_seconds;
}

static void ReportProgress(MfpProgress *progress, double now, int64_t completed_count, const char *metrics,
                           bool is_final)
{
  if (IsHookDue(now) || (host_hook.function && is_final)) {
    if (host_hook.function(host_hook.context, progress->unit, completed_count, progress->total_count,
                           metrics))
      MfpStopSetRequest(MFP_STOP_CALLBACK);
    host_hook.last_call_time = MfpGetTime();
  }
  if (!is_final && !IsRedrawDue(progress, now)) return;
  progress->last_redraw_time = now;
  if (MfpStopIsRootProcess() && IsFirstRank(progress->comm))
    DrawLine(progress, now, completed_count, metrics, is_final);
}

void MfpProgressPrint(MfpProgress *progress, int64_t completed_count, const char *format, ...)
{
  const double now = MfpGetTime();
  const bool is_final = completed_count == progress->total_count;
  char metrics[128];
  va_list arguments;

  if (!is_final && !IsHookDue(now) && !IsRedrawDue(progress, now)) return;
  va_start(arguments, format);
  vsnprintf(metrics, sizeof metrics, format, arguments);
  va_end(arguments);
  ReportProgress(progress, now, completed_count, metrics, is_final);
}

PetscErrorCode MfpProgressUpdate(MfpProgress *progress, int64_t completed_count)
{
  PetscFunctionBegin;
  if (++progress->update_count < progress->update_stride) PetscFunctionReturn(PETSC_SUCCESS);
  const double now = MfpGetTime();
  ReportProgress(progress, now, completed_count, "", false);
  double maxima[2] = {MfpStopPollOverdue(IsFirstRank(progress->comm)), now - progress->last_sync_time};
  PetscCall(MfpAllreduceMax(progress->comm, 2, maxima));
  progress->update_stride = MfpChooseSyncStride(progress->update_count, maxima[1], sync_interval_seconds);
  progress->update_count = 0;
  progress->last_sync_time = now;
  const MfpStopReason reason = (MfpStopReason)maxima[0];
  if (!reason) PetscFunctionReturn(PETSC_SUCCESS);
  MfpStopSetRequest(reason);
  SETERRQ(progress->comm, MFP_ERROR_STOPPED, "stopped by %s at %s %" PRId64, mfp_stop_reason_names[reason],
          progress->unit, completed_count);
}

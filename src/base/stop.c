#include "base/stop.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/phase.h"

const char *const mfp_stop_reason_names[] = {[MFP_STOP_WALL_LIMIT] = "wall_limit",
                                             [MFP_STOP_CALLBACK] = "callback",
                                             [MFP_STOP_SIGNAL] = "signal",
                                             [MFP_STOP_FILE] = "stop_file"};

/// mpirun kills its ranks one second after it forwards SIGTERM.
constexpr double min_grace_seconds = 0.5;
constexpr double file_check_interval_seconds = 0.05;
constexpr int stop_file_count = 2;
static const char *const stop_file_names[stop_file_count] = {"stop", "STOP"};

typedef struct {
  int rank;
  double start_time, wall_limit;
  const char *directory;
  struct stat initial_files[stop_file_count]; // zero for a file that did not exist
  MfpStopReason request;
  double last_idle_time; // of the last poll that found no request
  double last_file_check_time, unsaved_seconds;
} StopMonitor;

static StopMonitor monitor;
static volatile sig_atomic_t signal_received, defers_termination;

static void HandleSignal(int number)
{
  if (number != SIGUSR1 && (!defers_termination || (signal_received && number == SIGINT))) {
    signal(number, SIG_DFL);
    raise(number);
  }
  signal_received = 1;
}

void MfpInstallSignalHandlers(void)
{
  const struct sigaction action = {.sa_handler = HandleSignal, .sa_flags = SA_RESTART};
  sigaction(SIGUSR1, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  signal(SIGXFSZ, SIG_IGN); // exceeding a file size limit then fails with EFBIG
}

void MfpStopDeferTermination(void)
{
  defers_termination = 1;
}

typedef struct {
  char path[PATH_MAX];
  struct stat status;
  bool is_empty; // as after `touch` or `echo`
} StopFile;

static bool FindStopFile(int index, StopFile *file)
{
  if (!monitor.directory) return false;
  snprintf(file->path, sizeof file->path, "%s/%s", monitor.directory, stop_file_names[index]);
  if (stat(file->path, &file->status) != 0 || !S_ISREG(file->status.st_mode)) return false;
  file->is_empty = file->status.st_size <= 1;
  return true;
}

/// A file that predates the run belongs to the user, unless it is an empty `stop`. Comparing time stamps with
/// their earlier values is immune to the file server's clock skew.
static bool FindRequestingFile(int index, StopFile *file)
{
  const struct timespec initial_time = monitor.initial_files[index].st_mtim;

  if (!FindStopFile(index, file)) return false;
  return (index == 0 && file->is_empty) || file->status.st_mtim.tv_sec != initial_time.tv_sec ||
         file->status.st_mtim.tv_nsec != initial_time.tv_nsec;
}

void MfpStopRemoveFile(void)
{
  StopFile file;
  for (int index = 0; index < stop_file_count; index++)
    if (FindRequestingFile(index, &file) && file.is_empty) unlink(file.path);
}

static PetscErrorCode EndMonitoring(void *)
{
  monitor = (StopMonitor){};
  return PETSC_SUCCESS;
}

PetscErrorCode MfpStopBeginMonitoring(MfpPool pool, MPI_Comm comm, double start_time, double wall_limit,
                                      const char *directory)
{
  StopFile file;

  PetscFunctionBegin;
  monitor = (StopMonitor){.start_time = start_time,
                          .wall_limit = wall_limit,
                          .directory = directory,
                          .last_idle_time = MfpGetTime()};
  PetscCall(MfpPoolDefer(pool, EndMonitoring, nullptr));
  PetscCallMPI(MPI_Comm_rank(comm, &monitor.rank));
  for (int index = 0; index < stop_file_count; index++)
    if (FindStopFile(index, &file)) monitor.initial_files[index] = file.status;
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpStopIsRootProcess(void)
{
  return monitor.rank == 0;
}

void MfpStopSetRequest(MfpStopReason reason)
{
  monitor.request = reason;
}

MfpStopReason MfpStopGetRequest(void)
{
  return monitor.request;
}

MfpStopReason MfpStopPoll(double margin_seconds, bool check_file)
{
  const double now = MfpGetTime();
  StopFile file;

  if (check_file && now - monitor.last_file_check_time >= file_check_interval_seconds) {
    monitor.last_file_check_time = now;
    for (int index = 0; index < stop_file_count; index++)
      if (FindRequestingFile(index, &file)) monitor.request = MFP_STOP_FILE;
  }
  if (signal_received) monitor.request = PetscMax(monitor.request, MFP_STOP_SIGNAL);
  if (monitor.request) return monitor.request;
  if (monitor.start_time > 0 && now + margin_seconds - monitor.start_time >= monitor.wall_limit)
    return MFP_STOP_WALL_LIMIT;
  monitor.last_idle_time = now;
  return MFP_STOP_NONE;
}

MfpStopReason MfpStopPollOverdue(bool check_file)
{
  const MfpStopReason reason = MfpStopPoll(min_grace_seconds, check_file);

  if (!reason || (reason == MFP_STOP_WALL_LIMIT && monitor.wall_limit == 0)) return MFP_STOP_NONE;
  const double pending_seconds = MfpGetTime() - monitor.last_idle_time;
  return pending_seconds >= fmax(min_grace_seconds, monitor.unsaved_seconds) ? reason : MFP_STOP_NONE;
}

void MfpStopSetUnsavedWork(double seconds)
{
  monitor.unsaved_seconds = seconds;
}

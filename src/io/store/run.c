/// The life cycle of a run.
#include <sys/stat.h>

#include "base/log.h"
#include "base/phase.h"
#include "base/seed.h"
#include "base/stop.h"
#include "io/store/private.h"

static PetscErrorCode OpenModel(MfpRun run)
{
  MfpRunSettings *settings = &run->settings;
  struct stat status;
  const char *task;
  bool is_newer_format;

  PetscFunctionBegin;
  int is_directory = run->state->rank == 0 && stat(settings->load, &status) == 0 && S_ISDIR(status.st_mode);
  PetscCallMPI(MPI_Bcast(&is_directory, 1, MPI_INT, 0, run->comm));
  if (is_directory) {
    PetscCall(MfpDeckResolveDefault(run->deck, "run.load", "%s/model.h5", settings->load));
    PetscCall(MfpDeckReadSection(run->deck, &mfp_run_section, settings));
  }
  PetscCall(MfpRunOpenFileOfKind(run, "model", settings->load, &run->state->model_checksum, &is_newer_format,
                                 &run->model));
  PetscCall(MfpFileGetText(run->model, "deck", run->pool, &run->model_deck));
  PetscCall(MfpFileGetText(run->model, "task", run->pool, &task));
  if (settings->task == MFP_AUTO) {
    PetscCall(MfpDeckResolveDefault(run->deck, "run.task", "%s", task));
    PetscCall(MfpDeckReadSection(run->deck, &mfp_run_section, settings));
  }
  const char *requested_task = MfpDeckGetChoiceName(run->deck, "run.task");
  if (strcmp(task, requested_task) != 0)
    PetscCall(MfpDeckRaiseError(run->deck, "run.load", "%s is a model of the task %s, and this run's is %s",
                                settings->load, task, requested_task));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunCreate(MfpPool pool, MPI_Comm comm, MfpDeck deck, const char *path, bool check_only,
                            MfpRun *created)
{
  struct MfpRunState *state;
  MfpRun run;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &state));
  *state = (struct MfpRunState){.start_time = MfpGetTime(),
                                .initial_resident_bytes = MfpGetProcessMemory("RssAnon"),
                                .initial_peak_bytes = MfpGetProcessMemory("VmHWM"),
                                .deck_path = path,
                                .metrics = json_object(),
                                .files = json_object()};
  PetscCall(MfpPoolAdoptJson(pool, state->metrics));
  PetscCall(MfpPoolAdoptJson(pool, state->files));
  PetscCallMPI(MPI_Comm_rank(comm, &state->rank));
  PetscCall(MfpAllocate(pool, 1, &run));
  *run = (struct MfpRun_){.comm = comm, .pool = pool, .deck = deck, .check_only = check_only, .state = state};
  PetscCall(MfpDeckReadSection(deck, &mfp_run_section, &run->settings));
  if (run->settings.load) PetscCall(OpenModel(run));
  if (run->settings.task == MFP_AUTO)
    PetscCall(MfpDeckRaiseError(
        deck, "run.task",
        "run.task is not set; under [run], write `task = forecast`, or another task of --help run"));
  if ((run->settings.mode == MFP_MODE_EVALUATE || run->settings.mode == MFP_MODE_PREDICT) && !run->model)
    PetscCall(MfpDeckRaiseError(deck, "run.mode", "this needs run.load, the model.h5 of an earlier run"));
  if (run->settings.mode == MFP_MODE_BACKTEST && run->settings.task != MFP_TASK_FORECAST)
    PetscCall(MfpDeckRaiseError(deck, "run.mode", "backtest needs run.task = forecast"));
  run->settings.seed = MfpMixSeed(run->settings.seed);
  state->task = MfpDeckGetChoiceName(deck, "run.task");
  PetscCall(MfpDirectoryChoose(run));
  *created = run;
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpRunKeepOutputInMemory(MfpRun run)
{
  run->settings.output = nullptr;
  run->state->display_directory = "memory";
}

static PetscErrorCode PrintResolved(FILE *stream, void *object)
{
  MfpRun run = object;
  const char *deck;

  PetscFunctionBegin;
  PetscCall(MfpDeckRender(run->deck, MFP_DECK_RESOLVED, run->pool, &deck));
  fprintf(stream, MFP_RESOLVED_HEADER "%s\n# Written by mfp_hpc %s, and itself a deck.\n%s%s",
          run->state->identity, MFP_VERSION,
          run->state->has_former_defaults ? MFP_FORMER_DEFAULTS_COMMENT : "", deck);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AcquireDirectory(MfpRun run, MfpResultsStatus *status)
{
  PetscFunctionBegin;
  MfpCallOnRoot(run->comm, MfpArchiveCheckInputs(run));
  MfpCallOnRoot(run->comm, MfpDirectoryLock(run));
  PetscCall(MfpDirectoryCheckShared(run));
  MfpCallOnRoot(run->comm, MfpArchivePrepareDirectory(run));
  MfpCallOnRoot(run->comm, MfpSummaryInspect(run, status));
  PetscCallMPI(MPI_Bcast(status, 1, MPI_INT, 0, run->comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunBegin(MfpRun run, uint64_t data_checksum, bool *proceed)
{
  MfpResultsStatus status = MFP_RESULTS_INCOMPLETE;
  const char *unused_sections, *log_path;

  PetscFunctionBegin;
  *proceed = false;
  PetscCall(MfpRunComputeIdentity(run, data_checksum));
  if (run->state->former_deck) {
    PetscCall(MfpRunMatchResolvedDeck(run, run->state->former_deck, &run->state->has_former_defaults));
    if (!run->state->has_former_defaults) PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(MfpDeckRender(run->deck, MFP_DECK_UNUSED, run->pool, &unused_sections));
  if (*unused_sections) MfpLog(run->comm, "This run does not use%s.", unused_sections);
  PetscCall(MfpRunCheckTotalMemory(run));
  if (run->check_only) {
    MfpLog(run->comm, "The check found no fault. The run would write to %s.", run->state->display_directory);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  if (run->settings.output) PetscCall(AcquireDirectory(run, &status));
  if (status == MFP_RESULTS_FINISHED) PetscFunctionReturn(PETSC_SUCCESS);
  run->state->is_extension = status == MFP_RESULTS_SHORTER;
  run->state->has_begun = true;
  MfpStopDeferTermination();
  if (run->settings.output) {
    PetscCall(MfpRunWriteText(run, "resolved.in", PrintResolved, run));
    PetscCall(MfpDirectoryGetPath(run, run->pool, "run.log", &log_path));
    MfpCallOnRoot(run->comm, MfpLogToFile(run->pool, run->comm, log_path));
  }
  PetscCall(MfpCheckpointBegin(run));
  *proceed = true;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Logs the seconds spent in each phase: the mean and the maximum over the ranks.
static PetscErrorCode LogPhaseTimes(MPI_Comm comm)
{
  double sums[MFP_PHASE_COUNT], maxima[MFP_PHASE_COUNT], total_seconds = 0;
  int rank_count;

  PetscFunctionBegin;
  MfpPhaseStopTimers(sums);
  memcpy(maxima, sums, sizeof maxima);
  PetscCall(MfpAllreduceSum(comm, MFP_PHASE_COUNT, sums));
  PetscCall(MfpAllreduceMax(comm, MFP_PHASE_COUNT, maxima));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  for (int phase = 0; phase < MFP_PHASE_COUNT; phase++) total_seconds += sums[phase];
  MfpLog(comm, "\n%-20s %9s %7s %13s", "Where the time went", "seconds", "share", "slowest rank");
  for (int phase = 0; phase < MFP_PHASE_COUNT; phase++)
    if (sums[phase] > 0)
      MfpLog(comm, "  %-18s %9.2f %6.1f%% %13.2f", mfp_phase_names[phase], sums[phase] / rank_count,
             100 * sums[phase] / total_seconds, maxima[phase]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Records a stop that unwound the task. Only some ranks may know its reason.
static PetscErrorCode RecordInterruption(MfpRun run)
{
  double reason = MfpStopGetRequest();

  PetscFunctionBegin;
  PetscCall(MfpAllreduceMax(run->comm, 1, &reason));
  MfpStopSetRequest((MfpStopReason)reason);
  run->stopped = true;
  MfpLog(run->comm, "The run was %s%s.", MfpErrorGetMessage(),
         run->state->has_begun ? "" : ", during its set-up");
  if (!run->state->has_begun && !run->check_only && run->settings.output)
    MfpCallOnRoot(run->comm, MfpSummaryWriteEarlyStop(run));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunExecute(MfpRun run, PetscErrorCode (*task)(MfpRun))
{
  const struct MfpRunState *state = run->state;
  MfpPool monitor_pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &monitor_pool));
  PetscCall(MfpStopBeginMonitoring(monitor_pool, run->comm, state->start_time,
                                   run->check_only ? INFINITY : run->settings.wall_limit,
                                   run->check_only ? nullptr : run->settings.output));
  const PetscErrorCode error_code = MfpMigrationCallTask(run, task);
  if (error_code == MFP_ERROR_STOPPED && MfpErrorIsCollective(run->comm)) PetscCall(RecordInterruption(run));
  else PetscCall(error_code);
  if (state->rank == 0) MfpStopRemoveFile();
  if (state->has_begun) {
    // Defaults may have been resolved since MfpRunBegin.
    PetscCall(MfpRunWriteText(run, "resolved.in", PrintResolved, run));
    MfpCallOnRoot(run->comm, MfpRunResolvePendingOutputs(run));
    PetscCall(LogPhaseTimes(run->comm));
    PetscCall(MfpSummaryWrite(run));
  }
  PetscCall(MfpPoolDestroy(&monitor_pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

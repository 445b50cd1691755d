/// summary.json, and the summary printed at the end of a run.
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/phase.h"
#include "base/stop.h"
#include "io/store/private.h"

static PetscErrorCode ReleaseJson(void *value)
{
  json_decref(value);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpPoolAdoptJson(MfpPool pool, json_t *value)
{
  return MfpPoolDefer(pool, ReleaseJson, value);
}

static PetscErrorCode SetMetric(MfpRun run, const char *group, const char *name, json_t *value)
{
  json_t *object = run->state->metrics;

  PetscFunctionBegin;
  if (group && !json_object_get(object, group)) json_object_set_new(object, group, json_object());
  if (group) object = json_object_get(object, group);
  MfpCheck(json_object_set_new(object, name, value) == 0, PETSC_COMM_SELF, "%s is not UTF-8 text", name);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunReportReal(MfpRun run, const char *group, const char *name, double value)
{
  return SetMetric(run, group, name, isfinite(value) ? json_real(value) : json_null());
}

PetscErrorCode MfpRunReportInteger(MfpRun run, const char *group, const char *name, int64_t value)
{
  return SetMetric(run, group, name, json_integer(value));
}

PetscErrorCode MfpRunReportBoolean(MfpRun run, const char *group, const char *name, bool value)
{
  return SetMetric(run, group, name, json_boolean(value));
}

PetscErrorCode MfpRunReportText(MfpRun run, const char *group, const char *name, const char *value)
{
  return SetMetric(run, group, name, json_string(value));
}

/// The object "run" is machine-readable metadata, and is not printed.
static void PrintSummary(MPI_Comm comm, json_t *object, int indent)
{
  const int width = 30 - indent;
  const char *name;
  json_t *value;

  json_object_foreach(object, name, value)
  {
    if (json_is_object(value) && strcmp(name, "run") == 0) continue;
    if (json_is_object(value)) {
      MfpLog(comm, "%*s%s", indent, "", name);
      PrintSummary(comm, value, indent + 2);
    } else if (json_is_integer(value)) {
      MfpLog(comm, "%*s%-*s %" JSON_INTEGER_FORMAT, indent, "", width, name, json_integer_value(value));
    } else if (json_is_boolean(value)) {
      MfpLog(comm, "%*s%-*s %s", indent, "", width, name, json_is_true(value) ? "true" : "false");
    } else if (json_is_real(value)) {
      MfpLog(comm, "%*s%-*s %.6g", indent, "", width, name, json_real_value(value));
    } else {
      MfpLog(comm, "%*s%-*s %s", indent, "", width, name,
             json_is_string(value) ? json_string_value(value) : "none");
    }
  }
}

/// The summary of the finished results, while an extension of their run is incomplete.
static const char finished_summary_name[] = "summary.finished.json";

/// Returns a text that changes with the contents of the output `name`: its size and, unless hashing it would
/// be slow, its checksum. The text is empty if the file is missing, empty or corrupt.
static PetscErrorCode ComputeFingerprint(MfpRun run, const char *name, const char **fingerprint)
{
  constexpr off_t max_hashed_bytes = 16 << 20;
  const char *path;
  struct stat status;
  uint64_t checksum = 0;
  bool has_trailer;

  PetscFunctionBegin;
  *fingerprint = "";
  PetscCall(MfpDirectoryGetPath(run, run->pool, name, &path));
  if (stat(path, &status) != 0 || status.st_size == 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (status.st_size <= max_hashed_bytes && !strchr(name, '/') &&
      MfpDiskVerifyChecksum(run->pool, PETSC_COMM_SELF, path, &checksum, &has_trailer))
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpFormatString(run->pool, fingerprint, "%jd:%016" PRIx64, (intmax_t)status.st_size, checksum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A summary of release 0.1.0 has no fingerprints, so its files only have to be nonempty.
static PetscErrorCode CheckListedFiles(MfpRun run, const json_t *metadata, bool *intact)
{
  const json_t *files = json_object_get(metadata, "files"),
               *fingerprints = json_object_get(metadata, "fingerprints");

  PetscFunctionBegin;
  *intact = json_is_array(files);
  for (size_t i = 0; *intact && i < json_array_size(files); i++) {
    const char *name = json_string_value(json_array_get(files, i)), *actual = "";
    const char *expected = name ? json_string_value(json_object_get(fingerprints, name)) : nullptr;
    if (name) PetscCall(ComputeFingerprint(run, name, &actual));
    *intact = *actual && (!expected || strcmp(actual, expected) == 0);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode InspectSummaryFile(MfpRun run, const char *path, MfpResultsStatus *results_status)
{
  const int64_t requested_iterations = MfpDeckGetInteger(run->deck, "train.iterations");
  const char *status, *identity;
  json_int_t planned_iterations;
  bool intact = false;

  PetscFunctionBegin;
  json_t *summary = json_load_file(path, 0, nullptr);
  PetscCall(MfpPoolAdoptJson(run->pool, summary));
  if (json_unpack(summary, "{s:s, s:{s:s, s:I}}", "status", &status, "run", "identity", &identity,
                  "planned_iterations", &planned_iterations) == 0 &&
      strcmp(status, "finished") == 0 && strcmp(identity, run->state->stored_identity) == 0)
    PetscCall(CheckListedFiles(run, json_object_get(summary, "run"), &intact));
  *results_status = !intact                                     ? MFP_RESULTS_INCOMPLETE
                    : requested_iterations > planned_iterations ? MFP_RESULTS_SHORTER
                                                                : MFP_RESULTS_FINISHED;
  if (*results_status != MFP_RESULTS_FINISHED) PetscFunctionReturn(PETSC_SUCCESS);
  MfpLog(run->comm, "\nThis run is already finished%s.",
         requested_iterations < planned_iterations ? ", with more iterations than are asked for now" : "");
  PrintSummary(run->comm, summary, 2);
  MfpLog(run->comm, "The results are in %s.", run->state->display_directory);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSummaryInspect(MfpRun run, MfpResultsStatus *status)
{
  const char *paths[2]; // summary.json, and the summary of the finished results
  int source = 0;

  PetscFunctionBegin;
  PetscCall(MfpDirectoryGetPath(run, run->pool, "summary.json", &paths[0]));
  PetscCall(MfpDirectoryGetPath(run, run->pool, finished_summary_name, &paths[1]));
  PetscCall(InspectSummaryFile(run, paths[0], status));
  if (*status == MFP_RESULTS_INCOMPLETE) PetscCall(InspectSummaryFile(run, paths[++source], status));
  const int target = *status == MFP_RESULTS_SHORTER;
  if (*status != MFP_RESULTS_INCOMPLETE && source != target)
    MfpCheckSystem(rename(paths[source], paths[target]) == 0, "rename", paths[source]);
  for (int k = 0; k < 2; k++)
    if (*status == MFP_RESULTS_INCOMPLETE || k != target)
      MfpCheckSystem(access(paths[k], F_OK) != 0 || unlink(paths[k]) == 0, "replace", paths[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteJson(FILE *stream, void *summary)
{
  json_dumpf(summary, stream, JSON_INDENT(2));
  fputc('\n', stream);
  return PETSC_SUCCESS;
}

/// Creates the entries that every summary has. The run's pool owns `summary`.
static PetscErrorCode CreateSummary(MfpRun run, double peak_bytes, json_t **summary)
{
  const struct MfpRunState *state = run->state;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(run->comm, &rank_count));
  *summary = json_pack("{s:s, s:s*, s:s, s:i, s:f, s:f}", "status", run->stopped ? "stopped" : "finished",
                       "stopped_by", run->stopped ? mfp_stop_reason_names[MfpStopGetRequest()] : nullptr,
                       "task", state->task, "ranks", rank_count, "seconds", MfpGetTime() - state->start_time,
                       "peak_mib", 0x1p-20 * peak_bytes);
  PetscCall(MfpPoolAdoptJson(run->pool, *summary));
  json_object_update(*summary, state->metrics);
  json_object_set_new(
      *summary, "run",
      json_pack("{s:i, s:s}", "format_version", MFP_FORMAT_VERSION, "code_version", MFP_VERSION));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the outputs' names and fingerprints to `metadata`. A stop may have left an output unwritten.
static PetscErrorCode ListOutputs(MfpRun run, json_t *metadata)
{
  json_t *files = json_array(), *fingerprints = json_object(), *value;
  const char *name, *fingerprint;

  PetscFunctionBegin;
  json_object_set_new(metadata, "files", files);
  json_object_set_new(metadata, "fingerprints", fingerprints);
  json_object_foreach(run->state->files, name, value)
  {
    if (run->settings.output) {
      PetscCall(ComputeFingerprint(run, name, &fingerprint));
      if (!*fingerprint) continue;
      // An extension rewrites resolved.in before it finishes.
      if (strcmp(name, "resolved.in") != 0) json_object_set_new(fingerprints, name, json_string(fingerprint));
    }
    json_array_append_new(files, json_string(name));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSummaryWrite(MfpRun run)
{
  const struct MfpRunState *state = run->state;
  double peak_bytes = MfpGetProcessMemory("VmHWM"); // getrusage reports at least the parent process's peak
  const char *path;
  json_t *summary;

  PetscFunctionBegin;
  PetscCall(MfpAllreduceMax(run->comm, 1, &peak_bytes));
  PetscCall(CreateSummary(run, peak_bytes, &summary));
  json_t *metadata = json_object_get(summary, "run");
  json_object_set_new(metadata, "identity", json_string(state->identity));
  json_object_set_new(metadata, "planned_iterations",
                      json_integer(MfpDeckGetInteger(run->deck, "train.iterations")));
  MfpCallOnRoot(run->comm, ListOutputs(run, metadata));
  PetscCall(MfpRunWriteText(run, "summary.json", WriteJson, summary));
  MfpLog(run->comm, "\nSummary");
  PrintSummary(run->comm, summary, 2);
  if (!run->settings.output) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpDirectoryGetPath(run, run->pool, finished_summary_name, &path));
  if (state->rank == 0 && !run->stopped) unlink(path);
  if (state->is_extension && run->stopped)
    MfpLog(run->comm, "The finished results of fewer iterations are unchanged.");
  MfpLog(run->comm,
         run->stopped ? "The run stopped. The same command resumes it in %s." : "The results are in %s.",
         state->display_directory);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSummaryWriteEarlyStop(MfpRun run)
{
  const char *path;
  json_t *summary;

  PetscFunctionBegin;
  PetscCall(MfpDirectoryGetPath(run, run->pool, "summary.json", &path));
  if (access(path, F_OK) == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpArchiveCheckInputs(run));
  PetscCall(MfpDirectoryLock(run));
  PetscCall(CreateSummary(run, MfpGetProcessMemory("VmHWM"), &summary));
  json_object_set_new(json_object_get(summary, "run"), "begun", json_false());
  PetscCall(MfpDiskWriteText(run->pool, path, WriteJson, summary));
  PetscFunctionReturn(PETSC_SUCCESS);
}

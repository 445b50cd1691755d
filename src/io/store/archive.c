/// Recognizes the outputs in an output directory, and archives those of a different run.
#include <dirent.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "io/store/private.h"

/// Patterns of the outputs, in archiving order. resolved.in identifies their run, so it moves last.
static const char *const output_patterns[] = {"summary.json",
                                              "summary.finished.json",
                                              "results.h5",
                                              "model.h5",
                                              "forecast.csv",
                                              "samples.csv",
                                              "backtest.csv",
                                              "snapshots/[0-9][0-9][0-9][0-9]*.h5",
                                              "snapshots.xdmf",
                                              "checkpoint.h5",
                                              "checkpoint.previous.h5",
                                              "checkpoint.h5.unusable",
                                              "checkpoint.previous.h5.unusable",
                                              "run.log",
                                              "mfp-report", // from mfp-post
                                              "resolved.in",
                                              nullptr};

bool MfpIsOutputName(const char *name)
{
  for (const char *const *pattern = output_patterns; *pattern; pattern++)
    if (fnmatch(*pattern, name, FNM_PATHNAME) == 0) return true;
  return false;
}

static PetscErrorCode CloseDirectory(void *directory)
{
  closedir(directory);
  return PETSC_SUCCESS;
}

/// Appends to `names` the files that match `pattern`, with its base name placed between `prefix` and
/// `suffix`. The names are relative to the output directory.
static PetscErrorCode FindFiles(MfpRun run, MfpPool pool, const char *prefix, const char *pattern,
                                const char *suffix, MfpList *names)
{
  const int parent_length = strchr(pattern, '/') ? (int)(strrchr(pattern, '/') + 1 - pattern) : 0;
  const char *path, *base_pattern;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(pool, &path, "%s/%.*s", run->settings.output, parent_length, pattern));
  PetscCall(MfpFormatString(pool, &base_pattern, "%s%s%s", prefix, pattern + parent_length, suffix));
  DIR *directory = opendir(path);
  if (!directory) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPoolDefer(pool, CloseDirectory, directory));
  for (const struct dirent *entry; (entry = readdir(directory));) {
    if (fnmatch(base_pattern, entry->d_name, 0) != 0) continue;
    PetscCall(MfpGrowArray(pool, names->count + 1, &names->items));
    PetscCall(MfpFormatString(pool, &names->items[names->count++], "%.*s%s", parent_length, pattern,
                              entry->d_name));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsSameFile(const char *a, const char *b)
{
  char first[PATH_MAX], second[PATH_MAX];
  return a && b && realpath(a, first) && realpath(b, second) && strcmp(first, second) == 0;
}

/// Returns whether `input`, a path or glob, matches the file at `path`.
static bool MatchesFile(const char *input, const char *path)
{
  glob_t matches = {0};
  bool is_match = IsSameFile(input, path);

  if (!is_match && glob(input, GLOB_NOSORT, nullptr, &matches) == 0)
    for (size_t m = 0; m < matches.gl_pathc; m++)
      is_match = is_match || IsSameFile(matches.gl_pathv[m], path);
  globfree(&matches);
  return is_match;
}

/// Sets `input` if this run reads the file at `path` in the output directory. Fails if the run would also
/// overwrite it.
static PetscErrorCode CheckInputConflict(MfpRun run, MfpList inputs, const char *name, const char *path,
                                         bool *input)
{
  PetscFunctionBegin;
  *input = false;
  for (int i = 0; !*input && i < inputs.count && access(path, F_OK) == 0; i++)
    *input = MatchesFile(inputs.items[i], path);
  const bool is_read_only = strcmp(name, "model.h5") == 0 && run->settings.mode != MFP_MODE_TRAIN;
  MfpCheck(!*input || is_read_only, PETSC_COMM_SELF,
           "%s is an input, and has the name of one of this run's outputs; set another run.output", path);
  *input = *input || IsSameFile(run->state->deck_path, path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Moves the outputs `names` to previous/N/. An input file stays, and is hard-linked there.
static PetscErrorCode ArchiveOutputs(MfpRun run, MfpPool pool, MfpList names)
{
  const char **paths, *archive, *target;
  bool *is_input, has_outputs = false;
  MfpList input_paths;
  int archive_index = 0;

  PetscFunctionBegin;
  PetscCall(MfpDeckGetPaths(run->deck, &input_paths));
  PetscCall(MfpAllocate(pool, names.count, &paths));
  PetscCall(MfpAllocate(pool, names.count, &is_input));
  for (int f = 0; f < names.count; f++) {
    PetscCall(MfpDirectoryGetPath(run, pool, names.items[f], &paths[f]));
    PetscCall(CheckInputConflict(run, input_paths, names.items[f], paths[f], &is_input[f]));
    has_outputs |= !is_input[f];
  }
  if (!has_outputs) PetscFunctionReturn(PETSC_SUCCESS);
  do PetscCall(MfpFormatString(pool, &archive, "%s/previous/%d", run->settings.output, ++archive_index));
  while (access(archive, F_OK) == 0);
  for (int f = 0; f < names.count; f++) {
    const char *parent;
    PetscCall(MfpFormatString(pool, &target, "%s/%s", archive, names.items[f]));
    PetscCall(MfpDiskGetParent(pool, target, &parent));
    PetscCall(MfpDiskCreateDirectories(parent));
    MfpCheckSystem((is_input[f] ? link(paths[f], target) : rename(paths[f], target)) == 0, "archive",
                   paths[f]);
    PetscCall(MfpDiskGetParent(pool, paths[f], &parent));
    if (strchr(names.items[f], '/')) rmdir(parent); // fails while it contains other files
  }
  MfpLog(run->comm, "The files of a different run are now in %s/previous/%d.", run->state->display_directory,
         archive_index);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The first line of resolved.in ends with the run hash. If the `outputs` are only checkpoints, their own
/// attributes are checked later.
static PetscErrorCode CheckDirectoryIdentity(MfpRun run, MfpList outputs, bool *is_same_run)
{
  const char *text;

  PetscFunctionBegin;
  PetscCall(MfpDirectoryReadResolvedDeck(run, &text));
  if (*text) PetscFunctionReturn(MfpRunMatchResolvedDeck(run, text, is_same_run));
  *is_same_run = true;
  for (int f = 0; f < outputs.count; f++) *is_same_run &= strncmp(outputs.items[f], "checkpoint", 10) == 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpArchiveCheckInputs(MfpRun run)
{
  MfpList inputs;

  PetscFunctionBegin;
  PetscCall(MfpDeckGetPaths(run->deck, &inputs));
  for (int i = 0; i < inputs.count; i++)
    MfpCheck(inputs.items[i] == run->settings.output || !IsSameFile(inputs.items[i], run->settings.output),
             PETSC_COMM_SELF, "the directory %s is an input; set another run.output", inputs.items[i]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Removes what a killed run was writing, and the summary of a run that stopped before it began.
static PetscErrorCode RemoveIncompleteFiles(MfpRun run, MfpPool pool)
{
  MfpList names = {};
  const char *path;

  PetscFunctionBegin;
  for (const char *const *pattern = output_patterns; *pattern; pattern++) {
    PetscCall(FindFiles(run, pool, ".", *pattern, "*.partial", &names));
    PetscCall(FindFiles(run, pool, MFP_PENDING_PREFIX, *pattern, "", &names));
    PetscCall(FindFiles(run, pool, "." MFP_PENDING_PREFIX, *pattern, "*.partial", &names));
  }
  for (int f = 0; f < names.count; f++) {
    PetscCall(MfpDirectoryGetPath(run, pool, names.items[f], &path));
    unlink(path);
  }
  PetscCall(MfpDirectoryGetPath(run, pool, "summary.json", &path));
  json_t *summary = json_load_file(path, 0, nullptr);
  if (json_is_false(json_object_get(json_object_get(summary, "run"), "begun"))) unlink(path);
  json_decref(summary);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpArchivePrepareDirectory(MfpRun run)
{
  MfpList outputs = {};
  MfpPool scratch;
  bool is_same_run = false;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &scratch));
  PetscCall(RemoveIncompleteFiles(run, scratch));
  for (const char *const *pattern = output_patterns; *pattern; pattern++)
    PetscCall(FindFiles(run, scratch, "", *pattern, "", &outputs));
  PetscCall(CheckDirectoryIdentity(run, outputs, &is_same_run));
  if (!is_same_run) PetscCall(ArchiveOutputs(run, scratch, outputs));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/phase.h"
#include "base/progress.h"
#include "base/stop.h"
#include "io/store/private.h"

constexpr double sync_interval_seconds = 0.1;

static const char *const checkpoint_names[] = {"checkpoint.h5", "checkpoint.previous.h5"};

static PetscErrorCode OpenMatchingCheckpoint(MfpRun run, const char *path, bool *is_newer_format,
                                             MfpFile *file)
{
  const char *identity, *deck;
  uint64_t checksum;
  bool matches;

  PetscFunctionBegin;
  PetscCall(MfpRunOpenFileOfKind(run, "checkpoint", path, &checksum, is_newer_format, file));
  PetscCall(MfpFileGetText(*file, "identity", run->pool, &identity));
  PetscCall(MfpFileGetText(*file, "deck", run->pool, &deck));
  PetscCall(MfpRunMatchIdentity(run, identity, deck, &matches));
  MfpCheck(matches, run->comm, "%s belongs to another model or other data", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Renames a corrupt checkpoint, so that it never replaces a valid previous checkpoint.
static PetscErrorCode RenameUnusableCheckpoint(MfpRun run, const char *path)
{
  const char *target;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(run->pool, &target, "%s.unusable", path));
  MfpCheckSystem(rename(path, target) == 0, "rename", path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FindCheckpoint(MfpRun run)
{
  struct MfpRunState *state = run->state;
  bool was_rejected = false;

  PetscFunctionBegin;
  for (int age = 0; age < 2 && !state->resume_file; age++) {
    const char *path;
    bool is_newer_format;
    PetscCall(MfpDirectoryGetPath(run, run->pool, checkpoint_names[age], &path));
    int exists = state->rank == 0 && access(path, F_OK) == 0;
    PetscCallMPI(MPI_Bcast(&exists, 1, MPI_INT, 0, run->comm));
    if (!exists) continue;
    const PetscErrorCode error_code =
        OpenMatchingCheckpoint(run, path, &is_newer_format, &state->resume_file);
    if (!error_code) {
      MfpLog(run->comm, "%s %s/%s.",
             was_rejected ? "Falling back to the previous checkpoint," : "Resuming from",
             state->display_directory, checkpoint_names[age]);
      continue;
    }
    if (is_newer_format || !MfpErrorIsCollective(run->comm)) PetscFunctionReturn(error_code);
    was_rejected = true;
    MfpLog(run->comm, "%s. It is kept as %s.unusable.", MfpErrorGetMessage(), checkpoint_names[age]);
    PetscCall(MfpFileClose(&state->resume_file));
    MfpCallOnRoot(run->comm, RenameUnusableCheckpoint(run, path));
  }
  if (was_rejected && !state->resume_file)
    MfpLog(run->comm, "No checkpoint can be used, so the run starts from the beginning.");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCheckpointBegin(MfpRun run)
{
  struct MfpRunState *state = run->state;

  PetscFunctionBegin;
  if (run->settings.output) PetscCall(FindCheckpoint(run));
  state->last_sync_time = state->last_write_time = MfpGetTime();
  state->poll_stride = 1;

  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Loads the leading rows that the array and the checkpoint have in common.
static PetscErrorCode RestoreArray(MfpFile file, const char *name, MfpSlab slab, int64_t stored_row_count,
                                   void *values)
{
  if (slab.replicated && slab.dimension_count > 0 && slab.shape[0] != stored_row_count) {
    for (int d = 0; d < slab.dimension_count; d++) slab.box[d] = (MfpRange){0, slab.shape[d]};
    slab.box[0].count = PetscMin(slab.shape[0], stored_row_count);
    slab.shape[0] = stored_row_count;
    slab.replicated = false;
  }
  return MfpFileRead(file, name, slab, values);
}

PetscErrorCode MfpCheckpointRegisterArray(MfpRun run, const char *name, MfpSlab slab, void *values,
                                          bool *restored)
{
  struct MfpRunState *state = run->state;
  MfpSlab stored = {.dimension_count = -1};
  int index = 0;

  PetscFunctionBegin;
  PetscCheck(state->has_begun, run->comm, PETSC_ERR_ORDER, "%s is tracked before MfpRunBegin", name);
  while (index < state->array_count && strcmp(state->arrays[index].name, name) != 0) index++;
  if (index == state->array_count) {
    PetscCall(MfpGrowArray(run->pool, ++state->array_count, &state->arrays));
    PetscCall(MfpFormatString(run->pool, &state->arrays[index].name, "%s", name));
    if (state->resume_file) PetscCall(MfpFileGetShape(state->resume_file, name, &stored));
  }
  state->arrays[index].slab = slab;
  state->arrays[index].values = values;
  state->poll_stride = 1; // a new stage has a different time per poll
  if (stored.dimension_count >= 0)
    PetscCall(RestoreArray(state->resume_file, name, slab, stored.shape[0], values));
  if (restored) *restored = stored.dimension_count >= 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCheckpointWrite(MfpRun run)
{
  struct MfpRunState *state = run->state;
  const double start_time = MfpGetTime();
  const char *paths[2];
  MfpPool scratch;
  MfpFile file;

  PetscFunctionBegin;
  if (!run->settings.output) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_OUTPUT);
  PetscCall(MfpPoolCreate(run->pool, &scratch));
  for (int age = 0; age < 2; age++)
    PetscCall(MfpDirectoryGetPath(run, scratch, checkpoint_names[age], &paths[age]));
  PetscCall(MfpFileCreate(scratch, run->comm, paths[0], true, paths[1], &file));
  PetscCall(MfpRunWriteProvenance(run, file, "checkpoint"));
  for (const MfpCheckpointArray *array = state->arrays; array < state->arrays + state->array_count; array++)
    PetscCall(MfpFileWrite(file, array->name, array->slab, array->values));
  PetscCall(MfpFileClose(&file));
  PetscCall(MfpPoolDestroy(&scratch));
  MfpPhaseEnd();
  state->last_sync_time = state->last_write_time = MfpGetTime();
  state->write_seconds = state->last_write_time - start_time;
  MfpStopSetUnsavedWork(0);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCheckpointPoll(MfpRun run)
{
  enum { STOP_REASON, IS_DUE, SECONDS, COUNT };
  struct MfpRunState *state = run->state;

  PetscFunctionBegin;
  MPI_Pcontrol(MFP_PCONTROL_POLL_LEVEL);
  if (run->stopped || !state->has_begun || ++state->poll_count < state->poll_stride)
    PetscFunctionReturn(PETSC_SUCCESS);
  const double now = MfpGetTime(), seconds = now - state->last_sync_time,
               unsaved_seconds = now - state->last_write_time;
  // The margin of the wall limit covers reaching the next synchronization and writing a checkpoint.
  double maxima[COUNT] = {[STOP_REASON] = MfpStopPoll(2 * (seconds + state->write_seconds), state->rank == 0),
                          [IS_DUE] = unsaved_seconds >= run->settings.checkpoint_every,
                          [SECONDS] = seconds};
  PetscCall(MfpAllreduceMax(run->comm, COUNT, maxima));
  state->poll_stride = MfpChooseSyncStride(state->poll_count, maxima[SECONDS],
                                           PetscMin(sync_interval_seconds, run->settings.checkpoint_every));
  state->poll_count = 0;
  state->last_sync_time = now;
  if (run->settings.output) MfpStopSetUnsavedWork(unsaved_seconds);
  if (maxima[STOP_REASON] > 0 || maxima[IS_DUE] > 0) PetscCall(MfpCheckpointWrite(run));
  run->stopped = maxima[STOP_REASON] > 0;
  if (run->stopped) MfpStopSetRequest((MfpStopReason)maxima[STOP_REASON]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCheckpointRegisterGroupArray(MfpRun run, const char *group, const char *name, MfpSlab slab,
                                               void *values)
{
  const char *path;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(run->pool, &path, "%s/%s", group, name));
  PetscCall(MfpCheckpointRegisterArray(run, path, slab, values, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

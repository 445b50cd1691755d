/// Resumes a run that release 0.1.0 began. The same command must select that release's defaults to be the
/// same run, but whether it is the same run shows only once the data is read. So the task is first set up
/// with those defaults, and set up again with the current ones if its hash differs from the stored one.
#include "base/log.h"
#include "io/deck/defaults.h"
#include "io/store/private.h"

/// The keys whose default has changed, with their former values.
static const char *const former_defaults[][2] = {{"forecast.agent", "cylindrical"},
                                                 {"forecast.refit", "false"},
                                                 {"data.outlier_rule", "global"},
                                                 {"control.skip", "true"}};

/// Collective. Sets `text` to the output directory's resolved.in if release 0.1.0 began its run, and
/// otherwise to "".
static PetscErrorCode ReadFormerDeck(MfpRun run, const char **text)
{
  PetscFunctionBegin;
  *text = "";
  MfpCallOnRoot(run->comm, MfpDirectoryReadResolvedDeck(run, text));
  // Every later release writes run.device.
  const bool is_former = !strstr(*text, "\ndevice = ") || strstr(*text, MFP_FORMER_DEFAULTS_COMMENT);
  if (!is_former || strstr(*text, MFP_RESOLVED_HEADER) != *text) *text = "";
  PetscCall(MfpBroadcastString(run->pool, run->comm, text));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMigrationCallTask(MfpRun run, PetscErrorCode (*task)(MfpRun))
{
  struct MfpRunState *state = run->state;
  MfpPool pool = run->pool;
  MfpDeckSnapshot snapshot;
  const char *text = "";

  PetscFunctionBegin;
  if (run->settings.output) PetscCall(ReadFormerDeck(run, &text));
  if (!*text) PetscFunctionReturn(task(run));

  PetscCall(MfpDeckSaveSnapshot(run->deck, &snapshot));
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(former_defaults); k++)
    MfpDeckReplaceDefault(run->deck, former_defaults[k][0], former_defaults[k][1]);
  state->former_deck = text;
  PetscCall(MfpPoolCreate(pool, &run->pool));
  const PetscErrorCode error_code = task(run);
  const bool is_rejected =
      !error_code || (error_code == PETSC_ERR_USER_INPUT && MfpErrorIsCollective(run->comm));
  if (state->has_former_defaults || !is_rejected) PetscFunctionReturn(error_code);

  MfpLog(run->comm,
         "The run in %s, from release 0.1.0, is a different one. Setting up with the current defaults.",
         state->display_directory);
  PetscCall(MfpPoolDestroy(&run->pool));
  run->pool = pool;
  state->former_deck = nullptr;
  json_object_clear(state->metrics);
  MfpDeckRestoreSnapshot(run->deck, snapshot);
  PetscFunctionReturn(task(run));
}

#include "mfp/run.h"

#include <jansson.h>
#include <string.h>

#include "api/call.h"
#include "api/tasks.h"
#include "base/progress.h"

static PetscErrorCode ExecuteRequest(MPI_Comm comm, const MfpRunRequest *request, MfpRunOutcome *outcome)
{
  MfpPool pool;
  MPI_Comm duplicate_comm;

  PetscFunctionBegin;
  PetscCall(MfpLibraryPoolCreate(comm, &pool, &duplicate_comm));
  MfpProgressSetHook(request->report_progress, request->context);
  const PetscErrorCode error_code = MfpTaskRun(duplicate_comm, request, outcome);
  MfpProgressSetHook(nullptr, nullptr);
  if (!error_code || MfpErrorIsCollective(comm)) PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(error_code);
}

MfpStatus MfpRunRequestExecute(MPI_Comm comm, const MfpRunRequest *request, MfpRunOutcome *outcome)
{
  if (outcome) *outcome = (MfpRunOutcome){};
  MFP_RETURN_STATUS(comm, request->flags & MFP_QUIET, ExecuteRequest(comm, request, outcome));
}

MfpStatus MfpRunDeck(MPI_Comm comm, const char *deck, const char *const overrides[], int flags,
                     MfpRunOutcome *outcome)
{
  return MfpRunRequestExecute(comm, &(MfpRunRequest){.deck = deck, .overrides = overrides, .flags = flags},
                              outcome);
}

static const json_t *FindSummaryEntry(const json_t *summary, const char *name)
{
  const char *dot = strchr(name, '.');
  char group[64];

  if (!dot) return json_object_get(summary, name);
  snprintf(group, sizeof group, "%.*s", (int)(dot - name), name);
  return json_object_get(json_object_get(summary, group), dot + 1);
}

/// A value that was not finite is stored as null, and is read as NaN.
static PetscErrorCode ReadNumber(const char *output_directory, const char *name, double *value)
{
  char path[PETSC_MAX_PATH_LEN];
  json_error_t parse_error;

  PetscFunctionBegin;
  snprintf(path, sizeof path, "%s/summary.json", output_directory);
  json_t *summary = json_load_file(path, 0, &parse_error);
  MfpCheck(summary, PETSC_COMM_SELF, "cannot read the summary of %s: %s", output_directory, parse_error.text);
  const json_t *entry = FindSummaryEntry(summary, name);
  const bool found = json_is_number(entry) || json_is_null(entry);
  *value = json_is_number(entry) ? json_number_value(entry) : NAN;
  json_decref(summary);
  MfpCheck(found, PETSC_COMM_SELF, "%s holds no number named %s", path, name);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BroadcastNumber(MPI_Comm comm, const char *output_directory, const char *name,
                                      double *value)
{
  int rank;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCall(MfpSynchronizeError(comm, rank == 0 ? ReadNumber(output_directory, name, value) : PETSC_SUCCESS));
  PetscCallMPI(MPI_Bcast(value, 1, MPI_DOUBLE, 0, comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpStatus MfpSummaryRead(MPI_Comm comm, const char *folder, const char *name, double *value)
{
  MFP_RETURN_STATUS(comm, true, BroadcastNumber(comm, folder, name, value));
}

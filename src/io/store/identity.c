/// The run hash, which covers the settings, the data and the loaded model.
#include <xxhash.h>

#include "io/store/private.h"

static PetscErrorCode HashSettings(MfpRun run, const char *saved_deck, uint64_t *hash,
                                   char text[static MFP_HASH_TEXT_SIZE])
{
  const char *settings;

  PetscFunctionBegin;
  PetscCall(MfpDeckRenderIdentityAsOf(run->deck, saved_deck, run->pool, &settings));
  *hash = XXH64(settings, strlen(settings), run->state->input_checksum);
  snprintf(text, MFP_HASH_TEXT_SIZE, "%016" PRIx64, *hash);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunComputeIdentity(MfpRun run, uint64_t data_checksum)
{
  struct MfpRunState *state = run->state;
  uint64_t hash;
  bool equal;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Bcast(&data_checksum, 1, MPI_UINT64_T, 0, run->comm));
  snprintf(state->data_checksum, sizeof state->data_checksum, "%016" PRIx64, data_checksum);
  state->input_checksum = data_checksum ^ state->model_checksum;
  PetscCall(HashSettings(run, nullptr, &hash, state->identity));
  PetscCall(MfpCompareAcrossRanks(run->comm, hash, &equal));
  MfpCheck(equal, run->comm,
           "the ranks resolved different settings; start the same build of mfp_hpc on every node");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunMatchIdentity(MfpRun run, const char *identity, const char *saved_deck, bool *matches)
{
  char saved_release_identity[MFP_HASH_TEXT_SIZE];
  uint64_t hash;

  PetscFunctionBegin;
  PetscCall(HashSettings(run, saved_deck, &hash, saved_release_identity));
  *matches = strcmp(identity, run->state->identity) == 0 || strcmp(identity, saved_release_identity) == 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunMatchResolvedDeck(MfpRun run, const char *text, bool *matches)
{
  char identity[MFP_HASH_TEXT_SIZE] = "";

  PetscFunctionBegin;
  (void)sscanf(text, MFP_RESOLVED_HEADER "%16s", identity);
  PetscCall(MfpRunMatchIdentity(run, identity, text, matches));
  if (*matches) memcpy(run->state->stored_identity, identity, sizeof identity);
  PetscFunctionReturn(PETSC_SUCCESS);
}

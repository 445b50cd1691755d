/// Resolution of the paths in a deck.
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/deck/private.h"

static bool PathExists(const char *pattern)
{
  glob_t matches;

  if (access(pattern, F_OK) == 0) return true;
  const bool found = glob(pattern, GLOB_NOSORT, nullptr, &matches) == 0;
  globfree(&matches);
  return found;
}

/// Returns directory/input_path. The parent directory is canonicalized if it exists.
static PetscErrorCode JoinPath(MfpPool pool, const char *directory, const char *input_path, const char **path)
{
  const char *parent;
  char canonical[PATH_MAX];

  PetscFunctionBegin;
  if (*input_path == '/') directory = "";
  PetscCall(MfpFormatString(pool, path, "%s%s%s", directory, *directory ? "/" : "", input_path));
  int length = (int)strlen(*path);
  while (length > 1 && (*path)[length - 1] == '/') length--;
  const char *slash = memrchr(*path, '/', length);
  PetscCall(MfpFormatString(pool, &parent, "%.*s", (int)(slash - *path), *path));
  if (realpath(parent, canonical)) parent = canonical[1] ? canonical : "";
  PetscCall(MfpFormatString(pool, path, "%s%.*s", parent, (int)(*path + length - slash), slash));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ResolveLocally(MfpDeck deck, const char *directory, const char *input_path,
                                     bool is_data_path, const char **path)
{
  char data_directory[PATH_MAX];
  const char *home = getenv("HOME"), *data_root = getenv("MFP_DATA"), *candidate;

  PetscFunctionBegin;
  *path = input_path;
  if (is_data_path && strncmp(input_path, "builtin:", 8) == 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (home && strncmp(input_path, "~/", 2) == 0)
    PetscCall(MfpFormatString(deck->pool, &input_path, "%s%s", home, input_path + 1));
  PetscCall(JoinPath(deck->pool, directory, input_path, path));
  const char *search_directories[] = {deck->working_directory, deck->directory,
                                      data_root ? realpath(data_root, data_directory) : nullptr};
  for (int i = 0; is_data_path && i < 3 && search_directories[i] && !PathExists(*path); i++) {
    PetscCall(JoinPath(deck->pool, search_directories[i], input_path, &candidate));
    if (PathExists(candidate)) *path = candidate;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPathResolve(MfpDeck deck, const char *directory, const char *input_path, bool is_data_path,
                              const char **path)
{
  PetscFunctionBegin;
  MfpCallOnRoot(deck->comm, ResolveLocally(deck, directory, input_path, is_data_path, path));
  PetscCall(MfpBroadcastString(deck->pool, deck->comm, path));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPathTestExists(MfpDeck deck, const char *pattern, bool *exists)
{
  int rank;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(deck->comm, &rank));
  *exists = rank == 0 && PathExists(pattern);
  PetscCallMPI(MPI_Bcast(exists, 1, MPI_C_BOOL, 0, deck->comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The output directory: its default name, its lock, and its visibility on every node.
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>

#include <unistd.h>
#include <xxhash.h>

#include "base/log.h"
#include "io/store/private.h"

enum { MAX_RETRY_COUNT = 30, RETRY_MICROSECONDS = 100'000 };

PetscErrorCode MfpDirectoryGetPath(MfpRun run, MfpPool pool, const char *name, const char **path)
{
  return MfpFormatString(pool, path, "%s/%s", run->settings.output, name);
}

PetscErrorCode MfpDirectoryReadResolvedDeck(MfpRun run, const char **text)
{
  const char *path;
  char *buffer = nullptr;
  size_t size = 0;

  PetscFunctionBegin;
  *text = "";
  PetscCall(MfpDirectoryGetPath(run, run->pool, "resolved.in", &path));
  FILE *file = fopen(path, "re");
  if (!file) PetscFunctionReturn(PETSC_SUCCESS);
  const PetscErrorCode error_code =
      getdelim(&buffer, &size, 0, file) > 0 ? MfpFormatString(run->pool, text, "%s", buffer) : PETSC_SUCCESS;
  fclose(file);
  free(buffer);
  PetscFunctionReturn(error_code);
}

/// Formats a name such as "sales_horizon-24_seed-3". A hash is appended if the overrides are truncated or
/// sanitized, so that names stay distinct.
static PetscErrorCode FormatDefaultName(MfpRun run, const char **name)
{
  const char *path = run->state->deck_path,
             *mode = run->settings.mode == MFP_MODE_TRAIN ? "" : MfpDeckGetChoiceName(run->deck, "run.mode");
  const char *stem = !path ? run->state->task : strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  const char *dot = strrchr(stem, '.'), *overrides;
  char sanitized[81], hash[24] = "";

  PetscFunctionBegin;
  PetscCall(MfpDeckRender(run->deck, MFP_DECK_OVERRIDES, run->pool, &overrides));
  snprintf(sanitized, sizeof sanitized, "%s", overrides);
  for (char *c = sanitized; *c; c++)
    if (!isalnum((unsigned char)*c) && !strchr("_.-", *c)) *c = '-';
  if (strcmp(sanitized, overrides) != 0 || run->model)
    snprintf(hash, sizeof hash, "_%06x",
             (unsigned)XXH64(overrides, strlen(overrides), run->state->model_checksum) & 0xffffff);
  if (strstr(sanitized, "_mode-")) mode = "";
  PetscCall(MfpFormatString(run->pool, name, "%.*s%s%s%s%s",
                            (int)PetscMin(120, dot > stem ? (size_t)(dot - stem) : strlen(stem)), stem,
                            *mode ? "_" : "", mode, sanitized, hash));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDirectoryChoose(MfpRun run)
{
  const char *working_directory = MfpDeckGetWorkingDirectory(run->deck), *name;

  PetscFunctionBegin;

  const size_t length = working_directory[1] ? strlen(working_directory) : 0;
  if (!run->settings.output) {
    PetscCall(FormatDefaultName(run, &name));
    PetscCall(MfpFormatString(run->pool, &run->settings.output, "%.*s/out/%s", (int)length, working_directory,
                              name));
  }
  const char *output = run->settings.output;
  run->state->display_directory =
      length && strncmp(output, working_directory, length) == 0 && output[length] == '/' ? output + length + 1
                                                                                         : output;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode UnlockDirectory(void *descriptor)
{
  close((int)(intptr_t)descriptor);
  return PETSC_SUCCESS;
}

/// The kernel releases the lock when its holder exits. The ranks of a killed job may exit late, so this
/// retries for 3 seconds.
PetscErrorCode MfpDirectoryLock(MfpRun run)
{
  const char *directory = run->state->display_directory, *path;

  PetscFunctionBegin;
  PetscCall(MfpDiskCreateDirectories(run->settings.output));
  PetscCall(MfpDirectoryGetPath(run, run->pool, ".lock", &path));
  const int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  MfpCheckSystem(descriptor >= 0, "write to the output directory", directory);
  PetscCall(MfpPoolDefer(run->pool, UnlockDirectory, (void *)(intptr_t)descriptor));
  for (int attempt = 0; flock(descriptor, LOCK_EX | LOCK_NB) != 0; attempt++) {
    if (errno != EWOULDBLOCK) {
      MfpLog(run->comm, "This file system cannot lock %s (%s), so start no second run there.", directory,
             strerror(errno));
      break;
    }
    MfpCheck(attempt < MAX_RETRY_COUNT, PETSC_COMM_SELF,
             "another run is using %s; stop it, or set another run.output", directory);
    usleep(RETRY_MICROSECONDS);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Retries, because a network file system may cache a directory's listing.
static PetscErrorCode WaitForProbe(MfpRun run, const char *probe_path)
{
  char host[MPI_MAX_PROCESSOR_NAME];
  int length;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Get_processor_name(host, &length));
  for (int attempt = 0; access(probe_path, F_OK) != 0; attempt++) {
    MfpCheck(
        attempt < MAX_RETRY_COUNT, PETSC_COMM_SELF,
        "the output directory %s is not shared: rank %d on %s does not see rank 0's files; set run.output "
        "to a directory on a shared file system",
        run->settings.output, run->state->rank, host);
    usleep(RETRY_MICROSECONDS);
    DIR *directory = opendir(run->settings.output); // revalidates the NFS client's cache
    if (directory) closedir(directory);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateProbe(MfpRun run, const char *probe_path)
{
  PetscFunctionBegin;
  const int descriptor = open(probe_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  MfpCheckSystem(descriptor >= 0, "write to the output directory", run->state->display_directory);
  close(descriptor);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDirectoryCheckShared(MfpRun run)
{
  const char *path, *probe_path;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(run->comm, &rank_count));
  if (rank_count == 1) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpDirectoryGetPath(run, run->pool, "run.log", &path));
  PetscCall(MfpDiskGetTemporaryPath(run->pool, run->comm, path, &probe_path));
  MfpCallOnRoot(run->comm, CreateProbe(run, probe_path));
  const PetscErrorCode error_code = MfpSynchronizeError(run->comm, WaitForProbe(run, probe_path));
  if (run->state->rank == 0) unlink(probe_path);
  PetscFunctionReturn(error_code);
}

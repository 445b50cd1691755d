#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *log_file;
static bool quiet;
static bool has_progress_line; // the cursor is at the end of an unterminated progress line

static bool IsLoggingRank(MPI_Comm comm)
{
  int rank;
  MPI_Comm_rank(comm, &rank);
  return rank == 0;
}

/// mpirun gives its ranks a pseudo-terminal even when its own output is redirected, so this checks the
/// parent's standard output as well.
static bool IsOutputTerminal(void)
{
  char link[64], target[16] = "";

  if (quiet || !isatty(STDOUT_FILENO)) return false;
  if (!getenv("OMPI_COMM_WORLD_SIZE")) return true;
  snprintf(link, sizeof link, "/proc/%d/fd/1", (int)getppid());
  return readlink(link, target, sizeof target - 1) > 0 && strncmp(target, "/dev/pts/", 9) == 0;
}

static void PrintLine(FILE *stream, const char *format, va_list arguments)
{
  vfprintf(stream, format, arguments);
  fputc('\n', stream);
  fflush(stream);
}

void MfpLog(MPI_Comm comm, const char *format, ...)
{
  va_list arguments;

  if (!IsLoggingRank(comm)) return;
  if (has_progress_line) fputs("\r\033[K", stdout);
  has_progress_line = false;
  va_start(arguments, format);
  if (!quiet) PrintLine(stdout, format, arguments);
  va_end(arguments);
  if (!log_file) return;
  va_start(arguments, format);
  PrintLine(log_file, format, arguments);
  va_end(arguments);
}

bool MfpLogSetQuiet(bool enable)
{
  const bool previous = quiet;
  quiet = enable;
  return previous;
}

static PetscErrorCode CloseLogFile(void *file)
{
  fclose(file);
  log_file = nullptr;
  return PETSC_SUCCESS;
}

PetscErrorCode MfpLogToFile(MfpPool pool, MPI_Comm comm, const char *path)
{
  PetscFunctionBegin;
  if (!IsLoggingRank(comm)) PetscFunctionReturn(PETSC_SUCCESS);
  log_file = fopen(path, "a");
  MfpCheck(log_file, PETSC_COMM_SELF, "cannot write %s: %s", path, strerror(errno));
  PetscCall(MfpPoolDefer(pool, CloseLogFile, log_file));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpLogStatus(const char *line, bool persistent)
{
  if (IsOutputTerminal()) {
    printf("\r%s\033[K", line);
    fflush(stdout);
    has_progress_line = true;
    if (persistent && log_file) fprintf(log_file, "%s\n", line);
  } else if (persistent) {
    MfpLog(PETSC_COMM_SELF, "%s", line);
  }
}

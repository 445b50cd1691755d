/// Command-line parsing, MPI and PETSc initialization, and reporting of a fatal error.
#include <ctype.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/call.h"
#include "api/mpi_defaults.h"
#include "api/tasks.h"
#include "base/log.h"
#include "base/phase.h"
#include "base/stop.h"
#include "cli/help.h"
#include "mfp/main.h"

typedef struct {
  bool help, version, check;
  const char *deck; ///< the deck's path, or the topic of --help
  const char *unknown_option;
  MfpList overrides;
  int petsc_argc;
  char **petsc_argv;
} CommandLine;

static bool IsFlag(const char *argument, const char *name)
{
  return argument[0] == '-' && strcmp(argument + 1 + (argument[1] == '-'), name) == 0;
}

/// The path of an existing deck may contain = too.
static bool IsOverride(const char *argument)
{
  return strchr(argument, '=') && access(argument, F_OK) != 0;
}

/// An argument after a PETSc option is that option's value, unless it is an override or the deck.
static void ParseArguments(int argc, char **argv, CommandLine *command)
{
  bool value_may_follow = false;

  command->petsc_argv[command->petsc_argc++] = argv[0];
  command->petsc_argv[command->petsc_argc++] = "-no_signal_handler";
  for (int i = 1; i < argc; i++) {
    char *argument = argv[i];
    const bool option = argument[0] == '-' && isalpha((unsigned char)argument[1]);
    const bool value =
        value_may_follow && !IsOverride(argument) && (command->deck || access(argument, F_OK) != 0);
    value_may_follow = false;
    if (IsFlag(argument, "help") || IsFlag(argument, "h")) command->help = true;
    else if (IsFlag(argument, "version")) command->version = true;
    else if (IsFlag(argument, "check")) command->check = true;
    else if (strncmp(argument, "--", 2) == 0 || (option && IsOverride(argument)))
      command->unknown_option = argument;
    else if (option || value) {
      command->petsc_argv[command->petsc_argc++] = argument;
      value_may_follow = option;
    } else if (command->deck || IsOverride(argument))
      command->overrides.items[command->overrides.count++] = argument;
    else command->deck = argument;
  }
}

static PetscErrorCode ExecuteCommand(const CommandLine *command)
{
  MPI_Comm world = PETSC_COMM_WORLD;

  PetscFunctionBegin;
  MfpCheck(!command->unknown_option, world,
           "there is no option %.80s; a setting is written section.key=value, and --help lists them",
           command->unknown_option);
  if (command->version) MfpLog(world, "mfp_hpc %s", MFP_VERSION);
  else if (command->help)
    PetscCall(
        MfpHelpPrint(world, command->deck && access(command->deck, F_OK) == 0 && strpbrk(command->deck, "./")
                                ? nullptr
                                : command->deck));
  else if (command->deck || command->overrides.count)
    PetscCall(MfpTaskRun(world,
                         &(MfpRunRequest){.deck = command->deck,
                                          .overrides = command->overrides.items,
                                          .flags = command->check ? MFP_CHECK_ONLY : 0},
                         nullptr));
  else
    MfpRaiseError(
        world, "no deck is given; usage: mfp_hpc DECK [section.key=value ...] [--check], or mfp_hpc --help");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void PrintError(void)
{
  fflush(stdout);
  fprintf(stderr, "error: %s\n", MfpErrorGetMessage());
}

/// Aborts the job after a non-collective error. Several ranks may have failed, so each notifies all higher
/// ranks, and only a rank that receives no notification prints its message.
static void AbortJob(MPI_Comm failure_comm)
{
  int rank, rank_count, lower_rank_failed = 0;

  MPI_Comm_rank(failure_comm, &rank);
  MPI_Comm_size(failure_comm, &rank_count);
  for (int other = rank + 1; other < rank_count; other++) {
    MPI_Request request;
    MPI_Isend(nullptr, 0, MPI_BYTE, other, 0, failure_comm, &request);
    MPI_Request_free(&request);
  }
  for (const double start_time = MfpGetTime();
       rank > 0 && MfpGetTime() - start_time < (lower_rank_failed ? 30 : 1 + 0.02 * rank_count);
       usleep(10000))
    MPI_Iprobe(MPI_ANY_SOURCE, 0, failure_comm, &lower_rank_failed, MPI_STATUS_IGNORE);
  PrintError();
  if (rank_count > 1) usleep(100000); // MPICH's launcher drops the output that it has not yet forwarded
  MPI_Abort(PETSC_COMM_WORLD, EXIT_FAILURE);
  _exit(EXIT_FAILURE); // MPICH returns, and leaves the kill to its launcher
}

static PetscErrorCode RunWithPetsc(CommandLine *command, int *status)
{
  MPI_Comm failure_comm;
  int rank;

  PetscCall(PetscInitialize(&command->petsc_argc, &command->petsc_argv, nullptr, nullptr));
  PetscCall(MfpErrorBeginCapture());
  PetscCallMPI(MPI_Comm_dup(PETSC_COMM_WORLD, &failure_comm));
  PetscCallMPI(MPI_Comm_rank(failure_comm, &rank));
  *status = ExecuteCommand(command) ? EXIT_FAILURE : EXIT_SUCCESS;
  if (*status && (!MfpErrorIsCollective(PETSC_COMM_WORLD) || MfpFileHasWriteFailed())) AbortJob(failure_comm);
  if (*status && rank == 0) PrintError();
  PetscCallMPI(MPI_Comm_free(&failure_comm));
  PetscCall(MfpErrorEndCapture());
  return PetscFinalize();
}

int MfpMain(int argc, char **argv)
{
  const char **overrides = calloc(argc + 1, sizeof *overrides); // null-terminated
  char **petsc_argv = calloc(argc + 2, sizeof *petsc_argv);
  CommandLine command = {.overrides.items = overrides, .petsc_argv = petsc_argv};
  int status = EXIT_FAILURE;

  MfpInstallSignalHandlers();
  MfpBlasSetThreads(1);
  MfpMpiSetDefaults();
  // SuperLU_DIST, which PETSc may load, makes malloc use only the heap. There realloc copies a large array,
  // and calloc writes to all its pages.
  mallopt(M_MMAP_MAX, 1 << 16);
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  if (overrides && petsc_argv) {
    ParseArguments(argc, argv, &command);
    if (RunWithPetsc(&command, &status)) status = EXIT_FAILURE;
  }
  free(overrides);
  free(petsc_argv);
  return status;
}

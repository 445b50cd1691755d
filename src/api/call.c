#include "api/call.h"

#include "api/tasks.h"
#include "base/log.h"
#include "base/phase.h"

static struct {
  int reference_count; ///< Calls in progress and live library pools.
  bool started_petsc;  ///< The library initialized PETSc, and finalizes it with the last reference.
  MPI_Comm host_world; ///< PETSC_COMM_WORLD before that initialization.
  char last_error[4096];
} library;

const char *MfpLastError(void)
{
  return library.last_error;
}

const char *MfpVersion(void)
{
  return MFP_VERSION;
}

extern int openblas_get_num_threads(void) __attribute__((weak));
extern void openblas_set_num_threads(int) __attribute__((weak));

int MfpBlasSetThreads(int thread_count)
{
  if (!openblas_set_num_threads || getenv("OPENBLAS_NUM_THREADS")) return thread_count;
  const int previous_count = openblas_get_num_threads();
  if (thread_count != previous_count) openblas_set_num_threads(thread_count);
  return previous_count;
}

static bool SetLastError(const char *message)
{
  snprintf(library.last_error, sizeof library.last_error, "%s", message);
  return false;
}

/// Each process initializes PETSc on MPI_COMM_SELF, since other ranks of the host may never call the library.
static PetscErrorCode InitializePetsc(void)
{
  static char *arguments[] = {"libmfp", "-no_signal_handler", nullptr};

  library.host_world = PETSC_COMM_WORLD;
  PETSC_COMM_WORLD = MPI_COMM_SELF;
  library.started_petsc = true;
  return PetscInitialize(&(int){2}, &(char **){arguments}, nullptr, nullptr);
}

static PetscErrorCode FinalizePetsc(void)
{
  const PetscErrorCode error_code = PetscFinalize();

  PETSC_COMM_WORLD = library.host_world;
  library.started_petsc = false;
  return error_code;
}

bool MfpHostStateSave(MfpHostState *host, MPI_Comm comm, bool quiet)
{
  int initialized, finalized;

  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (!initialized || finalized)
    return SetLastError("libmfp must be called between MPI_Init and MPI_Finalize");
  if (comm == MPI_COMM_NULL) return SetLastError("the communicator is MPI_COMM_NULL");
  if ((!PetscInitializeCalled && InitializePetsc()) || (!library.reference_count && MfpPhaseResetTimers()) ||
      MfpErrorBeginCapture())
    return SetLastError("PETSc could not start");
  library.reference_count++;
  host->locale = uselocale(newlocale(LC_ALL_MASK, "C", nullptr)); // decks and files use a decimal point
  H5Eget_auto2(H5E_DEFAULT, &host->hdf5_handler, &host->hdf5_context);
  host->blas_thread_count = MfpBlasSetThreads(1);
  host->quiet = MfpLogSetQuiet(quiet);
  return true;
}

MfpStatus MfpHostStateRestore(const MfpHostState *host, MPI_Comm comm, PetscErrorCode error_code)
{
  MfpStatus status = MFP_OK;

  if (error_code) {
    SetLastError(MfpErrorGetMessage());
    status = MfpErrorIsCollective(comm) && !MfpFileHasWriteFailed() ? MFP_FAILED : MFP_MUST_ABORT;
  }
  MfpLogSetQuiet(host->quiet);
  MfpBlasSetThreads(host->blas_thread_count);
  H5Eset_auto2(H5E_DEFAULT, host->hdf5_handler, host->hdf5_context);
  freelocale(uselocale(host->locale));
  const bool is_last_reference = --library.reference_count == 0 && library.started_petsc;
  if (!MfpErrorEndCapture() && !(is_last_reference && FinalizePetsc())) return status;
  SetLastError("PETSc could not end");
  return MFP_MUST_ABORT;
}

static PetscErrorCode ReleasePetscReference(void *unused)
{
  (void)unused;
  library.reference_count--;
  return PETSC_SUCCESS;
}

PetscErrorCode MfpLibraryPoolCreate(MPI_Comm comm, MfpPool *pool, MPI_Comm *duplicate_comm)
{
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(nullptr, pool));
  PetscCall(MfpPoolDefer(*pool, ReleasePetscReference, nullptr));
  library.reference_count++;
  PetscCallMPI(MPI_Comm_dup(comm, duplicate_comm));
  PetscCall(MfpPoolAdoptComm(*pool, *duplicate_comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode OpenAndLoadModel(MfpPool pool, MPI_Comm comm, const char *task, const char *path,
                                       MfpModelLoader load, void *handle)
{
  const char *override, *stored_task;
  MfpDeck deck;
  MfpRun run;

  PetscFunctionBegin;
  MfpCheck(path && *path, comm, "the path of the model is empty");
  PetscCall(MfpFormatString(pool, &override, "run.load=%s", path));
  PetscCall(MfpDeckCreate(pool, comm, mfp_sections, nullptr, (MfpList){1, &override}, &deck));
  PetscCall(MfpRunCreate(pool, comm, deck, nullptr, false, &run));
  PetscCall(MfpFileGetText(run->model, "task", pool, &stored_task));
  MfpCheck(strcmp(stored_task, task) == 0, comm, "%s is a model of the task %s, and not of %s", path,
           stored_task, task);
  PetscCall(load(run, handle));
  PetscCall(MfpFileClose(&run->model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLibraryLoad(MPI_Comm comm, const char *task, const char *path, MfpModelLoader load,
                              void *handle)
{
  MfpPool pool;
  MPI_Comm duplicate_comm;

  PetscFunctionBegin;
  PetscCall(MfpLibraryPoolCreate(comm, &pool, &duplicate_comm));
  const PetscErrorCode error_code = OpenAndLoadModel(pool, duplicate_comm, task, path, load, handle);
  if (error_code && MfpErrorIsCollective(comm)) PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(error_code);
}

MfpStatus MfpLibraryUnload(MfpRun run)
{
  MFP_RETURN_STATUS(MPI_COMM_SELF, true, MfpPoolDestroy(&(MfpPool){run->pool}));
}

/// The prologue and epilogue of each public call: PETSc's lifetime, the host program's settings, and the
/// conversion of an error code to a status.
#pragma once

#include <hdf5.h>
#include <locale.h>

#include "io/store/run.h"
#include "mfp/status.h"

/// The host program's settings, which a call changes and restores.
typedef struct {
  locale_t locale;
  H5E_auto2_t hdf5_handler;
  void *hdf5_context;
  int blas_thread_count;
  bool quiet;
} MfpHostState;

/// Sets OpenBLAS's thread count unless OPENBLAS_NUM_THREADS is set. Returns the previous count.
int MfpBlasSetThreads(int thread_count);

/// Initializes PETSc if necessary. Returns false, and sets the last error, if the call cannot proceed.
bool MfpHostStateSave(MfpHostState *host, MPI_Comm comm, bool quiet);

MfpStatus MfpHostStateRestore(const MfpHostState *host, MPI_Comm comm, PetscErrorCode error_code);

/// The body of a public call that is collective over `comm`. `call` evaluates to a PetscErrorCode.
#define MFP_RETURN_STATUS(comm, quiet, call)                      \
  MfpHostState host_;                                             \
  const MPI_Comm comm_ = comm;                                    \
  if (!MfpHostStateSave(&host_, comm_, quiet)) return MFP_FAILED; \
  return MfpHostStateRestore(&host_, comm_, call)

/// Collective. Creates a pool that keeps PETSc initialized, and in it a duplicate of `comm`, which isolates
/// the library's messages from the host's.
PetscErrorCode MfpLibraryPoolCreate(MPI_Comm comm, MfpPool *pool, MPI_Comm *duplicate_comm);

/// Creates a handle in run->pool from run->model. MfpRunBegin is never called on that run.
typedef PetscErrorCode (*MfpModelLoader)(MfpRun run, void *handle);

/// Collective. Opens the model of `task` at `path` and calls `load`. A failure releases everything.
PetscErrorCode MfpLibraryLoad(MPI_Comm comm, const char *task, const char *path, MfpModelLoader load,
                              void *handle);

/// Collective. Destroys the run that owns a handle, and the handle with it.
MfpStatus MfpLibraryUnload(MfpRun run);

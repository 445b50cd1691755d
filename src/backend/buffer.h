/// The state of the current back end and of its buffers. Private to this directory.
#pragma once

#include "backend/table.h"

typedef struct {
  const MfpBackendTable *table;  ///< nullptr on the CPU, whose buffers are their host arrays.
  PetscErrorCode deferred_error; ///< The first error of a function that cannot return one.
  MfpPool pool;                  ///< Owns the work spaces, which last as long as the selection.
  int64_t allocated_bytes, peak_bytes;
} MfpBackendState;

extern MfpBackendState mfp_backend;

/// Copies the arrays that were staged for the last launch back to the host, if that launch wrote them.
PetscErrorCode MfpStagingFinish(void);

/// Frees the device memory of staged arrays.
PetscErrorCode MfpStagingRelease(void);

/// The function table that each device implements. Private to this directory.
#pragma once

#include "backend/backend.h"

/// Operations are executed in the order of their calls; only `download` and `synchronize` must wait.
typedef struct {
  /// Makes a device current for the rank with index `node_rank` on its node, and names it.
  PetscErrorCode (*open)(int node_rank, const char **description);
  /// Sets *device to nullptr, and *available_bytes to the free memory, if the memory is exhausted.
  PetscErrorCode (*allocate)(int64_t byte_count, void **device, int64_t *available_bytes);
  PetscErrorCode (*release)(void *device, int64_t byte_count);
  PetscErrorCode (*upload)(void *device, const void *host, int64_t byte_count);
  PetscErrorCode (*download)(void *host, const void *device, int64_t byte_count);
  PetscErrorCode (*copy)(void *destination, const void *source, int64_t byte_count);
  PetscErrorCode (*zero)(void *device, int64_t byte_count);
  PetscErrorCode (*synchronize)(void);
  PetscErrorCode (*load_module)(const char *source, void **module);
  PetscErrorCode (*find_kernel)(void *module, const char *name, void **function);
  PetscErrorCode (*launch)(void *function, MfpLaunchShape shape, const void *arguments);
  PetscErrorCode (*multiply)(const MfpGemm *gemm);
  bool poisons_stale_copies; ///< A stale host copy is overwritten with NaN, to expose undeclared accesses.
} MfpBackendTable;

extern const MfpBackendTable mfp_cuda_backend, mfp_emulated_backend;

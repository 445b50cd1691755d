/// Compiles kernels with NVRTC, which needs no GPU.
#pragma once

#include "backend/cache/cache.h"

/// Loads NVRTC unless it is loaded.
PetscErrorCode MfpNvrtcLoad(void);

/// Sets entry->path to the cached cubin of entry->source for `architecture`, such as "sm_90".
PetscErrorCode MfpNvrtcCompile(const char *architecture, MfpCacheEntry *entry);

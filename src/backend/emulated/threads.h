/// Runs a kernel's threads as fibers on the calling thread, one block at a time. Blocks and threads run in a
/// different order at each launch, so a result that depends on the order is not reproducible.
#pragma once

#include "backend/backend.h"
#include "kernels/emulated_thread.h"

/// The thread that is running.
extern MfpEmulatedThread mfp_emulated_current_thread;

PetscErrorCode MfpEmulatedRunGrid(void (*kernel)(const void *arguments), MfpLaunchShape shape,
                                  const void *arguments);

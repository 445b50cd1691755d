/// Device kernels that work on tensors. Their sources are compiled after kernels/real.h, kernels/random.h and
/// kernels/tensor_arguments.h.
#pragma once

#include "backend/backend.h"
#include "backend/tensor.h"

extern const MfpTensorOperations mfp_device_tensor_operations;

/// As MfpKernelCreate, for a `source` that is preceded by `definitions`.
PetscErrorCode MfpTensorKernelCreate(const char *definitions, const char *source, const char *name,
                                     MfpKernel *kernel);

/// Launches a kernel, compiling it on first use. `source` and `name` must have static storage.
PetscErrorCode MfpTensorKernelLaunch(const char *source, const char *name, MfpLaunchShape shape,
                                     const void *arguments);

/// Returns the shape of a launch whose kernel loops over `index_count` indices with MFP_FOR_EACH_INDEX.
MfpLaunchShape MfpGetMapShape(int64_t index_count);

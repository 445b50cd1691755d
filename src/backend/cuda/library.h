/// Loads NVIDIA's libraries at run time, so that the build needs no CUDA toolkit. Each user lists the
/// functions that it calls as X(name, parameter types...); all of them return an int status.
#pragma once

#include "base/error.h"

#define MFP_CUDA_FUNCTION_POINTER(name, ...) int (*name)(__VA_ARGS__);
#define MFP_CUDA_FUNCTION_NAME(name, ...) #name,

/// Opens the first of the nullptr-terminated `file_names` that exists. Fills `functions`, a struct of
/// MFP_CUDA_FUNCTION_POINTER members, from the nullptr-terminated `function_names`. `advice` ends the error.
PetscErrorCode MfpCudaLoadLibrary(const char *const file_names[], const char *const function_names[],
                                  const char *advice, void *functions);

#include "backend/cuda/library.h"

#include <dlfcn.h>

PetscErrorCode MfpCudaLoadLibrary(const char *const file_names[], const char *const function_names[],
                                  const char *advice, void *functions)
{
  void *library = nullptr;

  PetscFunctionBegin;
  for (int k = 0; !library && file_names[k]; k++) library = dlopen(file_names[k], RTLD_NOW | RTLD_LOCAL);
  MfpCheck(library, PETSC_COMM_SELF, "run.device = gpu cannot load %s: %s", file_names[0], advice);
  for (int k = 0; function_names[k]; k++) {
    void *function = dlsym(library, function_names[k]);
    MfpCheck(function, PETSC_COMM_SELF,
             "run.device = gpu: %s has no function %s; CUDA 12.1 or later is required", file_names[0],
             function_names[k]);
    memcpy((void **)functions + k, &function, sizeof function);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

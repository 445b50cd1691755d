#include "particles/combination.h"

#include "backend/launch.h"
#include "kernels/combination.h"

static const char combination_source[] = {
#embed "../kernels/combination.h" suffix(, 0)
};

PetscErrorCode MfpAddCombination(int64_t count, double *y, double a, const double *u, double b,
                                 const double *v)
{
  const MfpCombination combination = {.count = count,
                                      .a = a,
                                      .b = b,
                                      .y = MfpGetDeviceArray(y, count, MFP_READ_WRITE),
                                      .u = MfpGetDeviceArray(u, count, MFP_READ),
                                      .v = MfpGetDeviceArray(v, count, MFP_READ)};
  MfpKernel kernel;

  PetscFunctionBegin;
  if (MfpBackendIsDevice()) {
    PetscCall(MfpKernelCreate((const char *[]){combination_source, nullptr}, "AddCombination", &kernel));
    PetscCall(MfpKernelLaunchThreads(kernel, count, &combination));
  } else {
    for (int64_t i = 0; i < count; i++) MfpCombineElement(combination, i);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

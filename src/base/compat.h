/// Compatibility macros for the supported versions of PETSc and SUNDIALS.
#pragma once

#include <petscsys.h>
#include <sundials/sundials_config.h>

#if PETSC_VERSION_LT(3, 19, 0)
#define PETSC_SUCCESS 0
#endif

/// The communicator argument of SUNContext_Create, for a context that needs none.
#if SUNDIALS_VERSION_MAJOR >= 7
#define MFP_SUNDIALS_NO_COMM SUN_COMM_NULL
#else
#define MFP_SUNDIALS_NO_COMM nullptr
#endif

/// Disables ARKODE's own error output, which every rank would print. The caller reports the error.
#if SUNDIALS_VERSION_MAJOR >= 7
#define MfpSilenceArkode(context, arkode) SUNContext_ClearErrHandlers(context)
#else
#define MfpSilenceArkode(context, arkode) ARKStepSetErrFile(arkode, nullptr)
#endif

/// SUNDIALS 7.1 replaced the stepper-specific functions with common ARKode* functions.
#if SUNDIALS_VERSION_MAJOR < 7 || (SUNDIALS_VERSION_MAJOR == 7 && SUNDIALS_VERSION_MINOR < 1)
#define ARKodeEvolve ARKStepEvolve
#define ARKodeFree ARKStepFree
#define ARKodeSVtolerances ARKStepSVtolerances
#define ARKodeSetInitStep ARKStepSetInitStep
#define ARKodeSetInterpolantDegree ARKStepSetInterpolantDegree
#define ARKodeSetInterpolantType ARKStepSetInterpolantType
#define ARKodeSetLSNormFactor ARKStepSetLSNormFactor
#define ARKodeSetLinearSolver ARKStepSetLinearSolver
#define ARKodeSetMaxConvFails ARKStepSetMaxConvFails
#define ARKodeSetMaxErrTestFails ARKStepSetMaxErrTestFails
#define ARKodeSetMaxNumSteps ARKStepSetMaxNumSteps
#define ARKodeSetPreconditioner ARKStepSetPreconditioner
#define ARKodeSetStopTime ARKStepSetStopTime
#define ARKodeSetUserData ARKStepSetUserData
#define ARKodeWFtolerances ARKStepWFtolerances
#endif

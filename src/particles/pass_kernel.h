/// Runs the passes of an evaluator on a device, by the kernel of kernels/pass.h. Private to the evaluator.
#pragma once

#include "particles/passes.h"

/// Sets pass->kernel. Call it once the pass has its program and its message.
PetscErrorCode MfpPassKernelCreate(MfpPool pool, MfpEvaluator evaluator, MfpPass *pass);

/// Runs the pass's program on all populations and projects its fields, up to the allreduce.
PetscErrorCode MfpPassKernelRun(MfpEvaluator evaluator, const MfpPass *pass, MfpRandomStream stream);

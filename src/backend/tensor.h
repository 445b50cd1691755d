/// The tensor operations of a back end, on arrays that are identified by their host addresses. A device's
/// operations declare their own accesses, launch asynchronously, and reduce in a fixed order.
#pragma once

#include "backend/cpu/random.h"
#include "base/error.h"
#include "kernels/tensor_arguments.h"

typedef struct {
  PetscErrorCode (*zero)(int64_t length, MfpReal *x);
  PetscErrorCode (*multiply)(const MfpTensorProduct *product);
  PetscErrorCode (*broadcast_rows)(const MfpRowMap *map);
  PetscErrorCode (*reduce_rows)(const MfpRowMap *map);
  PetscErrorCode (*normalize)(const MfpLayerNorm *norm);
  PetscErrorCode (*normalize_adjoint)(const MfpLayerNorm *norm);
  PetscErrorCode (*drop_out)(const MfpDropoutMask *mask);
  PetscErrorCode (*update_adam)(const MfpAdamStep *step);
  /// Sets *sum to the sum of the squares of x [length]. On a device it waits for the result.
  PetscErrorCode (*sum_squares)(int64_t length, const MfpReal *x, double *sum);
} MfpTensorOperations;

/// Returns the operations of the host, in the current instruction set, or those of the current back end.
const MfpTensorOperations *MfpGetHostTensorOperations(void);
const MfpTensorOperations *MfpGetTensorOperations(void);

/// The device kernels of a trunk. Tiles hold host addresses, and these calls declare the accesses.
#pragma once

#include "backend/tensor_device.h"
#include "kernels/trunk.h"
#include "nn/parameters.h"

PetscErrorCode MfpTrunkConvertOnDevice(MfpTrunkConversion conversion, MfpTrunkTile tile);

/// The fused kernels of one trunk.
typedef struct {
  int tile_size; ///< 0 if the trunk does not fit in shared memory
  int shared_byte_counts[2];
  MfpKernel kernels[2];                 ///< forward, and adjoint
  const MfpParameterBlock *first_block; ///< the input weights, which the hidden layers follow
  int parameter_length, weights_length;
  MfpReal *parameter_sums, *weights_sums;
} MfpFusedTrunkKernels;

/// Compiles the kernels for the sizes in `tile`, if they fit.
PetscErrorCode MfpFusedTrunkCreate(MfpPool pool, const MfpTrunkTile *tile,
                                   const MfpParameterBlock *input_weight, int depth, int64_t weights_length,
                                   MfpFusedTrunkKernels *fused);

/// Runs forward if tile.y is set. Otherwise it adds into the parameter gradient, weights_bar and
/// tile.states_bar.
PetscErrorCode MfpFusedTrunkRun(const MfpFusedTrunkKernels *fused, MfpTrunkTile tile, const MfpReal *weights,
                                MfpReal *weights_bar);

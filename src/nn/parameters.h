/// The trainable parameters of a model: named blocks in one flat buffer, and a gradient with the same layout.
#pragma once

#include "io/store/file.h"
#include "kernels/real.h"

#define MFP_REAL_TYPE (sizeof(MfpReal) == sizeof(double) ? MFP_FLOAT64 : MFP_FLOAT32)

/// A matrix [row_count][stride]. The padding of its value and of its gradient must stay zero.
typedef struct MfpParameterBlock {
  const char *name;
  int row_count, column_count, stride;
  double initial_scale;                ///< the standard deviation of the initial values
  bool is_weight_matrix;               ///< it takes weight decay, and is packed for products
  bool reduced_precision;              ///< products with it may round their factors
  MfpReal *value, *gradient;           ///< pointers into the flat buffers, from MfpParametersSetUp on
  MfpReal *panels, *transposed_panels; ///< a weight matrix and its transpose, packed; nullptr on a device
  struct MfpParameterBlock *next;
} MfpParameterBlock;

typedef struct MfpParameters_ {
  MfpPool pool;
  MfpParameterBlock *blocks;
  int64_t parameter_count;
  int64_t length;            ///< of the flat buffers, which include the padding
  MfpReal *value, *gradient; ///< [length]; the values are the same on every rank, and current on the host
  bool reduced_precision;    ///< applies to the large blocks from the next MfpParametersPackWeights on
} *MfpParameters;

PetscErrorCode MfpParametersCreate(MfpPool pool, MfpParameters *parameters);

/// Adds a block named `prefix`.`name`. Call it before MfpParametersSetUp.
PetscErrorCode MfpParametersAddBlock(MfpParameters parameters, const char *prefix, const char *name,
                                     int row_count, int column_count, double initial_scale,
                                     MfpParameterBlock **block);

/// Allocates the flat buffers and samples the initial values.
PetscErrorCode MfpParametersSetUp(MfpParameters parameters, int64_t seed);

/// Updates the packed weights, or the device's copy. Call it after the host has written the values.
void MfpParametersPackWeights(MfpParameters parameters);

/// Collective. Write or read one dataset [row_count][column_count] for each block, as `group`/name.
PetscErrorCode MfpParametersSave(MfpParameters parameters, MfpFile file, const char *group);
PetscErrorCode MfpParametersLoad(MfpParameters parameters, MfpFile file, const char *group);

/// Layers that own parameter blocks. Each is created once, and can be recorded on any number of tapes.
#pragma once

#include "nn/tape.h"

enum { MFP_MAX_LAYERS = 16 };

/// Adds the blocks `name`.weight, with standard deviation gain / sqrt(input_count), and `name`.bias, zero.
PetscErrorCode MfpLinearCreate(MfpParameters parameters, const char *name, int input_count, int output_count,
                               double gain, MfpLinear *linear);

typedef struct {
  int input_count, width;
  int output_count; ///< 0 omits the output layer
  int depth;        ///< hidden layers, each followed by the activation; below MFP_MAX_LAYERS
  MfpActivation activation;
  double gain, output_gain; ///< of the initial weights of the hidden layers, and of the output layer
} MfpMlpShape;

/// A multilayer perceptron, with layers `name`.0, `name`.1, ...
typedef struct {
  MfpMlpShape shape;
  MfpLinear layers[MFP_MAX_LAYERS];
} MfpMlp;

PetscErrorCode MfpMlpCreate(MfpParameters parameters, const char *name, MfpMlpShape shape, MfpMlp *mlp);

/// Records mlp(x) + residual. `residual` may be nullptr, and requires an output layer.
MfpTensor MfpTapeAddMlp(MfpTensor x, const MfpMlp *mlp, MfpTensor residual);

typedef struct {
  int input_count, width;
  int block_count; ///< at most MFP_MAX_LAYERS
  double dropout, input_dropout;
  int first_dropout_index; ///< it takes 1 + block_count consecutive MfpDropout indices
} MfpResidualMlpShape;

/// h = dropout(x) W + b, and then h += dropout(swish(norm(h) A + a)) B + b for each block.
typedef struct {
  MfpResidualMlpShape shape;
  MfpLinear embed;
  struct {
    MfpParameterBlock *scale, *shift;
    MfpLinear inner, outer;
  } blocks[MFP_MAX_LAYERS];
} MfpResidualMlp;

PetscErrorCode MfpResidualMlpCreate(MfpParameters parameters, const char *name, MfpResidualMlpShape shape,
                                    MfpResidualMlp *mlp);

/// Record the first layer, and the blocks. The caller may add embeddings to h in between.
MfpTensor MfpTapeAddResidualInput(MfpTensor x, const MfpResidualMlp *mlp);
MfpTensor MfpTapeAddResidualBlocks(MfpTensor h, const MfpResidualMlp *mlp);

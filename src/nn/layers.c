#include "nn/layers.h"

PetscErrorCode MfpLinearCreate(MfpParameters parameters, const char *name, int input_count, int output_count,
                               double gain, MfpLinear *linear)
{
  PetscFunctionBegin;
  PetscCall(MfpParametersAddBlock(parameters, name, "weight", input_count, output_count,
                                  gain / sqrt(PetscMax(input_count, 1)), &linear->weight));
  linear->weight->is_weight_matrix = true;
  PetscCall(MfpParametersAddBlock(parameters, name, "bias", 1, output_count, 0, &linear->bias));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMlpCreate(MfpParameters parameters, const char *name, MfpMlpShape shape, MfpMlp *mlp)
{
  PetscFunctionBegin;
  PetscCheck(shape.depth >= 1 && shape.depth < MFP_MAX_LAYERS, PETSC_COMM_SELF, PETSC_ERR_ARG_OUTOFRANGE,
             "the depth of %s is %d, expected 1 to %d", name, shape.depth, MFP_MAX_LAYERS - 1);
  *mlp = (MfpMlp){.shape = shape};
  for (int layer = 0; layer < shape.depth + (shape.output_count > 0); layer++) {
    const bool is_last = layer == shape.depth;
    const char *layer_name;
    PetscCall(MfpFormatString(parameters->pool, &layer_name, "%s.%d", name, layer));
    PetscCall(MfpLinearCreate(parameters, layer_name, layer == 0 ? shape.input_count : shape.width,
                              is_last ? shape.output_count : shape.width,
                              is_last ? shape.output_gain : shape.gain, &mlp->layers[layer]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpTensor MfpTapeAddMlp(MfpTensor x, const MfpMlp *mlp, MfpTensor residual)
{
  for (int layer = 0; layer < mlp->shape.depth; layer++)
    x = MfpTapeAddLinear(x, mlp->layers[layer], (MfpLinearOptions){.activation = mlp->shape.activation});
  if (mlp->shape.output_count == 0) return x;
  return MfpTapeAddLinear(x, mlp->layers[mlp->shape.depth], (MfpLinearOptions){.addend = residual});
}

PetscErrorCode MfpResidualMlpCreate(MfpParameters parameters, const char *name, MfpResidualMlpShape shape,
                                    MfpResidualMlp *mlp)
{
  const int width = shape.width;
  const char *embed, *block, *inner, *outer;

  PetscFunctionBegin;
  PetscCheck(shape.block_count <= MFP_MAX_LAYERS, PETSC_COMM_SELF, PETSC_ERR_ARG_OUTOFRANGE,
             "the block_count of %s is %d, expected at most %d", name, shape.block_count, MFP_MAX_LAYERS);
  *mlp = (MfpResidualMlp){.shape = shape};
  PetscCall(MfpFormatString(parameters->pool, &embed, "%s.embed", name));
  PetscCall(MfpLinearCreate(parameters, embed, shape.input_count, width, 1, &mlp->embed));
  for (int k = 0; k < shape.block_count; k++) {
    PetscCall(MfpFormatString(parameters->pool, &block, "%s.block%d", name, k));
    PetscCall(MfpFormatString(parameters->pool, &inner, "%s.inner", block));
    PetscCall(MfpFormatString(parameters->pool, &outer, "%s.outer", block));
    PetscCall(MfpParametersAddBlock(parameters, block, "scale", 1, width, 0, &mlp->blocks[k].scale));
    PetscCall(MfpParametersAddBlock(parameters, block, "shift", 1, width, 0, &mlp->blocks[k].shift));
    PetscCall(MfpLinearCreate(parameters, inner, width, width, 1, &mlp->blocks[k].inner));
    PetscCall(MfpLinearCreate(parameters, outer, width, width, 0.5, &mlp->blocks[k].outer));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpTensor MfpTapeAddResidualInput(MfpTensor x, const MfpResidualMlp *mlp)
{
  const MfpDropout dropout = {.rate = mlp->shape.input_dropout, .index = mlp->shape.first_dropout_index};
  return MfpTapeAddLinear(MfpTapeAddDropout(x, dropout), mlp->embed, (MfpLinearOptions){});
}

MfpTensor MfpTapeAddResidualBlocks(MfpTensor h, const MfpResidualMlp *mlp)
{
  for (int k = 0; k < mlp->shape.block_count; k++) {
    const MfpLinearOptions options = {
        .activation = MFP_ACTIVATION_SWISH,
        .dropout = {.rate = mlp->shape.dropout, .index = mlp->shape.first_dropout_index + 1 + k}};
    MfpTensor scale = MfpTapeAddParameter(h->tape, mlp->blocks[k].scale);
    MfpTensor shift = MfpTapeAddParameter(h->tape, mlp->blocks[k].shift);
    MfpTensor hidden =
        MfpTapeAddLinear(MfpTapeAddNormalization(h, scale, shift), mlp->blocks[k].inner, options);
    h = MfpTapeAddLinear(hidden, mlp->blocks[k].outer, (MfpLinearOptions){.addend = h});
  }
  return h;
}

#include "tasks/forecast/point/branch.h"

#include <string.h>

#include "nn/layers.h"

/// The first dropout index of the shared network, which those of the joint network do not reach.
enum { SHARED_DROPOUT_INDEX = 9 };

/// Records the joint network on `tape`, and sets `output`.
static PetscErrorCode AddJointNetwork(MfpParameters parameters, MfpTape tape, MfpBranch *b, MfpTensor *output)
{
  const MfpFeatures *f = &b->features;
  const MfpResidualMlpShape shape = {.input_count = b->channel_count * f->channel_feature_count +
                                                    f->common_feature_count,
                                     .width = (int)f->view.joint_width,
                                     .block_count = (int)f->view.joint_block_count,
                                     .dropout = f->view.dropout,
                                     .input_dropout = f->view.input_dropout};
  MfpResidualMlp mlp;

  PetscFunctionBegin;
  PetscCall(MfpResidualMlpCreate(parameters, "all_channels", shape, &mlp));
  b->joint_input = MfpTapeAddInput(tape, 1, shape.input_count, false);
  *output = MfpTapeAddResidualBlocks(MfpTapeAddResidualInput(b->joint_input, &mlp), &mlp);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Records the shared network on `tape`. `joint_output` may be nullptr.
static PetscErrorCode AddSharedNetwork(MfpParameters parameters, MfpTape tape, MfpTensor joint_output,
                                       MfpBranch *b, MfpTensor *output)
{
  const MfpFeatures *f = &b->features;
  const MfpResidualMlpShape shape = {.input_count = f->channel_feature_count + f->common_feature_count,
                                     .width = (int)f->view.channel_width,
                                     .block_count = (int)f->view.channel_block_count,
                                     .dropout = f->view.dropout,
                                     .input_dropout = f->view.input_dropout,
                                     .first_dropout_index = SHARED_DROPOUT_INDEX};
  MfpParameterBlock *channel_embedding;
  MfpResidualMlp mlp;
  MfpLinear mix;

  PetscFunctionBegin;
  PetscCall(MfpResidualMlpCreate(parameters, "each_channel", shape, &mlp));
  PetscCall(MfpParametersAddBlock(parameters, "each_channel", "identity", b->target_count, shape.width, 0.1,
                                  &channel_embedding));
  b->shared_input = MfpTapeAddInput(tape, b->target_count, shape.input_count, false);
  MfpTensor h = MfpTapeAddResidualInput(b->shared_input, &mlp);
  h = MfpTapeAddSum(h, MfpTapeAddParameter(tape, channel_embedding));
  if (joint_output) {
    PetscCall(MfpLinearCreate(parameters, "mix", joint_output->column_count, shape.width, 0.3, &mix));
    h = MfpTapeAddSum(h, MfpTapeAddLinear(joint_output, mix, (MfpLinearOptions){}));
  }
  *output = MfpTapeAddResidualBlocks(h, &mlp);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpBranchCreate(MfpParameters parameters, const MfpDataset *data, MfpFeatures features,
                               int term_count, int window_count, MfpBranch *b)
{
  const bool has_shared = features.view.channel_width > 0;
  MfpTensor conditions = nullptr;
  MfpLinear head;

  PetscFunctionBegin;
  *b = (MfpBranch){
      .features = features, .target_count = data->target_count, .channel_count = data->channel_count};
  PetscCall(MfpTapeCreate(parameters->pool, &b->tape));
  if (features.view.joint_width > 0) PetscCall(AddJointNetwork(parameters, b->tape, b, &conditions));
  MfpTensor hidden = conditions;
  if (has_shared || !conditions) PetscCall(AddSharedNetwork(parameters, b->tape, conditions, b, &hidden));

  // The head is initialized to zero, so the initial forecast equals the base curve.
  PetscCall(MfpLinearCreate(parameters, "head", hidden->column_count,
                            has_shared ? term_count : b->target_count * term_count, 0, &head));
  MfpTensor coefficients = MfpTapeAddLinear(hidden, head, (MfpLinearOptions){});
  MfpTapeMarkOutput(coefficients);
  if (conditions) MfpTapeMarkOutput(conditions);
  PetscCall(MfpTapeSetUp(b->tape, window_count));
  b->channel_stride = has_shared ? coefficients->stride : term_count;
  b->window_stride = (int64_t)coefficients->row_count * coefficients->stride;
  b->coefficients = coefficients->values;
  b->coefficients_bar = coefficients->gradient;
  if (!conditions) PetscFunctionReturn(PETSC_SUCCESS);
  b->condition_count = conditions->column_count;
  b->conditions = conditions->values;
  b->conditions_bar = conditions->gradient;
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpBranchSetInputs(MfpBranch *b, int window, const MfpHistory *history,
                        const MfpNormalization *normalizations)
{
  const MfpFeatures *f = &b->features;
  const int64_t feature_count = f->channel_feature_count;
  MfpReal *joint_input = nullptr;
  if (b->joint_input) {
    joint_input = b->joint_input->values + (int64_t)window * b->joint_input->stride;
    for (int c = 0; c < b->channel_count; c++)
      MfpFeaturesComputeChannel(f, history, c, normalizations[c], joint_input + c * feature_count);
    MfpFeaturesComputeCommon(f, history, joint_input + b->channel_count * feature_count);
  }
  if (!b->shared_input) return;
  const int64_t stride = b->shared_input->stride;
  MfpReal *shared_input = b->shared_input->values + stride * window * b->target_count;
  MfpFeaturesComputeCommon(f, history, shared_input + feature_count);
  for (int c = 0; c < b->target_count; c++) {
    if (joint_input)
      memcpy(shared_input + c * stride, joint_input + c * feature_count, feature_count * sizeof *joint_input);
    else MfpFeaturesComputeChannel(f, history, c, normalizations[c], shared_input + c * stride);
    if (c)
      memcpy(shared_input + c * stride + feature_count, shared_input + feature_count,
             f->common_feature_count * sizeof *shared_input);
  }
}

#include "tasks/forecast/features/knots.h"
#include "tasks/forecast/model/network_private.h"

/// A joint network of more columns reads fewer summaries of each.
constexpr int MAX_DETAILED_COLUMN_COUNT = 8;

static PetscErrorCode CreateBasis(MfpPool pool, int horizon, int count, MfpLeadBasis *basis)
{
  PetscFunctionBegin;
  basis->count = PetscMin(count, horizon + 1);
  PetscCall(MfpAllocate(pool, basis->count, &basis->knots));
  PetscCall(MfpAllocate(pool, horizon + 1, &basis->left));
  MfpComputeGeometricEdges(horizon, basis->count - 1, basis->knots);
  for (int k = 0; k + 1 < basis->count; k++)
    for (int lead = basis->knots[k]; lead <= horizon; lead++) basis->left[lead] = k;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Records x W + b for a new layer `prefix`.`name`.
static PetscErrorCode AddLayer(MfpParameters parameters, const char *prefix, const char *name, MfpTensor x,
                               int output_count, double gain, MfpLinearOptions options, MfpTensor *y)
{
  MfpLinear layer;
  PetscFunctionBegin;
  PetscCall(MfpFormatString(parameters->pool, &name, "%s.%s", prefix, name));
  PetscCall(MfpLinearCreate(parameters, name, x->column_count, output_count, gain, &layer));
  *y = MfpTapeAddLinear(x, layer, options);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Records an embedding of `label_count` labels, with the shape of `like`.
static PetscErrorCode AddEmbedding(MfpParameters parameters, const char *prefix, const char *name,
                                   MfpTensor like, int label_count, double initial_scale,
                                   MfpTensor *embedding)
{
  MfpParameterBlock *table;
  PetscFunctionBegin;
  PetscCall(MfpParametersAddBlock(parameters, prefix, name, label_count, like->column_count, initial_scale,
                                  &table));
  *embedding = MfpTapeAddEmbedding(like->tape, like->row_count, table);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the series' embedding and the graphon mean to `hidden`. The product of the fields' projection with an
/// embedding of the series is the low-rank graphon's factor phi(u).
static PetscErrorCode AddPanelTerms(MfpForecastNetwork self, MfpParameters parameters, const char *name,
                                    int field_count, MfpEncoderInputs *inputs, MfpTensor *hidden)
{
  const MfpForecastNetworkShape *shape = &self->config.shape;
  const int label_count = self->panel->names.count, width = (*hidden)->column_count;
  MfpTensor projection;

  PetscFunctionBegin;
  if (shape->has_series_embedding) {
    PetscCall(
        AddEmbedding(parameters, name, "series", *hidden, label_count, 0.02, &inputs->series_embedding));
    *hidden = MfpTapeAddSum(*hidden, inputs->series_embedding);
  }
  if (!shape->is_coupled) PetscFunctionReturn(PETSC_SUCCESS);
  inputs->fields = MfpTapeAddInput(self->encoder, (*hidden)->row_count, field_count, false);
  PetscCall(AddLayer(parameters, name, "fields", inputs->fields, width, 0.3,
                     (MfpLinearOptions){.addend = *hidden}, hidden));
  if (!shape->has_series_embedding) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(
      AddLayer(parameters, name, "graphon", inputs->fields, width, 1, (MfpLinearOptions){}, &projection));
  PetscCall(
      AddEmbedding(parameters, name, "graphon_factor", *hidden, label_count, 0.1, &inputs->field_embedding));
  *hidden = MfpTapeAddSum(*hidden, MfpTapeAddElementwiseProduct(projection, inputs->field_embedding));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RecordJointNetwork(MfpForecastNetwork self, MfpParameters parameters, MfpTensor *hidden)
{
  const MfpFeatureLayout *layout = self->features.layout;
  const MfpResidualMlpShape shape = {.input_count =
                                         layout->column_count * self->features.column_feature_count +
                                         self->features.window_feature_count,
                                     .width = (int)self->config.shape.joint_width,
                                     .block_count = (int)self->config.shape.joint_block_count,
                                     .dropout = self->config.dropout,
                                     .input_dropout = self->config.input_dropout};
  MfpResidualMlp mlp;
  const char *name;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(parameters->pool, &name, "%s.all_channels", self->config.name));
  PetscCall(MfpResidualMlpCreate(parameters, name, shape, &mlp));
  self->joint.features = MfpTapeAddInput(self->encoder, 1, shape.input_count, false);
  *hidden = MfpTapeAddResidualInput(self->joint.features, &mlp);
  PetscCall(AddPanelTerms(self, parameters, name, self->panel->feature_count, &self->joint, hidden));
  *hidden = MfpTapeAddResidualBlocks(*hidden, &mlp);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// `hidden` is the joint network's output on entry, or nullptr.
static PetscErrorCode RecordSharedNetwork(MfpForecastNetwork self, MfpParameters parameters,
                                          MfpTensor *hidden)
{
  const int target_count = self->features.layout->data->target_count;
  const MfpResidualMlpShape shape = {.input_count = self->features.column_feature_count +
                                                    self->features.window_feature_count,
                                     .width = (int)self->config.shape.channel_width,
                                     .block_count = (int)self->config.shape.channel_block_count,
                                     .dropout = self->config.dropout,
                                     .input_dropout = self->config.input_dropout,
                                     .first_dropout_index = MFP_MAX_LAYERS};
  MfpTensor joint = *hidden;
  MfpResidualMlp mlp;
  const char *name;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(parameters->pool, &name, "%s.each_channel", self->config.name));
  PetscCall(MfpResidualMlpCreate(parameters, name, shape, &mlp));
  self->shared.features = MfpTapeAddInput(self->encoder, joint ? target_count : 1, shape.input_count, false);
  *hidden = MfpTapeAddResidualInput(self->shared.features, &mlp);
  if (target_count > 1) {
    PetscCall(
        AddEmbedding(parameters, name, "channel", *hidden, target_count, 0.1, &self->channel_embedding));
    *hidden = MfpTapeAddSum(*hidden, self->channel_embedding);
  }
  if (joint) {
    PetscCall(AddLayer(parameters, name, "mix", joint, shape.width, 0.3, (MfpLinearOptions){}, &joint));
    *hidden = MfpTapeAddSum(*hidden, joint);
  }
  PetscCall(AddPanelTerms(self, parameters, name, 1 + MfpPanelGetChannelFeatureCount(self->panel),
                          &self->shared, hidden));
  *hidden = MfpTapeAddResidualBlocks(*hidden, &mlp);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RecordEncoder(MfpForecastNetwork self, MfpParameters parameters, int window_capacity)
{
  const MfpForecastNetworkShape *shape = &self->config.shape;
  const int target_count = self->features.layout->data->target_count;
  const int output_count =
      self->median_basis.count + 2 * self->slope_basis.count + 2 + (int)shape->decoder_width;
  MfpTensor hidden = nullptr;

  PetscFunctionBegin;
  PetscCall(MfpTapeCreate(parameters->pool, &self->encoder));
  if (shape->joint_width) PetscCall(RecordJointNetwork(self, parameters, &hidden));
  if (shape->channel_width) PetscCall(RecordSharedNetwork(self, parameters, &hidden));
  // The head starts at zero, so the initial forecast is the center or the smoothing forecast.
  PetscCall(AddLayer(parameters, self->config.name, "head", hidden,
                     shape->channel_width ? output_count : target_count * output_count, 0,
                     (MfpLinearOptions){}, &self->head));
  MfpTapeMarkOutput(self->head);
  self->channel_stride = shape->channel_width ? self->head->stride : output_count;
  self->sample_stride = (int64_t)self->head->row_count * self->head->stride;
  PetscCall(MfpTapeSetUp(self->encoder, (int64_t)window_capacity * (shape->joint_width ? 1 : target_count)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RecordDecoder(MfpForecastNetwork self, MfpParameters parameters, int feature_count)
{
  const int width = (int)self->config.shape.decoder_width;
  const char *name = self->config.name;
  MfpTensor first, second;

  PetscFunctionBegin;
  PetscCall(MfpTapeCreate(parameters->pool, &self->decoder));
  self->decoder_features = MfpTapeAddInput(self->decoder, 1, feature_count, false);
  self->decoder_context = MfpTapeAddInput(self->decoder, 1, width, true);
  PetscCall(AddLayer(parameters, name, "decoder.first", self->decoder_features, width, 1,
                     (MfpLinearOptions){.activation = MFP_ACTIVATION_SWISH, .addend = self->decoder_context},
                     &first));
  PetscCall(AddLayer(parameters, name, "decoder.second", first, width, 1,
                     (MfpLinearOptions){.activation = MFP_ACTIVATION_SWISH}, &second));
  PetscCall(AddLayer(parameters, name, "decoder.output", MfpTapeAddSum(first, second),
                     MFP_OUTPUT_COUNT + MFP_CANDIDATE_COUNT, 0, (MfpLinearOptions){}, &self->decoder_output));
  MfpTapeMarkOutput(self->decoder_output);
  PetscCall(MfpTapeSetUp(self->decoder, MFP_LOSS_BLOCK_SIZE));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastNetworkCreate(MfpParameters parameters, const MfpWindowBatch *batch,
                                        const MfpPanel *panel, MfpForecastNetworkConfig config,
                                        MfpForecastNetwork *network)
{
  const MfpFeatureLayout *layout = batch->layout;
  const bool is_compact = config.shape.joint_width && layout->column_count > MAX_DETAILED_COLUMN_COUNT;
  MfpPool pool = parameters->pool;
  MfpForecastNetwork self;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &self));
  *self = (struct MfpForecastNetwork_){.config = config,
                                       .panel = panel,
                                       .features =
                                           MfpHistoryFeaturesCreate(layout, config.shape.normalization,
                                                                    (int)config.shape.bin_count, is_compact),
                                       .parameters = {.first = parameters->length}};
  PetscCall(CreateBasis(pool, layout->data->horizon, (int)config.shape.knot_count, &self->median_basis));
  PetscCall(CreateBasis(pool, layout->data->horizon, MFP_MAX_SLOPE_KNOT_COUNT, &self->slope_basis));
  PetscCall(RecordEncoder(self, parameters, batch->capacity));
  if (config.shape.decoder_width) PetscCall(RecordDecoder(self, parameters, batch->lead_feature_count));
  PetscCall(MfpAllocate(pool, (int64_t)batch->capacity * layout->data->target_count, &self->maps));
  PetscCall(MfpAllocate(pool, panel->feature_count + 1, &self->fields));
  PetscCall(MfpAllocate(pool, 1, &self->block));
  self->parameters.count = parameters->length - self->parameters.first;
  *network = self;
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpHistoryFeatures *MfpForecastNetworkGetFeatures(MfpForecastNetwork network)
{
  return &network->features;
}

MfpRange MfpForecastNetworkGetParameterRange(MfpForecastNetwork network)
{
  return network->parameters;
}

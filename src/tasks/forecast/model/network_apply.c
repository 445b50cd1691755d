#include <string.h>

#include "base/phase.h"
#include "tasks/forecast/model/network_private.h"

/// Scales the decoder's weights of the candidates, which are clipped to MAX_CANDIDATE window scales.
constexpr MfpReal CANDIDATE_GAIN = 0.3F;
constexpr MfpReal MAX_CANDIDATE = 8;

static MfpReal *GetRow(MfpTensor tensor, int64_t row)
{
  return tensor->values + row * tensor->stride;
}

static void SetLabel(const MfpEncoderInputs *inputs, int64_t row, int label)
{
  if (inputs->series_embedding) inputs->series_embedding->indices[row] = label;
  if (inputs->field_embedding) inputs->field_embedding->indices[row] = label;
}

/// Fills the joint network's inputs for one window.
static void SetJointInputs(MfpForecastNetwork self, const MfpWindowBatch *batch, int window, int label)
{
  const MfpFeatureLayout *layout = batch->layout;
  const int64_t target_count = layout->data->target_count,
                feature_count = self->features.column_feature_count;
  MfpReal *values = GetRow(self->joint.features, window);
  for (int column = 0; column < layout->column_count; column++) {
    const MfpAffineMap map = MFP_SIMD(MfpHistoryFeaturesComputeColumn)(
        &self->features, column, MfpWindowBatchGetHistory(batch, window, column),
        values + column * feature_count);
    if (column < target_count) self->maps[window * target_count + column] = map;
  }
  MfpHistoryFeaturesComputeWindow(&self->features, batch, window,
                                  values + layout->column_count * feature_count);
  SetLabel(&self->joint, window, label);
  if (self->joint.fields)
    memcpy(GetRow(self->joint.fields, window), self->fields,
           self->panel->feature_count * sizeof *self->fields);
}

/// Fills the shared network's inputs for one window: all channels after a joint network, or else the queries.
static void SetSharedInputs(MfpForecastNetwork self, const MfpWindowBatch *batch, int window, int label)
{
  const MfpHistoryFeatures *features = &self->features;
  const int64_t feature_count = features->column_feature_count;
  const int64_t field_count = MfpPanelGetChannelFeatureCount(self->panel);
  const int64_t count = self->joint.features ? batch->layout->data->target_count : batch->queries_per_window;
  MfpReal *common = GetRow(self->shared.features, window * count) + feature_count;
  MfpHistoryFeaturesComputeWindow(features, batch, window, common);
  for (int64_t i = 0, row = window * count; i < count; i++, row++) {
    const int channel = self->joint.features ? (int)i : batch->query_channels[row];
    MfpReal *values = GetRow(self->shared.features, row);
    if (self->joint.features)
      memcpy(values, GetRow(self->joint.features, window) + channel * feature_count,
             feature_count * sizeof *values);
    else
      self->maps[row] = MFP_SIMD(MfpHistoryFeaturesComputeColumn)(
          features, channel, MfpWindowBatchGetHistory(batch, window, channel), values);
    if (i) memcpy(values + feature_count, common, features->window_feature_count * sizeof *values);
    if (self->channel_embedding) self->channel_embedding->indices[row] = channel;
    SetLabel(&self->shared, row, label);
    if (!self->shared.fields) continue;
    MfpReal *fields = GetRow(self->shared.fields, row);
    for (int k = 0; k <= field_count; k++)
      fields[k] = channel < self->panel->channel_count ? self->fields[k ? channel * field_count + k : 0] : 0;
  }
}

static int64_t GetSamplesPerWindow(MfpForecastNetwork self, const MfpWindowBatch *batch)
{
  return self->joint.features ? 1 : batch->queries_per_window;
}

static PetscErrorCode RunEncoder(MfpForecastNetwork self, const MfpWindowBatch *batch,
                                 const MfpRandomStream *dropout)
{
  MfpRandomStream stream = dropout ? *dropout : (MfpRandomStream){};

  PetscFunctionBegin;
  for (int w = 0; w < batch->window_count; w++) {
    const int label = batch->hides_panel[w] ? -1 : self->panel->labels[batch->windows[w].series];
    if (self->config.shape.is_coupled && batch->hides_panel[w])
      PetscCall(PetscArrayzero(self->fields, self->panel->feature_count));
    else if (self->config.shape.is_coupled)
      MfpPanelComputeFeatures(self->panel, &batch->windows[w], self->fields);
    if (self->joint.features) SetJointInputs(self, batch, w, label);
    if (self->shared.features) SetSharedInputs(self, batch, w, label);
  }
  stream.sample *= (uint32_t)GetSamplesPerWindow(self, batch);
  PetscCall(MfpTapeRunForward(
      self->encoder, (MfpTapeRun){.sample_count = batch->window_count * GetSamplesPerWindow(self, batch),
                                  .dropout = dropout ? &stream : nullptr}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A lead between the knots `left` and `left + 1`.
typedef struct {
  int left;
  MfpReal weight;
} HatPosition;

/// How one point's quantile function depends on the outputs, saved for the adjoint.
typedef struct {
  int64_t head_offset;
  HatPosition median, slope;
  MfpReal factor; ///< of the median
  double median_value;
} PointReadout;

static inline HatPosition FindHatPosition(const MfpLeadBasis *basis, float lead)
{
  const int left = basis->left[(int)lead];
  const MfpReal start = (MfpReal)basis->knots[left];
  return (HatPosition){.left = left, .weight = (lead - start) / ((MfpReal)basis->knots[left + 1] - start)};
}

static inline MfpReal InterpolateHats(const MfpReal *values, HatPosition position)
{
  return values[position.left] + position.weight * (values[position.left + 1] - values[position.left]);
}

static inline void InterpolateHatsAdjoint(MfpReal value_bar, HatPosition position, MfpReal *values_bar)
{
  values_bar[position.left] += (1 - position.weight) * value_bar;
  values_bar[position.left + 1] += position.weight * value_bar;
}

static inline MfpReal GetCandidate(const MfpLeadForecasts *forecasts, int index)
{
  return CANDIDATE_GAIN *
         PetscClipInterval((MfpReal)forecasts->candidates[index], -MAX_CANDIDATE, MAX_CANDIDATE);
}

static int64_t GetHeadOffset(MfpForecastNetwork self, const MfpForecastPoint *point)
{
  return self->joint.features ? point->window * self->sample_stride + point->channel * self->channel_stride
                              : point->query * self->sample_stride;
}

/// Returns the offset of the tails among a channel's outputs of the head. The decoder's context follows them.
static int GetTailOffset(MfpForecastNetwork self)
{
  return self->median_basis.count + 2 * self->slope_basis.count;
}

static PetscErrorCode RunDecoder(MfpForecastNetwork self, const MfpWindowBatch *batch, int64_t first,
                                 int count)
{
  const MfpReal *contexts = self->head->values + GetTailOffset(self) + 2;

  PetscFunctionBegin;
  for (int i = 0; i < count; i++) {
    const float *features = batch->lead_features + (first + i) * batch->lead_feature_count;
    MfpReal *values = GetRow(self->decoder_features, i);
    for (int k = 0; k < batch->lead_feature_count; k++) values[k] = features[k];
    memcpy(GetRow(self->decoder_context, i),
           contexts + GetHeadOffset(self, &batch->selected.points[first + i]),
           self->decoder_context->column_count * sizeof *contexts);
  }
  PetscCall(MfpTapeRunForward(self->decoder, (MfpTapeRun){.sample_count = count}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// `forecasts` and `decoded` are the point's decomposition and decoder output, or both nullptr. Stores the
/// raw slopes and tails at `index` of the loss block.
static inline void ComputeReadout(MfpForecastNetwork self, int index, const MfpForecastPoint *point,
                                  const MfpLeadForecasts *forecasts, const MfpReal *decoded,
                                  PointReadout *readout)
{
  static const MfpReal zeros[MFP_OUTPUT_COUNT] = {};
  const int64_t target_count = self->features.layout->data->target_count;
  const MfpReal *corrections = decoded ? decoded : zeros;
  MfpAffineMap map =
      self->maps[self->joint.features ? point->window * target_count + point->channel : point->query];
  MfpReal base_slope = map.factor / 2;
  if (decoded) {
    map = (MfpAffineMap){.offset = forecasts->smoothed, .factor = 1};
    base_slope = 0.7F * forecasts->smoothed_deviation + 0.05F;
  }
  readout->head_offset = GetHeadOffset(self, point);
  readout->median = FindHatPosition(&self->median_basis, point->lead);
  readout->slope = FindHatPosition(&self->slope_basis, point->lead);
  readout->factor = map.factor;
  const MfpReal *head = self->head->values + readout->head_offset;
  MfpReal median = InterpolateHats(head, readout->median) + corrections[MFP_OUTPUT_MEDIAN];
  for (int k = 0; decoded && k < MFP_CANDIDATE_COUNT; k++)
    median += decoded[MFP_OUTPUT_COUNT + k] * GetCandidate(forecasts, k);
  self->block->base_slopes[index] = base_slope;
  readout->median_value = (double)map.offset + (double)map.factor * median;
  for (int side = 0; side < 2; side++) {
    const MfpReal *knots = head + self->median_basis.count + (int64_t)side * self->slope_basis.count;
    self->block->slopes[side][index] =
        InterpolateHats(knots, readout->slope) + corrections[MFP_OUTPUT_LOG_SLOPES + side];
    self->block->curvatures[side][index] =
        head[GetTailOffset(self) + side] + corrections[MFP_OUTPUT_TAILS + side];
  }
}

/// Adds the derivatives of point `index` of the loss block into the head's gradient, and sets the decoder's.
static inline void ComputeReadoutAdjoint(MfpForecastNetwork self, int index, const PointReadout *readout,
                                         const MfpLeadForecasts *forecasts)
{
  const MfpLossBlock *block = self->block;
  MfpReal *head_bar = self->head->gradient + readout->head_offset, outputs_bar[MFP_OUTPUT_COUNT];
  outputs_bar[MFP_OUTPUT_MEDIAN] = readout->factor * block->medians_bar[index];
  InterpolateHatsAdjoint(outputs_bar[MFP_OUTPUT_MEDIAN], readout->median, head_bar);
  for (int side = 0; side < 2; side++) {
    const MfpReal log_curvature_bar = block->curvatures_bar[side][index] * block->curvatures[side][index];
    outputs_bar[MFP_OUTPUT_LOG_SLOPES + side] =
        block->slopes_bar[side][index] * block->slopes[side][index] + log_curvature_bar;
    outputs_bar[MFP_OUTPUT_TAILS + side] = log_curvature_bar * block->tail_derivatives[side][index];
    InterpolateHatsAdjoint(outputs_bar[MFP_OUTPUT_LOG_SLOPES + side], readout->slope,
                           head_bar + self->median_basis.count + (int64_t)side * self->slope_basis.count);
    head_bar[GetTailOffset(self) + side] += outputs_bar[MFP_OUTPUT_TAILS + side];
  }
  if (!forecasts) return;
  MfpReal *decoded_bar = self->decoder_output->gradient + (int64_t)index * self->decoder_output->stride;
  memcpy(decoded_bar, outputs_bar, sizeof outputs_bar);
  for (int k = 0; k < MFP_CANDIDATE_COUNT; k++)
    decoded_bar[MFP_OUTPUT_COUNT + k] = outputs_bar[MFP_OUTPUT_MEDIAN] * GetCandidate(forecasts, k);
}

/// Computes the readouts of points [first, first + count) of `list`, which is batch->selected if there is a
/// decoder.
static PetscErrorCode ComputeReadouts(MfpForecastNetwork self, const MfpWindowBatch *batch,
                                      const MfpPointList *list, int first, int count, PointReadout *readouts)
{
  PetscFunctionBegin;
  if (self->decoder) {
    PetscCall(RunDecoder(self, batch, first, count));
    for (int i = 0; i < count; i++)
      ComputeReadout(self, i, &list->points[first + i], &batch->forecasts[first + i],
                     GetRow(self->decoder_output, i), &readouts[i]);
  } else
    for (int i = 0; i < count; i++)
      ComputeReadout(self, i, &list->points[first + i], nullptr, nullptr, &readouts[i]);
  MFP_SIMD(MfpLossBlockTransformOutputs)(count, self->block);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeReadoutsAdjoint(MfpForecastNetwork self, const MfpWindowBatch *batch, int first,
                                             int count, const PointReadout *readouts)
{
  PetscFunctionBegin;
  for (int i = 0; i < count; i++)
    ComputeReadoutAdjoint(self, i, &readouts[i], self->decoder ? &batch->forecasts[first + i] : nullptr);
  if (!self->decoder) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpTapeRunBackward(self->decoder));
  const MfpTensor context = self->decoder_context;
  for (int64_t i = 0; i < count; i++) {
    MfpReal *context_bar = self->head->gradient + readouts[i].head_offset + GetTailOffset(self) + 2;
#pragma omp simd
    for (int k = 0; k < context->column_count; k++)
      context_bar[k] += context->gradient[i * context->stride + k];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastNetworkAccumulateLoss(MfpForecastNetwork self, const MfpWindowBatch *batch,
                                                double weight, const MfpRandomStream *dropout, double *loss)
{
  const MfpDataset *data = batch->layout->data;
  // Without a decoder, a further point of a window costs little, so a joint network trains on all of them.
  const bool uses_all_points = self->joint.features && !self->decoder;
  const MfpPointList *list = uses_all_points ? &batch->observed : &batch->selected;
  PointReadout readouts[MFP_LOSS_BLOCK_SIZE];

  PetscFunctionBegin;
  weight /= uses_all_points ? (double)data->target_count * data->horizon
                            : batch->sampled_channel_count * batch->sampled_row_count;
  MfpPhaseBegin(MFP_PHASE_FORWARD);
  PetscCall(RunEncoder(self, batch, dropout));
  if (dropout)
    PetscCall(PetscArrayzero(self->head->gradient,
                             batch->window_count * GetSamplesPerWindow(self, batch) * self->sample_stride));
  for (int first = 0; first < list->count; first += MFP_LOSS_BLOCK_SIZE) {
    const int count = PetscMin(MFP_LOSS_BLOCK_SIZE, list->count - first);
    PetscCall(ComputeReadouts(self, batch, list, first, count, readouts));
    for (int i = 0; i < count; i++) {
      const MfpForecastPoint *point = &list->points[first + i];
      MfpLossBlockSetTruth(self->block, i, readouts[i].median_value, point,
                           weight * point->weight / readouts[i].factor);
    }
    *loss += MFP_SIMD(MfpLossBlockEvaluate)(count, self->block);
    if (dropout) PetscCall(ComputeReadoutsAdjoint(self, batch, first, count, readouts));
  }
  MfpPhaseEnd();
  if (!dropout) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_BACKWARD);
  PetscCall(MfpTapeRunBackward(self->encoder));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode PredictBatch(void *state, const MfpWindowBatch *batch, MfpMemberForecast *forecasts)
{
  MfpForecastNetwork self = state;
  const MfpLossBlock *block = self->block;
  PointReadout readouts[MFP_LOSS_BLOCK_SIZE];
  double reliability = 1;

  PetscFunctionBegin;
  PetscCall(RunEncoder(self, batch, nullptr));
  for (int first = 0; first < batch->selected.count; first += MFP_LOSS_BLOCK_SIZE) {
    const int count = PetscMin(MFP_LOSS_BLOCK_SIZE, batch->selected.count - first);
    PetscCall(ComputeReadouts(self, batch, &batch->selected, first, count, readouts));
    for (int i = 0; i < count; i++) {
      const MfpForecastPoint *point = &batch->selected.points[first + i];
      if (first + i == 0 || point[-1].query != point->query)
        reliability = MfpHistoryFeaturesGetReliability(
            &self->features, point->channel, MfpWindowBatchGetHistory(batch, point->window, point->channel));
      forecasts[first + i] =
          (MfpMemberForecast){.function = {.median = readouts[i].median_value,
                                           .slopes = {block->slopes[0][i], block->slopes[1][i]},
                                           .curvatures = {block->curvatures[0][i], block->curvatures[1][i]}},
                              .reliability = reliability};
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpMember MfpForecastNetworkGetMember(MfpForecastNetwork network)
{
  return (MfpMember){
      .name = network->config.name, .prior_weight = 1, .state = network, .predict = PredictBatch};
}

/// The state of a forecast network, which network.c builds and network_apply.c runs.
#pragma once

#include "tasks/forecast/model/network.h"
#include "tasks/forecast/model/quantile_loss.h"

constexpr int MFP_MAX_SLOPE_KNOT_COUNT = 6;

/// The raw outputs for one point. The decoder's further outputs are the weights of the candidates.
enum : int {
  MFP_OUTPUT_MEDIAN,
  MFP_OUTPUT_LOG_SLOPES,
  MFP_OUTPUT_TAILS = MFP_OUTPUT_LOG_SLOPES + 2,
  MFP_OUTPUT_COUNT = MFP_OUTPUT_TAILS + 2
};

/// The inputs of the joint or the shared network. The last three may be nullptr.
typedef struct {
  MfpTensor features, series_embedding, fields, field_embedding;
} MfpEncoderInputs;

/// Hat functions of the lead.
typedef struct {
  int count;
  int *knots; ///< [count] leads from 0 to the horizon
  int *left;  ///< [horizon + 1] the knot at or before each integer lead, at most count - 2
} MfpLeadBasis;

struct MfpForecastNetwork_ {
  MfpForecastNetworkConfig config;
  const MfpPanel *panel;
  MfpHistoryFeatures features;
  MfpRange parameters;
  MfpLeadBasis median_basis, slope_basis;

  /// A sample of the encoder is a window if there is a joint network, and otherwise a query.
  MfpTape encoder;
  MfpEncoderInputs joint, shared;
  MfpTensor channel_embedding;
  /// Each channel has median knots, two sets of slope knots, two tails, and the decoder's context.
  MfpTensor head;
  int64_t channel_stride, sample_stride;
  MfpAffineMap *maps; ///< [samples][channels of a sample]
  MfpReal *fields;    ///< [panel->feature_count] scratch

  MfpTape decoder; ///< a sample is a point; nullptr if there is no decoder
  MfpTensor decoder_features, decoder_context, decoder_output;
  MfpLossBlock *block;
};

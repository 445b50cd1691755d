/// A network that maps a window to the quantile function of each point.
///
/// The encoder is a joint network of all columns, a network that the target channels share, or the first
/// followed by the second. Its head gives each channel a median and two log-slopes as piecewise-linear
/// functions of the lead. An optional decoder corrects them from the features of each target row, and mixes
/// the decomposition's candidate forecasts into the median.
#pragma once

#include "nn/layers.h"
#include "tasks/forecast/features/history_features.h"
#include "tasks/forecast/features/panel.h"
#include "tasks/forecast/model/member.h"

/// The shape of a network. Saved models store these values as one array.
typedef struct {
  MfpNormalizationKind normalization;
  int64_t bin_count, knot_count;
  int64_t joint_width, joint_block_count;     ///< a width of 0 omits the joint network
  int64_t channel_width, channel_block_count; ///< a width of 0 omits the shared network
  int64_t decoder_width;                      ///< 0 omits the decoder
  int64_t has_series_embedding, is_coupled;
} MfpForecastNetworkShape;

typedef struct {
  const char *name;
  MfpForecastNetworkShape shape;
  double dropout, input_dropout;
} MfpForecastNetworkConfig;

typedef struct MfpForecastNetwork_ *MfpForecastNetwork;

/// Adds the network's blocks, with the prefix config.name, to `parameters`. `batch` gives the capacity.
PetscErrorCode MfpForecastNetworkCreate(MfpParameters parameters, const MfpWindowBatch *batch,
                                        const MfpPanel *panel, MfpForecastNetworkConfig config,
                                        MfpForecastNetwork *network);

/// Returns the network's input features, whose scales the caller calibrates or loads.
MfpHistoryFeatures *MfpForecastNetworkGetFeatures(MfpForecastNetwork network);

/// Returns the network's range of the flat parameter vector.
MfpRange MfpForecastNetworkGetParameterRange(MfpForecastNetwork network);

/// Adds the network's mean CRPS per window, summed over the windows of a sampled batch and multiplied by
/// `weight`, to `loss`. If `dropout` is not nullptr, trains: applies dropout with that stream, whose sample
/// is the index of the first window, and accumulates the gradient.
PetscErrorCode MfpForecastNetworkAccumulateLoss(MfpForecastNetwork self, const MfpWindowBatch *batch,
                                                double weight, const MfpRandomStream *dropout, double *loss);

MfpMember MfpForecastNetworkGetMember(MfpForecastNetwork network);

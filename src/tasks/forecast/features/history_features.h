/// The inputs of a network's encoder: integrals of a history against bins of lags that widen into the past,
/// their differences, and summaries such as its roughness.
#pragma once

#include "kernels/real.h"
#include "tasks/forecast/features/window_batch.h"

constexpr int MFP_MAX_BIN_COUNT = 64;
constexpr int MFP_OBSERVED_BIN_COUNT = 6;

/// How a network sees a history. Saved models store these numbers.
typedef enum : int64_t {
  MFP_NORMALIZE_WINDOW,  ///< the window's own center and scale, so the network is affine-equivariant
  MFP_NORMALIZE_DATASET, ///< the training rows' center and scale
  MFP_NORMALIZE_MEAN,    ///< the window's mean, and the training rows' scale
  MFP_NORMALIZE_LAST     ///< the last value, and the training rows' scale
} MfpNormalizationKind;

/// The value in the window's normalization is offset + factor * the value in the network's.
typedef struct {
  float offset, factor;
} MfpAffineMap;

typedef struct {
  const MfpFeatureLayout *layout;
  MfpNormalizationKind normalization;
  int bin_count, observed_bin_count, summary_count;
  int column_feature_count, window_feature_count;
  int edges[MFP_MAX_BIN_COUNT + 1], observed_edges[MFP_OBSERVED_BIN_COUNT + 1];
  double difference_scales[MFP_MAX_BIN_COUNT]; ///< the typical difference between adjacent bins
} MfpHistoryFeatures;

/// `is_compact` omits the less important summaries, for a network that reads many columns at once.
MfpHistoryFeatures MfpHistoryFeaturesCreate(const MfpFeatureLayout *layout,
                                            MfpNormalizationKind normalization, int bin_count,
                                            bool is_compact);

/// Collective. Sets `difference_scales` from a subset of `sample`, which it loads into `batch`.
PetscErrorCode MfpHistoryFeaturesCalibrate(MfpHistoryFeatures *features, MPI_Comm comm, MfpWindowBatch *batch,
                                           MfpWindowSample sample);

/// Computes values [column_feature_count], and returns the map from the network's normalization.
MFP_SIMD_DECLARE(MfpAffineMap, MfpHistoryFeaturesComputeColumn, const MfpHistoryFeatures *features,
                 int column, const MfpColumnHistory *history, MfpReal *values);

/// Computes values [window_feature_count]: the calendar, the static columns and the known columns' means.
void MfpHistoryFeaturesComputeWindow(const MfpHistoryFeatures *features, const MfpWindowBatch *batch,
                                     int window, MfpReal *values);

/// Returns a number in (0, 1] that falls as a history leaves the range of levels and variances that a network
/// with this normalization saw in training.
double MfpHistoryFeaturesGetReliability(const MfpHistoryFeatures *features, int column,
                                        const MfpColumnHistory *history);

/// Returns the signed distance of a history's mean from the range of the training windows' means.
static inline double MfpGetLevelExcess(const MfpColumnStatistics *statistics, const MfpColumnHistory *history)
{
  const double mean = history->center + history->scale * history->mean;
  return mean - PetscClipInterval(mean, statistics->min_window_mean, statistics->max_window_mean);
}

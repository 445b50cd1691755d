/// The cylindrical features Phi = <phi, mu> of a window's labelled history mu: for each channel, its means
/// and observed fractions over geometrically growing bins of lags. The branch network also receives the
/// differences between adjacent bins, the calendar phases and the future of the known channels.
#pragma once

#include "kernels/real.h"
#include "tasks/forecast/point/history.h"
#include "tasks/forecast/point/statistics.h"
#include "tasks/forecast/point/view.h"

typedef struct {
  MfpView view;
  const MfpTrainingStatistics *statistics;
  int channel_feature_count, common_feature_count;
  int mask_bin_count, known_bin_count;
  int *edges, *mask_edges, *known_edges;
  double *inverse_change_scale; ///< [bins] the reciprocal RMS difference between adjacent bins
} MfpFeatures;

PetscErrorCode MfpFeaturesCreate(MfpPool pool, const MfpDataset *data, int context, MfpView view,
                                 const MfpTrainingStatistics *statistics, MfpFeatures *features);

/// Collective. Estimates inverse_change_scale from a subset of the training windows.
PetscErrorCode MfpFeaturesCalibrate(MfpFeatures *features, MPI_Comm comm, MfpWindowSample train,
                                    MfpHistory *history);

/// Clips a network input to [-100, 100], which prevents overflow and does not affect ordinary values.
static inline double MfpClipNetworkInput(double value)
{
  return PetscClipInterval(value, -100, 100);
}

/// Computes values [channel_feature_count].
void MfpFeaturesComputeChannel(const MfpFeatures *features, const MfpHistory *history, int channel,
                               MfpNormalization normalization, MfpReal *values);

/// Computes values [common_feature_count].
void MfpFeaturesComputeCommon(const MfpFeatures *features, const MfpHistory *history, MfpReal *values);

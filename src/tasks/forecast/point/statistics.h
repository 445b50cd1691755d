/// Statistics of the training windows that a point forecaster stores.
#pragma once

#include "tasks/forecast/features/sample.h"

typedef struct {
  double min_unit;             ///< see MfpHistoryCreate
  double mean_target_count;    ///< the mean number of observed target values in a window
  double missing_fraction;     ///< the fraction of a history's lags that have no observation
  double *standard_deviation;  ///< [channels] the mean over histories, in the units of each history
  double *min_mean, *max_mean; ///< [channels] the extrema of the histories' means
  int64_t harmonic_counts[3];  ///< the number of significant harmonics of each calendar cycle
} MfpTrainingStatistics;

/// Allocates the arrays.
PetscErrorCode MfpTrainingStatisticsCreate(MfpPool pool, int channel_count,
                                           MfpTrainingStatistics *statistics);

/// Returns the signed distance of `mean` from the range of the training means. Networks do not extrapolate,
/// so their input is shifted by this distance.
static inline double MfpTrainingStatisticsGetExcess(const MfpTrainingStatistics *statistics, int channel,
                                                    double mean)
{
  return mean - PetscClipInterval(mean, statistics->min_mean[channel], statistics->max_mean[channel]);
}

/// Collective. Reads `min_unit` and computes the other fields from at most 4096 windows.
PetscErrorCode MfpTrainingStatisticsCompute(MfpPool pool, MPI_Comm comm, MfpWindowSample train,
                                            MfpTrainingStatistics *statistics);

/// Fits an ensemble's mixture and its path dependence to out-of-sample windows.
#pragma once

#include "tasks/forecast/model/ensemble.h"

/// Scores on the windows of a calibration; NaN if they have no observed target.
typedef struct {
  double crps, member_crps[MFP_MAX_MEMBER_COUNT]; ///< in units of the windows' scales
  double mse, member_mse[MFP_MAX_MEMBER_COUNT];   ///< of the medians, in training z-scores
  double
      mean_fractions[MFP_MAX_MEMBER_COUNT]; ///< the members' mean weights, with their reliabilities applied
  double horizon_count;                     ///< the disjoint horizons that the windows span
} MfpCalibrationScores;

/// Collective. Fits the mixture, whose weights on entry are the prior and positive, and the path dependence
/// to the windows of samples [sample_count]. Later samples count more. No member may have been trained on
/// their targets.
PetscErrorCode MfpEnsembleCalibrate(MfpEnsemble self, int sample_count, const MfpWindowSample *samples,
                                    MfpCalibrationScores *scores);

/// Returns the most memory that MfpEnsembleCalibrate allocates for two samples.
double MfpEnsembleEstimateCalibrationBytes(MfpEnsemble self);

/// Collective. Applies MfpMixtureRaiseSpread to the windows of `sample`.
PetscErrorCode MfpEnsembleRaiseSpread(MfpEnsemble self, const MfpWindowSample *sample);

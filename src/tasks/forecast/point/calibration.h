/// Fits the member weights and the intervals of a trained point forecaster to the validation windows.
#pragma once

#include "tasks/forecast/point/forecaster.h"

/// Collective. Sets products[p][q] to the mean product of the errors of members p and q, for the members in
/// `member_mask`. Errors are z-scores or, if `relative`, in the units of each history.
PetscErrorCode MfpComputeErrorProducts(MfpPointForecaster forecaster, const MfpWindowSample *sample,
                                       unsigned member_mask, bool relative,
                                       double products[MFP_MAX_POINT_MEMBERS][MFP_MAX_POINT_MEMBERS]);

/// Mean squared errors on the validation windows.
typedef struct {
  double ensemble, members[MFP_MAX_POINT_MEMBERS];
} MfpValidationErrors;

/// Collective. Sets the member weights and the interval model. The paper's agent has weight 1.
PetscErrorCode MfpPointForecasterCalibrate(MfpPointForecaster forecaster, const MfpWindowSample *validation,
                                           MfpValidationErrors *errors);

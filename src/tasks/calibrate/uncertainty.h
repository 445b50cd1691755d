/// The uncertainty of fitted parameters, from the linearized residuals.
#pragma once

#include "tasks/calibrate/residuals.h"

typedef struct {
  double *residuals;  ///< [data]
  double *errors;     ///< [parameters]; NaN if there are no more data than parameters.
  double *covariance; ///< [parameters][parameters]
  int unconverged; ///< A parameter that a Gauss-Newton step would still move by more than its error, or -1.
} MfpFitUncertainty;

/// Collective. Fails if the data do not determine a parameter. The arrays are in the problem's pool.
PetscErrorCode MfpFitEstimateUncertainty(const MfpFitProblem *problem, const double values[],
                                         MfpFitUncertainty *uncertainty);

/// The weighted residuals of a calibration, and their derivatives by the parameters. Every solve uses the
/// same random numbers, so the residuals are a deterministic function of the parameters.
#pragma once

#include "particles/system.h"
#include "tasks/calibrate/observations.h"

typedef struct {
  MfpPool pool;
  MfpModel model;
  MfpObservedSeries series;
  MfpSystemPlan plan;
  bool is_smooth;   ///< The particles' paths are continuous functions of the parameters.
  bool has_adjoint; ///< They are smooth, and the scheme is Euler's.
  double *scales;   ///< [parameters] typical sizes.
} MfpFitProblem;

/// Collective. Sets the fields after `plan`.
PetscErrorCode MfpFitProblemSetUp(MfpFitProblem *problem);

typedef struct {
  const double *values; ///< [parameters]
  int64_t particle_count;
  uint32_t replicate; ///< Selects independent random numbers; the fit uses 0.
} MfpFitPoint;

/// Collective. Creates the system of a point in `pool`.
PetscErrorCode MfpFitCreateSystem(MfpPool pool, const MfpFitProblem *problem, MfpFitPoint point,
                                  bool has_adjoint, MfpSystem *system);

/// Collective. Computes residuals [data] = weight (model - data), which are NaN where the model is undefined.
/// With `has_adjoint`, `gradient` [parameters] may be set to that of half their sum of squares; otherwise it
/// must be nullptr.
PetscErrorCode MfpFitComputeResiduals(const MfpFitProblem *problem, MfpFitPoint point, double residuals[],
                                      double gradient[]);

/// Collective. Computes jacobian [parameters][data] of the residuals by central differences, one-sided at a
/// bound.
PetscErrorCode MfpFitComputeJacobian(const MfpFitProblem *problem, MfpFitPoint point, double jacobian[]);

static inline double MfpFitComputeDotProduct(const MfpFitProblem *problem, const double a[], const double b[])
{
  double sum = 0;
  for (int64_t i = 0; i < problem->series.count; i++) sum += a[i] * b[i];
  return sum;
}

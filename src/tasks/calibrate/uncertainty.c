/// With J the Jacobian of the weighted residuals r, a change dr moves the fit by -A dr, where A = (J' J)^-1
/// J'. The covariance is A S A', with a variance in S for each column of the data, plus that of the
/// simulation's own noise, from replicates.
#include "tasks/calibrate/uncertainty.h"

#include <petscblaslapack.h>

enum { REPLICATE_COUNT = 4 };

/// A parameter is undetermined if this fraction or less of its effect differs from the effects of the earlier
/// ones.
constexpr double MIN_INDEPENDENT_FRACTION = 1e-5;

typedef struct {
  MfpPool pool;
  const MfpFitProblem *problem;
  int count; ///< Of the parameters.
  int64_t datum_count;
  double *jacobian, *influence; ///< [parameters][data] J' and A.
  double *variances,
      *freedoms; ///< [observables] the variance of a column's residuals, and its degrees of freedom.
} Linearization;

/// Sets influence = (J' J)^-1 J' over the parameters that are not `is_fixed`, which is optional.
static PetscErrorCode ComputeInfluence(const Linearization *self, const bool is_fixed[], double influence[])
{
  const MfpFitProblem *problem = self->problem;
  const PetscBLASInt count = self->count, one = 1;
  PetscBLASInt info;
  double *normal, *diagonal, *column;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(self->pool, (int64_t)count * count, &normal));
  PetscCall(MfpAllocate(self->pool, count, &diagonal));
  PetscCall(MfpAllocate(self->pool, count, &column));
  for (int j = 0; j < count; j++) {
    for (int k = 0; k < count; k++)
      if (j == k || !is_fixed || !(is_fixed[j] || is_fixed[k]))
        normal[j * count + k] = MfpFitComputeDotProduct(problem, self->jacobian + j * self->datum_count,
                                                        self->jacobian + k * self->datum_count);
    diagonal[j] = normal[j * count + j];
  }
  LAPACKpotrf_("L", &count, normal, &count, &info);
  for (int k = 0; k < count; k++)
    MfpCheck(info != k + 1 && normal[k * count + k] > MIN_INDEPENDENT_FRACTION * sqrt(diagonal[k]),
             problem->plan.comm,
             "the data do not determine the parameter %s: it has no effect on the fitted observables, or one "
             "that other parameters have too",
             problem->model->parameters[k].name);
  for (int64_t i = 0; i < self->datum_count; i++) {
    for (int k = 0; k < count; k++)
      column[k] = is_fixed && is_fixed[k] ? 0 : self->jacobian[k * self->datum_count + i];
    LAPACKpotrs_("L", &count, &one, normal, &count, column, &count, &info);
    for (int k = 0; k < count; k++) influence[k * self->datum_count + i] = column[k];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A residual counts 1 - leverage degrees of freedom. A column with less than one takes the variance of all
/// columns.
static void EstimateVariances(const Linearization *self, const double residuals[])
{
  const MfpFitProblem *problem = self->problem;
  const double freedom = (double)(self->datum_count - self->count);

  for (int64_t i = 0; i < self->datum_count; i++) {
    const int64_t observable = problem->series.data[i].observable;
    self->variances[observable] += PetscSqr(residuals[i]);
    self->freedoms[observable] += 1;
    for (int k = 0; k < self->count; k++)
      self->freedoms[observable] -=
          self->jacobian[k * self->datum_count + i] * self->influence[k * self->datum_count + i];
  }
  for (int k = 0; k < problem->model->observable_count; k++) {
    if (self->freedoms[k] < 1)
      self->variances[k] = MfpFitComputeDotProduct(problem, residuals, residuals),
      self->freedoms[k] = freedom;
    self->variances[k] = freedom > 0 ? self->variances[k] / self->freedoms[k] : NAN;
  }
}

/// Adds the covariance that the particles' noise gives the fit.
static PetscErrorCode AddSimulationCovariance(const Linearization *self, MfpFitPoint point,
                                              MfpFitUncertainty *uncertainty)
{
  const int count = self->count;
  double *residuals, *shifts; // [replicates][parameters]

  PetscFunctionBegin;
  PetscCall(MfpAllocate(self->pool, self->datum_count, &residuals));
  PetscCall(MfpAllocate(self->pool, (REPLICATE_COUNT + 1) * (int64_t)count, &shifts));
  double *mean = shifts + (ptrdiff_t)REPLICATE_COUNT * count;
  for (int r = 0; r < REPLICATE_COUNT; r++) {
    point.replicate = r + 1;
    PetscCall(MfpFitComputeResiduals(self->problem, point, residuals, nullptr));
    for (int k = 0; k < count; k++) {
      shifts[r * count + k] =
          MfpFitComputeDotProduct(self->problem, self->influence + k * self->datum_count, residuals);
      mean[k] += shifts[r * count + k] / REPLICATE_COUNT;
    }
  }
  for (int r = 0; r < REPLICATE_COUNT; r++)
    for (int j = 0; j < count; j++)
      for (int k = 0; k < count; k++)
        uncertainty->covariance[j * count + k] +=
            (shifts[r * count + j] - mean[j]) * (shifts[r * count + k] - mean[k]) / (REPLICATE_COUNT - 1);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the 0.95 quantile of Student's t over that of the normal law, by the Cornish-Fisher series in 1 /
/// freedom.
static double ComputeStudentFactor(double inverse_freedom)
{
  const double z2 = PetscSqr(1.6448536269514722);
  const double coefficients[] = {(z2 + 1) / 4, ((5 * z2 + 16) * z2 + 3) / 96,
                                 (((3 * z2 + 19) * z2 + 17) * z2 - 15) / 384};
  return 1 + inverse_freedom *
                 (coefficients[0] + inverse_freedom * (coefficients[1] + inverse_freedom * coefficients[2]));
}

/// Adds the covariance from the data's noise. The errors are widened by Student's factor for Satterthwaite's
/// degrees of freedom.
static PetscErrorCode AddDataCovariance(const Linearization *self, MfpFitUncertainty *uncertainty)
{
  const int count = self->count, observable_count = self->problem->model->observable_count;
  double *contributions; // [observables] to the variance of one parameter.

  PetscFunctionBegin;
  PetscCall(MfpAllocate(self->pool, observable_count, &contributions));
  for (int j = 0; j < count; j++) {
    double *row = uncertainty->covariance + (ptrdiff_t)j * count,
           variance_of_estimate = PetscSqr(row[j]) / (REPLICATE_COUNT - 1);
    PetscCall(PetscArrayzero(contributions, observable_count));
    for (int64_t i = 0; i < self->datum_count; i++) {
      const int64_t observable = self->problem->series.data[i].observable;
      const double factor = self->variances[observable] * self->influence[j * self->datum_count + i];
      for (int k = 0; k < count; k++) row[k] += factor * self->influence[k * self->datum_count + i];
      contributions[observable] += factor * self->influence[j * self->datum_count + i];
    }
    for (int k = 0; k < observable_count; k++)
      variance_of_estimate += PetscSqr(contributions[k]) / self->freedoms[k];
    uncertainty->errors[j] =
        row[j] == 0 ? 0 : sqrt(row[j]) * ComputeStudentFactor(variance_of_estimate / PetscSqr(row[j]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Compares a Gauss-Newton step of the parameters that no bound holds with their errors.
static PetscErrorCode FindUnconverged(const Linearization *self, const double values[],
                                      MfpFitUncertainty *uncertainty)
{
  const MfpFitProblem *problem = self->problem;
  double *influence;
  bool *is_fixed;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(self->pool, self->count, &is_fixed));
  PetscCall(MfpAllocate(self->pool, self->count * self->datum_count, &influence));
  for (int k = 0; k < self->count; k++) {
    const MfpModelParameter *parameter = &problem->model->parameters[k];
    const double slope =
        MfpFitComputeDotProduct(problem, self->jacobian + k * self->datum_count, uncertainty->residuals);
    is_fixed[k] =
        fabs(values[k] - (slope > 0 ? parameter->lower : parameter->upper)) <= 1e-9 * problem->scales[k];
  }
  PetscCall(ComputeInfluence(self, is_fixed, influence));
  uncertainty->unconverged = -1;
  for (int k = 0; k < self->count; k++) {
    const double step =
        MfpFitComputeDotProduct(problem, influence + k * self->datum_count, uncertainty->residuals);
    const double resolution =
        (problem->is_smooth ? 1e-4 : 1e-2) * fmax(fabs(values[k]), 1e-2 * problem->scales[k]);
    if (!(fabs(step) <= fmax((problem->is_smooth ? 0.1 : 1) * uncertainty->errors[k], resolution)))
      uncertainty->unconverged = k;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFitEstimateUncertainty(const MfpFitProblem *problem, const double values[],
                                         MfpFitUncertainty *uncertainty)
{
  const MfpFitPoint point = {.values = values, .particle_count = problem->plan.particle_count};
  Linearization self = {
      .problem = problem, .count = problem->model->parameter_count, .datum_count = problem->series.count};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(problem->pool, self.datum_count, &uncertainty->residuals));
  PetscCall(MfpAllocate(problem->pool, self.count, &uncertainty->errors));
  PetscCall(MfpAllocate(problem->pool, (int64_t)self.count * self.count, &uncertainty->covariance));
  PetscCall(MfpPoolCreate(problem->pool, &self.pool));
  PetscCall(MfpAllocate(self.pool, self.count * self.datum_count, &self.jacobian));
  PetscCall(MfpAllocate(self.pool, self.count * self.datum_count, &self.influence));
  PetscCall(MfpAllocate(self.pool, problem->model->observable_count, &self.variances));
  PetscCall(MfpAllocate(self.pool, problem->model->observable_count, &self.freedoms));
  PetscCall(MfpFitComputeResiduals(problem, point, uncertainty->residuals, nullptr));
  PetscCall(MfpFitComputeJacobian(problem, point, self.jacobian));
  PetscCall(ComputeInfluence(&self, nullptr, self.influence));
  EstimateVariances(&self, uncertainty->residuals);
  PetscCall(AddSimulationCovariance(&self, point, uncertainty));
  PetscCall(AddDataCovariance(&self, uncertainty));
  PetscCall(FindUnconverged(&self, values, uncertainty));
  PetscCall(MfpPoolDestroy(&self.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/calibrate/residuals.h"

#include "base/progress.h"
#include "model/terms.h"

/// Relative steps of the differences. A discontinuous model needs one over which many particles switch.
constexpr double SMOOTH_STEP = 1e-4;
constexpr double DISCONTINUOUS_STEP = 0.05;

PetscErrorCode MfpFitProblemSetUp(MfpFitProblem *problem)
{
  const int count = problem->model->parameter_count;
  bool observable_wraps, policy_wraps;
  MfpModel model;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(problem->pool, &scratch));
  PetscCall(MfpModelRebuild(scratch, problem->model, (MfpModelOverrides){.is_differentiable = true}, &model));
  PetscCall(
      MfpModelFindWrapDiscontinuity(model, model->observable_count, model->observables, &observable_wraps));
  PetscCall(MfpModelFindWrapDiscontinuity(model, model->policy ? model->controls.count : 0, model->policy,
                                          &policy_wraps));
  problem->is_smooth =
      !(MfpModelGetTerms(model) & ~MFP_TERMS_DIFFERENTIABLE) && !observable_wraps && !policy_wraps;
  for (int k = 0; k < count + model->states.count && problem->is_smooth; k++)
    PetscCall(MfpModelIsSmoothIn(model,
                                 k < count ? model->parameters[k].node : model->states.variables[k - count],
                                 &problem->is_smooth));
  problem->has_adjoint = problem->is_smooth && model->settings.scheme == MFP_SCHEME_EULER;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpAllocate(problem->pool, count, &problem->scales));
  for (int k = 0; k < count; k++) {
    const MfpModelParameter *parameter = &problem->model->parameters[k];
    const double width = parameter->upper - parameter->lower;
    problem->scales[k] = parameter->value != 0 ? fabs(parameter->value) : isfinite(width) ? width / 4 : 1;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFitCreateSystem(MfpPool pool, const MfpFitProblem *problem, MfpFitPoint point,
                                  bool has_adjoint, MfpSystem *system)
{
  MfpSystemPlan plan = problem->plan;
  MfpModel model;

  PetscFunctionBegin;
  plan.particle_count = point.particle_count;
  plan.save_trajectory = plan.differentiates_parameters = has_adjoint;
  PetscCall(MfpModelRebuild(
      pool, problem->model,
      (MfpModelOverrides){.parameter_values = point.values, .is_differentiable = has_adjoint}, &model));
  PetscCall(MfpSystemCreate(pool, model, &plan, system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A datum's position in a table [steps + 1][observables], which is interpolated linearly between steps.
typedef struct {
  int64_t indices[2];
  double weights[2];
} Interpolation;

static Interpolation LocateDatum(MfpModel model, const MfpDatum *datum)
{
  const double position = fmin(datum->time / model->settings.step_size, (double)model->settings.step_count);
  const double step = floor(position + 1e-9), fraction = position - step > 1e-9 ? position - step : 0;
  const int64_t index = (int64_t)step * model->observable_count + datum->observable;
  return (Interpolation){.indices = {index, fraction > 0 ? index + model->observable_count : index},
                         .weights = {1 - fraction, fraction}};
}

/// Fills table [steps + 1][observables] with the means over the populations, at the steps that the data need.
static PetscErrorCode SimulateObservables(const MfpFitProblem *problem, MfpSystem system, double table[])
{
  MfpModel model = system->model;
  const int count = model->observable_count, population_count = system->plan.population_count;
  const MfpOutput output = {.count = count, .formulas = model->observables, .kind = MFP_OUTPUT_SUMMED};
  int64_t last_step = 0;
  MfpEvaluator observer;
  bool *is_needed;
  double *sums;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, model->settings.step_count + 1, &is_needed));
  PetscCall(MfpAllocate(system->pool, (int64_t)population_count * count, &sums));
  PetscCall(MfpSystemCreateObserver(system, 1, &output, &observer));
  for (int64_t i = 0; i < problem->series.count; i++) {
    const Interpolation interpolation = LocateDatum(model, &problem->series.data[i]);
    is_needed[interpolation.indices[0] / count] = is_needed[interpolation.indices[1] / count] = true;
    last_step = PetscMax(last_step, interpolation.indices[1] / count);
  }
  MfpProgress progress = MfpProgressBegin(system->plan.comm, "step", 0, last_step);
  for (int64_t step = 0; step <= last_step; step++) {
    if (step) PetscCall(MfpSystemStep(system));
    PetscCall(MfpProgressUpdate(&progress, step));
    if (!is_needed[step]) continue;
    PetscCall(PetscArrayzero(sums, (int64_t)population_count * count));
    PetscCall(MfpSystemObserve(system, observer, &sums));
    for (int k = 0; k < population_count * count; k++)
      table[step * count + k % count] += sums[k] / population_count;
  }
  PetscCall(MfpAllreduceSum(system->plan.comm, (last_step + 1) * count, table));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// `seeds` [steps + 1][observables] are the derivatives of the loss by the table of observables.
static PetscErrorCode ComputeGradient(MfpSystem system, const double seeds[], double gradient[])
{
  MfpModel model = system->model;
  const int count = model->observable_count, population_count = system->plan.population_count;
  MfpObservation *observations = nullptr;
  int64_t observation_count = 0;
  MfpEvaluator *adjoints;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, count, &adjoints));
  for (int64_t index = 0; index < (model->settings.step_count + 1) * count; index++) {
    const int64_t k = index % count;
    if (seeds[index] == 0) continue;
    if (!adjoints[k])
      PetscCall(MfpSystemCreateObservationAdjoint(system, model->observables[k], &adjoints[k]));
    PetscCall(MfpGrowArray(system->pool, observation_count + 1, &observations));
    observations[observation_count++] = (MfpObservation){
        .step_index = index / count, .adjoint = adjoints[k], .weight = seeds[index] / population_count};
  }
  PetscCall(MfpSystemSolveObservedAdjoint(system, 0, observation_count, observations));
  PetscCall(PetscArrayzero(gradient, model->parameter_count));
  for (int k = 0; k < population_count * model->parameter_count; k++)
    gradient[k % model->parameter_count] += system->parameter_gradient[k];
  PetscCall(MfpAllreduceSum(system->plan.comm, model->parameter_count, gradient));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveForResiduals(const MfpFitProblem *problem, MfpSystem system, uint32_t replicate,
                                        double residuals[], double gradient[])
{
  const int64_t length = (system->model->settings.step_count + 1) * system->model->observable_count;
  double *table, *seeds;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, length, &table));
  PetscCall(MfpAllocate(system->pool, length, &seeds));
  PetscCall(MfpSystemStart(system, replicate, 0, gradient));
  PetscCall(SimulateObservables(problem, system, table));
  for (int64_t i = 0; i < problem->series.count; i++) {
    const MfpDatum *datum = &problem->series.data[i];
    const Interpolation at = LocateDatum(system->model, datum);
    const double weight = problem->series.weights[datum->observable];
    residuals[i] =
        weight * (at.weights[0] * table[at.indices[0]] + at.weights[1] * table[at.indices[1]] - datum->value);
    for (int k = 0; k < 2; k++) seeds[at.indices[k]] += residuals[i] * weight * at.weights[k];
  }
  if (gradient) PetscCall(ComputeGradient(system, seeds, gradient));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFitComputeResiduals(const MfpFitProblem *problem, MfpFitPoint point, double residuals[],
                                      double gradient[])
{
  MfpSystem system;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(problem->pool, &scratch));
  const PetscErrorCode error_code = MfpFitCreateSystem(scratch, problem, point, gradient, &system);
  if (error_code == PETSC_ERR_USER_INPUT && MfpErrorIsCollective(problem->plan.comm)) {
    // The values make the model invalid, as a negative rate does.
    for (int64_t i = 0; i < problem->series.count; i++) residuals[i] = NAN;
  } else {
    PetscCall(error_code);
    PetscCall(SolveForResiduals(problem, system, point.replicate, residuals, gradient));
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFitComputeJacobian(const MfpFitProblem *problem, MfpFitPoint point, double jacobian[])
{
  const int count = problem->model->parameter_count;
  const int64_t datum_count = problem->series.count;
  const double *center = point.values;
  double *values, *sides[2];
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(problem->pool, &scratch));
  PetscCall(MfpAllocate(scratch, count, &values));
  PetscCall(MfpAllocate(scratch, datum_count, &sides[0]));
  PetscCall(PetscArraycpy(values, center, count));
  point.values = values;
  for (int k = 0; k < count; k++) {
    const MfpModelParameter *parameter = &problem->model->parameters[k];
    const double step = (problem->is_smooth ? SMOOTH_STEP : DISCONTINUOUS_STEP) *
                        fmax(fabs(center[k]), 0.2 * problem->scales[k]);
    double ends[] = {fmax(center[k] - step, parameter->lower), fmin(center[k] + step, parameter->upper)};
    sides[1] = jacobian + k * datum_count;
    for (int side = 0; side < 2; side++) {
      values[k] = ends[side];
      PetscCall(MfpFitComputeResiduals(problem, point, sides[side], nullptr));
      values[k] = center[k];
      if (isfinite(MfpFitComputeDotProduct(problem, sides[side], sides[side]))) continue;
      ends[side] = center[k];
      PetscCall(MfpFitComputeResiduals(problem, point, sides[side], nullptr));
    }
    for (int64_t i = 0; i < datum_count; i++) sides[1][i] = (sides[1][i] - sides[0][i]) / (ends[1] - ends[0]);
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

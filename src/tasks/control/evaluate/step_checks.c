#include "tasks/control/evaluate/step_checks.h"

#include "base/log.h"
#include "particles/step_error.h"

enum { STABILITY_PARTICLE_COUNT = 64, ERROR_PARTICLE_COUNT = 1024, RANDOM_LAW_POPULATION_COUNT = 4 };

static PetscErrorCode EstimateStepError(MfpControl control, MfpStrategy strategy, int64_t particle_count,
                                        double *cost_error)
{
  MfpModel model = control->model;
  const int population_count = MfpModelHasRandomLaw(model) ? RANDOM_LAW_POPULATION_COUNT : 1;
  const MfpSystemPlan plan = {.comm = control->run->comm,
                              .population_count = population_count,
                              .particle_count = PetscMax(particle_count / population_count,
                                                         2 * (int64_t)model->discontinuities.cell_count),
                              .seed = control->run->settings.seed,
                              .antithetic = true,
                              .policy = strategy.policy};
  MfpStepError error;
  MfpSystem system;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(control->run->pool, &pool));
  // The estimate uses this noise, so a strategy that precomputes its controls can replay them.
  if (strategy.prepare) {
    PetscCall(MfpSystemCreate(pool, model, &plan, &system));
    PetscCall(MfpStrategyStart(strategy, system, MFP_SCORING_ITERATION, 0, false));
  }
  PetscCall(MfpEstimateStepError(pool, model, plan, &error));
  *cost_error = error.cost;
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpControlCheckStepStability(MfpControl control)
{
  const MfpPolicy zero_control = MfpControlGetZeroPolicy(control);
  const MfpStrategy strategy = {.policy =
                                    control->settings.method == MFP_METHOD_GIVEN ? nullptr : &zero_control};
  double cost_error;

  return EstimateStepError(control, strategy, STABILITY_PARTICLE_COUNT, &cost_error);
}

PetscErrorCode MfpStrategyReportStepError(MfpControl control, MfpStrategy strategy)
{
  const int64_t particle_count = PetscMin(control->settings.scoring_particle_count,
                                          ERROR_PARTICLE_COUNT / (MfpModelHasPairs(control->model) ? 4 : 1));
  double cost_error = NAN;

  PetscFunctionBegin;
  // The optimum of the time-discrete problem may oscillate, as a bang-bang control does about its target.
  const PetscErrorCode error_code = EstimateStepError(control, strategy, particle_count, &cost_error);
  if (MfpErrorIsRecoverable(control->run, error_code))
    MfpLog(control->run->comm, "no step_error: %s", MfpErrorGetMessage());
  else PetscCall(error_code);
  PetscCall(MfpRunReportReal(control->run, nullptr, "step_error", fabs(cost_error)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

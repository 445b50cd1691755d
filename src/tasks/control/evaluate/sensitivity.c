#include "tasks/control/evaluate/sensitivity.h"

#include "tasks/control/evaluate/score.h"

/// Relative perturbations. That of a recomputed strategy is larger, to dominate the noise of its training.
static constexpr double fixed_strategy_step = 0.01;
static constexpr double updated_strategy_step = 0.05;

typedef struct {
  MfpControl control;
  MfpStrategy strategy;
  MfpStrategyUpdate update;
  void *context;
} SensitivityProblem;

/// Sets `cost` to the cost with parameter `index` at `value`, or to NAN if the update fails.
static PetscErrorCode ComputePerturbedCost(const SensitivityProblem *problem, int index, int side,
                                           double value, double *cost)
{
  MfpModel model = problem->control->model;
  MfpRun run = problem->control->run;
  struct MfpControl_ perturbed = *problem->control;
  MfpStrategy strategy = problem->strategy;
  const char *name;
  double *values;
  MfpScore score;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  PetscCall(MfpAllocate(pool, model->parameter_count, &values));
  for (int k = 0; k < model->parameter_count; k++)
    values[k] = k == index ? value : model->parameters[k].value;
  PetscCall(MfpModelRebuild(pool, model, (MfpModelOverrides){.parameter_values = values}, &perturbed.model));
  PetscCall(MfpFormatString(pool, &name, "sensitivity_%d_%d", index, side));
  if (problem->update) PetscCall(problem->update(problem->context, &perturbed, name, &strategy));
  *cost = NAN;
  if (!run->stopped && (strategy.policy || !problem->update)) {
    const MfpScorePlan plan = MfpScoreGetCheckPlan(&perturbed, strategy);
    PetscCall(MfpScoreStrategy(&perturbed, &plan, &score));
    *cost = score.cost;
  }
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpStrategyReportSensitivities(MfpControl control, MfpStrategy strategy,
                                              MfpStrategyUpdate update, void *context)
{
  const SensitivityProblem problem = {
      .control = control, .strategy = strategy, .update = update, .context = context};

  PetscFunctionBegin;
  for (int k = 0; k < control->model->parameter_count; k++) {
    const MfpModelParameter *parameter = &control->model->parameters[k];
    const double magnitude =
        parameter->value != 0 ? fabs(parameter->value) : fmin(1, parameter->upper - parameter->lower);
    const double step = magnitude * (update ? updated_strategy_step : fixed_strategy_step);
    const double values[2] = {fmax(parameter->value - step, parameter->lower),
                              fmin(parameter->value + step, parameter->upper)};
    double costs[2];
    for (int side = 0; side < 2; side++) {
      if (!control->run->stopped)
        PetscCall(ComputePerturbedCost(&problem, k, side, values[side], &costs[side]));
      if (control->run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
    }
    PetscCall(MfpRunReportReal(control->run, "sensitivity", parameter->name,
                               (costs[1] - costs[0]) / (values[1] - values[0])));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

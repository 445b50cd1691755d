/// Records the observables, and checks that states and formulas have values.
#include "particles/recorder_private.h"

#include "formula/switches.h"
#include "particles/outcome.h"

/// The sums are the observables, the states, and the indicators of hidden NaN.
int MfpRecorderGetSumCount(MfpRecorder recorder)
{
  return recorder->system->model->observable_count + recorder->system->state_count + recorder->check_count;
}

/// Appends to `indicators` those of formulas [count] that can hide a NaN. Their keys are `prefix` and their
/// `names`.
static PetscErrorCode AddNanChecks(MfpRecorder recorder, const char *prefix, const char *const names[],
                                   int count, const MfpExpr formulas[], MfpExpr indicators[])
{
  MfpExpr *candidates = indicators + recorder->check_count;

  PetscFunctionBegin;
  PetscCall(MfpBuildHiddenNanIndicators(recorder->system->model->graph, count, formulas, candidates));
  for (int k = 0; k < count; k++) {
    if (candidates[k] == MFP_ZERO) continue;
    indicators[recorder->check_count] = candidates[k];
    PetscCall(MfpFormatString(recorder->system->pool, &recorder->check_keys[recorder->check_count++], "%s%s",
                              prefix, names[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderSetUpObservables(MfpRecorder recorder)
{
  MfpSystem system = recorder->system;
  MfpModel model = system->model;
  const int count = model->observable_count, max_check_count = count + model->states.count + 1;
  MfpExpr *formulas;

  PetscFunctionBegin;
  PetscCall(MfpRecorderAddTimes(recorder, "observables/time", recorder->settings.time_count));
  PetscCall(MfpRecorderAllocate(recorder,
                                count * (recorder->settings.time_count + 1) * recorder->population_count,
                                &recorder->observable_values));
  PetscCall(MfpAllocate(system->pool, count, &recorder->averages));
  PetscCall(MfpAllocate(system->pool, max_check_count, &recorder->check_keys));
  PetscCall(MfpAllocate(system->pool, count + system->state_count + max_check_count, &formulas));
  PetscCall(PetscArraycpy(formulas, model->observables, count));
  for (int k = 0; k < system->state_count; k++) formulas[count + k] = MfpVariable(model->graph, MFP_STATE, k);
  MfpExpr *indicators = formulas + count + system->state_count;
  PetscCall(
      AddNanChecks(recorder, "observables.", model->observable_names, count, model->observables, indicators));
  PetscCall(
      AddNanChecks(recorder, "drift.", model->states.names, model->states.count, model->drift, indicators));
  PetscCall(
      AddNanChecks(recorder, "", (const char *[]){"running_cost"}, 1, &model->running_cost, indicators));
  const MfpOutput output = {
      .count = MfpRecorderGetSumCount(recorder), .formulas = formulas, .kind = MFP_OUTPUT_SUMMED};
  PetscCall(MfpSystemCreateObserver(system, 1, &output, &recorder->observable_evaluator));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool HasJumps(MfpModel model, int state)
{
  for (int k = 0; k < model->jump_count; k++)
    if (model->jumps[k].state == state) return true;
  return false;
}

/// Fails if one of the sums [states] is not finite. A NaN spreads, so the likelier causes are reported first.
static PetscErrorCode CheckStates(MfpRecorder recorder, const double sums[])
{
  MfpSystem system = recorder->system;
  MfpModel model = system->model;
  const double time = MfpSystemGetTime(system, MfpSystemGetStepIndex(system));

  PetscFunctionBegin;
  for (int k = 0; k < model->states.count && time == 0; k++)
    MfpCheck(isfinite(sums[k]), recorder->comm, "initial.%s is not %s for every particle",
             model->states.names[k],
             MfpModelFindFiniteState(model, k) ? "a level or a vector of probabilities that sum to 1"
                                               : "a finite number");
  for (int k = model->states.count; k < system->state_count; k++)
    MfpCheck(isfinite(sums[k]), recorder->comm,
             "the root() in %s has no solution by t = %.6g: its condition is not finite, or has the same "
             "sign at lo and hi",
             MfpSystemGetStateName(system, k), time);
  for (int k = 0; k < model->states.count; k++)
    MfpCheck(isfinite(sums[k]) || !MfpModelFindFiniteState(model, k), recorder->comm,
             "by t = %.6g, a rate of %s is negative or undefined, or its rates times the time step %g sum to "
             "more than 1; "
             "raise model.steps",
             time, model->states.names[k], model->settings.step_size);
  for (int k = 0; k < model->states.count; k++)
    MfpCheck(isfinite(sums[k]), recorder->comm,
             "the state %s is no longer finite at t = %.6g: a formula is undefined where a particle went, "
             "%sor the steps are "
             "unstable; try bounds on the state, more model.steps, or model.scheme = tamed for superlinear "
             "drift or split "
             "for stiff drift",
             model->states.names[k], time,
             HasJumps(model, k) ? "its jump rate times the time step is outside [0, 1], " : "");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderRecordObservables(MfpRecorder recorder, int64_t record)
{
  MfpSystem system = recorder->system;
  const int observable_count = system->model->observable_count, population_count = recorder->population_count;
  const int64_t count = MfpRecorderGetSumCount(recorder);
  double *local_sums = recorder->reduction_buffer + recorder->first_population * count;

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(recorder->reduction_buffer, count * population_count));
  PetscCall(MfpSystemObserve(system, recorder->observable_evaluator, &local_sums));
  PetscCall(MfpAllreduceSum(recorder->comm, count * population_count, recorder->reduction_buffer));
  for (int p = 0; p < population_count; p++) {
    const double *sums = recorder->reduction_buffer + p * count;
    for (int k = 0; k < observable_count; k++) {
      if (record >= 0)
        recorder
            ->observable_values[(k * (recorder->settings.time_count + 1) + record) * population_count + p] =
            sums[k];
      if (system->model->averaging_start > 0 && MfpSystemIsAtOutcome(system, system->model->averaging_start))
        recorder->averages[k] += sums[k] / population_count;
    }
    PetscCall(CheckStates(recorder, sums + observable_count));
    for (int k = 0; k < recorder->check_count; k++)
      MfpCheck(!(sums[observable_count + system->state_count + k] > 0), recorder->comm,
               "%s compares a value that is not a number for some particle at t = %.6g; guard it, as in if(x "
               "> 0, log(x), 0)",
               recorder->check_keys[k], MfpSystemGetTime(system, MfpSystemGetStepIndex(system)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the mean of an observable over the populations.
static double GetObservableMean(MfpRecorder recorder, int observable, int64_t record)
{
  const int population_count = recorder->population_count;
  double sum = 0;
  for (int p = 0; p < population_count; p++)
    sum += recorder->observable_values[(observable * (recorder->settings.time_count + 1) + record) *
                                           population_count +
                                       p];
  return sum / population_count;
}

PetscErrorCode MfpRecorderWriteObservables(MfpRecorder recorder, MfpFile results, const char *prefix)
{
  MfpModel model = recorder->system->model;
  const int64_t time_count = recorder->settings.time_count + 1;
  int population_count = recorder->population_count;
  const char *name;
  double *series;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Bcast(&population_count, 1, MPI_INT, 0, model->comm));
  PetscCall(MfpAllocate(recorder->system->pool, time_count, &series));
  for (int k = 0; k < model->observable_count; k++) {
    for (int64_t record = 0; record < time_count; record++)
      series[record] = GetObservableMean(recorder, k, record);
    PetscCall(MfpFormatString(recorder->system->pool, &name, "%sobservables/%s", prefix,
                              model->observable_names[k]));
    PetscCall(MfpFileWrite(results, name, MFP_REPLICATED(MFP_FLOAT64, "time", time_count), series));
    if (population_count == 1) continue;
    PetscCall(MfpFormatString(recorder->system->pool, &name, "%sby_population/%s", prefix,
                              model->observable_names[k]));
    PetscCall(MfpFileWrite(results, name,
                           MFP_REPLICATED(MFP_FLOAT64, "time,population", time_count, population_count),
                           recorder->observable_values + k * time_count * recorder->population_count));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderReport(MfpRecorder recorder, MfpRun run)
{
  MfpModel model = recorder->system->model;
  const double averaged_count =
      round((model->settings.horizon - model->averaging_start) / model->settings.step_size);

  PetscFunctionBegin;
  for (int k = 0; k < model->observable_count; k++) {
    double value = model->averaging_start > 0 ? recorder->averages[k] / averaged_count
                                              : GetObservableMean(recorder, k, recorder->settings.time_count);
    PetscCallMPI(MPI_Bcast(&value, 1, MPI_DOUBLE, 0, run->comm));
    MfpCheck(isfinite(value), run->comm,
             "observables.%s is %g at the horizon: its formula is not finite for some particle",
             model->observable_names[k], value);
    PetscCall(MfpRunReportReal(run, "observables", model->observable_names[k], value));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

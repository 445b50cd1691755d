/// The schemes of model.scheme. Each takes a system through a whole step, events and cost included.
#include "particles/system_work.h"

#include "particles/combination.h"

/// Runs the step's evaluator, which writes the next states or the drift to `output`.
static PetscErrorCode EvaluateStep(MfpSystem system, MfpStep step, const double *states, double *output)
{
  struct MfpSystemWork *work = system->work;
  const MfpInputs inputs = MfpSystemPrepareInputs(system, step, states);
  double *const outputs[MFP_STEP_OUTPUT_COUNT] = {
      [MFP_STEP_STATES] = output,
      [MFP_STEP_NOISE] = work->noise_increments,
      [MFP_STEP_COST] = system->cost,
      [MFP_STEP_CLIPPED] = system->clipped_weight,
      [MFP_STEP_MEANS] = MfpSystemGetTapeRow(system, &work->means),
      [MFP_STEP_CONTROLS] =
          system->plan.policy ? work->applied_controls : MfpSystemGetTapeRow(system, &work->controls)};
  return MfpEvaluatorRun(work->step, &inputs, outputs);
}

static PetscErrorCode EvaluateInStep(MfpSystem system, MfpEvaluator evaluator, double time,
                                     const double *states, double *values)
{
  MfpStep step = MfpSystemGetStep(system, system->work->step_index);

  step.time = time;
  const MfpInputs inputs = MfpSystemPrepareInputs(system, step, states);
  return MfpEvaluatorRun(evaluator, &inputs, &values);
}

static PetscErrorCode EvaluateDrift(void *context, double time, const double *states, double *drifts)
{
  MfpSystem system = context;
  return EvaluateInStep(system, system->work->drift, time, states, drifts);
}

static PetscErrorCode EvaluateJacobian(void *context, double time, const double *states, double *jacobian)
{
  MfpSystem system = context;
  return EvaluateInStep(system, system->work->jacobian, time, states, jacobian);
}

/// Heun's scheme: Y = X + h b(t, X) + noise, X' = Y + h (b(t + h, Y) - b(t, X)) / 2.
static PetscErrorCode AdvanceHeun(MfpSystem system, MfpStep step, double *x)
{
  const double *drifts = system->work->drifts;
  double *increments = system->work->noise_increments;
  const int64_t length = system->work->local_length;
  const double h = step.size;

  PetscFunctionBegin;
  PetscCall(EvaluateStep(system, step, x, system->work->drifts));
  PetscCall(MfpAddCombination(length, x, h, drifts, 1, increments));
  PetscCall(EvaluateDrift(system, step.time + h, x, increments));
  PetscCall(MfpAddCombination(length, x, h / 2, increments, -h / 2, drifts));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Strang's splitting: half a step of the drift, the noise, and the other half.
static PetscErrorCode AdvanceSplitting(MfpSystem system, MfpStep step, double *x)
{
  struct MfpSystemWork *work = system->work;
  MfpStep middle = step;

  PetscFunctionBegin;
  middle.time += step.size / 2;
  PetscCall(MfpStiffIntegratorAdvance(work->stiff_integrator, step.time, middle.time, x));
  PetscCall(EvaluateStep(system, middle, x, work->drifts));
  for (int64_t i = 0; i < work->local_length; i++) x[i] += work->noise_increments[i];
  PetscCall(MfpStiffIntegratorAdvance(work->stiff_integrator, middle.time, step.time + step.size, x));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemAdvance(MfpSystem system, MfpStep step, double *states, double *next)
{
  struct MfpSystemWork *work = system->work;

  PetscFunctionBegin;
  if (MfpSystemUsesEuler(system)) PetscFunctionReturn(EvaluateStep(system, step, states, next));
  if (work->events) MfpBufferCopy(work->start_states, states, work->local_length);
  PetscCall((work->stiff_integrator ? AdvanceSplitting : AdvanceHeun)(system, step, states));
  if (!work->events) PetscFunctionReturn(PETSC_SUCCESS);
  MfpInputs inputs = MfpSystemPrepareInputs(system, step, work->start_states);
  inputs.arrays[MFP_STAGE] = states;
  PetscCall(MfpEvaluatorRun(work->events, &inputs,
                            (double *[]){work->drifts, system->cost, system->clipped_weight}));
  MfpBufferCopy(states, work->drifts, work->local_length);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AllocateStages(MfpSystem system)
{
  struct MfpSystemWork *work = system->work;

  PetscFunctionBegin;
  if (MfpSystemStoresNoise(system))
    PetscCall(MfpBufferCreate(system->pool, work->local_length, &work->noise_increments));
  if (!MfpSystemUsesEuler(system))
    PetscCall(MfpBufferCreate(system->pool, work->local_length, &work->drifts));
  if (work->events) PetscCall(MfpBufferCreate(system->pool, work->local_length, &work->start_states));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemSetUpScheme(MfpSystem system)
{
  const MfpStiffProblem problem = {.comm = system->plan.comm,
                                   .population_count = system->plan.population_count,
                                   .component_count = system->state_count,
                                   .particle_count = system->labels.local.count,
                                   .tolerance = system->model->settings.tolerance,
                                   .context = system,
                                   .evaluate_drift = EvaluateDrift,
                                   .evaluate_jacobian = EvaluateJacobian};

  PetscFunctionBegin;
  PetscCall(MfpSynchronizeError(system->plan.comm, AllocateStages(system)));
  if (system->model->settings.scheme == MFP_SCHEME_SPLIT)
    PetscCall(MfpStiffIntegratorCreate(system->pool, &problem, &system->work->stiff_integrator));
  PetscFunctionReturn(PETSC_SUCCESS);
}

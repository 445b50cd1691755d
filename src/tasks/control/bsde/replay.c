#include "tasks/control/bsde/replay.h"

typedef struct {
  const MfpFbsde *fbsde;
  MfpPolicy policy;
  MfpSystem target, solver; ///< The latest prepared system, and the FBSDE system in its pool.
  double *controls;         ///< [steps][populations][controls][local particles]
} ControlReplay;

static PetscErrorCode DetachSystem(void *context)
{
  ((ControlReplay *)context)->target = nullptr;
  return PETSC_SUCCESS;
}

static PetscErrorCode AttachSystem(ControlReplay *replay, MfpSystem system)
{
  MfpSystemPlan plan = system->plan;

  PetscFunctionBegin;
  plan.save_trajectory = false;
  PetscCall(MfpFbsdeCreateSystem(system->pool, replay->fbsde, plan, &replay->solver));
  PetscCall(MfpAllocate(system->pool,
                        MfpSystemGetStepCount(system) * plan.population_count *
                            system->model->controls.count * system->labels.local.count,
                        &replay->controls));
  PetscCall(MfpPoolDefer(system->pool, DetachSystem, replay));
  replay->target = system;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode PrecomputeControls(void *context, MfpSystem system)
{
  ControlReplay *replay = context;
  const int64_t state_length = system->model->states.count * system->labels.local.count,
                control_length = system->model->controls.count * system->labels.local.count,
                joint_length = 2 * state_length + control_length;

  PetscFunctionBegin;
  if (system != replay->target) PetscCall(AttachSystem(replay, system));
  MfpSystem solver = replay->solver;
  PetscCall(MfpSystemStart(solver, system->stream.iteration, system->stream.sample, false));
  for (int p = 0; p < system->plan.population_count; p++)
    PetscCall(PetscArraycpy(MfpSystemGetStates(solver) + p * joint_length,
                            MfpSystemGetStates(system) + p * state_length, state_length));
  for (double *next = replay->controls; !MfpSystemIsFinished(solver);) {
    PetscCall(MfpSystemStep(solver));
    for (int p = 0; p < system->plan.population_count; p++, next += control_length)
      PetscCall(PetscArraycpy(next, MfpSystemGetStates(solver) + p * joint_length + 2 * state_length,
                              control_length));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  const ControlReplay *replay = context;
  MfpSystem system = replay->target;
  const int64_t step = PetscMin(view->step.index, MfpSystemGetStepCount(system) - 1),
                length = system->model->controls.count * view->count;

  (void)features;
  return PetscArraycpy(controls,
                       replay->controls + (step * system->plan.population_count + view->population) * length,
                       length);
}

PetscErrorCode MfpFbsdeCreateStrategy(MfpPool pool, const MfpFbsde *fbsde, MfpStrategy *strategy)
{
  ControlReplay *replay;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &replay));
  *replay = (ControlReplay){fbsde, {.context = replay, .evaluate_policy = EvaluatePolicy}};
  *strategy = (MfpStrategy){.policy = &replay->policy, .prepare = PrecomputeControls};
  PetscFunctionReturn(PETSC_SUCCESS);
}

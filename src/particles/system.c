#include "particles/system_work.h"

#include "base/phase.h"
#include "model/terms.h"
#include "model/transform.h"

/// Each root that is solved at every step multiplies the work by about ten.
enum { MAX_ROOT_COUNT = 3 };

static PetscErrorCode CheckPlan(MfpModel model, const MfpSystemPlan *plan)
{
  PetscFunctionBegin;
  if (MfpModelIsStationary(model))
    PetscCall(MfpDeckRaiseError(model->deck, "model.horizon",
                                "this method simulates up to a finite model.horizon, not inf"));
  if (MfpBackendIsDevice() && model->settings.scheme == MFP_SCHEME_SPLIT)
    PetscCall(
        MfpDeckRaiseError(model->deck, "model.scheme", "the scheme split runs only with run.device = cpu"));
  if (model->controls.count && !plan->policy && !model->policy)
    PetscCall(MfpDeckRaiseError(
        model->deck, "model.controls",
        "nothing sets the controls: give policy.%s in [equations], or let run.task = control find it",
        model->controls.names[0]));
  if ((plan->save_trajectory || plan->frozen_population) && model->settings.scheme != MFP_SCHEME_EULER)
    PetscCall(MfpDeckRaiseError(
        model->deck, "model.scheme",
        "training and best responses differentiate Euler-Maruyama steps, and need the scheme euler"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Appends an auxiliary state to the expanded model, and replaces an exit rate or a root by a formula of it.
static PetscErrorCode ExpandAggregate(MfpSystem system, int index)
{
  struct MfpSystemWork *work = system->work;
  MfpGraph *g = system->model->graph;
  const MfpAggregate aggregate = work->model->aggregates[index];
  const int state = work->model->states.count;
  MfpExpr value = MfpVariable(g, MFP_STATE, state);
  struct MfpModel_ *extended;
  bool is_instantaneous;

  PetscFunctionBegin;
  if (aggregate.kind == MFP_AGGREGATE_EXIT_RATE) {
    work->exit_state = state;
    value = MfpDivide(g, MfpMean(g, MFP_ONE, false, value), MfpVariable(g, MFP_TIME, 1));
  } else {
    PetscCall(MfpModelIsRootInstantaneous(system->model, index, &is_instantaneous));
    MfpCheck(is_instantaneous, system->model->comm,
             "the root() in %s needs a search over whole solves, which run.task = simulate and "
             "control.method = grid make",
             aggregate.name);
    MfpCheck(work->root_count < MAX_ROOT_COUNT, system->model->comm,
             "at most %d root() can be solved at every step", MAX_ROOT_COUNT);
    PetscCall(MfpGrowArray(system->pool, work->root_count + 1, &work->roots));
    MfpSystemRoot *root = &work->roots[work->root_count++];
    *root = (MfpSystemRoot){.aggregate = index, .state = state};
    PetscCall(MfpAllocate(system->pool, system->plan.population_count, &root->brackets));
  }
  const char *name = aggregate.name ? aggregate.name : "exit_rate()";
  PetscCall(MfpModelAppendStates(system->pool, work->model, 1, &name, &extended));
  PetscCall(MfpModelSubstitute(system->pool, extended, 1, &aggregate.variable, &value, &work->model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ExpandModel(MfpSystem system)
{
  struct MfpSystemWork *work = system->work;

  PetscFunctionBegin;
  work->exit_state = -1;
  PetscCall(MfpModelExpandDiscount(system->pool, system->model, &work->model));
  PetscCall(MfpModelExpandDensities(system->pool, work->model, &work->model));
  for (int k = 0; k < work->model->aggregate_count; k++)
    if (MfpAggregateIsUnresolved(work->model->graph, &work->model->aggregates[k]))
      PetscCall(ExpandAggregate(system, k));
  system->state_count = work->model->states.count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateLabels(MfpSystem system)
{
  const MfpSystemPlan *plan = &system->plan;
  MfpModel model = system->model;
  const int copy_count = plan->antithetic ? 2 : 1;
  const int64_t label_count = (plan->particle_count + copy_count - 1) / copy_count;
  const MfpMesh *strata = model->strata.cell_count <= label_count ? &model->strata : &model->discontinuities;

  return MfpLabelsCreate(system->pool, plan->comm, plan->finite_game ? nullptr : strata, plan->particle_count,
                         copy_count, &system->labels);
}

static int64_t GetTapeRowCount(MfpSystem system)
{
  return 1 + (system->plan.save_trajectory ? system->work->step_count : 0);
}

static PetscErrorCode AllocateTape(MfpSystem system, int64_t row_length, MfpStepTape *tape)
{
  tape->row_length = row_length;
  return MfpBufferCreateBytes(system->pool, GetTapeRowCount(system), row_length * sizeof(double),
                              &tape->values);
}

static PetscErrorCode AllocateArrays(MfpSystem system)
{
  struct MfpSystemWork *work = system->work;
  const int population_count = system->plan.population_count;
  const int64_t control_length = MfpSystemGetOffset(system, population_count, system->model->controls.count);
  MfpStepTape trajectory;

  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(system->pool, population_count, &system->cost));
  PetscCall(MfpBufferCreate(system->pool, population_count, &system->clipped_weight));
  PetscCall(MfpAllocate(system->pool, population_count, &work->root_conditions));
  PetscCall(AllocateTape(system, work->local_length, &trajectory));
  work->trajectory = trajectory.values;
  PetscCall(AllocateTape(system, system->plan.policy || system->plan.save_trajectory ? control_length : 0,
                         &work->controls));
  PetscCall(AllocateTape(system, MfpSystemGetOffset(system, population_count, work->taped_mean_count),
                         &work->means));
  work->features.row_length = work->forward.value_count; // The branch networks read the features on the host.
  PetscCall(
      MfpAllocate(system->pool, GetTapeRowCount(system) * work->features.row_length, &work->features.values));
  if (system->plan.policy) PetscCall(MfpBufferCreate(system->pool, control_length, &work->applied_controls));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemCreate(MfpPool pool, MfpModel model, const MfpSystemPlan *plan, MfpSystem *created)
{
  MfpStepFormulas step;
  MfpExpr *taped_means = nullptr;

  PetscFunctionBegin;
  PetscCall(CheckPlan(model, plan));
  PetscCall(MfpAllocate(pool, 1, created));
  MfpSystem system = *created;
  *system = (struct MfpSystem_){.pool = pool, .model = model, .plan = *plan};
  PetscCall(MfpAllocate(pool, 1, &system->work));
  if (plan->policy) MfpSystemAttachPolicy(system);
  PetscCall(ExpandModel(system));
  PetscCall(CreateLabels(system));
  system->work->step_count = model->settings.step_count * (plan->halves_steps ? 2 : 1);
  system->work->local_length = MfpSystemGetOffset(system, plan->population_count, system->state_count);
  PetscCall(MfpSystemBuildStep(system, &step));
  if (plan->save_trajectory && !(MfpModelGetTerms(model) & ~MFP_TERMS_DIFFERENTIABLE))
    PetscCall(MfpSystemCompileAdjoint(system, &step, &taped_means));
  PetscCall(MfpSystemCompileForward(system, &step, taped_means));
  PetscCall(MfpSynchronizeError(plan->comm, AllocateArrays(system)));
  PetscCall(MfpSystemSetUpScheme(system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemStart(MfpSystem system, uint32_t iteration, int64_t first_population,
                              bool save_trajectory)
{
  PetscFunctionBegin;
  PetscCheck(!save_trajectory || system->plan.save_trajectory, system->plan.comm, PETSC_ERR_ORDER,
             "save_trajectory needs a system whose plan has it");
  system->stream = (MfpRandomStream){.seed = (uint32_t)system->plan.seed,
                                     .purpose = MFP_DRAW_BROWNIAN,
                                     .iteration = iteration,
                                     .sample = (uint32_t)first_population};
  MfpSystemFetchTotals(system);
  PetscCall(PetscArrayzero(system->cost, system->plan.population_count));
  PetscCall(PetscArrayzero(system->clipped_weight, system->plan.population_count));
  system->work->step_index = 0;
  system->work->is_saving = save_trajectory;
  double *states = MfpSystemGetStateBuffer(system);
  MfpInputs inputs = {.stream = system->stream};
  inputs.stream.purpose = MFP_DRAW_INITIAL;
  PetscCall(MfpEvaluatorRun(system->work->initial, &inputs, &states));
  PetscCall(MfpSystemSolveRoots(system, states));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpSystemSetStepIndex(MfpSystem system, int64_t index)
{
  system->work->step_index = index;
}

const char *MfpSystemGetStateName(MfpSystem system, int state)
{
  return system->work->model->states.names[state];
}

PetscErrorCode MfpSystemStep(MfpSystem system)
{
  struct MfpSystemWork *work = system->work;
  MfpStep step = MfpSystemGetStep(system, work->step_index);
  double *states = MfpSystemGetStateBuffer(system),
         *next = states + (work->is_saving ? work->local_length : 0);

  PetscFunctionBegin;
  if (MfpSystemIsFinished(system)) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_FORWARD);
  step.is_saved = work->is_saving;
  PetscCall(MfpSystemAdvance(system, step, states, next));
  work->step_index++;
  PetscCall(MfpSystemSolveRoots(system, next));
  if (step.is_last) {
    const MfpInputs inputs = MfpSystemPrepareInputs(system, MfpSystemGetStep(system, work->step_count), next);
    PetscCall(MfpEvaluatorRun(work->terminal, &inputs, &system->cost));
    MfpSystemFetchTotals(system);
  }
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemSolve(MfpSystem system)
{
  PetscFunctionBegin;
  while (!MfpSystemIsFinished(system)) PetscCall(MfpSystemStep(system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemObserve(MfpSystem system, MfpEvaluator observer, double *const outputs[])
{
  struct MfpSystemWork *work = system->work;
  MfpInputs inputs = MfpSystemPrepareInputs(system, MfpSystemGetStep(system, work->step_index),
                                            MfpSystemGetStateBuffer(system));

  work->skips_policy = MfpSystemIsFinished(system);
  inputs.scale = work->skips_policy;
  if (work->skips_policy) inputs.arrays[MFP_CONTROL] = work->applied_controls;
  return MfpEvaluatorRun(observer, &inputs, outputs);
}

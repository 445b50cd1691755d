/// Builds and compiles the formulas of a system's steps.
#include "particles/system_work.h"

#include "model/transform.h"
#include "particles/events.h"

/// Taming considers the coupling between states up to this count, and otherwise only the Jacobian's diagonal.
enum { MAX_TAMED_COUPLING_COUNT = 32 };

static PetscErrorCode CopyFormulas(MfpSystem system, int count, const MfpExpr from[], MfpExpr **to)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, count, to));
  PetscCall(PetscArraycpy(*to, from, count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Makes the formulas those of the frozen population; with `others_only`, just their means and primed values.
static PetscErrorCode FreezeFormulas(MfpSystem system, bool others_only, int count, MfpExpr f[])
{
  MfpGraph *graph = system->model->graph;
  const int state_count = system->state_count, variable_count = state_count + system->model->controls.count;
  MfpExpr *moving, *frozen;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, variable_count, &moving));
  PetscCall(MfpAllocate(system->pool, variable_count, &frozen));
  for (int k = 0; k < variable_count; k++) {
    const bool is_state = k < state_count;
    const int index = is_state ? k : k - state_count;
    moving[k] = MfpVariable(graph, is_state ? MFP_STATE : MFP_CONTROL, index);
    frozen[k] = MfpVariable(graph, is_state ? MFP_FROZEN_STATE : MFP_FROZEN_CONTROL, index);
  }
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, variable_count, moving, frozen, count, f, f));
  if (others_only)
    PetscCall(MfpSubstitute(graph, MFP_POPULATION_FROZEN, variable_count, frozen, moving, count, f, f));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds the controls [controls] that act when a policy asks for `requested`.
static PetscErrorCode BuildAppliedControls(MfpModel model, const MfpExpr requested[], MfpExpr applied[])
{
  for (int k = 0; k < model->controls.count; k++)
    applied[k] = MfpClip(model->graph, requested[k], model->controls.lower[k], model->controls.upper[k]);
  return MfpModelConstrainControls(model, applied);
}

/// Where `is_applied` is nonzero, the policy's array already has the applied controls.
static PetscErrorCode BindFormulas(MfpSystem system, MfpExpr is_applied, int count, MfpExpr f[])
{
  MfpModel model = system->work->model;
  MfpGraph *graph = model->graph;
  const int n = model->controls.count;
  const bool has_policy = system->plan.policy;
  MfpExpr *from, *to; // The particles' controls, then the frozen ones.

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, 2 * n, &from));
  PetscCall(MfpAllocate(system->pool, 2 * n, &to));
  PetscCall(BuildAppliedControls(model, has_policy ? model->controls.variables : model->policy, to));
  for (int k = 0; k < n; k++) {
    from[k] = model->controls.variables[k];
    from[n + k] = MfpVariable(graph, MFP_FROZEN_CONTROL, k);
    if (has_policy) to[k] = MfpIf(graph, is_applied, from[k], to[k]);
  }
  if (system->plan.frozen_population) {
    PetscCall(BuildAppliedControls(model, model->controls.variables, to + n));
    PetscCall(FreezeFormulas(system, true, count, f));
    PetscCall(FreezeFormulas(system, true, n, to));
    PetscCall(FreezeFormulas(system, false, n, to + n));
  }
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 2 * n, from, to, count, f, f));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemBindFormulas(MfpSystem system, int count, MfpExpr formulas[])
{
  return BindFormulas(system, MFP_ZERO, count, formulas);
}

PetscErrorCode MfpSystemCompileOutputs(MfpSystem system, int count, const MfpOutput outputs[],
                                       MfpFusedReduction reduction, bool is_rare, MfpEvaluator *evaluator)
{
  const MfpEvaluatorPlan plan = {.labels = &system->labels,
                                 .population_count = system->plan.population_count,
                                 .extra_count = system->work->taped_mean_count,
                                 .output_count = count,
                                 .outputs = outputs,
                                 .fused_reduction = reduction,
                                 .disable_caching = is_rare};
  return MfpEvaluatorCreate(system->pool, system->work->model, &plan, evaluator);
}

/// Compiles bound formulas into an evaluator that calls the policy only if they contain a control.
static PetscErrorCode CompileWithPolicy(MfpSystem system, int count, const MfpOutput outputs[], bool is_rare,
                                        MfpEvaluator *evaluator)
{
  MfpFusedReduction reduction = {};
  for (int j = 0; j < count; j++)
    for (int k = 0; k < outputs[j].count; k++)
      if (MfpDepends(system->model->graph, outputs[j].formulas[k], MFP_ON(MFP_CONTROL)))
        reduction = system->work->forward;
  return MfpSystemCompileOutputs(system, count, outputs, reduction, is_rare, evaluator);
}

PetscErrorCode MfpSystemExpandFormulas(MfpSystem system, int count, const MfpExpr formulas[],
                                       MfpExpr **expanded)
{
  PetscFunctionBegin;
  PetscCall(CopyFormulas(system, count, formulas, expanded));
  for (int k = 0; k < system->model->aggregate_count; k++)
    if (MfpAggregateIsUnresolved(system->model->graph, &system->model->aggregates[k]))
      PetscCall(MfpSubstitute(system->model->graph, MFP_POPULATION_COUPLED, 1,
                              &system->model->aggregates[k].variable,
                              &system->work->model->aggregates[k].variable, count, *expanded, *expanded));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemCreateObserver(MfpSystem system, int output_count, const MfpOutput outputs[],
                                       MfpEvaluator *observer)
{
  const MfpExpr is_at_horizon = MfpVariable(system->model->graph, MFP_TIME, 2);
  MfpOutput *bound;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, output_count, &bound));
  for (int j = 0; j < output_count; j++) {
    MfpExpr *formulas;
    PetscCall(MfpSystemExpandFormulas(system, outputs[j].count, outputs[j].formulas, &formulas));
    PetscCall(BindFormulas(system, is_at_horizon, outputs[j].count, formulas));
    bound[j] = (MfpOutput){.count = outputs[j].count, .formulas = formulas, .kind = outputs[j].kind};
  }
  PetscCall(CompileWithPolicy(system, output_count, bound, true, observer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The weak second-order scheme needs additive noise, taken at the middle of the step, and integrates the
/// running cost by the trapezoidal rule.
static PetscErrorCode AdaptToHeun(MfpModel model, MfpExpr noise_increments[], MfpExpr *running_cost,
                                  MfpExpr *terminal_cost)
{
  MfpGraph *graph = model->graph;
  const MfpExpr t = MfpVariable(graph, MFP_TIME, 0), half_cost = MfpScale(graph, 0.5, *running_cost);
  const MfpExpr middle = MfpAdd(graph, t, MfpScale(graph, 0.5, MfpVariable(graph, MFP_TIME, 1)));

  PetscFunctionBegin;
  for (int k = 0; k < model->states.count; k++)
    if (MfpDepends(graph, noise_increments[k], MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL)))
      PetscCall(MfpDeckRaiseError(
          model->deck, "model.scheme",
          "weak2 needs additive noise, but the diffusion of %s depends on a state or a control",
          model->states.names[k]));
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 1, &t, &middle, model->states.count,
                          noise_increments, noise_increments));
  *terminal_cost = MfpAdd(graph, half_cost, *terminal_cost);
  *running_cost = MfpIf(graph, t, *running_cost, half_cost);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds rates [states], estimates of how fast each state's drift changes along the flow: with J the drift's
/// Jacobian, rate_k^2 = sum_j |J_kj J_jk|, which does not depend on the states' units. J_kk is the larger of
/// the response to the particle alone and to a shift of all particles.
static PetscErrorCode BuildDriftRates(MfpPool scratch, MfpModel model, const MfpExpr drift[], MfpExpr rates[])
{
  MfpGraph *g = model->graph;
  const int count = model->states.count, block_size = count <= MAX_TAMED_COUPLING_COUNT ? count : 1;
  MfpExpr *jacobian, shift_response; // [column][row within the block]

  PetscFunctionBegin;
  PetscCall(MfpAllocate(scratch, (int64_t)count * block_size, &jacobian));
  for (int k = 0; k < count; k++)
    PetscCall(MfpDifferentiateForward(g, MFP_POPULATION_FROZEN, model->states.variables[k], block_size,
                                      drift + k - k % block_size, jacobian + (ptrdiff_t)k * block_size));
  for (int k = 0; k < count; k++) {
    const int row = k % block_size;
    MfpExpr sum = MFP_ZERO;
    for (int j = 0; j < block_size; j++)
      sum = MfpAdd(g, sum,
                   MfpUnary(g, MFP_ABS,
                            MfpBinary(g, MFP_GUARDED_MULTIPLY, jacobian[k * block_size + j],
                                      jacobian[(k - row + j) * block_size + row])));
    rates[k] = MfpUnary(g, MFP_SQRT, sum);
    if (!MfpDepends(g, drift[k], MFP_ON_POPULATION)) continue;
    PetscCall(MfpDifferentiateForward(g, MFP_POPULATION_COUPLED, model->states.variables[k], 1, &drift[k],
                                      &shift_response));
    rates[k] = MfpBinary(g, MFP_MAX, rates[k], MfpUnary(g, MFP_ABS, shift_response));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds h drift + noise, and inserts the state plus that into the events. Taming shortens h to 1 / rate
/// where that is less. An infinite rate, as of sqrt(x) at 0, is no reason to.
static PetscErrorCode BuildEulerStep(MfpSystem system, MfpStepFormulas *step)
{
  MfpModel model = system->work->model;
  MfpGraph *g = model->graph;
  const int count = model->states.count;
  const MfpExpr h = MfpVariable(g, MFP_TIME, 1);
  MfpExpr *rates, *stages, *ends;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(system->pool, &scratch));
  PetscCall(MfpAllocate(scratch, count, &rates));
  PetscCall(MfpAllocate(scratch, count, &stages));
  PetscCall(MfpAllocate(scratch, count, &ends));
  if (model->settings.scheme == MFP_SCHEME_TAMED)
    PetscCall(BuildDriftRates(scratch, model, step->drift, rates));
  for (int k = 0; k < count; k++) {
    const MfpExpr is_finite = MfpBinary(g, MFP_LESS, rates[k], MfpConstant(g, INFINITY));
    const MfpExpr divisor =
        MfpIf(g, is_finite, MfpBinary(g, MFP_MAX, MFP_ONE, MfpMultiply(g, h, rates[k])), MFP_ONE);
    const MfpExpr displacement = MfpMultiply(g, MfpDivide(g, h, divisor), step->drift[k]);
    stages[k] = MfpVariable(g, MFP_STAGE, k);
    ends[k] = MfpAdd(g, MfpAdd(g, model->states.variables[k], displacement), step->noise_increments[k]);
    step->increments[k] = MfpAdd(g, displacement, step->noise_increments[k]);
    step->has_events[k] = step->next[k] != stages[k];
  }
  PetscCall(MfpSubstitute(g, MFP_POPULATION_COUPLED, count, stages, ends, count, step->next, step->next));
  PetscCall(
      MfpSubstitute(g, MFP_POPULATION_COUPLED, count, stages, ends, 1, &step->event_cost, &step->event_cost));
  PetscCall(
      MfpSubstitute(g, MFP_POPULATION_COUPLED, count, stages, ends, 1, &step->is_clipped, &step->is_clipped));
  step->cost = MfpAdd(g, step->cost, step->event_cost);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemBuildStep(MfpSystem system, MfpStepFormulas *step)
{
  MfpModel model = system->work->model;
  MfpGraph *g = model->graph;
  const int count = model->states.count, control_count = model->controls.count;
  const MfpExpr alive = MfpModelGetAlive(model);
  MfpExpr running_cost = MfpMultiply(g, MfpVariable(g, MFP_TIME, 1), model->running_cost),
          terminal_cost = model->terminal_cost;
  MfpStepEvents events;

  PetscFunctionBegin;
  PetscCall(
      MfpStepEventsBuild(system->pool, model, system->work->exit_state, system->plan.halves_steps, &events));
  *step = (MfpStepFormulas){.next = events.next};
  PetscCall(CopyFormulas(system, count, model->drift, &step->drift));
  PetscCall(CopyFormulas(system, count, model->noise_increments, &step->noise_increments));
  PetscCall(CopyFormulas(system, control_count, model->controls.variables, &step->controls));
  PetscCall(MfpAllocate(system->pool, count, &step->increments));
  PetscCall(MfpAllocate(system->pool, count, &step->has_events));
  if (system->plan.halves_steps) PetscCall(MfpRefineBrownianSamples(g, count, step->noise_increments));
  if (model->settings.scheme == MFP_SCHEME_WEAK2)
    PetscCall(AdaptToHeun(model, step->noise_increments, &running_cost, &terminal_cost));
  for (int k = 0; k < count && !MfpSystemUsesEuler(system);
       k++) { // Absorbed particles rest in inner stages too.
    step->drift[k] = MfpIf(g, alive, step->drift[k], MFP_ZERO);
    step->noise_increments[k] = MfpIf(g, alive, step->noise_increments[k], MFP_ZERO);
    step->has_events[k] = step->next[k] != MfpVariable(g, MFP_STAGE, k);
  }
  MfpExpr scalars[] = {MfpIf(g, alive, running_cost, MFP_ZERO), MfpIf(g, alive, terminal_cost, MFP_ZERO),
                       events.cost, events.is_clipped};
  MfpExpr *const per_state[] = {step->drift, step->noise_increments, step->next};
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(per_state); k++)
    PetscCall(MfpSystemBindFormulas(system, count, per_state[k]));
  PetscCall(MfpSystemBindFormulas(system, control_count, step->controls));
  PetscCall(MfpSystemBindFormulas(system, PETSC_STATIC_ARRAY_LENGTH(scalars), scalars));
  step->cost = scalars[0], step->terminal_cost = scalars[1], step->event_cost = scalars[2],
  step->is_clipped = scalars[3];
  if (MfpSystemUsesEuler(system)) PetscCall(BuildEulerStep(system, step));
  PetscCall(CopyFormulas(system, count, model->initial, &step->initial));
  for (int k = 0; k < count; k++) step->initial[k] = MfpModelWrapState(model, k, step->initial[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Compiles a particle's d drift / d state, with the population frozen, within the diagonal blocks that the
/// stiff integrator's preconditioner takes.
static PetscErrorCode CompileJacobian(MfpSystem system, const MfpExpr drift[])
{
  MfpModel model = system->work->model;
  const int count = model->states.count, block_size = MfpStiffIntegratorGetBlockSize(count);
  MfpExpr *jacobian;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, (int64_t)count * block_size, &jacobian));
  for (int row = 0; row < count; row++)
    PetscCall(MfpDifferentiate(model->graph, MFP_POPULATION_FROZEN, 1, &drift[row], nullptr, block_size,
                               model->states.variables + row - row % block_size,
                               jacobian + (ptrdiff_t)row * block_size));
  const MfpOutput output = {.count = count * block_size, .formulas = jacobian};
  PetscCall(CompileWithPolicy(system, 1, &output, true, &system->work->jacobian));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpOutput GetSumOutput(const MfpExpr *formula)
{
  return (MfpOutput){.count = *formula != MFP_ZERO, .formulas = formula, .kind = MFP_OUTPUT_SUMMED};
}

/// Compiles what the schemes weak2 and split need beside the step's evaluator.
static PetscErrorCode CompileStages(MfpSystem system, const MfpStepFormulas *step)
{
  struct MfpSystemWork *work = system->work;
  const int count = system->state_count;
  const MfpOutput events[] = {{.count = count, .formulas = step->next},
                              GetSumOutput(&step->event_cost),
                              GetSumOutput(&step->is_clipped)};
  bool has_events = false;

  PetscFunctionBegin;
  for (int k = 0; k < count; k++) has_events |= step->has_events[k];
  if (has_events)
    PetscCall(CompileWithPolicy(system, PETSC_STATIC_ARRAY_LENGTH(events), events, false, &work->events));
  PetscCall(CompileWithPolicy(system, 1, &(MfpOutput){.count = count, .formulas = step->drift}, false,
                              &work->drift));
  if (system->model->settings.scheme == MFP_SCHEME_SPLIT) PetscCall(CompileJacobian(system, step->drift));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemCompileForward(MfpSystem system, const MfpStepFormulas *step,
                                       const MfpExpr taped_means[])
{
  struct MfpSystemWork *work = system->work;
  const int count = system->state_count;
  const bool is_euler = MfpSystemUsesEuler(system),
             saves_controls = system->plan.policy || system->plan.save_trajectory;
  const MfpOutput next = {
      .count = count, .formulas = step->next, .aliased_inputs = work->model->states.variables};
  const MfpOutput outputs[MFP_STEP_OUTPUT_COUNT] = {
      [MFP_STEP_STATES] = is_euler ? next : (MfpOutput){.count = count, .formulas = step->drift},
      [MFP_STEP_NOISE] = {.count = MfpSystemStoresNoise(system) ? count : 0,
                          .formulas = step->noise_increments},
      [MFP_STEP_COST] = GetSumOutput(&step->cost),
      [MFP_STEP_CLIPPED] = is_euler ? GetSumOutput(&step->is_clipped) : (MfpOutput){},
      [MFP_STEP_MEANS] = {.count = work->taped_mean_count, .formulas = taped_means},
      [MFP_STEP_CONTROLS] = {.count = saves_controls ? work->model->controls.count : 0,
                             .formulas = step->controls}};
  const MfpOutput initial = {.count = count, .formulas = step->initial},
                  terminal = GetSumOutput(&step->terminal_cost);

  PetscFunctionBegin;
  PetscCall(
      MfpSystemCompileOutputs(system, MFP_STEP_OUTPUT_COUNT, outputs, work->forward, false, &work->step));
  PetscCall(CompileWithPolicy(system, 1, &initial, true, &work->initial));
  PetscCall(CompileWithPolicy(system, 1, &terminal, true, &work->terminal));
  if (!is_euler) PetscCall(CompileStages(system, step));
  for (MfpSystemRoot *root = work->roots; root < work->roots + work->root_count; root++) {
    MfpExpr condition = work->model->aggregates[root->aggregate].condition;
    PetscCall(MfpSystemBindFormulas(system, 1, &condition));
    const MfpOutput output = GetSumOutput(&condition);
    PetscCall(CompileWithPolicy(system, 1, &output, true, &root->condition));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

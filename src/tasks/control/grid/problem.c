#include "tasks/control/grid/problem.h"

enum { MAX_MODE_COUNT = 4096 };

static PetscErrorCode AddDiscreteState(MfpGridProblem *problem, int state, int level_count)
{
  PetscFunctionBegin;
  MfpCheck((int64_t)problem->mode_count * level_count <= MAX_MODE_COUNT, problem->model->comm,
           "the grid takes at most %d combinations of finite states", MAX_MODE_COUNT);
  problem->discrete_states[problem->discrete_count++] =
      (MfpGridDiscreteState){.state = state, .level_count = level_count, .stride = problem->mode_count};
  problem->mode_count *= level_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpGridAxis CreateAxis(MfpModel model, int state)
{
  const MfpBoundary boundary = MfpModelGetBoundary(model, state);
  MfpGridAxis axis = {.state = state,
                      .name = model->states.names[state],
                      .variable = model->states.variables[state],
                      .drift = model->drift[state],
                      .reset = boundary.reset,
                      .bounds = {model->states.lower[state], model->states.upper[state]},
                      .boundaries = {boundary.kinds[0], boundary.kinds[1]},
                      .is_periodic = boundary.kinds[0] == MFP_BOUNDARY_PERIODIC};

  for (int side = 0; side < 2; side++) {
    const MfpNode *bound = &model->graph->nodes[axis.bounds[side]];
    axis.limits[side] = bound->op == MFP_CONSTANT ? bound->value : side ? INFINITY : -INFINITY;
    axis.is_bounded[side] = bound->op != MFP_CONSTANT || isfinite(bound->value);
  }
  return axis;
}

static PetscErrorCode ClassifyStates(MfpPool pool, MfpGridProblem *problem)
{
  const MfpModel model = problem->model;
  const int dimension = model->states.count - model->finite_state_count - (model->alive_state >= 0);

  PetscFunctionBegin;
  MfpCheck(dimension <= MFP_GRID_MAX_DIMENSION, model->comm,
           "the grid takes at most %d continuous states, but the model has %d", MFP_GRID_MAX_DIMENSION,
           dimension);
  for (int state = 0; state < model->states.count; state++)
    if (state != model->alive_state && !MfpModelFindFiniteState(model, state))
      problem->axes[problem->dimension++] = CreateAxis(model, state);
  PetscCall(MfpAllocate(pool, model->finite_state_count + 2, &problem->discrete_states));
  for (int k = 0; k < model->finite_state_count; k++)
    PetscCall(AddDiscreteState(problem, model->finite_states[k].state, model->finite_states[k].levels.count));
  if (model->alive_state >= 0) PetscCall(AddDiscreteState(problem, model->alive_state, 2));
  for (int k = 0; k < model->aggregate_count && !problem->is_stationary; k++)
    if (model->aggregates[k].kind == MFP_AGGREGATE_EXIT_RATE) problem->exit_flag_state = model->states.count;
  if (problem->exit_flag_state >= 0) PetscCall(AddDiscreteState(problem, problem->state_count++, 2));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The addresses of the problem's formulas, in the order of the groups below.
typedef struct {
  int dynamics_count, running_count, count; ///< Then come control bounds; the terminal cost and the rest.
  MfpExpr **addresses;
} FormulaList;

static PetscErrorCode ListFormulas(MfpPool pool, MfpGridProblem *problem, MfpExpr *observables,
                                   FormulaList *list)
{
  const MfpModel model = problem->model;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, model->diffusion_count, &problem->diffusions));
  PetscCall(MfpAllocate(pool, model->transition_count, &problem->transitions));
  PetscCall(MfpAllocate(pool, model->jump_count, &problem->jumps));
  PetscCall(MfpAllocate(pool,
                        4 * problem->dimension + model->diffusion_count + model->transition_count +
                            2 * model->jump_count + 3 * problem->control_count + model->observable_count + 3,
                        &list->addresses));
  MfpExpr **next = list->addresses;
  for (MfpGridAxis *axis = problem->axes; axis < problem->axes + problem->dimension; axis++) {
    *next++ = &axis->drift;
    *next++ = &axis->reset;
    for (int side = 0; side < 2; side++) *next++ = &axis->bounds[side];
  }
  for (int k = 0; k < model->diffusion_count; k++) {
    problem->diffusions[k] = model->diffusions[k];
    *next++ = &problem->diffusions[k].value;
  }
  for (int k = 0; k < model->transition_count; k++) {
    problem->transitions[k] = model->transitions[k];
    *next++ = &problem->transitions[k].rate;
  }
  for (int k = 0; k < model->jump_count; k++) {
    problem->jumps[k] = model->jumps[k];
    *next++ = &problem->jumps[k].rate;
    *next++ = &problem->jumps[k].size;
  }
  *next++ = &problem->running_cost;
  *next++ = &problem->exit_cost;
  list->dynamics_count = (int)(next - list->addresses);
  for (int k = 0; k < problem->control_count; k++) {
    problem->control_bounds[k][0] = model->controls.lower[k];
    problem->control_bounds[k][1] = model->controls.upper[k];

    for (int side = 0; side < 2; side++) *next++ = &problem->control_bounds[k][side];
  }
  list->running_count = (int)(next - list->addresses);
  *next++ = &problem->terminal_cost;
  for (int k = 0; k < problem->control_count && model->policy; k++) {
    problem->policy[k] = model->policy[k];
    *next++ = &problem->policy[k];
  }
  for (int k = 0; k < model->observable_count; k++) {
    observables[k] = model->observables[k];
    *next++ = &observables[k];
  }
  list->count = (int)(next - list->addresses);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void AddThreshold(MfpGridAxis *axis, const MfpGraph *graph, const MfpNode *node)
{
  for (int j = 0; j < 2; j++)
    if (node->arg[j] == axis->variable && graph->nodes[node->arg[!j]].op == MFP_CONSTANT &&
        axis->threshold_count < MFP_GRID_MAX_THRESHOLD_COUNT && node->op != MFP_FLOOR && node->op != MFP_CEIL)
      axis->thresholds[axis->threshold_count++] = graph->nodes[node->arg[!j]].value;
}

/// Finds the kinks and discontinuities of formulas [count] as functions of each continuous state.
static PetscErrorCode FindSingularities(MfpPool pool, MfpGridProblem *problem, int count,
                                        const MfpExpr formulas[])
{
  const MfpGraph *graph = problem->graph;
  bool *depends;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, graph, count, formulas, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &depends));
  for (MfpGridAxis *axis = problem->axes; axis < problem->axes + problem->dimension; axis++)
    for (int k = 0; k < walk.count; k++) {
      const MfpNode *node = &graph->nodes[walk.order[k]];
      depends[k] = walk.order[k] == axis->variable;
      for (int j = 0; j < node->operand_count; j++) depends[k] |= depends[walk.position[node->arg[j]]];
      if (!depends[k]) continue;
      axis->has_kink |= node->op == MFP_MIN || node->op == MFP_MAX || node->op == MFP_ABS;
      if (node->op == MFP_LESS || node->op == MFP_LESS_EQUAL || node->op == MFP_SIGN ||
          node->op == MFP_FLOOR || node->op == MFP_CEIL) {
        axis->has_discontinuity = true;
        AddThreshold(axis, graph, node);
      }
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ExtractFields(MfpPool pool, MfpGridProblem *problem)
{
  const MfpModel model = problem->model;
  MfpGridFields *fields = &problem->fields;
  MfpExpr *observables, *formulas;
  FormulaList list;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, model->observable_count, &observables));
  PetscCall(MfpAllocate(pool, model->observable_count, &problem->observable_fields));
  PetscCall(ListFormulas(pool, problem, observables, &list));
  PetscCall(MfpGridFieldsExtract(fields, list.count, list.addresses));
  for (int k = 0; k < model->observable_count; k++)
    PetscCall(MfpGridFieldsAddMean(fields, observables[k], &problem->observable_fields[k]));
  PetscCall(MfpAllocate(pool, list.count, &formulas));
  for (int k = 0; k < list.count; k++) {
    formulas[k] = *list.addresses[k];
    problem->depends_on_label |= MfpDepends(problem->graph, formulas[k], MFP_ON(MFP_LABEL));
  }
  PetscCall(MfpGridFieldsMarkUsage(fields, MFP_GRID_USED_RUNNING, list.running_count, formulas));
  PetscCall(MfpGridFieldsMarkUsage(fields, MFP_GRID_USED_TERMINAL, 1, &problem->terminal_cost));
  PetscCall(FindSingularities(pool, problem, list.dynamics_count, formulas));
  PetscCall(FindSingularities(pool, problem, 1, &problem->terminal_cost));
  for (MfpGridField *field = fields->items; field < fields->items + fields->count; field++) {
    const bool is_unknown = field->usage & (MFP_GRID_USED_RUNNING | MFP_GRID_USED_TERMINAL);
    field->usage |= MFP_GRID_USED_OBSERVED;
    problem->is_coupled |= is_unknown;
    problem->has_root |= field->kind == MFP_GRID_FIELD_ROOT;
    problem->depends_on_label |=
        field->graphon || MfpDepends(problem->graph, field->operand, MFP_ON(MFP_LABEL));
    if (is_unknown) PetscCall(FindSingularities(pool, problem, 1, &field->operand));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AnalyseAxis(MfpGridProblem *problem, MfpGridAxis *axis)
{
  const MfpModel model = problem->model;
  MfpGraph *graph = problem->graph;

  PetscFunctionBegin;
  for (const MfpDiffusionCoefficient *term = problem->diffusions;
       term < problem->diffusions + model->diffusion_count; term++)
    if (term->state == axis->state)
      axis->variance = MfpAdd(graph, axis->variance, MfpMultiply(graph, term->value, term->value));
  for (int k = 0; k < model->jump_count; k++) axis->has_jumps |= problem->jumps[k].state == axis->state;
  MfpExpr at_zero[2] = {axis->drift, axis->variance};
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 1, &axis->variable, &(MfpExpr){MFP_ZERO}, 2, at_zero,
                          at_zero));
  axis->vanishes_at_zero =
      at_zero[0] == MFP_ZERO && at_zero[1] == MFP_ZERO && !axis->has_jumps && !axis->has_discontinuity;
  axis->has_multiplicative_noise =
      axis->variance != MFP_ZERO && at_zero[1] == MFP_ZERO && !axis->has_discontinuity;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DetectBangBangControls(MfpGridProblem *problem)
{
  const MfpModel model = problem->model;
  MfpGraph *graph = problem->graph;
  MfpExpr sum = problem->running_cost, slope, curvature;

  PetscFunctionBegin;
  for (int k = 0; k < problem->dimension; k++)
    sum = MfpAdd(graph, sum, MfpAdd(graph, problem->axes[k].drift, problem->axes[k].variance));
  for (int k = 0; k < model->transition_count; k++) sum = MfpAdd(graph, sum, problem->transitions[k].rate);
  for (int k = 0; k < problem->control_count && problem->is_coupled && !problem->is_stationary; k++) {
    if (model->controls.lower[k] == MfpConstant(graph, -INFINITY) ||
        model->controls.upper[k] == MfpConstant(graph, INFINITY))
      continue;
    PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &sum, nullptr, 1,
                               &model->controls.variables[k], &slope));
    PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &slope, nullptr, 1,
                               &model->controls.variables[k], &curvature));
    problem->is_bang_bang |= curvature == MFP_ZERO;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckInitialLaw(MfpGridProblem *problem, MfpExpr formula)
{
  const MfpGraph *graph = problem->graph;

  PetscFunctionBegin;
  problem->depends_on_label |= MfpDepends(graph, formula, MFP_ON(MFP_LABEL));
  MfpCheck(!MfpDepends(graph, formula, MFP_ON_POPULATION | MFP_ON(MFP_AGGREGATE)), graph->comm,
           "the grid does not take an initial law that contains a mean or another population term");
  MfpCheck(
      !problem->is_coupled ||
          !MfpDepends(graph, formula, MFP_ON(MFP_COMMON_NORMAL) | MFP_ON(MFP_COMMON_UNIFORM)),
      graph->comm,
      "the grid does not take a random initial law of interacting agents; use control.method = deep_graphon");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckTerms(MfpGridProblem *problem)
{
  const MfpModel model = problem->model;

  PetscFunctionBegin;
  MfpCheck(!problem->is_coupled || !model->has_common_noise, model->comm,
           "the grid does not take common noise on interacting agents; use control.method = deep_graphon");
  MfpCheck(!problem->has_root || !problem->is_social, model->comm,
           "root() clears a market of agents who take it as given, so it needs control.equilibrium = nash");
  for (int k = 0; k < problem->dimension; k++)
    PetscCall(CheckInitialLaw(problem, model->initial[problem->axes[k].state]));
  for (const MfpFiniteState *state = model->finite_states;
       state < model->finite_states + model->finite_state_count; state++)
    for (int level = 0; level < state->levels.count; level++)
      PetscCall(CheckInitialLaw(problem, state->probabilities[level]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridProblemCreate(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                    MfpGridProblem *problem)
{
  const bool is_stationary = MfpModelIsStationary(model);

  PetscFunctionBegin;
  *problem = (MfpGridProblem){
      .model = model,
      .graph = model->graph,
      .is_social = coupling == MFP_POPULATION_COUPLED,
      .is_stationary = is_stationary,
      .step_count = is_stationary ? 1 : model->settings.step_count,
      .time_count = is_stationary ? 1 : model->settings.step_count + 1,
      .step_size = model->settings.step_size,
      .discount_factor = is_stationary ? 1 : exp(-model->settings.discount * model->settings.step_size),
      .state_count = model->states.count,
      .control_count = model->controls.count,
      .exit_flag_state = -1,
      .mode_count = 1,
      .running_cost = model->running_cost,
      .terminal_cost = model->terminal_cost,
      .exit_cost = model->exit_cost,
      .fields = {.pool = pool, .model = model}};
  MfpCheck(model->settings.scheme == MFP_SCHEME_EULER, model->comm, "the grid needs model.scheme = euler");
  PetscCall(ClassifyStates(pool, problem));
  MfpCheck(problem->control_count <= MFP_GRID_MAX_CONTROL_COUNT, model->comm,
           "the grid takes at most %d controls, but the model has %d", MFP_GRID_MAX_CONTROL_COUNT,
           problem->control_count);
  PetscCall(ExtractFields(pool, problem));
  for (int k = 0; k < problem->dimension; k++) PetscCall(AnalyseAxis(problem, &problem->axes[k]));
  PetscCall(DetectBangBangControls(problem));
  PetscCall(CheckTerms(problem));
  problem->is_social &= problem->is_coupled;
  problem->multiplier_count = problem->is_social ? problem->fields.count : 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/grid/branches.h"

enum { MAX_BRANCH_COUNT = 4096, JUMP_NODE_COUNT = 7 };

PetscErrorCode MfpGridBeginBranches(MfpPool pool, const MfpGridProblem *problem,
                                    MfpGridTransition *transition, MfpGridBranchBuilder *builder)
{
  MfpGraph *graph = problem->graph;
  const MfpExpr time = MfpVariable(graph, MFP_TIME, 0);
  const double duration = problem->is_stationary ? 1 : problem->step_size;

  PetscFunctionBegin;
  *builder =
      (MfpGridBranchBuilder){.pool = pool, .problem = problem, .transition = transition, .end_time = time};
  *transition =
      (MfpGridTransition){.cost = MfpIf(graph, MfpModelGetAlive(problem->model),
                                        MfpScale(graph, duration, problem->running_cost), MFP_ZERO)};
  memcpy(transition->control_bounds, problem->control_bounds, sizeof transition->control_bounds);
  if (!problem->is_stationary) builder->end_time = MfpAdd(graph, time, MfpConstant(graph, duration));
  for (int k = 0; k < problem->dimension; k++) {
    PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 1, &time, &builder->end_time, 2,
                            problem->axes[k].bounds, builder->bounds[k]));
    PetscCall(MfpGridCreateCompactRule(pool, graph, problem->axes[k].reset, JUMP_NODE_COUNT,
                                       &builder->reset_rules[k]));
  }
  for (int k = 0; k < problem->model->transition_count + problem->model->jump_count; k++) {
    const int jump = k - problem->model->transition_count;
    MfpExpr rate = jump < 0 ? problem->transitions[k].rate : problem->jumps[jump].rate;
    if (jump < 0) {
      const MfpExpr state = problem->model->states.variables[problem->transitions[k].state];
      rate =
          MfpIf(graph, MfpBinary(graph, MFP_EQUAL, state, MfpConstant(graph, problem->transitions[k].from)),
                rate, MFP_ZERO);
    }
    transition->violation =
        MfpBinary(graph, MFP_MAX, transition->violation, MfpScale(graph, -duration, rate));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpGridBranch MfpGridGetRestingBranch(const MfpGridProblem *problem)
{
  MfpGraph *graph = problem->graph;
  MfpGridBranch branch = {.weight = MfpModelGetAlive(problem->model)};

  for (int k = 0; k < problem->dimension; k++) branch.states[k] = problem->axes[k].variable;
  for (const MfpGridDiscreteState *state = problem->discrete_states;
       state < problem->discrete_states + problem->discrete_count; state++) {
    const MfpExpr term = MfpScale(graph, state->stride, MfpVariable(graph, MFP_STATE, state->state));
    if (state->state == problem->model->alive_state) branch.mode = term;
    else if (state->state != problem->exit_flag_state)
      branch.level_offset = MfpAdd(graph, branch.level_offset, term);
  }
  branch.mode = MfpAdd(graph, branch.mode, branch.level_offset);
  return branch;
}

PetscErrorCode MfpGridAddBranch(MfpGridBranchBuilder *builder, MfpGridBranch branch)
{
  MfpGridTransition *transition = builder->transition;

  PetscFunctionBegin;
  if (branch.weight == MFP_ZERO) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(transition->branch_count < MAX_BRANCH_COUNT, builder->problem->model->comm,
           "the noise, jumps, transitions and boundaries of one step have more than %d outcomes on the grid",
           MAX_BRANCH_COUNT);
  PetscCall(MfpGrowArray(builder->pool, transition->branch_count + 1, &transition->branches));
  transition->branches[transition->branch_count++] = branch;
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpExpr MfpGridBuildDistance(const MfpGridBranchBuilder *builder, int axis, int side, MfpExpr state)
{
  const MfpExpr bound = builder->bounds[axis][side];
  return MfpSubtract(builder->problem->graph, side ? bound : state, side ? state : bound);
}

MfpExpr MfpGridBuildStateAtDistance(const MfpGridBranchBuilder *builder, int axis, int side, MfpExpr distance)
{
  return MfpBinary(builder->problem->graph, side ? MFP_SUBTRACT : MFP_ADD, builder->bounds[axis][side],
                   distance);
}

/// Sets `result` to `formula` at one node of a rule.
static PetscErrorCode SubstituteNode(MfpPool pool, MfpGraph *graph, const MfpGridRule *rule, int64_t node,
                                     MfpExpr formula, MfpExpr *result)
{
  MfpExpr *values;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, rule->variable_count, &values));
  for (int k = 0; k < rule->variable_count; k++)
    values[k] = MfpConstant(graph, rule->nodes[k * rule->node_count + node]);
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, rule->variable_count, rule->variables, values, 1,
                          &formula, result));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Evaluates `formula` at the end of the step, at the states of `branch`.
static PetscErrorCode MoveToEnd(const MfpGridBranchBuilder *builder, const MfpGridBranch *branch,
                                MfpExpr *formula)
{
  const MfpGridProblem *problem = builder->problem;
  MfpExpr from[MFP_GRID_MAX_DIMENSION + 1] = {MfpVariable(problem->graph, MFP_TIME, 0)},
                                        to[MFP_GRID_MAX_DIMENSION + 1] = {builder->end_time};

  for (int k = 0; k < problem->dimension; k++) {
    from[k + 1] = problem->axes[k].variable;
    to[k + 1] = branch->states[k];
  }
  return MfpSubstitute(problem->graph, MFP_POPULATION_COUPLED, problem->dimension + 1, from, to, 1, formula,
                       formula);
}

PetscErrorCode MfpGridAddExit(MfpGridBranchBuilder *builder, MfpGridBranch branch, int axis, int side,
                              MfpExpr fraction)
{
  const MfpGridProblem *problem = builder->problem;
  MfpGraph *graph = problem->graph;
  const bool is_absorbed = problem->axes[axis].boundaries[side] == MFP_BOUNDARY_ABSORB;
  const MfpGridRule *rule = &builder->reset_rules[axis];
  const MfpExpr weight = MfpMultiply(graph, branch.weight, fraction);

  PetscFunctionBegin;
  builder->transition->exit_rate = MfpAdd(graph, builder->transition->exit_rate, weight);
  branch.has_exited = true;
  branch.weight = weight;
  if (is_absorbed) branch.mode = branch.level_offset;
  if (problem->exit_flag_state >= 0)
    branch.mode = MfpAdd(graph, branch.mode,
                         MfpConstant(graph, problem->discrete_states[problem->discrete_count - 1].stride));
  if (problem->dimension == 2 && !problem->axes[!axis].is_periodic)
    branch.states[!axis] =
        MfpClip(graph, branch.states[!axis], builder->bounds[!axis][0], builder->bounds[!axis][1]);
  branch.states[axis] = builder->bounds[axis][side];
  MfpExpr outcome = is_absorbed ? problem->exit_cost : problem->axes[axis].reset;
  MfpGridBranch location = is_absorbed ? branch : MfpGridGetRestingBranch(problem);
  location.states[axis] = branch.states[axis];
  PetscCall(MoveToEnd(builder, &location, &outcome));
  if (is_absorbed) {
    builder->transition->cost =
        MfpAdd(graph, builder->transition->cost,
               MfpMultiply(graph, weight, MfpScale(graph, problem->discount_factor, outcome)));
    PetscFunctionReturn(MfpGridAddBranch(builder, branch));
  }
  for (int64_t node = 0; node < rule->node_count; node++) {
    branch.weight = MfpScale(graph, rule->weights[node], weight);
    PetscCall(SubstituteNode(builder->pool, graph, rule, node, outcome, &branch.states[axis]));
    PetscCall(MfpGridAddBranch(builder, branch));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridAddBoundedBranch(MfpGridBranchBuilder *builder, MfpGridBranch branch,
                                       const double *spacings)
{
  const MfpGridProblem *problem = builder->problem;
  MfpGraph *graph = problem->graph;

  PetscFunctionBegin;
  for (int k = 0; k < problem->dimension; k++) {
    const MfpGridAxis *axis = &problem->axes[k];
    if (branch.states[k] == axis->variable || axis->is_periodic) continue;
    for (int side = 0; side < 2; side++) {
      if (!axis->is_bounded[side]) continue;
      const MfpExpr distance = MfpGridBuildDistance(builder, k, side, branch.states[k]);
      if (!MfpGridIsExit(axis, side)) {
        const MfpExpr inside = axis->boundaries[side] == MFP_BOUNDARY_CLIP
                                   ? MfpBinary(graph, MFP_MAX, distance, MFP_ZERO)
                                   : MfpUnary(graph, MFP_ABS, distance);
        branch.states[k] = MfpGridBuildStateAtDistance(builder, k, side, inside);
        continue;
      }
      const MfpExpr is_outside = MfpBinary(graph, MFP_LESS_EQUAL, distance, MFP_ZERO);
      MfpExpr fraction = is_outside;
      if (spacings) {
        const MfpExpr cells =
            MfpScale(graph, 1 / spacings[k], MfpGridBuildDistance(builder, k, side, axis->variable));
        fraction = MfpDivide(graph, is_outside, MfpBinary(graph, MFP_MAX, cells, MfpConstant(graph, 0.01)));
      }
      PetscCall(MfpGridAddExit(builder, branch, k, side, fraction));
      branch.weight = MfpIf(graph, is_outside, MFP_ZERO, branch.weight);
    }
  }
  PetscCall(MfpGridAddBranch(builder, branch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridDiscretiseJump(MfpGridBranchBuilder *builder, const MfpJump *jump, int *count,
                                     MfpExpr **sizes, const double **weights)
{
  MfpGraph *graph = builder->problem->graph;
  MfpGridRule rule;

  PetscFunctionBegin;
  PetscCall(MfpGridCreateCompactRule(builder->pool, graph, jump->size, JUMP_NODE_COUNT, &rule));
  *count = (int)rule.node_count;
  *weights = rule.weights;
  PetscCall(MfpAllocate(builder->pool, rule.node_count, sizes));
  for (int node = 0; node < *count; node++)
    PetscCall(SubstituteNode(builder->pool, graph, &rule, node, jump->size, &(*sizes)[node]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpGridSelectLevelChange(const MfpGridProblem *problem, const MfpGridDiscreteState *state, int index,
                              MfpExpr *rate, MfpExpr *mode_change)
{
  MfpGraph *graph = problem->graph;
  const MfpTransition *transitions = problem->transitions;
  bool exists = false;

  *rate = *mode_change = MFP_ZERO;
  for (int k = 0; k < problem->model->transition_count; k++) {
    int earlier_count = 0;
    for (int j = 0; j < k; j++)
      earlier_count += transitions[j].state == state->state && transitions[j].from == transitions[k].from;
    if (transitions[k].state != state->state || earlier_count != index) continue;
    const MfpExpr applies = MfpBinary(graph, MFP_EQUAL, MfpVariable(graph, MFP_STATE, state->state),
                                      MfpConstant(graph, transitions[k].from));
    *rate = MfpIf(graph, applies, transitions[k].rate, *rate);
    *mode_change =
        MfpIf(graph, applies, MfpConstant(graph, (transitions[k].to - transitions[k].from) * state->stride),
              *mode_change);
    exists = true;
  }
  return exists;
}

static PetscErrorCode ConstrainAxis(MfpGridBranchBuilder *builder, const MfpGridAxis *axis,
                                    const MfpExpr drift_bounds[2])
{
  const MfpGridProblem *problem = builder->problem;
  MfpGraph *graph = problem->graph;
  const MfpExpr *controls = problem->model->controls.variables;
  MfpExpr slopes[MFP_GRID_MAX_CONTROL_COUNT], intercept, roots[2];
  int control = -1, control_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &axis->drift, nullptr, problem->control_count,
                             controls, slopes));
  for (int k = 0; k < problem->control_count; k++)
    if (slopes[k] != MFP_ZERO) control = k, control_count++;
  if (control_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(control_count == 1 && !MfpDepends(graph, slopes[control], MFP_ON(MFP_CONTROL)), graph->comm,
           "with boundary.%s = constrain, the grid needs a drift that is affine in a single control",
           axis->name);
  MfpCheck(!problem->is_social || !MfpDepends(graph, axis->drift, MFP_ON(MFP_EXTRA)), graph->comm,
           "with boundary.%s = constrain, the grid needs control.equilibrium = nash or a drift without "
           "population terms",
           axis->name);
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 1, &controls[control], &(MfpExpr){MFP_ZERO}, 1,
                          &axis->drift, &intercept));
  MfpExpr *bounds = builder->transition->control_bounds[control];
  const MfpExpr previous[2] = {bounds[0], bounds[1]}, slope = slopes[control];
  for (int side = 0; side < 2; side++)
    roots[side] = MfpDivide(graph, MfpSubtract(graph, drift_bounds[side], intercept), slope);
  for (int side = 0; side < 2; side++) {
    const MfpExpr implied = MfpBinary(graph, side ? MFP_MAX : MFP_MIN, roots[0], roots[1]);
    bounds[side] = MfpIf(graph, slope, MfpClip(graph, implied, previous[0], previous[1]), previous[side]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridConstrainControls(MfpGridBranchBuilder *builder, const MfpExpr drift_bounds[][2])
{
  const MfpGridProblem *problem = builder->problem;

  PetscFunctionBegin;
  for (int k = 0; k < problem->dimension; k++) {
    const MfpGridAxis *axis = &problem->axes[k];
    MfpExpr bounds[2];
    if (axis->boundaries[0] != MFP_BOUNDARY_CONSTRAIN && axis->boundaries[1] != MFP_BOUNDARY_CONSTRAIN)
      continue;
    for (int side = 0; side < 2; side++)
      bounds[side] = axis->is_bounded[side] && axis->boundaries[side] == MFP_BOUNDARY_CONSTRAIN
                         ? drift_bounds[k][side]
                         : MfpConstant(problem->graph, side ? INFINITY : -INFINITY);
    PetscCall(ConstrainAxis(builder, axis, bounds));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridMergeBranches(MfpGraph *graph, MfpGridTransition *transition)
{
  MfpGridBranch *branches = transition->branches;
  int distinct_count = 0;

  for (int k = 0; k < transition->branch_count; k++) {
    int j = 0;
    while (j < distinct_count &&
           (branches[j].mode != branches[k].mode || branches[j].states[0] != branches[k].states[0] ||
            branches[j].states[1] != branches[k].states[1]))
      j++;
    if (j < distinct_count) branches[j].weight = MfpAdd(graph, branches[j].weight, branches[k].weight);
    else branches[distinct_count++] = branches[k];
  }
  transition->branch_count = distinct_count;
}

#include "tasks/control/evaluate/path_checks.h"

#include "model/transform.h"

enum { MAX_PARTICLE_COUNT = 4096, MAX_SINGULARITY_COUNT = 64 };

/// Allocates and computes means [steps + 1][count].
static PetscErrorCode ObserveMeans(MfpPool pool, MfpControl control, MfpStrategy strategy, int count,
                                   const MfpExpr formulas[], double **means)
{
  MfpScorePlan plan = MfpScoreGetCheckPlan(control, strategy);

  PetscFunctionBegin;
  plan.particle_count =
      PetscMin(plan.particle_count, PetscMax(MAX_PARTICLE_COUNT, 2 * (int64_t)plan.model->strata.cell_count));
  PetscCall(MfpAllocate(pool, (plan.model->settings.step_count + 1) * count, means));
  PetscCall(MfpScoreObserveMeans(control, &plan, count, formulas, *means));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sums column `index` of means [steps + 1][count] over the steps.
static double SumOverSteps(MfpModel model, int count, const double *means, int index)
{
  double sum = 0;

  for (int64_t step = 0; step < model->settings.step_count; step++) sum += means[step * count + index];
  return sum;
}

PetscErrorCode MfpStrategyEstimateCostScale(MfpControl control, MfpStrategy strategy, double *scale,
                                            double *cost)
{
  MfpModel model;

  PetscFunctionBegin;
  PetscCall(MfpModelExpandDiscount(control->run->pool, control->model, &model));
  MfpGraph *graph = model->graph;
  const MfpExpr step_cost = MfpMultiply(graph, MfpVariable(graph, MFP_TIME, 1), model->running_cost);
  const MfpExpr formulas[] = {step_cost, MfpUnary(graph, MFP_ABS, step_cost), model->terminal_cost,
                              MfpUnary(graph, MFP_ABS, model->terminal_cost)};
  double *means;
  PetscCall(ObserveMeans(control->run->pool, control, strategy, 4, formulas, &means));
  const double *terminal = means + 4 * model->settings.step_count + 2;
  *cost = SumOverSteps(model, 4, means, 0) + terminal[0];
  *scale = fmax(fabs(*cost), 0.1 * (SumOverSteps(model, 4, means, 1) + terminal[1]));
  if (!isnormal(*scale)) *scale = 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds the distance by which a step with this drift, and without noise, passes the state's lower bound
/// (`side` 0) or upper bound (`side` 1).
static MfpExpr BuildOvershoot(MfpModel model, int state, int side, MfpExpr drift)
{
  MfpGraph *graph = model->graph;
  const MfpExpr next = MfpAdd(graph, model->states.variables[state],
                              MfpMultiply(graph, MfpVariable(graph, MFP_TIME, 1), drift));

  return MfpBinary(graph, MFP_MAX, MFP_ZERO,
                   side ? MfpSubtract(graph, next, model->states.upper[state])
                        : MfpSubtract(graph, model->states.lower[state], next));
}

/// Builds a first-order estimate of the running cost that a step saves through the clip: the overshoot beyond
/// that of the zero control, times the cheapest marginal cost f_a / b_a at which a control could remove it.
static PetscErrorCode BuildClippingGain(MfpPool pool, MfpModel model, int state, MfpExpr *gain)
{
  const MfpVariableSet *controls = &model->controls;
  MfpGraph *graph = model->graph;
  MfpExpr *zero_controls, *cost_gradient, *drift_gradient, zero_control_drift;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, controls->count, &zero_controls));
  PetscCall(MfpAllocate(pool, controls->count, &cost_gradient));
  PetscCall(MfpAllocate(pool, controls->count, &drift_gradient));
  for (int c = 0; c < controls->count; c++)
    zero_controls[c] = MfpClip(graph, MFP_ZERO, controls->lower[c], controls->upper[c]);
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_FROZEN, controls->count, controls->variables, zero_controls,
                          1, &model->drift[state], &zero_control_drift));
  PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &model->running_cost, nullptr, controls->count,
                             controls->variables, cost_gradient));
  PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &model->drift[state], nullptr, controls->count,
                             controls->variables, drift_gradient));
  *gain = MFP_ZERO;
  for (int side = 0; side < 2; side++) {
    const MfpExpr infinity = MfpConstant(graph, INFINITY);
    MfpExpr price = infinity;
    for (int c = 0; c < controls->count; c++) {
      const MfpExpr ratio = MfpMultiply(graph, MfpConstant(graph, side ? -1 : 1),
                                        MfpDivide(graph, cost_gradient[c], drift_gradient[c]));
      price = MfpBinary(graph, MFP_MIN, price, MfpApply(graph, MFP_IF, drift_gradient[c], ratio, infinity));
    }
    const MfpExpr overshoot = MfpSubtract(graph, BuildOvershoot(model, state, side, model->drift[state]),
                                          BuildOvershoot(model, state, side, zero_control_drift));
    *gain =
        MfpAdd(graph, *gain,
               MfpApply(graph, MFP_IF, MfpBinary(graph, MFP_LESS, MFP_ZERO, overshoot),
                        MfpMultiply(graph, overshoot, MfpBinary(graph, MFP_MAX, price, MFP_ZERO)), MFP_ZERO));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsClippedByDefault(MfpModel model, int state)
{
  const MfpNode *nodes = model->graph->nodes;

  for (int k = 0; k < model->boundary_count; k++)
    if (model->boundaries[k].state == state) return false;
  return nodes[model->states.lower[state]].value != -INFINITY ||
         nodes[model->states.upper[state]].value != INFINITY;
}

PetscErrorCode MfpStrategyCheckClipping(MfpControl control, MfpStrategy strategy)
{
  MfpModel model = control->model;
  MfpPool pool = control->run->pool;
  const int state_count = model->states.count;
  bool has_gain = false;
  MfpExpr *gains;
  double *means, scale, cost;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, state_count, &gains));
  for (int s = 0; s < state_count; s++) {
    if (IsClippedByDefault(model, s) && MfpDepends(model->graph, model->drift[s], MFP_ON(MFP_CONTROL)))
      PetscCall(BuildClippingGain(pool, model, s, &gains[s]));
    has_gain |= gains[s] != MFP_ZERO;
  }
  if (!has_gain) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(ObserveMeans(pool, control, strategy, state_count, gains, &means));
  PetscCall(MfpStrategyEstimateCostScale(control, strategy, &scale, &cost));
  for (int s = 0; s < state_count; s++) {
    const double gain = SumOverSteps(model, state_count, means, s);
    const char *name = model->states.names[s];
    MfpCheck(!(gain > control->settings.tolerance * scale), control->run->comm,
             "the control saves about %.2g of cost by driving %s past bounds.%s, where clipping restores it "
             "for free. "
             "Set boundary.%s = constrain if the control must keep %s within its bounds, or boundary.%s = "
             "clip if this is intended",
             gain, name, name, name, name, name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the operand that must not cross zero, or MFP_ZERO if the node has none.
static MfpExpr GetSingularOperand(const MfpGraph *graph, MfpExpr f)
{
  const MfpNode *node = &graph->nodes[f];
  const MfpExpr operand = node->arg[node->op == MFP_DIVIDE];
  const bool is_singular = node->op == MFP_DIVIDE || node->op == MFP_LOG || node->op == MFP_SQRT ||
                           node->op == MFP_INVERSE_ROOT || node->op == MFP_POWER;

  return is_singular && MfpDepends(graph, operand, MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL)) &&
                 !MfpDepends(graph, f, MFP_ON_OTHER | MFP_ON_DRAWS)
             ? operand
             : MFP_ZERO;
}

PetscErrorCode MfpStrategyFindSingularity(MfpControl control, MfpStrategy strategy, const char **description)
{
  MfpModel model = control->model;
  MfpGraph *graph = model->graph;
  MfpPool pool = control->run->pool;
  MfpExpr *roots, nodes[MAX_SINGULARITY_COUNT], signs[2 * MAX_SINGULARITY_COUNT];
  int root_count, count = 0;
  double *means;
  MfpWalk walk;

  PetscFunctionBegin;
  *description = nullptr;
  PetscCall(MfpModelListFormulas(pool, model, MFP_FORMULAS_DYNAMICS, &root_count, &roots));
  PetscCall(MfpGraphWalk(pool, graph, root_count, roots, nullptr, nullptr, &walk));
  for (int k = 0; k < walk.count && count < MAX_SINGULARITY_COUNT; k++) {
    const MfpExpr operand = GetSingularOperand(graph, walk.order[k]);
    if (operand == MFP_ZERO) continue;
    signs[2 * count] = MfpBinary(graph, MFP_LESS, operand, MFP_ZERO);
    signs[2 * count + 1] = MfpBinary(graph, MFP_LESS, MFP_ZERO, operand);
    nodes[count++] = walk.order[k];
  }
  if (count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(ObserveMeans(pool, control, strategy, 2 * count, signs, &means));
  for (int k = 0; k < count; k++) {
    double fractions[2] = {0};
    const char *formula, *operand;
    for (int64_t step = 0; step <= model->settings.step_count; step++)
      for (int side = 0; side < 2; side++)
        fractions[side] = fmax(fractions[side], means[2 * (step * count + k) + side]);
    if (fractions[0] == 0 || fractions[1] == 0) continue;
    PetscCall(MfpModelFormatExpression(model, nodes[k], &formula));
    PetscCall(MfpModelFormatExpression(model, GetSingularOperand(graph, nodes[k]), &operand));
    PetscFunctionReturn(MfpFormatString(
        pool, description,
        "%s is singular at %s = 0, and a time step can cross that value: %s is negative on up to "
        "%.2g%% of the paths. "
        "Set bounds on the controls or the states that exclude it, or increase model.steps",
        formula, operand, operand, 100 * fractions[0]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpStrategyCheckSingularities(MfpControl control, MfpStrategy strategy)
{
  const char *description;

  PetscFunctionBegin;
  PetscCall(MfpStrategyFindSingularity(control, strategy, &description));
  MfpCheck(!description, control->run->comm, "%s", description);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpStrategyAddsSingularity(MfpControl control, MfpStrategy strategy, MfpStrategy alternative,
                                          bool *is_singular)
{
  const char *added, *existing = nullptr;

  PetscFunctionBegin;
  PetscCall(MfpStrategyFindSingularity(control, alternative, &added));
  if (added) PetscCall(MfpStrategyFindSingularity(control, strategy, &existing));
  *is_singular = added && !existing;
  PetscFunctionReturn(PETSC_SUCCESS);
}

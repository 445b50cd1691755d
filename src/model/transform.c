#include "model/transform.h"

#include "formula/calculus.h"

/// Replaces *array, of `count` elements, by a copy with `extra_count` more elements that are zero.
#define CloneArray(pool, count, extra_count, array) \
  CloneBytes(pool, count, extra_count, sizeof **(array), array)

static PetscErrorCode CloneBytes(MfpPool pool, int count, int extra_count, size_t size, void *array)
{
  const void *source;
  char *copy;

  PetscFunctionBegin;
  memcpy(&source, array, sizeof source);
  if (!source) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocateBytes(pool, count + extra_count, size, &copy));
  memcpy(copy, source, count * size);
  memcpy(array, &copy, sizeof copy);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Copies the model and its arrays of formulas, with capacity for `extra_count` more states.
static PetscErrorCode CloneModel(MfpPool pool, MfpModel model, int extra_count, struct MfpModel_ **result)
{
  const int state_count = model->states.count, control_count = model->controls.count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, result));
  struct MfpModel_ *copy = *result;
  *copy = *model;
  MfpExpr **const per_state[] = {&copy->states.variables, &copy->states.lower, &copy->states.upper,
                                 &copy->initial,          &copy->drift,        &copy->noise_increments};
  MfpExpr **const per_control[] = {&copy->controls.lower, &copy->controls.upper, &copy->policy};
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(per_state); k++)
    PetscCall(CloneArray(pool, state_count, extra_count, per_state[k]));
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(per_control); k++)
    PetscCall(CloneArray(pool, control_count, 0, per_control[k]));
  PetscCall(CloneArray(pool, copy->diffusion_count, 0, &copy->diffusions));
  PetscCall(CloneArray(pool, copy->transition_count, 0, &copy->transitions));
  PetscCall(CloneArray(pool, copy->jump_count, 0, &copy->jumps));
  PetscCall(CloneArray(pool, copy->boundary_count, 0, &copy->boundaries));
  PetscCall(CloneArray(pool, copy->aggregate_count, 0, &copy->aggregates));
  PetscCall(CloneArray(pool, copy->observable_count, 0, &copy->observables));
  PetscCall(CloneArray(pool, copy->finite_state_count, 0, &copy->finite_states));
  for (MfpFiniteState *finite = copy->finite_states; finite < copy->finite_states + copy->finite_state_count;
       finite++)
    PetscCall(CloneArray(pool, finite->levels.count, 0, &finite->probabilities));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Gathers a model's formulas into `formulas`, or scatters them from there; without `formulas` it only
/// counts.
typedef struct {
  MfpExpr *formulas;
  bool scatters;
  int count;
} FormulaCursor;

static void VisitArray(FormulaCursor *cursor, int count, MfpExpr array[])
{
  for (int k = 0; k < count && array; k++, cursor->count++) {
    if (cursor->scatters) array[k] = cursor->formulas[cursor->count];
    else if (cursor->formulas) cursor->formulas[cursor->count] = array[k];
  }
}

static void VisitDynamics(FormulaCursor *cursor, struct MfpModel_ *model)
{
  VisitArray(cursor, model->states.count, model->drift);
  VisitArray(cursor, model->states.count, model->noise_increments);
  VisitArray(cursor, 1, &model->running_cost);
  VisitArray(cursor, 1, &model->terminal_cost);
  VisitArray(cursor, 1, &model->exit_cost);
  for (int k = 0; k < model->diffusion_count; k++) VisitArray(cursor, 1, &model->diffusions[k].value);
  for (int k = 0; k < model->transition_count; k++) VisitArray(cursor, 1, &model->transitions[k].rate);
  for (int k = 0; k < model->jump_count; k++) VisitArray(cursor, 1, &model->jumps[k].rate);
  for (int k = 0; k < model->jump_count; k++) VisitArray(cursor, 1, &model->jumps[k].size);
  for (int k = 0; k < model->boundary_count; k++) VisitArray(cursor, 1, &model->boundaries[k].reset);
}

static void VisitFormulas(FormulaCursor *cursor, struct MfpModel_ *model, unsigned groups)
{
  cursor->count = 0;
  if (groups & MFP_FORMULAS_DYNAMICS) VisitDynamics(cursor, model);
  if (groups & MFP_FORMULAS_INITIAL) {
    VisitArray(cursor, model->states.count, model->initial);
    for (int k = 0; k < model->finite_state_count; k++)
      VisitArray(cursor, model->finite_states[k].levels.count, model->finite_states[k].probabilities);
  }
  if (!(groups & MFP_FORMULAS_OTHER)) return;
  VisitArray(cursor, model->states.count, model->states.lower);
  VisitArray(cursor, model->states.count, model->states.upper);
  VisitArray(cursor, model->controls.count, model->controls.lower);
  VisitArray(cursor, model->controls.count, model->controls.upper);
  VisitArray(cursor, model->controls.count, model->policy);
  VisitArray(cursor, model->observable_count, model->observables);
  for (int k = 0; k < model->aggregate_count; k++) {
    VisitArray(cursor, model->aggregates[k].dimension, model->aggregates[k].arguments);
    VisitArray(cursor, 1, &model->aggregates[k].variable);
    VisitArray(cursor, 1, &model->aggregates[k].condition);
  }
}

PetscErrorCode MfpModelListFormulas(MfpPool pool, MfpModel model, unsigned groups, int *count,
                                    MfpExpr **formulas)
{
  struct MfpModel_ view = *model;
  FormulaCursor cursor = {};

  PetscFunctionBegin;
  VisitFormulas(&cursor, &view, groups);
  PetscCall(MfpAllocate(pool, cursor.count, &cursor.formulas));
  VisitFormulas(&cursor, &view, groups);
  *count = cursor.count;
  *formulas = cursor.formulas;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelTransformFormulas(MfpPool pool, MfpModel model, unsigned groups,
                                         MfpFormulaTransform transform, void *context, MfpModel *result)
{
  FormulaCursor cursor = {.scatters = true};
  struct MfpModel_ *copy;

  PetscFunctionBegin;
  PetscCall(MfpModelListFormulas(pool, model, groups, &cursor.count, &cursor.formulas));
  PetscCall(transform(context, cursor.count, cursor.formulas));
  PetscCall(CloneModel(pool, model, 0, &copy));
  VisitFormulas(&cursor, copy, groups);
  *result = copy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
  MfpGraph *graph;
  int count;
  const MfpExpr *from, *to;
} Substitution;

static PetscErrorCode ApplySubstitution(void *context, int count, MfpExpr formulas[])
{
  const Substitution *substitution = context;
  return MfpSubstitute(substitution->graph, MFP_POPULATION_COUPLED, substitution->count, substitution->from,
                       substitution->to, count, formulas, formulas);
}

PetscErrorCode MfpModelSubstitute(MfpPool pool, MfpModel model, int count, const MfpExpr from[],
                                  const MfpExpr to[], MfpModel *result)
{
  Substitution substitution = {.graph = model->graph, .count = count, .from = from, .to = to};
  return MfpModelTransformFormulas(pool, model, MFP_FORMULAS_ALL, ApplySubstitution, &substitution, result);
}

static void SetStepCount(MfpModelSettings *settings, int64_t step_count)
{
  settings->horizon = settings->step_size * (double)step_count;
  settings->step_count = step_count;
}

PetscErrorCode MfpModelSetHorizon(MfpPool pool, MfpModel model, int64_t step_count, MfpModel *result)
{
  struct MfpModel_ *copy;

  PetscFunctionBegin;
  PetscCall(CloneModel(pool, model, 0, &copy));
  SetStepCount(&copy->settings, step_count);
  *result = copy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelDivideSteps(MfpPool pool, MfpModel model, int64_t substep_count, MfpModel *result)
{
  struct MfpModel_ *copy;

  PetscFunctionBegin;
  PetscCall(CloneModel(pool, model, 0, &copy));
  copy->settings.step_count *= substep_count;
  copy->settings.step_size /= (double)substep_count;
  *result = copy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelExpandDiscount(MfpPool pool, MfpModel model, MfpModel *result)
{
  MfpGraph *graph = model->graph;
  const MfpExpr t = MfpVariable(graph, MFP_TIME, 0);
  const MfpExpr factor = MfpUnary(graph, MFP_EXP, MfpScale(graph, -model->settings.discount, t));
  struct MfpModel_ *copy;

  PetscFunctionBegin;
  PetscCall(CloneModel(pool, model, 0, &copy));
  copy->running_cost = MfpMultiply(graph, factor, model->running_cost);
  copy->terminal_cost = MfpMultiply(graph, factor, model->terminal_cost);
  copy->exit_cost = MfpMultiply(graph, factor, model->exit_cost);
  copy->settings.discount = 0;
  *result = copy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

enum { MAX_PROJECTION_COUNT = 4 };

/// Takes Newton steps of least norm on the excess of x + h drift, which is one step if that is affine in a
/// single control.
static PetscErrorCode ConstrainState(MfpPool scratch, MfpModel model, MfpBoundary boundary,
                                     MfpExpr controls[])
{
  MfpGraph *g = model->graph;
  const MfpVariableSet *set = &model->controls;
  const MfpExpr t = MfpVariable(g, MFP_TIME, 0), h = MfpVariable(g, MFP_TIME, 1), end_time = MfpAdd(g, t, h);
  const MfpExpr next =
      MfpAdd(g, model->states.variables[boundary.state], MfpMultiply(g, h, model->drift[boundary.state]));
  MfpExpr bounds[] = {model->states.lower[boundary.state], model->states.upper[boundary.state]};
  MfpExpr *symbolic, *values; // [controls + 1] the gradient of `next`, then the correction that it needs.
  int active_count = 0;
  bool is_affine = true;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(scratch, set->count + 1, &symbolic));
  PetscCall(MfpAllocate(scratch, set->count + 1, &values));
  PetscCall(MfpSubstitute(g, MFP_POPULATION_FROZEN, 1, &t, &end_time, 2, bounds, bounds));
  for (int side = 0; side < 2; side++)
    if (boundary.kinds[side] != MFP_BOUNDARY_CONSTRAIN)
      bounds[side] = MfpConstant(g, side ? INFINITY : -INFINITY);
  symbolic[set->count] = MfpSubtract(g, MfpClip(g, next, bounds[0], bounds[1]), next);
  PetscCall(
      MfpDifferentiate(g, MFP_POPULATION_FROZEN, 1, &next, nullptr, set->count, set->variables, symbolic));
  for (int k = 0; k < set->count; k++) {
    active_count += symbolic[k] != MFP_ZERO;
    is_affine &= !MfpDepends(g, symbolic[k], MFP_ON(MFP_CONTROL));
  }
  for (int iteration = 0;
       iteration < (is_affine && active_count == 1 ? 1 : MAX_PROJECTION_COUNT) && active_count; iteration++) {
    MfpExpr norm = MFP_ZERO;
    PetscCall(MfpSubstitute(g, MFP_POPULATION_COUPLED, set->count, set->variables, controls, set->count + 1,
                            symbolic, values));
    for (int k = 0; k < set->count; k++) {
      // A control that is at its bound in the required direction cannot contribute.
      const MfpExpr is_blocked =
          MfpIf(g, MfpBinary(g, MFP_LESS, MfpMultiply(g, values[k], values[set->count]), MFP_ZERO),
                MfpBinary(g, MFP_LESS_EQUAL, controls[k], set->lower[k]),
                MfpBinary(g, MFP_LESS_EQUAL, set->upper[k], controls[k]));
      if (active_count > 1) values[k] = MfpIf(g, is_blocked, MFP_ZERO, values[k]);
      norm = MfpAdd(g, norm, MfpSquare(g, values[k]));
    }
    const MfpExpr multiplier = MfpIf(g, norm, MfpDivide(g, values[set->count], norm), MFP_ZERO);
    for (int k = 0; k < set->count; k++)
      if (values[k] != MFP_ZERO)
        controls[k] = MfpClip(g, MfpAdd(g, controls[k], MfpMultiply(g, multiplier, values[k])), set->lower[k],
                              set->upper[k]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelConstrainControls(MfpModel model, MfpExpr controls[])
{
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(model->pool, &scratch));
  for (const MfpBoundary *boundary = model->boundaries; boundary < model->boundaries + model->boundary_count;
       boundary++)
    if (boundary->kinds[0] == MFP_BOUNDARY_CONSTRAIN || boundary->kinds[1] == MFP_BOUNDARY_CONSTRAIN)
      PetscCall(ConstrainState(scratch, model, *boundary, controls));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpExpr MfpModelWrapState(MfpModel model, int state, MfpExpr f)
{
  MfpGraph *g = model->graph;

  if (MfpModelGetBoundary(model, state).kinds[0] != MFP_BOUNDARY_PERIODIC) return f;
  const MfpExpr lower = model->states.lower[state],
                period = MfpSubtract(g, model->states.upper[state], lower);
  const MfpExpr turn_count = MfpUnary(g, MFP_FLOOR, MfpDivide(g, MfpSubtract(g, f, lower), period));
  return MfpSubtract(g, f, MfpMultiply(g, period, turn_count));
}

PetscErrorCode MfpModelAverageOverTime(MfpPool pool, MfpModel model, int64_t burn_in_step_count,
                                       MfpModel *result)
{
  MfpGraph *graph = model->graph;
  const double step_size = model->settings.step_size, start = step_size * (double)burn_in_step_count;
  const MfpExpr is_averaged =
      MfpBinary(graph, MFP_LESS, MfpConstant(graph, start - step_size / 4), MfpVariable(graph, MFP_TIME, 0));
  struct MfpModel_ *copy;

  PetscFunctionBegin;
  PetscCall(CloneModel(pool, model, 0, &copy));
  SetStepCount(&copy->settings, 2 * burn_in_step_count);
  copy->settings.discount = 0;
  copy->averaging_start = start;
  copy->running_cost = MfpIf(graph, is_averaged, MfpScale(graph, 1 / start, model->running_cost), MFP_ZERO);
  copy->exit_cost = MfpIf(graph, is_averaged, MfpScale(graph, 1 / start, model->exit_cost), MFP_ZERO);
  *result = copy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelAppendStates(MfpPool pool, MfpModel model, int count, const char *const names[],
                                    struct MfpModel_ **result)
{
  MfpGraph *graph = model->graph;
  const int first = model->states.count, end = first + count;

  PetscFunctionBegin;
  PetscCall(CloneModel(pool, model, count, result));
  struct MfpModel_ *copy = *result;
  PetscCall(CloneArray(pool, first, count, &copy->states.names));
  PetscCall(CloneArray(pool, first + 1, count, &copy->brownian_increments));
  copy->states.count = end;
  for (int k = first; k < end; k++) {
    copy->states.names[k] = names ? names[k - first] : "";
    copy->states.variables[k] = MfpVariable(graph, MFP_STATE, k);
    copy->states.lower[k] = MfpConstant(graph, -INFINITY);
    copy->states.upper[k] = MfpConstant(graph, INFINITY);
    copy->brownian_increments[k] = MFP_ZERO;
  }
  copy->brownian_increments[end] = model->brownian_increments[first];
  for (int k = 0; k < copy->diffusion_count; k++)
    if (copy->diffusions[k].source == first) copy->diffusions[k].source = end;
  PetscFunctionReturn(PETSC_SUCCESS);
}

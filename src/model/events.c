/// Reads the discrete events of a model: transitions of finite states, jumps, and what happens at bounds.
#include "model/equations.h"

#include "formula/calculus.h"

/// The rounding error allowed in a sum of probabilities.
constexpr double PROBABILITY_TOLERANCE = 1e-6;

/// Sets the probabilities of a finite state from `level`, a formula of its initial level.
static PetscErrorCode SetInitialLevel(MfpModel model, const MfpEntry *entry, const MfpFiniteState *finite,
                                      MfpExpr level)
{
  MfpGraph *graph = model->graph;

  PetscFunctionBegin;
  if (MfpDepends(graph, level, MFP_ON(MFP_NORMAL) | MFP_ON(MFP_UNIFORM)))
    MfpModelRaiseEntryError(model, entry,
                            "%.80s: give the probabilities of the levels as a vector, without random draws",
                            entry->name);
  for (int k = 0; k < finite->levels.count; k++)
    finite->probabilities[k] = MfpBinary(graph, MFP_EQUAL, level, MfpConstant(graph, k));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadFiniteInitial(struct MfpModel_ *model, const MfpEntry *entry, int state)
{
  MfpGraph *graph = model->graph;
  const MfpFiniteState *finite = MfpModelFindFiniteState(model, state);
  const MfpName *level = MfpScopeFindLevel(model->scope, state, entry->value, (int)strlen(entry->value));
  const MfpExpr tolerance = MfpConstant(graph, PROBABILITY_TOLERANCE);
  MfpExpr sum = MFP_ZERO, min_probability = MFP_ZERO, initial = MFP_ZERO;
  MfpValue value = level ? level->value : (MfpValue){};

  PetscFunctionBegin;
  if (!level)
    PetscCall(MfpScopeParse(model->scope, entry, MFP_ON_TIME_AND_LABEL | MFP_ON_DRAWS | MFP_ON_POPULATION, 0,
                            1, &value));
  const bool is_level = value.width == 1;
  if (!is_level && value.width != finite->levels.count)
    MfpModelRaiseEntryError(model, entry, "%.80s has %d probabilities, expected %d", entry->name, value.width,
                            finite->levels.count);
  if (is_level) PetscCall(SetInitialLevel(model, entry, finite, value.items[0]));
  else PetscCall(PetscArraycpy(finite->probabilities, value.items, value.width));
  const MfpExpr sample = MfpVariable(graph, MFP_UNIFORM, model->scope->sample_count++);
  for (int k = 0; k < finite->levels.count; k++) {
    if (k) initial = MfpAdd(graph, initial, MfpBinary(graph, MFP_LESS, sum, sample));
    sum = MfpAdd(graph, sum, finite->probabilities[k]);
    min_probability = MfpBinary(graph, MFP_MIN, min_probability, finite->probabilities[k]);
  }
  const MfpExpr error =
      MfpSubtract(graph, MfpUnary(graph, MFP_ABS, MfpSubtract(graph, sum, MFP_ONE)), min_probability);
  const MfpExpr is_valid = MfpBinary(graph, MFP_LESS, error, tolerance);
  if (is_valid == MFP_ZERO)
    MfpModelRaiseEntryError(
        model, entry, "%.80s must be a level, or nonnegative probabilities that sum to 1; their sum is %.9g",
        entry->name, graph->nodes[sum].value);
  model->initial[state] =
      MfpIf(graph, is_valid, is_level ? value.items[0] : initial, MfpConstant(graph, NAN));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadRates(MfpModel model, const MfpEntry *entry, int width, MfpExpr **rates)
{
  PetscFunctionBegin;
  PetscCall(MfpModelAllocateFormulas(model, width, MFP_UNSET_FORMULA, rates));
  PetscCall(MfpModelReadFormulas(model, entry, MFP_ON_CONTROLLED, width, *rates));
  for (int k = 0; k < width; k++)
    if (model->graph->nodes[(*rates)[k]].value < 0)
      MfpModelRaiseEntryError(model, entry, "%.80s is %g, expected at least 0", entry->name,
                              model->graph->nodes[(*rates)[k]].value);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadTransition(struct MfpModel_ *model, const MfpEntry *entry, int state,
                                     const char *cursor)
{
  int levels[2] = {};
  MfpExpr *rate;

  PetscFunctionBegin;
  for (int k = 0; k < 2; k++) {
    const int length = *cursor == '.' ? (int)strcspn(++cursor, ".") : 0;
    const MfpName *level = MfpScopeFindLevel(model->scope, state, cursor, length);
    cursor += length;
    if (level) levels[k] = (int)model->graph->nodes[level->value.items[0]].value;
    if (!level || (k && (*cursor || levels[0] == levels[1])))
      MfpModelRaiseEntryError(model, entry,
                              "%.80s: expected rate.%s.FROM.TO, with two different levels of %s", entry->name,
                              model->states.names[state], model->states.names[state]);
  }
  PetscCall(ReadRates(model, entry, 1, &rate));
  PetscCall(MfpGrowArray(model->pool, model->transition_count + 1, &model->transitions));
  model->transitions[model->transition_count++] =
      (MfpTransition){.state = state, .from = levels[0], .to = levels[1], .rate = *rate};
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpJump *FindJump(MfpModel model, int state)
{
  for (int k = 0; k < model->jump_count; k++)
    if (model->jumps[k].state == state) return &model->jumps[k];
  return nullptr;
}

PetscErrorCode MfpModelReadRate(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  const char *end = cursor;
  MfpEquationTarget target = {};
  MfpExpr *rates;

  PetscFunctionBegin;
  PetscCall(MfpModelReadTarget(model, entry, MFP_ON(MFP_STATE), &end, &target));
  if (MfpModelFindFiniteState(model, target.first))
    PetscFunctionReturn(ReadTransition(model, entry, target.first, end));
  PetscCall(MfpModelReadFinalTarget(model, entry, MFP_ON(MFP_STATE), cursor, &target));
  PetscCall(ReadRates(model, entry, target.width, &rates));
  PetscCall(MfpGrowArray(model->pool, model->jump_count + target.width, &model->jumps));
  for (int k = 0; k < target.width; k++) {
    if (FindJump(model, target.first + k))
      MfpModelRaiseEntryError(model, entry, "%.80s is already set by another line", entry->name);
    model->jumps[model->jump_count++] =
        (MfpJump){.state = target.first + k, .rate = rates[k], .size = MFP_UNSET_FORMULA};
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpExpr *FindJumpSize(MfpModel model, int state)
{
  MfpJump *jump = FindJump(model, state);
  return jump ? &jump->size : nullptr;
}

static MfpExpr *FindReset(MfpModel model, int state)
{
  for (MfpBoundary *boundary = model->boundaries; boundary < model->boundaries + model->boundary_count;
       boundary++)
    if (boundary->state == state &&
        (boundary->kinds[0] == MFP_BOUNDARY_RESET || boundary->kinds[1] == MFP_BOUNDARY_RESET))
      return &boundary->reset;
  return nullptr;
}

/// Reads the outcome of an event into the field that `find` returns for each state. `requirement` is the line
/// that creates it.
static PetscErrorCode ReadOutcome(MfpModel model, const MfpEntry *entry, const char *cursor,
                                  MfpExpr *(*find)(MfpModel model, int state), const char *requirement)
{
  MfpEquationTarget target = {};
  MfpExpr *formulas;

  PetscFunctionBegin;
  PetscCall(MfpModelReadFinalTarget(model, entry, MFP_ON(MFP_STATE), cursor, &target));
  PetscCall(MfpAllocate(model->pool, target.width, &formulas));
  for (int k = 0; k < target.width; k++) {
    const MfpExpr *field = find(model, target.first + k);
    if (!field)
      MfpModelRaiseEntryError(model, entry, "%.80s needs %s for the same state", entry->name, requirement);
    formulas[k] = *field;
  }
  PetscCall(MfpModelReadFormulas(model, entry, MFP_ON_CONTROLLED | MFP_ON_DRAWS, target.width, formulas));
  for (int k = 0; k < target.width; k++) *find(model, target.first + k) = formulas[k];
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadJump(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  return ReadOutcome(model, entry, cursor, FindJumpSize, "rate.x");
}

PetscErrorCode MfpModelReadReset(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  return ReadOutcome(model, entry, cursor, FindReset, "boundary.x = reset");
}

/// Parses one kind, and advances `cursor` past it and the spaces around it.
static bool ParseBoundaryKind(const char **cursor, MfpBoundaryKind *kind)
{
  static const char *const names[] = {
      [MFP_BOUNDARY_CLIP] = "clip",         [MFP_BOUNDARY_REFLECT] = "reflect",
      [MFP_BOUNDARY_PERIODIC] = "periodic", [MFP_BOUNDARY_ABSORB] = "absorb",
      [MFP_BOUNDARY_RESET] = "reset",       [MFP_BOUNDARY_CONSTRAIN] = "constrain"};
  const char *word = *cursor + strspn(*cursor, " ");
  const size_t length = MfpGetNameLength(word);

  *cursor = word + length + strspn(word + length, " ");
  for (*kind = 0; *kind < PETSC_STATIC_ARRAY_LENGTH(names); ++*kind)
    if (strlen(names[*kind]) == length && strncasecmp(word, names[*kind], length) == 0) return true;
  return false;
}

PetscErrorCode MfpModelReadBoundary(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  const char *text = entry->value;
  MfpEquationTarget target = {};
  MfpBoundary boundary = {};

  PetscFunctionBegin;
  PetscCall(MfpModelReadFinalTarget(model, entry, MFP_ON(MFP_STATE), cursor, &target));
  bool is_valid = ParseBoundaryKind(&text, &boundary.kinds[0]);
  boundary.kinds[1] = boundary.kinds[0];
  if (is_valid && *text == ',') text++, is_valid = ParseBoundaryKind(&text, &boundary.kinds[1]);
  if (!is_valid || *text ||
      (boundary.kinds[0] == MFP_BOUNDARY_PERIODIC) != (boundary.kinds[1] == MFP_BOUNDARY_PERIODIC))
    MfpModelRaiseEntryError(
        model, entry,
        "%.80s is '%.80s', expected periodic, or one of clip, reflect, absorb, reset and constrain for both "
        "bounds or for each",
        entry->name, entry->value);
  if (boundary.kinds[0] == MFP_BOUNDARY_RESET || boundary.kinds[1] == MFP_BOUNDARY_RESET)
    boundary.reset = MFP_UNSET_FORMULA;
  PetscCall(MfpGrowArray(model->pool, model->boundary_count + target.width, &model->boundaries));
  for (int k = 0; k < model->boundary_count; k++)
    if (model->boundaries[k].state >= target.first &&
        model->boundaries[k].state < target.first + target.width)
      MfpModelRaiseEntryError(model, entry, "%.80s is already set by another line", entry->name);
  for (boundary.state = target.first; boundary.state < target.first + target.width; boundary.state++)
    model->boundaries[model->boundary_count++] = boundary;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A bound of a state may depend on the population, but not on the particle's own states.
static PetscErrorCode CheckStateBound(MfpModel model, const MfpEntry *entry, MfpValue bound)
{
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(model->pool, model->graph, bound.width, bound.items, MfpIsPopulationOperand, nullptr,
                         &walk));
  for (int k = 0; k < walk.count; k++) {
    const MfpNode *node = &model->graph->nodes[walk.order[k]];
    if (node->op == MFP_VARIABLE && (node->depends & MFP_ON(MFP_STATE)) && (node->depends & MFP_VARIES))
      MfpModelRaiseEntryError(model, entry,
                              "%.80s involves a state outside mean(), which a bound of a state cannot",
                              entry->name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadBounds(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  MfpValue bounds[2];
  MfpEquationTarget target = {0};

  PetscFunctionBegin;
  PetscCall(MfpModelReadFinalTarget(model, entry, MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL), cursor, &target));
  MfpVariableSet *set = target.role == MFP_STATE ? &model->states : &model->controls;
  const unsigned allowed =
      target.role == MFP_STATE ? MFP_ON_PARTICLE : MFP_ON_TIME_AND_LABEL | MFP_ON(MFP_STATE);
  const char *closing = strchr(entry->value, ']');
  if (*entry->value == '[' && closing && !closing[1])
    MfpModelRaiseEntryError(model, entry, "%.80s: write the bounds as lo, hi, without brackets", entry->name);
  PetscCall(MfpScopeParse(model->scope, entry, allowed, target.width, 2, bounds));
  for (int side = 0; side < 2 && target.role == MFP_STATE; side++)
    PetscCall(CheckStateBound(model, entry, bounds[side]));
  for (int k = 0; k < target.width; k++) {
    const MfpNode *lower = &model->graph->nodes[bounds[0].items[k]],
                  *upper = &model->graph->nodes[bounds[1].items[k]];
    if (lower->op == MFP_CONSTANT && upper->op == MFP_CONSTANT && lower->value > upper->value)
      MfpModelRaiseEntryError(model, entry, "%.80s: the lower bound %.9g is above the upper bound %.9g",
                              entry->name, lower->value, upper->value);
    set->lower[target.first + k] = bounds[0].items[k];
    set->upper[target.first + k] = bounds[1].items[k];
    set->is_bounded |= lower->value != -INFINITY || upper->value != INFINITY;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelCheckEvents(struct MfpModel_ *model)
{
  const MfpGraph *graph = model->graph;

  PetscFunctionBegin;
  for (const MfpJump *jump = model->jumps; jump < model->jumps + model->jump_count; jump++)
    MfpCheck(jump->size != MFP_UNSET_FORMULA, model->comm, "[equations] has rate.%s but lacks jump.%s",
             model->states.names[jump->state], model->states.names[jump->state]);
  for (int k = 0; k < model->boundary_count; k++) {
    const MfpBoundary boundary = model->boundaries[k];
    const char *name = model->states.names[boundary.state];
    const MfpExpr lower = model->states.lower[boundary.state], upper = model->states.upper[boundary.state];
    MfpCheck(boundary.reset != MFP_UNSET_FORMULA, model->comm,
             "[equations] has boundary.%s = reset but lacks reset.%s", name, name);
    MfpCheck(!MfpIsInfinite(graph, lower) || !MfpIsInfinite(graph, upper), model->comm,
             "[equations] has boundary.%s but no finite bound in bounds.%s", name, name);
    MfpCheck(boundary.kinds[0] != MFP_BOUNDARY_PERIODIC ||
                 (!MfpIsInfinite(graph, lower) && !MfpIsInfinite(graph, upper) && lower != upper &&
                  !MfpDepends(graph, lower, ~0U) && !MfpDepends(graph, upper, ~0U)),
             model->comm, "boundary.%s = periodic needs two different finite constants in bounds.%s", name,
             name);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reads the lines of [equations] and [observables].
#include "model/equations.h"

#include "model/transform.h"

static PetscErrorCode ReadPerVariable(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor,
                                      MfpRole role, unsigned allowed, MfpExpr formulas[])
{
  MfpEquationTarget target = {0};

  PetscFunctionBegin;
  PetscCall(MfpModelReadFinalTarget(model, entry, MFP_ON(role), cursor, &target));
  PetscCall(MfpModelReadFormulas(model, entry, allowed, target.width, formulas + target.first));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadInitial(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  const char *end = cursor;
  MfpEquationTarget target = {};

  PetscFunctionBegin;
  PetscCall(MfpModelReadTarget(model, entry, MFP_ON(MFP_STATE), &end, &target));
  if (!*end && MfpModelFindFiniteState(model, target.first))
    PetscFunctionReturn(MfpModelReadFiniteInitial(model, entry, target.first));
  PetscCall(ReadPerVariable(model, entry, cursor, MFP_STATE,
                            MFP_ON_TIME_AND_LABEL | MFP_ON_DRAWS | MFP_ON_POPULATION, model->initial));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadDrift(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  return ReadPerVariable(model, entry, cursor, MFP_STATE, MFP_ON_CONTROLLED, model->drift);
}

static PetscErrorCode ReadPolicy(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  return ReadPerVariable(model, entry, cursor, MFP_CONTROL, MFP_ON_PARTICLE, model->policy);
}

static PetscErrorCode ReadRunningCost(struct MfpModel_ *model, const MfpEntry *entry,
                                      [[maybe_unused]] const char *cursor)
{
  return MfpModelReadFormulas(model, entry, MFP_ON_CONTROLLED, 1, &model->running_cost);
}

static PetscErrorCode ReadTerminalCost(struct MfpModel_ *model, const MfpEntry *entry,
                                       [[maybe_unused]] const char *cursor)
{
  return MfpModelReadFormulas(model, entry, MFP_ON_PARTICLE, 1, &model->terminal_cost);
}

static PetscErrorCode ReadExitCost(struct MfpModel_ *model, const MfpEntry *entry,
                                   [[maybe_unused]] const char *cursor)
{
  return MfpModelReadFormulas(model, entry, MFP_ON_PARTICLE, 1, &model->exit_cost);
}

/// Reads diffusion.x, diffusion.x.y or diffusion.x.common. Vectors are matched by component, and a scalar is
/// broadcast.
static PetscErrorCode ReadDiffusion(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor)
{
  MfpEquationTarget state = {0}, source = {MFP_STATE, model->states.count, 1};
  MfpExpr *values;

  PetscFunctionBegin;
  PetscCall(MfpModelReadTarget(model, entry, MFP_ON(MFP_STATE), &cursor, &state));
  if (MfpModelFindFiniteState(model, state.first))
    MfpModelRaiseEntryError(model, entry, "%.80s: a finite state has rates, and no diffusion", entry->name);
  if (!*cursor) source = state;
  else if (strcasecmp(cursor, ".common") != 0)
    PetscCall(MfpModelReadFinalTarget(model, entry, MFP_ON(MFP_STATE), cursor, &source));
  if (state.width > 1 && source.width > 1 && state.width != source.width)
    MfpModelRaiseEntryError(model, entry, "%.80s: vectors of %d and %d components cannot be paired",
                            entry->name, state.width, source.width);
  const int width = PetscMax(state.width, source.width);
  PetscCall(MfpModelAllocateFormulas(model, width, MFP_UNSET_FORMULA, &values));
  PetscCall(MfpModelReadFormulas(model, entry, MFP_ON_CONTROLLED, width, values));
  PetscCall(MfpGrowArray(model->pool, model->diffusion_count + width, &model->diffusions));
  for (int k = 0; k < width; k++)
    model->diffusions[model->diffusion_count++] = (MfpDiffusionCoefficient){
        state.first + (state.width > 1) * k, source.first + (source.width > 1) * k, values[k]};
  PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
  const char *prefix;
  MfpEquationReader *read;
  bool is_complete_key; ///< The prefix is the complete key, and cannot name an abbreviation.
} EquationKind;

/// Kinds are read in this order, so that the random samples of an initial law do not depend on other lines.
/// Boundaries come first, because they determine the states.
static const EquationKind equations[] = {{"boundary", MfpModelReadBoundary},
                                         {"initial", ReadInitial},
                                         {"drift", ReadDrift},
                                         {"diffusion", ReadDiffusion},
                                         {"running_cost", ReadRunningCost, true},
                                         {"terminal_cost", ReadTerminalCost, true},
                                         {"bounds", MfpModelReadBounds},
                                         {"policy", ReadPolicy},
                                         {"exit_cost", ReadExitCost, true},
                                         {"reset", MfpModelReadReset},
                                         {"rate", MfpModelReadRate},
                                         {"jump", MfpModelReadJump},
                                         {}};

/// Returns the equation kind of `key`, or nullptr for an abbreviation, which exit_cost is unless a boundary
/// absorbs.
static const EquationKind *FindEquationKind(MfpModel model, const char *key)
{
  const size_t length = strcspn(key, ".");
  for (const EquationKind *equation = equations; equation->prefix; equation++)
    if (strlen(equation->prefix) == length && strncasecmp(key, equation->prefix, length) == 0 &&
        equation->is_complete_key == !key[length] &&
        (equation->read != ReadExitCost || model->alive_state >= 0))
      return equation;
  return nullptr;
}

static PetscErrorCode ReadEquationsOfKind(struct MfpModel_ *model, const EquationKind *kind)
{
  const MfpEntry *entries;
  int count;

  PetscFunctionBegin;
  PetscCall(MfpDeckGetFormulas(model->deck, &mfp_equations_section, &count, &entries));
  for (const MfpEntry *entry = entries; entry < entries + count; entry++)
    if (*entry->value && FindEquationKind(model, entry->name) == kind)
      PetscCall(kind->read(model, entry, entry->name + strlen(kind->prefix)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Empty definitions are ignored, so that the command line can remove a definition.
static PetscErrorCode DefineNames(MfpModel model, const MfpSection *section)
{
  const MfpEntry *entries;
  int count;

  PetscFunctionBegin;
  PetscCall(MfpDeckGetFormulas(model->deck, section, &count, &entries));
  for (const MfpEntry *entry = entries; entry < entries + count; entry++) {
    const bool is_equation = section == &mfp_equations_section;
    if (is_equation && FindEquationKind(model, entry->name)) continue;
    if (is_equation && strchr(entry->name, '.'))
      MfpModelRaiseEntryError(model, entry,
                              "unknown key '%.80s'; before the dot comes initial, drift, diffusion, rate, "
                              "jump, bounds, boundary, reset or policy",
                              entry->name);
    if (*entry->value) PetscCall(MfpScopeDefine(model->scope, entry, is_equation ? ~0U : MFP_ON_GRAPHON));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int CompareDiffusions(const void *left, const void *right)
{
  const MfpDiffusionCoefficient *a = left, *b = right;
  return a->state != b->state ? a->state - b->state : a->source - b->source;
}

static PetscErrorCode BuildNoiseIncrements(struct MfpModel_ *model)
{
  MfpGraph *graph = model->graph;
  const int state_count = model->states.count, declared_count = model->diffusion_count;
  const MfpExpr sqrt_step_size = MfpUnary(graph, MFP_SQRT, MfpVariable(graph, MFP_TIME, 1));

  PetscFunctionBegin;
  PetscCall(MfpAllocate(model->pool, state_count, &model->noise_increments));
  PetscCall(MfpAllocate(model->pool, state_count + 1, &model->brownian_increments));
  for (int k = 0; k < state_count; k++)
    model->brownian_increments[k] = MfpMultiply(graph, sqrt_step_size, MfpVariable(graph, MFP_NORMAL, k));
  model->brownian_increments[state_count] =
      MfpMultiply(graph, sqrt_step_size, MfpVariable(graph, MFP_COMMON_NORMAL, 0));
  if (declared_count) qsort(model->diffusions, declared_count, sizeof *model->diffusions, CompareDiffusions);
  for (int k = 1; k < declared_count; k++)
    MfpCheck(CompareDiffusions(&model->diffusions[k - 1], &model->diffusions[k]), model->comm,
             "two lines of [equations] give the same diffusion of %s",
             model->states.names[model->diffusions[k].state]);
  model->diffusion_count = 0;
  for (int k = 0; k < declared_count; k++) {
    const MfpDiffusionCoefficient diffusion = model->diffusions[k];
    if (diffusion.value == MFP_ZERO) continue;
    model->diffusions[model->diffusion_count++] = diffusion;
    model->has_common_noise |= diffusion.source == state_count;
    model->noise_increments[diffusion.state] =
        MfpAdd(graph, model->noise_increments[diffusion.state],
               MfpMultiply(graph, diffusion.value, model->brownian_increments[diffusion.source]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Rejects missing equations and sets the optional ones to their defaults.
static PetscErrorCode CompleteEquations(struct MfpModel_ *model)
{
  int policy_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpModelCheckEvents(model));
  for (int k = 0; k < model->finite_state_count; k++) model->drift[model->finite_states[k].state] = MFP_ZERO;
  for (int k = 0; k < model->jump_count; k++)
    if (model->drift[model->jumps[k].state] == MFP_UNSET_FORMULA)
      model->drift[model->jumps[k].state] = MFP_ZERO;
  if (model->alive_state >= 0)
    model->initial[model->alive_state] = MFP_ONE, model->drift[model->alive_state] = MFP_ZERO;
  for (int k = 0; k < model->states.count; k++)
    if (model->initial[k] == MFP_UNSET_FORMULA || model->drift[k] == MFP_UNSET_FORMULA)
      PetscCall(MfpDeckRaiseError(
          model->deck, "model.states", "[equations] lacks %s.%s; every state needs initial and drift",
          model->initial[k] == MFP_UNSET_FORMULA ? "initial" : "drift", model->states.names[k]));
  for (int k = 0; k < model->controls.count; k++) policy_count += model->policy[k] != MFP_UNSET_FORMULA;
  for (int k = 0; k < model->controls.count && policy_count; k++)
    if (model->policy[k] == MFP_UNSET_FORMULA)
      PetscCall(MfpDeckRaiseError(model->deck, "model.controls",
                                  "[equations] has a policy for some controls, but lacks policy.%s",
                                  model->controls.names[k]));
  if (!policy_count) model->policy = nullptr;
  if (model->running_cost == MFP_UNSET_FORMULA) model->running_cost = MFP_ZERO;
  if (model->terminal_cost == MFP_UNSET_FORMULA) model->terminal_cost = MFP_ZERO;
  if (model->exit_cost == MFP_UNSET_FORMULA) model->exit_cost = MFP_ZERO;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckStationary(MfpModel model)
{
  MfpExpr *formulas;
  int count;

  PetscFunctionBegin;
  if (model->terminal_cost != MFP_ZERO)
    PetscCall(MfpDeckRaiseError(model->deck, "model.horizon",
                                "with model.horizon = inf there is no terminal_cost"));
  PetscCall(MfpModelListFormulas(model->pool, model, MFP_FORMULAS_DYNAMICS | MFP_FORMULAS_OTHER, &count,
                                 &formulas));
  const MfpExpr t = MfpVariable(model->graph, MFP_TIME, 0);
  MfpWalk walk;
  PetscCall(MfpGraphWalk(model->pool, model->graph, count, formulas, nullptr, nullptr, &walk));
  if (walk.position[t] >= 0)
    PetscCall(MfpDeckRaiseError(
        model->deck, "model.horizon",
        "with model.horizon = inf no formula may depend on t; discount costs with model.discount"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A vector formula yields one observable for each component.
static PetscErrorCode ReadObservables(struct MfpModel_ *model)
{
  const MfpEntry *entries;
  MfpValue value;
  int count;

  PetscFunctionBegin;
  PetscCall(MfpDeckGetFormulas(model->deck, &mfp_observables_section, &count, &entries));
  for (const MfpEntry *entry = entries; entry < entries + count; entry++) {
    if (!*entry->value) continue;
    if (entry->name[MfpGetNameLength(entry->name)] || strcmp(entry->name, "time") == 0)
      MfpModelRaiseEntryError(model, entry,
                              "'%.80s' cannot name an observable: use letters, digits and _, and not 'time'",
                              entry->name);
    PetscCall(MfpScopeParse(model->scope, entry, MFP_ON_CONTROLLED, 0, 1, &value));
    PetscCall(MfpGrowArray(model->pool, model->observable_count + value.width, &model->observables));
    PetscCall(MfpGrowArray(model->pool, model->observable_count + value.width, &model->observable_names));
    for (int k = 0; k < value.width; k++) {
      const char **name = &model->observable_names[model->observable_count];
      *name = entry->name;
      if (value.width > 1) PetscCall(MfpFormatString(model->pool, name, "%s[%d]", entry->name, k));
      model->observables[model->observable_count++] = value.items[k];
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadEquations(struct MfpModel_ *model, bool has_dynamics)
{
  PetscFunctionBegin;
  if (has_dynamics) PetscCall(ReadEquationsOfKind(model, equations));
  if (MfpModelHasBoundary(model, MFP_BOUNDARY_ABSORB)) PetscCall(MfpModelDeclareAlive(model));
  PetscCall(DefineNames(model, &mfp_graphons_section));
  PetscCall(DefineNames(model, &mfp_equations_section));
  if (!has_dynamics) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpScopeDefineDefault(model->scope, "dt", MfpConstant(model->graph, model->settings.step_size)));
  PetscCall(MfpScopeDefineDefault(model->scope, "alive", MfpModelGetAlive(model)));
  PetscCall(MfpModelAllocateFormulas(model, model->states.count, MFP_UNSET_FORMULA, &model->initial));
  PetscCall(MfpModelAllocateFormulas(model, model->states.count, MFP_UNSET_FORMULA, &model->drift));
  PetscCall(MfpModelAllocateFormulas(model, model->controls.count, MFP_UNSET_FORMULA, &model->policy));
  model->running_cost = model->terminal_cost = model->exit_cost = MFP_UNSET_FORMULA;
  for (const EquationKind *kind = equations + 1; kind->prefix; kind++)
    PetscCall(ReadEquationsOfKind(model, kind));
  PetscCall(CompleteEquations(model));
  PetscCall(BuildNoiseIncrements(model));
  PetscCall(ReadObservables(model));
  if (MfpModelIsStationary(model)) PetscCall(CheckStationary(model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Declares the states and controls, and resolves the keys that refer to them.
#include "model/equations.h"

/// Declares the variable in `item`, such as "x" or "x[100]".
static PetscErrorCode DeclareVariable(struct MfpModel_ *model, const MfpEntry *entry, const char *item,
                                      MfpRole role, MfpVariableSet *set)
{
  const int length = (int)strcspn(item, "[ "), first = set->count;
  const char *name, *rest = item + length + strspn(item + length, " ");
  char *end = "]";
  const long width = *rest == '[' ? strtol(rest + 1, &end, 10) : !*rest;

  PetscFunctionBegin;
  if (width < 1 || width > MFP_MAX_WIDTH - first || strcmp(end + strspn(end, " "), "]") != 0)
    MfpModelRaiseEntryError(
        model, entry,
        "'%.80s' is not a valid declaration: write names separated by commas, such as x, y[3], "
        "with at most %d "
        "components in all",
        item, MFP_MAX_WIDTH);
  PetscCall(MfpFormatString(model->pool, &name, "%.*s", length, item));
  if (strcasecmp(name, "common") == 0)
    MfpModelRaiseEntryError(model, entry, "the name 'common' is reserved for the common noise");
  PetscCall(MfpScopeDeclare(model->scope, entry, name, role, first, (int)width));
  set->count += (int)width;
  PetscCall(MfpGrowArray(model->pool, set->count, &set->names));
  for (int k = 0; k < width; k++) {
    if (*rest) PetscCall(MfpFormatString(model->pool, &set->names[first + k], "%s[%d]", name, k));
    else set->names[first + k] = name;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelAllocateFormulas(MfpModel model, int count, MfpExpr value, MfpExpr **formulas)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(model->pool, count, formulas));
  for (int k = 0; k < count; k++) (*formulas)[k] = value;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Declares "s{S, I}", which the deck has split at its commas. Advances `index` to the last of those items.
static PetscErrorCode DeclareFiniteState(struct MfpModel_ *model, const MfpEntry *entry, MfpList items,
                                         int *index)
{
  MfpFiniteState finite = {.state = model->states.count};
  const char *name, *text = strchr(items.items[*index], '{') + 1;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(model->pool, &name, "%.*s", (int)(text - 1 - items.items[*index]),
                            items.items[*index]));
  if (strchr(name, '['))
    MfpModelRaiseEntryError(model, entry, "the finite state '%.80s' cannot be a vector", name);
  PetscCall(DeclareVariable(model, entry, name, MFP_STATE, &model->states));
  for (;; text = items.items[++*index]) {
    text += strspn(text, " ");
    const int length = (int)strcspn(text, " }");
    const char *rest = text + length + strspn(text + length, " ");
    if (*rest ? strcmp(rest, "}") != 0 || finite.levels.count == 0 : *index + 1 == items.count)
      MfpModelRaiseEntryError(
          model, entry, "the finite state '%.80s' needs two or more levels in braces, as in s{S, I}", name);
    PetscCall(MfpGrowArray(model->pool, finite.levels.count + 1, &finite.levels.items));
    const char **level = &finite.levels.items[finite.levels.count];
    PetscCall(MfpFormatString(model->pool, level, "%.*s", length, text));
    PetscCall(MfpScopeDeclareLevel(model->scope, entry, finite.state, *level, finite.levels.count++));
    if (*rest) break;
  }
  PetscCall(MfpAllocate(model->pool, finite.levels.count, &finite.probabilities));
  PetscCall(MfpGrowArray(model->pool, model->finite_state_count + 1, &model->finite_states));
  model->finite_states[model->finite_state_count++] = finite;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Creates the variables and the default bounds of a set whose names are declared.
static PetscErrorCode CreateVariables(MfpModel model, MfpRole role, MfpVariableSet *set)
{
  PetscFunctionBegin;
  PetscCall(MfpModelAllocateFormulas(model, set->count, MfpConstant(model->graph, -INFINITY), &set->lower));
  PetscCall(MfpModelAllocateFormulas(model, set->count, MfpConstant(model->graph, INFINITY), &set->upper));
  PetscCall(MfpAllocate(model->pool, set->count, &set->variables));
  for (int k = 0; k < set->count; k++) set->variables[k] = MfpVariable(model->graph, role, k);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DeclareSet(struct MfpModel_ *model, const char *key, MfpList items, MfpRole role,
                                 MfpVariableSet *set)
{
  const MfpEntry *entry = MfpDeckGetEntry(model->deck, key);

  PetscFunctionBegin;
  for (int k = 0; k < items.count; k++) {
    if (role == MFP_STATE && strchr(items.items[k], '{'))
      PetscCall(DeclareFiniteState(model, entry, items, &k));
    else PetscCall(DeclareVariable(model, entry, items.items[k], role, set));
  }
  PetscCall(CreateVariables(model, role, set));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelDeclareVariables(struct MfpModel_ *model)
{
  PetscFunctionBegin;
  PetscCall(DeclareSet(model, "model.states", model->settings.states, MFP_STATE, &model->states));
  PetscCall(DeclareSet(model, "model.controls", model->settings.controls, MFP_CONTROL, &model->controls));
  if (model->states.count == 0)
    PetscCall(MfpDeckRaiseError(model->deck, "model.states", "a model needs at least one state"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelDeclareAlive(struct MfpModel_ *model)
{
  MfpVariableSet *states = &model->states;

  PetscFunctionBegin;
  for (int k = 0; k < states->count; k++)
    if (strcmp(states->names[k], "alive") == 0)
      PetscCall(MfpDeckRaiseError(model->deck, "model.states",
                                  "boundary.x = absorb adds the state 'alive'; rename yours"));
  model->alive_state = states->count++;
  PetscCall(MfpGrowArray(model->pool, states->count, &states->names));
  states->names[model->alive_state] = "alive";
  PetscCall(CreateVariables(model, MFP_STATE, states));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadTarget(MfpModel model, const MfpEntry *entry, unsigned roles, const char **cursor,
                                  MfpEquationTarget *target)
{
  const char *text = *cursor + (**cursor == '.');
  const int length = MfpGetNameLength(text);
  const MfpName *name = MfpScopeFindName(model->scope, text, length);
  const MfpNode *first = name && !name->entry ? &model->graph->nodes[name->value.items[0]] : nullptr;
  char *end = (char *)text + length;

  PetscFunctionBegin;
  if (!first || !(first->depends & roles) || (first->role == MFP_STATE && first->index == model->alive_state))
    PetscFunctionReturn(MfpEntryRaiseError(
        model->comm, entry, nullptr, "%.80s: expected a dot and a name from %s, not '%.80s'", entry->name,
        roles == MFP_ON(MFP_STATE)     ? "model.states"
        : roles == MFP_ON(MFP_CONTROL) ? "model.controls"
                                       : "model.states or model.controls",
        text));
  *target = (MfpEquationTarget){first->role, first->index, name->value.width};
  if (*end == '[') {
    const long component = strtol(end + 1, &end, 10);
    if (end[-1] == '[' || *end != ']' || component < 0 || component >= target->width)
      MfpModelRaiseEntryError(model, entry, "%.80s: the component index must be an integer from 0 to %d",
                              entry->name, target->width - 1);
    *target = (MfpEquationTarget){first->role, first->index + (int)component, 1};
    end++;
  }
  *cursor = end;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadFinalTarget(MfpModel model, const MfpEntry *entry, unsigned roles,
                                       const char *cursor, MfpEquationTarget *target)
{
  PetscFunctionBegin;
  PetscCall(MfpModelReadTarget(model, entry, roles, &cursor, target));
  if (*cursor)
    MfpModelRaiseEntryError(model, entry, "%.80s: expected the key to end before '%.80s'", entry->name,
                            cursor);
  if (target->role == MFP_STATE && MfpModelFindFiniteState(model, target->first))
    MfpModelRaiseEntryError(model, entry,
                            "%.80s: the finite state %s takes only initial.%s and rate.%s.FROM.TO",
                            entry->name, model->states.names[target->first],
                            model->states.names[target->first], model->states.names[target->first]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelReadFormulas(MfpModel model, const MfpEntry *entry, unsigned allowed, int width,
                                    MfpExpr formulas[])
{
  MfpValue value;

  PetscFunctionBegin;
  PetscCall(MfpScopeParse(model->scope, entry, allowed, width, 1, &value));
  for (int k = 0; k < width; k++) {
    if (formulas[k] != MFP_UNSET_FORMULA)
      MfpModelRaiseEntryError(model, entry, "%.80s is already set by another line", entry->name);
    if (isinf(model->graph->nodes[value.items[k]].value))
      MfpModelRaiseEntryError(model, entry, "%.80s is infinite", entry->name);
    formulas[k] = value.items[k];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

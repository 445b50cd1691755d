#include "model/terms.h"

#include "formula/calculus.h"
#include "formula/switches.h"
#include "model/transform.h"

enum { ON_UNKNOWNS = MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL) };

/// Indexed by the bit of the term.
static const char *const descriptions[] = {"finite states",
                                           "jumps (rate.x and jump.x)",
                                           "a jump size (jump.x) that depends on a state or a control",
                                           "a jump rate (rate.x) that depends on a state or a control",
                                           "boundary.x = reflect",
                                           "boundary.x = periodic",
                                           "boundary.x = absorb",
                                           "boundary.x = reset",
                                           "boundary.x = constrain",
                                           "bounds.x that depend on the population",
                                           "density()",
                                           "exit_rate()",
                                           "root()",
                                           "model.discount",
                                           "model.horizon = inf",
                                           "a formula that differs at the two bounds of a periodic state"};
static_assert(MFP_TERMS_ALL + 1 == 1U << PETSC_STATIC_ARRAY_LENGTH(descriptions));

unsigned MfpModelGetTerms(MfpModel model)
{
  static const unsigned boundary_terms[] = {[MFP_BOUNDARY_REFLECT] = MFP_TERM_REFLECT,
                                            [MFP_BOUNDARY_PERIODIC] = MFP_TERM_PERIODIC,
                                            [MFP_BOUNDARY_ABSORB] = MFP_TERM_ABSORB,
                                            [MFP_BOUNDARY_RESET] = MFP_TERM_RESET,
                                            [MFP_BOUNDARY_CONSTRAIN] = MFP_TERM_CONSTRAIN};
  static const unsigned aggregate_terms[] = {[MFP_AGGREGATE_DENSITY] = MFP_TERM_DENSITY,
                                             [MFP_AGGREGATE_EXIT_RATE] = MFP_TERM_EXIT_RATE,
                                             [MFP_AGGREGATE_ROOT] = MFP_TERM_ROOT};
  const MfpGraph *graph = model->graph;
  unsigned terms = 0;

  if (model->finite_state_count) terms |= MFP_TERM_FINITE_STATES;
  if (model->has_wrap_discontinuity) terms |= MFP_TERM_WRAP_DISCONTINUITY;
  if (model->settings.discount != 0) terms |= MFP_TERM_DISCOUNT;
  if (MfpModelIsStationary(model)) terms |= MFP_TERM_STATIONARY;
  for (int k = 0; k < model->jump_count; k++) {
    const unsigned dependent =
        (MfpDepends(graph, model->jumps[k].rate, ON_UNKNOWNS) ? MFP_TERM_DEPENDENT_JUMP_RATES : 0) |
        (MfpDepends(graph, model->jumps[k].size, ON_UNKNOWNS) ? MFP_TERM_DEPENDENT_JUMP_SIZES : 0);
    terms |= dependent ? dependent : MFP_TERM_ADDITIVE_JUMPS;
  }
  for (int k = 0; k < model->boundary_count; k++)
    terms |= boundary_terms[model->boundaries[k].kinds[0]] | boundary_terms[model->boundaries[k].kinds[1]];
  for (int k = 0; k < model->states.count; k++)
    if (MfpDepends(graph, model->states.lower[k], MFP_ON_POPULATION) ||
        MfpDepends(graph, model->states.upper[k], MFP_ON_POPULATION))
      terms |= MFP_TERM_POPULATION_BOUNDS;
  for (int k = 0; k < model->aggregate_count; k++)
    if (MfpAggregateIsUnresolved(graph, &model->aggregates[k]))
      terms |= aggregate_terms[model->aggregates[k].kind];
  return terms;
}

PetscErrorCode MfpModelCheckTerms(MfpModel model, const char *key, int method_count,
                                  const MfpTermSupport methods[], int selected)
{
  const unsigned terms = MfpModelGetTerms(model), unsupported = terms & ~methods[selected].terms;
  const char *alternatives = "";

  PetscFunctionBegin;
  if (!unsupported) PetscFunctionReturn(PETSC_SUCCESS);
  for (int k = 0; k < method_count; k++)
    if (!(terms & ~methods[k].terms))
      PetscCall(MfpFormatString(model->pool, &alternatives, "%s%s%s", alternatives,
                                *alternatives ? " or " : "", methods[k].name));
  PetscCall(MfpDeckRaiseError(model->deck, key, "%s = %s does not support %s; %s %s", key,
                              methods[selected].name, descriptions[__builtin_ctz(unsupported)],
                              *alternatives ? "use" : "no method supports every term of",
                              *alternatives ? alternatives : "this model"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelIsRootInstantaneous(MfpModel model, int index, bool *is_instantaneous)
{
  const MfpAggregate *root = &model->aggregates[index];
  MfpExpr condition = root->condition;
  MfpWalk walk;

  PetscFunctionBegin;
  if (model->policy)
    PetscCall(MfpSubstitute(model->graph, MFP_POPULATION_COUPLED, model->controls.count,
                            model->controls.variables, model->policy, 1, &condition, &condition));
  PetscCall(MfpGraphWalk(model->pool, model->graph, 1, &condition, nullptr, nullptr, &walk));
  *is_instantaneous = walk.position[root->variable] >= 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AppendFormula(MfpPool pool, MfpExpr f, int *count, MfpExpr **formulas)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(pool, *count + 1, formulas));
  (*formulas)[(*count)++] = f;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Appends the operands of the switches in formulas [count], and in their graphons, to `operands`.
static PetscErrorCode ListSwitchOperands(MfpPool pool, MfpGraph *graph, int count, const MfpExpr formulas[],
                                         int *operand_count, MfpExpr **operands)
{
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(pool, graph, count, formulas, nullptr, nullptr, &walk));
  for (int k = 0; k < walk.count; k++) {
    const MfpNode node = graph->nodes[walk.order[k]];
    if (MfpIsSwitch(node.op))
      PetscCall(AppendFormula(pool, MfpSubtract(graph, node.arg[0], node.arg[1]), operand_count, operands));
    if (node.op == MFP_MEAN && node.graphon != MFP_ONE)
      PetscCall(ListSwitchOperands(pool, graph, 1, &node.graphon, operand_count, operands));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelIsSmoothIn(MfpModel model, MfpExpr variable, bool *is_smooth)
{
  MfpExpr *formulas, *operands = nullptr;
  int count, operand_count = 0;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(model->pool, &scratch));
  PetscCall(MfpModelListFormulas(scratch, model, MFP_FORMULAS_ALL, &count, &formulas));
  PetscCall(ListSwitchOperands(scratch, model->graph, count, formulas, &operand_count, &operands));
  for (int k = 0; k < model->jump_count; k++)
    PetscCall(AppendFormula(scratch, model->jumps[k].rate, &operand_count, &operands));
  PetscCall(MfpDifferentiateForward(model->graph, MFP_POPULATION_COUPLED, variable, operand_count, operands,
                                    operands));
  *is_smooth = true;
  for (int k = 0; k < operand_count; k++) *is_smooth &= operands[k] == MFP_ZERO;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

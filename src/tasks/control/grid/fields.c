#include "tasks/control/grid/fields.h"

#include "formula/calculus.h"

enum { MAX_FIELD_COUNT = 256, MAX_PAIR_TERM_COUNT = 64 };

/// Returns the index of the field whose variable is `f`, or -1.
static int FindField(const MfpGraph *graph, MfpExpr f)
{
  const MfpNode *node = &graph->nodes[f];
  return node->op == MFP_VARIABLE && node->role == MFP_EXTRA ? node->index - MFP_GRID_EXTRA_FIRST_FIELD : -1;
}

static PetscErrorCode AddField(MfpGridFields *fields, MfpGridField field, MfpExpr graphon, MfpExpr *variable)
{
  MfpGraph *graph = fields->model->graph;
  MfpWalk walk;

  PetscFunctionBegin;
  MfpCheck(fields->count < MAX_FIELD_COUNT, graph->comm,
           "the grid takes at most %d means, pairs and observables", MAX_FIELD_COUNT);
  if (graphon != MFP_ONE) PetscCall(MfpModelGetGraphon(fields->model, graphon, &field.graphon));
  field.uses_controls = MfpDepends(graph, field.operand, MFP_ON(MFP_CONTROL));
  field.depth = 1;
  PetscCall(MfpGraphWalk(fields->pool, graph, 1, &field.operand, nullptr, nullptr, &walk));
  for (int k = 0; k < walk.count; k++) {
    const int inner = FindField(graph, walk.order[k]);
    if (inner < 0) continue;
    field.uses_controls |= fields->items[inner].uses_controls;
    field.depth = PetscMax(field.depth, fields->items[inner].depth + 1);
  }
  PetscCall(MfpGrowArray(fields->pool, fields->count + 1, &fields->items));
  *variable = MfpGridGetFieldVariable(graph, fields->count);
  fields->items[fields->count++] = field;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridFieldsAddMean(MfpGridFields *fields, MfpExpr operand, int *index)
{
  *index = fields->count;
  return AddField(fields, (MfpGridField){.operand = operand}, MFP_ONE, &(MfpExpr){});
}

/// A term of a pair's body is the product of four factors.
typedef enum { FACTOR_TARGET, FACTOR_GRAPHON, FACTOR_KERNEL, FACTOR_SOURCE, FACTOR_COUNT } PairFactor;

/// A subexpression of a pair's body, as a sum of terms. It has none if it is not separable.
typedef struct {
  unsigned target_mask, source_mask; ///< What it depends on, of each particle.
  int term_count;
  MfpExpr terms[MAX_PAIR_TERM_COUNT][FACTOR_COUNT];
} PairExpansion;

static PairFactor ClassifyFactor(const MfpNode *node, const PairExpansion *expansion)
{
  const unsigned mask = (expansion->target_mask | expansion->source_mask) & ~(unsigned)MFP_VARIES;

  if (!(node->depends & MFP_ON_OTHER)) return FACTOR_TARGET;
  if (!(expansion->target_mask & MFP_VARIES)) return FACTOR_SOURCE;
  if (mask == MFP_ON(MFP_STATE)) return FACTOR_KERNEL;
  // A network's multiples are expanded, so that its graphon stays sparse.
  if (mask == MFP_ON(MFP_LABEL) && !(node->op == MFP_MULTIPLY && (node->depends & MFP_ON_NETWORK)))
    return FACTOR_GRAPHON;
  return FACTOR_COUNT;
}

static void ExpandOperation(MfpGraph *graph, MfpOp op, const PairExpansion *a, const PairExpansion *b,
                            PairExpansion *result)
{
  const bool is_product = op == MFP_MULTIPLY || (op == MFP_DIVIDE && b->term_count == 1);
  const int count =
      is_product ? a->term_count * b->term_count : a->term_count + (op == MFP_NEGATE ? 0 : b->term_count);

  if (!is_product && op != MFP_ADD && op != MFP_SUBTRACT && op != MFP_NEGATE) return;
  if (a->term_count == 0 || b->term_count == 0 || count > MAX_PAIR_TERM_COUNT) return;
  result->term_count = count;
  for (int k = 0; k < count; k++) {
    for (int j = 0; j < FACTOR_COUNT; j++)
      result->terms[k][j] =
          is_product ? MfpBinary(graph, op, a->terms[k / b->term_count][j], b->terms[k % b->term_count][j])
          : k < a->term_count ? a->terms[k][j]
                              : b->terms[k - a->term_count][j];
    if (op == MFP_NEGATE || (op == MFP_SUBTRACT && k >= a->term_count))
      result->terms[k][FACTOR_TARGET] = MfpUnary(graph, MFP_NEGATE, result->terms[k][FACTOR_TARGET]);
  }
}

static PetscErrorCode ExpandPairBody(MfpPool scratch, MfpGraph *graph, MfpExpr body,
                                     const PairExpansion **result)
{
  PairExpansion *expansions;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(scratch, graph, 1, &body, MfpIsPairOperand, nullptr, &walk));
  PetscCall(MfpAllocate(scratch, walk.count, &expansions));
  for (int k = 0; k < walk.count; k++) {
    const MfpNode node = graph->nodes[walk.order[k]];
    PairExpansion *expansion = &expansions[k];
    if (node.op == MFP_OTHER) expansion->source_mask = graph->nodes[node.arg[0]].depends;
    else if (!(node.depends & MFP_ON_OTHER)) expansion->target_mask = node.depends;
    else
      for (int j = 0; j < node.operand_count; j++) {
        expansion->target_mask |= expansions[walk.position[node.arg[j]]].target_mask;
        expansion->source_mask |= expansions[walk.position[node.arg[j]]].source_mask;
      }
    const PairFactor factor = ClassifyFactor(&node, expansion);
    if (factor == FACTOR_COUNT) {
      ExpandOperation(graph, node.op, &expansions[walk.position[node.arg[0]]],
                      &expansions[walk.position[node.arg[node.operand_count - 1]]], expansion);
      continue;
    }
    expansion->term_count = 1;
    for (PairFactor j = 0; j < FACTOR_COUNT; j++)
      expansion->terms[0][j] = j == factor ? walk.order[k] : MFP_ONE;
  }
  *result = &expansions[walk.count - 1];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddPairFields(MfpPool scratch, MfpGridFields *fields, MfpExpr body,
                                    MfpExpr *replacement)
{
  MfpGraph *graph = fields->model->graph;
  const PairExpansion *expansion;

  PetscFunctionBegin;
  PetscCall(ExpandPairBody(scratch, graph, body, &expansion));
  MfpCheck(expansion->term_count > 0, graph->comm,
           "the grid needs the body of a pair() to be a sum of products of a graphon, a function of both "
           "particles' "
           "states, and functions of each particle");
  *replacement = MFP_ZERO;
  for (int k = 0; k < expansion->term_count; k++) {
    const MfpExpr *term = expansion->terms[k];
    MfpGridField field = {.kind = term[FACTOR_KERNEL] == MFP_ONE ? MFP_GRID_FIELD_MEAN : MFP_GRID_FIELD_PAIR,
                          .operand = term[FACTOR_SOURCE],
                          .kernel = term[FACTOR_KERNEL]};
    MfpExpr variable;
    PetscCall(MfpSwapParticles(graph, &field.operand));
    PetscCall(AddField(fields, field, term[FACTOR_GRAPHON], &variable));
    *replacement = MfpAdd(graph, *replacement, MfpMultiply(graph, term[FACTOR_TARGET], variable));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddAggregateField(MfpGridFields *fields, const MfpAggregate *aggregate,
                                        MfpExpr *variable)
{
  const MfpModel model = fields->model;
  MfpGridField field = {.kind = MFP_GRID_FIELD_EXIT_RATE, .aggregate = aggregate};

  PetscFunctionBegin;
  if (aggregate->kind == MFP_AGGREGATE_ROOT) {
    field.kind = MFP_GRID_FIELD_ROOT;
  } else if (aggregate->kind == MFP_AGGREGATE_DENSITY) {
    field.kind = MFP_GRID_FIELD_DENSITY;
    field.operand = model->alive_state >= 0 ? model->states.variables[model->alive_state] : MFP_ONE;
    for (int k = 0; k < aggregate->dimension; k++) {
      const MfpNode *argument = &model->graph->nodes[aggregate->arguments[k]];
      MfpCheck(argument->op == MFP_VARIABLE && argument->role == MFP_STATE &&
                   argument->index != model->alive_state && !MfpModelFindFiniteState(model, argument->index),
               model->comm, "the grid needs each argument of density() to be a continuous state");
    }
  }
  PetscCall(
      AddField(fields, field, field.kind == MFP_GRID_FIELD_DENSITY ? aggregate->graphon : MFP_ONE, variable));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Replaces the innermost population term of formulas [count], and sets `found` if there is one.
static PetscErrorCode ExtractInnermost(MfpPool scratch, MfpGridFields *fields, int count, MfpExpr formulas[],
                                       bool *found)
{
  MfpGraph *graph = fields->model->graph;
  MfpExpr replacement;
  MfpWalk walk;
  int k = 0;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(scratch, graph, count, formulas, nullptr, nullptr, &walk));
  while (k < walk.count && !MfpDepends(graph, walk.order[k], MFP_ON_POPULATION | MFP_ON(MFP_AGGREGATE))) k++;
  *found = k < walk.count;
  if (!*found) PetscFunctionReturn(PETSC_SUCCESS);
  const MfpNode node = graph->nodes[walk.order[k]];
  if (node.op == MFP_MEAN)
    PetscCall(AddField(fields, (MfpGridField){.operand = node.arg[0], .transposed = node.transposed},
                       node.graphon, &replacement));
  else if (node.op == MFP_PAIR) PetscCall(AddPairFields(scratch, fields, node.arg[0], &replacement));
  else PetscCall(AddAggregateField(fields, &fields->model->aggregates[node.index], &replacement));
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 1, &walk.order[k], &replacement, count, formulas,
                          formulas));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridFieldsExtract(MfpGridFields *fields, int count, MfpExpr *const formulas[])
{
  const MfpModel model = fields->model;
  MfpPool scratch;
  MfpExpr *list; // the formulas, and then the condition of each aggregate

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(fields->pool, &scratch));
  PetscCall(MfpAllocate(scratch, count + model->aggregate_count, &list));
  for (int k = 0; k < count; k++) list[k] = *formulas[k];
  for (int k = 0; k < model->aggregate_count; k++)
    if (model->aggregates[k].kind == MFP_AGGREGATE_ROOT) list[count + k] = model->aggregates[k].condition;
  for (bool found = true; found;)
    PetscCall(ExtractInnermost(scratch, fields, count + model->aggregate_count, list, &found));
  for (int k = 0; k < count; k++) *formulas[k] = list[k];
  for (int k = 0; k < fields->count; k++) {
    if (fields->items[k].kind != MFP_GRID_FIELD_ROOT) continue;
    const MfpAggregate *root = fields->items[k].aggregate;
    MfpWalk walk;
    int condition;
    PetscCall(MfpGridFieldsAddMean(fields, list[count + (root - model->aggregates)], &condition));
    PetscCall(MfpGraphWalk(scratch, model->graph, 1, &root->condition, nullptr, nullptr, &walk));
    fields->items[k].condition = condition;
    fields->items[k].is_path = fields->items[condition].uses_controls || walk.position[root->variable] >= 0;
    PetscCall(MfpGridFieldsMarkUsage(fields, MFP_GRID_USED_CLEARING, 1,
                                     &(MfpExpr){MfpGridGetFieldVariable(model->graph, condition)}));
    fields->items[k].usage |= MFP_GRID_USED_RUNNING | MFP_GRID_USED_TERMINAL;
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridFieldsMarkUsage(MfpGridFields *fields, unsigned usage, int count,
                                      const MfpExpr formulas[])
{
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(fields->pool, fields->model->graph, count, formulas, nullptr, nullptr, &walk));
  for (int k = 0; k < walk.count; k++) {
    const int index = FindField(fields->model->graph, walk.order[k]);
    if (index < 0 || (fields->items[index].usage & usage)) continue;
    fields->items[index].usage |= usage;
    PetscCall(MfpGridFieldsMarkUsage(fields, usage, 1, &fields->items[index].operand));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

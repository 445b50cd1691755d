#include "model/calls.h"

#include "formula/calculus.h"
#include "model/data.h"

enum { ON_POPULATION_STATE = MFP_ON(MFP_AGGREGATE) | MFP_ON(MFP_STATE) | MFP_ON_POPULATION };

/// Returns the value that an override gave a root of `model`, which may be nullptr; or NAN.
static double GetFixedRoot(MfpModel model, int index)
{
  const MfpNode *node = model ? &model->graph->nodes[model->aggregates[index].variable] : nullptr;
  return node && node->op == MFP_CONSTANT ? node->value : NAN;
}

/// Registers `aggregate`, unless an equal density or exit rate exists, and returns its variable in `value`.
static PetscErrorCode AddAggregate(struct MfpModel_ *model, MfpAggregate aggregate, unsigned depends,
                                   MfpValue *value)
{
  int index = 0;

  PetscFunctionBegin;
  for (; index < model->aggregate_count; index++) {
    const MfpAggregate *other = &model->aggregates[index];
    if (aggregate.kind != MFP_AGGREGATE_ROOT && other->kind == aggregate.kind &&
        other->graphon == aggregate.graphon && other->dimension == aggregate.dimension &&
        other->arguments[0] == aggregate.arguments[0] && other->arguments[1] == aggregate.arguments[1])
      break;
  }
  if (index == model->aggregate_count) {
    const double *root_values = model->data->overrides.root_values;
    const double fixed_value = aggregate.kind != MFP_AGGREGATE_ROOT ? NAN
                               : root_values ? root_values[index]
                                             : GetFixedRoot(model->data->source, index);
    aggregate.variable = isnan(fixed_value) ? MfpAggregateVariable(model->graph, index, depends)
                                            : MfpConstant(model->graph, fixed_value);
    PetscCall(MfpGrowArray(model->pool, ++model->aggregate_count, &model->aggregates));
    model->aggregates[index] = aggregate;
  }
  PetscCall(MfpValueCreate(model->scope, 1, value));
  value->items[0] = model->aggregates[index].variable;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseDensity(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  struct MfpModel_ *model = parser->scope->context;
  MfpGraph *graph = model->graph;
  MfpAggregate density = {.kind = MFP_AGGREGATE_DENSITY, .graphon = MFP_ONE};
  const unsigned allowed = parser->allowed;
  unsigned depends = ON_POPULATION_STATE | MFP_VARIES;
  MfpExpr mean;

  PetscFunctionBegin;
  parser->allowed |= MFP_ON_OTHER | MFP_ON_NETWORK;
  PetscCall(MfpParseArguments(parser, 1, 3, call));
  parser->allowed = allowed;
  const bool has_graphon = call->count > 1 && call->arguments[0].width == 1 &&
                           !MfpDepends(graph, call->arguments[0].items[0],
                                       ~(MFP_ON(MFP_LABEL) | MFP_ON_OTHER | MFP_ON_NETWORK | MFP_VARIES));
  if (has_graphon) density.graphon = call->arguments[0].items[0], depends |= MFP_ON(MFP_LABEL);
  for (const MfpValue *argument = call->arguments + has_graphon; argument < call->arguments + call->count;
       argument++)
    for (int k = 0; k < argument->width; k++) {
      const MfpNode node = graph->nodes[argument->items[k]];
      if (density.dimension == 2)
        MfpParserRaiseError(parser, call->name, "density() takes at most 2 coordinates");
      if (!(node.depends & MFP_ON(MFP_STATE)) || !(node.depends & MFP_VARIES) ||
          (node.depends & (MFP_ON_OTHER | MFP_ON_DRAWS | MFP_ON(MFP_CONTROL))) ||
          (node.op == MFP_VARIABLE && node.role == MFP_STATE && MfpModelFindFiniteState(model, node.index)))
        MfpParserRaiseError(parser, call->name,
                            "write density(x), density(x, y) or density(G, x), where x and y are formulas of "
                            "the particle's continuous states and G is a graphon");
      density.arguments[density.dimension++] = argument->items[k];
      depends |= node.depends;
    }
  // MfpModelSetUp finds the graphons in the means of the graph.
  PetscCall(MfpBuildGraphonMean(graph, density.graphon, density.arguments[0], &mean));
  PetscCall(AddAggregate(model, density, depends, value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseExitRate(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  struct MfpModel_ *model = parser->scope->context;

  PetscFunctionBegin;
  PetscCall(MfpParseArguments(parser, 0, 0, call));
  if (!MfpModelHasBoundary(model, MFP_BOUNDARY_ABSORB) && !MfpModelHasBoundary(model, MFP_BOUNDARY_RESET))
    MfpParserRaiseError(parser, call->name, "exit_rate() needs a state with boundary.x = absorb or reset");
  PetscCall(AddAggregate(model, (MfpAggregate){.kind = MFP_AGGREGATE_EXIT_RATE}, ON_POPULATION_STATE, value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns component k of an argument, which must be a constant.
static PetscErrorCode GetConstantArgument(MfpParser *parser, const MfpParsedCall *call, int argument, int k,
                                          double *number)
{
  const MfpNode *node = &parser->scope->graph->nodes[MfpValueGetComponent(call->arguments[argument], k)];

  PetscFunctionBegin;
  if (node->op != MFP_CONSTANT)
    MfpParserRaiseError(parser, call->name, "the start and the bounds in %.*s() must be constants",
                        call->length, call->name);
  *number = node->value;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Advances to the comma that ends the current argument.
static void SkipArgument(MfpParser *parser)
{
  bool is_quoted = false;
  for (int depth = 0; *parser->cursor; parser->cursor++) {
    const char character = *parser->cursor;
    is_quoted ^= character == '"';
    if (is_quoted) continue;
    if (depth == 0 && (character == ',' || character == ')')) return;
    depth += (character == '(' || character == '[') - (character == ')' || character == ']');
  }
}

static PetscErrorCode ParseRoot(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  struct MfpModel_ *model = parser->scope->context;
  MfpAggregate root = {.kind = MFP_AGGREGATE_ROOT, .name = parser->entry->name};
  const MfpParser condition_parser = *parser;

  PetscFunctionBegin;
  SkipArgument(parser);
  if (!MfpParserAccept(parser, ",")) MfpParserRaiseError(parser, call->name, "write root(f, lo, hi)");
  call->count = 1;
  PetscCall(MfpParseArguments(parser, 3, 3, call));
  PetscCall(GetConstantArgument(parser, call, 1, 0, &root.lower));
  PetscCall(GetConstantArgument(parser, call, 2, 0, &root.upper));
  if (!(root.lower < root.upper) || !isfinite(root.upper - root.lower) ||
      call->arguments[1].width + call->arguments[2].width > 2)
    MfpParserRaiseError(parser, call->name, "root(f, lo, hi) needs finite numbers lo < hi, not %g and %g",
                        root.lower, root.upper);
  PetscCall(AddAggregate(model, root, MFP_ON(MFP_AGGREGATE) | MFP_ON_POPULATION, value));
  PetscCall(MfpGrowArray(model->pool, model->aggregate_count, &model->data->root_parsers));
  model->data->root_parsers[model->aggregate_count - 1] = condition_parser;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelParseRootConditions(MfpScope *scope)
{
  struct MfpModel_ *model = scope->context;
  MfpValue condition;

  PetscFunctionBegin;
  for (int k = 0; k < model->aggregate_count; k++) {
    if (model->aggregates[k].kind != MFP_AGGREGATE_ROOT) continue;
    MfpParser parser = model->data->root_parsers[k];
    const char *start = parser.cursor;
    parser.allowed = MFP_ON_PARTICLE | MFP_ON(MFP_CONTROL);
    PetscCall(MfpParseExpression(&parser, &condition));
    PetscCall(MfpParserExpect(&parser, ","));
    if (condition.width > 1 || MfpDepends(model->graph, condition.items[0], MFP_VARIES))
      MfpParserRaiseError(
          &parser, start,
          "in root(f, lo, hi), f must be one number for the whole population, such as mean(x)");
    model->aggregates[k].condition = condition.items[0];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A parameter that is a whole line has that line's name. One inside a line is NAME#1, NAME#2, and so on.
static PetscErrorCode NameParameter(MfpParser *parser, const MfpParsedCall *call, const char **name)
{
  struct MfpModel_ *model = parser->scope->context;
  const char *line = parser->entry->name;
  const size_t length = strlen(line);
  int number = 1;

  PetscFunctionBegin;
  *name = line;
  if (call->name == parser->entry->value && !*parser->cursor) PetscFunctionReturn(PETSC_SUCCESS);
  for (int k = 0; k < model->parameter_count; k++)
    number +=
        strncmp(model->parameters[k].name, line, length) == 0 && model->parameters[k].name[length] == '#';
  PetscCall(MfpFormatString(model->pool, name, "%s#%d", line, number));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseParameter(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  struct MfpModel_ *model = parser->scope->context;
  const MfpModelOverrides *overrides = &model->data->overrides;
  const char *name;

  PetscFunctionBegin;
  PetscCall(MfpParseArguments(parser, 1, 3, call));
  if (call->count == 2)
    MfpParserRaiseError(parser, call->name, "write parameter(start) or parameter(start, lo, hi)");
  PetscCall(MfpParserBroadcast(parser, call->name, call->count, call->arguments, value));
  PetscCall(NameParameter(parser, call, &name));
  for (int k = 0; k < value->width; k++) {
    const int index = model->parameter_count;
    MfpModelParameter parameter = {.name = name, .lower = -INFINITY, .upper = INFINITY};
    double *const numbers[] = {&parameter.value, &parameter.lower, &parameter.upper};
    for (int j = 0; j < call->count; j++) PetscCall(GetConstantArgument(parser, call, j, k, numbers[j]));
    if (!isfinite(parameter.value) ||
        !(parameter.lower <= parameter.value && parameter.value <= parameter.upper) ||
        parameter.lower == parameter.upper)
      MfpParserRaiseError(parser, call->name,
                          "parameter() needs a finite start and lo < hi around it, not %g in [%g, %g]",
                          parameter.value, parameter.lower, parameter.upper);
    if (value->width > 1) PetscCall(MfpFormatString(model->pool, &parameter.name, "%s[%d]", name, k));
    if (model->data->source && index < model->data->source->parameter_count)
      parameter.value = overrides->parameter_values ? overrides->parameter_values[index]
                                                    : model->data->source->parameters[index].value;
    parameter.node = value->items[k] = overrides->is_differentiable
                                           ? MfpParameter(model->graph, index, parameter.value)
                                           : MfpConstant(model->graph, parameter.value);
    PetscCall(MfpGrowArray(model->pool, ++model->parameter_count, &model->parameters));
    model->parameters[index] = parameter;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelParseCall(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  if (MfpCallIsNamed(call, "density")) return ParseDensity(parser, call, value);
  if (MfpCallIsNamed(call, "exit_rate")) return ParseExitRate(parser, call, value);
  if (MfpCallIsNamed(call, "root")) return ParseRoot(parser, call, value);
  if (MfpCallIsNamed(call, "parameter")) return ParseParameter(parser, call, value);
  return PETSC_SUCCESS;
}

/// The built-in functions of formulas.
#include <string.h>

#include "formula/calculus.h"
#include "formula/callbacks.h"
#include "formula/hints.h"
#include "formula/parser.h"
#include "formula/random_base.h"

static MfpExpr BuildClip(MfpGraph *g, const MfpExpr x[])
{
  return MfpClip(g, x[0], x[1], x[2]);
}

static MfpExpr BuildHypot(MfpGraph *g, const MfpExpr x[])
{
  return MfpUnary(g, MFP_SQRT, MfpAdd(g, MfpMultiply(g, x[0], x[0]), MfpMultiply(g, x[1], x[1])));
}

static MfpExpr BuildLog2(MfpGraph *g, const MfpExpr x[])
{
  return MfpDivide(g, MfpUnary(g, MFP_LOG, x[0]), MfpConstant(g, M_LN2));
}

static MfpExpr BuildLog10(MfpGraph *g, const MfpExpr x[])
{
  return MfpDivide(g, MfpUnary(g, MFP_LOG, x[0]), MfpConstant(g, M_LN10));
}

static MfpExpr BuildMod(MfpGraph *g, const MfpExpr x[])
{
  return MfpSubtract(g, x[0], MfpMultiply(g, x[1], MfpUnary(g, MFP_FLOOR, MfpDivide(g, x[0], x[1]))));
}

static MfpExpr BuildRound(MfpGraph *g, const MfpExpr x[])
{
  return MfpUnary(g, MFP_FLOOR, MfpAdd(g, x[0], MfpConstant(g, 0.5)));
}

/// Builds (1 + tanh(x / 2)) / 2, whose derivative cannot overflow.
static MfpExpr BuildSigmoid(MfpGraph *g, const MfpExpr x[])
{
  const MfpExpr half = MfpConstant(g, 0.5);
  return MfpAdd(g, half, MfpMultiply(g, half, MfpUnary(g, MFP_TANH, MfpMultiply(g, half, x[0]))));
}

/// Builds m + log(1 + exp(x - 2 m)) with m = max(x, 0), which cannot overflow and has the right slope at 0.
static MfpExpr BuildSoftplus(MfpGraph *g, const MfpExpr x[])
{
  const MfpExpr m = MfpBinary(g, MFP_MAX, x[0], MFP_ZERO);
  return MfpAdd(g, m, MfpUnary(g, MFP_LOG1P, MfpUnary(g, MFP_EXP, MfpSubtract(g, x[0], MfpAdd(g, m, m)))));
}

/// An elementwise function: one operation, or a formula that `build` constructs.
typedef struct {
  const char *name;
  int operand_count;
  MfpExpr (*build)(MfpGraph *graph, const MfpExpr x[]);
  MfpOp op;
} ElementwiseFunction;

#define OPERATION(operation, name, operands, cost, value) {name, operands, .op = MFP_##operation},
static const ElementwiseFunction functions[] = {{"clip", 3, BuildClip},       {"hypot", 2, BuildHypot},
                                                {"log2", 1, BuildLog2},       {"log10", 1, BuildLog10},
                                                {"mod", 2, BuildMod},         {"round", 1, BuildRound},
                                                {"sigmoid", 1, BuildSigmoid}, {"softplus", 1, BuildSoftplus},
                                                {"ln", 1, .op = MFP_LOG},     MFP_ELEMENTWISE(OPERATION)};

static PetscErrorCode ParseElementwise(MfpParser *parser, const ElementwiseFunction *function,
                                       MfpParsedCall *call, MfpValue *value)
{
  MfpGraph *graph = parser->scope->graph;
  const bool variadic = function->op == MFP_MIN || function->op == MFP_MAX;

  PetscFunctionBegin;
  PetscCall(MfpParseArguments(parser, function->operand_count,
                              variadic ? MFP_MAX_ARGUMENT_COUNT : function->operand_count, call));
  PetscCall(MfpParserBroadcast(parser, call->name, call->count, call->arguments, value));
  for (int k = 0; k < value->width; k++) {
    MfpExpr x[3] = {MFP_ZERO, MFP_ZERO, MFP_ZERO};
    for (int j = 0; j < function->operand_count; j++) x[j] = MfpValueGetComponent(call->arguments[j], k);
    MfpExpr f = function->build ? function->build(graph, x) : MfpApply(graph, function->op, x[0], x[1], x[2]);
    for (int j = function->operand_count; j < call->count; j++)
      f = MfpBinary(graph, function->op, f, MfpValueGetComponent(call->arguments[j], k));
    value->items[k] = f;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Parses sum(f) and norm(f) = sqrt(sum(f^2)).
static PetscErrorCode ParseSum(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  MfpGraph *graph = parser->scope->graph;
  const bool norm = MfpCallIsNamed(call, "norm");
  MfpExpr sum = MFP_ZERO;

  PetscFunctionBegin;
  PetscCall(MfpParseArguments(parser, 1, 1, call));
  for (int k = 0; k < call->arguments[0].width; k++) {
    const MfpExpr f = call->arguments[0].items[k];
    sum = MfpAdd(graph, sum, norm ? MfpMultiply(graph, f, f) : f);
  }
  PetscCall(MfpValueCreate(parser->scope, 1, value));
  value->items[0] = norm ? MfpUnary(graph, MFP_SQRT, sum) : sum;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Parses normal(), uniform(), normal(mean, standard_deviation) and uniform(low, high). With the prefix
/// common_, a population shares one sample. random_base() samples a random density of each population.
static PetscErrorCode ParseRandomSample(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  MfpScope *scope = parser->scope;
  MfpGraph *graph = scope->graph;
  const bool normal = MfpCallIsNamed(call, "normal") || MfpCallIsNamed(call, "common_normal");
  const bool common = scope->use_common_samples || *call->name == 'c';
  const MfpRole role =
      common ? (normal ? MFP_COMMON_NORMAL : MFP_COMMON_UNIFORM) : (normal ? MFP_NORMAL : MFP_UNIFORM);

  PetscFunctionBegin;
  const int count = *parser->cursor == ')' ? 0 : 2;
  PetscCall(MfpParseArguments(parser, count, count, call));
  call->arguments[count].width = parser->sample_width;
  PetscCall(MfpParserBroadcast(parser, call->name, count + 1, call->arguments, value));
  for (int k = 0; k < value->width; k++) {
    const MfpExpr a = count ? MfpValueGetComponent(call->arguments[0], k) : MFP_ZERO;
    const MfpExpr b = count ? MfpValueGetComponent(call->arguments[1], k) : MFP_ONE;
    MfpExpr sample = MfpVariable(graph, role, scope->sample_count++);
    if (MfpCallIsNamed(call, "random_base")) sample = MfpRandomBaseBuildQuantile(scope, sample);
    value->items[k] = MfpAdd(graph, a, MfpMultiply(graph, normal ? b : MfpSubtract(graph, b, a), sample));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseMean(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  MfpGraph *graph = parser->scope->graph;
  const unsigned allowed = parser->allowed;

  PetscFunctionBegin;
  parser->allowed |= MFP_ON_OTHER | MFP_ON_NETWORK;
  PetscCall(MfpParseArguments(parser, 1, MfpCallIsNamed(call, "pair") ? 1 : 2, call));
  parser->allowed = allowed;
  PetscCall(MfpParserBroadcast(parser, call->name, call->count, call->arguments, value));
  for (int k = 0; k < value->width; k++) {
    const MfpExpr graphon = call->count == 2 ? MfpValueGetComponent(call->arguments[0], k) : MFP_ONE;
    MfpExpr f = MfpValueGetComponent(call->arguments[call->count - 1], k);
    // mean(G, x') is equivalent to mean(G, x).
    if (MfpCallIsNamed(call, "mean") && MfpDepends(graph, f, MFP_ON_OTHER))
      PetscCall(MfpSwapParticles(graph, &f));
    if (MfpDepends(graph, graphon, ~(MFP_ON(MFP_LABEL) | MFP_ON_OTHER | MFP_ON_NETWORK | MFP_VARIES)))
      MfpParserRaiseError(
          parser, call->name,
          "the graphon comes first in mean(G, f), and may depend on u and v only; pair() takes "
          "any function of two particles");
    if (MfpCallIsNamed(call, "mean") && MfpDepends(graph, f, MFP_ON_OTHER))
      MfpParserRaiseError(
          parser, call->name,
          "in mean(f) and mean(G, f), f is a function of the other particle alone, without G; use pair() "
          "for one of two particles");
    if (MfpCallIsNamed(call, "pair")) value->items[k] = MfpPair(graph, f);
    else PetscCall(MfpBuildGraphonMean(graph, graphon, f, &value->items[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Parses network() and table(), whose arguments are quoted strings or identifiers.
static PetscErrorCode ParseData(MfpParser *parser, const MfpParsedCall *call, MfpValue *value)
{
  MfpScope *scope = parser->scope;
  const char *words[MFP_MAX_ARGUMENT_COUNT];
  MfpList arguments = {0, words};

  PetscFunctionBegin;
  if (*parser->cursor != '"')
    MfpParserRaiseError(parser, parser->cursor, "expected a file name in double quotes");
  do {
    const int quoted = *parser->cursor == '"';
    const int length = quoted ? (int)strcspn(parser->cursor + 1, "\"") : MfpGetNameLength(parser->cursor);
    if (quoted && !parser->cursor[1 + length])
      MfpParserRaiseError(parser, parser->cursor, "this quote is not closed");
    if (length == 0) MfpParserRaiseError(parser, parser->cursor, "expected a word, or text in double quotes");
    PetscCall(MfpFormatString(scope->graph->pool, &words[arguments.count++], "%.*s", length,
                              parser->cursor + quoted));
    MfpParserAdvance(parser, length + 2 * quoted);
  } while (arguments.count < MFP_MAX_ARGUMENT_COUNT && MfpParserAccept(parser, ","));
  PetscCall(MfpParserExpect(parser, ")"));
  PetscCall(MfpValueCreate(scope, 1, value));
  PetscCall(scope->read_data(scope->context, parser->entry,
                             MfpCallIsNamed(call, "table") ? "table" : "network", arguments, value->items));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The components of all arguments are concatenated into the callback's arguments.
static PetscErrorCode ParseCallback(MfpParser *parser, const MfpCallback *callback, const MfpParsedCall *call,
                                    MfpValue *value)
{
  MfpValue arguments;

  PetscFunctionBegin;
  PetscCall(MfpParseList(parser, ")", &arguments));
  if (arguments.width != callback->arguments)
    MfpParserRaiseError(parser, call->name, "the callback %s takes %d numbers, not %d", callback->name,
                        callback->arguments, arguments.width);
  const MfpExpr call_node = MfpCall(parser->scope->graph, callback, false, arguments.items);
  PetscCall(MfpValueCreate(parser->scope, callback->results, value));
  for (int k = 0; k < value->width; k++) value->items[k] = MfpResult(parser->scope->graph, call_node, k);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseCall(MfpParser *parser, MfpParsedCall *call, MfpValue *value)
{
  const MfpScope *scope = parser->scope;
  const MfpCallback *callback = MfpCallbackFind(call->name, call->length);

  if (callback) return ParseCallback(parser, callback, call, value);
  if (MfpCallIsNamed(call, "sum") || MfpCallIsNamed(call, "norm")) return ParseSum(parser, call, value);
  if (MfpCallIsNamed(call, "normal") || MfpCallIsNamed(call, "uniform") ||
      MfpCallIsNamed(call, "common_normal") || MfpCallIsNamed(call, "common_uniform") ||
      MfpCallIsNamed(call, "random_base"))
    return ParseRandomSample(parser, call, value);
  if (MfpCallIsNamed(call, "mean") || MfpCallIsNamed(call, "pair")) return ParseMean(parser, call, value);
  if ((MfpCallIsNamed(call, "network") || MfpCallIsNamed(call, "table")) && scope->read_data)
    return ParseData(parser, call, value);
  for (size_t k = 0; k < sizeof functions / sizeof *functions; k++)
    if (MfpCallIsNamed(call, functions[k].name)) return ParseElementwise(parser, &functions[k], call, value);

  PetscFunctionBegin;
  *value = (MfpValue){};
  if (scope->parse_custom_call) PetscCall(scope->parse_custom_call(parser, call, value));
  if (value->width) PetscFunctionReturn(PETSC_SUCCESS);
  if (MfpScopeFindName(scope, call->name, call->length))
    MfpParserRaiseError(parser, call->name,
                        "'%.*s' is not a function: use it without arguments, and write a product with *",
                        call->length, call->name);
  MfpParserRaiseError(parser, call->name, "unknown function '%.*s'%s", call->length, call->name,
                      MfpGetSyntaxHint(call->name, call->length));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScopeParse(MfpScope *scope, const MfpEntry *entry, unsigned allowed, int width, int count,
                             MfpValue values[])
{
  const MfpParser parser = {.scope = scope, .parse_call = ParseCall, .entry = entry, .allowed = allowed};
  return MfpParseFormulas(parser, width, count, values);
}

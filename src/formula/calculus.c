#include "formula/calculus.h"

#include <math.h>
#include <string.h>

/// Builds the operation of node k of the walk on the images of its operands.
static MfpExpr RebuildNode(MfpGraph *graph, const MfpWalk *walk, const MfpExpr image[], int k)
{
  const MfpNode node = graph->nodes[walk->order[k]];
  MfpExpr arg[MFP_MAX_OPERANDS];

  arg[0] = arg[1] = arg[2] = MFP_ZERO;
  for (int j = 0; j < node.operand_count; j++) arg[j] = image[walk->position[node.arg[j]]];
  return MfpReapply(graph, walk->order[k], arg);
}

/// Sets each image that is still -1.
static void RebuildNodes(MfpGraph *graph, const MfpWalk *walk, MfpExpr image[])
{
  for (int k = 0; k < walk->count; k++)
    if (image[k] < 0) image[k] = RebuildNode(graph, walk, image, k);
}

PetscErrorCode MfpRewriteNodes(MfpGraph *graph, MfpNodeRewriter rewrite, void *context, int count,
                               MfpExpr formulas[])
{
  MfpPool scratch;
  MfpWalk walk;
  MfpExpr *image;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, count, formulas, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(scratch, walk.count, &image));
  for (int k = 0; k < walk.count; k++) {
    image[k] = RebuildNode(graph, &walk, image, k);
    PetscCall(rewrite(graph, context, &image[k]));
  }
  for (int k = 0; k < count; k++) formulas[k] = image[walk.position[formulas[k]]];
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpGraphCheck(graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpIsPopulationOperand(const MfpGraph *graph, MfpExpr f, const void *context)
{
  (void)context;
  return graph->nodes[f].op == MFP_MEAN || graph->nodes[f].op == MFP_OTHER;
}

PetscErrorCode MfpSubstitute(MfpGraph *graph, MfpCoupling coupling, int replacement_count,
                             const MfpExpr from[], const MfpExpr to[], int count, const MfpExpr f[],
                             MfpExpr result[])
{
  const MfpWalkStopPredicate stop = coupling == MFP_POPULATION_FROZEN ? MfpIsPopulationOperand : nullptr;
  MfpPool scratch;
  MfpWalk walk;
  MfpExpr *image;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, count, f, stop, nullptr, &walk));
  PetscCall(MfpAllocate(scratch, walk.count, &image));
  for (int k = 0; k < walk.count; k++)
    image[k] = stop && stop(graph, walk.order[k], nullptr) ? walk.order[k] : -1;
  for (int j = 0; j < replacement_count; j++)
    if (walk.position[from[j]] >= 0) image[walk.position[from[j]]] = to[j];
  RebuildNodes(graph, &walk, image);
  for (int k = 0; k < count; k++) result[k] = image[walk.position[f[k]]];
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpGraphCheck(graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Rebuilds a two-particle formula, either with the particles swapped or with the node `zeroed` set to zero.
static PetscErrorCode RebuildBody(MfpGraph *graph, bool swapped, MfpExpr zeroed, MfpExpr *body)
{
  MfpPool scratch;
  MfpWalk walk;
  MfpExpr *image;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, 1, body, MfpIsPairOperand, nullptr, &walk));
  PetscCall(MfpAllocate(scratch, walk.count, &image));
  for (int k = 0; k < walk.count; k++) {
    const MfpExpr f = walk.order[k];
    if (f == zeroed) image[k] = MFP_ZERO;
    else if (!MfpIsPairOperand(graph, f, nullptr)) image[k] = -1;
    else if (!swapped) image[k] = f;
    else image[k] = graph->nodes[f].op == MFP_OTHER ? graph->nodes[f].arg[0] : MfpOther(graph, f);
  }
  RebuildNodes(graph, &walk, image);
  *body = image[walk.count - 1];
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpGraphCheck(graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSwapParticles(MfpGraph *graph, MfpExpr *body)
{
  return RebuildBody(graph, true, MFP_ZERO, body);
}

PetscErrorCode MfpFindSupportNetwork(MfpGraph *graph, MfpExpr body, MfpExpr *network)
{
  MfpPool scratch;
  MfpWalk walk;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, 1, &body, MfpIsPairOperand, nullptr, &walk));
  *network = MFP_ONE;
  for (int k = 0; k < walk.count && *network == MFP_ONE; k++) {
    const MfpExpr f = walk.order[k];
    MfpExpr zeroed_body = body;
    if (graph->nodes[f].op != MFP_LOOKUP || !MfpDepends(graph, f, MFP_ON_NETWORK)) continue;
    PetscCall(RebuildBody(graph, false, f, &zeroed_body));
    if (zeroed_body == MFP_ZERO) *network = f;
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds the derivative of the elementwise node `f` with respect to one operand.
static MfpExpr BuildElementwiseDerivative(MfpGraph *g, MfpExpr f, int operand)
{
  const MfpNode node = g->nodes[f];
  const MfpExpr a = node.arg[0], b = node.arg[1], minus_one = MfpConstant(g, -1);
#define SQUARE(x) MfpSquare(g, x)
#define RECIPROCAL(x) MfpDivide(g, MFP_ONE, x)
#define NEGATED(x) MfpUnary(g, MFP_NEGATE, x)
  switch (node.op) {
  case MFP_ADD: return MFP_ONE;
  case MFP_SUBTRACT: return operand ? minus_one : MFP_ONE;
  case MFP_NEGATE: return minus_one;
  case MFP_MULTIPLY:
  case MFP_GUARDED_MULTIPLY: return operand ? a : b;
  case MFP_DIVIDE: return operand ? NEGATED(MfpMultiply(g, f, RECIPROCAL(b))) : RECIPROCAL(b);
  case MFP_IF: {
    const MfpExpr is_false = MfpBinary(g, MFP_EQUAL, a, MFP_ZERO);
    return operand == 0 ? MFP_ZERO : operand == 1 ? MfpSubtract(g, MFP_ONE, is_false) : is_false;
  }
  case MFP_MIN: return operand ? MfpBinary(g, MFP_LESS, b, a) : MfpBinary(g, MFP_LESS_EQUAL, a, b);
  case MFP_MAX: return operand ? MfpBinary(g, MFP_LESS, a, b) : MfpBinary(g, MFP_LESS_EQUAL, b, a);
  case MFP_ABS: return MfpUnary(g, MFP_SIGN, a);
  case MFP_SQRT: return MfpDivide(g, MfpConstant(g, 0.5), f);
  case MFP_INVERSE_ROOT: return MfpMultiply(g, MfpConstant(g, -0.5), MfpMultiply(g, f, SQUARE(f)));
  case MFP_POWER:
    if (operand) return MfpBinary(g, MFP_GUARDED_MULTIPLY, f, MfpUnary(g, MFP_LOG, a));
    return MfpMultiply(g, b, MfpBinary(g, MFP_POWER, a, MfpSubtract(g, b, MFP_ONE)));
  case MFP_ATAN2: return MfpDivide(g, operand ? NEGATED(a) : b, MfpAdd(g, SQUARE(a), SQUARE(b)));
  case MFP_EXP: return f;
  case MFP_LOG: return RECIPROCAL(a);
  case MFP_EXPM1: return MfpAdd(g, MFP_ONE, f);
  case MFP_LOG1P: return RECIPROCAL(MfpAdd(g, MFP_ONE, a));
  case MFP_SIN: return MfpUnary(g, MFP_COS, a);
  case MFP_COS: return NEGATED(MfpUnary(g, MFP_SIN, a));
  case MFP_TAN: return MfpAdd(g, MFP_ONE, SQUARE(f));
  case MFP_ASIN: return RECIPROCAL(MfpUnary(g, MFP_SQRT, MfpSubtract(g, MFP_ONE, SQUARE(a))));
  case MFP_ACOS: return MfpDivide(g, minus_one, MfpUnary(g, MFP_SQRT, MfpSubtract(g, MFP_ONE, SQUARE(a))));
  case MFP_ATAN: return RECIPROCAL(MfpAdd(g, MFP_ONE, SQUARE(a)));
  case MFP_SINH: return MfpUnary(g, MFP_COSH, a);
  case MFP_COSH: return MfpUnary(g, MFP_SINH, a);
  case MFP_TANH: return MfpSubtract(g, MFP_ONE, SQUARE(f));
  case MFP_ERF:
    return MfpMultiply(g, MfpConstant(g, 2 / sqrt(PETSC_PI)), MfpUnary(g, MFP_EXP, NEGATED(SQUARE(a))));
  default: return MFP_ZERO; // comparisons, steps and lookups
  }
}

/// Builds the derivative of the callback result `f` with respect to one operand of the call. It uses the
/// callback's derivative if there is one, and otherwise a central difference, which can be differentiated
/// again.
static MfpExpr BuildCallDerivative(MfpGraph *g, MfpExpr f, int operand)
{
  const int result = g->nodes[f].index;
  const MfpNode call = g->nodes[g->nodes[f].arg[0]];
  if (!call.index && call.callback->differentiate)
    return MfpResult(g, MfpCall(g, call.callback, true, call.arg), result * call.operand_count + operand);

  const MfpExpr x = call.arg[operand];
  const MfpExpr step = MfpMultiply(g, MfpConstant(g, 6e-6), MfpAdd(g, MFP_ONE, MfpUnary(g, MFP_ABS, x)));
  MfpExpr perturbed[MFP_MAX_OPERANDS], values[2];
  memcpy(perturbed, call.arg, call.operand_count * sizeof *perturbed);
  for (int side = 0; side < 2; side++) {
    perturbed[operand] = MfpBinary(g, side ? MFP_SUBTRACT : MFP_ADD, x, step);
    values[side] = MfpResult(g, MfpCall(g, call.callback, call.index, perturbed), result);
  }
  return MfpDivide(g, MfpSubtract(g, values[0], values[1]), MfpAdd(g, step, step));
}

MfpExpr MfpBuildPartialDerivative(MfpGraph *graph, MfpExpr f, int operand)
{
  return (graph->nodes[f].op == MFP_RESULT ? BuildCallDerivative : BuildElementwiseDerivative)(graph, f,
                                                                                               operand);
}

/// The state of one node in the backward pass.
typedef struct {
  MfpExpr bar; ///< The derivative of the total with respect to this node.
  /// `bar` may be zero where a partial derivative is not finite, as in if(x > 0, sqrt(x), 0), or the reverse,
  /// as in sqrt(x^2) at 0. Such products are defined as zero.
  bool guarded;
} NodeAdjoint;

typedef struct {
  MfpGraph *graph;
  MfpCoupling coupling;
  const bool *active; ///< [nodes] whether a node depends on an independent variable.
  MfpWalk walk;
  NodeAdjoint *adjoints; ///< [walk.count]
} BackwardPass;

static void AccumulateAdjoint(BackwardPass *pass, MfpExpr f, MfpExpr term, bool guarded)
{
  NodeAdjoint *adjoint = &pass->adjoints[pass->walk.position[f]];
  adjoint->bar = MfpAdd(pass->graph, adjoint->bar, term);
  adjoint->guarded |= guarded;
}

static void PropagateElementwise(BackwardPass *pass, MfpExpr f, NodeAdjoint adjoint)
{
  MfpGraph *graph = pass->graph;
  const bool is_call = graph->nodes[f].op == MFP_RESULT;
  const MfpNode node = graph->nodes[is_call ? graph->nodes[f].arg[0] : f];
  const bool branches = node.op == MFP_IF || node.op == MFP_MIN || node.op == MFP_MAX;
  const bool singular = node.op == MFP_SQRT || node.op == MFP_POWER || node.op == MFP_GUARDED_MULTIPLY;
  const bool guarded = adjoint.guarded || branches || singular;
  for (int k = 0; k < node.operand_count; k++) {
    if (!pass->active[node.arg[k]]) continue;
    const MfpOp product = guarded ? MFP_GUARDED_MULTIPLY : MFP_MULTIPLY;
    const MfpExpr partial = MfpBuildPartialDerivative(graph, f, k);
    AccumulateAdjoint(pass, node.arg[k], MfpBinary(graph, product, adjoint.bar, partial), guarded);
  }
}

/// For y = E'[f(s, o')]:  s_bar += E'[y_bar df/ds],  o_bar += E'[(y_bar df/do') with the particles swapped].
static PetscErrorCode PropagatePair(BackwardPass *outer, MfpExpr body, NodeAdjoint adjoint)
{
  MfpGraph *graph = outer->graph;
  BackwardPass inner = *outer;
  MfpPool scratch;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, 1, &body, MfpIsPairOperand, nullptr, &inner.walk));
  PetscCall(MfpAllocate(scratch, inner.walk.count, &inner.adjoints));
  AccumulateAdjoint(&inner, body, adjoint.bar, adjoint.guarded);
  for (int k = inner.walk.count - 1; k >= 0; k--) {
    const MfpExpr f = inner.walk.order[k];
    NodeAdjoint term = inner.adjoints[k];
    if (term.bar == MFP_ZERO) continue;
    if (graph->nodes[f].op == MFP_OTHER) {
      PetscCall(MfpSwapParticles(graph, &term.bar));
      AccumulateAdjoint(outer, graph->nodes[f].arg[0], MfpPair(graph, term.bar), term.guarded);
    } else if (MfpDepends(graph, f, MFP_ON_OTHER)) {
      PropagateElementwise(&inner, f, term);
    } else {
      AccumulateAdjoint(outer, f, MfpPair(graph, term.bar), term.guarded);
    }
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode PropagateNode(BackwardPass *pass, MfpExpr f, NodeAdjoint adjoint)
{
  const MfpNode node = pass->graph->nodes[f];
  PetscFunctionBegin;
  if (node.op < MFP_ELEMENTWISE_COUNT || node.op == MFP_RESULT) {
    PropagateElementwise(pass, f, adjoint);
  } else if (node.op == MFP_PAIR && pass->active[node.arg[0]]) {
    PetscCall(PropagatePair(pass, node.arg[0], adjoint));
  } else if (node.op == MFP_MEAN && pass->coupling == MFP_POPULATION_COUPLED && pass->active[node.arg[0]]) {
    const MfpExpr term = MfpMean(pass->graph, node.graphon, !node.transposed, adjoint.bar);
    AccumulateAdjoint(pass, node.arg[0], term, adjoint.guarded);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void MarkActive(const BackwardPass *pass, bool active[])
{
  for (int k = 0; k < pass->walk.count; k++) {
    const MfpExpr f = pass->walk.order[k];
    const MfpNode *node = &pass->graph->nodes[f];
    if (pass->coupling == MFP_POPULATION_FROZEN && MfpIsPopulationOperand(pass->graph, f, nullptr)) continue;
    for (int j = 0; j < node->operand_count; j++) active[f] |= active[node->arg[j]];
  }
}

PetscErrorCode MfpDifferentiate(MfpGraph *graph, MfpCoupling coupling, int count, const MfpExpr f[],
                                const MfpExpr seeds[], int by_count, const MfpExpr by[], MfpExpr gradient[])
{
  BackwardPass pass = {.graph = graph, .coupling = coupling};
  MfpPool scratch;
  bool *active;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, count, f, nullptr, nullptr, &pass.walk));
  PetscCall(MfpAllocate(scratch, pass.walk.count, &pass.adjoints));
  PetscCall(MfpAllocate(scratch, graph->count, &active));
  for (int j = 0; j < by_count; j++) active[by[j]] = true;
  MarkActive(&pass, active);
  pass.active = active;

  for (int k = 0; k < count; k++) AccumulateAdjoint(&pass, f[k], seeds ? seeds[k] : MFP_ONE, false);
  for (int k = pass.walk.count - 1; k >= 0; k--)
    if (pass.adjoints[k].bar != MFP_ZERO)
      PetscCall(PropagateNode(&pass, pass.walk.order[k], pass.adjoints[k]));
  for (int j = 0; j < by_count; j++) {
    const int position = pass.walk.position[by[j]];
    gradient[j] = position < 0 ? MFP_ZERO : pass.adjoints[position].bar;
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpGraphCheck(graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}

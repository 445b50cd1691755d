#include "tasks/control/problem/smoothing.h"

#include "model/transform.h"
#include "tasks/control/problem/continuity.h"

typedef enum { ANY_SIGN, NOT_NEGATIVE, POSITIVE } ExpressionSign;

typedef struct {
  MfpExpr image;
  ExpressionSign sign;
  bool has_ramp;         ///< Contains a ramp outside any mean or pair.
  bool may_be_undefined; ///< May be undefined or infinite for some states or controls.
} SmoothedNode;

typedef struct {
  MfpPool pool;
  MfpModel model;
  double sharpness;
  MfpContinuityAnalysis analysis;
  SmoothedNode *nodes; ///< [analysis.walk.count]
} Smoother;

static SmoothedNode GetSmoothedNode(const Smoother *smoother, MfpExpr f)
{
  return smoother->nodes[smoother->analysis.walk.position[f]];
}

static MfpContinuityNode GetContinuityNode(const Smoother *smoother, MfpExpr f)
{
  return smoother->analysis.nodes[smoother->analysis.walk.position[f]];
}

static PetscErrorCode RaiseDiscontinuityError(MfpModel model, MfpExpr f, const char *reason)
{
  const char *text;

  PetscFunctionBegin;
  PetscCall(MfpModelFormatExpression(model, f, &text));
  PetscCall(MfpDeckRaiseError(model->deck, "control.method", "pathwise gradients miss the jumps of %s, %s",
                              text, reason));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Whether the particles of one population can differ.
static bool HasParticleVariation(MfpModel model)
{
  bool varies = model->jump_count > 0;

  for (int k = 0; k < model->diffusion_count; k++)
    varies |= model->diffusions[k].source < model->states.count;
  for (int k = 0; k < model->states.count; k++)
    varies |= MfpDepends(model->graph, model->initial[k], MFP_VARIES) ||
              MfpDepends(model->graph, model->drift[k], MFP_ON(MFP_LABEL));
  return varies;
}

static MfpExpr BuildVariance(MfpGraph *graph, MfpExpr f)
{
  const MfpExpr centred = MfpSubtract(graph, f, MfpMean(graph, MFP_ONE, false, f));

  return MfpMean(graph, MFP_ONE, false, MfpMultiply(graph, centred, centred));
}

/// Builds the sum of a pair formula's variances over each particle, with the other particle at the population
/// mean. It needs no sum over pairs.
static PetscErrorCode BuildPairVariance(const Smoother *smoother, MfpExpr f, MfpExpr *variance)
{
  MfpGraph *graph = smoother->model->graph;

  PetscFunctionBegin;
  *variance = MFP_ZERO;
  for (int particle = 0; particle < 2; particle++) {
    MfpExpr *primed, *means, single;
    MfpWalk walk;
    int count = 0;
    PetscCall(MfpSwapParticles(graph, &f));
    PetscCall(MfpGraphWalk(smoother->pool, graph, 1, &f, MfpIsPairOperand, nullptr, &walk));
    PetscCall(MfpAllocate(smoother->pool, walk.count, &primed));
    PetscCall(MfpAllocate(smoother->pool, walk.count, &means));
    for (const MfpExpr *g = walk.order; g < walk.order + walk.count; g++) {
      if (graph->nodes[*g].op != MFP_OTHER) continue;
      primed[count] = *g;
      means[count++] = MfpMean(graph, MFP_ONE, false, graph->nodes[*g].arg[0]);
    }
    PetscCall(MfpSubstitute(graph, MFP_POPULATION_FROZEN, count, primed, means, 1, &f, &single));
    *variance = MfpAdd(graph, *variance, BuildVariance(graph, single));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Interpolates linearly between `if_false` at weight 0 and `if_true` at weight 1.
static MfpExpr BuildInterpolation(MfpGraph *graph, MfpExpr weight, MfpExpr if_true, MfpExpr if_false)
{
  return MfpAdd(graph, if_false, MfpMultiply(graph, weight, MfpSubtract(graph, if_true, if_false)));
}

/// Builds the ramp that replaces the sign or comparison f, on the operands `arg`. It equals f while the
/// variance is zero.
static PetscErrorCode BuildRamp(const Smoother *smoother, MfpExpr f, const MfpExpr arg[], MfpExpr *ramp)
{
  MfpGraph *graph = smoother->model->graph;
  const bool sign = graph->nodes[f].op == MFP_SIGN;
  const MfpExpr difference = sign ? arg[0] : MfpSubtract(graph, arg[1], arg[0]);
  MfpExpr variance;

  PetscFunctionBegin;
  if (MfpDepends(graph, difference, MFP_ON_OTHER))
    PetscCall(BuildPairVariance(smoother, difference, &variance));
  else variance = BuildVariance(graph, difference);
  if (variance == MFP_ZERO || !HasParticleVariation(smoother->model))
    PetscCall(RaiseDiscontinuityError(
        smoother->model, f, "which all particles cross at once. Smooth it with sigmoid() or tanh()"));
  const MfpExpr inverse_standard_deviation =
      MfpUnary(graph, MFP_INVERSE_ROOT, MfpAdd(graph, variance, MfpConstant(graph, 1e-60)));
  const MfpExpr steepness =
      MfpMultiply(graph, MfpConstant(graph, smoother->sharpness), inverse_standard_deviation);
  *ramp = MfpUnary(graph, MFP_TANH, MfpMultiply(graph, steepness, difference));
  if (!sign) *ramp = BuildInterpolation(graph, MfpConstant(graph, 0.5), *ramp, MFP_ONE);
  *ramp = MfpApply(graph, MFP_IF, variance, *ramp, f);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static ExpressionSign InferSign(const MfpNode *node, ExpressionSign a, ExpressionSign b)
{
  switch (node->op) {
  case MFP_CONSTANT: return node->value > 0 ? POSITIVE : node->value == 0 ? NOT_NEGATIVE : ANY_SIGN;
  case MFP_EXP:
  case MFP_COSH: return POSITIVE;
  case MFP_ABS: return PetscMax(a, NOT_NEGATIVE);
  case MFP_ADD: return a && b ? PetscMax(a, b) : ANY_SIGN;
  case MFP_MAX: return PetscMax(a, b);
  case MFP_MULTIPLY: return node->arg[0] == node->arg[1] ? PetscMax(a, NOT_NEGATIVE) : PetscMin(a, b);
  case MFP_DIVIDE:
  case MFP_MIN: return PetscMin(a, b);
  case MFP_SQRT:
  case MFP_INVERSE_ROOT:
  case MFP_POWER: return a;
  default: return ANY_SIGN;
  }
}

/// Whether the states or controls can take an operand out of the operation's domain.
static bool MayLeaveDomain(const Smoother *smoother, const MfpNode *node)
{
  const MfpExpr operand = node->arg[node->op == MFP_DIVIDE];
  const MfpNode *exponent = &smoother->model->graph->nodes[node->arg[1]];

  if (!MfpDepends(smoother->model->graph, operand, MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL))) return false;
  switch (node->op) {
  case MFP_SQRT:
  case MFP_LOG1P: return GetSmoothedNode(smoother, operand).sign < NOT_NEGATIVE;
  case MFP_POWER:
    return GetSmoothedNode(smoother, operand).sign < (exponent->value > 0 ? NOT_NEGATIVE : POSITIVE);
  case MFP_DIVIDE:
  case MFP_INVERSE_ROOT:
  case MFP_LOG: return GetSmoothedNode(smoother, operand).sign < POSITIVE;
  default: return node->op == MFP_TAN || node->op == MFP_ASIN || node->op == MFP_ACOS || node->op == MFP_CALL;
  }
}

static const char control_switch_reason[] =
    "which depends on a control. Use bounds, or smooth it with sigmoid() or tanh()";
static const char nested_switch_reason[] =
    "which tests a discontinuous value. Join comparisons with && and ||";

static PetscErrorCode SmoothConditional(const Smoother *smoother, MfpExpr f, const MfpExpr arg[],
                                        SmoothedNode *smoothed)
{
  MfpGraph *graph = smoother->model->graph;
  const MfpNode node = graph->nodes[f];
  const SmoothedNode if_true = GetSmoothedNode(smoother, node.arg[1]),
                     if_false = GetSmoothedNode(smoother, node.arg[2]);

  PetscFunctionBegin;
  const MfpContinuityNode condition = GetContinuityNode(smoother, node.arg[0]);
  if (!condition.is_logical && (condition.dependencies & MFP_ON(MFP_CONTROL)))
    PetscCall(RaiseDiscontinuityError(smoother->model, f, control_switch_reason));
  if (!GetSmoothedNode(smoother, node.arg[0]).has_ramp) PetscFunctionReturn(PETSC_SUCCESS);
  if (!condition.is_logical) PetscCall(RaiseDiscontinuityError(smoother->model, f, nested_switch_reason));
  if (!if_true.may_be_undefined && !if_false.may_be_undefined)
    smoothed->image = BuildInterpolation(graph, MfpBinary(graph, MFP_MIN, arg[0], MFP_ONE), arg[1], arg[2]);
  else if (GetContinuityNode(smoother, f).continuity == MFP_CONTINUITY_KINK)
    smoothed->image = MfpApply(graph, MFP_IF, node.arg[0], arg[1], arg[2]);
  else
    PetscCall(RaiseDiscontinuityError(
        smoother->model, f,
        "since a branch may be undefined beyond them. Guard it with max(), as in log(max(x, 1e-6))"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SmoothSwitch(const Smoother *smoother, MfpExpr f, const MfpExpr arg[],
                                   SmoothedNode *smoothed)
{
  MfpModel model = smoother->model;
  const MfpOp op = model->graph->nodes[f].op;

  PetscFunctionBegin;
  if (GetContinuityNode(smoother, f).dependencies & MFP_ON(MFP_CONTROL))
    PetscCall(RaiseDiscontinuityError(model, f, control_switch_reason));
  if (op == MFP_FLOOR || op == MFP_CEIL)
    PetscCall(RaiseDiscontinuityError(
        model, f, "a step function (also used by round and mod). Write each step as a comparison"));
  if (op == MFP_EQUAL)
    PetscCall(RaiseDiscontinuityError(model, f, "an equality. Compare with < or > and a margin"));
  if (smoothed->has_ramp) PetscCall(RaiseDiscontinuityError(model, f, nested_switch_reason));
  PetscCall(BuildRamp(smoother, f, arg, &smoothed->image));
  smoothed->has_ramp = true;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SmoothNode(const Smoother *smoother, MfpExpr f, SmoothedNode *smoothed)
{
  MfpGraph *graph = smoother->model->graph;
  const MfpNode node = graph->nodes[f];
  MfpExpr arg[MFP_MAX_OPERANDS] = {MFP_ZERO};
  ExpressionSign signs[2] = {ANY_SIGN, ANY_SIGN};

  PetscFunctionBegin;
  *smoothed =
      (SmoothedNode){f, .may_be_undefined = node.op == MFP_CONSTANT ? !isfinite(node.value)
                                                                    : MayLeaveDomain(smoother, &node)};
  for (int k = 0; k < node.operand_count; k++) {
    const SmoothedNode operand = GetSmoothedNode(smoother, node.arg[k]);
    arg[k] = operand.image;
    if (k < 2) signs[k] = operand.sign;
    smoothed->has_ramp |= operand.has_ramp && node.op != MFP_MEAN && node.op != MFP_PAIR;
    smoothed->may_be_undefined |= operand.may_be_undefined;
  }
  smoothed->sign = InferSign(&node, signs[0], signs[1]);
  if (!GetContinuityNode(smoother, f).dependencies) PetscFunctionReturn(PETSC_SUCCESS);
  smoothed->image = MfpReapply(graph, f, arg);
  if (node.op == MFP_IF) {
    PetscCall(SmoothConditional(smoother, f, arg, smoothed));
  } else if (GetContinuityNode(smoother, f).continuity != MFP_CONTINUITY_KINK) {
    PetscCall(SmoothSwitch(smoother, f, arg, smoothed));
    // !c is 0 == c, and && and || are built from it
  } else if (node.op == MFP_EQUAL && smoothed->has_ramp) {
    if (node.arg[0] != MFP_ZERO || !GetContinuityNode(smoother, node.arg[1]).is_logical)
      PetscCall(RaiseDiscontinuityError(smoother->model, f, nested_switch_reason));
    smoothed->image = MfpSubtract(graph, MFP_ONE, MfpBinary(graph, MFP_MIN, arg[1], MFP_ONE));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Replaces the formulas by their smoothed versions.
static PetscErrorCode SmoothFormulas(MfpModel model, MfpCoupling coupling, double sharpness, int count,
                                     MfpExpr formulas[])
{
  Smoother smoother = {.model = model, .sharpness = sharpness};
  const MfpWalk *walk = &smoother.analysis.walk;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(model->pool, &smoother.pool));
  PetscCall(MfpContinuityAnalyze(smoother.pool, model, coupling, count, formulas, &smoother.analysis));
  PetscCall(MfpAllocate(smoother.pool, walk->count, &smoother.nodes));
  for (int k = 0; k < walk->count; k++) {
    const MfpExpr f = walk->order[k];
    if (coupling == MFP_POPULATION_FROZEN && MfpIsPopulationOperand(model->graph, f, nullptr))
      smoother.nodes[k].image = f;
    else PetscCall(SmoothNode(&smoother, f, &smoother.nodes[k]));
  }
  for (int k = 0; k < count; k++) formulas[k] = GetSmoothedNode(&smoother, formulas[k]).image;
  PetscCall(MfpPoolDestroy(&smoother.pool));
  PetscCall(MfpGraphCheck(model->graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckBound(MfpModel model, MfpCoupling coupling, MfpExpr bound)
{
  MfpExpr smoothed = bound;

  PetscFunctionBegin;
  if (MfpDepends(model->graph, bound, MFP_ON(MFP_STATE)))
    PetscCall(SmoothFormulas(model, coupling, MFP_DEFAULT_SHARPNESS, 1, &smoothed));
  if (smoothed != bound)
    PetscCall(RaiseDiscontinuityError(model, bound, "a bound. Make it continuous, as with clip()"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
  MfpModel model;
  MfpCoupling coupling;
  double sharpness;
  bool has_changed;
} SmoothingTransform;

static PetscErrorCode ApplySmoothing(void *context, int count, MfpExpr formulas[])
{
  SmoothingTransform *transform = context;
  MfpExpr *originals;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(transform->model->pool, count, &originals));
  PetscCall(PetscArraycpy(originals, formulas, count));
  PetscCall(SmoothFormulas(transform->model, transform->coupling, transform->sharpness, count, formulas));
  transform->has_changed = memcmp(originals, formulas, count * sizeof *formulas) != 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelSmoothDiscontinuities(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                             double sharpness, MfpModel *smoothed)
{
  SmoothingTransform transform = {.model = model, .coupling = coupling, .sharpness = sharpness};

  PetscFunctionBegin;
  for (int k = 0; k < model->controls.count; k++) {
    PetscCall(CheckBound(model, coupling, model->controls.lower[k]));
    PetscCall(CheckBound(model, coupling, model->controls.upper[k]));
  }
  PetscCall(
      MfpModelTransformFormulas(pool, model, MFP_FORMULAS_DYNAMICS, ApplySmoothing, &transform, smoothed));
  if (!transform.has_changed) *smoothed = model;
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "formula/switches.h"

#include "formula/calculus.h"

/// The relative rounding error that t and the constants of a switch may have.
constexpr double TIME_TOLERANCE = 1e-13;

static PetscErrorCode SnapSwitch(MfpGraph *graph, [[maybe_unused]] void *context, MfpExpr *f)
{
  const MfpNode node = graph->nodes[*f];
  MfpExpr slope;

  PetscFunctionBegin;
  if (!MfpIsSwitch(node.op) || node.depends != MFP_ON(MFP_TIME)) PetscFunctionReturn(PETSC_SUCCESS);
  const MfpExpr t = MfpVariable(graph, MFP_TIME, 0), a = node.arg[0], b = node.arg[1];
  const MfpExpr difference = MfpSubtract(graph, a, b);
  PetscCall(MfpDifferentiateForward(graph, MFP_POPULATION_FROZEN, t, 1, &difference, &slope));
  if (slope == MFP_ZERO) PetscFunctionReturn(PETSC_SUCCESS);
  const MfpExpr error = MfpUnary(graph, MFP_ABS, MfpBinary(graph, MFP_GUARDED_MULTIPLY, t, slope));
  const MfpExpr margin = MfpScale(graph, TIME_TOLERANCE, error);
  const MfpExpr is_on_switch = MfpBinary(graph, MFP_LESS_EQUAL, MfpUnary(graph, MFP_ABS, difference), margin);
  if (node.op == MFP_EQUAL) *f = is_on_switch;
  else if (node.op == MFP_SIGN) *f = MfpIf(graph, is_on_switch, MFP_ZERO, *f);
  else if (node.op == MFP_LESS || node.op == MFP_FLOOR)
    *f = MfpBinary(graph, node.op, MfpAdd(graph, a, margin), b);
  else *f = MfpBinary(graph, node.op, MfpSubtract(graph, a, margin), b);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSnapTimeSwitches(MfpGraph *graph, int count, MfpExpr formulas[])
{
  return MfpRewriteNodes(graph, SnapSwitch, nullptr, count, formulas);
}

typedef struct {
  MfpExpr hides_nan; ///< Positive where a switch in the node has hidden a NaN.
  bool may_be_nan;   ///< The node contains an operation with a restricted domain.
} NanAnalysis;

static bool HasRestrictedDomain(const MfpGraph *graph, const MfpNode *node)
{
  switch (node->op) {
  case MFP_DIVIDE: return graph->nodes[node->arg[1]].op != MFP_CONSTANT;
  case MFP_SQRT:
  case MFP_INVERSE_ROOT:
  case MFP_POWER:
  case MFP_LOG:
  case MFP_LOG1P:
  case MFP_ASIN:
  case MFP_ACOS:
  case MFP_CALL: return true;
  default: return false;
  }
}

static MfpExpr BuildIsNan(MfpGraph *graph, MfpExpr f, NanAnalysis analysis)
{
  return analysis.may_be_nan ? MfpSubtract(graph, MFP_ONE, MfpBinary(graph, MFP_EQUAL, f, f)) : MFP_ZERO;
}

/// A defined operand decides a product, || (a minimum) or && (a maximum) if it has the absorbing value.
static MfpExpr MaskByAbsorbingOperand(MfpGraph *graph, const MfpNode *node, const NanAnalysis operands[],
                                      MfpExpr hides_nan)
{
  for (int k = 0; k < 2; k++) {
    const MfpExpr absorbs =
        MfpBinary(graph, MFP_EQUAL, node->arg[k], node->op == MFP_MAX ? MFP_ONE : MFP_ZERO);
    if (node->op == MFP_MULTIPLY || MfpIsSwitch(graph->nodes[node->arg[!k]].op))
      hides_nan = MfpIf(graph, MfpIf(graph, operands[k].hides_nan, MFP_ZERO, absorbs), MFP_ZERO, hides_nan);
  }
  return hides_nan;
}

static NanAnalysis AnalyzeNode(MfpGraph *graph, MfpExpr f, const MfpWalk *walk, const NanAnalysis analyses[])
{
  const MfpNode node = graph->nodes[f];
  NanAnalysis result = {.may_be_nan = HasRestrictedDomain(graph, &node)}, operands[3] = {};

  for (int k = 0; k < node.operand_count; k++) {
    NanAnalysis operand = analyses[walk->position[node.arg[k]]];
    if (MfpIsSwitch(node.op) || (node.op == MFP_IF && k == 0))
      operand = (NanAnalysis){MfpAdd(graph, operand.hides_nan, BuildIsNan(graph, node.arg[k], operand))};
    result.hides_nan = MfpAdd(graph, result.hides_nan, operand.hides_nan);
    result.may_be_nan |= operand.may_be_nan;
    if (k < 3) operands[k] = operand;
  }
  if (result.hides_nan == MFP_ZERO) return result;
  if (node.op == MFP_IF)
    result.hides_nan = MfpAdd(graph, operands[0].hides_nan,
                              MfpIf(graph, node.arg[0], operands[1].hides_nan, operands[2].hides_nan));
  else if (node.op == MFP_MULTIPLY || node.op == MFP_MIN || node.op == MFP_MAX)
    result.hides_nan = MaskByAbsorbingOperand(graph, &node, operands, result.hides_nan);
  else if (node.op == MFP_OTHER) result.hides_nan = MfpOther(graph, result.hides_nan);
  else if (node.op == MFP_MEAN) result.hides_nan = MfpMean(graph, MFP_ONE, false, result.hides_nan);
  // The term of a particle with itself may be undefined in a pair.
  else if (node.op == MFP_PAIR) result.hides_nan = MFP_ZERO;
  return result;
}

PetscErrorCode MfpBuildHiddenNanIndicators(MfpGraph *graph, int count, const MfpExpr formulas[],
                                           MfpExpr indicators[])
{
  NanAnalysis *analyses;
  MfpPool scratch;
  MfpWalk walk;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, count, formulas, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(scratch, walk.count, &analyses));
  for (int k = 0; k < walk.count; k++) analyses[k] = AnalyzeNode(graph, walk.order[k], &walk, analyses);
  for (int k = 0; k < count; k++) indicators[k] = analyses[walk.position[formulas[k]]].hides_nan;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpGraphCheck(graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}

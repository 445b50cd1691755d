/// Tests numerically whether formulas join continuously where a periodic state wraps around.
#include "model/terms.h"

#include "formula/calculus.h"

/// Replaces what does not fold by constants, so that a formula folds into its value at a generic point.
static PetscErrorCode FoldNode(MfpGraph *graph, [[maybe_unused]] void *context, MfpExpr *f)
{
  const MfpNode node = graph->nodes[*f];

  if (node.op == MFP_MEAN || MfpIsParameter(graph, *f)) *f = node.arg[0];
  else if (node.op == MFP_VARIABLE || node.op == MFP_LOOKUP)
    *f = MfpConstant(graph, 0.3 + fmod(0.137 * node.role + 0.311 * node.index, 0.6));
  return PETSC_SUCCESS;
}

/// Evaluates values [count] with the state at `fraction` of its period, in the particle itself or in the rest
/// of the population.
static PetscErrorCode EvaluateOnPeriod(MfpModel model, int state, double fraction, bool in_population,
                                       int count, const MfpExpr formulas[], MfpExpr values[])
{
  MfpGraph *g = model->graph;
  const MfpExpr x = model->states.variables[state], lower = model->states.lower[state];
  const MfpExpr period = MfpSubtract(g, model->states.upper[state], lower);
  const MfpExpr tested = MfpAdd(g, lower, MfpScale(g, fraction, period)),
                generic = MfpAdd(g, lower, MfpScale(g, 0.29, period));

  PetscFunctionBegin;
  PetscCall(MfpSubstitute(g, MFP_POPULATION_FROZEN, 1, &x, in_population ? &generic : &tested, count,
                          formulas, values));
  PetscCall(MfpSubstitute(g, MFP_POPULATION_COUPLED, 1, &x, in_population ? &tested : &generic, count, values,
                          values));
  PetscCall(MfpRewriteNodes(g, FoldNode, nullptr, count, values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelFindWrapDiscontinuity(MfpModel model, int count, const MfpExpr formulas[], bool *found)
{
  constexpr double relative_tolerance = 1e-3;
  const double fractions[] = {0, 1, 0.41};
  MfpExpr *values[3];

  PetscFunctionBegin;
  *found = false;
  if (!MfpModelHasBoundary(model, MFP_BOUNDARY_PERIODIC)) PetscFunctionReturn(PETSC_SUCCESS);
  for (int j = 0; j < 3; j++) PetscCall(MfpAllocate(model->pool, count, &values[j]));
  for (int test = 0; test < 2 * model->boundary_count; test++) {
    const MfpBoundary *boundary = &model->boundaries[test / 2];
    if (boundary->kinds[0] != MFP_BOUNDARY_PERIODIC) continue;
    for (int j = 0; j < 3; j++)
      PetscCall(EvaluateOnPeriod(model, boundary->state, fractions[j], test % 2, count, formulas, values[j]));
    for (int k = 0; k < count; k++) {
      const MfpNode *nodes = model->graph->nodes;
      const double start = nodes[values[0][k]].value, end = nodes[values[1][k]].value,
                   inside = nodes[values[2][k]].value;
      *found |=
          fabs(end - start) > relative_tolerance * fabs(inside - start) + 1e-9 * (fabs(start) + fabs(inside));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Forward-mode differentiation.
#include "formula/calculus.h"

typedef struct {
  MfpGraph *graph;
  MfpCoupling coupling;
  MfpExpr by;
  MfpWalk walk;
  MfpExpr *tangents; ///< [walk.count]
} TangentPass;

static MfpExpr GetTangent(const TangentPass *pass, MfpExpr f)
{
  return pass->tangents[pass->walk.position[f]];
}

static MfpExpr BuildChainRule(const TangentPass *pass, MfpExpr f)
{
  MfpGraph *graph = pass->graph;
  const MfpNode node = graph->nodes[graph->nodes[f].op == MFP_RESULT ? graph->nodes[f].arg[0] : f];
  MfpExpr sum = MFP_ZERO;

  for (int k = 0; k < node.operand_count; k++) {
    const MfpExpr tangent = GetTangent(pass, node.arg[k]);
    if (tangent == MFP_ZERO) continue;
    const MfpExpr partial = MfpBuildPartialDerivative(graph, f, k);
    sum = MfpAdd(graph, sum, MfpBinary(graph, MFP_GUARDED_MULTIPLY, tangent, partial));
  }
  return sum;
}

/// d mean(G, f) = mean(G, df) + mean(dG, f). Only a parameter can be inside G.
static PetscErrorCode BuildMeanTangent(const TangentPass *pass, MfpNode mean, MfpExpr *tangent)
{
  MfpGraph *graph = pass->graph;
  MfpExpr graphon_tangent = MFP_ZERO, term = MFP_ZERO;

  PetscFunctionBegin;
  if (MfpIsParameter(graph, pass->by))
    PetscCall(MfpDifferentiateForward(graph, pass->coupling, pass->by, 1, &mean.graphon, &graphon_tangent));
  if (mean.transposed) PetscCall(MfpSwapParticles(graph, &graphon_tangent));
  if (graphon_tangent != MFP_ZERO) PetscCall(MfpBuildGraphonMean(graph, graphon_tangent, mean.arg[0], &term));
  *tangent =
      MfpAdd(graph, term, MfpMean(graph, mean.graphon, mean.transposed, GetTangent(pass, mean.arg[0])));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDifferentiateForward(MfpGraph *graph, MfpCoupling coupling, MfpExpr by, int count,
                                       const MfpExpr f[], MfpExpr derivatives[])
{
  TangentPass pass = {.graph = graph, .coupling = coupling, .by = by};
  const MfpWalkStopPredicate stop = coupling == MFP_POPULATION_FROZEN ? MfpIsPopulationOperand : nullptr;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(graph->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, count, f, stop, nullptr, &pass.walk));
  PetscCall(MfpAllocate(scratch, pass.walk.count, &pass.tangents));
  for (int k = 0; k < pass.walk.count; k++) {
    const MfpExpr g = pass.walk.order[k];
    const MfpNode node = graph->nodes[g];
    MfpExpr *tangent = &pass.tangents[k];
    if (g == by) *tangent = MFP_ONE;
    else if (stop && stop(graph, g, nullptr)) continue;
    else if (node.op < MFP_ELEMENTWISE_COUNT || node.op == MFP_RESULT) *tangent = BuildChainRule(&pass, g);
    else if (node.op == MFP_OTHER) *tangent = MfpOther(graph, GetTangent(&pass, node.arg[0]));
    else if (node.op == MFP_PAIR) *tangent = MfpPair(graph, GetTangent(&pass, node.arg[0]));
    else if (node.op == MFP_MEAN) PetscCall(BuildMeanTangent(&pass, node, tangent));
  }
  for (int k = 0; k < count; k++) derivatives[k] = GetTangent(&pass, f[k]);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpGraphCheck(graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}

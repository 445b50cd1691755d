/// Rewrites means so that the remaining graphons are few and simple.
#include "formula/calculus.h"

enum { MAX_DEPTH = 64, MAX_SPLIT_COUNT = 64 };

typedef struct {
  MfpGraph *graph;
  int split_count;
} MeanRewriter;

static PetscErrorCode RewriteMean(MeanRewriter *rewriter, int depth, MfpExpr graphon, MfpExpr f,
                                  MfpExpr *mean);

/// Moves a single-particle factor or divisor out of the graphon. `mean` stays -1 if there is none.
static PetscErrorCode RemoveFactor(MeanRewriter *rewriter, int depth, MfpExpr graphon, MfpExpr f,
                                   MfpExpr *mean)
{
  MfpGraph *graph = rewriter->graph;
  const MfpNode node = graph->nodes[graphon];

  PetscFunctionBegin;
  for (int side = node.op == MFP_DIVIDE; side < 2 && *mean < 0; side++) {
    MfpExpr factor = node.arg[side];
    if (!MfpDepends(graph, factor, MFP_ON_OTHER)) {
      PetscCall(RewriteMean(rewriter, depth, node.arg[!side], f, mean));
      *mean = MfpBinary(graph, node.op, *mean, factor);
    } else if (node.depends & MFP_ON_NETWORK) {
      PetscCall(MfpSwapParticles(graph, &factor));
      if (!MfpDepends(graph, factor, MFP_ON_OTHER))
        PetscCall(RewriteMean(rewriter, depth, node.arg[!side], MfpBinary(graph, node.op, f, factor), mean));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RewriteMean(MeanRewriter *rewriter, int depth, MfpExpr graphon, MfpExpr f,
                                  MfpExpr *mean)
{
  MfpGraph *graph = rewriter->graph;
  const MfpNode node = graph->nodes[graphon];
  const MfpOp op = depth < MAX_DEPTH ? node.op : MFP_OP_COUNT;
  const bool network = node.depends & MFP_ON_NETWORK;

  PetscFunctionBegin;
  *mean = -1;
  if (!(node.depends & MFP_ON_OTHER)) {
    *mean = MfpMultiply(graph, graphon, MfpMean(graph, MFP_ONE, false, f));
  } else if (op == MFP_NEGATE) {
    PetscCall(RewriteMean(rewriter, depth + 1, node.arg[0], f, mean));
    *mean = MfpUnary(graph, MFP_NEGATE, *mean);
  } else if (op == MFP_MULTIPLY || op == MFP_DIVIDE) {
    PetscCall(RemoveFactor(rewriter, depth + 1, graphon, f, mean));
  } else if ((op == MFP_ADD || op == MFP_SUBTRACT) && network && rewriter->split_count++ < MAX_SPLIT_COUNT) {
    MfpExpr terms[2];
    for (int k = 0; k < 2; k++) PetscCall(RewriteMean(rewriter, depth + 1, node.arg[k], f, &terms[k]));
    *mean = MfpBinary(graph, op, terms[0], terms[1]);
  }
  if (*mean >= 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (network && node.op != MFP_LOOKUP)
    *mean = MfpPair(graph, MfpMultiply(graph, graphon, MfpOther(graph, f)));
  else *mean = MfpMean(graph, graphon, false, f);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpBuildGraphonMean(MfpGraph *graph, MfpExpr graphon, MfpExpr f, MfpExpr *mean)
{
  return RewriteMean(&(MeanRewriter){graph}, 0, graphon, f, mean);
}

/// Analyses of the discontinuous operations in formulas: comparisons, sign, floor and ceil.
#pragma once

#include "formula/graph.h"

static inline bool MfpIsSwitch(MfpOp op)
{
  return op == MFP_LESS || op == MFP_LESS_EQUAL || op == MFP_EQUAL || op == MFP_SIGN || op == MFP_FLOOR ||
         op == MFP_CEIL;
}

/// Makes the switches that depend on time alone insensitive to rounding in t, so that one that lies on a step
/// has the value that exact arithmetic gives there. Replaces formulas [count] in place.
PetscErrorCode MfpSnapTimeSwitches(MfpGraph *graph, int count, MfpExpr formulas[]);

/// Builds indicators [count], each positive where a switch hides a NaN on which formulas[k] depends, as in
/// log(x) > 0 at x < 0. A NaN in a branch that is not taken does not count.
PetscErrorCode MfpBuildHiddenNanIndicators(MfpGraph *graph, int count, const MfpExpr formulas[],
                                           MfpExpr indicators[]);

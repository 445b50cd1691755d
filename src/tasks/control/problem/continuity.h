/// Classifies the switches of formulas as discontinuities, as in if(x > 0, 1 + x, 0), or kinks, as in if(x >
/// 0, x, 0) or cos(mod(x, 2*pi)). It compares the values on both sides where random line segments, of all
/// scales, cross a switch. Means, pairs, primed values and callbacks count as independent variables.
#pragma once

#include "formula/calculus.h"
#include "model/model.h"

typedef enum { MFP_CONTINUITY_UNKNOWN, MFP_CONTINUITY_KINK, MFP_CONTINUITY_DISCONTINUITY } MfpContinuity;

typedef struct {
  unsigned dependencies; ///< The state and control bits through which the optimizer can change this node.
  bool is_logical;       ///< A comparison, or a product, sum, minimum or maximum of comparisons.
  /// For a comparison, sign, floor or ceil: the continuity of the formulas across it. For an if(): its own
  /// continuity across its condition. Any other node, and any without dependencies, counts as a kink.
  MfpContinuity continuity;
} MfpContinuityNode;

typedef struct {
  MfpWalk walk;             ///< Stops at the means and primed values of a frozen population.
  MfpContinuityNode *nodes; ///< [walk.count]
} MfpContinuityAnalysis;

/// Deterministic, so the result is the same on every rank.
PetscErrorCode MfpContinuityAnalyze(MfpPool pool, MfpModel model, MfpCoupling coupling, int count,
                                    const MfpExpr formulas[], MfpContinuityAnalysis *analysis);

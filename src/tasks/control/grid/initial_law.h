/// The initial law of each label, as a quadrature rule over its random variables.
#pragma once

#include "formula/program.h"
#include "tasks/control/grid/problem.h"
#include "tasks/control/grid/quadrature.h"

typedef struct {
  const MfpGridProblem *problem;
  MfpGridRule rule;
  MfpProgram program;
  double label;
  const double **inputs;
  /// [outputs][rule nodes] The continuous states, and then the probability of each level of each finite
  /// state.
  double **values;
} MfpGridInitialLaw;

/// Collective. The rule has about `axis_node_count` nodes for each random variable, or fewer if there are
/// several.
PetscErrorCode MfpGridInitialLawCreate(MfpPool pool, const MfpGridProblem *problem, int64_t axis_node_count,
                                       MfpGridInitialLaw *law);

/// Fills `values` for a label.
void MfpGridInitialLawEvaluate(MfpGridInitialLaw *law, double label);

/// Returns the probability of a mode at one node of the rule.
double MfpGridInitialLawGetProbability(const MfpGridInitialLaw *law, int mode, int64_t node);

/// Quadrature rules for the random variables of a model.
#pragma once

#include "formula/graph.h"

/// Nodes and weights for the joint law of some formulas. The weights sum to 1.
typedef struct {
  int variable_count;
  MfpExpr *variables; ///< [variable_count]; nullptr for a rule of a standard normal variable.
  int64_t node_count;
  double *nodes;   ///< [variable_count][node_count]
  double *weights; ///< [node_count]
} MfpGridRule;

/// Creates the Gauss-Hermite rule of a standard normal variable, for smooth integrands.
PetscErrorCode MfpGridCreateHermiteRule(MfpPool pool, int node_count, MfpGridRule *rule);

/// Creates the trapezoidal rule of a standard normal variable, for integrands with kinks or discontinuities.
PetscErrorCode MfpGridCreateTrapezoidalRule(MfpPool pool, double spacing, MfpGridRule *rule);

/// Creates a tensor-product rule for the random variables in formulas [count]. It has at most
/// `max_node_count` nodes, and at most `max_axis_count` for each variable.
PetscErrorCode MfpGridCreateProductRule(MfpPool pool, const MfpGraph *graph, int count,
                                        const MfpExpr formulas[], int64_t max_node_count,
                                        int64_t max_axis_count, MfpGridRule *rule);

/// Creates a rule of few nodes for a formula, such as a jump size, that may also depend on other variables.
/// If its random variables enter through one subexpression, this is the Gauss rule of that subexpression's
/// law, which is exact for a law with at most `node_count` values.
PetscErrorCode MfpGridCreateCompactRule(MfpPool pool, const MfpGraph *graph, MfpExpr formula, int node_count,
                                        MfpGridRule *rule);

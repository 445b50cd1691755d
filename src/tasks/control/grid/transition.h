/// One step of a model as formulas: a finite set of weighted branches, each with its next states.
///
/// On a finite horizon the weights are probabilities, and the branches are the nodes of a quadrature of the
/// model's Euler step. In a stationary problem they are the rates of a Markov chain on the mesh that
/// approximates the model's generator.
#pragma once

#include "tasks/control/grid/filter.h"
#include "tasks/control/grid/formulas.h"
#include "tasks/control/grid/mesh.h"

typedef struct {
  MfpExpr weight, mode, states[MFP_GRID_MAX_DIMENSION];
  MfpExpr level_offset; ///< The part of `mode` that the finite states give.
  bool has_exited;      ///< It is absorbed or reset, so nothing else moves it in this step.
} MfpGridBranch;

typedef struct {
  int branch_count;
  MfpGridBranch *branches;
  MfpExpr cost;      ///< Of the step, or per unit time if stationary. It includes the exit cost.
  MfpExpr violation; ///< Positive where a rate is negative or a step's probabilities exceed 1.
  MfpExpr exit_rate; ///< The operand of exit_rate().
  MfpExpr control_bounds[MFP_GRID_MAX_CONTROL_COUNT][2]; ///< With those that boundary.x = constrain implies.
  /// The additive noise of each axis that the branches omit and the filter applies, as a variance per step.
  MfpExpr filtered_variances[MFP_GRID_MAX_DIMENSION];
  MfpGridExtension extensions[MFP_GRID_MAX_DIMENSION][2];
} MfpGridTransition;

/// What an agent minimises in one step, compiled for blocks of points:
///
///     Q(a) = cost + sum over branches of weight * (spline at the branch's states) + sum of multiplier *
///     operand
///
/// The spline holds the discounted value after the step. In a stationary problem, where the weights are
/// rates, it is replaced by its difference from the point's own value. Only the social optimum has
/// multipliers.
#pragma once

#include "tasks/control/grid/transition.h"

typedef struct {
  const MfpGridProblem *problem;
  const MfpGridSpline *spline;
  int branch_count;
  double **slots; ///< The current block: the problem's slots, and then the spline's results for each branch.
  double *locations; ///< [branches][1 + dimension][MFP_GRID_BLOCK_SIZE]

  // The outputs of each set of formulas are listed in order.
  MfpGridFormulas locate; ///< The rows of `locations`.
  MfpGridFormulas
      weights; ///< The cost, with multipliers if stationary and without; the violation; the weights.
  MfpGridFormulas value; ///< Q.
  MfpGridFormulas
      derivatives; ///< Q, its gradient in the controls, and the rows of its Hessian's lower triangle.
  /// For each control, its bounds and the fraction of the domain that a unit of it moves the state in a step.
  MfpGridFormulas bounds;
  MfpGridFormulas field_derivatives; ///< Of the social optimum: Q, and its derivative by each field.
} MfpGridObjective;

enum {
  MFP_GRID_OUTPUT_LAGRANGIAN,
  MFP_GRID_OUTPUT_COST,
  MFP_GRID_OUTPUT_VIOLATION,
  MFP_GRID_OUTPUT_FIRST_WEIGHT
};

/// Returns the operand of a field under a transition.
static inline MfpExpr MfpGridGetOperand(const MfpGridField *field, const MfpGridTransition *transition)
{
  return field->kind == MFP_GRID_FIELD_EXIT_RATE ? transition->exit_rate : field->operand;
}

/// Collective. `usage` is MFP_GRID_USED_RUNNING, or MFP_GRID_USED_TERMINAL for the step without controls.
PetscErrorCode MfpGridObjectiveCreate(MfpPool pool, const MfpGridMesh *mesh, const MfpGridSpline *spline,
                                      const MfpGridTransition *transition, unsigned usage,
                                      MfpGridObjective *objective);

/// Makes the points of `slots` from `first` on the current block.
void MfpGridObjectiveSelectBlock(MfpGridObjective *objective, double *const slots[], int64_t first);

/// Evaluates `value`, `derivatives` or `field_derivatives` on `count` points of the current block.
void MfpGridObjectiveEvaluate(MfpGridObjective *objective, MfpGridFormulas formulas, int count,
                              double *outputs, int64_t stride);

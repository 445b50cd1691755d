/// The operations on lists of branches from which both kinds of transition are built.
#pragma once

#include "tasks/control/grid/quadrature.h"
#include "tasks/control/grid/transition.h"

typedef struct {
  MfpPool pool;
  const MfpGridProblem *problem;
  MfpGridTransition *transition;
  MfpExpr end_time;                          ///< Of the step.
  MfpExpr bounds[MFP_GRID_MAX_DIMENSION][2]; ///< At that time.
  MfpGridRule reset_rules[MFP_GRID_MAX_DIMENSION];
  MfpGridRule rayleigh_rule; ///< For the reflections within an Euler step.
} MfpGridBranchBuilder;

/// Collective. Starts an empty transition.
PetscErrorCode MfpGridBeginBranches(MfpPool pool, const MfpGridProblem *problem,
                                    MfpGridTransition *transition, MfpGridBranchBuilder *builder);

/// Returns the branch in which a living agent keeps its states, with weight 1.
MfpGridBranch MfpGridGetRestingBranch(const MfpGridProblem *problem);

/// Collective. Appends a branch, unless its weight is zero. The array of branches may move.
PetscErrorCode MfpGridAddBranch(MfpGridBranchBuilder *builder, MfpGridBranch branch);

/// Returns the distance of `state` from a bound, which is positive inside.
MfpExpr MfpGridBuildDistance(const MfpGridBranchBuilder *builder, int axis, int side, MfpExpr state);

/// Returns the state at a distance inside a bound.
MfpExpr MfpGridBuildStateAtDistance(const MfpGridBranchBuilder *builder, int axis, int side,
                                    MfpExpr distance);

/// Collective. Appends the absorption or reset of `branch` at a bound, with its weight multiplied by
/// `fraction`.
PetscErrorCode MfpGridAddExit(MfpGridBranchBuilder *builder, MfpGridBranch branch, int axis, int side,
                              MfpExpr fraction);

/// Collective. Appends `branch` after applying the boundaries to its end point. If `spacings` [dimension] is
/// not nullptr, the branch is a move to a neighbouring node, which reaches a bound within one spacing sooner.
PetscErrorCode MfpGridAddBoundedBranch(MfpGridBranchBuilder *builder, MfpGridBranch branch,
                                       const double *spacings);

/// Collective. Creates the quadrature of a jump's size: sizes and weights [count].
PetscErrorCode MfpGridDiscretiseJump(MfpGridBranchBuilder *builder, const MfpJump *jump, int *count,
                                     MfpExpr **sizes, const double **weights);

/// Builds transition number `index` out of the current level of a finite state: its rate, and the change in
/// the mode. Returns false if no level has that many.
bool MfpGridSelectLevelChange(const MfpGridProblem *problem, const MfpGridDiscreteState *state, int index,
                              MfpExpr *rate, MfpExpr *mode_change);

/// Collective. Narrows the control bounds so that the drift of each constrained axis stays within
/// drift_bounds [dimension][2].
PetscErrorCode MfpGridConstrainControls(MfpGridBranchBuilder *builder, const MfpExpr drift_bounds[][2]);

/// Adds up the branches that have the same mode and states.
void MfpGridMergeBranches(MfpGraph *graph, MfpGridTransition *transition);

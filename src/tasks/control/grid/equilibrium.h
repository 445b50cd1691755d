/// Solves a system: finds the fields to which the best response is the feedback that produces them.
///
/// For a game that is the Nash equilibrium. For the social optimum the fields include the multipliers, which
/// charge each agent for its effect on the others. Anderson acceleration runs first, with a continuation in
/// the coupling if it stalls. Fictitious play takes over if that fails too, as it does where the best
/// response is discontinuous.
#pragma once

#include "tasks/control/grid/system.h"

typedef struct {
  double tolerance; ///< Of the cost, relative to MfpGridGetCostScale.
  int64_t max_iteration_count;
  bool is_cold;        ///< The system's controls are no guess.
  bool is_global;      ///< The result is checked with the global search over the controls.
  bool is_preliminary; ///< The result only serves to choose the domain.
  bool skips_acceleration;
  double max_error; ///< The tolerance of fictitious play, which converges slowly.
} MfpGridEquilibriumPlan;

typedef struct {
  MfpGridTotals totals;
  double gap;      ///< What a best response saves: the exploitability, or the social optimum's duality gap.
  double residual; ///< The largest relative change of a field in one iteration.
  double drift; ///< Of fictitious play: the change of the mean cost, plus the standard deviation of the cost.
  int64_t iteration_count;

  bool is_converged, used_fictitious_play, found_other_basin;
} MfpGridEquilibrium;

const MfpGridScheme *MfpGridGetScheme(const MfpGridProblem *problem);

/// Returns the magnitude to which errors of `cost` are compared. It is |cost| unless that nearly vanishes.
double MfpGridGetCostScale(const MfpGridSystem *system, double cost);

/// Collective. Starts from the system's fields and controls. Fails if the first best response is not finite.
PetscErrorCode MfpGridSolveEquilibrium(MfpGridSystem *system, const MfpGridEquilibriumPlan *plan,
                                       MfpGridEquilibrium *result);

/// Collective. Fails with a message that says why, unless the result has converged and its probabilities are
/// valid.
PetscErrorCode MfpGridCheckEquilibrium(const MfpGridSystem *system, const MfpGridEquilibrium *result);

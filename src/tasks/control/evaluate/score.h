/// Scores a strategy on independent populations, paired on the same noise with a reference policy if there is
/// one.
#pragma once

#include "tasks/control/problem/problem.h"

/// Populations are added until the standard errors meet the tolerances, or `max_path_count` is reached.
typedef struct {
  MfpModel model;
  MfpStrategy strategy;
  const MfpPolicy *reference; ///< Optional.
  int64_t particle_count, max_path_count;
  /// Independent players with equal weights, instead of stratified antithetic pairs.
  bool finite_population;
  uint32_t iteration;      ///< The noise iteration, as an offset from MFP_SCORING_ITERATION.
  double cost_tolerance;   ///< Relative.
  double gap_tolerance;    ///< A standard error below a tenth of the gap also suffices.
  double excess_tolerance; ///< If positive, the absolute tolerance that replaces `gap_tolerance`.
} MfpScorePlan;

typedef struct {
  int64_t population_count;
  double cost, cost_error;
  double clipped_fraction; ///< The fraction of steps that ended on a state's bound.
  // With a reference:
  double reference_cost, reference_error;
  double excess, excess_error; ///< cost - reference cost
  double gap, gap_error;       ///< excess / |reference cost|
  double control_error;        ///< The L2 distance of the two control processes, relative to the reference.
} MfpScore;

/// Returns the plan that the deck specifies, with control->reference_policy as the reference of any other
/// strategy.
MfpScorePlan MfpScoreGetPlan(MfpControl control, MfpStrategy strategy);

/// Returns a plan for intermediate checks: one round of mean-field populations, without a reference, on noise
/// that is independent of the reported score's.
MfpScorePlan MfpScoreGetCheckPlan(MfpControl control, MfpStrategy strategy);

/// Collective. Declares the memory of the plan that the deck specifies, before MfpRunBegin.
PetscErrorCode MfpScoreDeclareMemory(MfpControl control);

/// Collective. The model's initial law may change between calls. The cost may be infinite or NaN.
PetscErrorCode MfpScoreStrategy(MfpControl control, const MfpScorePlan *plan, MfpScore *score);

/// Collective. Fails if the cost is not finite.
PetscErrorCode MfpScoreCheckFinite(MfpRun run, const MfpScore *score);

/// Collective. Sets means [steps + 1][count] to the population means of formulas [count] at each time,
/// averaged over a few populations of the plan.
PetscErrorCode MfpScoreObserveMeans(MfpControl control, const MfpScorePlan *plan, int count,
                                    const MfpExpr formulas[], double means[]);

/// Collective. Estimates `coefficient` such that N interacting particles bias the cost by coefficient / N, or
/// 0 if the bias is not significant. Raises the default control.scoring_particles until the bias is
/// negligible.
PetscErrorCode MfpScoreAdaptParticleCount(MfpControl control, MfpStrategy strategy, double *coefficient);

/// Collective. Writes the score to the summary.
PetscErrorCode MfpScoreReport(MfpRun run, const MfpScorePlan *plan, const MfpScore *score);

/// Collective. Records the first scored population: observables in the summary, and the outputs of [record]
/// in the results, with the Riccati feedback's under "riccati/".
PetscErrorCode MfpScoreRecord(MfpControl control, const MfpScorePlan *plan, MfpFile results);

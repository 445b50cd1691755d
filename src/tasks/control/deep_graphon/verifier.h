/// Measures how far a strategy is from the solution, with a method that is independent of the one that found
/// it: the Riccati equations, else the grid solver if it is cheap, else restarts from dispersed controls.
#pragma once

#include "tasks/control/deep_graphon/learner.h"

typedef enum {
  MFP_VERIFICATION_NONE,
  MFP_VERIFICATION_RICCATI,
  MFP_VERIFICATION_GRID,
  MFP_VERIFICATION_RESTARTS
} MfpVerificationKind;

typedef struct {
  /// Of the strategy's training. nullptr if it was not trained in this run; then only a game's exploitability
  /// is measured.
  const MfpTrainSettings *training;
  int64_t default_iteration_count;
  const MfpDeepOnetSettings *network; ///< Of the restarts. nullptr selects the default.
  bool restarts_from_default; ///< The strategy is not Deep Graphon's, so its default start is an independent
                              ///< check.
} MfpVerifierPlan;

typedef struct {
  MfpControl control;
  MfpVerifierPlan plan;
  MfpVerificationKind kind;
  int assessment_count;
  double particle_bias_coefficient; ///< N particles bias the cost by this over N.
  MfpStrategy best_restart;         ///< Of a social optimum; its policy is nullptr if there is none.
  bool skips_dispersed_starts;      ///< They did not improve on a game's previous best response.
} MfpVerifier;

typedef struct {
  double cost, cost_error;
  double cost_scale;             ///< The |cost| to which tolerances refer.
  double excess, exploitability; ///< Over the reference's or the best restart's cost; NAN if not measured.
  double exploitability_error;
  /// The larger of the two over `cost_scale`, and its standard error. A game counts the absolute excess.
  double error, standard_error;
  double target_error;                  ///< Above this error, further training is worthwhile.
  double particle_bias, smoothing_bias; ///< Of the cost in training, over `cost_scale`.
  MfpStrategy teacher;                  ///< A better solution to continue from; its policy may be nullptr.
} MfpAssessment;

/// Collective. Declares the memory that verifies a strategy after this `training`, before MfpRunBegin.
PetscErrorCode MfpVerifierDeclareMemory(MfpControl control, const MfpTrainSettings *training);

MfpVerifier MfpVerifierCreate(MfpControl control, MfpVerifierPlan plan);

/// Whether the run is long enough for the grid, dispersed restarts and further training.
bool MfpVerifierIsThorough(const MfpVerifier *verifier);

/// Collective. Assesses a strategy that was trained at `resolution`. May return with run->stopped set.
PetscErrorCode MfpVerifierAssess(MfpVerifier *verifier, MfpStrategy strategy, MfpResolution resolution,
                                 MfpAssessment *assessment);

/// Whether the error exceeds `threshold`, and is not explained by sampling noise.
static inline bool MfpAssessmentExceeds(const MfpAssessment *assessment, double threshold)
{
  return !(assessment->error <= fmax(threshold, 3 * assessment->standard_error));
}

/// Raises the parts of `resolution` whose bias is too large, within their limits. Returns whether any
/// changed.
bool MfpVerifierRaiseResolution(const MfpVerifier *verifier, const MfpAssessment *assessment,
                                MfpResolution *resolution);

/// Sets `reason` to why the strategy is not within control.tolerance, or to nullptr if no check failed.
PetscErrorCode MfpVerifierFindFailure(const MfpVerifier *verifier, const MfpAssessment *assessment,
                                      const char **reason);

/// Collective. Writes the verdict to the summary. If there is a `failure_reason`, it fails, unless
/// `allows_failure` is set or the user lowered train.iterations. `method_name` starts the message.
PetscErrorCode MfpVerifierConclude(const MfpVerifier *verifier, MfpStrategy strategy,
                                   const MfpAssessment *assessment, const char *method_name,
                                   const char *failure_reason, bool allows_failure);

/// Collective. Assesses and reports a strategy that was not trained in this run.
PetscErrorCode MfpAssessFixedStrategy(MfpControl control, MfpStrategy strategy);

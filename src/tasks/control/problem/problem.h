/// A control problem, and the interfaces of its solution methods.
#pragma once

#include "model/terms.h"
#include "nn/deeponet.h"
#include "particles/system.h"

typedef enum {
  MFP_METHOD_DEEP_GRAPHON,
  MFP_METHOD_DEEP_BSDE,
  MFP_METHOD_RICCATI,
  MFP_METHOD_GIVEN,
  MFP_METHOD_GRID
} MfpMethodKind;
typedef enum { MFP_EQUILIBRIUM_SOCIAL, MFP_EQUILIBRIUM_NASH } MfpEquilibrium;

/// The keys of [control].
typedef struct {
  int method, equilibrium;
  double cost_tolerance, gap_tolerance;
  int64_t max_path_count, scoring_particle_count, player_count, test_law_count, response_iteration_count;
  int64_t riccati_time_count, segment_count, fixed_point_iteration_count;
  double tolerance, mismatch_tolerance;
  bool verify, compare, reduce_variance;
  MfpDeepOnetSettings network;
} MfpControlSettings;

extern const MfpSection mfp_control_section;

/// The upper limit of control.sweeps.
enum { MFP_MAX_FIXED_POINT_ITERATIONS = 14 };

typedef struct MfpControl_ {
  MfpRun run;
  MfpControlSettings settings;
  MfpModel model;
  MfpCoupling coupling;        ///< Frozen for a Nash equilibrium, differentiated for the social optimum.
  struct MfpRiccati_ *riccati; ///< The exact solution, valid for every initial law, or nullptr.
  struct MfpGridSolver_ *grid_solver; ///< The grid solution that verifies a learned control, or nullptr.
  /// The feedback of the Riccati or grid solution that scoring compares with, or nullptr.
  const MfpPolicy *reference_policy;
  bool is_linear_quadratic;
  bool adapts_scoring_particle_count; ///< control.scoring_particles has its default value.
} *MfpControl;

/// Whether a formula of the model contains a pair(), whose cost is quadratic in the particle count.
bool MfpModelHasPairs(MfpModel model);

/// Whether the drifts, the noise or the costs depend on the population.
bool MfpModelHasInteraction(MfpModel model);

/// Whether the law differs between populations, through a random initial law or common noise.
bool MfpModelHasRandomLaw(MfpModel model);

/// Whether `error_code` is an input error that all ranks of the run have raised, so that it can be handled.
static inline bool MfpErrorIsRecoverable(MfpRun run, PetscErrorCode error_code)
{
  return error_code == PETSC_ERR_USER_INPUT && MfpErrorIsCollective(run->comm);
}

/// A rule that sets the controls of any particle system of the model.
typedef struct {
  const MfpPolicy *policy; ///< nullptr selects the model's policy formulas.
  /// Optional, for a control that is not a feedback. Collective over the system's ranks. Called at the start
  /// of each solve to precompute the controls for that noise sample.
  PetscErrorCode (*prepare)(void *policy_context, MfpSystem system);
  const struct MfpFeedback *feedback; ///< The network behind the policy, or nullptr.
} MfpStrategy;

/// Returns the policy a = 0, which a system clips to the bounds. It refers to `control`.
MfpPolicy MfpControlGetZeroPolicy(MfpControl control);

/// Calls MfpSystemStart and then the strategy's `prepare`.
PetscErrorCode MfpStrategyStart(MfpStrategy strategy, MfpSystem system, uint32_t iteration,
                                int64_t first_population, bool record);

/// The implementation of one value of control.method. Every call is collective over the run; `report` may be
/// nullptr.
typedef struct {
  const char *name;
  unsigned terms;                     ///< The MfpTerm bits that it supports.
  int64_t min_scoring_particle_count; ///< The lower bound of the default control.scoring_particles.
  bool reports_scores;                ///< `report` writes the cost, so the task does not score the strategy.
  /// Reads the method's keys, resolves model.particles and allocates. Called between MfpModelSetUp and
  /// MfpRunBegin.
  PetscErrorCode (*create)(MfpControl control, void **method);
  /// Computes the strategy, or returns early with run->stopped set.
  PetscErrorCode (*solve)(void *method, MfpStrategy *strategy);
  /// Writes the method's summary entries and results. Called after scoring, or after a stop request.
  PetscErrorCode (*report)(void *method, MfpFile results);
} MfpControlMethod;

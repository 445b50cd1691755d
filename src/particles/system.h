/// The particles of a formula model under a feedback policy, with their cost and its adjoint:
///
///     MfpSystemStart, MfpSystemSolve, MfpSystemSolveAdjoint
///
/// A rank holds a range of the particles of several populations, which advance together. Every call is
/// collective over the ranks that share them. A step takes one allreduce, or two if means contain controls.
#pragma once

#include "backend/backend.h"
#include "formula/calculus.h"
#include "particles/evaluator.h"
#include "particles/step.h"

/// This rank's particles of one population, at the start of a step.
typedef struct {
  MfpStep step;                   ///< A record at the horizon has index = step count.
  int population;                 ///< The index among this rank's populations.
  int64_t count;                  ///< May be zero.
  const double *labels, *weights; ///< [count]
  const double *states;           ///< [states][count]
  bool uses_buffers;              ///< That of the system's policy.
} MfpPolicyView;

/// A feedback a(t, u, x, Phi), where Phi [feature_count] is a sum over the population. No callback may
/// communicate. The system clips the controls to their bounds. `v_bar` is dLoss/dv, including the weights.
typedef struct {
  int feature_count; ///< If 0, the two compute_features callbacks may be nullptr.
  void *context;
  /// Adds this rank's partial sum of Phi to `features`, which is zero on entry.
  PetscErrorCode (*compute_features)(void *context, const MfpPolicyView *view, double *features);
  /// Computes controls [controls][count] from Phi.
  PetscErrorCode (*evaluate_policy)(void *context, const MfpPolicyView *view, const double *features,
                                    double *controls);
  /// Accumulates into the parameter gradient and states_bar, and this rank's partial sum into features_bar.
  PetscErrorCode (*evaluate_policy_adjoint)(void *context, const MfpPolicyView *view, const double *features,
                                            const double *controls_bar, double *states_bar,
                                            double *features_bar);
  /// Receives features_bar summed over the ranks. states_bar is nullptr if the population is frozen.
  PetscErrorCode (*compute_features_adjoint)(void *context, const MfpPolicyView *view,
                                             const double *features_bar, double *states_bar);
  /// Optional. Receives dLoss/d(states at the end of the step) [states][count] before the step's adjoint, and
  /// may modify it, as a control variate does.
  PetscErrorCode (*adjust_costate)(void *context, const MfpPolicyView *view, double *next_bar);
  /// The callbacks declare their accesses to the arrays that they receive; see backend/backend.h. Otherwise
  /// the system makes those arrays current on the host.
  bool uses_buffers;
} MfpPolicy;

typedef struct MfpSystem_ *MfpSystem;

typedef struct {
  MPI_Comm comm;          ///< The ranks that share the particles.
  int population_count;   ///< On this rank; may be zero.
  int64_t particle_count; ///< In each population.
  int64_t seed;
  bool antithetic;         ///< Particles form antithetic pairs with one label and opposite samples.
  bool finite_game;        ///< Uniform labels and equal weights, regardless of the strata.
  const MfpPolicy *policy; ///< Copied. nullptr selects the model's policy formulas.
  /// Solves may save their trajectory, for the adjoint or for use as a frozen population.
  bool save_trajectory;
  MfpCoupling coupling; ///< Of the adjoint: COUPLED for the social optimum, FROZEN for Nash.
  /// Optional: a system of the same shape, whose last saved trajectory supplies the means, the primed values
  /// and the states of the policy's features. The particles then deviate from it without affecting it, as in
  /// a best response or the finite-difference check of a Nash gradient.
  MfpSystem frozen_population;
  /// The backward pass also fills `parameter_gradient`. The model must be rebuilt as differentiable.
  bool differentiates_parameters;
  /// Takes two steps for each of the model's, on the same Brownian paths and jumps. The policy still sees the
  /// model's steps.
  bool halves_steps;
} MfpSystemPlan;

struct MfpSystem_ {
  MfpPool pool;
  MfpModel model;
  MfpSystemPlan plan;
  MfpLabels labels;
  /// The model's states, and then auxiliary ones for exit_rate() and root(). It is the `states` of all shapes
  /// here.
  int state_count;
  MfpRandomStream stream; ///< The first population's Brownian stream at step 0.
  double *cost;           ///< [population_count] this rank's partial sum of the cost so far.
  double *clipped_weight; ///< [population_count] partial sum of the clipped weight over the steps.
  /// [population_count][parameters] partial sums of dLoss/d parameter, with the policy held fixed. An entry
  /// is NaN if the parameter moves a discontinuity or a jump rate.
  double *parameter_gradient;
  struct MfpSystemWork *work;
};

/// Call it after MfpModelSetUp. It uses model.scheme, which must be Euler-Maruyama with `save_trajectory`.
/// The horizon must be finite (see particles/stationary.h), and each root() fixed or instantaneous.
PetscErrorCode MfpSystemCreate(MfpPool pool, MfpModel model, const MfpSystemPlan *plan, MfpSystem *created);

/// Resets the time and the cost, and samples the initial states, which the caller may then overwrite. The
/// samples depend on the seed, `iteration` and the population's index in the batch, counted from
/// `first_population`; they do not depend on the rank count or the policy.
PetscErrorCode MfpSystemStart(MfpSystem system, uint32_t iteration, int64_t first_population,
                              bool save_trajectory);

/// Returns [populations][states][local particles] at the current time, on the host, where the caller may
/// modify them. The pointer is valid until the next step or observation.
double *MfpSystemGetStates(MfpSystem system);

/// As MfpSystemGetStates, but the caller declares its accesses, so the states can stay on a device.
double *MfpSystemGetStateBuffer(MfpSystem system);

/// Makes `cost` and `clipped_weight` current on the host. The last step does so itself.
void MfpSystemFetchTotals(MfpSystem system);

/// Sets the time of a system whose states the caller has restored.
void MfpSystemSetStepIndex(MfpSystem system, int64_t index);

/// Returns the name of a state, or the name of the root() or the text "exit_rate()" that an auxiliary state
/// is for.
const char *MfpSystemGetStateName(MfpSystem system, int state);

/// Return the number of steps taken, the number up to the horizon, and the time t_index.
int64_t MfpSystemGetStepIndex(MfpSystem system);
int64_t MfpSystemGetStepCount(MfpSystem system);
double MfpSystemGetTime(MfpSystem system, int64_t index);

static inline bool MfpSystemIsFinished(MfpSystem system)
{
  return MfpSystemGetStepIndex(system) == MfpSystemGetStepCount(system);
}

/// Returns [populations][states][local particles] at t_index of the saved trajectory. The caller declares its
/// accesses.
const double *MfpSystemGetSavedStates(MfpSystem system, int64_t index);

/// Returns [populations][states][local particles], the Brownian part of the last step's increments. The plan
/// must have `save_trajectory` and a policy with `adjust_costate`. The caller declares its accesses.
const double *MfpSystemGetNoiseIncrements(MfpSystem system);

/// Take one step, and all remaining steps. The last step adds the terminal cost.
PetscErrorCode MfpSystemStep(MfpSystem system);
PetscErrorCode MfpSystemSolve(MfpSystem system);

/// A term of the loss: `weight` times the sum over the populations of a formula's mean at t_step_index.
typedef struct {
  int64_t step_index;
  MfpEvaluator adjoint; ///< From MfpSystemCreateObservationAdjoint.
  double weight;
} MfpObservation;

/// `f` may contain controls only if the model's policy formulas set them.
PetscErrorCode MfpSystemCreateObservationAdjoint(MfpSystem system, MfpExpr f, MfpEvaluator *evaluator);

/// As MfpSystemSolveAdjoint, for a loss that also has observations [observation_count], in order of time.
PetscErrorCode MfpSystemSolveObservedAdjoint(MfpSystem system, double scale, int64_t observation_count,
                                             const MfpObservation observations[]);

/// Runs the backward pass over a saved trajectory, for Loss = scale times the sum of the populations' costs.
static inline PetscErrorCode MfpSystemSolveAdjoint(MfpSystem system, double scale)
{
  return MfpSystemSolveObservedAdjoint(system, scale, 0, nullptr);
}

/// Not collective. Computes increments [local particles] = dW of Brownian motion `source` (see
/// MfpDiffusionCoefficient) over a step of the last solve.
void MfpSystemSampleIncrements(MfpSystem system, const MfpPolicyView *view, int source, double *increments);

/// An observer evaluates formulas of the states and clipped controls at the system's current time. It
/// evaluates the policy only if the formulas contain a control. At the horizon, an MfpPolicy's controls are
/// those of the last step.
PetscErrorCode MfpSystemCreateObserver(MfpSystem system, int output_count, const MfpOutput outputs[],
                                       MfpEvaluator *observer);
PetscErrorCode MfpSystemObserve(MfpSystem system, MfpEvaluator observer, double *const outputs[]);

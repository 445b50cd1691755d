/// The internals of a system. system_formulas.c and system_adjoint.c compile its evaluators, system_inputs.c
/// supplies their inputs, schemes.c and roots.c run them, and system.c drives the steps.
#pragma once

#include "particles/bracket.h"
#include "particles/splitting.h"
#include "particles/system.h"

/// One row for each step of a system that saves trajectories, and a last one for all other evaluations.
typedef struct {
  int64_t row_length;
  double *values;
} MfpStepTape;

/// A root() that is solved at every step, and kept in an auxiliary state.
typedef struct {
  int aggregate, state;
  MfpEvaluator condition;
  MfpBracket *brackets; ///< [population_count]
} MfpSystemRoot;

struct MfpSystemWork {
  /// The model with discount, densities, exit rates and roots expanded, and with the auxiliary states.
  MfpModel model;
  int exit_state; ///< The auxiliary state that is 1 after an exit, or -1.
  int root_count;
  MfpSystemRoot *roots;
  double *root_conditions; ///< [population_count]

  int64_t step_index, step_count, local_length;
  bool is_saving;
  double *trajectory; ///< [local_length], times step_count + 1 with `save_trajectory`.

  MfpPolicy policy; ///< All zeros without one.
  MfpFusedReduction forward, backward;
  MfpEvaluator initial, terminal;
  /// Writes the next states for Euler's scheme, and otherwise the drift and the noise increments.
  MfpEvaluator step;
  MfpEvaluator drift, jacobian, events; ///< Of the schemes weak2 and split; `events` is optional.
  MfpStiffIntegrator stiff_integrator;
  double *drifts, *noise_increments, *start_states; ///< [local_length] each, if needed.
  double *applied_controls;                         ///< A policy's clipped controls in the last step taken.
  MfpStepTape controls, features, means;
  int taped_mean_count;

  MfpEvaluator step_adjoint, terminal_adjoint, initial_adjoint;

  double scale;            ///< The factor of the cost in the loss.
  double *costates;        ///< [local_length] dLoss/dX at the time that the backward pass has reached.
  double *states_bar;      ///< [local_length] the same one step earlier, while it is computed.
  double *costate_changes; ///< [local_length] what `adjust_costate` adds, if it must bypass a boundary.
  double *controls_bar;

  // The evaluation in progress, for the policy.
  MfpStep current_step;
  const double *current_states;
  bool skips_policy;
};

/// The bound formulas of one step.
typedef struct {
  MfpExpr *initial, *drift, *noise_increments, *next; ///< [states]
  MfpExpr *increments;                                ///< [states] h drift + noise_increments
  MfpExpr *controls;                                  ///< [controls]
  bool *has_events;         ///< [states] whether `next` is more than the result of drift and diffusion.
  MfpExpr cost, event_cost; ///< For Euler's scheme, `cost` includes `event_cost`.
  MfpExpr is_clipped, terminal_cost;
} MfpStepFormulas;

/// The outputs of the step's evaluator.
enum {
  MFP_STEP_STATES,
  MFP_STEP_NOISE,
  MFP_STEP_COST,
  MFP_STEP_CLIPPED,
  MFP_STEP_MEANS,
  MFP_STEP_CONTROLS,
  MFP_STEP_OUTPUT_COUNT
};

static inline bool MfpSystemUsesEuler(MfpSystem system)
{
  const int scheme = system->model->settings.scheme;
  return scheme == MFP_SCHEME_EULER || scheme == MFP_SCHEME_TAMED;
}

static inline bool MfpSystemStoresNoise(MfpSystem system)
{
  return !MfpSystemUsesEuler(system) || (system->plan.save_trajectory && system->work->policy.adjust_costate);
}

/// Returns the offset of a population in an array with `column_count` values for each particle.
static inline int64_t MfpSystemGetOffset(MfpSystem system, int population, int column_count)
{
  return (int64_t)population * column_count * system->labels.local.count;
}

/// Returns step `index`, or the instant of the horizon if that is the step count. Nothing is saved in it.
MfpStep MfpSystemGetStep(MfpSystem system, int64_t index);

/// Makes an evaluation at `step` and `states` the current one, and returns its inputs.
MfpInputs MfpSystemPrepareInputs(MfpSystem system, MfpStep step, const double *states);

/// Returns the row of a tape for the current evaluation.
double *MfpSystemGetTapeRow(MfpSystem system, const MfpStepTape *tape);

/// Returns one population's part of `array` [populations][length] for a callback of the policy: on the host,
/// unless the policy declares its own accesses.
double *MfpSystemGetPolicyArray(MfpSystem system, const double *array, int population, int64_t length,
                                MfpAccess access);

/// Returns one population of `states` in the current evaluation.
MfpPolicyView MfpSystemGetView(MfpSystem system, int population, const double *states);

/// Copies the plan's policy, and connects it to the evaluators' reductions.
void MfpSystemAttachPolicy(MfpSystem system);

/// Copies formulas [count] of the system's model into those of the expanded model.
PetscErrorCode MfpSystemExpandFormulas(MfpSystem system, int count, const MfpExpr formulas[],
                                       MfpExpr **expanded);

/// Turns formulas [count] of the expanded model into those of this system: controls are clipped or replaced
/// by the policy's formulas, and the population may be that of another system.
PetscErrorCode MfpSystemBindFormulas(MfpSystem system, int count, MfpExpr formulas[]);

/// Compiles bound formulas. `is_rare` avoids the memory of cached values.
PetscErrorCode MfpSystemCompileOutputs(MfpSystem system, int count, const MfpOutput outputs[],
                                       MfpFusedReduction reduction, bool is_rare, MfpEvaluator *evaluator);

PetscErrorCode MfpSystemBuildStep(MfpSystem system, MfpStepFormulas *step);

/// Compiles the backward pass, and lists the means [taped_mean_count] that the forward step must save for it.
PetscErrorCode MfpSystemCompileAdjoint(MfpSystem system, const MfpStepFormulas *step, MfpExpr **taped_means);
PetscErrorCode MfpSystemCompileForward(MfpSystem system, const MfpStepFormulas *step,
                                       const MfpExpr taped_means[]);

/// Allocates the work arrays of model.scheme, and takes one step of it. `next` is `states` unless they are
/// saved.
PetscErrorCode MfpSystemSetUpScheme(MfpSystem system);
PetscErrorCode MfpSystemAdvance(MfpSystem system, MfpStep step, double *states, double *next);

/// Sets the roots' auxiliary states at the current time. A root without a sign change becomes NaN, and stays
/// so.
PetscErrorCode MfpSystemSolveRoots(MfpSystem system, double *states);

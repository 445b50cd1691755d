/// Trains a feedback on its simulated cost with the exact adjoint of the time steps: for the social optimum,
/// for the Nash equilibrium, or as one agent's best response to a population that follows another strategy.
#pragma once

#include "tasks/control/deep_graphon/control_variate.h"
#include "tasks/control/deep_graphon/training_policy.h"
#include "tasks/control/problem/problem.h"
#include "train/trainer.h"

/// The approximations of the model in training. Each biases the cost, less so as it increases.
typedef struct {
  int64_t particle_count;
  double sharpness; ///< Of the ramps that replace discontinuities.
} MfpResolution;

typedef struct {
  MfpModel model;
  const MfpProcessGrid *process_grid;
  MfpFeedback *feedback;
  int64_t batch_size, particle_count, seed;
  MfpCoupling coupling;
  bool reduce_variance; ///< Enables antithetic pairs and the control variate.
  /// Optional, in a game: the strategy of the frozen population to which the feedback responds.
  const MfpStrategy *population_strategy;
  double exploration; ///< The initial level of exploration noise, which decays to zero during training.
} MfpLearnerPlan;

typedef struct {
  MfpPool pool;
  MfpLearnerPlan plan;
  MfpRange local_populations; ///< This rank's range of the batch.
  MfpTrainingPolicy policy;
  MfpSystem system, population_system;
  int64_t population_iteration; ///< The noise iteration of the population's saved trajectory, or -1.
  MfpControlVariate control_variate;
  MfpTrainer trainer;
  MfpTrainSettings training;
  int64_t evaluation_count; ///< The iterations run by this process, and not restored from a checkpoint.
} MfpLearner;

/// Default settings, which depend on the model.
typedef struct {
  MfpDeepOnetSettings network;
  MfpTrainSettings training;
  int64_t particle_count;
} MfpLearnerDefaults;

MfpLearnerDefaults MfpLearnerGetDefaults(MfpModel model);

/// Resolves the network keys of [control]. Setting control.features implies a nonzero control.moments.
PetscErrorCode MfpLearnerResolveNetwork(MfpDeck deck, MfpDeepOnetSettings defaults,
                                        MfpDeepOnetSettings *network);

/// Collective. Creates a plan for the task's problem, without a feedback. The run's pool owns its smoothed
/// model and its process grid.
PetscErrorCode MfpLearnerCreatePlan(MfpControl control, MfpResolution resolution, int64_t batch_size,
                                    MfpLearnerPlan *plan);

/// Collective. The learner must not be moved afterwards.
PetscErrorCode MfpLearnerCreate(MfpPool pool, const MfpLearnerPlan *plan, MfpLearner *learner);

/// Collective. Starts the batch of `iteration`, after simulating the frozen population if there is one.
PetscErrorCode MfpLearnerStartBatch(MfpLearner *learner, uint32_t iteration, bool save_trajectory);

/// Collective. Solves a system of the learner's shape to the horizon, and computes the mean cost of the
/// batch. It is infinite in place of NaN.
PetscErrorCode MfpLearnerComputeCost(const MfpLearner *learner, MfpSystem system, double *cost);

/// Collective. Returns this rank's partial sum of the cost, and adds its derivative to the gradient.
PetscErrorCode MfpLearnerComputeGradient(MfpLearner *learner, uint32_t iteration, double *cost);

/// Wrap MfpTrainerCreate and MfpTrainerRun. Both calls must pass the same `name`.
PetscErrorCode MfpLearnerCreateTrainer(MfpLearner *learner, MfpRun run, const char *name,
                                       const MfpTrainSettings *settings);
PetscErrorCode MfpLearnerTrain(MfpLearner *learner, MfpRun run, const char *name);

/// Collective. Trains plan->feedback with a temporary learner, checkpointed under `name`. If training
/// diverges, it sets `diverged`, or fails if that is nullptr.
PetscErrorCode MfpFeedbackTrainStage(MfpRun run, const char *name, const MfpLearnerPlan *plan,
                                     const MfpTrainSettings *settings, bool *diverged);

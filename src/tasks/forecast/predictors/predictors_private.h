/// The state of MfpPredictors. predictors.c creates it, and solve.c runs a microbatch forward and backward.
#pragma once

#include "tasks/forecast/predictors/agent.h"
#include "tasks/forecast/predictors/interaction.h"
#include "tasks/forecast/predictors/predictors.h"

/// The trajectory with which one microbatch interacts once the population is frozen.
typedef struct MfpFrozenTrajectory {
  int64_t first_sample;
  double *states;
  struct MfpFrozenTrajectory *next;
} MfpFrozenTrajectory;

struct MfpPredictors_ {
  MfpPool pool;
  MfpPredictorsShape shape;
  MfpLabels positions; ///< the partition of each population over the ranks
  MfpAgent agent;
  MfpAgentTapes tapes;
  MfpEvaluator interaction, interaction_adjoint; ///< nullptr without a graphon

  int microbatch_size;
  int tile_size; ///< the rows of one run of the agent's step tape
  /// The last `saved_step_count` steps save activations, `saved_tile_length` for each tile; the adjoint
  /// recomputes the others.
  MfpSavePolicy policy;
  int saved_step_count;
  int64_t saved_tile_length;
  MfpReal *saved_activations;

  MfpMicrobatch microbatch;
  MfpPredictorsStep step; ///< the sizes and the buffers

  bool is_frozen;
  MfpFrozenTrajectory *frozen_trajectories;
  const double *sources; ///< the trajectory of the X_j: a frozen one, or step.trajectory
};

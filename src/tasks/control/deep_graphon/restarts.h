/// Trains feedbacks from new initializations, independently of a strategy, to find one that beats it. In a
/// game they are one agent's responses to a population that follows the strategy.
#pragma once

#include "tasks/control/deep_graphon/learner.h"

typedef struct {
  const char *name; ///< The prefix of the checkpoint groups, which also selects the seeds.
  MfpDeepOnetSettings network;
  int64_t iteration_count;
  bool has_default_start;    ///< Trains from the zero control, for `iteration_count` iterations.
  bool has_dispersed_starts; ///< Trains from four dispersed controls with exploration, for 40% as many each.
} MfpRestartPlan;

typedef struct {
  /// The best one, in the run's pool. Its policy is nullptr if all diverged or the run stopped. For a social
  /// optimum it may split the population between two networks, and then has no `feedback`.
  MfpStrategy best;
  /// In a game: the strategy's cost minus the response's, averaged over labels, and its standard error.
  double cost_reduction, standard_error;
  bool is_dispersed; ///< The best one is from a dispersed start.
} MfpRestartResult;

/// Collective.
PetscErrorCode MfpTrainRestarts(MfpControl control, MfpStrategy strategy, const MfpRestartPlan *plan,
                                MfpRestartResult *result);

#include "tasks/control/deep_graphon/restarts.h"

#include "base/log.h"
#include "base/phase.h"
#include "base/progress.h"
#include "base/seed.h"
#include "tasks/control/deep_graphon/dispersed_starts.h"
#include "tasks/control/deep_graphon/recombination.h"
#include "tasks/control/deep_graphon/warm_up.h"
#include "tasks/control/evaluate/path_checks.h"
#include "tasks/control/problem/smoothing.h"

enum { DISPERSED_START_COUNT = 4 };

/// The numbers of batches on which the restarts are ranked, and on which the best response is measured.
enum { RANKING_BATCH_COUNT = 16, MAX_BATCH_COUNT = 256 };

typedef struct {
  MfpControl control;
  const MfpRestartPlan *plan;
  MfpLearnerPlan learner_plan;
  MfpTrainSettings training;
  double *starts; ///< [DISPERSED_START_COUNT][controls], or nullptr until they are chosen.
  double exploration_levels[DISPERSED_START_COUNT];
} RestartTrainer;

/// Collective. Computes the mean cost of `feedback` on the unsmoothed model, and its standard error. With
/// `is_relative`, it subtracts the cost of an agent that follows the population's strategy on the same noise.
static PetscErrorCode EvaluateFeedback(const RestartTrainer *trainer, MfpFeedback *feedback, bool is_relative,
                                       int batch_count, double *mean, double *standard_error)
{
  MfpLearnerPlan plan = trainer->learner_plan;
  const uint32_t first_iteration = MFP_SCORING_ITERATION + (is_relative ? RANKING_BATCH_COUNT : 0);
  double costs[MAX_BATCH_COUNT], sum_of_squares = 0;
  MfpProgress progress = MfpProgressBegin(trainer->control->run->comm, "scored batch", 0, batch_count);
  MfpSystem follower = nullptr;
  MfpLearner learner;
  MfpPool pool;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  plan.model = trainer->control->model;
  plan.feedback = feedback;
  PetscCall(MfpPoolCreate(trainer->control->run->pool, &pool));
  PetscCall(MfpLearnerCreate(pool, &plan, &learner));
  if (is_relative) {
    MfpSystemPlan follower_plan = learner.system->plan;
    follower_plan.policy = plan.population_strategy->policy;
    follower_plan.save_trajectory = false;
    PetscCall(MfpSystemCreate(pool, plan.model, &follower_plan, &follower));
  }
  *mean = 0;
  for (int k = 0; k < batch_count; k++) {
    double follower_cost = 0;
    PetscCall(MfpProgressUpdate(&progress, k));
    PetscCall(MfpLearnerStartBatch(&learner, first_iteration + k, false));
    PetscCall(MfpLearnerComputeCost(&learner, learner.system, &costs[k]));
    if (follower) {
      PetscCall(MfpStrategyStart(*plan.population_strategy, follower, first_iteration + k,
                                 learner.local_populations.first, false));
      PetscCall(MfpLearnerComputeCost(&learner, follower, &follower_cost));
    }
    costs[k] -= follower_cost;
    *mean += costs[k] / batch_count;
  }
  for (int k = 0; k < batch_count; k++) sum_of_squares += PetscSqr(costs[k] - *mean);
  *standard_error = sqrt(sum_of_squares / (batch_count - 1) / batch_count);
  PetscCall(MfpPoolDestroy(&pool));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ApplyDispersedStart(RestartTrainer *trainer, MfpLearnerPlan *plan, int start_index)
{
  const int64_t control_count = plan->model->controls.count;

  PetscFunctionBegin;
  if (!trainer->starts) {
    PetscCall(
        MfpAllocate(trainer->control->run->pool, DISPERSED_START_COUNT * control_count, &trainer->starts));
    PetscCall(
        MfpChooseDispersedStarts(plan, DISPERSED_START_COUNT, trainer->starts, trainer->exploration_levels));
  }
  plan->exploration = trainer->exploration_levels[start_index];
  PetscCall(MfpFeedbackSetStart(plan, trainer->starts + start_index * control_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Trains from the default start if `index` is 0, and otherwise from dispersed start `index` - 1.
static PetscErrorCode TrainRestart(RestartTrainer *trainer, int index, MfpFeedback *feedback, bool *diverged)
{
  MfpRun run = trainer->control->run;
  MfpLearnerPlan plan = trainer->learner_plan;
  MfpTrainSettings training = trainer->training;
  bool is_pretrained;
  const char *name;

  PetscFunctionBegin;
  plan.seed = MfpDeriveSeed(plan.seed, "restart", index);
  plan.feedback = feedback;
  if (index > 0) {
    plan.exploration = MFP_MAX_EXPLORATION_LEVEL;
    training.iterations = (2 * training.iterations + 4) / 5;
    plan.particle_count = PetscMax(plan.particle_count / 2, 2 * (int64_t)plan.model->strata.cell_count);
  }
  PetscCall(MfpFormatString(run->pool, &name, "%s_start_%d", trainer->plan->name, index));
  PetscCall(
      MfpFeedbackCreate(run->pool, trainer->control->model, &trainer->plan->network, plan.seed, feedback));
  PetscCall(MfpFeedbackWarmUp(run, name, &plan, &is_pretrained));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  // Changing the scalings would discard the stabilizing feedback of an unstable model.
  if (index > 0 && !is_pretrained) PetscCall(ApplyDispersedStart(trainer, &plan, index - 1));
  PetscCall(MfpFeedbackTrainStage(run, name, &plan, &training, diverged));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrainRestarts(MfpControl control, MfpStrategy strategy, const MfpRestartPlan *plan,
                                MfpRestartResult *result)
{
  MfpRun run = control->run;
  const bool is_game = control->coupling == MFP_POPULATION_FROZEN;
  const MfpLearnerDefaults defaults = MfpLearnerGetDefaults(control->model);
  const MfpResolution resolution = {.particle_count = defaults.particle_count,
                                    .sharpness = MFP_DEFAULT_SHARPNESS};
  RestartTrainer trainer = {.control = control, .plan = plan, .training = defaults.training};
  MfpStrategy local_optima[DISPERSED_START_COUNT + 2];
  MfpFeedback *best_feedback = nullptr;
  double best_bound = INFINITY, cost, standard_error;
  int local_optimum_count = 0;

  PetscFunctionBegin;
  *result = (MfpRestartResult){};
  trainer.training.iterations = plan->iteration_count;
  PetscCall(MfpLearnerCreatePlan(control, resolution, defaults.training.batch, &trainer.learner_plan));
  trainer.learner_plan.seed = MfpDeriveSeed(run->settings.seed, plan->name, 0);
  trainer.learner_plan.reduce_variance = true;
  trainer.learner_plan.population_strategy = is_game ? &strategy : nullptr;
  MfpLog(run->comm, "Training %s.",
         is_game ? "one agent's best response, for the exploitability" : "independent restarts");
  // The default start comes last, and also replaces dispersed starts that have all failed.
  for (int index = plan->has_dispersed_starts ? DISPERSED_START_COUNT : 0;
       index >= (plan->has_default_start || !best_feedback ? 0 : 1); index--) {
    MfpFeedback *feedback;
    MfpStrategy restart;
    bool diverged = false, is_singular;
    PetscCall(MfpAllocate(run->pool, 1, &feedback));
    PetscCall(TrainRestart(&trainer, index, feedback, &diverged));
    if (run->stopped) {
      *result = (MfpRestartResult){};
      PetscFunctionReturn(PETSC_SUCCESS);
    }
    if (diverged) continue;
    PetscCall(MfpFeedbackCreateStrategy(run->pool, feedback, &restart));
    PetscCall(MfpStrategyAddsSingularity(control, strategy, restart, &is_singular));
    if (is_singular) continue;
    PetscCall(EvaluateFeedback(&trainer, feedback, false, RANKING_BATCH_COUNT, &cost, &standard_error));
    if (isfinite(cost)) local_optima[local_optimum_count++] = restart;
    MfpLog(run->comm, "Start %d costs %.5g.", index, cost);
    // The upper confidence bound rejects a feedback that is cheap only through a few extreme paths.
    if (!(cost + 2 * standard_error < best_bound)) continue;
    best_bound = cost + 2 * standard_error;
    best_feedback = feedback;
    result->best = restart;
    result->is_dispersed = index > 0;
  }
  if (!best_feedback) PetscFunctionReturn(PETSC_SUCCESS);
  if (!is_game) {
    if (strategy.feedback) local_optima[local_optimum_count++] = strategy;
    if (plan->has_dispersed_starts)
      PetscCall(MfpRecombineStrategies(control, local_optimum_count, local_optima, &result->best));
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  const int batch_count =
      (int)PetscClipInterval(plan->iteration_count / 8, RANKING_BATCH_COUNT, MAX_BATCH_COUNT);
  PetscCall(EvaluateFeedback(&trainer, best_feedback, true, batch_count, &cost, &result->standard_error));
  result->cost_reduction = -cost;
  PetscFunctionReturn(PETSC_SUCCESS);
}

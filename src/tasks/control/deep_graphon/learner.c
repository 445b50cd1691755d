#include "tasks/control/deep_graphon/learner.h"

#include "base/seed.h"
#include "io/store/checkpoint.h"
#include "tasks/control/problem/smoothing.h"

/// The fractions of the iterations after which the exploration noise and the saturation gradient are zero, so
/// that training ends on the exact gradient.
static constexpr double exploration_end = 0.6;
static constexpr double saturation_end = 0.8;

/// A game's iteration is no descent method, and cycles if outputs can lock beyond a bound. So it keeps this
/// weight.
static constexpr double min_game_saturation_weight = 0.1;

/// A frozen population with a deterministic law is simulated once in this many iterations.
enum { POPULATION_REUSE_COUNT = 4 };

/// A shorter stage is cheaper to repeat than to checkpoint.
enum { MIN_CHECKPOINTED_ITERATION_COUNT = 500 };

/// Whether `f` multiplies a formula of the states by a formula of the controls, below at most `depth`
/// operations.
static bool HasMixedProduct(const MfpGraph *graph, MfpExpr f, int depth)
{
  const MfpNode *node = &graph->nodes[f];

  if (depth < 0 || !MfpDepends(graph, f, MFP_ON(MFP_STATE)) || !MfpDepends(graph, f, MFP_ON(MFP_CONTROL)))
    return false;
  for (int k = 0; k < node->operand_count; k++) {
    if (node->op == MFP_MULTIPLY && MfpDepends(graph, node->arg[k], MFP_ON(MFP_STATE)) &&
        MfpDepends(graph, node->arg[1 - k], MFP_ON(MFP_CONTROL)))
      return true;
    if (HasMixedProduct(graph, node->arg[k], depth - 1)) return true;
  }
  return false;
}

/// Whether a diffusion coefficient multiplies a state by a control, and some control
/// is unbounded. A feedback that is linear in the state then makes the noise superlinear, and rare paths
/// overflow.
static bool HasLeveragedNoise(MfpModel model)
{
  const MfpGraph *graph = model->graph;
  bool is_unbounded = false;

  for (int c = 0; c < model->controls.count; c++)
    is_unbounded |= isinf(graph->nodes[model->controls.lower[c]].value) ||
                    isinf(graph->nodes[model->controls.upper[c]].value);
  for (int k = 0; k < model->diffusion_count && is_unbounded; k++)
    if (HasMixedProduct(graph, model->diffusions[k].value, 8)) return true;
  return false;
}

MfpLearnerDefaults MfpLearnerGetDefaults(MfpModel model)
{
  MfpLearnerDefaults defaults = {.network = {.features = MFP_FEATURES_MIXED,
                                             .moment_count = 0,
                                             .label_mode_count = 4,
                                             .rank = 4,
                                             .width = 32,
                                             .depth = 2,
                                             .time_scale_count = 3,
                                             .skip = !HasLeveragedNoise(model)},
                                 .training = {.iterations = 6000,
                                              .batch = 1,
                                              .learning_rate = 0.01,
                                              .final_rate = 0.001,
                                              .clip = 3,
                                              .beta2 = 0.99},
                                 .particle_count = 256};

  // A deterministic law is a function of time, so its features would only add sampling noise.
  if (MfpModelHasRandomLaw(model)) {
    defaults.network.moment_count = 2;
    defaults.network.rank = 8;
    defaults.training.batch = 8;
    defaults.training.iterations = 3000;
    defaults.particle_count = 128;
  }
  // Multiplicative noise has heavy tails and no control variate. Clipped or small-sample gradients miss the
  // rare large losses of a leveraged policy.
  if (model->diffusion_count && !MfpControlVariateIsApplicable(model)) {
    defaults.particle_count *= 4;
    defaults.training.iterations /= 2;
    defaults.training.learning_rate = 0.003;
    defaults.training.clip = 0;
  }
  // In high dimension an iteration is more expensive and its gradient less noisy.
  const int unknown_count = model->states.count + model->controls.count;
  defaults.training.iterations = PetscClipInterval(defaults.training.iterations * 16 / unknown_count, 1000,
                                                   defaults.training.iterations);
  defaults.particle_count = PetscMax(defaults.particle_count, 2 * (int64_t)model->strata.cell_count);
  return defaults;
}

PetscErrorCode MfpLearnerResolveNetwork(MfpDeck deck, MfpDeepOnetSettings defaults,
                                        MfpDeepOnetSettings *network)
{
  PetscFunctionBegin;
  if (network->features != MFP_AUTO) defaults.moment_count = network->features == MFP_FEATURES_MIXED ? 2 : 4;
  if (!defaults.skip && !MfpDeckIsKeySet(deck, "control.skip")) {
    network->skip = false;
    PetscCall(MfpDeckResolveDefault(deck, "control.skip", "false"));
  }
  PetscCall(MfpDeepOnetSettingsResolve(deck, "control", &defaults, network));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLearnerCreatePlan(MfpControl control, MfpResolution resolution, int64_t batch_size,
                                    MfpLearnerPlan *plan)
{
  MfpRun run = control->run;
  MfpProcessGrid *process_grid;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &process_grid));
  *plan = (MfpLearnerPlan){.process_grid = process_grid,
                           .batch_size = batch_size,
                           .particle_count = resolution.particle_count,
                           .seed = run->settings.seed,
                           .coupling = control->coupling,
                           .reduce_variance = control->settings.reduce_variance};
  PetscCall(MfpModelSmoothDiscontinuities(run->pool, control->model, control->coupling, resolution.sharpness,
                                          &plan->model));
  PetscCall(MfpProcessGridCreate(run->pool, run->comm, run->settings.ranks_per_population, batch_size,
                                 plan->particle_count, process_grid));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool HasControlVariate(const MfpLearner *learner)
{
  return learner->plan.reduce_variance && MfpControlVariateIsApplicable(learner->plan.model);
}

static PetscErrorCode AdjustCostate(void *context, const MfpPolicyView *view, double *costates)
{
  MfpLearner *learner = ((MfpFeedbackContext *)context)->user_data;

  return MfpControlVariateSubtract(&learner->control_variate, view, 1 / (double)learner->plan.batch_size,
                                   costates);
}

static MfpSystemPlan GetSystemPlan(const MfpLearner *learner, const MfpPolicy *policy,
                                   MfpSystem frozen_population)
{
  return (MfpSystemPlan){.comm = learner->plan.process_grid->particle_comm,
                         .population_count = (int)learner->local_populations.count,
                         .particle_count = learner->plan.particle_count,
                         .seed = learner->plan.seed,
                         .antithetic = learner->plan.reduce_variance,
                         .policy = policy,
                         .save_trajectory = true,
                         .coupling = learner->plan.coupling,
                         .frozen_population = frozen_population};
}

static PetscErrorCode CreateSystem(MfpLearner *learner, MfpSystem frozen_population)
{
  MfpPolicy policy;

  PetscFunctionBegin;
  PetscCall(MfpTrainingPolicyCreate(learner->pool, learner->plan.model, learner->plan.feedback,
                                    learner->plan.exploration > 0, &learner->policy, &policy));
  learner->policy.network_context.user_data = learner;
  if (HasControlVariate(learner)) policy.adjust_costate = AdjustCostate;
  const MfpSystemPlan plan = GetSystemPlan(learner, &policy, frozen_population);
  PetscCall(MfpSystemCreate(learner->pool, learner->plan.model, &plan, &learner->system));
  PetscCall(MfpTrainingPolicySetSystem(&learner->policy, learner->system));
  if (HasControlVariate(learner))
    PetscCall(MfpControlVariateCreate(learner->system, &learner->control_variate));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLearnerCreate(MfpPool pool, const MfpLearnerPlan *plan, MfpLearner *learner)
{
  PetscFunctionBegin;
  *learner = (MfpLearner){.pool = pool,
                          .plan = *plan,
                          .local_populations =
                              MfpPartitionRange(plan->batch_size, plan->process_grid->batch_rank_count,
                                                plan->process_grid->batch_rank),
                          .population_iteration = -1};
  if (plan->population_strategy) {
    MfpSystemPlan population_plan = GetSystemPlan(learner, plan->population_strategy->policy, nullptr);
    // On the same noise, an agent would interact with a copy of itself, and could gain by avoiding it. A
    // random law needs the same common noise, which the seed also selects.
    if (!MfpModelHasRandomLaw(plan->model)) population_plan.seed = MfpDeriveSeed(plan->seed, "population", 0);
    PetscCall(MfpSystemCreate(pool, plan->model, &population_plan, &learner->population_system));
  }
  PetscCall(CreateSystem(learner, learner->population_system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLearnerStartBatch(MfpLearner *learner, uint32_t iteration, bool save_trajectory)
{
  const uint32_t population_iteration =
      MfpModelHasRandomLaw(learner->plan.model) ? iteration : iteration - iteration % POPULATION_REUSE_COUNT;

  PetscFunctionBegin;
  if (learner->population_system && learner->population_iteration != population_iteration) {
    PetscCall(MfpStrategyStart(*learner->plan.population_strategy, learner->population_system,
                               population_iteration, learner->local_populations.first, true));
    PetscCall(MfpSystemSolve(learner->population_system));
    learner->population_iteration = population_iteration;
  }
  PetscCall(MfpSystemStart(learner->system, iteration, learner->local_populations.first, save_trajectory));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns this rank's partial sum of a system's mean cost over the batch.
static double GetLocalCost(const MfpLearner *learner, MfpSystem system)
{
  double sum = 0;

  for (int64_t p = 0; p < learner->local_populations.count; p++) sum += system->cost[p];
  return sum / (double)learner->plan.batch_size;
}

PetscErrorCode MfpLearnerComputeCost(const MfpLearner *learner, MfpSystem system, double *cost)
{
  PetscFunctionBegin;
  PetscCall(MfpSystemSolve(system));
  *cost = GetLocalCost(learner, system);
  PetscCall(MfpAllreduceSum(learner->plan.process_grid->world, 1, cost));
  if (!isfinite(*cost)) *cost = INFINITY;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpLearnerComputeGradient(MfpLearner *learner, uint32_t iteration, double *cost)
{
  PetscFunctionBegin;
  PetscCall(MfpLearnerStartBatch(learner, iteration, true));
  for (int64_t step = 0; step < learner->plan.model->settings.step_count; step++) {
    PetscCall(MfpSystemStep(learner->system));
    if (HasControlVariate(learner)) PetscCall(MfpControlVariateRecordNoise(&learner->control_variate));
  }
  *cost = GetLocalCost(learner, learner->system);
  PetscCall(MfpSystemSolveAdjoint(learner->system, 1 / (double)learner->plan.batch_size));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool SeeksEquilibrium(const MfpLearner *learner)
{
  return learner->plan.coupling == MFP_POPULATION_FROZEN && !learner->population_system;
}

static PetscErrorCode EvaluateObjective(void *task, int64_t iteration, double *loss)
{
  MfpLearner *learner = task;
  const MfpLearnerPlan *plan = &learner->plan;

  PetscFunctionBegin;
  // A gradient check needs the exact gradient of a function that does not change between evaluations.
  if (learner->training.check_gradient)
    PetscFunctionReturn(MfpLearnerComputeGradient(learner, (uint32_t)iteration, loss));
  learner->evaluation_count++;
  const double progress = (double)iteration / (double)learner->training.iterations;
  learner->policy.noise_level = plan->exploration * fmax(0, 1 - progress / exploration_end);
  learner->policy.saturation_weight = fmax(PetscSqr(fmax(0, 1 - progress / saturation_end)),
                                           SeeksEquilibrium(learner) ? min_game_saturation_weight : 0);
  PetscCall(MfpLearnerComputeGradient(learner, (uint32_t)iteration, loss));
  if (HasControlVariate(learner))
    PetscCall(MfpControlVariateUpdateHessians(&learner->control_variate, plan->process_grid->world,
                                              plan->batch_size, plan->feedback->net->state_scaling.scale));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FreezePopulation(void *task)
{
  MfpLearner *learner = task;

  return CreateSystem(learner, learner->system);
}

static PetscErrorCode ResetControlVariate(void *task)
{
  const MfpControlVariate *control_variate = &((MfpLearner *)task)->control_variate;

  return PetscArrayzero(control_variate->hessians,
                        control_variate->row_count * control_variate->column_count);
}

PetscErrorCode MfpLearnerCreateTrainer(MfpLearner *learner, MfpRun run, const char *name,
                                       const MfpTrainSettings *settings)
{
  const MfpObjective objective = {.evaluate = EvaluateObjective,
                                  .freeze = SeeksEquilibrium(learner) ? FreezePopulation : nullptr,
                                  .reset = ResetControlVariate};

  learner->training = *settings;
  return MfpTrainerCreate(run, name, settings, learner->plan.feedback->parameters, &objective, learner,
                          &learner->trainer);
}

PetscErrorCode MfpLearnerTrain(MfpLearner *learner, MfpRun run, const char *name)
{
  MfpControlVariate *control_variate = &learner->control_variate;
  const int64_t row_count = control_variate->row_count, column_count = control_variate->column_count;

  PetscFunctionBegin;
  if (HasControlVariate(learner)) {
    // Checkpoints refer to the array until the run ends, which may be after the learner's pool is destroyed.
    PetscCall(MfpAllocate(run->pool, row_count * column_count, &control_variate->hessians));
    PetscCall(MfpCheckpointRegisterGroupArray(run, name, "hessians",
                                              MFP_REPLICATED(MFP_FLOAT64, nullptr, row_count, column_count),
                                              control_variate->hessians));
  }
  PetscCall(MfpTrainerRun(learner->trainer, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackTrainStage(MfpRun run, const char *name, const MfpLearnerPlan *plan,
                                     const MfpTrainSettings *settings, bool *diverged)
{
  MfpLearner *learner;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  PetscCall(MfpAllocate(pool, 1, &learner));
  PetscCall(MfpLearnerCreate(pool, plan, learner));
  PetscCall(MfpLearnerCreateTrainer(learner, run, name, settings));
  const PetscErrorCode error_code = MfpLearnerTrain(learner, run, name);
  if (diverged) *diverged = MfpErrorIsRecoverable(run, error_code);
  if (!diverged || !*diverged) PetscCall(error_code);
  // The scoring that follows may be stopped without a checkpoint.
  if (learner->evaluation_count > MIN_CHECKPOINTED_ITERATION_COUNT && !run->stopped)
    PetscCall(MfpCheckpointWrite(run));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

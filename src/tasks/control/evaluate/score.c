#include "tasks/control/evaluate/score.h"

#include "base/log.h"
#include "base/phase.h"
#include "base/progress.h"
#include "particles/recorder.h"

/// The population count of the first round, and the minimum count, on which the controls are also compared.
enum { ROUND_SIZE = 32, MIN_POPULATION_COUNT = 4 };

/// A smaller population takes as long as one of this size, so it counts as this many paths.
enum { MIN_PATHS_PER_POPULATION = 256 };

/// The work between two progress updates, which synchronize the ranks.
enum { PARTICLE_STEPS_PER_UPDATE = 1 << 17 };

/// The path limit and the noise iteration of intermediate checks. Test laws use the iterations from 1 on.
enum { CHECK_PATH_COUNT = 1 << 17, CHECK_ITERATION = 1 << 20 };

/// The simulation of one strategy, one population at a time.
typedef struct {
  MfpStrategy strategy;
  MfpSystem system;
  MfpEvaluator observer;
  double *controls; ///< [controls][particles]
} PolicyEvaluation;

typedef struct {
  MfpPool pool;
  MfpControl control;
  const MfpScorePlan *plan;
  MfpProcessGrid process_grid;
  MfpProgress progress;
  int evaluation_count;
  PolicyEvaluation evaluations[2]; ///< The strategy and the reference.
  double *costs;                   ///< [populations][2]
  double sums[3];                  ///< Partial sums of |a - a*|^2, of |a*|^2 and of the clipped weight.
} Scorer;

MfpScorePlan MfpScoreGetPlan(MfpControl control, MfpStrategy strategy)
{
  return (MfpScorePlan){
      .model = control->model,
      .strategy = strategy,
      .reference = control->reference_policy == strategy.policy ? nullptr : control->reference_policy,
      .particle_count = control->settings.player_count ? control->settings.player_count
                                                       : control->settings.scoring_particle_count,
      .finite_population = control->settings.player_count > 0,
      .max_path_count = control->settings.max_path_count,
      .cost_tolerance = control->settings.cost_tolerance,
      .gap_tolerance = control->settings.gap_tolerance};
}

MfpScorePlan MfpScoreGetCheckPlan(MfpControl control, MfpStrategy strategy)
{
  return (MfpScorePlan){.model = control->model,
                        .strategy = strategy,
                        .particle_count = control->settings.scoring_particle_count,
                        .max_path_count = PetscMin(control->settings.max_path_count, CHECK_PATH_COUNT),
                        .iteration = CHECK_ITERATION,
                        .cost_tolerance = INFINITY};
}

static int64_t GetMaxPopulationCount(const MfpScorePlan *plan)
{
  const int64_t pair_factor = MfpModelHasPairs(plan->model) ? PetscMax(1, plan->particle_count / 128) : 1;

  return PetscMax(MIN_POPULATION_COUNT, plan->max_path_count / pair_factor /
                                            PetscMax(plan->particle_count, MIN_PATHS_PER_POPULATION));
}

static PetscErrorCode CreateScorer(MfpControl control, const MfpScorePlan *plan, int64_t batch_size,
                                   Scorer *scorer)
{
  MfpRun run = control->run;

  PetscFunctionBegin;
  *scorer = (Scorer){.control = control,
                     .plan = plan,
                     .progress = MfpProgressBegin(run->comm, "scored population", 0, 0),
                     .evaluation_count = plan->reference ? 2 : 1,
                     .evaluations = {{plan->strategy}, {{plan->reference}}}};
  PetscCall(MfpPoolCreate(run->pool, &scorer->pool));
  PetscCall(MfpProcessGridCreate(scorer->pool, run->comm, run->settings.ranks_per_population, batch_size,
                                 plan->particle_count, &scorer->process_grid));
  for (int c = 0; c < scorer->evaluation_count; c++) {
    const MfpSystemPlan system = {.comm = scorer->process_grid.particle_comm,
                                  .population_count = 1,
                                  .particle_count = plan->particle_count,
                                  .seed = run->settings.seed,
                                  .antithetic = !plan->finite_population,
                                  .finite_game = plan->finite_population,
                                  .policy = scorer->evaluations[c].strategy.policy};
    PetscCall(MfpSystemCreate(scorer->pool, plan->model, &system, &scorer->evaluations[c].system));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoreDeclareMemory(MfpControl control)
{
  MfpRun run = control->run;
  MfpModel model = control->model;
  const MfpScorePlan plan = MfpScoreGetPlan(control, (MfpStrategy){});
  const int64_t particle_count = plan.particle_count;
  const bool has_reference = control->settings.compare && control->settings.method != MFP_METHOD_RICCATI;
  // A system holds labels, weights, two copies of the states, the controls and a mean.
  const double value_count =
      (1 + has_reference) * (3 + 2 * model->states.count + (1 + has_reference) * model->controls.count);
  MfpProcessGrid process_grid;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &scratch));
  PetscCall(MfpProcessGridCreate(scratch, run->comm, run->settings.ranks_per_population,
                                 PetscMin(ROUND_SIZE, GetMaxPopulationCount(&plan)), particle_count,
                                 &process_grid));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpPoolDeclareMemory(
      run->pool, sizeof(double) * value_count * (double)particle_count / process_grid.particle_rank_count,
      MFP_MEMORY_TRANSIENT));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode StartPopulation(const Scorer *scorer, const PolicyEvaluation *evaluation,
                                      int64_t population)
{
  return MfpStrategyStart(evaluation->strategy, evaluation->system,
                          MFP_SCORING_ITERATION + scorer->plan->iteration, population, false);
}

static PetscErrorCode CreateObservers(Scorer *scorer)
{
  const MfpVariableSet *controls = &scorer->control->model->controls;
  const MfpOutput output = {.count = controls->count, .formulas = controls->variables};

  PetscFunctionBegin;
  for (PolicyEvaluation *evaluation = scorer->evaluations; evaluation < scorer->evaluations + 2;
       evaluation++) {
    PetscCall(MfpSystemCreateObserver(evaluation->system, 1, &output, &evaluation->observer));
    PetscCall(MfpAllocate(scorer->pool, controls->count * evaluation->system->labels.local.count,
                          &evaluation->controls));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Takes one step of the strategy and of the reference, and accumulates the distance of their controls.
static PetscErrorCode CompareControls(Scorer *scorer)
{
  const PolicyEvaluation *evaluations = scorer->evaluations;
  const MfpLabels *labels = &evaluations->system->labels;

  PetscFunctionBegin;
  for (int c = 0; c < 2; c++) {
    PetscCall(MfpSystemObserve(evaluations[c].system, evaluations[c].observer, &evaluations[c].controls));
    PetscCall(MfpSystemStep(evaluations[c].system));
  }
  for (int64_t k = 0; k < scorer->control->model->controls.count * labels->local.count; k++) {
    const double weight = labels->weight[k % labels->local.count];
    scorer->sums[0] += weight * PetscSqr(evaluations[0].controls[k] - evaluations[1].controls[k]);
    scorer->sums[1] += weight * PetscSqr(evaluations[1].controls[k]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AdvancePopulation(Scorer *scorer, int64_t population, int64_t step_count)
{
  const bool is_compared = scorer->plan->reference && population < MIN_POPULATION_COUNT;

  PetscFunctionBegin;
  for (int64_t step = 0; is_compared && step < step_count; step++) PetscCall(CompareControls(scorer));
  for (int c = 0; !is_compared && c < scorer->evaluation_count; c++)
    for (int64_t step = 0; step < step_count; step++) PetscCall(MfpSystemStep(scorer->evaluations[c].system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Appends the costs of populations [first, first + count).
static PetscErrorCode ScoreRound(Scorer *scorer, int64_t first, int64_t count)
{
  const int batch_rank_count = scorer->process_grid.batch_rank_count;
  const MfpRange local_range = MfpPartitionRange(count, batch_rank_count, scorer->process_grid.batch_rank);
  const int64_t step_count = scorer->plan->model->settings.step_count,
                steps_per_update = 1 + PARTICLE_STEPS_PER_UPDATE / scorer->plan->particle_count;

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(scorer->pool, 2 * (first + count), &scorer->costs));
  PetscCall(PetscArrayzero(scorer->costs + 2 * first, 2 * count));
  // Every rank takes as many turns as the first, which has the largest range, because progress updates are
  // collective.
  for (int64_t turn = 0; turn < MfpPartitionRange(count, batch_rank_count, 0).count; turn++) {
    const int64_t population = first + local_range.first + turn;
    const bool is_active = turn < local_range.count;
    for (int c = 0; is_active && c < scorer->evaluation_count; c++)
      PetscCall(StartPopulation(scorer, &scorer->evaluations[c], population));
    for (int64_t step = 0; step < step_count; step += steps_per_update) {
      PetscCall(MfpProgressUpdate(&scorer->progress, first + turn * batch_rank_count));
      if (is_active)
        PetscCall(AdvancePopulation(scorer, population, PetscMin(steps_per_update, step_count - step)));
    }
    if (!is_active) continue;
    for (int c = 0; c < scorer->evaluation_count; c++)
      scorer->costs[2 * population + c] = *scorer->evaluations[c].system->cost;
    scorer->sums[2] += *scorer->evaluations->system->clipped_weight;
  }
  PetscCall(MfpAllreduceSum(scorer->process_grid.world, 2 * count, scorer->costs + 2 * first));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the mean over populations of a weighted sum of the two costs, and sets its standard error.
static double ComputeMean(const double *costs, int64_t count, double strategy_weight, double reference_weight,
                          double *error)
{
  double mean = 0, sum_of_squares = 0;

  for (int64_t p = 0; p < count; p++)
    mean += (strategy_weight * costs[2 * p] + reference_weight * costs[2 * p + 1]) / (double)count;
  for (int64_t p = 0; p < count; p++)
    sum_of_squares += PetscSqr(strategy_weight * costs[2 * p] + reference_weight * costs[2 * p + 1] - mean);
  *error = sqrt(sum_of_squares / (double)(count - 1) / (double)count);
  return mean;
}

/// Updates the score from the costs so far. Returns the ratio of required to scored populations.
static double UpdateScore(const Scorer *scorer, MfpScore *score)
{
  const MfpScorePlan *plan = scorer->plan;

  score->cost = ComputeMean(scorer->costs, score->population_count, 1, 0, &score->cost_error);
  const double required_sample_ratio =
      PetscSqr(score->cost_error / (plan->cost_tolerance * fabs(score->cost)));
  if (!plan->reference) return required_sample_ratio;

  double error;
  const double exact = ComputeMean(scorer->costs, score->population_count, 0, 1, &score->reference_error),
               cost_scale = exact == 0 ? 1 : fabs(exact);
  score->reference_cost = exact;
  score->excess = ComputeMean(scorer->costs, score->population_count, 1, -1, &score->excess_error);
  score->gap = score->excess / cost_scale;
  // The delta method gives the standard error of the ratio.
  ComputeMean(scorer->costs, score->population_count, 1, exact == 0 ? -1 : -score->cost / exact, &error);
  score->gap_error = error / cost_scale;
  const double error_ratio =
      plan->excess_tolerance > 0
          ? score->excess_error / fmax(plan->excess_tolerance, 0.1 * fabs(score->excess))
          : score->gap_error / fmax(plan->gap_tolerance, 0.1 * fabs(score->gap));
  return fmax(required_sample_ratio, PetscSqr(error_ratio));
}

PetscErrorCode MfpScoreStrategy(MfpControl control, const MfpScorePlan *plan, MfpScore *score)
{
  const int64_t max_population_count = GetMaxPopulationCount(plan);
  Scorer scorer;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  *score = (MfpScore){0};
  PetscCall(CreateScorer(control, plan, PetscMin(ROUND_SIZE, max_population_count), &scorer));
  if (plan->reference) PetscCall(CreateObservers(&scorer));
  for (int64_t round_size = PetscMin(ROUND_SIZE, max_population_count); round_size > 0;) {
    PetscCall(ScoreRound(&scorer, score->population_count, round_size));
    score->population_count += round_size;
    const double required_sample_ratio = UpdateScore(&scorer, score);
    if (!isfinite(score->cost + score->cost_error)) break;
    // The standard errors are estimates too, so a round at most quadruples the population count.
    const double requested_count =
        required_sample_ratio > 1 ? fmin(1.1 * required_sample_ratio - 1, 3) * (double)score->population_count
                                  : 0;
    round_size = PetscMin(ROUND_SIZE * (int64_t)ceil(requested_count / ROUND_SIZE),
                          max_population_count - score->population_count);
  }
  PetscCall(MfpAllreduceSum(control->run->comm, 3, scorer.sums));
  score->control_error = sqrt(scorer.sums[0] / (scorer.sums[1] > 0 ? scorer.sums[1] : 1));
  score->clipped_fraction =
      scorer.sums[2] / (double)(score->population_count * control->model->settings.step_count);
  PetscCall(MfpPoolDestroy(&scorer.pool));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoreCheckFinite(MfpRun run, const MfpScore *score)
{
  PetscFunctionBegin;
  MfpCheck(isfinite(score->cost + score->cost_error), run->comm,
           "the cost is not finite: the states or the costs overflow or leave a function's domain under this "
           "control. Increase model.steps, or set bounds");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoreObserveMeans(MfpControl control, const MfpScorePlan *plan, int count,
                                    const MfpExpr formulas[], double means[])
{
  const int64_t step_count = plan->model->settings.step_count, length = (step_count + 1) * count;
  Scorer scorer;
  PolicyEvaluation *evaluation = scorer.evaluations;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  PetscCall(CreateScorer(control, plan, MIN_POPULATION_COUNT, &scorer));
  PetscCall(MfpSystemCreateObserver(
      evaluation->system, 1, &(MfpOutput){.count = count, .formulas = formulas, .kind = MFP_OUTPUT_SUMMED},
      &evaluation->observer));
  PetscCall(PetscArrayzero(means, length));
  const MfpRange local_range = MfpPartitionRange(MIN_POPULATION_COUNT, scorer.process_grid.batch_rank_count,
                                                 scorer.process_grid.batch_rank);
  const int64_t turn_count =
      MfpPartitionRange(MIN_POPULATION_COUNT, scorer.process_grid.batch_rank_count, 0).count;
  for (int64_t turn = 0; turn < turn_count; turn++) {
    if (turn < local_range.count) PetscCall(StartPopulation(&scorer, evaluation, local_range.first + turn));
    for (int64_t step = 0; step <= step_count; step++) {
      PetscCall(MfpProgressUpdate(&scorer.progress, turn * scorer.process_grid.batch_rank_count));
      if (turn >= local_range.count) continue;
      PetscCall(
          MfpSystemObserve(evaluation->system, evaluation->observer, (double *[]){means + step * count}));
      if (step < step_count) PetscCall(MfpSystemStep(evaluation->system));
    }
  }
  PetscCall(MfpAllreduceSum(control->run->comm, length, means));
  for (int64_t k = 0; k < length; k++) means[k] /= MIN_POPULATION_COUNT;
  PetscCall(MfpPoolDestroy(&scorer.pool));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoreAdaptParticleCount(MfpControl control, MfpStrategy strategy, double *coefficient)
{
  const bool has_pairs = MfpModelHasPairs(control->model);
  const int64_t small_count = PetscMax(has_pairs ? 64 : 256, 2 * (int64_t)control->model->strata.cell_count);
  const int64_t counts[2] = {small_count, small_count * (has_pairs ? 4 : 16)};
  int64_t *scoring_count = &control->settings.scoring_particle_count;
  MfpScore scores[2];

  PetscFunctionBegin;
  *coefficient = 0;
  if (!MfpModelHasInteraction(control->model)) PetscFunctionReturn(PETSC_SUCCESS);
  for (int k = 0; k < 2; k++) {
    MfpScorePlan plan = MfpScoreGetCheckPlan(control, strategy);
    plan.particle_count = counts[k];
    plan.cost_tolerance = control->settings.tolerance / 4;
    PetscCall(MfpScoreStrategy(control, &plan, &scores[k]));
  }
  const double difference = scores[0].cost - scores[1].cost;
  if (!(fabs(difference) > 4 * hypot(scores[0].cost_error, scores[1].cost_error)))
    PetscFunctionReturn(PETSC_SUCCESS);
  *coefficient = difference / (1 / (double)counts[0] - 1 / (double)counts[1]);
  const double required_count = fabs(*coefficient / (0.1 * control->settings.tolerance * scores[1].cost));
  const int64_t initial_count = *scoring_count, max_count = has_pairs ? 1 << 11 : 1 << 17;
  while (control->adapts_scoring_particle_count && (double)*scoring_count < required_count &&
         *scoring_count < max_count)
    *scoring_count *= 2;
  if (*scoring_count > initial_count)
    MfpLog(control->run->comm, "%" PRId64 " particles bias the cost by %.2g, so scoring uses %" PRId64 ".",
           initial_count, *coefficient / (double)initial_count, *scoring_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoreReport(MfpRun run, const MfpScorePlan *plan, const MfpScore *score)
{
  PetscFunctionBegin;
  PetscCall(MfpScoreCheckFinite(run, score));
  PetscCall(MfpRunReportReal(run, nullptr, "cost", score->cost));
  PetscCall(MfpRunReportReal(run, nullptr, "cost_error", score->cost_error));
  PetscCall(MfpRunReportInteger(run, nullptr, "scored_populations", score->population_count));
  if (score->clipped_fraction > 0)
    PetscCall(MfpRunReportReal(run, nullptr, "clipped_share", score->clipped_fraction));
  if (!plan->reference) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpRunReportReal(run, nullptr, "gap", score->gap));
  PetscCall(MfpRunReportReal(run, nullptr, "gap_error", score->gap_error));
  PetscCall(MfpRunReportReal(run, nullptr, "control_error", score->control_error));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoreRecord(MfpControl control, const MfpScorePlan *plan, MfpFile results)
{
  Scorer scorer;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  PetscCall(CreateScorer(control, plan, 1, &scorer));
  for (int c = 0; c < (control->riccati ? scorer.evaluation_count : 1); c++) {
    MfpRecorder recorder;
    PetscCall(MfpRecorderCreate(scorer.evaluations[c].system, &recorder));
    PetscCall(StartPopulation(&scorer, &scorer.evaluations[c], 0));
    PetscCall(MfpRecorderSolve(recorder, control->run->comm));
    PetscCall(MfpRecorderWrite(recorder, results, c == 0 ? "" : "riccati/"));
    if (c == 0) PetscCall(MfpRecorderReport(recorder, control->run));
  }
  PetscCall(MfpPoolDestroy(&scorer.pool));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

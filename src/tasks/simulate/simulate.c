#include "tasks/simulate/simulate.h"

#include "base/log.h"
#include "base/phase.h"
#include "base/progress.h"
#include "io/store/checkpoint.h"

#include "particles/recorder.h"
#include "particles/step_error_report.h"
#include "tasks/simulate/equilibrium.h"
#include "tasks/simulate/snapshots.h"
#include "train/population_count.h"

/// For each rank. It exceeds the count up to which the evaluator caches more values for each particle.
enum { MAX_CHECK_PARTICLE_COUNT = 1 << 21 };
enum { COST, CLIPPED, TOTAL_COUNT };

/// The burn-in of a stationary problem is found on at most this many populations.
enum { MAX_PILOT_POPULATION_COUNT = 16 };

typedef struct {
  MfpRun run;
  int population_count;
  MfpRange local_populations; ///< The populations on this rank.
  MfpEquilibriumProblem problem;
  MfpRecordSettings record;
  int64_t step_index; ///< The system's, for checkpoints.
  MfpSystem system;
  MfpRecorder recorder;
  MfpSnapshots snapshots;
  bool has_cost;
  /// [population_count] over all steps, and of the last step.
  double (*totals)[TOTAL_COUNT], (*increments)[TOTAL_COUNT];
} Simulation;

/// Returns a lower bound on the particles' memory: labels, weights, and the scheme's copies of the states.
static double EstimateMinimumGib(MfpModel model, int population_count)
{
  static const int copies[] = {
      [MFP_SCHEME_EULER] = 1, [MFP_SCHEME_TAMED] = 1, [MFP_SCHEME_WEAK2] = 3, [MFP_SCHEME_SPLIT] = 40};
  return 0x1p-27 * (double)model->settings.particle_count *
         (2 + (double)population_count * model->states.count * copies[model->settings.scheme]);
}

/// --check may run on a login node, so it sets up a sample of a large population.
static PetscErrorCode CountParticles(Simulation *self, MfpModel model, int64_t *particle_count)
{
  MfpRun run = self->run;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(run->comm, &rank_count));
  PetscCall(MfpModelResolveParticleCount(model, MFP_DEFAULT_PARTICLE_COUNT));
  *particle_count = model->settings.particle_count;
  if (!run->check_only)
    PetscFunctionReturn(
        MfpRunCheckMemory(run, "model.particles", EstimateMinimumGib(model, self->population_count)));
  *particle_count = PetscMin(
      *particle_count, PetscMax((int64_t)MAX_CHECK_PARTICLE_COUNT * rank_count, model->strata.cell_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Logs a large pair count, since the first step may then take hours.
static PetscErrorCode LogPairCount(MfpModel model)
{
  const double pair_count = PetscSqr((double)model->settings.particle_count);
  MfpExpr support = MFP_ZERO;

  PetscFunctionBegin;
  for (MfpExpr f = 0, end = model->graph->count; f < end && pair_count >= 1e10 && support != MFP_ONE; f++)
    if (model->graph->nodes[f].op == MFP_PAIR)
      PetscCall(MfpFindSupportNetwork(model->graph, model->graph->nodes[f].arg[0], &support));
  if (support == MFP_ONE)
    MfpLog(model->comm,
           "pair() visits all %.3g pairs. Where it can be written with mean(), as sin(x' - x) can, that is "
           "far faster.",
           pair_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadProblem(Simulation *self)
{
  MfpRun run = self->run;
  MfpEquilibriumProblem *problem = &self->problem;
  MfpProcessGrid grid;
  int64_t particle_count;

  PetscFunctionBegin;
  PetscCall(MfpModelCreate(MFP_MODEL_CONTEXT(run), true, &problem->model));
  PetscCall(MfpModelSetUp(problem->model));
  PetscCall(MfpDeckReadSection(run->deck, &mfp_record_section, &self->record));
  PetscCall(MfpCountPopulations(run->deck, &self->population_count));
  PetscCall(CountParticles(self, problem->model, &particle_count));
  PetscCall(MfpProcessGridCreate(run->pool, run->comm, run->settings.ranks_per_population,
                                 self->population_count, particle_count, &grid));
  self->local_populations = MfpPartitionRange(self->population_count, grid.batch_rank_count, grid.batch_rank);
  problem->run = run;
  problem->population_count = self->population_count;
  problem->first_population = self->local_populations.first;
  problem->plan = problem->pilot = (MfpSystemPlan){.comm = grid.particle_comm,
                                                   .population_count = (int)self->local_populations.count,
                                                   .particle_count = particle_count,
                                                   .seed = run->settings.seed};
  problem->pilot.comm = run->comm;
  problem->pilot.population_count = PetscMin(self->population_count, MAX_PILOT_POPULATION_COUNT);
  PetscCall(MfpAllocate(run->pool, self->population_count, &self->totals));
  PetscCall(MfpAllocate(run->pool, self->population_count, &self->increments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Declares the memory of the particles that --check has left out. `pool` holds only what grows with the
/// particle count.
static PetscErrorCode DeclareMemory(MfpPool pool, const Simulation *self, MfpModel model)
{
  const double byte_count = (double)MfpPoolGetByteCount(pool) + MfpPoolGetDeclaredByteCount(pool),
               factor = (double)model->settings.particle_count / (double)self->problem.plan.particle_count;

  return MfpPoolDeclareMemory(pool, (factor - 1) * byte_count, MFP_MEMORY_PERSISTENT);
}

static PetscErrorCode CreateSystem(MfpPool parent, Simulation *self, MfpModel model)
{
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(parent, &pool));
  PetscCall(MfpSystemCreate(pool, model, &self->problem.plan, &self->system));
  self->snapshots =
      (MfpSnapshots){.run = self->run,
                     .system = self->system,
                     .count = PetscMin(self->record.snapshot_count, model->settings.step_count + 1),
                     .has_first_population = self->local_populations.first == 0};
  if (self->snapshots.count && self->snapshots.has_first_population)
    PetscCall(MfpAllocate(pool, 3 * self->system->labels.local.count, &self->snapshots.points));
  PetscCall(DeclareMemory(pool, self, model));
  PetscCall(MfpRecorderCreateForBatch(self->system, self->run->comm, self->population_count,
                                      (int)self->local_populations.first, &self->recorder));
  self->has_cost =
      model->running_cost != MFP_ZERO || model->terminal_cost != MFP_ZERO || model->exit_cost != MFP_ZERO;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LogSimulation(const Simulation *self)
{
  MfpModel model = self->system->model;

  PetscFunctionBegin;
  MfpLog(model->comm,
         "Simulating %d population%s of %" PRId64 " particles with %d state%s, in %" PRId64
         " steps up to t = %g.",
         self->population_count, self->population_count == 1 ? "" : "s", model->settings.particle_count,
         model->states.count, model->states.count == 1 ? "" : "s", model->settings.step_count,
         model->settings.horizon);
  if (model->averaging_start > 0)
    MfpLog(model->comm, "Results are averages from t = %g on.", model->averaging_start);
  PetscCall(LogPairCount(model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RecordStep(Simulation *self)
{
  PetscFunctionBegin;
  PetscCall(MfpRecorderRecord(self->recorder));
  PetscCall(MfpSnapshotsWriteIfDue(&self->snapshots));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Starts from the initial law or from the checkpoint.
static PetscErrorCode StartSimulation(Simulation *self)
{
  MfpSystem system = self->system;
  const int64_t population_count = self->population_count, state_count = system->state_count;
  const MfpSlab slab = {MFP_FLOAT64,
                        3,
                        {population_count, state_count, system->labels.global_count},
                        {self->local_populations, {0, state_count}, system->labels.local},
                        .axes = "population,state,particle"};
  bool resumed;

  PetscFunctionBegin;
  PetscCall(MfpSystemStart(system, 0, self->local_populations.first, false));
  PetscCall(MfpCheckpointRegisterArray(self->run, "simulate/step", MFP_SCALAR(MFP_INT64), &self->step_index,
                                       &resumed));
  MfpSystemSetStepIndex(system, self->step_index);
  PetscCall(MfpCheckpointRegisterArray(self->run, "simulate/states", slab, MfpSystemGetStateBuffer(system),
                                       nullptr));
  PetscCall(MfpCheckpointRegisterArray(
      self->run, "simulate/totals",
      MFP_REPLICATED(MFP_FLOAT64, "population,total", population_count, TOTAL_COUNT), self->totals, nullptr));
  PetscCall(MfpRecorderTrackCheckpoint(self->recorder, self->run));
  if (!resumed) PetscCall(RecordStep(self));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reduces the ranks' partial sums into the totals, so that a checkpoint is independent of the rank count.
static PetscErrorCode ReduceTotals(Simulation *self)
{
  MfpSystem system = self->system;

  PetscFunctionBegin;
  if (!self->has_cost && !system->model->states.is_bounded) PetscFunctionReturn(PETSC_SUCCESS);
  MfpSystemFetchTotals(system);
  PetscCall(PetscArrayzero(self->increments, self->population_count));
  for (int p = 0; p < self->local_populations.count; p++) {
    self->increments[self->local_populations.first + p][COST] = system->cost[p];
    self->increments[self->local_populations.first + p][CLIPPED] = system->clipped_weight[p];
    system->cost[p] = system->clipped_weight[p] = 0;
  }
  PetscCall(
      MfpAllreduceSum(self->run->comm, (int64_t)self->population_count * TOTAL_COUNT, *self->increments));
  for (int p = 0; p < self->population_count; p++)
    for (int k = 0; k < TOTAL_COUNT; k++) self->totals[p][k] += self->increments[p][k];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AdvanceToHorizon(Simulation *self)
{
  const int64_t first = self->step_index, step_count = MfpSystemGetStepCount(self->system);
  double step_seconds = 0;
  MfpProgress progress = MfpProgressBegin(self->run->comm, "step", first, step_count);

  PetscFunctionBegin;
  while (self->step_index < step_count && !self->run->stopped) {
    const double start_time = MfpGetTime();
    PetscCall(MfpSystemStep(self->system));
    PetscCall(ReduceTotals(self));
    PetscCall(MfpBackendSynchronize());
    self->step_index++;
    step_seconds += MfpGetTime() - start_time;
    PetscCall(RecordStep(self));
    MfpProgressPrint(&progress, self->step_index, "t = %.4g",
                     MfpSystemGetTime(self->system, self->step_index));
    if (self->step_index < step_count) PetscCall(MfpCheckpointPoll(self->run));
  }
  PetscCall(MfpSnapshotsWriteIndex(&self->snapshots));
  PetscCall(MfpRunReportInteger(self->run, nullptr, "particles", self->system->labels.global_count));
  PetscCall(MfpRunReportInteger(self->run, nullptr, "steps", self->step_index));
  PetscCall(MfpRunReportReal(self->run, nullptr, "seconds_per_step",
                             step_seconds / (double)(self->step_index - first)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteResults(Simulation *self)
{
  MfpFile results;

  PetscFunctionBegin;
  PetscCall(MfpRunCreateFile(self->run, "results.h5", &results));
  PetscCall(MfpRecorderWrite(self->recorder, results, ""));
  PetscCall(MfpFileClose(&results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReportSummary(Simulation *self)
{
  MfpRun run = self->run;
  MfpModel model = self->system->model;
  const double population_count = self->population_count;
  double means[TOTAL_COUNT] = {0}, sum_of_squares = 0;

  PetscFunctionBegin;
  for (int p = 0; p < self->population_count; p++)
    for (int k = 0; k < TOTAL_COUNT; k++) means[k] += self->totals[p][k] / population_count;
  for (int p = 0; p < self->population_count; p++)
    sum_of_squares += PetscSqr(self->totals[p][COST] - means[COST]);
  MfpCheck(
      isfinite(means[COST]), run->comm,
      "the cost is not finite: running_cost, terminal_cost or exit_cost is undefined where a particle went");
  PetscCall(MfpRecorderReport(self->recorder, run));
  for (const MfpAggregate *root = model->aggregates; root < model->aggregates + model->aggregate_count;
       root++)
    if (model->graph->nodes[root->variable].op == MFP_CONSTANT)
      PetscCall(MfpRunReportReal(run, "roots", root->name, model->graph->nodes[root->variable].value));
  if (self->has_cost) PetscCall(MfpRunReportReal(run, nullptr, "cost", means[COST]));
  if (self->has_cost && population_count > 1)
    PetscCall(MfpRunReportReal(run, nullptr, "cost_error",
                               sqrt(sum_of_squares / (population_count * (population_count - 1)))));
  if (model->states.is_bounded && (!model->boundary_count || means[CLIPPED] > 0))
    PetscCall(MfpRunReportReal(run, nullptr, "clipped_share", means[CLIPPED] / (double)self->step_index));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSimulateRun(MfpRun run)
{
  Simulation *self;
  MfpModel model;
  MfpPool pool;
  bool proceed;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &self));
  self->run = run;
  PetscCall(ReadProblem(self));
  PetscCall(MfpEquilibriumGuess(run->pool, self->problem.model, &model));
  const bool is_guess = model != self->problem.model;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  PetscCall(CreateSystem(pool, self, model));
  if (!is_guess) PetscCall(LogSimulation(self));
  PetscCall(MfpRunBegin(run, model->checksum, &proceed));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);
  if (is_guess) {
    PetscCall(MfpPoolDestroy(&pool));
    PetscCall(MfpEquilibriumSolve(&self->problem, &model));
    if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(MfpPoolCreate(run->pool, &pool));
    PetscCall(CreateSystem(pool, self, model));
    PetscCall(LogSimulation(self));
  }
  PetscCall(StartSimulation(self));
  PetscCall(AdvanceToHorizon(self));
  PetscCall(WriteResults(self));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(ReportSummary(self));
  PetscCall(MfpPoolDestroy(&pool));
  MfpSystemPlan batch = self->problem.pilot;
  batch.population_count = self->population_count;
  PetscCall(MfpReportStepError(run, model, batch, self->has_cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

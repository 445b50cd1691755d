#include "tasks/control/bsde/deep_bsde.h"

#include "base/log.h"
#include "io/store/checkpoint.h"
#include "model/transform.h"
#include "tasks/control/bsde/costate_scales.h"
#include "tasks/control/bsde/diagnostics.h"
#include "tasks/control/bsde/networks.h"
#include "tasks/control/bsde/replay.h"
#include "tasks/control/deep_graphon/refinement.h"
#include "tasks/control/evaluate/reference.h"
#include "tasks/control/evaluate/sensitivity.h"
#include "tasks/control/problem/smoothing.h"

/// The fixed-point iteration count is chosen again at this training iteration times each power of 4.
enum { FIRST_RECOUNT = 64 };

/// Above these limits, the controls do not minimize the Hamiltonian.
static const double max_residual = 0.02, max_concave_fraction = 1e-3;

/// One training of the networks. A second one may start from a better solution that verification finds.
typedef struct {
  MfpControl control;
  MfpFbsde fbsde;
  MfpLearnerPlan plan;
  MfpTrainSettings training;
  int64_t default_iteration_count;
  MfpTrainer trainer; ///< nullptr if a saved model is only evaluated.
  MfpSystem system;   ///< The training system, in its own pool.
  int64_t system_iteration_count;
  MfpFbsdeDiagnostics diagnostics; ///< The latest ones.
  MfpCandidate result;
} DeepBsdeSolver;

static MfpRange GetLocalPopulations(const DeepBsdeSolver *solver)
{
  return MfpPartitionRange(solver->plan.batch_size, solver->plan.process_grid->batch_rank_count,
                           solver->plan.process_grid->batch_rank);
}

static PetscErrorCode CreateSystem(DeepBsdeSolver *solver)
{
  const MfpSystemPlan plan = {.comm = solver->plan.process_grid->particle_comm,
                              .population_count = (int)GetLocalPopulations(solver).count,
                              .particle_count = solver->plan.particle_count,
                              .seed = solver->plan.seed,
                              .antithetic = solver->plan.reduce_variance,
                              .save_trajectory = true};
  MfpPool pool = solver->system ? solver->system->pool : nullptr;

  PetscFunctionBegin;
  PetscCall(MfpPoolDestroy(&pool));
  PetscCall(MfpPoolCreate(solver->control->run->pool, &pool));
  PetscCall(MfpFbsdeCreateSystem(pool, &solver->fbsde, plan, &solver->system));
  solver->system_iteration_count = solver->fbsde.fixed_point_iteration_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode UpdateFixedPointIterationCount(DeepBsdeSolver *solver)
{
  PetscFunctionBegin;
  PetscCall(MfpFbsdeComputeDiagnostics(&solver->fbsde, &solver->plan, &solver->diagnostics));
  if (solver->control->settings.fixed_point_iteration_count == MFP_AUTO)
    solver->fbsde.fixed_point_iteration_count = MfpFbsdeChooseIterationCount(&solver->diagnostics);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateCurrentSystem(void *task, int64_t iteration, double *loss)
{
  DeepBsdeSolver *solver = task;
  MfpSystem system = solver->system;

  PetscFunctionBegin;
  PetscCall(MfpSystemStart(system, (uint32_t)iteration, GetLocalPopulations(solver).first, true));
  PetscCall(MfpSystemSolve(system));
  *loss = 0;
  for (int p = 0; p < system->plan.population_count; p++)
    *loss += system->cost[p] / (double)solver->plan.batch_size;
  PetscCall(MfpSystemSolveAdjoint(system, 1 / (double)solver->plan.batch_size));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateLoss(void *task, int64_t iteration, double *loss)
{
  DeepBsdeSolver *solver = task;
  int64_t recount = FIRST_RECOUNT;

  PetscFunctionBegin;
  while (recount < iteration) recount *= 4;
  if (iteration == recount) PetscCall(UpdateFixedPointIterationCount(solver));
  if (solver->system_iteration_count != solver->fbsde.fixed_point_iteration_count)
    PetscCall(CreateSystem(solver));
  PetscCall(EvaluateCurrentSystem(solver, iteration, loss));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ResetTraining(void *task)
{
  return UpdateFixedPointIterationCount(task);
}

/// Creates the plan and the FBSDE, without its networks.
static PetscErrorCode CreateFbsde(DeepBsdeSolver *solver)
{
  MfpControl control = solver->control;
  MfpPool pool = control->run->pool;
  const MfpControlSettings *settings = &control->settings;
  MfpModel discounted_model;

  PetscFunctionBegin;
  solver->fbsde = (MfpFbsde){.coupling = control->coupling,
                             .segment_count = 1,
                             .damping = 1,
                             .fixed_point_iteration_count = settings->fixed_point_iteration_count == MFP_AUTO
                                                                ? 2
                                                                : settings->fixed_point_iteration_count};
  PetscCall(MfpLearnerCreatePlan(control, solver->result.resolution, solver->training.batch, &solver->plan));
  PetscCall(MfpModelExpandDiscount(pool, control->model, &solver->fbsde.model));
  PetscCall(MfpModelExpandDiscount(pool, solver->plan.model, &discounted_model));
  PetscCall(MfpHamiltonianCreate(pool, discounted_model, control->coupling, &solver->fbsde.hamiltonian));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateTrainer(DeepBsdeSolver *solver, const char *name)
{
  const MfpObjective objective = {.evaluate = EvaluateLoss, .reset = ResetTraining};

  return MfpTrainerCreate(solver->control->run, name, &solver->training, solver->fbsde.parameters, &objective,
                          solver, &solver->trainer);
}

static void ApplySegmentCount(DeepBsdeSolver *solver)
{
  const int64_t segment_count = solver->control->settings.segment_count;

  if (segment_count != MFP_AUTO)
    solver->fbsde.segment_count = PetscMin(segment_count, solver->fbsde.model->settings.step_count);
}

static PetscErrorCode CreateSolver(MfpControl control, void **state)
{
  MfpRun run = control->run;
  MfpModel model = control->model;
  MfpControlSettings *settings = &control->settings;
  MfpLearnerDefaults defaults = MfpLearnerGetDefaults(model);
  const bool is_training = run->settings.mode == MFP_MODE_TRAIN;
  DeepBsdeSolver *solver;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &solver));
  *state = solver;
  // The gradient noise decreases with the loss, so fewer iterations suffice.
  defaults.training.iterations -= defaults.training.iterations / 4;
  PetscCall(MfpModelResolveParticleCount(model, defaults.particle_count));
  *solver = (DeepBsdeSolver){.control = control,
                             .training = defaults.training,
                             .default_iteration_count = defaults.training.iterations,
                             .result.resolution = {.particle_count = model->settings.particle_count,
                                                   .sharpness = MFP_DEFAULT_SHARPNESS}};
  if (is_training) PetscCall(MfpTrainSettingsRead(run->deck, &defaults.training, &solver->training));
  PetscCall(CreateFbsde(solver));
  MfpFbsde *fbsde = &solver->fbsde;
  if (run->model) {
    PetscCall(MfpFbsdeLoad(run->pool, run->model, fbsde));
  } else {
    PetscCall(MfpLearnerResolveNetwork(run->deck, defaults.network, &settings->network));
    PetscCall(MfpFbsdeCreateNetworks(run->pool, &settings->network, run->settings.seed, fbsde));
  }
  ApplySegmentCount(solver);
  if (isnan(settings->mismatch_tolerance))
    settings->mismatch_tolerance = fbsde->hamiltonian.is_exact ? 0.1 : 0.2;
  PetscCall(
      MfpDeckResolveDefault(run->deck, "control.mismatch_tolerance", "%.15g", settings->mismatch_tolerance));
  if (!is_training) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(CreateSystem(solver));
  PetscCall(CreateTrainer(solver, "train"));
  PetscCall(MfpVerifierDeclareMemory(control, &solver->training));
  MfpLog(run->comm,
         "Deep BSDE: %" PRId64 " x %" PRId64 " particles, %" PRId64 " parameters, %d features of the law.",
         solver->plan.batch_size, solver->system->labels.global_count, fbsde->parameters->parameter_count,
         fbsde->nets[0]->feature_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Fails if no fixed-point iteration count solves for a step's control and costate, by the latest
/// diagnostics.
static PetscErrorCode CheckFixedPoint(const DeepBsdeSolver *solver, bool trained)
{
  const MfpFbsde *fbsde = &solver->fbsde;
  const char *cause = "the time step is too large. Increase model.steps or control.segments";

  PetscFunctionBegin;
  MfpCheck(!(solver->diagnostics.concave_fraction > max_concave_fraction &&
             (trained || fbsde->hamiltonian.is_quadratic)),
           solver->control->run->comm,
           "Deep BSDE did not converge: the Hamiltonian is not convex at %.0f%% of the controls that it "
           "finds, so they do not minimize it. Use deep_graphon",
           ceil(100 * solver->diagnostics.concave_fraction));
  if (!fbsde->hamiltonian.has_closed_form) cause = "Newton's method does not reach the Hamiltonian's minimum";
  if (!isfinite(solver->diagnostics.costate_norm)) cause = "the states or the costates are not finite";
  if (fbsde->hamiltonian.has_controls_in_means) cause = "the controls inside means are coupled too strongly";
  MfpCheck(MfpFbsdeGetMinResidual(&solver->diagnostics) <= max_residual, solver->control->run->comm,
           "Deep BSDE did not converge in the fixed-point iteration of a time step: %s. deep_graphon needs "
           "no such iteration",
           cause);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Fits the networks to the cost itself, for a third of the iterations.
static PetscErrorCode PretrainNetworks(DeepBsdeSolver *solver, const char *group)
{
  MfpRun run = solver->control->run;
  MfpTrainSettings training = solver->training;
  MfpTrainer trainer;
  const char *name;

  PetscFunctionBegin;
  training.iterations /= 3;
  training.learning_rate *= 3;
  solver->fbsde.minimizes_cost = true;
  PetscCall(MfpFormatString(run->pool, &name, "%s_on_cost", group));
  PetscCall(MfpTrainerCreate(run, name, &training, solver->fbsde.parameters,
                             &(MfpObjective){.evaluate = EvaluateCurrentSystem}, solver, &trainer));
  PetscCall(CreateSystem(solver));
  PetscCall(MfpTrainerRun(trainer, nullptr));
  solver->fbsde.minimizes_cost = false;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Trains from the saved networks, or else from the scales of `start`, which may be nullptr for the zero
/// control. `group` names the checkpoint group of the fixed-point iteration count.
static PetscErrorCode TrainNetworks(DeepBsdeSolver *solver, const char *group, MfpFeedback *start)
{
  MfpRun run = solver->control->run;
  MfpFbsde *fbsde = &solver->fbsde;

  PetscFunctionBegin;
  if (start || !run->model) {
    MfpLearnerPlan plan = solver->plan;
    plan.feedback = start;
    PetscCall(MfpFbsdeEstimateScales(fbsde, plan));
    PetscCall(MfpFbsdeChooseDamping(fbsde, &solver->plan));
    if (solver->control->settings.segment_count == MFP_AUTO)
      PetscCall(MfpFbsdeChooseSegments(fbsde, &solver->plan));
  }
  PetscCall(UpdateFixedPointIterationCount(solver));
  PetscCall(CheckFixedPoint(solver, false));
  if (start) PetscCall(PretrainNetworks(solver, group));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpCheckpointRegisterGroupArray(run, group, "sweeps", MFP_SCALAR(MFP_INT64),
                                            &fbsde->fixed_point_iteration_count));
  PetscCall(CreateSystem(solver));
  MfpLog(run->comm, "Steps in a segment: %" PRId64 ". Fixed-point iterations in a step: %" PRId64 ".",
         MfpFbsdeGetSegmentStepCount(fbsde), fbsde->fixed_point_iteration_count);
  PetscCall(MfpTrainerRun(solver->trainer, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SaveModel(const DeepBsdeSolver *solver)
{
  MfpFile file;

  PetscFunctionBegin;
  PetscCall(MfpRunCreateFile(solver->control->run, "model.h5", &file));
  PetscCall(MfpFbsdeSave(&solver->fbsde, file));
  PetscCall(MfpFileClose(&file));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AssessNetworks(DeepBsdeSolver *solver, MfpVerifier *verifier)
{
  MfpCandidate *result = &solver->result;

  PetscFunctionBegin;
  PetscCall(UpdateFixedPointIterationCount(solver));
  PetscCall(MfpFbsdeComputeDiagnostics(&solver->fbsde, &solver->plan, &solver->diagnostics));
  PetscCall(MfpFbsdeCreateStrategy(solver->control->run->pool, &solver->fbsde, &result->strategy));
  PetscCall(MfpVerifierAssess(verifier, result->strategy, result->resolution, &result->assessment));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A small mismatch only shows stationarity. If verification finds a better solution or a large bias, this
/// trains new networks from there, and sets `best` to their solver if they are better.
static PetscErrorCode RetrainNetworks(const DeepBsdeSolver *solver, MfpVerifier *verifier,
                                      const DeepBsdeSolver **best)
{
  MfpControl control = solver->control;
  MfpRun run = control->run;
  const MfpAssessment *assessment = &solver->result.assessment;
  MfpResolution resolution = solver->result.resolution;
  const bool is_inaccurate =
      MfpAssessmentExceeds(assessment, assessment->target_error) && assessment->teacher.policy;
  const bool is_biased =
      MfpVerifierRaiseResolution(verifier, assessment, &resolution) && !control->reference_policy;
  MfpFeedback *start = nullptr;
  DeepBsdeSolver *second;
  const char *name;

  PetscFunctionBegin;
  if (!MfpVerifierIsThorough(verifier) || !(is_inaccurate || is_biased)) PetscFunctionReturn(PETSC_SUCCESS);
  MfpLog(run->comm, "The relative error of the cost is %.2g. Training again, with %" PRId64 " particles.",
         assessment->error, resolution.particle_count);
  if (is_inaccurate) PetscCall(MfpFeedbackCreateFromTeacher(verifier, assessment->teacher, 1, &start));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(run->pool, 1, &second));
  *second =
      (DeepBsdeSolver){.control = control, .training = solver->training, .result.resolution = resolution};
  PetscCall(MfpFormatString(run->pool, &name, "retraining_%" PRId64, solver->training.iterations));
  if (start) second->training.learning_rate /= 3;
  PetscCall(CreateFbsde(second));
  PetscCall(MfpFbsdeCreateNetworks(run->pool, &solver->fbsde.nets[0]->shape.settings, run->settings.seed,
                                   &second->fbsde));
  ApplySegmentCount(second);
  PetscCall(CreateTrainer(second, name));
  const PetscErrorCode error_code = TrainNetworks(second, name, start);
  if (MfpErrorIsRecoverable(run, error_code)) {
    MfpLog(run->comm, "%s.", MfpErrorGetMessage());
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(error_code);
  if (!run->stopped) PetscCall(AssessNetworks(second, verifier));
  if (run->stopped || !MfpCandidateIsBetter(&second->result, &solver->result))
    PetscFunctionReturn(PETSC_SUCCESS);
  *best = second;
  PetscCall(SaveModel(second));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CheckConvergence(const DeepBsdeSolver *solver, const MfpVerifier *verifier)
{
  MfpControl control = solver->control;
  MfpRun run = control->run;
  const MfpAssessment *assessment = &solver->result.assessment;
  const double mismatch = solver->diagnostics.mismatch, tolerance = control->settings.mismatch_tolerance;
  const double baseline_gain =
      isnan(assessment->exploitability) ? assessment->excess : assessment->exploitability;
  // A user who sets only control.mismatch_tolerance accepts what meets it.
  const bool allows_failure = mismatch <= tolerance &&
                              MfpDeckIsKeySet(run->deck, "control.mismatch_tolerance") &&
                              !MfpDeckIsKeySet(run->deck, "control.tolerance");
  const char *failure_reason;

  PetscFunctionBegin;
  if (mismatch <= tolerance) {
    PetscCall(CheckFixedPoint(solver, true));
    PetscCall(MfpVerifierFindFailure(verifier, assessment, &failure_reason));
  } else {
    PetscCall(MfpFormatString(
        run->pool, &failure_reason,
        "the relative residual of the costate is %.3g, and control.mismatch_tolerance is %.6g. Increase "
        "train.iterations, control.segments or model.steps, or use deep_graphon",
        mismatch, tolerance));
  }
  if (!control->riccati && !isnan(baseline_gain))
    PetscCall(MfpRunReportReal(run, nullptr, "rival_gain", baseline_gain));
  PetscCall(MfpRunReportReal(run, nullptr, "mismatch", mismatch));
  PetscCall(MfpRunReportText(run, nullptr, "convergence", failure_reason ? "did not converge" : "converged"));
  PetscCall(MfpRunReportInteger(run, nullptr, "segments", solver->fbsde.segment_count));
  PetscCall(MfpRunReportInteger(run, nullptr, "sweeps", solver->fbsde.fixed_point_iteration_count));
  PetscCall(MfpVerifierConclude(verifier, solver->result.strategy, assessment, "Deep BSDE", failure_reason,
                                allows_failure));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeStrategy(void *state, MfpStrategy *strategy)
{
  DeepBsdeSolver *solver = state;
  const DeepBsdeSolver *best = solver;
  MfpRun run = solver->control->run;
  MfpVerifier verifier = MfpVerifierCreate(
      solver->control, (MfpVerifierPlan){.training = solver->trainer ? &solver->training : nullptr,
                                         .default_iteration_count = solver->default_iteration_count,
                                         .restarts_from_default = true});

  PetscFunctionBegin;
  if (solver->trainer) PetscCall(TrainNetworks(solver, "fbsde", nullptr));
  if (solver->trainer && !run->stopped) PetscCall(SaveModel(solver));
  if (!run->stopped) PetscCall(AssessNetworks(solver, &verifier));
  if (!run->stopped) PetscCall(RetrainNetworks(solver, &verifier, &best));
  if (!run->stopped) PetscCall(CheckConvergence(best, &verifier));
  *strategy = solver->result.strategy = best->result.strategy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReportResults(void *state, MfpFile results)
{
  const DeepBsdeSolver *solver = state;

  MfpControl control = solver->control;

  PetscFunctionBegin;
  if (solver->trainer) PetscCall(MfpTrainerReport(solver->trainer, results));
  if (control->run->stopped || control->model->parameter_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (solver->trainer && control->reference_policy) PetscCall(MfpReferenceReportSensitivities(control));
  else if (solver->trainer && control->coupling == MFP_POPULATION_FROZEN)
    MfpLog(control->run->comm,
           "no sensitivity: that of a nonlinear game needs control.method = deep_graphon or grid");
  else PetscCall(MfpStrategyReportSensitivities(control, solver->result.strategy, nullptr, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpControlMethod mfp_deep_bsde = {.name = "deep_bsde",
                                        .terms = MFP_TERM_DISCOUNT,
                                        .min_scoring_particle_count = 4096,
                                        .create = CreateSolver,
                                        .solve = ComputeStrategy,
                                        .report = ReportResults};

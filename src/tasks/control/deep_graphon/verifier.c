#include "tasks/control/deep_graphon/verifier.h"

#include "base/log.h"
#include "tasks/control/deep_graphon/restarts.h"
#include "tasks/control/evaluate/path_checks.h"
#include "tasks/control/evaluate/reference.h"
#include "tasks/control/grid/grid.h"
#include "tasks/control/problem/smoothing.h"

/// A shorter run is taken as a trial: it gets no checks that would cost more than its training.
enum { MIN_THOROUGH_ITERATION_COUNT = 500 };

/// Multiples of control.tolerance. A bias shifts the cost to first order but the optimum's true cost only to
/// second order, so it may exceed the tolerance.
static constexpr double target_error_factor = 0.25;

static constexpr double max_bias_factor = 3;

static constexpr double max_sharpness = 64 * MFP_DEFAULT_SHARPNESS;

MfpVerifier MfpVerifierCreate(MfpControl control, MfpVerifierPlan plan)
{
  if (plan.training && plan.training->check_gradient) plan.training = nullptr;
  return (MfpVerifier){.control = control,
                       .plan = plan,
                       .kind = control->riccati ? MFP_VERIFICATION_RICCATI : MFP_VERIFICATION_NONE};
}

static bool IsEnabled(const MfpVerifier *verifier)
{
  return verifier->plan.training && verifier->control->settings.verify;
}

bool MfpVerifierIsThorough(const MfpVerifier *verifier)
{
  return IsEnabled(verifier) && verifier->plan.training->iterations >= MIN_THOROUGH_ITERATION_COUNT;
}

PetscErrorCode MfpVerifierDeclareMemory(MfpControl control, const MfpTrainSettings *training)
{
  const MfpVerifier verifier = MfpVerifierCreate(control, (MfpVerifierPlan){.training = training});

  PetscFunctionBegin;
  if (MfpVerifierIsThorough(&verifier) && control->settings.compare && !control->is_linear_quadratic)
    PetscCall(MfpReferenceDeclareGridMemory(control, training->iterations));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsGame(const MfpVerifier *verifier)
{
  return verifier->control->coupling == MFP_POPULATION_FROZEN;
}

static bool HasReference(const MfpVerifier *verifier)
{
  return verifier->control->reference_policy;
}

/// Includes one measured difference of costs in the assessment's error.
static void AddError(MfpAssessment *assessment, double difference, double standard_error)
{
  const double error = isnan(difference) ? INFINITY : difference / assessment->cost_scale;

  if (error <= assessment->error) return;
  assessment->error = error;
  assessment->standard_error = isfinite(error) ? standard_error / assessment->cost_scale : 0;
}

static PetscErrorCode ScoreAgainst(const MfpVerifier *verifier, MfpStrategy strategy,
                                   const MfpPolicy *reference, double cost_scale, MfpScore *score)
{
  MfpControl control = verifier->control;
  MfpScorePlan plan = MfpScoreGetCheckPlan(control, strategy);

  plan.reference = reference;
  plan.excess_tolerance = control->settings.tolerance / 20 * cost_scale;
  plan.max_path_count = PetscMin(control->settings.max_path_count, 4 * plan.max_path_count);
  return MfpScoreStrategy(control, &plan, score);
}

static void AddExcess(const MfpVerifier *verifier, const MfpScore *score, MfpStrategy teacher,
                      MfpAssessment *assessment)
{
  assessment->cost = score->cost;
  assessment->cost_error = score->cost_error;
  assessment->excess = score->excess;
  assessment->teacher = teacher;
  AddError(assessment, IsGame(verifier) ? fabs(score->excess) : score->excess, score->excess_error);
}

static PetscErrorCode TrainRestarts(MfpVerifier *verifier, MfpStrategy strategy, MfpRestartResult *result)
{
  MfpControl control = verifier->control;
  MfpRun run = control->run;
  const MfpTrainSettings *training = verifier->plan.training;
  const MfpLearnerDefaults defaults = MfpLearnerGetDefaults(control->model);
  // A linear-quadratic response is convex, so it has one optimum.
  MfpRestartPlan plan = {.network = verifier->plan.network ? *verifier->plan.network : defaults.network,
                         .iteration_count = control->settings.response_iteration_count,
                         .has_default_start = IsGame(verifier) || verifier->plan.restarts_from_default,
                         .has_dispersed_starts = !control->riccati && !verifier->skips_dispersed_starts &&
                                                 (!training || MfpVerifierIsThorough(verifier))};
  MfpModel smoothed_model;

  PetscFunctionBegin;
  *result = (MfpRestartResult){};
  if (plan.iteration_count == 0 || !(plan.has_default_start || plan.has_dispersed_starts))
    PetscFunctionReturn(PETSC_SUCCESS);
  if (plan.iteration_count == MFP_AUTO) {
    plan.iteration_count = defaults.training.iterations / 4;
    if (training) plan.iteration_count = PetscMin(plan.iteration_count, PetscMax(training->iterations, 100));
  }
  // A given policy can be scored on a model that cannot be trained on.
  if (MfpModelGetTerms(control->model) & ~MFP_TERMS_DIFFERENTIABLE) {
    MfpLog(run->comm, "no exploitability: a best response cannot be trained on this model's terms");
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  const PetscErrorCode error_code = MfpModelSmoothDiscontinuities(
      run->pool, control->model, control->coupling, MFP_DEFAULT_SHARPNESS, &smoothed_model);
  if (MfpErrorIsRecoverable(run, error_code)) {
    MfpLog(run->comm, "no exploitability: %s", MfpErrorGetMessage());
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(error_code);
  // Further training of the strategy invalidates checkpointed restarts, so their name includes
  // train.iterations.
  PetscCall(MfpFormatString(run->pool, &plan.name, "check_%" PRId64 "_%d",
                            training ? training->iterations : 0, verifier->assessment_count));
  PetscCall(MfpTrainRestarts(control, strategy, &plan, result));
  if (result->best.policy && verifier->kind == MFP_VERIFICATION_NONE && MfpVerifierIsThorough(verifier))
    verifier->kind = MFP_VERIFICATION_RESTARTS;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompareWithReference(MfpVerifier *verifier, MfpStrategy strategy,
                                           MfpAssessment *assessment)
{
  MfpControl control = verifier->control;
  MfpScore score;
  bool is_valid = true;

  PetscFunctionBegin;
  PetscCall(ScoreAgainst(verifier, strategy, control->reference_policy, assessment->cost_scale, &score));
  if (verifier->kind == MFP_VERIFICATION_GRID && verifier->assessment_count == 0) {
    // The interpolation of a discontinuous feedback converges more slowly than the grid's cost.
    if (!MfpReferenceReproducesGridCost(control, &score)) {
      PetscCall(MfpReferenceSolveGrid(control, verifier->plan.training->iterations));
      PetscCall(ScoreAgainst(verifier, strategy, control->reference_policy, assessment->cost_scale, &score));
    }
    PetscCall(MfpReferenceValidateGrid(control, strategy, &score, assessment->cost_scale, &is_valid));
  }
  if (is_valid) AddExcess(verifier, &score, (MfpStrategy){.policy = control->reference_policy}, assessment);
  else verifier->kind = MFP_VERIFICATION_NONE;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompareWithRestarts(MfpVerifier *verifier, MfpStrategy strategy,
                                          MfpAssessment *assessment)
{
  MfpRestartResult result;
  MfpScore score;

  PetscFunctionBegin;
  if (verifier->assessment_count == 0) {
    PetscCall(TrainRestarts(verifier, strategy, &result));
    verifier->best_restart = result.best;
  }
  if (!verifier->best_restart.policy) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(ScoreAgainst(verifier, strategy, verifier->best_restart.policy, assessment->cost_scale, &score));
  if (isfinite(score.reference_cost)) AddExcess(verifier, &score, verifier->best_restart, assessment);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode MeasureExploitability(MfpVerifier *verifier, MfpStrategy strategy,
                                            MfpAssessment *assessment)
{
  MfpControl control = verifier->control;
  MfpRestartResult result;

  PetscFunctionBegin;
  if (control->grid_solver && strategy.feedback) {
    const MfpScore score = {.cost = assessment->cost, .cost_error = assessment->cost_error};
    PetscCall(MfpReferenceComputeExploitability(control, strategy.policy, &score, assessment->cost_scale,
                                                &assessment->exploitability));
  }
  if (!isnan(assessment->exploitability)) {
    assessment->exploitability = fmax(assessment->exploitability, 0);
    assessment->exploitability_error = MfpGridSolverGetResult(control->grid_solver).cost_error;
    AddError(assessment, assessment->exploitability, 0);
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(TrainRestarts(verifier, strategy, &result));
  if (!result.best.policy) PetscFunctionReturn(PETSC_SUCCESS);
  // The strategy itself is a feasible response.
  assessment->exploitability = fmax(result.cost_reduction, 0);
  assessment->exploitability_error = result.standard_error;
  AddError(assessment, assessment->exploitability, result.standard_error);
  verifier->skips_dispersed_starts = !result.is_dispersed;
  // Near an equilibrium, a best response overshoots it, and is a worse start than the strategy.
  if (!assessment->teacher.policy && MfpAssessmentExceeds(assessment, verifier->control->settings.tolerance))
    assessment->teacher = result.best;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets the target relative to what control achieves at all, if that is less than the cost. A large constant
/// in the cost would otherwise hide a poor control.
static PetscErrorCode ChooseTargetError(const MfpVerifier *verifier, MfpAssessment *assessment)
{
  MfpControl control = verifier->control;
  const MfpPolicy zero_control = MfpControlGetZeroPolicy(control);
  const MfpScorePlan plan = MfpScoreGetCheckPlan(control, (MfpStrategy){.policy = &zero_control});
  MfpScore score;

  PetscFunctionBegin;
  PetscCall(MfpScoreStrategy(control, &plan, &score));
  const double effect =
      fabs(score.cost - assessment->cost) / assessment->cost_scale + fabs(assessment->error);
  assessment->target_error = target_error_factor * control->settings.tolerance * fmax(fmin(effect, 1), 0.01);
  // A game's gap and exploitability are no more accurate than the grid's equilibrium.
  if (control->grid_solver && IsGame(verifier))
    assessment->target_error =
        PetscClipInterval(MfpGridSolverGetResult(control->grid_solver).cost_error / assessment->cost_scale,
                          assessment->target_error, control->settings.tolerance / 2);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode MeasureBiases(const MfpVerifier *verifier, MfpStrategy strategy,
                                    MfpResolution resolution, MfpAssessment *assessment)
{
  MfpControl control = verifier->control;
  MfpScorePlan plan = MfpScoreGetCheckPlan(control, strategy);
  MfpScore smoothed, exact;

  PetscFunctionBegin;
  assessment->particle_bias =
      verifier->particle_bias_coefficient / ((double)resolution.particle_count * assessment->cost_scale);
  PetscCall(MfpModelSmoothDiscontinuities(control->run->pool, control->model, control->coupling,
                                          resolution.sharpness, &plan.model));
  if (plan.model == control->model) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpScoreStrategy(control, &plan, &smoothed));
  plan.model = control->model;
  PetscCall(MfpScoreStrategy(control, &plan, &exact));
  assessment->smoothing_bias = (smoothed.cost - exact.cost) / assessment->cost_scale;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpVerifierAssess(MfpVerifier *verifier, MfpStrategy strategy, MfpResolution resolution,
                                 MfpAssessment *assessment)
{
  MfpControl control = verifier->control;
  const bool is_thorough = MfpVerifierIsThorough(verifier);

  PetscFunctionBegin;
  *assessment =
      (MfpAssessment){.cost = NAN, .cost_scale = 1, .excess = NAN, .exploitability = NAN, .error = -INFINITY};
  if (verifier->assessment_count == 0 && !control->riccati) {
    if (is_thorough || (!verifier->plan.training && control->adapts_scoring_particle_count))
      PetscCall(MfpScoreAdaptParticleCount(control, strategy, &verifier->particle_bias_coefficient));
    if (is_thorough && control->settings.compare)
      PetscCall(MfpReferenceSolveGrid(control, verifier->plan.training->iterations));
    if (control->run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
    if (HasReference(verifier)) verifier->kind = MFP_VERIFICATION_GRID;
  }
  if (IsEnabled(verifier)) {
    PetscCall(MfpStrategyEstimateCostScale(control, strategy, &assessment->cost_scale, &assessment->cost));
    if (HasReference(verifier)) PetscCall(CompareWithReference(verifier, strategy, assessment));
    if (!HasReference(verifier) && !IsGame(verifier))
      PetscCall(CompareWithRestarts(verifier, strategy, assessment));
    if (!isfinite(assessment->cost)) AddError(assessment, INFINITY, 0);
  }
  if (IsGame(verifier) && assessment->error < INFINITY)
    PetscCall(MeasureExploitability(verifier, strategy, assessment));
  verifier->assessment_count++;
  assessment->target_error = target_error_factor * control->settings.tolerance;
  if (!is_thorough || control->run->stopped || assessment->error == INFINITY)
    PetscFunctionReturn(PETSC_SUCCESS);
  if (MfpAssessmentExceeds(assessment, assessment->target_error / 100))
    PetscCall(ChooseTargetError(verifier, assessment));
  PetscCall(MeasureBiases(verifier, strategy, resolution, assessment));
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpVerifierRaiseResolution(const MfpVerifier *verifier, const MfpAssessment *assessment,
                                MfpResolution *resolution)
{
  MfpModel model = verifier->control->model;
  const double tolerance = verifier->control->settings.tolerance;
  const int64_t max_particle_count =
      MfpLearnerGetDefaults(model).particle_count * (MfpModelHasPairs(model) ? 4 : 16);
  const MfpResolution initial = *resolution;

  for (double bias = fabs(assessment->particle_bias);
       bias > tolerance && resolution->particle_count < max_particle_count; bias /= 2)
    resolution->particle_count *= 2;
  if (fabs(assessment->smoothing_bias) > tolerance)
    resolution->sharpness = fmin(4 * resolution->sharpness, max_sharpness);
  return resolution->particle_count > initial.particle_count || resolution->sharpness > initial.sharpness;
}

PetscErrorCode MfpVerifierFindFailure(const MfpVerifier *verifier, const MfpAssessment *assessment,
                                      const char **reason)
{
  static const char *const reference_names[] = {"the best restart", "the Riccati solution",
                                                "the grid solution", "the best restart"};
  MfpPool pool = verifier->control->run->pool;
  const double tolerance = verifier->control->settings.tolerance;
  // A reference bounds the error whatever its cause. Restarts share the strategy's biases.
  const double max_bias = HasReference(verifier) ? INFINITY : max_bias_factor * tolerance;

  PetscFunctionBegin;
  *reason = nullptr;
  if (!IsEnabled(verifier)) PetscFunctionReturn(PETSC_SUCCESS);
  if (assessment->error == INFINITY) {
    *reason = "the cost of its control is not finite. Increase model.steps, or set bounds";
  } else if (MfpAssessmentExceeds(assessment, tolerance)) {
    if (assessment->exploitability / assessment->cost_scale >= assessment->error)
      PetscCall(MfpFormatString(pool, reason,
                                "the game's exploitability is %.3g, or %.3g of the cost, and "
                                "control.tolerance is %g. Increase train.iterations or control.width",
                                assessment->exploitability, assessment->error, tolerance));
    else
      PetscCall(
          MfpFormatString(pool, reason,
                          "its control costs %.5g and %s %.5g, a relative gap of %.3g, and control.tolerance "
                          "is %g. Increase train.iterations or control.width%s",
                          assessment->cost, reference_names[verifier->kind],
                          assessment->cost - assessment->excess, assessment->error, tolerance,
                          verifier->kind == MFP_VERIFICATION_GRID ? ", or use control.method = grid" : ""));
  } else if (fabs(assessment->particle_bias) > max_bias) {
    PetscCall(MfpFormatString(pool, reason,
                              "the finite population biases the training cost by a relative %.3g, and "
                              "control.tolerance is %g. Increase model.particles",
                              assessment->particle_bias, tolerance));
  } else if (fabs(assessment->smoothing_bias) > max_bias) {
    PetscCall(MfpFormatString(
        pool, reason,
        "smoothing the model's discontinuities biases the training cost by a relative %.3g, and "
        "control.tolerance is %g. Make the formulas continuous with sigmoid(), or use control.method = grid",
        assessment->smoothing_bias, tolerance));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReportAssessment(const MfpVerifier *verifier, const MfpAssessment *assessment)
{
  static const char *const kind_names[] = {"none", "riccati", "grid", "restarts"};
  MfpRun run = verifier->control->run;

  PetscFunctionBegin;
  if (!isnan(assessment->exploitability)) {
    PetscCall(MfpRunReportReal(run, nullptr, "exploitability", assessment->exploitability));
    PetscCall(MfpRunReportReal(run, nullptr, "exploitability_error", assessment->exploitability_error));
  }
  if (assessment->particle_bias != 0)
    PetscCall(MfpRunReportReal(run, nullptr, "particle_bias", assessment->particle_bias));
  if (assessment->smoothing_bias != 0)
    PetscCall(MfpRunReportReal(run, nullptr, "smoothing_bias", assessment->smoothing_bias));
  PetscCall(MfpRunReportText(run, nullptr, "verification", kind_names[verifier->kind]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpVerifierConclude(const MfpVerifier *verifier, MfpStrategy strategy,
                                   const MfpAssessment *assessment, const char *method_name,
                                   const char *failure_reason, bool allows_failure)
{
  MfpRun run = verifier->control->run;
  const MfpTrainSettings *training = verifier->plan.training;
  const bool is_verified = MfpVerifierIsThorough(verifier) && verifier->kind != MFP_VERIFICATION_NONE;

  PetscFunctionBegin;
  PetscCall(ReportAssessment(verifier, assessment));
  if (training) PetscCall(MfpRunReportBoolean(run, nullptr, "converged", is_verified && !failure_reason));
  if (failure_reason && training && training->iterations >= verifier->plan.default_iteration_count &&
      !allows_failure) {
    PetscCall(MfpStrategyCheckSingularities(verifier->control, strategy));
    MfpRaiseError(run->comm, "%s did not converge: %s", method_name, failure_reason);
  }
  if (failure_reason) MfpLog(run->comm, "%s did not converge: %s.", method_name, failure_reason);
  else if (training && !is_verified)
    MfpLog(run->comm,
           "The control is not verified, which needs control.verify, control.response_iterations and "
           "train.iterations of at least %d.",
           MIN_THOROUGH_ITERATION_COUNT);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAssessFixedStrategy(MfpControl control, MfpStrategy strategy)
{
  MfpVerifier verifier = MfpVerifierCreate(control, (MfpVerifierPlan){});
  MfpAssessment assessment;

  PetscFunctionBegin;
  PetscCall(MfpVerifierAssess(&verifier, strategy, (MfpResolution){}, &assessment));
  if (!control->run->stopped) PetscCall(ReportAssessment(&verifier, &assessment));
  PetscFunctionReturn(PETSC_SUCCESS);
}

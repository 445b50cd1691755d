#include "tasks/control/deep_graphon/refinement.h"

#include "base/log.h"
#include "base/seed.h"
#include "tasks/control/deep_graphon/imitation.h"
#include "tasks/control/problem/smoothing.h"

/// Rounds beyond the first two run only if the error is near or above control.tolerance.
enum { MAX_ROUND_COUNT = 4, OPTIONAL_ROUND_COUNT = 2 };

/// Round r imitates for r + 1 times this many iterations, in proportion to train.iterations.
enum { IMITATION_ITERATION_COUNT = 1500 };

static PetscErrorCode FormatStageName(const MfpVerifier *verifier, const char *kind, int round,
                                      const char **name)
{
  return MfpFormatString(verifier->control->run->pool, name, "%s_%" PRId64 "_%d", kind,
                         verifier->plan.training->iterations, round);
}

PetscErrorCode MfpFeedbackCreateFromTeacher(const MfpVerifier *verifier, MfpStrategy teacher, int round,
                                            MfpFeedback **feedback)
{
  MfpControl control = verifier->control;
  MfpRun run = control->run;
  const MfpLearnerDefaults defaults = MfpLearnerGetDefaults(control->model);
  // Regression needs no more paths than smooth additive noise does.
  const MfpResolution resolution = {
      .particle_count =
          PetscMax(PetscMin(defaults.particle_count, 256), 2 * (int64_t)control->model->strata.cell_count),
      .sharpness = MFP_DEFAULT_SHARPNESS};

  // Each step is a sample of the regression, so a long horizon needs fewer iterations.
  const int64_t iteration_count = (round + 1) * IMITATION_ITERATION_COUNT *
                                  verifier->plan.training->iterations /
                                  verifier->plan.default_iteration_count * 50 /
                                  PetscClipInterval(control->model->settings.step_count, 50, 100);
  MfpLearnerPlan plan;
  const char *name;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, feedback));
  if (teacher.feedback)
    PetscFunctionReturn(MfpFeedbackCopy(run->pool, control->model, teacher.feedback, *feedback));
  PetscCall(FormatStageName(verifier, "imitation", round, &name));
  PetscCall(MfpLearnerCreatePlan(control, resolution, defaults.training.batch, &plan));
  plan.model = control->model;
  plan.seed = MfpDeriveSeed(plan.seed, name, 0);
  plan.feedback = *feedback;
  PetscCall(MfpFeedbackCreate(run->pool, control->model,
                              verifier->plan.network ? verifier->plan.network : &defaults.network, plan.seed,
                              *feedback));
  MfpLog(run->comm, "Fitting a feedback network to the %s solution.",
         control->riccati       ? "Riccati"
         : control->grid_solver ? "grid"
                                : "split");
  PetscCall(MfpFeedbackImitate(run, name, &plan, teacher.policy, iteration_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackFineTune(MfpControl control, const char *name, const MfpTrainSettings *training,
                                   MfpResolution resolution, const MfpFeedback *source,
                                   MfpFeedback **feedback)
{
  MfpRun run = control->run;
  MfpTrainSettings settings = *training;
  MfpLearnerPlan plan;
  bool diverged;

  PetscFunctionBegin;
  settings.iterations /= 3;
  settings.learning_rate /= 3;
  PetscCall(MfpAllocate(run->pool, 1, feedback));
  PetscCall(MfpFeedbackCopy(run->pool, control->model, source, *feedback));
  PetscCall(MfpLearnerCreatePlan(control, resolution, settings.batch, &plan));
  plan.seed = MfpDeriveSeed(plan.seed, "fine-tuning", 0);
  plan.feedback = *feedback;
  PetscCall(MfpFeedbackTrainStage(run, name, &plan, &settings, &diverged));
  if (diverged) *feedback = nullptr;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Trains the candidate of one round. An imitation is assessed before it is fine-tuned, because the biases of
/// the pathwise gradient may make it worse.
static PetscErrorCode TrainCandidate(const MfpVerifier *verifier, int round, MfpStrategy source,
                                     MfpResolution resolution, MfpFeedback **feedback)
{
  const char *name;

  PetscFunctionBegin;
  if (!source.feedback) PetscFunctionReturn(MfpFeedbackCreateFromTeacher(verifier, source, round, feedback));
  MfpLog(verifier->control->run->comm, "Continuing training with %" PRId64 " particles.",
         resolution.particle_count);
  PetscCall(FormatStageName(verifier, "refinement", round, &name));
  PetscCall(MfpFeedbackFineTune(verifier->control, name, verifier->plan.training, resolution, source.feedback,
                                feedback));
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpCandidateIsBetter(const MfpCandidate *candidate, const MfpCandidate *best)
{
  const MfpAssessment *first = &candidate->assessment, *second = &best->assessment;
  const bool is_finer = candidate->resolution.particle_count > best->resolution.particle_count ||
                        candidate->resolution.sharpness > best->resolution.sharpness;
  const double margin = is_finer ? 2 * first->standard_error * first->cost_scale : 0;

  return first->error * first->cost_scale < second->error * second->cost_scale + margin;
}

PetscErrorCode MfpFeedbackRefine(MfpVerifier *verifier, MfpCandidate *best)
{
  MfpControl control = verifier->control;
  MfpRun run = control->run;
  MfpCandidate latest = *best;

  PetscFunctionBegin;
  for (int round = 1; round <= MAX_ROUND_COUNT && MfpVerifierIsThorough(verifier); round++) {
    const MfpAssessment *assessment = &best->assessment;
    const bool is_inaccurate =
        MfpAssessmentExceeds(assessment, round <= OPTIONAL_ROUND_COUNT ? assessment->target_error
                                                                       : 0.7 * control->settings.tolerance);
    MfpResolution resolution = latest.resolution;
    const bool is_biased = MfpVerifierRaiseResolution(verifier, &latest.assessment, &resolution);
    if (!is_inaccurate && (!is_biased || control->reference_policy)) break;
    if (is_inaccurate) MfpLog(run->comm, "The relative error of the cost is %.2g.", assessment->error);

    // Odd rounds start from the better solution. Even rounds continue from their result, or else from the
    // best one.
    MfpStrategy source = round == 2 ? latest.strategy : best->strategy;
    if (round % 2 && is_inaccurate && assessment->teacher.policy) source = assessment->teacher;
    MfpFeedback *feedback;
    PetscCall(TrainCandidate(verifier, round, source, resolution, &feedback));
    if (run->stopped) break;
    if (!feedback) continue;
    if (source.feedback) latest.resolution = resolution;
    PetscCall(MfpFeedbackCreateStrategy(run->pool, feedback, &latest.strategy));
    PetscCall(MfpVerifierAssess(verifier, latest.strategy, latest.resolution, &latest.assessment));
    if (run->stopped) break;
    if (MfpCandidateIsBetter(&latest, best)) *best = latest;
    else if (source.feedback && !is_biased && !MfpAssessmentExceeds(assessment, control->settings.tolerance))
      break;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

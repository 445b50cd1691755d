#include "tasks/control/deep_graphon/deep_graphon.h"

#include "base/log.h"
#include "tasks/control/deep_graphon/feedback_table.h"
#include "tasks/control/deep_graphon/refinement.h"
#include "tasks/control/deep_graphon/saved_law.h"
#include "tasks/control/deep_graphon/warm_up.h"
#include "tasks/control/evaluate/path_checks.h"
#include "tasks/control/evaluate/reference.h"
#include "tasks/control/evaluate/sensitivity.h"
#include "tasks/control/problem/smoothing.h"

#define TRAINING_PARTICLES_PATH "feedback/training_particles"

typedef struct {
  MfpControl control;
  MfpFeedback feedback; ///< The loaded feedback, or that of the main training.
  MfpCandidate best;    ///< The feedback that is scored.
  MfpLearner learner;   ///< It has no trainer if the feedback is only evaluated.
  int64_t default_iteration_count;
} DeepGraphonSolver;

static PetscErrorCode LoadFeedback(DeepGraphonSolver *solver)
{
  MfpRun run = solver->control->run;
  MfpModel model = solver->control->model;
  MfpFeedback saved;

  PetscFunctionBegin;
  PetscCall(MfpFeedbackLoad(run->pool, run->model, &saved));
  const MfpDeepOnetShape *shape = &saved.net->shape;
  if (saved.state_count != model->states.count || shape->output_count != model->controls.count ||
      shape->horizon != model->settings.horizon)
    PetscCall(MfpDeckRaiseError(run->deck, "run.load",
                                "the saved feedback is for %d states, %d controls and a horizon of %.9g; "
                                "this model has %d, %d and %.9g",
                                saved.state_count, shape->output_count, shape->horizon, model->states.count,
                                model->controls.count, model->settings.horizon));
  if (!MfpFeedbackMatchesPeriods(&saved, model))
    PetscCall(MfpDeckRaiseError(
        run->deck, "run.load",
        "the saved feedback has other periodic states or periods than this model's boundaries"));
  PetscCall(MfpFeedbackCopy(run->pool, model, &saved, &solver->feedback));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Evaluating with a different model.particles than in training scores a finite population of that size.
static PetscErrorCode PrepareEvaluation(DeepGraphonSolver *solver)
{
  MfpControl control = solver->control;
  MfpRun run = control->run;
  int64_t training_particle_count;

  PetscFunctionBegin;
  PetscCall(
      MfpFileRead(run->model, TRAINING_PARTICLES_PATH, MFP_SCALAR(MFP_INT64), &training_particle_count));
  if (MfpDeckIsKeySet(run->deck, "model.particles") &&
      control->model->settings.particle_count != training_particle_count &&
      !MfpDeckIsKeySet(run->deck, "control.players") &&
      !MfpDeckIsKeySet(run->deck, "control.scoring_particles")) {
    control->settings.player_count = control->model->settings.particle_count;
    PetscCall(
        MfpDeckResolveDefault(run->deck, "control.players", "%" PRId64, control->settings.player_count));
  }
  if (control->settings.player_count)
    MfpLog(run->comm, "Scoring finite populations of %" PRId64 " players.", control->settings.player_count);
  if (!solver->feedback.net->feature_count)
    PetscCall(MfpCheckSavedInitialLaw(control, solver->best.strategy.policy));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateLearner(DeepGraphonSolver *solver, const MfpTrainSettings *defaults)
{
  MfpControl control = solver->control;
  MfpRun run = control->run;
  MfpTrainSettings training;
  MfpLearnerPlan plan;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpTrainSettingsRead(run->deck, defaults, &training));
  solver->best.resolution = (MfpResolution){.particle_count = control->model->settings.particle_count,
                                            .sharpness = MFP_DEFAULT_SHARPNESS};
  PetscCall(MfpLearnerCreatePlan(control, solver->best.resolution, training.batch, &plan));
  plan.feedback = &solver->feedback;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  PetscCall(MfpLearnerCreate(pool, &plan, &solver->learner));
  PetscCall(MfpLearnerCreateTrainer(&solver->learner, run, "train", &training));
  PetscCall(MfpVerifierDeclareMemory(control, &training));
  MfpLog(run->comm,
         "Deep Graphon: %" PRId64 " x %" PRId64 " particles, %" PRId64 " parameters, %d features of the law.",
         plan.batch_size, solver->learner.system->labels.global_count,
         solver->feedback.parameters->parameter_count, solver->feedback.net->feature_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the default train.iterations. A nonlinear model of the grid's dimension gets at most half of
/// `full_count`, and less with many steps, because verification measures its gap and trains on if necessary.
static int64_t ChooseIterationCount(MfpControl control, int64_t full_count)
{
  constexpr int64_t typical_step_count = 50;
  MfpModel model = control->model;

  if (control->is_linear_quadratic || model->states.count > 2 || MfpModelHasRandomLaw(model))
    return full_count;
  return PetscMax(full_count / 2 * typical_step_count /
                      PetscMax(model->settings.step_count, typical_step_count),
                  full_count / 4);
}

static PetscErrorCode CreateSolver(MfpControl control, void **state)
{
  MfpRun run = control->run;
  MfpLearnerDefaults defaults = MfpLearnerGetDefaults(control->model);
  MfpDeepOnetSettings *network = &control->settings.network;
  DeepGraphonSolver *solver;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &solver));
  *state = solver;
  solver->control = control;
  solver->default_iteration_count = defaults.training.iterations =
      ChooseIterationCount(control, defaults.training.iterations);
  PetscCall(MfpModelResolveParticleCount(control->model, defaults.particle_count));
  if (run->model) {
    PetscCall(LoadFeedback(solver));
  } else {
    PetscCall(MfpLearnerResolveNetwork(run->deck, defaults.network, network));
    PetscCall(MfpFeedbackCreate(run->pool, control->model, network, run->settings.seed, &solver->feedback));
  }
  PetscCall(MfpFeedbackCreateStrategy(run->pool, &solver->feedback, &solver->best.strategy));
  if (run->settings.mode == MFP_MODE_TRAIN) PetscCall(CreateLearner(solver, &defaults.training));
  else PetscCall(PrepareEvaluation(solver));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SaveModel(const DeepGraphonSolver *solver)
{
  MfpFile file;

  PetscFunctionBegin;
  PetscCall(MfpRunCreateFile(solver->control->run, "model.h5", &file));
  PetscCall(MfpFeedbackSave(solver->best.strategy.feedback, file));
  PetscCall(MfpFileWrite(file, TRAINING_PARTICLES_PATH, MFP_SCALAR(MFP_INT64),
                         &solver->control->model->settings.particle_count));
  PetscCall(MfpFileClose(&file));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Runs the main training. If it diverges with the default learning rate, verification may still find a
/// solution, so that only sets `divergence` to the message.
static PetscErrorCode TrainFeedback(DeepGraphonSolver *solver, const MfpVerifier *verifier,
                                    const char **divergence)
{
  MfpRun run = solver->control->run;

  const char *control_name = solver->control->model->controls.names[0];

  PetscFunctionBegin;
  *divergence = nullptr;
  if (!run->model) PetscCall(MfpFeedbackWarmUp(run, "train", &solver->learner.plan, nullptr));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  const PetscErrorCode error_code = MfpLearnerTrain(&solver->learner, run, "train");
  if (!MfpErrorIsRecoverable(run, error_code)) PetscFunctionReturn(error_code);
  const bool has_default_rate = !MfpDeckIsKeySet(run->deck, "train.learning_rate");
  PetscCall(MfpFormatString(run->pool, divergence, "%s", MfpErrorGetMessage()));
  if (has_default_rate && strstr(*divergence, "train.learning_rate"))
    PetscCall(MfpFormatString(
        run->pool, divergence,
        "training diverged at every learning rate that was tried: on some paths, the states overflow or "
        "leave a "
        "formula's domain. Set bounds on the controls, such as bounds.%.*s, or increase model.steps",
        MfpGetNameLength(control_name), control_name));
  PetscCall(MfpStrategyCheckSingularities(solver->control, solver->best.strategy));
  MfpCheck(MfpVerifierIsThorough(verifier) && has_default_rate, run->comm, "%s", *divergence);
  MfpLog(run->comm, "%s.", *divergence);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TrainAndVerify(DeepGraphonSolver *solver)
{
  MfpControl control = solver->control;
  MfpRun run = control->run;
  MfpCandidate *best = &solver->best;
  MfpVerifier verifier =
      MfpVerifierCreate(control, (MfpVerifierPlan){.training = &solver->learner.training,
                                                   .default_iteration_count = solver->default_iteration_count,
                                                   .network = &solver->feedback.net->shape.settings});
  const char *divergence, *failure_reason;

  PetscFunctionBegin;
  PetscCall(TrainFeedback(solver, &verifier, &divergence));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  // Further training reuses the memory of the saved trajectories.
  PetscCall(MfpPoolDestroy(&solver->learner.pool));
  if (!divergence) PetscCall(SaveModel(solver));
  PetscCall(MfpVerifierAssess(&verifier, best->strategy, best->resolution, &best->assessment));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheck(!divergence || best->assessment.teacher.policy, run->comm, "%s", divergence);
  PetscCall(MfpFeedbackRefine(&verifier, best));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  if (best->strategy.feedback != &solver->feedback) PetscCall(SaveModel(solver));
  else MfpCheck(!divergence, run->comm, "%s", divergence);
  PetscCall(MfpVerifierFindFailure(&verifier, &best->assessment, &failure_reason));
  PetscCall(MfpVerifierConclude(&verifier, best->strategy, &best->assessment, "Deep Graphon", failure_reason,
                                false));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeStrategy(void *state, MfpStrategy *strategy)
{
  DeepGraphonSolver *solver = state;

  PetscFunctionBegin;
  if (solver->learner.trainer) PetscCall(TrainAndVerify(solver));
  else PetscCall(MfpAssessFixedStrategy(solver->control, solver->best.strategy));
  *strategy = solver->best.strategy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode UpdateEquilibrium(void *context, MfpControl perturbed, const char *name,
                                        MfpStrategy *strategy)
{
  const DeepGraphonSolver *solver = context;
  const MfpTrainSettings *training = &solver->learner.training;
  MfpPool pool = perturbed->run->pool;
  MfpFeedback *feedback;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(pool, &name, "%s_%" PRId64, name, training->iterations));
  PetscCall(
      MfpFeedbackFineTune(perturbed, name, training, solver->best.resolution, strategy->feedback, &feedback));
  *strategy = (MfpStrategy){};
  if (feedback) PetscCall(MfpFeedbackCreateStrategy(pool, feedback, strategy));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReportResults(void *state, MfpFile results)
{
  DeepGraphonSolver *solver = state;
  MfpControl control = solver->control;
  const bool is_equilibrium = solver->learner.trainer && control->coupling == MFP_POPULATION_FROZEN;

  PetscFunctionBegin;
  if (solver->learner.trainer) PetscCall(MfpTrainerReport(solver->learner.trainer, results));
  if (control->run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpFeedbackTabulate(control, solver->best.strategy.feedback, results));
  if (solver->learner.trainer && control->reference_policy)
    PetscFunctionReturn(MfpReferenceReportSensitivities(control));
  PetscCall(MfpStrategyReportSensitivities(control, solver->best.strategy,
                                           is_equilibrium ? UpdateEquilibrium : nullptr, solver));
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpControlMethod mfp_deep_graphon = {.name = "deep_graphon",
                                           .terms = MFP_TERMS_DIFFERENTIABLE,
                                           .min_scoring_particle_count = 4096,
                                           .create = CreateSolver,
                                           .solve = ComputeStrategy,
                                           .report = ReportResults};

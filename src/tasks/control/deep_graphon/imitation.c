#include "tasks/control/deep_graphon/imitation.h"

#include "io/store/checkpoint.h"
#include "tasks/control/deep_graphon/path_moments.h"

/// The context of a policy that evaluates the teacher and the student. Its features are the teacher's,
/// followed by the student's.
typedef struct {
  const MfpLearnerPlan *plan;
  const MfpPolicy *teacher;
  MfpPolicy student;
  MfpFeedbackContext student_context;
  MfpControlBounds bounds;
  MfpSystem system;
  int64_t first_population, iteration_count;
  bool is_training;      ///< Otherwise only the teacher is evaluated.
  double student_weight; ///< In the blend of the two controls.
  double loss;
  double *raw, *targets, *residuals; ///< [controls][local particles]
  double *states_bar, *features_bar; ///< Outputs of the adjoint that are not used.
} Imitation;

static PetscErrorCode ComputeFeatures(void *context, const MfpPolicyView *view, double *features)
{
  const Imitation *self = context;
  const MfpPolicy *teacher = self->teacher, *student = &self->student;

  PetscFunctionBegin;
  if (teacher->feature_count) PetscCall(teacher->compute_features(teacher->context, view, features));
  if (student->feature_count && self->is_training)
    PetscCall(student->compute_features(student->context, view, features + teacher->feature_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Also accumulates the loss and its gradient, so that no backward pass over the steps is needed. The
/// residual is that of the clipped controls, so an output may lie anywhere beyond a bound that the teacher
/// attains.
static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  Imitation *self = context;
  const MfpPolicy *teacher = self->teacher, *student = &self->student;
  const MfpScaling scaling = self->plan->feedback->net->output_scaling;
  const MfpParticleView particles = {.count = view->count, .labels = view->labels, .states = view->states};
  const double sample_count = (double)(self->plan->batch_size * self->plan->model->settings.step_count);

  PetscFunctionBegin;
  if (!self->is_training)
    PetscFunctionReturn(teacher->evaluate_policy(teacher->context, view, features, controls));
  PetscCall(teacher->evaluate_policy(teacher->context, view, features, self->raw));
  MfpControlBoundsApply(self->bounds, view->step.time, particles, self->raw, self->targets);
  features += teacher->feature_count;
  PetscCall(student->evaluate_policy(student->context, view, features, self->raw));
  MfpControlBoundsApply(self->bounds, view->step.time, particles, self->raw, controls);
  for (int c = 0; c < scaling.component_count; c++)
    for (int64_t i = 0, k = c * view->count; i < view->count; i++, k++) {
      const double difference = controls[k] - self->targets[k];
      self->residuals[k] = view->weights[i] * difference / (sample_count * PetscSqr(scaling.scale[c]));
      self->loss += self->residuals[k] * difference / 2;
      controls[k] = self->targets[k] + self->student_weight * difference;
    }
  PetscCall(student->evaluate_policy_adjoint(student->context, view, features, self->residuals,
                                             self->states_bar, self->features_bar));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateLoss(void *task, int64_t iteration, double *loss)
{
  Imitation *self = task;

  PetscFunctionBegin;
  self->loss = 0;
  self->student_weight = PetscSqr((double)iteration / (double)self->iteration_count);
  PetscCall(MfpSystemStart(self->system, (uint32_t)iteration, self->first_population, false));
  PetscCall(MfpSystemSolve(self->system));
  *loss = self->loss;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateSystem(MfpPool pool, Imitation *self)
{
  const MfpLearnerPlan *plan = self->plan;
  const MfpRange local_range = MfpPartitionRange(plan->batch_size, plan->process_grid->batch_rank_count,
                                                 plan->process_grid->batch_rank);

  PetscFunctionBegin;
  self->first_population = local_range.first;
  self->student = MfpFeedbackGetPolicy(plan->feedback, &self->student_context);
  const MfpPolicy policy = {.feature_count = self->teacher->feature_count + self->student.feature_count,
                            .context = self,
                            .compute_features = ComputeFeatures,
                            .evaluate_policy = EvaluatePolicy};
  const MfpSystemPlan system_plan = {.comm = plan->process_grid->particle_comm,
                                     .population_count = (int)local_range.count,
                                     .particle_count = plan->particle_count,
                                     .seed = plan->seed,
                                     .antithetic = plan->reduce_variance,
                                     .policy = &policy};
  PetscCall(MfpSystemCreate(pool, plan->model, &system_plan, &self->system));
  PetscCall(MfpControlBoundsCreate(pool, plan->model, false, &self->bounds));
  const int64_t local_count = self->system->labels.local.count;
  PetscCall(MfpAllocate(pool, plan->model->controls.count * local_count, &self->raw));
  PetscCall(MfpAllocate(pool, plan->model->controls.count * local_count, &self->targets));
  PetscCall(MfpAllocate(pool, plan->model->controls.count * local_count, &self->residuals));
  PetscCall(MfpAllocate(pool, plan->model->states.count * local_count, &self->states_bar));
  PetscCall(MfpAllocate(pool, self->student.feature_count, &self->features_bar));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackImitate(MfpRun run, const char *name, const MfpLearnerPlan *plan,
                                  const MfpPolicy *teacher, int64_t iteration_count)
{
  const MfpTrainSettings training = {.iterations = iteration_count,
                                     .batch = plan->batch_size,
                                     .learning_rate = 0.02,
                                     .final_rate = 0.001,
                                     .clip = 3,
                                     .beta2 = 0.99};
  Imitation self = {.plan = plan, .teacher = teacher, .iteration_count = iteration_count};
  MfpDeepOnet net = plan->feedback->net;
  bool is_finite = true;
  MfpTrainer trainer;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  PetscCall(CreateSystem(pool, &self));
  PetscCall(
      MfpSystemFitScalings(self.system, plan, true, net->state_scaling, net->output_scaling, &is_finite));
  MfpCheck(is_finite, run->comm, "the states are not finite under the reference feedback");
  PetscCall(MfpSystemWhitenFeatures(self.system, plan, net));
  self.is_training = true;
  PetscCall(MfpTrainerCreate(run, name, &training, plan->feedback->parameters,
                             &(MfpObjective){.evaluate = EvaluateLoss}, &self, &trainer));
  PetscCall(MfpTrainerRun(trainer, nullptr));
  // The weight is zero if the result was restored from a checkpoint.
  if (self.student_weight > 0 && !run->stopped) PetscCall(MfpCheckpointWrite(run));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

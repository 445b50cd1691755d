#include "tasks/control/deep_graphon/warm_up.h"

#include "base/log.h"
#include "model/transform.h"
#include "tasks/control/deep_graphon/scale_estimation.h"

enum { STAGE_ITERATION_COUNT = 300 };

static PetscErrorCode TrainOnShortHorizon(MfpRun run, const char *name, MfpLearnerPlan plan,
                                          int64_t step_count)
{
  MfpTrainSettings training = MfpLearnerGetDefaults(plan.model).training;

  PetscFunctionBegin;
  PetscCall(MfpModelSetHorizon(run->pool, plan.model, step_count, &plan.model));
  plan.population_strategy = nullptr;
  plan.exploration = 0;
  training.iterations = STAGE_ITERATION_COUNT;
  training.learning_rate /= 2;
  MfpLog(run->comm, "The states diverge under the zero control: first training up to time %g.",
         plan.model->settings.horizon);
  PetscCall(MfpFormatString(run->pool, &name, "%s_to_step_%" PRId64, name, step_count));
  PetscCall(MfpFeedbackTrainStage(run, name, &plan, &training, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeedbackWarmUp(MfpRun run, const char *name, const MfpLearnerPlan *plan,
                                 bool *is_pretrained)
{
  const int64_t max_step_count = 3 * plan->model->settings.step_count / 4;
  int64_t step_count;

  PetscFunctionBegin;
  PetscCall(MfpFeedbackEstimateScales(plan, nullptr, &step_count));
  if (is_pretrained) *is_pretrained = step_count <= max_step_count;
  for (; step_count <= max_step_count && !run->stopped; step_count *= 2)
    PetscCall(TrainOnShortHorizon(run, name, *plan, step_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "mfp/feedback.h"

#include "api/call.h"
#include "tasks/control/deep_graphon/feedback.h"
#include "tasks/control/problem/bounds.h"

struct MfpFeedbackModel_ {
  MfpRun run;
  MfpFeedback feedback;    ///< Its features are those of the latest population.
  MfpControlBounds bounds; ///< nullptr if all bounds are constants.
  bool has_population;
  double *workspace; ///< The weights, or the controls before clipping.
};

/// Only bounds that are formulas need the model, and with it any files and callbacks that its deck names.
static PetscErrorCode LoadBounds(MfpRun run, MfpControlBounds *bounds)
{
  MfpModel model;

  PetscFunctionBegin;
  PetscCall(MfpModelInheritDeck(MFP_MODEL_CONTEXT(run)));
  PetscCall(MfpModelCreate(MFP_MODEL_CONTEXT(run), true, &model));
  PetscCall(MfpModelSetUp(model));
  PetscCall(MfpControlBoundsCreate(run->pool, model, false, bounds));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LoadFeedbackModel(MfpRun run, void *handle)
{
  MfpFeedbackModel self;
  MfpSlab shape;

  PetscFunctionBegin;
  PetscCall(MfpFileGetShape(run->model, "feedback/states", &shape));
  MfpCheck(shape.dimension_count >= 0, run->comm,
           "%s holds no feedback; control.method = deep_graphon learns one", run->settings.load);
  PetscCall(MfpAllocate(run->pool, 1, &self));
  self->run = run;
  PetscCall(MfpFeedbackLoad(run->pool, run->model, &self->feedback));
  if (self->feedback.has_varying_bounds) PetscCall(LoadBounds(run, &self->bounds));
  *(MfpFeedbackModel *)handle = self;
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpStatus MfpFeedbackModelLoad(MPI_Comm comm, const char *path, MfpFeedbackModel *model)
{
  *model = nullptr;
  MFP_RETURN_STATUS(comm, true, MfpLibraryLoad(comm, "control", path, LoadFeedbackModel, model));
}

MfpFeedbackModelInfo MfpFeedbackModelGetInfo(MfpFeedbackModel model)
{
  MfpDeepOnet net = model->feedback.net;

  return (MfpFeedbackModelInfo){model->feedback.state_count, net->shape.output_count, net->shape.horizon,
                                net->feature_count > 0};
}

static PetscErrorCode CheckParticles(MfpFeedbackModel model, const MfpParticles *particles)
{
  const int64_t count = particles->count;

  PetscFunctionBegin;
  MfpCheck(count == 0 || (count > 0 && particles->labels && particles->states), PETSC_COMM_SELF,
           "the particles need a count that is not negative, labels and states");
  for (int64_t i = 0; i < count; i++)
    MfpCheck(particles->labels[i] >= 0 && particles->labels[i] <= 1, PETSC_COMM_SELF,
             "the label of particle %" PRId64 " is %.6g, outside [0, 1]", i, particles->labels[i]);
  for (int64_t i = 0; i < count * model->feedback.state_count; i++)
    MfpCheck(isfinite(particles->states[i]), PETSC_COMM_SELF,
             "state %" PRId64 " of particle %" PRId64 " is not finite", i / count, i % count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CopyWeights(MfpFeedbackModel model, const MfpParticles *population,
                                  const double *weights, double *weight_sum)
{
  PetscFunctionBegin;
  PetscCall(CheckParticles(model, population));
  PetscCall(MfpGrowArray(model->run->pool, population->count, &model->workspace));
  for (int64_t i = 0; i < population->count; i++) {
    *weight_sum += model->workspace[i] = weights ? weights[i] : 1;
    MfpCheck(model->workspace[i] >= 0, PETSC_COMM_SELF, "the weight of particle %" PRId64 " is %.6g", i,
             model->workspace[i]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ObservePopulation(MfpFeedbackModel model, const MfpParticles *population,
                                        const double *weights)
{
  double weight_sum = 0;

  PetscFunctionBegin;
  MfpCheck(model, PETSC_COMM_SELF, "the feedback model is not loaded");
  MPI_Comm comm = model->run->comm;
  const MfpFeedback *feedback = &model->feedback;
  model->has_population = false;
  PetscCall(MfpSynchronizeError(comm, CopyWeights(model, population, weights, &weight_sum)));
  PetscCall(MfpAllreduceSum(comm, 1, &weight_sum));
  MfpCheck(weight_sum > 0 && isfinite(weight_sum), comm, "the weights of the population add up to %.6g",
           weight_sum);
  for (int64_t i = 0; i < population->count; i++) model->workspace[i] /= weight_sum;
  PetscCall(MfpFeedbackObserveLaw(
      feedback, comm,
      (MfpParticleView){population->count, population->labels, model->workspace, population->states}));
  model->has_population = true;
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpStatus MfpFeedbackModelObserve(MfpFeedbackModel model, const MfpParticles *population,
                                  const double *weights)
{
  MFP_RETURN_STATUS(model ? model->run->comm : MPI_COMM_SELF, true,
                    ObservePopulation(model, population, weights));
}

static PetscErrorCode EvaluateFeedback(MfpFeedbackModel model, double time, const MfpParticles *particles,
                                       double *controls)
{
  const MfpParticleView cloud = {particles->count, particles->labels, nullptr, particles->states};

  PetscFunctionBegin;
  MfpCheck(model, PETSC_COMM_SELF, "the feedback model is not loaded");
  const MfpFeedbackModelInfo info = MfpFeedbackModelGetInfo(model);
  const double time_tolerance = 1e-9 * info.horizon; // rounding error of a sum of time steps
  MfpCheck(model->has_population || !info.sees_law, PETSC_COMM_SELF,
           "this feedback depends on the population; call MfpFeedbackModelObserve first");
  MfpCheck(time >= -time_tolerance && time <= info.horizon + time_tolerance, PETSC_COMM_SELF,
           "the time %.6g is outside the feedback's horizon, [0, %.6g]", time, info.horizon);
  PetscCall(CheckParticles(model, particles));
  if (cloud.count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (model->bounds)
    PetscCall(MfpGrowArray(model->run->pool, cloud.count * info.controls, &model->workspace));
  PetscCall(MfpFeedbackEvaluate(&model->feedback, time, cloud, model->bounds ? model->workspace : controls));
  if (model->bounds) MfpControlBoundsApply(model->bounds, time, cloud, model->workspace, controls);
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpStatus MfpFeedbackModelEvaluate(MfpFeedbackModel model, double time, const MfpParticles *particles,
                                   double *controls)
{
  MFP_RETURN_STATUS(MPI_COMM_SELF, true, EvaluateFeedback(model, time, particles, controls));
}

MfpStatus MfpFeedbackModelDestroy(MfpFeedbackModel *model)
{
  MfpFeedbackModel self = *model;

  *model = nullptr;
  return self ? MfpLibraryUnload(self->run) : MFP_OK;
}

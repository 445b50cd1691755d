#include "tasks/control/deep_graphon/path_moments.h"

enum { MAX_PARTICLE_COUNT = 512, MAX_BATCH_SIZE = 8, SAMPLED_POPULATION_COUNT = 64 };

MfpLearnerPlan MfpLearnerReducePlan(const MfpLearnerPlan *plan)
{
  MfpLearnerPlan reduced = *plan;

  reduced.particle_count = PetscMin(
      plan->particle_count, PetscMax(MAX_PARTICLE_COUNT, 2 * (int64_t)plan->model->strata.cell_count));
  reduced.batch_size = PetscMin(plan->batch_size, MAX_BATCH_SIZE);
  return reduced;
}

PetscErrorCode MfpSystemAccumulateStates(MfpSystem system, MfpPeriodicEmbedding *embedding,
                                         MfpMomentAccumulator moments)
{
  PetscFunctionBegin;
  for (int p = 0; p < system->plan.population_count; p++) {
    MfpParticleView particles = MfpSystemGetParticleView(system, p);
    PetscCall(MfpPeriodicEmbeddingApply(embedding, &particles));
    MfpMomentAccumulatorAdd(moments, particles.count, particles.weights, particles.states);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int64_t GetBatchCount(const MfpLearnerPlan *plan)
{
  return MfpModelHasRandomLaw(plan->model) ? PetscMax(1, SAMPLED_POPULATION_COUNT / plan->batch_size) : 1;
}

static PetscErrorCode StartBatch(MfpSystem system, const MfpLearnerPlan *plan, uint32_t batch)
{
  const MfpRange local_range = MfpPartitionRange(plan->batch_size, plan->process_grid->batch_rank_count,
                                                 plan->process_grid->batch_rank);

  return MfpSystemStart(system, MFP_SCALE_ESTIMATION_ITERATION + batch, local_range.first, false);
}

PetscErrorCode MfpSystemFitScalings(MfpSystem system, const MfpLearnerPlan *plan, bool samples_law,
                                    MfpScaling states, MfpScaling controls, bool *is_finite)
{
  const MfpOutput output = {.count = controls.component_count, .formulas = system->model->controls.variables};
  const int64_t local_count = system->labels.local.count, length = controls.component_count * local_count;
  MfpMomentAccumulator state_moments, control_moments;
  MfpEvaluator observer;
  double *values;

  PetscFunctionBegin;
  PetscCall(MfpMomentAccumulatorCreate(system->pool, states.component_count, &state_moments));
  PetscCall(MfpMomentAccumulatorCreate(system->pool, controls.component_count, &control_moments));
  PetscCall(MfpAllocate(system->pool, system->plan.population_count * length, &values));
  PetscCall(MfpSystemCreateObserver(system, 1, &output, &observer));
  for (uint32_t batch = 0; batch < (samples_law ? GetBatchCount(plan) : 1); batch++) {
    PetscCall(StartBatch(system, plan, batch));
    for (int64_t step = 0; step < system->model->settings.step_count; step++) {
      PetscCall(MfpSystemAccumulateStates(system, plan->feedback->embedding, state_moments));
      PetscCall(MfpSystemObserve(system, observer, &values));
      for (int p = 0; p < system->plan.population_count; p++)
        MfpMomentAccumulatorAdd(control_moments, local_count, system->labels.weight, values + p * length);
      PetscCall(MfpSystemStep(system));
    }
  }
  PetscCall(MfpMomentAccumulatorFitScaling(state_moments, plan->process_grid->world, states, is_finite));
  PetscCall(MfpMomentAccumulatorFitScaling(control_moments, plan->process_grid->world, controls, is_finite));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemWhitenFeatures(MfpSystem system, const MfpLearnerPlan *plan, MfpDeepOnet net)
{
  const MfpProcessGrid *grid = plan->process_grid;
  const int64_t step_count = system->model->settings.step_count;
  const int64_t sample_count = GetBatchCount(plan) * step_count * system->plan.population_count;
  double *samples, *next;

  PetscFunctionBegin;
  if (net->feature_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(system->pool, sample_count * net->feature_count, &samples));
  next = samples;
  for (uint32_t batch = 0; batch < GetBatchCount(plan); batch++) {
    PetscCall(StartBatch(system, plan, batch));
    for (int64_t step = 0; step < step_count; step++) {
      for (int p = 0; p < system->plan.population_count; p++, next += net->feature_count) {
        MfpParticleView particles = MfpSystemGetParticleView(system, p);
        PetscCall(MfpPeriodicEmbeddingApply(plan->feedback->embedding, &particles));
        PetscCall(MfpDeepOnetComputeFeatures(net, particles, next));
      }
      PetscCall(MfpSystemStep(system));
    }
  }
  PetscCall(MfpAllreduceSum(grid->particle_comm, sample_count * net->feature_count, samples));
  PetscCall(MfpDeepOnetFitWhitening(net, grid->world, grid->particle_rank ? 0 : sample_count, samples, 0.2));
  PetscFunctionReturn(PETSC_SUCCESS);
}

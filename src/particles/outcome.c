#include "particles/outcome.h"

PetscErrorCode MfpOutcomeCreate(MfpSystem system, int count, const MfpExpr formulas[], MfpOutcome *outcome)
{
  const MfpOutput output = {.count = count, .formulas = formulas, .kind = MFP_OUTPUT_SUMMED};

  PetscFunctionBegin;
  *outcome =
      (MfpOutcome){.system = system, .count = count, .averaging_start = system->model->averaging_start};
  PetscCall(MfpAllocate(system->pool, (int64_t)system->plan.population_count * count, &outcome->sums));
  PetscCall(MfpSystemCreateObserver(system, 1, &output, &outcome->observer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpOutcomeStep(MfpOutcome *outcome)
{
  PetscFunctionBegin;
  PetscCall(MfpSystemStep(outcome->system));
  if (!MfpSystemIsAtOutcome(outcome->system, outcome->averaging_start)) PetscFunctionReturn(PETSC_SUCCESS);
  outcome->sample_count++;
  PetscCall(MfpSystemObserve(outcome->system, outcome->observer, &outcome->sums));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpOutcomeReduce(const MfpOutcome *outcome, MPI_Comm comm, int population_count,
                                double values[])
{
  for (int k = 0; k < outcome->count; k++) {
    values[k] = 0;
    for (int64_t p = 0; p < outcome->system->plan.population_count; p++)
      values[k] += outcome->sums[p * outcome->count + k] / ((double)outcome->sample_count * population_count);
  }
  return MfpAllreduceSum(comm, outcome->count, values);
}

/// Solves the conditions of root() at one time. Several roots are solved by nested searches.
#include "particles/system_work.h"

constexpr double ROOT_TOLERANCE = 1e-12;

static void FillRoot(MfpSystem system, const MfpSystemRoot *root, double *states)
{
  const int64_t count = system->labels.local.count;
  for (int p = 0; p < system->plan.population_count; p++) {
    double *column = states + MfpSystemGetOffset(system, p, system->state_count) + root->state * count;
    MfpGetHostArray(column, count, MFP_WRITE);
    for (int64_t i = 0; i < count; i++) column[i] = root->brackets[p].x;
  }
}

/// Solves for the roots from `index` on, given the earlier ones.
static PetscErrorCode SolveFrom(MfpSystem system, int index, double *states)
{
  struct MfpSystemWork *work = system->work;
  const int population_count = system->plan.population_count;

  PetscFunctionBegin;
  if (index == work->root_count) PetscFunctionReturn(PETSC_SUCCESS);
  const MfpSystemRoot *root = &work->roots[index];
  const MfpAggregate *aggregate = &work->model->aggregates[root->aggregate];
  for (int p = 0; p < population_count; p++)
    if (!work->step_index || !isnan(root->brackets[p].x))
      root->brackets[p] = MfpBracketBegin(aggregate->lower, aggregate->upper, ROOT_TOLERANCE);
  for (;;) {
    int done_count = 0;
    FillRoot(system, root, states);
    PetscCall(SolveFrom(system, index + 1, states));
    for (int p = 0; p < population_count; p++) done_count += root->brackets[p].is_done;
    if (done_count == population_count) PetscFunctionReturn(PETSC_SUCCESS);
    const MfpInputs inputs =
        MfpSystemPrepareInputs(system, MfpSystemGetStep(system, work->step_index), states);
    PetscCall(PetscArrayzero(work->root_conditions, population_count));
    PetscCall(MfpEvaluatorRun(root->condition, &inputs, &work->root_conditions));
    PetscCall(MfpAllreduceSum(system->plan.comm, population_count, work->root_conditions));
    for (int p = 0; p < population_count; p++)
      if (!root->brackets[p].is_done) MfpBracketUpdate(&root->brackets[p], work->root_conditions[p]);
  }
}

PetscErrorCode MfpSystemSolveRoots(MfpSystem system, double *states)
{
  return SolveFrom(system, 0, states);
}

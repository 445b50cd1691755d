#include "tasks/simulate/equilibrium.h"

#include "base/log.h"
#include "base/progress.h"
#include "io/store/checkpoint.h"
#include "model/terms.h"
#include "model/transform.h"
#include "particles/bracket.h"
#include "particles/outcome.h"
#include "particles/stationary.h"

enum { MAX_SOLVE_COUNT = 1024, GUESSED_BURN_IN_STEP_COUNT = 1024 };

/// As a fraction of the bracket. It is below the sampling error of the usual particle counts.
constexpr double ROOT_TOLERANCE = 1e-5;

typedef struct {
  const MfpEquilibriumProblem *problem;
  double *root_values; ///< [aggregate_count]; NAN for an aggregate that is not searched for.
  /// [MAX_SOLVE_COUNT] the conditions in the order of evaluation. A resumed search replays them.
  double *conditions;
  int64_t solve_count, saved_count;
} RootSearch;

/// Sets root_values [aggregate_count] to the middle of the bracket for each root that needs a search, and
/// counts those.
static PetscErrorCode GuessRoots(MfpPool pool, MfpModel model, double **root_values, int *count)
{
  PetscFunctionBegin;
  *count = 0;
  PetscCall(MfpAllocate(pool, model->aggregate_count, root_values));
  for (int k = 0; k < model->aggregate_count; k++) {
    const MfpAggregate *aggregate = &model->aggregates[k];
    bool is_instantaneous = true;
    if (aggregate->kind == MFP_AGGREGATE_ROOT)
      PetscCall(MfpModelIsRootInstantaneous(model, k, &is_instantaneous));
    (*root_values)[k] = is_instantaneous ? NAN : (aggregate->lower + aggregate->upper) / 2;
    *count += !is_instantaneous;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEquilibriumGuess(MfpPool pool, MfpModel model, MfpModel *guess)
{
  double *root_values;
  int root_count;

  PetscFunctionBegin;
  *guess = model;
  PetscCall(GuessRoots(pool, model, &root_values, &root_count));
  if (root_count)
    PetscCall(MfpModelRebuild(pool, model, (MfpModelOverrides){.root_values = root_values}, guess));
  if (!MfpModelIsStationary(model)) PetscFunctionReturn(PETSC_SUCCESS);
  // The automatic step is not known yet, so this one must not be too long for any rate.
  if (!MfpDeckIsKeySet(model->deck, "model.step_size"))
    PetscCall(MfpModelRebuild(pool, *guess, (MfpModelOverrides){.step_size = 1e-12}, guess));
  PetscCall(MfpModelAverageOverTime(pool, *guess, GUESSED_BURN_IN_STEP_COUNT, guess));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildModel(MfpPool pool, const RootSearch *search, MfpModel *model)
{
  PetscFunctionBegin;
  PetscCall(MfpModelRebuild(pool, search->problem->model,
                            (MfpModelOverrides){.root_values = search->root_values}, model));
  if (MfpModelIsStationary(*model))
    PetscCall(MfpStationaryModelCreate(pool, *model, search->problem->pilot, model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SimulateCondition(const RootSearch *search, int index, double *condition)
{
  const MfpEquilibriumProblem *problem = search->problem;
  MfpOutcome outcome;
  MfpSystem system;
  MfpModel model;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(problem->run->pool, &scratch));
  PetscCall(BuildModel(scratch, search, &model));
  PetscCall(MfpSystemCreate(scratch, model, &problem->plan, &system));
  PetscCall(MfpOutcomeCreate(system, 1, &model->aggregates[index].condition, &outcome));
  PetscCall(MfpSystemStart(system, 0, problem->first_population, false));
  MfpProgress progress =
      MfpProgressBegin(problem->run->comm, "step of the root search", 0, MfpSystemGetStepCount(system));
  while (!MfpSystemIsFinished(system)) {
    PetscCall(MfpOutcomeStep(&outcome));
    PetscCall(MfpProgressUpdate(&progress, MfpSystemGetStepIndex(system)));
  }
  PetscCall(MfpOutcomeReduce(&outcome, problem->run->comm, problem->population_count, condition));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateCondition(RootSearch *search, int index, double *condition)
{
  MfpRun run = search->problem->run;

  PetscFunctionBegin;
  MfpCheck(search->solve_count < MAX_SOLVE_COUNT, run->comm,
           "the search for root() takes more than %d solves", MAX_SOLVE_COUNT);
  if (search->solve_count == search->saved_count) {
    PetscCall(SimulateCondition(search, index, &search->conditions[search->saved_count++]));
    MfpLog(run->comm, "With %s = %.7g, the condition of its root() is %.4g.",
           search->problem->model->aggregates[index].name, search->root_values[index],
           search->conditions[search->solve_count]);
    PetscCall(MfpCheckpointPoll(run));
  }
  *condition = search->conditions[search->solve_count++];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Solves for the roots from aggregate `index` on, given the earlier ones.
static PetscErrorCode SearchFrom(RootSearch *search, int index)
{
  MfpModel model = search->problem->model;
  MfpRun run = search->problem->run;
  double condition = 0;

  PetscFunctionBegin;
  while (index < model->aggregate_count && isnan(search->root_values[index])) index++;
  if (index == model->aggregate_count) PetscFunctionReturn(PETSC_SUCCESS);
  const MfpAggregate *root = &model->aggregates[index];
  for (MfpBracket bracket = MfpBracketBegin(root->lower, root->upper, ROOT_TOLERANCE); !run->stopped;
       MfpBracketUpdate(&bracket, condition)) {
    MfpCheck(
        !isnan(bracket.x), run->comm,
        "the root() in %s has no solution in [%g, %g]: its condition is %g at the lower end, and %g at %g",
        root->name, root->lower, root->upper, bracket.evaluation_count > 1 ? bracket.values[0] : condition,
        condition, search->root_values[index]);
    search->root_values[index] = bracket.x;
    PetscCall(SearchFrom(search, index + 1));
    if (bracket.is_done || run->stopped) break;
    PetscCall(EvaluateCondition(search, index, &condition));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEquilibriumSolve(const MfpEquilibriumProblem *problem, MfpModel *solved)
{
  MfpRun run = problem->run;
  RootSearch *search;
  int root_count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &search));
  search->problem = problem;
  PetscCall(GuessRoots(run->pool, problem->model, &search->root_values, &root_count));
  if (root_count) {
    PetscCall(MfpAllocate(run->pool, MAX_SOLVE_COUNT, &search->conditions));
    PetscCall(MfpCheckpointRegisterArray(run, "roots/solve_count", MFP_SCALAR(MFP_INT64),
                                         &search->saved_count, nullptr));
    PetscCall(MfpCheckpointRegisterArray(run, "roots/conditions",
                                         MFP_REPLICATED(MFP_FLOAT64, "solve", MAX_SOLVE_COUNT),
                                         search->conditions, nullptr));
    PetscCall(SearchFrom(search, 0));
  }
  if (!run->stopped) PetscCall(BuildModel(run->pool, search, solved));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/evaluate/reference.h"

#include "base/log.h"
#include "tasks/control/evaluate/path_checks.h"
#include "tasks/control/grid/grid.h"
#include "tasks/control/riccati/recognise.h"
#include "tasks/control/riccati/riccati.h"

enum { MAX_RICCATI_UNKNOWN_COUNT = 1024 };

PetscErrorCode MfpReferenceDetectLinearQuadratic(MfpControl control)
{
  MfpLinearQuadratic problem;

  PetscFunctionBegin;
  const PetscErrorCode error_code = MfpRecogniseLinearQuadratic(control->run->pool, control->model, &problem);
  if (!MfpErrorIsRecoverable(control->run, error_code)) PetscCall(error_code);
  control->is_linear_quadratic = !error_code;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DropRiccatiOnError(MfpControl control, PetscErrorCode error_code)
{
  if (!MfpErrorIsRecoverable(control->run, error_code)) return error_code;
  MfpLog(control->run->comm, "no comparison with Riccati: %s", MfpErrorGetMessage());
  return MfpRiccatiDestroy(&control->riccati);
}

PetscErrorCode MfpReferenceCreateRiccati(MfpControl control)
{
  return DropRiccatiOnError(control,
                            MfpRiccatiCreate(control->run->pool, control->model, control->coupling,
                                             MAX_RICCATI_UNKNOWN_COUNT, control->settings.riccati_time_count,
                                             &control->riccati));
}

PetscErrorCode MfpReferenceSolveRiccati(MfpControl control)
{
  PetscFunctionBegin;
  if (control->riccati) PetscCall(DropRiccatiOnError(control, MfpRiccatiSolve(control->riccati)));
  if (control->riccati) control->reference_policy = MfpRiccatiGetPolicy(control->riccati);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Fails if the grid does not apply, or is expensive beside `training_iteration_count`
/// iterations.
static PetscErrorCode CreateGridSolver(MfpPool pool, MfpControl control, int64_t training_iteration_count,
                                       bool is_fine, MfpGridSolver *solver)
{
  const int64_t training_step_count =
      training_iteration_count * PetscMax(control->model->settings.step_count, 50);
  // The seconds are those of the grid's work model, so the choice does not depend on the machine or the rank
  // count.
  const MfpGridSettings settings = {.tolerance = fmin(control->settings.tolerance, 0.01) / (is_fine ? 20 : 5),
                                    .max_seconds = fmin(60, 4e-4 * (double)training_step_count)};

  PetscFunctionBegin;
  PetscCall(MfpGridSolverCreate(pool, control->model, control->coupling, &settings, solver));
  MfpCheck(MfpGridSolverPredictSeconds(*solver) <= settings.max_seconds, control->run->comm,
           "it would take about %.0f s of one core", MfpGridSolverPredictSeconds(*solver));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReferenceDeclareGridMemory(MfpControl control, int64_t training_iteration_count)
{
  MfpGridSolver solver;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(control->run->pool, &pool));
  const PetscErrorCode error_code = CreateGridSolver(pool, control, training_iteration_count, false, &solver);
  if (!MfpErrorIsRecoverable(control->run, error_code)) PetscCall(error_code);
  if (!error_code)
    PetscCall(
        MfpPoolDeclareMemory(control->run->pool, MfpPoolGetDeclaredByteCount(pool), MFP_MEMORY_PERSISTENT));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReferenceSolveGrid(MfpControl control, int64_t training_iteration_count)
{
  MfpRun run = control->run;
  MfpGridSolver solver;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  PetscErrorCode error_code =
      CreateGridSolver(pool, control, training_iteration_count, control->grid_solver != nullptr, &solver);
  if (!error_code) error_code = MfpGridSolverSolve(solver);
  if (MfpErrorIsRecoverable(run, error_code)) {
    MfpLog(run->comm, "%s: %s", control->grid_solver ? "no finer grid" : "no verification on the grid",
           MfpErrorGetMessage());
    PetscFunctionReturn(MfpPoolDestroy(&pool));
  }
  PetscCall(error_code);
  control->grid_solver = solver;
  control->reference_policy = MfpGridSolverGetPolicy(solver);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Whether a cost on the grid matches a simulated one.
static bool MatchesSimulation(MfpControl control, double grid_cost, double simulated_cost,
                              double standard_error, double cost_scale)
{
  return fabs(grid_cost - simulated_cost) <=
         control->settings.tolerance *
                 fmin(cost_scale, MfpGridSolverGetResult(control->grid_solver).cost_scale) +
             4 * standard_error;
}

bool MfpReferenceReproducesGridCost(MfpControl control, const MfpScore *score)
{
  return MatchesSimulation(control, MfpGridSolverGetResult(control->grid_solver).cost, score->reference_cost,
                           score->reference_error, INFINITY);
}

PetscErrorCode MfpReferenceValidateGrid(MfpControl control, MfpStrategy strategy, const MfpScore *score,
                                        double cost_scale, bool *is_valid)
{
  const MfpGridResult result = MfpGridSolverGetResult(control->grid_solver);
  const bool is_beaten =
      control->coupling == MFP_POPULATION_COUPLED &&
      -score->excess > fmax(control->settings.tolerance * cost_scale, 3 * score->excess_error);
  // A feasible feedback that is cheaper disproves the strategy, whatever the error of the grid's cost.
  const bool disproves_strategy =
      control->coupling == MFP_POPULATION_COUPLED &&
      score->excess > fmax(control->settings.tolerance / 4 * cost_scale, 3 * score->excess_error);
  bool is_singular;

  PetscFunctionBegin;
  PetscCall(MfpStrategyAddsSingularity(control, strategy, (MfpStrategy){.policy = control->reference_policy},
                                       &is_singular));
  *is_valid =
      !is_beaten && !is_singular && (disproves_strategy || MfpReferenceReproducesGridCost(control, score));
  if (*is_valid) PetscFunctionReturn(PETSC_SUCCESS);
  MfpLog(control->run->comm,
         "no verification on the grid: its cost is %.5g, particles under its feedback cost %.5g, and the "
         "learned control %.5g",
         result.cost, score->reference_cost, score->cost);
  control->grid_solver = nullptr;
  control->reference_policy = nullptr;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReferenceComputeExploitability(MfpControl control, const MfpPolicy *policy,
                                                 const MfpScore *score, double cost_scale,
                                                 double *exploitability)
{
  double cost = NAN;

  PetscFunctionBegin;
  const PetscErrorCode error_code =
      MfpGridSolverEvaluatePolicy(control->grid_solver, policy, &cost, exploitability);
  if (!MfpErrorIsRecoverable(control->run, error_code)) PetscCall(error_code);
  // A feedback that is far from the solution may leave the grid's domain. Half the tolerance keeps the error
  // of the mesh from deciding the verdict.
  if (error_code || !MatchesSimulation(control, cost, score->cost, score->cost_error, cost_scale / 2))
    *exploitability = NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReferenceReportSensitivities(MfpControl control)
{
  MfpModel model = control->model;
  double *sensitivities;

  PetscFunctionBegin;
  if (control->riccati) PetscFunctionReturn(MfpRiccatiReportSensitivities(control->riccati, control->run));
  PetscCall(MfpAllocate(control->run->pool, model->parameter_count, &sensitivities));
  PetscCall(MfpGridSolverComputeSensitivities(control->grid_solver, sensitivities));
  for (int k = 0; k < model->parameter_count; k++)
    PetscCall(MfpRunReportReal(control->run, "sensitivity", model->parameters[k].name, sensitivities[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

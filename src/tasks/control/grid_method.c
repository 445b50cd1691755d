#include "tasks/control/grid_method.h"

#include "base/log.h"
#include "model/terms.h"
#include "model/transform.h"
#include "tasks/control/evaluate/path_checks.h"
#include "tasks/control/evaluate/step_checks.h"
#include "tasks/control/grid/grid.h"
#include "tasks/control/riccati/riccati.h"

/// The default work of the check by simulation, in particle steps, and how much larger its second population
/// is.
enum { SIMULATED_STEP_COUNT = 10000000, POPULATION_GROWTH = 16 };

enum { MAX_AUTO_SUBSTEP_COUNT = 16 };

typedef struct {
  MfpControl control;
  MfpGridSettings settings;
  MfpPool solver_pool;
  MfpGridSolver solver;
  MfpStrategy strategy;
  bool has_step_error;
} GridMethod;

/// Collective. Creates the solver, after dividing each step of the control's model into `substep_count`.
static PetscErrorCode CreateSolver(GridMethod *method, int64_t substep_count)
{
  MfpControl control = method->control;

  PetscFunctionBegin;
  if (substep_count > 1 && !MfpModelIsStationary(control->model))
    PetscCall(MfpModelDivideSteps(control->run->pool, control->model, substep_count, &control->model));
  PetscCall(MfpPoolDestroy(&method->solver_pool));
  PetscCall(MfpPoolCreate(control->run->pool, &method->solver_pool));
  PetscCall(MfpGridSolverCreate(method->solver_pool, control->model, control->coupling, &method->settings,
                                &method->solver));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateGridMethod(MfpControl control, void **state)
{
  MfpRun run = control->run;
  MfpModel model = control->model;

  GridMethod *method;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &method));
  *state = method;
  method->control = control;
  PetscCall(MfpDeckReadSection(run->deck, &mfp_grid_section, &method->settings));
  PetscCall(CreateSolver(method, method->settings.substep_count));
  PetscCall(MfpModelResolveParticleCount(control->model, MfpModelHasPairs(model) ? 512 : 8192));
  if (control->settings.max_path_count == MFP_AUTO)
    control->settings.max_path_count =
        1 + SIMULATED_STEP_COUNT / (MfpModelIsStationary(model) ? 1 : model->settings.step_count) /
                (MfpModelHasPairs(model) || (MfpModelGetTerms(model) & MFP_TERM_DENSITY) ? 16 : 1);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// An absorbing boundary acts in continuous time, and the best feedback changes near it faster than the steps
/// follow. So the steps are halved until that changes the cost little.
static PetscErrorCode RefineSteps(GridMethod *method)
{
  constexpr double tolerance = 0.005;
  MfpControl control = method->control;
  const MfpModel model = control->model;

  PetscFunctionBegin;
  if (method->settings.substep_count > 0 || MfpModelIsStationary(model) || model->alive_state < 0 ||
      model->diffusion_count == 0 || model->states.count - model->finite_state_count != 2)
    PetscFunctionReturn(PETSC_SUCCESS);
  if (!(method->settings.tolerance > 0)) method->settings.tolerance = tolerance / 2;
  for (int substep_count = 2; substep_count <= MAX_AUTO_SUBSTEP_COUNT; substep_count *= 2) {
    const double previous_cost = MfpGridSolverGetResult(method->solver).cost;
    MfpLog(model->comm, "grid: solving again with grid.substeps = %d, for the absorbing boundary",
           substep_count);
    PetscCall(CreateSolver(method, 2));
    PetscCall(MfpGridSolverSolve(method->solver));
    const MfpGridResult result = MfpGridSolverGetResult(method->solver);
    PetscCall(MfpRunReportReal(control->run, nullptr, "step_error", previous_cost - result.cost));
    method->has_step_error = true;
    if (fabs(result.cost - previous_cost) <= tolerance * result.cost_scale) break;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveOnGrid(void *state, MfpStrategy *strategy)
{
  GridMethod *method = state;

  PetscFunctionBegin;
  PetscCall(MfpGridSolverSolve(method->solver));
  PetscCall(RefineSteps(method));
  *strategy = method->strategy = (MfpStrategy){.policy = MfpGridSolverGetPolicy(method->solver)};
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool ReproducesCost(MfpControl control, const MfpScore *score, MfpGridResult result)
{
  // Particles estimate a density with a kernel, whose bias says nothing about the grid.
  const double tolerance =
      control->settings.tolerance * (MfpModelGetTerms(control->model) & MFP_TERM_DENSITY ? 5 : 1);

  return fabs(score->cost - result.cost) <=
         tolerance * result.cost_scale + 5 * score->cost_error + result.cost_error;
}

/// Collective. Simulates particles under the feedback, and fails if they contradict the grid. A difference
/// that may be the bias of few interacting particles is checked again with more of them.
static PetscErrorCode CheckBySimulation(const GridMethod *method, MfpScorePlan plan)
{
  MfpControl control = method->control;
  const MfpGridResult result = MfpGridSolverGetResult(method->solver);
  const bool is_comparable = !plan.finite_population && control->adapts_scoring_particle_count;
  MfpScore score;

  PetscFunctionBegin;
  PetscCall(MfpScoreStrategy(control, &plan, &score));
  for (int retry = 0; retry < 2 && is_comparable && !ReproducesCost(control, &score, result) &&
                      MfpModelHasInteraction(control->model);
       retry++) {
    plan.particle_count *= MfpModelHasPairs(control->model) ? POPULATION_GROWTH / 4 : POPULATION_GROWTH;
    PetscCall(MfpScoreStrategy(control, &plan, &score));
  }
  if (!isfinite(score.cost) || !ReproducesCost(control, &score, result))
    PetscCall(MfpStrategyCheckSingularities(control, method->strategy));
  PetscCall(MfpScoreCheckFinite(control->run, &score));
  MfpCheck(!is_comparable || ReproducesCost(control, &score, result), control->run->comm,
           "the grid's cost is %.6g, but %" PRId64
           " particles under its feedback cost %.6g +- %.2g, which is beyond control.tolerance = %g. "
           "Raise grid.nodes, or lower grid.tolerance",
           result.cost, plan.particle_count, score.cost, score.cost_error, control->settings.tolerance);
  PetscCall(MfpRunReportReal(control->run, nullptr, "simulated_cost", score.cost));
  PetscCall(MfpRunReportReal(control->run, nullptr, "simulated_cost_error", score.cost_error));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReportSensitivities(const GridMethod *method)
{
  const MfpModel model = method->control->model;
  MfpRun run = method->control->run;
  double *sensitivities;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, model->parameter_count, &sensitivities));
  PetscCall(MfpGridSolverComputeSensitivities(method->solver, sensitivities));
  for (int k = 0; k < model->parameter_count; k++)
    PetscCall(MfpRunReportReal(run, "sensitivity", model->parameters[k].name, sensitivities[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReportGridMethod(void *state, MfpFile results)
{
  const GridMethod *method = state;
  MfpControl control = method->control;
  MfpRun run = control->run;
  const MfpGridResult result = MfpGridSolverGetResult(method->solver);

  PetscFunctionBegin;
  PetscCall(MfpRunReportReal(run, nullptr, "cost", result.cost));
  PetscCall(MfpRunReportReal(run, nullptr, "cost_error", result.cost_error));
  if (control->coupling == MFP_POPULATION_FROZEN)
    PetscCall(MfpRunReportReal(run, nullptr, "exploitability", result.exploitability));
  PetscCall(MfpRunReportBoolean(run, nullptr, "converged", true));
  PetscCall(MfpRunReportText(run, nullptr, "verification", control->riccati ? "riccati" : "none"));
  if (!MfpModelIsStationary(control->model) && control->settings.verify &&
      !(MfpModelGetTerms(control->model) & MFP_TERM_ROOT)) {
    MfpScorePlan plan = MfpScoreGetPlan(control, method->strategy);
    plan.reference = nullptr;
    PetscCall(MfpStrategyCheckClipping(control, method->strategy));
    PetscCall(CheckBySimulation(method, plan));
    if (!method->has_step_error) PetscCall(MfpStrategyReportStepError(control, method->strategy));
    PetscCall(MfpScoreRecord(control, &plan, results));
  }
  if (control->riccati) PetscCall(MfpRiccatiReport(control->riccati, run, results));
  PetscCall(MfpGridSolverReport(method->solver, run, results));
  PetscCall(MfpGridSolverReportObservables(method->solver, run));
  PetscCall(ReportSensitivities(method));
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpControlMethod mfp_grid_method = {.name = "grid",
                                          .terms = MFP_TERMS_ALL,
                                          .create = CreateGridMethod,
                                          .solve = SolveOnGrid,
                                          .report = ReportGridMethod,
                                          .reports_scores = true};

#include "base/log.h"
#include "base/phase.h"
#include "tasks/control/grid/solver.h"

#define KEY(key, field, kind) MFP_KEY(key, MfpGridSettings, field, kind)

static const MfpKey keys[] = {{KEY("tolerance", tolerance, REAL), "auto",
                               "the largest relative error of the cost; auto aims at 2e-4 (1e-3 with two "
                               "continuous states) and requires 2e-3 (5e-3)",
                               1e-9, 0.5},
                              {KEY("nodes", node_count, INTEGER), "auto",
                               "nodes on each axis of the first mesh, which refinement doubles", 8, 1e5},
                              {KEY("iterations", max_iteration_count, INTEGER), "20000",
                               "the maximum number of best responses on each mesh", 1, 1e9},
                              {KEY("substeps", substep_count, INTEGER), "auto",
                               "steps for each of model.steps; auto is 1, but doubles until the cost "
                               "converges if one noisy state can be absorbed",
                               1, 1024},
                              {KEY("times", output_time_count, INTEGER), "auto",
                               "times at which results.h5 holds the value, the feedback and the density", 2,
                               1e9},
                              {}};

const MfpSection mfp_grid_section = {"grid", "control.method = grid", keys};

/// Returns the node count of one label on a typical last mesh.
static double PredictNodeCount(MfpGridSolver solver)
{
  return solver->problem.mode_count *
         pow((solver->problem.dimension == 2 ? 3.0 : 2.0) * (double)solver->settings.node_count,
             solver->problem.dimension);
}

static double PredictLabelCount(MfpGridSolver solver)
{
  return (double)solver->label_cells.cell_count * solver->label_order *
         (solver->accuracy.has_exact_labels ? 1 : 2);
}

PetscErrorCode MfpGridSolverCreate(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                   const MfpGridSettings *settings, MfpGridSolver *created)
{
  int rank_count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, created));
  MfpGridSolver solver = *created;
  *solver = (struct MfpGridSolver_){.pool = pool, .settings = *settings, .coupling = coupling};
  PetscCall(MfpGridProblemCreate(pool, model, coupling, &solver->problem));
  const MfpGridProblem *problem = &solver->problem;
  PetscCall(MfpGridChooseLabelCells(pool, problem, &solver->label_cells, &solver->label_order,
                                    &solver->accuracy.has_exact_labels));
  if (settings->node_count <= 0) solver->settings.node_count = MfpGridGetDefaultNodeCount(problem);
  if (settings->max_iteration_count <= 0) solver->settings.max_iteration_count = 20000;
  solver->accuracy.target_error = settings->tolerance > 0   ? settings->tolerance
                                  : problem->dimension == 2 ? 1e-3
                                                            : 2e-4;
  solver->accuracy.max_error = settings->tolerance > 0   ? settings->tolerance
                               : problem->dimension == 2 ? 5e-3
                                                         : 2e-3;
  solver->work.max_seconds = settings->max_seconds > 0 ? settings->max_seconds : INFINITY;

  const double label_count = PredictLabelCount(solver), node_count = PredictNodeCount(solver);
  const int first_count = (int)solver->settings.node_count;
  const MfpGridMesh first_mesh = {.problem = problem,
                                  .axes = {{problem->dimension > 0 ? 2 * first_count : 1},
                                           {problem->dimension > 1 ? 2 * first_count : 1}}};
  MfpCheck(MfpGridMeshFits(&first_mesh, label_count), model->comm,
           "the grid is too large, with %.0f labels, %" PRId64 " nodes and %" PRId64 " steps", label_count,
           MfpGridCountNodes(&first_mesh), problem->step_count);
  PetscCallMPI(MPI_Comm_size(model->comm, &rank_count));
  const double replicated_count =
      rank_count > 1 ? label_count * node_count * (double)problem->step_count * problem->control_count : 0;
  PetscCall(
      MfpPoolDeclareMemory(pool,
                           sizeof(double) * (MfpGridCountStoredValues(problem, label_count, node_count) /
                                                 fmin(rank_count, label_count) +
                                             replicated_count),
                           MFP_MEMORY_PERSISTENT));
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpGridSolverPredictSeconds(MfpGridSolver solver)
{
  const MfpGridProblem *problem = &solver->problem;
  double seconds_per_point = (problem->dimension == 2 ? 3e-7 : 1e-7) * (problem->is_coupled ? 15 : 5) *
                             (problem->is_stationary ? 30 : 1);

  for (const MfpGridAxis *axis = problem->axes; axis < problem->axes + problem->dimension; axis++) {
    if (axis->variance != MFP_ZERO && !axis->is_periodic && (axis->is_bounded[0] || axis->is_bounded[1]))
      seconds_per_point *= 5;
    if (axis->has_jumps) seconds_per_point *= 5;
  }
  return seconds_per_point * PredictLabelCount(solver) * PredictNodeCount(solver) *
         (double)problem->step_count;
}

/// The feedback is discontinuous where the formulas are, and the mesh has a cell edge there. This moves each
/// state that is within half a cell of such a threshold to the node on its own side, so that interpolation
/// does not mix the two sides.
static PetscErrorCode SeparateFromThresholds(MfpGridSolver solver, const MfpPolicyView *view,
                                             const double **states)
{
  const MfpGridProblem *problem = &solver->problem;
  const int64_t length = problem->model->states.count * view->count;

  PetscFunctionBegin;
  *states = view->states;
  for (int k = 0; k < problem->dimension && length > 0; k++) {
    const MfpGridAxis *axis = &problem->axes[k];
    const MfpGridAxisMesh *mesh = &solver->sequence.system->mesh.axes[k];
    if (axis->threshold_count == 0 || mesh->is_logarithmic) continue;
    if (*states == view->states) {
      PetscCall(MfpGrowArray(solver->pool, length, &solver->separated_states));
      PetscCall(PetscArraycpy(solver->separated_states, view->states, length));
      *states = solver->separated_states;
    }
    const double half_cell = MfpGridGetSpacing(mesh) / 2;
    double *values = solver->separated_states + axis->state * view->count;
    for (const double *threshold = axis->thresholds; threshold < axis->thresholds + axis->threshold_count;
         threshold++)
      for (int64_t i = 0; i < view->count; i++)
        if (values[i] != *threshold && fabs(values[i] - *threshold) < half_cell)
          values[i] = *threshold + copysign(half_cell, values[i] - *threshold);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode InterpolateControls(void *context, const MfpPolicyView *view, const double *,
                                          double *controls)
{
  MfpGridSolver solver = context;
  const MfpRange step = {.first = PetscMin(view->step.index, solver->problem.step_count - 1), .count = 1};

  const double *states;

  PetscFunctionBegin;
  PetscCall(SeparateFromThresholds(solver, view, &states));
  for (int k = 0; k < solver->problem.control_count; k++)
    MfpGridTableInterpolate(&solver->control_tables[k], step, view->count, view->labels, states, view->count,
                            controls + k * view->count, 0);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Where an agent chooses between two directions, the mean of both controls is worse than either. So a jump
/// over most of a control's range is not interpolated, except in a bang-bang game, whose equilibrium may be
/// mixed.
static double ChooseMaxJump(const MfpGridProblem *problem, int control)
{
  const MfpNode *lower = &problem->graph->nodes[problem->control_bounds[control][0]],
                *upper = &problem->graph->nodes[problem->control_bounds[control][1]];

  if (problem->is_bang_bang || lower->op != MFP_CONSTANT || upper->op != MFP_CONSTANT ||
      !isfinite(upper->value - lower->value))
    return 0;
  return 0.75 * (upper->value - lower->value);
}

static PetscErrorCode SolveAndRefine(MfpGridSolver solver)
{
  const MfpGridProblem *problem = &solver->problem;
  MfpGridSequence *sequence = &solver->sequence;
  MfpGridLabels *labels;
  MfpPool label_pool;

  PetscFunctionBegin;
  solver->work.progress = MfpProgressBegin(problem->model->comm, "grid iteration", 0, 0);
  *sequence = (MfpGridSequence){.pool = solver->pool,
                                .problem = problem,
                                .work = &solver->work,
                                .max_error = solver->accuracy.max_error,
                                .max_iteration_count = solver->settings.max_iteration_count};
  PetscCall(MfpPoolCreate(solver->pool, &label_pool));
  PetscCall(MfpGridLabelsCreate(label_pool, problem, &solver->label_cells, solver->label_order, &labels));
  PetscCall(MfpGridChooseDomain(sequence, labels, (int)solver->settings.node_count, &solver->domain));
  PetscCall(MfpGridRefine(sequence, &solver->accuracy, &solver->estimate));

  MfpGridSystem *system = sequence->system;
  const MfpGridForwardPlan observation = {.controls = system->controls,
                                          .masses = system->masses,
                                          .measured_usage = MFP_GRID_USED_OBSERVED,
                                          .skips_multipliers = true};
  if (!problem->is_stationary && problem->model->observable_count > 0)
    PetscCall(MfpGridGetScheme(problem)->evaluate(system, &observation, &(MfpGridTotals){}));
  for (int k = 0; k < problem->control_count; k++) {
    PetscCall(MfpGridTableCreate(solver->pool, &system->mesh, true, problem->step_count,
                                 system->controls + k * problem->step_count * system->point_count,
                                 system->point_count, &solver->control_tables[k]));
    solver->control_tables[k].max_jump = ChooseMaxJump(problem, k);
  }
  solver->policy = (MfpPolicy){.context = solver, .evaluate_policy = InterpolateControls};
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSolverSolve(MfpGridSolver solver)
{
  const double start_time = MfpGetTime();
  const char *description;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SOLVE);
  const PetscErrorCode error_code = SolveAndRefine(solver);
  MfpPhaseEnd();
  PetscCall(error_code);
  solver->seconds = MfpGetTime() - start_time;
  PetscCall(MfpGridDescribeMesh(solver->pool, &solver->sequence.system->mesh, &description));
  MfpLog(solver->problem.model->comm, "grid: %s; %" PRId64 " best responses%s; cost %.7g, error %.2g",
         description, solver->work.iteration_count,
         solver->sequence.equilibrium.used_fictitious_play ? ", with fictitious play" : "",
         solver->estimate.quantities[0], solver->estimate.cost_error);
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpGridResult MfpGridSolverGetResult(MfpGridSolver solver)
{
  const double cost = solver->estimate.quantities[0];

  return (MfpGridResult){.cost = cost,
                         .cost_error = solver->estimate.cost_error,
                         .cost_scale = MfpGridGetCostScale(solver->sequence.system, cost),
                         .exploitability = fmax(solver->sequence.equilibrium.gap, 0)};
}

const MfpPolicy *MfpGridSolverGetPolicy(MfpGridSolver solver)
{
  return &solver->policy;
}

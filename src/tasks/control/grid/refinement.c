#include "tasks/control/grid/refinement.h"

/// The directions of refinement: the labels, and then each axis.
enum { DIRECTION_COUNT = 1 + MFP_GRID_MAX_DIMENSION };

/// Modelled seconds of one solve: up to the first it is cheap, and beyond the second it is not attempted.
static constexpr double cheap_seconds = 2;
static constexpr double max_seconds = 600;

typedef struct {
  int refinement_count;
  double error;                  ///< Relative; infinite before the first refinement.
  double *changes, *corrections; ///< [quantities] By the latest refinement, and by extrapolation.
} Direction;

typedef struct {
  MfpGridSequence *sequence;
  int quantity_count;
  double *quantities, *previous_quantities;
  Direction directions[DIRECTION_COUNT];
  double solve_seconds; ///< Of the latest solve.
} Refinement;

/// Collective. Solves, and reads the quantities.
static PetscErrorCode SolveMesh(Refinement *refinement, const MfpGridMesh *mesh, double tolerance)
{
  MfpGridSequence *sequence = refinement->sequence;
  const MfpGridProblem *problem = sequence->problem;
  const double start_seconds = sequence->work->seconds;

  PetscFunctionBegin;
  PetscCall(MfpGridSequenceSolve(sequence, mesh, tolerance, false));
  const MfpGridSystem *system = sequence->system;
  PetscCall(MfpGridCheckEquilibrium(system, &sequence->equilibrium));
  refinement->solve_seconds = sequence->work->seconds - start_seconds;
  PetscCall(
      PetscArraycpy(refinement->previous_quantities, refinement->quantities, refinement->quantity_count));
  for (int k = 0; k < problem->fields.count; k++) {
    const bool is_first_rank = system->mesh.labels->local.first == 0;
    refinement->quantities[1 + k] =
        is_first_rank ? system->measured[MfpGridGetEntryOffset(system, problem->time_count - 1, k)] : 0;
  }
  PetscCall(MfpAllreduceSum(system->mesh.labels->comm, problem->fields.count, refinement->quantities + 1));
  refinement->quantities[0] = sequence->equilibrium.totals.cost;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Estimates the error that remains after a `change`, given the change before it, and sets the
/// extrapolation's `correction`.
static double EstimateError(bool is_first, bool extrapolates, double previous_change, double change,
                            double *correction)
{
  const double ratio = previous_change / change;

  *correction = 0;
  if (is_first) return 4 * fabs(change); // One difference may be small by coincidence.
  if (extrapolates && ((ratio > 1.8 && ratio < 2.25) || (ratio > 3.4 && ratio < 4.8))) {
    const double factor = ratio < 2.8 ? 1 : 1.0 / 3;
    *correction = factor * change;
    return fmax(fabs((1 + factor) * change - factor * previous_change), fabs(*correction) / 20);
  }
  return fmax(fabs(change) / (fmin(fmax(fabs(ratio), 2), 4) - 1), fabs(previous_change) / 64);
}

static void UpdateError(Refinement *refinement, Direction *direction)
{
  const MfpGridSequence *sequence = refinement->sequence;
  const MfpGridProblem *problem = sequence->problem;

  direction->error = 0;
  for (int q = 0; q < refinement->quantity_count; q++) {
    const double change = refinement->quantities[q] - refinement->previous_quantities[q];
    const double noise =
        q == 0 ? sequence->equilibrium.drift : 0; // Fictitious play's own error is counted separately.
    const double error =
        EstimateError(direction->refinement_count == 0, problem->is_stationary, direction->changes[q],
                      copysign(fmax(fabs(change) - noise, 0), change), &direction->corrections[q]);
    direction->changes[q] = change;
    if (q == 0) direction->error = error / MfpGridGetCostScale(sequence->system, refinement->quantities[0]);
    else if (problem->fields.items[q - 1].kind == MFP_GRID_FIELD_ROOT) {
      const MfpAggregate *root = problem->fields.items[q - 1].aggregate;
      direction->error = fmax(direction->error, error / (4 * (root->upper - root->lower)));
    }
  }
  direction->refinement_count++;
}

static PetscErrorCode RefineLabels(MfpGridSequence *sequence, MfpGridMesh *mesh)
{
  int order = mesh->labels->rule.node_count;
  MfpMesh cells;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(sequence->pool, &pool));
  PetscCall(MfpMeshCopy(pool, &mesh->labels->cells, &cells));
  PetscCall(MfpGridRefineLabelCells(&cells, &order));
  PetscCall(MfpGridLabelsCreate(pool, sequence->problem, &cells, order, &mesh->labels));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the direction with the largest error, and sets the total error.
static int FindWorstDirection(const Refinement *refinement, double *total_error)
{
  int worst = 0;

  *total_error = 0;
  for (int k = 0; k < DIRECTION_COUNT; k++) {
    *total_error += refinement->directions[k].error;
    if (refinement->directions[k].error > refinement->directions[worst].error) worst = k;
  }
  return worst;
}

static PetscErrorCode RaiseAccuracyError(const MfpGridSequence *sequence, double error, double max_error)
{
  const char *description;

  PetscFunctionBegin;
  PetscCall(MfpGridDescribeMesh(sequence->pool, &sequence->system->mesh, &description));
  MfpRaiseError(sequence->problem->model->comm,
                "the grid cannot be refined beyond %s, where the cost %.6g has the relative error %.2g, but "
                "grid.tolerance allows %.2g",
                description, sequence->equilibrium.totals.cost, error, max_error);
}

PetscErrorCode MfpGridRefine(MfpGridSequence *sequence, const MfpGridRefinementPlan *plan,
                             MfpGridEstimate *estimate)
{
  const MfpGridProblem *problem = sequence->problem;
  Refinement refinement = {.sequence = sequence, .quantity_count = 1 + problem->fields.count};
  double error;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(sequence->pool, refinement.quantity_count, &refinement.quantities));
  PetscCall(MfpAllocate(sequence->pool, refinement.quantity_count, &refinement.previous_quantities));
  for (int k = 0; k < DIRECTION_COUNT; k++) {
    refinement.directions[k].error =
        (k == 0 ? !plan->has_exact_labels : k <= problem->dimension) ? INFINITY : 0;
    PetscCall(MfpAllocate(sequence->pool, refinement.quantity_count, &refinement.directions[k].changes));
    PetscCall(MfpAllocate(sequence->pool, refinement.quantity_count, &refinement.directions[k].corrections));
  }
  PetscCall(SolveMesh(&refinement, nullptr, plan->target_error));
  for (int latest = 0;;) {
    const int worst = FindWorstDirection(&refinement, &error);
    // Fictitious play leaves an error in the cost that finer meshes do not reduce.
    const bool is_cheap =
        2 * refinement.solve_seconds <= cheap_seconds && !sequence->equilibrium.used_fictitious_play;
    if (error <= (is_cheap ? plan->target_error : plan->max_error)) break;
    MfpGridMesh mesh = sequence->system->mesh;
    MfpPool label_pool = mesh.labels->pool;
    // An axis whose last refinement changed nothing returns to the coarser mesh, while the other directions
    // are refined.
    const bool is_undone = latest > 0 && latest != worst &&
                           refinement.directions[latest].error < plan->target_error / 20 &&
                           !problem->is_stationary;
    if (is_undone) mesh.axes[latest - 1].node_count /= 2;
    if (worst > 0) mesh.axes[worst - 1].node_count *= 2;
    if (!MfpGridMeshFits(&mesh, mesh.labels->count * (worst == 0 ? 2.0 : 1.0)) ||
        2 * refinement.solve_seconds > max_seconds) {
      if (error <= plan->max_error) break;
      PetscCall(RaiseAccuracyError(sequence, error, plan->max_error));
    }
    if (worst == 0) PetscCall(RefineLabels(sequence, &mesh));
    PetscCall(SolveMesh(&refinement, &mesh, plan->target_error));
    if (worst == 0) PetscCall(MfpPoolDestroy(&label_pool));
    UpdateError(&refinement, &refinement.directions[worst]);
    latest = worst;
  }
  for (int k = 0; k < DIRECTION_COUNT; k++)
    for (int q = 0; q < refinement.quantity_count; q++)
      refinement.quantities[q] += refinement.directions[k].corrections[q];
  const double scale = MfpGridGetCostScale(sequence->system, refinement.quantities[0]);
  const double iteration_error = sequence->equilibrium.drift > 0 || problem->is_social
                                     ? sequence->equilibrium.drift
                                     : sequence->equilibrium.residual * scale;
  *estimate =
      (MfpGridEstimate){.quantities = refinement.quantities,
                        .cost_error = error * scale + fmax(fabs(sequence->equilibrium.gap), iteration_error)};
  PetscFunctionReturn(PETSC_SUCCESS);
}

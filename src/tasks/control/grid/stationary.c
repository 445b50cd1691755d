#include "tasks/control/grid/stationary.h"

#include <petscksp.h>

#include "tasks/control/grid/population.h"

enum { BLOCK_SIZE = MFP_GRID_BLOCK_SIZE, MAX_POLICY_ITERATION_COUNT = 200, INVERSE_ITERATION_COUNT = 3 };

/// The negligible discount, relative to the fastest rate; and the improvement at which policy iteration ends,
/// relative to the cost.
static constexpr double relative_shift = 1e-12;
static constexpr double improvement_tolerance = 1e-7;

/// An improvement below this that no longer shrinks is due to rounding.
static constexpr double max_rounding_improvement = 1e-4;

/// The matrix shift - A of all local labels, in COO format with `row_length` entries for each point. The
/// first is the diagonal.
struct MfpGridLinearSystem {
  int row_length;
  PetscInt *columns, *assembled_columns;
  double *entries;
  double *costs;   ///< [points] With the multipliers' terms.
  double *offsets; ///< [local labels] The mean cost, which an ergodic problem subtracts.
  double shift;
  MfpPool matrix_pool;
  Mat matrix;
  KSP solver;
  Vec right_side, solution;
};

static PetscErrorCode CreateLinearSystem(MfpGridSystem *system)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, 1, &system->linear_system));
  struct MfpGridLinearSystem *linear = system->linear_system;
  linear->row_length = 1 + (system->running.branch_count << system->problem->dimension);
  PetscCall(MfpAllocate(system->pool, linear->row_length * system->point_count, &linear->columns));
  PetscCall(MfpAllocate(system->pool, linear->row_length * system->point_count, &linear->assembled_columns));
  PetscCall(MfpAllocate(system->pool, linear->row_length * system->point_count, &linear->entries));
  PetscCall(MfpAllocate(system->pool, system->point_count, &linear->costs));
  PetscCall(MfpAllocate(system->pool, system->mesh.labels->local.count, &linear->offsets));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Writes the interpolation stencil of a branch at `location`, times -rate. Entries that interpolation does
/// not use, or that would cancel on the diagonal, get the column -1, which PETSc ignores.
static void WriteBranchEntries(const MfpGridSystem *system, const double *location, int64_t point,
                               double rate, PetscInt *columns, double *entries)
{
  int corner_count = 1;

  columns[0] = (PetscInt)(*location * (double)MfpGridCountPlaneNodes(&system->mesh));
  entries[0] = 1;
  for (int k = 0; k < system->problem->dimension; k++, corner_count *= 2) {
    const int node_count = system->mesh.axes[k].node_count,
              stride = k == 0 ? system->mesh.axes[1].node_count : 1;
    const bool is_periodic = system->problem->axes[k].is_periodic;
    const double raw = location[(1 + k) * BLOCK_SIZE],
                 coordinate = raw > 0 ? PetscMin(raw, node_count - !is_periodic) : 0;
    const int left = (int)(coordinate + 1e-9);
    const double fraction = coordinate - left > 1e-9 ? coordinate - left : 0;
    for (int corner = 0; corner < corner_count; corner++) {
      columns[corner_count + corner] = columns[corner] + (left + 1) % node_count * stride;
      columns[corner] += left % node_count * stride;
      entries[corner_count + corner] = entries[corner] * fraction;
      entries[corner] *= 1 - fraction;
    }
  }
  for (int corner = 0; corner < corner_count; corner++) {
    if (entries[corner] == 0 || columns[corner] == point) columns[corner] = -1;
    entries[corner] = columns[corner] < 0 ? 0 : -rate * entries[corner];
  }
}

/// Fills the entries of -A and the costs, for the selected controls. Returns the fastest total rate.
static double FillEntries(MfpGridSystem *system)
{
  struct MfpGridLinearSystem *linear = system->linear_system;
  MfpGridObjective *objective = &system->running;
  const int dimension = system->problem->dimension;
  double max_rate = 0;

  for (int64_t first = 0; first < system->point_count; first += BLOCK_SIZE) {
    const int count = (int)PetscMin(BLOCK_SIZE, system->point_count - first);
    MfpGridFormulasRun(objective->weights, system->slots, first, count, system->block_outputs, BLOCK_SIZE);
    MfpGridFormulasRun(objective->locate, system->slots, first, count, objective->locations, BLOCK_SIZE);
    for (int i = 0; i < count; i++) {
      PetscInt *columns = linear->columns + (first + i) * linear->row_length;
      double *entries = linear->entries + (first + i) * linear->row_length;
      for (int j = 0; j < objective->branch_count; j++)
        WriteBranchEntries(system, objective->locations + j * (1 + dimension) * BLOCK_SIZE + i, first + i,
                           system->block_outputs[(MFP_GRID_OUTPUT_FIRST_WEIGHT + j) * BLOCK_SIZE + i],
                           columns + 1 + (j << dimension), entries + 1 + (j << dimension));
      columns[0] = (PetscInt)(first + i);
      entries[0] = 0;
      for (int k = 1; k < linear->row_length; k++) entries[0] -= entries[k];
      max_rate = fmax(max_rate, entries[0]);
      linear->costs[first + i] = system->block_outputs[MFP_GRID_OUTPUT_LAGRANGIAN * BLOCK_SIZE + i];
    }
  }
  return max_rate;
}

/// Creates the matrix and its solver for the current sparsity pattern.
static PetscErrorCode CreateSolver(MfpGridSystem *system)
{
  struct MfpGridLinearSystem *linear = system->linear_system;
  const PetscInt size = (PetscInt)system->point_count;
  const int64_t entry_count = (int64_t)linear->row_length * size;
  PetscInt *rows, *columns;
  PC factorisation;

  PetscFunctionBegin;
  PetscCall(MfpPoolDestroy(&linear->matrix_pool));
  PetscCall(MfpPoolCreate(system->pool, &linear->matrix_pool));
  PetscCall(MfpAllocate(linear->matrix_pool, entry_count, &rows));
  PetscCall(MfpAllocate(linear->matrix_pool, entry_count, &columns));
  for (int64_t k = 0; k < entry_count; k++) {
    linear->assembled_columns[k] = columns[k] = linear->columns[k];
    rows[k] = columns[k] < 0 ? -1 : (PetscInt)(k / linear->row_length);
  }
  PetscCall(MatCreate(PETSC_COMM_SELF, &linear->matrix));
  PetscCall(MfpPoolAdopt(linear->matrix_pool, linear->matrix));
  PetscCall(MatSetSizes(linear->matrix, size, size, size, size));
  PetscCall(MatSetType(linear->matrix, MATSEQAIJ));
  PetscCall(MatSetOption(linear->matrix, MAT_USE_INODES, PETSC_FALSE));
  PetscCall(MatSetPreallocationCOO(linear->matrix, entry_count, rows, columns));
  PetscCall(MatCreateVecs(linear->matrix, &linear->solution, &linear->right_side));
  PetscCall(MfpPoolAdopt(linear->matrix_pool, linear->solution));
  PetscCall(MfpPoolAdopt(linear->matrix_pool, linear->right_side));
  PetscCall(KSPCreate(PETSC_COMM_SELF, &linear->solver));
  PetscCall(MfpPoolAdopt(linear->matrix_pool, linear->solver));
  PetscCall(KSPSetOperators(linear->solver, linear->matrix, linear->matrix));
  PetscCall(KSPSetType(linear->solver, KSPPREONLY));
  PetscCall(KSPGetPC(linear->solver, &factorisation));
  PetscCall(PCSetType(factorisation, PCLU));
  PetscCall(PCFactorSetZeroPivot(factorisation, 0));
  PetscCall(PCFactorSetMatOrderingType(factorisation,
                                       system->problem->dimension == 2 ? MATORDERINGND : MATORDERINGRCM));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Assembles discount - A for the selected controls, with the negligible discount if that is
/// larger.
static PetscErrorCode AssembleMatrix(MfpGridSystem *system, double discount)
{
  PetscFunctionBegin;
  if (!system->linear_system) PetscCall(CreateLinearSystem(system));
  struct MfpGridLinearSystem *linear = system->linear_system;
  double max_rate = FillEntries(system);
  PetscCall(MfpAllreduceMax(system->mesh.labels->comm, 1, &max_rate));
  linear->shift = discount > 0 ? discount : relative_shift * (max_rate > 0 ? max_rate : 1);
  PetscCall(MfpGridSystemAddWork(
      system, system->problem->dimension == 2 ? 2 * sqrt((double)system->node_count) : 10));
  if (system->point_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  for (int64_t point = 0; point < system->point_count; point++)
    linear->entries[point * linear->row_length] += linear->shift;
  if (!linear->matrix_pool || memcmp(linear->columns, linear->assembled_columns,
                                     linear->row_length * system->point_count * sizeof(PetscInt)) != 0)
    PetscCall(CreateSolver(system));
  PetscCall(MatSetValuesCOO(linear->matrix, linear->entries, INSERT_VALUES));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveLinearSystem(MfpGridSystem *system, bool transposed, const double *right_side,
                                        double *solution)
{
  struct MfpGridLinearSystem *linear = system->linear_system;

  PetscFunctionBegin;
  if (system->point_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(VecPlaceArray(linear->right_side, right_side));
  PetscCall(VecPlaceArray(linear->solution, solution));
  PetscCall(
      (transposed ? KSPSolveTranspose : KSPSolve)(linear->solver, linear->right_side, linear->solution));
  PetscCall(VecResetArray(linear->right_side));
  PetscCall(VecResetArray(linear->solution));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Solves for the value of the selected controls. An ergodic value is relative: each label's mean
/// cost is found by iteration and subtracted, since it would otherwise dominate the rounding errors.
static PetscErrorCode SolveValue(MfpGridSystem *system)
{
  const double discount = system->problem->model->settings.discount;
  const int64_t node_count = system->node_count;

  PetscFunctionBegin;
  PetscCall(AssembleMatrix(system, discount));
  struct MfpGridLinearSystem *linear = system->linear_system;
  for (int iteration = 0; iteration < (discount > 0 ? 1 : INVERSE_ITERATION_COUNT + 1); iteration++) {
    for (int64_t label = 0; label < system->mesh.labels->local.count; label++) {
      double min_value = INFINITY;
      for (int64_t point = label * node_count; point < (label + 1) * node_count; point++)
        min_value = PetscMin(min_value, system->values[point]);
      linear->offsets[label] = iteration == 0 ? 0 : linear->offsets[label] + linear->shift * min_value;
      for (int64_t point = label * node_count; point < (label + 1) * node_count; point++)
        system->scratch[point] = linear->costs[point] - linear->offsets[label];
    }
    PetscCall(SolveLinearSystem(system, false, system->scratch, system->values));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void FitValues(MfpGridSystem *system)
{
  MfpGridSystemFitSpline(system, system->values);
  system->slots[MfpGridGetExtraSlot(system->problem, MFP_GRID_EXTRA_OWN_VALUE)] = system->values;
}

/// Sets objectives [points] to the objective under the selected controls.
static void EvaluateObjective(MfpGridSystem *system, double *objectives)
{
  for (int64_t first = 0; first < system->point_count; first += BLOCK_SIZE) {
    MfpGridObjectiveSelectBlock(&system->running, system->slots, first);
    MfpGridObjectiveEvaluate(&system->running, system->running.value,
                             (int)PetscMin(BLOCK_SIZE, system->point_count - first), objectives + first, 0);
  }
}

/// Collective. Improves the selected controls, and sets `improvement` to the largest relative decrease of the
/// objective.
static PetscErrorCode ImproveControls(MfpGridSystem *system, MfpGridSearch *search, double *improvement)
{
  double *before = system->scratch, *after = system->scratch + system->point_count;

  PetscFunctionBegin;
  FitValues(system);
  EvaluateObjective(system, before);
  MfpGridMinimise(system->minimiser, system->slots, system->point_count, search, after);
  *improvement = 0;
  for (int64_t point = 0; point < system->point_count; point++) {
    const double ratio =
        (before[point] - after[point]) /
        (search->cost_scale + fabs(system->linear_system->costs[point]) + fabs(before[point]) + 1e-300);
    *improvement = isfinite(ratio) ? fmax(*improvement, ratio) : INFINITY;
  }
  PetscCall(MfpAllreduceMax(system->mesh.labels->comm, 1, improvement));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeBestResponse(MfpGridSystem *system, MfpGridResponsePlan *plan, double *value)
{
  double improvement = 1, magnitude = 0;

  PetscFunctionBegin;
  if (plan->start && plan->start != plan->controls)
    PetscCall(
        PetscArraycpy(plan->controls, plan->start, system->problem->control_count * system->point_count));
  plan->search.cost_scale = system->gross_cost;
  plan->search.verifies_steps = true;

  MfpGridSystemSelectTime(system, 0, plan->controls);
  MfpGridLoadEntries(system, plan->fields, 0);
  MfpGridClipControls(system->minimiser, system->slots, system->point_count);
  for (int iteration = 0;
       iteration < MAX_POLICY_ITERATION_COUNT && improvement > improvement_tolerance && isfinite(improvement);
       iteration++) {
    const double previous_improvement = improvement;
    PetscCall(SolveValue(system));
    PetscCall(ImproveControls(system, &plan->search, &improvement));
    if (improvement < max_rounding_improvement && improvement > previous_improvement / 2) break;
  }
  PetscCall(MfpGridComputeExpectation(system, system->initial_masses, system->values, value, &magnitude));
  system->value_scale = system->problem->model->settings.discount * magnitude;
  if (improvement > max_rounding_improvement) *value = NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveLaw(MfpGridSystem *system, double *masses)
{
  const int64_t node_count = system->node_count;

  PetscFunctionBegin;
  PetscCall(AssembleMatrix(system, 0));
  PetscCall(PetscArraycpy(masses, system->initial_masses, system->point_count));
  for (int iteration = 0; iteration < INVERSE_ITERATION_COUNT; iteration++) {
    PetscCall(SolveLinearSystem(system, true, masses, system->scratch));
    for (int64_t first = 0; first < system->point_count; first += node_count) {
      double total = 0;
      for (int64_t point = first; point < first + node_count; point++) total += system->scratch[point];
      for (int64_t point = first; point < first + node_count; point++)
        masses[point] = system->scratch[point] / total;
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The agents always feel `fields`, so the fields that they produce agree with those only at the fixed point.
static PetscErrorCode EvaluateFeedback(MfpGridSystem *system, const MfpGridForwardPlan *plan,
                                       MfpGridTotals *totals)
{
  MfpGridForwardPlan frozen_plan = *plan;
  double sums[MFP_GRID_SUM_COUNT] = {};

  PetscFunctionBegin;
  frozen_plan.is_frozen = true;
  MfpGridSystemSelectTime(system, 0, plan->controls);
  MfpGridLoadEntries(system, system->fields, 0);
  MfpGridClipControls(system->minimiser, system->slots, system->point_count);
  PetscCall(SolveLaw(system, plan->masses));
  PetscCall(MfpGridMeasureFields(system, &frozen_plan, 0, plan->masses));
  for (int64_t first = 0; first < system->point_count; first += BLOCK_SIZE) {
    const int count = (int)PetscMin(BLOCK_SIZE, system->point_count - first);
    MfpGridFormulasRun(system->running.weights, system->slots, first, count, system->block_outputs,
                       BLOCK_SIZE);
    MfpGridAddBlockCosts(system, first, count, plan->masses, 1, sums);
  }
  PetscCall(MfpGridReduceCosts(system, sums, totals));
  if (!system->problem->is_social || plan->skips_multipliers) PetscFunctionReturn(PETSC_SUCCESS);
  FitValues(system);
  PetscCall(MfpGridMeasureMultipliers(system, 0, plan->masses, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The mean excess of the feedback's objective under its own stationary law is the cost per unit time that
/// responding saves.
static PetscErrorCode ComputeGap(MfpGridSystem *system, const MfpGridTotals *, double value, double *gap)
{
  double *excess = system->scratch, *minima = system->scratch + system->point_count;

  PetscFunctionBegin;
  FitValues(system);
  MfpGridSystemSelectTime(system, 0, system->responses);
  EvaluateObjective(system, minima);
  MfpGridSystemSelectTime(system, 0, system->controls);
  EvaluateObjective(system, excess);
  for (int64_t point = 0; point < system->point_count; point++) excess[point] -= minima[point];
  PetscCall(MfpGridComputeExpectation(system, system->masses, excess, gap, nullptr));
  if (!isfinite(value)) *gap = NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpGridScheme mfp_grid_stationary = {
    .respond = ComputeBestResponse, .evaluate = EvaluateFeedback, .compute_gap = ComputeGap};

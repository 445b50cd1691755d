#include "tasks/control/grid/population.h"

/// Densities are at least this fraction of the uniform one, so that their logarithm is finite.
static constexpr double min_relative_density = 1e-6;

/// Returns whether a density has an axis among its arguments.
static bool HasArgument(const MfpGridProblem *problem, const MfpGridField *density, int axis)
{
  for (int k = 0; k < density->aggregate->dimension && axis < problem->dimension; k++)
    if (density->aggregate->arguments[k] == problem->axes[axis].variable) return true;
  return false;
}

/// Returns the volume of a cell, or of the whole mesh, along the arguments of a density.
static double GetVolume(const MfpGridSystem *system, const MfpGridField *density, bool is_cell)
{
  double volume = 1;

  for (int k = 0; k < system->problem->dimension; k++)
    if (HasArgument(system->problem, density, k))
      volume *= MfpGridGetSpacing(&system->mesh.axes[k]) * (is_cell ? 1 : system->mesh.axes[k].node_count);
  return volume;
}

static void LoadEntry(MfpGridSystem *system, const double *records, int64_t time_index, int entry)
{
  const MfpGridProblem *problem = system->problem;
  const double *values = records + MfpGridGetEntryOffset(system, time_index, entry);
  double *slot = system->slots[MfpGridGetFieldSlot(problem, entry)];
  const int64_t node_count = system->node_count;

  if (!MfpGridEntryVariesInSpace(problem, entry)) {
    for (int64_t label = 0; label < system->mesh.labels->local.count; label++)
      for (int64_t node = 0; node < node_count; node++) slot[label * node_count + node] = values[label];
    return;
  }
  double min_value = -INFINITY;
  if (entry < problem->fields.count && problem->fields.items[entry].kind == MFP_GRID_FIELD_DENSITY &&
      !problem->fields.items[entry].graphon)
    min_value = min_relative_density / GetVolume(system, &problem->fields.items[entry], false);
  for (int64_t point = 0; point < system->point_count; point++)
    slot[point] = values[point] < min_value ? min_value : values[point];
}

void MfpGridLoadEntries(MfpGridSystem *system, const double *records, int64_t time_index)
{
  const MfpGridFields *fields = &system->problem->fields;

  for (int entry = 0; entry < system->entry_count; entry++)
    if (fields->items[entry % fields->count].usage & MfpGridGetUsage(system->problem, time_index))
      LoadEntry(system, records, time_index, entry);
}

/// Sets out [nodes] to the density of masses [nodes] along the field's arguments. The operator is symmetric.
static void ComputeDensity(const MfpGridSystem *system, const MfpGridField *density, const double *masses,
                           double *out)
{
  const int row_count = system->mesh.axes[0].node_count, column_count = system->mesh.axes[1].node_count;
  const int64_t row_stride = HasArgument(system->problem, density, 0) ? column_count : 0,
                column_stride = HasArgument(system->problem, density, 1);
  const double scale = 1 / GetVolume(system, density, true);

  memset(out, 0, MfpGridCountPlaneNodes(&system->mesh) * sizeof *out);
  for (int mode = 0; mode < system->problem->mode_count; mode++)
    for (int row = 0; row < row_count; row++)
      for (int column = 0; column < column_count; column++)
        out[row * row_stride + column * column_stride] += scale * *masses++;
  for (int64_t mode = 0; mode < system->problem->mode_count; mode++)
    for (int row = 0; row < row_count; row++)
      for (int column = 0; column < column_count; column++)
        out[(mode * row_count + row) * column_count + column] =
            out[row * row_stride + column * column_stride];
}

/// Collective. Applies the kernel and the graphon of a field, or their adjoints, to terms [points].
static PetscErrorCode IntegrateTerms(MfpGridSystem *system, int index, bool is_adjoint, const double *terms,
                                     double *out)
{
  const MfpGridField *field = &system->problem->fields.items[index];
  const int64_t node_count = system->node_count;

  for (int64_t label = 0; label < system->mesh.labels->local.count; label++, terms += node_count) {
    if (field->kind == MFP_GRID_FIELD_PAIR) {
      MfpGridPairKernelApply(&system->kernels[index], is_adjoint, terms, out + label * node_count);
    } else if (field->kind == MFP_GRID_FIELD_DENSITY) {
      ComputeDensity(system, field, terms, out + label * node_count);
    } else {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t node = 0; node < node_count; node++) sum += terms[node];
      out[label] = sum;
    }
  }
  return MfpGridLabelsApplyGraphon(system->mesh.labels, index, field->transposed != is_adjoint,
                                   MfpGridFieldVariesInSpace(field) ? node_count : 1, out);
}

static PetscErrorCode MeasureField(MfpGridSystem *system, int index, int64_t time_index, const double *masses)
{
  const int64_t offset = MfpGridGetEntryOffset(system, time_index, index);
  double *terms = system->scratch, magnitude = 0;

  PetscFunctionBegin;
  if (system->problem->fields.items[index].kind == MFP_GRID_FIELD_ROOT)
    PetscFunctionReturn(
        PetscArraycpy(system->measured + offset, system->fields + offset, system->mesh.labels->local.count));
  MfpGridFormulasRun(system->operands[index], system->slots, 0, system->point_count, terms, 0);
#pragma omp simd reduction(+ : magnitude)
  for (int64_t point = 0; point < system->point_count; point++) {
    terms[point] = masses[point] == 0 ? 0 : terms[point] * masses[point];
    magnitude += system->point_weights[point] * fabs(terms[point]);
  }
  system->magnitudes[index] += magnitude;
  PetscCall(IntegrateTerms(system, index, false, terms, system->measured + offset));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridMeasureFields(MfpGridSystem *system, const MfpGridForwardPlan *plan, int64_t time_index,
                                    const double *masses)
{
  const MfpGridProblem *problem = system->problem;
  const unsigned step_usage = MfpGridGetUsage(problem, time_index);
  const unsigned usage = plan->skips_fields ? 0 : step_usage | MFP_GRID_USED_CLEARING | plan->measured_usage;

  PetscFunctionBegin;
  if (time_index == 0 && usage) PetscCall(PetscArrayzero(system->magnitudes, problem->fields.count));
  if (plan->is_frozen) MfpGridLoadEntries(system, system->fields, time_index);
  for (int uses_controls = 0; uses_controls < 2; uses_controls++) {
    if (uses_controls && time_index < problem->step_count) {
      if (plan->set_controls) PetscCall(plan->set_controls(plan->context, system, time_index, masses));
      MfpGridClipControls(system->minimiser, system->slots, system->point_count);
    }
    for (int k = 0; k < problem->fields.count; k++) {
      const MfpGridField *field = &problem->fields.items[k];
      if (field->uses_controls != uses_controls || !(field->usage & usage)) continue;
      PetscCall(MeasureField(system, k, time_index, masses));
      if (!plan->is_frozen || !(field->usage & step_usage))
        LoadEntry(system, system->measured, time_index, k);
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridMeasureMultipliers(MfpGridSystem *system, int64_t time_index, const double *masses,
                                         double *values)
{
  const MfpGridProblem *problem = system->problem;
  const unsigned usage = MfpGridGetUsage(problem, time_index);
  const int field_count = problem->fields.count;
  const int64_t point_count = system->point_count;
  MfpGridObjective *objective = usage == MFP_GRID_USED_RUNNING ? &system->running : &system->terminal;
  double *outputs = system->scratch + point_count, *terms = system->scratch;
  int depth = 1;

  PetscFunctionBegin;
  for (int k = 0; k < field_count && !problem->is_stationary; k++) {
    if (!(problem->fields.items[k].usage & usage)) continue;
    depth = PetscMax(depth, problem->fields.items[k].depth);
    PetscCall(PetscArrayzero(system->slots[MfpGridGetFieldSlot(problem, field_count + k)], point_count));
  }
  for (int pass = 0; pass < depth;
       pass++) { // Each pass determines the multipliers of one more level of nested means.
    for (int64_t first = 0; first < point_count; first += MFP_GRID_BLOCK_SIZE) {
      MfpGridObjectiveSelectBlock(objective, system->slots, first);
      MfpGridObjectiveEvaluate(objective, objective->field_derivatives,
                               (int)PetscMin(MFP_GRID_BLOCK_SIZE, point_count - first), outputs + first,
                               point_count);
    }
    for (int k = 0; k < field_count; k++) {
      if (!(problem->fields.items[k].usage & usage)) continue;
      const double *multipliers = system->slots[MfpGridGetFieldSlot(problem, field_count + k)];
      double *derivatives = outputs + (1 + k) * point_count;
      for (int64_t point = 0; point < point_count; point++)
        derivatives[point] = masses[point] == 0 ? 0 : derivatives[point] * masses[point];
      PetscCall(
          IntegrateTerms(system, k, true, derivatives,
                         system->measured + MfpGridGetEntryOffset(system, time_index, field_count + k)));
      if (!values) continue;
      MfpGridFormulasRun(system->operands[k], system->slots, 0, point_count, terms, 0);
      for (int64_t point = 0; point < point_count && pass > 0; point++)
        outputs[point] -= multipliers[point] * terms[point];
      LoadEntry(system, system->measured, time_index, field_count + k);
      for (int64_t point = 0; point < point_count; point++)
        outputs[point] += multipliers[point] * terms[point];
    }
  }
  if (values) PetscCall(PetscArraycpy(values, outputs, point_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridInitialiseFields(MfpGridSystem *system)
{
  const MfpGridProblem *problem = system->problem;
  const int64_t record_size = MfpGridGetEntryOffset(system, 1, 0);
  const MfpGridForwardPlan plan = {.measured_usage = MFP_GRID_USED_TERMINAL};

  PetscFunctionBegin;
  for (int k = 0; k < problem->fields.count; k++) {
    const MfpGridField *field = &problem->fields.items[k];
    for (int64_t label = 0; label < system->mesh.labels->local.count && field->kind == MFP_GRID_FIELD_ROOT;
         label++)
      system->fields[system->entry_offsets[k] + label] =
          (field->aggregate->lower + field->aggregate->upper) / 2;
  }
  MfpGridSystemSelectTime(system, 0, system->controls);
  PetscCall(MfpGridMeasureFields(system, &plan, 0, system->initial_masses));
  for (int64_t n = 0; n < problem->time_count; n++)
    PetscCall(PetscArraycpy(system->fields + n * record_size, system->measured,
                            system->entry_offsets[problem->fields.count]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridAddBlockCosts(const MfpGridSystem *system, int64_t first, int count, const double *masses,
                          double discount, double sums[])
{
  const double *outputs = system->block_outputs;
  double cost = 0, gross_cost = 0, violation = 0;

#pragma omp simd reduction(+ : cost, gross_cost, violation)
  for (int i = 0; i < count; i++) {
    const double weight = system->point_weights[first + i] * masses[first + i];
    cost += weight * outputs[MFP_GRID_OUTPUT_COST * MFP_GRID_BLOCK_SIZE + i];
    gross_cost += weight * fabs(outputs[MFP_GRID_OUTPUT_COST * MFP_GRID_BLOCK_SIZE + i]);
    violation += weight * outputs[MFP_GRID_OUTPUT_VIOLATION * MFP_GRID_BLOCK_SIZE + i];
  }
  sums[MFP_GRID_SUM_COST] += discount * cost;
  sums[MFP_GRID_SUM_GROSS_COST] += discount * gross_cost;
  sums[MFP_GRID_SUM_VIOLATION] += violation;
}

PetscErrorCode MfpGridReduceCosts(MfpGridSystem *system, double sums[], MfpGridTotals *totals)
{
  PetscFunctionBegin;
  PetscCall(MfpAllreduceSum(system->mesh.labels->comm, MFP_GRID_SUM_COUNT, sums));
  *totals = (MfpGridTotals){.cost = sums[MFP_GRID_SUM_COST],
                            .lagrangian = sums[MFP_GRID_SUM_COST],
                            .violation = sums[MFP_GRID_SUM_VIOLATION]};
  if (isfinite(sums[MFP_GRID_SUM_GROSS_COST])) system->gross_cost = fabs(sums[MFP_GRID_SUM_GROSS_COST]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridComputeExpectation(const MfpGridSystem *system, const double *masses,
                                         const double *values, double *expectation, double *magnitude)
{
  double sums[2] = {};

  PetscFunctionBegin;
  for (int64_t point = 0; point < system->point_count; point++) {
    sums[0] += system->point_weights[point] * masses[point] * values[point];
    sums[1] += system->point_weights[point] * fabs(values[point]);
  }
  PetscCall(MfpAllreduceSum(system->mesh.labels->comm, 2, sums));
  *expectation = sums[0];
  if (magnitude && isfinite(sums[1])) *magnitude = sums[1] / (double)system->node_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

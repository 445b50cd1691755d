#include "tasks/control/grid/residual.h"

PetscErrorCode MfpGridResidualCreate(MfpPool pool, const MfpGridSystem *system, MfpGridResidual *residual)
{
  const int64_t length = MfpGridGetEntryOffset(system, system->problem->time_count, 0);

  PetscFunctionBegin;
  *residual = (MfpGridResidual){.system = system, .strength = 1};
  PetscCall(MfpAllocate(pool, length, &residual->values));
  PetscCall(MfpAllocate(pool, length, &residual->weights));
  PetscCall(MfpAllocate(pool, length, &residual->anchor));
  PetscCall(PetscArraycpy(residual->anchor, system->fields, length));
  PetscCall(MfpAllocate(pool, 3 * system->entry_count, &residual->sums));
  PetscCall(MfpAllocate(pool, system->entry_count, &residual->scales));
  PetscCall(MfpAllocate(pool, system->entry_count, &residual->root_gains));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int64_t CountActiveTimes(const MfpGridProblem *problem, const MfpGridField *field)
{
  return (field->usage & MFP_GRID_USED_RUNNING ? problem->step_count : 0) +
         (!problem->is_stationary && (field->usage & MFP_GRID_USED_TERMINAL));
}

/// Fills the residual of one entry at one time, and adds the weighted squares of it and of the entry to sums
/// [2].
static void ComputeEntryResidual(MfpGridResidual *residual, int entry, int64_t time_index, double sums[2])
{
  const MfpGridSystem *system = residual->system;
  const MfpGridProblem *problem = system->problem;
  const MfpGridField *field = &problem->fields.items[entry % problem->fields.count];
  const MfpGridLabels *labels = system->mesh.labels;
  const int64_t width = MfpGridFieldVariesInSpace(field) ? system->node_count : 1,
                offset = MfpGridGetEntryOffset(system, time_index, entry);
  const double *conditions = nullptr;

  if (field->kind == MFP_GRID_FIELD_ROOT) {
    const bool needs_step = problem->fields.items[field->condition].uses_controls;
    const int64_t last = needs_step ? problem->step_count - 1 : problem->time_count - 1;
    conditions =
        system->measured +
        MfpGridGetEntryOffset(system, field->is_path ? PetscMin(time_index, last) : last, field->condition);
  }
  for (int64_t label = 0; label < labels->local.count; label++) {
    const double weight =
        labels->weights[labels->local.first + label] / (double)(width * CountActiveTimes(problem, field));
    double squares[2] = {};
    for (int64_t i = offset + label * width; i < offset + (label + 1) * width; i++) {
      residual->values[i] = conditions ? residual->root_gains[entry] * conditions[label]
                                       : system->measured[i] - system->fields[i];
      residual->values[i] = residual->strength * residual->values[i] -
                            (1 - residual->strength) * (system->fields[i] - residual->anchor[i]);
      squares[0] += PetscSqr(residual->values[i]);
      squares[1] += PetscSqr(system->fields[i] + residual->values[i]);
    }
    for (int k = 0; k < 2; k++) sums[k] += weight * squares[k];
  }
}

/// Returns the size of an entry below which it does not matter, as for a mean that vanishes by symmetry.
static double GetMinimumScale(const MfpGridResidual *residual, int entry, const double *magnitudes)
{
  const MfpGridSystem *system = residual->system;
  const MfpGridProblem *problem = system->problem;
  const int index = entry % problem->fields.count;
  const MfpGridField *field = &problem->fields.items[index];
  const MfpGridGraphonMatrix *matrix = system->mesh.labels->matrices[index];

  if (field->kind == MFP_GRID_FIELD_ROOT) return field->aggregate->upper - field->aggregate->lower;
  if (entry != index) return magnitudes[index] > 0 ? system->gross_cost / magnitudes[index] : 0;
  return MfpGridFieldVariesInSpace(field)
             ? 0
             : magnitudes[index] / (double)CountActiveTimes(problem, field) * (matrix ? matrix->norm : 1);
}

/// Scales each root's condition so that a typical value of it moves the root by a quarter of its bracket.
static void ChooseRootGains(MfpGridResidual *residual, const double *magnitudes)
{
  const MfpGridProblem *problem = residual->system->problem;
  double scale = 1e-300;

  for (int k = 0; k < problem->fields.count; k++)
    if (problem->fields.items[k].usage & MFP_GRID_USED_CLEARING)
      scale = fmax(scale, magnitudes[k] / (double)problem->time_count);
  for (int k = 0; k < problem->fields.count; k++)
    if (problem->fields.items[k].kind == MFP_GRID_FIELD_ROOT && residual->root_gains[k] == 0)
      residual->root_gains[k] = -GetMinimumScale(residual, k, magnitudes) / (4 * scale);
}

PetscErrorCode MfpGridResidualCompute(MfpGridResidual *residual)
{
  const MfpGridSystem *system = residual->system;
  const MfpGridProblem *problem = system->problem;
  double *magnitudes = residual->sums + 2 * system->entry_count;

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(residual->sums, 2 * system->entry_count));
  PetscCall(PetscArraycpy(magnitudes, system->magnitudes, problem->fields.count));
  PetscCall(MfpAllreduceSum(system->mesh.labels->comm, problem->fields.count, magnitudes));
  ChooseRootGains(residual, magnitudes);
  for (int64_t n = 0; n < problem->time_count; n++)
    for (int entry = 0; entry < system->entry_count; entry++)
      if (problem->fields.items[entry % problem->fields.count].usage & MfpGridGetUsage(problem, n))
        ComputeEntryResidual(residual, entry, n, residual->sums + 2 * entry);
  PetscCall(MfpAllreduceSum(system->mesh.labels->comm, 2 * system->entry_count, residual->sums));
  residual->relative_norm = 0;
  for (int entry = 0; entry < system->entry_count; entry++) {
    if (CountActiveTimes(problem, &problem->fields.items[entry % problem->fields.count]) == 0) continue;
    const double norm = sqrt(residual->sums[2 * entry]);
    residual->scales[entry] = fmax(fmax(sqrt(residual->sums[2 * entry + 1]),
                                        residual->strength * GetMinimumScale(residual, entry, magnitudes)),
                                   norm);
    if (norm != 0)
      residual->relative_norm =
          isfinite(norm) ? fmax(residual->relative_norm, norm / residual->scales[entry]) : INFINITY;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridResidualSetWeights(MfpGridResidual *residual)
{
  const MfpGridSystem *system = residual->system;
  const MfpGridProblem *problem = system->problem;
  const MfpGridLabels *labels = system->mesh.labels;

  for (int64_t n = 0; n < problem->time_count; n++)
    for (int entry = 0; entry < system->entry_count; entry++) {
      const MfpGridField *field = &problem->fields.items[entry % problem->fields.count];
      const int64_t width = MfpGridFieldVariesInSpace(field) ? system->node_count : 1;
      double *weights = residual->weights + MfpGridGetEntryOffset(system, n, entry);
      for (int64_t label = 0; label < labels->local.count && (field->usage & MfpGridGetUsage(problem, n));
           label++) {
        const double weight = sqrt(labels->weights[labels->local.first + label] /
                                   (double)(width * CountActiveTimes(problem, field)));
        for (int64_t node = 0; node < width; node++)
          weights[label * width + node] =
              weight / (residual->scales[entry] > 0 ? residual->scales[entry] : 1);
      }
    }
}

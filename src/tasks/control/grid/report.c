/// Writes the solution to the summary and to the group "grid" of results.h5, whose layout doc/files.md gives.
#include "tasks/control/grid/solver.h"

enum { DEFAULT_OUTPUT_TIME_COUNT = 101, MAX_DEFAULT_OUTPUT_SIZE = 1 << 21 };

typedef struct {
  MfpPool pool;
  MfpFile file;
  const MfpGridProblem *problem;
  MfpGridSystem *system;
  int64_t time_count, *time_indices; ///< Of the arrays on the mesh.
  int mode_count;                    ///< The exit flag's two values count as one.
  double *buffer;                    ///< [time_count][local labels][mode_count][nodes of a plane]
} GridWriter;

/// Returns a slab [time_count][labels][remaining shape], distributed by label.
static MfpSlab GetLabelSlab(const GridWriter *writer, const char *axes, int dimension_count,
                            const int64_t shape[])
{
  const MfpGridLabels *labels = writer->system->mesh.labels;
  MfpSlab slab = {.type = MFP_FLOAT64,
                  .dimension_count = dimension_count,
                  .replicated = labels->comm == PETSC_COMM_SELF,
                  .axes = axes};

  for (int k = 0; k < dimension_count; k++) {
    slab.shape[k] = shape[k];
    slab.box[k] = k == 1 ? labels->local : (MfpRange){.count = shape[k]};
  }
  return slab;
}

/// Writes values [times][points], of which there are `row_count` rows. Masses are summed over the exit flag,
/// and become densities.
static PetscErrorCode WriteMeshArray(const GridWriter *writer, const char *name, const double *values,
                                     int64_t row_count, bool is_mass)
{
  static const char *const axes[] = {"time,label,mode", "time,label,mode,node_0",
                                     "time,label,mode,node_0,node_1"};
  const MfpGridSystem *system = writer->system;
  const MfpGridAxisMesh *mesh_axes = system->mesh.axes;
  const int64_t length = writer->mode_count * MfpGridCountPlaneNodes(&system->mesh);
  const int64_t shape[] = {writer->time_count, system->mesh.labels->count, writer->mode_count,
                           mesh_axes[0].node_count, mesh_axes[1].node_count};
  double *out = writer->buffer, *scales;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(writer->pool, length, &scales));
  for (int64_t node = 0; node < length && is_mass; node++) {
    scales[node] = 1;
    for (int k = 0; k < writer->problem->dimension; k++) {
      const int64_t index = (k == 0 ? node / mesh_axes[1].node_count : node) % mesh_axes[k].node_count;
      scales[node] /= MfpGridGetSpacing(&mesh_axes[k]) *
                      (mesh_axes[k].is_logarithmic ? MfpGridGetState(&mesh_axes[k], (double)index) : 1);
    }
  }
  for (int64_t n = 0; n < writer->time_count; n++)
    for (int64_t label = 0; label < system->mesh.labels->local.count; label++) {
      const double *in = values + PetscMin(writer->time_indices[n], row_count - 1) * system->point_count +
                         label * system->node_count;
      for (int64_t node = 0; node < length; node++)
        *out++ = is_mass ? scales[node] * (in[node] + (length < system->node_count ? in[length + node] : 0))
                         : in[node];
    }
  PetscCall(MfpFileWrite(
      writer->file, name,
      GetLabelSlab(writer, axes[writer->problem->dimension], 3 + writer->problem->dimension, shape),
      writer->buffer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetTime(const MfpGridProblem *problem, int64_t time_index)
{
  return problem->is_stationary
             ? 0
             : problem->model->settings.horizon * (double)time_index / (double)problem->step_count;
}

static PetscErrorCode WriteTimes(const GridWriter *writer, const char *name, int64_t count,
                                 const int64_t *time_indices)
{
  double *times;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(writer->pool, count, &times));
  for (int64_t n = 0; n < count; n++) times[n] = GetTime(writer->problem, time_indices ? time_indices[n] : n);
  PetscCall(MfpFileWrite(writer->file, name, MFP_REPLICATED(MFP_FLOAT64, "time", count), times));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Names each mode, as in "s=I,alive=1". The name is empty if there are no discrete states.
static PetscErrorCode WriteModeNames(const GridWriter *writer)
{
  const MfpModel model = writer->problem->model;
  MfpList names = {.count = writer->mode_count};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(writer->pool, names.count, &names.items));
  for (int mode = 0; mode < names.count; mode++) {
    names.items[mode] = "";
    for (int k = 0; k < model->finite_state_count + (model->alive_state >= 0); k++) {
      const MfpGridDiscreteState *state = &writer->problem->discrete_states[k];
      const int level = mode / state->stride % state->level_count;
      PetscCall(MfpFormatString(writer->pool, &names.items[mode], "%s%s%s=%s", names.items[mode],
                                k ? "," : "", model->states.names[state->state],
                                k < model->finite_state_count ? model->finite_states[k].levels.items[level]
                                : level                       ? "1"
                                                              : "0"));
    }
  }
  PetscCall(MfpFileWriteStrings(writer->file, "grid/modes", names));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteCoordinates(const GridWriter *writer)
{
  const MfpGridProblem *problem = writer->problem;
  const MfpGridMesh *mesh = &writer->system->mesh;
  const char *names[MFP_GRID_MAX_DIMENSION], *path;
  double *nodes;

  PetscFunctionBegin;
  PetscCall(WriteTimes(writer, "grid/time", writer->time_count, writer->time_indices));
  PetscCall(MfpFileWrite(writer->file, "grid/labels",
                         MFP_REPLICATED(MFP_FLOAT64, "label", mesh->labels->count), mesh->labels->u));
  PetscCall(MfpFileWrite(writer->file, "grid/weights",
                         MFP_REPLICATED(MFP_FLOAT64, "label", mesh->labels->count), mesh->labels->weights));
  PetscCall(WriteModeNames(writer));
  for (int k = 0; k < problem->dimension; k++) {
    names[k] = problem->axes[k].name;
    PetscCall(MfpAllocate(writer->pool, mesh->axes[k].node_count, &nodes));
    for (int i = 0; i < mesh->axes[k].node_count; i++) nodes[i] = MfpGridGetState(&mesh->axes[k], i);
    PetscCall(MfpFormatString(writer->pool, &path, "grid/nodes_%d", k));
    PetscCall(MfpFileWrite(writer->file, path,
                           MFP_REPLICATED(MFP_FLOAT64, k ? "node_1" : "node_0", mesh->axes[k].node_count),
                           nodes));
  }
  if (problem->dimension > 0)
    PetscCall(MfpFileWriteStrings(writer->file, "grid/names",
                                  (MfpList){.count = problem->dimension, .items = names}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteProbabilities(const GridWriter *writer)
{
  const MfpGridSystem *system = writer->system;
  const int64_t plane_size = MfpGridCountPlaneNodes(&system->mesh),
                label_count = system->mesh.labels->local.count;
  const int64_t shape[] = {writer->time_count, system->mesh.labels->count, writer->mode_count};

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(writer->buffer, writer->time_count * label_count * writer->mode_count));
  for (int64_t n = 0; n < writer->time_count; n++)
    for (int64_t plane = 0; plane < label_count * writer->problem->mode_count; plane++) {
      const double *masses =
          system->masses + writer->time_indices[n] * system->point_count + plane * plane_size;
      double *sum =
          &writer->buffer[(n * label_count + plane / writer->problem->mode_count) * writer->mode_count +
                          plane % writer->mode_count];
      for (int64_t node = 0; node < plane_size; node++) *sum += masses[node];
    }
  PetscCall(MfpFileWrite(writer->file, "grid/probabilities",
                         GetLabelSlab(writer, "time,label,mode", 3, shape), writer->buffer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Sets series [times] to a field that is the same for all labels.
static PetscErrorCode GetSeries(MfpGridSolver solver, int field, double *series)
{
  const MfpGridSystem *system = solver->sequence.system;

  PetscFunctionBegin;
  for (int64_t n = 0; n < solver->problem.time_count; n++)
    series[n] =
        system->mesh.labels->local.first == 0 ? system->measured[MfpGridGetEntryOffset(system, n, field)] : 0;
  PetscCall(MfpAllreduceSum(system->mesh.labels->comm, solver->problem.time_count, series));
  if (solver->problem.is_stationary) *series = solver->estimate.quantities[1 + field];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Writes each observable and root to `results` at all times or, if that is nullptr, to the
/// summary at the last.
static PetscErrorCode ReportSeries(MfpGridSolver solver, MfpRun run, MfpFile results)
{
  const MfpGridProblem *problem = &solver->problem;
  const int observable_count = problem->model->observable_count;
  const char *path;
  double *series;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(solver->pool, problem->time_count, &series));
  for (int k = 0; k < observable_count + problem->fields.count; k++) {
    const int field = k < observable_count ? problem->observable_fields[k] : k - observable_count;
    if (k >= observable_count && problem->fields.items[field].kind != MFP_GRID_FIELD_ROOT) continue;
    const char *group = k < observable_count ? "observables" : "roots";
    const char *name = k < observable_count ? problem->model->observable_names[k]
                                            : problem->fields.items[field].aggregate->name;
    PetscCall(GetSeries(solver, field, series));
    PetscCall(MfpFormatString(solver->pool, &path, "grid/%s/%s", group, name));
    if (results)
      PetscCall(
          MfpFileWrite(results, path, MFP_REPLICATED(MFP_FLOAT64, "time", problem->time_count), series));
    // An observable may be undefined at nodes that the states never reach. The particles' value then stays.
    else if (isfinite(series[problem->time_count - 1]))
      PetscCall(MfpRunReportReal(run, group, name, series[problem->time_count - 1]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSolverReportObservables(MfpGridSolver solver, MfpRun run)
{
  return ReportSeries(solver, run, nullptr);
}

static PetscErrorCode WriteSolution(MfpPool pool, MfpGridSolver solver, MfpFile results)
{
  const MfpGridProblem *problem = &solver->problem;
  MfpGridSystem *system = solver->sequence.system;
  GridWriter writer = {.pool = pool,
                       .file = results,
                       .problem = problem,
                       .system = system,
                       .mode_count = problem->mode_count / (problem->exit_flag_state >= 0 ? 2 : 1)};
  const int64_t default_count =
      PetscClipInterval(MAX_DEFAULT_OUTPUT_SIZE / (system->node_count * system->mesh.labels->count), 2,
                        DEFAULT_OUTPUT_TIME_COUNT);
  const char *path;

  PetscFunctionBegin;
  writer.time_count =
      PetscMin(problem->time_count,
               solver->settings.output_time_count > 0 ? solver->settings.output_time_count : default_count);
  PetscCall(MfpAllocate(pool, writer.time_count, &writer.time_indices));
  for (int64_t n = 1; n < writer.time_count; n++)
    writer.time_indices[n] = n * problem->step_count / (writer.time_count - 1);
  PetscCall(MfpAllocate(pool, writer.time_count * system->point_count, &writer.buffer));
  PetscCall(WriteCoordinates(&writer));
  PetscCall(WriteMeshArray(&writer, "grid/value", system->values, problem->time_count, false));
  PetscCall(WriteMeshArray(&writer, "grid/density", system->masses, problem->time_count, true));
  for (int k = 0; k < problem->control_count; k++) {
    PetscCall(MfpFormatString(pool, &path, "grid/controls/%s", problem->model->controls.names[k]));
    PetscCall(WriteMeshArray(&writer, path, system->controls + k * problem->step_count * system->point_count,
                             problem->step_count, false));
  }
  PetscCall(WriteProbabilities(&writer));
  if (problem->model->observable_count > 0)
    PetscCall(WriteTimes(&writer, "grid/observables/time", problem->time_count, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSolverReport(MfpGridSolver solver, MfpRun run, MfpFile results)
{
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpRunReportReal(run, nullptr, "grid_cost", solver->estimate.quantities[0]));
  PetscCall(MfpRunReportReal(run, nullptr, "grid_error", solver->estimate.cost_error));
  PetscCall(MfpRunReportReal(run, nullptr, "grid_seconds", solver->seconds));
  PetscCall(MfpPoolCreate(solver->pool, &scratch));
  PetscCall(WriteSolution(scratch, solver, results));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(ReportSeries(solver, run, results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

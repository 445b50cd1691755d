#include "tasks/control/grid/mesh.h"

MfpExpr MfpGridBuildCoordinate(const MfpGridMesh *mesh, int axis_index, MfpExpr state)
{
  MfpGraph *graph = mesh->problem->graph;
  const MfpGridAxisMesh *axis = &mesh->axes[axis_index];
  const double scale = 1 / MfpGridGetSpacing(axis), origin = MfpGridTransformState(axis, axis->limits[0]);
  const MfpExpr variable = axis->is_logarithmic ? MfpUnary(graph, MFP_LOG, state) : state;
  const MfpExpr coordinate = MfpAdd(graph, MfpMultiply(graph, MfpConstant(graph, scale), variable),
                                    MfpConstant(graph, -origin * scale - MfpGridGetInset(axis)));

  if (!mesh->problem->axes[axis_index].is_periodic) return coordinate;
  const MfpExpr period_count =
      MfpUnary(graph, MFP_FLOOR, MfpMultiply(graph, MfpConstant(graph, 1.0 / axis->node_count), coordinate));
  return MfpSubtract(graph, coordinate,
                     MfpMultiply(graph, MfpConstant(graph, axis->node_count), period_count));
}

void MfpGridComputeCoordinates(const MfpGridMesh *mesh, int axis_index, int count, const double *states,
                               double *coordinates)
{
  const MfpGridAxisMesh *axis = &mesh->axes[axis_index];
  const bool is_periodic = mesh->problem->axes[axis_index].is_periodic;
  const double scale = 1 / MfpGridGetSpacing(axis), origin = MfpGridTransformState(axis, axis->limits[0]),
               inset = MfpGridGetInset(axis);
  const double max_coordinate = is_periodic ? axis->node_count : axis->node_count - 1 + inset;

  for (int i = 0; i < count; i++) {
    double coordinate = (MfpGridTransformState(axis, states[i]) - origin) * scale - inset;
    if (is_periodic) coordinate -= axis->node_count * floor(coordinate / axis->node_count);
    coordinates[i] = coordinate > -inset ? PetscMin(coordinate, max_coordinate) : -inset;
  }
}

void MfpGridFillStates(const MfpGridMesh *mesh, int64_t stride, double *states)
{
  const MfpGridProblem *problem = mesh->problem;
  const int64_t node_count = MfpGridCountNodes(mesh), plane_size = MfpGridCountPlaneNodes(mesh);

  for (int k = 0; k < problem->dimension; k++) {
    const int64_t run_length = k == 0 ? mesh->axes[1].node_count : 1,
                  period = run_length * mesh->axes[k].node_count;
    double *values = states + problem->axes[k].state * stride;
    for (int64_t first = 0, i = 0; first < period; first += run_length, i++)
      values[first] = MfpGridGetState(&mesh->axes[k], (double)i);
    for (int64_t node = 0; node < node_count; node++)
      values[node] = values[node % period - node % run_length];
  }
  for (const MfpGridDiscreteState *state = problem->discrete_states;
       state < problem->discrete_states + problem->discrete_count; state++)
    for (int64_t node = 0; node < node_count; node++) {
      const int64_t level = node / plane_size / state->stride % state->level_count;
      states[state->state * stride + node] = (double)level;
    }
}

/// Splits each corner in two along an axis.
static void LocateAlongAxis(const MfpGridMesh *mesh, int axis_index, int count, const double *states,
                            MfpGridCorners *corners)
{
  const MfpGridAxisMesh *axis = &mesh->axes[axis_index];
  const bool is_periodic = mesh->problem->axes[axis_index].is_periodic;
  const int node_count = axis->node_count, stride = axis_index == 0 ? mesh->axes[1].node_count : 1;
  double coordinates[MFP_GRID_BLOCK_SIZE];

  MfpGridComputeCoordinates(mesh, axis_index, count, states, coordinates);
  for (int i = 0; i < count; i++) {
    const double coordinate = coordinates[i];
    const int left = PetscMin((int)coordinate, node_count - (is_periodic ? 1 : 2));
    const int right = left + 1 < node_count ? left + 1 : 0;
    for (int corner = 0, right_corner = corners->corner_count; corner < corners->corner_count;
         corner++, right_corner++) {
      corners->nodes[right_corner][i] = corners->nodes[corner][i] + right * stride;
      corners->nodes[corner][i] += left * stride;
      corners->weights[right_corner][i] = corners->weights[corner][i] * (coordinate - left);
      corners->weights[corner][i] -= corners->weights[right_corner][i];
    }
  }
  corners->corner_count *= 2;
}

void MfpGridLocatePoints(const MfpGridMesh *mesh, int count, const double *states, int64_t stride,
                         MfpGridCorners *corners)
{
  const MfpGridProblem *problem = mesh->problem;
  const int plane_size = (int)MfpGridCountPlaneNodes(mesh);

  corners->corner_count = 1;
  for (int i = 0; i < count; i++) {
    corners->nodes[0][i] = 0;
    corners->weights[0][i] = 1;
  }
  for (const MfpGridDiscreteState *state = problem->discrete_states;
       state < problem->discrete_states + problem->discrete_count; state++)
    for (int i = 0; i < count && state->state != problem->exit_flag_state; i++) {
      const double level = states[state->state * stride + i];
      corners->nodes[0][i] +=
          (level > 0 ? (int)PetscMin(level, state->level_count - 1) : 0) * state->stride * plane_size;
    }
  for (int k = 0; k < problem->dimension; k++)
    LocateAlongAxis(mesh, k, count, states + problem->axes[k].state * stride, corners);
}

PetscErrorCode MfpGridTableCreate(MfpPool pool, const MfpGridMesh *mesh, bool has_nodes, int64_t time_count,
                                  const double *local_values, int64_t time_stride, MfpGridTable *table)
{
  const int64_t width = has_nodes ? MfpGridCountNodes(mesh) : 1;
  double *values;

  PetscFunctionBegin;
  *table = (MfpGridTable){
      .mesh = mesh, .has_nodes = has_nodes, .values = local_values, .time_stride = time_stride};
  if (mesh->labels->rank_count == 1) PetscFunctionReturn(PETSC_SUCCESS);
  table->time_stride = mesh->labels->count * width;
  PetscCall(MfpAllocate(pool, time_count * table->time_stride, &values));
  for (int64_t n = 0; n < time_count; n++)
    PetscCall(MfpGridLabelsGather(mesh->labels, width, local_values + n * time_stride,
                                  values + n * table->time_stride));
  table->values = values;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The Lagrange weights of up to MFP_GRID_BLOCK_SIZE labels on the Gauss points of their cells.
typedef struct {
  int first[MFP_GRID_BLOCK_SIZE];
  double weights[MFP_MAX_GAUSS_NODE_COUNT][MFP_GRID_BLOCK_SIZE];
  bool is_used[MFP_MAX_GAUSS_NODE_COUNT]; ///< Some label has a weight that is not negligible.
} LabelStencils;

static void LocateLabels(const MfpGridLabels *labels, int count, const double *u, LabelStencils *stencils)
{
  const MfpMesh *cells = &labels->cells;
  const MfpGaussRule *rule = &labels->rule;
  double coordinates[MFP_GRID_BLOCK_SIZE];

  for (int i = 0, cell = 0; i < count; i++) {
    if (u[i] < cells->edge[cell] || u[i] >= cells->edge[cell + 1]) cell = MfpMeshFindCell(cells, u[i]);
    stencils->first[i] = cell * rule->node_count;
    coordinates[i] = MfpCellGetCoordinate(cells, cell, u[i]);
  }
  for (int q = 0; q < rule->node_count; q++) {
    for (int i = 0; i < count; i++) stencils->weights[q][i] = 1;
    for (int other = 0; other < rule->node_count; other++) {
      if (other == q) continue;
      const double scale = 1 / (rule->node[q] - rule->node[other]);
      for (int i = 0; i < count; i++) stencils->weights[q][i] *= (coordinates[i] - rule->node[other]) * scale;
    }
    stencils->is_used[q] = false;
    for (int i = 0; i < count; i++) stencils->is_used[q] |= fabs(stencils->weights[q][i]) > 1e-12;
  }
}

/// Returns the correction that replaces the interpolation of values [nodes] at point i by its nearest corner,
/// or 0 if the corners differ by at most `max_jump`.
static double CorrectForJump(const MfpGridCorners *corners, int i, const double *values, double max_jump)
{
  double min_value = INFINITY, max_value = -INFINITY, interpolated = 0;
  int nearest = 0;

  for (int corner = 0; corner < corners->corner_count; corner++) {
    min_value = PetscMin(min_value, values[corners->nodes[corner][i]]);
    max_value = PetscMax(max_value, values[corners->nodes[corner][i]]);
  }
  if (!(max_value - min_value > max_jump)) return 0;
  for (int corner = 0; corner < corners->corner_count; corner++) {
    interpolated += corners->weights[corner][i] * values[corners->nodes[corner][i]];
    if (corners->weights[corner][i] > corners->weights[nearest][i]) nearest = corner;
  }
  return values[corners->nodes[nearest][i]] - interpolated;
}

void MfpGridTableInterpolate(const MfpGridTable *table, MfpRange times, int64_t count, const double *labels,
                             const double *states, int64_t state_stride, double *results,
                             int64_t result_stride)
{
  const int64_t width = table->has_nodes ? MfpGridCountNodes(table->mesh) : 1;
  MfpGridCorners corners = {.corner_count = 1};
  LabelStencils stencils;

  for (int i = 0; i < MFP_GRID_BLOCK_SIZE; i++) corners.weights[0][i] = 1;
  for (int64_t first = 0; first < count; first += MFP_GRID_BLOCK_SIZE) {
    const int block_count = (int)PetscMin(MFP_GRID_BLOCK_SIZE, count - first);
    LocateLabels(table->mesh->labels, block_count, labels + first, &stencils);
    if (table->has_nodes)
      MfpGridLocatePoints(table->mesh, block_count, states + first, state_stride, &corners);
    for (int64_t n = 0; n < times.count; n++) {
      const double *values = table->values + (times.first + n) * table->time_stride;
      double *out = results + n * result_stride + first;
      memset(out, 0, block_count * sizeof *out);
      for (int q = 0; q < table->mesh->labels->rule.node_count; q++) {
        for (int corner = 0; corner < corners.corner_count && stencils.is_used[q]; corner++)
          for (int i = 0; i < block_count; i++)
            out[i] += stencils.weights[q][i] * corners.weights[corner][i] *
                      values[(stencils.first[i] + q) * width + corners.nodes[corner][i]];
        for (int i = 0; i < block_count && stencils.is_used[q] && table->max_jump > 0; i++)
          out[i] += stencils.weights[q][i] *
                    CorrectForJump(&corners, i, values + (stencils.first[i] + q) * width, table->max_jump);
      }
    }
  }
}

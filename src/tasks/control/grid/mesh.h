/// The mesh of the states, and piecewise linear interpolation on it.
///
/// Nodes are equally spaced in the state or in its logarithm, usually at the centres of cells. The nodes of
/// one label are ordered by mode, first axis and second axis. A point is a label with a node.
#pragma once

#include "tasks/control/grid/labels.h"

typedef struct {
  int node_count;
  double limits[2]; ///< The outer cell edges, as values of the state.
  bool is_logarithmic;
  bool has_end_nodes; ///< The first and the last node are at the limits, where states without noise may rest.
  double noise_scale; ///< The largest standard deviation of a step's noise, in the mesh's variable.
} MfpGridAxisMesh;

typedef struct {
  const MfpGridProblem *problem;
  MfpGridLabels *labels;
  MfpGridAxisMesh axes[MFP_GRID_MAX_DIMENSION]; ///< An axis that the problem lacks has one node.
} MfpGridMesh;

/// Returns the mesh's variable at a value of the state.
static inline double MfpGridTransformState(const MfpGridAxisMesh *axis, double state)
{
  return axis->is_logarithmic ? log(state) : state;
}

/// Returns the distance between a limit and the nearest node, in cells.
static inline double MfpGridGetInset(const MfpGridAxisMesh *axis)
{
  return axis->has_end_nodes ? 0 : 0.5;
}

static inline double MfpGridGetSpacing(const MfpGridAxisMesh *axis)
{
  return (MfpGridTransformState(axis, axis->limits[1]) - MfpGridTransformState(axis, axis->limits[0])) /
         (axis->node_count - axis->has_end_nodes);
}

/// Returns the state at a mesh coordinate. Node i has coordinate i.
static inline double MfpGridGetState(const MfpGridAxisMesh *axis, double coordinate)
{
  const double variable = MfpGridTransformState(axis, axis->limits[0]) +
                          (coordinate + MfpGridGetInset(axis)) * MfpGridGetSpacing(axis);
  return axis->is_logarithmic ? exp(variable) : variable;
}

static inline int64_t MfpGridCountPlaneNodes(const MfpGridMesh *mesh)
{
  return (int64_t)mesh->axes[0].node_count * mesh->axes[1].node_count;
}

static inline int64_t MfpGridCountNodes(const MfpGridMesh *mesh)
{
  return mesh->problem->mode_count * MfpGridCountPlaneNodes(mesh);
}

/// Returns the formula of the mesh coordinate of `state` along an axis.
MfpExpr MfpGridBuildCoordinate(const MfpGridMesh *mesh, int axis_index, MfpExpr state);

/// Sets coordinates [count] to the mesh coordinates of states [count] along an axis, wrapped or clamped to
/// its limits.
void MfpGridComputeCoordinates(const MfpGridMesh *mesh, int axis_index, int count, const double *states,
                               double *coordinates);

/// Sets states [state_count][stride] to those of the nodes of one label.
void MfpGridFillStates(const MfpGridMesh *mesh, int64_t stride, double *states);

enum { MFP_GRID_MAX_CORNER_COUNT = 1 << MFP_GRID_MAX_DIMENSION };

/// The interpolation stencils of up to MFP_GRID_BLOCK_SIZE points within their label.
typedef struct {
  int corner_count;
  int nodes[MFP_GRID_MAX_CORNER_COUNT][MFP_GRID_BLOCK_SIZE];
  double weights[MFP_GRID_MAX_CORNER_COUNT][MFP_GRID_BLOCK_SIZE];
} MfpGridCorners;

/// Locates `count` points with states [model's states][stride]. A state outside the mesh is moved to its
/// edge.
void MfpGridLocatePoints(const MfpGridMesh *mesh, int count, const double *states, int64_t stride,
                         MfpGridCorners *corners);

/// A function of the time index, the label and optionally the node, replicated on every rank.
typedef struct {
  const MfpGridMesh *mesh;
  bool has_nodes;
  const double *values; ///< [times][labels][nodes, or 1]
  int64_t time_stride;
  /// If positive, a cell whose corners differ by more than this holds a discontinuity, and a point in it
  /// takes the value of its nearest corner.
  double max_jump;
} MfpGridTable;

/// Collective. Creates the table of local_values [time_count][time_stride], whose rows hold the local labels.
/// On one rank the table aliases them.
PetscErrorCode MfpGridTableCreate(MfpPool pool, const MfpGridMesh *mesh, bool has_nodes, int64_t time_count,
                                  const double *local_values, int64_t time_stride, MfpGridTable *table);

/// Interpolates the table at `count` points with labels [count] and states [model's states][state_stride],
/// for each time index in `times`, into results [times.count][result_stride].
void MfpGridTableInterpolate(const MfpGridTable *table, MfpRange times, int64_t count, const double *labels,
                             const double *states, int64_t state_stride, double *results,
                             int64_t result_stride);

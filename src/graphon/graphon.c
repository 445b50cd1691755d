/// Classifies a graphon function by scanning it along lines of constant u and v. A breakpoint is a
/// discontinuity or a kink.
#include "graphon/graphon.h"

#include <float.h>
#include <math.h>

#include "base/log.h"
#include "graphon/expand.h"
#include "graphon/legendre.h"

enum { SCAN_LINE_COUNT = 24, CHECK_POINT_COUNT = 1 << 14, MAX_ATTEMPT_COUNT = 16, CHUNK_SIZE = 256 };

/// A breakpoint is axis-aligned if it shifts by less than `max_edge_shift` between lines `line_spacing`
/// apart.
static const double line_spacing = 1e-4, max_edge_shift = 1e-6;

static bool HasEdgeNear(const MfpMesh *mesh, double u, double distance)
{
  const int cell = MfpMeshFindCell(mesh, u);
  return u - mesh->edge[cell] <= distance || mesh->edge[cell + 1] - u <= distance;
}

/// Finds the breakpoints of a slice. Those that a neighboring slice shares are added to `axis_aligned_edges`;
/// any other changes the graphon's kind to diagonal or curved.
static PetscErrorCode ScanSlice(MfpGraphon *graphon, double fixed, bool transposed,
                                MfpMesh *axis_aligned_edges)
{
  const double middle = PetscClipInterval(fixed, 2 * line_spacing, 1 - 2 * line_spacing);
  const double lines[3] = {middle, middle - line_spacing, middle + line_spacing};
  MfpPool scratch;
  MfpMesh breakpoints[3];

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(axis_aligned_edges->pool, &scratch));
  for (int line = 0; line < 3 && (line == 0 || breakpoints[0].cell_count > axis_aligned_edges->cell_count);
       line++) {
    PetscCall(MfpMeshCopy(scratch, axis_aligned_edges, &breakpoints[line]));
    PetscCall(MfpSliceCut((MfpSlice){graphon, lines[line], transposed}, MFP_CUT_KINKS, &breakpoints[line]));
  }
  for (int k = 1; k < breakpoints[0].cell_count; k++) {
    const double edge = breakpoints[0].edge[k];
    if (HasEdgeNear(axis_aligned_edges, edge, 0)) continue;
    if (HasEdgeNear(&breakpoints[1], edge, max_edge_shift) ||
        HasEdgeNear(&breakpoints[2], edge, max_edge_shift))
      PetscCall(MfpMeshAddEdges(axis_aligned_edges, 1, &edge));
    else if (fabs(edge - middle) < 10 * line_spacing)
      graphon->kind = PetscMax(graphon->kind, MFP_GRAPHON_DIAGONAL);
    else graphon->kind = MFP_GRAPHON_CURVED;
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscCall(MfpGraphonCheckBlockCount(graphon, axis_aligned_edges->cell_count <= MFP_MAX_LABEL_BLOCK_COUNT));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Low-discrepancy points in the unit square, with distinct u and distinct v, and the values of G there.
typedef struct {
  double u[CHECK_POINT_COUNT], v[CHECK_POINT_COUNT], value[CHECK_POINT_COUNT];
} CheckPoints;

static PetscErrorCode SampleSquare(MfpGraphon *graphon, CheckPoints *points)
{
  const double golden = (sqrt(5) - 1) / 2;

  PetscFunctionBegin;
  for (int i = 0; i < CHECK_POINT_COUNT; i++) {
    points->u[i] = (i + M_SQRT1_2) / CHECK_POINT_COUNT;
    points->v[i] = fmod((i + 1) * golden, 1);
  }
  for (int first = 0; first < CHECK_POINT_COUNT; first += CHUNK_SIZE)
    graphon->function.evaluate(graphon->function.context, CHUNK_SIZE, points->u + first, points->v + first,
                               points->value + first);
  for (int i = 0; i < CHECK_POINT_COUNT; i++) {
    MfpCheck(isfinite(points->value[i]), graphon->comm, "graphon %s is not finite at u = %.6g, v = %.6g",
             graphon->name, points->u[i], points->v[i]);
    graphon->rms = hypot(graphon->rms, points->value[i] / sqrt(CHECK_POINT_COUNT));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets graphon->tolerance to the expansion's maximum error at `points`, and returns the index of that point.
static int MeasureError(MfpGraphon *graphon, const CheckPoints *points)
{
  int max_error_index = 0;

  graphon->tolerance = 0;
  for (int i = 0; i < CHECK_POINT_COUNT; i++) {
    const double error =
        fabs(MfpGraphonEvaluateExpansion(graphon, points->u[i], points->v[i]) - points->value[i]) /
        (PetscMax(graphon->rms, fabs(points->value[i])) + DBL_MIN);
    if (error <= graphon->tolerance) continue;
    graphon->tolerance = error;
    max_error_index = i;
  }
  return max_error_index;
}

/// Returns true if G is discontinuous across `edge` in any cell of `lines`.
static bool IsDiscontinuousAcross(const MfpGraphon *graphon, const MfpMesh *lines, double edge)
{
  const double sides[2] = {edge - 2 * MFP_MIN_CELL_WIDTH, edge + 2 * MFP_MIN_CELL_WIDTH};
  double values[2];

  for (int cell = 0; cell < lines->cell_count; cell++)
    for (int transposed = 0; transposed < 2; transposed++) {
      MfpSliceEvaluate((MfpSlice){graphon, MfpCellGetLabel(lines, cell, M_1_PI), transposed}, 2, sides,
                       values);
      if (fabs(values[1] - values[0]) > 1e-6 * PetscMax(graphon->rms, fabs(values[0]))) return true;
    }
  return false;
}

static PetscErrorCode FindDiscontinuities(MfpPool pool, const MfpMesh *axis_aligned_edges,
                                          MfpGraphon *graphon)
{
  MfpMesh lines;

  PetscFunctionBegin;
  PetscCall(MfpMeshCreate(pool, 1, &graphon->discontinuities));
  PetscCall(MfpMeshCreate(axis_aligned_edges->pool, 4 * SCAN_LINE_COUNT, &lines));
  PetscCall(MfpMeshMerge(&lines, axis_aligned_edges));
  for (int k = 1; k < axis_aligned_edges->cell_count; k++)
    if (IsDiscontinuousAcross(graphon, &lines, axis_aligned_edges->edge[k]))
      PetscCall(MfpMeshAddEdges(&graphon->discontinuities, 1, &axis_aligned_edges->edge[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Fits polynomials between the axis-aligned breakpoints. If the fit fails, the scan is repeated through the
/// point of maximum error. If that finds no new axis-aligned breakpoint, the graphon is of the curved kind.
static PetscErrorCode ExpandGraphon(MfpPool pool, const CheckPoints *points, MfpMesh *axis_aligned_edges,
                                    MfpGraphon *graphon)
{
  PetscFunctionBegin;
  for (int attempt = 0; attempt < MAX_ATTEMPT_COUNT && graphon->kind != MFP_GRAPHON_CURVED; attempt++) {
    const int previous_feature_count = axis_aligned_edges->cell_count + (int)graphon->kind;
    bool fitted;
    PetscCall(MfpMeshCopy(pool, axis_aligned_edges, &graphon->mesh));
    PetscCall(MfpExpandPiecewise(pool, graphon, &fitted));
    const int max_error_index = MeasureError(graphon, points);
    if (fitted && graphon->tolerance <= 100 * MFP_MESH_TOLERANCE) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(ScanSlice(graphon, points->u[max_error_index], false, axis_aligned_edges));
    PetscCall(ScanSlice(graphon, points->v[max_error_index], true, axis_aligned_edges));
    if (axis_aligned_edges->cell_count + (int)graphon->kind == previous_feature_count) break;
  }
  graphon->kind = MFP_GRAPHON_CURVED;
  graphon->below = nullptr;
  PetscCall(MfpMeshCopy(pool, axis_aligned_edges, &graphon->mesh));
  PetscCall(MfpExpandCurved(pool, graphon));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGraphonCreate(MfpPool pool, MPI_Comm comm, const char *name, MfpGraphonFunction function,
                                MfpGraphon **graphon)
{
  MfpPool scratch;
  CheckPoints *points;
  MfpMesh axis_aligned_edges;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, graphon));
  **graphon = (MfpGraphon){.comm = comm, .name = name, .kind = MFP_GRAPHON_SMOOTH, .function = function};
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpAllocate(scratch, 1, &points));
  PetscCall(SampleSquare(*graphon, points));
  PetscCall(MfpMeshCreate(scratch, 1, &axis_aligned_edges));
  // The first and last lines are the sides of the square.
  for (int line = -1; line <= SCAN_LINE_COUNT; line++)
    for (int transposed = 0; transposed < 2; transposed++)
      PetscCall(ScanSlice(*graphon, (line + M_2_PI) / SCAN_LINE_COUNT, transposed, &axis_aligned_edges));
  PetscCall(ExpandGraphon(pool, points, &axis_aligned_edges, *graphon));
  PetscCall(FindDiscontinuities(pool, &axis_aligned_edges, *graphon));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int GetNodeIndex(const MfpNetwork *network, double u)
{
  return (int)PetscClipInterval(u * network->node_count, 0, network->node_count - 1);
}

double MfpNetworkGetWeight(const void *network, double u, double v)
{
  const MfpNetwork *matrix = network;
  const int row = GetNodeIndex(matrix, u), column = GetNodeIndex(matrix, v);
  int64_t low = matrix->row_start[row], high = matrix->row_start[row + 1];

  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (matrix->column[middle] == column) return matrix->weight[middle];
    if (matrix->column[middle] < column) low = middle + 1;
    else high = middle;
  }
  return 0;
}

static void EvaluateNetwork(void *network, int count, const double *u, const double *v, double *values)
{
  for (int i = 0; i < count; i++) values[i] = MfpNetworkGetWeight(network, u[i], v[i]);
}

PetscErrorCode MfpGraphonCreateFromNetwork(MfpPool pool, MPI_Comm comm, const char *name,
                                           const MfpNetwork *network, MfpGraphon **graphon)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, graphon));
  **graphon = (MfpGraphon){.comm = comm,
                           .name = name,
                           .kind = MFP_GRAPHON_NETWORK,
                           .function = {EvaluateNetwork, &(*graphon)->network},
                           .order = 1,
                           .network = *network};
  PetscCall(MfpMeshCreate(pool, network->node_count, &(*graphon)->mesh));
  (*graphon)->discontinuities = (*graphon)->mesh;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns sum_ab block[a][b] s^a r^b.
static double EvaluateBivariatePolynomial(int order, const double *block, int64_t stride, double s, double r)
{
  double value = 0;
  for (int a = order - 1; a >= 0; a--)
    value = value * s + MfpPolynomialEvaluate(order, block + a * stride, r);
  return value;
}

double MfpGraphonEvaluateExpansion(const MfpGraphon *graphon, double u, double v)
{
  if (graphon->kind == MFP_GRAPHON_NETWORK) return MfpNetworkGetWeight(&graphon->network, u, v);
  const MfpMesh *mesh = &graphon->mesh;
  const int order = graphon->order, row = MfpMeshFindCell(mesh, u), column = MfpMeshFindCell(mesh, v);
  const int64_t size = (int64_t)mesh->cell_count * order;
  const double s = MfpCellGetCoordinate(mesh, row, u), r = MfpCellGetCoordinate(mesh, column, v);
  const double value =
      EvaluateBivariatePolynomial(order, graphon->matrix + (row * size + column) * order, size, s, r);

  if (!graphon->below || row != column || v > u) return value;
  return value + (v < u ? 1 : 0.5) *
                     EvaluateBivariatePolynomial(order, graphon->below + row * order * order, order, s, r);
}

void MfpGraphonLogDescription(const MfpGraphon *graphon)
{
  static const char *const kinds[] = {"smooth", "with a corner on the diagonal", "with corners along curves"};
  const MfpNetwork *network = &graphon->network;

  if (graphon->kind == MFP_GRAPHON_NETWORK)
    MfpLog(graphon->comm,
           "graphon %s: a network of %d nodes and %" PRId64 " edges; %d empty rows have mean 0",
           graphon->name, network->node_count, network->row_start[network->node_count],
           network->empty_row_count);
  else
    MfpLog(graphon->comm, "graphon %s: %s, %d jump%s; %d x %d coefficients give %s to %.0e", graphon->name,
           kinds[graphon->kind], graphon->discontinuities.cell_count - 1,
           graphon->discontinuities.cell_count == 2 ? "" : "s", graphon->mesh.cell_count, graphon->order,
           graphon->kind == MFP_GRAPHON_CURVED ? "means of smooth functions" : "its values",
           PetscMax(graphon->tolerance, 1e-15));
}

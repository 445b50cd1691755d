#include "graphon/mesh.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "graphon/legendre.h"

PetscErrorCode MfpMeshCreate(MfpPool pool, int cell_count, MfpMesh *mesh)
{
  PetscFunctionBegin;
  *mesh = (MfpMesh){.pool = pool, .cell_count = cell_count};
  PetscCall(MfpGrowArray(pool, (int64_t)cell_count + 1, &mesh->edge));
  for (int k = 0; k <= cell_count; k++) mesh->edge[k] = (double)k / cell_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeshCopy(MfpPool pool, const MfpMesh *mesh, MfpMesh *copy)
{
  PetscFunctionBegin;
  PetscCall(MfpMeshCreate(pool, mesh->cell_count, copy));
  PetscCall(PetscArraycpy(copy->edge, mesh->edge, mesh->cell_count + 1));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeshAddEdges(MfpMesh *mesh, int count, const double *edges)
{
  int edge_count = 0, next = 0;

  PetscFunctionBegin;
  // The old edges move to the end of the array, and the merged edges fill it from the front.
  PetscCall(MfpGrowArray(mesh->pool, (int64_t)mesh->cell_count + 1 + count, &mesh->edge));
  const double *old = memmove(mesh->edge + count, mesh->edge, (size_t)(mesh->cell_count + 1) * sizeof *old);
  for (int k = 0; k <= mesh->cell_count; k++) {
    const double edge = old[k];
    for (; next < count && edges[next] < edge - MFP_MIN_CELL_WIDTH; next++)
      if (edge_count > 0 && edges[next] > mesh->edge[edge_count - 1] + MFP_MIN_CELL_WIDTH)
        mesh->edge[edge_count++] = edges[next];
    mesh->edge[edge_count++] = edge;
  }
  mesh->cell_count = edge_count - 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

int MfpMeshFindCell(const MfpMesh *mesh, double u)
{
  int low = 0, high = mesh->cell_count;

  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    if (u < mesh->edge[middle]) high = middle;
    else low = middle;
  }
  return low;
}

/// An interval is sampled at its Gauss points, and just inside both ends to detect a discontinuity there.
enum {
  SAMPLE_COUNT = MFP_MAX_GAUSS_NODE_COUNT + 2,
  MIN_TEST_POINT_COUNT = 64,
  UNRESOLVED = MFP_MAX_GAUSS_NODE_COUNT + 1
};
static const double inset = 1.5 * MFP_MIN_CELL_WIDTH, min_width = 10 * MFP_MIN_CELL_WIDTH;

/// Fits polynomials to the functions, one interval at a time.
typedef struct {
  const MfpLabelFunction *function;
  double tolerance;
  MfpGaussRule rule;
  int test_point_count;
  double *test_points, *test_values; ///< [test_point_count], [function_count][test_point_count]
  double *scales;                    ///< [function_count]
  double *values;                    ///< [function_count][SAMPLE_COUNT]
  double *coefficients;              ///< [function_count][MFP_MAX_GAUSS_NODE_COUNT] of the latest fit.
  double *error_bounds;              ///< [function_count] the permitted errors of the latest fit.
} IntervalFitter;

/// Evaluates the functions and replaces non-finite values by zero. The functions' users report such values.
static PetscErrorCode SampleFunction(const MfpLabelFunction *function, int count, const double *u,
                                     double *values)
{
  PetscFunctionBegin;
  PetscCall(function->evaluate(function->context, count, u, values));
  for (int64_t i = 0; i < (int64_t)function->function_count * count; i++)
    if (!isfinite(values[i])) values[i] = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateFitter(MfpPool pool, const MfpLabelFunction *function, IntervalFitter *fitter)
{
  const int64_t function_count = function->function_count;
  const int test_point_count = PetscMax(function->test_point_count, MIN_TEST_POINT_COUNT);

  PetscFunctionBegin;
  fitter->function = function;
  fitter->tolerance = function->tolerance > 0 ? function->tolerance : MFP_MESH_TOLERANCE;
  fitter->test_point_count = test_point_count;
  PetscCall(MfpGaussRuleCreate(MFP_MAX_GAUSS_NODE_COUNT, &fitter->rule));
  PetscCall(MfpAllocate(pool, test_point_count, &fitter->test_points));
  PetscCall(MfpAllocate(pool, function_count * test_point_count, &fitter->test_values));
  PetscCall(MfpAllocate(pool, function_count, &fitter->scales));
  PetscCall(MfpAllocate(pool, function_count * SAMPLE_COUNT, &fitter->values));
  PetscCall(MfpAllocate(pool, function_count * MFP_MAX_GAUSS_NODE_COUNT, &fitter->coefficients));
  PetscCall(MfpAllocate(pool, function_count, &fitter->error_bounds));
  // An irrational offset avoids round labels.
  for (int i = 0; i < test_point_count; i++) fitter->test_points[i] = (i + M_SQRT1_2) / test_point_count;
  PetscCall(SampleFunction(function, test_point_count, fitter->test_points, fitter->test_values));
  for (int64_t f = 0; f < function_count; f++) {
    fitter->scales[f] = function->min_scale;
    for (int i = 0; i < test_point_count; i++)
      fitter->scales[f] = PetscMax(fitter->scales[f], fabs(fitter->test_values[f * test_point_count + i]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns true if the latest fit on [a, b] differs too much at label u from `values`, which has stride
/// `stride`.
static bool ExceedsErrorBound(const IntervalFitter *fitter, double a, double b, double u,
                              const double *values, int stride)
{
  double legendre[MFP_MAX_GAUSS_NODE_COUNT];

  MfpLegendreEvaluate(MFP_MAX_GAUSS_NODE_COUNT, 2 * (u - a) / (b - a) - 1, legendre);
  for (int64_t f = 0; f < fitter->function->function_count; f++) {
    double error = -values[f * stride];
    for (int k = 0; k < MFP_MAX_GAUSS_NODE_COUNT; k++)
      error += fitter->coefficients[f * MFP_MAX_GAUSS_NODE_COUNT + k] * legendre[k];
    if (fabs(error) > 4 * fitter->error_bounds[f]) return true;
  }
  return false;
}

/// Computes the order that the functions require on [a, b]. The error is measured by its contribution to the
/// L2 norm on [0, 1], with an allowance for the rounding of the labels.
static PetscErrorCode FitInterval(IntervalFitter *fitter, double a, double b, int *order)
{
  const double margin = PetscMin(inset, (b - a) / 4);
  double u[SAMPLE_COUNT] = {[SAMPLE_COUNT - 2] = a + margin, [SAMPLE_COUNT - 1] = b - margin};

  PetscFunctionBegin;
  for (int q = 0; q < MFP_MAX_GAUSS_NODE_COUNT; q++) u[q] = a + (fitter->rule.node[q] + 1) / 2 * (b - a);
  PetscCall(SampleFunction(fitter->function, SAMPLE_COUNT, u, fitter->values));
  *order = 1;
  for (int64_t f = 0; f < fitter->function->function_count; f++) {
    double *coefficients = fitter->coefficients + f * MFP_MAX_GAUSS_NODE_COUNT, tail = 0;
    MfpLegendreComputeCoefficients(&fitter->rule, fitter->values + f * SAMPLE_COUNT, 1, coefficients);
    fitter->error_bounds[f] =
        fitter->tolerance * PetscMax(fitter->scales[f], fabs(coefficients[0])) / sqrt(b - a) +
        1e-14 * fabs(coefficients[1]) / (b - a);
    int required_order = MFP_MAX_GAUSS_NODE_COUNT;
    while (required_order > *order &&
           (tail += fabs(coefficients[required_order - 1])) <= fitter->error_bounds[f])
      required_order--;
    *order = required_order;
  }
  for (int end = SAMPLE_COUNT - 2; end < SAMPLE_COUNT && *order <= MFP_MAX_ORDER; end++)
    if (ExceedsErrorBound(fitter, a, b, u[end], fitter->values + end, SAMPLE_COUNT)) *order = UNRESOLVED;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the first test point inside [a, b] at which the latest fit fails, or b.
static double FindFirstFailedTestPoint(const IntervalFitter *fitter, double a, double b)
{
  for (int i = (int)(a * fitter->test_point_count);
       i < fitter->test_point_count && fitter->test_points[i] < b - min_width; i++)
    if (fitter->test_points[i] > a + min_width &&
        ExceedsErrorBound(fitter, a, b, fitter->test_points[i], fitter->test_values + i,
                          fitter->test_point_count))
      return fitter->test_points[i];
  return b;
}

/// Lowers *end to the largest label such that the functions are resolved on [a, *end].
static PetscErrorCode FindResolvedEnd(IntervalFitter *fitter, double a, double *end)
{
  int order;

  PetscFunctionBegin;
  while (*end - a > 2 * min_width) {
    PetscCall(FitInterval(fitter, a, *end, &order));
    if (order > MFP_MAX_ORDER) {
      double resolved_end = a + min_width;
      while (*end - resolved_end > inset / 2) {
        const double middle = (resolved_end + *end) / 2;
        PetscCall(FitInterval(fitter, a, middle, &order));
        *(order > MFP_MAX_ORDER ? end : &resolved_end) = middle;
      }
      PetscCall(FitInterval(fitter, a, *end = resolved_end, &order));
    }
    const double failed_point = FindFirstFailedTestPoint(fitter, a, *end);
    if (failed_point == *end) break;
    *end = failed_point;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Bisects towards the largest change near *edge, down to adjacent doubles. If the change persists, moves
/// *edge there and sets `found`.
static PetscErrorCode FindDiscontinuity(IntervalFitter *fitter, double *edge, bool *found)
{
  double u[3] = {*edge - 2 * inset, 0, *edge + inset};

  PetscFunctionBegin;
  *found = true;
  while (*found && (u[1] = (u[0] + u[2]) / 2) > u[0] && u[1] < u[2]) {
    double change[2] = {0, 0};
    PetscCall(SampleFunction(fitter->function, 3, u, fitter->values));
    for (int64_t f = 0; f < fitter->function->function_count; f++) {
      const double *values = fitter->values + 3 * f;
      const double size = PetscMax(fitter->scales[f], fabs(values[1])) + DBL_MIN;
      for (int half = 0; half < 2; half++)
        change[half] = PetscMax(change[half], fabs(values[half + 1] - values[half]) / size);
    }
    u[change[0] > change[1] ? 2 : 0] = u[1];
    *found = PetscMax(change[0], change[1]) > 100 * fitter->tolerance;
  }
  if (*found) *edge = u[2];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets `cause` to the feature that ends the resolved interval [a, *edge] of a cell that ends at b.
static PetscErrorCode ClassifyBreakpoint(IntervalFitter *fitter, double a, double b, double *edge,
                                         MfpCut *cause)
{
  const double half_width = 0.01 * (*edge - a);
  bool is_discontinuity;
  int order;

  PetscFunctionBegin;
  PetscCall(FindDiscontinuity(fitter, edge, &is_discontinuity));
  PetscCall(FitInterval(fitter, *edge - half_width, PetscMin(*edge + half_width, b), &order));
  *cause = is_discontinuity ? MFP_CUT_DISCONTINUITIES : order > MFP_MAX_ORDER ? MFP_CUT_KINKS : MFP_CUT_ALL;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeshCut(MfpMesh *mesh, const MfpLabelFunction *function, MfpCut cut, int max_cut_count,
                          bool *complete)
{
  MfpPool scratch;
  IntervalFitter fitter;
  double *edges = nullptr;
  int edge_count = 0, cut_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(mesh->pool, &scratch));
  PetscCall(CreateFitter(scratch, function, &fitter));
  for (int cell = 0; cell < mesh->cell_count && cut_count <= max_cut_count; cell++) {
    const double b = mesh->edge[cell + 1];
    for (double a = mesh->edge[cell], end = b;; a = end, end = b) {
      MfpCut cause = MFP_CUT_ALL;
      PetscCall(FindResolvedEnd(&fitter, a, &end));
      if (end > b - min_width || ++cut_count > max_cut_count) break;
      PetscCall(ClassifyBreakpoint(&fitter, a, b, &end, &cause));
      if (cause > cut) continue;
      PetscCall(MfpGrowArray(scratch, edge_count + 1, &edges));
      edges[edge_count++] = end;
    }
  }
  PetscCall(MfpMeshAddEdges(mesh, edge_count, edges));
  if (complete) *complete = cut_count <= max_cut_count;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMeshComputeOrder(const MfpMesh *mesh, const MfpLabelFunction *function, int *order)
{
  MfpPool scratch;
  IntervalFitter fitter;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(mesh->pool, &scratch));
  PetscCall(CreateFitter(scratch, function, &fitter));
  *order = 1;
  for (int cell = 0; cell < mesh->cell_count && *order < MFP_MAX_ORDER; cell++) {
    int required_order;
    PetscCall(FitInterval(&fitter, mesh->edge[cell], mesh->edge[cell + 1], &required_order));
    *order = PetscClipInterval(required_order, *order, MFP_MAX_ORDER);
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

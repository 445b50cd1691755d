/// Interpolates G on each pair of cells. If G has a discontinuity or kink on the diagonal, the two triangles
/// of each diagonal pair are fitted separately by least squares.
#include <math.h>

#include "graphon/expand.h"
#include "graphon/legendre.h"

#include <petscblaslapack.h>

/// G is sampled on a grid of at most MAX_SAMPLE_COUNT^2 points, on a mesh of at most MAX_CELL_COUNT cells.
enum {
  MAX_SAMPLE_COUNT = 2 * MFP_MAX_LABEL_BLOCK_COUNT,
  MAX_CELL_COUNT = MAX_SAMPLE_COUNT / MFP_MAX_GAUSS_NODE_COUNT
};

/// A narrower cell, such as the last one at a singularity, is accepted without an error test.
static const double negligible_width = 1e-9;

typedef struct {
  MfpPool pool;
  const MfpGraphon *graphon;
  MfpGaussRule rule;
  int order, max_order;
  int64_t sample_count;  ///< The cell count times the node count.
  double *legendre;      ///< [sample_count][sample_count] coefficients on each pair of cells.
  double *triangles;     ///< [cells][above, below][order][order] monomial coefficients.
  bool *needs_bisection; ///< [cells]
} PiecewiseFit;

/// Converts grid values to Legendre coefficients along rows (stride 1) or columns (stride `sample_count`).
static void TransformToLegendre(PiecewiseFit *fit, int64_t stride)
{
  const int node_count = fit->rule.node_count;
  double coefficients[MFP_MAX_GAUSS_NODE_COUNT];

  for (int64_t first = 0; first < fit->sample_count; first += node_count)
    for (int64_t line = 0; line < fit->sample_count; line++) {
      double *values = fit->legendre + first * stride + line * (fit->sample_count / stride);
      MfpLegendreComputeCoefficients(&fit->rule, values, stride, coefficients);
      for (int k = 0; k < node_count; k++) values[k * stride] = coefficients[k];
    }
}

static PetscErrorCode InterpolateGraphon(PiecewiseFit *fit)
{
  const MfpMesh *mesh = &fit->graphon->mesh;
  const int node_count = fit->rule.node_count;
  double *labels;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(fit->pool, fit->sample_count, &labels));
  PetscCall(MfpAllocate(fit->pool, fit->sample_count * fit->sample_count, &fit->legendre));
  for (int i = 0; i < fit->sample_count; i++)
    labels[i] = MfpCellGetLabel(mesh, i / node_count, fit->rule.node[i % node_count]);
  for (int i = 0; i < fit->sample_count; i++)
    MfpSliceEvaluate((MfpSlice){fit->graphon, labels[i]}, (int)fit->sample_count, labels,
                     fit->legendre + i * fit->sample_count);
  TransformToLegendre(fit, 1);
  TransformToLegendre(fit, fit->sample_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Raises fit->order to the order that `cell` requires in `block`, or marks the cell for bisection.
static void UpdateOrder(PiecewiseFit *fit, int cell, const double *block, int64_t degree_stride,
                        int64_t cross_stride)
{
  const double tolerance = MFP_MESH_TOLERANCE * PetscMax(fit->graphon->rms, fabs(block[0]));
  double tail = 0;
  int required_order = fit->rule.node_count;

  if (MfpCellGetWidth(&fit->graphon->mesh, cell) < negligible_width) return;
  for (; required_order > 1; required_order--) {
    for (int k = 0; k < fit->rule.node_count; k++)
      tail += fabs(block[(required_order - 1) * degree_stride + k * cross_stride]);
    if (!(tail <= tolerance)) break;
  }
  if (required_order > fit->max_order) fit->needs_bisection[cell] = true;
  fit->order = PetscClipInterval(required_order, fit->order, fit->max_order);
}

static void UpdateBlockOrders(PiecewiseFit *fit)
{
  const int cell_count = fit->graphon->mesh.cell_count;

  for (int row = 0; row < cell_count; row++)
    for (int column = 0; column < cell_count; column++) {
      if (row == column && fit->graphon->kind == MFP_GRAPHON_DIAGONAL) continue;
      const double *block = fit->legendre + (row * fit->sample_count + column) * fit->rule.node_count;
      UpdateOrder(fit, row, block, fit->sample_count, 1);
      UpdateOrder(fit, column, block, 1, fit->sample_count);
    }
}

/// The triangle r < s is sampled at POINT_COUNT points. The other triangle is its mirror image.
enum {
  POINT_COUNT = MFP_MAX_GAUSS_NODE_COUNT * MFP_MAX_GAUSS_NODE_COUNT,
  MAX_TERM_COUNT = MFP_MAX_ORDER * (MFP_MAX_ORDER + 1) / 2
};

/// Sets values [cells][above, below][POINT_COUNT] to G at the sample points.
static void SampleTriangles(const MfpGraphon *graphon, const double *s, const double *r, double *values)
{
  double u[POINT_COUNT], v[POINT_COUNT];

  for (int cell = 0; cell < graphon->mesh.cell_count; cell++, values += 2 * POINT_COUNT) {
    for (int p = 0; p < POINT_COUNT; p++) {
      u[p] = MfpCellGetLabel(&graphon->mesh, cell, s[p]);
      v[p] = MfpCellGetLabel(&graphon->mesh, cell, r[p]);
    }
    graphon->function.evaluate(graphon->function.context, POINT_COUNT, v, u, values);
    graphon->function.evaluate(graphon->function.context, POINT_COUNT, u, v, values + POINT_COUNT);
  }
}

/// Replaces each of `count` rows of `values` by the coefficients of s^a r^b, a + b < order, then the
/// residual.
static PetscErrorCode SolveLeastSquares(MfpPool pool, int order, const double *s, const double *r,
                                        PetscBLASInt count, double *values)
{
  PetscBLASInt point_count = POINT_COUNT, term_count = 0, work_size = 64 * (MAX_TERM_COUNT + count), info;
  double *monomials, *work;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, MAX_TERM_COUNT * POINT_COUNT, &monomials));
  PetscCall(MfpAllocate(pool, work_size, &work));
  for (int a = 0; a < order; a++)
    for (int b = 0; a + b < order; b++, term_count++)
      for (int p = 0; p < POINT_COUNT; p++)
        monomials[term_count * POINT_COUNT + p] = PetscPowRealInt(s[p], a) * PetscPowRealInt(r[p], b);
  LAPACKgels_("N", &point_count, &term_count, &count, monomials, &point_count, values, &point_count, work,
              &work_size, &info);
  PetscCheck(info == 0, PETSC_COMM_SELF, PETSC_ERR_LIB, "gels returned %d", (int)info);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Copies a triangle's solution into block [order][order], and returns whether it matches the samples.
static bool StoreTriangle(const PiecewiseFit *fit, const double *solution, bool mirrored, double *block)
{
  const int order = fit->order;
  double residual = 0;
  int term = 0;

  for (int a = 0; a < order; a++)
    for (int b = 0; a + b < order; b++) block[mirrored ? b * order + a : a * order + b] = solution[term++];
  for (; term < POINT_COUNT; term++) residual = hypot(residual, solution[term]);
  return residual / sqrt(POINT_COUNT) <=
         0.2 * MFP_MESH_TOLERANCE * PetscMax(fit->graphon->rms, fabs(solution[0]));
}

static PetscErrorCode FitTriangles(PiecewiseFit *fit)
{
  const MfpMesh *mesh = &fit->graphon->mesh;
  const int count = 2 * mesh->cell_count;
  MfpGaussRule rule;
  double s[POINT_COUNT], r[POINT_COUNT], *values;

  PetscFunctionBegin;
  PetscCall(MfpGaussRuleCreate(MFP_MAX_GAUSS_NODE_COUNT, &rule));
  for (int p = 0; p < POINT_COUNT; p++) {
    s[p] = rule.node[p / MFP_MAX_GAUSS_NODE_COUNT];
    r[p] = (s[p] + 1) * (rule.node[p % MFP_MAX_GAUSS_NODE_COUNT] + 1) / 2 - 1;
  }
  PetscCall(MfpAllocate(fit->pool, count * POINT_COUNT, &values));
  for (;; fit->order++) {
    const int block = fit->order * fit->order;
    const bool last = fit->order == fit->max_order;
    bool all_match = true;
    SampleTriangles(fit->graphon, s, r, values);
    PetscCall(SolveLeastSquares(fit->pool, fit->order, s, r, count, values));
    PetscCall(MfpAllocate(fit->pool, count * block, &fit->triangles));
    for (int k = 0; k < count; k++) {
      if (StoreTriangle(fit, values + k * POINT_COUNT, k % 2 == 0, fit->triangles + k * block) ||
          MfpCellGetWidth(mesh, k / 2) < negligible_width)
        continue;
      all_match = false;
      fit->needs_bisection[k / 2] |= last;
    }
    if (all_match || last) break;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FitMesh(PiecewiseFit *fit)
{
  const int cell_count = fit->graphon->mesh.cell_count,
            node_count = PetscMin(MFP_MAX_GAUSS_NODE_COUNT, MAX_SAMPLE_COUNT / cell_count);

  PetscFunctionBegin;
  PetscCall(MfpGaussRuleCreate(node_count, &fit->rule));
  fit->order = 1;
  fit->max_order = node_count * MFP_MAX_ORDER / MFP_MAX_GAUSS_NODE_COUNT;
  fit->sample_count = (int64_t)cell_count * node_count;
  PetscCall(MfpAllocate(fit->pool, cell_count, &fit->needs_bisection));
  PetscCall(InterpolateGraphon(fit));
  UpdateBlockOrders(fit);
  if (fit->graphon->kind == MFP_GRAPHON_DIAGONAL) PetscCall(FitTriangles(fit));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode StoreExpansion(MfpPool pool, const PiecewiseFit *fit, MfpGraphon *graphon)
{
  const int order = graphon->order = fit->order, node_count = fit->rule.node_count, block = order * order;
  const int64_t size = (int64_t)graphon->mesh.cell_count * order;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, size * size, &graphon->matrix));
  for (int64_t i = 0; i < size; i++)
    for (int64_t j = 0; j < size; j++)
      graphon->matrix[i * size + j] = fit->legendre[(i / order * node_count + i % order) * fit->sample_count +
                                                    j / order * node_count + j % order];
  MfpExpansionConvertToMonomials(graphon);
  if (!fit->triangles) PetscFunctionReturn(PETSC_SUCCESS);

  PetscCall(MfpAllocate(pool, size * order, &graphon->below));
  for (int cell = 0; cell < graphon->mesh.cell_count; cell++)
    for (int k = 0; k < block; k++) {
      const double *above = fit->triangles + 2 * cell * block;
      graphon->matrix[(cell * order + k / order) * size + cell * order + k % order] = above[k];
      graphon->below[cell * block + k] = above[block + k] - above[k];
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpExpansionConvertToMonomials(MfpGraphon *graphon)
{
  const int order = graphon->order;
  const int64_t size = (int64_t)graphon->mesh.cell_count * order;

  for (int64_t first = 0; first < size * size; first += order)
    MfpLegendreConvertToMonomials(order, 1, graphon->matrix + first);
  for (int64_t row = 0; row < size; row += order)
    for (int64_t column = 0; column < size; column++)
      MfpLegendreConvertToMonomials(order, size, graphon->matrix + row * size + column);
}

PetscErrorCode MfpExpandPiecewise(MfpPool pool, MfpGraphon *graphon, bool *fitted)
{
  PetscFunctionBegin;
  for (bool finished = false; !finished;) {
    PiecewiseFit fit = {.graphon = graphon};
    double *midpoints;
    int bisected_count = 0;
    PetscCall(MfpPoolCreate(pool, &fit.pool));
    PetscCall(FitMesh(&fit));
    PetscCall(MfpAllocate(fit.pool, graphon->mesh.cell_count, &midpoints));
    for (int cell = 0; cell < graphon->mesh.cell_count; cell++)
      if (fit.needs_bisection[cell]) midpoints[bisected_count++] = MfpCellGetLabel(&graphon->mesh, cell, 0);
    *fitted = bisected_count == 0;
    finished = *fitted || graphon->mesh.cell_count + bisected_count > MAX_CELL_COUNT;
    PetscCall(finished ? StoreExpansion(pool, &fit, graphon)
                       : MfpMeshAddEdges(&graphon->mesh, bisected_count, midpoints));
    PetscCall(MfpPoolDestroy(&fit.pool));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Polynomials cannot fit a discontinuity along a curve, but the orthogonal projection of G acts correctly on
/// every function that the mesh resolves. Its integrals are split wherever a slice crosses a discontinuity or
/// kink.
#include <math.h>

#include "graphon/expand.h"
#include "graphon/legendre.h"

enum { ORDER = 8, NODE_COUNT = 12, MIN_CELL_COUNT = 16, MAX_CELL_COUNT = 256, TEST_FUNCTION_COUNT = 4 };
static const double cell_tolerance = 1e-8;

/// Sets moments [mesh cells][order] to the integrals of the slice times each cell's Legendre polynomials.
static PetscErrorCode IntegrateSlice(MfpSlice slice, const MfpGaussRule *rule, const MfpMesh *mesh, int order,
                                     double *moments)
{
  MfpPool scratch;
  MfpMesh pieces;
  double labels[NODE_COUNT], values[NODE_COUNT], legendre[ORDER];

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(mesh->pool, &scratch));
  PetscCall(MfpMeshCopy(scratch, mesh, &pieces));
  PetscCall(MfpSliceCut(slice, MFP_CUT_ALL, &pieces));
  PetscCall(PetscArrayzero(moments, mesh->cell_count * order));
  for (int piece = 0; piece < pieces.cell_count; piece++) {
    const int cell = MfpMeshFindCell(mesh, MfpCellGetLabel(&pieces, piece, 0));
    for (int q = 0; q < NODE_COUNT; q++) labels[q] = MfpCellGetLabel(&pieces, piece, rule->node[q]);
    MfpSliceEvaluate(slice, NODE_COUNT, labels, values);
    for (int q = 0; q < NODE_COUNT; q++) {
      const double mass =
          isfinite(values[q]) ? values[q] * rule->weight[q] * MfpCellGetWidth(&pieces, piece) / 2 : 0;
      MfpLegendreEvaluate(order, MfpCellGetCoordinate(mesh, cell, labels[q]), legendre);
      for (int b = 0; b < order; b++) moments[cell * order + b] += mass * legendre[b];
    }
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds to `mesh` the labels at which a discontinuity or kink of G crosses the line through an edge of
/// `lines`.
static PetscErrorCode AddCrossings(const MfpGraphon *graphon, const MfpMesh *lines, bool transposed,
                                   MfpMesh *mesh)
{
  PetscFunctionBegin;
  for (int cell = 0; cell < lines->cell_count; cell++)
    for (int side = 0; side < 2; side++) {
      const double fixed = lines->edge[cell + side] + (side ? -0.25 : 0.25) * MFP_MIN_CELL_WIDTH;
      PetscCall(MfpSliceCut((MfpSlice){graphon, fixed, transposed}, MFP_CUT_KINKS, mesh));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the contribution of `cell` to the L2 error of the means of test polynomials under G and its
/// transpose.
static PetscErrorCode ComputeMeanError(const MfpGraphon *graphon, const MfpGaussRule *rule,
                                       const MfpMesh *unit_interval, int cell, double *error)
{
  double means[NODE_COUNT][TEST_FUNCTION_COUNT], coefficients[NODE_COUNT];

  PetscFunctionBegin;
  *error = 0;
  for (int transposed = 0; transposed < 2; transposed++) {
    for (int q = 0; q < NODE_COUNT; q++) {
      const MfpSlice slice = {graphon, MfpCellGetLabel(&graphon->mesh, cell, rule->node[q]), transposed};
      PetscCall(IntegrateSlice(slice, rule, unit_interval, TEST_FUNCTION_COUNT, means[q]));
    }
    for (int f = 0; f < TEST_FUNCTION_COUNT; f++) {
      double tail = 0;
      MfpLegendreComputeCoefficients(rule, &means[0][f], TEST_FUNCTION_COUNT, coefficients);
      for (int k = ORDER; k < NODE_COUNT; k++) tail = hypot(tail, coefficients[k]);
      *error = PetscMax(*error, tail * sqrt(MfpCellGetWidth(&graphon->mesh, cell)) / graphon->rms);
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RefineMesh(MfpPool scratch, const MfpGaussRule *rule, MfpGraphon *graphon)
{
  MfpMesh axis_aligned_edges, uniform_mesh, unit_interval, *mesh = &graphon->mesh;

  PetscFunctionBegin;
  PetscCall(MfpMeshCopy(scratch, mesh, &axis_aligned_edges));
  PetscCall(MfpMeshCreate(scratch, MIN_CELL_COUNT, &uniform_mesh));
  PetscCall(MfpMeshCreate(scratch, 1, &unit_interval));
  PetscCall(MfpMeshMerge(mesh, &uniform_mesh));
  for (int transposed = 0; transposed < 2; transposed++)
    PetscCall(AddCrossings(graphon, &axis_aligned_edges, transposed, mesh));
  graphon->tolerance = 0;
  for (int cell = 0; cell < mesh->cell_count;) {
    const double middle = MfpCellGetLabel(mesh, cell, 0);
    double error;
    MfpCheck(mesh->cell_count <= MAX_CELL_COUNT, graphon->comm,
             "graphon %s is not resolved by the maximum of %d label cells; specify it as a network",
             graphon->name, MAX_CELL_COUNT);
    PetscCall(ComputeMeanError(graphon, rule, &unit_interval, cell, &error));
    if (error > cell_tolerance && MfpCellGetWidth(mesh, cell) > 1e-8) {
      PetscCall(MfpMeshAddEdges(mesh, 1, &middle));
    } else {
      graphon->tolerance = hypot(graphon->tolerance, error);
      cell++;
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpExpandCurved(MfpPool pool, MfpGraphon *graphon)
{
  const MfpMesh *mesh = &graphon->mesh;
  MfpPool scratch;
  MfpGaussRule rule;
  MfpMesh pieces;
  double *moments, legendre[ORDER];

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpGaussRuleCreate(NODE_COUNT, &rule));
  PetscCall(RefineMesh(scratch, &rule, graphon));
  const int size = mesh->cell_count * (graphon->order = ORDER);
  PetscCall(MfpAllocate(pool, size * size, &graphon->matrix));
  PetscCall(MfpAllocate(scratch, size, &moments));
  PetscCall(MfpMeshCopy(scratch, mesh, &pieces));
  PetscCall(AddCrossings(graphon, mesh, true, &pieces));
  for (int piece = 0; piece < pieces.cell_count; piece++) {
    const int cell = MfpMeshFindCell(mesh, MfpCellGetLabel(&pieces, piece, 0));
    const double fraction = MfpCellGetWidth(&pieces, piece) / MfpCellGetWidth(mesh, cell);
    for (int q = 0; q < NODE_COUNT; q++) {
      const double u = MfpCellGetLabel(&pieces, piece, rule.node[q]);
      PetscCall(IntegrateSlice((MfpSlice){graphon, u}, &rule, mesh, ORDER, moments));
      for (int j = 0; j < size; j++) moments[j] *= (2 * (j % ORDER) + 1) / MfpCellGetWidth(mesh, j / ORDER);
      MfpLegendreEvaluate(ORDER, MfpCellGetCoordinate(mesh, cell, u), legendre);
      for (int a = 0; a < ORDER; a++)
        for (int j = 0; j < size; j++)
          graphon->matrix[(cell * ORDER + a) * size + j] +=
              (a + 0.5) * fraction * rule.weight[q] * legendre[a] * moments[j];
    }
  }
  MfpExpansionConvertToMonomials(graphon);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

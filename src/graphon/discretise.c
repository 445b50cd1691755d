/// Computes matrix[i][j] = (1 / w_i) integral of l_i(u) G(u, v) l_j(v), where l are the Lagrange polynomials
/// of the Gauss points.
#include "graphon/graphon.h"
#include "graphon/legendre.h"

typedef struct {
  const MfpGraphon *graphon;
  const MfpMesh *mesh;
  MfpGaussRule mesh_rule, exact_rule; ///< `exact_rule` integrates mesh times graphon polynomials exactly.
  int *graphon_cells;                 ///< [mesh cells] the graphon cell that contains each mesh cell.
  double *moments; ///< [points][graphon order] integrals of l_j times that cell's monomials.
} GalerkinProjection;

/// Sets moments [points of a cell][graphon order] to the integrals of l_j times the monomials, from the start
/// of `cell` to its coordinate `end`.
static void IntegrateMonomials(const GalerkinProjection *projection, int cell, double end, double *moments)
{
  const int node_count = projection->mesh_rule.node_count, monomial_count = projection->graphon->order;
  double lagrange[MFP_MAX_GAUSS_NODE_COUNT];

  for (int k = 0; k < node_count * monomial_count; k++) moments[k] = 0;
  for (int q = 0; q < projection->exact_rule.node_count; q++) {
    const double s = (end + 1) * (projection->exact_rule.node[q] + 1) / 2 - 1;
    const double r = MfpCellGetCoordinate(&projection->graphon->mesh, projection->graphon_cells[cell],
                                          MfpCellGetLabel(projection->mesh, cell, s));
    double term = projection->exact_rule.weight[q] * (end + 1) * MfpCellGetWidth(projection->mesh, cell) / 4;
    MfpLagrangeEvaluate(&projection->mesh_rule, s, lagrange);
    for (int b = 0; b < monomial_count; b++, term *= r)
      for (int j = 0; j < node_count; j++) moments[j * monomial_count + b] += term * lagrange[j];
  }
}

/// Returns sum_ab left[a] block[a][b] right[b].
static double ComputeBilinearForm(int order, const double *left, const double *block, int64_t stride,
                                  const double *right)
{
  double sum = 0;
  for (int a = 0; a < order; a++)
    for (int b = 0; b < order; b++) sum += left[a] * block[a * stride + b] * right[b];
  return sum;
}

/// Adds to entries [points of a cell] the contribution to one row from v < u within the row's cell.
static void AddTriangle(const GalerkinProjection *projection, int cell, int node, const double *below,
                        double *entries)
{
  const MfpGaussRule *exact = &projection->exact_rule;
  const int monomial_count = projection->graphon->order;
  double lagrange[MFP_MAX_GAUSS_NODE_COUNT], left[MFP_MAX_ORDER],
      partial[MFP_MAX_GAUSS_NODE_COUNT * MFP_MAX_ORDER];

  for (int q = 0; q < exact->node_count; q++) {
    const double s = MfpCellGetCoordinate(&projection->graphon->mesh, projection->graphon_cells[cell],
                                          MfpCellGetLabel(projection->mesh, cell, exact->node[q]));
    MfpLagrangeEvaluate(&projection->mesh_rule, exact->node[q], lagrange);
    left[0] = exact->weight[q] * MfpCellGetWidth(projection->mesh, cell) / 2 * lagrange[node];
    for (int a = 1; a < monomial_count; a++) left[a] = left[a - 1] * s;
    IntegrateMonomials(projection, cell, exact->node[q], partial);
    for (int j = 0; j < projection->mesh_rule.node_count; j++)
      entries[j] +=
          ComputeBilinearForm(monomial_count, left, below, monomial_count, partial + j * monomial_count);
  }
}

static void ProjectRow(const GalerkinProjection *projection, int64_t point, double *row)
{
  const MfpGraphon *graphon = projection->graphon;
  const MfpMesh *mesh = projection->mesh;
  const int node_count = projection->mesh_rule.node_count, monomial_count = graphon->order;
  const int cell = (int)(point / node_count), node = (int)(point % node_count),
            graphon_cell = projection->graphon_cells[cell];
  const int64_t size = (int64_t)graphon->mesh.cell_count * monomial_count,
                point_count = (int64_t)mesh->cell_count * node_count;
  const double *left = projection->moments + point * monomial_count;
  const double *below =
      graphon->below ? graphon->below + graphon_cell * monomial_count * monomial_count : nullptr;

  for (int64_t j = 0; j < point_count; j++) {
    const int source_cell = (int)(j / node_count);
    const double *right = projection->moments + j * monomial_count;
    if (graphon->matrix)
      row[j] = ComputeBilinearForm(
          monomial_count, left,
          graphon->matrix + (graphon_cell * size + projection->graphon_cells[source_cell]) * monomial_count,
          size, right);
    else
      row[j] = *left * *right *
               MfpNetworkGetWeight(&graphon->network, MfpCellGetLabel(mesh, cell, 0),
                                   MfpCellGetLabel(mesh, source_cell, 0));
    if (below && source_cell < cell && projection->graphon_cells[source_cell] == graphon_cell)
      row[j] += ComputeBilinearForm(monomial_count, left, below, monomial_count, right);
  }
  if (below) AddTriangle(projection, cell, node, below, row + cell * node_count);
  for (int64_t j = 0; j < point_count; j++)
    row[j] /= projection->mesh_rule.weight[node] * MfpCellGetWidth(mesh, cell) / 2;
}

PetscErrorCode MfpGraphonDiscretise(const MfpGraphon *graphon, const MfpMesh *mesh, int order, MfpRange rows,
                                    int64_t stride, double *matrix)
{
  const int64_t point_count = (int64_t)mesh->cell_count * order;
  GalerkinProjection projection = {.graphon = graphon, .mesh = mesh};
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(mesh->pool, &scratch));
  PetscCall(MfpGaussRuleCreate(order, &projection.mesh_rule));
  PetscCall(MfpGaussRuleCreate(MFP_MAX_GAUSS_NODE_COUNT, &projection.exact_rule));
  PetscCall(MfpAllocate(scratch, mesh->cell_count, &projection.graphon_cells));
  PetscCall(MfpAllocate(scratch, point_count * graphon->order, &projection.moments));
  for (int cell = 0; cell < mesh->cell_count; cell++) {
    projection.graphon_cells[cell] = MfpMeshFindCell(&graphon->mesh, MfpCellGetLabel(mesh, cell, 0));
    IntegrateMonomials(&projection, cell, 1, projection.moments + (int64_t)cell * order * graphon->order);
  }
  for (int64_t i = 0; i < rows.count; i++) ProjectRow(&projection, rows.first + i, matrix + i * stride);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

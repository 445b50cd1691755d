/// The gains as a policy:  a = S(u) X + (Sbar m)(u) + Gamma(u).  The features are the population's moments on
/// each cell, from which m is the projection of its states on the polynomials.
#include <cblas.h>

#include "graphon/moments.h"
#include "tasks/control/riccati/solution.h"

enum { CHUNK_SIZE = 512 };

typedef struct {
  MfpRiccati riccati;
  /// [power][point] Maps a cell's nodal values to coefficients.
  double to_powers[MFP_MAX_ORDER][MFP_MAX_ORDER];
  MfpCells cells;
  int64_t *cell_offsets; ///< [cells + 1] The first particle of each cell.
  MfpRange local_cells;  ///< The cells that contain this rank's particles.
  double *means;         ///< [points][states]
  double *offsets;       ///< [points][controls]
  double *coefficients;  ///< [cells][order]
} RiccatiFeedback;

/// Finds the particle range of each cell, once per simulation.
static void LocateParticles(RiccatiFeedback *feedback, const MfpPolicyView *view)
{
  const MfpMesh *mesh = &feedback->riccati->points.mesh;
  int64_t particle = 0;

  if (view->labels == feedback->cells.u && view->step.index > 0) return;
  feedback->cells.u = view->labels;
  feedback->cells.weight = view->weights;
  for (int cell = 1; cell < mesh->cell_count; cell++) {
    while (particle < view->count && view->labels[particle] < mesh->edge[cell]) particle++;
    feedback->cell_offsets[cell] = particle;
  }
  feedback->cell_offsets[mesh->cell_count] = view->count;
  feedback->local_cells.first = MfpMeshFindCell(mesh, view->labels[0]);
  feedback->local_cells.count =
      MfpMeshFindCell(mesh, view->labels[view->count - 1]) + 1 - feedback->local_cells.first;
}

/// Computes features [states][cells][order].
static PetscErrorCode ComputeFeatures(void *context, const MfpPolicyView *view, double *features)
{
  RiccatiFeedback *feedback = context;

  if (view->count == 0) return PETSC_SUCCESS;
  LocateParticles(feedback, view);
  for (int k = 0; k < feedback->riccati->gain_shape.column_count; k++) MFP_SIMD(MfpCellsProject)
  (&feedback->cells, 0, 0, view->count, view->states + k * view->count,
   features + k * feedback->riccati->points.count);
  return PETSC_SUCCESS;
}

/// Computes offsets = Sbar m + Gamma on the local cells.
static void ComputeOffsets(RiccatiFeedback *feedback, const double *gain, const double *features)
{
  const MfpAffine shape = feedback->riccati->gain_shape;
  const int order = feedback->cells.order, point_count = shape.points->count,
            state_count = shape.column_count;
  const int64_t width = MfpAffineGetWidth(shape),
                first = feedback->local_cells.first * order * shape.row_count;
  const int row_count = (int)feedback->local_cells.count * order * shape.row_count;

  cblas_dcopy(row_count, gain + first * width + state_count, (int)width, feedback->offsets + first, 1);
  if (!shape.dense) return;
  for (int start = 0; start < point_count; start += order)
    for (int q = 0; q < order; q++)
      for (int k = 0; k < state_count; k++) {
        double sum = 0;
        for (int a = 0; a < order; a++)
          sum += feedback->to_powers[a][q] * features[k * point_count + start + a];
        feedback->means[(start + q) * state_count + k] = sum / shape.points->weight[start + q];
      }
  cblas_dgemv(CblasRowMajor, CblasNoTrans, row_count, point_count * state_count, 1,
              gain + first * width + state_count + 1, (int)width, feedback->means, 1, 1,
              feedback->offsets + first, 1);
}

/// Sets `coefficients` from values [points] with the given stride, and returns whether any is nonzero.
static bool InterpolateOnCells(RiccatiFeedback *feedback, const double *values, int64_t stride)
{
  const int order = feedback->cells.order;
  bool has_nonzero = false;

  for (int64_t i = feedback->local_cells.first * order;
       i < (feedback->local_cells.first + feedback->local_cells.count) * order; i += order)
    for (int a = 0; a < order; a++) {
      double sum = 0;
      for (int q = 0; q < order; q++) sum += feedback->to_powers[a][q] * values[(i + q) * stride];
      feedback->coefficients[i + a] = sum;
      has_nonzero |= sum != 0;
    }
  return has_nonzero;
}

static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  RiccatiFeedback *feedback = context;
  MfpRiccati riccati = feedback->riccati;
  const MfpAffine shape = riccati->gain_shape;
  const double *gain = MfpRiccatiGetGain(riccati, PetscMin(view->step.index, riccati->step_count - 1));
  const int64_t width = MfpAffineGetWidth(shape);
  double slopes[CHUNK_SIZE];

  if (view->count == 0) return PETSC_SUCCESS;
  LocateParticles(feedback, view);
  ComputeOffsets(feedback, gain, features);
  for (int row = 0; row < shape.row_count; row++, controls += view->count) {
    InterpolateOnCells(feedback, feedback->offsets + row, shape.row_count);
    MFP_SIMD(MfpCellsEvaluate)(&feedback->cells, 0, 0, view->count, feedback->coefficients, controls);
    for (int k = 0; k < shape.column_count; k++) {
      if (!InterpolateOnCells(feedback, gain + row * width + k, shape.row_count * width)) continue;
      for (int64_t first = 0; first < view->count; first += CHUNK_SIZE) {
        const int64_t count = PetscMin(CHUNK_SIZE, view->count - first);
        const double *x = view->states + k * view->count + first;
        MFP_SIMD(MfpCellsEvaluate)
        (&feedback->cells, MfpMeshFindCell(&riccati->points.mesh, view->labels[first]), first, count,
         feedback->coefficients, slopes);
        for (int64_t i = 0; i < count; i++) controls[first + i] += slopes[i] * x[i];
      }
    }
  }
  return PETSC_SUCCESS;
}

PetscErrorCode MfpRiccatiCreatePolicy(MfpRiccati riccati)
{
  MfpPool pool = riccati->solution_pool;
  const MfpPoints *points = &riccati->points;
  const MfpAffine shape = riccati->gain_shape;
  const int order = riccati->order;
  RiccatiFeedback *feedback;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &feedback));
  PetscCall(MfpAllocate(pool, points->mesh.cell_count + 1, &feedback->cell_offsets));
  PetscCall(MfpAllocate(pool, points->count * shape.column_count, &feedback->means));
  PetscCall(MfpAllocate(pool, points->count * shape.row_count, &feedback->offsets));
  PetscCall(MfpAllocate(pool, points->count, &feedback->coefficients));
  feedback->riccati = riccati;
  feedback->cells =
      (MfpCells){points->mesh.cell_count, order, order, points->mesh.edge, feedback->cell_offsets};
  for (int q = 0; q < order; q++) {
    for (int k = 0; k < order; k++) feedback->to_powers[k][q] = points->rule.analysis[k][q];
    MfpLegendreConvertToMonomials(order, MFP_MAX_ORDER, &feedback->to_powers[0][q]);
  }
  riccati->policy = (MfpPolicy){.feature_count = shape.dense ? points->count * shape.column_count : 0,
                                .context = feedback,
                                .compute_features = shape.dense ? ComputeFeatures : nullptr,
                                .evaluate_policy = EvaluatePolicy};
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpPolicy *MfpRiccatiGetPolicy(MfpRiccati riccati)
{
  return &riccati->policy;
}

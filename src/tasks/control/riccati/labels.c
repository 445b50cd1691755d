/// Chooses and refines the labels on which the Riccati equations are solved.
#include <cblas.h>

#include "base/log.h"
#include "tasks/control/riccati/solution.h"

/// Up to SMALL_POINT_COUNT points, the highest order has negligible cost.
enum { SMALL_POINT_COUNT = 96, MIN_ADAPTIVE_ORDER = 6, TEST_FUNCTION_COUNT = 3 };

/// The tolerance on a cell's last Legendre coefficients. The error of the costs is about its square.
static const double label_tolerance = 2e-5;

/// The limit on the number of entries in all gains.
constexpr double max_gain_entries = 0x1p29;

/// Returns whether the solution on `cell_count` cells is within the size limits.
static bool FitsLimits(MfpRiccati riccati, int cell_count)
{
  const MfpModel model = riccati->model;
  const double point_count = (double)cell_count * riccati->order,
               unknown_count = (riccati->problem.coupled ? point_count : 1) * model->states.count;

  return unknown_count <= (double)riccati->max_unknown_count &&
         (double)riccati->step_count * point_count * model->controls.count * unknown_count <=
             max_gain_entries;
}

PetscErrorCode MfpRiccatiChooseLabels(MfpRiccati riccati)
{
  MfpModel model = riccati->model;
  MfpLabelFunction coefficients = model->coefficients;
  int required_order = 1;

  PetscFunctionBegin;
  PetscCall(MfpMeshCopy(riccati->pool, &model->strata, &riccati->mesh));
  riccati->order = 1;
  for (int k = 0; k < riccati->problem.walk.count; k++) {
    const MfpNode node = model->graph->nodes[riccati->problem.walk.order[k]];
    const MfpGraphon *graphon;
    if (node.op != MFP_MEAN || node.graphon == MFP_ONE) continue;
    PetscCall(MfpModelGetGraphon(model, node.graphon, &graphon));
    PetscCall(MfpMeshMerge(&riccati->mesh, &graphon->mesh));
    // With a kink on the diagonal, even the means of a constant have a higher degree than the graphon.
    riccati->order = PetscMax(riccati->order, graphon->below ? PetscMax(graphon->order, 3) : graphon->order);
  }
  if (coefficients.function_count > 0 && FitsLimits(riccati, riccati->mesh.cell_count)) {
    PetscCall(
        MfpMeshCut(&riccati->mesh, &coefficients, MFP_CUT_ALL, (int)riccati->max_unknown_count, nullptr));
    coefficients.tolerance = 1e-6;
    PetscCall(MfpMeshComputeOrder(&riccati->mesh, &coefficients, &required_order));
    // A variation on top of a large offset, as in an initial law, is below that relative tolerance.
    coefficients.tolerance = 1e-13;
    if (required_order == 1) PetscCall(MfpMeshComputeOrder(&riccati->mesh, &coefficients, &required_order));
  }
  riccati->order = PetscMax(riccati->order, required_order);
  if (riccati->order > 1)
    riccati->order =
        PetscClipInterval(SMALL_POINT_COUNT / riccati->mesh.cell_count, riccati->order, MFP_MAX_ORDER);
  MfpCheck(FitsLimits(riccati, riccati->mesh.cell_count), model->comm,
           "the Riccati equations are too large, with %" PRId64 " labels, %d states and %" PRId64
           " steps. The limits are %" PRId64 " labels times states, and %.0f GiB of gains",
           (int64_t)riccati->mesh.cell_count * riccati->order, model->states.count, riccati->step_count,
           riccati->max_unknown_count, max_gain_entries / 0x1p27);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the map with its dense part replaced by the images of a few smooth test functions. The images are
/// smooth even where the kernel has a kink on the diagonal, and the cost depends only on them.
static PetscErrorCode ApplyToTestFunctions(MfpPool scratch, MfpAffine map, int64_t *width, double **images)
{
  const MfpPoints *points = map.points;
  const int first = map.column_count + 1, function_count = map.dense ? TEST_FUNCTION_COUNT : 0;
  double *cosines;

  PetscFunctionBegin;
  *width = first + function_count * map.column_count;
  PetscCall(MfpAllocate(scratch, points->local_range.count * map.row_count * *width, images));
  PetscCall(MfpAllocate(scratch, function_count * points->count, &cosines));
  for (int k = 0; k < function_count * points->count; k++)
    cosines[k] = cos(PETSC_PI * (k % function_count) * points->u[k / function_count]);
  for (int64_t row = 0; row < points->local_range.count * map.row_count; row++) {
    const double *entries = map.entries + row * MfpAffineGetWidth(map);
    PetscCall(PetscArraycpy(*images + row * *width, entries, first));
    for (int k = 0; k < function_count * map.column_count; k++)
      (*images)[row * *width + first + k] =
          cblas_ddot(points->count, cosines + k % function_count, function_count,
                     entries + first + k / function_count, map.column_count);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Updates the maxima tails [cells] with the last two Legendre coefficients of a map in the row's label.
static PetscErrorCode MeasureTails(MfpPool scratch, MfpRiccati riccati, MfpAffine map, double *tails)
{
  const MfpGaussRule *rule = &riccati->points.rule;
  const double *gathered;
  double linear, constant, *images;
  int64_t width;

  PetscFunctionBegin;
  PetscCall(MfpAffineComputeNorms(map, &linear, &constant));
  constant += sqrt(linear * riccati->discrete.max_value_norm);
  PetscCall(ApplyToTestFunctions(scratch, map, &width, &images));
  const int64_t stride = map.row_count * width;
  PetscCall(MfpPointsGather(scratch, &riccati->points, stride, images, &gathered));
  for (int cell = 0; cell < riccati->mesh.cell_count; cell++)
    for (int row = 0; row < map.row_count; row++) {
      double tail = 0;
      for (int64_t k = 0; k < width; k++)
        for (int degree = rule->node_count - 2; degree < rule->node_count; degree++) {
          const double coefficient =
              cblas_ddot(rule->node_count, rule->analysis[degree], 1,
                         gathered + cell * rule->node_count * stride + row * width + k, (int)stride);
          if (coefficient != 0) tail += fabs(coefficient) / (k == map.column_count ? constant : linear);
        }
      tails[cell] = fmax(tails[cell], tail * sqrt(MfpCellGetWidth(&riccati->mesh, cell)));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiRefineMesh(MfpRiccati riccati, bool allowed, bool *refined)
{
  MfpPool scratch;
  double *tails, *midpoints, max_tail = 0;
  int count = 0;

  PetscFunctionBegin;
  *refined = false;
  if (riccati->order < MIN_ADAPTIVE_ORDER) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPoolCreate(riccati->solution_pool, &scratch));
  PetscCall(MfpAllocate(scratch, riccati->mesh.cell_count, &tails));
  PetscCall(MfpAllocate(scratch, riccati->mesh.cell_count, &midpoints));
  PetscCall(MeasureTails(scratch, riccati, riccati->discrete.state.costate, tails));
  if (riccati->discrete.equations.has_cost_map)
    PetscCall(MeasureTails(scratch, riccati, riccati->discrete.state.cost, tails));
  for (int cell = 0; cell < riccati->mesh.cell_count; cell++) {
    max_tail = fmax(max_tail, tails[cell]);
    if (tails[cell] > label_tolerance) midpoints[count++] = MfpCellGetLabel(&riccati->mesh, cell, 0);
  }
  const int cell_count = riccati->mesh.cell_count + count;
  *refined = count > 0 && allowed && cell_count * riccati->order <= 8 * SMALL_POINT_COUNT &&
             FitsLimits(riccati, cell_count);
  if (*refined) PetscCall(MfpMeshAddEdges(&riccati->mesh, count, midpoints));
  else if (count > 0 && !riccati->is_cost_only)
    MfpLog(riccati->model->comm,
           "the Riccati solution is not smooth in the label, and is resolved only to %.0e", max_tail);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The deterministic evolution of the population's means.
#include <cblas.h>

#include "tasks/control/riccati/solution.h"

PetscErrorCode MfpCanonicalSystemCreate(MfpPool pool, const MfpEquations *equations,
                                        MfpCanonicalSystem *system)
{
  static constexpr int arguments[2] = {MFP_BY_STATE, MFP_BY_COSTATE};
  const MfpRiccatiTerms *terms = equations->terms;
  const MfpAffine none = {0};
  MfpAffineMaps drift, h_a, h_x;
  MfpAffine identity;

  PetscFunctionBegin;
  *system = (MfpCanonicalSystem){};
  PetscCall(MfpAffineFunctionEvaluate(&terms->drift, 0, none, &drift));
  PetscCall(MfpAffineFunctionEvaluate(&terms->individual.h_a, 0, none, &h_a));
  PetscCall(MfpAffineFunctionEvaluate(&terms->individual.h_x, 0, none, &h_x));
  for (int k = 0; k < 2; k++) {
    bool convex;
    PetscCall(MfpAffineAddSolution(pool, -1, h_a.parts[MFP_BY_CONTROL],
                                   MfpRiccatiTermsGetCurvatureKind(terms), h_a.parts[arguments[k]],
                                   &system->control[k], &convex));
    if (!convex) PetscCall(MfpEquationsRaiseBreakdownError(equations, terms->model->settings.horizon));
    PetscCall(MfpAffineAdd(pool, 1, drift.parts[arguments[k]], &system->drift[k]));
    PetscCall(
        MfpAffineAddProduct(pool, 1, drift.parts[MFP_BY_CONTROL], system->control[k], &system->drift[k]));
    PetscCall(MfpAffineAdd(pool, 1, h_x.parts[arguments[k]], &system->force[k]));
    PetscCall(MfpAffineAddProduct(pool, 1, h_x.parts[MFP_BY_CONTROL], system->control[k], &system->force[k]));
  }
  PetscCall(MfpAffineCreateIdentity(pool, terms->points, terms->model->states.count, &identity));
  PetscCall(MfpAffineAdd(pool, -terms->model->settings.discount, identity, &system->force[1]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCanonicalSystemApply(MfpPool pool, double scale, const MfpAffine maps[static 2],
                                       MfpAffine x, MfpAffine y, MfpAffine *sum)
{
  PetscFunctionBegin;
  PetscCall(MfpAffineAddImage(pool, scale, maps[0], x, sum));
  PetscCall(MfpAffineAddProduct(pool, scale, maps[1], y, sum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A quadratic function with the half gradient g has the value f(0) + z.(g(z) + g(0)) at z. Adds `scale`
/// times the part of that product that belongs to `argument`, which is x or a.
static PetscErrorCode AddGradientProduct(MfpPool pool, double scale, const MfpAffineFunction *gradient,
                                         MfpAffine x, MfpAffine a, MfpAffine argument, double *cost)
{
  MfpAffineMaps maps;
  MfpAffine image = {0};

  PetscFunctionBegin;
  PetscCall(MfpAffineFunctionEvaluate(gradient, 0, (MfpAffine){0}, &maps));
  PetscCall(MfpAffineAddProduct(pool, 1, maps.parts[MFP_BY_STATE], x, &image));
  PetscCall(MfpAffineAddProduct(pool, 1, maps.parts[MFP_BY_CONTROL], a, &image));
  *cost += scale * (MfpAffineIntegrateProduct(argument, image) +
                    2 * MfpAffineIntegrateProduct(argument, maps.parts[MFP_BY_STATE]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddValueAtOrigin(double scale, MfpCoefficients value, double *cost)
{
  MfpAffine map;

  PetscFunctionBegin;
  PetscCall(MfpCoefficientsEvaluate(value, 0, (MfpAffine){0}, &map));
  *cost += scale * MfpAffineIntegrateConstant(map);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAddMeanRunningCost(MfpPool pool, const MfpRiccatiTerms *terms, double scale, MfpAffine x,
                                     MfpAffine a, double *cost)
{
  PetscFunctionBegin;
  PetscCall(AddValueAtOrigin(scale, terms->running_value, cost));
  PetscCall(AddGradientProduct(pool, scale, &terms->social.h_x, x, a, x, cost));
  PetscCall(AddGradientProduct(pool, scale, &terms->social.h_a, x, a, a, cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAddMeanTerminalCost(MfpPool pool, const MfpRiccatiTerms *terms, double scale, MfpAffine x,
                                      double *cost)
{
  PetscFunctionBegin;
  PetscCall(AddValueAtOrigin(scale, terms->terminal_value, cost));
  PetscCall(AddGradientProduct(pool, scale, &terms->social.terminal, x, (MfpAffine){0}, x, cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds `scale` times the image of `means` [points][states] to the constant of each row of the gain at
/// `step`: under the dense part, and under the local part too if `with_local_part` is set.
static void ShiftGain(MfpRiccati riccati, int64_t step, double scale, const double *means,
                      bool with_local_part)
{
  const MfpAffine shape = riccati->gain_shape;
  const int state_count = shape.column_count, point_count = riccati->points.count;
  double *row = MfpRiccatiGetGain(riccati, step);

  for (int64_t index = 0; index < (int64_t)point_count * shape.row_count;
       index++, row += MfpAffineGetWidth(shape)) {
    double image =
        shape.dense ? cblas_ddot(point_count * state_count, row + state_count + 1, 1, means, 1) : 0;
    if (with_local_part)
      image += cblas_ddot(state_count, row, 1, means + index / shape.row_count * state_count, 1);
    row[state_count] += scale * image;
  }
}

static PetscErrorCode FreezeGain(MfpPool scratch, MfpRiccati riccati, int64_t step, MfpAffine x)
{
  const MfpAffine shape = riccati->gain_shape;
  const int64_t width = MfpAffineGetWidth(shape), offset = shape.column_count + 1;
  const double *means;

  PetscFunctionBegin;
  PetscCall(MfpPointsGather(scratch, &riccati->points, x.row_count, x.entries, &means));
  ShiftGain(riccati, step, 1, means, false);
  for (int64_t row = 0; row < (int64_t)riccati->points.count * shape.row_count; row++)
    PetscCall(PetscArrayzero(MfpRiccatiGetGain(riccati, step) + row * width + offset, width - offset));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Advances the means under the gains. Computes their `cost`, or freezes the gains if `cost` is nullptr.
static PetscErrorCode SweepForward(MfpRiccati riccati, double *cost)
{
  const double h = MfpRiccatiGetTime(riccati, 1);
  MfpPool pool, scratch;
  MfpAffine x;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(riccati->solution_pool, &pool));
  PetscCall(MfpAffineGetConstantPart(pool, riccati->initial_law, &x));
  for (int64_t step = 0; step < riccati->step_count; step++) {
    const double time = MfpRiccatiGetTime(riccati, step);
    MfpAffineMaps drift;
    MfpAffine a = {0}, velocity = {0};
    PetscCall(MfpPoolCreate(pool, &scratch));
    PetscCall(MfpAffineAddImage(scratch, 1, MfpRiccatiViewGain(riccati, step), x, &a));
    if (cost)
      PetscCall(MfpAddMeanRunningCost(scratch, &riccati->terms,
                                      h * MfpRiccatiGetDiscountFactor(riccati, time), x, a, cost));
    else PetscCall(FreezeGain(scratch, riccati, step, x));
    PetscCall(MfpAffineFunctionEvaluate(&riccati->terms.drift, time, (MfpAffine){0}, &drift));
    PetscCall(MfpCanonicalSystemApply(scratch, 1, drift.parts, x, a, &velocity));
    PetscCall(MfpAffineAdd(scratch, h, velocity, &x));
    PetscCall(MfpPoolDestroy(&scratch));
  }
  if (cost)
    PetscCall(MfpAddMeanTerminalCost(pool, &riccati->terms,
                                     MfpRiccatiGetDiscountFactor(riccati, riccati->model->settings.horizon),
                                     x, cost));
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiComputeMeanCost(MfpRiccati riccati, double *cost)
{
  PetscFunctionBegin;
  *cost = 0;
  if (riccati->initial_law.entries) PetscCall(SweepForward(riccati, cost));
  PetscCall(MfpAllreduceSum(riccati->points.comm, 1, cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiFreezeMeans(MfpRiccati riccati)
{
  return SweepForward(riccati, nullptr);
}

PetscErrorCode MfpRiccatiRemoveCentre(MfpRiccati riccati)
{
  const MfpAffine centre = riccati->centre;
  const double *gathered;
  MfpPool scratch;

  PetscFunctionBegin;
  if (!centre.entries) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPoolCreate(riccati->solution_pool, &scratch));
  PetscCall(MfpPointsGather(scratch, &riccati->points, centre.row_count, centre.entries, &gathered));
  for (int64_t step = 0; step < riccati->step_count; step++) ShiftGain(riccati, step, -1, gathered, true);
  for (int k = 0; k < riccati->output_count; k++) {
    const MfpAffine costate = MfpRiccatiViewOutput(riccati, k);
    MfpAffine image = {0};
    PetscCall(MfpAffineAddProduct(scratch, 1, costate, centre, &image));
    cblas_daxpy((int)MfpAffineGetLength(image), -1, image.entries, 1, costate.entries + costate.column_count,
                (int)MfpAffineGetWidth(costate));
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/riccati/equations.h"

#include <cblas.h>

static PetscErrorCode EvaluateMap(const MfpEquations *equations, MfpCoefficients coefficients, double time,
                                  MfpAffine costate, MfpAffine *map)
{
  if (equations->part == MFP_EQUATIONS_FLUCTUATION)
    return MfpCoefficientsEvaluateLocalPart(coefficients, map);
  return MfpCoefficientsEvaluate(coefficients, time, costate, map);
}

static PetscErrorCode EvaluateFunction(const MfpEquations *equations, const MfpAffineFunction *function,
                                       double time, MfpAffine costate, MfpAffineMaps *maps)
{
  PetscFunctionBegin;
  for (int k = 0; k < MFP_ARGUMENT_COUNT; k++)
    PetscCall(EvaluateMap(equations, function->parts[k], time, costate, &maps->parts[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// If every state has a control of its own, and the cost has no other term in it, then H_a = H_aa a + H_ay y
/// can be solved for y without cancellation.
static PetscErrorCode FindCostateByControl(MfpPool pool, MfpEquations *equations)
{
  constexpr double max_condition_number = 100;
  MfpAffineMaps h_a;
  MfpAffine identity, inverse = {0};
  double norm, inverse_norm, unused;
  bool solved;

  PetscFunctionBegin;
  PetscCall(MfpAffineFunctionEvaluate(&equations->terms->individual.h_a, 0, (MfpAffine){0}, &h_a));
  const MfpAffine by_costate = h_a.parts[MFP_BY_COSTATE];
  if (h_a.parts[MFP_BY_STATE].entries || by_costate.dense || by_costate.row_count != by_costate.column_count)
    PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAffineCreateIdentity(pool, equations->terms->points, by_costate.row_count, &identity));
  PetscCall(MfpAffineAddSolution(pool, 1, by_costate, MFP_MATRIX_INVERTIBLE, identity, &inverse, &solved));
  PetscCall(MfpAffineComputeNorms(by_costate, &norm, &unused));
  PetscCall(MfpAffineComputeNorms(inverse, &inverse_norm, &unused));
  if (solved && norm * inverse_norm <= max_condition_number && !h_a.parts[MFP_BY_CONTROL].dense)
    PetscCall(
        MfpAffineAddProduct(pool, -1, inverse, h_a.parts[MFP_BY_CONTROL], &equations->costate_by_control));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Tests whether freezing the population leaves the local parts of the gradients unchanged, as it does unless
/// a mean contains a square. The local parts of P and V are then equal.
static PetscErrorCode CompareLocalGradients(const MfpRiccatiTerms *terms, bool *equal)
{
  const MfpAffineFunction *pairs[][2] = {{&terms->individual.h_x, &terms->social.h_x},
                                         {&terms->individual.h_a, &terms->social.h_a},
                                         {&terms->individual.terminal, &terms->social.terminal}};
  double differs = 0;

  PetscFunctionBegin;
  for (size_t pair = 0; pair < sizeof pairs / sizeof *pairs; pair++)
    for (int k = 0; k < MFP_ARGUMENT_COUNT; k++) {
      MfpAffine maps[2];
      for (int side = 0; side < 2; side++)
        PetscCall(MfpCoefficientsEvaluateLocalPart(pairs[pair][side]->parts[k], &maps[side]));
      for (int64_t i = 0; i < MfpAffineGetLength(maps[0]); i++)
        if ((maps[0].entries ? maps[0].entries[i] : 0) != (maps[1].entries ? maps[1].entries[i] : 0))
          differs = 1;
    }
  PetscCall(MfpAllreduceMax(terms->points->comm, 1, &differs));
  *equal = differs == 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEquationsCreate(MfpPool pool, const MfpRiccatiTerms *terms, MfpEquationsPart part,
                                  MfpEquations *equations)
{
  bool is_costate_map = !terms->is_game || part == MFP_EQUATIONS_COSTATE;

  PetscFunctionBegin;
  if (terms->is_game && part == MFP_EQUATIONS_FLUCTUATION)
    PetscCall(CompareLocalGradients(terms, &is_costate_map));
  // The cost of a stationary problem is not discounted, although its costate is.
  if (MfpModelIsStationary(terms->model) && terms->model->settings.discount != 0) is_costate_map = false;
  *equations = (MfpEquations){.terms = terms, .part = part, .has_cost_map = !is_costate_map};
  if (part == MFP_EQUATIONS_COSTATE) PetscCall(FindCostateByControl(pool, equations));
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpRiccatiState MfpEquationsViewState(const MfpEquations *equations, double *array)
{
  const MfpRiccatiTerms *terms = equations->terms;
  const int state_count = terms->model->states.count;
  const MfpAffine map = {terms->points, state_count, state_count,
                         terms->is_coupled && equations->part != MFP_EQUATIONS_FLUCTUATION, array};
  MfpRiccatiState state = {.costate = map, .cost = map, .value = {terms->points, 1, 0}};
  const int64_t cost_offset = equations->has_cost_map ? MfpAffineGetLength(map) : 0,
                value_offset = cost_offset + MfpAffineGetLength(map);

  state.length = value_offset + MfpAffineGetLength(state.value);
  if (array) {
    state.cost.entries = array + cost_offset;
    state.value.entries = array + value_offset;
  }
  return state;
}

PetscErrorCode MfpEquationsAllocateState(MfpPool pool, const MfpEquations *equations, MfpRiccatiState *state)
{
  double *array;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, MfpEquationsViewState(equations, nullptr).length, &array));
  *state = MfpEquationsViewState(equations, array);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEquationsAddTerminalCondition(const MfpEquations *equations, MfpRiccatiState state)
{
  const MfpRiccatiTerms *terms = equations->terms;
  const MfpCoefficients sources[3] = {terms->terminal_value, terms->individual.terminal.parts[MFP_BY_STATE],
                                      terms->social.terminal.parts[MFP_BY_STATE]};
  MfpAffine targets[3] = {state.value, state.costate, state.cost}, map;

  PetscFunctionBegin;
  for (int k = 0; k < (equations->has_cost_map ? 3 : 2); k++) {
    PetscCall(EvaluateMap(equations, sources[k], terms->model->settings.horizon, (MfpAffine){0}, &map));
    PetscCall(MfpAffineAdd(nullptr, 1, map, &targets[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The intermediate values of one step.
typedef struct {
  MfpPool pool;
  const MfpEquations *equations;
  double time, h;
  double scale; ///< The factor of the rates: h, or 1 in continuous time.
  MfpAffineMaps drift;
  MfpAffine feedback, closed_drift; ///< S, and Bx + Ba S
} RiccatiStep;

/// sum += scale f(X, S X, y X)
static PetscErrorCode AddClosedLoop(const RiccatiStep *step, double scale, const MfpAffineMaps *f,
                                    MfpAffine y, MfpAffine *sum)
{
  PetscFunctionBegin;
  PetscCall(MfpAffineAdd(step->pool, scale, f->parts[MFP_BY_STATE], sum));
  PetscCall(MfpAffineAddProduct(step->pool, scale, f->parts[MFP_BY_CONTROL], step->feedback, sum));
  PetscCall(MfpAffineAddProduct(step->pool, scale, f->parts[MFP_BY_COSTATE], y, sum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Solves H_a = 0, in which y = P + h P (Bx + Ba S).
static PetscErrorCode FindFeedback(MfpAffine p, RiccatiStep *step, bool *convex)
{
  const MfpRiccatiTerms *terms = step->equations->terms;
  MfpPool pool = step->pool;
  MfpAffineMaps h_a;
  MfpAffine weighted_costate = {0}, slope = {0}, curvature = {0}; // H_ay P, and H_a = slope X + curvature a

  PetscFunctionBegin;
  PetscCall(EvaluateFunction(step->equations, &terms->individual.h_a, step->time, p, &h_a));
  PetscCall(MfpAffineAddProduct(pool, 1, h_a.parts[MFP_BY_COSTATE], p, &weighted_costate));
  if (step->h > 0) {
    PetscCall(
        MfpAffineAddProduct(pool, step->h, weighted_costate, step->drift.parts[MFP_BY_CONTROL], &curvature));
    PetscCall(MfpAffineAdd(pool, 1, h_a.parts[MFP_BY_CONTROL], &curvature));
    PetscCall(MfpAffineAdd(pool, 1, weighted_costate, &slope));
    PetscCall(MfpAffineAddProduct(pool, step->h, weighted_costate, step->drift.parts[MFP_BY_STATE], &slope));
  } else {
    curvature = h_a.parts[MFP_BY_CONTROL];
    slope = weighted_costate;
  }
  PetscCall(MfpAffineAdd(pool, 1, h_a.parts[MFP_BY_STATE], &slope));
  step->feedback = (MfpAffine){p.points, terms->model->controls.count, p.column_count, p.dense};
  PetscCall(MfpAffineAddSolution(pool, -1, curvature, MfpRiccatiTermsGetCurvatureKind(terms), slope,
                                 &step->feedback, convex));
  if (*convex && !step->feedback.entries) PetscCall(MfpAffineAllocate(pool, &step->feedback));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds scale (P b + H_x) to `sum`, which aliases P if h > 0, and sets y = P + h P b.
static PetscErrorCode AddCostateRate(const RiccatiStep *step, const MfpHamiltonianGradients *gradients,
                                     MfpAffine p, MfpAffine sum, MfpAffine *y)
{
  const MfpAffine costate_by_control = step->equations->costate_by_control;
  MfpAffineMaps h_x;

  PetscFunctionBegin;
  PetscCall(EvaluateFunction(step->equations, &gradients->h_x, step->time, p, &h_x));
  if (step->h > 0) {
    *y = (MfpAffine){0};
    if (costate_by_control.entries) {
      PetscCall(MfpAffineAddProduct(step->pool, 1, costate_by_control, step->feedback, y));
    } else {
      PetscCall(MfpAffineAdd(step->pool, 1, p, y));
      PetscCall(MfpAffineAddProduct(step->pool, step->h, p, step->closed_drift, y));
    }
    PetscCall(PetscArraycpy(sum.entries, y->entries, MfpAffineGetLength(sum)));
  } else {
    *y = p;
    PetscCall(MfpAffineAddProduct(step->pool, 1, p, step->closed_drift, &sum));
  }
  PetscCall(AddClosedLoop(step, step->scale, &h_x, *y, &sum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// value += scale z.(2 linear.constant + quadratic_scale quadratic z), where z is the constant of `argument`.
static PetscErrorCode AddQuadratic(const RiccatiStep *step, MfpAffine linear, double quadratic_scale,
                                   MfpAffine quadratic, MfpAffine argument, MfpAffine value)
{
  MfpAffine z, image = {0};

  PetscFunctionBegin;
  if (!argument.entries) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAffineGetConstantPart(step->pool, argument, &z));
  PetscCall(MfpAffineAddProduct(step->pool, quadratic_scale, quadratic, z, &image));
  for (int64_t point = 0; point < value.points->local_range.count; point++)
    for (int row = 0; row < z.row_count; row++)
      value.entries[point] +=
          step->scale * MfpAffineGetConstant(z, point, row) *
          (2 * MfpAffineGetConstant(linear, point, row) + MfpAffineGetConstant(image, point, row));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the cost of a step from X = 0, and its contribution to the cost-to-go through drift and noise.
static PetscErrorCode AddValueRate(const RiccatiStep *step, const MfpAffineMaps *h_a, MfpAffine v,
                                   MfpAffine value)
{
  const MfpRiccatiTerms *terms = step->equations->terms;
  MfpAffine map;

  PetscFunctionBegin;
  PetscCall(MfpCoefficientsEvaluate(terms->noise_value, step->time, v, &map));
  PetscCall(MfpAffineAdd(step->pool, step->scale, map, &value));
  if (step->equations->part == MFP_EQUATIONS_FLUCTUATION) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpCoefficientsEvaluate(terms->running_value, step->time, v, &map));
  PetscCall(MfpAffineAdd(step->pool, step->scale, map, &value));
  PetscCall(
      AddQuadratic(step, h_a->parts[MFP_BY_STATE], 1, h_a->parts[MFP_BY_CONTROL], step->feedback, value));
  PetscCall(AddQuadratic(step, v, step->h, v, step->closed_drift, value));
  PetscCall(MfpCoefficientsEvaluate(terms->common_noise, step->time, v, &map));
  PetscCall(AddQuadratic(step, (MfpAffine){0}, 1, v, map, value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// sum += scale S* H_a(X, S X, y X), which is zero if S is optimal for the cost that y belongs to.
static PetscErrorCode AddStationarityResidual(const RiccatiStep *step, double scale, const MfpAffineMaps *h_a,
                                              MfpAffine y, MfpAffine *sum)
{
  MfpAffine residual = {0}, transposed;

  PetscFunctionBegin;
  PetscCall(AddClosedLoop(step, 1, h_a, y, &residual));
  PetscCall(MfpAffineTranspose(step->pool, step->feedback, &transposed));
  PetscCall(MfpAffineAddProduct(step->pool, scale, transposed, residual, sum));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the rate of V in continuous time. V b is the adjoint of the terms in y, and the others are symmetric,
/// so the linear part is that of (W + W*) / 2, for W = H_x + S* H_a at y = 2 V. This saves a dense product.
static PetscErrorCode AddCostRate(const RiccatiStep *step, const MfpAffineMaps *h_a, MfpAffine v,
                                  MfpAffine sum)
{
  MfpAffine y = {0}, w = {0}, transposed, offset, image = {0};
  MfpAffineMaps h_x;

  PetscFunctionBegin;
  PetscCall(EvaluateFunction(step->equations, &step->equations->terms->social.h_x, step->time, v, &h_x));
  PetscCall(MfpAffineAdd(step->pool, 2, v, &y));
  const int64_t row_count = v.points->local_range.count * v.row_count;
  cblas_dscal((int)row_count, 0.5, y.entries + y.column_count, (int)MfpAffineGetWidth(y));
  PetscCall(AddClosedLoop(step, 0.5, &h_x, y, &w));
  PetscCall(AddStationarityResidual(step, 0.5, h_a, y, &w));
  PetscCall(MfpAffineTranspose(step->pool, w, &transposed));
  PetscCall(MfpAffineAdd(step->pool, 1, w, &sum));
  PetscCall(MfpAffineAdd(step->pool, 1, transposed, &sum));
  PetscCall(MfpAffineGetConstantPart(step->pool, step->closed_drift, &offset));
  PetscCall(MfpAffineAddProduct(step->pool, 1, v, offset, &image));
  for (int64_t point = 0; point < v.points->local_range.count; point++)
    for (int row = 0; row < v.row_count; row++)
      MfpAffineGetRow(sum, point, row)[sum.column_count] +=
          MfpAffineGetConstant(w, point, row) + MfpAffineGetConstant(image, point, row);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEquationsComputeStep(MfpPool pool, const MfpEquations *equations, double time, double h,
                                       MfpRiccatiState state, MfpRiccatiState rates, MfpAffine *feedback,
                                       bool *convex)
{
  const MfpRiccatiTerms *terms = equations->terms;
  RiccatiStep step = {.pool = pool, .equations = equations, .time = time, .h = h, .scale = h > 0 ? h : 1};
  MfpAffineMaps h_a = {};
  MfpAffine y;

  PetscFunctionBegin;
  PetscCall(EvaluateFunction(equations, &terms->drift, time, state.costate, &step.drift));
  PetscCall(FindFeedback(state.costate, &step, convex));
  if (!*convex) PetscFunctionReturn(PETSC_SUCCESS);
  *feedback = step.feedback;
  if (h == 0 || !equations->costate_by_control.entries)
    PetscCall(AddClosedLoop(&step, 1, &step.drift, (MfpAffine){0}, &step.closed_drift));
  if (equations->part != MFP_EQUATIONS_COSTATE) {
    PetscCall(EvaluateFunction(equations, &terms->social.h_a, time, state.cost, &h_a));
    PetscCall(AddValueRate(&step, &h_a, state.cost, rates.value));
  }
  PetscCall(AddCostateRate(&step, &terms->individual, state.costate, rates.costate, &y));
  if (!equations->has_cost_map) PetscFunctionReturn(PETSC_SUCCESS);

  if (h == 0) PetscFunctionReturn(AddCostRate(&step, &h_a, state.cost, rates.cost));
  PetscCall(AddCostateRate(&step, &terms->social, state.cost, rates.cost, &y));
  PetscCall(AddStationarityResidual(&step, h, &h_a, y, &rates.cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEquationsRaiseBreakdownError(const MfpEquations *equations, double time)
{
  const MfpRiccatiTerms *terms = equations->terms;
  MfpModel model = terms->model;
  const char *cause =
      terms->is_game ? "the game has no equilibrium" : "the cost is not convex, and has no minimum";
  MfpAffine curvature, zero_map = {0};
  MfpPool scratch;
  bool convex;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(nullptr, &scratch));
  PetscCall(
      MfpCoefficientsEvaluate(terms->individual.h_a.parts[MFP_BY_CONTROL], time, (MfpAffine){0}, &curvature));
  PetscCall(MfpAffineAddSolution(scratch, 1, curvature, MfpRiccatiTermsGetCurvatureKind(terms), zero_map,
                                 &zero_map, &convex));
  PetscCall(MfpPoolDestroy(&scratch));
  MfpCheck(
      convex, model->comm,
      "the cost is not strictly convex in the controls at t = %.4g, so no minimiser exists. running_cost "
      "needs a positive square of each",
      time);
  MfpCheck(!MfpModelIsStationary(model), model->comm,
           "the Riccati solution blows up with model.horizon = inf: the controlled states have no stationary "
           "law, or %s",
           cause);
  MfpRaiseError(model->comm,
                "the Riccati solution blows up near t = %.4g: %s over a horizon of more than about %.4g",
                time, cause, model->settings.horizon - time);
}

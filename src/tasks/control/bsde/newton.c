#include "tasks/control/bsde/newton.h"

enum { TRIAL_STEP_COUNT = 3 };
static const double backtracking_factor = 0.25;

typedef struct {
  const MfpHamiltonian *hamiltonian;
  MfpGraph *graph;
  const MfpVariableSet *controls;
  int64_t n;
  double damping;
  const MfpExpr *point;
  MfpExpr *gradient, *hessian; ///< H_a [n] and H_aa [n][n] at the point; H_aa is factored in place.
  MfpExpr *step;               ///< [n] Subtracted from the controls.
} NewtonSystem;

/// Decouples each control whose bound is active, with the gradient pointing outwards.
static void EliminateActiveBounds(NewtonSystem *newton)
{
  MfpGraph *g = newton->graph;
  const int64_t n = newton->n;

  for (int64_t k = 0; k < n; k++) {
    const MfpExpr a = newton->point[k],
                  at_lower = MfpBinary(g, MFP_LESS_EQUAL, a, newton->controls->lower[k]),
                  at_upper = MfpBinary(g, MFP_LESS_EQUAL, newton->controls->upper[k], a);
    const MfpExpr is_active =
        MfpApply(g, MFP_IF, MfpBinary(g, MFP_LESS, MFP_ZERO, newton->gradient[k]), at_lower, at_upper);
    for (int64_t j = 0; j < n; j++) {
      newton->hessian[k * n + j] =
          MfpApply(g, MFP_IF, is_active, j == k ? MFP_ONE : MFP_ZERO, newton->hessian[k * n + j]);
      if (j != k)
        newton->hessian[j * n + k] = MfpApply(g, MFP_IF, is_active, MFP_ZERO, newton->hessian[j * n + k]);
    }
  }
}

/// Symbolic Gaussian elimination, which skips zero entries.
static void SolveLinearSystem(NewtonSystem *newton, const double scale[], MfpExpr *concave)
{
  MfpGraph *g = newton->graph;
  const int64_t n = newton->n;
  MfpExpr *hessian = newton->hessian, *step = newton->step;

  *concave = MFP_ZERO;
  for (int64_t k = 0; k < n; k++) step[k] = newton->gradient[k];
  for (int64_t k = 0; k < n; k++) {
    MfpExpr *pivot = &hessian[k * n + k];
    *concave = MfpBinary(g, MFP_MAX, *concave, MfpBinary(g, MFP_LESS, *pivot, MFP_ZERO));
    if (!newton->hamiltonian->is_quadratic) {
      const MfpExpr max_step = MfpAdd(g, MfpConstant(g, scale[k]), MfpUnary(g, MFP_ABS, newton->point[k]));
      const MfpExpr min_pivot =
          MfpAdd(g, MfpConstant(g, 1e-100), MfpDivide(g, MfpUnary(g, MFP_ABS, step[k]), max_step));
      *pivot = MfpBinary(g, MFP_MAX, *pivot, min_pivot);
    }
    *pivot = MfpDivide(g, MFP_ONE, *pivot);
    for (int64_t i = k + 1; i < n; i++) {
      const MfpExpr factor = MfpMultiply(g, hessian[i * n + k], *pivot);
      if (factor == MFP_ZERO) continue;
      step[i] = MfpSubtract(g, step[i], MfpMultiply(g, factor, step[k]));
      for (int64_t j = k + 1; j < n; j++)
        hessian[i * n + j] = MfpSubtract(g, hessian[i * n + j], MfpMultiply(g, factor, hessian[k * n + j]));
    }
  }
  for (int64_t k = n - 1; k >= 0; k--) {
    for (int64_t j = k + 1; j < n; j++)
      step[k] = MfpSubtract(g, step[k], MfpMultiply(g, hessian[k * n + j], step[j]));
    step[k] = MfpMultiply(g, step[k], hessian[k * n + k]);
  }
}

static void BuildProjectedStep(const NewtonSystem *newton, double length, MfpExpr updated[])
{
  MfpGraph *g = newton->graph;

  for (int64_t k = 0; k < newton->n; k++)
    updated[k] =
        MfpClip(g,
                MfpSubtract(g, newton->point[k],
                            MfpMultiply(g, MfpConstant(g, newton->damping * length), newton->step[k])),
                newton->controls->lower[k], newton->controls->upper[k]);
}

/// Replaces `chosen` by each longer trial step that decreases H, as estimated by the trapezoid rule on H_a.
static PetscErrorCode BuildBacktracking(MfpPool pool, const NewtonSystem *newton, MfpExpr chosen[])
{
  const MfpHamiltonian *hamiltonian = newton->hamiltonian;
  MfpGraph *g = newton->graph;
  MfpExpr *trial, *gradient;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, hamiltonian->argument_count, &trial));
  PetscCall(MfpAllocate(pool, newton->n, &gradient));
  PetscCall(PetscArraycpy(trial, newton->point, hamiltonian->argument_count));
  for (int backtrack_count = TRIAL_STEP_COUNT - 2; backtrack_count >= 0; backtrack_count--) {
    MfpExpr increase = MFP_ZERO;
    BuildProjectedStep(newton, PetscPowRealInt(backtracking_factor, backtrack_count), trial);
    PetscCall(MfpHamiltonianSubstitutePoint(hamiltonian, trial, (int)newton->n, hamiltonian->control_gradient,
                                            gradient));
    for (int64_t k = 0; k < newton->n; k++) {
      const MfpExpr gradient_sum =
          MfpAdd(g, gradient[k], MfpMultiply(g, MfpConstant(g, 0.8), newton->gradient[k]));
      increase =
          MfpAdd(g, increase, MfpMultiply(g, gradient_sum, MfpSubtract(g, trial[k], newton->point[k])));
    }
    for (int64_t k = 0; k < newton->n; k++)
      chosen[k] = MfpApply(g, MFP_IF, MfpBinary(g, MFP_LESS_EQUAL, increase, MFP_ZERO), trial[k], chosen[k]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHamiltonianBuildNewtonStep(MfpPool pool, const MfpHamiltonian *hamiltonian,
                                             const double scale[], double damping, MfpExpr point[],
                                             MfpExpr *concave)
{
  const MfpVariableSet *controls = &hamiltonian->model->controls;
  const int n = controls->count;
  NewtonSystem newton = {hamiltonian, hamiltonian->model->graph, controls, n, damping, point};
  MfpExpr *updated;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, n, &newton.gradient));
  PetscCall(MfpAllocate(pool, (int64_t)n * n, &newton.hessian));
  PetscCall(MfpAllocate(pool, n, &newton.step));
  PetscCall(MfpAllocate(pool, n, &updated));
  if (hamiltonian->has_closed_form) PetscCall(PetscArrayzero(point, n));
  PetscCall(
      MfpHamiltonianSubstitutePoint(hamiltonian, point, n, hamiltonian->control_gradient, newton.gradient));
  PetscCall(
      MfpHamiltonianSubstitutePoint(hamiltonian, point, n * n, hamiltonian->control_hessian, newton.hessian));
  if (controls->is_bounded && !hamiltonian->has_closed_form) EliminateActiveBounds(&newton);
  SolveLinearSystem(&newton, scale, concave);
  BuildProjectedStep(
      &newton, hamiltonian->is_quadratic ? 1 : PetscPowRealInt(backtracking_factor, TRIAL_STEP_COUNT - 1),
      updated);
  if (!hamiltonian->is_quadratic) PetscCall(BuildBacktracking(pool, &newton, updated));
  PetscCall(PetscArraycpy(point, updated, n));
  PetscFunctionReturn(PETSC_SUCCESS);
}

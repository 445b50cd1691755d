/// The Riccati equations, for steps of any size h, of which continuous time is h = 0.
///
/// Half the costate is an affine map of the state, P X = K X + Kbar m + Lambda, and so is the control, S X.
/// With the drift b = Bx + Ba S and the half Hamiltonian H of terms.h,
///
///     y = P + h P b,      H_a(X, S X, y) = 0,      P one step earlier = P + h (P b + H_x(X, S X, y))
///
/// For a game, the cost from then on, E[X.V X + 2 X.Lambda + value], has a map V of its own, which follows
/// the same recursion with the full derivatives and the term S* H_a. The callers apply the discount.
#pragma once

#include "tasks/control/riccati/terms.h"

/// The unknowns at one time, or their rates of change backward in time. They are contiguous in this order.
typedef struct {
  MfpAffine costate; ///< P
  MfpAffine cost;    ///< V. It aliases P unless the equations have a cost map.
  MfpAffine value;   ///< The constant term of the cost: one row and no columns.
  int64_t length;    ///< The number of this rank's entries.
} MfpRiccatiState;

/// With additive noise, the cost is that of the means plus that of the fluctuations about them.
typedef enum {
  MFP_EQUATIONS_FULL,
  MFP_EQUATIONS_COSTATE,     ///< Only P.
  MFP_EQUATIONS_FLUCTUATION, ///< Only the local parts of P and V, and the noise's part of the value.
} MfpEquationsPart;

typedef struct {
  const MfpRiccatiTerms *terms;
  MfpEquationsPart part;
  bool has_cost_map;
  /// Optional with MFP_EQUATIONS_COSTATE: a local map Z such that H_a = 0 implies y = Z S, which saves a
  /// dense product in each step.
  MfpAffine costate_by_control;
} MfpEquations;

/// Collective. Any `part` but MFP_EQUATIONS_FULL needs autonomous terms with additive noise.
PetscErrorCode MfpEquationsCreate(MfpPool pool, const MfpRiccatiTerms *terms, MfpEquationsPart part,
                                  MfpEquations *equations);

/// Returns a state that aliases `array`, which may be nullptr.
MfpRiccatiState MfpEquationsViewState(const MfpEquations *equations, double *array);

/// Allocates a zero state.
PetscErrorCode MfpEquationsAllocateState(MfpPool pool, const MfpEquations *equations, MfpRiccatiState *state);

/// Collective. Adds the terminal condition to `state`.
PetscErrorCode MfpEquationsAddTerminalCondition(const MfpEquations *equations, MfpRiccatiState state);

/// Collective. Given the state at the end of the step from `time` to time + h, computes the feedback S. If h
/// > 0, takes the step back in place, and `rates` must be `state`; otherwise adds the rates to `rates`.
/// Nothing is computed unless the Hamiltonian is `convex` in the control.
PetscErrorCode MfpEquationsComputeStep(MfpPool pool, const MfpEquations *equations, double time, double h,
                                       MfpRiccatiState state, MfpRiccatiState rates, MfpAffine *feedback,
                                       bool *convex);

/// Collective. Raises an error that explains why the solution ends near `time`.
PetscErrorCode MfpEquationsRaiseBreakdownError(const MfpEquations *equations, double time);

/// The drift, the costs and the gradients of the Hamiltonian of a linear-quadratic problem, as affine maps.
///
/// The half Hamiltonian is H = y.b + (running cost + sum of sigma' K sigma) / 2, for the drift b, the half
/// costate y and the local part K of the costate's map. For a game, H is also differentiated with the
/// population frozen.
#pragma once

#include "formula/calculus.h"
#include "tasks/control/riccati/coefficients.h"
#include "tasks/control/riccati/elimination.h"
#include "tasks/control/riccati/recognise.h"

enum { MFP_BY_STATE, MFP_BY_CONTROL, MFP_BY_COSTATE, MFP_ARGUMENT_COUNT };

/// An affine function of state, control and costate. The constant is in the first part.
typedef struct {
  MfpCoefficients parts[MFP_ARGUMENT_COUNT];
} MfpAffineFunction;

/// The maps of an MfpAffineFunction at one time.
typedef struct {
  MfpAffine parts[MFP_ARGUMENT_COUNT];
} MfpAffineMaps;

typedef struct {
  MfpAffineFunction h_x, h_a, terminal;
} MfpHamiltonianGradients;

typedef struct {
  MfpModel model;
  const MfpPoints *points;
  bool is_game, is_coupled, is_autonomous;
  MfpAffineFunction drift;
  MfpHamiltonianGradients individual, social; ///< With the population frozen, and of the population's cost.
  /// The costs at the origin; the sum of sigma' K sigma there; and the coefficients of the common noise.
  MfpCoefficients running_value, terminal_value, noise_value, common_noise;
} MfpRiccatiTerms;

/// Collective. `points` must outlive the terms. The states are measured from `centre`, which may be zero.
PetscErrorCode MfpRiccatiTermsCreate(MfpPool pool, MfpModel model, const MfpLinearQuadratic *problem,
                                     MfpCoupling coupling, const MfpPoints *points, MfpAffine centre,
                                     MfpRiccatiTerms *terms);

/// Collective. Evaluates the function's maps, which may depend on the local part of `costate`.
PetscErrorCode MfpAffineFunctionEvaluate(const MfpAffineFunction *function, double time, MfpAffine costate,
                                         MfpAffineMaps *maps);

/// Returns what the Hamiltonian's curvature in the control must be for an optimum or an equilibrium.
static inline MfpMatrixKind MfpRiccatiTermsGetCurvatureKind(const MfpRiccatiTerms *terms)
{
  return terms->is_game ? MFP_MATRIX_LOCALLY_DEFINITE : MFP_MATRIX_DEFINITE;
}

/// The exact solution of a linear-quadratic model, in continuous time and for its Euler-Maruyama steps.
#pragma once

#include "model/terms.h"
#include "particles/system.h"

typedef struct MfpRiccati_ *MfpRiccati;

/// The terms beyond a diffusion on a finite horizon that the method supports.
#define MFP_RICCATI_TERMS (MFP_TERM_ADDITIVE_JUMPS | MFP_TERM_DISCOUNT | MFP_TERM_STATIONARY)

/// Collective. Raises an error that names the offending term if the model is not linear-quadratic, or if the
/// number of interacting means (states times the labels that resolve the model) exceeds `max_unknown_count`.
/// The results store the continuous solution at `output_time_count` times, which may be MFP_AUTO.
/// It is cheap, and declares the memory that MfpRiccatiSolve allocates.
PetscErrorCode MfpRiccatiCreate(MfpPool parent, MfpModel model, MfpCoupling coupling,
                                int64_t max_unknown_count, int64_t output_time_count, MfpRiccati *riccati);

/// Releases the memory before the parent pool does, and sets *riccati to nullptr.
PetscErrorCode MfpRiccatiDestroy(MfpRiccati *riccati);

/// Collective. Raises an error if the cost is not convex or the solution blows up.
PetscErrorCode MfpRiccatiSolve(MfpRiccati riccati);

/// Returns the optimal feedback of the time-discrete problem, for any system of the model. It has no adjoint.
const MfpPolicy *MfpRiccatiGetPolicy(MfpRiccati riccati);

/// Returns the costs from the model's initial law; NAN if the law is random or cannot be integrated by
/// quadrature. In a stationary problem both are the mean running cost under the stationary law.
PetscErrorCode MfpRiccatiComputeCosts(MfpRiccati riccati, double *continuous_cost, double *discrete_cost);

/// Collective. Writes the costs to the summary, and K, Kbar, Lambda and the gains to `results`.
PetscErrorCode MfpRiccatiReport(MfpRiccati riccati, MfpRun run, MfpFile results);

/// Collective. Writes the derivatives of the discrete cost with respect to the model's parameters to the
/// summary.
PetscErrorCode MfpRiccatiReportSensitivities(MfpRiccati riccati, MfpRun run);

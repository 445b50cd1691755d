/// Diagnostic solves of an FBSDE, which select its discretization parameters and measure its convergence.
#pragma once

#include "tasks/control/bsde/fbsde.h"
#include "tasks/control/deep_graphon/learner.h"

/// Collective; `plan` gives the sizes and the ranks. If controls appear inside means, the simultaneous Newton
/// steps of all particles can overshoot. Chooses the damping that converges fastest.
PetscErrorCode MfpFbsdeChooseDamping(MfpFbsde *fbsde, const MfpLearnerPlan *plan);

/// Collective. Forward shooting amplifies errors in Y. Chooses the fewest segments that bound the
/// amplification.
PetscErrorCode MfpFbsdeChooseSegments(MfpFbsde *fbsde, const MfpLearnerPlan *plan);

typedef struct {
  double costate_norm;     ///< The scaled RMS of Y over all steps or at the last step, whichever is larger.
  double mismatch;         ///< sqrt(loss) / costate_norm.
  double concave_fraction; ///< The fraction of controls at which H is not convex.
  double residuals[MFP_MAX_FIXED_POINT_ITERATIONS + 1]; ///< Scaled, by iteration count.
} MfpFbsdeDiagnostics;

/// Collective. Uses noise that is independent of training.
PetscErrorCode MfpFbsdeComputeDiagnostics(const MfpFbsde *fbsde, const MfpLearnerPlan *plan,
                                          MfpFbsdeDiagnostics *diagnostics);

/// Returns the smallest fixed-point iteration count that meets the tolerance, or else the one with the
/// smallest residual.
int MfpFbsdeChooseIterationCount(const MfpFbsdeDiagnostics *diagnostics);

static inline double MfpFbsdeGetMinResidual(const MfpFbsdeDiagnostics *diagnostics)
{
  return diagnostics->residuals[MfpFbsdeChooseIterationCount(diagnostics)];
}

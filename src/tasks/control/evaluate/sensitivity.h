/// The derivatives of the cost by each parameter(), from central differences on common noise.
///
/// A social optimum is stationary in the strategy, so its derivative is that of the fixed strategy. An
/// equilibrium is not, so it must be recomputed for each perturbed model.
#pragma once

#include "tasks/control/problem/problem.h"

/// Collective. Replaces `strategy` by the solution of the `perturbed` problem, or its policy by nullptr on
/// failure. `name` identifies the perturbation in checkpoints.
typedef PetscErrorCode (*MfpStrategyUpdate)(void *context, MfpControl perturbed, const char *name,
                                            MfpStrategy *strategy);

/// Collective. Writes the summary's `sensitivity`. If `update` is nullptr, the strategy is fixed.
PetscErrorCode MfpStrategyReportSensitivities(MfpControl control, MfpStrategy strategy,
                                              MfpStrategyUpdate update, void *context);

/// Checks of the paths under a strategy, for problems whose formulation admits a meaningless optimum.
#pragma once

#include "tasks/control/evaluate/score.h"

/// Collective. Sets `scale` to |cost|, or to a tenth of the mean of |running cost| dt + |terminal cost| if
/// that is larger, so that relative tolerances stay meaningful where the terms of the cost cancel. It is 1 if
/// that is 0 or not finite. `cost` is a rough estimate.
PetscErrorCode MfpStrategyEstimateCostScale(MfpControl control, MfpStrategy strategy, double *scale,
                                            double *cost);

/// Collective. Fails if the strategy lowers its cost by more than control.tolerance by driving a state past a
/// bound that clips it. States with an explicit boundary are not checked.
PetscErrorCode MfpStrategyCheckClipping(MfpControl control, MfpStrategy strategy);

/// Collective. Sets `description` if a denominator, or the argument of a logarithm, root or power, takes both
/// signs on the strategy's paths, and otherwise to nullptr.
PetscErrorCode MfpStrategyFindSingularity(MfpControl control, MfpStrategy strategy, const char **description);

/// Collective. Fails with that description. Such a formula may be intended, so call this only to explain
/// another failure.
PetscErrorCode MfpStrategyCheckSingularities(MfpControl control, MfpStrategy strategy);

/// Collective. Sets `is_singular` if `alternative` crosses a singularity and `strategy` does not. Beyond a
/// pole, the cost is typically unbounded below and outside what the model means, so such an alternative is no
/// improvement.
PetscErrorCode MfpStrategyAddsSingularity(MfpControl control, MfpStrategy strategy, MfpStrategy alternative,
                                          bool *is_singular);

/// Solves a problem with a second method, as the reference of a learned or given control. Each solve sets
/// control->reference_policy, or logs why the method does not apply.
#pragma once

#include "tasks/control/evaluate/score.h"

/// Collective. Sets control->is_linear_quadratic.
PetscErrorCode MfpReferenceDetectLinearQuadratic(MfpControl control);

/// Collective. Sets control->riccati if the model is linear-quadratic. Call it before MfpRunBegin, which
/// counts the solution's memory.
PetscErrorCode MfpReferenceCreateRiccati(MfpControl control);

/// Collective. Solves control->riccati, if it is set, and clears it on failure.
PetscErrorCode MfpReferenceSolveRiccati(MfpControl control);

/// Collective. Declares the memory of MfpReferenceSolveGrid, before MfpRunBegin.
PetscErrorCode MfpReferenceDeclareGridMemory(MfpControl control, int64_t training_iteration_count);

/// Collective. Solves on the grid if that is cheap beside `training_iteration_count` iterations. A second
/// call solves with a quarter of the tolerance, and keeps the first solution if it fails.
PetscErrorCode MfpReferenceSolveGrid(MfpControl control, int64_t training_iteration_count);

/// Whether the reference's simulated cost in `score` matches the grid's own.
bool MfpReferenceReproducesGridCost(MfpControl control, const MfpScore *score);

/// Collective. Takes a strategy's `score` against the grid's feedback. Discards the grid solution if the
/// strategy beats its social optimum, if it alone crosses a pole, or if particles do not reproduce its cost
/// and it is no better than the strategy.
PetscErrorCode MfpReferenceValidateGrid(MfpControl control, MfpStrategy strategy, const MfpScore *score,
                                        double cost_scale, bool *is_valid);

/// Collective. Sets `exploitability` to that of a feedback by dynamic programming on the grid, or to NAN if
/// the grid does not reproduce the feedback's simulated `score`.
PetscErrorCode MfpReferenceComputeExploitability(MfpControl control, const MfpPolicy *policy,
                                                 const MfpScore *score, double cost_scale,
                                                 double *exploitability);

/// Collective. Writes the sensitivities of the Riccati or grid solution, one of which must exist, to the
/// summary.
PetscErrorCode MfpReferenceReportSensitivities(MfpControl control);

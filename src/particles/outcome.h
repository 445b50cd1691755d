/// The values of formulas that a solve reports: their population means at the horizon, or for the
/// approximation of a stationary problem their averages from model->averaging_start on.
#pragma once

#include "particles/system.h"

typedef struct {
  MfpSystem system;
  MfpEvaluator observer;
  int count;
  double averaging_start; ///< The model's, unless the caller changes it.
  int64_t sample_count;
  double *sums; ///< [population_count][count] this rank's partial sums over the samples.
} MfpOutcome;

/// Returns whether the system's current time contributes to an outcome whose averaging_start is `start`.
static inline bool MfpSystemIsAtOutcome(MfpSystem system, double start)
{
  return MfpSystemIsFinished(system) ||
         (start > 0 && MfpSystemGetTime(system, MfpSystemGetStepIndex(system)) > start * (1 + 1e-12));
}

/// Collective. `outcome` is allocated in the system's pool, and serves one solve.
PetscErrorCode MfpOutcomeCreate(MfpSystem system, int count, const MfpExpr formulas[], MfpOutcome *outcome);

/// Collective. Takes one step of the system, and a sample if one is due.
PetscErrorCode MfpOutcomeStep(MfpOutcome *outcome);

/// Collective over `comm`, whose ranks share `population_count` populations. Sets values [count] to their
/// means.
PetscErrorCode MfpOutcomeReduce(const MfpOutcome *outcome, MPI_Comm comm, int population_count,
                                double values[]);

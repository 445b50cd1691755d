/// Turns a model into one that a system can simulate: a stationary problem gets a finite horizon, and each
/// root() that acts only through the states gets its value, from a search over whole solves on the same
/// noise.
#pragma once

#include "io/store/run.h"
#include "particles/system.h"

typedef struct {
  MfpRun run;
  MfpModel model;
  MfpSystemPlan plan;   ///< This rank's part of the batch.
  MfpSystemPlan pilot;  ///< Populations on all ranks of the run, for the burn-in.
  int population_count; ///< In the batch.
  int64_t first_population;
} MfpEquilibriumProblem;

/// Collective. Returns a model of the right shape without solving anything. It is `model` if there is nothing
/// to solve.
PetscErrorCode MfpEquilibriumGuess(MfpPool pool, MfpModel model, MfpModel *guess);

/// Collective, after MfpRunBegin. Returns early if the run is stopped.
PetscErrorCode MfpEquilibriumSolve(const MfpEquilibriumProblem *problem, MfpModel *solved);

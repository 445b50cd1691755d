/// The formulas that complete a time step after drift and diffusion: boundaries, jumps and the transitions of
/// finite states.
#pragma once

#include "model/model.h"

typedef struct {
  /// [states] the states at the end of the step. The MFP_STAGE variables in them stand for the states after
  /// drift and diffusion alone.
  MfpExpr *next;
  MfpExpr cost;       ///< The exit cost that is paid in the step. It is NaN if a rate is invalid.
  MfpExpr is_clipped; ///< 1 if a state was clipped.
} MfpStepEvents;

/// `exit_state` is the state that records whether the particle left in the step, or -1.
///
/// With `is_refined`, the step is one half of a step of another system, and shares its random samples. The
/// variable MFP_TIME 2 must then be 1 in the first half and -1 in the second.
PetscErrorCode MfpStepEventsBuild(MfpPool pool, MfpModel model, int exit_state, bool is_refined,
                                  MfpStepEvents *events);

/// Replaces the Brownian samples in formulas [count] by those of half a step, given the whole step's.
PetscErrorCode MfpRefineBrownianSamples(MfpGraph *graph, int count, MfpExpr formulas[]);

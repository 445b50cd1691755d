/// Pathwise derivatives miss discontinuities, such as a cost of `x < 0`. Training therefore uses a copy of
/// the model in which discontinuities in the states are ramps. Scoring uses the original model.
#pragma once

#include "formula/calculus.h"
#include "model/model.h"

/// The initial ratio of the population's standard deviation to a ramp's width.
constexpr double MFP_DEFAULT_SHARPNESS = 10;

/// Collective. Smooths the drifts, diffusion coefficients and costs, and leaves their kinks unchanged.
/// Returns `model` itself if it has no discontinuity. Fails on a discontinuity that a ramp cannot
/// approximate.
PetscErrorCode MfpModelSmoothDiscontinuities(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                             double sharpness, MfpModel *smoothed);

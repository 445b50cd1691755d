/// The predictors' interaction as formulas for the particle evaluator: pair sums for the unit vector, and
/// prefix sums for the linear interaction. With c = softplus(g) and w = 2 pi (1/2, 1/4, 1/8), the graphons
/// are
///
///     exponential    W(u, v) = c_0 exp(-|u - v|)
///     cosinusoidal   W(u, v) = c_0 + sum_l c_(2l+1) cos(w_l |u - v|) + c_(2l+2) sin(w_l |u - v|)
///
/// The evaluators' own labels are the predictors' positions in the sorted population. Their variables are
///
///     MFP_STATE, MFP_COSTATE   X, and dLoss/dX at the end of the step
///     MFP_FROZEN_STATE         the X_j of a Nash equilibrium
///     MFP_CONTROL              the agent's outputs g [term_count] and H
///     MFP_EXTRA                the label u, and the time from which the predictor is active
#pragma once

#include "particles/evaluator.h"
#include "tasks/forecast/predictors/predictors_shape.h"

/// Returns the number of coefficients c, which is 0 without a graphon.
int MfpCouplingGetTermCount(MfpPredictorGraphon graphon);

/// Sets row [predictor_count] to W(labels[target], labels[j]), averaged over the steps. Output m of the agent
/// at step k is g[k * step_stride + m * term_stride].
void MfpCouplingAverageRow(const MfpPredictorsShape *shape, const double *g, int64_t term_stride,
                           int64_t step_stride, const double *labels, int64_t target, double *row);

/// Collective. `step` adds the step size times the interaction into its output. `adjoint` adds dLoss/dX into
/// its first output, and sets the second to the derivatives by the agent's outputs.
PetscErrorCode MfpInteractionCreateEvaluators(MfpPool pool, const MfpPredictorsShape *shape,
                                              const MfpLabels *labels, int population_count,
                                              MfpEvaluator *step, MfpEvaluator *adjoint);

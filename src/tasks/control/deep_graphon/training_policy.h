/// A feedback's policy during training, which adds exploration noise and gives saturated controls a gradient.
///
/// The exact derivative by a network output r beyond a bound is zero, so training could never leave the
/// bound. With the clipped control a, the output scale s and g = dLoss/da, such an output instead receives
///
///     saturation_weight (g + |g| (r - a) / s).
///
/// This is the normal map of the bound constraint: r returns to the interior if the mean of g points inwards,
/// and otherwise settles at most s outside the bound.
#pragma once

#include "tasks/control/deep_graphon/feedback.h"
#include "tasks/control/problem/bounds.h"

typedef struct {
  MfpFeedbackContext network_context;
  MfpPolicy network_policy;
  MfpSystem system;
  MfpControlBounds bounds;  ///< nullptr if the controls are unbounded.
  double saturation_weight; ///< 0 gives the exact gradient.
  double noise_level;       ///< The standard deviation of the exploration noise, in output scales.
  double *outputs;          ///< [steps + 1][populations][controls][local particles] The values of r.
  double *workspace;        ///< [2][controls][local particles]
} MfpTrainingPolicy;

/// Returns the policy for a system of `model`, whose context points to `self`. If the controls are unbounded
/// and `explores` is false, its callbacks are the network's own.
PetscErrorCode MfpTrainingPolicyCreate(MfpPool pool, MfpModel model, const MfpFeedback *feedback,
                                       bool explores, MfpTrainingPolicy *self, MfpPolicy *policy);

/// Allocates the buffers for the system that was created with the policy.
PetscErrorCode MfpTrainingPolicySetSystem(MfpTrainingPolicy *self, MfpSystem system);

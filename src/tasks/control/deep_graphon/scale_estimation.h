/// Estimates the scales of the states and controls before training, so that no setting depends on the model's
/// units.
///
/// The estimator takes one steepest-descent step from the zero control, with a line search. The states and
/// controls of that initial policy have roughly the standard deviations of the optimal ones. If the state
/// scales grow much, the step is repeated with the new scales.
#pragma once

#include "tasks/control/deep_graphon/path_moments.h"

/// Further networks of the same states, which receive the feedback's input scaling.
typedef struct {
  int net_count;
  const MfpDeepOnet *nets;
  /// Collective. Estimates their output scales from the paths of the learner's feedback.
  PetscErrorCode (*estimate_output_scales)(void *context, const MfpLearner *rough);
  void *context;
} MfpAuxiliaryNetworks;

/// Collective. Sets the scalings of the plan's new feedback and leaves its parameters unchanged.
/// `stable_step_count` is the number of steps over which the states do not diverge under the zero control,
/// usually all of them. `auxiliary` may be nullptr.
PetscErrorCode MfpFeedbackEstimateScales(const MfpLearnerPlan *plan, const MfpAuxiliaryNetworks *auxiliary,
                                         int64_t *stable_step_count);

/// Collective. Sets the scalings of the auxiliary networks from the paths of the plan's trained feedback.
PetscErrorCode MfpFeedbackTransferScales(const MfpLearnerPlan *plan, const MfpAuxiliaryNetworks *auxiliary);

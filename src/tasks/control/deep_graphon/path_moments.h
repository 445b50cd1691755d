/// Fits the input and output scalings of a network to the paths of a particle system.
#pragma once

#include "tasks/control/deep_graphon/learner.h"

/// The first noise iteration that neither training nor scoring uses.
#define MFP_SCALE_ESTIMATION_ITERATION 0xf0000000u

/// Returns the plan with its particle count and batch size capped at what the estimates need.
MfpLearnerPlan MfpLearnerReducePlan(const MfpLearnerPlan *plan);

/// Adds the system's current states to `moments`, after `embedding`, which may be nullptr.
PetscErrorCode MfpSystemAccumulateStates(MfpSystem system, MfpPeriodicEmbedding *embedding,
                                         MfpMomentAccumulator moments);

/// Collective. Fits scalings to the inputs of plan->feedback and the clipped controls of a system with the
/// sizes of `plan`. With `samples_law`, a random law is sampled over many populations. Clears `is_finite` if
/// a moment is not finite.
PetscErrorCode MfpSystemFitScalings(MfpSystem system, const MfpLearnerPlan *plan, bool samples_law,
                                    MfpScaling states, MfpScaling controls, bool *is_finite);

/// Collective. Whitens the network's features, if it has any. Call it after setting the state scaling.
PetscErrorCode MfpSystemWhitenFeatures(MfpSystem system, const MfpLearnerPlan *plan, MfpDeepOnet net);

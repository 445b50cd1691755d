/// A feedback a(t, u, x, mu) represented by a DeepONetCyl: its policy callbacks and its storage in model.h5.
#pragma once

#include "tasks/control/deep_graphon/periodic_embedding.h"
#include "tasks/control/problem/problem.h"

typedef struct MfpFeedback {
  MfpParameters parameters;
  MfpDeepOnet net;
  int state_count;                 ///< The network has one more input for each periodic state.
  MfpPeriodicEmbedding *embedding; ///< nullptr if no state is periodic.
  double *lower, *upper;           ///< [controls] The constant bounds; infinite where a bound is a formula.
  bool has_varying_bounds;         ///< Some bound is a formula, which only the model can evaluate.
  double *features;                ///< [features] Workspace.
} MfpFeedback;

/// The shape of a network whose inputs are the model's time, label, states and law.
MfpDeepOnetShape MfpFeedbackGetShape(MfpModel model, const MfpDeepOnetSettings *settings, int output_count);

/// Call after MfpModelSetUp. The initial output is zero.
PetscErrorCode MfpFeedbackCreate(MfpPool pool, MfpModel model, const MfpDeepOnetSettings *settings,
                                 int64_t seed, MfpFeedback *feedback);

/// Collective.
PetscErrorCode MfpFeedbackSave(const MfpFeedback *feedback, MfpFile file);
PetscErrorCode MfpFeedbackLoad(MfpPool pool, MfpFile file, MfpFeedback *feedback);

/// Whether the feedback's periodic states and their periods are the model's. The state counts must be equal.
bool MfpFeedbackMatchesPeriods(const MfpFeedback *feedback, MfpModel model);

/// Creates a feedback with the same shape, scalings and parameters as `original`.
PetscErrorCode MfpFeedbackCopy(MfpPool pool, MfpModel model, const MfpFeedback *original, MfpFeedback *copy);

/// Collective over `comm`. Sets feedback->features to those of the population whose local particles are
/// given.
PetscErrorCode MfpFeedbackObserveLaw(const MfpFeedback *feedback, MPI_Comm comm, MfpParticleView particles);

/// Computes `controls` [controls][particle count], clipped to the constant bounds, under the law that was
/// observed last. Not collective.
PetscErrorCode MfpFeedbackEvaluate(const MfpFeedback *feedback, double time, MfpParticleView particles,
                                   double *controls);

/// This rank's particles of one population, at the system's current time.
MfpParticleView MfpSystemGetParticleView(MfpSystem system, int population);

/// The context of a feedback's policy callbacks. Each system needs its own.
typedef struct {
  MfpDeepOnet net;
  MfpPeriodicEmbedding *embedding;
  /// [steps][populations][tape_length]. With nullptr, the adjoint recomputes the activations.
  MfpReal *tape;
  int64_t tape_length;
  int population_count;
  void *user_data; ///< For callbacks that the caller adds to the policy.
} MfpFeedbackContext;

/// The context must outlive the policy.
MfpPolicy MfpFeedbackGetPolicy(const MfpFeedback *feedback, MfpFeedbackContext *context);

/// Creates a strategy with its own context. It refers to `feedback`, which must not be moved.
PetscErrorCode MfpFeedbackCreateStrategy(MfpPool pool, const MfpFeedback *feedback, MfpStrategy *strategy);

/// Saves the activations of the system's recorded solves, if they fit in the cache.
PetscErrorCode MfpFeedbackReserveTape(MfpFeedbackContext *context, MfpSystem system);

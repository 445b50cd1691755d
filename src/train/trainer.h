/// One trainer for every task: Adam with a schedule, clipping, gradient exchange, validation, progress,
/// checkpoints and stopping.
#pragma once

#include "io/store/run.h"
#include "nn/parameters.h"
#include "train/settings.h"

/// The callbacks that a task gives the trainer. Every call is collective over the run.
typedef struct {
  /// Computes this rank's partial sum of the loss on the batch of `iteration`, and adds its derivative to the
  /// gradient, which is zero on entry. The batch is a deterministic function of `iteration`.
  PetscErrorCode (*evaluate)(void *task, int64_t iteration, double *loss);
  /// Optional. Computes an error on held-out data, equal on every rank. Training returns the parameters that
  /// minimise it.
  PetscErrorCode (*validate)(void *task, double *error);
  /// Optional. Called immediately before and after each validated update. The second call sets `distance` to
  /// the change in the model.
  PetscErrorCode (*measure_update)(void *task, bool after, double *distance);
  /// Used by the gradient check of a game, and nullptr otherwise. After this call, `evaluate` keeps the
  /// population frozen at its latest trajectory.
  PetscErrorCode (*freeze)(void *task);
  /// Optional, without `validate`. If it is set, training that diverges restarts from the initial parameters
  /// with a third of the learning rate, up to three times. It resets the task's own state.
  PetscErrorCode (*reset)(void *task);
  /// Optional. Returns true, on every rank, to end training before `iteration`. It may depend only on state
  /// that checkpoints hold.
  bool (*has_converged)(void *task, int64_t iteration);
} MfpObjective;

typedef struct MfpTrainer_ *MfpTrainer;

typedef struct {
  int64_t iteration_count, best_iteration;
  double loss, best_error; ///< The last iteration's loss, and the minimum validation error.
  double seconds, seconds_per_iteration;
} MfpTrainResult;

/// Allocates memory, so call it before MfpRunBegin for --check to count it. `name` is the trainer's group in
/// checkpoints and results: "train" for a task's main trainer.
PetscErrorCode MfpTrainerCreate(MfpRun run, const char *name, const MfpTrainSettings *settings,
                                MfpParameters parameters, const MfpObjective *objective, void *task,
                                MfpTrainer *trainer);

/// Collective. Trains, from the checkpoint if there is one, until the last iteration or run->stopped, and
/// sets the parameters to the best ones. Fails if training diverges. With train.check_gradient it only
/// compares each block's gradient with finite differences, and reports the relative errors under
/// "gradient_error" and the gradient norms under "gradient_norm".
PetscErrorCode MfpTrainerRun(MfpTrainer trainer, MfpTrainResult *result);

/// Collective. Writes the curves to `results`, which may be nullptr, and the main trainer's keys to the
/// summary.
PetscErrorCode MfpTrainerReport(MfpTrainer trainer, MfpFile results);

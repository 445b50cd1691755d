/// Sharded Adam: each rank receives the sum of one range of the gradient, updates that range of the
/// parameters, and sends it to all ranks. A rank transfers twice the parameter count per iteration, for any
/// rank count. Clipping and Adam's epsilon are relative to the gradient norm, so the loss may have any scale.
#pragma once

#include "io/store/run.h"
#include "nn/parameters.h"
#include "train/butterfly.h"
#include "train/settings.h"

typedef struct {
  MPI_Comm comm;
  const MfpTrainSettings *settings;
  MfpParameters parameters;
  MfpButterfly butterfly;
  MfpRange local_range;                    ///< This rank's range of the flat vectors.
  MfpReal *first_moments, *second_moments; ///< [local_range.count], like the three arrays below.
  MfpReal *latest, *mean, *best;           ///< Parameter sets. `mean` aliases `latest` if averaging is off.
  struct {
    double initial, running_mean;
  } gradient_norm;
} MfpOptimiser;

PetscErrorCode MfpOptimiserCreate(MfpPool pool, MPI_Comm comm, const MfpTrainSettings *settings,
                                  MfpParameters parameters, MfpOptimiser *optimiser);

/// Collective. Starts from the current parameters, or from the checkpoint's group `name`.
PetscErrorCode MfpOptimiserBegin(MfpOptimiser *optimiser, MfpRun run, const char *name);

/// Collective. Returns to the parameters `best`, which without validation are the initial ones, and clears
/// the moments.
PetscErrorCode MfpOptimiserReset(MfpOptimiser *optimiser);

/// Collective. Sums the loss and the gradient over the ranks, and computes the gradient's norm.
PetscErrorCode MfpOptimiserReduceGradient(MfpOptimiser *optimiser, double *loss, double *gradient_norm);

/// Returns the learning rate of an iteration, counted from 0: a linear warm-up times a cosine decay.
double MfpOptimiserGetLearningRate(const MfpTrainSettings *settings, int64_t iteration);

/// Collective. Takes one step along the reduced gradient.
PetscErrorCode MfpOptimiserStep(MfpOptimiser *optimiser, int64_t iteration, double gradient_norm);

/// Collective. Sets the parameters on every rank to `state`, one of the optimiser's parameter sets.
PetscErrorCode MfpOptimiserAllgatherParameters(MfpOptimiser *optimiser, const MfpReal *state);

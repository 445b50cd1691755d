/// A batch of windows that all populations of a point forecaster read: the target times, and the predictors
/// sampled from the histories. Forecast arrays are [rows][targets], with the target rows of each window in
/// sequence.
#pragma once

#include "tasks/forecast/point/config.h"

/// Controls the random numbers of one forward pass.
typedef struct {
  bool random; ///< true samples the labels and the noise; false uses quantile labels and no noise
  int64_t seed, iteration, first_sample;
  MfpHistoryNoise noise;
} MfpSamplingOptions;

typedef struct {
  MfpPool pool;
  const MfpPointConfig *config;
  double *knots;     ///< [steps + 1] the time grid, as leads
  double *time_grid; ///< [steps + 1] the time grid scaled to [0, 1], which is the agent's time input

  int capacity, count;
  MfpWindow *windows;
  int64_t *first_row;    ///< [count + 1]
  int64_t max_row_count; ///< the largest target row count of any window added so far
  double *leads;         ///< [rows]
  double *truth;         ///< [rows][targets]; NaN where missing
  double *known;         ///< [rows][known]
  /// [count][targets] statistics of the history; set only if it was integrated
  double *last, *standard_deviation;
  double *unit;            ///< [count][targets]
  double *labels, *starts; ///< [count][predictors]
  double *observed;        ///< [count][predictors][targets]
  MfpReal *inputs;         ///< [count][steps][known]
  MfpReal *latest_inputs;  ///< [count][MfpGetPaddedWidth(covariates + known)]
  double *uniform_samples, *last_observed;
} MfpPointBatch;

PetscErrorCode MfpPointBatchCreate(MfpPool pool, const MfpPointConfig *config, int capacity,
                                   MfpPointBatch *batch);

/// Appends the window of `history`. If `integrated` is false, only the predictors and the leads are set.
PetscErrorCode MfpPointBatchAddWindow(MfpPointBatch *batch, const MfpHistory *history, bool integrated,
                                      const MfpSamplingOptions *options);

/// One population of predictors with its agent, and its forecast at any lead t. With m(t) the weighted mean
/// of the predictors, the paper's forecast is
///
///     center + scale m(t).
///
/// A cylindrical population also has a common drift of finite rank, which is a DeepONetCyl:
///
///     base(t) + scale [m(t) - m(0) + sum_k T_k(t) B_k(Phi)].
///
/// The trunk functions T_k are hat functions of t, and two functions of each known channel.
#pragma once

#include "tasks/forecast/point/batch.h"
#include "tasks/forecast/point/branch.h"
#include "tasks/forecast/predictors/predictors.h"

/// The loss is the sum over observed targets of the pseudo-Huber function of loss.h, with errors in the units
/// of each history. The last row of a window has the additional weight `terminal_weight`.
typedef struct {
  double weight, terminal_weight, huber_delta;
  double sum; ///< this rank's partial sum
} MfpForecastLoss;

typedef struct {
  const MfpPointConfig *config;
  const MfpView *view;
  /// all particle ranks compute the same forecasts, so only the first adds the loss
  bool is_first_particle_rank;
  MfpRange parameters;  ///< its range of the flat parameter vector
  MfpPredictors engine; ///< nullptr if there are no predictors or the view has no agent
  MfpBranch branch;     ///< if view->bins
  double *trunk_knots;  ///< [rank]

  MfpNormalization *normalizations; ///< [windows][channels]
  double *initial, *weighted_means, *weighted_means_bar;
  double *origin_mean, *known_terms, *row, *random_samples, *errors; ///< scratch
} MfpPopulation;

/// Adds parameter blocks whose names start with the view's name. `batch` gives the capacity and the time
/// grid.
PetscErrorCode MfpPopulationCreate(MfpParameters parameters, const MfpProcessGrid *grid,
                                   const MfpPointBatch *batch, const MfpView *view,
                                   MfpPopulation *population);

/// Sets the inputs of window `window` of the batch from `history`. `training` is nullptr except in training.
void MfpPopulationSetInputs(MfpPopulation *population, int window, const MfpHistory *history,
                            const MfpSamplingOptions *training);

/// Collective over particle_comm. Forecasts the batch; `base` holds the forecasts of the view's ridge
/// regression, or is nullptr. If `loss` is given, applies dropout and accumulates this rank's terms of the
/// loss and the gradient.
PetscErrorCode MfpPopulationForecast(MfpPopulation *population, const MfpPointBatch *batch,
                                     const MfpSamplingOptions *options, const double *base,
                                     MfpForecastLoss *loss, double *forecasts);

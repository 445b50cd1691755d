/// Populations of mean-field predictors. Each starts from an observation, is labelled by its time, and steps
///
///     X_i += [b_i + (1/N) sum_j W_i(u_i, u_j) H_i psi(X_i, X_j)] dt + sigma sqrt(dt) xi_i,
///
/// where the agent network gives b_i, H_i, the graphon's coefficients and a logit w_i. The forecast is the
/// weighted mean sum_i softmax(w)_i X_i. A microbatch is the populations that advance together. Calls are
/// collective over the ranks that share the populations, which all pass the same host arrays.
#pragma once

#include "nn/parameters.h"
#include "tasks/forecast/predictors/predictors_shape.h"

typedef struct {
  int population_count; ///< at most MfpPredictorsGetMicrobatchSize; may be 0
  /// The noise of population p depends only on the seed, the iteration and first_sample + p.
  int64_t seed, iteration, first_sample;
  bool noiseless;
  bool training;             ///< the adjoint will follow
  const double *labels;      ///< [population][predictor] in [0, 1], not decreasing
  const double *starts;      ///< optional, like `labels`: the time from which a predictor is active
  const double *initial;     ///< [population][predictor][channel]
  const MfpReal *conditions; ///< [population][MfpGetPaddedWidth(condition_count)]
  const MfpReal *inputs;     ///< [population][step][input]
} MfpMicrobatch;

typedef struct MfpPredictors_ *MfpPredictors;

/// Adds the agent's blocks, named "agent.*", to `parameters`, which are not yet set up. The blocks do not
/// depend on the number of predictors or steps. A batch has at most `population_count` populations on these
/// ranks.
PetscErrorCode MfpPredictorsCreate(MfpParameters parameters, MPI_Comm comm, MfpPredictorsShape shape,
                                   int64_t population_count, MfpPredictors *predictors);

/// Returns the maximum number of populations in a microbatch, which is at least 1 and runs fastest.
int MfpPredictorsGetMicrobatchSize(MfpPredictors predictors);

/// Computes forecasts [population][step_count + 1][channel] at the grid's times, on every rank.
PetscErrorCode MfpPredictorsForecast(MfpPredictors predictors, const MfpMicrobatch *microbatch,
                                     double *forecasts);

/// Takes dLoss/dforecasts of the latest microbatch, replicated, and adds this rank's terms of the agent's
/// gradient. Sets this rank's terms of conditions_bar and initial_bar, either of which may be nullptr.
PetscErrorCode MfpPredictorsForecastAdjoint(MfpPredictors predictors, const double *forecasts_bar,
                                            MfpReal *conditions_bar, double *initial_bar);

/// Frees the memory of the saved activations until the next training solve, so that scoring can reuse it.
void MfpPredictorsDiscardActivations(MfpPredictors predictors);

/// For checking a Nash gradient: the X_j of each microbatch stay as its next training solve leaves them.
void MfpPredictorsFreezePopulation(MfpPredictors predictors);

/// Replicates one population of the latest microbatch, whose labels must still exist. Any array may be
/// nullptr.
///
///     paths [step_count + 1][predictor][channel]
///     weights [step_count + 1][predictor]       softmax(w)
///     graphon [predictor][predictor]            W_i(u_i, u_j), averaged over the steps
PetscErrorCode MfpPredictorsGatherPopulation(MfpPredictors predictors, int population, double *paths,
                                             double *weights, double *graphon);

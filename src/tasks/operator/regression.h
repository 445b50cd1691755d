/// Fits one DeepONetCyl to a sampler's target. The loss is the squared L2 error over the squared L2 norm.
#pragma once

#include "nn/deeponet.h"
#include "tasks/operator/sampler.h"
#include "train/trainer.h"

typedef struct {
  MfpSampler *sampler;
  const MfpProcessGrid *grid;
  MfpParameters parameters;
  MfpDeepOnet net;
  int64_t batch_size;
  int64_t stride; ///< Training queries the network at every stride-th particle of a law.
  double *features, *features_bar;
  double *prediction; ///< [outputs][local particles, or queries]
  double *query_labels, *query_states;
  MfpReal *tape;
} MfpRegression;

extern const MfpObjective mfp_regression_objective;

/// The network's parameters must already be set up.
PetscErrorCode MfpRegressionCreate(MfpSampler *sampler, const MfpProcessGrid *grid, MfpParameters parameters,
                                   MfpDeepOnet net, int64_t batch_size, int64_t query_count,
                                   MfpRegression *regression);

/// Collective. Fits the network's scalings to a sample of laws.
PetscErrorCode MfpRegressionFitScalings(MfpRegression *regression);

/// Collective over a law's ranks. Samples a test law, and fills `prediction` at all its particles.
PetscErrorCode MfpRegressionPredict(MfpRegression *regression, int64_t law);

/// Collective. Computes the relative L2 error on the first `law_count` test laws, and its maximum over them.
PetscErrorCode MfpRegressionTest(MfpRegression *regression, int64_t law_count, double *error,
                                 double *max_error);

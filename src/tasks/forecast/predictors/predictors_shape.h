/// The definition of a population of predictors and of its agent.
#pragma once

#include <stdint.h>

typedef enum { MFP_COUPLING_EXPONENTIAL, MFP_COUPLING_COSINUSOIDAL, MFP_COUPLING_NONE } MfpPredictorGraphon;

typedef enum {
  MFP_INTERACTION_UNIT,  ///< psi = z / sqrt(z.z + softening^2), with z = X_i - X_j
  MFP_INTERACTION_LINEAR ///< psi = X_j - X_i
} MfpInteraction;

typedef struct {
  int predictor_count, channel_count;
  int width, block_count;    ///< of the agent; block_count is at least 1
  int condition_count;       ///< features of a window that shift the agent's modulation; may be 0
  int input_count;           ///< the agent's inputs at each step beside (X_i, t); may be 0
  int label_frequency_count; ///< pairs of a sine and a cosine of u that the agent receives beside u; may be 0
  MfpPredictorGraphon graphon;
  MfpInteraction interaction;
  double softening, sigma;
  double drift_gain; ///< the scale of the initial drift and interaction, which may be 0
  bool nash;         ///< the adjoint holds X_j fixed
  int step_count;
  const double *times; ///< [step_count + 1], increasing; copied
  int64_t tape_bytes;  ///< the limit on a rank's saved activations; 0 selects the default
} MfpPredictorsShape;

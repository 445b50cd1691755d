/// The branch network of a DeepONetCyl. It maps a window's features to the coefficients B_k(Phi) of each
/// target channel, and to the conditions that modulate the agent. It consists of a joint network of all
/// channels, a network that the target channels share, or the first followed by the second.
#pragma once

#include "nn/tape.h"
#include "tasks/forecast/point/features.h"

typedef struct {
  MfpFeatures features;
  int target_count, channel_count;
  MfpTape tape;                        ///< A sample is a window.
  MfpTensor joint_input, shared_input; ///< nullptr for an absent network

  /// Coefficient k of channel c in window w is at w * window_stride + c * channel_stride + k.
  MfpReal *coefficients, *coefficients_bar;
  int64_t window_stride, channel_stride;
  int condition_count;                  ///< the joint network's output, if there is one
  MfpReal *conditions, *conditions_bar; ///< [windows][MfpGetPaddedWidth(condition_count)]
} MfpBranch;

/// Creates a branch for at most `window_count` windows, with `term_count` coefficients for each channel.
PetscErrorCode MfpBranchCreate(MfpParameters parameters, const MfpDataset *data, MfpFeatures features,
                               int term_count, int window_count, MfpBranch *branch);

/// Computes the input features of one window. `normalizations` is [channels].
void MfpBranchSetInputs(MfpBranch *branch, int window, const MfpHistory *history,
                        const MfpNormalization *normalizations);

/// The layers of a DeepONetCyl. deeponet.c creates them, deeponet_apply.c evaluates the network, and
/// features.c evaluates Phi.
#pragma once

#include "nn/deeponet.h"

struct MfpDeepOnetLayers {
  MfpTrunk trunk;
  /// The trunk's last layer, [head_count * rank][width] and [head_count][rank], which the branch's
  /// coefficients combine into the trunk's head.
  MfpParameterBlock *basis, *basis_bias;

  /// The tensors of the branch's tape, which has one row and runs on the host.
  MfpTensor time_features, time_bias; ///< 1 and functions of time, and their term in the trunk's first layer
  MfpTensor branch_input;             ///< the functions of time, and then the whitened features
  MfpTensor coefficients;

  /// The whitened features are L^-1 (Phi - center), for a block-diagonal, lower triangular L.
  int group_size;          ///< the order of each block of L
  double *center, *factor; ///< [feature_count] and [feature_count][group_size]
  double *whitened;        ///< [feature_count] work space

  MfpTrunk feature_net; ///< phi, if it is learned
  MfpParameterBlock *feature_head;
  double *tile_values; ///< [label_mode_count or moment_count][MFP_TILE_SIZE] work space

  // Work space of a device, which is allocated on first use.
  double *partial_sums, *learned_values;
};

/// The host kernels of the features that are not learned, for one tile of particles.
MFP_SIMD_DECLARE(void, MfpAddPolynomialFeatures, MfpDeepOnet net, MfpParticleView particles, MfpRange tile,
                 double *features);
MFP_SIMD_DECLARE(void, MfpAddPolynomialFeaturesAdjoint, MfpDeepOnet net, MfpParticleView particles,
                 MfpRange tile, const double *features_bar, double *states_bar);

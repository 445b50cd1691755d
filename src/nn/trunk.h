/// A tanh perceptron of each particle's label and state, with a skip term that is linear in the state. Its
/// first layer's bias and its last layer, the head, come from the caller, who may compute them for each
/// population.
#pragma once

#include "nn/layers.h"
#include "nn/scaling.h"
#include "nn/trunk_device.h"

/// The host evaluates this many particles at a time, so that their activations stay in the cache.
enum { MFP_TILE_SIZE = 96 };

/// This rank's particles of one population.
typedef struct {
  int64_t count;
  const double *labels, *weights; ///< [count]; only the features need weights, which sum to 1 over the ranks
  const double *states;           ///< [state_count][count]
  MfpReal *tape; ///< optional [MfpDeepOnetGetTapeLength]: saves the host's activations for the adjoint
  /// Runs on the back end's device, and declares the accesses to all arrays of the call. Otherwise they are
  /// host arrays.
  bool uses_buffers;
} MfpParticleView;

typedef struct {
  int time_feature_count, width, depth;
  int output_count, gain_count; ///< each output has 0, 1 or state_count gains in its skip term
  const MfpScaling *state_scaling, *output_scaling; ///< the latter may be nullptr
  int64_t discontinuity_count;
  const double *discontinuities; ///< the labels between cells, each of which has its own bias
} MfpTrunkShape;

/// The caller's part of the weights, or of their gradient.
typedef struct {
  MfpReal *bias;      ///< [stride]
  MfpReal *head;      ///< [head_count][stride]
  MfpReal *head_bias; ///< [head_count], padded
} MfpTrunkWeights;

typedef struct {
  MfpPool pool;
  int64_t tile_size;
  MfpTape tape;
  MfpTensor inputs, cells, bias, head, head_bias, heads;
} MfpTrunkTape;

typedef struct {
  MfpPool pool;
  MfpTrunkShape shape;
  int state_count, head_count;
  MfpParameterBlock *time_weight; ///< [time_feature_count][width], from which the caller computes the bias
  MfpParameterBlock *input_weight, *cell_bias;
  MfpLinear hidden[MFP_MAX_LAYERS]; ///< [depth - 1]
  /// Each is one buffer of `weights_length`, which the caller accesses on the host.
  MfpTrunkWeights weights, weights_bar;
  int64_t weights_length;
  double *scalings;           ///< MfpTrunkTile.scalings
  MfpTrunkTape host, device;  ///< the latter is recorded on first use, if there are no fused kernels
  MfpFusedTrunkKernels fused; ///< created on first use
} MfpTrunk;

PetscErrorCode MfpTrunkCreate(MfpParameters parameters, const char *name, MfpTrunkShape shape,
                              MfpTrunk *trunk);

/// Copies the caller's scalings, which may have changed, to trunk->scalings.
void MfpTrunkUpdateScalings(MfpTrunk *trunk);

/// Returns the length of MfpParticleView.tape.
int64_t MfpTrunkGetTapeLength(const MfpTrunk *trunk, int64_t particle_count);

/// Computes y [output_count][range.count] for a range of the particles.
PetscErrorCode MfpTrunkApply(MfpTrunk *trunk, MfpParticleView particles, MfpRange range, double *y);

/// Sets weights_bar, and adds into the parameter gradient, and into states_bar [state_count][particles.count]
/// unless it is nullptr.
PetscErrorCode MfpTrunkApplyAdjoint(MfpTrunk *trunk, MfpParticleView particles, MfpRange range,
                                    const double *y_bar, double *states_bar);

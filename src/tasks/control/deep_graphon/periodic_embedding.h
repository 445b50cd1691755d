/// Maps each periodic state x with period L to the network inputs cos(2 pi x / L) and sin(2 pi x / L). A
/// feedback of x itself would be discontinuous where x wraps around, and its pathwise gradient would be
/// biased.
///
/// The cosine takes the state's index, and the sines follow all states.
#pragma once

#include "nn/deeponet.h"

typedef struct {
  MfpPool pool;
  int state_count, input_count;
  double *periods;             ///< [state_count] 0 for a state that is not periodic.
  double *inputs, *inputs_bar; ///< [input_count][particle count] of the latest call.
} MfpPeriodicEmbedding;

/// Keeps `periods` [state_count]. Sets `embedding` to nullptr, which the calls below take as the identity, if
/// all are 0.
PetscErrorCode MfpPeriodicEmbeddingCreate(MfpPool pool, int state_count, double periods[],
                                          MfpPeriodicEmbedding **embedding);

/// Points particles->states to the inputs, which are valid until the next call.
PetscErrorCode MfpPeriodicEmbeddingApply(MfpPeriodicEmbedding *embedding, MfpParticleView *particles);

/// Returns the array to which the network's adjoint must add, after MfpPeriodicEmbeddingApply.
double *MfpPeriodicEmbeddingBeginAdjoint(MfpPeriodicEmbedding *embedding, int64_t particle_count,
                                         double *states_bar);

/// Adds that array's derivatives to states_bar [state_count][particle_count], unless it is nullptr.
void MfpPeriodicEmbeddingEndAdjoint(const MfpPeriodicEmbedding *embedding, int64_t particle_count,
                                    double *states_bar);

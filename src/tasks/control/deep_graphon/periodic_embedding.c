#include "tasks/control/deep_graphon/periodic_embedding.h"

#include "backend/backend.h"

PetscErrorCode MfpPeriodicEmbeddingCreate(MfpPool pool, int state_count, double periods[],
                                          MfpPeriodicEmbedding **embedding)
{
  int input_count = state_count;

  PetscFunctionBegin;
  *embedding = nullptr;
  for (int s = 0; s < state_count; s++) input_count += periods[s] > 0;
  if (input_count == state_count) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(pool, 1, embedding));
  **embedding = (MfpPeriodicEmbedding){.pool = pool, .state_count = state_count, .input_count = input_count};
  (*embedding)->periods = periods;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPeriodicEmbeddingApply(MfpPeriodicEmbedding *embedding, MfpParticleView *particles)
{
  const int64_t count = particles->count;

  PetscFunctionBegin;
  if (!embedding) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpGrowArray(embedding->pool, embedding->input_count * count + 1, &embedding->inputs));
  PetscCall(MfpGrowArray(embedding->pool, embedding->input_count * count + 1, &embedding->inputs_bar));
  MfpBufferCopy(embedding->inputs, particles->states, embedding->state_count * count);
  double *sines = embedding->inputs + embedding->state_count * count;
  for (int s = 0; s < embedding->state_count; s++) {
    if (embedding->periods[s] == 0) continue;
    double *cosines = embedding->inputs + s * count;
    for (int64_t i = 0; i < count; i++) {
      const double angle = 2 * M_PI * cosines[i] / embedding->periods[s];
      cosines[i] = cos(angle);
      sines[i] = sin(angle);
    }
    sines += count;
  }
  particles->states = embedding->inputs;
  PetscFunctionReturn(PETSC_SUCCESS);
}

double *MfpPeriodicEmbeddingBeginAdjoint(MfpPeriodicEmbedding *embedding, int64_t particle_count,
                                         double *states_bar)
{
  if (!embedding || !states_bar) return states_bar;
  return memset(embedding->inputs_bar, 0, embedding->input_count * particle_count * sizeof *states_bar);
}

void MfpPeriodicEmbeddingEndAdjoint(const MfpPeriodicEmbedding *embedding, int64_t particle_count,
                                    double *states_bar)
{
  if (!embedding || !states_bar) return;
  const double *inputs = embedding->inputs, *inputs_bar = embedding->inputs_bar;
  MfpGetHostArray(states_bar, embedding->state_count * particle_count, MFP_READ_WRITE);
  int64_t sine = embedding->state_count * particle_count;
  for (int s = 0; s < embedding->state_count; s++)
    for (int64_t k = s * particle_count; k < (s + 1) * particle_count; k++) {
      if (embedding->periods[s] == 0) {
        states_bar[k] += inputs_bar[k];
      } else {
        states_bar[k] +=
            2 * M_PI / embedding->periods[s] * (inputs[k] * inputs_bar[sine] - inputs[sine] * inputs_bar[k]);
        sine++;
      }
    }
}

/// Runs the passes of an evaluator.
#include "graphon/mean_device.h"
#include "particles/pass_kernel.h"

void MfpSampleParticleNoise(const MfpLabels *labels, MfpRandomStream stream, MfpRole role, int64_t first,
                            int64_t count, double *values)
{
  const int64_t start = (labels->local.first + first) / labels->copy_count,
                sample_count = count / labels->copy_count;
  if (role == MFP_NORMAL) MFP_SIMD(MfpRandomNormal)(stream, start, sample_count, 1, values);
  else MFP_SIMD(MfpRandomUniform)(stream, start, sample_count, values);
  if (labels->copy_count == 1) return;
  enum { BLOCK_SIZE = 256 };
  const double pair_sum = role == MFP_NORMAL ? 0 : 1;
  for (int64_t end = sample_count; end > 0;
       end -= BLOCK_SIZE) { // Iterate backwards, so that no unread sample is overwritten.
    const int64_t begin = PetscMax(end - BLOCK_SIZE, 0);
    double block[BLOCK_SIZE], *antithetic_pairs = values + 2 * begin;
    memcpy(block, values + begin, (end - begin) * sizeof *block);
    for (int64_t k = 0; k < end - begin; k++)
      antithetic_pairs[2 * k] = block[k], antithetic_pairs[2 * k + 1] = pair_sum - block[k];
  }
}

void MfpSampleCommonNoise(MfpRandomStream stream, MfpRole role, double *value)
{
  stream.purpose = MfpGetCommonPurpose(stream);
  if (role == MFP_COMMON_NORMAL) MFP_SIMD(MfpRandomNormal)(stream, 0, 1, 1, value);
  else MFP_SIMD(MfpRandomUniform)(stream, 0, 1, value);
}

/// A range of this rank's particles in one population.
typedef struct {
  int population;
  int64_t first, count;
} ParticleSpan;

static int GetFieldIndex(const MfpChunk *chunk, ParticleSpan span)
{
  return span.population * chunk->group->field_count + chunk->index;
}

static double *GetSpanAddress(const MfpStridedArray *array, ParticleSpan span)
{
  return *array->base + array->offset + span.population * array->population_stride +
         span.first * array->particle_stride;
}

static void FillChunk(MfpEvaluator evaluator, const MfpChunk *chunk, MfpRandomStream stream,
                      ParticleSpan span)
{
  double *values = GetSpanAddress(&chunk->array, span);
  stream.sample += span.population;
  stream.component = chunk->index;
  if (chunk->group)
    MfpMeanEvaluate(chunk->group->mean, GetFieldIndex(chunk, span), span.first, span.count, values);
  else if (chunk->role == MFP_NORMAL || chunk->role == MFP_UNIFORM)
    MfpSampleParticleNoise(evaluator->plan.labels, stream, chunk->role, span.first, span.count, values);
  else if (span.first == 0) MfpSampleCommonNoise(stream, chunk->role, values);
}

static void BindArguments(struct MfpPassArguments *arguments, ParticleSpan span)
{
  for (int k = 0; k < arguments->count; k++)
    arguments->pointers[k] = GetSpanAddress(&arguments->arrays[k], span);
}

static void RunSpan(MfpEvaluator evaluator, MfpPass *pass, MfpRandomStream stream, ParticleSpan span)
{
  for (int k = 0; k < pass->in.chunk_count; k++) FillChunk(evaluator, &pass->in.chunks[k], stream, span);
  BindArguments(&pass->in, span);
  BindArguments(&pass->out, span);
  MfpProgramRun(pass->program, span.count, (const double *const *)pass->in.pointers, pass->out.pointers);
  for (int k = 0; k < pass->out.chunk_count; k++) {
    const MfpChunk *chunk = &pass->out.chunks[k];
    MfpMeanProject(chunk->group->mean, GetFieldIndex(chunk, span), span.first, span.count,
                   GetSpanAddress(&chunk->array, span));
  }
}

static void RunProgramOnHost(MfpEvaluator evaluator, MfpPass *pass, MfpRandomStream stream)
{
  const int64_t local_count =
      pass->out.count || pass->out.chunk_count ? evaluator->plan.labels->local.count : 0;

  memset(pass->message, 0,
         sizeof(double) * (pass->group_count ? pass->groups[0].offset : pass->message_size));
  for (int k = 0; k < pass->group_count; k++)
    MfpMeanBegin(pass->groups[k].mean, pass->message + pass->groups[k].offset);
  for (int population = 0; population < evaluator->plan.population_count; population++)
    for (int64_t first = 0; first < local_count; first += evaluator->chunk_size)
      RunSpan(evaluator, pass, stream,
              (ParticleSpan){.population = population,
                             .first = first,
                             .count = PetscMin(evaluator->chunk_size, local_count - first)});
}

static PetscErrorCode RunPass(MfpEvaluator evaluator, MfpPass *pass, MfpRandomStream stream)
{
  const MfpFusedReduction *reduction = &evaluator->plan.fused_reduction;
  const bool has_reduction = reduction->unpack && pass == &evaluator->passes[evaluator->reduction_pass];

  PetscFunctionBegin;
  if (evaluator->is_on_device) PetscCall(MfpPassKernelRun(evaluator, pass, stream));
  else RunProgramOnHost(evaluator, pass, stream);
  if (has_reduction && reduction->pack) PetscCall(reduction->pack(reduction->context, pass->message));
  if (pass->message_size)
    PetscCall(MfpBufferAllreduceSum(evaluator->plan.labels->comm, pass->message_size, pass->message));
  for (int k = 0; k < pass->group_count; k++)
    PetscCall((evaluator->is_on_device ? MfpMeanFinishOnDevice : MfpMeanFinish)(pass->groups[k].mean));
  for (int k = 0; k < pass->pair_count; k++) PetscCall(MfpPairsSum(&pass->pairs[k]));
  if (has_reduction) PetscCall(reduction->unpack(reduction->context, pass->message));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEvaluatorRun(MfpEvaluator evaluator, const MfpInputs *inputs, double *const outputs[])
{
  PetscFunctionBegin;
  evaluator->times[0] = inputs->time;
  evaluator->times[1] = inputs->step_size;
  evaluator->times[2] = inputs->scale;
  for (int role = 0; role < MFP_ROLE_COUNT; role++) evaluator->arrays[role] = (double *)inputs->arrays[role];
  for (int k = 0; k < evaluator->plan.output_count; k++) evaluator->outputs[k] = outputs[k];
  for (int k = 0; k < evaluator->pass_count; k++)
    PetscCall(RunPass(evaluator, &evaluator->passes[k], inputs->stream));
  PetscFunctionReturn(PETSC_SUCCESS);
}

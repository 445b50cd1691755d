/// The internal structure of an evaluator. passes.c builds it, and evaluator.c and pass_kernel.c run it.
#pragma once

#include "graphon/mean.h"
#include "particles/evaluator.h"
#include "particles/pairs.h"

/// The values of a formula are at *base + offset + population population_stride + particle particle_stride.
typedef struct {
  double *const *base;
  int64_t offset, population_stride;
  int particle_stride; ///< 0 for a scalar, or for the values of one chunk.
} MfpStridedArray;

/// The means under one graphon that one allreduce carries.
typedef struct {
  MfpExpr graphon;
  bool transposed;
  int field_count; ///< For each population.
  MfpMeanOperator mean;
  int64_t offset; ///< The offset in the message.
} MfpMeanGroup;

/// Values that are generated just before the program reads them, or projected just after it runs.
typedef struct {
  MfpStridedArray array;     ///< Unset for a generated chunk on a device, whose kernel stores none.
  const MfpMeanGroup *group; ///< nullptr for random samples.
  MfpRole role;              ///< The role of the random samples.
  int index;                 ///< The component of the random samples, or the field index.
  int argument;              ///< The program's input that a generated chunk supplies.
} MfpChunk;

/// One pass over the particles, and the exchange that follows it.
typedef struct {
  MfpProgram program;
  struct MfpPassArguments {
    int count, chunk_count;
    MfpStridedArray *arrays;
    double **pointers;
    MfpChunk *chunks;
  } in, out;
  MfpOutputKind *kinds;         ///< [out.count]
  struct MfpPassKernel *kernel; ///< nullptr on the CPU, and for a pass without outputs.
  int group_count;
  MfpMeanGroup *groups;
  int pair_count;
  MfpPairs *pairs;
  int64_t message_size;
  double *message; ///< The fused reduction, global means [populations][means], then the groups' moments.
} MfpPass;

struct MfpEvaluator_ {
  MfpEvaluatorPlan plan; ///< A copy of the plan, without its outputs.
  int pass_count, reduction_pass;
  MfpPass *passes;
  bool is_on_device;
  int chunk_size; ///< The number of particles in one run of a program on the CPU.
  double *chunks; ///< [chunk count][chunk_size], or [fields][populations][local particles] on a device.
  double *cache;  ///< Values that are stored between passes.
  double times[3], *time_base;
  double *arrays[MFP_ROLE_COUNT];
  double **outputs; ///< [output_count]
};

/// Returns the purpose of the samples that are common to a population whose particles sample `stream`.
static inline MfpRandomPurpose MfpGetCommonPurpose(MfpRandomStream stream)
{
  return stream.purpose == MFP_DRAW_BROWNIAN ? MFP_DRAW_COMMON : MFP_DRAW_LAW;
}

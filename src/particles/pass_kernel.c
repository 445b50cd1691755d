#include "particles/pass_kernel.h"

#include "backend/launch.h"
#include "graphon/mean_device.h"
#include "kernels/pass.h"

static const char random_source[] = {
#embed "../kernels/random.h" suffix(, 0)
};
static const char pass_source[] = {
#embed "../kernels/pass.h" suffix(, 0)
};

enum : int {
  MAX_BLOCK_COUNT = 4096,     ///< Fixed, so that the order of the sums does not depend on the device.
  MAX_PARAMETER_BYTES = 32764 ///< CUDA's limit.
};

/// The range of one array that a pass reads or writes.
typedef struct {
  double *const *base;
  int64_t first, end;
  MfpAccess access;
  double *device; ///< The device address of element `first` in the current launch.
} ArrayAccess;

typedef struct MfpPassKernel {
  MfpKernel kernel;
  int access_count;
  ArrayAccess *accesses; ///< Inputs precede outputs.
  int *operand_accesses; ///< [inputs + outputs] the index in `accesses`, or -1.
  double *block_sums;
  unsigned *finished_counts;

  // The parts of the kernel's parameter.
  MfpPassHeader *header;
  MfpMeanView *means;
  MfpPassOperand *operands;
} MfpPassKernel;

static bool IsTime(MfpEvaluator evaluator, const MfpStridedArray *array)
{
  return array->base == &evaluator->time_base;
}

/// Extends the access to the base of `array`, or adds one. Returns its index.
static int AddAccess(MfpEvaluator evaluator, MfpPassKernel *kernel, const MfpStridedArray *array,
                     MfpAccess access)
{
  const int64_t end = array->offset + (evaluator->plan.population_count - 1) * array->population_stride +
                      (array->particle_stride ? evaluator->plan.labels->local.count : 1);
  ArrayAccess *range = kernel->accesses, *last = kernel->accesses + kernel->access_count;

  while (range < last && (range->base != array->base || range->access != access)) range++;
  if (range == last)
    kernel->accesses[kernel->access_count++] =
        (ArrayAccess){.base = array->base, .first = array->offset, .access = access};
  range->first = PetscMin(range->first, array->offset);
  range->end = PetscMax(range->end, end);
  return (int)(range - kernel->accesses);
}

static PetscErrorCode ListAccesses(MfpPool pool, MfpEvaluator evaluator, const MfpPass *pass)
{
  MfpPassKernel *kernel = pass->kernel;
  const int input_count = pass->in.count, count = input_count + pass->out.count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, &kernel->accesses));
  PetscCall(MfpAllocate(pool, count, &kernel->operand_accesses));
  for (int k = 0; k < count; k++) {
    const MfpStridedArray *array = k < input_count ? &pass->in.arrays[k] : &pass->out.arrays[k - input_count];
    const MfpAccess access = k < input_count                                     ? MFP_READ
                             : pass->kinds[k - input_count] == MFP_OUTPUT_STORED ? MFP_WRITE
                                                                                 : MFP_READ_WRITE;
    kernel->operand_accesses[k] =
        !array->base || IsTime(evaluator, array) ? -1 : AddAccess(evaluator, kernel, array, access);
    kernel->operands[k].population_stride = array->population_stride;
  }
  for (const MfpChunk *chunk = pass->in.chunks; chunk < pass->in.chunks + pass->in.chunk_count; chunk++)
    kernel->operands[chunk->argument].component = chunk->index;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void WriteLoaders(MfpEvaluator evaluator, const MfpPass *pass, FILE *stream)
{
  int mean_count = 0;

  for (int k = 0; k < pass->in.count; k++) {
    const MfpStridedArray *array = &pass->in.arrays[k];
    if (array->base)
      fprintf(stream, "#define MFP_LOAD_%d %s\n", k,
              IsTime(evaluator, array) ? "LoadValue"
              : array->particle_stride ? "LoadElement"
                                       : "LoadScalar");
  }
  for (const MfpChunk *chunk = pass->in.chunks; chunk < pass->in.chunks + pass->in.chunk_count; chunk++) {
    fprintf(stream, "#define MFP_LOAD_%d(...) ", chunk->argument);
    if (chunk->group)
      fprintf(stream, "LoadMean(__VA_ARGS__, %d, %d)\n", mean_count++, MfpMeanGetOrder(chunk->group->mean));
    else
      fprintf(stream, "LoadSample(__VA_ARGS__, %d, %d)\n",
              chunk->role == MFP_NORMAL || chunk->role == MFP_COMMON_NORMAL,
              chunk->role == MFP_COMMON_NORMAL || chunk->role == MFP_COMMON_UNIFORM);
  }
  fprintf(stream, "enum { MFP_MEAN_COUNT = %d, MFP_COPY_COUNT = %d };\n", mean_count,
          evaluator->plan.labels->copy_count);
}

static PetscErrorCode CompileKernel(MfpEvaluator evaluator, const MfpPass *pass)
{
  char *loaders = nullptr;
  size_t length;
  FILE *stream = open_memstream(&loaders, &length);

  PetscFunctionBegin;
  PetscCheck(stream, PETSC_COMM_SELF, PETSC_ERR_MEM, "could not generate the kernel of a pass");
  WriteLoaders(evaluator, pass, stream);
  PetscErrorCode error_code = fclose(stream) ? PETSC_ERR_MEM : PETSC_SUCCESS;
  if (!error_code)
    error_code = MfpProgramCreateKernel(
        pass->program, (const char *[]){loaders, random_source, mfp_means_source, pass_source, nullptr},
        "RunPass", &pass->kernel->kernel);
  free(loaders);
  PetscFunctionReturn(error_code);
}

static PetscErrorCode AllocateParameter(MfpPool pool, MfpEvaluator evaluator, const MfpPass *pass)
{
  const int operand_count = pass->in.count + pass->out.count;
  MfpPassKernel *kernel = pass->kernel;
  int constant_count, mean_count = 1; // The kernel's array has one spare element.
  const double *constants = MfpProgramGetConstants(pass->program, &constant_count);

  PetscFunctionBegin;
  for (int k = 0; k < pass->in.chunk_count; k++) mean_count += pass->in.chunks[k].group != nullptr;
  const size_t byte_count = sizeof *kernel->header + mean_count * sizeof *kernel->means +
                            operand_count * sizeof *kernel->operands + constant_count * sizeof *constants;
  MfpCheck(
      byte_count <= MAX_PARAMETER_BYTES, evaluator->plan.labels->comm,
      "the model is too large for a device: a pass has %d arrays and %d constants, which take %zu bytes of "
      "kernel parameters, and the maximum is %d; use run.device = cpu",
      operand_count, constant_count, byte_count, MAX_PARAMETER_BYTES);
  PetscCall(MfpAllocateBytes(pool, 1, byte_count, &kernel->header));
  kernel->means = (MfpMeanView *)(kernel->header + 1);
  kernel->operands = (MfpPassOperand *)(kernel->means + mean_count);
  memcpy(kernel->operands + operand_count, constants, constant_count * sizeof *constants);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPassKernelCreate(MfpPool pool, MfpEvaluator evaluator, MfpPass *pass)
{
  const MfpRange local = evaluator->plan.labels->local;
  const int population_count = evaluator->plan.population_count;
  bool has_sums = false;

  PetscFunctionBegin;
  for (MfpMeanGroup *group = pass->groups; group < pass->groups + pass->group_count; group++)
    PetscCall(MfpMeanSetUpDevice(pool, group->mean, group->field_count, pass->message + group->offset));
  if (pass->out.count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(pool, 1, &pass->kernel));
  MfpPassKernel *kernel = pass->kernel;
  PetscCall(AllocateParameter(pool, evaluator, pass));
  PetscCall(ListAccesses(pool, evaluator, pass));
  const int64_t block_count =
      PetscMin(MfpDivideRoundingUp(local.count, MFP_PASS_THREAD_COUNT * MFP_PARTICLES_PER_THREAD),
               MfpDivideRoundingUp(MAX_BLOCK_COUNT, population_count));
  *kernel->header = (MfpPassHeader){
      .first_particle = local.first, .particle_count = local.count, .block_count = block_count};
  for (int k = 0; k < pass->out.count; k++) has_sums |= pass->kinds[k] == MFP_OUTPUT_SUMMED;
  if (has_sums) {
    PetscCall(MfpBufferCreate(pool, population_count * block_count * pass->out.count, &kernel->block_sums));
    PetscCall(MfpBufferCreate(pool, population_count, &kernel->finished_counts));
  }
  PetscCall(CompileKernel(evaluator, pass));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LaunchPass(MfpEvaluator evaluator, const MfpPass *pass, MfpRandomStream stream)
{
  const int population_count = evaluator->plan.population_count, input_count = pass->in.count;
  MfpPassKernel *kernel = pass->kernel;
  MfpPassHeader *header = kernel->header;
  MfpMeanView *mean = kernel->means;

  header->stream = stream;
  header->common_purpose = MfpGetCommonPurpose(stream);
  header->block_sums = MfpGetDeviceArray(kernel->block_sums,
                                         population_count * header->block_count * pass->out.count, MFP_WRITE);
  header->finished_counts = MfpGetDeviceArray(kernel->finished_counts, population_count, MFP_READ_WRITE);
  for (const MfpChunk *chunk = pass->in.chunks; chunk < pass->in.chunks + pass->in.chunk_count; chunk++)
    if (chunk->group) *mean++ = MfpMeanGetView(chunk->group->mean, chunk->index);
  for (ArrayAccess *range = kernel->accesses; range < kernel->accesses + kernel->access_count; range++)
    range->device = MfpGetDeviceArray(*range->base + range->first, range->end - range->first, range->access);
  for (int k = 0; k < input_count + pass->out.count; k++) {
    const MfpStridedArray *array = k < input_count ? &pass->in.arrays[k] : &pass->out.arrays[k - input_count];
    const int index = kernel->operand_accesses[k];
    if (IsTime(evaluator, array)) kernel->operands[k].value = evaluator->times[array->offset];
    else if (index >= 0 && kernel->accesses[index].device)
      kernel->operands[k].data =
          kernel->accesses[index].device + (array->offset - kernel->accesses[index].first);
  }
  return MfpKernelLaunch(kernel->kernel,
                         (MfpLaunchShape){.block_count = population_count * header->block_count,
                                          .thread_count = MFP_PASS_THREAD_COUNT},
                         header);
}

PetscErrorCode MfpPassKernelRun(MfpEvaluator evaluator, const MfpPass *pass, MfpRandomStream stream)
{
  PetscFunctionBegin;
  MfpBufferZero(pass->message, pass->message_size);
  if (pass->kernel && evaluator->plan.labels->local.count) PetscCall(LaunchPass(evaluator, pass, stream));
  for (const MfpChunk *chunk = pass->out.chunks; chunk < pass->out.chunks + pass->out.chunk_count; chunk++)
    PetscCall(MfpMeanProjectOnDevice(chunk->group->mean, chunk->index,
                                     *chunk->array.base + chunk->array.offset,
                                     chunk->array.population_stride));
  for (int k = 0; k < pass->group_count; k++) PetscCall(MfpMeanReduceOnDevice(pass->groups[k].mean));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Runs a program on the CPU, and decides when to compile it to native code.
#include <dlfcn.h>

#include "backend/cpu/native.h"
#include "formula/generate.h"
#include "formula/machine.h"
#include "kernels/map_single.h"
#include "kernels/vector.h"

static const char vector_source[] = {
#embed "../kernels/vector.h" suffix(, 0)
};
static const char map_source[] = {
#embed "../kernels/map.h" suffix(, 0)
};
static const char single_source[] = {
#embed "../kernels/map_single.h" suffix(, 0)
};

// The cost model, in seconds: what native code saves on one instruction and element, and what compilation
// costs.
constexpr double INSTRUCTION_SAVING = 1e-10;
constexpr double COMPILER_START_COST = 0.1;
constexpr double COMPILER_INSTRUCTION_COST = 0.01;
constexpr double CACHE_LOOKUP_COST = 5e-4;

/// The interpreter's dispatch of one instruction costs as much as this many elements, which dominates short
/// arrays.
constexpr double DISPATCH_ELEMENT_COUNT = 100;

/// Later runs reuse the cache, so a run compiles once it would save this fraction of the cost.
constexpr double REPAID_FRACTION = 0.2;

/// Larger programs spill so many registers that native code gains little.
constexpr int MAX_NATIVE_SLOT_COUNT = 400;

static char *GenerateSource(MfpProgram program)
{
  char *source = nullptr;
  size_t length;
  FILE *stream = open_memstream(&source, &length);

  if (!stream) return nullptr;
  fprintf(stream, "#define MFP_JIT\n#define MFP_HAS_LIBMVEC %d\n#define MFP_GROUP_SIZE %d\n", MFP_HAS_LIBMVEC,
          MFP_GROUP_SIZE);
  MfpProgramWriteLists(program, false, stream);
  if (program->is_single_precision)
    fprintf(stream, "#define MFP_SINGLE_PRECISION\n%s%s", map_source, single_source);
  else
    fprintf(
        stream,
        "%s%s_Static_assert(MFP_ROUNDING_SIGNATURE == %d, \"would not round as the interpreter does\");\n",
        vector_source, map_source, MFP_SIMD(MfpMachineGetRoundingSignature)());
  if (fclose(stream) == 0) return source;
  free(source);
  return nullptr;
}

/// On any failure, such as a host without a compiler, the program stays interpreted; -info prints the reason.
static void LoadNativeKernel(MfpProgram program, bool is_lookup_only)
{
#define COMMON_FLAGS "-O2", "-fopenmp-simd", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"
  static const char *const flags[][12] = {
      [MFP_ISA_GENERIC] = {COMMON_FLAGS},
      [MFP_ISA_AVX2] = {COMMON_FLAGS, "-mavx2", "-mfma"},
      [MFP_ISA_AVX512] = {COMMON_FLAGS, "-mfma", "-mavx512vl", "-mavx512dq", "-mprefer-vector-width=512"}};
  char *source = GenerateSource(program);
  MfpCacheEntry entry = {.source = source, .is_lookup_only = is_lookup_only};
  void *module = source ? MfpNativeLoadModule(&entry, flags[mfp_isa]) : nullptr;

  free(source);
  program->native_kernel = module ? (MfpMapKernel)dlsym(module, "RunMap") : nullptr;
  program->native_isa = mfp_isa;
  if (!module && !is_lookup_only)
    (void)PetscInfo(nullptr, "A formula stays interpreted: %s\n", entry.failure);
}

void MfpProgramExpectElements(MfpProgram program, double element_count)
{
  const char *policy = getenv("MFP_COMPILE");
  const int instruction_count = program->block_code.instruction_count;
  const double saving = INSTRUCTION_SAVING * instruction_count;
  const double lookup_count = CACHE_LOOKUP_COST / saving,
               compile_count = REPAID_FRACTION *
                               (COMPILER_START_COST + COMPILER_INSTRUCTION_COST * instruction_count) / saving;

  if (element_count < program->next_review_count) return;
  program->next_review_count = INFINITY;
  if (instruction_count == 0 || (policy && strcmp(policy, "never") == 0) ||
      !MfpProgramIsCompilable(program) ||
      PetscMax(program->slot_count, instruction_count) > MAX_NATIVE_SLOT_COUNT)
    return;
  const bool should_compile = element_count >= compile_count || (policy && strcmp(policy, "always") == 0);
  if (should_compile || element_count >= lookup_count) LoadNativeKernel(program, !should_compile);
  if (!should_compile && !program->native_kernel)
    program->next_review_count = element_count < lookup_count ? lookup_count : compile_count;
}

void MfpProgramUseSinglePrecision(MfpProgram program)
{
  program->is_single_precision = true;
  MfpProgramExpectElements(program, INFINITY);
}

bool MfpProgramIsNative(MfpProgram program)
{
  return program->native_kernel && program->native_isa == mfp_isa;
}

/// Interprets elements [first, end) of one repetition.
static void InterpretRange(MfpProgram program, int64_t first, int64_t end, int64_t repetition,
                           const int64_t repeat_strides[], const double *const inputs[])
{
  for (int k = 0; k < program->input_count; k++) {
    MfpSlot *slot = &program->slots[k];
    if (slot->role == MFP_SLOT_UNUSED) continue;
    const double *input = inputs[k] + (repetition ? repetition * repeat_strides[k] : 0);
    if (slot->is_array) slot->data = (double *)input;
    else MfpSlotBroadcast(slot, *input);
  }
  if (program->uniform_code.instruction_count)
    MFP_SIMD(MfpMachineRun)(&program->uniform_code, program->slots, 0, MFP_GROUP_SIZE, MFP_GROUP_SIZE);
  MFP_SIMD(MfpMachineRun)(&program->block_code, program->slots, first, end, program->block_size);
}

void MfpProgramRunRepeatedly(MfpProgram program, int64_t count, int64_t repeat_count,
                             const int64_t repeat_strides[], const double *const inputs[],
                             double *const outputs[])
{
  MfpSlot *output_slots = program->slots + program->input_count;

  if (count == 0 || repeat_count == 0) return;
  program->element_count += ((double)count + DISPATCH_ELEMENT_COUNT) * (double)repeat_count;
  if (program->element_count >= program->next_review_count)
    MfpProgramExpectElements(program, program->element_count);
  for (int k = 0; k < program->output_count; k++) {
    if (output_slots[k].is_array) output_slots[k].data = outputs[k];
    else MfpSlotBroadcast(&output_slots[k], 0);
    program->output_pointers[k] = output_slots[k].data;
  }

  // The remainder follows all complete groups in both modes, which fixes the order of the sums.
  const int64_t grouped_count = count - count % MFP_GROUP_SIZE;
  const bool is_one_range = repeat_count == 1 && !MfpProgramIsNative(program);
  if (is_one_range) InterpretRange(program, 0, count, 0, nullptr, inputs);
  else if (!MfpProgramIsNative(program))
    for (int64_t r = 0; r < repeat_count; r++)
      InterpretRange(program, 0, grouped_count, r, repeat_strides, inputs);
  else
    program->native_kernel(&(MfpMapArguments){.count = grouped_count,
                                              .repeat_count = repeat_count,
                                              .repeat_strides = repeat_strides,
                                              .inputs = inputs,
                                              .outputs = program->output_pointers,
                                              .constants = program->constants});
  for (int64_t r = 0; r < repeat_count && grouped_count < count && !is_one_range; r++)
    InterpretRange(program, grouped_count, count, r, repeat_strides, inputs);

  for (int k = 0; k < program->output_count; k++) {
    const double *lanes = output_slots[k].data;
    static_assert(MFP_GROUP_SIZE == 8);
    if (output_slots[k].role == MFP_SLOT_SUMMED_OUTPUT)
      *outputs[k] +=
          ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
  }
}

void MfpProgramRun(MfpProgram program, int64_t count, const double *const inputs[], double *const outputs[])
{
  MfpProgramRunRepeatedly(program, count, 1, nullptr, inputs, outputs);
}

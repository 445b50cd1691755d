/// The CPU driver of a compiled program. It follows the program's lists (see formula/generate.h) and
/// kernels/vector.h, and processes MFP_GROUP_SIZE elements at a time.
#ifndef MFP_JIT
#pragma once
#endif

typedef struct {
  long long count; ///< A multiple of MFP_GROUP_SIZE.
  long long repeat_count;
  const __INT64_TYPE__ *repeat_strides; ///< [inputs]; nullptr for one repetition.
  const double *const *inputs;
  double *const *outputs;
  const double *constants;
} MfpMapArguments;

/// A summed output has MFP_GROUP_SIZE partial sums.
typedef void (*MfpMapKernel)(const MfpMapArguments *arguments);

#if defined(MFP_JIT) && !defined(MFP_SINGLE_PRECISION)
// Each statement is repeated for the vectors of a group, which interleaves their dependency chains.
#if MFP_GROUP_SIZE == MFP_VECTOR_WIDTH
#define FOR_VECTORS(X, ...) X(0, __VA_ARGS__)
#elif MFP_GROUP_SIZE == 2 * MFP_VECTOR_WIDTH
#define FOR_VECTORS(X, ...) X(0, __VA_ARGS__) X(1, __VA_ARGS__)
#else
#define FOR_VECTORS(X, ...) X(0, __VA_ARGS__) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__)
#endif
#define MfpApply_INVERSE_ROOT(x, y, z) MfpComputeInverseRoot(x, vector_index)

#define BROADCAST_ONE(v, slot, value) s[v][slot] = MfpBroadcastVector(value);
#define LOAD_ONE(v, slot, offset) \
  s[v][slot] = MfpLoadVector(pointer_##slot + (offset) + v * MFP_VECTOR_WIDTH);
#define STORE_ONE(v, slot, offset) \
  MfpStoreVector(pointer_##slot + (offset) + v * MFP_VECTOR_WIDTH, s[v][slot]);
#define EXECUTE_ONE(v, op, out, a, b, c)                  \
  {                                                       \
    enum { vector_index = v };                            \
    s[v][out] = MfpApply_##op(s[v][a], s[v][b], s[v][c]); \
  }

#define BIND_INPUT(slot, k) const double *pointer_##slot = arguments->inputs[k];
#define BIND_OUTPUT(slot, k) double *const pointer_##slot = arguments->outputs[k];
#define ADVANCE_INPUT(slot, k) pointer_##slot += arguments->repeat_strides[k];
#define LOAD_CONSTANT(slot, k) FOR_VECTORS(BROADCAST_ONE, slot, arguments->constants[k])
#define LOAD_UNIFORM(slot, k) FOR_VECTORS(BROADCAST_ONE, slot, *pointer_##slot)
#define LOAD_ELEMENTS(slot, k) FOR_VECTORS(LOAD_ONE, slot, i)
#define STORE_ELEMENTS(slot, k) FOR_VECTORS(STORE_ONE, slot, i)
#define LOAD_SUMS(slot, k) FOR_VECTORS(LOAD_ONE, slot, 0)
#define STORE_SUMS(slot, k) FOR_VECTORS(STORE_ONE, slot, 0)
#define EXECUTE(...) FOR_VECTORS(EXECUTE_ONE, __VA_ARGS__)

void RunMap(const MfpMapArguments *arguments)
{
  const long long count = arguments->count;
  MfpDoubleVector s[MFP_GROUP_SIZE / MFP_VECTOR_WIDTH][MFP_SLOT_COUNT];

  MFP_UNIFORM_INPUTS(BIND_INPUT);
  MFP_ARRAY_INPUTS(BIND_INPUT);
  MFP_STORED_OUTPUTS(BIND_OUTPUT);
  MFP_ADDED_OUTPUTS(BIND_OUTPUT);
  MFP_SUMMED_OUTPUTS(BIND_OUTPUT);
  MFP_CONSTANTS(LOAD_CONSTANT);
  MFP_SUMMED_OUTPUTS(LOAD_SUMS);
  for (long long remaining_count = arguments->repeat_count;;) {
    MFP_UNIFORM_INPUTS(LOAD_UNIFORM);
    MFP_UNIFORM_CODE(EXECUTE);
    for (long long i = 0; i < count; i += MFP_GROUP_SIZE) {
      MFP_ARRAY_INPUTS(LOAD_ELEMENTS);
      MFP_ADDED_OUTPUTS(LOAD_ELEMENTS);
      MFP_ELEMENT_CODE(EXECUTE);
      MFP_STORED_OUTPUTS(STORE_ELEMENTS);
      MFP_ADDED_OUTPUTS(STORE_ELEMENTS);
    }
    if (--remaining_count == 0) break;
    MFP_UNIFORM_INPUTS(ADVANCE_INPUT);
    MFP_ARRAY_INPUTS(ADVANCE_INPUT);
  }
  MFP_SUMMED_OUTPUTS(STORE_SUMS);
}
#endif

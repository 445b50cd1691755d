#include "formula/machine.h"

#include "kernels/vector.h"

enum : int { WIDTH = MFP_VECTOR_WIDTH, VECTOR_COUNT = MFP_GROUP_SIZE / WIDTH };

/// An operand within one block. With a step of zero, every group of lanes is at the same address.
typedef struct {
  double *data;
  ptrdiff_t step;
} Operand;

static inline Operand GetOperand(const MfpSlot *slot, ptrdiff_t start)
{
  return (Operand){slot->data + slot->is_array * start, slot->step};
}

static inline double GetElement(Operand x, int i)
{
  return x.data[x.step ? i : 0];
}

// `out` may equal an operand, but must not otherwise overlap one.
#define EVALUATE_LANES(lane_count, value)                                             \
  _Pragma("omp simd") for (int k = 0; k < (lane_count); k++)                          \
  {                                                                                   \
    __attribute__((unused)) const double a = x.data[k], b = y.data[k], c = z.data[k]; \
    out[k] = value;                                                                   \
  }

#define EVALUATE_VECTORS(value)                                                  \
  for (int k = 0; k < MFP_GROUP_SIZE; k += WIDTH) {                              \
    const MfpDoubleVector a = MfpLoadVector(x.data + k);                         \
    __attribute__((unused)) const MfpDoubleVector b = MfpLoadVector(y.data + k); \
    MfpStoreVector(out + k, value);                                              \
  }

/// Complete groups of lanes must round as in kernels/map.h. The remainder is never compiled.
#define EVALUATE_GROUPS(group, value)                                            \
  _Pragma("GCC unroll 4") for (; n >= MFP_GROUP_SIZE; n -= MFP_GROUP_SIZE)       \
  {                                                                              \
    group;                                                                       \
    out += MFP_GROUP_SIZE, x.data += x.step, y.data += y.step, z.data += z.step; \
  }                                                                              \
  EVALUATE_LANES(n, value)

#define ARITHMETIC_CASE(op, name, operands, cost, value) \
  case MFP_##op: EVALUATE_GROUPS(EVALUATE_LANES(MFP_GROUP_SIZE, value), value) break;
#define LIBRARY_CASE(op, name, operands, cost, value) \
  case MFP_##op: EVALUATE_GROUPS(EVALUATE_VECTORS(MfpApply_##op(a, b, b)), value) break;

/// Computes out += x z, or out += (x - y) z if `subtract`. If out.step is zero, lane k sums the elements
/// whose index is k modulo MFP_GROUP_SIZE.
__attribute__((always_inline)) static inline void
AccumulateProducts(int n, bool subtract, Operand x, Operand y, Operand z, Operand out, bool is_sum)
{
  MfpDoubleVector sums[VECTOR_COUNT];

  for (int v = 0; v < VECTOR_COUNT && is_sum; v++) sums[v] = MfpLoadVector(out.data + v * WIDTH);
  for (; n >= MFP_GROUP_SIZE; n -= MFP_GROUP_SIZE) {
    for (int v = 0, k = 0; v < VECTOR_COUNT; v++, k += WIDTH) {
      const MfpDoubleVector a = MfpLoadVector(x.data + k);
      sums[v] = MfpApply_MULTIPLY_ADD(subtract ? a - MfpLoadVector(y.data + k) : a, MfpLoadVector(z.data + k),
                                      is_sum ? sums[v] : MfpLoadVector(out.data + k));
      if (!is_sum) MfpStoreVector(out.data + k, sums[v]);
    }
    out.data += out.step, x.data += x.step, y.data += y.step, z.data += z.step;
  }
  for (int v = 0; v < VECTOR_COUNT && is_sum; v++) MfpStoreVector(out.data + v * WIDTH, sums[v]);
  for (int k = 0; k < n; k++)
    out.data[k] = MFP_FMA(x.data[k] - (subtract ? y.data[k] : 0), z.data[k], out.data[k]);
}

static void InvokeCallback(const MfpCallSite *call, const MfpSlot slots[], ptrdiff_t start, int n)
{
  for (int k = 0; k < call->operand_count + call->result_count; k++)
    call->pointers[k] = GetOperand(&slots[call->slots[k]], start).data;
  call->function(call->context, n, (const double *const *)call->pointers,
                 call->pointers + call->operand_count);
}

// NOLINTNEXTLINE(readability-function-size,readability-function-cognitive-complexity): one case per operation
static inline void ExecuteInstruction(const MfpInstruction *instruction, const MfpSlot slots[],
                                      ptrdiff_t start, int n)
{
  const Operand destination = GetOperand(&slots[instruction->out], start);
  double *out = destination.data;
  Operand x = GetOperand(&slots[instruction->in[0]], start),
          y = GetOperand(&slots[instruction->in[1]], start),
          z = GetOperand(&slots[instruction->in[2]], start);

  if (instruction->op == MFP_INVERSE_ROOT) {
    EVALUATE_GROUPS(EVALUATE_VECTORS(MfpComputeInverseRoot(a, k / WIDTH)), MFP_RSQRT(a))
    return;
  }
  switch (instruction->op) {
    MFP_ARITHMETIC(ARITHMETIC_CASE) // NOLINT(bugprone-branch-clone): the cases differ inside their pragmas
    MFP_LIBRARY_FUNCTIONS(LIBRARY_CASE)
  case MFP_ACCUMULATE:
    if (destination.step) AccumulateProducts(n, false, x, x, y, destination, false);
    else AccumulateProducts(n, false, x, x, y, destination, true);
    break;
  case MFP_ACCUMULATE_DIFFERENCE:
    if (destination.step) AccumulateProducts(n, true, x, y, z, destination, false);
    else AccumulateProducts(n, true, x, y, z, destination, true);
    break;
  case MFP_CALL: InvokeCallback(instruction->call, slots, start, n); break;
  default:
    for (int i = 0; i < n; i++)
      out[i] = instruction->lookup.value(instruction->lookup.context, GetElement(x, i), GetElement(y, i));
  }
}

void MFP_VARIANT(MfpMachineRun)(const MfpInstructionList *code, const MfpSlot slots[], int64_t first,
                                int64_t end, int block_size)
{
  for (ptrdiff_t start = first; start < end; start += block_size)
    for (int k = 0; k < code->instruction_count; k++)
      ExecuteInstruction(&code->instructions[k], slots, start, (int)PetscMin(block_size, end - start));
}

int MFP_VARIANT(MfpMachineGetRoundingSignature)(void)
{
  return MFP_ROUNDING_SIGNATURE;
}

/// The instructions of a program. program.c emits them, machine_simd.c interprets them, and generate.c
/// translates them to source code. Private to this directory.
#pragma once

#include "backend/cpu/simd.h"
#include "formula/program.h"
#include "kernels/map.h"

enum : int {
  MFP_MAX_BLOCK_SIZE = 512,      ///< The maximum number of particles that one instruction processes.
  MFP_ACCUMULATE = MFP_OP_COUNT, ///< out += a b
  MFP_ACCUMULATE_DIFFERENCE,     ///< out += (a - b) c
};

typedef enum : int {
  MFP_SLOT_UNUSED,
  MFP_SLOT_UNIFORM_INPUT,
  MFP_SLOT_ARRAY_INPUT,
  MFP_SLOT_STORED_OUTPUT, ///< The three outputs are in the order of MfpOutputKind.
  MFP_SLOT_ADDED_OUTPUT,
  MFP_SLOT_SUMMED_OUTPUT,
  MFP_SLOT_CONSTANT,
  MFP_SLOT_UNIFORM_REGISTER,
  MFP_SLOT_REGISTER,
} MfpSlotRole;

/// The storage of an operand: a caller's array, a register of one block, or MFP_GROUP_SIZE lanes that hold
/// copies of a uniform value or the partial sums of a summed output.
typedef struct {
  double *data;
  int is_array; ///< 1 if each block is at its own offset in `data`, else 0.
  int step;     ///< The distance between successive groups of lanes: MFP_GROUP_SIZE or 0.
  MfpSlotRole role;
} MfpSlot;

static inline void MfpSlotBroadcast(const MfpSlot *slot, double value)
{
  for (int lane = 0; lane < MFP_GROUP_SIZE; lane++) slot->data[lane] = value;
}

/// A callback invocation whose operands and results are complete blocks.
typedef struct {
  MfpCallbackFunction function;
  void *context;
  int operand_count, result_count;
  int *slots;        ///< [operand_count + result_count]
  double **pointers; ///< [operand_count + result_count] workspace.
} MfpCallSite;

typedef struct {
  int op;
  int out, in[3]; ///< Slot indices.
  MfpLookup lookup;
  const MfpCallSite *call;
} MfpInstruction;

typedef struct {
  int instruction_count;
  MfpInstruction *instructions;
} MfpInstructionList;

/// Slots are numbered in this order: inputs, outputs, then constants and registers in order of allocation.
struct MfpProgram_ {
  int input_count, output_count, slot_count, constant_count, block_size;
  MfpSlot *slots;
  double *constants; ///< [constant_count] in the order of their slots.
  MfpInstructionList uniform_code, block_code;

  MfpMapKernel native_kernel; ///< nullptr until the program is compiled.
  MfpIsa native_isa;
  bool is_single_precision; ///< of the native kernel
  double **output_pointers; ///< [output_count] the output slots' data, for the native kernel.
  double element_count;     ///< The number of elements processed so far.
  double next_review_count; ///< The element count at which compilation is next considered.
};

/// Runs `code` on particles [first, end), one block at a time. `first` is a multiple of MFP_GROUP_SIZE.
MFP_SIMD_DECLARE(void, MfpMachineRun, const MfpInstructionList *code, const MfpSlot slots[], int64_t first,
                 int64_t end, int block_size);

/// Returns the interpreter's MFP_ROUNDING_SIGNATURE.
MFP_SIMD_DECLARE(int, MfpMachineGetRoundingSignature, void);

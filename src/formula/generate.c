#include "formula/generate.h"

#include "formula/machine.h"
#include "kernels/scalar.h"

static const char ops_source[] = {
#embed "../kernels/ops.h" suffix(, 0)
};
static const char scalar_source[] = {
#embed "../kernels/scalar.h" suffix(, 0)
};

#define OP_TOKEN(op, name, operands, cost, value) #op,
static const char *const op_tokens[] = {MFP_ELEMENTWISE(OP_TOKEN)};

static bool IsListCompilable(const MfpInstructionList *code)
{
  for (int k = 0; k < code->instruction_count; k++)
    if (code->instructions[k].op == MFP_CALL || code->instructions[k].op == MFP_LOOKUP) return false;
  return true;
}

bool MfpProgramIsCompilable(MfpProgram program)
{
  return IsListCompilable(&program->uniform_code) && IsListCompilable(&program->block_code);
}

static void WriteSlotList(MfpProgram program, const char *name, MfpSlotRole role, FILE *stream)
{
  int constant_index = 0;

  fprintf(stream, "\n#define MFP_%s(X)", name);
  for (int slot = 0; slot < program->slot_count; slot++)
    if (program->slots[slot].role == role)
      fprintf(stream, " X(%d, %d)", slot,
              role == MFP_SLOT_CONSTANT     ? constant_index++
              : slot < program->input_count ? slot
                                            : slot - program->input_count);
}

static void WriteInstruction(const char *op, int out, int a, int b, int c, FILE *stream)
{
  fprintf(stream, " \\\n  X(%s, %d, %d, %d, %d)", op, out, a, b, c);
}

/// If instruction `first` is a sine or a cosine, returns the later one that computes the other function of
/// the same value. Otherwise, or if there is none nearby, returns 0.
static int FindComplement(const MfpInstructionList *code, int first)
{
  constexpr int max_distance = 64;
  const MfpInstruction *list = code->instructions;
  const int operand = list[first].in[0];

  if (list[first].op != MFP_SIN && list[first].op != MFP_COS) return 0;
  for (int k = first + 1;
       k < PetscMin(code->instruction_count, first + max_distance) && list[k - 1].out != operand; k++)
    if (list[k].op == MFP_SIN + MFP_COS - list[first].op && list[k].in[0] == operand) return k;
  return 0;
}

static void WriteCode(MfpProgram program, const char *name, const MfpInstructionList *code,
                      bool is_for_device, FILE *stream)
{
  // A merged sine and cosine occupy the two temporaries until the second of them is due.
  const int difference = program->slot_count, sine = difference + 1, cosine = difference + 2;
  int complement = -1;

  fprintf(stream, "\n#define MFP_%s(X)", name);
  for (int k = 0; k < code->instruction_count; k++) {
    const MfpInstruction *instruction = &code->instructions[k];
    const int op = instruction->op, out = instruction->out, *in = instruction->in;
    const bool is_merged = is_for_device && k > complement && FindComplement(code, k);
    if (is_merged) {
      complement = FindComplement(code, k);
      WriteInstruction("SINE_COSINE", sine, in[0], cosine, in[0], stream);
    }
    if (is_merged || k == complement) {
      const int result = op == MFP_SIN ? sine : cosine;
      WriteInstruction("COPY", out, result, result, result, stream);
    } else if (op == MFP_ACCUMULATE_DIFFERENCE) {
      WriteInstruction("SUBTRACT", difference, in[0], in[1], in[0], stream);
      WriteInstruction("MULTIPLY_ADD", out, difference, in[2], out, stream);
    } else if (op == MFP_ACCUMULATE) {
      WriteInstruction("MULTIPLY_ADD", out, in[0], in[1], out, stream);
    } else {
      WriteInstruction(op_tokens[op], out, in[0], in[1], in[2], stream);
    }
  }
}

void MfpProgramWriteLists(MfpProgram program, bool is_for_device, FILE *stream)
{
  constexpr int temporary_count = 3;

  fprintf(
      stream,
      "%s\nenum { MFP_SLOT_COUNT = %d, MFP_INPUT_COUNT = %d, MFP_OUTPUT_COUNT = %d, MFP_CONSTANT_COUNT = %d, "
      "MFP_INSTRUCTION_COUNT = %d };",
      ops_source, program->slot_count + temporary_count, program->input_count, program->output_count,
      program->constant_count, program->block_code.instruction_count);
  WriteSlotList(program, "UNIFORM_INPUTS", MFP_SLOT_UNIFORM_INPUT, stream);
  WriteSlotList(program, "ARRAY_INPUTS", MFP_SLOT_ARRAY_INPUT, stream);
  WriteSlotList(program, "CONSTANTS", MFP_SLOT_CONSTANT, stream);
  WriteSlotList(program, "STORED_OUTPUTS", MFP_SLOT_STORED_OUTPUT, stream);
  WriteSlotList(program, "ADDED_OUTPUTS", MFP_SLOT_ADDED_OUTPUT, stream);
  WriteSlotList(program, "SUMMED_OUTPUTS", MFP_SLOT_SUMMED_OUTPUT, stream);
  WriteCode(program, "UNIFORM_CODE", &program->uniform_code, is_for_device, stream);
  WriteCode(program, "ELEMENT_CODE", &program->block_code, is_for_device, stream);
  fputc('\n', stream);
}

PetscErrorCode MfpProgramCreateKernel(MfpProgram program, const char *const sources[], const char *name,
                                      MfpKernel *kernel)
{
  char *source = nullptr;
  size_t length;

  PetscFunctionBegin;
  PetscCheck(MfpProgramIsCompilable(program), PETSC_COMM_SELF, PETSC_ERR_SUP,
             "the kernel %s would need a callback or a lookup", name);
  FILE *stream = open_memstream(&source, &length);
  PetscCheck(stream, PETSC_COMM_SELF, PETSC_ERR_MEM, "could not generate the kernel %s", name);
  MfpProgramWriteLists(program, true, stream);
  fputs(scalar_source, stream);
  for (int k = 0; sources[k]; k++) fputs(sources[k], stream);
  const PetscErrorCode error_code =
      fclose(stream) ? PETSC_ERR_MEM : MfpKernelCreate((const char *[]){source, nullptr}, name, kernel);
  free(source);
  PetscFunctionReturn(error_code);
}

const double *MfpProgramGetConstants(MfpProgram program, int *count)
{
  *count = program->constant_count;
  return program->constants;
}

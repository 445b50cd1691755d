/// Compiles formulas to the instructions of formula/machine.h.
#include "formula/machine.h"

enum { REGISTER_FILE_SIZE = 3072, MIN_BLOCK_SIZE = 64, NONE = -1 };

/// The compiler's state for one node.
typedef struct {
  int slot;
  int use_count; ///< The number of reads that remain to be compiled.
  int first_output;
  bool uniform;
  bool fused;         ///< The instructions of its users compute it.
  MfpExpr difference; ///< For a product, a factor a - b that its instruction computes; else MFP_ZERO.
} NodeInfo;

typedef struct {
  MfpPool pool;
  const MfpGraph *graph;
  const MfpProgramSignature *signature;
  MfpProgram program;
  MfpWalk walk;
  NodeInfo *values;      ///< [walk.count]
  int *input_numbers;    ///< [node count] 1 + the index among the inputs, or 0.
  int *next_output;      ///< [output_count] the next output with the same formula.
  int *deferred_outputs; ///< [deferred_count] outputs written after the last read of their aliased input.
  int deferred_count;
  int *free_registers;
  int free_count, register_count;
} ProgramCompiler;

static bool IsInput(const MfpGraph *, MfpExpr f, const void *input_numbers)
{
  return ((const int *)input_numbers)[f];
}

static NodeInfo *GetNodeInfo(const ProgramCompiler *compiler, MfpExpr f)
{
  return &compiler->values[compiler->walk.position[f]];
}

static MfpOutputKind GetOutputKind(const ProgramCompiler *compiler, int output)
{
  return compiler->signature->kinds && output != NONE ? compiler->signature->kinds[output]
                                                      : MFP_OUTPUT_STORED;
}

static bool CanFuse(const ProgramCompiler *compiler, MfpExpr f)
{
  const NodeInfo *value = GetNodeInfo(compiler, f);
  return compiler->graph->nodes[f].op == MFP_MULTIPLY && !compiler->input_numbers[f] && !value->uniform &&
         value->use_count == 1;
}

/// Counts the uses of each node and marks the nodes that are uniform over the particles.
static PetscErrorCode AnalyzeNodes(ProgramCompiler *compiler)
{
  const MfpProgramSignature *signature = compiler->signature;
  PetscFunctionBegin;
  for (int k = 0; k < compiler->walk.count; k++) {
    const MfpExpr f = compiler->walk.order[k];
    const MfpNode *node = &compiler->graph->nodes[f];
    const int input = compiler->input_numbers[f] - 1;
    NodeInfo *value = &compiler->values[k];
    *value = (NodeInfo){.slot = input, .first_output = NONE, .uniform = true};
    if (input != NONE) {
      value->uniform = signature->uniform ? signature->uniform[input] : !(node->depends & MFP_VARIES);
      compiler->program->slots[input] =
          (MfpSlot){.role = value->uniform ? MFP_SLOT_UNIFORM_INPUT : MFP_SLOT_ARRAY_INPUT};
      continue;
    }
    PetscCheck(node->op <= MFP_CONSTANT || node->op == MFP_LOOKUP || node->op >= MFP_CALL, PETSC_COMM_SELF,
               PETSC_ERR_ARG_WRONG,
               "a formula needs a variable or mean that is not among its program's inputs");
    for (int j = 0; j < node->operand_count; j++) {
      GetNodeInfo(compiler, node->arg[j])->use_count++;
      value->uniform &= GetNodeInfo(compiler, node->arg[j])->uniform;
    }
  }
  for (int output = signature->output_count - 1; output >= 0; output--) {
    NodeInfo *value = GetNodeInfo(compiler, signature->outputs[output]);
    compiler->next_output[output] = value->first_output;
    value->first_output = output;
    value->use_count++;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Marks the products that become part of a multiply-add or an accumulation.
static void FuseProducts(ProgramCompiler *compiler)
{
  for (int k = 0; k < compiler->walk.count; k++) {
    const MfpExpr f = compiler->walk.order[k];
    const MfpNode *node = &compiler->graph->nodes[f];
    if (CanFuse(compiler, f) &&
        GetOutputKind(compiler, compiler->values[k].first_output) != MFP_OUTPUT_STORED)
      compiler->values[k].fused = true;
    if (compiler->input_numbers[f] || (node->op != MFP_ADD && node->op != MFP_SUBTRACT)) continue;
    // Fuse the later product, whose operands were computed most recently.
    const int later = compiler->walk.position[node->arg[1]] > compiler->walk.position[node->arg[0]];
    if (CanFuse(compiler, node->arg[later])) GetNodeInfo(compiler, node->arg[later])->fused = true;
    else if (CanFuse(compiler, node->arg[!later])) GetNodeInfo(compiler, node->arg[!later])->fused = true;
  }
}

/// If the factor `difference` is a subtraction, fuses it into `product` and removes `read_count` of its uses.
static void FuseDifference(ProgramCompiler *compiler, NodeInfo *product, MfpExpr difference, int read_count)
{
  const MfpNode *node = &compiler->graph->nodes[difference];
  NodeInfo *value = GetNodeInfo(compiler, difference);
  if (product->difference || node->op != MFP_SUBTRACT || compiler->input_numbers[difference] ||
      value->uniform || GetNodeInfo(compiler, node->arg[0])->fused ||
      GetNodeInfo(compiler, node->arg[1])->fused)
    return;
  product->difference = difference;
  value->use_count -= read_count;
  value->fused = value->use_count == 0;
  for (int j = 0; j < 2; j++) GetNodeInfo(compiler, node->arg[j])->use_count += !value->fused;
}

/// Fuses squared differences and weighted sums of differences, which dominate the cost of most pair sums.
static void FuseDifferences(ProgramCompiler *compiler)
{
  const MfpNode *nodes = compiler->graph->nodes;
  for (int k = 0; k < compiler->walk.count; k++) {
    const MfpExpr f = compiler->walk.order[k], *arg = nodes[f].arg;
    NodeInfo *value = &compiler->values[k];
    if (compiler->input_numbers[f]) continue;
    if (value->fused && GetOutputKind(compiler, value->first_output) != MFP_OUTPUT_STORED) {
      for (int j = 0; j < 2; j++) FuseDifference(compiler, value, arg[j], 1);
    } else if (nodes[f].op == MFP_MULTIPLY && !value->fused && arg[0] == arg[1]) {
      FuseDifference(compiler, value, arg[0], 2);
    }
    for (int j = 0; j < 2 && nodes[f].op == MFP_ADD; j++) {
      const MfpExpr *factors = nodes[arg[j]].arg;
      if (GetNodeInfo(compiler, arg[j])->fused && factors[0] == factors[1])
        FuseDifference(compiler, GetNodeInfo(compiler, arg[j]), factors[0], 2);
    }
  }
}

static int AddSlot(ProgramCompiler *compiler, bool uniform)
{
  compiler->register_count += !uniform;
  compiler->program->slots[compiler->program->slot_count].role =
      uniform ? MFP_SLOT_UNIFORM_REGISTER : MFP_SLOT_REGISTER;
  return compiler->program->slot_count++;
}

static int AddConstant(ProgramCompiler *compiler, double value)
{
  MfpProgram program = compiler->program;
  program->constants[program->constant_count++] = value;
  program->slots[program->slot_count].role = MFP_SLOT_CONSTANT;
  return program->slot_count++;
}

static int AcquireSlot(ProgramCompiler *compiler, bool uniform)
{
  return !uniform && compiler->free_count ? compiler->free_registers[--compiler->free_count]
                                          : AddSlot(compiler, uniform);
}

/// Returns the slot of f, and releases its register if this read is the last.
static int ReadOperand(ProgramCompiler *compiler, MfpExpr f)
{
  NodeInfo *value = GetNodeInfo(compiler, f);
  if (--value->use_count == 0 && compiler->program->slots[value->slot].role == MFP_SLOT_REGISTER)
    compiler->free_registers[compiler->free_count++] = value->slot;
  return value->slot;
}

static void AppendInstruction(MfpInstructionList *code, MfpInstruction instruction)
{
  code->instructions[code->instruction_count++] = instruction;
}

static MfpInstruction SelectDifferenceInstruction(ProgramCompiler *compiler, int op, MfpExpr difference,
                                                  MfpExpr third)
{
  MfpInstruction instruction = {.op = op};
  for (int j = 0; j < 2; j++)
    instruction.in[j] = ReadOperand(compiler, compiler->graph->nodes[difference].arg[j]);
  instruction.in[2] = third == NONE ? instruction.in[0] : ReadOperand(compiler, third);
  return instruction;
}

/// Returns the instruction that computes `node`, with the destination slot unset.
static MfpInstruction SelectInstruction(ProgramCompiler *compiler, const MfpNode *node, const NodeInfo *value)
{
  MfpInstruction instruction = {.op = (int)node->op};
  if (value->difference)
    return SelectDifferenceInstruction(compiler, MFP_SQUARED_DIFFERENCE, value->difference, NONE);
  if (node->op == MFP_LOOKUP) instruction.lookup = compiler->graph->lookups[node->index];
  for (int j = 0; j < 2 && (node->op == MFP_ADD || node->op == MFP_SUBTRACT); j++) {
    if (!GetNodeInfo(compiler, node->arg[j])->fused) continue;
    const MfpExpr *factors = compiler->graph->nodes[node->arg[j]].arg,
                  difference = GetNodeInfo(compiler, node->arg[j])->difference;
    if (difference)
      return SelectDifferenceInstruction(compiler, MFP_SQUARED_DIFFERENCE_ADD, difference, node->arg[!j]);
    instruction.op = node->op == MFP_ADD ? MFP_MULTIPLY_ADD
                     : j                 ? MFP_SUBTRACT_PRODUCT
                                         : MFP_MULTIPLY_SUBTRACT;
    instruction.in[0] = ReadOperand(compiler, factors[0]);
    instruction.in[1] = ReadOperand(compiler, factors[1]);
    instruction.in[2] = ReadOperand(compiler, node->arg[!j]);
    return instruction;
  }
  for (int j = 0; j < 3; j++)
    instruction.in[j] = j < node->operand_count ? ReadOperand(compiler, node->arg[j]) : instruction.in[0];
  return instruction;
}

static void EmitOutput(ProgramCompiler *compiler, MfpExpr f, int output, int one_slot)
{
  const MfpOutputKind kind = GetOutputKind(compiler, output);
  const int out = compiler->program->input_count + output;
  const MfpExpr *factors = compiler->graph->nodes[f].arg;
  const bool fused = GetNodeInfo(compiler, f)->fused;
  const MfpExpr difference = GetNodeInfo(compiler, f)->difference;
  if (fused && difference) {
    MfpInstruction instruction = SelectDifferenceInstruction(compiler, MFP_ACCUMULATE_DIFFERENCE, difference,
                                                             factors[factors[0] == difference]);
    instruction.out = out;
    AppendInstruction(&compiler->program->block_code, instruction);
    return;
  }
  const int a = ReadOperand(compiler, fused ? factors[0] : f),
            b = fused ? ReadOperand(compiler, factors[1]) : one_slot;
  if (a == out && kind == MFP_OUTPUT_STORED) return;
  if (f == MFP_ZERO && kind != MFP_OUTPUT_STORED) {
    compiler->program->slots[out].role = MFP_SLOT_UNUSED;
    return;
  }
  AppendInstruction(&compiler->program->block_code,
                    (MfpInstruction){.op = kind == MFP_OUTPUT_STORED ? MFP_COPY : MFP_ACCUMULATE,
                                     .out = out,
                                     .in = {a, b, a}});
}

/// Returns true if writing `output` now would overwrite an input that has remaining reads.
static bool MustDeferOutput(const ProgramCompiler *compiler, int output)
{
  const MfpExpr input =
      compiler->signature->aliased_inputs ? compiler->signature->aliased_inputs[output] : MFP_ZERO;
  return input != MFP_ZERO && compiler->walk.position[input] >= 0 &&
         GetNodeInfo(compiler, input)->use_count > 0;
}

/// Emits a callback. Its results get new consecutive registers, so none overlaps an operand.
static PetscErrorCode EmitCall(ProgramCompiler *compiler, const MfpNode *node, NodeInfo *value)
{
  const MfpCallback *callback = node->callback;
  MfpInstructionList *code =
      value->uniform ? &compiler->program->uniform_code : &compiler->program->block_code;
  const int result_count = MfpGetResultCount(node);
  MfpCallSite *call;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(compiler->pool, 1, &call));
  *call = (MfpCallSite){node->index ? callback->differentiate : callback->evaluate, callback->context,
                        node->operand_count, result_count};
  PetscCall(MfpAllocate(compiler->pool, node->operand_count + result_count, &call->slots));
  PetscCall(MfpAllocate(compiler->pool, node->operand_count + result_count, &call->pointers));
  for (int j = 0; j < node->operand_count; j++) {
    const int slot = call->slots[j] = ReadOperand(compiler, node->arg[j]);
    if (value->uniform || !GetNodeInfo(compiler, node->arg[j])->uniform) continue;
    call->slots[j] = AddSlot(compiler, false);
    AppendInstruction(code, (MfpInstruction){MFP_COPY, call->slots[j], {slot, slot, slot}});
  }
  for (int k = 0; k < result_count; k++)
    call->slots[node->operand_count + k] = AddSlot(compiler, value->uniform);
  const int first = value->slot = call->slots[node->operand_count];
  AppendInstruction(code, (MfpInstruction){MFP_CALL, first, {first, first, first}, .call = call});
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void EmitOperation(ProgramCompiler *compiler, const MfpNode *node, NodeInfo *value)
{
  MfpProgram program = compiler->program;
  MfpInstruction instruction = SelectInstruction(compiler, node, value);
  const int output = value->first_output;
  const bool in_place = !value->uniform && output != NONE &&
                        GetOutputKind(compiler, output) == MFP_OUTPUT_STORED &&
                        !MustDeferOutput(compiler, output);
  instruction.out = value->slot =
      in_place ? program->input_count + output : AcquireSlot(compiler, value->uniform);
  AppendInstruction(value->uniform ? &program->uniform_code : &program->block_code, instruction);
}

static PetscErrorCode EmitInstructions(ProgramCompiler *compiler)
{
  const int one_slot = AddConstant(compiler, 1);

  PetscFunctionBegin;
  for (int k = 0; k < compiler->walk.count; k++) {
    const MfpExpr f = compiler->walk.order[k];
    const MfpNode *node = &compiler->graph->nodes[f];
    NodeInfo *value = &compiler->values[k];
    if (value->slot == NONE && !value->fused) {
      if (node->op == MFP_CONSTANT) value->slot = AddConstant(compiler, node->value);
      else if (node->op == MFP_CALL) PetscCall(EmitCall(compiler, node, value));
      else if (node->op == MFP_RESULT) value->slot = GetNodeInfo(compiler, node->arg[0])->slot + node->index;
      else EmitOperation(compiler, node, value);
    }
    for (int output = value->first_output; output != NONE; output = compiler->next_output[output]) {
      if (MustDeferOutput(compiler, output)) compiler->deferred_outputs[compiler->deferred_count++] = output;
      else EmitOutput(compiler, f, output, one_slot);
    }
  }
  for (int k = 0; k < compiler->deferred_count; k++)
    EmitOutput(compiler, compiler->signature->outputs[compiler->deferred_outputs[k]],
               compiler->deferred_outputs[k], one_slot);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Allocates registers and uniform values, with the largest block size at which they fit the L1 cache.
static PetscErrorCode AllocateSlots(MfpPool pool, const ProgramCompiler *compiler)
{
  MfpProgram program = compiler->program;
  const double *constant = program->constants;
  double *memory;

  PetscFunctionBegin;
  program->block_size = MFP_MAX_BLOCK_SIZE;
  while (program->block_size > MIN_BLOCK_SIZE &&
         compiler->register_count > REGISTER_FILE_SIZE / program->block_size)
    program->block_size /= 2;
  const int64_t register_file_size = (int64_t)compiler->register_count * program->block_size;
  PetscCall(MfpAllocate(pool, register_file_size + (int64_t)program->slot_count * MFP_GROUP_SIZE, &memory));
  for (MfpSlot *slot = program->slots; slot < program->slots + program->slot_count; slot++) {
    slot->is_array = slot->role == MFP_SLOT_ARRAY_INPUT || slot->role == MFP_SLOT_STORED_OUTPUT ||
                     slot->role == MFP_SLOT_ADDED_OUTPUT;
    slot->step = slot->is_array || slot->role == MFP_SLOT_REGISTER ? MFP_GROUP_SIZE : 0;
    if (slot->is_array) continue;
    slot->data = memory;
    memory += slot->step ? program->block_size : MFP_GROUP_SIZE;
    if (slot->role == MFP_SLOT_CONSTANT) MfpSlotBroadcast(slot, *constant++);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpProgramCreate(MfpPool pool, const MfpGraph *graph, const MfpProgramSignature *signature,
                                MfpProgram *program)
{
  const int input_count = signature->input_count, output_count = signature->output_count;
  ProgramCompiler compiler = {.pool = pool, .graph = graph, .signature = signature};
  MfpPool scratch;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpAllocate(scratch, graph->count, &compiler.input_numbers));
  for (int k = 0; k < input_count; k++) compiler.input_numbers[signature->inputs[k]] = 1 + k;
  PetscCall(MfpGraphWalk(scratch, graph, output_count, signature->outputs, IsInput, compiler.input_numbers,
                         &compiler.walk));
  int64_t max_node_count = compiler.walk.count; // Each call adds registers for its operands and results.
  for (int k = 0; k < compiler.walk.count; k++) {
    const MfpNode *node = &graph->nodes[compiler.walk.order[k]];
    if (node->op == MFP_CALL) max_node_count += node->operand_count + MfpGetResultCount(node);
  }
  PetscCall(MfpAllocate(scratch, compiler.walk.count, &compiler.values));
  PetscCall(MfpAllocate(scratch, output_count, &compiler.deferred_outputs));
  PetscCall(MfpAllocate(scratch, max_node_count, &compiler.free_registers));
  PetscCall(MfpAllocate(scratch, output_count, &compiler.next_output));

  PetscCall(MfpAllocate(pool, 1, program));
  compiler.program = *program;
  **program = (struct MfpProgram_){
      .input_count = input_count, .output_count = output_count, .slot_count = input_count + output_count};
  PetscCall(MfpAllocate(pool, input_count + output_count + max_node_count + 1, &(*program)->slots));
  PetscCall(MfpAllocate(pool, max_node_count, &(*program)->uniform_code.instructions));
  PetscCall(MfpAllocate(pool, max_node_count + output_count, &(*program)->block_code.instructions));
  PetscCall(MfpAllocate(pool, compiler.walk.count + 1, &(*program)->constants));
  PetscCall(MfpAllocate(pool, output_count, &(*program)->output_pointers));
  for (int k = 0; k < output_count; k++)
    (*program)->slots[input_count + k].role = MFP_SLOT_STORED_OUTPUT + GetOutputKind(&compiler, k);

  PetscCall(AnalyzeNodes(&compiler));
  FuseProducts(&compiler);
  FuseDifferences(&compiler);
  PetscCall(EmitInstructions(&compiler));
  PetscCall(AllocateSlots(pool, &compiler));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

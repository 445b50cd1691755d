/// Records a tape, and plans the storage of its values and gradients.
#include "backend/backend.h"
#include "nn/tape_node.h"

PetscErrorCode MfpTapeCreate(MfpPool pool, MfpTape *tape)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, tape));
  (*tape)->pool = pool;
  (*tape)->placeholder.tensor.tape = *tape;
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpTapeSetResident(MfpTape tape)
{
  tape->is_resident = true;
}

void MfpTapeSetOnHost(MfpTape tape)
{
  tape->is_on_host = true;
}

static MfpTapeNode *GetNode(MfpTensor tensor)
{
  return (MfpTapeNode *)tensor;
}

static bool HasShape(MfpTensor tensor, int row_count, int column_count, bool is_shared)
{
  return tensor->row_count == row_count && tensor->column_count == column_count &&
         GetNode(tensor)->is_shared == is_shared;
}

static PetscErrorCode AppendNode(MfpTape tape, MfpTapeNode node, bool is_valid)
{
  MfpTapeNode **link = tape->last ? &tape->last->next : &tape->first;

  PetscFunctionBegin;
  for (int k = 0; k < MFP_OPERAND_COUNT; k++) {
    if (!node.operands[k]) continue;
    is_valid &= node.operands[k]->tensor.tape == tape;
    node.is_differentiable |= node.operands[k]->is_differentiable;
  }
  PetscCheck(is_valid && !tape->max_sample_count, PETSC_COMM_SELF, PETSC_ERR_ARG_INCOMP,
             "tape operation %d with a result of %d x %d has incompatible operands, or follows MfpTapeSetUp",
             node.operation, node.tensor.row_count, node.tensor.column_count);
  PetscCall(MfpAllocate(tape->pool, 1, link));
  node.tensor.tape = tape;
  node.tensor.stride = MfpGetPaddedWidth(node.tensor.column_count);
  node.previous = tape->last;
  **link = node;
  tape->last = *link;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpTensor RecordNode(MfpTape tape, int row_count, int column_count, MfpTapeNode node, bool is_valid)
{
  node.tensor = (struct MfpTensor_){.row_count = row_count, .column_count = column_count};
  if (!tape->error_code) tape->error_code = AppendNode(tape, node, is_valid);
  return tape->error_code ? &tape->placeholder.tensor : &tape->last->tensor;
}

MfpTensor MfpTapeAddInput(MfpTape tape, int row_count, int column_count, bool is_differentiable)
{
  const MfpTapeNode node = {.operation = MFP_TAPE_INPUT, .is_differentiable = is_differentiable};
  return RecordNode(tape, row_count, column_count, node, true);
}

MfpTensor MfpTapeAddExternal(MfpTape tape, int row_count, int column_count, bool is_shared)
{
  const MfpTapeNode node = {
      .operation = MFP_TAPE_EXTERNAL, .is_shared = is_shared, .is_differentiable = true};
  return RecordNode(tape, row_count, column_count, node, true);
}

MfpTensor MfpTapeAddParameter(MfpTape tape, const MfpParameterBlock *block)
{
  const MfpTapeNode node = {
      .operation = MFP_TAPE_PARAMETER, .block = block, .is_shared = true, .is_differentiable = true};
  return RecordNode(tape, block->row_count, block->column_count, node, true);
}

MfpTensor MfpTapeAddEmbedding(MfpTape tape, int row_count, const MfpParameterBlock *table)
{
  const MfpTapeNode node = {.operation = MFP_TAPE_BROADCAST,
                            .operands[MFP_OPERAND_SOURCE] = GetNode(MfpTapeAddParameter(tape, table)),
                            .block = table};
  return RecordNode(tape, row_count, table->column_count, node, true);
}

MfpTensor MfpTapeAddProduct(MfpTensor x, MfpTensor weight, bool is_transposed, MfpTensor bias,
                            MfpLinearOptions options)
{
  const int depth = is_transposed ? weight->column_count : weight->row_count;
  const int width = is_transposed ? weight->row_count : weight->column_count;
  const MfpTapeNode node = {.operation = MFP_TAPE_PRODUCT,
                            .operands = {GetNode(options.addend), GetNode(x), GetNode(weight), GetNode(bias)},
                            .activation = options.activation,
                            .dropout = options.dropout,
                            .is_transposed = is_transposed};
  const bool is_valid = HasShape(x, x->row_count, depth, false) && GetNode(weight)->is_shared &&
                        (!bias || HasShape(bias, 1, width, true)) &&
                        (!options.addend || HasShape(options.addend, x->row_count, width, false)) &&
                        (options.dropout.rate == 0 || options.activation == MFP_ACTIVATION_SWISH);
  return RecordNode(x->tape, x->row_count, width, node, is_valid);
}

MfpTensor MfpTapeAddLinear(MfpTensor x, MfpLinear layer, MfpLinearOptions options)
{
  MfpTensor weight = MfpTapeAddParameter(x->tape, layer.weight);
  return MfpTapeAddProduct(x, weight, false, layer.bias ? MfpTapeAddParameter(x->tape, layer.bias) : nullptr,
                           options);
}

MfpTensor MfpTapeAddNormalization(MfpTensor x, MfpTensor scale, MfpTensor shift)
{
  const bool is_shared = GetNode(scale)->is_shared;
  const int row_count = is_shared ? 1 : x->row_count;
  const MfpTapeNode node = {.operation = MFP_TAPE_NORMALIZATION,
                            .operands = {nullptr, GetNode(x), GetNode(scale), GetNode(shift)}};
  bool is_valid = !GetNode(x)->is_shared && HasShape(scale, row_count, x->column_count, is_shared) &&
                  HasShape(shift, row_count, x->column_count, is_shared) && x != scale && x != shift;

  for (int k = MFP_OPERAND_SOURCE; k < MFP_OPERAND_COUNT; k++)
    is_valid &= node.operands[k]->is_differentiable;
  return RecordNode(x->tape, x->row_count, x->column_count, node, is_valid);
}

/// Records the broadcast of z to the shape of x, which is the node's operand at `operand_index`.
static MfpTensor AddBroadcast(MfpTensor x, int operand_index, MfpTensor z)
{
  MfpTapeNode node = {.operation = MFP_TAPE_BROADCAST, .operands[MFP_OPERAND_SOURCE] = GetNode(z)};
  const bool is_valid = !GetNode(x)->is_shared && x->column_count == z->column_count && z->row_count > 0 &&
                        x->row_count % z->row_count == 0;

  node.operands[operand_index] = GetNode(x);
  return RecordNode(x->tape, x->row_count, x->column_count, node, is_valid);
}

MfpTensor MfpTapeAddSum(MfpTensor x, MfpTensor z)
{
  return AddBroadcast(x, MFP_OPERAND_ADDEND, z);
}

MfpTensor MfpTapeAddElementwiseProduct(MfpTensor x, MfpTensor z)
{
  return AddBroadcast(x, MFP_OPERAND_FACTOR, z);
}

MfpTensor MfpTapeAddRepeat(MfpTensor x, int repeat_count)
{
  const MfpTapeNode node = {.operation = MFP_TAPE_BROADCAST, .operands[MFP_OPERAND_SOURCE] = GetNode(x)};
  return RecordNode(x->tape, x->row_count * repeat_count, x->column_count, node, !GetNode(x)->is_shared);
}

MfpTensor MfpTapeAddDropout(MfpTensor x, MfpDropout dropout)
{
  const MfpTapeNode node = {
      .operation = MFP_TAPE_DROPOUT, .operands[MFP_OPERAND_SOURCE] = GetNode(x), .dropout = dropout};
  return dropout.rate > 0 ? RecordNode(x->tape, x->row_count, x->column_count, node, !GetNode(x)->is_shared)
                          : x;
}

void MfpTapeMarkOutput(MfpTensor tensor)
{
  GetNode(tensor)->is_output = GetNode(tensor)->has_gradient = true;
}

static bool IsIntermediate(const MfpTapeNode *node)
{
  return node->operation >= MFP_TAPE_PRODUCT && !node->is_output;
}

static PetscErrorCode AllocateValues(MfpTape tape, MfpTapeNode *node)
{
  const int64_t sample_count = tape->max_sample_count, length = MfpTapeNodeGetLength(node, sample_count);
  const int64_t row_count = MfpTapeNodeGetRowCount(node, sample_count);

  PetscFunctionBegin;
  if (node->operation == MFP_TAPE_EXTERNAL || node->operation == MFP_TAPE_PARAMETER) {
    node->has_gradient = true; // it may hold the terms of earlier runs
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  MfpCheck(row_count <= INT_MAX / 4, PETSC_COMM_SELF,
           "a network has %" PRId64 " rows on one rank, and the limit is %d; lower train.batch", row_count,
           INT_MAX / 4);
  PetscCall(MfpBufferCreate(tape->pool, length, &node->own_values));
  PetscCall(
      MfpBufferCreate(tape->pool, MfpTapeNodeGetAuxiliaryLength(node, sample_count), &node->own_auxiliary));
  node->tensor.values = node->own_values;
  if (node->is_output || (node->operation == MFP_TAPE_INPUT && node->is_differentiable))
    PetscCall(MfpBufferCreate(tape->pool, length, &node->tensor.gradient));
  if (node->block) PetscCall(MfpBufferCreate(tape->pool, row_count, &node->tensor.indices));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether `array` is the gradient of a node that the backward pass has yet to finish at `current`.
static bool IsGradientLive(const MfpTapeNode *current, const MfpReal *array)
{
  for (const MfpTapeNode *node = current; node; node = node->previous)
    if (node->tensor.gradient == array) return true;
  return false;
}

/// Gives an intermediate operand of `consumer` a gradient array. It reuses that of a node whose adjoint has
/// run, if there is one, since that is likely to be in the cache.
static PetscErrorCode AssignGradient(MfpTape tape, MfpTapeNode *consumer, int operand_index)
{
  MfpTapeNode *operand = consumer->operands[operand_index];
  const int64_t length = MfpTapeNodeGetLength(operand, tape->max_sample_count);
  bool is_alias = operand_index == MFP_OPERAND_ADDEND && !consumer->is_output;

  PetscFunctionBegin;
  for (int k = MFP_OPERAND_SOURCE; k < MFP_OPERAND_COUNT; k++) is_alias &= consumer->operands[k] != operand;
  if (is_alias) operand->tensor.gradient = consumer->tensor.gradient;
  for (const MfpTapeNode *node = consumer->next; node && !operand->tensor.gradient; node = node->next)
    if (IsIntermediate(node) && MfpTapeNodeGetLength(node, tape->max_sample_count) == length &&
        !IsGradientLive(consumer, node->tensor.gradient))
      operand->tensor.gradient = node->tensor.gradient;
  if (!operand->tensor.gradient) PetscCall(MfpBufferCreate(tape->pool, length, &operand->tensor.gradient));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTapeSetUp(MfpTape tape, int64_t max_sample_count)
{
  PetscFunctionBegin;
  PetscCall(tape->error_code);
  tape->max_sample_count = PetscMax(max_sample_count, 1);
  for (MfpTapeNode *node = tape->first; node; node = node->next) PetscCall(AllocateValues(tape, node));
  for (MfpTapeNode *node = tape->last; node; node = node->previous)
    for (int k = 0; k < MFP_OPERAND_COUNT && node->has_gradient; k++) {
      MfpTapeNode *operand = node->operands[k];
      if (!operand || !operand->is_differentiable) continue;
      node->accumulates[k] = operand->has_gradient;
      if (!operand->has_gradient && IsIntermediate(operand)) PetscCall(AssignGradient(tape, node, k));
      operand->has_gradient = true;
      operand->first_consumer = node;
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

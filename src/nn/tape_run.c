/// Executes a tape through the tensor operations of the back end. Each adjoint follows its operation.
#include "backend/backend.h"
#include "nn/tape_node.h"

/// A product no deeper than this is as cheap to repeat as to read back.
enum { MAX_REPEATED_DEPTH = 16 };

typedef enum { PASS_FORWARD, PASS_RESTORE, PASS_BACKWARD } TapePass;

static const MfpTensorOperations *GetOperations(const MfpTapeNode *node)
{
  return node->tensor.tape->is_on_host ? MfpGetHostTensorOperations() : MfpGetTensorOperations();
}

static int GetRowCount(const MfpTapeNode *node)
{
  return (int)MfpTapeNodeGetRowCount(node, node->tensor.tape->run.sample_count);
}

static int64_t GetLength(const MfpTapeNode *node)
{
  return (int64_t)GetRowCount(node) * node->tensor.stride;
}

static MfpReal *GetValues(const MfpTapeNode *node, int operand_index)
{
  return node->operands[operand_index] ? node->operands[operand_index]->tensor.values : nullptr;
}

/// Returns the gradient of an operand, or nullptr if it is absent or not differentiable.
static MfpReal *GetGradient(const MfpTapeNode *node, int operand_index)
{
  const MfpTapeNode *operand = node->operands[operand_index];
  return operand && operand->is_differentiable ? operand->tensor.gradient : nullptr;
}

/// Returns the gradient of an operand if it already holds a term, and otherwise nullptr.
static MfpReal *GetEarlierGradient(const MfpTapeNode *node, int operand_index)
{
  return node->accumulates[operand_index] ? GetGradient(node, operand_index) : nullptr;
}

/// Prepares the gradient of an operand for an operation that can only add into it.
static PetscErrorCode InitializeGradient(const MfpTapeNode *node, int operand_index)
{
  if (node->accumulates[operand_index]) return PETSC_SUCCESS;
  return GetOperations(node)->zero(GetLength(node->operands[operand_index]),
                                   GetGradient(node, operand_index));
}

static bool UsesDropout(const MfpTapeNode *node)
{
  return node->dropout.rate > 0 && node->tensor.tape->run.dropout;
}

static PetscErrorCode DropOut(const MfpTapeNode *node, const MfpReal *x, const MfpReal *addend, MfpReal *y)
{
  MfpDropoutMask mask = {.sample_count = node->tensor.tape->run.sample_count,
                         .sample_length = MfpTapeNodeGetLength(node, 1),
                         .threshold =
                             UsesDropout(node) ? (int)PetscMin(lround(256 * node->dropout.rate), 255) : 0,
                         .stream = node->tensor.tape->dropout_stream,
                         .x = x,
                         .addend = addend,
                         .y = y,
                         .slopes = node->operation == MFP_TAPE_PRODUCT ? node->auxiliary : nullptr};

  mask.stream.step += node->dropout.index;
  return GetOperations(node)->drop_out(&mask);
}

/// Sets the right factor of `product` to the node's weight matrix, or to its transpose.
static void SetWeight(const MfpTapeNode *node, bool transposes, MfpTensorProduct *product)
{
  const MfpParameterBlock *block = node->operands[MFP_OPERAND_FACTOR]->block;

  product->b = GetValues(node, MFP_OPERAND_FACTOR);
  product->transpose_b = node->is_transposed != transposes;
  if (!block) return;
  product->panels = product->transpose_b ? block->transposed_panels : block->panels;
  product->reduced_precision = block->reduced_precision;
}

static PetscErrorCode ApplyProduct(const MfpTapeNode *node, TapePass pass)
{
  static const MfpEpilogue epilogues[] = {[MFP_ACTIVATION_NONE] = MFP_EPILOGUE_NONE,
                                          [MFP_ACTIVATION_TANH] = MFP_EPILOGUE_TANH,
                                          [MFP_ACTIVATION_SWISH] = MFP_EPILOGUE_SWISH};
  MfpTensorProduct product = {.m = GetRowCount(node),
                              .n = node->tensor.column_count,
                              .epilogue = epilogues[node->activation],
                              .auxiliary = node->auxiliary,
                              .c = node->tensor.values};

  PetscFunctionBegin;
  if (pass == PASS_RESTORE && node->preactivation) {
    product.addend = node->preactivation;
  } else {
    product.k = node->operands[MFP_OPERAND_SOURCE]->tensor.column_count;
    product.a = GetValues(node, MFP_OPERAND_SOURCE);
    product.bias = GetValues(node, MFP_OPERAND_SHIFT);
    product.addend = GetValues(node, MFP_OPERAND_ADDEND);
    product.preactivation = node->preactivation;
    SetWeight(node, false, &product);
  }
  PetscCall(GetOperations(node)->multiply(&product));
  // The slopes take the mask too, which leaves nothing for the adjoint to do.
  if (UsesDropout(node)) PetscCall(DropOut(node, product.c, nullptr, product.c));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether the product that last writes the node's gradient also multiplies it by the derivative of
/// the node's activation.
static bool IsDerivativeFused(const MfpTapeNode *node)
{
  const MfpTapeNode *consumer = node->first_consumer;
  return consumer && consumer->operation == MFP_TAPE_PRODUCT &&
         consumer->operands[MFP_OPERAND_SOURCE] == node;
}

/// Sets the epilogue of `product` to the multiplication by the derivative of the node's activation.
static void SetDerivativeEpilogue(const MfpTapeNode *node, MfpTensorProduct *product)
{
  if (node->activation == MFP_ACTIVATION_NONE) return;
  product->epilogue =
      node->activation == MFP_ACTIVATION_TANH ? MFP_EPILOGUE_TANH_ADJOINT : MFP_EPILOGUE_SCALE;
  product->auxiliary = node->activation == MFP_ACTIVATION_TANH ? node->tensor.values : node->auxiliary;
}

static PetscErrorCode ApplyProductAdjoint(const MfpTapeNode *node)
{
  const MfpTensorOperations *operations = GetOperations(node);
  const MfpTapeNode *source = node->operands[MFP_OPERAND_SOURCE],
                    *weight = node->operands[MFP_OPERAND_FACTOR];
  MfpReal *y_bar = node->tensor.gradient, *x = source->tensor.values;
  const int row_count = GetRowCount(node);

  PetscFunctionBegin;
  // The weight's gradient comes first: it streams x, which may be out of the cache, for the epilogue below.
  PetscCall(operations->multiply(
      &(MfpTensorProduct){.m = weight->tensor.row_count,
                          .n = weight->tensor.column_count,
                          .k = row_count,
                          .a = node->is_transposed ? y_bar : x,
                          .b = node->is_transposed ? x : y_bar,
                          .transpose_a = true,
                          .reduced_precision = weight->block && weight->block->reduced_precision,
                          .addend = weight->tensor.gradient,
                          .c = weight->tensor.gradient}));
  if (source->is_differentiable) {
    MfpTensorProduct product = {.m = row_count,
                                .n = source->tensor.column_count,
                                .k = node->tensor.column_count,
                                .a = y_bar,
                                .addend = GetEarlierGradient(node, MFP_OPERAND_SOURCE),
                                .c = source->tensor.gradient};
    SetWeight(node, true, &product);
    if (source->first_consumer == node) SetDerivativeEpilogue(source, &product);
    PetscCall(operations->multiply(&product));
  }
  if (node->operands[MFP_OPERAND_SHIFT])
    PetscCall(operations->reduce_rows(&(MfpRowMap){.row_count = row_count,
                                                   .stride = node->tensor.stride,
                                                   .repeat_count = PetscMax(row_count, 1),
                                                   .period = 1,
                                                   .x = GetGradient(node, MFP_OPERAND_SHIFT),
                                                   .y = y_bar}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpLayerNorm GetLayerNorm(const MfpTapeNode *node)
{
  return (MfpLayerNorm){.row_count = GetRowCount(node),
                        .column_count = node->tensor.column_count,
                        .is_shared = node->operands[MFP_OPERAND_FACTOR]->is_shared,
                        .accumulates = node->accumulates[MFP_OPERAND_SOURCE],
                        .x = GetValues(node, MFP_OPERAND_SOURCE),
                        .scale = GetValues(node, MFP_OPERAND_FACTOR),
                        .shift = GetValues(node, MFP_OPERAND_SHIFT),
                        .y_bar = node->tensor.gradient,
                        .moments = node->auxiliary,
                        .y = node->tensor.values,
                        .x_bar = GetGradient(node, MFP_OPERAND_SOURCE),
                        .scale_bar = GetGradient(node, MFP_OPERAND_FACTOR),
                        .shift_bar = GetGradient(node, MFP_OPERAND_SHIFT)};
}

static PetscErrorCode ApplyNormalization(const MfpTapeNode *node, TapePass pass)
{
  const MfpLayerNorm norm = GetLayerNorm(node);

  PetscFunctionBegin;
  if (pass != PASS_BACKWARD) PetscFunctionReturn(GetOperations(node)->normalize(&norm));
  PetscCall(InitializeGradient(node, MFP_OPERAND_FACTOR));
  PetscCall(InitializeGradient(node, MFP_OPERAND_SHIFT));
  PetscCall(GetOperations(node)->normalize_adjoint(&norm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the map from the node's rows to those of its source, with the given arrays.
static MfpRowMap GetRowMap(const MfpTapeNode *node, MfpReal *x, const MfpReal *factor, const MfpReal *addend,
                           MfpReal *y)
{
  const MfpTapeNode *source = node->operands[MFP_OPERAND_SOURCE];

  return (MfpRowMap){.row_count = GetRowCount(node),
                     .stride = node->tensor.stride,
                     .repeat_count =
                         source->is_shared ? 1 : node->tensor.row_count / source->tensor.row_count,
                     .period = GetRowCount(source),
                     .indices = node->tensor.indices,
                     .x = x,
                     .y = y,
                     .factor = factor,
                     .addend = addend};
}

static PetscErrorCode ApplyBroadcast(const MfpTapeNode *node)
{
  const MfpRowMap map =
      GetRowMap(node, GetValues(node, MFP_OPERAND_SOURCE), GetValues(node, MFP_OPERAND_FACTOR),
                GetValues(node, MFP_OPERAND_ADDEND), node->tensor.values);
  return GetOperations(node)->broadcast_rows(&map);
}

static PetscErrorCode ApplyBroadcastAdjoint(const MfpTapeNode *node)
{
  MfpReal *source_bar = GetGradient(node, MFP_OPERAND_SOURCE),
          *factor_bar = GetGradient(node, MFP_OPERAND_FACTOR);

  PetscFunctionBegin;
  if (source_bar) {
    const MfpRowMap map =
        GetRowMap(node, source_bar, GetValues(node, MFP_OPERAND_FACTOR), nullptr, node->tensor.gradient);
    PetscCall(InitializeGradient(node, MFP_OPERAND_SOURCE));
    PetscCall(GetOperations(node)->reduce_rows(&map));
  }
  if (factor_bar) {
    const MfpRowMap map = GetRowMap(node, GetValues(node, MFP_OPERAND_SOURCE), node->tensor.gradient,
                                    GetEarlierGradient(node, MFP_OPERAND_FACTOR), factor_bar);
    PetscCall(GetOperations(node)->broadcast_rows(&map));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ApplyNode(const MfpTapeNode *node, TapePass pass)
{
  switch (node->operation) {
  case MFP_TAPE_PRODUCT: return ApplyProduct(node, pass);
  case MFP_TAPE_NORMALIZATION: return ApplyNormalization(node, pass);
  case MFP_TAPE_BROADCAST: return ApplyBroadcast(node);
  case MFP_TAPE_DROPOUT:
    return DropOut(node, GetValues(node, MFP_OPERAND_SOURCE), nullptr, node->tensor.values);
  default: return PETSC_SUCCESS;
  }
}

static PetscErrorCode ApplyNodeAdjoint(const MfpTapeNode *node)
{
  MfpReal *y_bar = node->tensor.gradient, *addend_bar = GetGradient(node, MFP_OPERAND_ADDEND);
  const int row_count = GetRowCount(node);

  PetscFunctionBegin;
  if (node->activation != MFP_ACTIVATION_NONE && !IsDerivativeFused(node)) {
    MfpTensorProduct product = {.m = row_count, .n = node->tensor.column_count, .addend = y_bar, .c = y_bar};
    SetDerivativeEpilogue(node, &product);
    PetscCall(GetOperations(node)->multiply(&product));
  }
  if (addend_bar && addend_bar != y_bar)
    PetscCall(GetOperations(node)->broadcast_rows(
        &(MfpRowMap){.row_count = row_count,
                     .stride = node->tensor.stride,
                     .repeat_count = 1,
                     .period = row_count,
                     .x = y_bar,
                     .y = addend_bar,
                     .addend = GetEarlierGradient(node, MFP_OPERAND_ADDEND)}));
  switch (node->operation) {
  case MFP_TAPE_PRODUCT: PetscFunctionReturn(ApplyProductAdjoint(node));
  case MFP_TAPE_NORMALIZATION: PetscFunctionReturn(ApplyNormalization(node, PASS_BACKWARD));
  case MFP_TAPE_BROADCAST: PetscFunctionReturn(ApplyBroadcastAdjoint(node));
  default:
    PetscFunctionReturn(DropOut(node, y_bar, GetEarlierGradient(node, MFP_OPERAND_SOURCE),
                                GetGradient(node, MFP_OPERAND_SOURCE)));
  }
}

/// The parts of a node that a run saves, and their total length.
typedef struct {
  int64_t value_length, auxiliary_length, preactivation_length;
} SavedLengths;

static SavedLengths GetSavedLengths(const MfpTapeNode *node, MfpSavePolicy policy, int64_t sample_count)
{
  const int64_t length = MfpTapeNodeGetLength(node, sample_count);

  if (policy == MFP_SAVE_NONE || node->operation < MFP_TAPE_PRODUCT || node->is_output)
    return (SavedLengths){};
  if (policy == MFP_SAVE_ALL)
    return (SavedLengths){.value_length = length,
                          .auxiliary_length = MfpTapeNodeGetAuxiliaryLength(node, sample_count)};
  if (node->operation != MFP_TAPE_PRODUCT ||
      node->operands[MFP_OPERAND_SOURCE]->tensor.column_count <= MAX_REPEATED_DEPTH)
    return (SavedLengths){};
  return node->activation == MFP_ACTIVATION_NONE ? (SavedLengths){.value_length = length}
                                                 : (SavedLengths){.preactivation_length = length};
}

int64_t MfpTapeGetSavedLength(MfpTape tape, MfpSavePolicy policy, int64_t sample_count)
{
  int64_t total_length = 0;

  for (const MfpTapeNode *node = tape->first; node; node = node->next) {
    const SavedLengths lengths = GetSavedLengths(node, policy, sample_count);
    total_length += lengths.value_length + lengths.auxiliary_length + lengths.preactivation_length;
  }
  return total_length;
}

/// Returns the next `length` numbers of the saved array, or `fallback` if `length` is 0.
static MfpReal *TakeSaved(MfpReal **saved, int64_t length, MfpReal *fallback)
{
  if (length == 0) return fallback;
  *saved += length;
  return *saved - length;
}

/// Points a node at its arrays for the current run.
static void BindArrays(MfpTapeNode *node, MfpReal **saved)
{
  const MfpTapeRun *run = &node->tensor.tape->run;

  if (node->operation == MFP_TAPE_PARAMETER) {
    node->tensor.values = node->block->value;
    node->tensor.gradient = node->block->gradient;
  } else if (node->operation >= MFP_TAPE_PRODUCT) {
    const SavedLengths lengths = GetSavedLengths(node, run->policy, run->sample_count);
    node->is_saved = lengths.value_length > 0;
    node->tensor.values = TakeSaved(saved, lengths.value_length, node->own_values);
    node->auxiliary = TakeSaved(saved, lengths.auxiliary_length, node->own_auxiliary);
    node->preactivation = TakeSaved(saved, lengths.preactivation_length, nullptr);
  }
}

/// On a device, declares the host's accesses before or after a pass: those of the caller to the inputs and
/// outputs, or those of a tape that runs on the host to the parameters.
static void DeclareHostAccesses(MfpTape tape, TapePass pass, bool is_after)
{
  if (!MfpBackendIsDevice() || tape->is_resident) return;
  for (const MfpTapeNode *node = tape->first; node; node = node->next) {
    const struct MfpTensor_ *tensor = &node->tensor;
    const bool is_input = node->operation == MFP_TAPE_INPUT;
    if (tape->is_on_host) {
      if (node->operation != MFP_TAPE_PARAMETER || is_after) continue;
      MfpGetHostArray(node->block->value, GetLength(node), MFP_READ);
      if (pass == PASS_BACKWARD) MfpGetHostArray(node->block->gradient, GetLength(node), MFP_READ_WRITE);
    } else if (pass == PASS_BACKWARD) {
      if (tensor->gradient && (node->is_output || (is_input && is_after)))
        MfpGetHostArray(tensor->gradient, GetLength(node), is_after ? MFP_READ : MFP_WRITE);
    } else {
      if (is_after ? node->is_output : is_input)
        MfpGetHostArray(tensor->values, GetLength(node), is_after ? MFP_READ : MFP_WRITE);
      if (tensor->indices && !is_after) MfpGetHostArray(tensor->indices, GetRowCount(node), MFP_WRITE);
    }
  }
}

static PetscErrorCode RunNodes(MfpTape tape, MfpTapeRun run, TapePass pass, bool with_outputs)
{
  MfpReal *saved = run.saved;

  PetscFunctionBegin;
  PetscCheck(run.sample_count <= tape->max_sample_count, PETSC_COMM_SELF, PETSC_ERR_ARG_SIZ,
             "sample_count is %" PRId64 ", but the tape is set up for %" PRId64, run.sample_count,
             tape->max_sample_count);
  tape->run = run;
  if (run.dropout) tape->dropout_stream = *run.dropout;
  if (run.sample_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  DeclareHostAccesses(tape, pass, false);
  for (MfpTapeNode *node = tape->first; node; node = node->next) {
    BindArrays(node, &saved);
    const bool is_needed = with_outputs || node->first_consumer || node->activation != MFP_ACTIVATION_NONE ||
                           !node->is_output || node->operation != MFP_TAPE_PRODUCT;
    if (pass == PASS_FORWARD || (is_needed && !node->is_saved)) PetscCall(ApplyNode(node, pass));
  }
  DeclareHostAccesses(tape, pass, true);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTapeRunForward(MfpTape tape, MfpTapeRun run)
{
  return RunNodes(tape, run, PASS_FORWARD, true);
}

PetscErrorCode MfpTapeRestore(MfpTape tape, MfpTapeRun run, bool with_outputs)
{
  return RunNodes(tape, run, PASS_RESTORE, with_outputs);
}

PetscErrorCode MfpTapeRunBackward(MfpTape tape)
{
  PetscFunctionBegin;
  if (tape->run.sample_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  DeclareHostAccesses(tape, PASS_BACKWARD, false);
  for (const MfpTapeNode *node = tape->last; node; node = node->previous)
    if (node->operation >= MFP_TAPE_PRODUCT && node->has_gradient && node->is_differentiable)
      PetscCall(ApplyNodeAdjoint(node));
  DeclareHostAccesses(tape, PASS_BACKWARD, true);
  PetscFunctionReturn(PETSC_SUCCESS);
}

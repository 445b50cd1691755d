/// The recorded form of a tape. tape_record.c builds it, and tape_run.c executes it.
#pragma once

#include "nn/tape.h"

typedef enum {
  MFP_TAPE_INPUT,
  MFP_TAPE_EXTERNAL,
  MFP_TAPE_PARAMETER,
  MFP_TAPE_PRODUCT,       ///< dropout(activation(source factor + shift + addend))
  MFP_TAPE_NORMALIZATION, ///< (1 + factor) norm(source) + shift
  MFP_TAPE_BROADCAST,     ///< source[map] * factor + addend
  MFP_TAPE_DROPOUT
} MfpTapeOperation;

/// The operands of a node, in the order in which the backward pass writes their gradients.
enum { MFP_OPERAND_ADDEND, MFP_OPERAND_SOURCE, MFP_OPERAND_FACTOR, MFP_OPERAND_SHIFT, MFP_OPERAND_COUNT };

/// A tensor and the operation that computes it.
typedef struct MfpTapeNode {
  struct MfpTensor_ tensor; ///< first, so that an MfpTensor points to its node
  MfpTapeOperation operation;
  struct MfpTapeNode *operands[MFP_OPERAND_COUNT], *previous, *next;
  const MfpParameterBlock *block;
  MfpActivation activation;
  MfpDropout dropout;
  bool is_transposed, is_shared, is_output, is_differentiable;

  // MfpTapeSetUp plans the backward pass.
  bool has_gradient;                   ///< some output depends on it
  bool accumulates[MFP_OPERAND_COUNT]; ///< the operand's gradient already holds another term
  struct MfpTapeNode *first_consumer;  ///< the last node to write its gradient
  MfpReal *own_values, *own_auxiliary; ///< storage for runs that do not save them

  // The arrays of the current run.
  MfpReal *auxiliary;     ///< the derivatives of Swish, or the moments of a normalization
  MfpReal *preactivation; ///< nullptr unless it is saved
  bool is_saved;
} MfpTapeNode;

struct MfpTape_ {
  MfpPool pool;
  MfpTapeNode *first, *last;
  MfpTapeNode placeholder; ///< returned by recording calls after an error
  PetscErrorCode error_code;
  bool is_on_host, is_resident;
  int64_t max_sample_count;
  MfpTapeRun run; ///< the latest
  MfpRandomStream dropout_stream;
};

static inline int64_t MfpTapeNodeGetRowCount(const MfpTapeNode *node, int64_t sample_count)
{
  return node->tensor.row_count * (node->is_shared ? 1 : sample_count);
}

static inline int64_t MfpTapeNodeGetLength(const MfpTapeNode *node, int64_t sample_count)
{
  return MfpTapeNodeGetRowCount(node, sample_count) * node->tensor.stride;
}

static inline int64_t MfpTapeNodeGetAuxiliaryLength(const MfpTapeNode *node, int64_t sample_count)
{
  if (node->operation == MFP_TAPE_NORMALIZATION)
    return MfpGetPaddedWidth(2 * (int)MfpTapeNodeGetRowCount(node, sample_count));
  return node->activation == MFP_ACTIVATION_SWISH ? MfpTapeNodeGetLength(node, sample_count) : 0;
}

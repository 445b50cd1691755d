/// The operations of a formula's nodes.
#pragma once

#include "kernels/ops.h"

#define MFP_OP_ENUMERATOR(op, name, operands, cost, value) MFP_##op,
typedef enum {
  MFP_ELEMENTWISE(MFP_OP_ENUMERATOR) //
  MFP_ELEMENTWISE_COUNT,
  MFP_CONSTANT = MFP_ELEMENTWISE_COUNT,
  MFP_VARIABLE,
  MFP_LOOKUP, ///< Measured data at the labels arg[0] and arg[1]. Its derivative is zero.
  MFP_OTHER,  ///< arg[0] at the source particle of a pair, written x'.
  MFP_MEAN,   ///< E[G(u, U') arg[0]']
  MFP_PAIR,   ///< E[arg[0]] over the source particle.
  MFP_CALL,   ///< A callback on any number of operands. Only MFP_RESULT nodes use it.
  MFP_RESULT, ///< Result `index` of the call arg[0].
  MFP_OP_COUNT
} MfpOp;

typedef struct {
  const char *name;
  int operand_count, cost;
} MfpOpInfo;

extern const MfpOpInfo mfp_op_info[MFP_OP_COUNT];

/// Returns the value of an elementwise operation on scalars.
double MfpOpEvaluate(MfpOp op, double a, double b, double c);

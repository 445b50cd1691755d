/// Compiles formulas to vector instructions. An interpreter runs them on blocks of particles that fit the L1
/// cache, until a program has run long enough to repay compilation to native code. Both give identical bits.
#pragma once

#include "formula/graph.h"

typedef enum {
  MFP_OUTPUT_STORED,
  MFP_OUTPUT_ADDED,  ///< The value is added to the output array.
  MFP_OUTPUT_SUMMED, ///< The sum over the particles is added to the output scalar.
} MfpOutputKind;

/// The inputs and outputs of a program. Every variable, mean, pair and primed value that the outputs depend
/// on must be an input or an operand of one. Any other node may also be an input.
typedef struct {
  int input_count;
  const MfpExpr *inputs;
  /// [input_count] true for a scalar input; nullptr selects those without MFP_VARIES.
  const bool *uniform;
  int output_count;
  const MfpExpr *outputs;
  const MfpOutputKind *kinds; ///< [output_count]; nullptr means MFP_OUTPUT_STORED for all.
  /// Optional [output_count]. Each entry is MFP_ZERO or an input whose array may alias the output's. Such an
  /// output must be MFP_OUTPUT_STORED and must not be a copy of another input.
  const MfpExpr *aliased_inputs;
} MfpProgramSignature;

typedef struct MfpProgram_ *MfpProgram;

PetscErrorCode MfpProgramCreate(MfpPool pool, const MfpGraph *graph, const MfpProgramSignature *signature,
                                MfpProgram *program);

/// Runs the program on `count` particles. Inputs and outputs have shape [count], except that uniform inputs
/// and sums have shape [1]. An output may overlap only its aliased input. Subexpressions of uniform inputs
/// are computed once.
void MfpProgramRun(MfpProgram program, int64_t count, const double *const inputs[], double *const outputs[]);

/// Runs the program `repeat_count` times, and advances input k by repeat_strides[k] after each run.
void MfpProgramRunRepeatedly(MfpProgram program, int64_t count, int64_t repeat_count,
                             const int64_t repeat_strides[], const double *const inputs[],
                             double *const outputs[]);

/// Announces that the program will process about `element_count` elements, so that it can be compiled to
/// native code before its first run.
void MfpProgramExpectElements(MfpProgram program, double element_count);

/// Compiles a pair program (see kernels/map_single.h) in single precision, if it can be compiled. This
/// changes its rounding, so it happens at once, whatever the cost model says.
void MfpProgramUseSinglePrecision(MfpProgram program);

/// Returns true if the program runs as native code. $MFP_COMPILE = always or never overrides the cost model.
bool MfpProgramIsNative(MfpProgram program);

/// Array lengths that are multiples of this leave no remainder for the interpreter.
enum : int { MFP_GROUP_SIZE = 8 };

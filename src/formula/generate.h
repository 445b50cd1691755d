/// The code generator. It writes a program as lists of macro calls, which the drivers in kernels/ expand for
/// the CPU or for a device:
///
///     MFP_SLOT_COUNT, MFP_INPUT_COUNT, MFP_OUTPUT_COUNT, MFP_CONSTANT_COUNT, MFP_INSTRUCTION_COUNT
///     MFP_UNIFORM_INPUTS(X), MFP_ARRAY_INPUTS(X), MFP_CONSTANTS(X)           X(slot, index)
///     MFP_STORED_OUTPUTS(X), MFP_ADDED_OUTPUTS(X), MFP_SUMMED_OUTPUTS(X)     X(slot, index)
///     MFP_UNIFORM_CODE(X), MFP_ELEMENT_CODE(X)                               X(operation, out, a, b, c)
///
/// The lists hold only integers and the operation names of kernels/ops.h. No text of a deck becomes code, and
/// constants are arguments, so decks that differ only in their numbers share their kernels.
#pragma once

#include <stdio.h>

#include "backend/backend.h"
#include "formula/program.h"

/// Returns false if the program calls a C callback or looks up data, which only the interpreter can do.
bool MfpProgramIsCompilable(MfpProgram program);

/// Writes kernels/ops.h and the lists of a compilable program. For a device, the sine and the cosine of one
/// operand become one instruction, SINE_COSINE, which also writes the cosine to slot b.
void MfpProgramWriteLists(MfpProgram program, bool is_for_device, FILE *stream);

/// Compiles the kernel `name` for the current device from the program's lists, kernels/scalar.h and the
/// nullptr-terminated `sources`.
PetscErrorCode MfpProgramCreateKernel(MfpProgram program, const char *const sources[], const char *name,
                                      MfpKernel *kernel);

/// Returns the values of MFP_CONSTANTS [*count].
const double *MfpProgramGetConstants(MfpProgram program, int *count);

/// Formulas of t, u and the states x and y[2], for the formula tests and the fuzzer.
#pragma once

#include "formula/calculus.h"
#include "formula/program.h"
#include "formula/scope.h"

enum { TOY_STATES = 3, TOY_INPUTS = 5 };

typedef struct {
  MfpGraph *graph;
  MfpScope *scope;
  MfpExpr inputs[TOY_INPUTS]; ///< the states, u and t
} ToyScope;

static inline PetscErrorCode ToyScopeCreate(MfpPool pool, ToyScope *toy)
{
  PetscFunctionBegin;
  PetscCall(MfpGraphCreate(pool, PETSC_COMM_SELF, &toy->graph));
  PetscCall(MfpScopeCreate(toy->graph, nullptr, nullptr, &toy->scope));
  PetscCall(MfpScopeDeclare(toy->scope, nullptr, "x", MFP_STATE, 0, 1));
  PetscCall(MfpScopeDeclare(toy->scope, nullptr, "y", MFP_STATE, 1, 2));
  for (int k = 0; k < TOY_STATES; k++) toy->inputs[k] = MfpVariable(toy->graph, MFP_STATE, k);
  toy->inputs[TOY_STATES] = MfpVariable(toy->graph, MFP_LABEL, 0);
  toy->inputs[TOY_STATES + 1] = MfpVariable(toy->graph, MFP_TIME, 0);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Parses a scalar formula, located at line 7, column 5 of toy.in.
static inline PetscErrorCode ToyParse(ToyScope *toy, const char *text, MfpExpr *f)
{
  const MfpEntry entry = {"f", text, "toy.in", ".", 7, 5};
  const unsigned allowed =
      MFP_ON(MFP_TIME) | MFP_ON(MFP_LABEL) | MFP_ON(MFP_STATE) | MFP_VARIES | MFP_ON_POPULATION;
  MfpValue value;

  PetscFunctionBegin;
  PetscCall(MfpScopeParse(toy->scope, &entry, allowed, 1, 1, &value));
  *f = value.items[0];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Evaluates a formula without means into values [count], at inputs [TOY_INPUTS][count]; t has one entry.
static inline PetscErrorCode ToyEvaluate(ToyScope *toy, MfpExpr f, int count, const double *const inputs[],
                                         double *values)
{
  MfpProgram program;

  PetscFunctionBegin;
  PetscCall(MfpProgramCreate(toy->graph->pool, toy->graph,
                             &(MfpProgramSignature){TOY_INPUTS, toy->inputs, nullptr, 1, &f}, &program));
  MfpProgramRun(program, count, inputs, &values);
  PetscFunctionReturn(PETSC_SUCCESS);
}

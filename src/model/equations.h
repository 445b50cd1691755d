/// The reading of a model's declarations and equations. Private to src/model.
#pragma once

#include "formula/parser.h"
#include "model/model.h"

enum {
  MFP_ON_CONTROLLED = MFP_ON_PARTICLE | MFP_ON(MFP_CONTROL),
  MFP_UNSET_FORMULA = -1,
};

#define MfpModelRaiseEntryError(model, entry, ...) \
  PetscCall(MfpEntryRaiseError((model)->comm, entry, nullptr, __VA_ARGS__))

/// Declares model.states and model.controls.
PetscErrorCode MfpModelDeclareVariables(struct MfpModel_ *model);

/// Appends the state `alive`.
PetscErrorCode MfpModelDeclareAlive(struct MfpModel_ *model);

/// Defines the graphons and abbreviations, and with `has_dynamics` reads the equations and the observables.
PetscErrorCode MfpModelReadEquations(struct MfpModel_ *model, bool has_dynamics);

/// The range of states or controls that a key such as drift.x refers to.
typedef struct {
  MfpRole role;
  int first, width;
} MfpEquationTarget;

/// Parses ".x" or ".x[3]" and advances `cursor`. The name must have one of the `roles` (MFP_ON bits).
PetscErrorCode MfpModelReadTarget(MfpModel model, const MfpEntry *entry, unsigned roles, const char **cursor,
                                  MfpEquationTarget *target);

/// As MfpModelReadTarget for the rest of a key, which must not refer to a finite state.
PetscErrorCode MfpModelReadFinalTarget(MfpModel model, const MfpEntry *entry, unsigned roles,
                                       const char *cursor, MfpEquationTarget *target);

/// Parses one formula into formulas [width]. Fails if an element is not MFP_UNSET_FORMULA.
PetscErrorCode MfpModelReadFormulas(MfpModel model, const MfpEntry *entry, unsigned allowed, int width,
                                    MfpExpr formulas[]);

PetscErrorCode MfpModelAllocateFormulas(MfpModel model, int count, MfpExpr value, MfpExpr **formulas);

/// Reads the line of [equations] whose key continues with `cursor` after its prefix.
typedef PetscErrorCode MfpEquationReader(struct MfpModel_ *model, const MfpEntry *entry, const char *cursor);

MfpEquationReader MfpModelReadBoundary, MfpModelReadBounds, MfpModelReadReset, MfpModelReadRate,
    MfpModelReadJump;

PetscErrorCode MfpModelReadFiniteInitial(struct MfpModel_ *model, const MfpEntry *entry, int state);

/// Rejects boundaries and jumps that lack a line.
PetscErrorCode MfpModelCheckEvents(struct MfpModel_ *model);

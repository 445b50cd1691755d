/// The features of a model beyond diffusions on a finite horizon, and which methods support them.
#pragma once

#include "model/model.h"

typedef enum : unsigned {
  MFP_TERM_FINITE_STATES = 1U << 0,
  MFP_TERM_ADDITIVE_JUMPS = 1U << 1,       ///< Neither rate nor size depends on a state or a control.
  MFP_TERM_DEPENDENT_JUMP_SIZES = 1U << 2, ///< A size depends on a state or a control.
  MFP_TERM_DEPENDENT_JUMP_RATES = 1U << 3, ///< A rate does, so that pathwise gradients are biased.
  MFP_TERM_REFLECT = 1U << 4,
  MFP_TERM_PERIODIC = 1U << 5,
  MFP_TERM_ABSORB = 1U << 6,
  MFP_TERM_RESET = 1U << 7,
  MFP_TERM_CONSTRAIN = 1U << 8,
  MFP_TERM_POPULATION_BOUNDS = 1U << 9, ///< A bound of a state contains a mean.
  MFP_TERM_DENSITY = 1U << 10,
  MFP_TERM_EXIT_RATE = 1U << 11,
  MFP_TERM_ROOT = 1U << 12,
  MFP_TERM_DISCOUNT = 1U << 13,
  MFP_TERM_STATIONARY = 1U << 14,
  MFP_TERM_WRAP_DISCONTINUITY = 1U << 15, ///< A formula of a periodic state differs at its two bounds.
  MFP_TERMS_ALL = (1U << 16) - 1,
  /// The terms through which the adjoint of a particle system is unbiased.
  MFP_TERMS_DIFFERENTIABLE = MFP_TERM_ADDITIVE_JUMPS | MFP_TERM_DEPENDENT_JUMP_SIZES | MFP_TERM_REFLECT |
                             MFP_TERM_PERIODIC | MFP_TERM_CONSTRAIN | MFP_TERM_POPULATION_BOUNDS |
                             MFP_TERM_DENSITY | MFP_TERM_DISCOUNT,
} MfpTerm;

/// Returns the MfpTerm bits of the model.
unsigned MfpModelGetTerms(MfpModel model);

typedef struct {
  const char *name; ///< The value of the deck key that selects the method.
  unsigned terms;   ///< The MfpTerm bits that it supports.
} MfpTermSupport;

/// Collective. Fails at the deck key `key` if methods[selected] lacks a term of the model. The message names
/// the term, and those of methods [method_count] that support the whole model.
PetscErrorCode MfpModelCheckTerms(MfpModel model, const char *key, int method_count,
                                  const MfpTermSupport methods[], int selected);

/// Sets `is_instantaneous` if the condition of the root aggregates[index] responds to the root at the same
/// time, directly or through the policy formulas. Otherwise it responds only through the states.
PetscErrorCode MfpModelIsRootInstantaneous(MfpModel model, int index, bool *is_instantaneous);

/// Sets `is_smooth` if a change of `variable`, a parameter node or a state, moves no discontinuity of a
/// formula or a graphon and no rate. Only then is a derivative along the particles' paths that of an
/// expectation.
PetscErrorCode MfpModelIsSmoothIn(MfpModel model, MfpExpr variable, bool *is_smooth);

/// Sets `found` if one of formulas [count] has different values at the two bounds of a periodic state.
PetscErrorCode MfpModelFindWrapDiscontinuity(MfpModel model, int count, const MfpExpr formulas[],
                                             bool *found);

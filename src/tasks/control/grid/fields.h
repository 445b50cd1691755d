/// Rewrites the population terms of formulas as fields: inputs that one agent takes as given.
///
/// With m the population's law, every field but a root is
///
///     z(u, x) = sum over labels v and nodes y of G(u, v) K(x, y) m(v, y) operand(v, y),
///
/// where K is 1 for a mean, the body's factor of both states for a pair, and a delta function for a density.
#pragma once

#include "model/model.h"

typedef enum : uint8_t {
  MFP_GRID_FIELD_MEAN,
  MFP_GRID_FIELD_PAIR,
  MFP_GRID_FIELD_DENSITY,
  MFP_GRID_FIELD_EXIT_RATE, ///< A mean whose operand depends on the discretisation.
  MFP_GRID_FIELD_ROOT
} MfpGridFieldKind;

/// The formulas that need a field. Fields of the first two kinds are unknowns of the fixed point.
enum : unsigned {
  MFP_GRID_USED_RUNNING = 1,
  MFP_GRID_USED_TERMINAL = 2,
  MFP_GRID_USED_CLEARING = 4, ///< By the condition of a root.
  MFP_GRID_USED_OBSERVED = 8
};

/// The indices of the MFP_EXTRA variables. The fields follow, and then their multipliers.
enum { MFP_GRID_EXTRA_PLANE, MFP_GRID_EXTRA_OWN_VALUE, MFP_GRID_EXTRA_FIRST_FIELD };

typedef struct {
  MfpGridFieldKind kind;
  MfpExpr operand;               ///< It contains only earlier fields.
  const MfpGraphon *graphon;     ///< nullptr for G = 1.
  bool transposed;               ///< The graphon is G(v, u).
  MfpExpr kernel;                ///< Of a pair: a formula of both particles' states.
  const MfpAggregate *aggregate; ///< Of a density or a root.
  int condition;                 ///< Of a root: the field that must vanish.
  bool is_path;                  ///< Of a root: it clears every step, instead of the horizon alone.
  bool uses_controls;
  int depth; ///< 1 plus the maximum depth of the fields in the operand.
  unsigned usage;
} MfpGridField;

typedef struct {
  MfpPool pool;
  MfpModel model;
  int count;
  MfpGridField *items; ///< [count]
} MfpGridFields;

static inline bool MfpGridFieldVariesInSpace(const MfpGridField *field)
{
  return field->kind == MFP_GRID_FIELD_PAIR || field->kind == MFP_GRID_FIELD_DENSITY;
}

static inline MfpExpr MfpGridGetFieldVariable(MfpGraph *graph, int index)
{
  return MfpVariable(graph, MFP_EXTRA, MFP_GRID_EXTRA_FIRST_FIELD + index);
}

/// Collective. Replaces the means, pairs and aggregates in *formulas [count] by field variables, and adds
/// those fields. Fails for a pair or a density that the grid cannot represent.
PetscErrorCode MfpGridFieldsExtract(MfpGridFields *fields, int count, MfpExpr *const formulas[]);

/// Adds the field that is the population mean of `operand`, which contains no population term.
PetscErrorCode MfpGridFieldsAddMean(MfpGridFields *fields, MfpExpr operand, int *index);

/// Adds `usage` to the fields that formulas [count] contain, directly or through operands.
PetscErrorCode MfpGridFieldsMarkUsage(MfpGridFields *fields, unsigned usage, int count,
                                      const MfpExpr formulas[]);

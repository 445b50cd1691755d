/// Compiled formulas whose variables are read from a table of arrays, with one slot for each variable.
#pragma once

#include "formula/program.h"
#include "tasks/control/grid/problem.h"

/// The time is one number, and every other slot is an array over points. The controls follow the states, and
/// the MFP_EXTRA variables follow the controls.
enum { MFP_GRID_SLOT_TIME, MFP_GRID_SLOT_LABEL, MFP_GRID_SLOT_FIRST_STATE };

static inline int MfpGridGetControlSlot(const MfpGridProblem *problem, int control)
{
  return MFP_GRID_SLOT_FIRST_STATE + problem->state_count + control;
}

static inline int MfpGridGetExtraSlot(const MfpGridProblem *problem, int extra)
{
  return MfpGridGetControlSlot(problem, problem->control_count) + extra;
}

/// Index field count + k refers to the multiplier of field k.
static inline int MfpGridGetFieldSlot(const MfpGridProblem *problem, int index)
{
  return MfpGridGetExtraSlot(problem, MFP_GRID_EXTRA_FIRST_FIELD + index);
}

/// Returns the number of slots up to the last multiplier.
static inline int MfpGridCountSlots(const MfpGridProblem *problem)
{
  return MfpGridGetFieldSlot(problem, problem->fields.count + problem->multiplier_count);
}

/// Returns the variable of slot MfpGridCountSlots + index, which is free for the caller's own inputs.
static inline MfpExpr MfpGridGetWorkVariable(const MfpGridProblem *problem, int index)
{
  return MfpGridGetFieldVariable(problem->graph, problem->fields.count + problem->multiplier_count + index);
}

typedef struct MfpGridFormulas_ *MfpGridFormulas;

PetscErrorCode MfpGridFormulasCreate(MfpPool pool, const MfpGridProblem *problem, int count,
                                     const MfpExpr formulas[], MfpGridFormulas *created);

/// Evaluates the points [first, first + point_count) of `slots` into outputs [formulas][stride].
void MfpGridFormulasRun(MfpGridFormulas formulas, double *const slots[], int64_t first, int64_t point_count,
                        double *outputs, int64_t stride);

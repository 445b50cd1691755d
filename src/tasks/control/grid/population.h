/// Computes the fields of a system from the population's masses, and supplies them to the formulas.
#pragma once

#include "tasks/control/grid/system.h"

/// Fills the slots of the entries that the step at a time index uses, from `fields` or `measured`.
void MfpGridLoadEntries(MfpGridSystem *system, const double *records, int64_t time_index);

/// Collective. Clips the controls of the selected time index, measures its fields from masses [points] as
/// `plan` says, and fills their slots.
PetscErrorCode MfpGridMeasureFields(MfpGridSystem *system, const MfpGridForwardPlan *plan, int64_t time_index,
                                    const double *masses);

/// Collective. For the social optimum: measures the multipliers at the selected time index, which are the
/// derivatives of the population's cost by each operand. The spline must hold the next value. If `values` is
/// not nullptr, it receives the objective under the selected controls.
PetscErrorCode MfpGridMeasureMultipliers(MfpGridSystem *system, int64_t time_index, const double *masses,
                                         double *values);

/// Collective. Sets `fields` at all times to those of the initial law under the first step's controls, with
/// zero multipliers and each root at the middle of its bracket.
PetscErrorCode MfpGridInitialiseFields(MfpGridSystem *system);

/// Adds the expectations of one block's running.weights or terminal.weights, which are in `block_outputs`, to
/// sums [MFP_GRID_SUM_COUNT].
void MfpGridAddBlockCosts(const MfpGridSystem *system, int64_t first, int count, const double *masses,
                          double discount, double sums[]);

enum { MFP_GRID_SUM_COST, MFP_GRID_SUM_GROSS_COST, MFP_GRID_SUM_VIOLATION, MFP_GRID_SUM_COUNT };

/// Collective. Adds up the sums of all ranks into `totals` and the system's gross cost.
PetscErrorCode MfpGridReduceCosts(MfpGridSystem *system, double sums[], MfpGridTotals *totals);

/// Collective. Computes the expectation of values [points] under masses [points], and optionally their mean
/// absolute value over the mesh.
PetscErrorCode MfpGridComputeExpectation(const MfpGridSystem *system, const double *masses,
                                         const double *values, double *expectation, double *magnitude);

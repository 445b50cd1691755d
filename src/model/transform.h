/// Models derived from a model that is set up. The result shares the graph and the data of its source, and
/// `pool` owns the rest.
#pragma once

#include "model/model.h"

/// Replaces formulas [count] in place.
typedef PetscErrorCode (*MfpFormulaTransform)(void *context, int count, MfpExpr formulas[]);

/// The groups of a model's formulas.
enum {
  MFP_FORMULAS_DYNAMICS = 1, ///< Drift, diffusion, rates, jumps, resets and costs.
  MFP_FORMULAS_INITIAL = 2,
  MFP_FORMULAS_OTHER = 4, ///< Bounds, the policy, observables and the arguments of aggregates.
  MFP_FORMULAS_ALL = 7
};

/// Lists all formulas of the `groups` in formulas [count].
PetscErrorCode MfpModelListFormulas(MfpPool pool, MfpModel model, unsigned groups, int *count,
                                    MfpExpr **formulas);

/// Applies `transform` once, to all formulas of the `groups`.
PetscErrorCode MfpModelTransformFormulas(MfpPool pool, MfpModel model, unsigned groups,
                                         MfpFormulaTransform transform, void *context, MfpModel *result);

/// Replaces every from[j] by to[j] in all formulas, including inside means.
PetscErrorCode MfpModelSubstitute(MfpPool pool, MfpModel model, int count, const MfpExpr from[],
                                  const MfpExpr to[], MfpModel *result);

/// Sets the horizon to `step_count` steps of the model's step size.
PetscErrorCode MfpModelSetHorizon(MfpPool pool, MfpModel model, int64_t step_count, MfpModel *result);

/// Divides each step into `substep_count`. The constant `dt` keeps its value.
PetscErrorCode MfpModelDivideSteps(MfpPool pool, MfpModel model, int64_t substep_count, MfpModel *result);

/// Moves the discount factor into the costs, and sets the discount to 0. The horizon must be finite.
PetscErrorCode MfpModelExpandDiscount(MfpPool pool, MfpModel model, MfpModel *result);

/// Replaces each density() by a kernel estimate that consists of means, and so can be differentiated.
PetscErrorCode MfpModelExpandDensities(MfpPool pool, MfpModel model, MfpModel *result);

/// Replaces controls [controls], which are within their bounds, by the nearest that keep x + h drift within
/// the bounds of each state with boundary.x = constrain.
PetscErrorCode MfpModelConstrainControls(MfpModel model, MfpExpr controls[]);

/// Returns the value `f` of a state, wrapped into its bounds if it is periodic.
MfpExpr MfpModelWrapState(MfpModel model, int state, MfpExpr f);

/// Approximates a stationary problem by 2 `burn_in_step_count` steps. The cost of the result is the mean
/// running cost over the second half.
PetscErrorCode MfpModelAverageOverTime(MfpPool pool, MfpModel model, int64_t burn_in_step_count,
                                       MfpModel *result);

/// Appends `count` unbounded states, with zero initial values, drift and noise; `names` is optional. The
/// caller may set the formulas of the result before anything else uses it.
PetscErrorCode MfpModelAppendStates(MfpPool pool, MfpModel model, int count, const char *const names[],
                                    struct MfpModel_ **result);

/// Determines from its formulas whether a model is linear-quadratic.
#pragma once

#include "model/model.h"

/// Returns the variable for the mean (`power` 1) or the mean square (`power` 2) of the size of jump `jump`.
/// Variables of this role are tabulated on the labels; the first states.count are the origin of the states.
static inline MfpExpr MfpGetJumpMomentVariable(MfpModel model, int jump, int power)
{
  return MfpVariable(model->graph, MFP_STAGE, model->states.count + 2 * jump + power - 1);
}

/// The model's formulas, with each pair rewritten as means. Jumps enter by their first two moments, which is
/// exact for a quadratic cost.
typedef struct {
  MfpExpr *drift;                  ///< [states] including the mean of the jumps
  MfpExpr *jump_variances;         ///< [states] per unit of time
  MfpExpr *diffusion_coefficients; ///< One for each diffusion term of the model.
  MfpExpr running_cost, terminal_cost;
  MfpWalk walk;            ///< A traversal of all the formulas above.
  bool coupled;            ///< Means occur.
  bool autonomous;         ///< Nothing depends on the time.
  bool has_additive_noise; ///< No noise is common or depends on a state or a control.
} MfpLinearQuadratic;

/// Raises an error that names the offending term if the model is not linear-quadratic.
PetscErrorCode MfpRecogniseLinearQuadratic(MfpPool pool, MfpModel model, MfpLinearQuadratic *problem);

enum { MFP_NOT_QUADRATIC = 3 };

/// Sets degrees [walk->count] to each node's polynomial degree in variables [count], capped at
/// MFP_NOT_QUADRATIC.
void MfpComputeDegrees(const MfpGraph *graph, const MfpWalk *walk, int count, const MfpExpr variables[],
                       int degrees[]);

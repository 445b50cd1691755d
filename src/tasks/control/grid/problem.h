/// A model in the form that the grid solves, independent of any mesh: its states are split into continuous
/// axes and a discrete mode, and its population terms are fields.
#pragma once

#include "formula/calculus.h"
#include "tasks/control/grid/fields.h"
#include "tasks/control/grid/spline.h"

enum { MFP_GRID_MAX_CONTROL_COUNT = 16, MFP_GRID_MAX_THRESHOLD_COUNT = 8 };

/// A continuous state. Arrays of two entries refer to the lower and the upper bound.
typedef struct {
  int state;
  const char *name;
  MfpExpr variable, drift, reset;
  MfpExpr variance; ///< Per unit time, from all Brownian motions.
  MfpExpr bounds[2];
  MfpBoundaryKind boundaries[2];
  bool is_bounded[2], is_periodic;
  double limits[2];      ///< The bounds where they are constant, and otherwise infinite.
  bool vanishes_at_zero; ///< Drift and noise are zero at 0, so the state keeps its sign in continuous time.
  bool has_multiplicative_noise;
  bool has_jumps;
  bool has_kink, has_discontinuity; ///< Of a formula, as a function of this state.
  int threshold_count;
  double thresholds[MFP_GRID_MAX_THRESHOLD_COUNT]; ///< Constants with which a formula compares this state.
} MfpGridAxis;

/// A component of the mode: a finite state, `alive`, or the flag that the last step ended in an exit.
typedef struct {
  int state, level_count, stride;
} MfpGridDiscreteState;

typedef struct {
  MfpModel model; ///< The formulas below replace the model's.
  MfpGraph *graph;
  bool is_social, is_stationary, depends_on_label;
  int64_t step_count; ///< 1 if stationary.
  int64_t time_count; ///< step_count + 1, or 1 if stationary.
  double step_size, discount_factor;

  int state_count, control_count; ///< The states are the model's, and then the exit flag.
  int exit_flag_state;            ///< -1 unless a finite-horizon model uses exit_rate().
  int dimension, discrete_count, mode_count;
  MfpGridAxis axes[MFP_GRID_MAX_DIMENSION];
  MfpGridDiscreteState *discrete_states; ///< [discrete_count]; the model's finite states come first.
  MfpDiffusionCoefficient *diffusions;   ///< These three arrays are copies of the model's.
  MfpTransition *transitions;
  MfpJump *jumps;
  MfpExpr control_bounds[MFP_GRID_MAX_CONTROL_COUNT][2], policy[MFP_GRID_MAX_CONTROL_COUNT];
  MfpExpr running_cost, terminal_cost, exit_cost;

  MfpGridFields fields;
  int *observable_fields; ///< [model->observable_count]
  bool is_coupled;        ///< An agent's problem contains a field.
  bool has_root;
  /// Interacting agents have a control with two bounds in which the model is affine, so their best response
  /// jumps.
  bool is_bang_bang;
  int multiplier_count; ///< The field count for the social optimum, and 0 for a game.
} MfpGridProblem;

/// Collective. Fails with a message that names the term if the grid cannot solve the model.
PetscErrorCode MfpGridProblemCreate(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                    MfpGridProblem *problem);

/// Returns the axis of a continuous state.
static inline int MfpGridFindAxis(const MfpGridProblem *problem, int state)
{
  return problem->axes[0].state == state ? 0 : 1;
}

static inline bool MfpGridIsExit(const MfpGridAxis *axis, int side)
{
  return axis->is_bounded[side] &&
         (axis->boundaries[side] == MFP_BOUNDARY_ABSORB || axis->boundaries[side] == MFP_BOUNDARY_RESET);
}

/// Returns the MFP_GRID_USED bit of the formulas at a time index.
static inline unsigned MfpGridGetUsage(const MfpGridProblem *problem, int64_t time_index)
{
  return time_index < problem->step_count ? MFP_GRID_USED_RUNNING : MFP_GRID_USED_TERMINAL;
}

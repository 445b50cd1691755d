/// A problem discretised on one mesh: its compiled step, and the arrays of its solution at this rank's
/// points.
#pragma once

#include "base/progress.h"
#include "tasks/control/grid/minimiser.h"
#include "tasks/control/grid/pair_kernel.h"

/// The work done on all meshes. Times are a model of one core's time, so they agree on any rank count.
typedef struct {
  MfpProgress progress;
  int64_t iteration_count;
  double seconds, max_seconds;
} MfpGridWork;

typedef struct {
  MfpPool pool;
  const MfpGridProblem *problem;
  MfpGridWork *work;
  MfpGridMesh mesh;
  int64_t node_count, point_count; ///< Of one label, and of all local labels.

  MfpGridSpline spline;
  MfpGridFilter filter;
  MfpGridStencil (*stencils)[MFP_GRID_MAX_DIMENSION]; ///< [local labels + 1]; the last is without noise.
  MfpGridFormulas filtered_variances;
  MfpGridObjective running, terminal;
  MfpGridMinimiser minimiser;
  double time;
  double **slots;        ///< The inputs of formulas, [points] each. See formulas.h.
  double *point_weights; ///< [points] The weight of each point's label.
  double *block_outputs; ///< [outputs of running.weights][MFP_GRID_BLOCK_SIZE]
  double *scratch;       ///< [fields + 2][points]

  /// An entry is a field or a multiplier, with one value for each local label or point. A record holds all
  /// entries at one time.
  int entry_count;
  int64_t *entry_offsets; ///< [entry_count + 1]; the last is the size of a record.
  double *fields;         ///< [times][record] What the agents expect.
  double *measured;       ///< [times][record] What their feedback produces.
  double *magnitudes;     ///< [fields] This rank's part of the mean absolute operand, summed over the times.
  MfpGridFormulas *operands;  ///< [fields]
  MfpGridPairKernel *kernels; ///< [fields], of the pairs

  double *controls, *responses;     ///< [controls][steps][points] The feedback, and a best response to it.
  double *masses, *response_masses; ///< [times][points] The probabilities of each label's nodes under those.
  double *values;                   ///< [times][points] Of the latest best response.
  double *initial_masses;           ///< [points]
  double gross_cost;                ///< The expected sum of the costs' absolute values.
  double value_scale;               ///< The mean absolute value over the mesh, in the units of the cost.
  struct MfpGridLinearSystem *linear_system; ///< Of a stationary problem.
} MfpGridSystem;

/// The expectations under a feedback, over all labels.
typedef struct {
  double cost;
  double lagrangian; ///< The cost with the multipliers' terms, which a best response minimises.
  double violation;  ///< The probability-weighted excess of MfpGridTransition.violation.
} MfpGridTotals;

/// The arguments of a forward solve.
typedef struct {
  double *controls, *masses;
  bool is_frozen; ///< Agents feel `fields`, instead of the fields that they produce.
  unsigned
      measured_usage; ///< The fields to measure besides the unknowns; MFP_GRID_USED_OBSERVED selects all.
  bool skips_fields, skips_multipliers;
  /// Optional. Fills the control slots at a step, once the fields without controls are known.
  PetscErrorCode (*set_controls)(void *context, MfpGridSystem *system, int64_t step, const double *masses);
  void *context;
} MfpGridForwardPlan;

/// The arguments of a best response.
typedef struct {
  const double *fields;
  const double *start; ///< The controls from which the search starts; nullptr if there is no guess.
  double *controls;
  MfpGridSearch search;
} MfpGridResponsePlan;

/// The operations that differ between finite-horizon and stationary problems. All are collective.
typedef struct {
  /// Solves the Bellman equation into the plan's controls and `values`. Sets `value`, which is not finite on
  /// failure.
  PetscErrorCode (*respond)(MfpGridSystem *system, MfpGridResponsePlan *plan, double *value);
  /// Solves the forward equation into the plan's masses, and fills `measured`.
  PetscErrorCode (*evaluate)(MfpGridSystem *system, const MfpGridForwardPlan *plan, MfpGridTotals *totals);
  /// After `evaluate` on `controls` and `respond` to `measured`, returns what an agent saves by responding.
  PetscErrorCode (*compute_gap)(MfpGridSystem *system, const MfpGridTotals *totals, double value,
                                double *gap);
} MfpGridScheme;

/// Collective. The system owns a child pool of `parent`. Its controls are NaN, which clipping makes neutral.
PetscErrorCode MfpGridSystemCreate(MfpPool parent, const MfpGridMesh *mesh, MfpGridWork *work,
                                   MfpGridSystem **created);

/// Returns the number of doubles that a solve on `mesh` stores, over all ranks.
double MfpGridCountStoredValues(const MfpGridProblem *problem, double label_count, double node_count);

/// Collective. Interpolates the controls and fields of `source`, which may be of another mesh and parameter
/// values.
PetscErrorCode MfpGridSystemTransfer(const MfpGridSystem *source, MfpGridSystem *target);

/// Collective. Accounts for `evaluation_count` evaluations of the objective at all points, shows the
/// progress, and fails if the work limit is exceeded or a stop is requested.
PetscErrorCode MfpGridSystemAddWork(MfpGridSystem *system, double evaluation_count);

/// Points the time and control slots at a time index. At the horizon the controls are those of the last step.
void MfpGridSystemSelectTime(MfpGridSystem *system, int64_t time_index, double *controls);

/// Collective. Sets each label's stencils for the selected time.
PetscErrorCode MfpGridSystemSetStencils(MfpGridSystem *system);

/// Fits the spline to the average of values [points] over the filtered noise.
void MfpGridSystemFitSpline(MfpGridSystem *system, double *values);

/// Between these two calls, masses that are scattered to the spline are added up; masses [points] receives
/// them.
void MfpGridSystemBeginScatter(MfpGridSystem *system, double *masses);
void MfpGridSystemEndScatter(MfpGridSystem *system, bool with_noise, double *masses);

static inline bool MfpGridEntryVariesInSpace(const MfpGridProblem *problem, int entry)
{
  return MfpGridFieldVariesInSpace(&problem->fields.items[entry % problem->fields.count]);
}

/// Returns the offset of an entry in `fields` or `measured`.
static inline int64_t MfpGridGetEntryOffset(const MfpGridSystem *system, int64_t time_index, int entry)
{
  return time_index * system->entry_offsets[system->entry_count] + system->entry_offsets[entry];
}

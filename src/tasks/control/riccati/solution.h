/// The Riccati solver's private state, and its stages in the order of their layers.
#pragma once

#include "tasks/control/riccati/equations.h"
#include "tasks/control/riccati/riccati.h"

/// The solution of some equations at time 0, and the maxima over time of the norms of its parts.
typedef struct {
  MfpEquations equations;
  MfpRiccatiState state;
  double max_linear_norm, max_constant_norm, max_value_norm;
} MfpRiccatiSolution;

struct MfpRiccati_ {
  MfpPool pool;
  MfpModel model;
  MfpCoupling coupling;
  MfpLinearQuadratic problem;
  int64_t max_unknown_count, output_time_count;
  int64_t step_count; ///< The number of stored gains: 1 in a stationary problem.
  bool is_cost_only;  ///< Only the discrete cost is needed, as for a finite difference.
  MfpMesh mesh;
  int order;
  double seconds; ///< The time spent on setup and solution.

  MfpPool solution_pool; ///< Owns all fields below, and is recreated when the mesh is refined.
  MfpPoints points;
  /// While solving, states are measured from `centre`, a vector that may be zero. `initial_law` is the map of
  /// MfpComputeMoments for that difference; its entries are nullptr if the moments are unknown.
  MfpAffine centre, initial_law;
  MfpRiccatiTerms terms;
  /// The time-discrete solution. If its equations are MFP_EQUATIONS_COSTATE, `fluctuation` completes it.
  MfpRiccatiSolution discrete, fluctuation;
  double continuous_cost, discrete_cost; ///< NAN if unknown
  bool has_frozen_means; ///< The gains hold the equilibrium's means in place of a response to the population.
  MfpAffine gain_shape;
  double *gains; ///< [step_count][entries of the feedback on all points]
  int output_count;
  int64_t *output_steps; ///< [output_count], increasing from 0 to the step count.
  MfpAffine costate_shape;
  double *output_costates; ///< [output_count][local entries of the continuous costate]
  MfpPolicy policy;
};

static inline double MfpRiccatiGetTime(MfpRiccati riccati, int64_t step)
{
  return step ? riccati->model->settings.horizon * (double)step / (double)riccati->step_count : 0;
}

static inline double MfpRiccatiGetDiscountFactor(MfpRiccati riccati, double time)
{
  return exp(-riccati->model->settings.discount * time);
}

/// Returns the gain rows of all points at one step.
static inline double *MfpRiccatiGetGain(MfpRiccati riccati, int64_t step)
{
  return riccati->gains + step * riccati->points.count * riccati->gain_shape.row_count *
                              MfpAffineGetWidth(riccati->gain_shape);
}

/// Returns this rank's rows of the gain at one step, as a map.
static inline MfpAffine MfpRiccatiViewGain(MfpRiccati riccati, int64_t step)
{
  MfpAffine gain = riccati->gain_shape;
  gain.entries = MfpRiccatiGetGain(riccati, step) +
                 riccati->points.local_range.first * gain.row_count * MfpAffineGetWidth(gain);
  return gain;
}

static inline MfpAffine MfpRiccatiViewOutput(MfpRiccati riccati, int output_index)
{
  MfpAffine costate = riccati->costate_shape;
  costate.entries = riccati->output_costates + output_index * MfpAffineGetLength(costate);
  return costate;
}

// All functions below are collective over the points' communicator.

// labels.c

/// Chooses the first mesh and its order, and fails if they exceed the size limits.
PetscErrorCode MfpRiccatiChooseLabels(MfpRiccati riccati);

/// Bisects the cells on which the discrete solution is not resolved, if that is `allowed` and within the
/// limits.
PetscErrorCode MfpRiccatiRefineMesh(MfpRiccati riccati, bool allowed, bool *refined);

// discrete.c

/// Stores `feedback`, which has the shape of the gains, as the gain at `step`.
PetscErrorCode MfpRiccatiStoreGain(MfpPool scratch, MfpRiccati riccati, int64_t step, MfpAffine feedback);

/// Raises the maxima of `solution` to the norms of its state. They are infinite if the state is not finite.
PetscErrorCode MfpRiccatiUpdateMaxNorms(MfpRiccatiSolution *solution);

/// Solves one `part` of the equations backward over the model's steps. Stores the gains unless the part is
/// the fluctuation.
PetscErrorCode MfpRiccatiSolveDiscrete(MfpRiccati riccati, MfpEquationsPart part,
                                       MfpRiccatiSolution *solution);

/// Evaluates the quadratic cost function `state` at the initial law.
PetscErrorCode MfpRiccatiEvaluateCost(MfpRiccati riccati, MfpRiccatiState state, bool with_means,
                                      double *cost);

/// Extrapolates the continuous cost from ever shorter steps, which pass over the poles of a game's solution.
/// The output costates are those of the model's steps.
PetscErrorCode MfpRiccatiExtrapolate(MfpRiccati riccati);

// continuous.c

typedef enum {
  MFP_INTEGRATION_COMPLETE,
  MFP_INTEGRATION_BLEW_UP,
  MFP_INTEGRATION_TOO_STIFF
} MfpIntegrationStatus;

typedef struct {
  MfpIntegrationStatus status;
  int64_t step_count;
  double time; ///< The earliest time reached, on a finite horizon.
} MfpIntegrationResult;

/// Integrates the equations of `discrete`, whose norms give the scales, in continuous time to time 0. Stores
/// the output costates of MFP_EQUATIONS_FULL.
PetscErrorCode MfpRiccatiIntegrate(MfpRiccati riccati, const MfpRiccatiSolution *discrete,
                                   MfpRiccatiState *state, MfpIntegrationResult *result);

/// Integrates one `part` of the equations until its maps are constant. `cost_rate` is the growth rate of the
/// value.
PetscErrorCode MfpRiccatiIntegrateToSteadyState(MfpRiccati riccati, MfpEquationsPart part,
                                                MfpRiccatiSolution *solution, double *cost_rate,
                                                MfpIntegrationResult *result);

/// Raises the error that explains an incomplete integration.
PetscErrorCode MfpRiccatiCheckIntegration(const MfpEquations *equations, MfpIntegrationResult result);

// means.c

/// The equations of the means x and their half costates y, with the control eliminated. Each pair of maps
/// applies to x and to y, and has its constant in the first:
///
///     a = control(x, y),      dx/dt = drift(x, y),      -dy/dt = force(x, y)
typedef struct {
  MfpAffine control[2], drift[2], force[2];
} MfpCanonicalSystem;

/// Needs autonomous terms with additive noise.
PetscErrorCode MfpCanonicalSystemCreate(MfpPool pool, const MfpEquations *equations,
                                        MfpCanonicalSystem *system);

/// sum += scale maps(x, y)
PetscErrorCode MfpCanonicalSystemApply(MfpPool pool, double scale, const MfpAffine maps[static 2],
                                       MfpAffine x, MfpAffine y, MfpAffine *sum);

/// Add `scale` times this rank's partial sum of the running or terminal cost of a deterministic population.
PetscErrorCode MfpAddMeanRunningCost(MfpPool pool, const MfpRiccatiTerms *terms, double scale, MfpAffine x,
                                     MfpAffine a, double *cost);
PetscErrorCode MfpAddMeanTerminalCost(MfpPool pool, const MfpRiccatiTerms *terms, double scale, MfpAffine x,
                                      double *cost);

/// Computes the discrete cost of the means under the gains. Needs autonomous terms with additive noise.
PetscErrorCode MfpRiccatiComputeMeanCost(MfpRiccati riccati, double *cost);

/// Replaces the gains' response to the population by its value along the equilibrium's means.
PetscErrorCode MfpRiccatiFreezeMeans(MfpRiccati riccati);

/// Converts the gains and the output costates to states that are measured from 0.
PetscErrorCode MfpRiccatiRemoveCentre(MfpRiccati riccati);

// series.c

/// Solves the continuous equations of the means by Taylor series of their canonical system, which needs no
/// product of two dense maps. Stores the output costates, and returns the `cost` of the means. Leaves
/// `solved` false if the problem is stiff or close to a pole.
PetscErrorCode MfpRiccatiSolveBySeries(MfpRiccati riccati, double *cost, bool *solved);

// stationary.c

/// Solves the problem with an infinite horizon.
PetscErrorCode MfpRiccatiSolveStationary(MfpRiccati riccati);

// feedback.c

/// Creates riccati->policy, which applies the gains to particles.
PetscErrorCode MfpRiccatiCreatePolicy(MfpRiccati riccati);

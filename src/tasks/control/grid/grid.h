/// Dynamic programming and the forward equation on a grid, for models with up to two continuous states.
///
/// Every failure is an input error on all ranks of the model's communicator, so a caller can try another
/// method.
#pragma once

#include "particles/system.h"

typedef struct MfpGridSolver_ *MfpGridSolver;

/// The keys of [grid]. A field that is not positive, as in a zeroed struct, takes its default.
typedef struct {
  double tolerance;
  int64_t node_count, max_iteration_count, output_time_count;
  int64_t substep_count; ///< Read by control.method = grid, which passes the solver a model with that many
                         ///< times the steps.
  double max_seconds;    ///< No key. The solve fails once its modelled time on one core exceeds this.
} MfpGridSettings;

extern const MfpSection mfp_grid_section;

typedef struct {
  double cost, cost_error;
  double cost_scale;     ///< |cost|, or a tenth of the sum of the absolute costs if that is larger.
  double exploitability; ///< For the social optimum, the duality gap.
} MfpGridResult;

/// Collective and cheap. Fails with a message that names the term if the grid does not apply. Declares its
/// memory in `pool`.
PetscErrorCode MfpGridSolverCreate(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                   const MfpGridSettings *settings, MfpGridSolver *created);

/// Returns a rough prediction of the solve's seconds on one core, which is the same on any rank count.
double MfpGridSolverPredictSeconds(MfpGridSolver solver);

/// Collective. Fails with a message that says why if it does not converge. A stop request raises
/// MFP_ERROR_STOPPED.
PetscErrorCode MfpGridSolverSolve(MfpGridSolver solver);

/// The remaining calls follow a successful solve.
MfpGridResult MfpGridSolverGetResult(MfpGridSolver solver);

/// Returns the feedback, for any number of systems of the model. It has no features and no adjoint.
const MfpPolicy *MfpGridSolverGetPolicy(MfpGridSolver solver);

/// Collective. Computes the cost of another feedback of a finite-horizon model and, in a game, its
/// exploitability. nullptr selects the model's policy formulas. The policy sees the nodes as particles, whose
/// weights may be slightly negative.
PetscErrorCode MfpGridSolverEvaluatePolicy(MfpGridSolver solver, const MfpPolicy *policy, double *cost,
                                           double *exploitability);

/// Collective. Sets sensitivities [model->parameter_count] to the derivatives of the cost, through the
/// equilibrium too.
PetscErrorCode MfpGridSolverComputeSensitivities(MfpGridSolver solver, double sensitivities[]);

/// Collective. Writes grid_cost and grid_error to the summary, and the solution to the group "grid" of
/// `results`.
PetscErrorCode MfpGridSolverReport(MfpGridSolver solver, MfpRun run, MfpFile results);

/// Collective. Writes the final values of the observables and roots to the summary.
PetscErrorCode MfpGridSolverReportObservables(MfpGridSolver solver, MfpRun run);

/// Selects and runs the stages of a Riccati solution.
#include "base/log.h"
#include "base/phase.h"
#include "tasks/control/riccati/moments.h"
#include "tasks/control/riccati/solution.h"

/// Up to MAX_REPLICATED_SIZE labels times states, every rank solves the full problem, which is faster than
/// communicating.
enum { MAX_REPLICATED_SIZE = 96, MAX_REFINEMENT_COUNT = 8 };

static bool IsReplicated(MfpRiccati riccati)
{
  return (int64_t)riccati->mesh.cell_count * riccati->order * riccati->model->states.count <=
         MAX_REPLICATED_SIZE;
}

/// Whether the cost is that of the means, whose equations have constant coefficients, plus that of the
/// fluctuations.
static bool IsSeparable(MfpRiccati riccati)
{
  const MfpLinearQuadratic *problem = &riccati->problem;
  return problem->coupled && problem->autonomous && problem->has_additive_noise &&
         !MfpModelIsStationary(riccati->model);
}

/// Returns the number of entries of a map of the states with `row_count` rows, on all ranks together.
static double CountMapEntries(MfpRiccati riccati, int row_count)
{
  const double point_count = (double)riccati->mesh.cell_count * riccati->order;
  return point_count * row_count *
         (1 + riccati->model->states.count * (riccati->problem.coupled ? 1 + point_count : 1));
}

static int CountOutputTimes(MfpRiccati riccati)
{
  constexpr double max_default_entries = 0x1p20;
  const double interval_count =
      riccati->output_time_count == MFP_AUTO
          ? fmin(100, max_default_entries / CountMapEntries(riccati, riccati->model->states.count) - 1)
          : (double)riccati->output_time_count - 1;
  return MfpModelIsStationary(riccati->model)
             ? 1
             : 1 + (int)fmax(1, fmin((double)riccati->step_count, interval_count));
}

/// Declares the memory of the solution on the first mesh. The counts of maps are measured: they cover the
/// coefficients, the work arrays of a step, and the terms of a series or the stages of ARKODE.
static PetscErrorCode DeclareMemory(MfpRiccati riccati)
{
  MfpModel model = riccati->model;
  const bool is_game = riccati->coupling == MFP_POPULATION_FROZEN;
  const double map_bytes = sizeof(double) * CountMapEntries(riccati, model->states.count),
               gain_bytes = sizeof(double) * CountMapEntries(riccati, model->controls.count) *
                            (double)riccati->step_count,
               work_map_count = IsSeparable(riccati) ? 30
                                : is_game            ? 65
                                                     : 42,
               gathered_map_count = 2;
  int rank_count = 1;

  PetscFunctionBegin;
  if (!IsReplicated(riccati)) PetscCallMPI(MPI_Comm_size(model->comm, &rank_count));
  const double byte_count =
      gain_bytes + map_bytes * ((work_map_count + 2 * CountOutputTimes(riccati)) / rank_count +
                                (rank_count > 1) * gathered_map_count);
  PetscCall(MfpPoolDeclareMemory(riccati->pool, byte_count, MFP_MEMORY_PERSISTENT));
  if (model->parameter_count > 0)
    PetscCall(MfpPoolDeclareMemory(riccati->pool, byte_count, MFP_MEMORY_TRANSIENT));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiCreate(MfpPool parent, MfpModel model, MfpCoupling coupling,
                                int64_t max_unknown_count, int64_t output_time_count, MfpRiccati *riccati)
{
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(parent, &pool));
  PetscCall(MfpAllocate(pool, 1, riccati));
  **riccati = (struct MfpRiccati_){.pool = pool,
                                   .model = model,
                                   .coupling = coupling,
                                   .max_unknown_count = max_unknown_count,
                                   .output_time_count = output_time_count,
                                   .step_count = MfpModelIsStationary(model) ? 1 : model->settings.step_count,
                                   .seconds = -MfpGetTime()};
  PetscCall(MfpRecogniseLinearQuadratic(pool, model, &(*riccati)->problem));
  PetscCall(MfpRiccatiChooseLabels(*riccati));
  PetscCall(DeclareMemory(*riccati));
  (*riccati)->seconds += MfpGetTime();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiDestroy(MfpRiccati *riccati)
{
  MfpPool pool = *riccati ? (*riccati)->pool : nullptr;

  *riccati = nullptr;
  return MfpPoolDestroy(&pool);
}

/// If the initial means dwarf the spread about them, the terms of a cost that is expanded about 0 cancel.
/// States are then measured from those means.
static PetscErrorCode ChooseCentre(MfpRiccati riccati)
{
  constexpr double max_squared_ratio = 1e4;
  const MfpAffine law = riccati->initial_law;
  const int64_t row_count = law.entries ? riccati->points.local_range.count * law.row_count : 0;
  double is_offset = 0;

  PetscFunctionBegin;
  riccati->centre = (MfpAffine){0};
  for (int64_t row = 0; row < row_count; row++) {
    const double *moments = law.entries + row * MfpAffineGetWidth(law);
    if (PetscSqr(moments[law.column_count]) > max_squared_ratio * moments[row % law.row_count]) is_offset = 1;
  }
  PetscCall(MfpAllreduceMax(riccati->points.comm, 1, &is_offset));
  if (is_offset == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAffineGetConstantPart(riccati->solution_pool, law, &riccati->centre));
  for (int64_t row = 0; row < row_count; row++)
    law.entries[row * MfpAffineGetWidth(law) + law.column_count] = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Allocates the solution on the current mesh.
static PetscErrorCode AllocateSolution(MfpRiccati riccati)
{
  MfpModel model = riccati->model;
  const int state_count = model->states.count;
  const MfpPoints *points = &riccati->points;

  PetscFunctionBegin;
  PetscCall(MfpPoolDestroy(&riccati->solution_pool));
  PetscCall(MfpPoolCreate(riccati->pool, &riccati->solution_pool));
  MfpPool pool = riccati->solution_pool;
  PetscCall(MfpPointsCreate(pool, IsReplicated(riccati) ? PETSC_COMM_SELF : model->comm, &riccati->mesh,
                            riccati->order, &riccati->points));
  PetscCall(
      MfpComputeMoments(pool, model->graph, state_count, model->initial, 0, points, &riccati->initial_law));
  PetscCall(ChooseCentre(riccati));
  PetscCall(MfpRiccatiTermsCreate(pool, model, &riccati->problem, riccati->coupling, points, riccati->centre,
                                  &riccati->terms));
  riccati->costate_shape = (MfpAffine){points, state_count, state_count, riccati->problem.coupled};
  riccati->gain_shape = (MfpAffine){points, model->controls.count, state_count, riccati->problem.coupled};
  PetscCall(MfpAllocate(pool, riccati->step_count * (int64_t)CountMapEntries(riccati, model->controls.count),
                        &riccati->gains));
  riccati->output_count = CountOutputTimes(riccati);
  PetscCall(MfpAllocate(pool, riccati->output_count, &riccati->output_steps));
  PetscCall(MfpAllocate(pool, riccati->output_count * MfpAffineGetLength(riccati->costate_shape),
                        &riccati->output_costates));
  for (int k = 1; k < riccati->output_count; k++)
    riccati->output_steps[k] = k * riccati->step_count / (riccati->output_count - 1);
  riccati->continuous_cost = riccati->discrete_cost = NAN;
  riccati->has_frozen_means = false;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveDiscreteProblem(MfpRiccati riccati)
{
  const bool separately = IsSeparable(riccati);
  double mean_cost;

  PetscFunctionBegin;
  PetscCall(MfpRiccatiSolveDiscrete(riccati, separately ? MFP_EQUATIONS_COSTATE : MFP_EQUATIONS_FULL,
                                    &riccati->discrete));
  if (!separately)
    PetscFunctionReturn(
        MfpRiccatiEvaluateCost(riccati, riccati->discrete.state, true, &riccati->discrete_cost));
  PetscCall(MfpRiccatiSolveDiscrete(riccati, MFP_EQUATIONS_FLUCTUATION, &riccati->fluctuation));
  PetscCall(MfpRiccatiEvaluateCost(riccati, riccati->fluctuation.state, false, &riccati->discrete_cost));
  PetscCall(MfpRiccatiComputeMeanCost(riccati, &mean_cost));
  riccati->discrete_cost += mean_cost;
  riccati->discrete.max_value_norm = riccati->fluctuation.max_value_norm + fabs(mean_cost);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveContinuousProblem(MfpRiccati riccati)
{
  MfpIntegrationResult result;
  MfpRiccatiState state;
  double mean_cost;
  bool solved = false;

  PetscFunctionBegin;
  if (IsSeparable(riccati)) PetscCall(MfpRiccatiSolveBySeries(riccati, &mean_cost, &solved));
  if (solved) {
    PetscCall(MfpRiccatiIntegrate(riccati, &riccati->fluctuation, &state, &result));
    PetscCall(MfpRiccatiCheckIntegration(&riccati->fluctuation.equations, result));
    PetscCall(MfpRiccatiEvaluateCost(riccati, state, false, &riccati->continuous_cost));
    riccati->continuous_cost += mean_cost;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  if (IsSeparable(riccati))
    PetscCall(MfpRiccatiSolveDiscrete(riccati, MFP_EQUATIONS_FULL, &riccati->discrete));
  PetscCall(MfpRiccatiIntegrate(riccati, &riccati->discrete, &state, &result));
  // A pole in the response to the means does not exclude an equilibrium, unless common noise moves the means:
  // they pass it with values at which the costate is finite. A feedback with that response would amplify
  // sampling noise.
  if (result.status == MFP_INTEGRATION_BLEW_UP && riccati->terms.is_game &&
      !riccati->model->has_common_noise) {
    MfpCheck(riccati->initial_law.entries, riccati->model->comm,
             "the Riccati solution has a pole near t = %.4g, so an equilibrium exists only for an initial "
             "law that is "
             "not random and contains no mean",
             result.time);
    PetscCall(MfpRiccatiExtrapolate(riccati));
    PetscCall(MfpRiccatiFreezeMeans(riccati));
    riccati->has_frozen_means = true;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  PetscCall(MfpRiccatiCheckIntegration(&riccati->discrete.equations, result));
  PetscCall(MfpRiccatiEvaluateCost(riccati, state, true, &riccati->continuous_cost));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Solves the discrete problem, and unless that shows that the mesh must be `refined`, completes the
/// solution.
static PetscErrorCode SolveOnMesh(MfpRiccati riccati, bool may_refine, bool *refined)
{
  const bool is_stationary = MfpModelIsStationary(riccati->model);

  PetscFunctionBegin;
  PetscCall(AllocateSolution(riccati));
  PetscCall(is_stationary ? MfpRiccatiSolveStationary(riccati) : SolveDiscreteProblem(riccati));
  PetscCall(MfpRiccatiRefineMesh(riccati, may_refine, refined));
  if (*refined || riccati->is_cost_only) PetscFunctionReturn(PETSC_SUCCESS);
  if (!is_stationary) PetscCall(SolveContinuousProblem(riccati));
  PetscCall(MfpRiccatiRemoveCentre(riccati));
  PetscCall(MfpRiccatiCreatePolicy(riccati));
  MfpLog(riccati->model->comm, "Riccati equations: %d x %d labels%s", riccati->mesh.cell_count,
         riccati->order,
         riccati->has_frozen_means ? "; the solution has a pole, so the feedback uses the equilibrium's means"
                                   : "");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiSolve(MfpRiccati riccati)
{
  PetscErrorCode error_code = PETSC_SUCCESS;
  bool refined = true;

  MfpPhaseBegin(MFP_PHASE_SOLVE);
  riccati->seconds -= MfpGetTime();
  for (int refinement = 0; refined && !error_code; refinement++) {
    const bool is_replicated = IsReplicated(riccati); // each rank then notices a stop request by itself
    error_code = SolveOnMesh(riccati, refinement < MAX_REFINEMENT_COUNT, &refined);
    if (is_replicated) error_code = MfpSynchronizeError(riccati->model->comm, error_code);
  }
  riccati->seconds += MfpGetTime();
  MfpPhaseEnd();
  return error_code;
}

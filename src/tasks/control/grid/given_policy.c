/// The cost and the exploitability of a feedback that the grid did not compute.
#include "tasks/control/grid/solver.h"

enum { MAX_EXTENSION_COUNT = 4 };

typedef struct {
  const MfpPolicy *policy;
  MfpGridFormulas formulas; ///< If there is no policy.
  double *weights, *features, *controls;
} GivenFeedback;

static PetscErrorCode SetControls(void *context, MfpGridSystem *system, int64_t step, const double *masses)
{
  const GivenFeedback *feedback = context;
  const MfpGridProblem *problem = system->problem;
  const MfpPolicy *policy = feedback->policy;
  const int64_t count = system->point_count;
  const MfpPolicyView view = {.step = {.index = step,
                                       .time = system->time,
                                       .size = problem->step_size,
                                       .is_last = step == problem->step_count - 1},
                              .count = count,
                              .labels = system->slots[MFP_GRID_SLOT_LABEL],
                              .weights = feedback->weights,
                              .states = system->slots[MFP_GRID_SLOT_FIRST_STATE]};

  PetscFunctionBegin;
  for (int64_t point = 0; point < count; point++)
    feedback->weights[point] = system->point_weights[point] * masses[point];
  if (policy && policy->feature_count > 0) {
    PetscCall(PetscArrayzero(feedback->features, policy->feature_count));
    PetscCall(policy->compute_features(policy->context, &view, feedback->features));
    PetscCall(MfpAllreduceSum(system->mesh.labels->comm, policy->feature_count, feedback->features));
  }
  if (policy)
    PetscCall(policy->evaluate_policy(policy->context, &view, feedback->features, feedback->controls));
  else MfpGridFormulasRun(feedback->formulas, system->slots, 0, count, feedback->controls, count);
  for (int k = 0; k < problem->control_count; k++)
    PetscCall(PetscArraycpy(system->slots[MfpGridGetControlSlot(problem, k)], feedback->controls + k * count,
                            count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EvaluateOnMesh(MfpGridSystem *system, const MfpPolicy *policy, MfpGridTotals *totals)
{
  const MfpGridProblem *problem = system->problem;
  GivenFeedback feedback = {.policy = policy};
  const MfpGridForwardPlan plan = {.controls = system->controls,
                                   .masses = system->masses,
                                   .measured_usage = policy ? 0 : MFP_GRID_USED_OBSERVED,
                                   .skips_multipliers = true,
                                   .set_controls = SetControls,
                                   .context = &feedback};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, system->point_count, &feedback.weights));
  PetscCall(MfpAllocate(system->pool, policy ? policy->feature_count : 0, &feedback.features));
  PetscCall(MfpAllocate(system->pool, problem->control_count * system->point_count, &feedback.controls));
  if (!policy)
    PetscCall(MfpGridFormulasCreate(system->pool, problem, problem->control_count, problem->policy,
                                    &feedback.formulas));
  PetscCall(MfpGridGetScheme(problem)->evaluate(system, &plan, totals));
  PetscCall(
      PetscArraycpy(system->fields, system->measured, MfpGridGetEntryOffset(system, problem->time_count, 0)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGridSolverEvaluatePolicy(MfpGridSolver solver, const MfpPolicy *policy, double *cost,
                                           double *exploitability)
{
  const MfpGridProblem *problem = &solver->problem;
  MfpGridDomain domain = solver->domain;
  MfpGridMesh mesh = solver->sequence.system->mesh;
  MfpGridSystem *system;
  MfpGridTotals totals;
  MfpPool pool = nullptr;
  double value = solver->sequence.equilibrium.totals.cost;

  PetscFunctionBegin;
  MfpCheck(!problem->is_stationary && !problem->has_root, problem->model->comm,
           "the grid evaluates a given feedback only on a finite horizon and without root()");
  solver->work.progress = MfpProgressBegin(problem->model->comm, "grid iteration", 0, 0);
  for (int extension_count = 0;; extension_count++) {
    bool is_extended;
    MfpCheck(extension_count <= MAX_EXTENSION_COUNT && MfpGridMeshFits(&mesh, mesh.labels->count),
             problem->model->comm, "the states keep leaving the grid under the given feedback");
    PetscCall(MfpPoolDestroy(&pool));
    PetscCall(MfpPoolCreate(solver->pool, &pool));
    PetscCall(MfpGridSystemCreate(pool, &mesh, &solver->work, &system));
    PetscCall(EvaluateOnMesh(system, policy, &totals));
    PetscCall(MfpGridExtendDomain(&domain, system, &mesh, &is_extended));
    if (!is_extended) break;
  }
  if (problem->is_coupled && !problem->is_social) {
    MfpGridResponsePlan response = {.fields = system->measured,
                                    .start = system->controls,
                                    .controls = system->responses,
                                    .search.is_global = true};
    PetscCall(MfpGridGetScheme(problem)->respond(system, &response, &value));
  }
  MfpCheck(isfinite(totals.cost - value), problem->model->comm,
           "the cost of the given feedback is not finite on the grid");
  *cost = totals.cost;
  *exploitability = fmax(totals.cost - value, 0);
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/bsde/fbsde.h"

#include "tasks/control/bsde/networks.h"
#include "tasks/control/bsde/newton.h"

enum { MAX_MEAN_DEPTH = 48 };

/// The formulas of one step.
typedef struct {
  MfpPool pool;
  const MfpFbsde *fbsde;
  MfpGraph *graph;
  int state_count, control_count;
  MfpExpr h, index, starts_segment; ///< The step size, the step index, and whether a segment starts here.
  MfpExpr *y;                       ///< [states] The Y that corresponds to the current p.
  MfpExpr *point;                   ///< The current (a, p, Z).
  MfpExpr concave;
} FbsdeStep;

/// The accessors of the joint system's variables.
static MfpExpr GetCostate(const FbsdeStep *step, int k)
{
  return MfpVariable(step->graph, MFP_STATE, step->state_count + k);
}

static MfpExpr GetPreviousControl(const FbsdeStep *step, int k)
{
  return MfpVariable(step->graph, MFP_STATE, 2 * step->state_count + k);
}

static MfpExpr GetNetworkOutput(const FbsdeStep *step, int k)
{
  return MfpVariable(step->graph, MFP_CONTROL, k);
}

static PetscErrorCode MinimizeHamiltonian(FbsdeStep *step)
{
  return MfpHamiltonianBuildNewtonStep(step->pool, &step->fbsde->hamiltonian,
                                       step->fbsde->control_scaling.scale, step->fbsde->damping, step->point,
                                       &step->concave);
}

/// Initializes the step's fixed-point iteration with p = Y.
static PetscErrorCode BeginStep(MfpPool pool, const MfpFbsde *fbsde, FbsdeStep *step)
{
  MfpModel model = fbsde->model;
  MfpGraph *g = model->graph;
  const int state_count = model->states.count, control_count = model->controls.count;
  const MfpExpr segment_step_count = MfpConstant(g, (double)MfpFbsdeGetSegmentStepCount(fbsde));

  PetscFunctionBegin;
  *step = (FbsdeStep){pool, fbsde, g, state_count, control_count, MfpVariable(g, MFP_TIME, 1)};
  step->index = MfpUnary(g, MFP_FLOOR,
                         MfpAdd(g, MfpConstant(g, 0.5), MfpDivide(g, MfpVariable(g, MFP_TIME, 0), step->h)));
  step->starts_segment =
      MfpBinary(g, MFP_EQUAL, step->index,
                MfpMultiply(g, segment_step_count,
                            MfpUnary(g, MFP_FLOOR, MfpDivide(g, step->index, segment_step_count))));
  PetscCall(MfpAllocate(pool, state_count, &step->y));
  PetscCall(MfpAllocate(pool, fbsde->hamiltonian.argument_count, &step->point));
  for (int k = 0; k < control_count; k++)
    step->point[k] =
        MfpClip(g, GetPreviousControl(step, k), model->controls.lower[k], model->controls.upper[k]);
  for (int k = 0; k < state_count; k++)
    step->point[control_count + k] = step->y[k] =
        MfpApply(g, MFP_IF, step->starts_segment, GetNetworkOutput(step, k), GetCostate(step, k));
  for (int k = 0; k < fbsde->hamiltonian.z_count; k++)
    step->point[control_count + state_count + k] = GetNetworkOutput(step, state_count + k);
  PetscCall(MinimizeHamiltonian(step));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode IterateFixedPoint(FbsdeStep *step)
{
  const MfpHamiltonian *hamiltonian = &step->fbsde->hamiltonian;
  MfpGraph *g = step->graph;
  MfpExpr *by_state;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(step->pool, step->state_count, &by_state));
  PetscCall(MfpHamiltonianSubstitutePoint(hamiltonian, step->point, step->state_count,
                                          hamiltonian->state_gradient, by_state));
  for (int k = 0; k < step->state_count; k++) {
    const MfpExpr change = MfpMultiply(g, step->h, by_state[k]), network_costate = GetNetworkOutput(step, k);
    step->point[step->control_count + k] = MfpApply(g, MFP_IF, step->starts_segment, network_costate,
                                                    MfpSubtract(g, GetCostate(step, k), change));
    step->y[k] =
        MfpApply(g, MFP_IF, step->starts_segment, MfpAdd(g, network_costate, change), GetCostate(step, k));
  }
  PetscCall(MinimizeHamiltonian(step));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds the mean over k of ((a[k] - b[k]) / scale[k])^2. nullptr for `b` means zero.
static MfpExpr BuildScaledDistance(MfpGraph *g, MfpScaling scaling, const MfpExpr a[], const MfpExpr b[])
{
  MfpExpr sum = MFP_ZERO;

  for (int k = 0; k < scaling.component_count; k++) {
    const MfpExpr difference = MfpSubtract(g, a[k], b ? b[k] : MFP_ZERO);
    sum = MfpAdd(g, sum,
                 MfpMultiply(g, MfpConstant(g, 1 / (PetscSqr(scaling.scale[k]) * scaling.component_count)),
                             MfpMultiply(g, difference, difference)));
  }
  return sum;
}

/// Whether the means in the step's a and p nest deeply enough to exhaust the evaluator's passes.
static PetscErrorCode IsTooDeep(const FbsdeStep *step, bool *too_deep)
{
  MfpWalk walk;
  int *depths;

  PetscFunctionBegin;
  PetscCall(MfpGraphWalk(step->pool, step->graph, step->control_count + step->state_count, step->point,
                         nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(step->pool, walk.count, &depths));
  *too_deep = false;
  for (int k = 0; k < walk.count; k++) {
    const MfpNode *node = &step->graph->nodes[walk.order[k]];
    for (int j = 0; j < node->operand_count; j++)
      depths[k] = PetscMax(depths[k], depths[walk.position[node->arg[j]]]);
    depths[k] += node->op == MFP_MEAN || node->op == MFP_PAIR;
    *too_deep |= depths[k] > MAX_MEAN_DEPTH;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFbsdeBuildDiagnostics(MfpPool pool, const MfpFbsde *fbsde,
                                        MfpExpr formulas[MFP_FBSDE_DIAGNOSTIC_COUNT])
{
  const MfpScaling costates = fbsde->nets[0]->output_scaling;
  MfpGraph *g = fbsde->model->graph;
  const MfpExpr accumulation = MfpConstant(g, PetscSqr((double)MfpFbsdeGetSegmentStepCount(fbsde)));
  MfpExpr *previous_point;
  bool too_deep;
  FbsdeStep step;

  PetscFunctionBegin;
  PetscCall(BeginStep(pool, fbsde, &step));
  PetscCall(MfpAllocate(pool, step.control_count + step.state_count, &previous_point));
  formulas[MFP_FBSDE_SQUARED_NORM] = BuildScaledDistance(g, costates, step.y, nullptr);
  for (int iteration = 0; iteration <= MFP_MAX_FIXED_POINT_ITERATIONS; iteration++) {
    formulas[MFP_FBSDE_RESIDUALS + iteration] = MfpConstant(g, INFINITY);
    PetscCall(IsTooDeep(&step, &too_deep));
    if (too_deep) continue;
    PetscCall(PetscArraycpy(previous_point, step.point, step.control_count + step.state_count));
    PetscCall(IterateFixedPoint(&step));
    const MfpExpr costate_change = BuildScaledDistance(g, costates, step.point + step.control_count,
                                                       previous_point + step.control_count);
    formulas[MFP_FBSDE_RESIDUALS + iteration] =
        MfpAdd(g, BuildScaledDistance(g, fbsde->control_scaling, step.point, previous_point),
               MfpMultiply(g, accumulation, costate_change));
  }
  formulas[MFP_FBSDE_CONCAVE] = step.concave;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DeclareUnknowns(MfpPool pool, MfpGraph *graph, MfpRole role, int count,
                                      MfpVariableSet *unknowns)
{
  PetscFunctionBegin;
  *unknowns = (MfpVariableSet){count};
  PetscCall(MfpAllocate(pool, count, &unknowns->variables));
  PetscCall(MfpAllocate(pool, count, &unknowns->lower));
  PetscCall(MfpAllocate(pool, count, &unknowns->upper));
  for (int k = 0; k < count; k++) {
    unknowns->variables[k] = MfpVariable(graph, role, k);
    unknowns->lower[k] = MfpConstant(graph, -INFINITY);
    unknowns->upper[k] = MfpConstant(graph, INFINITY);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildDynamics(const FbsdeStep *step, struct MfpModel_ *joint)
{
  const MfpHamiltonian *hamiltonian = &step->fbsde->hamiltonian;
  MfpModel model = step->fbsde->model;
  MfpGraph *g = step->graph;
  const int state_count = step->state_count;
  const MfpExpr inverse_step_size = MfpDivide(g, MFP_ONE, step->h);

  PetscFunctionBegin;
  PetscCall(MfpAllocate(step->pool, joint->states.count, &joint->initial));
  PetscCall(MfpAllocate(step->pool, joint->states.count, &joint->drift));
  PetscCall(MfpAllocate(step->pool, joint->states.count, &joint->noise_increments));
  PetscCall(PetscArraycpy(joint->initial, model->initial, state_count));
  PetscCall(MfpHamiltonianSubstitutePoint(hamiltonian, step->point, state_count, model->drift, joint->drift));
  PetscCall(MfpHamiltonianSubstitutePoint(hamiltonian, step->point, state_count, model->noise_increments,
                                          joint->noise_increments));
  for (int k = 0; k < state_count; k++)
    joint->drift[state_count + k] = MfpMultiply(
        g, inverse_step_size, MfpSubtract(g, step->point[step->control_count + k], GetCostate(step, k)));
  for (int k = 0; k < hamiltonian->z_count; k++) {
    const MfpCostateDiffusionEntry entry = hamiltonian->z[k];
    MfpExpr noise = model->brownian_increments[entry.source],
            *noise_increment = &joint->noise_increments[state_count + entry.state];
    if (entry.second >= 0)
      noise = MfpSubtract(g, MfpMultiply(g, noise, model->brownian_increments[entry.second]),
                          entry.second == entry.source ? step->h : MFP_ZERO);
    *noise_increment =
        MfpAdd(g, *noise_increment, MfpMultiply(g, GetNetworkOutput(step, state_count + k), noise));
  }
  for (int k = 0; k < step->control_count; k++) {
    joint->initial[2 * state_count + k] = MfpConstant(g, step->fbsde->control_scaling.shift[k]);
    joint->drift[2 * state_count + k] =
        MfpMultiply(g, inverse_step_size, MfpSubtract(g, step->point[k], GetPreviousControl(step, k)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void BuildLoss(const FbsdeStep *step, struct MfpModel_ *joint)
{
  const MfpFbsde *fbsde = step->fbsde;
  const MfpScaling scaling = fbsde->nets[0]->output_scaling;
  const MfpExpr *costates = joint->states.variables + step->state_count;
  MfpGraph *g = step->graph;

  joint->terminal_cost = BuildScaledDistance(g, scaling, costates, fbsde->hamiltonian.terminal_gradient);
  joint->running_cost =
      fbsde->segment_count == 1
          ? MFP_ZERO
          : MfpMultiply(g, MfpDivide(g, MfpBinary(g, MFP_LESS, MFP_ZERO, step->index), step->h),
                        BuildScaledDistance(g, scaling, costates, step->y));
}

PetscErrorCode MfpFbsdeCreateSystem(MfpPool pool, const MfpFbsde *fbsde, MfpSystemPlan plan,
                                    MfpSystem *system)
{
  struct MfpModel_ *joint;
  MfpPolicy policy;
  FbsdeStep step;

  PetscFunctionBegin;
  PetscCall(BeginStep(pool, fbsde, &step));
  for (int k = 0; k < fbsde->fixed_point_iteration_count; k++) PetscCall(IterateFixedPoint(&step));
  PetscCall(MfpAllocate(pool, 1, &joint));
  *joint = *fbsde->model;
  joint->policy = nullptr;
  PetscCall(DeclareUnknowns(pool, step.graph, MFP_STATE, 2 * step.state_count + step.control_count,
                            &joint->states));
  PetscCall(DeclareUnknowns(pool, step.graph, MFP_CONTROL, step.state_count + fbsde->hamiltonian.z_count,
                            &joint->controls));
  PetscCall(BuildDynamics(&step, joint));
  if (fbsde->minimizes_cost) {
    const MfpHamiltonian *hamiltonian = &fbsde->hamiltonian;
    PetscCall(MfpHamiltonianSubstitutePoint(hamiltonian, step.point, 1, &hamiltonian->model->running_cost,
                                            &joint->running_cost));
    joint->terminal_cost = hamiltonian->model->terminal_cost;
  } else {
    // The loss needs Y at segment starts, which the first iteration computes.
    if (fbsde->fixed_point_iteration_count == 0) PetscCall(IterateFixedPoint(&step));
    BuildLoss(&step, joint);
  }

  PetscCall(MfpFbsdeCreatePolicy(pool, fbsde, &policy));
  plan.policy = &policy;
  // The mismatch is minimized jointly, also in a game.
  plan.coupling = fbsde->minimizes_cost ? fbsde->coupling : MFP_POPULATION_COUPLED;
  PetscCall(MfpSystemCreate(pool, joint, &plan, system));
  if (plan.save_trajectory) PetscCall(MfpFbsdeReserveTape(*system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/bsde/hamiltonian.h"

#include "tasks/control/riccati/recognise.h"

/// Up to MAX_ENTRY_COUNT entries, Z is dense; above it, Z has the sparsity of the diffusion. Up to
/// MAX_SECOND_ORDER_ENTRY_COUNT entries, it also has second-order terms.
enum { MAX_ENTRY_COUNT = 256, MAX_SECOND_ORDER_ENTRY_COUNT = 64 };

/// Adds an entry of Z, and its variable to the arguments.
static PetscErrorCode AddEntry(MfpPool pool, MfpHamiltonian *hamiltonian, MfpCostateDiffusionEntry entry)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(pool, hamiltonian->z_count + 1, &hamiltonian->z));
  PetscCall(MfpGrowArray(pool, hamiltonian->argument_count + 1, &hamiltonian->arguments));
  hamiltonian->arguments[hamiltonian->argument_count++] =
      MfpVariable(hamiltonian->model->graph, MFP_EXTRA, hamiltonian->z_count);
  hamiltonian->z[hamiltonian->z_count++] = entry;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Creates the arguments of H: a, p, and one entry of Z for each diffusion coefficient, in order.
static PetscErrorCode CreateArguments(MfpPool pool, MfpHamiltonian *hamiltonian)
{
  MfpModel model = hamiltonian->model;
  const int control_count = model->controls.count, state_count = model->states.count;

  PetscFunctionBegin;
  PetscCall(
      MfpGrowArray(pool, hamiltonian->argument_count = control_count + state_count, &hamiltonian->arguments));
  PetscCall(PetscArraycpy(hamiltonian->arguments, model->controls.variables, control_count));
  for (int k = 0; k < state_count; k++)
    hamiltonian->arguments[control_count + k] = MfpVariable(model->graph, MFP_COSTATE, k);
  for (int k = 0; k < model->diffusion_count; k++)
    PetscCall(
        AddEntry(pool, hamiltonian,
                 (MfpCostateDiffusionEntry){model->diffusions[k].state, model->diffusions[k].source, -1}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Whether `state` is driven by the Brownian motion `source`. A `state` of -1 matches any state.
static bool HasDiffusionEntry(MfpModel model, int state, int source)
{
  for (int k = 0; k < model->diffusion_count; k++)
    if (model->diffusions[k].source == source && (state < 0 || model->diffusions[k].state == state))
      return true;
  return false;
}

static PetscErrorCode AddOtherEntries(MfpPool pool, MfpHamiltonian *hamiltonian, bool linear)
{
  MfpModel model = hamiltonian->model;
  const int state_count = model->states.count;
  int sources[MAX_ENTRY_COUNT + 1], source_count = 0;

  PetscFunctionBegin;
  for (int source = 0; source <= state_count && state_count * source_count <= MAX_ENTRY_COUNT; source++)
    if (HasDiffusionEntry(model, -1, source)) sources[source_count++] = source;
  if (state_count * source_count > MAX_ENTRY_COUNT) PetscFunctionReturn(PETSC_SUCCESS);
  hamiltonian->is_exact = linear;
  const bool has_second_order =
      !linear && state_count * source_count * (source_count + 3) / 2 <= MAX_SECOND_ORDER_ENTRY_COUNT;
  for (int state = 0; state < state_count; state++)
    for (int j = 0; j < source_count; j++) {
      if (!HasDiffusionEntry(model, state, sources[j]))
        PetscCall(AddEntry(pool, hamiltonian, (MfpCostateDiffusionEntry){state, sources[j], -1}));
      for (int k = 0; k <= j && has_second_order; k++)
        PetscCall(AddEntry(pool, hamiltonian, (MfpCostateDiffusionEntry){state, sources[j], sources[k]}));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpExpr BuildHamiltonian(const MfpHamiltonian *hamiltonian)
{
  MfpModel model = hamiltonian->model;
  MfpGraph *graph = model->graph;
  const MfpExpr *p = hamiltonian->arguments + model->controls.count, *z = p + model->states.count;
  MfpExpr value = model->running_cost;

  for (int k = 0; k < model->states.count; k++)
    value = MfpAdd(graph, value, MfpMultiply(graph, p[k], model->drift[k]));
  for (int k = 0; k < model->diffusion_count; k++)
    value = MfpAdd(graph, value, MfpMultiply(graph, z[k], model->diffusions[k].value));
  return value;
}

/// A control on an active bound follows that bound, so H_x includes H_a times the bound's derivative.
static PetscErrorCode SubstituteActiveBounds(MfpModel model, MfpExpr *value)
{
  MfpGraph *graph = model->graph;
  const MfpVariableSet *controls = &model->controls;

  PetscFunctionBegin;
  for (int k = 0; k < controls->count; k++) {
    const MfpExpr a = controls->variables[k], lower = controls->lower[k], upper = controls->upper[k];
    MfpExpr active = a;
    if (MfpDepends(graph, lower, MFP_ON(MFP_STATE)))
      active = MfpApply(graph, MFP_IF, MfpBinary(graph, MFP_LESS_EQUAL, a, lower), lower, active);
    if (MfpDepends(graph, upper, MFP_ON(MFP_STATE)))
      active = MfpApply(graph, MFP_IF, MfpBinary(graph, MFP_LESS_EQUAL, upper, a), upper, active);
    if (active != a) PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, 1, &a, &active, 1, value, value));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildControlHessian(MfpPool pool, MfpHamiltonian *hamiltonian)
{
  MfpModel model = hamiltonian->model;
  MfpGraph *graph = model->graph;
  const MfpVariableSet *controls = &model->controls;
  const int64_t n = controls->count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, n * n, &hamiltonian->control_hessian));
  for (int k = 0; k < n; k++) {
    PetscCall(MfpDifferentiate(graph, MFP_POPULATION_FROZEN, 1, &hamiltonian->control_gradient[k], nullptr,
                               controls->count, controls->variables, hamiltonian->control_hessian + k * n));
    const MfpNode diagonal = graph->nodes[hamiltonian->control_hessian[k * n + k]];
    if (diagonal.op == MFP_CONSTANT && !(diagonal.value > 0))
      PetscCall(MfpDeckRaiseError(
          model->deck, "control.method",
          "deep_bsde finds a control as the minimum of the Hamiltonian, which is not strictly "
          "convex in %s. Add a positive square of it to running_cost, or use deep_graphon",
          controls->names[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ClassifyControlDependence(MfpPool pool, MfpHamiltonian *hamiltonian)
{
  const MfpGraph *graph = hamiltonian->model->graph;
  const MfpVariableSet *controls = &hamiltonian->model->controls;
  const int64_t n = controls->count;
  bool coupled = false;
  MfpWalk walk;
  int *degrees;

  PetscFunctionBegin;
  PetscCall(
      MfpGraphWalk(pool, graph, controls->count, hamiltonian->control_gradient, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &degrees));
  MfpComputeDegrees(graph, &walk, controls->count, controls->variables, degrees);
  hamiltonian->is_quadratic = true;
  for (int k = 0; k < walk.count; k++) {
    const MfpOp op = graph->nodes[walk.order[k]].op;
    hamiltonian->is_quadratic &= degrees[k] <= 1;
    hamiltonian->has_controls_in_means |= degrees[k] > 0 && (op == MFP_MEAN || op == MFP_OTHER);
  }
  for (int64_t k = 0; k < n * n; k++)
    coupled |= k / n != k % n && hamiltonian->control_hessian[k] != MFP_ZERO;
  hamiltonian->has_closed_form =
      hamiltonian->is_quadratic && !hamiltonian->has_controls_in_means && !(coupled && controls->is_bounded);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Whether the maximum principle's equations are linear in the states and the arguments.
static PetscErrorCode IsLinear(MfpPool pool, const MfpHamiltonian *hamiltonian, bool *linear)
{
  MfpModel model = hamiltonian->model;
  const int count = hamiltonian->argument_count + model->states.count;
  const MfpExpr roots[] = {BuildHamiltonian(hamiltonian), model->terminal_cost};
  MfpExpr *variables;
  MfpWalk walk;
  int *degrees;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, &variables));
  PetscCall(PetscArraycpy(variables, hamiltonian->arguments, hamiltonian->argument_count));
  PetscCall(
      PetscArraycpy(variables + hamiltonian->argument_count, model->states.variables, model->states.count));
  PetscCall(MfpGraphWalk(pool, model->graph, 2, roots, nullptr, nullptr, &walk));
  PetscCall(MfpAllocate(pool, walk.count, &degrees));
  MfpComputeDegrees(model->graph, &walk, count, variables, degrees);
  *linear = !model->controls.is_bounded;
  for (int k = 0; k < 2; k++) *linear &= degrees[walk.position[roots[k]]] < MFP_NOT_QUADRATIC;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHamiltonianCreate(MfpPool pool, MfpModel model, MfpCoupling coupling,
                                    MfpHamiltonian *hamiltonian)
{
  const MfpVariableSet *states = &model->states, *controls = &model->controls;
  bool linear;

  PetscFunctionBegin;
  for (int k = 0; k < states->count; k++)
    if (states->lower[k] != MfpConstant(model->graph, -INFINITY) ||
        states->upper[k] != MfpConstant(model->graph, INFINITY))
      PetscCall(MfpDeckRaiseError(
          model->deck, "control.method",
          "deep_bsde does not support bounds.%s: the costate of a state that is clipped cannot be "
          "integrated forward. Use deep_graphon",
          states->names[k]));
  *hamiltonian = (MfpHamiltonian){model};
  PetscCall(CreateArguments(pool, hamiltonian));
  PetscCall(MfpAllocate(pool, controls->count, &hamiltonian->control_gradient));
  PetscCall(MfpAllocate(pool, states->count, &hamiltonian->state_gradient));
  PetscCall(MfpAllocate(pool, states->count, &hamiltonian->terminal_gradient));
  MfpExpr value = BuildHamiltonian(hamiltonian);
  PetscCall(MfpDifferentiate(model->graph, coupling, 1, &value, nullptr, controls->count, controls->variables,
                             hamiltonian->control_gradient));
  PetscCall(SubstituteActiveBounds(model, &value));
  PetscCall(MfpDifferentiate(model->graph, coupling, 1, &value, nullptr, states->count, states->variables,
                             hamiltonian->state_gradient));
  PetscCall(MfpDifferentiate(model->graph, coupling, 1, &model->terminal_cost, nullptr, states->count,
                             states->variables, hamiltonian->terminal_gradient));
  PetscCall(BuildControlHessian(pool, hamiltonian));
  PetscCall(ClassifyControlDependence(pool, hamiltonian));
  PetscCall(IsLinear(pool, hamiltonian, &linear));
  PetscCall(AddOtherEntries(pool, hamiltonian, linear));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The backward pass of a system: the exact adjoint of its Euler steps.
#include "particles/system_work.h"

#include "particles/combination.h"

#include "base/phase.h"
#include "model/terms.h"

/// A step that needs more means than this, beyond two for each state, computes them again instead of saving
/// them.
enum { MAX_EXTRA_TAPED_MEAN_COUNT = 8 };

static int GetParameterCount(MfpSystem system)
{
  return system->plan.differentiates_parameters ? system->model->parameter_count : 0;
}

/// Builds the derivatives of Loss = sum over the particles of weight seeds . f. `bar` has a particle's
/// derivatives by the states and the controls, and then the terms of the weighted sums that are those by the
/// parameters.
static PetscErrorCode DifferentiateLoss(MfpSystem system, int count, const MfpExpr f[], const MfpExpr seeds[],
                                        MfpExpr **bar)
{
  MfpModel model = system->work->model;
  MfpGraph *graph = model->graph;
  const int state_count = model->states.count, variable_count = state_count + model->controls.count;
  MfpExpr *by, *tangents;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, variable_count + GetParameterCount(system), bar));
  PetscCall(MfpAllocate(system->pool, variable_count, &by));
  PetscCall(MfpAllocate(system->pool, count, &tangents));
  for (int k = 0; k < variable_count; k++)
    by[k] = k < state_count ? model->states.variables[k] : model->controls.variables[k - state_count];
  PetscCall(MfpDifferentiate(graph, system->plan.coupling, count, f, seeds, variable_count, by, *bar));
  for (int k = 0; k < variable_count; k++)
    (*bar)[k] = MfpMultiply(graph, MfpVariable(graph, MFP_LABEL, 1), (*bar)[k]);
  for (int j = 0; j < GetParameterCount(system); j++) {
    MfpExpr *sum = &(*bar)[variable_count + j];
    PetscCall(MfpDifferentiateForward(graph, MFP_POPULATION_COUPLED, model->parameters[j].node, count, f,
                                      tangents));
    for (int k = 0; k < count; k++)
      *sum = MfpAdd(graph, *sum, MfpBinary(graph, MFP_GUARDED_MULTIPLY, seeds[k], tangents[k]));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Compiles an evaluator with three outputs: the derivatives by the states, the controls and the parameters.
static PetscErrorCode CompileDerivatives(MfpSystem system, const MfpExpr bar[], bool is_step,
                                         MfpEvaluator *evaluator)
{
  const MfpFusedReduction reduction = is_step ? system->work->backward : (MfpFusedReduction){};
  const int state_count = system->state_count, control_count = system->model->controls.count;
  const MfpOutput outputs[] = {{.count = state_count, .formulas = bar, .kind = MFP_OUTPUT_ADDED},
                               {.count = reduction.unpack ? control_count : 0,
                                .formulas = bar + state_count,
                                .before_reduction = true},
                               {.count = GetParameterCount(system),
                                .formulas = bar + state_count + control_count,
                                .kind = MFP_OUTPUT_SUMMED}};
  return MfpSystemCompileOutputs(system, PETSC_STATIC_ARRAY_LENGTH(outputs), outputs, reduction, !is_step,
                                 evaluator);
}

static PetscErrorCode RunDerivatives(MfpSystem system, MfpEvaluator evaluator, const MfpInputs *inputs,
                                     double *states_bar)
{
  return MfpEvaluatorRun(evaluator, inputs,
                         (double *[]){states_bar, system->work->controls_bar, system->parameter_gradient});
}

typedef struct {
  MfpWalk forward;
  bool pairs_only;
} TapeSelection;

static bool IsTaped(const MfpGraph *graph, MfpExpr f, const void *context)
{
  const TapeSelection *selection = context;
  const MfpOp op = graph->nodes[f].op;
  return (op == MFP_PAIR || (op == MFP_MEAN && !selection->pairs_only)) &&
         selection->forward.position[f] >= 0;
}

/// Lists the means and pairs of terms [term_count] that bar [count] needs, and makes it read them from the
/// tape.
static PetscErrorCode TapeMeans(MfpSystem system, int term_count, const MfpExpr terms[], int count,
                                MfpExpr bar[], MfpExpr **means)
{
  MfpGraph *graph = system->model->graph;
  TapeSelection selection = {};
  int taped_count = 0;
  MfpWalk backward;
  MfpPool scratch;
  MfpExpr *extras;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(system->pool, &scratch));
  PetscCall(MfpGraphWalk(scratch, graph, term_count, terms, nullptr, nullptr, &selection.forward));
  for (;; selection.pairs_only = true) {
    PetscCall(MfpGraphWalk(scratch, graph, count, bar, IsTaped, &selection, &backward));
    PetscCall(MfpAllocate(system->pool, backward.count, means));
    taped_count = 0;
    for (int k = 0; k < backward.count; k++)
      if (IsTaped(graph, backward.order[k], &selection)) (*means)[taped_count++] = backward.order[k];
    if (selection.pairs_only || taped_count <= 2 * system->state_count + MAX_EXTRA_TAPED_MEAN_COUNT) break;
  }
  PetscCall(MfpAllocate(scratch, taped_count, &extras));
  for (int k = 0; k < taped_count; k++) extras[k] = MfpVariable(graph, MFP_EXTRA, k);
  PetscCall(MfpSubstitute(graph, MFP_POPULATION_COUPLED, taped_count, *means, extras, count, bar, bar));
  system->work->taped_mean_count = taped_count;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Builds the seed of a state's formula from an array of derivatives that include the particle's weight.
static MfpExpr BuildSeed(MfpGraph *graph, MfpRole role, int state)
{
  return MfpMultiply(graph, MfpDivide(graph, MFP_ONE, MfpVariable(graph, MFP_LABEL, 1)),
                     MfpVariable(graph, role, state));
}

/// The step adds  sum over particles of [ costate . (next - state) + scale weight cost ]  to the loss.
///
/// A control variate in the costate has mean zero only if it multiplies derivatives that are independent of
/// the step's noise. Those of a boundary are not, so with one the variate multiplies drift and diffusion
/// alone.
static PetscErrorCode CompileStepAdjoint(MfpSystem system, const MfpStepFormulas *step, MfpExpr **taped_means)
{
  struct MfpSystemWork *work = system->work;
  MfpGraph *graph = system->model->graph;
  const int state_count = system->state_count;
  const bool separates_variate = work->policy.adjust_costate && system->model->states.is_bounded;
  int count = 0;
  MfpExpr *terms, *seeds, *bar;

  PetscFunctionBegin;
  if (separates_variate)
    PetscCall(MfpBufferCreate(system->pool, work->local_length + 1, &work->costate_changes));
  PetscCall(MfpAllocate(system->pool, 2 * state_count + 1, &terms));
  PetscCall(MfpAllocate(system->pool, 2 * state_count + 1, &seeds));
  for (int k = 0; k < state_count; k++) {
    terms[count] = step->has_events[k] ? MfpSubtract(graph, step->next[k], work->model->states.variables[k])
                                       : step->increments[k];
    seeds[count++] = BuildSeed(graph, MFP_COSTATE, k);
    if (separates_variate)
      terms[count] = step->increments[k], seeds[count++] = BuildSeed(graph, MFP_STAGE, k);
  }
  terms[count] = step->cost;
  seeds[count++] = MfpVariable(graph, MFP_TIME, 2);
  PetscCall(DifferentiateLoss(system, count, terms, seeds, &bar));
  PetscCall(TapeMeans(system, count, terms,
                      state_count + system->model->controls.count + GetParameterCount(system), bar,
                      taped_means));
  PetscCall(CompileDerivatives(system, bar, true, &work->step_adjoint));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Compiles the derivatives of `scale` times the population mean of the bound formula `f`.
static PetscErrorCode CompileMeanAdjoint(MfpSystem system, MfpExpr f, MfpEvaluator *evaluator)
{
  const MfpExpr scale = MfpVariable(system->model->graph, MFP_TIME, 2);
  MfpExpr *bar;

  PetscFunctionBegin;
  PetscCall(DifferentiateLoss(system, 1, &f, &scale, &bar));
  PetscCall(CompileDerivatives(system, bar, false, evaluator));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompileInitialAdjoint(MfpSystem system, const MfpExpr initial[])
{
  MfpExpr *seeds, *bar;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, system->state_count, &seeds));
  for (int k = 0; k < system->state_count; k++) seeds[k] = BuildSeed(system->model->graph, MFP_COSTATE, k);
  PetscCall(DifferentiateLoss(system, system->state_count, initial, seeds, &bar));
  PetscCall(CompileDerivatives(system, bar, false, &system->work->initial_adjoint));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemCompileAdjoint(MfpSystem system, const MfpStepFormulas *step, MfpExpr **taped_means)
{
  struct MfpSystemWork *work = system->work;
  const int population_count = system->plan.population_count;

  PetscFunctionBegin;
  PetscCall(CompileStepAdjoint(system, step, taped_means));
  PetscCall(CompileMeanAdjoint(system, step->terminal_cost, &work->terminal_adjoint));
  if (GetParameterCount(system)) PetscCall(CompileInitialAdjoint(system, step->initial));
  PetscCall(MfpBufferCreate(system->pool, work->local_length, &work->costates));
  PetscCall(MfpBufferCreate(system->pool, work->local_length, &work->states_bar));
  PetscCall(MfpBufferCreate(system->pool,
                            MfpSystemGetOffset(system, population_count, system->model->controls.count),
                            &work->controls_bar));
  PetscCall(MfpAllocate(system->pool, (int64_t)population_count * GetParameterCount(system),
                        &system->parameter_gradient));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemCreateObservationAdjoint(MfpSystem system, MfpExpr f, MfpEvaluator *evaluator)
{
  MfpExpr *expanded;

  PetscFunctionBegin;
  PetscCall(MfpSystemExpandFormulas(system, 1, &f, &expanded));
  PetscCall(MfpSystemBindFormulas(system, 1, expanded));
  PetscCall(CompileMeanAdjoint(system, *expanded, evaluator));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddObservationAdjoint(MfpSystem system, MfpObservation observation)
{
  MfpInputs inputs = MfpSystemPrepareInputs(system, MfpSystemGetStep(system, observation.step_index),
                                            MfpSystemGetSavedStates(system, observation.step_index));
  inputs.scale = observation.weight;
  return RunDerivatives(system, observation.adjoint, &inputs, system->work->costates);
}

/// Lets the policy adjust the costates at the end of the current step, and starts `states_bar` from the
/// result.
static PetscErrorCode AdjustCostates(MfpSystem system)
{
  struct MfpSystemWork *work = system->work;
  double *adjusted = work->costate_changes ? work->costate_changes : work->costates;

  PetscFunctionBegin;
  if (work->costate_changes) MfpBufferCopy(adjusted, work->costates, work->local_length);
  for (int p = 0; p < system->plan.population_count && work->policy.adjust_costate; p++) {
    const MfpPolicyView view = MfpSystemGetView(system, p, work->current_states);
    PetscCall(work->policy.adjust_costate(
        work->policy.context, &view,
        MfpSystemGetPolicyArray(system, adjusted, p, MfpSystemGetOffset(system, 1, system->state_count),
                                MFP_READ_WRITE)));
  }
  MfpBufferCopy(work->states_bar, adjusted, work->local_length);
  if (work->costate_changes)
    PetscCall(MfpAddCombination(work->local_length, adjusted, -1, work->costates, 0, work->costates));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode StepBack(MfpSystem system, int64_t index)
{
  struct MfpSystemWork *work = system->work;
  MfpStep step = MfpSystemGetStep(system, index);
  double *next_bar = work->costates;

  PetscFunctionBegin;
  step.is_saved = true;
  MfpInputs inputs = MfpSystemPrepareInputs(system, step, MfpSystemGetSavedStates(system, index));
  inputs.arrays[MFP_COSTATE] = next_bar;
  inputs.arrays[MFP_STAGE] = work->costate_changes;
  PetscCall(AdjustCostates(system));
  PetscCall(RunDerivatives(system, work->step_adjoint, &inputs, work->states_bar));
  work->costates = work->states_bar;
  work->states_bar = next_bar;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds the derivatives through the initial law, and marks those that the adjoint cannot give.
static PetscErrorCode FinishParameterGradient(MfpSystem system)
{
  const int count = GetParameterCount(system);
  MfpInputs inputs = {.arrays[MFP_COSTATE] = system->work->costates, .stream = system->stream};
  bool is_smooth;

  PetscFunctionBegin;
  inputs.stream.purpose = MFP_DRAW_INITIAL;
  PetscCall(RunDerivatives(system, system->work->initial_adjoint, &inputs, system->work->states_bar));
  for (int k = 0; k < count; k++) {
    PetscCall(MfpModelIsSmoothIn(system->model, system->model->parameters[k].node, &is_smooth));
    for (int p = 0; p < system->plan.population_count && !is_smooth; p++)
      system->parameter_gradient[p * count + k] = NAN;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSystemSolveObservedAdjoint(MfpSystem system, double scale, int64_t observation_count,
                                             const MfpObservation observations[])
{
  struct MfpSystemWork *work = system->work;

  PetscFunctionBegin;
  PetscCheck(work->is_saving, system->plan.comm, PETSC_ERR_ORDER, "the solve did not save its trajectory");
  if (!work->step_adjoint)
    PetscCall(MfpModelCheckTerms(
        system->model, "control.method", 1,
        &(MfpTermSupport){.name = "a gradient method", .terms = MFP_TERMS_DIFFERENTIABLE}, 0));
  MfpPhaseBegin(MFP_PHASE_BACKWARD);
  work->scale = scale;
  MfpBufferZero(work->costates, work->local_length);
  PetscCall(
      PetscArrayzero(system->parameter_gradient, system->plan.population_count * GetParameterCount(system)));
  if (work->step_index == work->step_count)
    PetscCall(AddObservationAdjoint(system, (MfpObservation){.step_index = work->step_count,
                                                             .adjoint = work->terminal_adjoint,
                                                             .weight = scale}));
  for (int64_t index = work->step_index; index >= 0; index--) {
    while (observation_count && observations[observation_count - 1].step_index == index)
      PetscCall(AddObservationAdjoint(system, observations[--observation_count]));
    if (index) PetscCall(StepBack(system, index - 1));
  }
  if (GetParameterCount(system)) PetscCall(FinishParameterGradient(system));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

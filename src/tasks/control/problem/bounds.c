#include "tasks/control/problem/bounds.h"

#include "formula/calculus.h"
#include "formula/program.h"
#include "model/transform.h"

struct MfpControlBounds_ {
  int state_count, control_count;
  MfpProgram projection, adjoint;
  /// The time, the labels, each state, each control and, for the adjoint, each control's derivative.
  const double **inputs;
  double **outputs; ///< [states + controls]
};

/// Replaces the bounds of `set` by tighter copies. The margin of a state also covers the rounding error of
/// its step.
static PetscErrorCode TightenBounds(MfpPool pool, MfpGraph *graph, bool are_states, MfpVariableSet *set)
{
  MfpExpr **sides[] = {&set->lower, &set->upper};

  PetscFunctionBegin;
  for (int side = 0; side < 2; side++) {
    const MfpExpr *bounds = *sides[side];
    const double margin = side ? -1e-10 : 1e-10;
    PetscCall(MfpAllocate(pool, set->count, sides[side]));
    for (int k = 0; k < set->count; k++) {
      const MfpExpr factor =
          MfpAdd(graph, MFP_ONE, MfpScale(graph, margin, MfpUnary(graph, MFP_SIGN, bounds[k])));
      const MfpExpr magnitude =
          are_states ? MfpAdd(graph, MfpUnary(graph, MFP_ABS, set->variables[k]), MfpConstant(graph, 1e-4))
                     : MfpConstant(graph, 1e-20);
      (*sides[side])[k] =
          MfpAdd(graph, MfpMultiply(graph, factor, bounds[k]), MfpScale(graph, margin, magnitude));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode BuildProjection(MfpPool pool, MfpModel model, bool is_strict, MfpExpr projected[])
{
  MfpGraph *graph = model->graph;
  const int count = model->controls.count;
  const MfpExpr step_variable = MfpVariable(graph, MFP_TIME, 1),
                step_size = MfpConstant(graph, model->settings.step_size);
  unsigned dependencies = 0;
  struct MfpModel_ *copy;
  MfpExpr *constrained;

  PetscFunctionBegin;
  PetscCall(MfpModelAppendStates(pool, model, 0, nullptr, &copy));
  if (is_strict) {
    PetscCall(TightenBounds(pool, graph, true, &copy->states));
    PetscCall(TightenBounds(pool, graph, false, &copy->controls));
  }
  PetscCall(MfpAllocate(pool, count, &constrained));
  for (int c = 0; c < count; c++)
    constrained[c] = projected[c] =
        MfpClip(graph, copy->controls.variables[c], copy->controls.lower[c], copy->controls.upper[c]);
  PetscCall(MfpModelConstrainControls(copy, constrained));
  for (int c = 0; c < count; c++) dependencies |= graph->nodes[constrained[c]].depends;
  if (!(dependencies & (MFP_ON_POPULATION | MFP_ON(MFP_AGGREGATE))))
    PetscCall(MfpSubstitute(graph, MFP_POPULATION_FROZEN, 1, &step_variable, &step_size, count, constrained,
                            projected));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CompileAdjoint(MfpPool pool, MfpModel model, const MfpExpr inputs[],
                                     const MfpExpr projected[], MfpProgram *program)
{
  const int control_count = model->controls.count, unknown_count = model->states.count + control_count;
  MfpOutputKind *kinds;
  MfpExpr *gradient;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, unknown_count, &gradient));
  PetscCall(MfpAllocate(pool, unknown_count, &kinds));
  for (int k = 0; k < unknown_count; k++)
    kinds[k] = k < model->states.count ? MFP_OUTPUT_ADDED : MFP_OUTPUT_STORED;
  PetscCall(MfpDifferentiate(model->graph, MFP_POPULATION_FROZEN, control_count, projected,
                             inputs + 2 + unknown_count, unknown_count, inputs + 2, gradient));
  const MfpProgramSignature signature = {.input_count = 2 + unknown_count + control_count,
                                         .inputs = inputs,
                                         .output_count = unknown_count,
                                         .outputs = gradient,
                                         .kinds = kinds};
  PetscCall(MfpProgramCreate(pool, model->graph, &signature, program));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpControlBoundsCreate(MfpPool pool, MfpModel model, bool for_training,
                                      MfpControlBounds *bounds)
{
  const int state_count = model->states.count, control_count = model->controls.count,
            input_count = 2 + state_count + control_count;
  MfpGraph *graph = model->graph;
  MfpExpr *inputs, *projected;
  MfpControlBounds self;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &self));
  *self = (struct MfpControlBounds_){.state_count = state_count, .control_count = control_count};
  PetscCall(MfpAllocate(pool, input_count + control_count, &self->inputs));
  PetscCall(MfpAllocate(pool, state_count + control_count, &self->outputs));
  PetscCall(MfpAllocate(pool, input_count + control_count, &inputs));
  PetscCall(MfpAllocate(pool, control_count, &projected));
  inputs[0] = MfpVariable(graph, MFP_TIME, 0);
  inputs[1] = MfpVariable(graph, MFP_LABEL, 0);
  for (int s = 0; s < state_count; s++) inputs[2 + s] = model->states.variables[s];
  for (int c = 0; c < control_count; c++) {
    inputs[2 + state_count + c] = model->controls.variables[c];
    inputs[input_count + c] = MfpVariable(graph, MFP_EXTRA, c);
  }
  PetscCall(BuildProjection(pool, model, for_training, projected));
  const MfpProgramSignature signature = {
      .input_count = input_count, .inputs = inputs, .output_count = control_count, .outputs = projected};
  PetscCall(MfpProgramCreate(pool, graph, &signature, &self->projection));
  if (for_training) PetscCall(CompileAdjoint(pool, model, inputs, projected, &self->adjoint));
  *bounds = self;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void RunProgram(MfpControlBounds bounds, MfpProgram program, double time, MfpParticleView particles,
                       const double *raw)
{
  bounds->inputs[0] = &time;
  bounds->inputs[1] = particles.labels;
  for (int s = 0; s < bounds->state_count; s++)
    bounds->inputs[2 + s] = particles.states + s * particles.count;
  for (int c = 0; c < bounds->control_count; c++)
    bounds->inputs[2 + bounds->state_count + c] = raw + c * particles.count;
  MfpProgramRun(program, particles.count, bounds->inputs, bounds->outputs);
  bounds->inputs[0] = nullptr;
}

void MfpControlBoundsApply(MfpControlBounds bounds, double time, MfpParticleView particles, const double *raw,
                           double *clipped)
{
  for (int c = 0; c < bounds->control_count; c++) bounds->outputs[c] = clipped + c * particles.count;
  RunProgram(bounds, bounds->projection, time, particles, raw);
}

void MfpControlBoundsApplyAdjoint(MfpControlBounds bounds, double time, MfpParticleView particles,
                                  const double *raw, const double *clipped_bar, double *raw_bar,
                                  double *states_bar)
{
  for (int s = 0; s < bounds->state_count; s++) bounds->outputs[s] = states_bar + s * particles.count;
  for (int c = 0; c < bounds->control_count; c++) {
    bounds->inputs[2 + bounds->state_count + bounds->control_count + c] = clipped_bar + c * particles.count;
    bounds->outputs[bounds->state_count + c] = raw_bar + c * particles.count;
  }
  RunProgram(bounds, bounds->adjoint, time, particles, raw);
}

#include "tasks/control/grid/initial_law.h"

enum { MAX_RULE_NODE_COUNT = 1 << 15 };

PetscErrorCode MfpGridInitialLawCreate(MfpPool pool, const MfpGridProblem *problem, int64_t axis_node_count,
                                       MfpGridInitialLaw *law)
{
  const MfpModel model = problem->model;
  int output_count = problem->dimension, next = 0;
  MfpExpr *outputs, *inputs;
  bool *uniform;

  PetscFunctionBegin;
  *law = (MfpGridInitialLaw){.problem = problem};
  for (int k = 0; k < model->finite_state_count; k++) output_count += model->finite_states[k].levels.count;
  PetscCall(MfpAllocate(pool, output_count, &outputs));
  for (int k = 0; k < problem->dimension; k++) outputs[next++] = model->initial[problem->axes[k].state];
  for (const MfpFiniteState *state = model->finite_states;
       state < model->finite_states + model->finite_state_count; state++)
    for (int level = 0; level < state->levels.count; level++) outputs[next++] = state->probabilities[level];
  const MfpExpr time = MfpVariable(model->graph, MFP_TIME, 0);
  PetscCall(MfpSubstitute(model->graph, MFP_POPULATION_COUPLED, 1, &time, &(MfpExpr){MFP_ZERO}, output_count,
                          outputs, outputs));
  PetscCall(MfpGridCreateProductRule(pool, model->graph, output_count, outputs, MAX_RULE_NODE_COUNT,
                                     axis_node_count, &law->rule));

  const int input_count = law->rule.variable_count + 1;
  PetscCall(MfpAllocate(pool, input_count, &inputs));
  PetscCall(MfpAllocate(pool, input_count, &uniform));
  PetscCall(MfpAllocate(pool, input_count, &law->inputs));
  for (int k = 1; k < input_count; k++) {
    inputs[k] = law->rule.variables[k - 1];
    law->inputs[k] = law->rule.nodes + (k - 1) * law->rule.node_count;
  }
  inputs[0] = MfpVariable(model->graph, MFP_LABEL, 0);
  uniform[0] = true;
  const MfpProgramSignature signature = {.input_count = input_count,
                                         .inputs = inputs,
                                         .uniform = uniform,
                                         .output_count = output_count,
                                         .outputs = outputs};
  PetscCall(MfpProgramCreate(pool, model->graph, &signature, &law->program));
  PetscCall(MfpAllocate(pool, output_count, &law->values));
  for (int k = 0; k < output_count; k++) PetscCall(MfpAllocate(pool, law->rule.node_count, &law->values[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpGridInitialLawEvaluate(MfpGridInitialLaw *law, double label)
{
  law->label = label;
  law->inputs[0] = &law->label;
  MfpProgramRun(law->program, law->rule.node_count, law->inputs, law->values);
}

double MfpGridInitialLawGetProbability(const MfpGridInitialLaw *law, int mode, int64_t node)
{
  const MfpGridProblem *problem = law->problem;
  double probability = 1;

  for (int k = 0, first_output = problem->dimension; k < problem->discrete_count; k++) {
    const MfpGridDiscreteState *state = &problem->discrete_states[k];
    const int level = mode / state->stride % state->level_count;
    if (k < problem->model->finite_state_count) probability *= law->values[first_output + level][node];
    else probability *= level == (state->state == problem->model->alive_state);
    first_output += state->level_count;
  }
  return probability;
}

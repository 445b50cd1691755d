#include "tasks/control/problem/problem.h"

bool MfpModelHasPairs(MfpModel model)
{
  for (int f = 0; f < model->graph->count; f++)
    if (model->graph->nodes[f].op == MFP_PAIR) return true;
  return false;
}

bool MfpModelHasInteraction(MfpModel model)
{
  const MfpNode *nodes = model->graph->nodes;
  unsigned dependencies = nodes[model->running_cost].depends | nodes[model->terminal_cost].depends;

  for (int s = 0; s < model->states.count; s++)
    dependencies |= nodes[model->drift[s]].depends | nodes[model->noise_increments[s]].depends;
  return dependencies & (MFP_ON_POPULATION | MFP_ON(MFP_AGGREGATE));
}

bool MfpModelHasRandomLaw(MfpModel model)
{
  bool is_random = model->has_common_noise;

  for (int s = 0; s < model->states.count; s++)
    is_random |=
        MfpDepends(model->graph, model->initial[s], MFP_ON(MFP_COMMON_NORMAL) | MFP_ON(MFP_COMMON_UNIFORM));
  return is_random;
}

static PetscErrorCode EvaluateZeroControl(void *context, const MfpPolicyView *view, const double *,
                                          double *controls)
{
  return PetscArrayzero(controls, ((MfpControl)context)->model->controls.count * view->count);
}

MfpPolicy MfpControlGetZeroPolicy(MfpControl control)
{
  return (MfpPolicy){.context = control, .evaluate_policy = EvaluateZeroControl};
}

PetscErrorCode MfpStrategyStart(MfpStrategy strategy, MfpSystem system, uint32_t iteration,
                                int64_t first_population, bool record)
{
  PetscFunctionBegin;
  PetscCall(MfpSystemStart(system, iteration, first_population, record));
  if (strategy.prepare) PetscCall(strategy.prepare(strategy.policy->context, system));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/control/riccati/terms.h"

static PetscErrorCode CreateFunction(MfpQuadrature *quadrature, int row_count, const MfpExpr formulas[],
                                     MfpAffineFunction *function)
{
  const int state_count = quadrature->model->states.count, control_count = quadrature->model->controls.count;
  const int first[MFP_ARGUMENT_COUNT + 1] = {0, state_count, state_count + control_count,
                                             2 * state_count + control_count};

  PetscFunctionBegin;
  for (int k = 0; k < MFP_ARGUMENT_COUNT; k++)
    PetscCall(MfpCoefficientsCreate(quadrature, row_count, formulas, first[k + 1] - first[k],
                                    quadrature->variables + first[k], k == MFP_BY_STATE,
                                    &function->parts[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpAffineFunctionEvaluate(const MfpAffineFunction *function, double time, MfpAffine costate,
                                         MfpAffineMaps *maps)
{
  PetscFunctionBegin;
  for (int k = 0; k < MFP_ARGUMENT_COUNT; k++)
    PetscCall(MfpCoefficientsEvaluate(function->parts[k], time, costate, &maps->parts[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns what the idiosyncratic noise and the jumps add to the cost-to-go: the sum of sigma' K sigma.
static MfpExpr BuildNoiseCost(MfpModel model, const MfpLinearQuadratic *problem)
{
  MfpGraph *graph = model->graph;
  const MfpDiffusionCoefficient *diffusions = model->diffusions;
  const int state_count = model->states.count;
  MfpExpr cost = MFP_ZERO;

  for (int i = 0; i < model->diffusion_count; i++)
    for (int j = 0; j < model->diffusion_count; j++) {
      if (diffusions[i].source != diffusions[j].source || diffusions[i].source == state_count) continue;
      const MfpExpr k =
          MfpVariable(graph, MFP_EXTRA, diffusions[i].state * state_count + diffusions[j].state);
      cost = MfpAdd(graph, cost,
                    MfpMultiply(graph, k,
                                MfpMultiply(graph, problem->diffusion_coefficients[i],
                                            problem->diffusion_coefficients[j])));
    }
  for (int i = 0; i < state_count; i++)
    if (problem->jump_variances[i] != MFP_ZERO)
      cost = MfpAdd(
          graph, cost,
          MfpMultiply(graph, MfpVariable(graph, MFP_EXTRA, i * state_count + i), problem->jump_variances[i]));
  return cost;
}

static PetscErrorCode CreateGradients(MfpQuadrature *quadrature, const MfpLinearQuadratic *problem,
                                      MfpExpr noise_cost, MfpCoupling coupling,
                                      MfpHamiltonianGradients *gradients)
{
  MfpGraph *graph = quadrature->model->graph;
  const int state_count = quadrature->model->states.count, control_count = quadrature->model->controls.count;
  const MfpExpr half = MfpConstant(graph, 0.5),
                *costates = quadrature->variables + state_count + control_count;
  MfpExpr hamiltonian = MfpMultiply(graph, half, MfpAdd(graph, problem->running_cost, noise_cost)), *gradient;

  PetscFunctionBegin;
  for (int k = 0; k < state_count; k++)
    hamiltonian = MfpAdd(graph, hamiltonian, MfpMultiply(graph, costates[k], problem->drift[k]));
  PetscCall(MfpAllocate(quadrature->pool, state_count + control_count, &gradient));
  PetscCall(MfpDifferentiate(graph, coupling, 1, &hamiltonian, nullptr, state_count + control_count,
                             quadrature->variables, gradient));
  PetscCall(CreateFunction(quadrature, state_count, gradient, &gradients->h_x));
  PetscCall(CreateFunction(quadrature, control_count, gradient + state_count, &gradients->h_a));
  PetscCall(MfpDifferentiate(graph, coupling, 1, &problem->terminal_cost, &half, state_count,
                             quadrature->variables, gradient));
  PetscCall(CreateFunction(quadrature, state_count, gradient, &gradients->terminal));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiTermsCreate(MfpPool pool, MfpModel model, const MfpLinearQuadratic *problem,
                                     MfpCoupling coupling, const MfpPoints *points, MfpAffine centre,
                                     MfpRiccatiTerms *terms)
{
  const int state_count = model->states.count;
  const MfpExpr noise_cost = BuildNoiseCost(model, problem);
  MfpQuadrature *quadrature;
  MfpExpr *common;

  PetscFunctionBegin;
  *terms = (MfpRiccatiTerms){.model = model,
                             .points = points,
                             .is_game = problem->coupled && coupling == MFP_POPULATION_FROZEN,
                             .is_coupled = problem->coupled,
                             .is_autonomous = problem->autonomous};
  PetscCall(MfpQuadratureCreate(pool, model, points, centre, &quadrature));
  PetscCall(CreateFunction(quadrature, state_count, problem->drift, &terms->drift));
  PetscCall(CreateGradients(quadrature, problem, noise_cost, MFP_POPULATION_COUPLED, &terms->social));
  if (terms->is_game)
    PetscCall(CreateGradients(quadrature, problem, noise_cost, MFP_POPULATION_FROZEN, &terms->individual));
  else terms->individual = terms->social;

  PetscCall(MfpAllocate(pool, state_count, &common));
  for (int k = 0; k < model->diffusion_count; k++)
    if (model->diffusions[k].source == state_count)
      common[model->diffusions[k].state] = problem->diffusion_coefficients[k];
  PetscCall(MfpCoefficientsCreate(quadrature, state_count, common, 0, nullptr, true, &terms->common_noise));
  PetscCall(
      MfpCoefficientsCreate(quadrature, 1, &problem->running_cost, 0, nullptr, true, &terms->running_value));
  PetscCall(MfpCoefficientsCreate(quadrature, 1, &problem->terminal_cost, 0, nullptr, true,
                                  &terms->terminal_value));
  PetscCall(MfpCoefficientsCreate(quadrature, 1, &noise_cost, 0, nullptr, true, &terms->noise_value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The derivatives of the cost with respect to each parameter(), by differences of exact solutions.
#include "base/progress.h"
#include "tasks/control/riccati/solution.h"

static PetscErrorCode ComputeCostAt(MfpRiccati riccati, const double parameter_values[], double *cost)
{
  MfpPool pool;
  MfpModel model;
  MfpRiccati perturbed;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(riccati->pool, &pool));
  PetscCall(MfpModelRebuild(pool, riccati->model, (MfpModelOverrides){.parameter_values = parameter_values},
                            &model));
  PetscCall(MfpRiccatiCreate(pool, model, riccati->coupling, riccati->max_unknown_count, 2, &perturbed));
  perturbed->is_cost_only = true;
  PetscCall(MfpRiccatiSolve(perturbed));
  *cost = perturbed->discrete_cost;
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRiccatiReportSensitivities(MfpRiccati riccati, MfpRun run)
{
  constexpr double relative_step = 3e-4;
  MfpModel model = riccati->model;
  MfpProgress progress = MfpProgressBegin(run->comm, "sensitivity", 0, model->parameter_count);
  double *values;

  PetscFunctionBegin;
  if (isnan(riccati->discrete_cost)) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(riccati->pool, model->parameter_count, &values));
  for (int k = 0; k < model->parameter_count; k++) values[k] = model->parameters[k].value;
  for (int k = 0; k < model->parameter_count; k++) {
    const MfpModelParameter parameter = model->parameters[k];
    const double step = relative_step * fmin(parameter.value != 0 ? fabs(parameter.value) : 1,
                                             parameter.upper - parameter.lower);
    // Both points lie on one side if the value is at a bound. The parabola through them is second-order
    // either way.
    const double offsets[2] = {parameter.value - step >= parameter.lower ? -step : 2 * step,
                               parameter.value + step <= parameter.upper ? step : -2 * step};
    double slopes[2];
    for (int side = 0; side < 2; side++) {
      values[k] = parameter.value + offsets[side];
      PetscCall(ComputeCostAt(riccati, values, &slopes[side]));
      slopes[side] = (slopes[side] - riccati->discrete_cost) / offsets[side];
    }
    values[k] = parameter.value;
    PetscCall(
        MfpRunReportReal(run, "sensitivity", parameter.name,
                         (slopes[0] * offsets[1] - slopes[1] * offsets[0]) / (offsets[1] - offsets[0])));
    PetscCall(MfpProgressUpdate(&progress, k + 1));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "train/gradient_check.h"

#include <float.h>

#include "backend/backend.h"
#include "backend/cpu/random.h"

typedef struct {
  MfpRun run;
  MfpParameters parameters;
  const MfpObjective *objective;
  void *task;
  MfpReal *centre;              ///< The parameters at which the gradient is checked.
  double *gradient, *direction; ///< Like `centre`, these have the parameters' length.
} GradientCheck;

static PetscErrorCode EvaluateLoss(const GradientCheck *check, double *loss)
{
  PetscFunctionBegin;
  MfpParametersPackWeights(check->parameters);
  MfpBufferZero(check->parameters->gradient, check->parameters->length);
  *loss = 0;
  PetscCall(check->objective->evaluate(check->task, 0, loss));
  PetscCall(MfpAllreduceSum(check->run->comm, 1, loss));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Samples random directions, with norm about 1 in each column and zero in the padding.
static void SampleDirections(const GradientCheck *check, uint32_t sample_index)
{
  const MfpRandomStream stream = {.purpose = MFP_DRAW_GRADIENT_CHECK, .iteration = sample_index};

  for (const MfpParameterBlock *block = check->parameters->blocks; block; block = block->next)
    for (int64_t row = 0; row < block->row_count; row++) {
      const int64_t first = block->value - check->parameters->value + row * block->stride;
      MFP_SIMD(MfpRandomNormal)
      (stream, first, block->column_count, 1 / sqrt(block->row_count), check->direction + first);
    }
}

static PetscErrorCode CheckBlock(const GradientCheck *check, const MfpParameterBlock *block,
                                 double total_gradient_norm)
{
  const double step = sizeof(MfpReal) == sizeof(double) ? 1e-6 : 1e-3;
  const int64_t first = block->value - check->parameters->value,
                count = (int64_t)block->row_count * block->stride;
  double losses[2], directional_derivative = 0, squared_norm = 0;

  PetscFunctionBegin;
  for (int side = 0; side < 2; side++) {
    for (int64_t i = 0; i < count; i++)
      block->value[i] =
          (MfpReal)(check->centre[first + i] + (side ? step : -step) * check->direction[first + i]);
    PetscCall(EvaluateLoss(check, &losses[side]));
  }
  PetscCall(PetscArraycpy(block->value, check->centre + first, count));
  for (int64_t i = first; i < first + count; i++) {
    directional_derivative += check->gradient[i] * check->direction[i];
    squared_norm += PetscSqr(check->gradient[i]);
  }
  // The error is relative to the typical directional derivative. For a block that does not affect the loss,
  // it is relative to the rounding error of the full gradient.
  const double difference = (losses[1] - losses[0]) / (2 * step);
  const double error_scale = PetscMax(fabs(difference), sqrt(squared_norm / block->row_count)) +
                             1e-4 * total_gradient_norm + DBL_MIN;
  PetscCall(MfpRunReportReal(check->run, "gradient_error", block->name,
                             fabs(difference - directional_derivative) / error_scale));
  PetscCall(MfpRunReportReal(check->run, "gradient_norm", block->name, sqrt(squared_norm)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCheckGradient(MfpRun run, MfpParameters parameters, const MfpObjective *objective,
                                void *task)
{
  const int64_t length = parameters->length;
  GradientCheck check = {run, parameters, objective, task};
  double loss, squared_norm = 0;
  MfpReal *original;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  PetscCall(MfpAllocate(pool, length, &original));
  PetscCall(MfpAllocate(pool, length, &check.centre));
  PetscCall(MfpAllocate(pool, length, &check.gradient));
  PetscCall(MfpAllocate(pool, length, &check.direction));
  PetscCall(PetscArraycpy(original, parameters->value, length));

  // Perturb the initial parameters, since a zero-initialised layer would zero the gradients of earlier
  // blocks.
  SampleDirections(&check, 0);
  for (int64_t i = 0; i < length; i++) parameters->value[i] += (MfpReal)(0.2 * check.direction[i]);
  PetscCall(PetscArraycpy(check.centre, parameters->value, length));
  if (objective->freeze) {
    PetscCall(EvaluateLoss(&check, &loss));
    PetscCall(objective->freeze(task));
  }
  PetscCall(EvaluateLoss(&check, &loss));
  MfpGetHostArray(parameters->gradient, length, MFP_READ);
  for (int64_t i = 0; i < length; i++) check.gradient[i] = parameters->gradient[i];
  PetscCall(MfpAllreduceSum(run->comm, length, check.gradient));
  for (int64_t i = 0; i < length; i++) squared_norm += PetscSqr(check.gradient[i]);

  SampleDirections(&check, 1);
  for (const MfpParameterBlock *block = parameters->blocks; block; block = block->next)
    if (block->row_count > 0) PetscCall(CheckBlock(&check, block, sqrt(squared_norm)));
  PetscCall(PetscArraycpy(parameters->value, original, length));
  MfpParametersPackWeights(parameters);
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

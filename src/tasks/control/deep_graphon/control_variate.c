#include "tasks/control/deep_graphon/control_variate.h"

#include "backend/launch.h"

static const char variate_source[] = {
#embed "../../../kernels/control_variate.h" suffix(, 0)
};

enum : int { MIN_SLICE_LENGTH = 256, MAX_SLICE_COUNT = 128 };

bool MfpControlVariateIsApplicable(MfpModel model)
{
  for (int k = 0; k < model->diffusion_count; k++)
    if (MfpDepends(model->graph, model->diffusions[k].value, MFP_ON(MFP_STATE) | MFP_ON(MFP_CONTROL)))
      return false;
  return model->diffusion_count > 0;
}

static int64_t GetStateLength(MfpSystem system)
{
  return system->labels.local.count * system->plan.population_count * system->model->states.count;
}

static PetscErrorCode CreateKernels(MfpControlVariate *control_variate)
{
  MfpSystem system = control_variate->system;
  const char *sources[] = {nullptr, variate_source, nullptr};

  PetscFunctionBegin;
  control_variate->slice_count +=
      PetscMin(system->labels.local.count / MFP_LABEL_BIN_COUNT / MIN_SLICE_LENGTH,
               MAX_SLICE_COUNT / system->model->states.count);
  PetscCall(MfpFormatString(system->pool, &sources[0], "#define MFP_COLUMN_COUNT %d\n",
                            control_variate->column_count));
  PetscCall(MfpKernelCreate(sources, "SubtractVariate", &control_variate->subtract));
  PetscCall(MfpKernelCreate(sources, "RemoveCommonNoise", &control_variate->remove_common_noise));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpControlVariateCreate(MfpSystem system, MfpControlVariate *control_variate)
{
  const MfpLabels *labels = &system->labels;
  const int state_count = system->model->states.count;
  const int64_t step_count = MfpSystemGetStepCount(system);

  PetscFunctionBegin;
  *control_variate =
      (MfpControlVariate){system, state_count <= MFP_MAX_COUPLED_STATE_COUNT ? state_count : 1,
                          .row_count = step_count * MFP_LABEL_BIN_COUNT * state_count, .slice_count = 1};
  if (MfpBackendIsDevice()) PetscCall(CreateKernels(control_variate));
  for (int bin = 1; bin <= MFP_LABEL_BIN_COUNT; bin++) {
    const int64_t first = labels->global_count / 2 * bin / MFP_LABEL_BIN_COUNT * 2;
    control_variate->bin_offsets[bin] =
        PetscClipInterval(first - labels->local.first, 0, labels->local.count);
  }
  PetscCall(MfpBufferCreate(system->pool, control_variate->row_count * control_variate->column_count,
                            &control_variate->hessians));
  PetscCall(MfpBufferCreate(system->pool,
                            control_variate->row_count * control_variate->slice_count *
                                (control_variate->column_count + 2),
                            &control_variate->sums));
  PetscCall(
      MfpBufferCreate(system->pool, step_count * GetStateLength(system), &control_variate->noise_increments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpControlVariateRecordNoise(MfpControlVariate *control_variate)
{
  MfpSystem system = control_variate->system;
  const int64_t length = GetStateLength(system);
  double *saved = control_variate->noise_increments + (MfpSystemGetStepIndex(system) - 1) * length;

  if (!system->model->has_common_noise) {
    MfpBufferCopy(saved, MfpSystemGetNoiseIncrements(system), length);
    return PETSC_SUCCESS;
  }
  const MfpNoiseCopy copy = {.pair_count = length / 2,
                             .increments =
                                 MfpGetDeviceArray(MfpSystemGetNoiseIncrements(system), length, MFP_READ),
                             .saved = MfpGetDeviceArray(saved, length, MFP_WRITE)};
  if (control_variate->remove_common_noise)
    return MfpKernelLaunchThreads(control_variate->remove_common_noise, copy.pair_count, &copy);
  for (int64_t pair = 0; pair < copy.pair_count; pair++) MfpRemoveCommonNoise(&copy, pair);
  return PETSC_SUCCESS;
}

static void SubtractOnHost(const MfpControlVariateStep *step)
{
  const int column_count = step->column_count;

  for (int64_t row = 0; row < (int64_t)MFP_LABEL_BIN_COUNT * step->state_count; row++) {
    const int64_t *offsets = step->bin_offsets + row / step->state_count;
    const int state = (int)(row % step->state_count);
    const double *z = step->hessians + row * column_count;
    double *sums = step->sums + row * (column_count + 2);
    // A constant column count lets the compiler remove the inner loops.
    if (column_count == 1)
      for (int64_t p = offsets[0]; p < offsets[1]; p += 2) MfpSubtractPairVariate(step, 1, state, p, z, sums);
    else
      for (int64_t p = offsets[0]; p < offsets[1]; p += 2)
        MfpSubtractPairVariate(step, column_count, state, p, z, sums);
  }
}

PetscErrorCode MfpControlVariateSubtract(MfpControlVariate *control_variate, const MfpPolicyView *view,
                                         double scale, double *costates)
{
  MfpSystem system = control_variate->system;
  const int state_count = system->model->states.count, column_count = control_variate->column_count;
  const int64_t length = view->count * state_count, start = view->population * length,
                index = view->step.index;
  const int64_t row_count = (int64_t)MFP_LABEL_BIN_COUNT * state_count,
                slice_count = control_variate->slice_count;
  const int64_t hessian_length = row_count * column_count,
                sum_length = row_count * slice_count * (column_count + 2);
  MfpControlVariateStep step = {
      .state_count = state_count,
      .column_count = column_count,
      .particle_count = view->count,
      .slice_count = slice_count,
      .scale = scale,
      .weights = MfpGetDeviceArray(view->weights, view->count, MFP_READ),
      .states = MfpGetDeviceArray(MfpSystemGetSavedStates(system, index + 1) + start, length, MFP_READ),
      .noise_increments = MfpGetDeviceArray(
          control_variate->noise_increments + index * GetStateLength(system) + start, length, MFP_READ),
      .hessians =
          MfpGetDeviceArray(control_variate->hessians, control_variate->row_count * column_count, MFP_READ) +
          index * hessian_length,
      .sums = MfpGetDeviceArray(control_variate->sums + index * sum_length, sum_length, MFP_READ_WRITE),
      .costates = MfpGetDeviceArray(costates, length, MFP_READ_WRITE)};

  memcpy(step.bin_offsets, control_variate->bin_offsets, sizeof step.bin_offsets);
  if (control_variate->subtract)
    return MfpKernelLaunchThreads(control_variate->subtract, 32 * row_count * slice_count, &step);
  SubtractOnHost(&step);
  return PETSC_SUCCESS;
}

/// Returns sums [row_count][column_count + 2] on the host, with the slices of each row added.
static double *FetchSums(MfpControlVariate *control_variate)
{
  const int64_t stride = control_variate->column_count + 2, slice_count = control_variate->slice_count;
  double *sums = MfpGetHostArray(control_variate->sums, control_variate->row_count * slice_count * stride,
                                 MFP_READ_WRITE);

  for (int64_t row = 0; row < control_variate->row_count && slice_count > 1; row++)
    for (int64_t j = 0; j < stride; j++) {
      double sum = 0;
      for (int64_t slice = 0; slice < slice_count; slice++)
        sum += sums[(row * slice_count + slice) * stride + j];
      sums[row * stride + j] = sum;
    }
  return sums;
}

/// A damped Jacobi step on the normal equations, which converges for any rate below 2 / column_count.
PetscErrorCode MfpControlVariateUpdateHessians(MfpControlVariate *control_variate, MPI_Comm world,
                                               int64_t batch_size, const double state_scales[])
{
  // The smallest RMS state difference, in standard deviations, and the largest RMS of one term of Z times the
  // state differences, relative to the RMS costate difference.
  constexpr double min_difference = 0.05;
  constexpr double max_term_ratio = 3;
  const int column_count = control_variate->column_count, stride = column_count + 2;
  const int state_count = control_variate->system->model->states.count;
  const double rate = PetscMin(0.25, 1.0 / column_count);
  const double pair_count =
      (double)(batch_size * control_variate->system->labels.global_count) / (2 * MFP_LABEL_BIN_COUNT);
  double *sums = FetchSums(control_variate);

  PetscFunctionBegin;
  MfpGetHostArray(control_variate->hessians, control_variate->row_count * column_count, MFP_READ_WRITE);
  PetscCall(MfpAllreduceSum(world, control_variate->row_count * stride, sums));
  for (int64_t row = 0; row < control_variate->row_count; row++)
    for (int j = 0; j < column_count; j++) {
      const int64_t diagonal_row = row - row % column_count + j;
      const double diagonal =
          fmax(sums[diagonal_row * stride + column_count],
               pair_count * PetscSqr(min_difference * state_scales[diagonal_row % state_count]));
      const double limit = max_term_ratio * sqrt(sums[row * stride + column_count + 1] / diagonal);
      double *z = &control_variate->hessians[row * column_count + j];
      *z += rate * sums[row * stride + j] / diagonal;
      *z = isfinite(*z) ? PetscClipInterval(*z, -limit, limit) : 0;
    }
  MfpBufferZero(sums, control_variate->row_count * control_variate->slice_count * stride);
  PetscFunctionReturn(PETSC_SUCCESS);
}

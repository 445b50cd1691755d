/// Selects the configuration of ridge regression, and the context, on the validation windows.
#include "tasks/forecast/point/ridge.h"

#include "base/progress.h"

/// The multiplication budgets of a trial fit and of a final fit.
static const double trial_multiplications = 2e9, final_multiplications = 2e10;

enum { MAX_CHANNEL_BINS = 384, MAX_JOINT_INPUTS = 768, MAX_JOINT_OUTPUTS = 8192, MAX_CONFIG_COUNT = 6 };

/// Returns the windows on which all configurations are compared.
static MfpWindowSample SelectValidationWindows(MfpWindowSample validation)
{
  const MfpDataset *data = validation.windows.data;
  const double values =
      data->target_count * (PetscMin(validation.windows.context, MAX_CHANNEL_BINS) + data->horizon + 16.0);
  return MfpWindowSampleLimitCount(validation, fmin(fmax(3e6 / values, 16), 4096));
}

static int ListConfigs(const MfpDataset *data, int context, bool common_units,
                       MfpRidgeConfig configs[MAX_CONFIG_COUNT])
{
  const int64_t channel_bin_count = PetscMin(context, MAX_CHANNEL_BINS),
                known_input_count = (int64_t)data->known_count * data->horizon;
  const int64_t joint_bin_count =
      PetscMin(PetscMin(context, 96), (MAX_JOINT_INPUTS - known_input_count) / data->channel_count);
  int count = 0;
  configs[count++] = (MfpRidgeConfig){false, MFP_SCALING_MEAN, channel_bin_count};
  configs[count++] = (MfpRidgeConfig){false, MFP_SCALING_LAST, channel_bin_count};
  if (!common_units) return count;
  configs[count++] = (MfpRidgeConfig){false, MFP_SCALING_TRAINING, channel_bin_count};
  if (data->channel_count > 1 && joint_bin_count >= PetscMin(context, 2) &&
      (int64_t)data->target_count * data->horizon <= MAX_JOINT_OUTPUTS) {
    configs[count++] = (MfpRidgeConfig){true, MFP_SCALING_TRAINING, joint_bin_count};
    configs[count++] = (MfpRidgeConfig){true, MFP_SCALING_MEAN, joint_bin_count};
    if (joint_bin_count > 24) configs[count++] = (MfpRidgeConfig){true, MFP_SCALING_TRAINING, 16};
  }
  return count;
}

/// Sets `best` to the best configuration of each kind, and `error` to the minimum validation error.
static PetscErrorCode CompareConfigs(MfpPool pool, MPI_Comm comm, MfpWindowSample train,
                                     MfpWindowSample validation, double min_unit,
                                     MfpRidgeConfig best[MFP_RIDGE_COUNT], double *error)
{
  const MfpDataset *data = train.windows.data;
  MfpRidgeConfig configs[MAX_CONFIG_COUNT];
  const int count = ListConfigs(data, train.windows.context, min_unit == 0, configs);
  MfpProgress progress = MfpProgressBegin(comm, "ridge configuration", 0, count);
  PetscFunctionBegin;
  for (int k = 0; k < count; k++) {
    MfpPool scratch;
    MfpRidge trial;
    PetscCall(MfpProgressUpdate(&progress, k));
    configs[k].relative = true;
    PetscCall(MfpPoolCreate(pool, &scratch));
    PetscCall(MfpRidgeCreate(scratch, data, train.windows.context, min_unit, configs[k], &trial));
    PetscCall(MfpRidgeFit(&trial, scratch, comm, train, &validation, trial_multiplications));
    if (k == 0 || trial.error < *error * (1 - 1e-4)) {
      *error = trial.error;
      best[MFP_RIDGE_BEST] = trial.config;
      // ListConfigs puts the centered configurations first.
      if (!trial.config.joint && trial.config.scaling != MFP_SCALING_TRAINING)
        best[MFP_RIDGE_CENTRED] = trial.config;
    }
    PetscCall(MfpPoolDestroy(&scratch));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRidgesSelect(MfpPool pool, MPI_Comm comm, const MfpFitSamples *samples, double min_unit,
                               MfpRidge ridges[MFP_RIDGE_COUNT])
{
  const MfpWindows *windows = &samples->train.windows;
  const MfpWindowSample validation = SelectValidationWindows(samples->validation);
  MfpRidgeConfig configs[MFP_RIDGE_COUNT];
  double error;
  PetscFunctionBegin;
  PetscCall(CompareConfigs(pool, comm, samples->train, validation, min_unit, configs, &error));
  for (int k = 0; k < MFP_RIDGE_COUNT; k++) {
    configs[k].relative = k == MFP_RIDGE_CENTRED;
    if (k > 0 && min_unit == 0 && !configs[0].joint && configs[k].scaling == configs[0].scaling) {
      ridges[k] = ridges[0];
      continue;
    }
    PetscCall(MfpRidgeCreate(pool, windows->data, windows->context, min_unit, configs[k], &ridges[k]));
    PetscCall(MfpRidgeFit(&ridges[k], pool, comm, samples->train, &validation, final_multiplications));
  }
  if (min_unit == 0 && ridges[MFP_RIDGE_CENTRED].error < ridges[MFP_RIDGE_BEST].error)
    ridges[MFP_RIDGE_BEST] = ridges[MFP_RIDGE_CENTRED];
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpRidgesEstimateSelectionBytes(MPI_Comm comm, const MfpFitSamples *samples, double min_unit)
{
  const MfpWindows *windows = &samples->train.windows;
  const MfpWindowSample validation = SelectValidationWindows(samples->validation);
  const double validation_count = (double)MfpWindowSampleGetLocalRange(&validation, comm).count;
  MfpRidgeConfig configs[MAX_CONFIG_COUNT];
  double byte_count = 0;
  for (int k = ListConfigs(windows->data, windows->context, min_unit == 0, configs) - 1; k >= 0; k--)
    byte_count = fmax(byte_count, MfpRidgeEstimateFitBytes(windows->data, configs[k], validation_count));
  return byte_count;
}

PetscErrorCode MfpRidgesRefit(MfpPool pool, MPI_Comm comm, MfpWindowSample train,
                              MfpRidge ridges[MFP_RIDGE_COUNT])
{
  PetscFunctionBegin;
  for (int k = 0; k < MFP_RIDGE_COUNT; k++)
    if (k == 0 || ridges[k].weights != ridges[0].weights)
      PetscCall(MfpRidgeFit(&ridges[k], pool, comm, train, nullptr, final_multiplications));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CountTrainingWindows(MfpPool pool, const MfpDataset *data, int context, int64_t *count)
{
  MfpPool scratch;
  MfpWindowSample train;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpWindowSampleCreate(scratch, data, MFP_SPLIT_TRAIN, context, &train));
  *count = train.count;
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpComputeMaxContext(MfpPool pool, const MfpDataset *data, int *context)
{
  int too_long = PetscMax(768, 2 * data->horizon) + 1;
  int64_t total_count, remaining_count;
  PetscFunctionBegin;
  *context = 1;
  PetscCall(CountTrainingWindows(pool, data, 1, &total_count));
  while (total_count > 0 && *context + 1 < too_long) {
    const int middle = (*context + too_long) / 2;
    PetscCall(CountTrainingWindows(pool, data, middle, &remaining_count));
    if (2 * remaining_count >= total_count) *context = middle;
    else too_long = middle;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSelectContext(MfpPool pool, MPI_Comm comm, const MfpDataset *data, double min_unit,
                                int *context)
{
  MfpPool scratch;
  MfpFitSamples samples;
  MfpRidgeConfig configs[MFP_RIDGE_COUNT];
  double min_error = INFINITY, error;
  int limit;
  PetscFunctionBegin;
  PetscCall(MfpComputeMaxContext(pool, data, &limit));
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpFitSamplesCreate(scratch, data, limit, &samples));
  MfpWindowSample validation = SelectValidationWindows(samples.validation);
  // A longer context must reduce the error by more than its sampling noise.
  const double margin = 1e-3 + 0.1 / sqrt(MfpWindowSampleCountHorizons(&validation));
  *context = limit;
  MfpProgress progress = MfpProgressBegin(comm, "trial context", 0, 0);
  // The candidates 12, 24, 48, ... are multiples of the common seasonal periods.
  for (int candidate = 12, length = 0; samples.train.count > 0 && length < limit; candidate *= 2) {
    length = PetscMin(candidate, limit);
    if (2 * length < data->horizon && length < limit) continue;
    PetscCall(MfpProgressUpdate(&progress, length));
    samples.train.windows.context = validation.windows.context = length;
    PetscCall(CompareConfigs(scratch, comm, samples.train, validation, min_unit, configs, &error));
    if (error < min_error * (1 - margin)) {
      min_error = error;
      *context = length;
    }
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

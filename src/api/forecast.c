#include "mfp/forecast.h"

#include "api/call.h"
#include "base/seed.h"
#include "io/series/forecast_file.h"
#include "tasks/forecast/forecast.h"

struct MfpForecastModel_ {
  MfpRun run;
  MfpDataSettings settings;
  MfpDataset saved; ///< the metadata of the training data
  MfpForecaster forecaster;
  MfpPool call_pool; ///< owns the arrays of the latest prediction
};

static PetscErrorCode LoadForecastModel(MfpRun run, void *handle)
{
  MfpForecastModel self;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &self));
  self->run = run;
  PetscCall(MfpDatasetInheritSettings(run, &self->settings, &self->saved));
  PetscCall(MfpSynchronizeError(run->comm,
                                MfpForecasterLoad(run->pool, run->model, &self->saved, &self->forecaster)));
  *(MfpForecastModel *)handle = self;
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpStatus MfpForecastModelLoad(MPI_Comm comm, const char *path, MfpForecastModel *model)
{
  *model = nullptr;
  MFP_RETURN_STATUS(comm, true, MfpLibraryLoad(comm, "forecast", path, LoadForecastModel, model));
}

MfpForecastModelInfo MfpForecastModelGetInfo(MfpForecastModel model)
{
  static const MfpTimeKind times[] = {[MFP_AXIS_NUMBER] = MFP_TIMES_NUMBERS,
                                      [MFP_AXIS_ELAPSED] = MFP_TIMES_ELAPSED,
                                      [MFP_AXIS_DATE] = MFP_TIMES_DATES};
  const MfpDataset *saved = &model->saved;

  return (MfpForecastModelInfo){.channels = saved->channel_count,
                                .targets = saved->target_count,
                                .known = saved->known_count,
                                .names = saved->channel_names,
                                .context = model->forecaster->context,
                                .horizon = saved->horizon,
                                .times = times[saved->calendar.axis.kind]};
}

static void CopyOutputArrays(const MfpDataset *data, const double *values, const MfpForecastOutput *output)
{
  for (int64_t row = 0, i = 0; row < MfpDatasetGetFutureRowCount(data); row++) {
    if (output->times) output->times[row] = data->calendar.axis.origin + data->future_instants[row];
    for (int k = 0; k < data->target_count; k++, i++) {
      const double *columns = values + i * MFP_SUMMARY_COLUMN_COUNT;
      if (output->forecast) output->forecast[i] = columns[0];
      if (output->lower_90) output->lower_90[i] = columns[1];
      if (output->upper_90) output->upper_90[i] = columns[2];
    }
  }
}

/// Releases the arrays of the previous prediction.
static PetscErrorCode BeginPrediction(MfpForecastModel model)
{
  PetscFunctionBegin;
  MfpCheck(model, PETSC_COMM_SELF, "the forecast model is not loaded");
  PetscCall(MfpPoolDestroy(&model->call_pool));
  PetscCall(MfpPoolCreate(model->run->pool, &model->call_pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode PredictArrays(MfpForecastModel model, const MfpForecastInput *input,
                                    const MfpForecastOutput *output)
{
  MfpForecastOutputs outputs;
  MfpDataset data;

  PetscFunctionBegin;
  PetscCall(BeginPrediction(model));
  if (input->count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpDatasetCreateFromArrays(model->call_pool, &model->settings, &model->saved, input, &data));
  PetscCall(MfpForecasterSetData(model->forecaster, model->call_pool, &data));
  PetscCall(
      MfpForecasterPredictFuture(model->forecaster, model->call_pool, &(MfpForecastRequest){}, &outputs));
  CopyOutputArrays(&data, outputs.values, output);
  PetscCall(MfpPoolDestroy(&model->call_pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpStatus MfpForecastModelPredict(MfpForecastModel model, const MfpForecastInput *input,
                                  const MfpForecastOutput *output)
{
  MFP_RETURN_STATUS(MPI_COMM_SELF, true, PredictArrays(model, input, output));
}

static PetscErrorCode CreateResult(MfpPool pool, const MfpDataset *data, const MfpForecastOutputs *outputs,
                                   int sample_count, MfpForecastResult *result)
{
  const int channel_count = data->target_count + data->constant_count, column_count = outputs->column_count;
  const char **series_names, **channel_names;
  MfpForecastLabels labels;
  double *values, *samples;

  PetscFunctionBegin;
  PetscCall(MfpForecastLabelsCreate(pool, data, &labels));
  PetscCall(MfpAllocate(pool, data->series_count, &series_names));
  PetscCall(MfpAllocate(pool, channel_count, &channel_names));
  PetscCall(MfpAllocate(pool, labels.row_count * column_count, &values));
  PetscCall(MfpAllocate(pool, labels.row_count * sample_count, &samples));
  for (int64_t s = 0; s < data->series_count; s++) series_names[s] = MfpDatasetGetSeriesName(data, s);
  for (int k = 0; k < channel_count; k++)
    channel_names[k] = data->channel_names[MfpDatasetGetOutputChannel(data, k)];
  for (int64_t row = 0; row < labels.row_count; row++) {
    PetscCall(MfpForecastLabelsGetValues(&labels, data, row, column_count, outputs->values,
                                         values + row * column_count));
    PetscCall(MfpForecastLabelsGetValues(&labels, data, row, sample_count, outputs->samples,
                                         samples + row * sample_count));
  }
  *result = (MfpForecastResult){.row_count = labels.row_count,
                                .rows = labels.rows,
                                .header = outputs->header,
                                .column_count = column_count,
                                .values = values,
                                .samples = samples,
                                .series_count = (int32_t)data->series_count,
                                .time_count = labels.time_count,
                                .channel_count = channel_count,
                                .series_names = series_names,
                                .times = labels.times,
                                .channel_names = channel_names};
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode PredictTable(MfpForecastModel model, const MfpInputTable *table,
                                   const MfpForecastOptions *options, MfpForecastResult *result)
{
  MfpForecastOutputs outputs;
  MfpDataset data;

  PetscFunctionBegin;
  PetscCall(BeginPrediction(model));
  MfpPool pool = model->call_pool;
  MfpForecastRequest request =
      MfpForecastSettingsGetRequest(&model->forecaster->settings, MfpMixSeed(options->seed));
  request.sample_count = options->sample_count;
  if (options->quantiles) {
    MfpCheck(options->quantile_count >= 0, PETSC_COMM_SELF, "quantile_count is %d, expected at least 0",
             options->quantile_count);
    request.quantile_count = options->quantile_count;
    request.levels = options->quantiles;
  }
  PetscCall(MfpDatasetCreateFromTable(pool, PETSC_COMM_SELF, &model->settings, &model->saved, table, &data));
  PetscCall(MfpForecasterSetData(model->forecaster, pool, &data));
  PetscCall(MfpForecasterPredictFuture(model->forecaster, pool, &request, &outputs));
  PetscCall(CreateResult(pool, &data, &outputs, request.sample_count, result));
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpStatus MfpForecastModelPredictTable(MfpForecastModel model, const MfpInputTable *table,
                                       const MfpForecastOptions *options, MfpForecastResult *result)
{
  *result = (MfpForecastResult){};
  MFP_RETURN_STATUS(MPI_COMM_SELF, true, PredictTable(model, table, options, result));
}

MfpStatus MfpForecastModelDestroy(MfpForecastModel *model)
{
  MfpForecastModel self = *model;

  *model = nullptr;
  return self ? MfpLibraryUnload(self->run) : MFP_OK;
}

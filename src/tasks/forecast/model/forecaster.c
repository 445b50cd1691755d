#include "tasks/forecast/model/forecaster.h"

#include <string.h>
#include <xxhash.h>

#include "base/phase.h"

PetscErrorCode MfpForecasterSetData(MfpForecaster forecaster, MfpPool pool, const MfpDataset *data)
{
  PetscFunctionBegin;
  forecaster->data = *data;
  if (forecaster->operations->attach) PetscCall(forecaster->operations->attach(forecaster, pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecasterPredictWindows(MfpForecaster forecaster, int count, const MfpWindow *windows,
                                           MfpHistoryNoise noise)
{
  const int64_t target_count = forecaster->data.target_count;
  MfpPredictions *predictions = &forecaster->predictions;

  PetscFunctionBegin;
  predictions->count = count;
  for (int w = 0; w < count; w++) {
    predictions->windows[w] = windows[w];
    predictions->first_rows[w + 1] = predictions->first_rows[w] + windows[w].end - windows[w].origin;
  }
  const int64_t value_count = predictions->first_rows[count] * target_count + 1;
  PetscCall(MfpGrowArray(forecaster->pool, value_count, &predictions->laws));
  PetscCall(MfpGrowArray(forecaster->pool, value_count, &predictions->linear_means));
  PetscCall(MfpGrowArray(forecaster->pool, count * target_count + 1, &predictions->last_values));
  PetscCall(forecaster->operations->predict(forecaster, noise));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the series of the first nonfinite forecast of the current batch, or -1.
static int64_t FindNonfiniteSeries(MfpForecaster forecaster)
{
  const MfpPredictions *predictions = &forecaster->predictions;
  const int64_t target_count = forecaster->data.target_count;
  for (int w = 0; w < predictions->count; w++)
    for (int64_t i = predictions->first_rows[w] * target_count;
         i < predictions->first_rows[w + 1] * target_count; i++) {
      const MfpQuantileFunction *function = &predictions->laws[i].function;
      if (!isfinite(MfpQuantileFunctionEvaluate(function, 8) - MfpQuantileFunctionEvaluate(function, -8)))
        return predictions->windows[w].series;
    }
  return -1;
}

PetscErrorCode MfpForecasterForEachBatch(MfpForecaster forecaster, const MfpWindowSample *sample,
                                         MfpPredictionCallback callback, void *context)
{
  MfpBatchIterator iterator = MfpBatchIteratorCreate(sample, forecaster->comm, forecaster->batch_comm,
                                                     forecaster->capacity, "forecast window");
  MfpWindow windows[MFP_MAX_PREDICTED_WINDOW_COUNT];
  double failed_series = -1;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  while (MfpBatchIteratorAdvance(&iterator)) {
    const MfpRange range = iterator.batch;
    if (failed_series >= 0) continue;
    for (int w = 0; w < range.count; w++) windows[w] = MfpWindowSampleGetWindow(sample, range.first + w);
    PetscCall(MfpForecasterPredictWindows(forecaster, (int)range.count, windows, sample->noise));
    failed_series = (double)FindNonfiniteSeries(forecaster);
    if (failed_series < 0) callback(forecaster, range.first, context);
  }
  PetscCall(iterator.error);
  PetscCall(MfpAllreduceMax(forecaster->comm, 1, &failed_series));
  MfpPhaseEnd();
  MfpCheck(
      failed_series < 0, forecaster->comm,
      "a forecast for the series '%s' is not finite: either training diverged (lower train.learning_rate) or "
      "the series has extreme values (see data.outliers)",
      MfpDatasetGetSeriesName(&forecaster->data, (int64_t)failed_series));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpForecasterSamplePath(MfpForecaster forecaster, const MfpWindow *window, const MfpPredictiveLaw *laws,
                             MfpRandomStream stream, double *workspace, double *values)
{
  const MfpDataset *data = &forecaster->data;
  const MfpPathDependence *dependence = &forecaster->dependence;
  // The key depends on the name, so that a series has the same paths whichever others are forecast with it.
  const char *name = MfpDatasetGetSeriesName(data, window->series);
  double *scores = workspace + MfpPathDependenceGetWorkspaceLength(dependence, data->target_count);
  MfpPathDependenceSample(dependence, stream, XXH32(name, strlen(name), 0), data->target_count, workspace,
                          scores);
  for (int64_t row = window->origin, i = 0; row < window->end; row++) {
    const int knot = MfpPathDependenceGetKnot(dependence, data->time[row] - window->origin_time);
    for (int64_t c = 0; c < data->target_count; c++, i++)
      values[i] = MfpPredictiveLawGetValue(&laws[i], scores[c * dependence->lead_order + knot]);
  }
}

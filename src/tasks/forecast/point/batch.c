#include "tasks/forecast/point/batch.h"

#include "backend/cpu/random.h"

/// With forecast.start = observed, the time grid also covers the history.
static void BuildTimeGrid(MfpPointBatch *batch)
{
  const MfpForecastSettings *settings = &batch->config->settings;
  const int64_t step_count = settings->steps;
  const double history_length = settings->start == MFP_START_OBSERVED ? batch->config->context : 0;
  for (int64_t n = 0; n < step_count; n++)
    batch->time_grid[n + 1] =
        batch->time_grid[n] + pow(settings->step_growth, (double)n / (double)PetscMax(step_count - 1, 1));
  for (int64_t n = 0; n <= step_count; n++) {
    batch->time_grid[n] /= batch->time_grid[step_count];
    batch->knots[n] = batch->time_grid[n] * (history_length + batch->config->data->horizon) - history_length;
  }
}

PetscErrorCode MfpPointBatchCreate(MfpPool pool, const MfpPointConfig *config, int capacity,
                                   MfpPointBatch *batch)
{
  const MfpDataset *data = config->data;
  const int64_t window_count = capacity, predictor_count = config->settings.predictors,
                step_count = config->settings.steps;
  PetscFunctionBegin;
  *batch = (MfpPointBatch){.pool = pool, .config = config, .capacity = capacity};
  PetscCall(MfpAllocate(pool, step_count + 1, &batch->knots));
  PetscCall(MfpAllocate(pool, step_count + 1, &batch->time_grid));
  PetscCall(MfpAllocate(pool, window_count, &batch->windows));
  PetscCall(MfpAllocate(pool, window_count + 1, &batch->first_row));
  PetscCall(MfpAllocate(pool, window_count * data->target_count, &batch->last));
  PetscCall(MfpAllocate(pool, window_count * data->target_count, &batch->unit));
  PetscCall(MfpAllocate(pool, window_count * data->target_count, &batch->standard_deviation));
  PetscCall(MfpAllocate(pool, window_count * predictor_count, &batch->labels));
  PetscCall(MfpAllocate(pool, window_count * predictor_count, &batch->starts));
  PetscCall(MfpAllocate(pool, window_count * predictor_count * data->target_count, &batch->observed));
  PetscCall(MfpAllocate(pool, window_count * step_count * data->known_count, &batch->inputs));
  PetscCall(MfpAllocate(pool, window_count * MfpGetPaddedWidth(data->channel_count - data->target_count),
                        &batch->latest_inputs));
  PetscCall(MfpAllocate(pool, predictor_count, &batch->uniform_samples));
  PetscCall(MfpAllocate(pool, data->target_count, &batch->last_observed));
  BuildTimeGrid(batch);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the lag, in rows, at quantile `level` of the label law. The `recent` law has a density of about 1
/// / lag.
static int64_t GetQuantileLag(int law, double level, int64_t row_count)
{
  const double lag =
      law == MFP_LABELS_UNIFORM ? level * (double)row_count : pow((double)row_count + 1, level) - 1;
  return PetscMin((int64_t)lag, row_count - 1);
}

/// Samples one predictor from each stratum of the label law, oldest first. A missing channel starts from its
/// last observed value, or from the training mean if there is none.
static void SamplePredictors(MfpPointBatch *batch, const MfpHistory *history,
                             const MfpSamplingOptions *options)
{
  const MfpPointConfig *config = batch->config;
  const MfpDataset *data = config->data;
  const MfpWindow window = history->window;
  const int64_t count = config->settings.predictors, row_count = window.origin - window.first;
  const MfpRandomStream stream = {(uint32_t)options->seed, MFP_DRAW_LABELS, (uint32_t)options->iteration,
                                  (uint32_t)(options->first_sample + batch->count)};
  if (options->random) MFP_SIMD(MfpRandomUniform)(stream, 0, count, batch->uniform_samples);
  for (int c = 0; c < data->target_count; c++) batch->last_observed[c] = 0;

  for (int64_t i = 0, index = batch->count * count, scanned_count = 0; i < count; i++, index++) {
    const double level =
        ((double)(count - 1 - i) + (options->random ? batch->uniform_samples[i] : 0.5)) / (double)count;
    const int64_t row = row_count - 1 - GetQuantileLag(config->settings.labels, level, row_count);
    const double lag = fmin(window.origin_time - data->time[window.first + row], config->context);
    batch->labels[index] = 1 - lag / config->context;
    batch->starts[index] = (config->context - lag) / (config->context + data->horizon);
    for (int c = 0; c < data->target_count; c++) {
      int64_t observed_row = row;
      while (observed_row >= scanned_count && isnan(history->rows[observed_row * data->channel_count + c]))
        observed_row--;
      if (observed_row >= scanned_count)
        batch->last_observed[c] = history->rows[observed_row * data->channel_count + c];
      batch->observed[index * data->target_count + c] = batch->last_observed[c];
    }
    scanned_count = row + 1;
  }
}

static const double *GetKnownValues(const MfpHistory *history, double lead)
{
  const MfpDataset *data = history->data;
  return history->known_values + (int64_t)fmin(fmax(lead + 0.5, 0), data->horizon) * data->known_count;
}

static void ReadInputs(MfpPointBatch *batch, const MfpHistory *history)
{
  const MfpDataset *data = history->data;
  const int64_t w = batch->count, step_count = batch->config->settings.steps, known = data->known_count;
  for (int c = data->target_count; c < data->channel_count; c++)
    batch->latest_inputs[w * MfpGetPaddedWidth(data->channel_count - data->target_count) + c -
                         data->target_count] = (MfpReal)history->last[c];
  for (int k = 0; k < known; k++) {
    for (int64_t n = 0; n < step_count; n++)
      batch->inputs[(w * step_count + n) * known + k] =
          (MfpReal)GetKnownValues(history, batch->knots[n + 1])[k];
    for (int64_t row = batch->first_row[w]; row < batch->first_row[w + 1]; row++) {
      const float value = MfpDatasetGetZScore(data, history->window.origin + row - batch->first_row[w],
                                              data->channel_count - known + k);
      batch->known[row * known + k] = isnan(value) ? GetKnownValues(history, batch->leads[row])[k] : value;
    }
  }
}

PetscErrorCode MfpPointBatchAddWindow(MfpPointBatch *batch, const MfpHistory *history, bool integrated,
                                      const MfpSamplingOptions *options)
{
  const MfpDataset *data = history->data;
  const MfpWindow window = history->window;
  const int64_t w = batch->count, first = batch->first_row[w], end = first + window.end - window.origin;
  PetscFunctionBegin;
  batch->windows[w] = window;
  batch->first_row[w + 1] = end;
  PetscCall(MfpGrowArray(batch->pool, end + 1, &batch->leads));
  PetscCall(MfpGrowArray(batch->pool, end * data->known_count + 1, &batch->known));
  PetscCall(MfpGrowArray(batch->pool, end * data->target_count + 1, &batch->truth));
  batch->max_row_count = PetscMax(batch->max_row_count, end - first);
  for (int64_t row = first, recorded = window.origin; row < end; row++, recorded++) {
    batch->leads[row] = data->time[recorded] - window.origin_time;
    for (int c = 0; c < data->target_count; c++)
      batch->truth[row * data->target_count + c] = MfpDatasetGetZScore(data, recorded, c);
  }
  SamplePredictors(batch, history, options);
  for (int c = 0; c < data->target_count; c++)
    batch->unit[w * data->target_count + c] = integrated ? history->unit[c] : 1;
  if (integrated) {
    PetscCall(PetscArraycpy(batch->last + w * data->target_count, history->last, data->target_count));
    PetscCall(PetscArraycpy(batch->standard_deviation + w * data->target_count, history->standard_deviation,
                            data->target_count));
    ReadInputs(batch, history);
  }
  batch->count++;
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/forecast/point/history.h"

#include "backend/cpu/random.h"
#include "tasks/forecast/point/magnitudes.h"

PetscErrorCode MfpHistoryCreate(MfpPool pool, const MfpDataset *data, int context, double min_unit,
                                MfpHistory *history)
{
  const int64_t channel_count = data->channel_count;
  PetscFunctionBegin;
  *history = (MfpHistory){.pool = pool, .data = data, .context = context, .min_unit = min_unit};
  PetscCall(MfpAllocate(pool, (context + 1) * channel_count, &history->integral));
  PetscCall(MfpAllocate(pool, (context + 1) * channel_count, &history->observed_counts));
  PetscCall(MfpAllocate(pool, channel_count, &history->complete));
  PetscCall(MfpAllocate(pool, channel_count, &history->last));
  PetscCall(MfpAllocate(pool, channel_count, &history->unit));
  PetscCall(MfpAllocate(pool, channel_count, &history->mean));
  PetscCall(MfpAllocate(pool, channel_count, &history->standard_deviation));
  PetscCall(MfpAllocate(pool, (int64_t)(data->horizon + 1) * data->known_count, &history->known_values));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpHistoryOpen(MfpHistory *history, MfpWindow window, MfpHistoryNoise noise)
{
  const int64_t channel_count = history->data->channel_count, row_count = window.origin - window.first;
  PetscFunctionBegin;
  history->window = window;
  PetscCall(MfpGrowArray(history->pool, row_count * channel_count, &history->rows));
  for (int64_t row = 0; row < row_count; row++)
    for (int c = 0; c < channel_count; c++)
      history->rows[row * channel_count + c] = MfpDatasetGetZScore(history->data, window.first + row, c);
  if (noise.standard_deviation == 0) PetscFunctionReturn(PETSC_SUCCESS);

  PetscCall(MfpGrowArray(history->pool, row_count * (channel_count + 1), &history->random_samples));
  double *normal = history->random_samples, *uniform = normal + row_count * channel_count;
  MfpRandomStream stream = {(uint32_t)noise.seed, MFP_DRAW_HISTORY_NOISE, .sample = (uint32_t)window.origin};
  MFP_SIMD(MfpRandomNormal)(stream, 0, row_count * channel_count, noise.standard_deviation, normal);
  stream.component = 1;
  MFP_SIMD(MfpRandomUniform)(stream, 0, row_count, uniform);
  for (int64_t i = 0; i < row_count * channel_count; i++)
    history->rows[i] += uniform[i / channel_count] < noise.row_fraction ? (float)normal[i] : 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Writes a channel's value and observation flag at each lag into rows 1 to context of `integral` and
/// `observed_counts`.
static void InterpolateChannel(MfpHistory *history, int channel)
{
  const MfpWindow window = history->window;
  const int64_t channel_count = history->data->channel_count, context = history->context;
  double *path = history->integral + channel_count + channel;
  int *observed_counts = history->observed_counts + channel_count + channel;
  for (int64_t j = 0; j < context; j++) observed_counts[j * channel_count] = 0;

  int64_t j = 0;
  double newer = 0, newer_lag = -1;
  for (int64_t row = window.origin - 1; row >= window.first; row--) {
    const double value = history->rows[(row - window.first) * channel_count + channel];
    if (isnan(value)) continue;
    const double lag = window.origin_time - history->data->time[row];
    const double slope = newer_lag >= 0 && lag > newer_lag ? (newer - value) / (lag - newer_lag) : 0;
    for (; j < context && (double)j <= lag; j++) path[j * channel_count] = value + slope * (lag - (double)j);
    observed_counts[PetscMin((int64_t)(lag + 0.5), context - 1) * channel_count] = 1;
    newer = value;
    newer_lag = lag;
  }
  for (; j < context; j++) path[j * channel_count] = newer;
}

/// Computes the prefix sums of a history that has a row at every lag. A channel with a missing value gets
/// NaN.
static void SumRows(MfpHistory *history, double *restrict squares)
{
  const int64_t channel_count = history->data->channel_count, context = history->context;
  for (int c = 0; c < channel_count; c++) squares[c] = 0;
  for (int64_t j = 1; j <= context; j++) {
    const float *row = history->rows + (context - j) * channel_count;
    const double *previous = history->integral + (j - 1) * channel_count;
    double *sums = history->integral + j * channel_count;
#pragma omp simd
    for (int c = 0; c < channel_count; c++) {
      sums[c] = previous[c] + row[c];
      squares[c] += (double)row[c] * row[c];
    }
  }
}

static void SumInterpolated(MfpHistory *history, int channel, double *squares)
{
  const int64_t channel_count = history->data->channel_count;
  double sum = 0, square_sum = 0;
  int observed_counts = 0;
  InterpolateChannel(history, channel);
  for (int64_t j = 1, i = channel_count + channel; j <= history->context; j++, i += channel_count) {
    square_sum += history->integral[i] * history->integral[i];
    history->integral[i] = sum += history->integral[i];
    history->observed_counts[i] = observed_counts += history->observed_counts[i];
  }
  *squares = square_sum;
}

/// Each lead takes the latest known value whose time is less than lead + 0.5.
static void ReadKnownValues(MfpHistory *history)
{
  const MfpDataset *data = history->data;
  const int known_count = data->known_count, first = data->channel_count - known_count;
  const double *previous = history->last + first;
  int64_t row = history->window.origin;
  for (int lead = 0; lead <= data->horizon; lead++) {
    double *current = history->known_values + (int64_t)lead * known_count;
    for (int k = 0; k < known_count; k++) current[k] = previous[k];
    for (; row < history->window.end && data->time[row] - history->window.origin_time < lead + 0.5; row++)
      for (int k = 0; k < known_count; k++) {
        const float value = MfpDatasetGetZScore(data, row, first + k);
        if (!isnan(value)) current[k] = value;
      }
    previous = current;
  }
}

static bool IsRelative(const MfpHistory *history, int channel)
{
  return history->min_unit > 0 && channel < history->data->target_count;
}

void MfpHistoryIntegrate(MfpHistory *history)
{
  const bool full =
      history->data->is_regular && history->window.origin - history->window.first == history->context;
  double *squares = history->standard_deviation;
  if (full) SumRows(history, squares);
  for (int c = 0; c < history->data->channel_count; c++) {
    history->complete[c] = full && !isnan(squares[c]);
    if (!history->complete[c]) SumInterpolated(history, c, &squares[c]);
    history->last[c] = MfpHistoryGetMean(history, c, 0, 1);
    history->mean[c] = MfpHistoryGetMean(history, c, 0, history->context);
    const double variance = fmax(0, squares[c] / history->context - history->mean[c] * history->mean[c]);
    history->unit[c] =
        IsRelative(history, c)
            ? fmax(MfpComputeRelativeUnit(history->data, c, history->mean[c], variance), history->min_unit)
            : 1;
    history->standard_deviation[c] = sqrt(variance) / history->unit[c];
  }
  if (history->data->known_count) ReadKnownValues(history);
}

PetscErrorCode MfpWindowSampleReadHistory(const MfpWindowSample *sample, int64_t index, MfpHistory *history)
{
  PetscFunctionBegin;
  PetscCall(MfpHistoryOpen(history, MfpWindowSampleGetWindow(sample, index), sample->noise));
  MfpHistoryIntegrate(history);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpNormalization GetMinMaxNormalization(const MfpHistory *history, int channel)
{
  double minimum = INFINITY, maximum = -INFINITY;
  for (int j = 0; j < history->context; j++) {
    const double value = MfpHistoryGetMean(history, channel, j, j + 1);
    minimum = fmin(minimum, value);
    maximum = fmax(maximum, value);
  }
  return (MfpNormalization){minimum, maximum - minimum};
}

MfpNormalization MfpHistoryGetNormalization(const MfpHistory *history, int channel, MfpWindowScaling scaling,
                                            double typical_standard_deviation)
{
  const double unit = history->unit[channel];
  if (scaling == MFP_SCALING_TRAINING && !IsRelative(history, channel)) return (MfpNormalization){0, 1};
  if (scaling == MFP_SCALING_LAST) return (MfpNormalization){history->last[channel], unit};
  MfpNormalization normalization = {history->mean[channel], unit};
  if (scaling == MFP_SCALING_TRAINING || scaling == MFP_SCALING_MEAN) return normalization;
  if (scaling == MFP_SCALING_MINMAX) normalization = GetMinMaxNormalization(history, channel);
  else normalization.scale *= history->standard_deviation[channel];
  normalization.scale =
      sqrt(normalization.scale * normalization.scale + PetscSqr(0.2 * typical_standard_deviation * unit));
  return normalization;
}

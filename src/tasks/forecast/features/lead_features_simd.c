#include "tasks/forecast/features/lead_features.h"

#include <string.h>

/// Returns a known column at `row` in its history's normalization; a missing value repeats the history's
/// last.
static float ReadKnownValue(const MfpDecomposition *decomposition, int index, int64_t row)
{
  const MfpFeatureLayout *layout = decomposition->layout;
  const MfpColumnHistory *history = &decomposition->known_histories[index];
  const double value =
      MfpFeatureLayoutGetValue(layout, layout->column_count - layout->known_column_count + index, row);
  return isnan(value) ? history->values[0]
                      : (float)PetscClipInterval((value - history->center) / history->scale, -20, 20);
}

/// Extrapolates to a lead that may lie between two steps.
static void InterpolateForecasts(const MfpDecomposition *decomposition, float lead, const float *known_values,
                                 MfpLeadForecasts *forecasts)
{
  constexpr int value_count = sizeof(MfpLeadForecasts) / sizeof(float);
  const int step = (int)lead;
  MFP_VARIANT(MfpDecompositionExtrapolate)(decomposition, step, known_values, forecasts);
  if (lead == (float)step) return;
  float left[value_count], right[value_count];
  memcpy(left, forecasts, sizeof left);
  MFP_VARIANT(MfpDecompositionExtrapolate)(decomposition, step + 1, known_values, forecasts);
  memcpy(right, forecasts, sizeof right);
  for (int i = 0; i < value_count; i++) left[i] += (lead - (float)step) * (right[i] - left[i]);
  memcpy(forecasts, left, sizeof left);
}

static float *AppendKnownFeatures(const MfpDecomposition *decomposition, int64_t row, int lead,
                                  const float *known_values, float *next)
{
  const MfpFeatureLayout *layout = decomposition->layout;
  const int first_column = layout->column_count - layout->known_column_count;
  const int lag = MfpGetSeasonalLag(lead, PetscMax((int)layout->config.periods[0], 1));
  for (int k = 0; k < layout->known_column_count; k++) {
    const MfpColumnHistory *history = &decomposition->known_histories[k];
    const MfpColumnStatistics *statistics = &layout->statistics[first_column + k];
    const double level = history->center + history->scale * known_values[k] - statistics->center;
    *next++ = (float)PetscClipInterval(level / statistics->scale, -5, 5);
    if (layout->columns[first_column + k].category >= 0) continue;
    *next++ = known_values[k];
    *next++ = known_values[k] - history->values[lag];
    *next++ = known_values[k] - ReadKnownValue(decomposition, k, row - 1);
  }
  return next;
}

void MFP_VARIANT(MfpComputeLeadFeatures)(const MfpDecomposition *decomposition, const MfpWindow *window,
                                         int row_offset, float *workspace, MfpLeadForecasts *forecasts,
                                         float *features)
{
  const MfpFeatureLayout *layout = decomposition->layout;
  const MfpColumnHistory *history = decomposition->history;
  const int64_t row = window->origin + row_offset;
  const double time = layout->data->time[row];
  const float horizon = (float)layout->data->horizon,
              lead = PetscMin((float)(time - window->origin_time), horizon);
  for (int k = 0; k < layout->known_column_count; k++) workspace[k] = ReadKnownValue(decomposition, k, row);
  InterpolateForecasts(decomposition, lead, workspace, forecasts);

  const float headroom =
      forecasts->smoothed + (float)fmin((history->center - history->lower_bound) / history->scale, 1e3);
  float *next = features;
  for (int k = 0; k < MFP_CANDIDATE_COUNT; k++) *next++ = forecasts->candidates[k];
  *next++ = forecasts->smoothed;
  *next++ = 2 * forecasts->dispersion;
  *next++ = logf(forecasts->smoothed_deviation + 0.05F);
  *next++ = 2 / (1 + PetscSqr(PetscMax(headroom, 0)) / 4);
  // Whether the seasonal naive forecast has an observation, and whether that is from the only complete
  // period.
  const int period = PetscMax((int)layout->config.periods[0], 1),
            lag = MfpGetSeasonalLag((int)(lead + 0.5F), period);
  *next++ = lag < history->length ? 3 - 3 * history->observed[lag] : 3;
  *next++ = lag < history->length && history->length < 2 * period ? 3 : 0;
  *next++ = 2 * lead / horizon - 1;
  *next++ = 3 * sqrtf(lead / horizon) - 2;
  *next++ = 2 / (1 + lead * lead / 4);
  *next++ = 2 / (1 + lead * lead / 64);
  for (int k = 0; k < layout->config.period_count; k++)
    for (int i = 0; i < 3; i++) *next++ = forecasts->neighbours[k][i];
  MfpComputeCalendarFeatures(layout, time, next);
  next = AppendKnownFeatures(decomposition, row, (int)(lead + 0.5F), workspace,
                             next + layout->calendar_feature_count);
#pragma omp simd
  for (int64_t i = 0; i < next - features; i++) features[i] = MfpCompressFeature(features[i]);
}

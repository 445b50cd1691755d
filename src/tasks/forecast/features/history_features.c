#include "tasks/forecast/features/history_features.h"

#include "tasks/forecast/features/knots.h"

constexpr int COMPACT_SUMMARY_COUNT = 5;
constexpr int SUMMARY_COUNT = 12;

MfpHistoryFeatures MfpHistoryFeaturesCreate(const MfpFeatureLayout *layout,
                                            MfpNormalizationKind normalization, int bin_count,
                                            bool is_compact)
{
  const int context = (int)layout->config.context;
  MfpHistoryFeatures features = {
      .layout = layout,
      .normalization = normalization,
      .bin_count = PetscMin(bin_count, context),
      .observed_bin_count = layout->config.has_missing_values ? PetscMin(context, MFP_OBSERVED_BIN_COUNT) : 0,
      .summary_count = is_compact ? COMPACT_SUMMARY_COUNT : SUMMARY_COUNT,
      .window_feature_count =
          1 + layout->calendar_feature_count + layout->static_column_count + 2 * layout->known_column_count};
  features.column_feature_count =
      2 * features.bin_count - 1 + features.observed_bin_count + features.summary_count;
  MfpComputeGeometricEdges(context, features.bin_count, features.edges);
  if (features.observed_bin_count)
    MfpComputeGeometricEdges(context, features.observed_bin_count, features.observed_edges);
  for (int k = 0; k < MFP_MAX_BIN_COUNT; k++) features.difference_scales[k] = 1;
  return features;
}

static void AccumulateDifferences(MfpHistoryFeatures *features, const MfpWindowBatch *batch)
{
  const MfpFeatureLayout *layout = features->layout;
  const int target_count = layout->data->target_count;
  float means[MFP_MAX_BIN_COUNT];
  for (int w = 0; w < batch->window_count; w++)
    for (int c = 0; c < target_count; c++) {
      const MfpColumnHistory *history = MfpWindowBatchGetHistory(batch, w, c);
      const double factor =
          features->normalization == MFP_NORMALIZE_WINDOW ? 1 : history->scale / layout->statistics[c].scale;
      MFP_SIMD(MfpComputeBinMeans)(history->values, features->bin_count, features->edges, means);
      for (int k = 0; k + 1 < features->bin_count; k++)
        features->difference_scales[k] += fmin(factor * fabsf(means[k] - means[k + 1]), 5) / target_count;
    }
}

PetscErrorCode MfpHistoryFeaturesCalibrate(MfpHistoryFeatures *features, MPI_Comm comm, MfpWindowBatch *batch,
                                           MfpWindowSample sample)
{
  PetscFunctionBegin;
  sample = MfpWindowSampleLimitCount(sample, fmax(16, 512.0 / features->layout->column_count));
  for (int k = 0; k < features->bin_count; k++) features->difference_scales[k] = 0;
  MfpBatchIterator iterator =
      MfpBatchIteratorCreate(&sample, comm, PETSC_COMM_SELF, batch->capacity, "measured window");
  while (MfpBatchIteratorAdvance(&iterator)) {
    PetscCall(MfpWindowBatchLoadSample(batch, &sample, iterator.batch, true));
    AccumulateDifferences(features, batch);
  }
  PetscCall(iterator.error);
  for (int k = 0; k < features->bin_count; k++)
    features->difference_scales[k] = 1.4 * (features->difference_scales[k] + 1) / ((double)sample.count + 1);
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpHistoryFeaturesComputeWindow(const MfpHistoryFeatures *features, const MfpWindowBatch *batch,
                                     int window, MfpReal *values)
{
  constexpr int max_row_count = 16;
  const MfpFeatureLayout *layout = features->layout;
  const MfpWindow *rows = &batch->windows[window];
  const int first_channel = batch->query_channels[(int64_t)window * batch->queries_per_window];
  const double length = MfpWindowBatchGetHistory(batch, window, first_channel)->length;
  float calendar[8 * MFP_CALENDAR_CYCLE_COUNT];
  *values++ = (MfpReal)(4 / sqrt(length + 1));
  MfpComputeCalendarFeatures(layout, rows->origin_time, calendar);
  for (int k = 0; k < layout->calendar_feature_count; k++) *values++ = calendar[k];
  for (int k = 0; k < layout->static_column_count; k++) {
    const MfpColumnStatistics *statistics = &layout->statistics[layout->column_count + k];
    const double value = MfpFeatureLayoutGetStaticValue(layout, k, rows->series);
    *values++ =
        isnan(value) ? 0 : MfpCompressFeature((float)((value - statistics->center) / statistics->scale));
  }
  const int64_t stride = 1 + (rows->end - rows->origin) / max_row_count;
  for (int column = layout->column_count - layout->known_column_count; column < layout->column_count;
       column++) {
    const MfpColumnHistory *history = MfpWindowBatchGetHistory(batch, window, column);
    double sum = 0, count = 0;
    for (int64_t row = rows->origin; row < rows->end; row += stride) {
      const double value = MfpFeatureLayoutGetValue(layout, column, row);
      sum += isnan(value) ? 0 : (value - history->center) / history->scale;
      count += !isnan(value);
    }
    *values++ = MfpCompressFeature(history->values[0]);
    *values++ = MfpCompressFeature((float)(sum / fmax(count, 1)));
  }
}

double MfpHistoryFeaturesGetReliability(const MfpHistoryFeatures *features, int column,
                                        const MfpColumnHistory *history)
{
  const MfpColumnStatistics *statistics = &features->layout->statistics[column];
  if (features->normalization == MFP_NORMALIZE_WINDOW) return 1;
  const double level_excess = MfpGetLevelExcess(statistics, history) / statistics->scale;
  const double variance_excess =
      fmax(0, history->scale * history->standard_deviation / statistics->max_window_standard_deviation - 1.5);
  // A network that works in the training rows' scale cannot resolve a much smaller history.
  const double smallness = history->standard_deviation > 0
                               ? fmax(0, log(0.02 * statistics->typical_window_scale / history->scale))
                               : 0;
  return exp(-fmin(PetscSqr(level_excess / 2) + PetscSqr(variance_excess) + PetscSqr(smallness), 30));
}

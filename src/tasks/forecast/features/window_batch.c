#include "tasks/forecast/features/window_batch.h"

#include "base/phase.h"
#include "tasks/forecast/features/lead_features.h"

/// These limits keep the arrays of a batch in the cache.
constexpr int MAX_CAPACITY = 64;
constexpr int MAX_HISTORY_COUNT = 2048;

/// The indices of a window's uniform random numbers.
enum : int {
  RANDOM_NOISE,
  RANDOM_NOISE_LEVEL,
  RANDOM_NOISE_FRACTION,
  RANDOM_TRUNCATION,
  RANDOM_LENGTH,
  RANDOM_SHIFT,
  RANDOM_SHIFT_SIZE,
  RANDOM_SHIFT_POSITION,
  RANDOM_GAP,
  RANDOM_PANEL,
  RANDOM_CHANNEL,
  RANDOM_ROWS,
  RANDOM_COUNT = 64
};

PetscErrorCode MfpWindowBatchCreate(MfpPool pool, const MfpFeatureLayout *layout, int64_t max_capacity,
                                    MfpWindowBatch *batch)
{
  const int target_count = layout->data->target_count;
  const int64_t context = layout->config.context;
  const int64_t capacity =
      PetscClipInterval(PetscMin(max_capacity, MAX_HISTORY_COUNT / layout->column_count), 1, MAX_CAPACITY);
  float *values;

  PetscFunctionBegin;
  *batch = (MfpWindowBatch){.pool = pool,
                            .layout = layout,
                            .capacity = (int)capacity,
                            .sampled_channel_count = target_count > 64 ? 8 : PetscMin(target_count, 3),
                            .sampled_row_count = PetscMin(layout->data->horizon, target_count > 1 ? 8 : 16),
                            .lead_feature_count = MfpGetLeadFeatureCount(layout)};
  PetscCall(MfpAllocate(pool, capacity, &batch->windows));
  PetscCall(MfpAllocate(pool, capacity, &batch->hides_panel));
  PetscCall(MfpAllocate(pool, capacity * target_count, &batch->query_channels));
  PetscCall(MfpAllocate(pool, capacity * layout->column_count, &batch->histories));
  PetscCall(MfpAllocate(pool, capacity * layout->column_count * 2 * context, &values));
  for (int64_t i = 0; i < capacity * layout->column_count; i++) {
    batch->histories[i].values = values + 2 * i * context;
    batch->histories[i].observed = values + (2 * i + 1) * context;
  }
  PetscCall(MfpAllocate(pool, layout->known_column_count + 1, &batch->known_values));
  PetscCall(MfpDecompositionCreate(pool, layout, &batch->decomposition));
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpWindowBatchEstimateGrowthBytes(const MfpWindowBatch *batch, double predicted_count)
{
  const MfpDataset *data = batch->layout->data;
  const double selected_count = fmax(predicted_count, (double)batch->capacity * batch->sampled_channel_count *
                                                          batch->sampled_row_count);
  const double observed_count = (double)batch->capacity * data->horizon * data->target_count;
  return selected_count * (double)(sizeof(MfpForecastPoint) + sizeof(MfpLeadForecasts) +
                                   batch->lead_feature_count * sizeof(float)) +
         observed_count * sizeof(MfpForecastPoint);
}

static double SampleLogUniform(double uniform, double low, double high)
{
  return low * pow(high / low, uniform);
}

/// Training shows the networks what they will meet: noisy, truncated and shifted histories, and missing
/// latest rows.
static MfpHistoryPerturbation ChoosePerturbation(const MfpWindowBatch *batch, int window,
                                                 const double *uniform)
{
  const MfpBatchOptions *options = &batch->options;
  const MfpWindow *rows = &batch->windows[window];
  MfpHistoryPerturbation perturbation = {.stream = {.seed = options->noise.seed,
                                                    .purpose = MFP_DRAW_HISTORY_NOISE,
                                                    .iteration = options->stream.iteration,
                                                    .sample = (uint32_t)rows->origin},
                                         .noise_deviation = options->noise.standard_deviation,
                                         .noisy_fraction = options->noise.row_fraction};
  const double fraction = options->augmentation;
  if (fraction == 0) return perturbation;
  if (uniform[RANDOM_TRUNCATION] < fraction / 2) {
    const int64_t max_length =
        PetscMin(rows->origin - rows->first + 1, 4 * PetscMax(batch->layout->config.periods[0], 8));
    perturbation.max_length = SampleLogUniform(uniform[RANDOM_LENGTH], 1.5, (double)max_length);
  }
  // Noise or a shift cannot be recognized in a short history, and would only widen its intervals.
  if (perturbation.max_length > 0 || rows->origin - rows->first < PetscMin(batch->layout->config.context, 16))
    return perturbation;
  if (uniform[RANDOM_NOISE] < fraction) {
    perturbation.relative_noise = SampleLogUniform(uniform[RANDOM_NOISE_LEVEL], 0.15, 1.5);
    perturbation.relative_fraction = SampleLogUniform(uniform[RANDOM_NOISE_FRACTION], 0.03, 2);
  }
  if (uniform[RANDOM_GAP] < fraction / 6)
    perturbation.min_lag = SampleLogUniform(6 * uniform[RANDOM_GAP] / fraction, 0.25, 3);
  if (uniform[RANDOM_SHIFT] < fraction / 6) {
    const double size = 2 * uniform[RANDOM_SHIFT_SIZE] - 1;
    perturbation.shift = copysign(SampleLogUniform(fabs(size), 2, 60), size);
    perturbation.shift_position = uniform[RANDOM_SHIFT_POSITION];
  }
  return perturbation;
}

/// Sets the fields of a point that depend only on its window and channel.
static MfpForecastPoint StartPoint(const MfpWindowBatch *batch, int window, int channel)
{
  const MfpFeatureLayout *layout = batch->layout;
  const double ratio = MfpWindowBatchGetHistory(batch, window, channel)->scale /
                       layout->statistics[channel].typical_window_scale;
  // The square root is a compromise between errors in the data's units and errors in each window's scale.
  return (MfpForecastPoint){
      .window = window,
      .channel = channel,
      .weight = layout->config.is_heterogeneous ? 1 : (float)sqrt(PetscClipInterval(ratio, 0.1, 10))};
}

static inline void SetPointRow(const MfpWindowBatch *batch, const MfpColumnHistory *history, int row_offset,
                               MfpForecastPoint *point)
{
  const MfpDataset *data = batch->layout->data;
  const MfpWindow *window = &batch->windows[point->window];
  const int64_t row = window->origin + row_offset;
  const double value = data->raw_values[row * data->channel_count + point->channel];
  const double truth = (value - history->center) / history->scale;
  point->row_offset = row_offset;
  point->lead = (float)PetscMin(data->time[row] - window->origin_time, data->horizon);
  point->truth = (float)(truth > 1e6 ? 1e6 : truth < -1e6 ? -1e6 : truth);
  point->is_at_bound[0] = value <= history->lower_bound;
  point->is_at_bound[1] = value >= history->upper_bound;
}

/// Appends the selected points of one query, with their features.
static void AddQuery(MfpWindowBatch *batch, int window, int query, const double *uniform)
{
  const MfpFeatureLayout *layout = batch->layout;
  const int channel = batch->query_channels[query];
  const MfpColumnHistory *history = MfpWindowBatchGetHistory(batch, window, channel);
  const int row_count = (int)(batch->windows[window].end - batch->windows[window].origin);
  const int count = batch->options.is_sampled ? PetscMin(row_count, batch->sampled_row_count) : row_count;
  const int first = batch->selected.count;
  MfpForecastPoint point = StartPoint(batch, window, channel);
  point.query = query;
  for (int i = 0; i < count; i++) {
    const int row_offset = count == row_count ? i : (int)((i + uniform[RANDOM_ROWS + i]) * row_count / count);
    SetPointRow(batch, history, row_offset, &point);
    if (!batch->options.is_sampled || !isnan(point.truth))
      batch->selected.points[batch->selected.count++] = point;
  }
  if (batch->selected.count == first || batch->options.omits_lead_features) return;
  MFP_SIMD(MfpDecompositionFit)
  (&batch->decomposition, channel, history,
   MfpWindowBatchGetHistory(batch, window, layout->column_count - layout->known_column_count));
  for (int64_t i = first; i < batch->selected.count; i++) MFP_SIMD(MfpComputeLeadFeatures)
  (&batch->decomposition, &batch->windows[window], batch->selected.points[i].row_offset, batch->known_values,
   &batch->forecasts[i], batch->lead_features + i * batch->lead_feature_count);
}

static void AddObservedPoints(MfpWindowBatch *batch, int window)
{
  const int row_count = (int)(batch->windows[window].end - batch->windows[window].origin);
  for (int channel = 0; channel < batch->layout->data->target_count; channel++) {
    const MfpColumnHistory *history = MfpWindowBatchGetHistory(batch, window, channel);
    MfpForecastPoint point = {.window = window, .channel = channel, .weight = 1};
    for (int row_offset = 0; row_offset < row_count; row_offset++) {
      SetPointRow(batch, history, row_offset, &point);
      if (!isnan(point.truth)) batch->observed.points[batch->observed.count++] = point;
    }
  }
}

static PetscErrorCode LoadWindow(MfpWindowBatch *batch, int window)
{
  const MfpFeatureLayout *layout = batch->layout;
  const MfpBatchOptions *options = &batch->options;
  const int target_count = layout->data->target_count, query_count = batch->queries_per_window;
  MfpColumnHistory *histories = batch->histories + (int64_t)window * layout->column_count;
  int *channels = batch->query_channels + (int64_t)window * query_count;
  MfpRandomStream stream = options->stream;
  double uniform[RANDOM_COUNT] = {};

  PetscFunctionBegin;
  stream.sample += (uint32_t)window;
  if (options->is_sampled) MFP_SIMD(MfpRandomUniform)(stream, 0, RANDOM_COUNT, uniform);
  const MfpHistoryPerturbation perturbation = ChoosePerturbation(batch, window, uniform);
  batch->hides_panel[window] = uniform[RANDOM_PANEL] < options->augmentation / 3;
  for (int column = 0; column < layout->column_count; column++)
    histories[column].is_loaded =
        options->loads_all_columns || column >= layout->column_count - layout->known_column_count;
  for (int i = 0; i < query_count; i++) {
    channels[i] = (int)((i + uniform[RANDOM_CHANNEL]) * target_count / query_count);
    histories[channels[i]].is_loaded = true;
  }
  PetscCall(
      MfpGrowArray(batch->pool, MfpGetHistoryWorkspaceLength(batch->windows[window]), &batch->workspace));
  for (int column = 0; column < layout->column_count; column++)
    if (histories[column].is_loaded) MFP_SIMD(MfpColumnHistoryLoad)
  (layout, &batch->windows[window], column, &perturbation, batch->workspace, &histories[column]);
  for (int i = 0; i < query_count; i++) AddQuery(batch, window, window * query_count + i, uniform);
  if (options->is_sampled && options->loads_all_columns) AddObservedPoints(batch, window);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpWindowBatchLoad(MfpWindowBatch *batch, int count, const MfpWindow *windows,
                                  MfpBatchOptions options)
{
  const int target_count = batch->layout->data->target_count;
  int64_t row_count = 1;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_DATA);
  batch->options = options;
  batch->window_count = count;
  batch->queries_per_window = options.is_sampled ? batch->sampled_channel_count : target_count;
  batch->selected.count = batch->observed.count = 0;
  for (int w = 0; w < count; w++) {
    batch->windows[w] = windows[w];
    row_count += windows[w].end - windows[w].origin;
  }
  const int64_t selected_count = batch->queries_per_window *
                                 (options.is_sampled ? (int64_t)count * batch->sampled_row_count : row_count);
  PetscCall(MfpGrowArray(batch->pool, selected_count, &batch->selected.points));
  PetscCall(MfpGrowArray(batch->pool, selected_count, &batch->forecasts));
  PetscCall(MfpGrowArray(batch->pool, selected_count * batch->lead_feature_count, &batch->lead_features));
  if (options.is_sampled && options.loads_all_columns)
    PetscCall(MfpGrowArray(batch->pool, row_count * target_count, &batch->observed.points));
  for (int w = 0; w < count; w++) PetscCall(LoadWindow(batch, w));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpWindowBatchLoadSample(MfpWindowBatch *batch, const MfpWindowSample *sample, MfpRange range,
                                        bool loads_all_columns)
{
  const MfpBatchOptions options = {.is_sampled = true,
                                   .loads_all_columns = loads_all_columns,
                                   .stream = {.purpose = MFP_DRAW_DATA,
                                              .iteration = MFP_SCORING_ITERATION,
                                              .sample = (uint32_t)range.first},
                                   .noise = sample->noise};
  MfpWindow windows[MAX_CAPACITY];

  PetscFunctionBegin;
  for (int w = 0; w < range.count; w++) windows[w] = MfpWindowSampleGetWindow(sample, range.first + w);
  PetscCall(MfpWindowBatchLoad(batch, (int)range.count, windows, options));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the `level` quantile of values [count], which it sorts.
static double GetQuantile(int count, double *values, double level)
{
  PetscCallAbort(PETSC_COMM_SELF, PetscSortReal(count, values));
  return values[lround(level * (count - 1))];
}

PetscErrorCode MfpWindowBatchMeasureWindows(MfpWindowBatch *batch, MPI_Comm comm, MfpWindowSample sample,
                                            MfpFeatureLayout *layout)
{
  enum : int { SCALE, RELATIVE_SCALE, MEAN, DEVIATION, ROUGHNESS, QUANTITY_COUNT };
  constexpr int max_window_count = 512;
  const MfpHistoryPerturbation perturbation = {.noise_deviation = sample.noise.standard_deviation,
                                               .noisy_fraction = sample.noise.row_fraction};
  MfpColumnHistory *history = batch->histories;
  double values[QUANTITY_COUNT][max_window_count];

  PetscFunctionBegin;
  sample = MfpWindowSampleLimitCount(sample,
                                     PetscClipInterval(32768 / layout->column_count, 32, max_window_count));
  MfpProgress progress = MfpProgressBegin(comm, "measured column", 0, layout->column_count);
  for (int column = 0; column < layout->column_count; column++) {
    MfpColumnStatistics *statistics = &layout->statistics[column];
    int count = 0;
    PetscCall(MfpProgressUpdate(&progress, column));
    for (int64_t i = 0; i < sample.count; i++) {
      const MfpWindow window = MfpWindowSampleGetWindow(&sample, i);
      PetscCall(MfpGrowArray(batch->pool, MfpGetHistoryWorkspaceLength(window), &batch->workspace));
      MFP_SIMD(MfpColumnHistoryLoad)(layout, &window, column, &perturbation, batch->workspace, history);
      values[SCALE][count] = history->scale;
      values[RELATIVE_SCALE][count] = history->scale / fmax(fabs(history->center), history->scale);
      values[MEAN][count] = history->center + history->scale * history->mean;
      values[DEVIATION][count] = history->scale * history->standard_deviation;
      values[ROUGHNESS][count] = MfpColumnHistoryGetLogRoughness(history);
      count += history->standard_deviation > 0;
    }
    statistics->min_window_mean = statistics->max_window_mean = statistics->center;
    statistics->max_window_standard_deviation = statistics->scale;
    statistics->max_log_roughness = INFINITY;
    if (count == 0) continue;
    statistics->typical_window_scale = GetQuantile(count, values[SCALE], 0.5);
    statistics->typical_relative_scale = GetQuantile(count, values[RELATIVE_SCALE], 0.5);
    statistics->min_window_mean = fmin(statistics->center, GetQuantile(count, values[MEAN], 0));
    statistics->max_window_mean = fmax(statistics->center, GetQuantile(count, values[MEAN], 1));
    statistics->max_window_standard_deviation =
        fmax(statistics->scale, GetQuantile(count, values[DEVIATION], 1));
    statistics->max_log_roughness = GetQuantile(count, values[ROUGHNESS], 0.95);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpWindowBatchSelectTransforms(MfpWindowBatch *batch, MPI_Comm comm, MfpWindowSample sample,
                                              MfpFeatureLayout *layout)
{
  constexpr float max_error = 10;
  const int64_t target_count = layout->data->target_count;
  double *errors; // [2][targets]

  PetscFunctionBegin;
  PetscCall(MfpAllocate(batch->pool, 2 * target_count, &errors));
  sample = MfpWindowSampleLimitCount(sample, 768);
  for (int is_multiplicative = 0; is_multiplicative < 2; is_multiplicative++) {
    for (int c = 0; c < target_count; c++) layout->statistics[c].is_multiplicative = is_multiplicative;
    MfpBatchIterator iterator =
        MfpBatchIteratorCreate(&sample, comm, comm, batch->capacity, "decomposed window");
    while (MfpBatchIteratorAdvance(&iterator)) {
      PetscCall(MfpWindowBatchLoadSample(batch, &sample, iterator.batch, false));
      for (int i = 0; i < batch->selected.count; i++) {
        const MfpForecastPoint *point = &batch->selected.points[i];
        const float error = fminf(fabsf(point->truth - batch->forecasts[i].smoothed), max_error);
        // The squared term keeps the median, which the logarithm favours, from deciding alone.
        errors[is_multiplicative * target_count + point->channel] += point->weight * error * (1 + error / 4);
      }
    }
    PetscCall(iterator.error);
  }
  PetscCall(MfpAllreduceSum(comm, 2 * target_count, errors));
  for (int c = 0; c < target_count; c++)
    layout->statistics[c].is_multiplicative = errors[target_count + c] < 0.99 * errors[c];
  PetscFunctionReturn(PETSC_SUCCESS);
}

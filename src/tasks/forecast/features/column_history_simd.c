#include "tasks/forecast/features/column_history.h"

/// A spike lies more than SPIKE_RANGE_COUNT trimmed ranges outside the trimmed range of its history.
constexpr double SPIKE_RANGE_COUNT = 4;
constexpr int MAX_TRIMMED_COUNT = 4;
constexpr int MIN_DESPIKED_COUNT = 8;

/// The scale of a history with fewer observations is shrunk towards the typical scale.
constexpr int MIN_RELIABLE_COUNT = 8;

/// The observations of a history, newest first.
typedef struct {
  int count;
  double *values, *lags;
  double low, high; ///< the range without the most extreme values
} Observations;

static void GatherObservations(const MfpFeatureLayout *layout, const MfpWindow *window, int column,
                               double max_length, Observations *observations)
{
  const MfpDataset *data = layout->data;
  const MfpFeatureColumn input = layout->columns[column];
  const double *source = data->raw_values + input.channel, origin_time = window->origin_time;
  const int64_t stride = data->channel_count;
  int count = 0;
  for (int64_t row = window->origin - 1; row >= window->first; row--) {
    const double value = MfpFeatureColumnEncode(input, source[row * stride]);
    const double lag = origin_time - data->time[row];
    if (lag >= max_length) break;
    observations->values[count] = value;
    observations->lags[count] = lag;
    count += !isnan(value);
  }
  observations->count = count;
}

/// Drops the zeros before a launch: a run of them at the old end of a history that has no others.
static void DropLeadingZeros(Observations *observations)
{
  int nonzero_count = 0;
  while (nonzero_count < observations->count && observations->values[nonzero_count] != 0) nonzero_count++;
  if (nonzero_count < MIN_RELIABLE_COUNT) return;
  for (int i = nonzero_count; i < observations->count; i++)
    if (observations->values[i] != 0) return;
  observations->count = nonzero_count;
}

/// Inserts `value` into largest [last + 1], which is in decreasing order.
static inline void InsertLargest(double value, int last, double *largest)
{
  if (value <= largest[last]) return;
  int i = last;
  for (; i > 0 && largest[i - 1] < value; i--) largest[i] = largest[i - 1];
  largest[i] = value;
}

/// Sets the trimmed range and, if `remove_spikes`, drops the spikes whose neighbours are not spikes.
static void TrimObservations(Observations *observations, bool remove_spikes, bool is_integer)
{
  const int count = observations->count;
  const int trimmed_count =
      remove_spikes && count >= MIN_DESPIKED_COUNT ? PetscMin(1 + count / 100, MAX_TRIMMED_COUNT) : 0;
  double *values = observations->values;
  double largest[MAX_TRIMMED_COUNT + 1], negated_smallest[MAX_TRIMMED_COUNT + 1];
  for (int i = 0; i <= MAX_TRIMMED_COUNT; i++) largest[i] = negated_smallest[i] = -INFINITY;
  for (int i = 0; i < count; i++) {
    InsertLargest(values[i], trimmed_count, largest);
    InsertLargest(-values[i], trimmed_count, negated_smallest);
  }
  observations->low = -negated_smallest[trimmed_count];
  observations->high = largest[trimmed_count];
  const double range = observations->high - observations->low;
  const double middle = observations->low + range / 2;
  const double limit = range / 2 + SPIKE_RANGE_COUNT * (range + is_integer);
  // A series that is almost always 0 consists of spikes.
  if (range == 0 && middle == 0) return;
  if (largest[0] - middle <= limit && middle + negated_smallest[0] <= limit) return;
  int kept_count = 0;
  bool follows_spike = false;
  for (int i = 0; i < count; i++) {
    const bool is_spike = fabs(values[i] - middle) > limit;
    const bool precedes_spike = i + 1 < count && fabs(values[i + 1] - middle) > limit;
    values[kept_count] = values[i];
    observations->lags[kept_count] = observations->lags[i];
    kept_count += !is_spike || follows_spike || precedes_spike;
    follows_spike = is_spike;
  }
  observations->count = kept_count;
}

/// Adds normal noise to the rows whose uniform number, which all columns share, is below `fraction`.
static void AddNoise(MfpRandomStream stream, int column, double standard_deviation, double fraction,
                     int row_count, Observations *observations, double *workspace)
{
  double *uniform = workspace, *normal = workspace + row_count;
  if (standard_deviation == 0) return;
  MFP_VARIANT(MfpRandomUniform)(stream, 0, row_count, uniform);
  stream.component = (uint32_t)column + 1;
  MFP_VARIANT(MfpRandomNormal)(stream, 0, observations->count, standard_deviation, normal);
  for (int i = 0; i < observations->count; i++)
    if (uniform[(int)observations->lags[i] % row_count] < fraction) observations->values[i] += normal[i];
}

static void PerturbObservations(const MfpFeatureLayout *layout, const MfpWindow *window, int column,
                                const MfpHistoryPerturbation *perturbation, Observations *observations,
                                double *workspace)
{
  const int row_count = (int)(window->origin - window->first);
  const double unit = (observations->high - observations->low) / 4;
  MfpRandomStream stream = perturbation->stream;
  AddNoise(stream, column,
           perturbation->noise_deviation * layout->data->scale[layout->columns[column].channel],
           perturbation->noisy_fraction, row_count, observations, workspace);
  stream.step++;
  AddNoise(stream, column, perturbation->relative_noise * unit, perturbation->relative_fraction, row_count,
           observations, workspace);
  if (perturbation->shift == 0) return;
  for (int i = 2 + (int)(perturbation->shift_position * observations->count); i < observations->count; i++)
    observations->values[i] += perturbation->shift * unit;
}

/// Sets `values` and `observed` on the integer lags, and `length`.
static void InterpolateObservations(const Observations *observations, int context, MfpColumnHistory *history)
{
  const int count = observations->count;
  const double *values = observations->values, *lags = observations->lags;
  const double center = history->center, inverse_scale = 1 / history->scale;
  history->length = PetscMin((int)(lags[count - 1] + 0.5) + 1, context);
  for (int j = 0; j < context; j++) history->observed[j] = 0;
  if (count == history->length && lags[count - 1] == count - 1 && lags[count / 3] == floor(count / 3.0)) {
    for (int j = 0; j < count; j++) {
      history->values[j] = (float)((values[j] - center) * inverse_scale);
      history->observed[j] = 1;
    }
    return;
  }
  int j = 0;
  for (int i = 0; i < count; i++) {
    const double slope =
        i && lags[i] > lags[i - 1] ? (values[i - 1] - values[i]) / (lags[i] - lags[i - 1]) : 0;
    for (; j < history->length && j <= lags[i]; j++)
      history->values[j] = (float)((values[i] + slope * (lags[i] - j) - center) * inverse_scale);
    history->observed[PetscMin((int)(lags[i] + 0.5), context - 1)] = 1;
  }
  for (; j < history->length; j++) history->values[j] = (float)((values[count - 1] - center) * inverse_scale);
}

/// Returns the mean of min(|values[j] - values[j + lag]|, limit), with weights that fall with j.
static float AverageDifferences(const float *values, int length, const int lags[static 3], float limit)
{
  float sum = 0, total_weight = 0;
  const float rate = 3.0F / (float)length;
  for (int k = 0; k < 3; k++) {
    const int lag = lags[k];
#pragma omp simd reduction(+ : sum, total_weight)
    for (int j = 0; j < length - lag; j++) {
      const float root = 1 - 0.25F * rate * (float)j, weight = root * root;
      const float difference = fabsf(values[j] - values[j + lag]);
      sum += weight * (difference < limit ? difference : limit);
      total_weight += weight;
    }
  }
  return total_weight > 0 ? sum / total_weight : 0;
}

/// Returns the typical change over the leads of a horizon. It is winsorized, so that a level shift does not
/// dominate it, and has a floor for intermittent series, whose changes are all outliers.
static double MeasureChangeScale(const MfpColumnHistory *history, int horizon)
{
  const int max_lag = PetscMax(1, history->length / 2);
  const int lags[] = {1, PetscClipInterval(horizon / 6, 1, max_lag),
                      PetscClipInterval(horizon / 2 - 1, 1, max_lag)};
  const float mean = AverageDifferences(history->values, history->length, lags, INFINITY);
  return fmaxf(AverageDifferences(history->values, history->length, lags, 3 * mean), 0.2F * mean);
}

static float AverageRange(const float *values, int first, int end)
{
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int j = first; j < end; j++) sum += values[j];
  return sum / (float)(end - first);
}

static float ComputeVariance(const float *values, int length, float mean)
{
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < length; j++) sum += (values[j] - mean) * (values[j] - mean);
  return sum / (float)length;
}

/// Returns the scale of a history that has too few distinct values to give one.
static double GetPriorScale(const MfpFeatureLayout *layout, int column, double level)
{
  const MfpColumnStatistics *statistics = &layout->statistics[column];
  return layout->config.is_heterogeneous && level != 0 ? statistics->typical_relative_scale * fabs(level)
                                                       : statistics->typical_window_scale;
}

/// Replaces the provisional normalization, by the range, with the final one.
static void NormalizeHistory(const MfpFeatureLayout *layout, int column, MfpColumnHistory *history)
{
  const int length = history->length, horizon = layout->data->horizon;
  const bool is_known = column >= layout->column_count - layout->known_column_count;
  const int level_length = PetscMax(PetscMax((int)layout->config.periods[0], horizon / 2), 1);
  const float level = AverageRange(history->values, 0, is_known ? length : PetscMin(level_length, length));
  const double provisional_scale = history->scale;
  history->center += level * provisional_scale;

  const double prior_scale = GetPriorScale(layout, column, history->center);
  if (is_known) {
    const double variance = ComputeVariance(history->values, length, level);
    history->scale = variance > 0 ? provisional_scale * sqrt(fmax(variance, 1.0 / 16)) : prior_scale;
  } else {
    const double prior_weight = PetscSqr(fmax(0, 1 - (history->observed_count - 1.0) / MIN_RELIABLE_COUNT));
    const double scale = provisional_scale * MeasureChangeScale(history, horizon);
    history->scale = scale > 0 ? scale + prior_weight * (prior_scale - scale) : prior_scale;
    if (history->is_integer) history->scale = fmax(history->scale, 0.3);
  }
  const float ratio = (float)fmin(provisional_scale / history->scale, 1e9);
  for (int j = 0; j < length; j++) history->values[j] = (history->values[j] - level) * ratio;
}

static void MeasureHistory(int context, MfpColumnHistory *history)
{
  const float *values = history->values;
  const int length = history->length,
            counts[] = {length - 2, PetscMin(length - 2, 12), PetscMin(length - 2, 4)};
  history->mean = AverageRange(values, 0, length);
  history->standard_deviation = sqrtf(ComputeVariance(values, length, history->mean));
  for (int k = 0; k < 3; k++) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int j = 0; j < counts[k]; j++) sum += fabsf(values[j] - 2 * values[j + 1] + values[j + 2]);
    history->roughness[k] = counts[k] > 0 ? sum / (float)counts[k] : 1;
  }
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < length - 1; j++) sum += fabsf(values[j] - values[j + 1]);
  history->roughness[3] = length > 1 ? sum / (float)(length - 1) : 1;
  for (int j = length; j < context; j++) history->values[j] = history->mean;
}

/// Sets the bounds and the integrality, which hold only if the observations agree with them.
static void CheckSupport(const MfpFeatureLayout *layout, int column, const Observations *observations,
                         MfpColumnHistory *history)
{
  const MfpColumnStatistics *statistics = &layout->statistics[column];
  const double lower_bound = statistics->lower_bound, *values = observations->values;
  int64_t violation_count = 0, bound_count = 0, fraction_count = 0;
#pragma omp simd reduction(+ : violation_count, bound_count, fraction_count)
  for (int i = 0; i < observations->count; i++) {
    violation_count += values[i] < lower_bound;
    bound_count += values[i] == lower_bound;
    fraction_count += values[i] != rint(values[i]);
  }
  history->lower_bound = violation_count && isnan(layout->data->lower_bound) ? -INFINITY : lower_bound;
  history->upper_bound = statistics->upper_bound;
  history->is_integer = statistics->is_integer != 0 && !fraction_count;
  history->bound_fraction = (float)bound_count / (float)PetscMax(observations->count, 1);
}

void MFP_VARIANT(MfpColumnHistoryLoad)(const MfpFeatureLayout *layout, const MfpWindow *window, int column,
                                       const MfpHistoryPerturbation *perturbation, double *workspace,
                                       MfpColumnHistory *history)
{
  const int64_t row_count = window->origin - window->first;
  const int context = (int)layout->config.context;
  const bool is_known = column >= layout->column_count - layout->known_column_count;
  Observations observations = {.values = workspace, .lags = workspace + row_count};
  GatherObservations(layout, window, column,
                     perturbation->max_length > 0 ? perturbation->max_length : INFINITY, &observations);
  for (; !is_known && observations.count > 1 && observations.lags[0] < perturbation->min_lag;
       observations.count--) {
    observations.values++;
    observations.lags++;
  }
  if (column < layout->data->target_count) DropLeadingZeros(&observations);
  CheckSupport(layout, column, &observations, history);
  history->is_loaded = true;
  if (observations.count == 0) {
    history->center = layout->statistics[column].center;
    history->scale = layout->statistics[column].scale;
    history->length = 1;
    history->observed_count = 0;
    history->values[0] = 0;
    for (int j = 0; j < context; j++) history->observed[j] = 0;
  } else {
    TrimObservations(&observations, !is_known, history->is_integer);
    if (!is_known && layout->columns[column].category < 0)
      PerturbObservations(layout, window, column, perturbation, &observations, workspace + 2 * row_count);
    const double range = observations.high - observations.low;
    history->observed_count = observations.count;
    history->center = observations.values[0];
    history->scale = range > 0 ? range : GetPriorScale(layout, column, history->center);
    InterpolateObservations(&observations, context, history);
    NormalizeHistory(layout, column, history);
  }
  MeasureHistory(context, history);
}

void MFP_VARIANT(MfpComputeBinMeans)(const float *values, int bin_count, const int *edges, float *means)
{
  for (int k = 0; k < bin_count; k++)
    means[k] = edges[k + 1] == edges[k] + 1 ? values[edges[k]] : AverageRange(values, edges[k], edges[k + 1]);
}

#include "tasks/forecast/features/layout.h"

#include "base/progress.h"
#include "tasks/forecast/features/cycles.h"
#include "tasks/forecast/features/periods.h"

constexpr int MIN_CONTEXT = 192;
constexpr int MAX_SEASONAL_CONTEXT = 1100;
constexpr int MAX_SAMPLED_SERIES = 512;
constexpr int MAX_SERIES_SAMPLE = 128;
constexpr int MAX_COLUMN_SAMPLE = 4096;

/// Computes the RMS and the standard deviation of a subset of a channel's rows before the test split.
static bool MeasureSeries(const MfpDataset *data, const MfpSeries *series, int channel, double *magnitude,
                          double *standard_deviation)
{
  const int64_t row_count = series->cut[2] - series->first;
  const int64_t sample_count = PetscMin(row_count, MAX_SERIES_SAMPLE);
  double count = 0, mean = 0, squares = 0;
  for (int64_t i = 0; i < sample_count; i++) {
    const int64_t row = series->first + i * row_count / sample_count;
    const double value = data->raw_values[row * data->channel_count + channel], difference = value - mean;
    if (isnan(value)) continue;
    count++;
    mean += difference / count;
    squares += difference * (value - mean);
  }
  *standard_deviation = sqrt(squares / fmax(count, 1));
  *magnitude = hypot(mean, *standard_deviation);
  return *standard_deviation > 0;
}

/// A panel is heterogeneous if, in every target, the magnitudes of its series differ by a factor of 10, or by
/// 50 times the median standard deviation within a series.
static PetscErrorCode DetectHeterogeneity(const MfpDataset *data, int64_t *is_heterogeneous)
{
  const int64_t sample_count = PetscMin(data->series_count, MAX_SAMPLED_SERIES);
  double magnitudes[MAX_SAMPLED_SERIES], deviations[MAX_SAMPLED_SERIES];

  PetscFunctionBegin;
  *is_heterogeneous = true;
  for (int c = 0; c < data->target_count && *is_heterogeneous; c++) {
    int count = 0;
    for (int64_t i = 0; i < sample_count; i++)
      count += MeasureSeries(data, &data->series[i * data->series_count / sample_count], c,
                             &magnitudes[count], &deviations[count]);
    PetscCall(PetscSortReal(count, magnitudes));
    PetscCall(PetscSortReal(count, deviations));
    *is_heterogeneous = false;
    if (count < 2) break;
    const double small = magnitudes[count / 25], large = magnitudes[count - 1 - count / 25];
    *is_heterogeneous = large > 10 * small || large - small > 50 * deviations[count / 2];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool HasMissingValues(const MfpDataset *data)
{
  int64_t missing_count = 0, value_count = 0;
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++)
    for (int64_t i = series->first * data->channel_count; i < series->cut[2] * data->channel_count; i++) {
      missing_count += isnan(data->raw_values[i]);
      value_count++;
    }
  return !data->is_regular || 1000 * missing_count > value_count;
}

PetscErrorCode MfpFeatureConfigSelect(MfpPool pool, MPI_Comm comm, const MfpDataset *data,
                                      MfpFeatureConfig *config)
{
  const int max_length = MfpDatasetGetMaxLength(data);
  int periods[MFP_MAX_PERIOD_COUNT], period_count;

  PetscFunctionBegin;
  *config = (MfpFeatureConfig){.has_missing_values = HasMissingValues(data)};
  PetscCall(DetectHeterogeneity(data, &config->is_heterogeneous));
  PetscCall(MfpSelectPeriods(data, data->context ? data->context : MAX_SEASONAL_CONTEXT, MFP_MAX_PERIOD_COUNT,
                             &period_count, periods));
  config->period_count = period_count;
  config->context = PetscMax(MIN_CONTEXT, 3 * (int64_t)data->horizon);
  for (int k = 0; k < period_count; k++) {
    config->periods[k] = periods[k];
    const int cycle_count = PetscMin(5, MAX_SEASONAL_CONTEXT / periods[k]);
    config->context = PetscMax(config->context, (int64_t)cycle_count * periods[k]);
  }
  config->context = data->context ? data->context : PetscMin(config->context, PetscMax(max_length, 16));
  for (int k = 0; k < data->calendar.cycle_count; k++)
    PetscCall(MfpCountSignificantHarmonics(pool, comm, data, data->calendar.cycle_lengths[k],
                                           &config->harmonic_counts[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Appends the columns of a channel with `category_count` categories, or 0 if it is numeric.
static int AppendColumns(int channel, int category_count, MfpFeatureColumn *columns)
{
  const int count = PetscClipInterval(category_count, 1, MFP_MAX_INDICATOR_COUNT);
  for (int k = 0; k < count; k++)
    columns[k] = (MfpFeatureColumn){.channel = channel, .category = category_count ? k : -1};
  return count;
}

PetscErrorCode MfpFeatureLayoutCreate(MfpPool pool, const MfpDataset *data, MfpFeatureConfig config,
                                      MfpFeatureLayout *layout)
{
  const int64_t input_count = data->covariate_count + data->known_count + data->static_count;
  const int *static_category_counts = data->category_counts + data->channel_count + data->constant_count;
  int count = 0;

  PetscFunctionBegin;
  *layout = (MfpFeatureLayout){.config = config, .data = data};
  PetscCall(MfpAllocate(pool, data->target_count + MFP_MAX_INDICATOR_COUNT * input_count, &layout->columns));
  for (int c = 0; c < data->channel_count; c++) {
    const int added_count = AppendColumns(c, data->category_counts[c], layout->columns + count);
    if (c >= data->channel_count - data->known_count) layout->known_column_count += added_count;
    count += added_count;
  }
  layout->column_count = count;
  for (int c = 0; c < data->static_count; c++)
    count += AppendColumns(c, static_category_counts[c], layout->columns + count);
  layout->static_column_count = count - layout->column_count;
  PetscCall(MfpAllocate(pool, count, &layout->statistics));
  for (int k = 0; k < MFP_CALENDAR_CYCLE_COUNT; k++)
    layout->calendar_feature_count += 2 * (int)config.harmonic_counts[k];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// An evenly spaced sample of a stream of unknown length: when it is full, it drops every other value.
typedef struct {
  double values[MAX_COLUMN_SAMPLE];
  int count;
  int64_t stride, skipped_count;
  double minimum, maximum;
  bool is_integer;
} ValueSample;

static void AddValue(ValueSample *sample, double value)
{
  if (isnan(value)) return;
  sample->minimum = value < sample->minimum ? value : sample->minimum;
  sample->maximum = value > sample->maximum ? value : sample->maximum;
  sample->is_integer = sample->is_integer && value == floor(value);
  if (++sample->skipped_count < sample->stride) return;
  sample->skipped_count = 0;
  sample->values[sample->count++] = value;
  if (sample->count < MAX_COLUMN_SAMPLE) return;
  sample->count /= 2;
  for (int64_t i = 0; i < sample->count; i++) sample->values[i] = sample->values[2 * i];
  sample->stride = 2 * sample->stride + 1; // odd strides do not alias with even seasonal periods
}

/// Sets the center and the scale, with the extreme 0.5% of the values on each side winsorized.
static PetscErrorCode SummarizeSample(ValueSample *sample, MfpColumnStatistics *statistics)
{
  const int count = sample->count, trimmed_count = count < 20 ? 0 : 1 + count / 200;
  double *values = sample->values, center = 0, squares = 0;

  PetscFunctionBegin;
  PetscCall(PetscSortReal(count, values));
  for (int i = 0; i < trimmed_count; i++) {
    values[i] = values[trimmed_count];
    values[count - 1 - i] = values[count - 1 - trimmed_count];
  }
  for (int i = 0; i < count; i++) center += (values[i] - center) / (i + 1);
  for (int i = 0; i < count; i++) squares += PetscSqr(values[i] - center);
  statistics->center = center;
  statistics->scale = count ? sqrt(squares / count) : 0;
  if (!(statistics->scale > 0) && count) statistics->scale = (sample->maximum - sample->minimum) / 2;
  if (!(statistics->scale > 0)) statistics->scale = center != 0 ? fabs(center) : 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeatureLayoutMeasureRows(MfpFeatureLayout *layout, MPI_Comm comm, MfpSplit split)
{
  const MfpDataset *data = layout->data;
  const bool has_bounds = !isnan(data->lower_bound);
  MfpProgress progress =
      MfpProgressBegin(comm, "scanned column", 0, layout->column_count + layout->static_column_count);

  PetscFunctionBegin;
  for (int column = 0; column < layout->column_count + layout->static_column_count; column++) {
    MfpColumnStatistics *statistics = &layout->statistics[column];
    ValueSample sample = {.stride = 1, .minimum = INFINITY, .maximum = -INFINITY, .is_integer = true};
    PetscCall(MfpProgressUpdate(&progress, column));
    for (int64_t s = 0; s < data->series_count; s++) {
      const MfpRange rows = MfpSeriesGetRows(&data->series[s], split);
      if (column >= layout->column_count)
        AddValue(&sample, MfpFeatureLayoutGetStaticValue(layout, column - layout->column_count, s));
      else
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
          AddValue(&sample, MfpFeatureLayoutGetValue(layout, column, row));
    }
    *statistics = (MfpColumnStatistics){.lower_bound = has_bounds            ? data->lower_bound
                                                       : sample.minimum >= 0 ? 0
                                                                             : -INFINITY,
                                        .upper_bound = has_bounds ? data->upper_bound : INFINITY,
                                        .is_integer = sample.is_integer && sample.maximum > sample.minimum};
    PetscCall(SummarizeSample(&sample, statistics));
    if (layout->columns[column].category >= 0) statistics->scale = 0.5;
    statistics->typical_window_scale = statistics->scale;
    statistics->typical_relative_scale = 0.2;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpComputeCalendarFeatures(const MfpFeatureLayout *layout, double time, float *values)
{
  for (int k = 0; k < MFP_CALENDAR_CYCLE_COUNT; k++) {
    if (!layout->config.harmonic_counts[k]) continue;
    const double turns = time / layout->data->calendar.cycle_lengths[k];
    const float angle = (float)(2 * PETSC_PI * (turns - floor(turns)));
    const float first_sine = sinf(angle), first_cosine = cosf(angle);
    float sine = first_sine, cosine = first_cosine;
    for (int harmonic = 0; harmonic < layout->config.harmonic_counts[k]; harmonic++) {
      *values++ = sine;
      *values++ = cosine;
      const float next_sine = sine * first_cosine + cosine * first_sine;
      cosine = cosine * first_cosine - sine * first_sine;
      sine = next_sine;
    }
  }
}

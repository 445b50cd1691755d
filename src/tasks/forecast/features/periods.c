#include "tasks/forecast/features/periods.h"

constexpr int MAX_SEGMENT_LENGTH = 3072;
constexpr int MAX_LAG = 400;
constexpr int MAX_SEGMENT_COUNT = 24;

int MfpDatasetGetMaxLength(const MfpDataset *data)
{
  double length = 1;
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++)
    length = fmax(length, data->time[series->end - 1] - data->time[series->first] + 1);
  return (int)fmin(length, 1e9);
}

int MfpCalendarGetShortestPeriod(const MfpCalendar *calendar, int max_period)
{
  const bool has_cycle = calendar->cycle_count && calendar->cycle_lengths[0] <= max_period;
  return has_cycle ? (int)lround(calendar->cycle_lengths[0]) : 1;
}

/// Copies the last `length` rows before `end` of a channel, without their linear trend and clipped to 3 mean
/// absolute deviations. Missing values become 0.
static void ReadDetrendedSegment(const MfpDataset *data, int64_t end, int channel, int length, double *values)
{
  double count = 0, mean = 0, mean_index = 0, covariance = 0, variance = 0, deviation = 0;
  for (int i = 0; i < length; i++) {
    values[i] = data->raw_values[(end - length + i) * data->channel_count + channel];
    if (isnan(values[i])) continue;
    const double index_difference = i - mean_index;
    count++;
    mean += (values[i] - mean) / count;
    mean_index += index_difference / count;
    covariance += index_difference * (values[i] - mean);
    variance += index_difference * (i - mean_index);
  }
  for (int i = 0; i < length; i++) {
    values[i] = isnan(values[i]) ? 0 : values[i] - mean - covariance / fmax(variance, 1) * (i - mean_index);
    deviation += fabs(values[i]) / length;
  }
  for (int i = 0; i < length; i++)
    values[i] = deviation > 0 ? PetscClipInterval(values[i] / deviation, -3, 3) : 0;
}

/// Sets correlations [MAX_LAG + 1], pooled over a subset of the series and targets, and returns the number of
/// values. A segment contributes only to the lags that it holds 2.5 times.
static double ComputeAutocorrelation(const MfpDataset *data, double *correlations)
{
  const int64_t total_count = data->series_count * data->target_count;
  const int64_t segment_count = PetscMin(total_count, MAX_SEGMENT_COUNT);
  double values[MAX_SEGMENT_LENGTH], energies[MAX_LAG + 1] = {}, value_count = 0;
  for (int64_t k = 0; k < segment_count; k++) {
    const int64_t index = k * total_count / segment_count;
    const MfpSeries *series = &data->series[index % data->series_count];
    const int length = (int)PetscMin(series->cut[2] - series->first, MAX_SEGMENT_LENGTH);
    double energy = 0;
    ReadDetrendedSegment(data, series->cut[2], (int)(index / data->series_count), length, values);
    for (int lag = 0; lag <= MAX_LAG && 5 * lag < 2 * length; lag++) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int i = lag; i < length; i++) sum += values[i] * values[i - lag];
      if (lag == 0) energy = sum;
      correlations[lag] += sum;
      energies[lag] += energy;
    }
    value_count += energy > 0 ? length : 0;
  }
  for (int lag = 0; lag <= MAX_LAG; lag++)
    correlations[lag] = energies[lag] > 0 ? correlations[lag] / energies[lag] : NAN;
  return value_count;
}

/// Returns the shortest lag whose peak of the autocorrelation is within 10% of the highest, or 0. A peak must
/// rise significantly above the preceding minimum.
static int DetectPeriod(const MfpDataset *data, int max_period)
{
  double correlations[MAX_LAG + 1] = {}, minimum = 1, best_correlation = 0.2;
  const double min_prominence = 0.2 + 4 / sqrt(ComputeAutocorrelation(data, correlations) + 1);
  int period = 0;
  for (int lag = 1; lag < MAX_LAG && lag <= max_period; lag++) {
    const double value = correlations[lag];
    minimum = fmin(minimum, value);
    if (value > correlations[lag - 1] && value >= correlations[lag + 1] && value > minimum + min_prominence &&
        value > 1.1 * best_correlation) {
      best_correlation = value;
      period = lag;
    }
  }
  return period;
}

PetscErrorCode MfpSelectPeriods(const MfpDataset *data, int max_period, int max_count, int *count,
                                int *periods)
{
  const int max_length = MfpDatasetGetMaxLength(data);

  PetscFunctionBegin;
  *count = 0;
  for (int k = 0; k < data->calendar.cycle_count && *count < max_count; k++) {
    // A longer period is a multiple of the shorter one, so that a year of days keeps the weekday.
    const int unit = *count ? periods[0] : 1;
    const double period = unit * round(data->calendar.cycle_lengths[k] / unit);
    if (period <= max_period && period > unit && period * (1 + 0.25 * *count) <= max_length)
      periods[(*count)++] = (int)period;
  }
  if (*count == max_count || !data->is_regular) PetscFunctionReturn(PETSC_SUCCESS);
  const int detected = DetectPeriod(data, max_period);
  // A peak near a multiple of a calendar period is that period.
  if (!detected ||
      (*count && detected > periods[0] / 2 && fabs(remainder(detected, periods[0])) <= 0.1 * periods[0]))
    PetscFunctionReturn(PETSC_SUCCESS);
  periods[(*count)++] = detected;
  if (detected < periods[0]) {
    periods[1] = periods[0];
    periods[0] = detected;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

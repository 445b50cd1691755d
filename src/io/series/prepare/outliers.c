// data.outliers: finds the isolated values of each series, before any statistic is computed.
#include "io/series/prepare/stages.h"

// A value is compared with this many observations on each side.
constexpr int NEIGHBOUR_COUNT = 3;
constexpr int MAX_SAMPLE_COUNT = 8192;

// Returns the median of values [count], 1 <= count <= 2 * NEIGHBOUR_COUNT, which it sorts.
static double ComputeMedian(int count, double *values)
{
  for (int i = 1; i < count; i++)
    for (int j = i; j > 0 && values[j] < values[j - 1]; j--) {
      const double larger = values[j - 1];
      values[j - 1] = values[j];
      values[j] = larger;
    }
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

// Computes the standard deviation of a sample of a column, with the extreme 1% on each side winsorized.
static PetscErrorCode ComputeRobustDeviation(const MfpRawData *raw, int slot, double *deviation)
{
  double values[MAX_SAMPLE_COUNT], mean = 0, squares = 0;
  int64_t total_count = 0, index = 0;
  int count = 0;

  PetscFunctionBegin;
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int64_t row = 0; row < series->recorded_count; row++)
      total_count += !isnan(MfpRawSeriesGetValue(series, row, slot));
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++)
    for (int64_t row = 0; row < series->recorded_count; row++) {
      const double value = MfpRawSeriesGetValue(series, row, slot);
      if (!isnan(value) && index++ % (total_count / MAX_SAMPLE_COUNT + 1) == 0) values[count++] = value;
    }
  PetscCall(PetscSortReal(count, values));
  const int trimmed_count = count < 5 ? 0 : 1 + count / 100;
  for (int i = 0; i < count; i++) {
    const double value = values[PetscClipInterval(i, trimmed_count, count - 1 - trimmed_count)],
                 difference = value - mean;
    mean += difference / (i + 1);
    squares += difference * (value - mean);
  }
  *deviation = sqrt(squares / PetscMax(count, 1));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns whether values[index] lies more than `threshold` deviations above, or below, the medians of its
// neighbours on both sides. The deviation is at least the neighbours' median step, for a series much larger
// than the others.
static bool IsIsolated(int64_t count, const double *values, int64_t index, double threshold, double deviation)
{
  double distances[2], steps[2 * NEIGHBOUR_COUNT];
  int side_count = 0, step_count = 0;
  for (int64_t direction = -1; direction <= 1; direction += 2) {
    double neighbours[NEIGHBOUR_COUNT];
    int found_count = 0;
    for (int64_t i = index + direction; i >= 0 && i < count && found_count < NEIGHBOUR_COUNT;
         i += direction) {
      if (found_count) steps[step_count++] = fabs(values[i] - values[i - direction]);
      neighbours[found_count++] = values[i];
    }
    if (found_count) distances[side_count++] = values[index] - ComputeMedian(found_count, neighbours);
  }
  if (side_count == 0 || distances[0] * distances[side_count - 1] <= 0) return false;
  const double distance = fmin(fabs(distances[0]), fabs(distances[side_count - 1]));
  return distance > threshold * deviation &&
         (step_count == 0 || distance > 2 * threshold * ComputeMedian(step_count, steps));
}

PetscErrorCode MfpMaskIsolatedValues(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  const double threshold = raw->settings->outliers;
  double *values = nullptr, **addresses = nullptr, deviation;

  PetscFunctionBegin;
  if (threshold == 0 || raw->settings->outlier_rule != MFP_OUTLIERS_ISOLATED)
    PetscFunctionReturn(PETSC_SUCCESS);
  for (const MfpColumn *column = raw->columns; column < raw->columns + raw->names.count; column++) {
    // A known channel is a plan, such as a holiday, whose rare values are its purpose.
    if ((column->role != MFP_ROLE_TARGET && column->role != MFP_ROLE_COVARIATE) || column->is_categorical)
      continue;
    PetscCall(ComputeRobustDeviation(raw, column->slot, &deviation));
    for (MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
      int64_t count = 0;
      PetscCall(MfpGrowArray(raw->pool, series->recorded_count, &values));
      PetscCall(MfpGrowArray(raw->pool, series->recorded_count, &addresses));
      for (int64_t row = 0; row < series->recorded_count; row++) {
        values[count] = MfpRawSeriesGetValue(series, row, column->slot);
        if (!isnan(values[count]))
          addresses[count++] = &series->values[row * series->slot_count + column->slot];
      }
      for (int64_t i = 0; i < count; i++) {
        if (!IsIsolated(count, values, i, threshold, deviation)) continue;
        *addresses[i] = NAN;
        builder->isolated_count++;
      }
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

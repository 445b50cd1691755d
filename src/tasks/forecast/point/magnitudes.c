#include "tasks/forecast/point/magnitudes.h"

enum { MAX_SAMPLED_SERIES = 1000, MAX_SAMPLED_ROWS = 256 };

/// Units below this value are lost in the rounding of single-precision z-scores.
static const double resolution = 1e-7;

/// Returns 0 if the channel has no training value.
static double ComputeSeriesUnit(const MfpDataset *data, const MfpSeries *series, int channel)
{
  const int64_t row_count = series->cut[1] - series->cut[0],
                sample_count = PetscMin(row_count, MAX_SAMPLED_ROWS);
  double count = 0, sum = 0, squares = 0;
  for (int64_t i = 0; i < sample_count; i++) {
    const double value = MfpDatasetGetZScore(data, series->cut[0] + i * row_count / sample_count, channel);
    if (isnan(value)) continue;
    count++;
    sum += value;
    squares += value * value;
  }
  if (count == 0) return 0;
  return MfpComputeRelativeUnit(data, channel, sum / count, fmax(0, squares / count - PetscSqr(sum / count)));
}

PetscErrorCode MfpMagnitudesMeasure(MfpPool pool, const MfpDataset *data, MfpMagnitudes *magnitudes)
{
  const int64_t sample_count = PetscMin(data->series_count, MAX_SAMPLED_SERIES);
  double *units;
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, sample_count, &units));
  *magnitudes = (MfpMagnitudes){true, 1};
  for (int c = 0; c < data->target_count; c++) {
    int count = 0;
    for (int64_t i = 0; i < sample_count; i++) {
      units[count] = ComputeSeriesUnit(data, &data->series[i * data->series_count / sample_count], c);
      count += units[count] > resolution;
    }
    PetscCall(PetscSortReal(count, units));
    magnitudes->disparate &= count > 1 && units[count - 1 - count / 20] > 10 * units[count / 20];
    if (count) magnitudes->min_unit = fmin(magnitudes->min_unit, units[count / 50] / 2);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

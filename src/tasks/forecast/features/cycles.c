/// The periods of a cycle are assigned to groups in rotation, and each group estimates the Fourier
/// coefficients of each channel. A harmonic is significant if the mean of the estimates is large relative to
/// their variance.
#include "tasks/forecast/features/cycles.h"

#include <complex.h>

#include "base/ranks.h"

enum { HARMONIC_COUNT = 4, GROUP_COUNT = 12 };

typedef struct {
  double complex sums[HARMONIC_COUNT];
  double count;
} FourierEstimate;

/// Accumulates one period, rows [first, end), into group [targets], after subtracting each channel's mean
/// over it.
static void AccumulatePeriod(const MfpDataset *data, int64_t first, int64_t end, double period, double *means,
                             FourierEstimate *group)
{
  for (int c = 0; c < data->target_count; c++) {
    double sum = 0, count = 0;
    for (int64_t row = first; row < end; row++) {
      const double value = MfpDatasetGetZScore(data, row, c);
      sum += isnan(value) ? 0 : value;
      count += !isnan(value);
    }
    means[c] = sum / fmax(count, 1);
    group[c].count += count;
  }
  for (int64_t row = first; row < end; row++) {
    double complex waves[HARMONIC_COUNT] = {cexp(2 * M_PI * I * fmod(data->time[row] / period, 1))};
    for (int h = 1; h < HARMONIC_COUNT; h++) waves[h] = waves[h - 1] * waves[0];
    for (int c = 0; c < data->target_count; c++) {
      const double value = MfpDatasetGetZScore(data, row, c) - means[c];
      for (int h = 0; h < HARMONIC_COUNT && !isnan(value); h++) group[c].sums[h] += value * waves[h];
    }
  }
}

/// Accumulates the complete periods of a series into estimates [GROUP_COUNT][targets].
static void AccumulateSeries(const MfpDataset *data, const MfpSeries *series, double period, double *means,
                             FourierEstimate *estimates)
{
  const int64_t last = series->cut[1] - 1;
  for (int64_t first = series->cut[0], end = first;
       first < last && data->time[last] - data->time[first] + 1.5 > period; first = end) {
    const int64_t period_index = (int64_t)floor((data->time[first] + 0.5) / period);
    while (end <= last && data->time[end] - data->time[first] + 0.5 < period) end++;
    AccumulatePeriod(data, first, end, period, means,
                     estimates +
                         (period_index % GROUP_COUNT + GROUP_COUNT) % GROUP_COUNT * data->target_count);
  }
}

/// Returns an F ratio, pooled over the channels, which is about 1 for white noise.
static double ComputeFRatio(int64_t target_count, const FourierEstimate *estimates, int harmonic)
{
  double signal = 0, residual = 0;
  for (int c = 0; c < target_count; c++) {
    double complex sum = 0;
    double count = 0, squares = 0, max_count = 0;
    int group_count = 0;
    for (int g = 0; g < GROUP_COUNT; g++) max_count = fmax(max_count, estimates[g * target_count + c].count);
    for (const FourierEstimate *e = estimates + c; e < estimates + GROUP_COUNT * target_count;
         e += target_count) {
      if (e->count <= max_count / 3) continue;
      group_count++;
      count += e->count;
      sum += e->sums[harmonic];
      squares += PetscSqr(cabs(e->sums[harmonic])) / e->count;
    }
    if (group_count < 2) continue;
    const double explained = PetscSqr(cabs(sum)) / count;
    signal += explained;
    // The variance of few groups is uncertain, so it is inflated by group_count / (group_count - 1).
    residual += (squares - explained) * group_count / PetscSqr(group_count - 1);
  }
  return signal / fmax(residual, 1e-12);
}

PetscErrorCode MfpCountSignificantHarmonics(MfpPool pool, MPI_Comm comm, const MfpDataset *data,
                                            double period, int64_t *harmonic_count)
{
  const int64_t cell_count = (int64_t)GROUP_COUNT * data->target_count;
  FourierEstimate *estimates;
  double *means;
  int rank, rank_count;
  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  PetscCall(MfpAllocate(pool, cell_count, &estimates));
  PetscCall(MfpAllocate(pool, data->target_count, &means));
  for (int64_t s = rank; s < data->series_count; s += rank_count)
    AccumulateSeries(data, &data->series[s], period, means, estimates);
  PetscCall(
      MfpAllreduceSum(comm, cell_count * (int64_t)(sizeof *estimates / sizeof(double)), (double *)estimates));
  *harmonic_count = 0;
  for (int h = 1; h <= HARMONIC_COUNT && 2 * h <= period; h++)
    if (ComputeFRatio(data->target_count, estimates, h - 1) > 5) *harmonic_count = h;
  PetscFunctionReturn(PETSC_SUCCESS);
}

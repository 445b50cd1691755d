#include "tasks/forecast/point/features.h"

#include "tasks/forecast/features/knots.h"

enum { MASK_BIN_COUNT = 6, KNOWN_BIN_COUNT = 24, LEVEL_FEATURE_COUNT = 3 };

static PetscErrorCode CreateEdges(MfpPool pool, int length, int bin_count, int **edges)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, bin_count + 1, edges));
  if (bin_count) MfpComputeGeometricEdges(length, bin_count, *edges);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpFeaturesCreate(MfpPool pool, const MfpDataset *data, int context, MfpView view,
                                 const MfpTrainingStatistics *statistics, MfpFeatures *f)
{
  const int bin_count = (int)view.bin_count;
  PetscFunctionBegin;
  *f = (MfpFeatures){.view = view, .statistics = statistics};
  if (!bin_count) PetscFunctionReturn(PETSC_SUCCESS);
  f->mask_bin_count = statistics->missing_fraction > 1e-3 ? PetscMin(context, MASK_BIN_COUNT) : 0;
  f->known_bin_count = PetscMin(data->horizon, KNOWN_BIN_COUNT);
  f->view.has_level_features &= statistics->min_unit == 0;
  f->channel_feature_count =
      2 * bin_count + f->mask_bin_count + (f->view.has_level_features ? LEVEL_FEATURE_COUNT : 0);
  f->common_feature_count = 1 + data->known_count * f->known_bin_count;
  for (int k = 0; k < 3; k++) f->common_feature_count += 2 * (int)statistics->harmonic_counts[k];
  PetscCall(CreateEdges(pool, context, bin_count, &f->edges));
  PetscCall(CreateEdges(pool, context, f->mask_bin_count, &f->mask_edges));
  PetscCall(CreateEdges(pool, data->horizon, f->known_bin_count, &f->known_edges));
  PetscCall(MfpAllocate(pool, bin_count, &f->inverse_change_scale));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetBinMean(const MfpFeatures *f, const MfpHistory *history, int channel, int bin)
{
  return MfpHistoryGetMean(history, channel, f->edges[bin], f->edges[bin + 1]);
}

PetscErrorCode MfpFeaturesCalibrate(MfpFeatures *f, MPI_Comm comm, MfpWindowSample train, MfpHistory *history)
{
  const int bin_count = (int)f->view.bin_count, channel_count = history->data->channel_count;
  double *squares = f->inverse_change_scale;
  PetscFunctionBegin;
  if (!bin_count) PetscFunctionReturn(PETSC_SUCCESS);
  train = MfpWindowSampleLimitCount(train, fmax(64, 8192.0 / channel_count));
  const MfpRange local_range = MfpWindowSampleGetLocalRange(&train, comm);
  for (int64_t i = local_range.first; i < local_range.first + local_range.count; i++) {
    PetscCall(MfpWindowSampleReadHistory(&train, i, history));
    for (int c = 0; c < channel_count; c++) {
      const double scale = MfpHistoryGetNormalization(history, c, (MfpWindowScaling)f->view.scaling,
                                                      f->statistics->standard_deviation[c])
                               .scale;
      for (int k = 0; k + 1 < bin_count; k++)
        squares[k] += PetscSqr((GetBinMean(f, history, c, k) - GetBinMean(f, history, c, k + 1)) / scale);
    }
  }
  PetscCall(MfpAllreduceSum(comm, bin_count, squares));
  for (int k = 0; k < bin_count; k++)
    f->inverse_change_scale[k] = 1 / sqrt(1e-8 + squares[k] / (double)train.count / channel_count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A softsign function with unit slope at 0 and range (-4, 4), which limits the influence of outliers.
static inline double ApplySoftsign(double x)
{
  return x / (1 + fabs(x) / 4);
}

void MfpFeaturesComputeChannel(const MfpFeatures *f, const MfpHistory *history, int channel,
                               MfpNormalization normalization, MfpReal *values)
{
  const int bin_count = (int)f->view.bin_count;
  const double inverse_scale = 1 / normalization.scale;
  MfpReal *levels = values, *changes = levels + bin_count, *next = changes + bin_count - 1;
  for (int k = 0; k < bin_count; k++)
    levels[k] = (MfpReal)MfpClipNetworkInput(inverse_scale *
                                             (GetBinMean(f, history, channel, k) - normalization.center));
  for (int k = 0; k + 1 < bin_count; k++)
    changes[k] = (MfpReal)ApplySoftsign(f->inverse_change_scale[k] * (levels[k] - levels[k + 1]));
  *next++ = (MfpReal)ApplySoftsign(
      history->standard_deviation[channel] / f->statistics->standard_deviation[channel] - 1);

  const int *edges = f->mask_edges;
  for (int k = 0; k < f->mask_bin_count; k++)
    *next++ = (MfpReal)MfpHistoryCountObserved(history, channel, edges[k], edges[k + 1]) /
                  (MfpReal)(edges[k + 1] - edges[k]) -
              (MfpReal)(1 - f->statistics->missing_fraction);
  if (f->view.has_level_features) {
    const double excess = MfpTrainingStatisticsGetExcess(f->statistics, channel, history->mean[channel]);
    next[0] = (MfpReal)MfpClipNetworkInput(normalization.center - excess);
    next[1] = (MfpReal)ApplySoftsign(3 * (history->last[channel] - excess));
    next[2] = (MfpReal)ApplySoftsign(3 * (history->mean[channel] - excess));
  }
}

void MfpFeaturesComputeCommon(const MfpFeatures *f, const MfpHistory *history, MfpReal *values)
{
  const MfpDataset *data = history->data;
  const double age = history->window.origin_time - data->time[data->series[history->window.series].first];
  *values++ = (MfpReal)(2 * fmax(0, 1 - (age + 1) / history->context));
  for (int k = 0; k < 3; k++)
    for (int harmonic = 1; harmonic <= f->statistics->harmonic_counts[k]; harmonic++) {
      const double angle =
          2 * PETSC_PI * harmonic * fmod(history->window.origin_time / data->calendar.cycle_lengths[k], 1);
      *values++ = (MfpReal)sin(angle);
      *values++ = (MfpReal)cos(angle);
    }
  for (int k = 0; k < data->known_count; k++)
    for (int bin = 0; bin < f->known_bin_count; bin++) {
      const int from = f->known_edges[bin], to = f->known_edges[bin + 1];
      double sum = 0;
      for (int64_t lead = from + 1; lead <= to; lead++)
        sum += history->known_values[lead * data->known_count + k];
      *values++ = (MfpReal)MfpClipNetworkInput(sum / (to - from));
    }
}

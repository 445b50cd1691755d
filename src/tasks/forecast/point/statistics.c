#include "tasks/forecast/point/statistics.h"

#include "base/ranks.h"
#include "tasks/forecast/features/cycles.h"
#include "tasks/forecast/point/history.h"

PetscErrorCode MfpTrainingStatisticsCreate(MfpPool pool, int channel_count, MfpTrainingStatistics *statistics)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, channel_count, &statistics->standard_deviation));
  PetscCall(MfpAllocate(pool, channel_count, &statistics->min_mean));
  PetscCall(MfpAllocate(pool, channel_count, &statistics->max_mean));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrainingStatisticsCompute(MfpPool pool, MPI_Comm comm, MfpWindowSample train,
                                            MfpTrainingStatistics *statistics)
{
  const MfpDataset *data = train.windows.data;
  const int channel_count = data->channel_count, context = train.windows.context;
  MfpPool scratch;
  MfpHistory history;
  double target_count = 0, observed_count = 0;
  PetscFunctionBegin;

  PetscCall(MfpTrainingStatisticsCreate(pool, channel_count, statistics));
  for (int c = 0; c < channel_count; c++) statistics->min_mean[c] = statistics->max_mean[c] = -INFINITY;
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(MfpHistoryCreate(scratch, data, context, statistics->min_unit, &history));

  train = MfpWindowSampleLimitCount(train, fmin(4096, fmax(256, 5e7 / channel_count / context)));
  const MfpRange local_range = MfpWindowSampleGetLocalRange(&train, comm);
  for (int64_t i = local_range.first; i < local_range.first + local_range.count; i++) {
    PetscCall(MfpWindowSampleReadHistory(&train, i, &history));
    for (int c = 0; c < channel_count; c++) {
      statistics->standard_deviation[c] += history.standard_deviation[c] / (double)train.count;
      // negated, so that one maximum reduction serves both
      statistics->min_mean[c] = fmax(statistics->min_mean[c], -history.mean[c]);
      statistics->max_mean[c] = fmax(statistics->max_mean[c], history.mean[c]);
      observed_count += MfpHistoryCountObserved(&history, c, 0, context);
    }
    for (int64_t row = history.window.origin; row < history.window.end; row++)
      for (int c = 0; c < data->target_count; c++)
        target_count += !isnan(data->raw_values[row * channel_count + c]);
  }
  PetscCall(MfpAllreduceSum(comm, channel_count, statistics->standard_deviation));
  PetscCall(MfpAllreduceMax(comm, channel_count, statistics->min_mean));
  PetscCall(MfpAllreduceMax(comm, channel_count, statistics->max_mean));
  PetscCall(MfpAllreduceSum(comm, 1, &target_count));
  PetscCall(MfpAllreduceSum(comm, 1, &observed_count));
  MfpCheck(target_count > 0, comm,
           "no training window has an observed value within data.horizon of its origin");
  statistics->mean_target_count = target_count / (double)train.count;
  statistics->missing_fraction = 1 - observed_count / (double)train.count / channel_count / context;
  for (int c = 0; c < channel_count; c++) {
    statistics->standard_deviation[c] = fmax(statistics->standard_deviation[c], 1e-3);
    statistics->min_mean[c] = -statistics->min_mean[c];
  }
  for (int k = 0; k < data->calendar.cycle_count; k++)
    PetscCall(MfpCountSignificantHarmonics(scratch, comm, data, data->calendar.cycle_lengths[k],
                                           &statistics->harmonic_counts[k]));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

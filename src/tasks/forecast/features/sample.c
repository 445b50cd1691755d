#include "tasks/forecast/features/sample.h"

static PetscErrorCode CreateSample(MfpPool pool, const MfpDataset *data, MfpSplit split, int context,
                                   int min_history, int min_lead, MfpWindowSample *sample)
{
  PetscFunctionBegin;
  *sample = (MfpWindowSample){0};
  PetscCall(MfpWindowsCreate(pool, data, split, context, min_history, min_lead, &sample->windows));
  sample->count = sample->range.count = sample->windows.count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpWindowSampleCreate(MfpPool pool, const MfpDataset *data, MfpSplit split, int context,
                                     MfpWindowSample *sample)
{
  return CreateSample(pool, data, split, context, context, data->horizon, sample);
}

PetscErrorCode MfpWindowSampleCreateTruncated(MfpPool pool, const MfpDataset *data, MfpSplit split,
                                              int context, MfpWindowSample *sample)
{
  return CreateSample(pool, data, split, context, (context + 3) / 4, (data->horizon + 3) / 4, sample);
}

MfpWindowSample MfpWindowSampleCreateAtEnd(const MfpDataset *data, int context)
{
  return (MfpWindowSample){.windows = {.data = data, .context = context},
                           .range = {0, data->series_count},
                           .count = data->series_count,
                           .at_end = true};
}

MfpWindowSample MfpWindowSampleLimitCount(MfpWindowSample sample, double max_count)
{
  sample.count = (int64_t)fmin((double)sample.count, fmax(max_count, 1));
  return sample;
}

int64_t MfpWindowSampleGetSplitIndex(const MfpWindowSample *sample, int64_t index)
{
  // One window is taken from each stratum, at a golden-ratio offset that avoids aliasing with the data's
  // periods.
  const double golden_ratio = 0.6180339887498949;
  const int64_t first = index * sample->range.count / sample->count;
  const int64_t end = (index + 1) * sample->range.count / sample->count;
  const double turns = golden_ratio * (double)index;
  return sample->range.first + first + (int64_t)((turns - floor(turns)) * (double)(end - first));
}

MfpWindow MfpWindowSampleGetWindow(const MfpWindowSample *sample, int64_t index)
{
  const int64_t split_index = MfpWindowSampleGetSplitIndex(sample, index);
  return sample->at_end ? MfpWindowGetAtEnd(sample->windows.data, split_index, sample->windows.context)
                        : MfpWindowsGet(&sample->windows, split_index);
}

double MfpWindowSampleCountHorizons(const MfpWindowSample *sample)
{
  const MfpWindows *windows = &sample->windows;
  const int64_t first = sample->range.first, end = first + sample->range.count;
  double series_count = 0;
  for (int64_t s = 0; s < windows->data->series_count; s++)
    series_count += PetscMin(windows->offsets[s + 1], end) > PetscMax(windows->offsets[s], first);
  return fmax(1, series_count + ((double)sample->range.count - series_count) / windows->data->horizon);
}

MfpRange MfpWindowSampleGetLocalRange(const MfpWindowSample *sample, MPI_Comm comm)
{
  int rank, rank_count;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &rank_count);
  return MfpPartitionRange(sample->count, rank_count, rank);
}

MfpBatchIterator MfpBatchIteratorCreate(const MfpWindowSample *sample, MPI_Comm comm, MPI_Comm batch_comm,
                                        int64_t capacity, const char *unit)
{
  int rank_count;
  MPI_Comm_size(batch_comm, &rank_count);
  return (MfpBatchIterator){.local_range = MfpWindowSampleGetLocalRange(sample, batch_comm),
                            .capacity = capacity,
                            .max_local_count = MfpPartitionRange(sample->count, rank_count, 0).count,
                            .rank_count = rank_count,
                            .progress = MfpProgressBegin(comm, unit, 0, sample->count)};
}

bool MfpBatchIteratorAdvance(MfpBatchIterator *iterator)
{
  // Every rank takes as many steps as rank 0, since the progress updates are collective.
  while (iterator->offset < iterator->max_local_count) {
    const int64_t offset = iterator->offset;
    iterator->offset += iterator->capacity;
    iterator->error = MfpProgressUpdate(&iterator->progress, offset * iterator->rank_count);
    if (iterator->error) return false;
    iterator->batch = (MfpRange){iterator->local_range.first + offset,
                                 PetscMin(iterator->capacity, iterator->local_range.count - offset)};
    if (iterator->batch.count > 0) return true;
  }
  return false;
}

static bool HasTarget(const MfpWindowSample *sample)
{
  const MfpDataset *data = sample->windows.data;
  for (int64_t i = 0; i < sample->count; i++) {
    const MfpWindow window = MfpWindowSampleGetWindow(sample, i);
    for (int64_t row = window.origin; row < window.end; row++)
      for (int c = 0; c < data->target_count; c++)
        if (!isnan(MfpDatasetGetZScore(data, row, c))) return true;
  }
  return false;
}

/// Moves the last fifth of the training windows to validation, with a gap that separates their targets if
/// possible.
static void SplitTrainingWindows(MfpFitSamples *samples)
{
  const int64_t total_count = samples->train.count, validation_count = (total_count + 4) / 5;
  const int64_t gap =
      PetscMin(samples->train.windows.data->horizon - 1, (total_count - validation_count) / 2);
  samples->validation = samples->train;
  samples->validation.range = (MfpRange){total_count - validation_count, validation_count};
  samples->validation.count = validation_count;
  if (total_count > validation_count)
    samples->train.count = samples->train.range.count = total_count - validation_count - gap;
  samples->truncated = samples->train;
  samples->validation_kind = MFP_VALIDATION_FROM_TRAINING;
}

PetscErrorCode MfpFitSamplesCreate(MfpPool pool, const MfpDataset *data, int context, MfpFitSamples *samples)
{
  const int64_t min_complete_count = 256;
  MfpWindowSample truncated;
  PetscFunctionBegin;
  samples->validation_kind = MFP_VALIDATION_COMPLETE;
  PetscCall(MfpWindowSampleCreate(pool, data, MFP_SPLIT_TRAIN, context, &samples->train));
  PetscCall(MfpWindowSampleCreateTruncated(pool, data, MFP_SPLIT_TRAIN, context, &samples->truncated));
  PetscCall(MfpWindowSampleCreate(pool, data, MFP_SPLIT_VALIDATION, context, &samples->validation));
  PetscCall(CreateSample(pool, data, MFP_SPLIT_VALIDATION, context, context, 1, &truncated));
  if (samples->validation.count < min_complete_count && 2 * samples->validation.count < truncated.count) {
    samples->validation = truncated;
    samples->validation_kind = MFP_VALIDATION_TRUNCATED;
  }
  if (!HasTarget(&samples->validation)) SplitTrainingWindows(samples);
  PetscFunctionReturn(PETSC_SUCCESS);
}

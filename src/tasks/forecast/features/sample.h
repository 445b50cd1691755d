/// Subsets of a dataset's windows.
#pragma once

#include "base/progress.h"
#include "base/ranks.h"
#include "io/series/windows.h"

/// Gaussian noise on a fraction of a history's rows. It depends only on the seed and the window's origin.
typedef struct {
  double standard_deviation, row_fraction;
  int64_t seed;
} MfpHistoryNoise;

/// `count` windows distributed evenly over `range` of `windows` or, if `at_end`, the final window of each
/// series.
typedef struct {
  MfpWindows windows;
  MfpRange range;
  int64_t count;
  bool at_end;
  MfpHistoryNoise noise; ///< added to the histories of these windows
} MfpWindowSample;

/// Selects every window of the split that has a complete context and horizon.
PetscErrorCode MfpWindowSampleCreate(MfpPool pool, const MfpDataset *data, MfpSplit split, int context,
                                     MfpWindowSample *sample);

/// Also selects the windows that have at least a quarter of the context and of the horizon.
PetscErrorCode MfpWindowSampleCreateTruncated(MfpPool pool, const MfpDataset *data, MfpSplit split,
                                              int context, MfpWindowSample *sample);

MfpWindowSample MfpWindowSampleCreateAtEnd(const MfpDataset *data, int context);

/// Returns at most `max_count` windows of the sample, and at least one if it is not empty.
MfpWindowSample MfpWindowSampleLimitCount(MfpWindowSample sample, double max_count);

/// Returns the index within the split of window `index` of the sample.
int64_t MfpWindowSampleGetSplitIndex(const MfpWindowSample *sample, int64_t index);

MfpWindow MfpWindowSampleGetWindow(const MfpWindowSample *sample, int64_t index);

/// Estimates the number of windows in `range` with disjoint targets; the result is at least 1.
double MfpWindowSampleCountHorizons(const MfpWindowSample *sample);

/// Returns this rank's range of sample indices.
MfpRange MfpWindowSampleGetLocalRange(const MfpWindowSample *sample, MPI_Comm comm);

/// Iterates over this rank's range of a sample in batches, shows the progress and polls for stop requests:
///
///     MfpBatchIterator iterator = MfpBatchIteratorCreate(&sample, comm, comm, capacity, "scored window");
///     while (MfpBatchIteratorAdvance(&iterator)) { ... iterator.batch ... }
///     PetscCall(iterator.error);
typedef struct {
  MfpRange batch;       ///< of sample indices; never empty inside the loop
  PetscErrorCode error; ///< MFP_ERROR_STOPPED if a stop request ended the loop
  MfpRange local_range;
  int64_t capacity, offset, max_local_count;
  int rank_count;
  MfpProgress progress;
} MfpBatchIterator;

/// The windows are partitioned over `batch_comm`. All ranks of `comm`, which includes it, must iterate.
[[nodiscard]] MfpBatchIterator MfpBatchIteratorCreate(const MfpWindowSample *sample, MPI_Comm comm,
                                                      MPI_Comm batch_comm, int64_t capacity,
                                                      const char *unit);

/// Collective. Sets iterator->batch to the next batch, or returns false.
[[nodiscard]] bool MfpBatchIteratorAdvance(MfpBatchIterator *iterator);

/// The training and validation windows of a fit.
typedef struct {
  MfpWindowSample train, truncated, validation;
  enum {
    MFP_VALIDATION_COMPLETE,
    /// few validation windows are complete, so those with a truncated horizon are included
    MFP_VALIDATION_TRUNCATED,
    /// no validation target is observed, so the last fifth of the training windows is used
    MFP_VALIDATION_FROM_TRAINING
  } validation_kind;
} MfpFitSamples;

PetscErrorCode MfpFitSamplesCreate(MfpPool pool, const MfpDataset *data, int context, MfpFitSamples *samples);

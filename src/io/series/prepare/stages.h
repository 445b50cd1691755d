/// The stages that convert raw series into a dataset, in execution order. All run on rank 0.
#pragma once

#include "io/series/dataset.h"
#include "io/series/raw/raw_data.h"

/// A time within this many steps of an integer step lies on the time grid.
#define MFP_STEP_TOLERANCE 0.05

/// Replaces the values of each categorical column by indices into its `categories`, which it sets unless a
/// loaded model has.
PetscErrorCode MfpEncodeCategories(MfpRawData *raw);

/// Names the series, concatenates the parts of a series from several files, and sorts the series by name.
PetscErrorCode MfpJoinSeriesParts(MfpRawData *raw);

/// Leaves each series with one row per time or bin within data.span, sorted by time. With data.resample,
/// `bins` receives the calendar of the bins.
PetscErrorCode MfpSortAndMergeRows(MfpRawData *raw, MfpCalendar *bins);

/// Fails if two ids differ only as MfpNamesAddSimplified allows, and no common time shows them to be two
/// series.
PetscErrorCode MfpCheckSimilarIds(const MfpRawData *raw);

/// Fails with a hint if other columns would distinguish the rows of `series` that have the same time. `order`
/// [row_count] sorts the rows by time.
PetscErrorCode MfpCheckDuplicateTimes(const MfpRawData *raw, const MfpRawSeries *series,
                                      const int64_t *order);

/// Infers the sampling step, and the weekdays and hours that have data. If `calendar` already has a step,
/// only its cycles are set.
PetscErrorCode MfpCalendarInfer(const MfpRawData *raw, MfpCalendar *calendar);

/// If the times lie on the time grid and few are absent, inserts rows of missing values for those.
PetscErrorCode MfpFillMissingRows(MfpRawData *raw, const MfpCalendar *calendar, bool *regular);

/// Returns the position from which the calendar continues after row `row`.
MfpSeriesEnd MfpGetSeriesEnd(const MfpRawSeries *series, int64_t row, const MfpCalendar *calendar);

/// Sets each series' recorded_count.
PetscErrorCode MfpFindSeriesEnds(MfpRawData *raw);

/// Sets each series' split boundaries, and returns a `description` for the log.
PetscErrorCode MfpSplitRows(MfpRawData *raw, const MfpCalendar *calendar, const char **description);

/// Sets each column's mean and scale from the training rows, and drops columns that are empty or constant
/// there.
PetscErrorCode MfpComputeColumnStatistics(MfpRawData *raw);

/// Collective. Reads the output of MfpDatasetSave.
PetscErrorCode MfpDatasetReadSaved(MfpPool pool, MPI_Comm comm, MfpFile file, MfpDataset *data);

/// A dataset on rank 0, complete except for its large arrays.
typedef struct {
  MfpRawData raw;
  const MfpDataset *saved; ///< the dataset of a loaded model, or nullptr
  bool training;           ///< data other than a loaded model's is split too, instead of being all test data
  MfpDataset data;
  int *slots; ///< [name count] indices into a raw row
  int64_t isolated_count, observed_count, text_bytes, category_text_bytes, description_bytes;
  const char *split_description;
  int lead_count;       ///< steps to forecast; at most the horizon of a loaded model
  double *future_steps; ///< [future rows] steps after the end of their series
} MfpDatasetBuilder;

/// Runs every stage above. On entry, the pool, settings and arrays of `raw`, `saved` and `training` are set.
PetscErrorCode MfpDatasetBuilderPrepare(MfpDatasetBuilder *builder);

/// Under data.outlier_rule = isolated, masks the outliers and sets builder->isolated_count.
PetscErrorCode MfpMaskIsolatedValues(MfpDatasetBuilder *builder);

/// Sets the dataset's checksum and builder->observed_count. Under data.outlier_rule = global, masks the
/// outliers.
PetscErrorCode MfpHashAndMaskOutliers(MfpDatasetBuilder *builder);

/// Parses data.bounds into the dataset.
PetscErrorCode MfpReadTargetBounds(MfpDatasetBuilder *builder);

/// Sets the dataset's static_values and has_target, and adds the former to its checksum.
PetscErrorCode MfpCollectAttributes(MfpDatasetBuilder *builder);

/// Sets the dataset's series and their names, and selects the times to forecast.
PetscErrorCode MfpDatasetBuilderComputeLayout(MfpDatasetBuilder *builder);

/// Sets the dataset's category_text and label_hash.
PetscErrorCode MfpHashLabels(MfpDatasetBuilder *builder);

/// Writes the description of the dataset for the log.
PetscErrorCode MfpDatasetBuilderDescribe(MfpDatasetBuilder *builder);

/// Writes raw_values [rows][channels] and time [rows], and frees the raw series as it copies them.
/// `is_shared` means that the arrays are in shared memory.
PetscErrorCode MfpDatasetBuilderFillArrays(MfpDatasetBuilder *builder, bool is_shared, double *raw_values,
                                           double *time);

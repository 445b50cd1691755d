/// A batch of windows with their normalized histories and the points to forecast. All members of an ensemble
/// read the same batch.
#pragma once

#include "tasks/forecast/features/decomposition.h"
#include "tasks/forecast/features/sample.h"

/// One target channel at one target row of a window.
typedef struct {
  int window, channel;
  int query;      ///< the index of the (window, channel) pair among the batch's queries
  int row_offset; ///< from the window's origin
  float lead;
  float truth;         ///< in the history's normalization; NaN if it is missing
  float weight;        ///< of the point's loss in that normalization
  bool is_at_bound[2]; ///< the truth equals the lower or the upper bound, so it is censored
} MfpForecastPoint;

typedef struct {
  int count;
  MfpForecastPoint *points;
} MfpPointList;

typedef struct {
  /// true selects a random subset of each window's channels and observed targets; false selects all.
  bool is_sampled;
  bool loads_all_columns;   ///< false loads only the selected channels and the known columns
  bool omits_lead_features; ///< leaves `forecasts` and `lead_features` unset
  double augmentation;      ///< the fraction of histories that get random noise
  MfpRandomStream stream;   ///< of the first window; `sample` increases by 1 for each further window
  MfpHistoryNoise noise;
} MfpBatchOptions;

typedef struct {
  MfpPool pool;
  const MfpFeatureLayout *layout;
  int capacity, sampled_channel_count, sampled_row_count, lead_feature_count;

  MfpBatchOptions options;
  int window_count, queries_per_window;
  MfpWindow *windows;          ///< [capacity]
  MfpColumnHistory *histories; ///< [capacity][column_count]
  int *query_channels;         ///< [window_count][queries_per_window]
  bool *hides_panel;           ///< [window_count] the augmentation hides the series' identity and neighbours
  MfpPointList selected;       ///< ordered by window, channel and row
  MfpPointList observed;       ///< every observed target; set only if is_sampled and loads_all_columns
  MfpLeadForecasts *forecasts; ///< [selected.count]
  float *lead_features;        ///< [selected.count][lead_feature_count]

  MfpDecomposition decomposition;
  double *workspace;
  float *known_values;
} MfpWindowBatch;

/// The capacity is at most `max_capacity`, and smaller if the windows are large.
PetscErrorCode MfpWindowBatchCreate(MfpPool pool, const MfpFeatureLayout *layout, int64_t max_capacity,
                                    MfpWindowBatch *batch);

/// Returns the bytes that the batch grows by, in training and to predict `predicted_count` points at once.
double MfpWindowBatchEstimateGrowthBytes(const MfpWindowBatch *batch, double predicted_count);

/// Replaces the contents of the batch with `count` <= capacity windows.
PetscErrorCode MfpWindowBatchLoad(MfpWindowBatch *batch, int count, const MfpWindow *windows,
                                  MfpBatchOptions options);

/// Loads the windows in `range` of `sample`, at most the capacity, with sampled points and no augmentation.
PetscErrorCode MfpWindowBatchLoadSample(MfpWindowBatch *batch, const MfpWindowSample *sample, MfpRange range,
                                        bool loads_all_columns);

/// Collective. Sets the statistics of `layout` that describe whole windows from a subset of `sample`.
PetscErrorCode MfpWindowBatchMeasureWindows(MfpWindowBatch *batch, MPI_Comm comm, MfpWindowSample sample,
                                            MfpFeatureLayout *layout);

/// Collective. Makes each nonnegative target multiplicative if that reduces the smoothing forecast's error on
/// `sample`.
PetscErrorCode MfpWindowBatchSelectTransforms(MfpWindowBatch *batch, MPI_Comm comm, MfpWindowSample sample,
                                              MfpFeatureLayout *layout);

static inline const MfpColumnHistory *MfpWindowBatchGetHistory(const MfpWindowBatch *batch, int window,
                                                               int column)
{
  return &batch->histories[(int64_t)window * batch->layout->column_count + column];
}

static inline double MfpColumnHistoryGetLogRoughness(const MfpColumnHistory *history)
{
  return log(history->roughness[0] + 1e-3);
}

/// Windows over a dataset: a range of history rows, and the target rows that follow it.
#pragma once

#include "io/series/dataset.h"

/// History is rows [first, origin), at times in (origin_time - context, origin_time]: at least one row.
/// Targets are rows [origin, end), at times in (origin_time, origin_time + horizon]; on irregular data
/// there may be none. Any value of either may be missing.
typedef struct {
  int64_t series, first, origin, end;
  double origin_time; ///< time[origin - 1]
} MfpWindow;

/// Every window whose targets all lie in one split, in order of series and time.
typedef struct {
  const MfpDataset *data;
  MfpSplit split;
  int64_t count;
  int context;           ///< may be changed; it affects only `first`, so all contexts have the same targets
  int64_t *first_origin; ///< [series_count]
  int64_t *offsets;      ///< [series_count + 1] the index of each series' first window
} MfpWindows;

/// Not collective; O(series). A window needs `min_history` >= 1 steps of its series before the origin, and
/// `min_lead` steps of its split after it. Passing the context and the horizon selects only complete windows;
/// smaller values add windows that are truncated by the start of the series or the end of the split.
PetscErrorCode MfpWindowsCreate(MfpPool pool, const MfpDataset *data, MfpSplit split, int context,
                                int min_history, int min_lead, MfpWindows *windows);

MfpWindow MfpWindowsGet(const MfpWindows *windows, int64_t index);

/// Returns the index of the window of `series` whose origin is at `time`, or -1.
int64_t MfpWindowsFind(const MfpWindows *windows, int64_t series, double time);

/// Returns the window whose targets are the future rows of a series.
MfpWindow MfpWindowGetAtEnd(const MfpDataset *data, int64_t series, int context);

/// Collective. Logs the window count of each split, and the series that are too short for any window. If
/// `training`, fails when there is no training window.
PetscErrorCode MfpWindowsDescribe(MPI_Comm comm, const MfpDataset *data, int context, int min_history,
                                  bool training);

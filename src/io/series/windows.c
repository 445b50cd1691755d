#include "io/series/windows.h"

#include "base/log.h"
#include "io/text/names.h"

#define TIME_TOLERANCE 1e-6 // steps; keeps rounding from moving a row across the edge of a window

// Returns the first row in [low, high) whose time exceeds `time`, or high.
static int64_t FindFirstRowAfter(const MfpDataset *data, int64_t low, int64_t high, double time)
{
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (data->time[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

static int64_t GetSplitEnd(const MfpSeries *series, MfpSplit split)
{
  return split == MFP_SPLIT_ALL ? series->end : series->cut[split + 1];
}

// Returns the range of origins of a series' windows in a split. `lead` steps must end before the first row
// after the split or, if there is none, no later than the last row of the series.
static MfpRange GetOriginRange(const MfpDataset *data, const MfpSeries *series, MfpSplit split,
                               int min_history, int lead)
{
  const int64_t low = split == MFP_SPLIT_ALL ? series->first : series->cut[split];
  const int64_t high = GetSplitEnd(series, split);
  const double earliest = data->time[series->first] + min_history - 1 - TIME_TOLERANCE;
  const double latest =
      (high < series->end ? data->time[high] - TIME_TOLERANCE : data->time[high - 1] + TIME_TOLERANCE) - lead;
  const int64_t first = PetscMax(low, FindFirstRowAfter(data, series->first, high, earliest) + 1);
  return (MfpRange){
      first, PetscMax(0, PetscMin(high, FindFirstRowAfter(data, series->first, high, latest) + 1) - first)};
}

PetscErrorCode MfpWindowsCreate(MfpPool pool, const MfpDataset *data, MfpSplit split, int context,
                                int min_history, int min_lead, MfpWindows *windows)
{
  PetscFunctionBegin;
  *windows = (MfpWindows){.data = data, .split = split, .context = context};
  PetscCall(MfpAllocate(pool, data->series_count, &windows->first_origin));
  PetscCall(MfpAllocate(pool, data->series_count + 1, &windows->offsets));
  for (int64_t s = 0; s < data->series_count; s++) {
    const MfpRange origins = GetOriginRange(data, &data->series[s], split, min_history, min_lead);
    windows->first_origin[s] = origins.first;
    windows->offsets[s + 1] = windows->count += origins.count;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int64_t GetHistoryStart(const MfpDataset *data, int64_t series, int64_t origin, int context)
{
  const int64_t first = data->series[series].first;
  if (data->is_regular) return PetscMax(first, origin - PetscMax(context, 1));
  return FindFirstRowAfter(data, first, origin - 1, data->time[origin - 1] - context + TIME_TOLERANCE);
}

MfpWindow MfpWindowsGet(const MfpWindows *windows, int64_t index)
{
  const MfpDataset *data = windows->data;
  int64_t series = 0;
  for (int64_t high = data->series_count; series + 1 < high;) {
    const int64_t middle = (series + high) / 2;
    *(windows->offsets[middle] <= index ? &series : &high) = middle;
  }
  const int64_t origin = windows->first_origin[series] + index - windows->offsets[series];
  const double time = data->time[origin - 1];
  const int64_t end = data->is_regular ? origin + data->horizon
                                       : FindFirstRowAfter(data, origin, data->series[series].end,
                                                           time + data->horizon + TIME_TOLERANCE);
  return (MfpWindow){series, GetHistoryStart(data, series, origin, windows->context), origin,
                     PetscMin(end, GetSplitEnd(&data->series[series], windows->split)), time};
}

int64_t MfpWindowsFind(const MfpWindows *windows, int64_t series, double time)
{
  const int64_t first = windows->first_origin[series] - 1;
  const int64_t end = first + windows->offsets[series + 1] - windows->offsets[series];
  const int64_t row = FindFirstRowAfter(windows->data, first, end, time - TIME_TOLERANCE);
  return row < end && windows->data->time[row] < time + TIME_TOLERANCE
             ? windows->offsets[series] + row - first
             : -1;
}

MfpWindow MfpWindowGetAtEnd(const MfpDataset *data, int64_t series, int context)
{
  const int64_t origin = data->series[series].end;
  return (MfpWindow){series, GetHistoryStart(data, series, origin, context), origin,
                     data->series[series].future_end, data->time[origin - 1]};
}

static PetscErrorCode LogShortSeries(MPI_Comm comm, const MfpDataset *data, int min_history, int64_t count)
{
  MfpText names = {0};

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(nullptr, &names.pool));
  for (int64_t s = 0, listed_count = 0; s < data->series_count; s++)
    if (!GetOriginRange(data, &data->series[s], MFP_SPLIT_ALL, min_history, data->horizon).count)
      PetscCall(MfpTextAppendItem(&names, listed_count++, count, MfpDatasetGetSeriesName(data, s)));
  MfpLog(comm, "  too short   for a window, but still forecast: %s", names.text);
  PetscCall(MfpPoolDestroy(&names.pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpWindowsDescribe(MPI_Comm comm, const MfpDataset *data, int context, int min_history,
                                  bool training)
{
  int64_t counts[3] = {0}, short_series_count = 0;
  double max_training_length = 0;

  PetscFunctionBegin;
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++) {
    for (int k = 0; k < 3; k++)
      counts[k] += GetOriginRange(data, series, (MfpSplit)k, min_history, data->horizon).count;
    short_series_count += !GetOriginRange(data, series, MFP_SPLIT_ALL, min_history, data->horizon).count;
    if (series->cut[1] > series->first)
      max_training_length =
          fmax(max_training_length, data->time[series->cut[1] - 1] - data->time[series->first] + 1);
  }
  MfpLog(comm,
         "  windows     %" PRId64 " training, %" PRId64 " validation, %" PRId64
         " test, of context %d and horizon %d",
         counts[0], counts[1], counts[2], context, data->horizon);
  if (short_series_count) PetscCall(LogShortSeries(comm, data, min_history, short_series_count));
  MfpCheck(counts[0] || !training, comm,
           "there is no training window: one needs %d step%s of history and the horizon of %d, and the "
           "longest series has %.0f "
           "for training; shorten data.horizon%s, or give training more in data.split",
           min_history, min_history == 1 ? "" : "s", data->horizon, floor(max_training_length),
           data->context ? " or data.context" : "");
  PetscFunctionReturn(PETSC_SUCCESS);
}

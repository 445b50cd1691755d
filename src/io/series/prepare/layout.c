// Copies the raw series into the dataset's arrays, each followed by its times to forecast.
#include "io/series/prepare/stages.h"

#include "io/pages.h"

#include <malloc.h>
#include <string.h>

enum { BLOCK_ROWS = 256, VALUES_PER_CHUNK = 1 << 18 };

typedef struct {
  double steps, instant; // steps after the series' end; position on the time axis
} ForecastTime;

static int CompareByLead(const void *a, const void *b)
{
  return (((const ForecastTime *)a)->steps > ((const ForecastTime *)b)->steps) -
         (((const ForecastTime *)a)->steps < ((const ForecastTime *)b)->steps);
}

static PetscErrorCode ReadForecastTime(const MfpDatasetBuilder *builder, const MfpRawSeries *series,
                                       const char *text, ForecastTime *future)
{
  const MfpCalendar *calendar = &builder->data.calendar;
  const MfpSeriesEnd end = MfpGetSeriesEnd(series, series->recorded_count - 1, calendar);
  const char *key = "data.forecast_times";

  PetscFunctionBegin;
  if (*text == '+') {
    PetscCall(MfpCalendarParseLength(calendar, key, text + 1, &future->steps));
    future->instant = MfpCalendarAdvance(calendar, end, future->steps);
  } else {
    PetscCall(MfpTimeAxisParse(&calendar->axis, key, text, builder->data.date_orders, end.utc_offset,
                               &future->instant));
  }
  future->steps = MfpCalendarGetStepIndex(calendar, future->instant, end.utc_offset) -
                  MfpCalendarGetStepIndex(calendar, end.instant, end.utc_offset);
  if (fabs(remainder(future->steps, 1)) < 1e-4) future->steps = round(future->steps);
  MfpCheck(MfpCalendarIsOpen(calendar, future->instant, end.utc_offset), PETSC_COMM_SELF,
           "%s: the data has no times like %s; its steps are %s", key, text,
           MfpCalendarDescribe(calendar).text);
  MfpCheck(
      future->steps > 0 && future->steps <= builder->data.horizon, PETSC_COMM_SELF,
      "%s: %s is not within the horizon of series %s, which runs from after %s to %s", key, text,
      series->name, MfpCalendarFormat(calendar, end.instant, end.utc_offset).text,
      MfpCalendarFormat(calendar, MfpCalendarAdvance(calendar, end, builder->data.horizon), end.utc_offset)
          .text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Selects the times to forecast for one series, sorted and without duplicates.
static PetscErrorCode SelectForecastTimes(const MfpDatasetBuilder *builder, const MfpRawSeries *series,
                                          ForecastTime *future, int *count)
{
  const MfpList times = builder->raw.settings->forecast_times;
  const MfpSeriesEnd end = MfpGetSeriesEnd(series, series->recorded_count - 1, &builder->data.calendar);

  PetscFunctionBegin;
  for (*count = 0; !times.count && *count < builder->lead_count; ++*count)
    future[*count] = (ForecastTime){*count + 1, MfpCalendarAdvance(&builder->data.calendar, end, *count + 1)};
  for (int k = 0; k < times.count; k++)
    PetscCall(ReadForecastTime(builder, series, times.items[k], &future[k]));
  qsort(future, (size_t)times.count, sizeof *future, CompareByLead);
  for (int k = 0; k < times.count; k++)
    if (k == 0 || future[k].steps > future[*count - 1].steps) future[(*count)++] = future[k];
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns the row at `steps` after the end of the series, or -1. The search resumes from *row.
static int64_t FindFutureRow(const MfpRawSeries *series, const MfpCalendar *calendar, double steps,
                             int64_t *row)
{
  const double target_steps = MfpRawSeriesGetStepIndex(series, series->recorded_count - 1, calendar) + steps;
  while (*row < series->row_count &&
         MfpRawSeriesGetStepIndex(series, *row, calendar) < target_steps - MFP_STEP_TOLERANCE)
    ++*row;
  return *row < series->row_count &&
                 MfpRawSeriesGetStepIndex(series, *row, calendar) <= target_steps + MFP_STEP_TOLERANCE
             ? *row
             : -1;
}

// Returns whether `row`, which may be -1, has every numeric known channel. A categorical one may be missing,
// since a category that the model has not seen is.
static bool HasKnownValues(const MfpDatasetBuilder *builder, const MfpRawSeries *series, int64_t row)
{
  const MfpDataset *data = &builder->data;
  for (int k = data->channel_count - data->known_count; k < data->channel_count && row >= 0; k++)
    if (!data->category_counts[k] && isnan(MfpRawSeriesGetValue(series, row, builder->slots[k])))
      return false;
  return row >= 0;
}

static double GetLastValue(const MfpRawSeries *series, int slot, double default_value)
{
  for (int64_t row = series->recorded_count - 1; row >= 0; row--)
    if (!isnan(MfpRawSeriesGetValue(series, row, slot))) return MfpRawSeriesGetValue(series, row, slot);
  return default_value;
}

// Concatenates the null-terminated channel names and series names.
static PetscErrorCode GatherNames(MfpDatasetBuilder *builder, MfpSeries *series)
{
  MfpText text = {builder->raw.pool};

  PetscFunctionBegin;
  for (int k = 0; k < MfpDatasetGetNameCount(&builder->data); k++)
    PetscCall(MfpTextAppend(&text, "%s%c", builder->data.channel_names[k], 0));
  for (int64_t s = 0; s < builder->raw.series_count; s++) {
    series[s].name_offset = text.length;
    PetscCall(MfpTextAppend(&text, "%s%c", builder->raw.series[s].name, 0));
  }
  builder->data.text = text.text;
  builder->text_bytes = text.length;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDatasetBuilderComputeLayout(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  MfpDataset *data = &builder->data;
  const int max_time_count =
      raw->settings->forecast_times.count ? raw->settings->forecast_times.count : builder->lead_count;
  MfpSeries *layout;
  ForecastTime *future;
  double *instants, *constants;
  int64_t future_count = 0;
  int count;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(raw->pool, raw->series_count, &layout));
  PetscCall(MfpAllocate(raw->pool, max_time_count, &future));
  PetscCall(MfpAllocate(raw->pool, raw->series_count * max_time_count, &instants));
  PetscCall(MfpAllocate(raw->pool, raw->series_count * max_time_count, &builder->future_steps));
  PetscCall(MfpAllocate(raw->pool, raw->series_count * data->constant_count, &constants));
  for (int64_t s = 0; s < raw->series_count; s++) {
    const MfpRawSeries *series = &raw->series[s];
    PetscCall(SelectForecastTimes(builder, series, future, &count));
    layout[s] =
        (MfpSeries){.first = data->row_count,
                    .end = data->row_count + series->recorded_count,
                    .first_future_index = future_count,
                    .utc_offset = MfpRawSeriesGetTimestamp(series, series->recorded_count - 1).utc_offset};
    for (int k = 0; k < 4; k++) layout[s].cut[k] = data->row_count + series->cut[k];
    data->row_count = layout[s].future_end = layout[s].end + count;
    int64_t row = series->recorded_count;
    for (int k = 0; k < count; k++, future_count++) {
      instants[future_count] = future[k].instant, builder->future_steps[future_count] = future[k].steps;
      if (!data->known_count ||
          HasKnownValues(builder, series, FindFutureRow(series, &data->calendar, future[k].steps, &row)))
        continue;
      if (data->missing_known_count++ == 0) data->missing_known_series = s;
    }
    for (int k = 0; k < data->constant_count; k++)
      constants[s * data->constant_count + k] =
          GetLastValue(series, builder->slots[data->channel_count + k], data->mean[data->channel_count + k]);
  }
  data->series_count = raw->series_count;
  data->series = layout, data->future_instants = instants, data->constant_values = constants;
  PetscCall(GatherNames(builder, layout));
  if (data->missing_known_count)
    PetscCall(MfpRawDataAddNote(raw,
                                "%" PRId64 " of the %" PRId64
                                " times to forecast have no values for data.known; give them "
                                "in further rows, with the other channels empty",
                                data->missing_known_count, future_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Writes values [rows.count][channels]. Channels before `first` are missing, and all are if rows.first is -1.
static void CopyRows(const MfpDatasetBuilder *builder, const MfpRawSeries *series, MfpRange rows, int first,
                     double *values)
{
  const int64_t channel_count = builder->data.channel_count, slot_count = series->slot_count;
  bool is_identity = rows.first >= 0 && first == 0 && slot_count == channel_count;
  for (int k = 0; k < channel_count && is_identity; k++) is_identity = builder->slots[k] == k;
  if (is_identity)
    memcpy(values, series->values + rows.first * slot_count,
           (size_t)(rows.count * slot_count) * sizeof *values);
  for (int k = 0; k < channel_count && !is_identity; k++) {
    const int slot = builder->slots[k];
    const bool is_missing = rows.first < 0 || k < first || slot < 0 || slot >= slot_count;
    for (int64_t row = 0; row < rows.count; row++)
      values[row * channel_count + k] =
          is_missing ? NAN : series->values[(rows.first + row) * slot_count + slot];
  }
}

// Memory is acquired and released a chunk at a time, so that the raw series and the dataset are never both
// resident in full.
PetscErrorCode MfpDatasetBuilderFillArrays(MfpDatasetBuilder *builder, bool is_shared, double *raw_values,
                                           double *time)
{
  void (*const populate)(void *, void *) = is_shared ? MfpPopulateSharedPages : MfpPopulatePages;
  const MfpDataset *data = &builder->data;
  const int64_t stride = data->channel_count, chunk_row_count = VALUES_PER_CHUNK / stride + 1;
  int64_t resident_row_count = 0;

  PetscFunctionBegin;
  for (int64_t s = 0; s < data->series_count; s++) {
    MfpRawSeries *series = &builder->raw.series[s];
    const MfpSeries *layout = &data->series[s];
    const double start = floor(MfpRawSeriesGetStepIndex(series, 0, &data->calendar) + MFP_STEP_TOLERANCE);
    for (int64_t first = 0, discarded_count = 0; first < series->recorded_count; first += BLOCK_ROWS) {
      const MfpRange rows = {first, PetscMin(BLOCK_ROWS, series->recorded_count - first)};
      const int64_t destination = layout->first + first;
      if (destination >= resident_row_count) {
        PetscCall(MfpRawDataUpdateProgress(&builder->raw, "stored row", destination));
        MfpDiscardPages(series->values + discarded_count * series->slot_count,
                        series->values + first * series->slot_count);
        MfpDiscardPages(series->instants + discarded_count, series->instants + first);
        discarded_count = first;
        if (destination > 0 && first < chunk_row_count)
          malloc_trim(0); // free() alone keeps the pages of earlier series
        resident_row_count = PetscMin(destination + chunk_row_count, data->row_count);
        populate(raw_values + destination * stride, raw_values + resident_row_count * stride);
        populate(time + destination, time + resident_row_count);
      }
      for (int64_t row = first; row < first + rows.count; row++)
        time[layout->first + row] =
            data->is_regular ? start + (double)row : MfpRawSeriesGetStepIndex(series, row, &data->calendar);
      CopyRows(builder, series, rows, 0, raw_values + destination * stride);
    }
    for (int64_t row = layout->end, search_row = series->recorded_count; row < layout->future_end; row++) {
      const double steps = builder->future_steps[layout->first_future_index + row - layout->end];
      time[row] = time[layout->end - 1] + steps;
      CopyRows(builder, series, (MfpRange){FindFutureRow(series, &data->calendar, steps, &search_row), 1},
               data->channel_count - data->known_count, raw_values + row * stride);
    }
    PetscCall(MfpPoolDestroy(&series->pool));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "io/series/forecast_file.h"

#include "io/text/csv_writer.h"
#include "io/text/number.h"
#include "io/time/parser.h"

#include <string.h>

typedef struct {
  const MfpDataset *data;
  const MfpForecastTable *table;
  MfpPool pool;
} ForecastWriter;

/// The latest time at one lead, and its index in MfpForecastLabels.times plus one.
typedef struct {
  MfpTimestamp timestamp;
  int32_t time_number;
} CachedTime;

int64_t MfpDatasetGetFutureRowCount(const MfpDataset *data)
{
  const MfpSeries *last = &data->series[data->series_count - 1];
  return last->first_future_index + last->future_end - last->end;
}

static MfpForecastTime ConvertTime(const MfpCalendar *calendar, double instant, int utc_offset)
{
  const MfpTimeAxis *axis = &calendar->axis;
  const MfpTimeText text = MfpCalendarFormat(calendar, instant, utc_offset);
  MfpForecastTime time = {.utc_offset = utc_offset};

  static_assert(sizeof time.text == sizeof text.text);
  strcpy(time.text, text.text);
  if (!MfpNumberParse(time.text, &time.number)) time.number = NAN;
  if (axis->kind == MFP_AXIS_NUMBER) return time;
  // Rounding to the precision of the data's times removes the error of the arithmetic on doubles.
  const int decimal_count = axis->unit > 0 ? 9 : axis->format.decimal_count;
  const long double ticks = mfp_powers_of_ten[decimal_count],
                    seconds = (long double)axis->origin + instant + 0.5L / ticks;
  time.seconds = (int64_t)floorl(seconds);
  time.nanoseconds =
      (int32_t)(floorl((seconds - time.seconds) * ticks) * mfp_powers_of_ten[9 - decimal_count]);
  return time;
}

PetscErrorCode MfpForecastLabelsCreate(MfpPool pool, const MfpDataset *data, MfpForecastLabels *labels)
{
  const int output_count = data->target_count + data->constant_count;
  const int64_t capacity = MfpDatasetGetFutureRowCount(data) * output_count;
  CachedTime *cache; // by lead, since the series of a panel usually share their future times
  int64_t max_lead_count = 0;

  PetscFunctionBegin;
  *labels = (MfpForecastLabels){};
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++)
    max_lead_count = PetscMax(max_lead_count, series->future_end - series->end);
  PetscCall(MfpAllocate(pool, max_lead_count, &cache));
  PetscCall(MfpAllocate(pool, capacity, &labels->rows));
  PetscCall(MfpAllocate(pool, capacity, &labels->value_indices));
  for (int32_t s = 0; s < data->series_count; s++)
    for (int64_t lead = 0; lead < data->series[s].future_end - data->series[s].end; lead++) {
      const int64_t row = data->series[s].first_future_index + lead;
      const MfpTimestamp timestamp = {data->future_instants[row], data->series[s].utc_offset};
      CachedTime *cached = &cache[lead];
      if (!cached->time_number || cached->timestamp.instant != timestamp.instant ||
          cached->timestamp.utc_offset != timestamp.utc_offset) {
        *cached = (CachedTime){.timestamp = timestamp, .time_number = ++labels->time_count};
        PetscCall(MfpGrowArray(pool, labels->time_count, &labels->times));
        labels->times[labels->time_count - 1] =
            ConvertTime(&data->calendar, timestamp.instant, timestamp.utc_offset);
      }
      for (int k = 0; k < output_count; k++) {
        if (!data->has_target[(int64_t)s * output_count + k]) continue;
        labels->rows[labels->row_count] =
            (MfpForecastRow){.series = s, .time = cached->time_number - 1, .channel = k};
        labels->value_indices[labels->row_count++] =
            k < data->target_count ? row * data->target_count + k
                                   : (int64_t)s * data->constant_count + k - data->target_count;
      }
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastLabelsGetValues(const MfpForecastLabels *labels, const MfpDataset *data,
                                          int64_t row, int value_count, const double *values,
                                          double *row_values)
{
  const MfpForecastRow label = labels->rows[row];
  const int64_t index = labels->value_indices[row];

  PetscFunctionBegin;
  for (int k = 0; k < value_count; k++) {
    row_values[k] =
        label.channel < data->target_count ? values[index * value_count + k] : data->constant_values[index];
    MfpCheck(isfinite(row_values[k]), PETSC_COMM_SELF, "the forecast of %s at %s in series %s is not finite",
             data->channel_names[MfpDatasetGetOutputChannel(data, label.channel)],
             labels->times[label.time].text, MfpDatasetGetSeriesName(data, label.series));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns the number of significant digits that resolves the differences between `values` to single
// precision, however far they lie from zero.
static int CountDigits(const double *values, int count)
{
  double min_value = values[0], max_value = values[0];
  for (int k = 1; k < count; k++)
    min_value = PetscMin(min_value, values[k]), max_value = PetscMax(max_value, values[k]);
  if (min_value == max_value) return 15;
  int digit_count = 8;
  for (double range = 3 * (max_value - min_value); range < fabs(max_value) && digit_count < 17; range *= 10)
    digit_count++;
  return digit_count;
}

static PetscErrorCode WriteTable(FILE *file, void *context)
{
  const ForecastWriter *writer = context;
  const MfpDataset *data = writer->data;
  const MfpForecastTable *table = writer->table;
  const int value_count = table->sample_count ? table->sample_count : table->column_count;
  MfpForecastLabels labels;
  double *values;

  PetscFunctionBegin;
  PetscCall(MfpForecastLabelsCreate(writer->pool, data, &labels));
  PetscCall(MfpAllocate(writer->pool, value_count, &values));
  fprintf(file, "series,time,channel,%s\n", table->header);
  for (int64_t row = 0; row < labels.row_count; row++) {
    const MfpForecastRow label = labels.rows[row];
    const char *cells[] = {MfpDatasetGetSeriesName(data, label.series), labels.times[label.time].text,
                           data->channel_names[MfpDatasetGetOutputChannel(data, label.channel)]};
    PetscCall(MfpForecastLabelsGetValues(&labels, data, row, value_count, table->values, values));
    const int digit_count = CountDigits(values, value_count);
    for (int k = 0; k < value_count; k++) {
      for (int cell = 0; cell < 3 && (k == 0 || table->sample_count); cell++)
        MfpCsvWriteText(file, cells[cell], ',');
      if (table->sample_count) MfpCsvWriteReal(file, k, 10, ',');
      MfpCsvWriteReal(file, values[k], digit_count, table->sample_count || k == value_count - 1 ? '\n' : ',');
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastTableWrite(MfpRun run, const MfpDataset *data, const MfpForecastTable *table)
{
  return MfpRunWriteText(run, table->name, WriteTable, &(ForecastWriter){data, table, run->pool});
}

double MfpDatasetGetInstant(const MfpDataset *data, int64_t series, double time)
{
  const MfpSeries *extent = &data->series[series];
  const MfpCalendar *calendar = &data->calendar;
  double seconds;
  if (extent->future_end == extent->end) return NAN;
  MfpSeriesEnd next = {data->future_instants[extent->first_future_index], extent->utc_offset};
  if (calendar->kind == MFP_STEP_MONTHS)
    next.day =
        MfpDateFromDays(MfpTimeAxisGetLocalDay(&calendar->axis, next.instant, next.utc_offset, &seconds)).day;
  return MfpCalendarAdvance(calendar, next, time - data->time[extent->end]);
}

MfpTimeText MfpDatasetFormatRowTime(const MfpDataset *data, int64_t series, int64_t row)
{
  const double instant = MfpDatasetGetInstant(data, series, data->time[row]);
  if (isnan(instant)) return (MfpTimeText){""};
  return MfpCalendarFormat(&data->calendar, instant, data->series[series].utc_offset);
}

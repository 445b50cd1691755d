// Reads in-memory series for a loaded model. Each series is named by its index, which preserves their order.
#include "io/series/formats/readers.h"

#include "io/series/formats/columns.h"
#include "mfp/forecast.h"

static PetscErrorCode ReadSeries(MfpRawData *raw, const MfpCalendar *calendar, int64_t series_index,
                                 const int *columns)
{
  const MfpSeriesArrays *input_series = &raw->arrays->series[series_index];
  const bool has_dates = calendar->axis.kind == MFP_AXIS_DATE;
  const int column_count = raw->arrays->columns;
  int64_t observed_count = 0;
  char name[24];

  PetscFunctionBegin;
  snprintf(name, sizeof name, "%" PRId64, series_index);
  MfpCheck(input_series->rows > 0 && input_series->values, PETSC_COMM_SELF, "series %s has no rows", name);
  MfpCheck(input_series->times || !has_dates, PETSC_COMM_SELF,
           "series %s needs times, in seconds from 1970, since the model was trained on dates", name);
  MfpCheck(input_series->utc_offset > -MFP_DAY && input_series->utc_offset < MFP_DAY, PETSC_COMM_SELF,
           "the UTC offset of series %s is over a day", name);
  PetscCall(MfpRawDataAddSeries(raw, name, false));
  MfpRawSeries *series = &raw->series[raw->series_count - 1];
  raw->read_value_count += input_series->rows * column_count;
  PetscCall(MfpRawSeriesAppendRows(raw, series, input_series->rows,
                                   (MfpTimestamp){0, has_dates ? input_series->utc_offset : 0}));
  for (int64_t row = 0; row < input_series->rows; row++) {
    const double time = input_series->times ? input_series->times[row] : (double)row * calendar->step;
    MfpCheck(MfpTimestampParserIsInRange(&raw->time_parser, time), PETSC_COMM_SELF,
             "row %" PRId64 " of series %s has the time %.6g, which is out of range", row, name, time);
    series->instants[row] = MfpTimestampParserConvertNumber(&raw->time_parser, time).instant;
    for (int k = 0; k < column_count; k++) {
      const double value = input_series->values[row * column_count + k];
      MfpColumn *column = &raw->columns[columns[k]];
      if (column->slot < 0 || isnan(value)) continue;
      MfpCheck(isfinite(value), PETSC_COMM_SELF, "%s is infinite in row %" PRId64 " of series %s",
               column->name, row, name);
      series->values[row * series->slot_count + column->slot] = value;
      column->number_count++, observed_count++;
    }
  }
  MfpCheck(observed_count, PETSC_COMM_SELF, "series %s has only missing values", name);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadArrays(MfpRawData *raw, const MfpCalendar *calendar)
{
  const MfpForecastInput *input = raw->arrays;
  const char *const *names = input->names ? input->names : raw->saved_names.items;
  int *columns;

  PetscFunctionBegin;
  MfpCheck(input->count > 0 && input->series, PETSC_COMM_SELF, "the input has no series");
  MfpCheck(input->names ? input->columns > 0 : input->columns == raw->saved_channel_count, PETSC_COMM_SELF,
           "the input has %d columns, and the model reads %d; name the columns", input->columns,
           raw->saved_channel_count);
  PetscCall(MfpRawDataBeginFile(raw, "the input"));
  raw->time_parser.axis = (MfpTimeAxis){.kind = calendar->axis.kind, .unit = 1};
  PetscCall(MfpAllocate(raw->pool, input->columns, &columns));
  for (int k = 0; k < input->columns; k++) PetscCall(MfpColumnsFindOrAdd(raw, names[k], true, &columns[k]));
  for (int64_t series_index = 0; series_index < input->count; series_index++)
    PetscCall(ReadSeries(raw, calendar, series_index, columns));
  PetscFunctionReturn(PETSC_SUCCESS);
}

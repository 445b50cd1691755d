// The description of a dataset, for --check and the log.
#include "io/series/prepare/stages.h"

#include "io/series/formats/columns.h"

static PetscErrorCode DescribeSeries(const MfpDatasetBuilder *builder, MfpText *text)
{
  const MfpRawData *raw = &builder->raw;
  int64_t min_row_count = INT64_MAX, max_row_count = 0;

  PetscFunctionBegin;
  PetscCall(MfpTextAppend(text, "data: %s", MfpNamesGet(&raw->files, 0)));
  if (raw->files.count > 1)
    PetscCall(
        MfpTextAppend(text, " and %d more file%s", raw->files.count - 1, raw->files.count == 2 ? "" : "s"));
  if (raw->is_simulated)
    PetscCall(MfpTextAppend(text, " (simulated worm-like recordings, not measurements)"));
  for (int64_t s = 0; s < raw->series_count; s++)
    min_row_count = PetscMin(min_row_count, raw->series[s].recorded_count),
    max_row_count = PetscMax(max_row_count, raw->series[s].recorded_count);
  PetscCall(MfpTextAppend(text, "\n  series      %" PRId64 " of %" PRId64, raw->series_count, min_row_count));
  if (max_row_count > min_row_count) PetscCall(MfpTextAppend(text, " to %" PRId64, max_row_count));
  PetscCall(MfpTextAppend(text, " row%s: ", max_row_count == 1 ? "" : "s"));
  for (int64_t s = 0; s < raw->series_count; s++)
    PetscCall(MfpTextAppendItem(text, s, raw->series_count, raw->series[s].name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DescribeChannels(const MfpDatasetBuilder *builder, MfpText *text)
{
  static const char *const titles[] = {"channels", "covariates", "known", "constant", "static"};
  const MfpDataset *data = &builder->data;
  const int counts[] = {data->target_count, data->covariate_count, data->known_count, data->constant_count,
                        data->static_count};
  const char **name = data->channel_names, *excluded_columns;

  PetscFunctionBegin;
  for (int role = 0; role < MFP_ROLE_NONE; role++) {
    if (counts[role]) PetscCall(MfpTextAppend(text, "\n  %-11s %d: ", titles[role], counts[role]));
    for (int k = 0; k < counts[role]; k++) PetscCall(MfpTextAppendItem(text, k, counts[role], *name++));
    if (role == MFP_ROLE_CONSTANT && counts[role])
      PetscCall(MfpTextAppend(text, " (in the training rows; forecast as their last value, and not scored)"));
  }
  for (int k = 0; k < MfpDatasetGetNameCount(data); k++) {
    const int count = data->category_counts[k];
    if (count) PetscCall(MfpTextAppend(text, "\n  categories  %d of %s: ", count, data->channel_names[k]));
    for (int c = 0; c < count; c++) PetscCall(MfpTextAppendItem(text, c, count, data->category_names[k][c]));
  }
  if (data->scale[0] == 0)
    PetscCall(MfpTextAppend(text, "\n  constant    %s, like every channel, never varies in the training rows",
                            data->channel_names[0]));
  PetscCall(MfpColumnsListExcluded(&builder->raw, &excluded_columns));
  if (excluded_columns) PetscCall(MfpTextAppend(text, "\n  left out    %s", excluded_columns));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DescribeTime(const MfpDatasetBuilder *builder, MfpText *text)
{
  const MfpCalendar *calendar = &builder->data.calendar;
  MfpTimestamp first = {INFINITY}, last = {-INFINITY};

  PetscFunctionBegin;
  for (const MfpRawSeries *series = builder->raw.series;
       series < builder->raw.series + builder->raw.series_count; series++) {
    if (series->instants[0] < first.instant) first = MfpRawSeriesGetTimestamp(series, 0);
    if (series->instants[series->recorded_count - 1] > last.instant)
      last = MfpRawSeriesGetTimestamp(series, series->recorded_count - 1);
  }
  PetscCall(MfpTextAppend(text, "\n  time        %s to %s",
                          MfpCalendarFormat(calendar, first.instant, first.utc_offset).text,
                          MfpCalendarFormat(calendar, last.instant, last.utc_offset).text));
  if (calendar->axis.kind == MFP_AXIS_DATE &&
      (calendar->axis.unit > 0 || builder->data.date_orders != MFP_ANY_ORDER)) {
    const MfpCalendar iso = {{MFP_AXIS_DATE, calendar->axis.origin, {"%Y-%m-%d"}}};
    PetscCall(MfpTextAppend(text, ", that is %s to %s",
                            MfpCalendarFormat(&iso, first.instant, first.utc_offset).text,
                            MfpCalendarFormat(&iso, last.instant, last.utc_offset).text));
  }
  PetscCall(MfpTextAppend(
      text, "\n  spacing     %s, steps of %s%s", builder->data.is_regular ? "regular" : "irregular",
      MfpCalendarDescribe(calendar).text, builder->raw.settings->resample ? " (bin means)" : ""));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDatasetBuilderDescribe(MfpDatasetBuilder *builder)
{
  const MfpRawData *raw = &builder->raw;
  MfpText text = {raw->pool};
  int64_t row_count = 0, split_row_counts[3] = {0};

  PetscFunctionBegin;
  PetscCall(DescribeSeries(builder, &text));
  PetscCall(DescribeChannels(builder, &text));
  PetscCall(DescribeTime(builder, &text));
  for (const MfpRawSeries *series = raw->series; series < raw->series + raw->series_count; series++) {
    row_count += series->recorded_count;
    for (int k = 0; k < 3; k++) split_row_counts[k] += series->cut[k + 1] - series->cut[k];
  }
  const int64_t cell_count = row_count * builder->data.channel_count;
  PetscCall(MfpTextAppend(&text, "\n  missing     %.3g%% of %" PRId64 " values",
                          100.0 * (double)(cell_count - builder->observed_count) / (double)cell_count,
                          cell_count));
  PetscCall(MfpTextAppend(
      &text,
      "\n  split       %s\n  rows        %" PRId64 " training, %" PRId64 " validation, %" PRId64 " test",
      builder->split_description, split_row_counts[0], split_row_counts[1], split_row_counts[2]));
  if (row_count > split_row_counts[0] + split_row_counts[1] + split_row_counts[2])
    PetscCall(MfpTextAppend(&text, ", %" PRId64 " unused",
                            row_count - split_row_counts[0] - split_row_counts[1] - split_row_counts[2]));
  for (int k = 0; k < raw->notes.count; k++)
    PetscCall(MfpTextAppend(&text, "\n  note        %s", MfpNamesGet(&raw->notes, k)));
  builder->data.description = text.text;
  builder->description_bytes = text.length + 1;
  PetscFunctionReturn(PETSC_SUCCESS);
}

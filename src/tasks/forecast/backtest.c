#include "tasks/forecast/backtest.h"

#include "base/log.h"
#include "io/series/forecast_file.h"
#include "io/text/csv_writer.h"
#include "tasks/forecast/model/training.h"
#include "tasks/forecast/score/results.h"
#include "tasks/forecast/score/scores.h"

/// At each origin, this fraction of the earlier rows is the training split, and the rest is the validation
/// split.
constexpr double TRAINING_FRACTION = 0.75;

/// Sets `view` to the dataset without the last `horizon_count` horizons of each series. The first of them
/// becomes the future rows. A series with no earlier row has none.
static PetscErrorCode TruncateDataset(MfpPool pool, const MfpDataset *data, int64_t horizon_count,
                                      MfpDataset *view)
{
  int64_t future_count = 0;
  MfpSeries *copies;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, data->series_count, &copies));
  for (int64_t s = 0; s < data->series_count; s++) {
    MfpSeries *series = &copies[s];
    *series = data->series[s];
    const int64_t end = series->end;
    const double last_time = data->time[end - 1] - (double)horizon_count * data->horizon + 1e-6;
    while (series->end > series->first + 1 && data->time[series->end - 1] > last_time) series->end--;
    const double origin_time = data->time[series->end - 1];
    series->future_end = series->end;
    while (origin_time <= last_time && series->future_end < end &&
           data->time[series->future_end] <= origin_time + data->horizon + 1e-6)
      series->future_end++;
    series->cut[1] = series->first + (int64_t)ceil(TRAINING_FRACTION * (double)(series->end - series->first));
    series->cut[2] = series->cut[3] = series->end;
    series->first_future_index = future_count;
    future_count += series->future_end - series->end;
  }
  *view = *data;
  view->series = copies;
  view->missing_known_count = 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateForecaster(MfpRun run, const MfpDataset *data,
                                       const MfpForecastSettings *settings, int64_t origin,
                                       uint64_t *checksum, MfpForecaster *forecaster)
{
  struct MfpForecaster_ base = {.pool = run->pool, .comm = run->comm, .settings = *settings};
  const char *stage;

  PetscFunctionBegin;
  PetscCall(TruncateDataset(run->pool, data, settings->origins - origin, &base.data));
  if (MfpDatasetGetFutureRowCount(&base.data) == 0)
    PetscCall(MfpDeckRaiseError(run->deck, "forecast.origins",
                                "%" PRId64 " origins need a series longer than %" PRId64
                                " steps, and there is none",
                                settings->origins, settings->origins * data->horizon));
  PetscCall(MfpFormatString(run->pool, &stage, "origin_%" PRId64 "/", origin + 1));
  PetscCall(MfpEnsembleCreateForTraining(run, &base, stage, checksum, forecaster));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Appends the forecasts of one origin. Called on rank 0.
static PetscErrorCode AppendRows(MfpPool pool, MfpForecaster forecaster, const MfpForecastOutputs *outputs,
                                 MfpBacktestTable *table)
{
  const MfpDataset *data = &forecaster->data;
  const int64_t row_count = table->row_count + MfpDatasetGetFutureRowCount(data);

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(pool, row_count, &table->rows));
  PetscCall(MfpGrowArray(pool, row_count * data->target_count * table->column_count, &table->values));
  double *values = table->values + table->row_count * data->target_count * table->column_count;
  for (int64_t s = 0, i = 0; s < data->series_count; s++) {
    const MfpWindow window = MfpWindowGetAtEnd(data, s, forecaster->context);
    for (int64_t row = window.origin; row < window.end; row++) {
      table->rows[table->row_count++] =
          (MfpBacktestRow){.series = s, .origin_row = window.origin - 1, .row = row};
      for (int c = 0; c < data->target_count; c++, i++) {
        for (int k = 0; k < outputs->column_count; k++)
          *values++ = outputs->values[i * outputs->column_count + k];
        *values++ = data->raw_values[row * data->channel_count + c];
        *values++ = outputs->last_values[i];
        *values++ = MfpGetSeasonalNaiveValue(forecaster, &window, row, c, outputs->last_values[i]);
        *values++ = outputs->linear_means[i];
      }
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ForecastOrigin(MfpRun run, MfpForecaster forecaster, MfpScores scores,
                                     MfpBacktestTable *table)
{
  const MfpWindowSample ends = MfpWindowSampleCreateAtEnd(&forecaster->data, forecaster->context);
  MfpForecastRequest request = MfpForecastSettingsGetRequest(&forecaster->settings, run->settings.seed);
  MfpForecastOutputs outputs;

  PetscFunctionBegin;
  request.sample_count = 0;
  PetscCall(MfpScoresAccumulate(scores, forecaster, &ends));
  PetscCall(MfpForecasterPredictFuture(forecaster, run->pool, &request, &outputs));
  PetscCall(MfpFormatString(run->pool, &table->header, "%s,truth,last_value,seasonal_naive,linear",
                            outputs.header));
  table->column_count = outputs.column_count + MFP_BACKTEST_COLUMN_COUNT;
  PetscCall(MfpSynchronizeError(run->comm, outputs.values ? AppendRows(run->pool, forecaster, &outputs, table)
                                                          : PETSC_SUCCESS));
  PetscFunctionReturn(PETSC_SUCCESS);
}

typedef struct {
  const MfpDataset *data;
  const MfpBacktestTable *table;
} BacktestWriter;

static PetscErrorCode WriteTable(FILE *file, void *context)
{
  const MfpDataset *data = ((const BacktestWriter *)context)->data;
  const MfpBacktestTable *table = ((const BacktestWriter *)context)->table;
  fprintf(file, "series,origin,time,channel,%s\n", table->header);
  for (int64_t r = 0; r < table->row_count; r++) {
    const MfpBacktestRow *row = &table->rows[r];
    const MfpTimeText origin = MfpDatasetFormatRowTime(data, row->series, row->origin_row);
    const MfpTimeText time = MfpDatasetFormatRowTime(data, row->series, row->row);
    for (int c = 0; c < data->target_count; c++) {
      const double *values = table->values + (r * data->target_count + c) * table->column_count;
      const char *texts[] = {MfpDatasetGetSeriesName(data, row->series), origin.text, time.text,
                             data->channel_names[c]};
      if (!data->has_target[row->series * (data->target_count + data->constant_count) + c]) continue;
      for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(texts); k++) MfpCsvWriteText(file, texts[k], ',');
      for (int k = 0; k < table->column_count; k++)
        MfpCsvWriteReal(file, values[k], 15, k + 1 < table->column_count ? ',' : '\n');
    }
  }
  return PETSC_SUCCESS;
}

PetscErrorCode MfpForecastBacktest(MfpRun run, const MfpDataset *data, MfpBacktestTable *table)
{
  MfpForecastSettings settings;
  MfpForecaster forecaster;
  MfpScores scores;
  MfpFile results;
  uint64_t checksum = data->checksum;
  bool proceed;

  PetscFunctionBegin;
  *table = (MfpBacktestTable){};
  PetscCall(MfpForecastSettingsRead(run->pool, run->deck, data->horizon, &settings));
  if (settings.agent != MFP_AGENT_PARTICLES)
    PetscCall(MfpDeckRaiseError(
        run->deck, "run.mode",
        "a backtest needs forecast.agent = particles, which has none of the point forecaster's keys"));
  PetscCall(CreateForecaster(run, data, &settings, 0, &checksum, &forecaster));
  PetscCall(MfpScoresCreate(run->pool, data, &scores));
  PetscCall(MfpRunBegin(run, checksum, &proceed));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);

  for (int64_t origin = 0; origin < settings.origins; origin++) {
    MfpLog(run->comm, "origin %" PRId64 " of %" PRId64, origin + 1, settings.origins);
    if (origin > 0) PetscCall(CreateForecaster(run, data, &settings, origin, &checksum, &forecaster));
    PetscCall(forecaster->operations->train(forecaster));
    if (settings.refit && !run->stopped) PetscCall(forecaster->operations->refit(forecaster));
    if (run->stopped) {
      table->row_count = 0;
      PetscFunctionReturn(PETSC_SUCCESS);
    }
    PetscCall(ForecastOrigin(run, forecaster, scores, table));
  }
  PetscCall(MfpRunCreateFile(run, "results.h5", &results));
  PetscCall(MfpDatasetSave(data, results));
  PetscCall(MfpScoresReport(scores, run, results));
  PetscCall(MfpExamplesWrite(forecaster, data,
                             MfpWindowSampleCreateAtEnd(&forecaster->data, forecaster->context), results,
                             "examples"));
  PetscCall(MfpFileClose(&results));
  PetscCall(
      MfpRunWriteText(run, "backtest.csv", WriteTable, &(BacktestWriter){.data = data, .table = table}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

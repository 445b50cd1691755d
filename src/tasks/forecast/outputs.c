#include "tasks/forecast/outputs.h"

#include "base/progress.h"
#include "io/series/forecast_file.h"
#include "io/text/names.h"

/// The samples are held in memory on rank 0.
constexpr double MAX_SAMPLE_VALUE_COUNT = 2e9;

typedef struct {
  MfpPredictiveLaw law;
  double last_value, linear_mean;
} FutureRecord;

/// The records of this rank's series, from future row `first_row` on.
typedef struct {
  int64_t first_row;
  FutureRecord *records;
} FutureRecords;

MfpForecastRequest MfpForecastSettingsGetRequest(const MfpForecastSettings *settings, int64_t seed)
{
  return (MfpForecastRequest){.quantile_count = settings->quantiles.count,
                              .levels = settings->quantile_levels,
                              .sample_count = (int)settings->samples,
                              .seed = seed};
}

static void CopyRecords(MfpForecaster forecaster, int64_t first, void *context)
{
  const FutureRecords *future = context;
  const MfpPredictions *predictions = &forecaster->predictions;
  const int64_t target_count = forecaster->data.target_count;
  FutureRecord *records =
      future->records +
      (forecaster->data.series[first].first_future_index - future->first_row) * target_count;
  for (int w = 0; w < predictions->count; w++)
    for (int64_t i = predictions->first_rows[w] * target_count;
         i < predictions->first_rows[w + 1] * target_count; i++)
      records[i] = (FutureRecord){.law = predictions->laws[i],
                                  .last_value = predictions->last_values[w * target_count + i % target_count],
                                  .linear_mean = predictions->linear_means[i]};
}

static int64_t CountFutureRowsBefore(const MfpDataset *data, int64_t series)
{
  return series < data->series_count ? data->series[series].first_future_index
                                     : MfpDatasetGetFutureRowCount(data);
}

/// Collective. Sets records [future rows][targets] on rank 0.
static PetscErrorCode GatherRecords(MfpForecaster forecaster, MfpPool pool, FutureRecord **records)
{
  const MfpDataset *data = &forecaster->data;
  const MfpWindowSample ends = MfpWindowSampleCreateAtEnd(data, forecaster->context);
  int rank, rank_count, *counts, *offsets;
  MPI_Datatype row_type;

  PetscFunctionBegin;
  MfpCheck(MfpDatasetGetFutureRowCount(data) <= INT_MAX, forecaster->comm,
           "there are %" PRId64
           " times to forecast, and the limit is %d; forecast fewer series or times at once",
           MfpDatasetGetFutureRowCount(data), INT_MAX);
  PetscCallMPI(MPI_Comm_rank(forecaster->batch_comm, &rank));
  PetscCallMPI(MPI_Comm_size(forecaster->batch_comm, &rank_count));
  PetscCall(MfpAllocate(pool, rank_count, &counts));
  PetscCall(MfpAllocate(pool, rank_count, &offsets));
  for (int r = 0; r < rank_count; r++) {
    const MfpRange series = MfpPartitionRange(data->series_count, rank_count, r);
    offsets[r] = (int)CountFutureRowsBefore(data, series.first);
    counts[r] = (int)CountFutureRowsBefore(data, series.first + series.count) - offsets[r];
  }
  PetscCall(MfpAllocate(
      pool, (rank == 0 ? MfpDatasetGetFutureRowCount(data) : counts[rank]) * data->target_count, records));
  PetscCall(MfpForecasterForEachBatch(forecaster, &ends, CopyRecords,
                                      &(FutureRecords){.first_row = offsets[rank], .records = *records}));
  if (rank_count == 1 || !forecaster->is_writer) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCallMPI(MPI_Type_contiguous(data->target_count * (int)sizeof **records, MPI_BYTE, &row_type));
  PetscCallMPI(MPI_Type_commit(&row_type));
  PetscCallMPI(MPI_Gatherv(rank == 0 ? MPI_IN_PLACE : *records, counts[rank], row_type, *records, counts,
                           offsets, row_type, 0, forecaster->batch_comm));
  PetscCallMPI(MPI_Type_free(&row_type));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeColumns(MfpPool pool, const MfpForecastRequest *request, int64_t count,
                                     const FutureRecord *records, MfpForecastOutputs *outputs)
{
  const int64_t column_count = outputs->column_count;
  double *scores;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, column_count, &scores));
  scores[1] = MfpComputeNormalScore(0.05);
  scores[2] = MfpComputeNormalScore(0.95);
  for (int k = 0; k < request->quantile_count; k++)
    scores[MFP_SUMMARY_COLUMN_COUNT + k] = MfpComputeNormalScore(request->levels[k]);
  PetscCall(MfpAllocate(pool, count * column_count, &outputs->values));
  PetscCall(MfpAllocate(pool, count, &outputs->last_values));
  PetscCall(MfpAllocate(pool, count, &outputs->linear_means));
  for (int64_t i = 0; i < count; i++) {
    double *values = outputs->values + i * column_count;
    values[0] = MfpPredictiveLawGetMean(&records[i].law);
    for (int k = 1; k < column_count; k++) values[k] = MfpPredictiveLawGetValue(&records[i].law, scores[k]);
    outputs->last_values[i] = records[i].last_value;
    outputs->linear_means[i] = records[i].linear_mean;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeSamples(MfpForecaster forecaster, MfpPool pool,
                                     const MfpForecastRequest *request, const FutureRecord *records,
                                     MfpForecastOutputs *outputs)
{
  const MfpDataset *data = &forecaster->data;
  const int64_t target_count = data->target_count, sample_count = request->sample_count;
  MfpProgress progress = MfpProgressBegin(PETSC_COMM_SELF, "sampled series", 0, data->series_count);
  MfpPredictiveLaw *laws = nullptr;
  double *workspace, *path = nullptr;

  PetscFunctionBegin;
  PetscCall(
      MfpAllocate(pool, MfpDatasetGetFutureRowCount(data) * target_count * sample_count, &outputs->samples));
  PetscCall(MfpAllocate(pool, MfpForecasterGetPathWorkspaceLength(forecaster), &workspace));
  for (int64_t s = 0; s < data->series_count && sample_count; s++) {
    const MfpWindow window = MfpWindowGetAtEnd(data, s, forecaster->context);
    const int64_t first = data->series[s].first_future_index * target_count;
    const int64_t length = (window.end - window.origin) * target_count;
    PetscCall(MfpGrowArray(pool, length + 1, &laws));
    PetscCall(MfpGrowArray(pool, length + 1, &path));
    for (int64_t i = 0; i < length; i++) laws[i] = records[first + i].law;
    for (uint32_t p = 0; p < sample_count; p++) {
      MfpForecasterSamplePath(
          forecaster, &window, laws,
          (MfpRandomStream){.seed = request->seed, .iteration = MFP_SCORING_ITERATION, .sample = p},
          workspace, path);
      for (int64_t i = 0; i < length; i++) outputs->samples[(first + i) * sample_count + p] = path[i];
    }
    PetscCall(MfpProgressUpdate(&progress, s + 1));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ComputeOutputs(MfpForecaster forecaster, MfpPool pool,
                                     const MfpForecastRequest *request, const FutureRecord *records,
                                     MfpForecastOutputs *outputs)
{
  const MfpDataset *data = &forecaster->data;
  PetscFunctionBegin;
  PetscCall(ComputeColumns(pool, request, MfpDatasetGetFutureRowCount(data) * data->target_count, records,
                           outputs));
  PetscCall(ComputeSamples(forecaster, pool, request, records, outputs));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastRequestCheck(const MfpForecastRequest *request, MPI_Comm comm,
                                       const MfpDataset *data)
{
  const double value_count =
      (double)MfpDatasetGetFutureRowCount(data) * data->target_count * request->sample_count;

  PetscFunctionBegin;
  for (int k = 0; k < request->quantile_count; k++)
    MfpCheck(request->levels[k] > 0 && request->levels[k] < 1, comm,
             "forecast.quantiles: the level %g is not strictly between 0 and 1", request->levels[k]);
  MfpCheck(request->sample_count >= 0 && value_count <= MAX_SAMPLE_VALUE_COUNT, comm,
           "forecast.samples = %d gives %.3g values, expected 0 to %.3g", request->sample_count, value_count,
           MAX_SAMPLE_VALUE_COUNT);
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpForecastRequestEstimateBytes(const MfpForecastRequest *request, const MfpDataset *data)
{
  const double column_count =
      MFP_SUMMARY_COLUMN_COUNT + 2.0 + request->quantile_count + request->sample_count;
  return (double)MfpDatasetGetFutureRowCount(data) * data->target_count *
         (sizeof(FutureRecord) + column_count * sizeof(double));
}

bool MfpCanForecastFuture(const MfpForecastSettings *settings, const MfpDataset *data)
{
  return settings->agent != MFP_AGENT_PARTICLES || data->missing_known_count == 0;
}

PetscErrorCode MfpCheckKnownFuture(MPI_Comm comm, const MfpForecastSettings *settings, const MfpDataset *data)
{
  PetscFunctionBegin;
  MfpCheck(MfpCanForecastFuture(settings, data), comm,
           "%" PRId64 " of the %" PRId64
           " times to forecast have no values for data.known, first in the series '%s'; give "
           "them in further rows with the targets empty, or list the columns in data.covariates instead",
           data->missing_known_count, MfpDatasetGetFutureRowCount(data),
           MfpDatasetGetSeriesName(data, data->missing_known_series));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecasterPredictFuture(MfpForecaster forecaster, MfpPool pool,
                                          const MfpForecastRequest *request, MfpForecastOutputs *outputs)
{
  MfpText header = {.pool = pool};
  FutureRecord *records;
  MfpPool scratch;
  int rank;

  PetscFunctionBegin;
  PetscCall(MfpForecastRequestCheck(request, forecaster->comm, &forecaster->data));
  PetscCall(MfpCheckKnownFuture(forecaster->comm, &forecaster->settings, &forecaster->data));
  PetscCall(MfpTextAppend(&header, "forecast,lower_90,upper_90"));
  for (int k = 0; k < request->quantile_count; k++)
    PetscCall(MfpTextAppend(&header, ",q%g", request->levels[k]));
  *outputs = (MfpForecastOutputs){.header = header.text,
                                  .column_count = MFP_SUMMARY_COLUMN_COUNT + request->quantile_count};
  PetscCall(MfpPoolCreate(pool, &scratch));
  PetscCall(GatherRecords(forecaster, scratch, &records));
  PetscCallMPI(MPI_Comm_rank(forecaster->comm, &rank));
  PetscCall(MfpSynchronizeError(forecaster->comm,
                                rank == 0 ? ComputeOutputs(forecaster, pool, request, records, outputs)
                                          : PETSC_SUCCESS));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecasterWriteFuture(MfpForecaster forecaster, MfpRun run)
{
  const MfpForecastRequest request = MfpForecastSettingsGetRequest(&forecaster->settings, run->settings.seed);
  MfpForecastOutputs outputs;

  PetscFunctionBegin;
  PetscCall(MfpForecasterPredictFuture(forecaster, run->pool, &request, &outputs));
  PetscCall(MfpForecastTableWrite(run, &forecaster->data,
                                  &(MfpForecastTable){.name = "forecast.csv",
                                                      .header = outputs.header,
                                                      .column_count = outputs.column_count,
                                                      .values = outputs.values}));
  if (request.sample_count)
    PetscCall(MfpForecastTableWrite(run, &forecaster->data,
                                    &(MfpForecastTable){.name = "samples.csv",
                                                        .header = "sample,value",
                                                        .sample_count = request.sample_count,
                                                        .values = outputs.samples}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

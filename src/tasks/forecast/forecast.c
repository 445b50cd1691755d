#include "tasks/forecast/forecast.h"

#include "base/log.h"
#include "tasks/forecast/model/ensemble_file.h"
#include "tasks/forecast/model/training.h"
#include "tasks/forecast/point/driver.h"
#include "tasks/forecast/score/results.h"
#include "tasks/forecast/score/scores.h"
#include "tasks/forecast/score/trained_rows.h"

/// A refitted ensemble also stores the model that was scored, which has not seen the test rows, under this
/// prefix.
static const char scored_prefix[] = "scored/";

static PetscErrorCode SelectTestWindows(MfpForecaster forecaster, MfpWindowSample *test)
{
  PetscFunctionBegin;
  PetscCall(MfpWindowSampleCreate(forecaster->pool, &forecaster->data, MFP_SPLIT_TEST,
                                  forecaster->min_test_history, test));
  test->windows.context = forecaster->context;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static double GetSavedWindowCount(const MfpForecastSettings *settings, const MfpDataset *data)
{
  return settings->saved_windows == MFP_AUTO ? 1e6 / data->horizon / data->target_count
                                             : (double)settings->saved_windows;
}

/// Scores the test windows, and writes some of them.
static PetscErrorCode ScoreTestWindows(MfpRun run, MfpForecaster forecaster, MfpWindowSample test,
                                       MfpFile results)
{
  const MfpForecastSettings *settings = &forecaster->settings;
  const MfpDataset *data = &forecaster->data;
  MfpScores scores;

  PetscFunctionBegin;
  test.noise = (MfpHistoryNoise){.standard_deviation = settings->history_noise,
                                 .row_fraction = settings->noisy_share,
                                 .seed = run->settings.seed};
  if (settings->scored_windows != MFP_AUTO)
    test = MfpWindowSampleLimitCount(test, (double)settings->scored_windows);
  PetscCall(MfpScoresCreate(run->pool, data, &scores));
  PetscCall(MfpScoresAccumulate(scores, forecaster, &test));
  PetscCall(MfpScoresReport(scores, run, results));
  if (test.count == 0) PetscFunctionReturn(PETSC_SUCCESS);

  const MfpWindowSample saved = MfpWindowSampleLimitCount(test, GetSavedWindowCount(settings, data));
  PetscCall(MfpForecastsWrite(forecaster, &saved, results, "test"));
  PetscCall(MfpExamplesWrite(forecaster, data, test, results, "examples"));
  if (forecaster->operations->report_test)
    PetscCall(forecaster->operations->report_test(forecaster, run, &test));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Writes the future, if the known channels give one, to the tables and to `results`, which it closes.
static PetscErrorCode FinishResults(MfpRun run, MfpForecaster forecaster, MfpFile results)
{
  const MfpDataset *data = &forecaster->data;

  PetscFunctionBegin;
  PetscCall(MfpDatasetSave(data, results));
  PetscCall(MfpRunReportInteger(run, nullptr, "context", forecaster->context));
  if (MfpCanForecastFuture(&forecaster->settings, data)) {
    PetscCall(MfpExamplesWrite(forecaster, data, MfpWindowSampleCreateAtEnd(data, forecaster->context),
                               results, "future"));
    PetscCall(MfpForecasterWriteFuture(forecaster, run));
  }
  PetscCall(MfpFileClose(&results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadSettings(MfpRun run, const MfpDataset *data, struct MfpForecaster_ *base)
{
  int rank, rank_count;

  PetscFunctionBegin;
  *base = (struct MfpForecaster_){.pool = run->pool, .comm = run->comm, .data = *data};
  PetscCall(MfpForecastSettingsRead(run->pool, run->deck, data->horizon, &base->settings));
  const MfpForecastRequest request = MfpForecastSettingsGetRequest(&base->settings, 0);
  PetscCall(MfpForecastRequestCheck(&request, run->comm, data));
  // Rank 0 holds the future, and the ranks share the saved test forecasts, five floats for each target.
  PetscCallMPI(MPI_Comm_rank(run->comm, &rank));
  PetscCallMPI(MPI_Comm_size(run->comm, &rank_count));
  if (rank == 0)
    PetscCall(MfpPoolDeclareMemory(run->pool, MfpForecastRequestEstimateBytes(&request, data),
                                   MFP_MEMORY_TRANSIENT));
  if (run->settings.mode != MFP_MODE_PREDICT) {
    double test_row_count = 0;
    for (int64_t s = 0; s < data->series_count; s++)
      test_row_count += (double)(data->series[s].cut[3] - data->series[s].cut[2]);
    const double window_count = fmin(test_row_count, GetSavedWindowCount(&base->settings, data));
    PetscCall(MfpPoolDeclareMemory(
        run->pool, window_count * data->horizon * (20.0 * data->target_count + 8) / rank_count,
        MFP_MEMORY_TRANSIENT));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Declares the memory of the predictions, the scores and the examples.
static PetscErrorCode DeclareResultMemory(MfpForecaster forecaster)
{
  const MfpDataset *data = &forecaster->data;
  const double point_count = (double)forecaster->capacity * data->horizon * data->target_count;

  PetscFunctionBegin;
  PetscCall(MfpPoolDeclareMemory(forecaster->pool,
                                 point_count * (sizeof(MfpPredictiveLaw) + sizeof(double)) +
                                     MfpScoresEstimateBytes(data),
                                 MFP_MEMORY_PERSISTENT));
  PetscCall(
      MfpPoolDeclareMemory(forecaster->pool, MfpExamplesEstimateBytes(forecaster), MFP_MEMORY_TRANSIENT));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Refits if forecast.refit is set, and writes model.h5 unless the run stops.
static PetscErrorCode RefitAndSave(MfpRun run, MfpForecaster forecaster)
{
  const bool refits = forecaster->settings.refit;
  const bool stores_scored_model = refits && forecaster->settings.agent == MFP_AGENT_PARTICLES;
  MfpFile model;

  PetscFunctionBegin;
  PetscCall(MfpRunCreateFile(run, "model.h5", &model));
  if (stores_scored_model) PetscCall(forecaster->operations->save(forecaster, model, scored_prefix));
  if (refits) PetscCall(forecaster->operations->refit(forecaster));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpDatasetSave(&forecaster->data, model));
  PetscCall(MfpTrainedRowsSave(run->pool, &forecaster->data, refits && !stores_scored_model, model));
  PetscCall(forecaster->operations->save(forecaster, model, ""));
  PetscCall(MfpFileClose(&model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastTrain(MfpRun run, const MfpDataset *data, bool requires_future,
                                MfpForecaster *trained)
{
  struct MfpForecaster_ base;
  MfpForecaster forecaster;
  MfpWindowSample test;
  MfpFile results;
  uint64_t checksum = data->checksum;
  bool proceed;

  PetscFunctionBegin;
  *trained = nullptr;
  PetscCall(ReadSettings(run, data, &base));
  if (requires_future) PetscCall(MfpCheckKnownFuture(run->comm, &base.settings, data));
  if (base.settings.agent == MFP_AGENT_PARTICLES) {
    PetscCall(MfpEnsembleCreateForTraining(run, &base, "", &checksum, &forecaster));
    PetscCall(MfpWindowsDescribe(run->comm, data, forecaster->context, forecaster->min_test_history, false));
  } else PetscCall(MfpPointDriverCreateForTraining(run, &base, &forecaster));
  PetscCall(SelectTestWindows(forecaster, &test));
  PetscCall(DeclareResultMemory(forecaster));
  PetscCall(MfpRunBegin(run, checksum, &proceed));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);

  PetscCall(forecaster->operations->train(forecaster));
  if (run->stopped || forecaster->only_checks_gradient)
    PetscFunctionReturn(forecaster->operations->report(forecaster, nullptr));
  PetscCall(MfpRunCreateFile(run, "results.h5", &results));
  PetscCall(forecaster->operations->report(forecaster, results));
  PetscCall(ScoreTestWindows(run, forecaster, test, results));
  PetscCall(RefitAndSave(run, forecaster));
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(FinishResults(run, forecaster, results));
  *trained = forecaster;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Reads [forecast] from the deck that `model` stores.
static PetscErrorCode ReadSavedSettings(MfpPool pool, MPI_Comm comm, MfpFile model, int horizon,
                                        MfpForecastSettings *settings)
{
  static const MfpSection *const sections[] = {&mfp_forecast_section, nullptr};
  const char *text;
  MfpDeck deck;

  PetscFunctionBegin;
  PetscCall(MfpFileGetText(model, "deck", pool, &text));
  PetscCall(MfpDeckCreate(pool, comm, sections, nullptr, (MfpList){0}, &deck));
  PetscCall(MfpDeckInheritSection(deck, &mfp_forecast_section, text));
  PetscCall(MfpForecastSettingsRead(pool, deck, horizon, settings));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecasterLoad(MfpPool pool, MfpFile model, const MfpDataset *saved,
                                 MfpForecaster *forecaster)
{
  struct MfpForecaster_ base = {.pool = pool, .comm = PETSC_COMM_SELF, .data = *saved};

  PetscFunctionBegin;
  PetscCall(ReadSavedSettings(pool, PETSC_COMM_SELF, model, saved->horizon, &base.settings));
  PetscCall(base.settings.agent == MFP_AGENT_PARTICLES ? MfpEnsembleLoad(&base, model, "", forecaster)
                                                       : MfpPointDriverLoad(&base, model, 1, forecaster));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Loads the final model of run.load, under the run's settings.
static PetscErrorCode LoadRunModel(MfpRun run, const MfpDataset *data, struct MfpForecaster_ *base,
                                   MfpForecaster *forecaster)
{
  MfpForecastSettings saved;

  PetscFunctionBegin;
  PetscCall(ReadSavedSettings(run->pool, run->comm, run->model, data->horizon, &saved));
  PetscCall(MfpDeckInheritSection(run->deck, &mfp_forecast_section, run->model_deck));
  PetscCall(ReadSettings(run, data, base));
  PetscCall(MfpForecastSettingsCheckSaved(run->deck, &base->settings, &saved));
  base->settings.refit = saved.refit;
  PetscCall(saved.agent == MFP_AGENT_PARTICLES
                ? MfpEnsembleLoad(base, run->model, "", forecaster)
                : MfpPointDriverLoad(base, run->model, run->settings.ranks_per_population, forecaster));
  if (data->context && data->context != (*forecaster)->context)
    PetscCall(MfpDeckRaiseError(run->deck, "data.context",
                                "the context is %d steps, and the model in run.load has %d", data->context,
                                (*forecaster)->context));
  PetscCall(MfpForecasterSetData(*forecaster, run->pool, data));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Replaces `forecaster` by the model to score, if that is another one, and selects the windows whose targets
/// it was not trained on.
static PetscErrorCode PrepareEvaluation(MfpRun run, const struct MfpForecaster_ *base,
                                        MfpForecaster *forecaster, MfpWindowSample *test)
{
  MfpDataset data = base->data;
  bool overlaps;

  PetscFunctionBegin;
  PetscCall(MfpTrainedRowsExclude(run->pool, run->model, &data, &overlaps));
  if (overlaps && data.is_unseen_data)
    MfpLog(run->comm, "the data contain rows that the model was trained on, so only later rows are scored");
  if (base->settings.refit && base->settings.agent == MFP_AGENT_PARTICLES &&
      (overlaps || !data.is_unseen_data)) {
    MfpLog(run->comm, "scoring the model from before the refit, which has not seen the test rows");
    PetscCall(MfpEnsembleLoad(base, run->model, scored_prefix, forecaster));
  } else if (base->settings.refit && !overlaps && !data.is_unseen_data)
    MfpLog(run->comm, "this model was refitted on the test rows, so the scores are not out of sample");
  PetscCall(MfpForecasterSetData(*forecaster, run->pool, &data));
  PetscCall(
      MfpWindowsDescribe(run->comm, &data, (*forecaster)->context, (*forecaster)->min_test_history, false));
  PetscCall(SelectTestWindows(*forecaster, test));
  MfpCheck(test->count > 0, run->comm,
           "there is no window to score: one needs %d steps of history, and %d steps that the model was not "
           "trained "
           "on; run.mode = predict needs none",
           (*forecaster)->min_test_history, data.horizon);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// run.mode = evaluate or predict.
static PetscErrorCode ApplySavedModel(MfpRun run, const MfpDataset *data)
{
  const bool evaluates = run->settings.mode == MFP_MODE_EVALUATE;
  struct MfpForecaster_ base;
  MfpForecaster forecaster;
  MfpWindowSample test;
  MfpFile results;
  bool proceed;

  PetscFunctionBegin;
  PetscCall(LoadRunModel(run, data, &base, &forecaster));
  MfpForecaster scored = forecaster;
  if (evaluates) PetscCall(PrepareEvaluation(run, &base, &scored, &test));
  else PetscCall(MfpCheckKnownFuture(run->comm, &base.settings, data));
  PetscCall(DeclareResultMemory(forecaster));
  PetscCall(MfpRunBegin(run, data->checksum, &proceed));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);

  PetscCall(MfpRunCreateFile(run, "results.h5", &results));
  if (evaluates) PetscCall(ScoreTestWindows(run, scored, test, results));
  PetscCall(FinishResults(run, forecaster, results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastRun(MfpRun run)
{
  const bool trains = run->settings.mode == MFP_MODE_TRAIN || run->settings.mode == MFP_MODE_BACKTEST;
  MfpDataset *data;

  PetscFunctionBegin;
  if (trains && run->model)
    PetscCall(MfpDeckRaiseError(
        run->deck, "run.load",
        "set run.mode = evaluate or predict; to train a run further, raise its train.iterations"));
  PetscCall(MfpAllocate(run->pool, 1, &data));
  PetscCall(MfpDatasetLoad(run, data));
  // A library caller fits first and supplies the known channels' future later.
  if (run->settings.mode == MFP_MODE_TRAIN)
    PetscCall(MfpForecastTrain(run, data, !run->input_table, &(MfpForecaster){}));
  else if (trains) PetscCall(MfpForecastBacktest(run, data, &(MfpBacktestTable){}));
  else PetscCall(ApplySavedModel(run, data));
  PetscFunctionReturn(PETSC_SUCCESS);
}

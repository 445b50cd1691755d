#include "tasks/forecast/score/scores.h"

#include "base/log.h"

typedef enum : int {
  SCORE_MSE,
  SCORE_MAE,
  SCORE_LAST_VALUE_MSE,
  SCORE_LINEAR_MSE,
  SCORE_SEASONAL_NAIVE_MSE,
  SCORE_COVERAGE,
  SCORE_MASE,
  SCORE_CRPS,
  SCORE_SEASONAL_NAIVE_MASE,
  SCORE_TARGET_COUNT,
  SCORE_COUNT
} ScoreKind;

static const struct {
  const char *summary, *dataset;
} score_names[SCORE_COUNT] = {{"test_mse", "mse"},
                              {"test_mae", "mae"},
                              {"last_value_mse", "last_value_mse"},
                              {"linear_mse", "linear_mse"},
                              {"seasonal_naive_mse", "seasonal_naive_mse"},
                              {"coverage_90", "coverage_90"},
                              {"test_mase", "mase"},
                              {"test_crps", "crps"},
                              {"seasonal_naive_mase", "seasonal_naive_mase"},
                              {nullptr, "count"}};

/// The CRPS is twice the mean pinball loss at the levels 0.05, 0.10, ..., 0.95.
constexpr int LEVEL_COUNT = 19;

/// A scaled error counts as at most this, so that one outlier cannot dominate a mean.
constexpr double MAX_SCALED_ERROR = 100;

/// The CRPS of totals uses this many paths on at most this many windows of a sample.
constexpr int PATH_COUNT = 32;
constexpr int MAX_TOTAL_WINDOW_COUNT = 256;

struct MfpScores_ {
  MfpPool pool;
  MPI_Comm comm; ///< over which the windows are partitioned
  int horizon, target_count;
  int64_t window_count;
  double levels[LEVEL_COUNT], normal_scores[LEVEL_COUNT];
  double *sums; ///< [horizon][targets][SCORE_COUNT]; a target counts towards its nearest lead
  struct {
    double below_counts[LEVEL_COUNT];
    double total_crps, independent_total_crps, total_count;
  } totals;
  double *inverse_scales; ///< [series][targets] of the current dataset; 0 until it is needed
  double *workspace;
};

PetscErrorCode MfpScoresCreate(MfpPool pool, const MfpDataset *data, MfpScores *scores)
{
  MfpScores self;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &self));
  *self = (struct MfpScores_){.pool = pool, .horizon = data->horizon, .target_count = data->target_count};
  for (int k = 0; k < LEVEL_COUNT; k++) {
    self->levels[k] = (k + 1.0) / (LEVEL_COUNT + 1);
    self->normal_scores[k] = MfpComputeNormalScore(self->levels[k]);
  }
  PetscCall(MfpAllocate(pool, (int64_t)data->horizon * data->target_count * SCORE_COUNT, &self->sums));
  PetscCall(MfpAllocate(pool, data->series_count * data->target_count, &self->inverse_scales));
  *scores = self;
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpScoresEstimateBytes(const MfpDataset *data)
{
  return sizeof(double) *
         ((double)data->horizon * (SCORE_COUNT + 1 + PATH_COUNT) + (double)data->series_count) *
         data->target_count;
}

/// Returns the mean absolute difference at `lag` among a channel's observations in rows [first, end).
/// Differences are clipped to 20 times the geometric mean of the nonzero ones, so that an outlier cannot
/// inflate it.
static double ComputeMeanDifference(const MfpDataset *data, int64_t first, int64_t end, int channel, int lag)
{
  const double *values = data->raw_values + channel;
  double limit = INFINITY, mean = 0;
  for (int pass = 0; pass < 2; pass++) {
    double sum = 0, count = 0, log_sum = 0, nonzero_count = 0, previous = NAN;
    for (int64_t row = first + lag - 1; row < end; row++) {
      const double value = values[row * data->channel_count];
      if (lag > 1 && row >= first + lag) previous = values[(row - lag) * data->channel_count];
      const double difference = fabs(value - previous);
      if (!isnan(value)) previous = value;
      if (isnan(difference)) continue;
      sum += fmin(difference, limit);
      count++;
      if (pass > 0 || difference == 0) continue;
      log_sum += log(difference);
      nonzero_count++;
    }
    limit = 20 * exp(log_sum / fmax(nonzero_count, 1));
    mean = sum / fmax(count, 1);
  }
  return mean;
}

/// Returns the reciprocal of the scale of a series' errors: its mean seasonal difference before the test
/// rows. If that is 0 or undefined, the next defined one of: over all rows, at lag 1, or the training
/// standard deviation.
static double GetInverseScale(MfpScores self, MfpForecaster forecaster, int64_t series_index, int channel)
{
  const MfpDataset *data = &forecaster->data;
  const MfpSeries *series = &data->series[series_index];
  double *inverse_scale = &self->inverse_scales[series_index * self->target_count + channel];
  if (*inverse_scale > 0) return *inverse_scale;
  double scale = ComputeMeanDifference(data, series->first, series->cut[2], channel, forecaster->season);
  if (scale == 0)
    scale = ComputeMeanDifference(data, series->first, series->end, channel, forecaster->season);
  if (scale == 0) scale = ComputeMeanDifference(data, series->first, series->end, channel, 1);
  if (scale == 0) scale = data->scale[channel] > 0 ? data->scale[channel] : 1;
  *inverse_scale = 1 / scale;
  return *inverse_scale;
}

double MfpGetSeasonalNaiveValue(MfpForecaster forecaster, const MfpWindow *window, int64_t row, int channel,
                                double default_value)
{
  const MfpDataset *data = &forecaster->data;
  const int64_t season = forecaster->season, lead = llround(data->time[row] - window->origin_time);
  if (!data->is_regular || season == 1) return default_value;
  for (row = window->origin - 1 - (season - lead % season) % season; row >= window->first; row -= season)
    if (!isnan(data->raw_values[row * data->channel_count + channel]))
      return data->raw_values[row * data->channel_count + channel];
  return default_value;
}

static inline double ScaleError(double error, double inverse_scale)
{
  return PetscMin(fabs(error) * inverse_scale, MAX_SCALED_ERROR);
}

/// Adds the scores of one target to sums [SCORE_COUNT]. `baselines` are the last value, the linear forecast
/// and the seasonal naive forecast.
static void AccumulateTarget(MfpScores self, const MfpPredictiveLaw *law, double truth,
                             const double baselines[static 3], double inverse_deviation, double inverse_scale,
                             double *sums)
{
  double quantiles[LEVEL_COUNT], pinball = 0;
  for (int k = 0; k < LEVEL_COUNT; k++) {
    quantiles[k] = MfpPredictiveLawGetValue(law, self->normal_scores[k]);
    pinball += (truth - quantiles[k]) * (self->levels[k] - (truth < quantiles[k]));
    self->totals.below_counts[k] += truth < quantiles[k] ? 1 : truth == quantiles[k] ? 0.5 : 0;
  }
  const double error = (MfpPredictiveLawGetMean(law) - truth) * inverse_deviation;
  sums[SCORE_MSE] += error * error;
  sums[SCORE_MAE] += fabs(error);
  for (int k = 0; k < 3; k++)
    sums[SCORE_LAST_VALUE_MSE + k] += PetscSqr((baselines[k] - truth) * inverse_deviation);
  sums[SCORE_COVERAGE] += quantiles[0] <= truth && truth <= quantiles[LEVEL_COUNT - 1];
  sums[SCORE_MASE] += ScaleError(quantiles[LEVEL_COUNT / 2] - truth, inverse_scale);
  sums[SCORE_CRPS] += ScaleError(2 * pinball / LEVEL_COUNT, inverse_scale);
  sums[SCORE_SEASONAL_NAIVE_MASE] += ScaleError(baselines[2] - truth, inverse_scale);
  sums[SCORE_TARGET_COUNT]++;
}

static void AccumulateBatch(MfpForecaster forecaster, [[maybe_unused]] int64_t first, void *context)
{
  MfpScores self = context;
  const MfpDataset *data = &forecaster->data;
  const MfpPredictions *predictions = &forecaster->predictions;
  const int64_t target_count = self->target_count;
  for (int w = 0; w < predictions->count; w++) {
    const MfpWindow *window = &predictions->windows[w];
    for (int64_t row = window->origin, i = predictions->first_rows[w] * target_count; row < window->end;
         row++) {
      const int lead =
          PetscClipInterval((int)lround(data->time[row] - window->origin_time), 1, self->horizon);
      for (int c = 0; c < target_count; c++, i++) {
        const double truth = data->raw_values[row * data->channel_count + c];
        const double last = predictions->last_values[w * target_count + c];
        if (isnan(truth)) continue;
        const double baselines[] = {last, predictions->linear_means[i],
                                    MfpGetSeasonalNaiveValue(forecaster, window, row, c, last)};
        AccumulateTarget(self, &predictions->laws[i], truth, baselines,
                         data->scale[c] > 0 ? 1 / data->scale[c] : 0,
                         GetInverseScale(self, forecaster, window->series, c),
                         self->sums + ((lead - 1) * target_count + c) * SCORE_COUNT);
      }
    }
  }
}

/// Returns the unbiased estimate of the CRPS from errors [PATH_COUNT] of independent samples.
static double EstimateCrps(const double *errors)
{
  double sum = 0;
  for (int i = 0; i < PATH_COUNT; i++) {
    sum += fabs(errors[i]) / PATH_COUNT;
    for (int j = 0; j < i; j++) sum -= fabs(errors[i] - errors[j]) / (PATH_COUNT * (PATH_COUNT - 1));
  }
  return sum;
}

/// Scores the mean over the horizon of each channel of the one window, whose paths
/// [PATH_COUNT][rows][targets] are given. Pairing each lead with another path gives the same marginals with
/// nearly independent leads.
static void AccumulateTotals(MfpScores self, MfpForecaster forecaster, const MfpWindow *window,
                             const double *paths)
{
  const MfpDataset *data = &forecaster->data;
  const int64_t row_count = window->end - window->origin, target_count = self->target_count;
  for (int c = 0; c < target_count; c++) {
    double errors[2][PATH_COUNT] = {}, count = 0;
    for (int64_t r = 0; r < row_count; r++) {
      const double truth = data->raw_values[(window->origin + r) * data->channel_count + c];
      if (isnan(truth)) continue;
      count++;
      for (int64_t p = 0; p < PATH_COUNT; p++) {
        const int64_t other = (p * (1 + 2 * (r / PATH_COUNT)) + r) % PATH_COUNT;
        errors[0][p] += paths[(p * row_count + r) * target_count + c] - truth;
        errors[1][p] += paths[(other * row_count + r) * target_count + c] - truth;
      }
    }
    if (count == 0) continue;
    const double inverse_scale = GetInverseScale(self, forecaster, window->series, c) / count;
    self->totals.total_crps += ScaleError(EstimateCrps(errors[0]), inverse_scale);
    self->totals.independent_total_crps += ScaleError(EstimateCrps(errors[1]), inverse_scale);
    self->totals.total_count++;
  }
}

static PetscErrorCode ScoreTotals(MfpScores self, MfpForecaster forecaster, MfpWindowSample sample)
{
  const int64_t workspace_length = MfpForecasterGetPathWorkspaceLength(forecaster);

  PetscFunctionBegin;
  sample = MfpWindowSampleLimitCount(sample,
                                     fmin(MAX_TOTAL_WINDOW_COUNT, 1e5 / self->horizon / self->target_count));
  MfpBatchIterator iterator =
      MfpBatchIteratorCreate(&sample, forecaster->comm, forecaster->batch_comm, 1, "sampled window");
  while (MfpBatchIteratorAdvance(&iterator)) {
    const int64_t i = iterator.batch.first;
    const MfpWindow window = MfpWindowSampleGetWindow(&sample, i);
    const int64_t length = (window.end - window.origin) * self->target_count;
    PetscCall(MfpForecasterPredictWindows(forecaster, 1, &window, sample.noise));
    PetscCall(MfpGrowArray(self->pool, workspace_length + PATH_COUNT * length, &self->workspace));
    double *paths = self->workspace + workspace_length;
    for (uint32_t p = 0; p < PATH_COUNT; p++)
      MfpForecasterSamplePath(
          forecaster, &window, forecaster->predictions.laws,
          (MfpRandomStream){.iteration = MFP_SCORING_ITERATION + (uint32_t)i, .sample = p}, self->workspace,
          paths + p * length);
    AccumulateTotals(self, forecaster, &window, paths);
  }
  PetscCall(iterator.error);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoresAccumulate(MfpScores self, MfpForecaster forecaster, const MfpWindowSample *sample)
{
  PetscFunctionBegin;
  self->window_count += sample->count;
  self->comm = forecaster->batch_comm;
  PetscCall(PetscArrayzero(self->inverse_scales, forecaster->data.series_count * self->target_count));
  PetscCall(MfpForecasterForEachBatch(forecaster, sample, AccumulateBatch, self));
  PetscCall(ScoreTotals(self, forecaster, *sample));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the mean of a score, or the number of targets, over `count` cells that are `stride` cells apart.
static double PoolCells(const double *sums, ScoreKind score, int64_t count, int64_t stride)
{
  double sum = 0, target_count = 0;
  for (int64_t k = 0; k < count; k++) {
    sum += sums[k * stride * SCORE_COUNT + score];
    target_count += sums[k * stride * SCORE_COUNT + SCORE_TARGET_COUNT];
  }
  return score == SCORE_TARGET_COUNT ? sum : target_count > 0 ? sum / target_count : NAN;
}

static PetscErrorCode WriteTables(MfpScores self, MfpFile results)
{
  const int64_t horizon = self->horizon, target_count = self->target_count;
  const char *name;
  double *table;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(self->pool, horizon * target_count, &table));
  for (ScoreKind score = 0; score < SCORE_COUNT; score++) {
    for (int64_t cell = 0; cell < horizon * target_count; cell++)
      table[cell] = PoolCells(self->sums + cell * SCORE_COUNT, score, 1, 1);
    PetscCall(MfpFormatString(self->pool, &name, "errors/%s", score_names[score].dataset));
    PetscCall(MfpFileWrite(results, name, MFP_REPLICATED(MFP_FLOAT64, "lead,channel", horizon, target_count),
                           table));
    for (int64_t lead = 0; lead < horizon; lead++)
      table[lead] = PoolCells(self->sums + lead * target_count * SCORE_COUNT, score, target_count, 1);
    PetscCall(MfpFormatString(self->pool, &name, "errors/by_lead/%s", score_names[score].dataset));
    PetscCall(MfpFileWrite(results, name, MFP_REPLICATED(MFP_FLOAT64, "lead", horizon), table));
    for (int64_t c = 0; c < target_count; c++)
      table[c] = PoolCells(self->sums + c * SCORE_COUNT, score, horizon, target_count);
    PetscCall(MfpFormatString(self->pool, &name, "errors/by_channel/%s", score_names[score].dataset));
    PetscCall(MfpFileWrite(results, name, MFP_REPLICATED(MFP_FLOAT64, "channel", target_count), table));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScoresReport(MfpScores self, MfpRun run, MfpFile results)
{
  const int64_t cell_count = (int64_t)self->horizon * self->target_count;
  const MfpSlab by_level = MFP_REPLICATED(MFP_FLOAT64, "level", LEVEL_COUNT);

  PetscFunctionBegin;
  PetscCall(MfpAllreduceSum(self->comm, cell_count * SCORE_COUNT, self->sums));
  PetscCall(MfpAllreduceSum(self->comm, sizeof self->totals / sizeof(double), (double *)&self->totals));
  PetscCall(MfpRunReportInteger(run, nullptr, "test_windows", self->window_count));
  const double target_count = PoolCells(self->sums, SCORE_TARGET_COUNT, cell_count, 1);
  if (target_count == 0) {
    MfpLog(run->comm,
           "the test split has no complete window with an observed target, so there are no test scores");
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  for (ScoreKind score = 0; score < SCORE_TARGET_COUNT; score++)
    PetscCall(MfpRunReportReal(run, nullptr, score_names[score].summary,
                               PoolCells(self->sums, score, cell_count, 1)));
  if (self->totals.total_count > 0) {
    PetscCall(MfpRunReportReal(run, nullptr, "test_total_crps",
                               self->totals.total_crps / self->totals.total_count));
    PetscCall(MfpRunReportReal(run, nullptr, "independent_total_crps",
                               self->totals.independent_total_crps / self->totals.total_count));
  }
  PetscCall(WriteTables(self, results));
  for (int k = 0; k < LEVEL_COUNT; k++) self->totals.below_counts[k] /= target_count;
  PetscCall(MfpFileWrite(results, "calibration/level", by_level, self->levels));
  PetscCall(MfpFileWrite(results, "calibration/frequency", by_level, self->totals.below_counts));
  PetscFunctionReturn(PETSC_SUCCESS);
}

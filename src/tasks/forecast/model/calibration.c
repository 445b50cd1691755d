#include "tasks/forecast/model/calibration.h"

#include "base/phase.h"

/// The limits of each sample.
constexpr double MAX_MIXTURE_POINT_COUNT = 12288;
constexpr double MAX_DEPENDENCE_WINDOW_COUNT = 256;
constexpr double MAX_DEPENDENCE_POINT_COUNT = 1e5;

/// A query whose error exceeds this many times the typical one gets a much smaller weight. No member foresees
/// a launch or a level shift, so the few windows that contain one should not decide among them.
constexpr double MAX_RELATIVE_ERROR = 4;

/// The weight of a point whose history is constant, and so has no scale of its own.
constexpr float CONSTANT_HISTORY_WEIGHT = 0.1F;

typedef struct {
  MfpMixtureData data;
  double *z_factors;    ///< [count] the window's scale in training z-scores
  double *query_errors; ///< [count] the mean absolute error of the smoothing forecast on the point's query
} CalibrationPoints;

static PetscErrorCode AppendPoints(MfpEnsemble self, MfpPool pool, float weight, CalibrationPoints *points)
{
  const MfpWindowBatch *batch = &self->batch;
  const int64_t member_count = self->mixture.member_count, count = batch->selected.count;
  MfpMixtureData *data = &points->data;

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(pool, data->count + count + 1, &data->points));
  PetscCall(MfpGrowArray(pool, data->count + count + 1, &points->z_factors));
  PetscCall(MfpGrowArray(pool, (data->count + count + 1) * member_count, &data->forecasts));
  PetscCall(MfpGrowArray(pool, data->count + count + 1, &points->query_errors));
  for (int64_t first = 0, end = 0; first < count; first = end) {
    double sum = 0;
    for (; end < count && batch->selected.points[end].query == batch->selected.points[first].query; end++)
      sum += fabsf(batch->selected.points[end].truth - batch->forecasts[end].smoothed);
    for (int64_t i = first; i < end; i++) points->query_errors[data->count + i] = sum / (double)(end - first);
  }
  for (int64_t i = 0; i < count; i++, data->count++) {
    MfpForecastPoint point = batch->selected.points[i];
    const double dataset_scale = self->base.data.scale[point.channel];
    const MfpColumnHistory *history = MfpWindowBatchGetHistory(batch, point.window, point.channel);
    point.weight *= history->standard_deviation > 0 ? weight : CONSTANT_HISTORY_WEIGHT * weight;
    data->points[data->count] = point;
    points->z_factors[data->count] = dataset_scale > 0 ? history->scale / dataset_scale : 0;
    for (int64_t m = 0; m < member_count; m++)
      data->forecasts[data->count * member_count + m] = self->forecasts[m * count + i];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CollectPoints(MfpEnsemble self, MfpPool pool, MfpWindowSample sample, float weight,
                                    CalibrationPoints *points)
{
  MfpWindowBatch *batch = &self->batch;
  const bool reads_all_columns = MfpEnsembleReadsAllColumns(self, self->mixture.weights);

  PetscFunctionBegin;
  sample = MfpWindowSampleLimitCount(sample, MAX_MIXTURE_POINT_COUNT / batch->sampled_channel_count /
                                                 batch->sampled_row_count);
  if (sample.count)
    points->data.horizon_count += fmin(MfpWindowSampleCountHorizons(&sample), (double)sample.count) *
                                  sqrt(batch->sampled_channel_count);
  MfpBatchIterator iterator = MfpBatchIteratorCreate(&sample, self->base.comm, self->base.comm,
                                                     batch->capacity, "calibration window");
  while (MfpBatchIteratorAdvance(&iterator)) {
    PetscCall(MfpWindowBatchLoadSample(batch, &sample, iterator.batch, reads_all_columns));
    PetscCall(MfpEnsembleEvaluateMembers(self));
    PetscCall(AppendPoints(self, pool, weight, points));
  }
  PetscCall(iterator.error);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Reduces the weights of the queries with extreme errors. The typical error is a winsorized
/// mean.
static PetscErrorCode LimitInfluence(MPI_Comm comm, const CalibrationPoints *points)
{
  const MfpMixtureData *data = &points->data;
  double limit = 2 * MAX_RELATIVE_ERROR;

  PetscFunctionBegin;
  for (int iteration = 0; iteration < 4; iteration++) {
    double sums[2] = {};
    for (int64_t i = 0; i < data->count; i++) {
      sums[0] += data->points[i].weight * fmin(points->query_errors[i], limit);
      sums[1] += data->points[i].weight;
    }
    PetscCall(MfpAllreduceSum(comm, 2, sums));
    limit = MAX_RELATIVE_ERROR * (sums[0] + 1e-3) / (sums[1] + 1e-3);
  }
  for (int64_t i = 0; i < data->count; i++)
    data->points[i].weight /= (float)fmax(1, PetscSqr(points->query_errors[i] / limit));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. The points of sample k have the weight k + 1.
static PetscErrorCode CollectSamples(MfpEnsemble self, MfpPool pool, int sample_count,
                                     const MfpWindowSample *samples, CalibrationPoints *points)
{
  PetscFunctionBegin;
  for (int k = 0; k < sample_count; k++)
    PetscCall(CollectPoints(self, pool, samples[k], (float)k + 1, points));
  PetscCall(LimitInfluence(self->base.comm, points));
  points->data.horizon_count = fmax(points->data.horizon_count, 1);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ScoreMixture(const MfpMixture *mixture, MPI_Comm comm, const CalibrationPoints *points,
                                   double *crps, double *mse)
{
  const MfpMixtureData *data = &points->data;
  double sums[2] = {0, (double)data->count};

  PetscFunctionBegin;
  PetscCall(MfpMixtureComputeLoss(mixture, comm, data, crps));
  for (int64_t i = 0; i < data->count; i++) {
    const MfpForecastPoint *point = &data->points[i];
    const double median =
        MfpMixtureCombine(mixture, data->forecasts + i * mixture->member_count, 1, point->lead).median;
    sums[0] += PetscSqr(points->z_factors[i] * (median - point->truth));
  }
  PetscCall(MfpAllreduceSum(comm, 2, sums));
  *mse = sums[1] > 0 ? sums[0] / sums[1] : NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets scores [channel_order][lead_order] to the normal scores of the truth of the one predicted window.
static PetscErrorCode ComputeNormalScores(MfpForecaster forecaster, MfpWindow window, MfpHistoryNoise noise,
                                          double *scores)
{
  const MfpDataset *data = &forecaster->data;
  const MfpPathDependence *dependence = &forecaster->dependence;

  PetscFunctionBegin;
  PetscCall(MfpForecasterPredictWindows(forecaster, 1, &window, noise));
  PetscCall(PetscArrayzero(scores, (int64_t)dependence->channel_order * dependence->lead_order));
  for (int64_t row = window.origin; row < window.end; row++) {
    const MfpPredictiveLaw *laws = forecaster->predictions.laws + (row - window.origin) * data->target_count;
    const int knot = MfpPathDependenceGetKnot(dependence, data->time[row] - window.origin_time);
    for (int64_t c = 0; c < dependence->channel_order; c++) {
      const double truth = data->raw_values[row * data->channel_count + c];
      if (!isnan(truth))
        scores[c * dependence->lead_order + knot] = MfpPredictiveLawGetScore(&laws[c], truth);
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Accumulates the scores of a subset of `sample`. Each window is paired with one of another series at the
/// same time, if there is one; pair_sums [3] receives their products, their mean squares and their count.
static PetscErrorCode AccumulateDependence(MfpForecaster forecaster, MfpWindowSample sample, double *scores,
                                           double pair_sums[static 3])
{
  const MfpDataset *data = &forecaster->data;
  const int64_t length = (int64_t)forecaster->dependence.channel_order * forecaster->dependence.lead_order;
  const double max_count = MAX_DEPENDENCE_POINT_COUNT / data->horizon / data->target_count;

  PetscFunctionBegin;
  sample = MfpWindowSampleLimitCount(sample, PetscClipInterval(max_count, 16, MAX_DEPENDENCE_WINDOW_COUNT));
  MfpBatchIterator iterator =
      MfpBatchIteratorCreate(&sample, forecaster->comm, forecaster->comm, 1, "dependence window");
  while (MfpBatchIteratorAdvance(&iterator)) {
    const int64_t i = iterator.batch.first;
    const MfpWindow window = MfpWindowSampleGetWindow(&sample, i);
    PetscCall(ComputeNormalScores(forecaster, window, sample.noise, scores));
    MfpPathDependenceAccumulate(&forecaster->dependence, scores);
    if (data->series_count == 1) continue;
    const int64_t other_series =
        (window.series + 1 + i * 7919 % (data->series_count - 1)) % data->series_count;
    const int64_t other = MfpWindowsFind(&sample.windows, other_series, window.origin_time);
    if (other < 0) continue;
    PetscCall(ComputeNormalScores(forecaster, MfpWindowsGet(&sample.windows, other), sample.noise,
                                  scores + length));
    for (int64_t k = 0; k < length; k++) {
      pair_sums[0] += scores[k] * scores[length + k];
      pair_sums[1] += (PetscSqr(scores[k]) + PetscSqr(scores[length + k])) / 2;
    }
    pair_sums[2]++;
  }
  PetscCall(iterator.error);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FitDependence(MfpForecaster forecaster, MfpPool pool, int sample_count,
                                    const MfpWindowSample *samples, double horizon_count)
{
  MfpPathDependence *dependence = &forecaster->dependence;
  double pair_sums[3] = {}, *scores;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 2 * (int64_t)dependence->channel_order * dependence->lead_order, &scores));
  PetscCall(PetscArrayzero(dependence->lead_factor, PetscSqr((int64_t)dependence->lead_order)));
  PetscCall(PetscArrayzero(dependence->channel_factor, PetscSqr((int64_t)dependence->channel_order)));
  for (int k = 0; k < sample_count; k++)
    PetscCall(AccumulateDependence(forecaster, samples[k], scores, pair_sums));
  PetscCall(MfpPathDependenceFactorize(dependence, forecaster->comm, horizon_count));
  PetscCall(MfpAllreduceSum(forecaster->comm, 3, pair_sums));
  const double correlation = pair_sums[0] / (pair_sums[1] + 1e-30) * pair_sums[2] / (pair_sums[2] + 8);
  dependence->series_correlation = PetscClipInterval(correlation, 0, 0.99);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEnsembleCalibrate(MfpEnsemble self, int sample_count, const MfpWindowSample *samples,
                                    MfpCalibrationScores *scores)
{
  const MPI_Comm comm = self->base.comm;
  CalibrationPoints points = {};
  MfpPool scratch;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  PetscCall(MfpPoolCreate(self->base.pool, &scratch));
  PetscCall(CollectSamples(self, scratch, sample_count, samples, &points));
  scores->horizon_count = points.data.horizon_count;
  PetscCall(MfpMixtureFit(&self->mixture, comm, &points.data, MFP_BASELINE_COUNT));
  PetscCall(ScoreMixture(&self->mixture, comm, &points, &scores->crps, &scores->mse));
  for (int m = 0; m < self->mixture.member_count; m++) {
    const MfpMixture single = MfpMixtureSelectMember(&self->mixture, m);
    PetscCall(ScoreMixture(&single, comm, &points, &scores->member_crps[m], &scores->member_mse[m]));
  }
  PetscCall(MfpMixtureComputeMeanFractions(&self->mixture, comm, &points.data, scores->mean_fractions));
  PetscCall(FitDependence(&self->base, scratch, sample_count, samples, points.data.horizon_count));
  PetscCall(MfpPoolDestroy(&scratch));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEnsembleRaiseSpread(MfpEnsemble self, const MfpWindowSample *sample)
{
  CalibrationPoints points = {};
  MfpPool scratch;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  PetscCall(MfpPoolCreate(self->base.pool, &scratch));
  PetscCall(CollectSamples(self, scratch, 1, sample, &points));
  PetscCall(MfpMixtureRaiseSpread(&self->mixture, self->base.comm, &points.data));
  PetscCall(MfpPoolDestroy(&scratch));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

double MfpEnsembleEstimateCalibrationBytes(MfpEnsemble self)
{
  const size_t point_size =
      sizeof(MfpForecastPoint) + 2 * sizeof(double) + self->mixture.member_count * sizeof(MfpMemberForecast);
  return 2 * MAX_MIXTURE_POINT_COUNT * (double)point_size;
}

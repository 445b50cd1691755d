#include "tasks/forecast/baselines/linear.h"

#include <petscblaslapack.h>

#include "tasks/forecast/features/knots.h"
#include "tasks/forecast/features/lead_features.h"

constexpr int MAX_BIN_COUNT = 20;
constexpr int MAX_KNOWN_FEATURE_COUNT = 24;
constexpr int MAX_GROUP_COUNT = 32;
constexpr int MAX_INPUT_COUNT = MAX_BIN_COUNT + MFP_CANDIDATE_COUNT + MAX_KNOWN_FEATURE_COUNT + 2;
constexpr double MAX_TRAINING_POINTS = 8e4;
constexpr double MAX_VALIDATION_POINTS = 3e4;

/// Inputs and responses are clipped to this many window scales.
constexpr double MAX_MAGNITUDE = 12;

/// The standard deviation, in the logarithm of the lead, of the kernel that pools the groups.
constexpr double POOLING_BANDWIDTH = 0.7;

PetscErrorCode MfpLinearModelCreate(MfpPool pool, const MfpFeatureLayout *layout, MfpLinearModel *model)
{
  const int horizon = layout->data->horizon;
  int edges[MAX_GROUP_COUNT + 1];

  PetscFunctionBegin;
  *model = (MfpLinearModel){.layout = layout,
                            .bin_count = (int)PetscMin(layout->config.context, MAX_BIN_COUNT),
                            .known_feature_count =
                                PetscMin(MfpGetKnownFeatureCount(layout), MAX_KNOWN_FEATURE_COUNT),
                            .group_count = PetscMin(horizon, MAX_GROUP_COUNT),
                            .penalties = {1, 100}};
  model->input_count = model->bin_count + MFP_CANDIDATE_COUNT + model->known_feature_count + 2;
  MfpComputeGeometricEdges((int)layout->config.context, model->bin_count, model->bin_edges);
  MfpComputeGeometricEdges(horizon, model->group_count, edges);
  PetscCall(MfpAllocate(pool, horizon + 1, &model->groups));
  for (int group = 0; group < model->group_count; group++)
    for (int lead = edges[group] + 1; lead <= edges[group + 1]; lead++) model->groups[lead] = group;
  PetscCall(MfpAllocate(pool, (int64_t)model->group_count * (model->input_count + 1), &model->coefficients));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static inline double ClipInput(double value)
{
  return PetscClipInterval(value, -MAX_MAGNITUDE, MAX_MAGNITUDE);
}

/// Sets inputs [input_count] for point `index`. The binned history is kept from the previous point of a
/// query.
static void ComputeInputs(const MfpLinearModel *model, const MfpWindowBatch *batch, int64_t index,
                          double *inputs)
{
  const MfpForecastPoint *point = &batch->selected.points[index];
  const MfpLeadForecasts *lead = &batch->forecasts[index];
  const float *known =
      batch->lead_features + (index + 1) * batch->lead_feature_count - model->known_feature_count;
  if (index == 0 || point[-1].query != point->query) {
    const MfpColumnHistory *history = MfpWindowBatchGetHistory(batch, point->window, point->channel);
    float means[MAX_BIN_COUNT];
    MFP_SIMD(MfpComputeBinMeans)(history->values, model->bin_count, model->bin_edges, means);
    for (int k = 0; k < model->bin_count; k++) inputs[k] = ClipInput(means[k]);
  }
  inputs += model->bin_count;
  for (int k = 0; k < MFP_CANDIDATE_COUNT; k++) *inputs++ = ClipInput(lead->candidates[k]);
  for (int k = 0; k < model->known_feature_count; k++) *inputs++ = known[k];
  *inputs++ = ClipInput(lead->smoothed);
  *inputs = 1;
}

/// Returns the scale that a point's residual is assumed to be proportional to.
static double GetResidualScale(const MfpLeadForecasts *lead)
{
  return lead->smoothed_deviation + 0.05;
}

/// The moments of a group are the upper triangle of X'WX for X = (inputs, response), and then the weighted
/// sum of the squared residual scales and the number of points whose history is not constant.
static int64_t GetMomentCount(const MfpLinearModel *model)
{
  return PetscSqr((int64_t)model->input_count + 1) + 2;
}

static void AccumulateMoments(const MfpLinearModel *model, const MfpWindowBatch *batch, double *moments)
{
  const int64_t order = model->input_count + 1;
  double row[MAX_INPUT_COUNT + 1] = {};
  for (int index = 0; index < batch->selected.count; index++) {
    const MfpForecastPoint *point = &batch->selected.points[index];
    const MfpLeadForecasts *lead = &batch->forecasts[index];
    double *sums = moments + model->groups[lroundf(point->lead)] * GetMomentCount(model);
    ComputeInputs(model, batch, index, row);
    // Huber weights keep outliers and level shifts from dominating the fit.
    const double response = point->truth - lead->smoothed,
                 weight = point->weight / fmax(GetResidualScale(lead), fabs(response) / 1.5);
    row[order - 1] = ClipInput(response);
    for (int i = 0; i < order; i++) {
      const double factor = weight * row[i];
#pragma omp simd
      for (int j = i; j < order; j++) sums[i * order + j] += factor * row[j];
    }
    sums[order * order] += weight * PetscSqr(GetResidualScale(lead));
    sums[order * order + 1] +=
        MfpWindowBatchGetHistory(batch, point->window, point->channel)->standard_deviation > 0;
  }
}

static PetscErrorCode ComputeMoments(const MfpLinearModel *model, MPI_Comm comm, MfpWindowBatch *batch,
                                     MfpWindowSample sample, double max_point_count, double *moments)
{
  PetscFunctionBegin;
  sample = MfpWindowSampleLimitCount(sample, max_point_count / batch->sampled_channel_count /
                                                 batch->sampled_row_count);
  MfpBatchIterator iterator = MfpBatchIteratorCreate(&sample, comm, comm, batch->capacity, "ridge window");
  while (MfpBatchIteratorAdvance(&iterator)) {
    PetscCall(MfpWindowBatchLoadSample(batch, &sample, iterator.batch, false));
    AccumulateMoments(model, batch, moments);
  }
  PetscCall(iterator.error);
  PetscCall(MfpAllreduceSum(comm, model->group_count * GetMomentCount(model), moments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the weighted sum of the squared residuals of `coefficients` on the points with these moments.
static double ComputeResidual(int64_t input_count, const double *moments, const double *coefficients)
{
  const int64_t order = input_count + 1;
  double sum = moments[order * order - 1];
  for (int64_t i = 0; i < input_count; i++) {
    const double *row = moments + i * order;
    double product = row[i] * coefficients[i] / 2 - row[input_count];
    for (int64_t j = i + 1; j < input_count; j++) product += row[j] * coefficients[j];
    sum += 2 * coefficients[i] * product;
  }
  return fmax(sum, 0);
}

/// Ridge regression towards the `coefficients` on entry. `penalty` is relative to the total weight.
static void SolveRidge(int64_t count, const double *moments, double penalty, double *coefficients)
{
  const int64_t order = count + 1;
  // The second term makes a group with few points fall back on its prior.
  const double diagonal = penalty * (moments[(count - 1) * order + count - 1] + (double)count) + 1e-3;
  PetscBLASInt size = (PetscBLASInt)count, column_count = 1, info;
  double gram[MAX_INPUT_COUNT * MAX_INPUT_COUNT];
  for (int64_t i = 0; i < count; i++) {
    for (int64_t j = i; j < count; j++) gram[i * count + j] = moments[i * order + j];
    gram[i * count + i] += diagonal;
    coefficients[i] = moments[i * order + count] + diagonal * coefficients[i];
  }
  LAPACKpotrf_("L", &size, gram, &size, &info);
  LAPACKpotrs_("L", &size, &column_count, gram, &size, coefficients, &size, &info);
}

/// Sets pooled [groups][moments] to the means of the groups' moments under a Gaussian kernel of the logarithm
/// of the lead.
static void PoolMoments(const MfpLinearModel *model, const double *moments, double *pooled)
{
  const int64_t count = GetMomentCount(model);
  double log_leads[MAX_GROUP_COUNT] = {};
  for (int lead = 1; lead <= model->layout->data->horizon; lead++) log_leads[model->groups[lead]] = log(lead);
  for (int group = 0; group < model->group_count; group++)
    for (int other = 0; other < model->group_count; other++) {
      const double weight = exp(-PetscSqr((log_leads[group] - log_leads[other]) / POOLING_BANDWIDTH) / 2);
      for (int64_t k = 0; k < count; k++) pooled[group * count + k] += weight * moments[other * count + k];
    }
}

/// The moments of all groups, each [groups][moments].
typedef struct {
  double *train, *pooled, *validation;
} GroupMoments;

/// Shrinks the coefficients of each group towards those of the pooled moments, and those towards 0.
static void SolveGroups(MfpLinearModel *model, const GroupMoments *all_moments)
{
  const int64_t count = model->input_count, order = count + 1;
  for (int group = 0; group < model->group_count; group++) {
    const double *moments = all_moments->train + group * GetMomentCount(model);
    double *coefficients = model->coefficients + group * order;
    for (int64_t i = 0; i < count; i++) coefficients[i] = 0;
    SolveRidge(count, all_moments->pooled + group * GetMomentCount(model), model->penalties[0], coefficients);
    SolveRidge(count, moments, model->penalties[1], coefficients);
  }
}

/// Sets each group's ratio of the residuals' standard deviation to the smoothing forecast's.
static void FitDeviations(MfpLinearModel *model, const double *all_moments)
{
  const int64_t count = model->input_count, order = count + 1;
  for (int group = 0; group < model->group_count; group++) {
    const double *moments = all_moments + group * GetMomentCount(model);
    const double point_count = moments[order * order + 1], prior_count = (double)count / 4;
    double *coefficients = model->coefficients + group * order;
    const double ratio = ComputeResidual(count, moments, coefficients) / (moments[order * order] + 1e-30);
    coefficients[count] = sqrt((point_count * ratio + prior_count) / (point_count + prior_count));
  }
}

/// Decreases penalty `index`, and keeps a smaller one only if it reduces the validation error by 0.5%.
static void SelectPenalty(MfpLinearModel *model, int index, const GroupMoments *moments)
{
  static const double penalties[] = {100, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-5};
  double min_error = INFINITY, best_penalty = penalties[0];
  for (size_t k = index == 0; k < PETSC_STATIC_ARRAY_LENGTH(penalties); k++) {
    double error = 0;
    model->penalties[index] = penalties[k];
    SolveGroups(model, moments);
    for (int64_t group = 0; group < model->group_count; group++)
      error += ComputeResidual(model->input_count, moments->validation + group * GetMomentCount(model),
                               model->coefficients + group * (model->input_count + 1));
    if (error >= 0.995 * min_error) continue;
    min_error = error;
    best_penalty = penalties[k];
  }
  model->penalties[index] = best_penalty;
}

PetscErrorCode MfpLinearModelFit(MfpLinearModel *model, MPI_Comm comm, MfpWindowBatch *batch,
                                 MfpWindowSample train, const MfpWindowSample *validation)
{
  const int64_t length = model->group_count * GetMomentCount(model);
  MfpPool scratch;
  GroupMoments moments;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(batch->pool, &scratch));
  PetscCall(MfpAllocate(scratch, length, &moments.train));
  PetscCall(MfpAllocate(scratch, length, &moments.pooled));
  PetscCall(MfpAllocate(scratch, length, &moments.validation));
  PetscCall(ComputeMoments(model, comm, batch, train, MAX_TRAINING_POINTS, moments.train));
  PoolMoments(model, moments.train, moments.pooled);
  if (validation) {
    PetscCall(ComputeMoments(model, comm, batch, *validation, MAX_VALIDATION_POINTS, moments.validation));
    for (int index = 0; index < 2; index++) SelectPenalty(model, index, &moments);
  }
  SolveGroups(model, &moments);
  // A refit keeps the deviations, since the mixture's spread was fitted to them.
  if (validation) FitDeviations(model, moments.train);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The model is fitted to complete, clean histories, and amplifies noise that they did not have.
static double GetReliability(const MfpFeatureLayout *layout, int channel, const MfpColumnHistory *history)
{
  const double excess =
      MfpColumnHistoryGetLogRoughness(history) - layout->statistics[channel].max_log_roughness;
  return MfpColumnHistoryGetSufficiency(history, &layout->config) *
         exp(-fmin(PetscSqr(fmax(excess, 0) / 0.3), 30));
}

static PetscErrorCode PredictBatch(void *state, const MfpWindowBatch *batch, MfpMemberForecast *forecasts)
{
  const MfpLinearModel *model = state;
  double inputs[MAX_INPUT_COUNT] = {}, reliability = 1;
  for (int index = 0; index < batch->selected.count; index++) {
    const MfpForecastPoint *point = &batch->selected.points[index];
    const MfpLeadForecasts *lead = &batch->forecasts[index];
    const int step = (int)point->lead;
    double median = lead->smoothed, deviation = 0;
    if (index == 0 || point[-1].query != point->query)
      reliability = GetReliability(model->layout, point->channel,
                                   MfpWindowBatchGetHistory(batch, point->window, point->channel));
    ComputeInputs(model, batch, index, inputs);
    for (int lead_step = step; (float)lead_step < point->lead + 1; lead_step++) {
      const double *coefficients =
          model->coefficients + (int64_t)model->groups[lead_step] * (model->input_count + 1);
      const double weight = 1 - fabs((double)point->lead - lead_step);
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int k = 0; k < model->input_count; k++) sum += coefficients[k] * inputs[k];
      median += weight * sum;
      deviation += weight * coefficients[model->input_count];
      if (lead_step == model->layout->data->horizon) break;
    }
    forecasts[index] = (MfpMemberForecast){
        .function = MfpCreateSymmetricFunction(median, deviation * GetResidualScale(lead)),
        .reliability = reliability};
  }
  return PETSC_SUCCESS;
}

MfpMember MfpLinearModelGetMember(MfpLinearModel *model)
{
  return (MfpMember){.name = "linear", .prior_weight = 1, .state = model, .predict = PredictBatch};
}

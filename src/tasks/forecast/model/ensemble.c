#include "tasks/forecast/model/ensemble.h"

#include "tasks/forecast/baselines/statistical.h"

/// Limits the points of one batch of predictions, so that their features stay in the cache.
constexpr int MAX_PREDICTED_POINT_COUNT = 4096;

PetscErrorCode MfpEnsembleSetUp(MfpEnsemble self, const MfpEnsembleConfig *config, int64_t max_window_count,
                                int64_t seed)
{
  MfpForecaster base = &self->base;
  const MfpDataset *data = &base->data;
  int count = 0;

  PetscFunctionBegin;
  self->config = *config;
  PetscCall(MfpFeatureLayoutCreate(base->pool, data, config->features, &self->layout));
  PetscCall(MfpPanelCreate(base->pool, &self->layout, config->coupling, config->series_names, &self->panel));
  PetscCall(MfpWindowBatchCreate(base->pool, &self->layout, max_window_count, &self->batch));
  PetscCall(MfpParametersCreate(base->pool, &self->parameters));
  for (; count < config->network_count; count++) {
    PetscCall(MfpForecastNetworkCreate(self->parameters, &self->batch, &self->panel, config->networks[count],
                                       &self->networks[count]));
    self->members[count] = MfpForecastNetworkGetMember(self->networks[count]);
  }
  PetscCall(MfpParametersSetUp(self->parameters, seed));
  PetscCall(MfpLinearModelCreate(base->pool, &self->layout, &self->linear));
  self->members[count++] = MfpLinearModelGetMember(&self->linear);
  self->members[count++] = mfp_smoothing_member;
  self->members[count++] = mfp_seasonal_naive_member;
  self->members[count++] = mfp_last_value_member;
  self->mixture = (MfpMixture){.member_count = count, .horizon = data->horizon};

  base->batch_comm = base->comm;
  base->is_writer = true;
  base->context = (int)config->features.context;
  base->capacity = PetscClipInterval(MAX_PREDICTED_POINT_COUNT / data->horizon / data->target_count, 1,
                                     self->batch.capacity);
  base->season = (int)PetscMax(config->features.periods[0], 1);
  base->max_example_count = INT_MAX;
  PetscCall(MfpPathDependenceCreate(base->pool, data->horizon, data->target_count, &base->dependence));
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpEnsembleReadsAllColumns(MfpEnsemble self, const double *weights)
{
  for (int k = 0; k < self->config.network_count; k++)
    if (weights[k] > 0 && self->config.networks[k].shape.joint_width) return true;
  return false;
}

PetscErrorCode MfpEnsembleEvaluateMembers(MfpEnsemble self)
{
  const int64_t point_count = self->batch.selected.count;

  PetscFunctionBegin;
  PetscCall(MfpGrowArray(self->base.pool, self->mixture.member_count * point_count + 1, &self->forecasts));
  for (int m = 0; m < self->mixture.member_count; m++)
    if (self->mixture.weights[m] > 0 || m >= self->config.network_count)
      PetscCall(
          self->members[m].predict(self->members[m].state, &self->batch, self->forecasts + m * point_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEnsembleAttach(MfpForecaster forecaster, MfpPool pool)
{
  return MfpPanelAttach(&((MfpEnsemble)forecaster)->panel, pool, forecaster->comm);
}

static MfpPredictiveLaw DenormalizeFunction(MfpQuantileFunction function, const MfpColumnHistory *history)
{
  function.median = history->center + history->scale * function.median;
  for (int side = 0; side < 2; side++) {
    function.slopes[side] *= history->scale;
    function.curvatures[side] *= history->scale;
  }
  return (MfpPredictiveLaw){.function = function,
                            .lower_bound = history->lower_bound,
                            .upper_bound = history->upper_bound,
                            .is_integer = history->is_integer};
}

PetscErrorCode MfpEnsemblePredict(MfpForecaster forecaster, MfpHistoryNoise noise)
{
  MfpEnsemble self = (MfpEnsemble)forecaster;
  const MfpWindowBatch *batch = &self->batch;
  const int64_t target_count = forecaster->data.target_count;
  const MfpPredictions *predictions = &forecaster->predictions;

  PetscFunctionBegin;
  PetscCall(MfpWindowBatchLoad(
      &self->batch, predictions->count, predictions->windows,
      (MfpBatchOptions){.loads_all_columns = MfpEnsembleReadsAllColumns(self, self->mixture.weights),
                        .noise = noise}));
  PetscCall(MfpEnsembleEvaluateMembers(self));
  const MfpMemberForecast *linear =
      self->forecasts + (int64_t)self->config.network_count * batch->selected.count;
  for (int i = 0; i < batch->selected.count; i++) {
    const MfpForecastPoint *point = &batch->selected.points[i];
    const MfpColumnHistory *history = MfpWindowBatchGetHistory(batch, point->window, point->channel);
    const int64_t index =
        (predictions->first_rows[point->window] + point->row_offset) * target_count + point->channel;
    predictions->laws[index] = DenormalizeFunction(
        MfpMixtureCombine(&self->mixture, self->forecasts + i, batch->selected.count, point->lead), history);
    predictions->linear_means[index] = history->center + history->scale * linear[i].function.median;
    predictions->last_values[point->window * target_count + point->channel] =
        history->center + history->scale * history->values[0];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

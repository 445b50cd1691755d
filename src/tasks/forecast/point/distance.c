#include "tasks/forecast/point/distance.h"

#include "tasks/forecast/features/knots.h"
#include "tasks/forecast/predictors/wasserstein.h"

/// The cost of the exact distance is cubic in the number of points.
enum { MAX_MONITORED_COUNT = 64, WINDOW_COUNT = 32, TIME_COUNT = 4 };

static int64_t GetPathValueCount(const MfpPointConfig *config)
{
  return (config->settings.steps + 1) * config->settings.predictors * config->data->target_count;
}

/// Collective over particle_comm. Integrates one population over one window, with noise.
static PetscErrorCode IntegratePaths(MfpPointForecaster forecaster, int view, MfpWindow window,
                                     const MfpSamplingOptions *options, double *paths)
{
  PetscFunctionBegin;
  PetscCall(
      MfpPointForecasterEvaluate(forecaster, 1, &window, options, 1u << (MFP_RIDGE_COUNT + view), nullptr));
  PetscCall(MfpPredictorsGatherPopulation(forecaster->populations[view].engine, 0, paths, nullptr, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpUpdateMonitorCreate(MfpPool pool, const MfpPointConfig *config, MfpUpdateMonitor *monitor)
{
  const int predictor_count = (int)config->settings.predictors;
  PetscFunctionBegin;
  monitor->stride = PetscMax(1, (predictor_count + MAX_MONITORED_COUNT - 1) / MAX_MONITORED_COUNT);
  monitor->count = predictor_count / monitor->stride;
  const int64_t length = (int64_t)config->view_count * monitor->count * config->data->target_count;
  PetscCall(MfpAllocate(pool, GetPathValueCount(config), &monitor->paths));
  PetscCall(MfpAllocate(pool, length, &monitor->before));
  PetscCall(MfpAllocate(pool, length, &monitor->after));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpUpdateMonitorMeasureDistance(MfpUpdateMonitor *monitor, MfpPointForecaster forecaster,
                                               MfpWindow window, bool after, double *distance)
{
  const MfpPointConfig *config = &forecaster->config;
  const int64_t target_count = config->data->target_count, length = monitor->count * target_count;
  const double *last =
      monitor->paths + GetPathValueCount(config) - config->settings.predictors * target_count;
  const MfpSamplingOptions options = {.random = true, .iteration = MFP_SCORING_ITERATION};
  double sum = 0, count = 0;
  PetscFunctionBegin;
  for (int v = 0; v < config->view_count; v++) {
    if (!forecaster->populations[v].engine) continue;
    count++;
    double *states = (after ? monitor->after : monitor->before) + v * length, squared_distance = 0;
    PetscCall(IntegratePaths(forecaster, v, window, &options, monitor->paths));
    for (int64_t i = 0; i < monitor->count; i++)
      PetscCall(
          PetscArraycpy(states + i * target_count, last + i * monitor->stride * target_count, target_count));
    if (after)
      PetscCall(MfpComputeWassersteinSquared((int)target_count, monitor->count, monitor->before + v * length,
                                             monitor->count, states, &squared_distance));
    sum += squared_distance;
  }
  if (after) *distance = sqrt(sum / count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Creates a copy of the model with forecast.reference_predictors predictors.
static PetscErrorCode CreateReferenceForecaster(MfpPool pool, MfpPointForecaster forecaster,
                                                MfpPointForecaster *reference)
{
  MfpPointConfig config = forecaster->config;
  PetscFunctionBegin;
  config.settings.predictors = config.settings.reference_predictors;
  PetscCall(MfpPointForecasterCreate(pool, &forecaster->grid, &config, 1, 0, reference));
  PetscCall(PetscArraycpy((*reference)->parameters->value, forecaster->parameters->value,
                          forecaster->parameters->length));
  MfpParametersPackWeights((*reference)->parameters);
  PetscCall(PetscArraycpy((*reference)->ridges, forecaster->ridges, MFP_RIDGE_COUNT));
  for (int v = 0; v < config.view_count; v++)
    (*reference)->populations[v].branch.features.inverse_change_scale =
        forecaster->populations[v].branch.features.inverse_change_scale;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpComputeMeanFieldDistance(MfpPointForecaster forecaster, MfpWindowSample sample,
                                           int64_t seed, double *squared_distance)
{
  const MfpForecastSettings *settings = &forecaster->config.settings;
  const int view = (int)(MfpPointForecasterGetMainPopulation(forecaster) - forecaster->populations),
            target_count = forecaster->config.data->target_count;
  const int predictor_count = (int)settings->predictors,
            reference_count = (int)settings->reference_predictors, step_count = (int)settings->steps;
  const MfpKnotPosition origin =
      MfpFindKnotPosition(forecaster->batch.knots, step_count, 0, (MfpKnotPosition){0});
  const int first_step = origin.left + (origin.weight > 0);
  double squares[TIME_COUNT][WINDOW_COUNT] = {0}, *paths, *reference_paths;
  MfpPointForecaster reference;
  MfpPool scratch;
  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(forecaster->pool, &scratch));
  PetscCall(CreateReferenceForecaster(scratch, forecaster, &reference));
  PetscCall(MfpAllocate(scratch, GetPathValueCount(&forecaster->config), &paths));
  PetscCall(MfpAllocate(scratch, GetPathValueCount(&reference->config), &reference_paths));
  sample = MfpWindowSampleLimitCount(sample, WINDOW_COUNT);
  MfpBatchIterator iterator = MfpBatchIteratorCreate(&sample, forecaster->grid.world,
                                                     forecaster->grid.batch_comm, 1, "Wasserstein window");
  while (MfpBatchIteratorAdvance(&iterator)) {
    const int64_t i = iterator.batch.first;
    MfpSamplingOptions options = {true, seed, MFP_SCORING_ITERATION, i};
    PetscCall(IntegratePaths(forecaster, view, MfpWindowSampleGetWindow(&sample, i), &options, paths));
    options.iteration++;
    PetscCall(
        IntegratePaths(reference, view, MfpWindowSampleGetWindow(&sample, i), &options, reference_paths));
    for (int k = 0; k < TIME_COUNT; k++) {
      const int64_t step = first_step + k * (step_count - first_step) / (TIME_COUNT - 1);
      PetscCall(MfpComputeWassersteinSquared(
          target_count, predictor_count, paths + step * predictor_count * target_count, reference_count,
          reference_paths + step * reference_count * target_count, &squares[k][i]));
    }
  }
  PetscCall(iterator.error);
  PetscCall(MfpAllreduceSum(forecaster->grid.batch_comm, (int64_t)TIME_COUNT * WINDOW_COUNT, squares[0]));
  *squared_distance = 0;
  for (int k = 0; k < TIME_COUNT; k++) {
    PetscCall(PetscSortReal((PetscInt)sample.count, squares[k]));
    *squared_distance = fmax(*squared_distance, squares[k][sample.count / 2]);
  }
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/forecast/point/training.h"

#include "base/log.h"
#include "base/phase.h"
#include "io/store/checkpoint.h"
#include "tasks/forecast/point/calibration.h"
#include "tasks/forecast/point/distance.h"

/// The best parameters of each population in one stage, which is the first training or the refit.
typedef struct {
  MfpReal *parameters;
  double errors[MFP_MAX_VIEWS];
  int64_t iterations[MFP_MAX_VIEWS]; ///< the iteration at which each was saved
} BestParameters;

struct MfpPointTraining_ {
  MfpRun run;
  MfpPointForecaster forecaster;
  const MfpTrainSettings *settings;
  const MfpFitSamples *samples;
  MfpTrainer trainer;
  MfpTrainResult outcome;
  MfpWindowSample train, validation;
  MfpRange local_range;    ///< this batch rank's range of a batch
  int64_t completed_count; ///< iterations of the current stage
  double *uniform_samples;
  MfpWindow *windows;
  MfpReal *initial_parameters;
  BestParameters first, refit;
  MfpUpdateMonitor monitor;
};

/// Limits the number of validation windows.
enum { MAX_VALIDATION_BATCHES = 32 };

MfpTrainSettings MfpPointTrainingGetDefaults(const MfpPointConfig *config, const MfpFitSamples *samples)
{
  MfpTrainSettings s = {
      .iterations = 2000, .batch = 32, .learning_rate = 3e-3, .final_rate = 0.02, .clip = 3};
  if (config->settings.agent == MFP_AGENT_CYLINDRICAL) {
    const int64_t epochs = 12;
    s.batch = PetscClipInterval(4096 / config->data->target_count, 8, 64);
    s.iterations = 100 * PetscClipInterval(epochs * samples->truncated.count / s.batch / 100, 5, 40);
    s.weight_decay = 0.3;
    s.averaging = 0.995;
  }
  // Validation then takes under a tenth of the time.
  s.validate_every =
      25 * PetscClipInterval(samples->validation.count / s.batch / 4, 1, MAX_VALIDATION_BATCHES / 4);
  return s;
}

/// A batch is a stratified sample of the training windows, with one window in each stratum.
static PetscErrorCode EvaluateLoss(void *task, int64_t iteration, double *partial_loss)
{
  MfpPointTraining t = task;
  MfpPointForecaster f = t->forecaster;
  const MfpPointConfig *config = &f->config;
  const double batch = (double)t->settings->batch, population_count = batch * config->view_count;
  const MfpRidge *reference_ridge =
      &f->ridges[config->statistics.min_unit > 0 ? MFP_RIDGE_CENTRED : MFP_RIDGE_BEST];
  const bool huber = config->settings.loss == MFP_LOSS_HUBER;
  const MfpRandomStream stream = {(uint32_t)t->run->settings.seed, MFP_DRAW_BATCH, (uint32_t)iteration};
  MfpForecastLoss loss = {.weight = 1 / (population_count * config->statistics.mean_target_count),
                          .terminal_weight = config->settings.terminal_weight /
                                             (population_count * config->data->target_count),
                          .huber_delta = huber ? 1.25 * sqrt(reference_ridge->error + 1e-4) : INFINITY};
  PetscFunctionBegin;
  t->completed_count = iteration + 1;
  MFP_SIMD(MfpRandomUniform)(stream, t->local_range.first, t->local_range.count, t->uniform_samples);
  for (int64_t offset = 0; offset < t->local_range.count; offset += f->batch.capacity) {
    const int count = (int)PetscMin(f->batch.capacity, t->local_range.count - offset);
    MfpSamplingOptions options = {true, t->run->settings.seed, iteration, t->local_range.first + offset,
                                  t->train.noise};
    options.noise.seed -= iteration;
    for (int w = 0; w < count; w++) {
      const double position = ((double)(options.first_sample + w) + t->uniform_samples[offset + w]) / batch;
      const int64_t index = (int64_t)(position * (double)t->train.count);
      t->windows[w] = MfpWindowSampleGetWindow(&t->train, PetscMin(index, t->train.count - 1));
    }
    PetscCall(MfpPointForecasterEvaluate(f, count, t->windows, &options, MFP_POPULATIONS_MASK, &loss));
  }
  *partial_loss = loss.sum;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SaveBestParameters(MfpPointTraining t, int view, BestParameters *best)
{
  MfpPointForecaster f = t->forecaster;
  const MfpRange range = f->populations[view].parameters;
  PetscFunctionBegin;
  best->iterations[view] = t->completed_count;
  PetscCall(PetscArraycpy(best->parameters + range.first, f->parameters->value + range.first, range.count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets `error` to the minimum over the populations.
static PetscErrorCode ComputeValidationError(void *task, double *error)
{
  MfpPointTraining t = task;
  double products[MFP_MAX_POINT_MEMBERS][MFP_MAX_POINT_MEMBERS];
  PetscFunctionBegin;
  PetscCall(MfpComputeErrorProducts(t->forecaster, &t->validation, MFP_POPULATIONS_MASK, true, products));

  *error = INFINITY;
  for (int v = 0; v < t->forecaster->config.view_count; v++) {
    const double view_error = products[MFP_RIDGE_COUNT + v][MFP_RIDGE_COUNT + v];
    *error = fmin(*error, view_error);
    if (t->completed_count > 0 && view_error >= t->first.errors[v]) continue;
    t->first.errors[v] = view_error;
    PetscCall(SaveBestParameters(t, v, &t->first));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A refit has no validation windows, so this returns the best error of the first training.
static PetscErrorCode SaveRefitParameters(void *task, double *error)
{
  MfpPointTraining t = task;
  PetscFunctionBegin;

  for (int v = 0; v < t->forecaster->config.view_count; v++)
    if (t->completed_count <= t->first.iterations[v]) PetscCall(SaveBestParameters(t, v, &t->refit));
  *error = t->outcome.best_error;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode MeasureUpdate(void *task, bool after, double *distance)
{
  MfpPointTraining t = task;
  return MfpUpdateMonitorMeasureDistance(
      &t->monitor, t->forecaster, MfpWindowSampleGetWindow(&t->train, t->train.count / 2), after, distance);
}

static PetscErrorCode FreezePopulations(void *task)
{
  MfpPointForecaster f = ((MfpPointTraining)task)->forecaster;
  for (int v = 0; v < f->config.view_count; v++)
    if (f->populations[v].engine) MfpPredictorsFreezePopulation(f->populations[v].engine);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpPointTrainingCreate(MfpRun run, MfpPointForecaster f, const MfpTrainSettings *settings,
                                      const MfpFitSamples *samples, MfpPointTraining *training)
{
  const MfpForecastSettings *forecast = &f->config.settings;
  const MfpObjective objective = {
      EvaluateLoss, ComputeValidationError, forecast->predictors ? MeasureUpdate : nullptr,
      forecast->predictors && forecast->equilibrium == MFP_FORECAST_NASH ? FreezePopulations : nullptr};
  MfpPointTraining t;
  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &t));
  *t = (struct MfpPointTraining_){
      .run = run,
      .forecaster = f,
      .settings = settings,
      .samples = samples,
      .train = samples->truncated,
      .validation =
          MfpWindowSampleLimitCount(samples->validation, (double)(MAX_VALIDATION_BATCHES * settings->batch)),
      .local_range = MfpPartitionRange(settings->batch, f->grid.batch_rank_count, f->grid.batch_rank)};

  PetscCall(MfpAllocate(run->pool, t->local_range.count, &t->uniform_samples));
  PetscCall(MfpAllocate(run->pool, f->batch.capacity, &t->windows));
  PetscCall(MfpAllocate(run->pool, f->parameters->length, &t->first.parameters));
  if (forecast->refit) {
    PetscCall(MfpAllocate(run->pool, f->parameters->length, &t->refit.parameters));
    PetscCall(MfpAllocate(run->pool, f->parameters->length, &t->initial_parameters));
    PetscCall(PetscArraycpy(t->initial_parameters, f->parameters->value, f->parameters->length));
  }
  // The forecasts of the members, their mean and the intervals; and the five arrays of the refit's optimiser.
  const double value_count =
      (double)f->batch.capacity * f->config.data->horizon * f->config.data->target_count;
  PetscCall(MfpPoolDeclareMemory(run->pool,
                                 value_count * (f->member_count + 2) * sizeof(double) +
                                     forecast->refit * 5.0 * sizeof(MfpReal) * (double)f->parameters->length,
                                 MFP_MEMORY_PERSISTENT));
  PetscCall(MfpPoolDeclareMemory(
      run->pool, MfpRidgesEstimateSelectionBytes(f->grid.world, samples, f->config.statistics.min_unit),
      MFP_MEMORY_TRANSIENT));
  PetscCall(MfpUpdateMonitorCreate(run->pool, &f->config, &t->monitor));
  PetscCall(MfpTrainerCreate(run, "train", settings, f->parameters, &objective, t, &t->trainer));
  *training = t;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RunStage(MfpPointTraining t, const char *stage, MfpTrainer trainer,
                               BestParameters *best, MfpTrainResult *outcome)
{
  MfpParameters parameters = t->forecaster->parameters;
  const int view_count = t->forecaster->config.view_count;
  PetscFunctionBegin;
  PetscCall(MfpFormatString(t->run->pool, &stage, "%s/kept", stage));
  PetscCall(MfpCheckpointRegisterGroupArray(t->run, stage, "parameters",
                                            MFP_REPLICATED(MFP_REAL_TYPE, nullptr, parameters->length),
                                            best->parameters));
  PetscCall(MfpCheckpointRegisterGroupArray(t->run, stage, "errors",
                                            MFP_REPLICATED(MFP_FLOAT64, nullptr, view_count), best->errors));
  PetscCall(MfpCheckpointRegisterGroupArray(
      t->run, stage, "iterations", MFP_REPLICATED(MFP_INT64, nullptr, view_count), best->iterations));
  t->completed_count = 0;
  PetscCall(MfpTrainerRun(trainer, outcome));
  for (const MfpPopulation *p = t->forecaster->populations; p < t->forecaster->populations + view_count; p++)
    if (p->engine) MfpPredictorsDiscardActivations(p->engine);
  PetscCall(PetscArraycpy(parameters->value, best->parameters, parameters->length));
  MfpParametersPackWeights(parameters);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointTrainingRun(MfpPointTraining t)
{
  static const char *const centering_names[] = {"uncentred", "centred on the latest value",
                                                "centred on the mean"};
  MfpPointForecaster f = t->forecaster;
  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SOLVE);
  PetscCall(MfpRidgesSelect(f->pool, f->grid.world, t->samples, f->config.statistics.min_unit, f->ridges));
  for (int v = 0; v < f->config.view_count; v++)
    PetscCall(MfpFeaturesCalibrate(&f->populations[v].branch.features, f->grid.world, t->samples->train,
                                   &f->history));
  MfpPhaseEnd();
  const MfpRidgeConfig ridge_config = f->ridges[MFP_RIDGE_BEST].config;
  MfpLog(f->grid.world, "ridge regression: from %s, %s, penalty %g",
         ridge_config.joint ? "all channels" : "each channel alone", centering_names[ridge_config.scaling],
         ridge_config.penalty);
  PetscCall(RunStage(t, "train", t->trainer, &t->first, &t->outcome));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointTrainingRefit(MfpPointTraining t)
{
  const MfpObjective objective = {EvaluateLoss, SaveRefitParameters};
  MfpPointForecaster f = t->forecaster;
  MfpTrainer trainer;
  const char *stage;
  PetscFunctionBegin;
  PetscCall(MfpWindowSampleCreate(f->pool, f->config.data, MFP_SPLIT_ALL, f->config.context, &t->train));
  t->train.noise = t->samples->train.noise;
  MfpLog(f->grid.world, "refitting on all %" PRId64 " windows", t->train.count);
  MfpPhaseBegin(MFP_PHASE_SOLVE);
  PetscCall(MfpRidgesRefit(f->pool, f->grid.world, t->train, f->ridges));
  MfpPhaseEnd();
  if (f->config.settings.agent != MFP_AGENT_PAPER)
    PetscCall(
        MfpWindowSampleCreateTruncated(f->pool, f->config.data, MFP_SPLIT_ALL, f->config.context, &t->train));
  t->train.noise = t->samples->train.noise;
  PetscCall(PetscArraycpy(f->parameters->value, t->initial_parameters, f->parameters->length));
  // The stage name includes the iteration count, so extending the first training restarts the refit.
  PetscCall(MfpFormatString(f->pool, &stage, "refit_%" PRId64, t->outcome.iteration_count));
  PetscCall(MfpTrainerCreate(t->run, stage, t->settings, f->parameters, &objective, t, &trainer));
  PetscCall(RunStage(t, stage, trainer, &t->refit, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointTrainingReport(MfpPointTraining t, MfpFile results)
{
  PetscFunctionBegin;
  PetscCall(MfpTrainerReport(t->trainer, results));
  PetscCall(MfpRunReportInteger(t->run, nullptr, "best_iteration", t->outcome.best_iteration));
  PetscFunctionReturn(PETSC_SUCCESS);
}

int64_t MfpPointTrainingGetBestIteration(MfpPointTraining t, int member)
{
  return member < MFP_RIDGE_COUNT ? 0 : t->first.iterations[member - MFP_RIDGE_COUNT];
}

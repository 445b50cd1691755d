#include "tasks/forecast/model/training.h"

#include "base/log.h"
#include "base/phase.h"
#include "base/progress.h"
#include "base/seed.h"
#include "io/store/checkpoint.h"
#include "tasks/forecast/features/periods.h"
#include "tasks/forecast/model/calibration.h"
#include "tasks/forecast/model/design.h"
#include "tasks/forecast/model/ensemble_file.h"
#include "train/trainer.h"

constexpr int MAX_VALIDATION_WINDOW_COUNT = 768;

/// Validation can stop a network too early, and so few passes over the windows do not overfit.
constexpr double MIN_REFIT_EPOCH_COUNT = 4;

/// A smaller relative decrease of the validation loss is no improvement.
constexpr double MIN_IMPROVEMENT = 0.001;

/// With fewer training windows, only the statistical members forecast.
constexpr int MIN_TRAINING_WINDOW_COUNT = 8;

/// A member with this prior weight is scored, but the mixture drops it.
constexpr double NEGLIGIBLE_WEIGHT = 1e-12;

/// The parameters that each network retains in one stage, which is the first training or the refit.
typedef struct {
  MfpReal *parameters;
  double losses[MFP_MAX_NETWORK_COUNT];      ///< on the validation windows
  int64_t iterations[MFP_MAX_NETWORK_COUNT]; ///< at which each was saved
} RetainedParameters;

typedef struct {
  struct MfpEnsemble_ ensemble;
  MfpRun run;
  const char *stage;
  MfpTrainSettings settings;
  MfpFitSamples samples;
  MfpWindowSample train; ///< of the current stage
  MfpTrainer trainer;
  MfpTrainResult result;
  MfpCalibrationScores scores;
  MfpReal *initial_parameters;
  RetainedParameters first, refit;
  bool is_refitting;
  int64_t completed_count;                         ///< iterations of the current stage
  int64_t refit_iterations[MFP_MAX_NETWORK_COUNT]; ///< 0 for a network that the mixture does not use
} *EnsembleTraining;

/// Returns the number of iterations that a strongly regularized network needs, and does not overfit in. A
/// small validation split can miss its gain, which comes late.
static int64_t GetWarmUpLength(const MfpDataset *data, int64_t window_count)
{
  return (int64_t)fmin(250 * sqrt(PetscMin(data->target_count, 8)),
                       (double)window_count * data->target_count / 2);
}

/// Sets is_active [network_count] to 1 for the networks that train in `iteration`, and to 0 for the others.
/// In the first stage, a network stops once it has not improved for a number of validations that grows with
/// its age.
static void SelectActiveNetworks(EnsembleTraining self, int64_t iteration, double *is_active)
{
  const int64_t interval = self->settings.validate_every;
  const int64_t min_count = GetWarmUpLength(&self->ensemble.base.data, self->samples.truncated.count);
  for (int k = 0; k < self->ensemble.config.network_count; k++)
    is_active[k] = self->is_refitting
                       ? iteration < self->refit_iterations[k]
                       : interval == 0 || iteration < interval * (PetscMax(self->first.iterations[k] * 3 / 2,
                                                                           min_count - 4 * interval) /
                                                                      interval +
                                                                  4);
}

static bool HasConverged(void *task, int64_t iteration)
{
  EnsembleTraining self = task;
  double is_active[MFP_MAX_NETWORK_COUNT];
  SelectActiveNetworks(self, iteration, is_active);
  for (int k = 0; k < self->ensemble.config.network_count; k++)
    if (is_active[k] > 0) return false;
  return true;
}

/// A batch is a stratified sample of the training windows, with one window in each stratum.
static PetscErrorCode EvaluateLoss(void *task, int64_t iteration, double *loss)
{
  EnsembleTraining self = task;
  MfpEnsemble ensemble = &self->ensemble;
  const int64_t batch_size = self->settings.batch, seed = self->run->settings.seed;
  const MfpRange range =
      MfpWindowSampleGetLocalRange(&(MfpWindowSample){.count = batch_size}, self->run->comm);
  const double weight = 1.0 / (double)(batch_size * ensemble->config.network_count);
  double is_active[MFP_MAX_NETWORK_COUNT], offsets[MFP_MAX_PREDICTED_WINDOW_COUNT];
  MfpWindow windows[MFP_MAX_PREDICTED_WINDOW_COUNT];

  PetscFunctionBegin;
  self->completed_count = iteration + 1;
  SelectActiveNetworks(self, iteration, is_active);
  bool has_decoder = false;
  for (int k = 0; k < ensemble->config.network_count; k++)
    has_decoder = has_decoder || (is_active[k] > 0 && ensemble->config.networks[k].shape.decoder_width);
  for (int64_t first = range.first; first < range.first + range.count && self->train.count;
       first += ensemble->batch.capacity) {
    const int count = (int)PetscMin(ensemble->batch.capacity, range.first + range.count - first);
    MfpRandomStream stream = {.seed = seed, .purpose = MFP_DRAW_BATCH, .iteration = (uint32_t)iteration};
    MFP_SIMD(MfpRandomUniform)(stream, first, count, offsets);
    for (int w = 0; w < count; w++) {
      const double position = ((double)(first + w) + offsets[w]) / (double)batch_size;
      const int64_t index = (int64_t)(position * (double)self->train.count);
      windows[w] = MfpWindowSampleGetWindow(&self->train, PetscMin(index, self->train.count - 1));
    }
    stream.purpose = MFP_DRAW_DATA;
    stream.sample = (uint32_t)first;
    PetscCall(MfpWindowBatchLoad(
        &ensemble->batch, count, windows,
        (MfpBatchOptions){.is_sampled = true,
                          .loads_all_columns = MfpEnsembleReadsAllColumns(ensemble, is_active),
                          .omits_lead_features = !has_decoder,
                          .augmentation = ensemble->base.settings.augmentation,
                          .stream = stream,
                          .noise = self->train.noise}));
    stream.purpose = MFP_DRAW_DROPOUT;
    for (int k = 0; k < ensemble->config.network_count; k++) {
      stream.component = (uint32_t)k;
      if (is_active[k] > 0)
        PetscCall(
            MfpForecastNetworkAccumulateLoss(ensemble->networks[k], &ensemble->batch, weight, &stream, loss));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RetainNetwork(EnsembleTraining self, int network, RetainedParameters *retained)
{
  const MfpRange range = MfpForecastNetworkGetParameterRange(self->ensemble.networks[network]);
  PetscFunctionBegin;
  retained->iterations[network] = self->completed_count;
  PetscCall(PetscArraycpy(retained->parameters + range.first, self->ensemble.parameters->value + range.first,
                          range.count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Retains each network that has improved. `error` is the mean over the networks of their validation losses.
static PetscErrorCode ValidateNetworks(void *task, double *error)
{
  EnsembleTraining self = task;
  MfpEnsemble ensemble = &self->ensemble;
  const int count = ensemble->config.network_count;
  const MfpWindowSample sample =
      MfpWindowSampleLimitCount(self->samples.validation, MAX_VALIDATION_WINDOW_COUNT);
  MfpBatchIterator iterator = MfpBatchIteratorCreate(&sample, self->run->comm, self->run->comm,
                                                     ensemble->batch.capacity, "validation window");
  double is_active[MFP_MAX_NETWORK_COUNT], losses[MFP_MAX_NETWORK_COUNT] = {};

  PetscFunctionBegin;
  SelectActiveNetworks(self, self->completed_count - 1, is_active);
  while (MfpBatchIteratorAdvance(&iterator)) {
    PetscCall(MfpWindowBatchLoadSample(&ensemble->batch, &sample, iterator.batch,
                                       MfpEnsembleReadsAllColumns(ensemble, is_active)));
    for (int k = 0; k < count; k++)
      if (is_active[k] > 0)
        PetscCall(MfpForecastNetworkAccumulateLoss(ensemble->networks[k], &ensemble->batch,
                                                   1 / (double)sample.count, nullptr, &losses[k]));
  }
  PetscCall(iterator.error);
  PetscCall(MfpAllreduceSum(self->run->comm, count, losses));
  *error = 0;
  for (int k = 0; k < count; k++) {
    *error += (is_active[k] > 0 ? losses[k] : self->first.losses[k]) / count;
    if (is_active[k] == 0 ||
        (self->completed_count > 0 && losses[k] >= (1 - MIN_IMPROVEMENT) * self->first.losses[k]))
      continue;
    self->first.losses[k] = losses[k];
    PetscCall(RetainNetwork(self, k, &self->first));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A refit has no validation windows, so `error` is the best of the first training.
static PetscErrorCode RetainRefittedNetworks(void *task, double *error)
{
  EnsembleTraining self = task;
  PetscFunctionBegin;
  for (int k = 0; k < self->ensemble.config.network_count; k++)
    if (self->completed_count <= self->refit_iterations[k]) PetscCall(RetainNetwork(self, k, &self->refit));
  *error = self->result.best_error;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Fits everything but the networks and the mixture to the windows of self->train, which lie in `split`.
static PetscErrorCode FitStatistics(EnsembleTraining self, MfpSplit split, const MfpWindowSample *validation)
{
  MfpEnsemble ensemble = &self->ensemble;
  MfpProgress progress = MfpProgressBegin(self->run->comm, "set-up step", 0, 4);

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SOLVE);
  PetscCall(MfpFeatureLayoutMeasureRows(&ensemble->layout, self->run->comm, split));
  PetscCall(MfpWindowBatchMeasureWindows(&ensemble->batch, self->run->comm, self->train, &ensemble->layout));
  PetscCall(MfpProgressUpdate(&progress, 1));
  PetscCall(
      MfpWindowBatchSelectTransforms(&ensemble->batch, self->run->comm, self->train, &ensemble->layout));
  if (ensemble->config.coupling != MFP_PANEL_UNCOUPLED)
    PetscCall(MfpPanelFit(&ensemble->panel, self->run->comm, split));
  PetscCall(MfpProgressUpdate(&progress, 2));
  PetscCall(MfpEnsembleAttach(&ensemble->base, ensemble->base.pool));
  for (int k = 0; k < ensemble->config.network_count; k++)
    PetscCall(MfpHistoryFeaturesCalibrate(MfpForecastNetworkGetFeatures(ensemble->networks[k]),
                                          self->run->comm, &ensemble->batch, self->train));
  PetscCall(MfpProgressUpdate(&progress, 3));
  PetscCall(MfpLinearModelFit(&ensemble->linear, self->run->comm, &ensemble->batch, self->train, validation));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Runs `trainer` and sets the parameters to the retained ones. `name` is the stage's group in checkpoints.
static PetscErrorCode RunStage(EnsembleTraining self, const char *name, MfpTrainer trainer,
                               RetainedParameters *retained, MfpTrainResult *result)
{
  MfpParameters parameters = self->ensemble.parameters;
  const int count = self->ensemble.config.network_count;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(self->run->pool, &name, "%s/retained", name));
  PetscCall(MfpCheckpointRegisterGroupArray(self->run, name, "parameters",
                                            MFP_REPLICATED(MFP_REAL_TYPE, nullptr, parameters->length),
                                            retained->parameters));
  PetscCall(MfpCheckpointRegisterGroupArray(self->run, name, "losses",
                                            MFP_REPLICATED(MFP_FLOAT64, nullptr, count), retained->losses));
  PetscCall(MfpCheckpointRegisterGroupArray(self->run, name, "iterations",
                                            MFP_REPLICATED(MFP_INT64, nullptr, count), retained->iterations));
  self->completed_count = 0;
  PetscCall(MfpTrainerRun(trainer, result));
  PetscCall(PetscArraycpy(parameters->value, retained->parameters, parameters->length));
  MfpParametersPackWeights(parameters);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets the mixture to its prior. A trained member counts for less the fewer windows it has seen. Under
/// forecast.coupling = auto, the coupled network takes part only if it validates better than its uncoupled
/// copy.
static void ResetMixture(EnsembleTraining self)
{
  MfpEnsemble ensemble = &self->ensemble;
  const int last = ensemble->config.network_count - 1;
  const double window_count = (double)self->samples.truncated.count;
  const double trust =
      window_count < MIN_TRAINING_WINDOW_COUNT ? NEGLIGIBLE_WEIGHT : window_count / (window_count + 50);
  MfpMixture *mixture = &ensemble->mixture;
  mixture->log_spreads[0] = mixture->log_spreads[1] = 0;
  for (int m = 0; m < mixture->member_count; m++)
    mixture->weights[m] = ensemble->members[m].prior_weight * (m <= last + 1 ? trust : 1);
  if (ensemble->config.networks[last].shape.is_coupled && !ensemble->config.networks[0].shape.is_coupled &&
      !(self->first.losses[last] < 0.995 * self->first.losses[0]))
    mixture->weights[last] = NEGLIGIBLE_WEIGHT;
}

static PetscErrorCode TrainModel(MfpForecaster forecaster)
{
  EnsembleTraining self = (EnsembleTraining)forecaster;
  const char *name;

  PetscFunctionBegin;
  PetscCall(FitStatistics(self, MFP_SPLIT_TRAIN, &self->samples.validation));
  PetscCall(MfpFormatString(forecaster->pool, &name, "%strain", self->stage));
  PetscCall(RunStage(self, name, self->trainer, &self->first, &self->result));
  if (self->run->stopped || self->settings.check_gradient) PetscFunctionReturn(PETSC_SUCCESS);
  ResetMixture(self);
  PetscCall(MfpEnsembleCalibrate(&self->ensemble, 1, &self->samples.validation, &self->scores));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void LogMembers(EnsembleTraining self, const char *title)
{
  const MfpEnsemble ensemble = &self->ensemble;
  MfpLog(self->run->comm, "%-16s %16s %7s %15s", "member", title, "weight", "best iteration");
  for (int m = 0; m < ensemble->mixture.member_count; m++)
    MfpLog(self->run->comm, "%-16s %16.5g %7.3f %15" PRId64, ensemble->members[m].name,
           self->scores.member_crps[m], ensemble->mixture.weights[m],
           m < ensemble->config.network_count ? self->first.iterations[m] : 0);
  MfpLog(self->run->comm, "%-16s %16.5g   spread factor %.2f at the first lead, %.2f at the last", "mixture",
         self->scores.crps, exp(ensemble->mixture.log_spreads[0]), exp(ensemble->mixture.log_spreads[1]));
}

static PetscErrorCode ReportTraining(MfpForecaster forecaster, MfpFile results)
{
  EnsembleTraining self = (EnsembleTraining)forecaster;
  const MfpEnsemble ensemble = &self->ensemble;
  const MfpCalibrationScores *scores = &self->scores;
  const int count = ensemble->mixture.member_count, network_count = ensemble->config.network_count;
  const MfpSlab slab = MFP_REPLICATED(MFP_FLOAT64, "part", count);
  const char *names[MFP_MAX_MEMBER_COUNT];
  int64_t iterations[MFP_MAX_MEMBER_COUNT] = {};
  double coupled_weight = 0;

  PetscFunctionBegin;
  PetscCall(MfpTrainerReport(self->trainer, results));
  PetscCall(MfpRunReportInteger(self->run, nullptr, "best_iteration", self->result.best_iteration));
  if (!results) PetscFunctionReturn(PETSC_SUCCESS);
  LogMembers(self, "validation CRPS");
  for (int m = 0; m < count; m++) names[m] = ensemble->members[m].name;
  for (int k = 0; k < network_count; k++) {
    iterations[k] = self->first.iterations[k];
    if (ensemble->config.networks[k].shape.is_coupled) coupled_weight += ensemble->mixture.weights[k];
  }
  PetscCall(MfpFileWriteStrings(results, "parts/name", (MfpList){count, names}));
  PetscCall(MfpFileWrite(results, "parts/validation_crps", slab, scores->member_crps));
  PetscCall(MfpFileWrite(results, "parts/validation_mse", slab, scores->member_mse));
  PetscCall(MfpFileWrite(results, "parts/weight", slab, ensemble->mixture.weights));
  PetscCall(
      MfpFileWrite(results, "parts/best_iteration", MFP_REPLICATED(MFP_INT64, "part", count), iterations));
  PetscCall(MfpRunReportReal(self->run, nullptr, "coupled_weight", coupled_weight));
  if (isnan(scores->crps)) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpRunReportReal(self->run, nullptr, "validation_crps", scores->crps));
  PetscCall(MfpRunReportReal(self->run, nullptr, "validation_mse", scores->mse));
  PetscCall(MfpRunReportReal(self->run, nullptr, "validation_linear_mse", scores->member_mse[network_count]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Selects the windows of `split` that have any history and any target.
static PetscErrorCode SelectAllWindows(EnsembleTraining self, MfpSplit split, int min_history,
                                       MfpWindowSample *sample)
{
  const MfpForecaster base = &self->ensemble.base;
  PetscFunctionBegin;
  *sample = (MfpWindowSample){.noise = self->samples.validation.noise};
  PetscCall(
      MfpWindowsCreate(base->pool, &base->data, split, base->context, min_history, 1, &sample->windows));
  sample->count = sample->range.count = sample->windows.count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Gives each network that the mixture uses as many iterations as served it best, and more for the further
/// data.
static void ScheduleRefit(EnsembleTraining self, MfpTrainSettings *settings)
{
  const double growth = sqrt((double)self->train.count / (double)PetscMax(self->samples.truncated.count, 1));
  const double min_count =
      MIN_REFIT_EPOCH_COUNT * (double)self->samples.truncated.count / (double)settings->batch;
  const double warm_up_length =
      (double)GetWarmUpLength(&self->ensemble.base.data, self->samples.truncated.count);
  settings->iterations = 0;
  for (int k = 0; k < self->ensemble.config.network_count; k++) {
    const bool is_regularized = self->ensemble.config.networks[k].input_dropout >= 0.2;
    const double count =
        fmin(fmax(1.2 * (double)self->first.iterations[k], fmax(min_count, is_regularized * warm_up_length)),
             (double)self->settings.iterations);
    self->refit_iterations[k] =
        self->ensemble.mixture.weights[k] > 0 ? llround(fmin(growth, 1.5) * count) : 0;
    settings->iterations = PetscMax(settings->iterations, self->refit_iterations[k]);
  }
  settings->validate_every = PetscMax(5, settings->iterations / 50);
}

static PetscErrorCode RefitModel(MfpForecaster forecaster)
{
  EnsembleTraining self = (EnsembleTraining)forecaster;
  MfpParameters parameters = self->ensemble.parameters;
  MfpWindowSample held_out[2] = {self->samples.validation};
  MfpTrainSettings settings = self->settings;
  MfpTrainer trainer;
  const char *name;

  PetscFunctionBegin;
  // The test rows are the latest that no member has seen, so they join in choosing the final mixture.
  PetscCall(SelectAllWindows(self, MFP_SPLIT_TEST, 2, &held_out[1]));
  ResetMixture(self);
  PetscCall(MfpEnsembleCalibrate(&self->ensemble, 2, held_out, &self->scores));
  // A refitted member is reliable where it was not before, so it keeps only the weight that it has had in
  // effect.
  PetscCall(PetscArraycpy(self->ensemble.mixture.weights, self->scores.mean_fractions, MFP_MAX_MEMBER_COUNT));
  // Part of a spread above 1 corrects errors of the first members that the refitted ones will not repeat.
  const double allowance = MfpGetLogSpreadAllowance(self->scores.horizon_count);
  for (int k = 0; k < 2; k++)
    self->ensemble.mixture.log_spreads[k] =
        fmin(self->ensemble.mixture.log_spreads[k], (self->ensemble.mixture.log_spreads[k] + allowance) / 2);
  LogMembers(self, "held-out CRPS");
  PetscCall(SelectAllWindows(self, MFP_SPLIT_ALL, 2, &self->train));
  MfpLog(self->run->comm, "refitting on all %" PRId64 " windows", self->train.count);
  PetscCall(FitStatistics(self, MFP_SPLIT_ALL, nullptr));
  ScheduleRefit(self, &settings);
  self->is_refitting = true;
  PetscCall(PetscArraycpy(parameters->value, self->initial_parameters, parameters->length));
  // The name includes the iteration count, so extending the first training restarts the refit.
  PetscCall(MfpFormatString(forecaster->pool, &name, "%srefit_%" PRId64, self->stage,
                            self->result.iteration_count));
  PetscCall(MfpTrainerCreate(self->run, name, &settings, parameters,
                             &(MfpObjective){.evaluate = EvaluateLoss, .validate = RetainRefittedNetworks},
                             self, &trainer));
  PetscCall(RunStage(self, name, trainer, &self->refit, nullptr));
  // A spread below 1 may only have corrected the first members. The refitted members have seen the test rows,
  // so the spread that they need there is a lower bound.
  if (!self->run->stopped) PetscCall(MfpEnsembleRaiseSpread(&self->ensemble, &held_out[1]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Small datasets get fewer iterations and a stronger weight decay.
static MfpTrainSettings GetTrainDefaults(const MfpDataset *data, int64_t window_count)
{
  constexpr int64_t epoch_count = 24;
  const int64_t batch_size = PetscClipInterval(4096 / data->target_count, 8, 64);
  const int64_t iterations =
      100 * PetscClipInterval(
                PetscMax(epoch_count * window_count / batch_size, GetWarmUpLength(data, window_count)) / 100,
                3, 30);
  return (MfpTrainSettings){.iterations = window_count < MIN_TRAINING_WINDOW_COUNT ? 0 : iterations,
                            .batch = batch_size,
                            .validate_every = PetscClipInterval(iterations / 20, 20, 100),
                            .learning_rate = 4e-3,
                            .final_rate = 0.02,
                            .weight_decay =
                                PetscClipInterval(round(300 / sqrt((double)window_count + 1)) / 10, 0.3, 2),
                            .clip = 3,
                            .averaging = iterations < 1000 ? 0.97 : 0.99};
}

static PetscErrorCode SelectSamples(EnsembleTraining self)
{
  const MfpForecaster base = &self->ensemble.base;
  const MfpDataset *data = &base->data;
  const int min_history = PetscMax(2, PetscMin(data->context / 2, MfpDatasetGetMaxLength(data) / 4));
  MfpFitSamples *samples = &self->samples;

  PetscFunctionBegin;
  PetscCall(MfpFitSamplesCreate(base->pool, data, min_history, samples));
  samples->truncated.noise = samples->validation.noise =
      (MfpHistoryNoise){.standard_deviation = base->settings.training_noise,
                        .row_fraction = base->settings.noisy_share,
                        .seed = MfpDeriveSeed(self->run->settings.seed, "training noise", 0)};
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Declares what training, calibration and prediction allocate later.
static PetscErrorCode DeclareMemory(MfpEnsemble ensemble)
{
  const MfpForecaster base = &ensemble->base;
  const double point_count = (double)base->capacity * base->data.horizon * base->data.target_count;
  // The refit's optimiser holds five copies of the parameters, and the refit has its own fields.
  const double byte_count =
      base->settings.refit * 5.0 * sizeof(MfpReal) * (double)ensemble->parameters->length +
      (1 + base->settings.refit) * MfpPanelEstimateFieldBytes(&ensemble->panel) +
      MfpWindowBatchEstimateGrowthBytes(&ensemble->batch, point_count) +
      point_count * ensemble->mixture.member_count * sizeof(MfpMemberForecast);

  PetscFunctionBegin;
  PetscCall(MfpPoolDeclareMemory(base->pool, byte_count, MFP_MEMORY_PERSISTENT));
  PetscCall(
      MfpPoolDeclareMemory(base->pool, MfpEnsembleEstimateCalibrationBytes(ensemble), MFP_MEMORY_TRANSIENT));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEnsembleCreateForTraining(MfpRun run, const struct MfpForecaster_ *base, const char *stage,
                                            uint64_t *checksum, MfpForecaster *forecaster)
{
  static const MfpForecasterOperations operations = {.train = TrainModel,
                                                     .report = ReportTraining,
                                                     .refit = RefitModel,
                                                     .save = MfpEnsembleSave,
                                                     .attach = MfpEnsembleAttach,
                                                     .predict = MfpEnsemblePredict};
  EnsembleTraining self;
  MfpEnsembleConfig config;
  MfpNetwork network = {};
  const char *name;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(base->pool, 1, &self));
  MfpEnsemble ensemble = &self->ensemble;
  const MfpDataset *data = &ensemble->base.data;
  ensemble->base = *base;
  ensemble->base.operations = &operations;
  self->run = run;
  self->stage = stage;
  PetscCall(SelectSamples(self));
  const MfpTrainSettings defaults = GetTrainDefaults(data, self->samples.truncated.count);
  PetscCall(MfpTrainSettingsRead(run->deck, &defaults, &self->settings));
  PetscCall(
      MfpEnsembleConfigSelect(run, data, &base->settings, self->samples.truncated.count, &config, &network));
  PetscCall(MfpEnsembleSetUp(ensemble, &config, MFP_MAX_PREDICTED_WINDOW_COUNT, run->settings.seed));
  if (config.coupling == MFP_PANEL_NETWORK)
    PetscCall(MfpPanelSetNetwork(&ensemble->panel, run->comm, &network));
  *checksum ^= network.checksum;
  self->samples.truncated.windows.context = self->samples.validation.windows.context = ensemble->base.context;
  self->train = self->samples.truncated;
  ensemble->base.min_test_history =
      data->context ? data->context : PetscMin(ensemble->base.context, data->horizon);
  ensemble->base.only_checks_gradient = self->settings.check_gradient;

  MfpParameters parameters = ensemble->parameters;
  PetscCall(MfpAllocate(base->pool, parameters->length, &self->first.parameters));
  PetscCall(MfpAllocate(base->pool, parameters->length, &self->refit.parameters));
  PetscCall(MfpAllocate(base->pool, parameters->length, &self->initial_parameters));
  PetscCall(PetscArraycpy(self->initial_parameters, parameters->value, parameters->length));
  PetscCall(MfpFormatString(base->pool, &name, "%strain", stage));
  PetscCall(MfpTrainerCreate(
      run, name, &self->settings, parameters,
      &(MfpObjective){.evaluate = EvaluateLoss, .validate = ValidateNetworks, .has_converged = HasConverged},
      self, &self->trainer));
  PetscCall(DeclareMemory(ensemble));
  MfpEnsembleDescribe(ensemble);
  *forecaster = &ensemble->base;
  PetscFunctionReturn(PETSC_SUCCESS);
}

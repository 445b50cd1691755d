#include "tasks/forecast/point/driver.h"

#include "base/log.h"
#include "base/phase.h"
#include "tasks/forecast/features/periods.h"
#include "tasks/forecast/point/calibration.h"
#include "tasks/forecast/point/distance.h"
#include "tasks/forecast/point/examples.h"
#include "tasks/forecast/point/magnitudes.h"
#include "tasks/forecast/point/model_file.h"
#include "tasks/forecast/point/training.h"

/// Limits the values of the predictors' paths in the examples of results.h5.
constexpr int64_t MAX_PATH_VALUE_COUNT = 1 << 22;

typedef struct {
  struct MfpForecaster_ base;
  MfpPointForecaster point;
  MfpRun run; ///< nullptr for a loaded model, which does not use the fields below
  MfpPointTraining training;
  MfpTrainSettings settings;
  MfpFitSamples samples;
} *PointDriver;

static PetscErrorCode SelectUnits(MfpRun run, MfpPointConfig *config)
{
  MfpForecastSettings *settings = &config->settings;
  MfpMagnitudes magnitudes;
  PetscFunctionBegin;
  PetscCall(MfpMagnitudesMeasure(run->pool, config->data, &magnitudes));
  if (settings->units == MFP_AUTO) {
    const bool relative = magnitudes.disparate && settings->agent != MFP_AGENT_PAPER;
    settings->units = relative ? MFP_UNITS_RELATIVE : MFP_UNITS_COMMON;
    PetscCall(MfpDeckResolveDefault(run->deck, "forecast.units", relative ? "relative" : "common"));
    if (relative)
      MfpLog(run->comm, "the series differ widely in size, so each window is measured by its own");
  }
  if (settings->units == MFP_UNITS_RELATIVE) config->statistics.min_unit = magnitudes.min_unit;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SelectContext(MfpRun run, MfpPointConfig *config)
{
  PetscFunctionBegin;
  config->context = config->data->context;
  if (config->context) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_SOLVE);
  if (run->check_only) PetscCall(MfpComputeMaxContext(run->pool, config->data, &config->context));
  else
    PetscCall(
        MfpSelectContext(run->pool, run->comm, config->data, config->statistics.min_unit, &config->context));
  MfpPhaseEnd();
  MfpLog(run->comm, "context: %s %d steps, chosen on the validation windows",
         run->check_only ? "up to" : "the last", config->context);
  PetscCall(MfpDeckResolveDefault(run->deck, "data.context", "%d", config->context));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SelectConfig(MfpRun run, MfpPointConfig *config, MfpFitSamples *samples)
{
  const MfpDataset *data = config->data;
  PetscFunctionBegin;
  PetscCall(SelectUnits(run, config));
  PetscCall(SelectContext(run, config));
  PetscCall(MfpWindowsDescribe(run->comm, data, config->context, config->context, true));
  PetscCall(MfpFitSamplesCreate(run->pool, data, config->context, samples));
  if (samples->validation_kind == MFP_VALIDATION_TRUNCATED)
    MfpLog(run->comm,
           "the validation split has few complete windows, so those with a truncated horizon are included");
  if (samples->validation_kind == MFP_VALIDATION_FROM_TRAINING)
    MfpLog(run->comm, "the validation split has no window with an observed target, so the last fifth of "
                      "the training windows replaces it");
  // The seed differs from that of the test windows' noise. Format-1 checkpoints depend on it.
  samples->train.noise = samples->truncated.noise = samples->validation.noise =
      (MfpHistoryNoise){config->settings.training_noise, config->settings.noisy_share, ~run->settings.seed};
  if (config->settings.agent == MFP_AGENT_PAPER) samples->truncated = samples->train;
  PetscCall(MfpTrainingStatisticsCompute(run->pool, run->comm, samples->train, &config->statistics));
  PetscCall(MfpViewsSelect(run->pool, run->deck, &config->settings, data, config->context,
                           &config->view_count, config->views));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void DescribeModel(MfpPointForecaster f)
{
  const MfpForecastSettings *settings = &f->config.settings;
  MfpLog(f->grid.world,
         "model: %d population%s of %" PRId64 " predictors, %" PRId64 " time steps, %" PRId64
         " parameters; ranks: %d x %d (batch x population)",
         f->config.view_count, f->config.view_count == 1 ? "" : "s", settings->predictors, settings->steps,
         f->parameters->parameter_count, f->grid.batch_rank_count, f->grid.particle_rank_count);
}

static PetscErrorCode WriteMembers(MfpPointForecaster f, MfpPointTraining training,
                                   const MfpValidationErrors *errors, MfpFile results)
{
  const char *names[MFP_MAX_POINT_MEMBERS];
  int64_t best_iterations[MFP_MAX_POINT_MEMBERS];
  const MfpSlab slab = MFP_REPLICATED(MFP_FLOAT64, "part", f->member_count);
  PetscFunctionBegin;
  MfpLog(f->grid.world, "%-14s %14s %7s %14s", "member", "validation MSE", "weight", "best iteration");
  for (int member = 0; member < f->member_count; member++) {
    names[member] = MfpPointForecasterGetMemberName(f, member);
    best_iterations[member] = MfpPointTrainingGetBestIteration(training, member);
    MfpLog(f->grid.world, "%-14s %14.5g %7.3f %14" PRId64, names[member], errors->members[member],
           f->weights[member], best_iterations[member]);
  }
  PetscCall(MfpFileWriteStrings(results, "parts/name", (MfpList){f->member_count, names}));
  PetscCall(MfpFileWrite(results, "parts/validation_mse", slab, errors->members));
  PetscCall(MfpFileWrite(results, "parts/weight", slab, f->weights));
  PetscCall(MfpFileWrite(results, "parts/best_iteration", MFP_REPLICATED(MFP_INT64, "part", f->member_count),
                         best_iterations));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode TrainModel(MfpForecaster forecaster)
{
  return MfpPointTrainingRun(((PointDriver)forecaster)->training);
}

/// Also fits the member weights and the intervals.
static PetscErrorCode ReportTraining(MfpForecaster forecaster, MfpFile results)
{
  PointDriver self = (PointDriver)forecaster;
  const MfpWindowSample validation =
      MfpWindowSampleLimitCount(self->samples.validation, 256.0 * (double)self->settings.batch);
  MfpValidationErrors errors;
  PetscFunctionBegin;
  PetscCall(MfpPointTrainingReport(self->training, results));
  if (!results) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpPointForecasterCalibrate(self->point, &validation, &errors));
  PetscCall(WriteMembers(self->point, self->training, &errors, results));
  PetscCall(MfpRunReportReal(self->run, nullptr, "validation_mse", errors.ensemble));
  PetscCall(MfpRunReportReal(self->run, nullptr, "validation_linear_mse", errors.members[MFP_RIDGE_BEST]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RefitModel(MfpForecaster forecaster)
{
  return MfpPointTrainingRefit(((PointDriver)forecaster)->training);
}

static PetscErrorCode SaveModel(MfpForecaster forecaster, MfpFile file, [[maybe_unused]] const char *prefix)
{
  return MfpPointForecasterSave(((PointDriver)forecaster)->point, file);
}

static PetscErrorCode PredictWindows(MfpForecaster forecaster, MfpHistoryNoise noise)
{
  MfpPointForecaster point = ((PointDriver)forecaster)->point;
  const MfpDataset *data = &forecaster->data;
  const MfpPredictions *predictions = &forecaster->predictions;
  const int64_t target_count = data->target_count;
  const bool has_bounds = !isnan(data->lower_bound);
  PetscFunctionBegin;
  PetscCall(MfpPointForecasterEvaluate(
      point, predictions->count, predictions->windows, &(MfpSamplingOptions){.noise = noise},
      MfpPointForecasterGetActiveMask(point) | 1U << MFP_RIDGE_BEST, nullptr));
  for (int64_t i = 0; i < predictions->first_rows[predictions->count] * target_count; i++) {
    const double mean = data->mean[i % target_count], scale = data->scale[i % target_count];
    const double slope = scale * point->half_widths[i] / MFP_NORMAL_SCORE_95;
    predictions->laws[i] = (MfpPredictiveLaw){
        .function = {.median = mean + scale * point->forecasts[i], .slopes = {slope, slope}},
        .lower_bound = has_bounds ? data->lower_bound : -INFINITY,
        .upper_bound = has_bounds ? data->upper_bound : INFINITY};
    predictions->linear_means[i] = mean + scale * point->member_forecasts[MFP_RIDGE_BEST][i];
  }
  for (int64_t i = 0; i < predictions->count * target_count; i++)
    predictions->last_values[i] =
        data->mean[i % target_count] + data->scale[i % target_count] * point->batch.last[i];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteExamples(MfpForecaster forecaster, const MfpWindowSample *sample, MfpFile results,
                                    const char *group)
{
  return MfpPointExamplesWrite(((PointDriver)forecaster)->point, sample, results, group);
}

static PetscErrorCode ReportTest(MfpForecaster forecaster, MfpRun run, const MfpWindowSample *test)
{
  double squared_distance;
  PetscFunctionBegin;
  if (!forecaster->settings.reference_predictors) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpComputeMeanFieldDistance(((PointDriver)forecaster)->point, *test, run->settings.seed,
                                        &squared_distance));
  PetscCall(MfpRunReportReal(run, nullptr, "wasserstein_squared", squared_distance));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Completes the base from self->point. The sample paths have the prior dependence.
static PetscErrorCode SetUpBase(PointDriver self, MfpForecaster *forecaster)
{
  static const MfpForecasterOperations operations = {.train = TrainModel,
                                                     .report = ReportTraining,
                                                     .refit = RefitModel,
                                                     .save = SaveModel,
                                                     .predict = PredictWindows,
                                                     .write_examples = WriteExamples,
                                                     .report_test = ReportTest};
  MfpForecaster base = &self->base;
  const MfpPointForecaster point = self->point;
  const MfpForecastSettings *settings = &point->config.settings;
  const int64_t path_value_count = (settings->steps + 1) * settings->predictors * base->data.target_count;
  PetscFunctionBegin;
  base->operations = &operations;
  base->batch_comm = point->grid.batch_comm;
  base->is_writer = point->grid.particle_rank == 0;
  base->context = base->min_test_history = point->config.context;
  base->capacity = point->batch.capacity;
  base->season = MfpCalendarGetShortestPeriod(&base->data.calendar, base->context);
  base->max_example_count = (int)(MAX_PATH_VALUE_COUNT / (path_value_count + 1));
  PetscCall(
      MfpPathDependenceCreate(base->pool, base->data.horizon, base->data.target_count, &base->dependence));
  PetscCall(MfpPathDependenceFactorize(&base->dependence, PETSC_COMM_SELF, 0));
  *forecaster = base;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointDriverCreateForTraining(MfpRun run, const struct MfpForecaster_ *base,
                                               MfpForecaster *forecaster)
{
  PointDriver self;
  MfpProcessGrid grid;
  PetscFunctionBegin;
  PetscCall(MfpAllocate(base->pool, 1, &self));
  self->base = *base;
  self->run = run;
  MfpPointConfig config = {.settings = base->settings, .data = &self->base.data};
  PetscCall(SelectConfig(run, &config, &self->samples));
  const MfpTrainSettings defaults = MfpPointTrainingGetDefaults(&config, &self->samples);
  PetscCall(MfpTrainSettingsRead(run->deck, &defaults, &self->settings));
  PetscCall(MfpProcessGridCreate(run->pool, run->comm, run->settings.ranks_per_population,
                                 self->settings.batch, PetscMax(config.settings.predictors, 1), &grid));
  PetscCall(MfpPointForecasterCreate(run->pool, &grid, &config,
                                     MfpPartitionRange(self->settings.batch, grid.batch_rank_count, 0).count,
                                     run->settings.seed, &self->point));
  PetscCall(MfpPointTrainingCreate(run, self->point, &self->settings, &self->samples, &self->training));
  self->base.only_checks_gradient = self->settings.check_gradient;
  DescribeModel(self->point);
  PetscCall(SetUpBase(self, forecaster));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointDriverLoad(const struct MfpForecaster_ *base, MfpFile file,
                                  int64_t particle_rank_count, MfpForecaster *forecaster)
{
  PointDriver self;
  PetscFunctionBegin;
  PetscCall(MfpAllocate(base->pool, 1, &self));
  self->base = *base;
  PetscCall(MfpPointForecasterLoad(base->pool, base->comm, file, &self->base.data, &base->settings,
                                   particle_rank_count, &self->point));
  PetscCall(SetUpBase(self, forecaster));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "train/trainer.h"

#include "backend/backend.h"
#include "backend/cpu/simd.h"
#include "base/log.h"
#include "base/phase.h"
#include "base/progress.h"
#include "io/store/checkpoint.h"
#include "train/curve.h"
#include "train/gradient_check.h"
#include "train/optimiser.h"

/// Training has diverged if the loss exceeds DIVERGED_FACTOR times its initial magnitude for
/// DIVERGED_ITERATIONS consecutive iterations.
enum { DIVERGED_FACTOR = 100000, DIVERGED_ITERATIONS = 5 };

enum { MAX_RETRY_COUNT = 3, RETRY_RATE_DIVISOR = 3 };

/// The median iteration time is computed over at most this many recent iterations.
enum { TIMING_COUNT = 1023 };

struct MfpTrainer_ {
  MfpRun run;
  const char *name;
  MfpTrainSettings settings;
  double initial_learning_rate; ///< Before any retry.
  MfpObjective objective;
  void *task;
  MfpOptimiser optimiser;
  MfpCurve losses, validations;
  struct {
    int64_t completed, best_iteration, validations, excessive_losses, retries;
  } count;
  struct {
    double loss, first_loss, best_error, seconds, timings[TIMING_COUNT];
  } record;
  MfpTrainResult result;
};

PetscErrorCode MfpTrainerCreate(MfpRun run, const char *name, const MfpTrainSettings *settings,
                                MfpParameters parameters, const MfpObjective *objective, void *task,
                                MfpTrainer *trainer)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, trainer));
  MfpTrainer self = *trainer;
  *self = (struct MfpTrainer_){.run = run,
                               .settings = *settings,
                               .initial_learning_rate = settings->learning_rate,
                               .objective = *objective,
                               .task = task,
                               .losses = {{"iteration", "loss", "gradient_norm", "learning_rate"}},
                               .validations = {{"validation_iteration", "validation",
                                                objective->measure_update ? "wasserstein" : nullptr}},
                               .record = {.best_error = INFINITY}};
  if (settings->check_gradient) self->settings.iterations = 0;
  PetscCall(MfpFormatString(run->pool, &self->name, "%s", name));
  PetscCall(MfpOptimiserCreate(run->pool, run->comm, &self->settings, parameters, &self->optimiser));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsMain(MfpTrainer trainer)
{
  return strcmp(trainer->name, "train") == 0;
}

static void UpdateLearningRate(MfpTrainer trainer)
{
  trainer->settings.learning_rate =
      trainer->initial_learning_rate / pow(RETRY_RATE_DIVISOR, (double)trainer->count.retries);
}

static PetscErrorCode RestoreState(MfpTrainer trainer)
{
  MfpRun run = trainer->run;
  const char *counts_path, *record_path;

  PetscFunctionBegin;
  PetscCall(MfpFormatString(run->pool, &counts_path, "%s/counts", trainer->name));
  PetscCall(MfpFormatString(run->pool, &record_path, "%s/record", trainer->name));
  PetscCall(MfpCheckpointRegisterArray(
      run, counts_path, MFP_REPLICATED(MFP_INT64, nullptr, sizeof trainer->count / sizeof(int64_t)),
      &trainer->count, nullptr));
  PetscCall(MfpCheckpointRegisterArray(
      run, record_path, MFP_REPLICATED(MFP_FLOAT64, nullptr, sizeof trainer->record / sizeof(double)),
      &trainer->record, nullptr));
  UpdateLearningRate(trainer);
  PetscCall(MfpCurveBegin(&trainer->losses, run, trainer->name));
  if (trainer->objective.validate) PetscCall(MfpCurveBegin(&trainer->validations, run, trainer->name));
  PetscCall(MfpOptimiserBegin(&trainer->optimiser, run, trainer->name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Computes the validation error of the averaged parameters, and stores them if it is the lowest so far.
static PetscErrorCode ValidateParameters(MfpTrainer trainer, double distance)
{
  MfpOptimiser *optimiser = &trainer->optimiser;
  const bool is_reduced = optimiser->parameters->reduced_precision,
             averaged = optimiser->mean != optimiser->latest;
  double error;

  PetscFunctionBegin;
  optimiser->parameters->reduced_precision = false;
  if (averaged || is_reduced) PetscCall(MfpOptimiserAllgatherParameters(optimiser, optimiser->mean));
  MfpPhaseBegin(MFP_PHASE_SCORING);
  PetscCall(trainer->objective.validate(trainer->task, &error));
  MfpPhaseEnd();
  optimiser->parameters->reduced_precision = is_reduced;
  if (averaged || is_reduced) PetscCall(MfpOptimiserAllgatherParameters(optimiser, optimiser->latest));
  MfpCheck(isfinite(error), trainer->run->comm,
           "training diverged: the validation error is %g after iteration %" PRId64
           "; lower train.learning_rate",
           error, trainer->count.completed);
  MfpCurveAddRow(&trainer->validations,
                 (double[MFP_CURVE_COLUMN_COUNT]){(double)trainer->count.completed, error, distance});
  trainer->count.validations++;
  if (error < trainer->record.best_error) {
    trainer->record.best_error = error;
    trainer->count.best_iteration = trainer->count.completed;
    MfpBufferCopy(optimiser->best, optimiser->mean, optimiser->local_range.count);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RetryTraining(MfpTrainer trainer)
{
  PetscFunctionBegin;
  trainer->count.retries++;
  UpdateLearningRate(trainer);
  MfpLog(trainer->run->comm,
         "Training diverged at iteration %" PRId64 ". Retrying with the learning rate %.3g.",
         trainer->count.completed + 1, trainer->settings.learning_rate);
  trainer->count.completed = trainer->count.excessive_losses = 0;
  trainer->losses.count = (typeof(trainer->losses.count)){};
  PetscCall(MfpOptimiserReset(&trainer->optimiser));
  PetscCall(trainer->objective.reset(trainer->task));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Sets `diverged` if training is to be retried, and fails if it diverged and cannot be.
static PetscErrorCode CheckDivergence(MfpTrainer trainer, double loss, double gradient_norm, bool *diverged)
{
  const int64_t iteration = trainer->count.completed + 1;
  const bool finite = isfinite(loss) && isfinite(gradient_norm);

  PetscFunctionBegin;
  if (iteration == 1) {
    MfpCheck(finite, trainer->run->comm,
             "the %s is not finite before any training: the model itself blows up, or needs more time steps",
             isfinite(loss) ? "gradient" : "loss");
    trainer->record.first_loss = loss;
  }
  const bool excessive = fabs(loss) > DIVERGED_FACTOR * PetscMax(fabs(trainer->record.first_loss), 1);
  trainer->count.excessive_losses = excessive ? trainer->count.excessive_losses + 1 : 0;
  *diverged = !finite || trainer->count.excessive_losses >= DIVERGED_ITERATIONS ||
              (excessive && iteration == trainer->settings.iterations);
  MfpCheck(!*diverged || (trainer->objective.reset && trainer->count.retries < MAX_RETRY_COUNT),
           trainer->run->comm,
           "training diverged at iteration %" PRId64 ": the loss went from %.3g to %.3g%s; lower "
           "train.learning_rate (now %g)%s",
           iteration, trainer->record.first_loss, loss,
           isfinite(gradient_norm) ? "" : " and its gradient is not finite", trainer->initial_learning_rate,
           isnan(loss) ? ", or, if a formula left its domain as log(a) can, set bounds" : "");
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Calls the objective's measure_update, and adds its duration to `excluded_seconds`.
static PetscErrorCode MeasureUpdate(MfpTrainer trainer, bool after, double *distance,
                                    double *excluded_seconds)
{
  PetscFunctionBegin;
  if (!trainer->objective.measure_update) PetscFunctionReturn(PETSC_SUCCESS);
  *excluded_seconds -= MfpGetTime();
  MfpPhaseBegin(MFP_PHASE_SCORING);
  PetscCall(trainer->objective.measure_update(trainer->task, after, distance));
  MfpPhaseEnd();
  *excluded_seconds += MfpGetTime();
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RunIteration(MfpTrainer trainer)
{
  const MfpParameters parameters = trainer->optimiser.parameters;
  const int64_t iteration = trainer->count.completed, validation_interval = trainer->settings.validate_every;
  const bool validated = trainer->objective.validate &&
                         (iteration + 1 == trainer->settings.iterations ||
                          (validation_interval > 0 && (iteration + 1) % validation_interval == 0));
  const double start = MfpGetTime();
  double loss = 0, gradient_norm, distance = NAN, excluded_seconds = 0;
  bool diverged;

  PetscFunctionBegin;
  MfpBufferZero(parameters->gradient, parameters->length);
  PetscCall(trainer->objective.evaluate(trainer->task, iteration, &loss));
  PetscCall(MfpOptimiserReduceGradient(&trainer->optimiser, &loss, &gradient_norm));
  PetscCall(CheckDivergence(trainer, loss, gradient_norm, &diverged));
  if (diverged) PetscFunctionReturn(RetryTraining(trainer));
  if (validated) PetscCall(MeasureUpdate(trainer, false, &distance, &excluded_seconds));
  PetscCall(MfpOptimiserStep(&trainer->optimiser, iteration, gradient_norm));
  trainer->record.timings[iteration % TIMING_COUNT] = MfpGetTime() - start - excluded_seconds;
  trainer->record.loss = loss;
  trainer->count.completed++;
  MfpCurveAddRow(&trainer->losses, (double[]){(double)trainer->count.completed, loss, gradient_norm,
                                              MfpOptimiserGetLearningRate(&trainer->settings, iteration)});
  if (validated) {
    PetscCall(MeasureUpdate(trainer, true, &distance, &excluded_seconds));
    PetscCall(ValidateParameters(trainer, distance));
  }
  trainer->record.seconds += MfpGetTime() - start;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FinishTraining(MfpTrainer trainer)
{
  const PetscInt count = (PetscInt)PetscMin(trainer->count.completed, TIMING_COUNT);
  const bool validated = trainer->objective.validate;
  double sorted[TIMING_COUNT];

  PetscFunctionBegin;
  PetscCall(MfpOptimiserAllgatherParameters(&trainer->optimiser,
                                            validated ? trainer->optimiser.best : trainer->optimiser.mean));
  memcpy(sorted, trainer->record.timings, sizeof sorted);
  PetscCall(PetscSortReal(count, sorted));
  trainer->result =
      (MfpTrainResult){.iteration_count = trainer->count.completed,
                       .best_iteration = validated ? trainer->count.best_iteration : trainer->count.completed,
                       .loss = trainer->record.loss,
                       .best_error = trainer->record.best_error,
                       .seconds = trainer->record.seconds,
                       .seconds_per_iteration = (sorted[PetscMax(count - 1, 0) / 2] + sorted[count / 2]) / 2};
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A device computes both reduced precisions as TF32. A processor that lacks the requested one uses float32,
/// since emulating it would be slower.
static bool UsesReducedPrecision(MfpTrainer trainer)
{
  const MfpPrecision precision = (MfpPrecision)trainer->settings.precision;

  if (precision == MFP_PRECISION_FLOAT32) return false;
  if (MfpBackendIsDevice() || (precision == MFP_PRECISION_BFLOAT16 && MfpHasBfloat16())) return true;
  if (IsMain(trainer))
    MfpLog(trainer->run->comm, "This processor has no %s instructions, so training uses float32.",
           precision == MFP_PRECISION_BFLOAT16 ? "bfloat16" : "tf32");
  return false;
}

static bool IsComplete(MfpTrainer trainer)
{
  return trainer->count.completed >= trainer->settings.iterations ||
         (trainer->objective.has_converged &&
          trainer->objective.has_converged(trainer->task, trainer->count.completed));
}

PetscErrorCode MfpTrainerRun(MfpTrainer trainer, MfpTrainResult *result)
{
  MfpRun run = trainer->run;

  PetscFunctionBegin;
  // Only the training steps use reduced precision, so that a score is that of the saved model.
  trainer->optimiser.parameters->reduced_precision = UsesReducedPrecision(trainer);
  PetscCall(RestoreState(trainer));
  if (trainer->settings.check_gradient && IsMain(trainer))
    PetscCall(MfpCheckGradient(run, trainer->optimiser.parameters, &trainer->objective, trainer->task));
  if (trainer->objective.validate && trainer->count.validations == 0)
    PetscCall(ValidateParameters(trainer, NAN));

  MfpProgress progress =
      MfpProgressBegin(run->comm, "iteration", trainer->count.completed, trainer->settings.iterations);
  while (!IsComplete(trainer) && !run->stopped) {
    PetscCall(RunIteration(trainer));
    if (trainer->objective.validate)
      MfpProgressPrint(&progress, trainer->count.completed, "loss %.5g  best validation %.5g",
                       trainer->record.loss, trainer->record.best_error);
    else MfpProgressPrint(&progress, trainer->count.completed, "loss %.6g", trainer->record.loss);
    if (!IsComplete(trainer)) PetscCall(MfpCheckpointPoll(run));
    else if (IsMain(trainer)) PetscCall(MfpCheckpointWrite(run));
  }
  trainer->optimiser.parameters->reduced_precision = false;
  PetscCall(FinishTraining(trainer));
  if (result) *result = trainer->result;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrainerReport(MfpTrainer trainer, MfpFile results)
{
  const MfpTrainResult *result = &trainer->result;
  MfpRun run = trainer->run;

  PetscFunctionBegin;
  if (IsMain(trainer)) {
    PetscCall(
        MfpRunReportInteger(run, nullptr, "parameters", trainer->optimiser.parameters->parameter_count));
    PetscCall(MfpRunReportInteger(run, nullptr, "iterations", result->iteration_count));
    if (result->iteration_count > 0) PetscCall(MfpRunReportReal(run, nullptr, "loss", result->loss));
    PetscCall(MfpRunReportReal(run, nullptr, "train_seconds", result->seconds));
    PetscCall(MfpRunReportReal(run, nullptr, "seconds_per_iteration", result->seconds_per_iteration));
  }
  if (!results) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpCurveWrite(&trainer->losses, run->pool, results, trainer->name));
  PetscCall(MfpCurveWrite(&trainer->validations, run->pool, results, trainer->name));
  PetscFunctionReturn(PETSC_SUCCESS);
}

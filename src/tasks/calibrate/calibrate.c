#include "tasks/calibrate/calibrate.h"

#include "base/log.h"
#include "io/store/checkpoint.h"
#include "model/terms.h"
#include "particles/recorder.h"
#include "particles/step_error_report.h"
#include "tasks/calibrate/minimize.h"
#include "tasks/calibrate/uncertainty.h"
#include "train/population_count.h"

enum { MAX_ATTEMPT_COUNT = 3 };

typedef struct {
  MfpRun run;
  MfpFitProblem problem;
  double *values; ///< [parameters]
  int64_t iteration_count;
  MfpFitUncertainty uncertainty;
} Calibration;

static PetscErrorCode ReadProblem(Calibration *self)
{
  static const MfpTermSupport tasks[] = {{.name = "calibrate", .terms = MFP_TERMS_ALL & ~MFP_TERM_STATIONARY},
                                         {.name = "simulate", .terms = MFP_TERMS_ALL}};
  MfpRun run = self->run;
  MfpFitProblem *problem = &self->problem;

  PetscFunctionBegin;
  problem->pool = run->pool;
  PetscCall(MfpModelCreate(MFP_MODEL_CONTEXT(run), true, &problem->model));
  MfpModel model = problem->model;
  PetscCall(MfpModelSetUp(model));
  PetscCall(MfpModelCheckTerms(model, "run.task", PETSC_STATIC_ARRAY_LENGTH(tasks), tasks, 0));
  if (!model->parameter_count)
    PetscCall(MfpDeckRaiseError(run->deck, "run.task",
                                "calibrate needs a parameter(start) in [equations] or [graphons]"));
  PetscCall(MfpObservedSeriesRead(run->pool, model, &problem->series));
  MfpCheck(problem->series.count >= model->parameter_count, run->comm,
           "data.path has %" PRId64 " values, too few for %d parameters", problem->series.count,
           model->parameter_count);
  PetscCall(MfpDeckReadSection(run->deck, &mfp_record_section, &(MfpRecordSettings){}));
  PetscCall(MfpModelResolveParticleCount(model, MFP_DEFAULT_PARTICLE_COUNT));
  problem->plan =
      (MfpSystemPlan){.comm = run->comm,
                      .particle_count = model->settings.particle_count,
                      .seed = run->settings.seed,
                      .antithetic = model->settings.particle_count >= 2 * (int64_t)model->strata.cell_count};
  PetscCall(MfpCountPopulations(run->deck, &problem->plan.population_count));
  PetscCall(MfpFitProblemSetUp(problem));
  const double saved_count = problem->has_adjoint ? (double)model->settings.step_count + 3 : 1;
  PetscCall(MfpRunCheckMemory(run, "model.particles",
                              0x1p-27 * (double)model->settings.particle_count *
                                  (2 + saved_count * model->states.count * problem->plan.population_count)));
  PetscCall(MfpAllocate(run->pool, model->parameter_count, &self->values));
  for (int k = 0; k < model->parameter_count; k++) self->values[k] = model->parameters[k].value;
  MfpLog(run->comm,
         "Fitting %d parameter%s to %" PRId64 " values, with %" PRId64 " particles and gradients from %s.",
         model->parameter_count, model->parameter_count == 1 ? "" : "s", problem->series.count,
         model->settings.particle_count, problem->has_adjoint ? "the adjoint" : "differences");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpFitPoint GetPoint(const Calibration *self)
{
  return (MfpFitPoint){.values = self->values, .particle_count = self->problem.plan.particle_count};
}

/// A solve that stalls short of the minimum is restarted, with a new trust region.
static PetscErrorCode FitParameters(Calibration *self)
{
  MfpRun run = self->run;
  MfpModel model = self->problem.model;

  PetscFunctionBegin;
  PetscCall(MfpCheckpointRegisterArray(run, "calibrate/iterations", MFP_SCALAR(MFP_INT64),
                                       &self->iteration_count, nullptr));
  PetscCall(MfpCheckpointRegisterArray(run, "calibrate/values",
                                       MFP_REPLICATED(MFP_FLOAT64, "parameter", model->parameter_count),
                                       self->values, nullptr));
  for (int attempt = 0; attempt < MAX_ATTEMPT_COUNT; attempt++) {
    PetscCall(MfpFitMinimize(run, &self->problem, self->values, &self->iteration_count));
    if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
    PetscCall(MfpFitEstimateUncertainty(&self->problem, self->values, &self->uncertainty));
    if (self->uncertainty.unconverged < 0) PetscFunctionReturn(PETSC_SUCCESS);
  }
  MfpRaiseError(run->comm,
                "the fit has not converged after %" PRId64
                " iterations, at %s = %g; try other starts, bounds in parameter(), or more model.particles",
                self->iteration_count, model->parameters[self->uncertainty.unconverged].name,
                self->values[self->uncertainty.unconverged]);
}

/// Writes one observable's data, with the model's values at their times, and reports the RMS of the
/// differences.
static PetscErrorCode WriteSeries(const Calibration *self, int observable, MfpFile results)
{
  static const char *const groups[] = {"time", "data", "model"};
  const MfpObservedSeries *series = &self->problem.series;
  const char *name = self->problem.model->observable_names[observable], *path;
  double *columns[3] = {}, sum_of_squares = 0;
  int64_t count = 0;

  PetscFunctionBegin;
  for (int64_t i = 0; i < series->count; i++) {
    if (series->data[i].observable != observable) continue;
    const double difference = self->uncertainty.residuals[i] / series->weights[observable];
    const double row[] = {series->data[i].time, series->data[i].value, series->data[i].value + difference};
    for (int k = 0; k < 3; k++) {
      PetscCall(MfpGrowArray(self->run->pool, count + 1, &columns[k]));
      columns[k][count] = row[k];
    }
    sum_of_squares += PetscSqr(difference);
    count++;
  }
  for (int k = 0; k < 3 && count; k++) {
    PetscCall(MfpFormatString(self->run->pool, &path, "fit/%s/%s", groups[k], name));
    PetscCall(MfpFileWrite(results, path, MFP_REPLICATED(MFP_FLOAT64, "row", count), columns[k]));
  }
  if (count)
    PetscCall(MfpRunReportReal(self->run, "rms_residual", name, sqrt(sum_of_squares / (double)count)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteParameters(const Calibration *self, MfpFile results)
{
  MfpRun run = self->run;
  MfpModel model = self->problem.model;
  const int count = model->parameter_count;
  MfpList names = {.count = count};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, count, &names.items));
  for (int k = 0; k < count; k++) {
    names.items[k] = model->parameters[k].name;
    PetscCall(MfpRunReportReal(run, "fitted", names.items[k], self->values[k]));
    PetscCall(MfpRunReportReal(run, "fitted_error", names.items[k], self->uncertainty.errors[k]));
  }
  PetscCall(MfpFileWriteStrings(results, "fit/parameters", names));
  PetscCall(
      MfpFileWrite(results, "fit/values", MFP_REPLICATED(MFP_FLOAT64, "parameter", count), self->values));
  PetscCall(MfpFileWrite(results, "fit/errors", MFP_REPLICATED(MFP_FLOAT64, "parameter", count),
                         self->uncertainty.errors));
  PetscCall(MfpFileWrite(results, "fit/covariance",
                         MFP_REPLICATED(MFP_FLOAT64, "parameter,other_parameter", count, count),
                         self->uncertainty.covariance));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Records a simulation of the fitted model, and writes it with the fit.
static PetscErrorCode WriteResults(Calibration *self)
{
  MfpRun run = self->run;
  MfpRecorder recorder;
  MfpSystem system;
  MfpFile results;

  PetscFunctionBegin;
  PetscCall(MfpFitCreateSystem(run->pool, &self->problem, GetPoint(self), false, &system));
  PetscCall(MfpRecorderCreate(system, &recorder));
  PetscCall(MfpSystemStart(system, 0, 0, false));
  PetscCall(MfpRecorderSolve(recorder, run->comm));
  PetscCall(MfpReportStepError(run, system->model, system->plan, false));
  PetscCall(MfpRunReportInteger(run, nullptr, "iterations", self->iteration_count));
  PetscCall(MfpRecorderReport(recorder, run));
  PetscCall(MfpRunCreateFile(run, "results.h5", &results));
  PetscCall(MfpRecorderWrite(recorder, results, ""));
  for (int k = 0; k < system->model->observable_count; k++) PetscCall(WriteSeries(self, k, results));
  PetscCall(WriteParameters(self, results));
  PetscCall(MfpFileClose(&results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCalibrateRun(MfpRun run)
{
  Calibration *self;
  MfpSystem system;
  MfpPool scratch;
  bool proceed;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &self));
  self->run = run;
  PetscCall(ReadProblem(self));
  // One system is created first, so that its errors and its memory count before the run begins.
  PetscCall(MfpPoolCreate(run->pool, &scratch));
  PetscCall(MfpFitCreateSystem(scratch, &self->problem, GetPoint(self), self->problem.has_adjoint, &system));
  PetscCall(MfpRunBegin(run, self->problem.series.checksum, &proceed));
  PetscCall(MfpPoolDestroy(&scratch));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(FitParameters(self));
  if (!run->stopped) PetscCall(WriteResults(self));
  PetscFunctionReturn(PETSC_SUCCESS);
}

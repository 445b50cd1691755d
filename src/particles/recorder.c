#include "particles/recorder_private.h"

#include "base/phase.h"
#include "base/progress.h"
#include "io/store/checkpoint.h"
#include "io/text/number.h"
#include "particles/outcome.h"

#define KEY(key, field) MFP_KEY(key, MfpRecordSettings, field, INTEGER)
static const MfpKey keys[] = {
    {KEY("times", time_count), "100",
     "records of observables, trajectories and moments after the initial one; at most one a step", 1, 1e7},
    {KEY("trajectories", trajectory_count), "16",
     "particles, evenly spread over the labels, whose paths are kept", 0, 1e6},
    {MFP_KEY("labels", MfpRecordSettings, labels, LIST), "",
     "keeps the paths of the particles nearest to these labels instead"},
    {KEY("label_bins", label_bin_count), "20", "even bins of labels, for means, variances and histograms", 1,
     1e6},
    {KEY("histograms", histogram_count), "auto",
     "histograms of each state after the initial one; 0 records none, and auto is 10 for up to 100 states", 0,
     1e5},
    {KEY("histogram_bins", histogram_bin_count), "50",
     "cells of a histogram, which spans the state's range at its time", 1, 1e5},
    {KEY("snapshots", snapshot_count), "0",
     "files of all particles that a simulation writes, evenly spaced from start to end; 1 is the end alone",
     0, 1e4},
    {MFP_KEY("step_error", MfpRecordSettings, step_error, CHOICE), "auto",
     "whether a simulation estimates the bias of its time step; auto omits that where a large network makes "
     "it costly",
     .choices = "false|true"},
    {0}};

const MfpSection mfp_record_section = {"record", "what is recorded of a formula model's particles", keys};

enum { MAX_GIB = 4, DEFAULT_HISTOGRAM_COUNT = 10, MAX_HISTOGRAM_STATE_COUNT = 100 };

static PetscErrorCode FindNearestParticle(MfpSystem system, const char *label, int64_t *particle)
{
  const MfpLabels *labels = &system->labels;
  double u = 0;

  PetscFunctionBegin;
  if (!MfpNumberParse(label, &u) || !(u >= 0 && u <= 1))
    PetscCall(
        MfpDeckRaiseError(system->model->deck, "record.labels", "'%.80s' is not a label from 0 to 1", label));
  *particle = PetscMin(MfpLabelsCountBelow(labels, u), labels->global_count - 1);
  if (*particle > 0 &&
      u - MfpLabelsGetLabel(labels, *particle - 1) < MfpLabelsGetLabel(labels, *particle) - u)
    --*particle;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetUpTrajectories(MfpRecorder recorder)
{
  MfpSystem system = recorder->system;
  const MfpVariableSet *controls = &system->model->controls;
  const int64_t count = recorder->settings.trajectory_count, time_count = recorder->settings.time_count + 1;
  double *labels;

  PetscFunctionBegin;
  PetscCall(MfpRecorderAddTimes(recorder, "trajectories/time", time_count - 1));
  PetscCall(MfpRecorderAddArray(recorder, "trajectories/labels",
                                MFP_REPLICATED(MFP_FLOAT64, "particle", count), &labels));
  PetscCall(MfpRecorderAddArray(
      recorder, "trajectories/states",
      MFP_REPLICATED(MFP_FLOAT64, "particle,time,state", count, time_count, system->model->states.count),
      &recorder->state_paths));
  PetscCall(MfpRecorderAddArray(
      recorder, "trajectories/controls",
      MFP_REPLICATED(MFP_FLOAT64, "particle,time,control", count, time_count, controls->count),
      &recorder->control_paths));
  PetscCall(MfpAllocate(system->pool, count, &recorder->tracked_particles));
  for (int64_t k = 0; k < count; k++) {
    recorder->tracked_particles[k] = (2 * k + 1) * system->labels.global_count / (2 * count);
    if (recorder->settings.labels.count)
      PetscCall(
          FindNearestParticle(system, recorder->settings.labels.items[k], &recorder->tracked_particles[k]));
    labels[k] = MfpLabelsGetLabel(&system->labels, recorder->tracked_particles[k]);
  }
  PetscCall(MfpBufferCreate(system->pool,
                            system->labels.local.count * controls->count * system->plan.population_count,
                            &recorder->controls));
  PetscCall(MfpSystemCreateObserver(system, 1, &(MfpOutput){controls->count, controls->variables},
                                    &recorder->control_evaluator));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadSettings(MfpRecorder recorder)
{
  MfpModel model = recorder->system->model;
  const MfpLabels *labels = &recorder->system->labels;
  MfpRecordSettings *settings = &recorder->settings;

  PetscFunctionBegin;
  PetscCall(MfpDeckReadSection(model->deck, &mfp_record_section, settings));
  if (settings->histogram_count == MFP_AUTO)
    settings->histogram_count =
        model->states.count <= MAX_HISTOGRAM_STATE_COUNT ? DEFAULT_HISTOGRAM_COUNT : 0;
  settings->time_count = PetscMin(settings->time_count, model->settings.step_count);
  settings->histogram_count = PetscMin(settings->histogram_count, model->settings.step_count);
  settings->trajectory_count = settings->labels.count
                                   ? settings->labels.count
                                   : PetscMin(settings->trajectory_count, labels->global_count);
  settings->label_bin_count = PetscMin(settings->label_bin_count, labels->global_count / labels->copy_count);
  int64_t level_count = 0;
  for (int k = 0; k < model->finite_state_count; k++) level_count += model->finite_states[k].levels.count;
  const double moment_count = (double)settings->label_bin_count * model->states.count;
  const double values_per_record =
      2 * moment_count + (double)(level_count * settings->label_bin_count) +
      (double)model->observable_count * recorder->population_count +
      (double)settings->trajectory_count * (model->states.count + model->controls.count);
  const double gib =
      0x1p-27 * (values_per_record * (double)settings->time_count +
                 moment_count * (double)(settings->histogram_count * settings->histogram_bin_count));
  MfpCheck(gib <= MAX_GIB, recorder->comm,
           "the records would take %.3g GiB on every rank, and may take %d; lower record.times, "
           "record.trajectories, record.label_bins or record.histograms",
           gib, MAX_GIB);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderCreateForBatch(MfpSystem system, MPI_Comm comm, int population_count,
                                         int first_population, MfpRecorder *created)
{
  MfpModel model = system->model;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(system->pool, 1, created));
  MfpRecorder recorder = *created;
  *recorder = (struct MfpRecorder_){system, comm, population_count, first_population};
  PetscCall(ReadSettings(recorder));
  PetscCall(MfpRecorderSetUpObservables(recorder));
  if (recorder->settings.trajectory_count) PetscCall(SetUpTrajectories(recorder));
  PetscCall(MfpRecorderSetUpBins(recorder));
  if (recorder->settings.histogram_count) PetscCall(MfpRecorderSetUpHistograms(recorder));
  const int64_t tracked_value_count =
      (recorder->settings.trajectory_count + 2) * (model->states.count + model->controls.count);
  PetscCall(
      MfpAllocate(system->pool,
                  PetscMax(tracked_value_count, (int64_t)MfpRecorderGetSumCount(recorder) * population_count),
                  &recorder->reduction_buffer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Copies the tracked particles' values [column_count][local] into `buffer`, and returns the end of the data.
static double *PackTracked(MfpRecorder recorder, int column_count, const double *values, double *buffer)
{
  const MfpRange local = recorder->system->labels.local;
  for (int64_t k = 0; k < recorder->settings.trajectory_count; k++) {
    const int64_t i = recorder->tracked_particles[k] - local.first;
    for (int column = 0; column < column_count; column++)
      *buffer++ =
          i >= 0 && i < local.count ? *MfpGetHostArray(values + column * local.count + i, 1, MFP_READ) : 0;
  }
  return buffer;
}

static const double *UnpackTracked(MfpRecorder recorder, int64_t record, int column_count,
                                   const double *buffer, double *paths)
{
  for (int64_t k = 0; k < recorder->settings.trajectory_count; k++)
    for (int column = 0; column < column_count; column++)
      paths[(k * (recorder->settings.time_count + 1) + record) * column_count + column] = *buffer++;
  return buffer;
}

static PetscErrorCode RecordTrajectories(MfpRecorder recorder, int64_t record)
{
  MfpSystem system = recorder->system;
  const int state_count = system->model->states.count, control_count = system->model->controls.count;

  PetscFunctionBegin;
  PetscCall(MfpSystemObserve(system, recorder->control_evaluator, &recorder->controls));
  const double *end = PackTracked(
      recorder, control_count, recorder->controls,
      PackTracked(recorder, state_count, MfpSystemGetStateBuffer(system), recorder->reduction_buffer));
  PetscCall(
      MfpAllreduceSum(system->labels.comm, end - recorder->reduction_buffer, recorder->reduction_buffer));
  UnpackTracked(
      recorder, record, control_count,
      UnpackTracked(recorder, record, state_count, recorder->reduction_buffer, recorder->state_paths),
      recorder->control_paths);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderRecord(MfpRecorder recorder)
{
  const int64_t step_index = MfpSystemGetStepIndex(recorder->system),
                step_count = MfpSystemGetStepCount(recorder->system);
  const int64_t record = MfpGetRecordOfStep(step_index, recorder->settings.time_count, step_count);
  const bool has_first_population =
      recorder->first_population == 0 && recorder->system->plan.population_count > 0;
  const int64_t histogram =
      has_first_population && recorder->settings.histogram_count
          ? MfpGetRecordOfStep(step_index, recorder->settings.histogram_count, step_count)
          : -1;

  PetscFunctionBegin;
  const bool is_observed =
      record >= 0 || MfpSystemIsAtOutcome(recorder->system, recorder->system->model->averaging_start);
  if (recorder->population_count == 0 || (!is_observed && histogram < 0)) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_SCORING);
  if (is_observed) PetscCall(MfpRecorderRecordObservables(recorder, record));
  if (record >= 0 && has_first_population) PetscCall(MfpRecorderRecordMoments(recorder, record));
  if (record >= 0 && has_first_population && recorder->settings.trajectory_count)
    PetscCall(RecordTrajectories(recorder, record));
  if (histogram >= 0) PetscCall(MfpRecorderRecordHistograms(recorder, histogram));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderSolve(MfpRecorder recorder, MPI_Comm comm)
{
  MfpProgress progress = MfpProgressBegin(comm, "recorded step", 0, MfpSystemGetStepCount(recorder->system));

  PetscFunctionBegin;
  PetscCall(MfpRecorderRecord(recorder));
  while (!MfpSystemIsFinished(recorder->system)) {
    PetscCall(MfpSystemStep(recorder->system));
    PetscCall(MfpRecorderRecord(recorder));
    PetscCall(MfpProgressUpdate(&progress, MfpSystemGetStepIndex(recorder->system)));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderTrackCheckpoint(MfpRecorder recorder, MfpRun run)
{
  MfpSystem system = recorder->system;
  const MfpSlab observed =
      MFP_REPLICATED(MFP_FLOAT64, "observable,time,population", system->model->observable_count,
                     recorder->settings.time_count + 1, recorder->population_count);

  PetscFunctionBegin;
  if (system->model->observable_count && system->model->averaging_start > 0)
    PetscCall(
        MfpCheckpointRegisterArray(run, "observables/averages",
                                   MFP_REPLICATED(MFP_FLOAT64, "observable", system->model->observable_count),
                                   recorder->averages, nullptr));
  if (system->model->observable_count && recorder->population_count)
    PetscCall(MfpCheckpointRegisterArray(run, "observables/values", observed, recorder->observable_values,
                                         nullptr));
  for (const MfpRecordedArray *array = recorder->arrays; array < recorder->arrays + recorder->array_count;
       array++)
    PetscCall(MfpCheckpointRegisterArray(run, array->name, array->slab, array->values, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRecorderWrite(MfpRecorder recorder, MfpFile results, const char *prefix)
{
  const MfpVariableSet *states = &recorder->system->model->states,
                       *controls = &recorder->system->model->controls;
  const char *name;

  PetscFunctionBegin;
  for (const MfpRecordedArray *array = recorder->arrays; array < recorder->arrays + recorder->array_count;
       array++) {
    PetscCall(MfpFormatString(recorder->system->pool, &name, "%s%s", prefix, array->name));
    PetscCall(MfpFileWrite(results, name, array->slab, array->values));
  }
  PetscCall(MfpRecorderWriteObservables(recorder, results, prefix));
  for (int k = 0; k < recorder->system->model->finite_state_count; k++) {
    const MfpFiniteState *finite = &recorder->system->model->finite_states[k];
    PetscCall(MfpFormatString(recorder->system->pool, &name, "%sby_label/levels/%s", prefix,
                              states->names[finite->state]));
    PetscCall(MfpFileWriteStrings(results, name, finite->levels));
  }
  PetscCall(MfpFormatString(recorder->system->pool, &name, "%strajectories/names", prefix));
  PetscCall(MfpFileWriteStrings(results, name, (MfpList){states->count, states->names}));
  PetscCall(MfpFormatString(recorder->system->pool, &name, "%strajectories/control_names", prefix));
  if (controls->count)
    PetscCall(MfpFileWriteStrings(results, name, (MfpList){controls->count, controls->names}));
  PetscFunctionReturn(PETSC_SUCCESS);
}

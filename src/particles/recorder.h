/// Records a system over time, as [record] specifies: the observables of every population, and the
/// trajectories, moments and histograms of the first. Entries not yet recorded are NaN. doc/models.md lists
/// the datasets.
#pragma once

#include "io/store/run.h"
#include "particles/system.h"

typedef struct {
  int64_t time_count, trajectory_count, label_bin_count, histogram_count, histogram_bin_count, snapshot_count;
  MfpList labels;
  int step_error; ///< MFP_AUTO, or 0 or 1 for false or true.
} MfpRecordSettings;

extern const MfpSection mfp_record_section;

/// The sections of a task that simulates a formula model.
#define MFP_MODEL_SECTIONS                                                                     \
  &mfp_model_section, &mfp_graphons_section, &mfp_equations_section, &mfp_observables_section, \
      &mfp_record_section

/// Returns the step index of `record`. `record_count` excludes the initial record and is at most
/// `step_count`.
static inline int64_t MfpGetStepOfRecord(int64_t record, int64_t record_count, int64_t step_count)
{
  return record * step_count / record_count;
}

/// Returns the record at step index `step`, or -1.
static inline int64_t MfpGetRecordOfStep(int64_t step, int64_t record_count, int64_t step_count)
{
  const int64_t record = (step * record_count + step_count - 1) / step_count;
  return MfpGetStepOfRecord(record, record_count, step_count) == step ? record : -1;
}

typedef struct MfpRecorder_ *MfpRecorder;

/// Collective over `comm`, whose ranks share a batch of `population_count` populations. This rank's system
/// holds them from index `first_population`.
PetscErrorCode MfpRecorderCreateForBatch(MfpSystem system, MPI_Comm comm, int population_count,
                                         int first_population, MfpRecorder *created);

/// Creates a recorder for the ranks and populations of one system.
static inline PetscErrorCode MfpRecorderCreate(MfpSystem system, MfpRecorder *created)
{
  return MfpRecorderCreateForBatch(system, system->labels.comm, system->plan.population_count, 0, created);
}

/// Collective over the recorder's ranks. Call it after MfpSystemStart and after every step. If a record is
/// due, it records, and fails if a state is not finite.
PetscErrorCode MfpRecorderRecord(MfpRecorder recorder);

/// Solves to the horizon and records, after MfpSystemStart. Collective over `comm`, the run's ranks, for
/// progress and stop requests.
PetscErrorCode MfpRecorderSolve(MfpRecorder recorder, MPI_Comm comm);

/// Collective over the run. Adds the records to the run's checkpoints.
PetscErrorCode MfpRecorderTrackCheckpoint(MfpRecorder recorder, MfpRun run);

/// Collective over the run. Writes rank 0's records under `prefix`, such as "" or "riccati/".
PetscErrorCode MfpRecorderWrite(MfpRecorder recorder, MfpFile results, const char *prefix);

/// Collective over the run. Writes the observables' outcome to the summary, and fails if one is not finite.
PetscErrorCode MfpRecorderReport(MfpRecorder recorder, MfpRun run);

/// The internals of a recorder.
#pragma once

#include "particles/recorder.h"
#include "particles/statistics.h"

/// A recorded array, replicated on the system's ranks.
typedef struct {
  const char *name;
  MfpSlab slab;
  double *values;
} MfpRecordedArray;

struct MfpRecorder_ {
  MfpSystem system;
  MPI_Comm comm;
  /// The batch size, and the index of the system's first population.
  int population_count, first_population;
  MfpRecordSettings settings; ///< Limited to the step count and the particle count.
  MfpEvaluator observable_evaluator, control_evaluator;
  MfpLabelBins bins;
  int64_t *tracked_particles; ///< [trajectory_count] global particle indices.
  double *controls, *reduction_buffer;

  int array_count;
  MfpRecordedArray *arrays;
  int check_count;
  const char **check_keys;   ///< [check_count] the formulas that are checked for hidden NaN, by their keys.
  double *averages;          ///< [observable] sums over the averaged steps of a stationary problem.
  double **probabilities;    ///< [finite state][T][bin][level]
  double *observable_values; ///< [observable][T][population]
  double *state_paths, *control_paths; ///< [particle][T][state or control]
  double *mean, *variance;             ///< [T][bin][state]
  double *histogram_edges, *density;   ///< [T][state][cell + 1], [T][state][bin][cell]
};

/// Allocates values [length], filled with NaN.
PetscErrorCode MfpRecorderAllocate(MfpRecorder recorder, int64_t length, double **values);

/// Add an array to the checkpoints and the results; and the times of the initial record and `record_count`
/// more.
PetscErrorCode MfpRecorderAddArray(MfpRecorder recorder, const char *name, MfpSlab slab, double **values);
PetscErrorCode MfpRecorderAddTimes(MfpRecorder recorder, const char *name, int64_t record_count);

/// All but MfpRecorderSetUpHistograms are collective over the system's ranks.
PetscErrorCode MfpRecorderSetUpBins(MfpRecorder recorder);
PetscErrorCode MfpRecorderSetUpHistograms(MfpRecorder recorder);
PetscErrorCode MfpRecorderRecordMoments(MfpRecorder recorder, int64_t record);
PetscErrorCode MfpRecorderRecordHistograms(MfpRecorder recorder, int64_t record);

PetscErrorCode MfpRecorderSetUpObservables(MfpRecorder recorder);

/// Returns the number of sums that MfpRecorderRecordObservables takes of each population.
int MfpRecorderGetSumCount(MfpRecorder recorder);

/// Collective over the recorder's ranks. With `record` = -1 it only adds to the averages.
PetscErrorCode MfpRecorderRecordObservables(MfpRecorder recorder, int64_t record);
PetscErrorCode MfpRecorderWriteObservables(MfpRecorder recorder, MfpFile results, const char *prefix);

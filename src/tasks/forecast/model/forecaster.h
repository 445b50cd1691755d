/// The interface of a forecaster, which the particle ensemble and the point forecaster implement. It maps
/// windows to predictive laws.
#pragma once

#include "tasks/forecast/features/sample.h"
#include "tasks/forecast/model/dependence.h"
#include "tasks/forecast/model/law.h"
#include "tasks/forecast/settings.h"

constexpr int MFP_MAX_PREDICTED_WINDOW_COUNT = 64;

/// The forecasts of a batch of windows, in the data's units.
typedef struct {
  int count;
  MfpWindow windows[MFP_MAX_PREDICTED_WINDOW_COUNT];
  int64_t first_rows[MFP_MAX_PREDICTED_WINDOW_COUNT + 1]; ///< of each window in the arrays below
  MfpPredictiveLaw *laws;                                 ///< [rows][targets]
  double *linear_means;                                   ///< [rows][targets] the linear baseline's forecasts
  double *last_values; ///< [count][targets] the last values of the histories, with any noise
} MfpPredictions;

typedef struct MfpForecaster_ *MfpForecaster;

/// Every operation is collective, except as stated. The optional ones may be nullptr.
typedef struct {
  /// Fits the training split, and makes its choices on the validation split. Returns early if run->stopped.
  PetscErrorCode (*train)(MfpForecaster self);
  /// Reports the training in the summary and in `results`, which is nullptr if training is incomplete.
  PetscErrorCode (*report)(MfpForecaster self, MfpFile results);
  /// Fits all rows, after `train`. Returns early if run->stopped.
  PetscErrorCode (*refit)(MfpForecaster self);
  /// Writes the model under `prefix`, which is empty or ends with a slash.
  PetscErrorCode (*save)(MfpForecaster self, MfpFile file, const char *prefix);
  /// Optional. Prepares for a new self->data, with arrays in `pool`.
  PetscErrorCode (*attach)(MfpForecaster self, MfpPool pool);
  /// Collective over the ranks with the same rank in batch_comm. Fills the arrays of self->predictions.
  PetscErrorCode (*predict)(MfpForecaster self, MfpHistoryNoise noise);
  /// Optional. Writes the model's internal state on the example windows under `group`.
  PetscErrorCode (*write_examples)(MfpForecaster self, const MfpWindowSample *sample, MfpFile results,
                                   const char *group);
  /// Optional. Adds the model's own measures on the test windows to the summary of `run`.
  PetscErrorCode (*report_test)(MfpForecaster self, MfpRun run, const MfpWindowSample *test);
} MfpForecasterOperations;

/// An implementation's struct starts with this one.
struct MfpForecaster_ {
  const MfpForecasterOperations *operations;
  MfpPool pool;
  MPI_Comm comm;
  MPI_Comm batch_comm; ///< the ranks over which windows are partitioned
  bool is_writer;      ///< false on ranks that duplicate the forecasts of another batch_comm
  MfpForecastSettings settings;
  MfpDataset data;               ///< a shallow copy of the current dataset
  int context, min_test_history; ///< in steps; a scored window has at least min_test_history steps of history
  int capacity;                  ///< the most windows in one call of `predict`
  int season;                    ///< the period of the seasonal naive baseline; 1 if there is none
  int max_example_count;
  bool only_checks_gradient; ///< train.check_gradient is set, so `train` leaves no model
  MfpPathDependence dependence;
  MfpPredictions predictions;
};

/// Collective. Makes `data` the current dataset; it must have been read under this model. Derived arrays are
/// allocated in `pool`.
PetscErrorCode MfpForecasterSetData(MfpForecaster forecaster, MfpPool pool, const MfpDataset *data);

/// Sets forecaster->predictions for `count` <= capacity windows. Collective as the operation `predict` is.
PetscErrorCode MfpForecasterPredictWindows(MfpForecaster forecaster, int count, const MfpWindow *windows,
                                           MfpHistoryNoise noise);

/// Receives the predictions of a batch, whose first window has index `first` in the sample.
typedef void (*MfpPredictionCallback)(MfpForecaster forecaster, int64_t first, void *context);

/// Collective. Forecasts this rank's range of `sample` batch by batch. Fails if a forecast is not finite.
PetscErrorCode MfpForecasterForEachBatch(MfpForecaster forecaster, const MfpWindowSample *sample,
                                         MfpPredictionCallback callback, void *context);

/// Samples one joint path values [rows][targets] of `window` from laws [rows][targets]. stream.sample is the
/// particle's index. `workspace` has MfpForecasterGetPathWorkspaceLength values.
void MfpForecasterSamplePath(MfpForecaster forecaster, const MfpWindow *window, const MfpPredictiveLaw *laws,
                             MfpRandomStream stream, double *workspace, double *values);

static inline int64_t MfpForecasterGetPathWorkspaceLength(MfpForecaster forecaster)
{
  return 2 * MfpPathDependenceGetWorkspaceLength(&forecaster->dependence, forecaster->data.target_count);
}

/// Ridge regression from a history to every lead. It is the point forecaster's baseline, and the base curve
/// of some views.
#pragma once

#include "kernels/real.h"
#include "tasks/forecast/features/sample.h"
#include "tasks/forecast/point/history.h"

typedef struct {
  /// true regresses on all channels; false applies one shared map to each channel's history
  int64_t joint;
  int64_t scaling;   ///< an MfpWindowScaling with scale 1
  int64_t bin_count; ///< the regressors are the history's means over this many bins of lags
  double penalty;    ///< relative to the regressors' mean sum of squares
  bool relative;     ///< true measures errors in the units of each history; false in z-scores
} MfpRidgeConfig;

typedef struct {
  MfpRidgeConfig config;
  const MfpDataset *data;
  double min_unit;               ///< see MfpHistoryCreate
  int *edges;                    ///< [bins + 1]
  double *inverse_widths;        ///< [bins]
  int equation_count;            ///< per window: 1 if joint, otherwise one for each target channel
  int input_count, output_count; ///< per equation; each output channel has leads 0 to horizon
  MfpReal *weights;              ///< [inputs][MfpGetPaddedWidth(outputs)]
  double error;                  ///< the mean squared error on the validation windows
} MfpRidge;

PetscErrorCode MfpRidgeCreate(MfpPool pool, const MfpDataset *data, int context, double min_unit,
                              MfpRidgeConfig config, MfpRidge *ridge);

/// Computes one window's regressors x [equation_count][MfpStride(input_count)] and normalizations [targets].
void MfpRidgeComputeRegressors(const MfpRidge *ridge, const MfpHistory *history, MfpReal *x,
                               MfpNormalization *normalizations);

/// Computes the normalized outputs y [window_count * equation_count][MfpStride(output_count)].
void MfpRidgeApply(const MfpRidge *ridge, int window_count, const MfpReal *x, MfpReal *y);

/// Returns the offset in y of lead 0 of a channel.
static inline int64_t MfpRidgeGetOutputOffset(const MfpRidge *ridge, int window, int channel)
{
  const int64_t stride = MfpGetPaddedWidth(ridge->output_count);
  return ridge->config.joint ? window * stride + (int64_t)channel * (ridge->data->horizon + 1)
                             : ((int64_t)window * ridge->equation_count + channel) * stride;
}

/// Collective. Fits as many training windows as `max_multiplications` allows. Selects the penalty on
/// `validation`, or uses the configured one if `validation` is nullptr.
PetscErrorCode MfpRidgeFit(MfpRidge *ridge, MfpPool pool, MPI_Comm comm, MfpWindowSample train,
                           const MfpWindowSample *validation, double max_multiplications);

enum {
  MFP_RIDGE_BEST, ///< the best configuration, by error in z-scores
  /// the best centered per-channel configuration, by error in the units of each history
  MFP_RIDGE_CENTRED,
  MFP_RIDGE_COUNT
};

/// Collective. Selects the configurations on the validation windows, and fits them.
PetscErrorCode MfpRidgesSelect(MfpPool pool, MPI_Comm comm, const MfpFitSamples *samples, double min_unit,
                               MfpRidge ridges[MFP_RIDGE_COUNT]);

/// Collective. Fits the same configurations to the windows of `train`.
PetscErrorCode MfpRidgesRefit(MfpPool pool, MPI_Comm comm, MfpWindowSample train,
                              MfpRidge ridges[MFP_RIDGE_COUNT]);

/// Computes the longest context that retains at least half of the training windows.
PetscErrorCode MfpComputeMaxContext(MfpPool pool, const MfpDataset *data, int *context);

/// Collective. Selects the context that minimizes the validation error of ridge regression.
PetscErrorCode MfpSelectContext(MfpPool pool, MPI_Comm comm, const MfpDataset *data, double min_unit,
                                int *context);

/// Returns the bytes that MfpRidgeFit holds, with `validation_count` validation windows on this rank.
double MfpRidgeEstimateFitBytes(const MfpDataset *data, MfpRidgeConfig config, double validation_count);

/// Returns the peak bytes of MfpRidgesSelect on this rank.
double MfpRidgesEstimateSelectionBytes(MPI_Comm comm, const MfpFitSamples *samples, double min_unit);

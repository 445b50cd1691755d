/// Ridge regression of the smoothing forecast's error on the binned history, the candidate forecasts and the
/// known columns, with one regression for each group of leads. All series and channels share it.
#pragma once

#include "tasks/forecast/features/history_features.h"
#include "tasks/forecast/model/member.h"

typedef struct {
  const MfpFeatureLayout *layout;
  int bin_count, known_feature_count, input_count, group_count;
  int bin_edges[MFP_MAX_BIN_COUNT + 1];
  int *groups; ///< [horizon + 1] the group of each lead
  double
      penalties[2]; ///< on the coefficients pooled over nearby leads, and on a group's deviations from them
  /// [group_count][input_count + 1] the coefficients, and then the residual's standard deviation relative to
  /// the smoothing forecast's.
  double *coefficients;
} MfpLinearModel;

PetscErrorCode MfpLinearModelCreate(MfpPool pool, const MfpFeatureLayout *layout, MfpLinearModel *model);

/// Collective. Fits the model to `train`. Selects the penalties on `validation`; if that is nullptr, keeps
/// them and the standard deviations.
PetscErrorCode MfpLinearModelFit(MfpLinearModel *model, MPI_Comm comm, MfpWindowBatch *batch,
                                 MfpWindowSample train, const MfpWindowSample *validation);

MfpMember MfpLinearModelGetMember(MfpLinearModel *model);

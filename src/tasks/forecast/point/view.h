/// A view is the configuration of one population: its normalization, its base curve and the shape of its
/// branch network. The cylindrical forecaster is an ensemble of several views.
#pragma once

#include "io/series/dataset.h"
#include "tasks/forecast/settings.h"

enum { MFP_MAX_VIEWS = 12, MFP_NO_BASE = -1 };

/// Saved models store these values, so that a change of the defaults does not affect them.
typedef struct {
  const char *name;
  int64_t scaling;            ///< an MfpWindowScaling
  int64_t base;               ///< the ridge regression that it corrects, or MFP_NO_BASE
  int64_t bin_count;          ///< bins of lags in the features; 0 for the paper's agent, which has no branch
  int64_t has_level_features; ///< whether the features include the level that the normalization removes
  int64_t rank;               ///< hat functions of the lead in the trunk, at least 2
  int64_t joint_width;        ///< of the network of all channels at once; may be 0
  int64_t joint_block_count;
  int64_t channel_width; ///< of the network that every target channel shares; may be 0
  int64_t channel_block_count;
  double dropout, input_dropout;
  double shift; ///< the standard deviation of a random shift of each channel's center in training
  /// false if the predictors follow only the common drift. An agent mixes the channels, so a view with only a
  /// per-channel network has none.
  int64_t has_agent;
} MfpView;

/// Selects the views that `settings` requests, with sizes adapted to the data.
PetscErrorCode MfpViewsSelect(MfpPool pool, MfpDeck deck, const MfpForecastSettings *settings,
                              const MfpDataset *data, int context, int *count, MfpView views[MFP_MAX_VIEWS]);

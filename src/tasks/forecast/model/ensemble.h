/// The forecaster of forecast.agent = particles: a mixture of networks, a linear model and statistical
/// baselines.
#pragma once

#include "tasks/forecast/baselines/linear.h"
#include "tasks/forecast/model/catalog.h"
#include "tasks/forecast/model/forecaster.h"
#include "tasks/forecast/model/mixture.h"

/// The members are the networks, the linear model, and then this many statistical baselines.
constexpr int MFP_BASELINE_COUNT = 3;

typedef struct {
  MfpFeatureConfig features;
  MfpPanelCoupling coupling;
  MfpList series_names; ///< empty if no network tells the series apart
  int network_count;
  MfpForecastNetworkConfig networks[MFP_MAX_NETWORK_COUNT];
} MfpEnsembleConfig;

typedef struct MfpEnsemble_ {
  struct MfpForecaster_ base;
  MfpEnsembleConfig config;
  MfpFeatureLayout layout;
  MfpPanel panel;
  MfpWindowBatch batch;
  MfpParameters parameters;
  MfpForecastNetwork networks[MFP_MAX_NETWORK_COUNT];
  MfpLinearModel linear;
  MfpMember members[MFP_MAX_MEMBER_COUNT];
  MfpMixture mixture;
  MfpMemberForecast *forecasts; ///< [member_count][batch.selected.count]
} *MfpEnsemble;

/// Initializes `self`, whose base has its pool, comm, settings and data. The parameters get their initial
/// values from `seed`. A batch holds at most `max_window_count` windows. The rest must be fitted or loaded.
PetscErrorCode MfpEnsembleSetUp(MfpEnsemble self, const MfpEnsembleConfig *config, int64_t max_window_count,
                                int64_t seed);

/// Returns whether a member with a positive entry of `weights` reads all columns of a window.
bool MfpEnsembleReadsAllColumns(MfpEnsemble self, const double *weights);

/// Sets self->forecasts on the current batch, for the linear model and the members with a positive
/// weight.
PetscErrorCode MfpEnsembleEvaluateMembers(MfpEnsemble self);

/// The operations of a forecaster that do not train.
PetscErrorCode MfpEnsembleAttach(MfpForecaster forecaster, MfpPool pool);
PetscErrorCode MfpEnsemblePredict(MfpForecaster forecaster, MfpHistoryNoise noise);

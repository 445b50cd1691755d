/// The configuration of a point forecaster, which is fixed before its networks are created.
#pragma once

#include "tasks/forecast/point/ridge.h"
#include "tasks/forecast/point/statistics.h"
#include "tasks/forecast/point/view.h"

typedef struct {
  MfpForecastSettings settings;
  const MfpDataset *data;
  int context;
  MfpTrainingStatistics statistics;
  int view_count;
  MfpView views[MFP_MAX_VIEWS];
} MfpPointConfig;

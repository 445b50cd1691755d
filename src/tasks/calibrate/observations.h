/// The observed series of a calibration: the columns of data.path that are named as observables.
#pragma once

#include "model/model.h"

typedef struct {
  double time, value;
  int64_t observable;
} MfpDatum;

typedef struct {
  int64_t count;
  MfpDatum *data;  ///< [count], without missing values.
  double *weights; ///< [observable_count] the reciprocal of each column's standard deviation.
  uint64_t checksum;
} MfpObservedSeries;

/// Collective. Reads [data] from the model's deck, and then the files.
PetscErrorCode MfpObservedSeriesRead(MfpPool pool, MfpModel model, MfpObservedSeries *series);

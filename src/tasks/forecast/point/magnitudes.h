/// The magnitudes of a panel's series, which decide whether one normalization can serve all of them.
#pragma once

#include "io/series/dataset.h"

/// Returns a quarter of the RMS of the raw values, given the mean and variance of their z-scores.
static inline double MfpComputeRelativeUnit(const MfpDataset *data, int channel, double mean, double variance)
{
  const double level = mean + data->mean[channel] / data->scale[channel];
  return sqrt(level * level + variance) / 4;
}

typedef struct {
  bool disparate;  ///< in every target channel, the 95th percentile of the units exceeds 10 times the 5th
  double min_unit; ///< half of the 2nd percentile of the series' units; positive
} MfpMagnitudes;

/// Uses the training rows of at most 1000 series. Not collective.
PetscErrorCode MfpMagnitudesMeasure(MfpPool pool, const MfpDataset *data, MfpMagnitudes *magnitudes);

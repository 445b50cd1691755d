/// The history of one column in one window, normalized in double precision by its own robust statistics.
#pragma once

#include "backend/cpu/random.h"
#include "io/series/windows.h"
#include "tasks/forecast/features/layout.h"

constexpr int MFP_ROUGHNESS_COUNT = 4;

/// Changes to a window's history. The zero value changes nothing.
typedef struct {
  MfpRandomStream stream;
  double max_length;                      ///< in steps; 0 keeps the complete history
  double min_lag;                         ///< more recent observations are hidden, unless there are no others
  double noise_deviation, noisy_fraction; ///< in training z-scores, on this fraction of the rows
  double relative_noise, relative_fraction; ///< the same, in quarters of the history's range
  double shift, shift_position; ///< in quarters of the range, of the rows older than this fraction of them
} MfpHistoryPerturbation;

typedef struct {
  bool is_loaded;
  int length, observed_count; ///< the lags from 0 to the oldest observation; the observations
  double center, scale;       ///< data value = center + scale * normalized value
  float *values;   ///< [context] normalized values by lag: linear between observations, `mean` past `length`
  float *observed; ///< [context] 1 where a lag has an observation, otherwise 0
  float mean, standard_deviation;
  /// Mean absolute second differences over all lags and over the latest 12 and 4, then first differences.
  float roughness[MFP_ROUGHNESS_COUNT];
  float bound_fraction;            ///< of the observations that equal the lower bound
  double lower_bound, upper_bound; ///< the column's, or infinite if this history violates an implicit bound
  bool is_integer;
} MfpColumnHistory;

/// Returns a number in (0, 1] that falls once a history is too short to show its own season, which takes two
/// periods. It is the reliability of a member that has not learned from other short histories.
static inline double MfpColumnHistoryGetSufficiency(const MfpColumnHistory *history,
                                                    const MfpFeatureConfig *config)
{
  const double min_length = (double)PetscMin(config->context, PetscMax(2 * config->periods[0], 12));
  return exp(-PetscSqr(6 * PetscMax(0, 1 - history->length / min_length)));
}

/// Returns the length of the `workspace` that MfpColumnHistoryLoad needs for `window`.
static inline int64_t MfpGetHistoryWorkspaceLength(MfpWindow window)
{
  return 4 * (window.origin - window.first);
}

/// Loads `history`, whose arrays the caller has allocated. Isolated spikes count as missing.
MFP_SIMD_DECLARE(void, MfpColumnHistoryLoad, const MfpFeatureLayout *layout, const MfpWindow *window,
                 int column, const MfpHistoryPerturbation *perturbation, double *workspace,
                 MfpColumnHistory *history);

/// Sets means [bin_count] to the means of `values` over the lags [edges[k], edges[k + 1]).
MFP_SIMD_DECLARE(void, MfpComputeBinMeans, const float *values, int bin_count, const int *edges,
                 float *means);

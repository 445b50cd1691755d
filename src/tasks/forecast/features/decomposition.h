/// Decomposes a target's history into a regression on the known columns, seasonal profiles and a smoothed
/// level and trend, and extrapolates the components to any lead. All values are in the history's
/// normalization. Nothing here is trained, so it works on any series and on very short ones.
#pragma once

#include "tasks/forecast/features/column_history.h"

constexpr int MFP_SMOOTHER_COUNT = 24;
constexpr int MFP_MAX_REGRESSOR_COUNT = 24;

/// Simple forecasts, and components of one, that the trained members combine.
typedef enum : int {
  MFP_CANDIDATE_LAST_VALUE,
  MFP_CANDIDATE_SEASONAL_NAIVE,
  MFP_CANDIDATE_LONG_SEASONAL_NAIVE,
  MFP_CANDIDATE_LONG_MEAN,     ///< the history's mean, plus the seasonal and known components
  MFP_CANDIDATE_CYCLE_MEAN,    ///< the mean of the latest period, plus those components
  MFP_CANDIDATE_ADJUSTED_LAST, ///< the last adjusted value, plus those components
  MFP_CANDIDATE_ANALOG,        ///< the mean of earlier values with the same phase and similar known columns
  MFP_CANDIDATE_SEASON,
  MFP_CANDIDATE_LONG_SEASON,
  MFP_CANDIDATE_KNOWN_EFFECT,
  MFP_CANDIDATE_DRIFT,
  MFP_CANDIDATE_COUNT
} MfpCandidateForecast;

/// All fields are floats, so that the values at two leads can be interpolated as arrays.
typedef struct {
  float smoothed, smoothed_deviation; ///< the smoothing forecast and the standard deviation of its error
  float last_value_deviation, seasonal_naive_deviation;
  float candidates[MFP_CANDIDATE_COUNT]; ///< forecasts are stored as their differences from `smoothed`
  float dispersion;                      ///< the mean absolute residual at the lead's seasonal phase
  /// Values at the lead's phase, less `smoothed`, for each period: one step before, one after, and one period
  /// before.
  float neighbours[MFP_MAX_PERIOD_COUNT][3];
} MfpLeadForecasts;

typedef struct {
  const MfpFeatureLayout *layout;
  float *trend_factors, *residual_factors; ///< [horizon + 1][MFP_SMOOTHER_COUNT]
  float *adjusted, *deviations;            ///< [context] the history without its components; scratch
  float *regressors;                       ///< [MFP_MAX_REGRESSOR_COUNT + 1][context] scratch
  float *profiles[MFP_MAX_PERIOD_COUNT], *dispersions; ///< [period], by lag modulo the period

  const MfpColumnHistory *history, *known_histories;
  int regressor_count, regressor_columns[MFP_MAX_REGRESSOR_COUNT];
  float coefficients[MFP_MAX_REGRESSOR_COUNT];
  float level, trends[MFP_SMOOTHER_COUNT], residuals[MFP_SMOOTHER_COUNT]; ///< multiplied by the weights
  /// Components are of log_offset * log(1 + value / log_offset), or of the values if log_offset is 0.
  float log_offset;
  float long_mean, cycle_mean, drift;
  float one_step_variance, variance_growth, seasonal_difference, estimation_factor;
  float profile_variance; ///< of a profile from one cycle, whose error the smoothers cannot see
} MfpDecomposition;

PetscErrorCode MfpDecompositionCreate(MfpPool pool, const MfpFeatureLayout *layout,
                                      MfpDecomposition *decomposition);

/// Decomposes `history`. `known_histories` is [known_column_count].
MFP_SIMD_DECLARE(void, MfpDecompositionFit, MfpDecomposition *self, int column,
                 const MfpColumnHistory *history, const MfpColumnHistory *known_histories);

/// Extrapolates to an integer `lead` in [0, horizon]. `known_values` [known_column_count] are the known
/// columns at that lead, in the normalizations of their histories.
MFP_SIMD_DECLARE(void, MfpDecompositionExtrapolate, const MfpDecomposition *self, int lead,
                 const float *known_values, MfpLeadForecasts *forecasts);

/// Returns the smallest lag that has the seasonal phase of `lead`.
static inline int MfpGetSeasonalLag(int lead, int period)
{
  return (period - lead % period) % period;
}

/// The parameters of the bank of exponential smoothers, whose error e updates the level by level_rate * e and
/// the trend by trend_rate * e. The deviation from the level persists with the factor `persistence`.
typedef struct {
  float level_rate[MFP_SMOOTHER_COUNT], trend_rate[MFP_SMOOTHER_COUNT], damping[MFP_SMOOTHER_COUNT];
  float persistence[MFP_SMOOTHER_COUNT];
  float initial_trend[MFP_SMOOTHER_COUNT];  ///< as a fraction of the history's drift
  float follows_shifts[MFP_SMOOTHER_COUNT]; ///< 1 resets the level after an extreme error
  float log_prior[MFP_SMOOTHER_COUNT];
} MfpSmootherBank;

extern const MfpSmootherBank mfp_smoother_bank;

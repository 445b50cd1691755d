/// The [forecast] section.
#pragma once

#include "io/deck/deck.h"

enum { MFP_AGENT_CYLINDRICAL, MFP_AGENT_PAPER, MFP_AGENT_PARTICLES };
enum { MFP_START_ORIGIN, MFP_START_OBSERVED };
enum { MFP_LABELS_UNIFORM, MFP_LABELS_RECENT };
enum { MFP_FORECAST_SOCIAL, MFP_FORECAST_NASH };
enum { MFP_UNITS_COMMON, MFP_UNITS_RELATIVE };
enum { MFP_LOSS_SQUARED, MFP_LOSS_HUBER };

/// The normalization of a window's values. Saved models store these numbers.
typedef enum {
  MFP_SCALING_TRAINING, ///< the z-scores of the training split, unchanged
  MFP_SCALING_LAST,     ///< subtracts the last value
  MFP_SCALING_MEAN,     ///< subtracts the history's mean
  MFP_SCALING_ZSCORE,   ///< subtracts the mean and divides by the standard deviation
  MFP_SCALING_MINMAX    ///< subtracts the minimum and divides by the range
} MfpWindowScaling;

typedef struct {
  int agent, graphon, interaction, start, labels, equilibrium, scaling, units, loss;
  int64_t predictors, width, blocks, steps, label_frequencies;
  double sigma, softening, step_growth, terminal_weight;

  MfpList views, members, quantiles;
  double *quantile_levels; ///< [quantiles.count]
  const char *coupling;
  int64_t samples, origins;
  double augmentation;
  double branch_size, dropout;
  bool refit;

  double history_noise, training_noise, noisy_share;
  int64_t reference_predictors, scored_windows, saved_windows;
} MfpForecastSettings;

extern const MfpSection mfp_forecast_section;

/// Reads [forecast], then resolves and records its automatic values. `horizon` is in steps.
PetscErrorCode MfpForecastSettingsRead(MfpPool pool, MfpDeck deck, int horizon,
                                       MfpForecastSettings *settings);

/// Fails if the settings of a run with run.load describe another model than the `saved` ones.
PetscErrorCode MfpForecastSettingsCheckSaved(MfpDeck deck, const MfpForecastSettings *requested,
                                             const MfpForecastSettings *saved);

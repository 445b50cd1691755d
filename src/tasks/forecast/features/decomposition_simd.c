#include "tasks/forecast/features/decomposition.h"

#include <string.h>

constexpr int MAX_CYCLE_COUNT = 28;
constexpr int MAX_ANALOG_COUNT = 16;
constexpr int MIN_SMOOTHED_LENGTH = 160;

/// Differences and errors are clipped to this many window scales wherever they are squared.
constexpr float MAX_ERROR = 5;

/// The power of an octave of a seasonal profile is itself an estimate, so its noise is overstated by this
/// factor.
constexpr float NOISE_MARGIN = 1.5F;

static inline float ClipMagnitude(float value, float limit)
{
  return value < -limit ? -limit : value > limit ? limit : value;
}

static float ComputeDotProduct(int count, const float *a, const float *b)
{
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

static float ComputeMean(int count, const float *values)
{
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; i++) sum += values[i];
  return sum / (float)count;
}

/// Solves the positive definite system whose right-hand side is column `count` of `system`.
static void SolveSystem(int count, double system[][MFP_MAX_REGRESSOR_COUNT + 1], float *solution)
{
  for (int i = 0; i < count; i++)
    for (int j = i + 1; j < count; j++) {
      const double factor = system[i][j] / system[i][i];
      for (int k = j; k <= count; k++) system[j][k] -= factor * system[i][k];
    }
  for (int i = count - 1; i >= 0; i--) {
    double sum = system[i][count];
    for (int j = i + 1; j < count; j++) sum -= system[i][j] * solution[j];
    solution[i] = (float)(sum / system[i][i]);
  }
}

/// Sets `coefficients` by ridge regression of the last row of `regressors` [regressor_count + 1][length] on
/// the others.
static void FitCoefficients(MfpDecomposition *self, int64_t length, double penalty)
{
  const int count = self->regressor_count;
  double system[MFP_MAX_REGRESSOR_COUNT][MFP_MAX_REGRESSOR_COUNT + 1];
  for (int i = 0; i < count; i++) {
    for (int j = i; j <= count; j++)
      system[i][j] =
          ComputeDotProduct((int)length, self->regressors + i * length, self->regressors + j * length);
    system[i][i] = 1.001 * system[i][i] + penalty;
  }
  SolveSystem(count, system, self->coefficients);
}

/// A Cochrane-Orcutt step: filters `regressors` by most of the autocorrelation of the current residuals, and
/// discounts the older equations. Returns the mean absolute value of the filtered residuals.
static float WhitenEquations(MfpDecomposition *self, int length)
{
  const int64_t count = self->regressor_count;
  float *residuals = self->deviations, *weights = self->deviations, sum = 0;
  memcpy(residuals, self->regressors + count * length, length * sizeof *residuals);
  for (int64_t i = 0; i < count; i++)
    for (int j = 0; j < length; j++) residuals[j] -= self->coefficients[i] * self->regressors[i * length + j];
  const float correlation = 0.7F * PetscMax(0, ComputeDotProduct(length - 1, residuals, residuals + 1)) /
                            (ComputeDotProduct(length, residuals, residuals) + 1e-6F);
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < length - 1; j++) sum += fabsf(residuals[j] - correlation * residuals[j + 1]);
  for (int j = 0; j < length; j++) weights[j] = 1 / sqrtf(1 + 2 * (float)j / (float)length);
  for (int64_t i = 0; i <= count; i++) {
    float *row = self->regressors + i * length;
    for (int j = 0; j < length - 1; j++) row[j] = weights[j] * (row[j] - correlation * row[j + 1]);
    row[length - 1] *= weights[length - 1] * (1 - correlation);
  }
  return sum / (float)(length - 1);
}

/// Generalized least squares of the history's seasonal differences on those of the known columns that vary in
/// it. Subtracts the fitted effect from `adjusted`.
static void RemoveKnownEffect(MfpDecomposition *self)
{
  const MfpFeatureLayout *layout = self->layout;
  const MfpColumnHistory *history = self->history;
  const int period = (int)layout->config.periods[0];
  const int lag = period && history->length > 2 * period ? period : 1;
  const int64_t length = history->length - lag;
  int count = 0;
  for (int k = 0; k < layout->known_column_count && count < MFP_MAX_REGRESSOR_COUNT; k++)
    if (self->known_histories[k].standard_deviation > 0) self->regressor_columns[count++] = k;
  self->regressor_count = count;
  if (count == 0) return;
  for (int i = 0; i <= count; i++) {
    const float *values =
        i < count ? self->known_histories[self->regressor_columns[i]].values : self->adjusted;
    for (int j = 0; j < length; j++)
      self->regressors[i * length + j] = history->observed[j] * history->observed[j + lag] *
                                         ClipMagnitude(values[j] - values[j + lag], 4 * MAX_ERROR);
  }
  FitCoefficients(self, length, 4);
  // The second penalty is that of a Gaussian prior, so it is proportional to the residual variance.
  if (length > 4 * (int64_t)count)
    FitCoefficients(self, length, 5 * PetscSqr(WhitenEquations(self, (int)length)) + 0.1);
  for (int i = 0; i < count; i++) {
    const float *values = self->known_histories[self->regressor_columns[i]].values;
    for (int j = 0; j < history->length; j++) self->adjusted[j] -= self->coefficients[i] * values[j];
  }
}

/// Returns the argument of smaller magnitude if their signs agree, and otherwise 0.
static float ComputeMinmod(float a, float b)
{
  return a * b <= 0 ? 0 : fabsf(a) < fabsf(b) ? a : b;
}

/// Sets deviations [cycle_count][period] to `adjusted` without each cycle's mean and slope. The minmod slope
/// ignores a level shift.
static void DetrendCycles(MfpDecomposition *self, int64_t period, int cycle_count)
{
  float means[MAX_CYCLE_COUNT];
  for (int k = 0; k < cycle_count; k++) means[k] = ComputeMean((int)period, self->adjusted + k * period);
  for (int k = 0; k < cycle_count; k++) {
    const int middle = PetscClipInterval(k, 1, cycle_count - 2);
    const float change = cycle_count == 1   ? 0
                         : cycle_count == 2 ? means[1] - means[0]
                                            : ComputeMinmod(means[middle] - means[middle - 1],
                                                            means[middle + 1] - means[middle]);
    const float slope = change / (float)period, offset = means[k] - slope * (float)(period - 1) / 2;
    for (int j = 0; j < period; j++)
      self->deviations[k * period + j] = self->adjusted[k * period + j] - offset - slope * (float)j;
  }
}

/// Sets `profile` to the weighted mean of the cycles, and variances [cycle_count] to their residual
/// variances.
static void AverageCycles(const float *deviations, int64_t period, int cycle_count, const float *weights,
                          float *profile, float *variances)
{
  for (int j = 0; j < period; j++) profile[j] = 0;
  for (int k = 0; k < cycle_count; k++)
    for (int j = 0; j < period; j++) profile[j] += weights[k] * deviations[k * period + j];
  for (int k = 0; k < cycle_count; k++) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int j = 0; j < period; j++) sum += PetscSqr(deviations[k * period + j] - profile[j]);
    variances[k] = sum / (float)period + 1e-9F;
  }
}

/// Sets normalized `weights` that decay with a cycle's age and with its residual variance.
static void WeighCycles(int cycle_count, const float *variances, float *weights)
{
  float precision = 0, decay = 1, sum = 0;
  for (int k = 0; k < cycle_count; k++) precision += 1 / variances[k] / (float)cycle_count;
  for (int k = 0; k < cycle_count; k++) {
    weights[k] = decay / (1 + PetscSqr(PetscMin(variances[k] * precision, 1e6F) / 8));
    sum += weights[k];
    decay *= 1 - 1 / (3 + 0.3F * (float)cycle_count);
  }
  for (int k = 0; k < cycle_count; k++) weights[k] /= sum;
}

/// With less than one period, half of each deviation from the mean is attributed to the season.
static void RemovePartialSeason(MfpDecomposition *self)
{
  const float mean = ComputeMean(self->history->length, self->adjusted);
  for (int j = 0; j < self->history->length; j++) {
    self->profiles[0][j] = (self->adjusted[j] - mean) / 2;
    self->adjusted[j] -= self->profiles[0][j];
  }
}

/// Replaces the periodic values [period] by their binomial average over `spacing` steps, sets `band` to the
/// difference, and returns its mean square. A spacing of 0 only copies `values` to `band`.
static float ExtractBand(int period, int spacing, float *restrict values, float *restrict band)
{
  if (spacing == 0) {
    memcpy(band, values, period * sizeof *band);
    return ComputeDotProduct(period, band, band) / (float)period;
  }
  for (int j = 0; j < spacing; j++) {
    const int k = period - spacing + j;
    band[j] = 0.5F * values[j] - 0.25F * (values[k] + values[j + spacing]);
    band[k] = 0.5F * values[k] - 0.25F * (values[j] + values[k - spacing]);
  }
  for (int j = spacing; j < period - spacing; j++)
    band[j] = 0.5F * values[j] - 0.25F * (values[j - spacing] + values[j + spacing]);
  for (int j = 0; j < period; j++) values[j] -= band[j];
  return ComputeDotProduct(period, band, band) / (float)period;
}

/// A Wiener filter: shrinks each octave of `profile` by its own signal-to-noise ratio. `deviations` holds the
/// residuals of the cycles, and is overwritten. Returns the fraction of the noise that is retained.
static float ShrinkProfile(MfpDecomposition *self, int period, int cycle_count, const float *weights,
                           float noise_factor, float *profile)
{
  float *remainder = self->regressors, *band = self->regressors + period;
  float total_noise = 1e-12F, retained_noise = 0;
  memcpy(remainder, profile, period * sizeof *profile);
  for (int j = 0; j < period; j++) profile[j] = 0;
  for (int octave = 0, spacing = 1; spacing > 0; octave++) {
    float noise = 0;
    spacing = 8 << octave <= period ? 1 << octave : 0;
    for (int64_t k = 0; k < cycle_count; k++)
      noise += noise_factor * weights[k] * ExtractBand(period, spacing, self->deviations + k * period, band);
    const float power = ExtractBand(period, spacing, remainder, band) + 1e-12F;
    const float shrinkage = PetscMax(0, 1 - NOISE_MARGIN * noise / power);
    for (int j = 0; j < period; j++) profile[j] += shrinkage * band[j];
    total_noise += noise;
    retained_noise += shrinkage * noise;
  }
  return retained_noise / total_noise;
}

/// Shrinks the `profile` of a history with one complete cycle, and returns the factor. The rows before that
/// cycle measure the noise, whose prior is half of the power.
static float ShrinkSingleCycle(MfpDecomposition *self, int period, float *profile)
{
  const int pair_count = self->history->length - period;
  const float power = ComputeDotProduct(period, profile, profile) / (float)period + 1e-12F;
  float noise = power / 2;
  for (int j = 0; j < pair_count; j++) noise += PetscSqr(self->adjusted[j] - self->adjusted[j + period]) / 2;
  noise /= (float)(pair_count + 1);
  const float shrinkage = PetscClipInterval(1 - noise / power, 0.3F, 0.8F);
  self->profile_variance = PetscSqr(shrinkage) * noise;
  for (int j = 0; j < period; j++) profile[j] *= shrinkage;
  return shrinkage;
}

/// Estimates the profile of period `index` by iteratively reweighted means, shrinks it by its signal-to-noise
/// ratio, and subtracts it from `adjusted`.
static void RemoveSeason(MfpDecomposition *self, int index)
{
  const int64_t period = self->layout->config.periods[index], length = self->history->length;
  const int cycle_count = (int)PetscMin(length / period, MAX_CYCLE_COUNT);
  float *profile = self->profiles[index], weights[MAX_CYCLE_COUNT], variances[MAX_CYCLE_COUNT];
  for (int j = 0; j < period; j++) profile[j] = 0;
  for (int j = 0; index == 0 && j < period; j++) self->dispersions[j] = cycle_count > 1 ? 0 : 1;
  if (cycle_count == 0 && index == 0 && 2 * length > period) RemovePartialSeason(self);
  if (cycle_count <= index) return;

  DetrendCycles(self, period, cycle_count);
  for (int k = 0; k < cycle_count; k++) variances[k] = 1;
  for (int iteration = 0; iteration < (cycle_count > 2 ? 3 : 1); iteration++) {
    WeighCycles(cycle_count, variances, weights);
    AverageCycles(self->deviations, period, cycle_count, weights, profile, variances);
  }
  // The variance of the profile is `concentration` times that of one cycle.
  const float concentration = PetscMin(ComputeDotProduct(cycle_count, weights, weights), 0.9F);
  for (int k = 0; k < cycle_count; k++)
    for (int j = 0; j < period; j++) self->deviations[k * period + j] -= profile[j];
  for (int k = 0; index == 0 && cycle_count > 1 && k < cycle_count; k++)
    for (int j = 0; j < period; j++)
      self->dispersions[j] += weights[k] * fabsf(self->deviations[k * period + j]);
  const float shrinkage = cycle_count > 1 ? ShrinkProfile(self, (int)period, cycle_count, weights,
                                                          concentration / (1 - concentration), profile)
                                          : ShrinkSingleCycle(self, (int)period, profile);
  self->estimation_factor *= 1 + 2 * shrinkage * concentration;
  for (int64_t first = 0; first < length; first += period)
    for (int j = 0; j < PetscMin(period, length - first); j++) self->adjusted[first + j] -= profile[j];
}

/// Returns the mean change per step, from clipped differences.
static float EstimateDrift(const float *values, int length, int horizon)
{
  const int lag = PetscClipInterval(horizon / 2, 1, PetscMax(1, length / 3));
  float sum = 0, magnitude = 0;
  if (length <= lag) return 0;
#pragma omp simd reduction(+ : magnitude)
  for (int j = 0; j < length - lag; j++)
    magnitude += ClipMagnitude(fabsf(values[j] - values[j + lag]), MAX_ERROR);
  const float limit = 3 * magnitude / (float)(length - lag);
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < length - lag; j++) sum += ClipMagnitude(values[j] - values[j + lag], limit);
  return sum / (float)(length - lag) / (float)lag;
}

/// The states of the smoothers, and their errors one step and several steps ahead.
typedef struct {
  float level[MFP_SMOOTHER_COUNT], trend[MFP_SMOOTHER_COUNT], residual[MFP_SMOOTHER_COUNT];
  float squared_errors[2][MFP_SMOOTHER_COUNT];  ///< discounted sums, which select the smoothers
  float absolute_errors[2][MFP_SMOOTHER_COUNT]; ///< running means, robust to outliers
} SmootherStates;

/// Runs the smoothers from lag `length - 1` to lag 0. `step_count` is the longer of the two scored leads.
static void RunSmoothers(const MfpDecomposition *self, int length, int step_count, SmootherStates *result)
{
  const MfpSmootherBank bank = mfp_smoother_bank;
  const float *values = self->adjusted, *observed = self->history->observed;
  const float *trend_factors = self->trend_factors + (int64_t)step_count * MFP_SMOOTHER_COUNT;
  const float *residual_factors = self->residual_factors + (int64_t)step_count * MFP_SMOOTHER_COUNT;
  const float discount = 1 - 1 / (40 + 2 * (float)step_count);
  SmootherStates states = {};
  float count = 1;
  for (int s = 0; s < MFP_SMOOTHER_COUNT; s++) {
    states.level[s] = values[length - 1];
    states.trend[s] = bank.initial_trend[s] * self->drift;
    states.absolute_errors[0][s] = states.absolute_errors[1][s] = 1;
  }
  for (int j = length - 2; j >= 0; j--) {
    const float weight = observed[j], value = values[j];
    const int later_lag = PetscMax(j + 1 - step_count, 0);
    const float later_weight = j + 1 >= step_count ? observed[later_lag] : 0, later_value = values[later_lag];
    count += weight;
    // A smoother starts as a running mean, and so does its error.
    const float min_level_rate = 1 / count, error_rate = PetscMax(1 / count, 1.0F / 30);
#pragma omp simd
    for (int s = 0; s < MFP_SMOOTHER_COUNT; s++) {
      const float later_error = later_value - states.level[s] - trend_factors[s] * states.trend[s] -
                                residual_factors[s] * states.residual[s];
      const float trend = bank.damping[s] * states.trend[s], level = states.level[s] + trend;
      const float innovation = value - level, error = innovation - bank.persistence[s] * states.residual[s];
      const float typical = states.absolute_errors[0][s], later_typical = states.absolute_errors[1][s];
      const float is_shift = fabsf(error) > 8 * typical ? bank.follows_shifts[s] : 0;
      const float rate = PetscMax(PetscMax(bank.level_rate[s], min_level_rate), is_shift);
      // Huber's function limits the effect of an outlier, except on a random walk.
      const float bounded =
          rate > 0.95F ? innovation : innovation - error + ClipMagnitude(error, 2.5F * typical + 0.02F);
      states.level[s] = level + weight * rate * bounded;
      states.trend[s] = trend + weight * (1 - is_shift) * bank.trend_rate[s] * bounded;
      states.residual[s] = value - states.level[s];
      states.squared_errors[0][s] =
          discount * states.squared_errors[0][s] + weight * PetscSqr(ClipMagnitude(error, MAX_ERROR));
      states.squared_errors[1][s] = discount * states.squared_errors[1][s] +
                                    later_weight * PetscSqr(ClipMagnitude(later_error, MAX_ERROR));
      states.absolute_errors[0][s] +=
          weight * error_rate * (PetscMin(fabsf(error), 4 * typical + 0.02F) - typical);
      states.absolute_errors[1][s] +=
          later_weight * error_rate *
          (PetscMin(fabsf(later_error), 4 * later_typical + 0.02F) - later_typical);
    }
  }
  *result = states;
}

/// Averages the smoothers with weights that are their tempered Gaussian likelihoods.
static void SmoothLevel(MfpDecomposition *self)
{
  const int horizon = self->layout->data->horizon;
  const int length = PetscMin(self->history->length, PetscMax(MIN_SMOOTHED_LENGTH, 3 * horizon));
  const int step_count = PetscClipInterval(PetscMin(horizon / 2, length / 4), 1, horizon);
  const float count = (float)PetscMin(self->history->observed_count, 60);
  float weights[MFP_SMOOTHER_COUNT], max_log_weight = -INFINITY, sum = 0, errors[2] = {};
  SmootherStates states;
  self->drift = EstimateDrift(self->adjusted, length, horizon);
  RunSmoothers(self, length, step_count, &states);
  for (int s = 0; s < MFP_SMOOTHER_COUNT; s++) {
    weights[s] =
        mfp_smoother_bank.log_prior[s] -
        count / 11 * logf((states.squared_errors[0][s] + 1e-3F) * (states.squared_errors[1][s] + 1e-3F));
    max_log_weight = PetscMax(max_log_weight, weights[s]);
  }
  for (int s = 0; s < MFP_SMOOTHER_COUNT; s++) {
    weights[s] = expf(PetscMax(weights[s] - max_log_weight, -30));
    sum += weights[s];
  }
  // A trend is extrapolated only as far as the history is long.
  const float trend_factor = 1 / (1 + PetscSqr(PetscSqr((float)horizon / (float)length)));
  self->drift *= trend_factor;
  self->level = 0;
  for (int s = 0; s < MFP_SMOOTHER_COUNT; s++) {
    const float weight = weights[s] / sum;
    self->level += weight * states.level[s];
    self->trends[s] = weight * trend_factor * states.trend[s];
    self->residuals[s] = weight * states.residual[s];
    for (int k = 0; k < 2; k++) errors[k] += weight * states.absolute_errors[k][s];
  }
  // The variance of a normal law is pi / 2 times its squared mean absolute deviation. The errors of a short
  // history say little about later leads, whose variance is then taken to grow as that of a random walk.
  const float factor = (float)PETSC_PI / 2 * self->estimation_factor * (1 + 3 / (count + 1));
  self->one_step_variance = factor * errors[0] * errors[0];
  const float growth = factor * errors[1] * errors[1] - self->one_step_variance;
  self->variance_growth = PetscMax(growth, 0) / (float)PetscMax(step_count - 1, 1) +
                          self->one_step_variance * (step_count == 1 ? 0.3F : 4 / (count * count + 4));
}

/// Returns log(x) for x > 0 to a relative error of 1e-6, in a form that vectorizes.
static inline float ComputeLogarithm(float x)
{
  int32_t bits;
  float mantissa;
  memcpy(&bits, &x, sizeof bits);
  const int32_t exponent = (bits - 0x3F3504F3) >> 23; // so that the mantissa is in [sqrt(1/2), sqrt(2))
  bits -= exponent * (1 << 23);
  memcpy(&mantissa, &bits, sizeof bits);
  const float ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;
  return (float)exponent * (float)M_LN2 +
         ratio * (2 + square * (2.0F / 3 + square * (2.0F / 5 + square * 2 / 7)));
}

/// Sets `adjusted` to the history or, for a multiplicative column, to its logarithm with unit slope at the
/// center. The logarithm is shifted by a tenth of the mean, so that it is finite at 0.
static void TransformHistory(MfpDecomposition *self, int column)
{
  const MfpColumnHistory *history = self->history;
  const double level = history->center / history->scale, offset = level + 0.1 * (level + history->mean);
  // Far from 0, the logarithm is linear over the history's range.
  const bool uses_logarithm = self->layout->statistics[column].is_multiplicative != 0 &&
                              history->lower_bound == 0 && offset > 0.1 && offset < 300;
  const float log_offset = self->log_offset = uses_logarithm ? (float)offset : 0;
  if (!uses_logarithm) memcpy(self->adjusted, history->values, history->length * sizeof *self->adjusted);
#pragma omp simd
  for (int j = 0; j < (uses_logarithm ? history->length : 0); j++)
    self->adjusted[j] = log_offset * ComputeLogarithm(PetscMax(1 + history->values[j] / log_offset, 0.02F));
}

/// Inverts TransformHistory. The growth is limited, since a trend of the logarithm is exponential.
static inline float InvertTransform(const MfpDecomposition *self, float value)
{
  return self->log_offset > 0 ? self->log_offset * (expf(ClipMagnitude(value / self->log_offset, 3)) - 1)
                              : value;
}

void MFP_VARIANT(MfpDecompositionFit)(MfpDecomposition *self, int column, const MfpColumnHistory *history,
                                      const MfpColumnHistory *known_histories)
{
  const MfpFeatureConfig *config = &self->layout->config;
  const int length = history->length, period = (int)config->periods[0];
  self->history = history;
  self->known_histories = known_histories;
  self->estimation_factor = 1;
  self->profile_variance = 0;
  TransformHistory(self, column);
  RemoveKnownEffect(self);
  for (int k = 0; k < config->period_count; k++) RemoveSeason(self, k);
  SmoothLevel(self);
  self->long_mean = ComputeMean(length, self->adjusted);
  // In about one period, a change of the level cannot be told from the season.
  if (4 * length <= 5 * period) self->level += 0.8F * (self->long_mean - self->level);
  self->cycle_mean = ComputeMean(PetscMin(length, PetscMax(period, 4)), self->adjusted);

  const int difference_count = period ? PetscMin(length - period, PetscMax(2 * period, 48)) : 0;
  float sum = 1;
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < difference_count; j++)
    sum += ClipMagnitude(fabsf(history->values[j] - history->values[j + period]), MAX_ERROR);
  self->seasonal_difference = sum / (float)(PetscMax(difference_count, 0) + 1);
}

/// Returns the kernel-weighted mean of the values with the phase of `lead`, or `default_value` if none is
/// observed.
static float AverageAnalogs(const MfpDecomposition *self, int lead, const float *known_values,
                            float default_value)
{
  const MfpColumnHistory *history = self->history;
  const int period = PetscMax((int)self->layout->config.periods[0], 1);
  const int max_count = self->regressor_count ? 2 * MAX_ANALOG_COUNT : MAX_ANALOG_COUNT / 2;
  float sum = 1e-4F * default_value, total_weight = 1e-4F, decay = 1;
  for (int lag = MfpGetSeasonalLag(lead, period), k = 0; lag < history->length && k < max_count;
       lag += period, k++) {
    float distance = 1;
    for (int i = 0; i < self->regressor_count; i++) {
      const int column = self->regressor_columns[i];
      distance += PetscSqr(known_values[column] - self->known_histories[column].values[lag]);
    }
    const float weight = decay * history->observed[lag] / (distance * distance);
    sum += weight * history->values[lag];
    total_weight += weight;
    decay *= self->regressor_count ? 0.9F : 0.7F;
  }
  return sum / total_weight;
}

void MFP_VARIANT(MfpDecompositionExtrapolate)(const MfpDecomposition *self, int lead,
                                              const float *known_values, MfpLeadForecasts *forecasts)
{
  const MfpFeatureConfig *config = &self->layout->config;
  const MfpColumnHistory *history = self->history;
  const int64_t offset = (int64_t)lead * MFP_SMOOTHER_COUNT;
  const float step_count = (float)PetscMax(lead, 1), normal_factor = 1.25F;
  float *candidates = forecasts->candidates, effect = 0;
  *forecasts = (MfpLeadForecasts){};
  for (int i = 0; i < self->regressor_count; i++)
    effect += self->coefficients[i] * known_values[self->regressor_columns[i]];
  for (int k = 0; k < config->period_count; k++)
    candidates[MFP_CANDIDATE_SEASON + k] =
        self->profiles[k][MfpGetSeasonalLag(lead, (int)config->periods[k])];
  const float components = effect + candidates[MFP_CANDIDATE_SEASON] + candidates[MFP_CANDIDATE_LONG_SEASON];
  const float smoothed = InvertTransform(
      self, components + self->level +
                ComputeDotProduct(MFP_SMOOTHER_COUNT, self->trend_factors + offset, self->trends) +
                ComputeDotProduct(MFP_SMOOTHER_COUNT, self->residual_factors + offset, self->residuals));
  const float slope = self->log_offset > 0 ? 1 + smoothed / self->log_offset : 1; // of InvertTransform
  forecasts->smoothed = smoothed;
  forecasts->smoothed_deviation = slope * sqrtf(self->profile_variance + self->one_step_variance +
                                                (step_count - 1) * self->variance_growth);
  forecasts->last_value_deviation = normal_factor * history->roughness[3] * sqrtf(step_count);
  forecasts->seasonal_naive_deviation = forecasts->last_value_deviation;
  candidates[MFP_CANDIDATE_LAST_VALUE] = candidates[MFP_CANDIDATE_SEASONAL_NAIVE] =
      history->values[0] - smoothed;
  candidates[MFP_CANDIDATE_LONG_MEAN] = InvertTransform(self, components + self->long_mean) - smoothed;
  candidates[MFP_CANDIDATE_CYCLE_MEAN] = InvertTransform(self, components + self->cycle_mean) - smoothed;
  candidates[MFP_CANDIDATE_ADJUSTED_LAST] = InvertTransform(self, components + self->adjusted[0]) - smoothed;
  candidates[MFP_CANDIDATE_ANALOG] = AverageAnalogs(self, lead, known_values, smoothed) - smoothed;
  candidates[MFP_CANDIDATE_KNOWN_EFFECT] = effect;
  candidates[MFP_CANDIDATE_DRIFT] = self->drift * (float)lead;
  for (int k = MFP_CANDIDATE_SEASON; k < MFP_CANDIDATE_COUNT; k++) candidates[k] *= slope;
  for (int k = 0; k < config->period_count; k++) {
    const int period = (int)config->periods[k], lag = MfpGetSeasonalLag(lead, period);
    const int lags[] = {lag + 1, lag ? lag - 1 : period - 1, lag + period};
    if (lag < history->length) candidates[MFP_CANDIDATE_SEASONAL_NAIVE + k] = history->values[lag] - smoothed;
    for (int i = 0; i < 3; i++)
      if (lags[i] < history->length) forecasts->neighbours[k][i] = history->values[lags[i]] - smoothed;
    if (k > 0) continue;
    forecasts->dispersion = slope * self->dispersions[lag];
    if (period < history->length)
      forecasts->seasonal_naive_deviation =
          normal_factor * self->seasonal_difference * sqrtf(ceilf(step_count / (float)period));
  }
}

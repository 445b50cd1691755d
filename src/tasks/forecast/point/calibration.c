#include "tasks/forecast/point/calibration.h"

typedef struct {
  double sums[MFP_MAX_POINT_MEMBERS][MFP_MAX_POINT_MEMBERS], count;
  int members[MFP_MAX_POINT_MEMBERS], member_count;
  bool relative;
} ErrorProductSums;

static void AccumulateErrorProducts(MfpPointForecaster forecaster, int64_t first, void *data)
{
  ErrorProductSums *accumulator = data;
  const int64_t target_count = forecaster->config.data->target_count,
                length = forecaster->batch.first_row[forecaster->batch.count] * target_count;
  const double *truth = forecaster->batch.truth;
  (void)first;
  for (int64_t i = 0; i < length; i++) accumulator->count += !isnan(truth[i]);
  for (int p = 0; p < accumulator->member_count; p++) {
    double *errors = forecaster->member_forecasts[accumulator->members[p]];
    for (int64_t i = 0; i < length; i++) errors[i] = isnan(truth[i]) ? 0 : errors[i] - truth[i];
    for (int w = 0; accumulator->relative && w < forecaster->batch.count; w++)
      for (int64_t row = forecaster->batch.first_row[w]; row < forecaster->batch.first_row[w + 1]; row++)
        for (int c = 0; c < target_count; c++)
          errors[row * target_count + c] /= forecaster->batch.unit[w * target_count + c];
    for (int q = 0; q <= p; q++) {
      const double *others = forecaster->member_forecasts[accumulator->members[q]];
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < length; i++) sum += errors[i] * others[i];
      accumulator->sums[p][q] += sum;
    }
  }
}

PetscErrorCode MfpComputeErrorProducts(MfpPointForecaster forecaster, const MfpWindowSample *sample,
                                       unsigned member_mask, bool relative,
                                       double products[MFP_MAX_POINT_MEMBERS][MFP_MAX_POINT_MEMBERS])
{
  ErrorProductSums accumulator = {.relative = relative && forecaster->config.statistics.min_unit > 0};
  PetscFunctionBegin;
  for (int member = 0; member < forecaster->member_count; member++)
    if (member_mask >> member & 1) accumulator.members[accumulator.member_count++] = member;
  PetscCall(
      MfpPointForecasterForEachBatch(forecaster, sample, member_mask, AccumulateErrorProducts, &accumulator));
  PetscCall(MfpAllreduceSum(forecaster->grid.batch_comm, sizeof accumulator.sums / sizeof(double),
                            accumulator.sums[0]));
  PetscCall(MfpAllreduceSum(forecaster->grid.batch_comm, 1, &accumulator.count));
  for (int p = 0; p < accumulator.member_count; p++)
    for (int q = 0; q <= p; q++)
      products[accumulator.members[p]][accumulator.members[q]] =
          products[accumulator.members[q]][accumulator.members[p]] =
              accumulator.sums[p][q] / fmax(accumulator.count, 1);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Minimizes w'(P + penalty I)w over the simplex by pairwise coordinate descent.
static void MinimizeOnSimplex(int member_count, double products[MFP_MAX_POINT_MEMBERS][MFP_MAX_POINT_MEMBERS],
                              double penalty, double *weights)
{
  for (int p = 0; p < member_count; p++) weights[p] = p == 0;
  for (int iteration = 0; iteration < 500; iteration++)
    for (int p = 0; p < member_count; p++)
      for (int q = 0; q < p; q++) {
        const double curvature = products[p][p] - 2 * products[p][q] + products[q][q] + 2 * penalty;
        double slope = penalty * (weights[p] - weights[q]);
        for (int r = 0; r < member_count; r++) slope += (products[p][r] - products[q][r]) * weights[r];
        if (!(curvature > 0)) continue;
        const double weight_transfer = fmin(fmax(-slope / curvature, -weights[p]), weights[q]);
        weights[p] += weight_transfer;
        weights[q] -= weight_transfer;
      }
}

/// Sets nonnegative `weights` that sum to 1 and returns their error w'Pw, which never exceeds that of member
/// 0. A small `horizon_count` increases both the L2 penalty and the shrinkage towards member 0.
static double SelectWeights(int member_count, double products[MFP_MAX_POINT_MEMBERS][MFP_MAX_POINT_MEMBERS],
                            double horizon_count, double *weights)
{
  double min_error = INFINITY, slope = 0, curvature = 0;
  for (int p = 0; p < member_count; p++) min_error = fmin(min_error, products[p][p]);
  MinimizeOnSimplex(member_count, products, 0.3 * min_error / sqrt(horizon_count), weights);

  // At a fraction s of the segment from member 0 to these weights, the error changes by 2 slope s + curvature
  // s^2.
  weights[0] -= 1;
  for (int p = 0; p < member_count; p++) {
    slope += weights[p] * products[p][0];
    for (int q = 0; q < member_count; q++) curvature += weights[p] * products[p][q] * weights[q];
  }
  const double max_fraction = horizon_count / (horizon_count + 3);
  const double fraction = slope < 0 && curvature > 0 ? fmin(max_fraction, -1.5 * slope / curvature) : 0;
  for (int p = 0; p < member_count; p++) weights[p] *= fraction;
  weights[0] += 1;
  return products[0][0] + fraction * (2 * slope + fraction * curvature);
}

/// Candidate offsets: a small one makes the width proportional to the history's standard deviation, and a
/// large one makes it nearly constant.
static const double volatility_offsets[] = {0.05, 0.3, 1, 4};
enum { OFFSET_COUNT = sizeof volatility_offsets / sizeof *volatility_offsets };

/// Sums of absolute error divided by volatility, for each candidate offset. A cell is a (lead, channel) pair.
typedef struct {
  int64_t cell_count;
  double *counts, *sums; ///< [cell_count], [OFFSET_COUNT][cell_count]
  double log_volatilities[OFFSET_COUNT];
} AbsoluteErrorSums;

static void AccumulateAbsoluteErrors(MfpPointForecaster forecaster, int64_t first, void *data)
{
  AbsoluteErrorSums *accumulator = data;
  const int64_t target_count = forecaster->config.data->target_count;
  (void)first;
  for (int w = 0; w < forecaster->batch.count; w++)
    for (int c = 0; c < target_count; c++) {
      double inverse_volatilities[OFFSET_COUNT], count = 0;
      for (int k = 0; k < OFFSET_COUNT; k++)
        inverse_volatilities[k] = 1 / MfpIntervalModelGetVolatility(forecaster, volatility_offsets[k], w, c);
      for (int64_t row = forecaster->batch.first_row[w]; row < forecaster->batch.first_row[w + 1]; row++) {
        const double error = fabs(forecaster->forecasts[row * target_count + c] -
                                  forecaster->batch.truth[row * target_count + c]);
        const int64_t cell = PetscClipInterval((int)(forecaster->batch.leads[row] + 0.5), 1,
                                               forecaster->config.data->horizon) *
                                 target_count +
                             c;
        if (isnan(error)) continue;
        count++;
        accumulator->counts[cell]++;
        for (int k = 0; k < OFFSET_COUNT; k++)
          accumulator->sums[k * accumulator->cell_count + cell] += inverse_volatilities[k] * error;
      }
      for (int k = 0; k < OFFSET_COUNT; k++)
        accumulator->log_volatilities[k] -= count * log(inverse_volatilities[k]);
    }
}

/// Returns the index of the offset that maximizes the Laplace likelihood of the errors.
static int SelectVolatilityOffset(const AbsoluteErrorSums *accumulator)
{
  double min_error = INFINITY;
  int best = 0;
  for (int k = 0; k < OFFSET_COUNT; k++) {
    double deviance = accumulator->log_volatilities[k];
    for (int64_t cell = 0; cell < accumulator->cell_count; cell++)
      if (accumulator->counts[cell] > 0)
        deviance +=
            accumulator->counts[cell] *
            log(1e-12 + accumulator->sums[k * accumulator->cell_count + cell] / accumulator->counts[cell]);
    if (deviance < min_error) {
      min_error = deviance;
      best = k;
    }
  }
  return best;
}

/// Returns the mean of `count` values and `prior_count` pseudo-observations of `prior`.
static double ComputeShrunkMean(double sum, double count, double prior, double prior_count)
{
  return (sum + prior_count * prior) / (count + prior_count);
}

/// Shrinks each cell towards the product of a channel factor and a lead factor.
static void SmoothHalfWidths(int horizon, int64_t target_count, const double *counts, const double *sums,
                             double *levels, double *half_widths)
{
  double sum = 0, count = 0;
  for (int64_t cell = 0; cell < (horizon + 1) * target_count; cell++) {
    sum += sums[cell];
    count += counts[cell];
  }
  const double overall = count > 0 ? 1e-12 + sum / count : 1;
  for (int c = 0; c < target_count; c++) {
    sum = count = 0;
    for (int lead = 0; lead <= horizon; lead++) {
      sum += sums[lead * target_count + c];
      count += counts[lead * target_count + c];
    }
    levels[c] = count > 0 ? 1e-12 + sum / count : overall;
  }
  int max_observed_lead = 1;
  for (int64_t cell = 2 * target_count; cell < (horizon + 1) * target_count; cell++)
    if (counts[cell] > 0) max_observed_lead = (int)(cell / target_count);
  double fraction = 1;
  for (int lead = 1; lead <= horizon; lead++) {
    sum = count = 0;
    for (int c = 0; c < target_count; c++) {
      sum += sums[lead * target_count + c] / levels[c];
      count += counts[lead * target_count + c];
    }
    // Beyond the last observed lead, errors are extrapolated as those of a random walk.
    if (lead > max_observed_lead) fraction *= sqrt(lead / (lead - 1.0));
    else fraction = ComputeShrunkMean(sum, count, fraction, 3);
    for (int c = 0; c < target_count; c++)
      half_widths[lead * target_count + c] = ComputeShrunkMean(
          sums[lead * target_count + c], counts[lead * target_count + c], fraction * levels[c], 30);
  }
  for (int c = 0; c < target_count; c++) half_widths[c] = half_widths[target_count + c];
}

static PetscErrorCode FitHalfWidths(MfpPool pool, MfpPointForecaster forecaster,
                                    const MfpWindowSample *validation)
{
  const MfpDataset *data = forecaster->config.data;
  AbsoluteErrorSums accumulator = {.cell_count = (int64_t)(data->horizon + 1) * data->target_count};
  double *levels;
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, accumulator.cell_count, &accumulator.counts));
  PetscCall(MfpAllocate(pool, OFFSET_COUNT * accumulator.cell_count, &accumulator.sums));
  PetscCall(MfpAllocate(pool, data->target_count, &levels));
  PetscCall(MfpPointForecasterForEachBatch(forecaster, validation,
                                           MfpPointForecasterGetActiveMask(forecaster),
                                           AccumulateAbsoluteErrors, &accumulator));
  PetscCall(MfpAllreduceSum(forecaster->grid.batch_comm, accumulator.cell_count, accumulator.counts));
  PetscCall(
      MfpAllreduceSum(forecaster->grid.batch_comm, OFFSET_COUNT * accumulator.cell_count, accumulator.sums));
  PetscCall(MfpAllreduceSum(forecaster->grid.batch_comm, OFFSET_COUNT, accumulator.log_volatilities));
  const int best = SelectVolatilityOffset(&accumulator);
  forecaster->intervals.volatility_offset = volatility_offsets[best];
  SmoothHalfWidths(data->horizon, data->target_count, accumulator.counts,
                   accumulator.sums + best * accumulator.cell_count, levels,
                   forecaster->intervals.half_widths);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// There is one histogram of log(|error| / half width) for each channel, followed by a pooled one.
enum { BIN_COUNT = 256, BINS_PER_UNIT = 20, BIN_OF_ONE = 160 };

static void AccumulateRatioHistograms(MfpPointForecaster forecaster, int64_t first, void *data)
{
  double (*histograms)[BIN_COUNT] = data;
  const int64_t target_count = forecaster->config.data->target_count;
  (void)first;
  for (int w = 0; w < forecaster->batch.count; w++)
    for (int64_t row = forecaster->batch.first_row[w]; row < forecaster->batch.first_row[w + 1]; row++)
      for (int64_t c = 0, i = row * target_count; c < target_count; c++, i++) {
        const double error = fabs(forecaster->forecasts[i] - forecaster->batch.truth[i]);
        if (isnan(error)) continue;
        // Linear binning makes the quantile a continuous function of the errors.
        const double position = fmin(
            fmax(BIN_OF_ONE + BINS_PER_UNIT * log(error / forecaster->half_widths[i]), 0), BIN_COUNT - 1.001);
        const int bin = (int)position;
        histograms[c][bin] += bin + 1 - position;
        histograms[c][bin + 1] += position - bin;
      }
}

static double SumHistogram(const double *histogram)
{
  double total = 0;
  for (int bin = 0; bin < BIN_COUNT; bin++) total += histogram[bin];
  return total;
}

/// Returns the `level` quantile of a channel's ratios, with the pooled histogram as a prior.
static double ComputeRatioQuantile(const double *channel_histogram, const double *pooled_histogram,
                                   double level)
{
  const double prior_count = 500, prior_weight = prior_count / SumHistogram(pooled_histogram);
  double remaining_mass = level * (SumHistogram(channel_histogram) + prior_count);
  for (int bin = 0; bin < BIN_COUNT; bin++) {
    const double bin_mass = channel_histogram[bin] + prior_weight * pooled_histogram[bin];
    if (bin_mass >= remaining_mass)
      return exp((bin - 0.5 + remaining_mass / bin_mass - BIN_OF_ONE) / BINS_PER_UNIT);
    remaining_mass -= bin_mass;
  }
  return 1;
}

static PetscErrorCode FitQuantiles(MfpPool pool, MfpPointForecaster forecaster,
                                   const MfpWindowSample *validation)
{
  const int64_t target_count = forecaster->config.data->target_count;
  // The validation windows also selected the model, so a small number of them underestimates its errors.
  const double inflation = 1 + 1.2 / MfpWindowSampleCountHorizons(validation);
  double (*histograms)[BIN_COUNT];
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, target_count + 1, &histograms));
  PetscCall(MfpPointForecasterForEachBatch(forecaster, validation,
                                           MfpPointForecasterGetActiveMask(forecaster),
                                           AccumulateRatioHistograms, histograms));
  PetscCall(MfpAllreduceSum(forecaster->grid.batch_comm, target_count * BIN_COUNT, histograms[0]));
  for (int c = 0; c < target_count; c++)
    for (int bin = 0; bin < BIN_COUNT; bin++) histograms[target_count][bin] += histograms[c][bin];
  for (int c = 0; c < target_count; c++) {
    const double ratio = inflation * ComputeRatioQuantile(histograms[c], histograms[target_count], 0.9);
    for (int lead = 0; lead <= forecaster->config.data->horizon; lead++)
      forecaster->intervals.half_widths[lead * target_count + c] *= ratio;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPointForecasterCalibrate(MfpPointForecaster forecaster, const MfpWindowSample *validation,
                                           MfpValidationErrors *errors)
{
  double products[MFP_MAX_POINT_MEMBERS][MFP_MAX_POINT_MEMBERS];
  MfpPool scratch;
  PetscFunctionBegin;
  PetscCall(MfpComputeErrorProducts(forecaster, validation, MFP_ALL_MEMBERS_MASK, false, products));
  for (int member = 0; member < forecaster->member_count; member++)
    errors->members[member] = products[member][member];
  if (forecaster->config.settings.agent == MFP_AGENT_PAPER) {
    forecaster->weights[MFP_RIDGE_COUNT] = 1;
    errors->ensemble = errors->members[MFP_RIDGE_COUNT];
  } else
    errors->ensemble = SelectWeights(forecaster->member_count, products,
                                     MfpWindowSampleCountHorizons(validation), forecaster->weights);
  PetscCall(MfpPoolCreate(forecaster->pool, &scratch));
  PetscCall(FitHalfWidths(scratch, forecaster, validation));
  PetscCall(FitQuantiles(scratch, forecaster, validation));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

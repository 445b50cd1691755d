#include "tasks/forecast/model/mixture.h"

#include "tasks/forecast/model/quantile_loss.h"

constexpr int ITERATION_COUNT = 40;
constexpr int PARAMETER_COUNT = MFP_MAX_MEMBER_COUNT + 2;

/// A member with a smaller weight is dropped, which saves its evaluation and its refit.
constexpr double MIN_WEIGHT = 0.02;

/// The weight of the prior, relative to the loss, for one validation horizon. It falls as their square root.
constexpr double PRIOR_STRENGTH = 0.25;

/// Intermediate values of a combination.
typedef struct {
  double fractions[MFP_MAX_MEMBER_COUNT]; ///< the weights, with the reliabilities applied
  MfpQuantileFunction mean;
  double spread, position; ///< the factor on the spread; the lead, mapped to [0, 1]
} Combination;

static MfpQuantileFunction CombineMembers(const MfpMixture *mixture, const MfpMemberForecast *forecasts,
                                          int64_t stride, double lead, Combination *combination)
{
  MfpQuantileFunction mean = {};
  double total = 0, variance = 0, *fractions = combination->fractions;
  for (int m = 0; m < mixture->member_count; m++) {
    fractions[m] = mixture->weights[m] > 0 ? mixture->weights[m] * forecasts[m * stride].reliability : 0;
    total += fractions[m];
  }
  const double inverse_total = 1 / total;
  for (int m = 0; m < mixture->member_count; m++) {
    if (fractions[m] == 0) continue;
    const MfpQuantileFunction *function = &forecasts[m * stride].function;
    fractions[m] *= inverse_total;
    mean.median += fractions[m] * function->median;
    for (int side = 0; side < 2; side++) {
      mean.slopes[side] += fractions[m] * function->slopes[side];
      mean.curvatures[side] += fractions[m] * function->curvatures[side];
    }
  }
  for (int m = 0; m < mixture->member_count; m++)
    if (fractions[m] > 0)
      variance += fractions[m] * PetscSqr(forecasts[m * stride].function.median - mean.median);
  combination->mean = mean;
  combination->position = sqrt(lead / mixture->horizon);
  combination->spread = exp(mixture->log_spreads[0] +
                            combination->position * (mixture->log_spreads[1] - mixture->log_spreads[0]));
  for (int side = 0; side < 2; side++) {
    mean.slopes[side] = combination->spread * sqrt(PetscSqr(mean.slopes[side]) + variance / 2);
    mean.curvatures[side] *= combination->spread;
  }
  return mean;
}

MfpQuantileFunction MfpMixtureCombine(const MfpMixture *mixture, const MfpMemberForecast *forecasts,
                                      int64_t stride, double lead)
{
  Combination combination;
  return CombineMembers(mixture, forecasts, stride, lead, &combination);
}

/// Adds the derivatives by the logarithms of the weights, and then by the two log_spreads, to `gradient`.
static void CombineAdjoint(const MfpMixture *mixture, const MfpMemberForecast *forecasts,
                           const Combination *combination, const MfpLossBlock *block, int index,
                           double *gradient)
{
  const MfpQuantileFunction *mean = &combination->mean;
  double log_spread_bar = 0, variance_bar = 0, slopes_bar[2], variance = 0;
  for (int side = 0; side < 2; side++) {
    const double slope = block->slopes[side][index];
    const double square_bar =
        block->slopes_bar[side][index] * PetscSqr(combination->spread) / (2 * slope + 1e-30);
    log_spread_bar += block->slopes_bar[side][index] * slope +
                      (double)block->curvatures_bar[side][index] * block->curvatures[side][index];
    slopes_bar[side] = 2 * square_bar * mean->slopes[side];
    variance_bar += square_bar / 2;
  }
  gradient[MFP_MAX_MEMBER_COUNT] += (1 - combination->position) * log_spread_bar;
  gradient[MFP_MAX_MEMBER_COUNT + 1] += combination->position * log_spread_bar;
  for (int m = 0; m < mixture->member_count; m++)
    if (combination->fractions[m] > 0)
      variance += combination->fractions[m] * PetscSqr(forecasts[m].function.median - mean->median);
  for (int m = 0; m < mixture->member_count; m++) {
    if (combination->fractions[m] == 0) continue;
    const MfpQuantileFunction *function = &forecasts[m].function;
    const double difference = function->median - mean->median;
    double sum = block->medians_bar[index] * difference + variance_bar * (difference * difference - variance);
    for (int side = 0; side < 2; side++)
      sum += slopes_bar[side] * (function->slopes[side] - mean->slopes[side]) +
             combination->spread * block->curvatures_bar[side][index] *
                 (function->curvatures[side] - mean->curvatures[side]);
    gradient[m] += combination->fractions[m] * sum;
  }
}

/// Collective. Sets sums [PARAMETER_COUNT + 2] to the gradient, the loss and the total weight.
static PetscErrorCode EvaluateMixture(const MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data,
                                      double *sums)
{
  Combination combinations[MFP_LOSS_BLOCK_SIZE];
  MfpLossBlock block;

  PetscFunctionBegin;
  PetscCall(PetscArrayzero(sums, PARAMETER_COUNT + 2));
  for (int64_t first = 0; first < data->count; first += MFP_LOSS_BLOCK_SIZE) {
    const int count = (int)PetscMin(MFP_LOSS_BLOCK_SIZE, data->count - first);
    const MfpMemberForecast *forecasts = data->forecasts + first * mixture->member_count;
    for (int64_t i = 0; i < count; i++) {
      const MfpForecastPoint *point = &data->points[first + i];
      const MfpQuantileFunction function =
          CombineMembers(mixture, forecasts + i * mixture->member_count, 1, point->lead, &combinations[i]);
      MfpLossBlockSetPoint(&block, (int)i, &function, point, point->weight);
      sums[PARAMETER_COUNT + 1] += point->weight;
    }
    sums[PARAMETER_COUNT] += MFP_SIMD(MfpLossBlockEvaluate)(count, &block);
    for (int64_t i = 0; i < count; i++)
      CombineAdjoint(mixture, forecasts + i * mixture->member_count, &combinations[i], &block, (int)i, sums);
  }
  PetscCall(MfpAllreduceSum(comm, PARAMETER_COUNT + 2, sums));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMixtureComputeLoss(const MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data,
                                     double *loss)
{
  double sums[PARAMETER_COUNT + 2];
  PetscFunctionBegin;
  PetscCall(EvaluateMixture(mixture, comm, data, sums));
  *loss = sums[PARAMETER_COUNT + 1] > 0 ? sums[PARAMETER_COUNT] / sums[PARAMETER_COUNT + 1] : NAN;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMixtureComputeMeanFractions(const MfpMixture *mixture, MPI_Comm comm,
                                              const MfpMixtureData *data, double *fractions)
{
  const int count = mixture->member_count;
  double sums[MFP_MAX_MEMBER_COUNT + 1] = {};
  Combination combination;

  PetscFunctionBegin;
  for (int64_t i = 0; i < data->count; i++) {
    CombineMembers(mixture, data->forecasts + i * count, 1, data->points[i].lead, &combination);
    for (int m = 0; m < count; m++) sums[m] += data->points[i].weight * combination.fractions[m];
    sums[count] += data->points[i].weight;
  }
  PetscCall(MfpAllreduceSum(comm, count + 1, sums));
  for (int m = 0; m < count; m++)
    fractions[m] = sums[count] > 0 ? sums[m] / sums[count] : mixture->weights[m];
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpMixture MfpMixtureSelectMember(const MfpMixture *mixture, int member)
{
  MfpMixture single = {.member_count = mixture->member_count, .horizon = mixture->horizon};
  single.weights[member] = 1;
  return single;
}

static void NormalizeWeights(MfpMixture *mixture)
{
  double sum = 0;
  for (int m = 0; m < mixture->member_count; m++) sum += mixture->weights[m];
  for (int m = 0; m < mixture->member_count; m++) mixture->weights[m] /= sum;
}

/// As the `first_baseline` of MinimizeLoss, fits the spread alone.
constexpr int FIXED_WEIGHTS = -1;

/// Minimizes log(loss) + strength * (KL(weights, prior) + a quadratic penalty on the log_spreads), by Adam
/// with a decreasing step on the logarithms of the weights. The last quarter of the iterations drops small
/// weights, except that of `first_baseline`, so that the spread is fitted to the members that remain.
static PetscErrorCode MinimizeLoss(MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data,
                                   int first_baseline)
{
  MfpMixture prior = *mixture;
  const double strength = PRIOR_STRENGTH / sqrt(data->horizon_count);
  double sums[PARAMETER_COUNT + 2], means[PARAMETER_COUNT] = {}, squares[PARAMETER_COUNT] = {};

  PetscFunctionBegin;
  for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
    double divergence = 0;
    const bool drops_members = first_baseline != FIXED_WEIGHTS && 4 * iteration >= 3 * ITERATION_COUNT;
    for (int m = 0; m < mixture->member_count && drops_members; m++)
      if (m != first_baseline && mixture->weights[m] < MIN_WEIGHT) mixture->weights[m] = prior.weights[m] = 0;
    NormalizeWeights(mixture);
    PetscCall(EvaluateMixture(mixture, comm, data, sums));
    if (!(sums[PARAMETER_COUNT] > 0)) continue;
    for (int m = 0; m < mixture->member_count; m++)
      if (prior.weights[m] > 0)
        divergence += mixture->weights[m] * log(mixture->weights[m] / prior.weights[m]);
    for (int k = 0; k < PARAMETER_COUNT; k++) {
      const bool is_weight = k < MFP_MAX_MEMBER_COUNT;
      if (is_weight && (first_baseline == FIXED_WEIGHTS || !(prior.weights[k] > 0))) continue;
      // Dividing by the weight gives the natural gradient, which does not vanish for a small weight.
      const double gradient = is_weight
                                  ? sums[k] / sums[PARAMETER_COUNT] / mixture->weights[k] +
                                        strength * (log(mixture->weights[k] / prior.weights[k]) - divergence)
                                  : sums[k] / sums[PARAMETER_COUNT] +
                                        strength / 4 * mixture->log_spreads[k - MFP_MAX_MEMBER_COUNT];
      means[k] += (gradient - means[k]) / fmin(iteration + 1, 2);
      squares[k] += (gradient * gradient - squares[k]) / fmin(iteration + 1, 8);
      const double step = (1 - (double)iteration / ITERATION_COUNT) * means[k] / (sqrt(squares[k]) + 0.02);
      if (is_weight) mixture->weights[k] *= exp(-0.6 * step);
      else mixture->log_spreads[k - MFP_MAX_MEMBER_COUNT] -= 0.15 * step;
    }
  }
  NormalizeWeights(mixture);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Moves the mixture towards a baseline member, by tenths, until its loss is no larger than the baseline's.
static PetscErrorCode BoundByBaseline(MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data,
                                      int member)
{
  const MfpMixture start = *mixture, baseline = MfpMixtureSelectMember(mixture, member);
  double loss, baseline_loss;

  PetscFunctionBegin;
  PetscCall(MfpMixtureComputeLoss(&baseline, comm, data, &baseline_loss));
  for (int tenths = 1; tenths <= 10; tenths++) {
    PetscCall(MfpMixtureComputeLoss(mixture, comm, data, &loss));
    if (!(loss > baseline_loss)) break;
    for (int m = 0; m < mixture->member_count; m++)
      mixture->weights[m] = (start.weights[m] * (10 - tenths) + baseline.weights[m] * tenths) / 10;
    for (int k = 0; k < 2; k++) mixture->log_spreads[k] = start.log_spreads[k] * (10 - tenths) / 10;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMixtureRaiseSpread(MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data)
{
  MfpMixture fitted = *mixture;

  PetscFunctionBegin;
  PetscCall(MinimizeLoss(&fitted, comm, data, FIXED_WEIGHTS));
  for (int k = 0; k < 2; k++)
    mixture->log_spreads[k] = fmax(mixture->log_spreads[k], fmin(fitted.log_spreads[k], 0));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpMixtureFit(MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data,
                             int baseline_count)
{
  const int first_baseline = mixture->member_count - baseline_count;

  PetscFunctionBegin;
  NormalizeWeights(mixture);
  PetscCall(MinimizeLoss(mixture, comm, data, first_baseline));
  for (int k = 0; k < 2; k++) mixture->log_spreads[k] += MfpGetLogSpreadAllowance(data->horizon_count);
  // The first baseline takes over wherever the trained members are unreliable.
  mixture->weights[first_baseline] = fmax(mixture->weights[first_baseline], 1e-3);
  NormalizeWeights(mixture);
  for (int m = first_baseline + 1; m < mixture->member_count; m++)
    PetscCall(BoundByBaseline(mixture, comm, data, m));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Combines the members' quantile functions into one, with weights and a spread that minimize the CRPS of
/// out-of-sample forecasts.
#pragma once

#include "tasks/forecast/model/member.h"

constexpr int MFP_MAX_MEMBER_COUNT = 16;

typedef struct {
  int member_count, horizon;
  double weights[MFP_MAX_MEMBER_COUNT]; ///< nonnegative, with sum 1
  double log_spreads[2];                ///< of the factor on the spread, at lead 0 and at the horizon
} MfpMixture;

/// Returns the weighted mean of the functions of forecasts [member_count], widened by the disagreement of
/// their medians. Member m is at forecasts[m * stride], and is not read if its weight is 0.
MfpQuantileFunction MfpMixtureCombine(const MfpMixture *mixture, const MfpMemberForecast *forecasts,
                                      int64_t stride, double lead);

/// This rank's out-of-sample points, with the forecasts of all members.
typedef struct {
  int64_t count;
  MfpForecastPoint *points;
  MfpMemberForecast *forecasts; ///< [count][member_count]
  double horizon_count;         ///< the number of disjoint horizons that the points of all ranks span
} MfpMixtureData;

/// Collective. Computes the weighted mean CRPS of the mixture on `data`.
PetscErrorCode MfpMixtureComputeLoss(const MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data,
                                     double *loss);

/// Collective. Sets fractions [member_count] to the members' mean effective weights on `data`.
PetscErrorCode MfpMixtureComputeMeanFractions(const MfpMixture *mixture, MPI_Comm comm,
                                              const MfpMixtureData *data, double *fractions);

/// The held-out windows also stop the networks and choose the weights, so a few of them understate the
/// errors. MfpMixtureFit adds this to the log_spreads.
static inline double MfpGetLogSpreadAllowance(double horizon_count)
{
  return log(1 + 0.35 / sqrt(horizon_count));
}

/// Returns the mixture that consists of one member of `mixture`.
MfpMixture MfpMixtureSelectMember(const MfpMixture *mixture, int member);

/// Collective. Fits the mixture, whose weights on entry are the prior. Its loss on `data` is then at most
/// that of each of the last `baseline_count` - 1 members, the naive baselines.
PetscErrorCode MfpMixtureFit(MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data,
                             int baseline_count);

/// Collective. Raises a spread below 1 to the one that fits `data` best, or to 1 if that is less.
PetscErrorCode MfpMixtureRaiseSpread(MfpMixture *mixture, MPI_Comm comm, const MfpMixtureData *data);

/// The joint law of a particle's normal scores Z(series, channel, lead), which turns the marginal laws into
/// sample paths. Z is Gaussian, and its correlation is the product of one over leads, one over channels and
/// one over series. All series of a sample share a common noise.
#pragma once

#include "backend/cpu/random.h"
#include "base/ranks.h"

/// Longer horizons share this many knots. Further channels are independent.
constexpr int MFP_MAX_DEPENDENCE_ORDER = 256;

typedef struct {
  int horizon, lead_order, channel_order;
  /// [order][order] sums of products while they accumulate, and then lower Cholesky factors.
  double *lead_factor, *channel_factor;
  double series_correlation;
} MfpPathDependence;

/// Allocates the matrices, with sums of 0.
PetscErrorCode MfpPathDependenceCreate(MfpPool pool, int horizon, int channel_count,
                                       MfpPathDependence *dependence);

/// Returns the index of the knot that serves `lead`.
static inline int MfpPathDependenceGetKnot(const MfpPathDependence *dependence, double lead)
{
  const int knot = (int)((lead - 0.5) * dependence->lead_order / dependence->horizon);
  return PetscClipInterval(knot, 0, dependence->lead_order - 1);
}

/// Accumulates the products of one window's out-of-sample scores [channel_order][lead_order], which are 0
/// where the truth is missing.
void MfpPathDependenceAccumulate(MfpPathDependence *dependence, const double *scores);

/// Collective. Turns the sums into the factors of the maximum-likelihood correlations, shrunk towards those
/// of a noisy random walk and independent channels. The sums span `horizon_count` disjoint horizons.
PetscErrorCode MfpPathDependenceFactorize(MfpPathDependence *dependence, MPI_Comm comm, double horizon_count);

/// Returns the length of the workspace of MfpPathDependenceSample.
static inline int64_t MfpPathDependenceGetWorkspaceLength(const MfpPathDependence *dependence,
                                                          int channel_count)
{
  return (int64_t)channel_count * dependence->lead_order;
}

/// Samples scores [channel_count][lead_order] for particle stream.sample of the series with the key
/// `series_key`.
void MfpPathDependenceSample(const MfpPathDependence *dependence, MfpRandomStream stream, uint32_t series_key,
                             int channel_count, double *workspace, double *scores);

#include "tasks/forecast/model/dependence.h"

#include <petscblaslapack.h>

/// The prior has the weight of this many disjoint horizons.
constexpr double PRIOR_HORIZON_COUNT = 4;

PetscErrorCode MfpPathDependenceCreate(MfpPool pool, int horizon, int channel_count,
                                       MfpPathDependence *dependence)
{
  const int64_t lead_order = PetscMin(horizon, MFP_MAX_DEPENDENCE_ORDER);
  const int64_t channel_order = PetscMin(channel_count, MFP_MAX_DEPENDENCE_ORDER);

  PetscFunctionBegin;
  *dependence = (MfpPathDependence){
      .horizon = horizon, .lead_order = (int)lead_order, .channel_order = (int)channel_order};
  PetscCall(MfpAllocate(pool, lead_order * lead_order, &dependence->lead_factor));
  PetscCall(MfpAllocate(pool, channel_order * channel_order, &dependence->channel_factor));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpPathDependenceAccumulate(MfpPathDependence *dependence, const double *scores)
{
  const int64_t lead_order = dependence->lead_order, channel_order = dependence->channel_order;
  for (int64_t c = 0; c < channel_order; c++) {
    const double *path = scores + c * lead_order;
    for (int64_t i = 0; i < lead_order; i++) {
#pragma omp simd
      for (int64_t j = 0; j <= i; j++) dependence->lead_factor[i * lead_order + j] += path[i] * path[j];
    }
    for (int64_t d = 0; d <= c; d++) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < lead_order; i++) sum += path[i] * scores[d * lead_order + i];
      dependence->channel_factor[c * channel_order + d] += sum;
    }
  }
}

/// Replaces the lower triangle of sums [order][order] by a Cholesky factor. The prior correlation of i >= j
/// is persistence * sqrt((j + 1) / (i + 1)).
static PetscErrorCode FactorizeCorrelation(int64_t order, double prior_weight, double persistence,
                                           double *sums)
{
  PetscBLASInt size = (PetscBLASInt)order, info;

  PetscFunctionBegin;
  for (int64_t i = 0; i < order; i++)
    for (int64_t j = 0; j < i; j++) {
      const double norm = sqrt(sums[i * (order + 1)] * sums[j * (order + 1)]);
      sums[i * order + j] = (norm > 0 ? (1 - prior_weight) * sums[i * order + j] / norm : 0) +
                            prior_weight * persistence * sqrt((double)(j + 1) / (double)(i + 1));
    }
  for (int64_t i = 0; i < order; i++) sums[i * (order + 1)] = 1;
  LAPACKpotrf_("U", &size, sums, &size, &info); // the upper triangle in LAPACK's column-major order
  PetscCheck(info == 0, PETSC_COMM_SELF, PETSC_ERR_PLIB, "a correlation matrix is not positive definite");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPathDependenceFactorize(MfpPathDependence *dependence, MPI_Comm comm, double horizon_count)
{
  const int64_t lead_order = dependence->lead_order, channel_order = dependence->channel_order;
  const double prior_weight = PRIOR_HORIZON_COUNT / (PRIOR_HORIZON_COUNT + horizon_count);

  PetscFunctionBegin;
  PetscCall(MfpAllreduceSum(comm, lead_order * lead_order, dependence->lead_factor));
  PetscCall(MfpAllreduceSum(comm, channel_order * channel_order, dependence->channel_factor));
  PetscCall(FactorizeCorrelation(lead_order, prior_weight, 0.6, dependence->lead_factor));
  PetscCall(FactorizeCorrelation(channel_order, prior_weight, 0, dependence->channel_factor));
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpPathDependenceSample(const MfpPathDependence *dependence, MfpRandomStream stream, uint32_t series_key,
                             int channel_count, double *workspace, double *scores)
{
  const int64_t lead_order = dependence->lead_order, length = channel_count * lead_order;
  const double correlation = dependence->series_correlation;
  stream.purpose = MFP_DRAW_BROWNIAN;
  stream.step = series_key;
  MFP_SIMD(MfpRandomNormal)(stream, 0, length, sqrt(1 - correlation), scores);
  if (correlation > 0) {
    stream.purpose = MFP_DRAW_COMMON;
    stream.step = 0;
    MFP_SIMD(MfpRandomNormal)(stream, 0, length, sqrt(correlation), workspace);
    for (int64_t i = 0; i < length; i++) scores[i] += workspace[i];
  }
  for (int64_t c = 0; c < channel_count; c++)
    for (int64_t i = 0; i < lead_order; i++) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t j = 0; j <= i; j++)
        sum += dependence->lead_factor[i * lead_order + j] * scores[c * lead_order + j];
      workspace[c * lead_order + i] = sum;
    }
  for (int64_t i = 0; i < length; i++)
    scores[i] = i < dependence->channel_order * lead_order ? 0 : workspace[i];
  for (int64_t c = 0; c < dependence->channel_order; c++)
    for (int64_t d = 0; d <= c; d++) {
      const double factor = dependence->channel_factor[c * dependence->channel_order + d];
      for (int64_t i = 0; i < lead_order; i++)
        scores[c * lead_order + i] += factor * workspace[d * lead_order + i];
    }
}

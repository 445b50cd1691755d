#include "tasks/forecast/baselines/statistical.h"

/// A baseline knows only one history, so on a very short one it yields to the members that have seen others.
static double GetReliability(const MfpWindowBatch *batch, int index)
{
  const MfpForecastPoint *point = &batch->selected.points[index];
  return MfpColumnHistoryGetSufficiency(MfpWindowBatchGetHistory(batch, point->window, point->channel),
                                        &batch->layout->config);
}

static PetscErrorCode PredictSmoothing([[maybe_unused]] void *state, const MfpWindowBatch *batch,
                                       MfpMemberForecast *forecasts)
{
  for (int i = 0; i < batch->selected.count; i++) {
    const MfpLeadForecasts *lead = &batch->forecasts[i];
    forecasts[i] =
        (MfpMemberForecast){.function = MfpCreateSymmetricFunction(lead->smoothed, lead->smoothed_deviation),
                            .reliability = GetReliability(batch, i)};
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode PredictSeasonalNaive([[maybe_unused]] void *state, const MfpWindowBatch *batch,
                                           MfpMemberForecast *forecasts)
{
  for (int i = 0; i < batch->selected.count; i++) {
    const MfpLeadForecasts *lead = &batch->forecasts[i];
    const double median = (double)lead->smoothed + lead->candidates[MFP_CANDIDATE_SEASONAL_NAIVE];
    forecasts[i] =
        (MfpMemberForecast){.function = MfpCreateSymmetricFunction(median, lead->seasonal_naive_deviation),
                            .reliability = GetReliability(batch, i)};
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode PredictLastValue([[maybe_unused]] void *state, const MfpWindowBatch *batch,
                                       MfpMemberForecast *forecasts)
{
  for (int i = 0; i < batch->selected.count; i++) {
    const MfpForecastPoint *point = &batch->selected.points[i];
    const double median = MfpWindowBatchGetHistory(batch, point->window, point->channel)->values[0];
    forecasts[i] = (MfpMemberForecast){
        .function = MfpCreateSymmetricFunction(median, batch->forecasts[i].last_value_deviation),
        .reliability = GetReliability(batch, i)};
  }
  return PETSC_SUCCESS;
}

const MfpMember mfp_smoothing_member = {.name = "smoothing", .prior_weight = 1, .predict = PredictSmoothing};
const MfpMember mfp_seasonal_naive_member = {
    .name = "seasonal_naive", .prior_weight = 0.15, .predict = PredictSeasonalNaive};
const MfpMember mfp_last_value_member = {
    .name = "last_value", .prior_weight = 0.05, .predict = PredictLastValue};

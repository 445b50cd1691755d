#include "tasks/forecast/point/forecaster.h"

#include "base/phase.h"
#include "tasks/forecast/features/knots.h"

/// These limits keep the activations of a batch in the cache.
enum { MAX_BATCH_WINDOWS = 64, MAX_BATCH_CHANNEL_ROWS = 2048 };

PetscErrorCode MfpPointForecasterCreate(MfpPool pool, const MfpProcessGrid *grid,
                                        const MfpPointConfig *config, int64_t window_capacity, int64_t seed,
                                        MfpPointForecaster *forecaster)
{
  const MfpDataset *data = config->data;
  const int64_t max_window_count =
      PetscMin(MAX_BATCH_WINDOWS, PetscMax(1, MAX_BATCH_CHANNEL_ROWS / data->target_count));
  const int64_t batch_count = PetscMax(1, (window_capacity + max_window_count - 1) / max_window_count);
  MfpPointForecaster f;
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &f));
  *f = (struct MfpPointForecaster_){
      .pool = pool, .grid = *grid, .config = *config, .member_count = MFP_RIDGE_COUNT + config->view_count};
  PetscCall(MfpHistoryCreate(pool, data, config->context, config->statistics.min_unit, &f->history));
  PetscCall(MfpPointBatchCreate(
      pool, &f->config, (int)PetscMax(1, (window_capacity + batch_count - 1) / batch_count), &f->batch));
  PetscCall(MfpParametersCreate(pool, &f->parameters));
  for (int v = 0; v < config->view_count; v++)
    PetscCall(MfpPopulationCreate(f->parameters, grid, &f->batch, &f->config.views[v], &f->populations[v]));
  PetscCall(MfpParametersSetUp(f->parameters, seed));
  PetscCall(MfpAllocate(pool, (int64_t)(data->horizon + 1) * data->target_count, &f->intervals.half_widths));
  *forecaster = f;
  PetscFunctionReturn(PETSC_SUCCESS);
}

const char *MfpPointForecasterGetMemberName(MfpPointForecaster f, int member)
{
  if (member >= MFP_RIDGE_COUNT) return f->config.views[member - MFP_RIDGE_COUNT].name;
  return member == MFP_RIDGE_BEST ? "ridge" : "centred_ridge";
}

MfpPopulation *MfpPointForecasterGetMainPopulation(MfpPointForecaster f)
{
  int main_member = -1;
  for (int member = MFP_RIDGE_COUNT; member < f->member_count; member++)
    if (f->config.views[member - MFP_RIDGE_COUNT].has_agent &&
        (main_member < 0 || f->weights[member] > f->weights[main_member]))
      main_member = member;
  return &f->populations[main_member - MFP_RIDGE_COUNT];
}

unsigned MfpPointForecasterGetActiveMask(MfpPointForecaster f)
{
  unsigned member_mask = 0;
  for (int member = 0; member < f->member_count; member++)
    member_mask |= (unsigned)(f->weights[member] > 0) << member;
  return member_mask;
}

static bool HasMember(unsigned member_mask, int member)
{
  return member_mask >> member & 1;
}

static PetscErrorCode ReadWindows(MfpPointForecaster f, int count, const MfpWindow *windows,
                                  const MfpSamplingOptions *options, unsigned member_mask, bool training)
{
  const MfpPointConfig *config = &f->config;
  const int64_t target_count = config->data->target_count, capacity = f->batch.capacity;
  // The paper's agent reads only its predictors in training, so it needs no history integrals.
  const bool integrate = !training || config->views[0].bin_count ||
                         config->views[0].scaling != MFP_SCALING_TRAINING ||
                         config->data->channel_count > target_count || config->statistics.min_unit > 0;
  PetscFunctionBegin;
  for (int k = 0; k < MFP_RIDGE_COUNT; k++) {
    if (!HasMember(member_mask, k) || f->regressions[k].x) continue;
    const MfpRidge *ridge = &f->ridges[k];
    PetscCall(MfpAllocate(f->pool, capacity * ridge->equation_count * MfpGetPaddedWidth(ridge->input_count),
                          &f->regressions[k].x));
    PetscCall(MfpAllocate(f->pool, capacity * ridge->equation_count * MfpGetPaddedWidth(ridge->output_count),
                          &f->regressions[k].y));
    PetscCall(MfpAllocate(f->pool, capacity * target_count, &f->regressions[k].normalizations));
  }
  f->batch.count = 0;
  for (int w = 0; w < count; w++) {
    PetscCall(MfpHistoryOpen(&f->history, windows[w], options->noise));
    if (integrate) MfpHistoryIntegrate(&f->history);
    PetscCall(MfpPointBatchAddWindow(&f->batch, &f->history, integrate, options));
    for (int k = 0; k < MFP_RIDGE_COUNT; k++) {
      const MfpRidge *ridge = &f->ridges[k];
      const int64_t row = (int64_t)w * ridge->equation_count;
      if (HasMember(member_mask, k))
        MfpRidgeComputeRegressors(ridge, &f->history,
                                  f->regressions[k].x + row * MfpGetPaddedWidth(ridge->input_count),
                                  f->regressions[k].normalizations + w * target_count);
    }
    for (int v = 0; v < f->config.view_count; v++)
      if (HasMember(member_mask, MFP_RIDGE_COUNT + v))
        MfpPopulationSetInputs(&f->populations[v], w, &f->history, training ? options : nullptr);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the position of `lead` on the grid 0, 1, ..., horizon.
static MfpKnotPosition FindLeadPosition(double lead, int horizon)
{
  const int left = PetscMin((int)lead, horizon - 1);
  return (MfpKnotPosition){left, PetscMin(lead - left, 1)};
}

static void EvaluateRidge(MfpPointForecaster f, int k)
{
  const MfpPointBatch *batch = &f->batch;
  const int64_t target_count = f->config.data->target_count;
  MfpRidgeApply(&f->ridges[k], batch->count, f->regressions[k].x, f->regressions[k].y);
  for (int w = 0; w < batch->count; w++) {
    const int64_t first = MfpRidgeGetOutputOffset(&f->ridges[k], w, 0),
                  channel_stride = MfpRidgeGetOutputOffset(&f->ridges[k], w, 1) - first;
    const MfpNormalization *normalizations = f->regressions[k].normalizations + w * target_count;
    for (int64_t row = batch->first_row[w]; row < batch->first_row[w + 1]; row++) {
      const MfpKnotPosition position = FindLeadPosition(batch->leads[row], f->config.data->horizon);
      const MfpReal *y = f->regressions[k].y + first + position.left;
      for (int c = 0; c < target_count; c++, y += channel_stride)
        f->member_forecasts[k][row * target_count + c] =
            normalizations[c].center + normalizations[c].scale * MfpInterpolateKnots(position, y[0], y[1]);
    }
  }
}

static void CombineMembers(MfpPointForecaster f, unsigned member_mask)
{
  const MfpPointBatch *batch = &f->batch;
  const int64_t target_count = f->config.data->target_count,
                value_count = batch->first_row[batch->count] * target_count;
  for (int64_t i = 0; i < value_count; i++) f->forecasts[i] = 0;
  // A member with weight 0 is still added, so that its NaN values are detected.
  for (int member = 0; member < f->member_count; member++)
    for (int64_t i = 0; HasMember(member_mask, member) && i < value_count; i++)
      f->forecasts[i] += f->weights[member] * f->member_forecasts[member][i];

  for (int w = 0; w < batch->count; w++)
    for (int64_t row = batch->first_row[w]; row < batch->first_row[w + 1]; row++) {
      const MfpKnotPosition position = FindLeadPosition(batch->leads[row], f->config.data->horizon);
      const double *half_widths = f->intervals.half_widths + position.left * target_count;
      for (int c = 0; c < target_count; c++)
        f->half_widths[row * target_count + c] =
            MfpInterpolateKnots(position, half_widths[c], half_widths[target_count + c]) *
            MfpIntervalModelGetVolatility(f, f->intervals.volatility_offset, w, c);
    }
}

PetscErrorCode MfpPointForecasterEvaluate(MfpPointForecaster f, int count, const MfpWindow *windows,
                                          const MfpSamplingOptions *options, unsigned member_mask,
                                          MfpForecastLoss *loss)
{
  const MfpPointConfig *config = &f->config;

  PetscFunctionBegin;
  for (int v = 0; v < config->view_count; v++)
    if (HasMember(member_mask, MFP_RIDGE_COUNT + v) && config->views[v].base != MFP_NO_BASE)
      member_mask |= 1u << config->views[v].base;
  MfpPhaseBegin(MFP_PHASE_DATA);
  PetscCall(ReadWindows(f, count, windows, options, member_mask, loss != nullptr));
  MfpPhaseEnd();

  const int64_t value_count = f->batch.first_row[count] * config->data->target_count + 1;
  for (int member = 0; member < f->member_count; member++) {
    if (!HasMember(member_mask, member)) continue;
    PetscCall(MfpGrowArray(f->pool, value_count, &f->member_forecasts[member]));
    if (member < MFP_RIDGE_COUNT) {
      MfpPhaseBegin(MFP_PHASE_FORWARD);
      EvaluateRidge(f, member);
      MfpPhaseEnd();
      continue;
    }
    MfpPopulation *population = &f->populations[member - MFP_RIDGE_COUNT];
    const double *base =
        population->view->base == MFP_NO_BASE ? nullptr : f->member_forecasts[population->view->base];
    PetscCall(MfpPopulationForecast(population, &f->batch, options, base, loss, f->member_forecasts[member]));
  }
  if (loss) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpGrowArray(f->pool, value_count, &f->forecasts));
  PetscCall(MfpGrowArray(f->pool, value_count, &f->half_widths));
  CombineMembers(f, member_mask);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the series of the first nonfinite forecast in the current batch, or -1.
static int64_t FindNonfiniteSeries(MfpPointForecaster f)
{
  const int64_t target_count = f->config.data->target_count;
  for (int w = 0; w < f->batch.count; w++)
    for (int64_t i = f->batch.first_row[w] * target_count; i < f->batch.first_row[w + 1] * target_count; i++)
      if (!isfinite(f->forecasts[i])) return f->batch.windows[w].series;
  return -1;
}

PetscErrorCode MfpPointForecasterForEachBatch(MfpPointForecaster f, const MfpWindowSample *sample,
                                              unsigned member_mask, MfpPointBatchCallback callback,
                                              void *accumulator)
{
  MfpBatchIterator iterator = MfpBatchIteratorCreate(sample, f->grid.world, f->grid.batch_comm,
                                                     f->batch.capacity, "validation window");
  const MfpSamplingOptions options = {.noise = sample->noise};
  MfpWindow windows[MAX_BATCH_WINDOWS];
  double failed_series = -1;
  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_SCORING);
  while (MfpBatchIteratorAdvance(&iterator)) {
    const int64_t first = iterator.batch.first;
    const int count = (int)iterator.batch.count;
    if (failed_series >= 0) continue;
    for (int w = 0; w < count; w++) windows[w] = MfpWindowSampleGetWindow(sample, first + w);
    PetscCall(MfpPointForecasterEvaluate(f, count, windows, &options, member_mask, nullptr));
    failed_series = (double)FindNonfiniteSeries(f);
    if (failed_series < 0) callback(f, first, accumulator);
  }
  PetscCall(iterator.error);
  PetscCall(MfpAllreduceMax(f->grid.world, 1, &failed_series));
  MfpPhaseEnd();
  MfpCheck(
      failed_series < 0, f->grid.world,
      "a forecast for the series '%s' is not finite: either training diverged (lower train.learning_rate) or "
      "the series has extreme values (see data.outliers)",
      MfpDatasetGetSeriesName(f->config.data, (int64_t)failed_series));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/forecast/point/population.h"

#include "base/phase.h"
#include "tasks/forecast/features/knots.h"
#include "tasks/forecast/point/loss.h"

enum { TERMS_PER_KNOWN = 2 };

static PetscErrorCode CreateBranch(MfpParameters parameters, int windows, MfpPopulation *p)
{
  const MfpPointConfig *config = p->config;
  const int rank = (int)p->view->rank, known_terms = TERMS_PER_KNOWN * config->data->known_count;
  MfpPool pool = parameters->pool;
  MfpFeatures features;
  int *edges;
  PetscFunctionBegin;
  PetscCall(MfpFeaturesCreate(pool, config->data, config->context, *p->view, &config->statistics, &features));
  PetscCall(MfpBranchCreate(parameters, config->data, features, rank + known_terms, windows, &p->branch));
  PetscCall(MfpAllocate(pool, known_terms, &p->known_terms));
  PetscCall(MfpAllocate(pool, rank, &p->trunk_knots));
  PetscCall(MfpAllocate(pool, rank, &edges));
  MfpComputeGeometricEdges(config->data->horizon, rank - 1, edges);
  for (int k = 0; k < rank; k++) p->trunk_knots[k] = edges[k];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateEngine(MfpParameters parameters, const MfpProcessGrid *grid,
                                   const MfpPointBatch *batch, MfpPopulation *p)
{
  const MfpForecastSettings *s = &p->config->settings;
  const MfpDataset *data = p->config->data;
  const MfpPredictorsShape shape = {.predictor_count = (int)s->predictors,
                                    .channel_count = data->target_count,
                                    .width = (int)s->width,
                                    .block_count = (int)s->blocks,
                                    .condition_count = p->branch.condition_count
                                                           ? p->branch.condition_count
                                                           : data->channel_count - data->target_count,
                                    .input_count = data->known_count,
                                    .label_frequency_count = (int)s->label_frequencies,
                                    .graphon = (MfpPredictorGraphon)s->graphon,
                                    .interaction = (MfpInteraction)s->interaction,
                                    .softening = s->softening,
                                    .sigma = s->sigma,
                                    .drift_gain = p->view->bin_count ? 0 : 0.5,
                                    .nash = s->equilibrium == MFP_FORECAST_NASH,
                                    .step_count = (int)s->steps,
                                    .times = batch->time_grid};
  PetscFunctionBegin;
  PetscCall(MfpPredictorsCreate(parameters, grid->particle_comm, shape, batch->capacity, &p->engine));
  const int64_t values = (int64_t)MfpPredictorsGetMicrobatchSize(p->engine) * data->target_count;
  PetscCall(MfpAllocate(parameters->pool, values * s->predictors, &p->initial));
  PetscCall(MfpAllocate(parameters->pool, values * (s->steps + 1), &p->weighted_means));
  PetscCall(MfpAllocate(parameters->pool, values * (s->steps + 1), &p->weighted_means_bar));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPopulationCreate(MfpParameters parameters, const MfpProcessGrid *grid,
                                   const MfpPointBatch *batch, const MfpView *view, MfpPopulation *p)
{
  const MfpPointConfig *config = batch->config;
  MfpPool pool = parameters->pool;
  MfpParameterBlock **first_block = &parameters->blocks;
  PetscFunctionBegin;
  *p = (MfpPopulation){.config = config,
                       .view = view,
                       .is_first_particle_rank = grid->particle_rank == 0,
                       .parameters = {parameters->length}};
  while (*first_block) first_block = &(*first_block)->next;
  if (view->bin_count) PetscCall(CreateBranch(parameters, batch->capacity, p));
  if (config->settings.predictors && view->has_agent) PetscCall(CreateEngine(parameters, grid, batch, p));
  for (MfpParameterBlock *block = *first_block; block && view->bin_count; block = block->next)
    PetscCall(MfpFormatString(pool, &block->name, "%s.%s", view->name, block->name));
  p->parameters.count = parameters->length - p->parameters.first;

  PetscCall(MfpAllocate(pool, (int64_t)batch->capacity * config->data->channel_count, &p->normalizations));
  PetscCall(MfpAllocate(pool, config->data->target_count, &p->origin_mean));
  PetscCall(MfpAllocate(pool, config->data->target_count, &p->row));
  PetscCall(MfpAllocate(pool, config->data->channel_count, &p->random_samples));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpRandomStream CreateViewStream(const MfpPopulation *p, const MfpSamplingOptions *options,
                                        MfpRandomPurpose purpose, int window)
{
  return (MfpRandomStream){(uint32_t)options->seed, purpose, (uint32_t)options->iteration,
                           (uint32_t)(options->first_sample + window),
                           .component = (uint32_t)(p->view - p->config->views)};
}

void MfpPopulationSetInputs(MfpPopulation *p, int window, const MfpHistory *history,
                            const MfpSamplingOptions *training)
{
  const int channels = p->config->data->channel_count;
  MfpNormalization *normalizations = p->normalizations + (int64_t)window * channels;
  for (int c = 0; c < channels; c++)
    normalizations[c] = MfpHistoryGetNormalization(history, c, (MfpWindowScaling)p->view->scaling,
                                                   p->config->statistics.standard_deviation[c]);
  if (p->view->bin_count && p->view->scaling == MFP_SCALING_TRAINING && p->config->statistics.min_unit == 0)
    for (int c = 0; c < channels; c++)
      normalizations[c].center = MfpTrainingStatisticsGetExcess(&p->config->statistics, c, history->mean[c]);
  if (training && p->view->shift > 0) {
    MFP_SIMD(MfpRandomNormal)
    (CreateViewStream(p, training, MFP_DRAW_HISTORY_NOISE, window), 0, channels, p->view->shift,
     p->random_samples);
    for (int c = 0; c < channels; c++)
      normalizations[c].center +=
          history->unit[c] * p->config->statistics.standard_deviation[c] * p->random_samples[c];
  }
  if (p->view->bin_count) MfpBranchSetInputs(&p->branch, window, history, normalizations);
}

/// Adds `scale` times means [steps + 1][targets], interpolated at `position`, to values [targets].
static void AddWeightedMean(int64_t target_count, const double *means, MfpKnotPosition position, double scale,
                            double *restrict values)
{
  const double *left = means + position.left * target_count, *right = left + target_count;
  for (int c = 0; c < target_count; c++)
    values[c] += scale * MfpInterpolateKnots(position, left[c], right[c]);
}

static void AddWeightedMeanAdjoint(int64_t target_count, const double *values_bar, MfpKnotPosition position,
                                   double scale, double *restrict means_bar)
{
  double *left = means_bar + position.left * target_count, *right = left + target_count;
  for (int c = 0; c < target_count; c++) {
    left[c] += scale * (1 - position.weight) * values_bar[c];
    right[c] += scale * position.weight * values_bar[c];
  }
}

/// Computes each known channel x and sqrt(1 + x^2), both relative to their values at the window's center.
static void SetKnownTerms(MfpPopulation *p, const MfpPointBatch *batch, int window, int64_t row)
{
  const MfpDataset *data = p->config->data;
  const MfpNormalization *normalizations =
      p->normalizations + (int64_t)(window + 1) * data->channel_count - data->known_count;
  for (int64_t k = 0; k < data->known_count; k++) {
    const double x = batch->known[row * data->known_count + k], center = normalizations[k].center;
    p->known_terms[TERMS_PER_KNOWN * k] = x - center;
    p->known_terms[TERMS_PER_KNOWN * k + 1] = sqrt(1 + x * x) - sqrt(1 + center * center);
  }
}

/// Adds sum_k T_k(t) B_k to values [targets]. Call it after SetKnownTerms.
static void AddTrunk(const MfpPopulation *p, int window, MfpKnotPosition hat, double *restrict values)
{
  const MfpBranch *branch = &p->branch;
  const MfpReal *b = branch->coefficients + window * branch->window_stride;
  const int known_terms = TERMS_PER_KNOWN * p->config->data->known_count;
  for (int c = 0; c < branch->target_count; c++, b += branch->channel_stride) {
    values[c] += MfpInterpolateKnots(hat, b[hat.left], b[hat.left + 1]);
    for (int k = 0; k < known_terms; k++) values[c] += p->known_terms[k] * b[p->view->rank + k];
  }
}

static void AddTrunkAdjoint(const MfpPopulation *p, int window, MfpKnotPosition hat, const double *values_bar)
{
  const MfpBranch *branch = &p->branch;
  MfpReal *b_bar = branch->coefficients_bar + window * branch->window_stride;
  const int known_terms = TERMS_PER_KNOWN * p->config->data->known_count;
  for (int c = 0; c < branch->target_count; c++, b_bar += branch->channel_stride) {
    b_bar[hat.left] += (MfpReal)((1 - hat.weight) * values_bar[c]);
    b_bar[hat.left + 1] += (MfpReal)(hat.weight * values_bar[c]);
    for (int k = 0; k < known_terms; k++)
      b_bar[p->view->rank + k] += (MfpReal)(p->known_terms[k] * values_bar[c]);
  }
}

/// Computes the forecasts of one window, whose weighted means are in `slot` of the microbatch.
static void ComputeReadout(MfpPopulation *p, const MfpPointBatch *batch, int window, int slot,
                           const double *base, double *forecasts)
{
  const int target_count = p->config->data->target_count, step_count = (int)p->config->settings.steps;
  const int64_t mean_offset = (int64_t)slot * (step_count + 1) * target_count,
                end = batch->first_row[window + 1];
  const MfpNormalization *normalizations =
      p->normalizations + (int64_t)window * p->config->data->channel_count;
  const double *last = batch->last + (int64_t)window * target_count;
  const bool cylindrical = p->view->bin_count > 0;
  const MfpKnotPosition origin = MfpFindKnotPosition(batch->knots, step_count, 0, (MfpKnotPosition){0});
  MfpKnotPosition step = origin, hat = {0};

  for (int c = 0; c < target_count; c++) p->origin_mean[c] = 0;
  if (p->engine && cylindrical)
    AddWeightedMean(target_count, p->weighted_means + mean_offset, origin, 1, p->origin_mean);
  for (int64_t row = batch->first_row[window]; row < end; row++) {
    const double lead = batch->leads[row];
    double *forecast = forecasts + row * target_count;
    for (int c = 0; c < target_count; c++) p->row[c] = -p->origin_mean[c];
    step = MfpFindKnotPosition(batch->knots, step_count, lead, step);
    if (p->engine) AddWeightedMean(target_count, p->weighted_means + mean_offset, step, 1, p->row);
    if (cylindrical) {
      hat = MfpFindKnotPosition(p->trunk_knots, (int)p->view->rank - 1, lead, hat);
      SetKnownTerms(p, batch, window, row);
      AddTrunk(p, window, hat, p->row);
    }
    // Without a base, a cylindrical forecast approaches the last value as the lead approaches 0.
    const double last_value_weight = cylindrical && lead < 1 ? 1 - lead : 0;
    for (int c = 0; c < target_count; c++) {
      const double base_value =
          base ? base[row * target_count + c]
               : normalizations[c].center + last_value_weight * (last[c] - normalizations[c].center);
      forecast[c] = base_value + normalizations[c].scale * p->row[c];
    }
  }
}

/// Accumulates the window's loss, and its derivatives into weighted_means_bar and coefficients_bar.
static void ComputeReadoutAdjoint(MfpPopulation *p, const MfpPointBatch *batch, int window, int slot,
                                  const double *forecasts, MfpForecastLoss *loss)
{
  const int target_count = p->config->data->target_count, step_count = (int)p->config->settings.steps;
  const int64_t mean_offset = (int64_t)slot * (step_count + 1) * target_count,
                first = batch->first_row[window];
  const int64_t row_count = batch->first_row[window + 1] - first, length = row_count * target_count;
  const MfpNormalization *normalizations =
      p->normalizations + (int64_t)window * p->config->data->channel_count;
  const double *unit = batch->unit + (int64_t)window * target_count;
  const bool cylindrical = p->view->bin_count > 0;
  const MfpKnotPosition origin = MfpFindKnotPosition(batch->knots, step_count, 0, (MfpKnotPosition){0});
  MfpKnotPosition step = origin, hat = {0};
  if (row_count == 0) return;

  const double *truth = batch->truth + first * target_count;
  double *scale = p->row, *bar = p->errors;
  for (int c = 0; c < target_count; c++) scale[c] = 1 / unit[c];
  for (int64_t i = 0; i < length; i++) bar[i] = forecasts[first * target_count + i] - truth[i];
  for (int64_t row = 0; p->config->statistics.min_unit > 0 && row < row_count; row++)
    for (int c = 0; c < target_count; c++) bar[row * target_count + c] *= scale[c];
  const double partial_sum = MFP_SIMD(MfpComputePseudoHuberLoss)(length - target_count, loss->weight,
                                                                 loss->huber_delta, truth, bar) +
                             MFP_SIMD(MfpComputePseudoHuberLoss)(
                                 target_count, loss->weight + loss->terminal_weight, loss->huber_delta,
                                 truth + length - target_count, bar + length - target_count);
  if (p->is_first_particle_rank) loss->sum += partial_sum;

  for (int c = 0; c < target_count; c++) scale[c] *= normalizations[c].scale;
  for (int64_t row = first; row < first + row_count; row++, bar += target_count) {
    for (int c = 0; c < target_count; c++) bar[c] *= scale[c];
    if (p->is_first_particle_rank && cylindrical) {
      hat = MfpFindKnotPosition(p->trunk_knots, (int)p->view->rank - 1, batch->leads[row], hat);
      SetKnownTerms(p, batch, window, row);
      AddTrunkAdjoint(p, window, hat, bar);
    }
    if (!p->engine) continue;
    step = MfpFindKnotPosition(batch->knots, step_count, batch->leads[row], step);
    AddWeightedMeanAdjoint(target_count, bar, step, 1, p->weighted_means_bar + mean_offset);
    if (cylindrical)
      AddWeightedMeanAdjoint(target_count, bar, origin, -1, p->weighted_means_bar + mean_offset);
  }
}

static void ComputeReadouts(MfpPopulation *p, const MfpPointBatch *batch, MfpRange windows,
                            const double *base, MfpForecastLoss *loss, double *forecasts)
{
  for (int slot = 0; slot < windows.count; slot++) {
    ComputeReadout(p, batch, (int)windows.first + slot, slot, base, forecasts);
    if (loss) ComputeReadoutAdjoint(p, batch, (int)windows.first + slot, slot, forecasts, loss);
  }
}

/// Describes the windows [first, first + count) of the batch, with predictors in the view's normalization.
static MfpMicrobatch PrepareMicrobatch(MfpPopulation *p, const MfpPointBatch *batch,
                                       const MfpSamplingOptions *options, int64_t first, int count)
{
  const MfpForecastSettings *settings = &p->config->settings;
  const MfpDataset *data = p->config->data;
  const int64_t predictor_count = settings->predictors, target_count = data->target_count;
  const double *observed = batch->observed + first * predictor_count * target_count;
  for (int64_t i = 0; i < count * predictor_count; i++) {
    const MfpNormalization *normalizations =
        p->normalizations + (first + i / predictor_count) * data->channel_count;
    for (int c = 0; c < target_count; c++) {
      const double state =
          (observed[i * target_count + c] - normalizations[c].center) / normalizations[c].scale;
      p->initial[i * target_count + c] = p->view->bin_count ? MfpClipNetworkInput(state) : state;
    }
  }
  return (MfpMicrobatch){
      .population_count = count,
      .seed = options->seed,
      .iteration = options->iteration,
      .first_sample = options->first_sample + first,
      .noiseless = !options->random,
      .labels = batch->labels + first * predictor_count,
      .starts = settings->start == MFP_START_OBSERVED ? batch->starts + first * predictor_count : nullptr,
      .initial = p->initial,
      .conditions =
          p->branch.condition_count
              ? p->branch.conditions + first * MfpGetPaddedWidth(p->branch.condition_count)
              : batch->latest_inputs + first * MfpGetPaddedWidth(data->channel_count - data->target_count),
      .inputs = batch->inputs + first * settings->steps * data->known_count};
}

static PetscErrorCode ForecastMicrobatch(MfpPopulation *p, const MfpPointBatch *batch,
                                         const MfpSamplingOptions *options, int first, const double *base,
                                         MfpForecastLoss *loss, double *forecasts)
{
  const int count = PetscMin(MfpPredictorsGetMicrobatchSize(p->engine), batch->count - first);
  MfpMicrobatch microbatch = PrepareMicrobatch(p, batch, options, first, count);
  PetscFunctionBegin;
  microbatch.training = loss != nullptr;
  PetscCall(MfpPredictorsForecast(p->engine, &microbatch, p->weighted_means));
  if (loss)
    PetscCall(PetscArrayzero(p->weighted_means_bar,
                             (p->config->settings.steps + 1) * count * p->config->data->target_count));
  ComputeReadouts(p, batch, (MfpRange){first, count}, base, loss, forecasts);
  if (!loss) PetscFunctionReturn(PETSC_SUCCESS);

  MfpReal *conditions_bar =
      p->branch.condition_count
          ? p->branch.conditions_bar + (int64_t)first * MfpGetPaddedWidth(p->branch.condition_count)
          : nullptr;
  MfpPhaseBegin(MFP_PHASE_BACKWARD);
  PetscCall(MfpPredictorsForecastAdjoint(p->engine, p->weighted_means_bar, conditions_bar, nullptr));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPopulationForecast(MfpPopulation *p, const MfpPointBatch *batch,
                                     const MfpSamplingOptions *options, const double *base,
                                     MfpForecastLoss *loss, double *forecasts)
{
  const MfpRandomStream dropout = CreateViewStream(p, options, MFP_DRAW_DROPOUT, 0);
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(batch->pool, batch->max_row_count * p->config->data->target_count + 1, &p->errors));
  MfpPhaseBegin(MFP_PHASE_FORWARD);
  if (p->view->bin_count)
    PetscCall(MfpTapeRunForward(
        p->branch.tape, (MfpTapeRun){.sample_count = batch->count, .dropout = loss ? &dropout : nullptr}));
  if (p->view->bin_count && loss)
    PetscCall(PetscArrayzero(p->branch.coefficients_bar, batch->count * p->branch.window_stride));
  if (p->branch.conditions_bar && loss)
    PetscCall(PetscArrayzero(p->branch.conditions_bar,
                             batch->count * MfpGetPaddedWidth(p->branch.condition_count)));
  if (p->engine)
    for (int first = 0; first < batch->count; first += MfpPredictorsGetMicrobatchSize(p->engine))
      PetscCall(ForecastMicrobatch(p, batch, options, first, base, loss, forecasts));
  else ComputeReadouts(p, batch, (MfpRange){0, batch->count}, base, loss, forecasts);
  MfpPhaseEnd();
  if (!p->view->bin_count || !loss) PetscFunctionReturn(PETSC_SUCCESS);

  MfpPhaseBegin(MFP_PHASE_BACKWARD);
  PetscCall(MfpTapeRunBackward(p->branch.tape));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

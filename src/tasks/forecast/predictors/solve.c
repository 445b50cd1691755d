/// Integrates a microbatch by Euler-Maruyama steps, and runs their adjoint. A step evaluates the agent
/// tile by tile, and then the interaction on all rows.
#include "backend/tensor_device.h"
#include "base/phase.h"
#include "tasks/forecast/predictors/predictors_private.h"

static const char predictors_source[] = {
#embed "../../../kernels/predictors.h" suffix(, 0)
};

static int64_t GetStateLength(const MfpPredictorsStep *s)
{
  return s->row_capacity * s->channel_count;
}

static MfpRange GetRows(MfpPredictors self)
{
  return (MfpRange){.count = (int64_t)self->microbatch.population_count * self->step.local_count};
}

static PetscErrorCode LaunchStage(MfpPredictors self, MfpPredictorsStep s)
{
  const int64_t population_count = self->microbatch_size,
                forecast_count = population_count * (s.step_count + 1);
  const int64_t row_step_count = s.step_count * s.row_capacity;
  const MfpAccess forward = s.stage < MFP_PREDICTORS_FORECAST_ADJOINT ? MFP_READ_WRITE : MFP_READ;

#define MAP(array, length, access) array = MfpGetDeviceArray(array, length, access)
  MAP(s.times, s.step_count + 1, MFP_READ);
  MAP(s.extras, 2 * s.row_capacity, MFP_READ);
  MAP(s.inputs, population_count * s.step_count * s.input_count, MFP_READ);
  MAP(s.trajectory, (s.step_count + 1) * GetStateLength(&s), forward);
  MAP(s.logits, row_step_count, forward);
  MAP(s.couplings, row_step_count * s.coupling_count, forward);
  MAP(s.max_logits, forecast_count, forward);
  MAP(s.forecast_sums, forecast_count * (s.channel_count + 1),
      s.stage == MFP_PREDICTORS_SUM_FORECAST ? MFP_READ_WRITE : MFP_READ);
  MAP(s.forecasts_bar, forecast_count * s.channel_count, MFP_READ);
  MAP(s.gradient_scales, population_count, MFP_READ);
  MAP(s.next_bar, GetStateLength(&s), MFP_READ_WRITE);
  MAP(s.state_bar, GetStateLength(&s), MFP_READ_WRITE);
  MAP(s.logits_bar, s.row_capacity, MFP_READ_WRITE);
  MAP(s.couplings_bar, s.row_capacity * s.coupling_count, MFP_READ);
  MAP(s.input, s.row_capacity * self->tapes.input->stride, MFP_READ_WRITE);
  MAP(s.input_bar, s.row_capacity * self->tapes.input->stride, MFP_READ);
  for (int head = 0; head < self->agent.head_count; head++) {
    MAP(s.outputs[head], s.row_capacity * self->tapes.outputs[head]->stride, MFP_READ);
    MAP(s.outputs_bar[head], s.row_capacity * self->tapes.outputs[head]->stride, MFP_READ_WRITE);
  }
  const MfpLaunchShape shape = {.block_count = (s.count + 31) / 32, .thread_count = 32};
  return MfpTensorKernelLaunch(predictors_source, "RunPredictorsStage", shape, &s);
}

/// Runs a stage on a range of the rows or of the forecasts. It is inlined, so that each call has one stage's
/// loop.
MFP_FUNCTION PetscErrorCode RunStage(MfpPredictors self, MfpPredictorsStage stage, MfpRange range)
{
  self->step.stage = stage;
  self->step.first = (int)range.first;
  self->step.count = (int)range.count;
  if (MfpBackendIsDevice()) return LaunchStage(self, self->step);
  const MfpPredictorsStep step = self->step;
  for (int index = step.first; index < step.first + step.count; index++)
    MfpPredictorsRunStage(&step, stage, index);
  return PETSC_SUCCESS;
}

/// Returns the tile that starts at row `first`, and prepares the agent's tape for it.
static MfpRange SelectTile(MfpPredictors self, int64_t first, MfpTapeRun *run)
{
  const int64_t tile_count = (self->step.row_capacity + self->tile_size - 1) / self->tile_size;
  const int64_t saved_index = self->step.step_index - (self->step.step_count - self->saved_step_count);

  *run = (MfpTapeRun){.sample_count = PetscMin(self->tile_size, GetRows(self).count - first)};
  if (self->microbatch.training && saved_index >= 0) {
    run->policy = self->policy;
    run->saved = self->saved_activations +
                 (saved_index * tile_count + first / self->tile_size) * self->saved_tile_length;
  }
  MfpAgentSelectRows(&self->tapes, first);
  return (MfpRange){.first = first, .count = run->sample_count};
}

static void SampleNoiseOnHost(const MfpPredictorsStep *s, MfpRange tile)
{
  for (int64_t row = tile.first, count; row < tile.first + tile.count; row += count) {
    MfpRandomStream stream = s->stream;
    stream.sample += (uint32_t)(row / s->local_count);
    count = PetscMin(s->local_count - row % s->local_count, tile.first + tile.count - row);
    MFP_SIMD(MfpRandomNormal)(stream, (s->first_predictor + row % s->local_count) * s->channel_count,
                              count * s->channel_count, s->noise_scale,
                              s->noise + (row - tile.first) * s->channel_count);
  }
}

static MfpInputs GetInteractionInputs(MfpPredictors self)
{
  const MfpPredictorsStep *s = &self->step;
  const int k = s->step_index;

  return (MfpInputs){.time = s->times[k],
                     .step_size = s->times[k + 1] - s->times[k],
                     .arrays = {[MFP_STATE] = s->trajectory + k * GetStateLength(s),
                                [MFP_FROZEN_STATE] = self->sources + k * GetStateLength(s),
                                [MFP_CONTROL] = s->couplings + k * s->row_capacity * s->coupling_count,
                                [MFP_COSTATE] = s->next_bar,
                                [MFP_EXTRA] = s->extras}};
}

static PetscErrorCode AdvanceStep(MfpPredictors self)
{
  MfpPredictorsStep *s = &self->step;
  const MfpInputs inputs = GetInteractionInputs(self);
  double *next = s->trajectory + (s->step_index + 1) * GetStateLength(s);

  PetscFunctionBegin;
  s->stream.step = (uint32_t)s->step_index;
  s->noise_scale = self->microbatch.noiseless ? 0 : self->shape.sigma * sqrt(inputs.step_size);
  for (int64_t first = 0; first < GetRows(self).count; first += self->tile_size) {
    MfpTapeRun run;
    const MfpRange tile = SelectTile(self, first, &run);
    PetscCall(RunStage(self, MFP_PREDICTORS_LOAD_INPUT, tile));
    PetscCall(MfpTapeRunForward(self->tapes.step_tape, run));
    if (s->noise_scale > 0 && !MfpBackendIsDevice()) SampleNoiseOnHost(s, tile);
    PetscCall(RunStage(self, MFP_PREDICTORS_STORE_OUTPUTS, tile));
  }
  if (self->interaction) PetscCall(MfpEvaluatorRun(self->interaction, &inputs, &next));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Takes the later steps' terms in next_bar, and leaves dLoss/dX at the start of the step there.
static PetscErrorCode AdvanceStepAdjoint(MfpPredictors self)
{
  MfpPredictorsStep *s = &self->step;
  const MfpInputs inputs = GetInteractionInputs(self);
  double *const outputs[] = {s->state_bar, s->couplings_bar};

  PetscFunctionBegin;
  PetscCall(RunStage(self, MFP_PREDICTORS_FORECAST_ADJOINT, GetRows(self)));
  if (self->interaction) PetscCall(MfpEvaluatorRun(self->interaction_adjoint, &inputs, outputs));
  for (int64_t first = 0; first < GetRows(self).count; first += self->tile_size) {
    MfpTapeRun run;
    const MfpRange tile = SelectTile(self, first, &run);
    PetscCall(RunStage(self, MFP_PREDICTORS_LOAD_INPUT, tile));
    PetscCall(MfpTapeRestore(self->tapes.step_tape, run, false));
    PetscCall(RunStage(self, MFP_PREDICTORS_STORE_OUTPUTS_ADJOINT, tile));
    PetscCall(MfpTapeRunBackward(self->tapes.step_tape));
    PetscCall(RunStage(self, MFP_PREDICTORS_LOAD_INPUT_ADJOINT, tile));
  }
  s->state_bar = s->next_bar;
  s->next_bar = outputs[0];
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Copies the microbatch to the buffers. The evaluators always take microbatch_size populations, so the
/// predictors of the absent ones are inactive.
static void LoadMicrobatch(MfpPredictors self)
{
  const MfpMicrobatch *microbatch = &self->microbatch;
  const MfpPredictorsStep *s = &self->step;
  const int64_t input_length = (int64_t)microbatch->population_count * s->step_count * s->input_count;
  const double tolerance = 1e-9 * (s->times[s->step_count] - s->times[0]);

  if (input_length)
    memcpy(MfpGetHostArray(s->inputs, input_length, MFP_WRITE), microbatch->inputs,
           input_length * sizeof(MfpReal));
  MfpGetHostArray(s->trajectory, GetStateLength(s), MFP_WRITE);
  MfpGetHostArray(s->extras, 2 * s->row_capacity, MFP_WRITE);
  for (int row = 0; row < s->row_capacity; row++) {
    const bool is_present = row < GetRows(self).count;
    const int64_t index =
        row / s->local_count * s->predictor_count + s->first_predictor + row % s->local_count;
    double *extras = s->extras + MfpPredictorsGetIndex(s, row, 2), *x = MfpPredictorsGetState(s, row, 0);
    extras[0] = is_present ? microbatch->labels[index] : 0;
    extras[s->local_count] = !is_present          ? INFINITY
                             : microbatch->starts ? microbatch->starts[index] - tolerance
                                                  : -INFINITY;
    for (int64_t c = 0; c < s->channel_count; c++)
      x[c * s->local_count] = is_present ? microbatch->initial[index * s->channel_count + c] : 0;
  }
}

static MfpFrozenTrajectory **FindFrozenTrajectory(MfpPredictors self)
{
  MfpFrozenTrajectory **link = &self->frozen_trajectories;

  while (*link && (*link)->first_sample != self->microbatch.first_sample) link = &(*link)->next;
  return link;
}

static PetscErrorCode IntegrateSteps(MfpPredictors self)
{
  MfpPredictorsStep *s = &self->step;
  const int64_t length = (s->step_count + 1) * GetStateLength(s);
  MfpFrozenTrajectory **frozen =
      self->is_frozen && self->microbatch.training ? FindFrozenTrajectory(self) : nullptr;

  PetscFunctionBegin;
  self->sources = frozen && *frozen ? (*frozen)->states : s->trajectory;
  for (s->step_index = 0; s->step_index < s->step_count; s->step_index++) PetscCall(AdvanceStep(self));
  if (!frozen || *frozen) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpAllocate(self->pool, 1, frozen));
  (*frozen)->first_sample = self->microbatch.first_sample;
  PetscCall(MfpBufferCreate(self->pool, length, &(*frozen)->states));
  MfpBufferCopy((*frozen)->states, s->trajectory, length);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Computes the forecasts of all times with two allreduces.
static PetscErrorCode ComputeForecasts(MfpPredictors self, double *forecasts)
{
  const MfpPredictorsStep *s = &self->step;
  const int64_t count = (int64_t)self->microbatch.population_count * (s->step_count + 1),
                sum_count = count * (s->channel_count + 1);

  PetscFunctionBegin;
  PetscCall(RunStage(self, MFP_PREDICTORS_FIND_MAX_LOGIT, (MfpRange){.count = count}));
  PetscCall(
      MfpAllreduceMax(self->positions.comm, count, MfpGetHostArray(s->max_logits, count, MFP_READ_WRITE)));
  PetscCall(RunStage(self, MFP_PREDICTORS_SUM_FORECAST, (MfpRange){.count = count}));
  PetscCall(MfpAllreduceSum(self->positions.comm, sum_count,
                            MfpGetHostArray(s->forecast_sums, sum_count, MFP_READ_WRITE)));
  for (const double *sums = s->forecast_sums; sums < s->forecast_sums + sum_count;
       sums += s->channel_count + 1) {
    const double normalization =
        sums[s->channel_count] == 0 ? 0 : 1 / sums[s->channel_count]; // none may be active yet
    for (int c = 0; c < s->channel_count; c++) *forecasts++ = normalization * sums[c];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPredictorsForecast(MfpPredictors predictors, const MfpMicrobatch *microbatch,
                                     double *forecasts)
{
  PetscFunctionBegin;
  PetscCheck(microbatch->population_count <= predictors->microbatch_size, PETSC_COMM_SELF, PETSC_ERR_ARG_SIZ,
             "population_count is %d, expected at most %d", microbatch->population_count,
             predictors->microbatch_size);
  predictors->microbatch = *microbatch;
  if (microbatch->population_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_FORWARD);
  predictors->step.stream = (MfpRandomStream){.seed = (uint32_t)microbatch->seed,
                                              .purpose = MFP_DRAW_BROWNIAN,
                                              .iteration = (uint32_t)microbatch->iteration,
                                              .sample = (uint32_t)microbatch->first_sample};
  LoadMicrobatch(predictors);
  PetscCall(MfpAgentModulate(&predictors->tapes, microbatch->population_count,
                             microbatch->labels + predictors->step.first_predictor,
                             predictors->shape.predictor_count, microbatch->conditions));
  PetscCall(IntegrateSteps(predictors));
  PetscCall(ComputeForecasts(predictors, forecasts));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void LoadForecastsAdjoint(const MfpPredictorsStep *s, int64_t population_count,
                                 const double *forecasts_bar)
{
  double *copy =
      MfpGetHostArray(s->forecasts_bar, population_count * (s->step_count + 1) * s->channel_count, MFP_WRITE);

  MfpGetHostArray(s->gradient_scales, population_count, MFP_WRITE);
  for (int64_t p = 0; p < population_count; p++) {
    s->gradient_scales[p] = 0;
    for (int k = 0; k <= s->step_count; k++) {
      double square = 0;
      for (int c = 0; c < s->channel_count; c++, forecasts_bar++)
        square += (*copy++ = *forecasts_bar) * *forecasts_bar;
      s->gradient_scales[p] += sqrt(square);
    }
  }
}

PetscErrorCode MfpPredictorsForecastAdjoint(MfpPredictors predictors, const double *forecasts_bar,
                                            MfpReal *conditions_bar, double *initial_bar)
{
  MfpPredictorsStep *s = &predictors->step;
  const int population_count = predictors->microbatch.population_count;

  PetscFunctionBegin;
  if (population_count == 0) PetscFunctionReturn(PETSC_SUCCESS);
  MfpPhaseBegin(MFP_PHASE_BACKWARD);
  LoadForecastsAdjoint(s, population_count, forecasts_bar);
  MfpBufferZero(s->next_bar, GetStateLength(s));
  for (s->step_index = s->step_count - 1; s->step_index >= 0; s->step_index--)
    PetscCall(AdvanceStepAdjoint(predictors));
  PetscCall(MfpAgentModulateAdjoint(&predictors->tapes, population_count, conditions_bar));
  MfpPhaseEnd();
  if (!initial_bar) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(PetscArrayzero(initial_bar, population_count * s->predictor_count * s->channel_count));
  MfpGetHostArray(s->next_bar, GetStateLength(s), MFP_READ);
  for (int row = 0; row < GetRows(predictors).count; row++) {
    const int64_t index =
        row / s->local_count * s->predictor_count + s->first_predictor + row % s->local_count;
    for (int64_t c = 0; c < s->channel_count; c++)
      initial_bar[index * s->channel_count + c] =
          s->next_bar[MfpPredictorsGetIndex(s, row, s->channel_count) + c * s->local_count];
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

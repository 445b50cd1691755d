/// Plans and allocates the predictors' memory, and gathers a population for output.
#include "backend/backend.h"
#include "io/pages.h"
#include "tasks/forecast/predictors/predictors_private.h"

/// On the host, tiles keep their activations in the cache. On a device, a microbatch is one tile.
enum { MAX_HOST_TILE_SIZE = 64, MAX_HOST_ROW_COUNT = 256, MAX_DEVICE_ACTIVATION_COUNT = 1 << 22 };

/// Chooses what a microbatch of `row_count` rows saves, and returns the time per row, in forward passes.
static double PlanSavedActivations(MfpPredictors self, int64_t row_count)
{
  const int64_t product_length = MfpTapeGetSavedLength(self->tapes.step_tape, MFP_SAVE_PRODUCTS, 1);
  const int64_t full_length = MfpTapeGetSavedLength(self->tapes.step_tape, MFP_SAVE_ALL, 1);
  // The host's default is about the size of the weights and the optimiser's arrays, or what a cache can hold.
  const int64_t host_bytes =
      PetscMax(10 * product_length * self->shape.width * (int64_t)sizeof(MfpReal), 9 << 20);
  const int64_t default_bytes = MfpBackendIsDevice() ? INT64_C(1) << 30 : host_bytes;
  const int64_t byte_count = self->shape.tape_bytes ? self->shape.tape_bytes : default_bytes;
  const int64_t row_length = byte_count / (int64_t)sizeof(MfpReal) / row_count,
                step_count = self->shape.step_count;

  self->policy = row_length >= step_count * full_length ? MFP_SAVE_ALL : MFP_SAVE_PRODUCTS;
  self->saved_step_count = (int)step_count;
  if (self->policy == MFP_SAVE_ALL) return 3;
  self->saved_step_count = (int)PetscMin(step_count, row_length / PetscMax(product_length, 1));
  if (4 * (int64_t)self->saved_step_count < step_count)
    self->saved_step_count = 0; // so few only pollute the cache
  return 4 - 0.75 * self->saved_step_count / (double)step_count;
}

/// A small microbatch can save its activations, and a large one amortizes the overhead of a step, which is
/// counted in rows. All ranks make the same choice.
static void PlanMicrobatches(MfpPredictors self, int rank_count, int64_t population_count)
{
  const bool is_device = MfpBackendIsDevice();
  const int64_t max_local_count = MfpPartitionRange(self->shape.predictor_count, rank_count, 0).count;
  const int64_t max_row_count =
      is_device ? MAX_DEVICE_ACTIVATION_COUNT / MfpGetPaddedWidth(self->shape.width) : MAX_HOST_ROW_COUNT;
  const double overhead = is_device ? (double)max_row_count : rank_count > 1 ? 6 : 2;
  double min_time = INFINITY;

  for (int64_t size = 1; size == 1 || (size <= population_count && size * max_local_count <= max_row_count);
       size++) {
    const int64_t microbatch_count = (population_count + size - 1) / size;
    const double time = PlanSavedActivations(self, size * max_local_count) *
                        ((double)(population_count * max_local_count) + overhead * (double)microbatch_count);
    if (time < min_time) {
      min_time = time;
      self->microbatch_size = (int)size;
    }
  }
  PlanSavedActivations(self, self->microbatch_size * max_local_count);
  const int row_count = PetscMax(self->microbatch_size * (int)self->positions.local.count, 1);
  const int tile_count = is_device ? 1 : (row_count + MAX_HOST_TILE_SIZE - 1) / MAX_HOST_TILE_SIZE;
  self->tile_size = (row_count + tile_count - 1) / tile_count;
  self->saved_tile_length = MfpTapeGetSavedLength(self->tapes.step_tape, self->policy, self->tile_size);
}

static int64_t GetSavedLength(MfpPredictors self)
{
  const int64_t tile_count = (self->step.row_capacity + self->tile_size - 1) / self->tile_size;
  return self->saved_step_count * tile_count * self->saved_tile_length;
}

static PetscErrorCode AllocateArrays(MfpPredictors self)
{
  MfpPredictorsStep *s = &self->step;
  const int64_t row_count = s->row_capacity, step_count = s->step_count, channel_count = s->channel_count;
  const int64_t forecast_count = self->microbatch_size * (step_count + 1);
  const struct {
    double **array;
    int64_t length;
  } arrays[] = {{&s->times, step_count + 1},
                {&s->extras, 2 * row_count},
                {&s->noise, self->tile_size * channel_count},
                {&s->trajectory, (step_count + 1) * row_count * channel_count},
                {&s->logits, step_count * row_count},
                {&s->couplings, step_count * row_count * s->coupling_count},
                {&s->max_logits, forecast_count},
                {&s->forecast_sums, forecast_count * (channel_count + 1)},
                {&s->forecasts_bar, forecast_count * channel_count},
                {&s->gradient_scales, self->microbatch_size},
                {&s->next_bar, row_count * channel_count},
                {&s->state_bar, row_count * channel_count},
                {&s->logits_bar, row_count},
                {&s->couplings_bar, row_count * s->coupling_count}};

  PetscFunctionBegin;
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(arrays); k++)
    PetscCall(MfpBufferCreate(self->pool, arrays[k].length, arrays[k].array));
  PetscCall(MfpBufferCreate(self->pool, self->microbatch_size * step_count * s->input_count, &s->inputs));
  PetscCall(MfpBufferCreate(self->pool, GetSavedLength(self), &self->saved_activations));
  PetscCall(MfpTapeSetUp(self->tapes.modulation_tape, self->microbatch_size));
  PetscCall(MfpTapeSetUp(self->tapes.step_tape, self->tile_size));
  s->input = self->tapes.input->values;
  s->input_bar = self->tapes.input->gradient;
  for (int head = 0; head < self->agent.head_count; head++) {
    s->outputs[head] = self->tapes.outputs[head]->values;
    s->outputs_bar[head] = self->tapes.outputs[head]->gradient;
  }
  PetscCall(PetscArraycpy(s->times, self->shape.times, step_count + 1));
  self->shape.times = s->times;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpPredictorsCreate(MfpParameters parameters, MPI_Comm comm, MfpPredictorsShape shape,
                                   int64_t population_count, MfpPredictors *predictors)
{
  const int term_count = MfpCouplingGetTermCount(shape.graphon);
  MfpPool pool = parameters->pool;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(comm, &rank_count));
  PetscCall(MfpAllocate(pool, 1, predictors));
  MfpPredictors self = *predictors;
  *self = (struct MfpPredictors_){.pool = pool, .shape = shape};
  PetscCall(MfpLabelsCreate(pool, comm, nullptr, shape.predictor_count, 1, &self->positions));
  PetscCall(MfpAgentCreate(parameters, &shape, &self->agent));
  PetscCall(MfpAgentRecordTapes(pool, &self->agent, (int)self->positions.local.count, &self->tapes));
  PlanMicrobatches(self, rank_count, population_count);
  self->step = (MfpPredictorsStep){.local_count = (int)self->positions.local.count,
                                   .channel_count = shape.channel_count,
                                   .input_count = shape.input_count,
                                   .step_count = shape.step_count,
                                   .coupling_count = term_count ? term_count + 1 : 0,
                                   .row_capacity = self->microbatch_size * self->positions.local.count,
                                   .first_predictor = self->positions.local.first,
                                   .predictor_count = shape.predictor_count};
  PetscCall(MfpSynchronizeError(comm, AllocateArrays(self)));
  if (term_count)
    PetscCall(MfpInteractionCreateEvaluators(pool, &self->shape, &self->positions, self->microbatch_size,
                                             &self->interaction, &self->interaction_adjoint));
  PetscFunctionReturn(PETSC_SUCCESS);
}

int MfpPredictorsGetMicrobatchSize(MfpPredictors predictors)
{
  return predictors->microbatch_size;
}

void MfpPredictorsDiscardActivations(MfpPredictors predictors)
{
  MfpDiscardPages(predictors->saved_activations, predictors->saved_activations + GetSavedLength(predictors));
}

void MfpPredictorsFreezePopulation(MfpPredictors predictors)
{
  predictors->is_frozen = true;
}

/// Sets the entries of one local predictor in the arrays of MfpPredictorsGatherPopulation.
static void CopyPredictor(MfpPredictors self, int population, int i, double *paths, double *weights,
                          double *graphon)
{
  const MfpPredictorsStep *s = &self->step;
  const int row = population * s->local_count + i;
  const int64_t predictor = s->first_predictor + i;

  for (int k = 0; k <= s->step_count; k++) {
    const int64_t index = k * s->predictor_count + predictor;
    const double sum =
        s->forecast_sums[(MfpPredictorsGetForecastIndex(s, row, k) + 1) * (s->channel_count + 1) - 1];
    for (int64_t c = 0; paths && c < s->channel_count; c++)
      paths[index * s->channel_count + c] = MfpPredictorsGetState(s, row, k)[c * s->local_count];
    if (weights && sum > 0) weights[index] = MfpPredictorsGetWeight(s, row, k) / sum;
  }
  if (graphon && s->coupling_count)
    MfpCouplingAverageRow(&self->shape, MfpPredictorsGetCouplings(s, row, 0), s->local_count,
                          s->row_capacity * s->coupling_count,
                          self->microbatch.labels + population * s->predictor_count, predictor,
                          graphon + predictor * s->predictor_count);
}

PetscErrorCode MfpPredictorsGatherPopulation(MfpPredictors predictors, int population, double *paths,
                                             double *weights, double *graphon)
{
  const MfpPredictorsStep *s = &predictors->step;
  const int64_t point_count = (s->step_count + 1) * s->predictor_count,
                row_step_count = s->step_count * s->row_capacity;
  const int64_t lengths[] = {point_count * s->channel_count, point_count,
                             s->predictor_count * s->predictor_count};
  double *const arrays[] = {paths, weights, graphon};

  PetscFunctionBegin;
  MfpGetHostArray(s->trajectory, (row_step_count + s->row_capacity) * s->channel_count, MFP_READ);
  MfpGetHostArray(s->logits, row_step_count, MFP_READ);
  MfpGetHostArray(s->couplings, row_step_count * s->coupling_count, MFP_READ);
  MfpGetHostArray(s->max_logits, predictors->microbatch_size * (int64_t)(s->step_count + 1), MFP_READ);
  for (int k = 0; k < 3; k++)
    if (arrays[k]) PetscCall(PetscArrayzero(arrays[k], lengths[k]));
  for (int i = 0; i < s->local_count; i++) CopyPredictor(predictors, population, i, paths, weights, graphon);
  for (int k = 0; k < 3; k++)
    if (arrays[k]) PetscCall(MfpAllreduceSum(predictors->positions.comm, lengths[k], arrays[k]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "nn/trunk.h"

static PetscErrorCode RecordTape(const MfpTrunk *trunk, bool is_on_host, int64_t tile_size, MfpTrunkTape *t)
{
  const int width = trunk->shape.width;
  MfpLinearOptions options = {.activation = MFP_ACTIVATION_TANH};

  PetscFunctionBegin;
  if (t->pool) PetscCall(MfpPoolDestroy(&t->pool));
  t->tile_size = tile_size;
  PetscCall(MfpPoolCreate(trunk->pool, &t->pool));
  PetscCall(MfpTapeCreate(t->pool, &t->tape));
  if (is_on_host) MfpTapeSetOnHost(t->tape);
  else MfpTapeSetResident(t->tape);
  t->inputs = MfpTapeAddInput(t->tape, 1, 1 + trunk->state_count, true);
  t->bias = MfpTapeAddExternal(t->tape, 1, width, true);
  t->head = MfpTapeAddExternal(t->tape, trunk->head_count, width, true);
  t->head_bias = MfpTapeAddExternal(t->tape, 1, trunk->head_count, true);
  if (trunk->cell_bias) options.addend = t->cells = MfpTapeAddEmbedding(t->tape, 1, trunk->cell_bias);
  MfpTensor h = MfpTapeAddProduct(t->inputs, MfpTapeAddParameter(t->tape, trunk->input_weight), false,
                                  t->bias, options);
  options.addend = nullptr;
  for (int layer = 0; layer < trunk->shape.depth - 1; layer++)
    h = MfpTapeAddLinear(h, trunk->hidden[layer], options);
  t->heads = MfpTapeAddProduct(h, t->head, true, t->head_bias, (MfpLinearOptions){});
  MfpTapeMarkOutput(t->heads);
  PetscCall(MfpTapeSetUp(t->tape, tile_size));
  t->bias->values = trunk->weights.bias, t->bias->gradient = trunk->weights_bar.bias;
  t->head->values = trunk->weights.head, t->head->gradient = trunk->weights_bar.head;
  t->head_bias->values = trunk->weights.head_bias, t->head_bias->gradient = trunk->weights_bar.head_bias;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AllocateWeights(MfpTrunk *trunk, MfpTrunkWeights *weights)
{
  const int64_t stride = MfpGetPaddedWidth(trunk->shape.width);

  PetscFunctionBegin;
  trunk->weights_length = (1 + trunk->head_count) * stride + MfpGetPaddedWidth(trunk->head_count);
  PetscCall(MfpBufferCreate(trunk->pool, trunk->weights_length, &weights->bias));
  weights->head = weights->bias + stride;
  weights->head_bias = weights->head + trunk->head_count * stride;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrunkCreate(MfpParameters parameters, const char *name, MfpTrunkShape shape,
                              MfpTrunk *trunk)
{
  const int state_count = shape.state_scaling->component_count, width = shape.width;

  PetscFunctionBegin;
  *trunk = (MfpTrunk){.pool = parameters->pool,
                      .shape = shape,
                      .state_count = state_count,
                      .head_count = shape.output_count * (1 + shape.gain_count)};
  PetscCall(MfpParametersAddBlock(parameters, name, "clock", shape.time_feature_count, width, 0.5,
                                  &trunk->time_weight));
  PetscCall(
      MfpParametersAddBlock(parameters, name, "input", 1 + state_count, width, 0.5, &trunk->input_weight));
  if (shape.discontinuity_count)
    PetscCall(MfpParametersAddBlock(parameters, name, "cells", (int)shape.discontinuity_count + 1, width,
                                    0.5 / sqrt((double)shape.discontinuity_count), &trunk->cell_bias));
  for (int layer = 1; layer < shape.depth; layer++) {
    const char *layer_name;
    PetscCall(MfpFormatString(trunk->pool, &layer_name, "%s.%d", name, layer));
    PetscCall(MfpLinearCreate(parameters, layer_name, width, width, 1, &trunk->hidden[layer - 1]));
  }
  PetscCall(AllocateWeights(trunk, &trunk->weights));
  PetscCall(AllocateWeights(trunk, &trunk->weights_bar));
  PetscCall(MfpBufferCreate(trunk->pool, 2 * (int64_t)(state_count + shape.output_count), &trunk->scalings));
  PetscCall(RecordTape(trunk, true, MFP_TILE_SIZE, &trunk->host));
  PetscFunctionReturn(PETSC_SUCCESS);
}

int64_t MfpTrunkGetTapeLength(const MfpTrunk *trunk, int64_t particle_count)
{
  return MfpTapeGetSavedLength(trunk->host.tape, MFP_SAVE_ALL, particle_count);
}

void MfpTrunkUpdateScalings(MfpTrunk *trunk)
{
  const int state_count = trunk->state_count, count = state_count + trunk->shape.output_count;

  for (int c = 0; c < count; c++) {
    const MfpScaling *scaling = c < state_count ? trunk->shape.state_scaling : trunk->shape.output_scaling;
    const int index = c < state_count ? c : c - state_count;
    const double shift = scaling ? scaling->shift[index] : 0, scale = scaling ? scaling->scale[index] : 1;
    if (trunk->scalings[c] == shift && trunk->scalings[count + c] == scale) continue;
    MfpGetHostArray(trunk->scalings, 2 * count, MFP_READ_WRITE);
    trunk->scalings[c] = shift;
    trunk->scalings[count + c] = scale;
  }
}

/// Returns the whole range as one tile, without tensors or results.
static MfpTrunkTile GetTile(const MfpTrunk *trunk, MfpParticleView particles, MfpRange range)
{
  // A small gain makes the initial units nearly linear over the whole population, including its tails.
  return (MfpTrunkTile){.state_count = trunk->state_count,
                        .output_count = trunk->shape.output_count,
                        .gain_count = trunk->shape.gain_count,
                        .state_stride = particles.count,
                        .output_stride = range.count,
                        .discontinuity_count = trunk->shape.discontinuity_count,
                        .state_gain = 0.5 / sqrt(trunk->state_count),
                        .scalings = trunk->scalings,
                        .discontinuities = trunk->shape.discontinuities,
                        .labels = particles.labels + range.first,
                        .states = particles.states + range.first};
}

/// Returns the part of `tile` that starts at particle `offset`.
static MfpTrunkTile GetSubtile(MfpTrunkTile tile, int64_t offset, int64_t particle_count)
{
  tile.particle_count = (int)particle_count;
  tile.labels += offset;
  tile.states += offset;
  if (tile.y) tile.y += offset;
  if (tile.y_bar) tile.y_bar += offset;
  if (tile.states_bar) tile.states_bar += offset;
  return tile;
}

MFP_FUNCTION void ConvertOnHost(MfpTrunkConversion conversion, MfpTrunkTile tile, int gain_count)
{
  tile.gain_count = gain_count;
  for (int c = 0; c < MfpTrunkGetComponentCount(conversion, &tile); c++)
    for (int64_t p = 0; p < tile.particle_count; p++) MfpTrunkConvert(conversion, &tile, c, p);
}

MFP_FUNCTION PetscErrorCode ConvertTile(bool is_on_device, MfpTrunkConversion conversion,
                                        const MfpTrunkTile tile)
{
  if (is_on_device) return MfpTrunkConvertOnDevice(conversion, tile);
  // A constant gain_count removes the loops over the gains of the two most common trunks.
  if (tile.gain_count == 0) ConvertOnHost(conversion, tile, 0);
  else if (tile.gain_count == 1) ConvertOnHost(conversion, tile, 1);
  else ConvertOnHost(conversion, tile, tile.gain_count);
  return PETSC_SUCCESS;
}

/// Runs forward if tile.y is set, and otherwise backward. `saved` may be nullptr.
static PetscErrorCode RunTape(const MfpTrunkTape *t, bool is_on_device, MfpTrunkTile tile, MfpReal *saved)
{
  const MfpTapeRun run = {
      .sample_count = tile.particle_count, .policy = saved ? MFP_SAVE_ALL : MFP_SAVE_NONE, .saved = saved};

  PetscFunctionBegin;
  tile.input_stride = t->inputs->stride, tile.inputs = t->inputs->values,
  tile.inputs_bar = t->inputs->gradient;
  tile.head_stride = t->heads->stride, tile.heads = t->heads->values, tile.heads_bar = t->heads->gradient;
  tile.cells = t->cells ? t->cells->indices : nullptr;
  PetscCall(ConvertTile(is_on_device, MFP_TRUNK_LOAD, tile));
  if (tile.y) PetscCall(MfpTapeRunForward(t->tape, run));
  else PetscCall(MfpTapeRestore(t->tape, run, tile.states_bar && tile.gain_count));
  PetscCall(ConvertTile(is_on_device, MFP_TRUNK_STORE, tile));
  if (!tile.y) PetscCall(MfpTapeRunBackward(t->tape));
  if (tile.states_bar) PetscCall(ConvertTile(is_on_device, MFP_TRUNK_LOAD_ADJOINT, tile));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RunOnDevice(MfpTrunk *trunk, MfpTrunkTile tile, int64_t particle_count)
{
  enum { MAX_FUSED_COUNT = 1 << 30, MAX_ACTIVATION_COUNT = 1 << 24 };
  int64_t tile_size = MAX_FUSED_COUNT;

  PetscFunctionBegin;
  if (!trunk->fused.first_block)
    PetscCall(MfpFusedTrunkCreate(trunk->pool, &tile, trunk->input_weight, trunk->shape.depth,
                                  trunk->weights_length, &trunk->fused));
  if (!trunk->fused.tile_size) {
    const int64_t row_length = MfpTrunkGetTapeLength(trunk, 1) + trunk->state_count + trunk->head_count;
    tile_size = PetscMin(particle_count, MAX_ACTIVATION_COUNT / row_length + 1);
    if (tile_size > trunk->device.tile_size) PetscCall(RecordTape(trunk, false, tile_size, &trunk->device));
  }
  for (int64_t offset = 0; offset < particle_count; offset += tile_size) {
    const MfpTrunkTile subtile = GetSubtile(tile, offset, PetscMin(tile_size, particle_count - offset));
    if (trunk->fused.tile_size)
      PetscCall(MfpFusedTrunkRun(&trunk->fused, subtile, trunk->weights.bias, trunk->weights_bar.bias));
    else PetscCall(RunTape(&trunk->device, true, subtile, nullptr));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Runs forward if `y` is given, and otherwise backward.
static PetscErrorCode RunTiles(MfpTrunk *trunk, MfpParticleView particles, MfpRange range, double *y,
                               const double *y_bar, double *states_bar)
{
  const bool is_on_device = particles.uses_buffers && MfpBackendIsDevice();
  const int64_t saved_width = particles.tape ? MfpTrunkGetTapeLength(trunk, 1) : 0;
  MfpTrunkTile tile = GetTile(trunk, particles, range);

  PetscFunctionBegin;
  tile.y = y;
  tile.y_bar = y_bar;
  tile.states_bar = states_bar ? states_bar + range.first : nullptr;
  MfpTrunkUpdateScalings(trunk);
  if (y_bar) {
    if (!is_on_device) MfpGetHostArray(trunk->weights_bar.bias, trunk->weights_length, MFP_WRITE);
    PetscCall((is_on_device ? MfpGetTensorOperations() : MfpGetHostTensorOperations())
                  ->zero(trunk->weights_length, trunk->weights_bar.bias));
  }
  if (is_on_device) PetscFunctionReturn(RunOnDevice(trunk, tile, range.count));
  for (int64_t offset = 0; offset < range.count; offset += MFP_TILE_SIZE)
    PetscCall(RunTape(&trunk->host, false,
                      GetSubtile(tile, offset, PetscMin(MFP_TILE_SIZE, range.count - offset)),
                      particles.tape ? particles.tape + (range.first + offset) * saved_width : nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpTrunkApply(MfpTrunk *trunk, MfpParticleView particles, MfpRange range, double *y)
{
  return RunTiles(trunk, particles, range, y, nullptr, nullptr);
}

PetscErrorCode MfpTrunkApplyAdjoint(MfpTrunk *trunk, MfpParticleView particles, MfpRange range,
                                    const double *y_bar, double *states_bar)
{
  return RunTiles(trunk, particles, range, nullptr, y_bar, states_bar);
}

/// A narrow trunk in one device kernel for each direction, so that its activations never leave shared memory.
/// It is compiled after kernels/trunk.h, with the sizes TRUNK_WIDTH, TRUNK_STRIDE, TRUNK_DEPTH,
/// TRUNK_STATE_COUNT, TRUNK_OUTPUT_COUNT, TRUNK_GAIN_COUNT and TRUNK_TILE_SIZE defined. A thread takes one
/// particle of a tile.
#ifndef MFP_JIT
#pragma once

#include "kernels/trunk.h"
#endif

typedef struct {
  MfpTrunkTile tile; ///< all particles, without tensors
  int parameter_length, weights_length;
  const MfpReal *parameters; ///< the input weights, and then the weights and the bias of each hidden layer
  const MfpReal *weights;    ///< MfpTrunkWeights
  MfpReal *parameter_sums, *weights_sums; ///< [block][length] the blocks' terms of the two gradients
} MfpFusedTrunk;

/// The rows of activations [unit][particle] are longer than a tile by this much, to avoid bank conflicts.
enum { MFP_TRUNK_ROW_PADDING = 4 };

#ifdef MFP_JIT
enum {
  INPUT_COUNT = 1 + TRUNK_STATE_COUNT,
  HEAD_COUNT = TRUNK_OUTPUT_COUNT * (1 + TRUNK_GAIN_COUNT),
  ROW_LENGTH = TRUNK_TILE_SIZE + MFP_TRUNK_ROW_PADDING,
  LAYER_LENGTH = TRUNK_STRIDE * ROW_LENGTH,
  QUAD_COUNT = TRUNK_STRIDE / 4
};

typedef struct __attribute__((aligned(16))) {
  MfpReal entries[4];
} Quad;

/// The block's shared memory. The adjoint replaces each layer's activations by their derivatives.
typedef struct {
  MfpReal *parameters, *weights;
  MfpReal *inputs, *ones, *heads_bar, *layers; ///< rows of ROW_LENGTH
} TrunkMemory;

#define FOR_EACH_UNIT(j) MFP_UNROLL for (int j = 0; j < TRUNK_STRIDE; j++)

MFP_FUNCTION int GetLayerOffset(int layer)
{
  return (INPUT_COUNT + (layer - 1) * (TRUNK_WIDTH + 1)) * TRUNK_STRIDE;
}

MFP_FUNCTION TrunkMemory LoadWeights(const MfpFusedTrunk *trunk, MfpReal *shared)
{
  TrunkMemory memory;

  memory.parameters = shared;
  memory.weights = shared + GetLayerOffset(TRUNK_DEPTH);
  memory.inputs = memory.weights + (1 + HEAD_COUNT) * TRUNK_STRIDE + MfpGetPaddedWidth(HEAD_COUNT);
  memory.ones = memory.inputs + INPUT_COUNT * ROW_LENGTH;
  memory.heads_bar = memory.ones + ROW_LENGTH;
  memory.layers = memory.heads_bar + HEAD_COUNT * ROW_LENGTH;
  for (int i = threadIdx.x; i < trunk->parameter_length; i += TRUNK_TILE_SIZE)
    memory.parameters[i] = trunk->parameters[i];
  for (int i = threadIdx.x; i < trunk->weights_length; i += TRUNK_TILE_SIZE)
    memory.weights[i] = trunk->weights[i];
  memory.ones[threadIdx.x] = 1;
  __syncthreads();
  return memory;
}

/// Returns the tile with constant sizes, so that the loops over them unroll.
MFP_FUNCTION MfpTrunkTile SpecializeTile(MfpTrunkTile tile)
{
  tile.state_count = TRUNK_STATE_COUNT;
  tile.output_count = TRUNK_OUTPUT_COUNT;
  tile.gain_count = TRUNK_GAIN_COUNT;
  return tile;
}

/// y += factor * row
MFP_FUNCTION void AddRow(MfpReal factor, const MfpReal *row, MfpReal *y)
{
  MFP_UNROLL
  for (int q = 0; q < QUAD_COUNT; q++) {
    const Quad quad = ((const Quad *)row)[q];
    MFP_UNROLL
    for (int k = 0; k < 4; k++) y[4 * q + k] += factor * quad.entries[k];
  }
}

MFP_FUNCTION MfpReal ComputeDot(const MfpReal *row, const MfpReal *y)
{
  MfpReal sums[4] = {0, 0, 0, 0};

  MFP_UNROLL
  for (int q = 0; q < QUAD_COUNT; q++) {
    const Quad quad = ((const Quad *)row)[q];
    MFP_UNROLL
    for (int k = 0; k < 4; k++) sums[k] += y[4 * q + k] * quad.entries[k];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// Evaluates the trunk for particle p, which may be past the end, and leaves the last hidden layer in `y`.
/// Successive layers are `layer_stride` apart in shared memory.
MFP_FUNCTION void ApplyLayers(const MfpTrunkTile *tile, const TrunkMemory *memory, int64_t p,
                              int layer_stride, MfpReal *inputs, MfpReal *y, MfpReal *heads)
{
  const MfpReal *head = memory->weights + TRUNK_STRIDE;
  MfpReal *column = memory->layers + threadIdx.x;

  FOR_EACH_UNIT (j) y[j] = memory->weights[j];
  MFP_UNROLL
  for (int i = 0; i < INPUT_COUNT; i++) {
    inputs[i] = p < tile->particle_count ? MfpTrunkGetInput(tile, i, p) : 0;
    AddRow(inputs[i], memory->parameters + i * TRUNK_STRIDE, y);
  }
  for (int layer = 1; layer < TRUNK_DEPTH; layer++, column += layer_stride) {
    const MfpReal *weight = memory->parameters + GetLayerOffset(layer);
    FOR_EACH_UNIT (j) column[j * ROW_LENGTH] = MfpComputeTanh(y[j]);
    FOR_EACH_UNIT (j) y[j] = weight[TRUNK_WIDTH * TRUNK_STRIDE + j];
    for (int i = 0; i < TRUNK_WIDTH; i++) AddRow(column[i * ROW_LENGTH], weight + i * TRUNK_STRIDE, y);
  }
  FOR_EACH_UNIT (j) y[j] = MfpComputeTanh(y[j]);
  MFP_UNROLL
  for (int h = 0; h < HEAD_COUNT; h++)
    heads[h] = ComputeDot(head + h * TRUNK_STRIDE, y) + head[HEAD_COUNT * TRUNK_STRIDE + h];
}

MFP_KERNEL(ApplyTrunk, MfpFusedTrunk)
{
  MFP_DYNAMIC_SHARED(MfpReal, shared);
  const TrunkMemory memory = LoadWeights(&arguments, shared);
  const MfpTrunkTile tile = SpecializeTile(arguments.tile);

  MFP_FOR_EACH_INDEX (p, tile.particle_count) {
    MfpReal inputs[INPUT_COUNT], y[TRUNK_STRIDE], heads[HEAD_COUNT];
    ApplyLayers(&tile, &memory, p, 0, inputs, y, heads);
    MFP_UNROLL
    for (int o = 0; o < TRUNK_OUTPUT_COUNT; o++) MfpTrunkStoreOutput(&tile, o, p, inputs, heads);
  }
}

/// sums [a_count][b_count] += the products of rows of a and of b, with one entry for each thread from
/// `first_thread` on.
MFP_FUNCTION void AddSmallGradient(const MfpReal *a, int a_count, const MfpReal *b, int b_count,
                                   int first_thread, MfpReal *sums)
{
  for (int e = (threadIdx.x + TRUNK_TILE_SIZE - first_thread) % TRUNK_TILE_SIZE; e < a_count * b_count;
       e += TRUNK_TILE_SIZE) {
    const Quad *a_row = (const Quad *)(a + e / b_count * ROW_LENGTH),
               *b_row = (const Quad *)(b + e % b_count * ROW_LENGTH);
    MfpReal terms[4] = {0, 0, 0, 0};
    for (int q = 0; q < TRUNK_TILE_SIZE / 4; q++) {
      const Quad u = a_row[q], v = b_row[q];
      MFP_UNROLL
      for (int k = 0; k < 4; k++) terms[k] += u.entries[k] * v.entries[k];
    }
    sums[e] += (terms[0] + terms[1]) + (terms[2] + terms[3]);
  }
}

/// The same for two layers, with 2 x 4 entries for each thread.
MFP_FUNCTION void AddLayerGradient(const MfpReal *a, const MfpReal *b, MfpReal *sums)
{
  for (int e = threadIdx.x; e < (TRUNK_WIDTH + 1) / 2 * QUAD_COUNT; e += TRUNK_TILE_SIZE) {
    const int i = e / QUAD_COUNT * 2, j = e % QUAD_COUNT;
    MfpReal terms[8] = {0, 0, 0, 0, 0, 0, 0, 0};
    for (int q = 0; q < TRUNK_TILE_SIZE / 4; q++) {
      const Quad first = ((const Quad *)(a + i * ROW_LENGTH))[q],
                 second = ((const Quad *)(a + (i + 1) * ROW_LENGTH))[q];
      MFP_UNROLL
      for (int c = 0; c < 4; c++) {
        const Quad v = ((const Quad *)(b + (j + c * QUAD_COUNT) * ROW_LENGTH))[q];
        MFP_UNROLL
        for (int k = 0; k < 4; k++) {
          terms[c] += first.entries[k] * v.entries[k];
          terms[4 + c] += second.entries[k] * v.entries[k];
        }
      }
    }
    MFP_UNROLL
    for (int c = 0; c < 8; c++)
      if (i + c / 4 < TRUNK_WIDTH) sums[(i + c / 4) * TRUNK_STRIDE + j + c % 4 * QUAD_COUNT] += terms[c];
  }
}

/// Takes the derivatives of the last hidden layer's preactivations in `bar`, and leaves those of the first.
MFP_FUNCTION void ApplyLayersAdjoint(const TrunkMemory *memory, MfpReal *bar, MfpReal *parameter_sums)
{
  FOR_EACH_UNIT (j) memory->layers[(TRUNK_DEPTH - 1) * LAYER_LENGTH + j * ROW_LENGTH + threadIdx.x] = bar[j];
  __syncthreads();
  for (int layer = TRUNK_DEPTH - 1; layer > 0; layer--) {
    MfpReal *below = memory->layers + (layer - 1) * LAYER_LENGTH, *column = below + threadIdx.x;
    MfpReal *sums = parameter_sums + GetLayerOffset(layer);
    AddLayerGradient(below, below + LAYER_LENGTH, sums);
    AddSmallGradient(memory->ones, 1, below + LAYER_LENGTH, TRUNK_STRIDE, 0,
                     sums + TRUNK_WIDTH * TRUNK_STRIDE);
    __syncthreads();
    for (int i = 0; i < TRUNK_WIDTH; i++) {
      const MfpReal y = column[i * ROW_LENGTH];
      column[i * ROW_LENGTH] =
          ComputeDot(memory->parameters + GetLayerOffset(layer) + i * TRUNK_STRIDE, bar) * (1 - y * y);
    }
    FOR_EACH_UNIT (j) bar[j] = column[j * ROW_LENGTH];
    __syncthreads();
  }
}

MFP_KERNEL(ApplyTrunkAdjoint, MfpFusedTrunk)
{
  MFP_DYNAMIC_SHARED(MfpReal, shared);
  MfpReal *parameter_sums = arguments.parameter_sums + (int64_t)blockIdx.x * arguments.parameter_length;
  MfpReal *weights_sums = arguments.weights_sums + (int64_t)blockIdx.x * arguments.weights_length;
  for (int i = threadIdx.x; i < arguments.parameter_length; i += TRUNK_TILE_SIZE) parameter_sums[i] = 0;
  for (int i = threadIdx.x; i < arguments.weights_length; i += TRUNK_TILE_SIZE) weights_sums[i] = 0;
  const TrunkMemory memory = LoadWeights(&arguments, shared);
  const MfpTrunkTile tile = SpecializeTile(arguments.tile);
  MfpReal *last_layer = memory.layers + (TRUNK_DEPTH - 1) * LAYER_LENGTH;

  for (int64_t p = MfpGetThreadIndex(); p - threadIdx.x < tile.particle_count; p += MfpGetThreadCount()) {
    MfpReal inputs[INPUT_COUNT], y[TRUNK_STRIDE], heads[HEAD_COUNT], heads_bar[HEAD_COUNT] = {0};
    ApplyLayers(&tile, &memory, p, LAYER_LENGTH, inputs, y, heads);
    FOR_EACH_UNIT (j) last_layer[j * ROW_LENGTH + threadIdx.x] = y[j], y[j] = 0;
    MFP_UNROLL
    for (int o = 0; o < TRUNK_OUTPUT_COUNT; o++)
      if (p < tile.particle_count) MfpTrunkStoreOutputAdjoint(&tile, o, p, inputs, heads_bar);
    MFP_UNROLL
    for (int i = 0; i < INPUT_COUNT; i++) memory.inputs[i * ROW_LENGTH + threadIdx.x] = inputs[i];
    MFP_UNROLL
    for (int h = 0; h < HEAD_COUNT; h++) {
      memory.heads_bar[h * ROW_LENGTH + threadIdx.x] = heads_bar[h];
      AddRow(heads_bar[h], memory.weights + (1 + h) * TRUNK_STRIDE, y);
    }
    FOR_EACH_UNIT (j)
      y[j] *= 1 - last_layer[j * ROW_LENGTH + threadIdx.x] * last_layer[j * ROW_LENGTH + threadIdx.x];
    __syncthreads();
    AddSmallGradient(memory.heads_bar, HEAD_COUNT, last_layer, TRUNK_STRIDE, 0, weights_sums + TRUNK_STRIDE);
    AddSmallGradient(memory.ones, 1, memory.heads_bar, HEAD_COUNT, TRUNK_TILE_SIZE - 32,
                     weights_sums + (1 + HEAD_COUNT) * TRUNK_STRIDE);
    __syncthreads();
    ApplyLayersAdjoint(&memory, y, parameter_sums);
    AddSmallGradient(memory.inputs, INPUT_COUNT, memory.layers, TRUNK_STRIDE, 0, parameter_sums);
    AddSmallGradient(memory.ones, 1, memory.layers, TRUNK_STRIDE, TRUNK_TILE_SIZE - 32, weights_sums);
    MFP_UNROLL
    for (int s = 0; s < TRUNK_STATE_COUNT; s++)
      if (tile.states_bar && p < tile.particle_count)
        MfpTrunkLoadStateAdjoint(&tile, s, p, ComputeDot(memory.parameters + (1 + s) * TRUNK_STRIDE, y),
                                 heads, heads_bar);
    __syncthreads();
  }
}
#endif

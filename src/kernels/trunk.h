/// The conversions between particle arrays, [component][particle] in double, and the tensors of a
/// DeepONetCyl's trunk. Each function handles one component of particle p. `v_bar` means dLoss/dv.
#ifndef MFP_JIT
#pragma once

#include "kernels/real.h"
#endif

/// The trunk has output_count (1 + gain_count) heads: the outputs, and then the gains of each output's skip
/// term.
typedef struct {
  int particle_count, state_count, output_count, gain_count;
  int input_stride, head_stride;
  int64_t state_stride, output_stride; ///< between the components of `states` and of `y`
  int64_t discontinuity_count;
  double state_gain;      ///< the factor of a scaled state in the trunk's input
  const double *scalings; ///< the shifts of the states and the outputs, and then their scales
  const double *discontinuities, *labels, *states, *y_bar;
  double *y, *states_bar;
  MfpReal *inputs, *inputs_bar; ///< the label, and then the states
  MfpReal *heads, *heads_bar;
  int32_t *cells;
} MfpTrunkTile;

/// Returns the scale of a state, or of output `component - state_count`.
MFP_FUNCTION double MfpTrunkGetScale(const MfpTrunkTile *tile, int component)
{
  return tile->scalings[tile->state_count + tile->output_count + component];
}

/// Returns the input column of the state that a gain of an output multiplies.
MFP_FUNCTION int MfpTrunkGetSkipColumn(const MfpTrunkTile *tile, int output, int gain)
{
  return 1 + (tile->gain_count > 1 ? gain : output % tile->state_count);
}

MFP_FUNCTION int32_t MfpTrunkFindCell(const MfpTrunkTile *tile, int64_t p)
{
  int64_t low = 0, high = tile->discontinuity_count;

  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (tile->labels[p] >= tile->discontinuities[middle]) low = middle + 1;
    else high = middle;
  }
  return (int32_t)low;
}

MFP_FUNCTION MfpReal MfpTrunkGetInput(const MfpTrunkTile *tile, int column, int64_t p)
{
  const int state = column - 1;

  if (column == 0) return (MfpReal)(3 * tile->labels[p] - 1.5);
  return (MfpReal)((tile->states[state * tile->state_stride + p] - tile->scalings[state]) *
                   (tile->state_gain / MfpTrunkGetScale(tile, state)));
}

/// y = shift + scale (head + sum of gain times scaled state), from the particle's rows of the tensors.
MFP_FUNCTION void MfpTrunkStoreOutput(const MfpTrunkTile *tile, int output, int64_t p, const MfpReal *inputs,
                                      const MfpReal *heads)
{
  const int component = tile->state_count + output;
  MfpReal skip = 0;

  for (int g = 0; g < tile->gain_count; g++)
    skip += heads[tile->output_count + output * tile->gain_count + g] *
            inputs[MfpTrunkGetSkipColumn(tile, output, g)];
  tile->y[output * tile->output_stride + p] =
      tile->scalings[component] +
      MfpTrunkGetScale(tile, component) * (heads[output] + (MfpReal)(1 / tile->state_gain) * skip);
}

MFP_FUNCTION void MfpTrunkStoreOutputAdjoint(const MfpTrunkTile *tile, int output, int64_t p,
                                             const MfpReal *inputs, MfpReal *heads_bar)
{
  const MfpReal bar = (MfpReal)(MfpTrunkGetScale(tile, tile->state_count + output) *
                                tile->y_bar[output * tile->output_stride + p]);

  heads_bar[output] = bar;
  for (int g = 0; g < tile->gain_count; g++)
    heads_bar[tile->output_count + output * tile->gain_count + g] =
        (MfpReal)(1 / tile->state_gain) * bar * inputs[MfpTrunkGetSkipColumn(tile, output, g)];
}

/// Adds the derivatives through the trunk's input, `input_bar`, and through the skip terms into states_bar.
MFP_FUNCTION void MfpTrunkLoadStateAdjoint(const MfpTrunkTile *tile, int state, int64_t p, MfpReal input_bar,
                                           const MfpReal *heads, const MfpReal *heads_bar)
{
  const int gain_count = tile->gain_count, gain = gain_count > 1 ? state : 0;
  MfpReal skip_bar = 0;

  for (int output = state - gain; gain_count && output < tile->output_count;
       output += gain_count > 1 ? 1 : tile->state_count)
    skip_bar += heads_bar[output] * heads[tile->output_count + output * gain_count + gain];
  tile->states_bar[state * tile->state_stride + p] +=
      tile->state_gain / MfpTrunkGetScale(tile, state) *
      (input_bar + (MfpReal)(1 / tile->state_gain) * skip_bar);
}

/// The conversions of a tile whose tensors are in memory. STORE is its own adjoint if the tile has no `y`.
typedef enum { MFP_TRUNK_LOAD, MFP_TRUNK_STORE, MFP_TRUNK_LOAD_ADJOINT } MfpTrunkConversion;

MFP_FUNCTION int MfpTrunkGetComponentCount(MfpTrunkConversion conversion, const MfpTrunkTile *tile)
{
  return conversion == MFP_TRUNK_STORE ? tile->output_count
                                       : tile->state_count + (conversion == MFP_TRUNK_LOAD);
}

MFP_FUNCTION void MfpTrunkConvert(MfpTrunkConversion conversion, const MfpTrunkTile *tile, int component,
                                  int64_t p)
{
  const int64_t input = p * tile->input_stride, head = p * tile->head_stride;

  if (conversion == MFP_TRUNK_LOAD) {
    tile->inputs[input + component] = MfpTrunkGetInput(tile, component, p);
    if (component == 0 && tile->cells) tile->cells[p] = MfpTrunkFindCell(tile, p);
  } else if (conversion == MFP_TRUNK_LOAD_ADJOINT) {
    MfpTrunkLoadStateAdjoint(tile, component, p, tile->inputs_bar[input + 1 + component], tile->heads + head,
                             tile->heads_bar + head);
  } else if (tile->y) {
    MfpTrunkStoreOutput(tile, component, p, tile->inputs + input, tile->heads + head);
  } else {
    MfpTrunkStoreOutputAdjoint(tile, component, p, tile->inputs + input, tile->heads_bar + head);
  }
}

typedef struct {
  MfpTrunkConversion conversion;
  MfpTrunkTile tile;
} MfpTrunkConversionArguments;

#ifdef MFP_JIT
MFP_KERNEL(ConvertTrunkTile, MfpTrunkConversionArguments)
{
  MFP_FOR_EACH_INDEX (p, arguments.tile.particle_count)
    for (int c = 0; c < MfpTrunkGetComponentCount(arguments.conversion, &arguments.tile); c++)
      MfpTrunkConvert(arguments.conversion, &arguments.tile, c, p);
}
#endif

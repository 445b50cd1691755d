#include "nn/trunk_device.h"

#include "kernels/trunk_fused.h"

static const char conversion_source[] = {
#embed "../kernels/trunk.h" suffix(, 0)
};
static const char fused_source[] = {
#embed "../kernels/trunk.h" suffix(, )
#embed "../kernels/trunk_fused.h" suffix(, 0)
};

/// The block counts fill a large GPU. They are constants, so that sums have the same order on every device.
enum { MAX_FORWARD_BLOCK_COUNT = 1056, MAX_ADJOINT_BLOCK_COUNT = 396 };

/// Returns the device address of `component_count` rows of a tile's particles, which are `stride` apart.
static double *GetDeviceRows(const double *rows, int component_count, int64_t stride, int particle_count,
                             MfpAccess access)
{
  if (access == MFP_WRITE && stride != particle_count && component_count > 1) access = MFP_READ_WRITE;
  return (double *)MfpGetDeviceArray(rows, (component_count - 1) * stride + particle_count, access);
}

/// Replaces the addresses of the tile's particle arrays by device addresses.
static void MapParticleArrays(MfpTrunkTile *tile)
{
  const int count = tile->particle_count;

  tile->scalings =
      MfpGetDeviceArray(tile->scalings, 2 * (int64_t)(tile->state_count + tile->output_count), MFP_READ);
  tile->discontinuities = MfpGetDeviceArray(tile->discontinuities, tile->discontinuity_count, MFP_READ);
  tile->labels = MfpGetDeviceArray(tile->labels, count, MFP_READ);
  tile->states = GetDeviceRows(tile->states, tile->state_count, tile->state_stride, count, MFP_READ);
  tile->y_bar = GetDeviceRows(tile->y_bar, tile->output_count, tile->output_stride, count, MFP_READ);
  tile->y = GetDeviceRows(tile->y, tile->output_count, tile->output_stride, count, MFP_WRITE);
  tile->states_bar =
      GetDeviceRows(tile->states_bar, tile->state_count, tile->state_stride, count, MFP_READ_WRITE);
}

PetscErrorCode MfpTrunkConvertOnDevice(MfpTrunkConversion conversion, MfpTrunkTile tile)
{
  const int64_t count = tile.particle_count, input_length = count * tile.input_stride,
                head_length = count * tile.head_stride;
  const bool loads = conversion == MFP_TRUNK_LOAD, loads_adjoint = conversion == MFP_TRUNK_LOAD_ADJOINT;

  // The kernels do not write the padding, so they need its zeros from the host.
  tile.inputs = MfpGetDeviceArray(tile.inputs, input_length, loads ? MFP_READ_WRITE : MFP_READ);
  tile.cells = MfpGetDeviceArray(tile.cells, loads ? count : 0, MFP_WRITE);
  tile.inputs_bar = MfpGetDeviceArray(tile.inputs_bar, loads_adjoint ? input_length : 0, MFP_READ);
  tile.heads = MfpGetDeviceArray(tile.heads, head_length, MFP_READ);
  tile.heads_bar = MfpGetDeviceArray(tile.heads_bar, tile.y_bar ? head_length : 0, MFP_READ_WRITE);
  MapParticleArrays(&tile);
  const MfpTrunkConversionArguments arguments = {.conversion = conversion, .tile = tile};
  return MfpTensorKernelLaunch(conversion_source, "ConvertTrunkTile", MfpGetMapShape(count), &arguments);
}

PetscErrorCode MfpFusedTrunkCreate(MfpPool pool, const MfpTrunkTile *tile,
                                   const MfpParameterBlock *input_weight, int depth, int64_t weights_length,
                                   MfpFusedTrunkKernels *fused)
{
  enum { MAX_STRIDE = 64, MAX_COLUMN_COUNT = 48, MAX_SHARED_BYTES = 96 << 10 };
  const int width = input_weight->column_count, stride = input_weight->stride;
  const int column_count = 2 + tile->state_count + tile->output_count * (1 + tile->gain_count);
  const char *definitions;

  PetscFunctionBegin;
  *fused = (MfpFusedTrunkKernels){.first_block = input_weight};
  if (stride > MAX_STRIDE || column_count > MAX_COLUMN_COUNT || tile->discontinuity_count)
    PetscFunctionReturn(PETSC_SUCCESS);
  fused->parameter_length = (input_weight->row_count + (depth - 1) * (width + 1)) * stride;
  fused->weights_length = (int)weights_length;
  for (int tile_size = 128; tile_size >= 64 && !fused->tile_size; tile_size /= 2) {
    for (int k = 0; k < 2; k++)
      fused->shared_byte_counts[k] = (int)sizeof(MfpReal) * (fused->parameter_length + fused->weights_length +
                                                             (column_count + (k ? depth : 1) * stride) *
                                                                 (tile_size + MFP_TRUNK_ROW_PADDING));
    if (fused->shared_byte_counts[1] <= MAX_SHARED_BYTES) fused->tile_size = tile_size;
  }
  if (!fused->tile_size) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpFormatString(pool, &definitions,
                            "#define TRUNK_WIDTH %d\n#define TRUNK_STRIDE %d\n#define TRUNK_DEPTH %d\n"
                            "#define TRUNK_STATE_COUNT %d\n#define TRUNK_OUTPUT_COUNT %d\n"
                            "#define TRUNK_GAIN_COUNT %d\n#define TRUNK_TILE_SIZE %d\n",
                            width, stride, depth, tile->state_count, tile->output_count, tile->gain_count,
                            fused->tile_size));
  PetscCall(MfpTensorKernelCreate(definitions, fused_source, "ApplyTrunk", &fused->kernels[0]));
  PetscCall(MfpTensorKernelCreate(definitions, fused_source, "ApplyTrunkAdjoint", &fused->kernels[1]));
  PetscCall(MfpBufferCreate(pool, (int64_t)MAX_ADJOINT_BLOCK_COUNT * fused->parameter_length,
                            &fused->parameter_sums));
  PetscCall(MfpBufferCreate(pool, MAX_ADJOINT_BLOCK_COUNT * weights_length, &fused->weights_sums));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddBlockSums(int block_count, int length, MfpReal *sums, MfpReal *gradient)
{
  const MfpRowMap map = {.row_count = block_count,
                         .stride = length,
                         .repeat_count = block_count,
                         .period = 1,
                         .x = gradient,
                         .y = sums};
  return MfpGetTensorOperations()->reduce_rows(&map);
}

PetscErrorCode MfpFusedTrunkRun(const MfpFusedTrunkKernels *fused, MfpTrunkTile tile, const MfpReal *weights,
                                MfpReal *weights_bar)
{
  const bool is_adjoint = !tile.y;
  const int block_count = PetscMin((tile.particle_count + fused->tile_size - 1) / fused->tile_size,
                                   is_adjoint ? MAX_ADJOINT_BLOCK_COUNT : MAX_FORWARD_BLOCK_COUNT);
  const int64_t sum_count = is_adjoint ? block_count : 0;

  PetscFunctionBegin;
  MapParticleArrays(&tile);
  const MfpFusedTrunk arguments = {
      .tile = tile,
      .parameter_length = fused->parameter_length,
      .weights_length = fused->weights_length,
      .parameters = MfpGetDeviceArray(fused->first_block->value, fused->parameter_length, MFP_READ),
      .weights = MfpGetDeviceArray(weights, fused->weights_length, MFP_READ),
      .parameter_sums =
          MfpGetDeviceArray(fused->parameter_sums, sum_count * fused->parameter_length, MFP_WRITE),
      .weights_sums = MfpGetDeviceArray(fused->weights_sums, sum_count * fused->weights_length, MFP_WRITE)};
  const MfpLaunchShape shape = {.block_count = block_count,
                                .thread_count = fused->tile_size,
                                .shared_byte_count = fused->shared_byte_counts[is_adjoint]};
  PetscCall(MfpKernelLaunch(fused->kernels[is_adjoint], shape, &arguments));
  if (!is_adjoint) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(AddBlockSums(block_count, fused->weights_length, fused->weights_sums, weights_bar));
  PetscCall(AddBlockSums(block_count, fused->parameter_length, fused->parameter_sums,
                         fused->first_block->gradient));
  PetscFunctionReturn(PETSC_SUCCESS);
}

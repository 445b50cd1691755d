#include "nn/parameters.h"

#include "backend/backend.h"
#include "backend/cpu/tensor_kernels.h"

PetscErrorCode MfpParametersCreate(MfpPool pool, MfpParameters *parameters)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, parameters));
  (*parameters)->pool = pool;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParametersAddBlock(MfpParameters parameters, const char *prefix, const char *name,
                                     int row_count, int column_count, double initial_scale,
                                     MfpParameterBlock **block)
{
  MfpParameterBlock **link = &parameters->blocks;

  PetscFunctionBegin;
  PetscCheck(!parameters->value, PETSC_COMM_SELF, PETSC_ERR_ORDER,
             "block %s.%s is added after MfpParametersSetUp", prefix, name);
  while (*link) link = &(*link)->next;
  PetscCall(MfpAllocate(parameters->pool, 1, link));
  *block = *link;
  **block = (MfpParameterBlock){.row_count = row_count,
                                .column_count = column_count,
                                .stride = MfpGetPaddedWidth(column_count),
                                .initial_scale = initial_scale};
  PetscCall(MfpFormatString(parameters->pool, &(*block)->name, "%s.%s", prefix, name));
  parameters->parameter_count += (int64_t)row_count * column_count;
  parameters->length += (int64_t)row_count * (*block)->stride;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void SampleInitialValues(MfpParameterBlock *block, MfpRandomStream stream)
{
  enum { CHUNK_SIZE = 256 };
  double samples[CHUNK_SIZE];

  for (int64_t row = 0; row < block->row_count; row++)
    for (int first = 0; first < block->column_count; first += CHUNK_SIZE) {
      const int count = PetscMin(CHUNK_SIZE, block->column_count - first);
      MFP_SIMD(MfpRandomNormal)(stream, row * block->column_count + first, count, block->initial_scale,
                                samples);
      for (int c = 0; c < count; c++) block->value[row * block->stride + first + c] = (MfpReal)samples[c];
    }
}

PetscErrorCode MfpParametersSetUp(MfpParameters parameters, int64_t seed)
{
  MfpRandomStream stream = {.seed = (uint32_t)seed, .purpose = MFP_DRAW_PARAMETERS};
  int64_t offset = 0;

  PetscFunctionBegin;
  PetscCall(MfpBufferCreate(parameters->pool, parameters->length, &parameters->value));
  PetscCall(MfpBufferCreate(parameters->pool, parameters->length, &parameters->gradient));
  for (MfpParameterBlock *block = parameters->blocks; block; block = block->next, stream.sample++) {
    block->value = parameters->value + offset;
    block->gradient = parameters->gradient + offset;
    offset += (int64_t)block->row_count * block->stride;
    if (block->initial_scale != 0) SampleInitialValues(block, stream);
    if (!block->is_weight_matrix || MfpBackendIsDevice()) continue;
    PetscCall(MfpAllocate(parameters->pool, (int64_t)block->row_count * block->stride, &block->panels));
    PetscCall(MfpAllocate(parameters->pool,
                          (int64_t)block->column_count * MfpGetPaddedWidth(block->row_count),
                          &block->transposed_panels));
  }
  MfpParametersPackWeights(parameters);
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpParametersPackWeights(MfpParameters parameters)
{
  constexpr int min_reduced_precision_width = 48; // in a smaller block, rounding costs more than it saves

  MfpGetHostArray(parameters->value, parameters->length, MFP_WRITE);
  for (MfpParameterBlock *block = parameters->blocks; block; block = block->next) {
    const int row_count = block->row_count, column_count = block->column_count;
    block->reduced_precision = parameters->reduced_precision && block->is_weight_matrix &&
                               PetscMin(row_count, column_count) >= min_reduced_precision_width;
    if (!block->panels) continue;
    MFP_SIMD(MfpPackWeight)(row_count, column_count, block->value, false, block->reduced_precision,
                            block->panels);
    MFP_SIMD(MfpPackWeight)(column_count, row_count, block->value, true, block->reduced_precision,
                            block->transposed_panels);
  }
}

/// Copies each block to or from the file, where it has no padding.
static PetscErrorCode TransferBlocks(MfpParameters parameters, MfpFile file, const char *group,
                                     bool is_saving)
{
  PetscFunctionBegin;
  for (MfpParameterBlock *block = parameters->blocks; block; block = block->next) {
    const MfpSlab slab = MFP_REPLICATED(MFP_REAL_TYPE, "input,output", block->row_count, block->column_count);
    const size_t row_bytes = block->column_count * sizeof(MfpReal);
    const char *name;
    MfpReal *dense;
    MfpPool pool;

    PetscCall(MfpPoolCreate(parameters->pool, &pool));
    PetscCall(MfpFormatString(pool, &name, "%s/%s", group, block->name));
    PetscCall(MfpAllocate(pool, (int64_t)block->row_count * block->column_count, &dense));
    if (!is_saving) PetscCall(MfpFileRead(file, name, slab, dense));
    for (int64_t row = 0; row < block->row_count; row++)
      if (is_saving) memcpy(dense + row * block->column_count, block->value + row * block->stride, row_bytes);
      else memcpy(block->value + row * block->stride, dense + row * block->column_count, row_bytes);
    if (is_saving) PetscCall(MfpFileWrite(file, name, slab, dense));
    PetscCall(MfpPoolDestroy(&pool));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParametersSave(MfpParameters parameters, MfpFile file, const char *group)
{
  return TransferBlocks(parameters, file, group, true);
}

PetscErrorCode MfpParametersLoad(MfpParameters parameters, MfpFile file, const char *group)
{
  PetscFunctionBegin;
  PetscCall(TransferBlocks(parameters, file, group, false));
  MfpParametersPackWeights(parameters);
  PetscFunctionReturn(PETSC_SUCCESS);
}

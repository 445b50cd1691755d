/// The tensor operations of a GPU or of the emulated device: library products, and the kernels of
/// kernels/tensor.h.
#include "backend/tensor_device.h"

#include "backend/buffer.h"
#include "kernels/tensor.h"

static const char random_source[] = {
#embed "../kernels/random.h" suffix(, 0)
};
static const char real_source[] = {
#embed "../kernels/real.h" suffix(, 0)
};
static const char arguments_source[] = {
#embed "../kernels/tensor_arguments.h" suffix(, 0)
};
static const char tensor_source[] = {
#embed "../kernels/tensor.h" suffix(, 0)
};

enum { THREAD_COUNT = 256, MAX_BLOCK_COUNT = 1 << 14 };

PetscErrorCode MfpTensorKernelCreate(const char *definitions, const char *source, const char *name,
                                     MfpKernel *kernel)
{
  const char *precision = sizeof(MfpReal) == sizeof(double) ? "#define MFP_DOUBLE\n" : "";
  return MfpKernelCreate(
      (const char *[]){precision, definitions, real_source, random_source, arguments_source, source, nullptr},
      name, kernel);
}

PetscErrorCode MfpTensorKernelLaunch(const char *source, const char *name, MfpLaunchShape shape,
                                     const void *arguments)
{
  static struct CachedKernel {
    const char *source, *name;
    const MfpBackendTable *table;
    MfpKernel kernel;
  } cache[64];
  struct CachedKernel *entry = cache;

  PetscFunctionBegin;
  while (entry < cache + PETSC_STATIC_ARRAY_LENGTH(cache) - 1 && entry->kernel &&
         (entry->name != name || entry->source != source))
    entry++;
  if (entry->name != name || entry->source != source || entry->table != mfp_backend.table) {
    MfpKernel kernel;
    PetscCall(MfpTensorKernelCreate("", source, name, &kernel));
    *entry =
        (struct CachedKernel){.source = source, .name = name, .table = mfp_backend.table, .kernel = kernel};
  }
  PetscCall(MfpKernelLaunch(entry->kernel, shape, arguments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpLaunchShape MfpGetMapShape(int64_t index_count)
{
  return (MfpLaunchShape){.block_count =
                              PetscMin((index_count + THREAD_COUNT - 1) / THREAD_COUNT, MAX_BLOCK_COUNT),
                          .thread_count = THREAD_COUNT};
}

/// A buffer for intermediate results, which grows on demand and lasts until the back end is deselected.
typedef struct {
  MfpPool pool;
  int64_t byte_count;
  char *bytes;
} TensorWorkspace;

static PetscErrorCode ForgetWorkspace(void *workspace)
{
  *(TensorWorkspace *)workspace = (TensorWorkspace){};
  return PETSC_SUCCESS;
}

static PetscErrorCode ReserveWorkspace(TensorWorkspace *workspace, int64_t byte_count)
{
  MfpPool pool = workspace->pool;

  PetscFunctionBegin;
  if (byte_count <= workspace->byte_count) PetscFunctionReturn(PETSC_SUCCESS);
  if (pool) PetscCall(MfpPoolDestroy(&pool));
  PetscCall(MfpPoolCreate(mfp_backend.pool, &workspace->pool));
  PetscCall(MfpPoolDefer(workspace->pool, ForgetWorkspace, workspace));
  PetscCall(MfpBufferCreate(workspace->pool, byte_count, &workspace->bytes));
  workspace->byte_count = byte_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ZeroArray(int64_t length, MfpReal *x)
{
  MfpBufferZero(x, length);
  return PETSC_SUCCESS;
}

static PetscErrorCode LaunchGemm(const MfpTensorProduct *p, bool accumulates)
{
  const int lda = MfpGetPaddedWidth(p->transpose_a ? p->m : p->k), ldc = MfpGetPaddedWidth(p->n);
  const int ldb = p->transpose_b ? MfpGetPaddedWidth(p->k) : ldc;
  const MfpGemmPrecision single_precision = p->reduced_precision ? MFP_GEMM_TF32 : MFP_GEMM_FLOAT32;

  return MfpGemmLaunch(
      &(MfpGemm){.precision = sizeof(MfpReal) == sizeof(double) ? MFP_GEMM_FLOAT64 : single_precision,
                 .transpose_a = p->transpose_a,
                 .transpose_b = p->transpose_b,
                 .m = p->m,
                 .n = p->transpose_b ? p->n : ldc,
                 .k = p->k,
                 .alpha = 1,
                 .beta = accumulates,
                 .a = MfpGetDeviceArray(p->a, (int64_t)(p->transpose_a ? p->k : p->m) * lda, MFP_READ),
                 .b = MfpGetDeviceArray(p->b, (int64_t)(p->transpose_b ? p->n : p->k) * ldb, MFP_READ),
                 .c = MfpGetDeviceArray(p->c, (int64_t)p->m * ldc, accumulates ? MFP_READ_WRITE : MFP_WRITE),
                 .lda = lda,
                 .ldb = ldb,
                 .ldc = ldc});
}

static PetscErrorCode MultiplyTensors(const MfpTensorProduct *product)
{
  const int stride = MfpGetPaddedWidth(product->n);
  const int64_t length = (int64_t)product->m * stride;
  const bool accumulates = product->addend == product->c;
  MfpEpilogueArguments arguments = {.product = *product, .has_product = product->k > 0 || accumulates};
  MfpTensorProduct *p = &arguments.product;

  PetscFunctionBegin;
  if (length == 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (p->k > 0) PetscCall(LaunchGemm(p, accumulates));
  if (accumulates) p->addend = nullptr;
  const bool is_complete = accumulates || (p->k > 0 && (!p->transpose_b || p->n == stride));
  if (is_complete && !p->bias && !p->addend && !p->preactivation && p->epilogue == MFP_EPILOGUE_NONE)
    PetscFunctionReturn(PETSC_SUCCESS);
  p->bias = MfpGetDeviceArray(p->bias, stride, MFP_READ);
  p->addend = MfpGetDeviceArray(p->addend, length, MFP_READ);
  p->auxiliary = MfpGetDeviceArray(p->auxiliary, p->epilogue >= MFP_EPILOGUE_SWISH ? length : 0,
                                   p->epilogue == MFP_EPILOGUE_SWISH ? MFP_WRITE : MFP_READ);
  p->preactivation = MfpGetDeviceArray(p->preactivation, length, MFP_WRITE);
  p->c = MfpGetDeviceArray(p->c, length, arguments.has_product ? MFP_READ_WRITE : MFP_WRITE);
  PetscCall(MfpTensorKernelLaunch(tensor_source, "ApplyEpilogue", MfpGetMapShape(length), &arguments));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpRowMap GetDeviceRowMap(MfpRowMap map, MfpAccess x_access, MfpAccess y_access)
{
  const int64_t length = (int64_t)map.row_count * map.stride;

  map.indices = MfpGetDeviceArray(map.indices, map.row_count, MFP_READ);
  map.factor = MfpGetDeviceArray(map.factor, length, MFP_READ);
  map.addend = MfpGetDeviceArray(map.addend, length, MFP_READ);
  map.x = MfpGetDeviceArray(map.x, (int64_t)map.period * map.stride, x_access);
  map.y = MfpGetDeviceArray(map.y, length, y_access);
  return map;
}

static PetscErrorCode BroadcastRows(const MfpRowMap *map)
{
  const MfpRowMap arguments = GetDeviceRowMap(*map, MFP_READ, MFP_WRITE);
  return MfpTensorKernelLaunch(tensor_source, "BroadcastRows",
                               MfpGetMapShape((int64_t)map->row_count * map->stride), &arguments);
}

static PetscErrorCode LaunchReduction(const MfpRowMap *map, int candidate_count, int chunk_count,
                                      MfpReal *partial_sums)
{
  const int64_t target_length = (int64_t)map->period * map->stride;
  const MfpRowReduction arguments = {
      .map = GetDeviceRowMap(*map, MFP_READ_WRITE, MFP_READ),
      .candidate_count = candidate_count,
      .chunk_size = (candidate_count + chunk_count - 1) / chunk_count,
      .partial_sums = MfpGetDeviceArray(partial_sums, chunk_count * target_length, MFP_WRITE)};
  const int lane_count = PetscClipInterval(arguments.chunk_size / 8 * 2, 2, MFP_MAX_REDUCTION_LANE_COUNT);
  const MfpLaunchShape shape = {.block_count = target_length / MFP_REDUCTION_WIDTH,
                                .row_count = chunk_count,
                                .thread_count = lane_count * MFP_REDUCTION_WIDTH};
  return MfpTensorKernelLaunch(tensor_source, "ReduceRows", shape, &arguments);
}

/// Long sums of few rows are split into chunks, so that they occupy the whole device.
static PetscErrorCode ReduceRows(const MfpRowMap *map)
{
  enum { MIN_CHUNK_SIZE = 2048, MAX_PARTIAL_SUM_COUNT = 1 << 15 };
  static TensorWorkspace workspace;
  const int64_t target_length = (int64_t)map->period * map->stride;

  PetscFunctionBegin;
  if (map->row_count == 0 || target_length == 0) PetscFunctionReturn(PETSC_SUCCESS);
  const int candidate_count = map->indices ? map->row_count : map->row_count / map->period;
  const int chunk_count =
      (int)PetscMin(candidate_count / MIN_CHUNK_SIZE, MAX_PARTIAL_SUM_COUNT / target_length);
  if (chunk_count < 2) PetscFunctionReturn(LaunchReduction(map, candidate_count, 1, nullptr));
  PetscCall(ReserveWorkspace(&workspace, MAX_PARTIAL_SUM_COUNT * sizeof(MfpReal)));
  const MfpRowMap chunks = {.row_count = chunk_count * map->period,
                            .stride = map->stride,
                            .repeat_count = 1,
                            .period = map->period,
                            .x = map->x,
                            .y = (MfpReal *)workspace.bytes};
  PetscCall(LaunchReduction(map, candidate_count, chunk_count, chunks.y));
  PetscCall(LaunchReduction(&chunks, chunk_count, 1, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LaunchLayerNorm(const char *name, MfpLayerNorm norm, bool is_adjoint)
{
  const int64_t stride = MfpGetPaddedWidth(norm.column_count), length = norm.row_count * stride;
  const MfpLaunchShape shape = {.block_count = (norm.row_count + 3) / 4, .thread_count = 4 * 32};

  norm.x = MfpGetDeviceArray(norm.x, length, MFP_READ);
  norm.scale = MfpGetDeviceArray(norm.scale, norm.is_shared ? stride : length, MFP_READ);
  norm.moments =
      MfpGetDeviceArray(norm.moments, 2 * (int64_t)norm.row_count, is_adjoint ? MFP_READ : MFP_WRITE);
  if (is_adjoint) {
    norm.y_bar = MfpGetDeviceArray(norm.y_bar, length, MFP_READ);
    norm.x_bar = MfpGetDeviceArray(norm.x_bar, length, norm.accumulates ? MFP_READ_WRITE : MFP_WRITE);
    norm.scale_bar = MfpGetDeviceArray(norm.scale_bar, length, norm.is_shared ? MFP_WRITE : MFP_READ_WRITE);
    norm.shift_bar = MfpGetDeviceArray(norm.shift_bar, norm.is_shared ? 0 : length, MFP_READ_WRITE);
  } else {
    norm.shift = MfpGetDeviceArray(norm.shift, norm.is_shared ? stride : length, MFP_READ);
    norm.y = MfpGetDeviceArray(norm.y, length, MFP_WRITE);
  }
  return MfpTensorKernelLaunch(tensor_source, name, shape, &norm);
}

static PetscErrorCode NormalizeRows(const MfpLayerNorm *norm)
{
  return LaunchLayerNorm("Normalize", *norm, false);
}

static PetscErrorCode NormalizeRowsAdjoint(const MfpLayerNorm *norm)
{
  static TensorWorkspace workspace;
  MfpLayerNorm arguments = *norm;
  MfpRowMap map = {.row_count = norm->row_count,
                   .stride = MfpGetPaddedWidth(norm->column_count),
                   .repeat_count = norm->row_count,
                   .period = 1};

  PetscFunctionBegin;
  if (norm->is_shared) {
    PetscCall(ReserveWorkspace(&workspace, (int64_t)map.row_count * map.stride * (int64_t)sizeof(MfpReal)));
    arguments.scale_bar = (MfpReal *)workspace.bytes;
  }
  PetscCall(LaunchLayerNorm("NormalizeAdjoint", arguments, true));
  if (!norm->is_shared) PetscFunctionReturn(PETSC_SUCCESS);
  map.x = norm->scale_bar, map.y = arguments.scale_bar;
  PetscCall(ReduceRows(&map));
  map.x = norm->shift_bar, map.y = (MfpReal *)norm->y_bar;
  PetscCall(ReduceRows(&map));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DropOut(const MfpDropoutMask *mask)
{
  const int64_t length = mask->sample_count * mask->sample_length;
  MfpDropoutMask arguments = *mask;

  arguments.x = MfpGetDeviceArray(mask->x, length, MFP_READ);
  arguments.addend = MfpGetDeviceArray(mask->addend, length, MFP_READ);
  arguments.slopes = MfpGetDeviceArray(mask->slopes, length, MFP_READ_WRITE);
  arguments.y = MfpGetDeviceArray(mask->y, length, MFP_WRITE);
  return MfpTensorKernelLaunch(tensor_source, "DropOut", MfpGetMapShape(length / 4), &arguments);
}

static PetscErrorCode UpdateAdam(const MfpAdamStep *step)
{
  MfpAdamStep arguments = *step;

  arguments.gradient = MfpGetDeviceArray(step->gradient, step->length, MFP_READ);
  arguments.m = MfpGetDeviceArray(step->m, step->length, MFP_READ_WRITE);
  arguments.v = MfpGetDeviceArray(step->v, step->length, MFP_READ_WRITE);
  arguments.value = MfpGetDeviceArray(step->value, step->length, MFP_READ_WRITE);
  arguments.average = MfpGetDeviceArray(step->average, step->length, MFP_READ_WRITE);
  return MfpTensorKernelLaunch(tensor_source, "UpdateAdam", MfpGetMapShape(step->length), &arguments);
}

static PetscErrorCode SumSquares(int64_t length, const MfpReal *x, double *sum)
{
  enum { MAX_THREAD_COUNT = 1 << 15, ENTRIES_PER_THREAD = 16 };
  static TensorWorkspace workspace;
  const MfpLaunchShape shape = MfpGetMapShape(PetscMin(length / ENTRIES_PER_THREAD + 1, MAX_THREAD_COUNT));
  const int64_t warp_count = shape.block_count * shape.thread_count / 32;

  PetscFunctionBegin;
  PetscCall(ReserveWorkspace(&workspace, MAX_THREAD_COUNT / 32 * sizeof(double)));
  double *partial_sums = (double *)workspace.bytes;
  const MfpSquaresArguments arguments = {.length = length,
                                         .x = MfpGetDeviceArray(x, length, MFP_READ),
                                         .partial_sums =
                                             MfpGetDeviceArray(partial_sums, warp_count, MFP_WRITE)};
  PetscCall(MfpTensorKernelLaunch(tensor_source, "SumSquares", shape, &arguments));
  MfpGetHostArray(partial_sums, warp_count, MFP_READ);
  *sum = 0;
  for (int64_t warp = 0; warp < warp_count; warp++) *sum += partial_sums[warp];
  PetscCall(MfpBackendSynchronize());
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpTensorOperations mfp_device_tensor_operations = {.zero = ZeroArray,
                                                          .multiply = MultiplyTensors,
                                                          .broadcast_rows = BroadcastRows,
                                                          .reduce_rows = ReduceRows,
                                                          .normalize = NormalizeRows,
                                                          .normalize_adjoint = NormalizeRowsAdjoint,
                                                          .drop_out = DropOut,
                                                          .update_adam = UpdateAdam,
                                                          .sum_squares = SumSquares};

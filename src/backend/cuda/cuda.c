/// NVIDIA GPUs, through the driver API and cuBLAS. A process keeps the GPU that it first opened, and issues
/// all work on one stream. Device addresses are declared as pointers, which have the ABI of CUdeviceptr.
#include "backend/cuda/library.h"
#include "backend/cuda/nvrtc.h"
#include "backend/table.h"

#define DRIVER_FUNCTIONS(X)                                                                               \
  X(cuInit, unsigned)                                                                                     \
  X(cuGetErrorString, int, const char **)                                                                 \
  X(cuDeviceGetCount, int *)                                                                              \
  X(cuDeviceGet, int *, int)                                                                              \
  X(cuDeviceGetName, char *, int, int)                                                                    \
  X(cuDeviceGetAttribute, int *, int, int)                                                                \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                               \
  X(cuCtxSetCurrent, void *)                                                                              \
  X(cuStreamCreate, void **, unsigned)                                                                    \
  X(cuStreamSynchronize, void *)                                                                          \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                                  \
  X(cuMemAlloc_v2, void **, size_t)                                                                       \
  X(cuMemFree_v2, void *)                                                                                 \
  X(cuMemcpyHtoDAsync_v2, void *, const void *, size_t, void *)                                           \
  X(cuMemcpyDtoHAsync_v2, void *, const void *, size_t, void *)                                           \
  X(cuMemcpyDtoDAsync_v2, void *, const void *, size_t, void *)                                           \
  X(cuMemsetD8Async, void *, unsigned char, size_t, void *)                                               \
  X(cuModuleLoad, void **, const char *)                                                                  \
  X(cuModuleGetFunction, void **, void *, const char *)                                                   \
  X(cuFuncSetAttribute, void *, int, int)                                                                 \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
    const void **, void **)

#define CUBLAS_FUNCTIONS(X)                                                                            \
  X(cublasCreate_v2, void **)                                                                          \
  X(cublasSetStream_v2, void *, void *)                                                                \
  X(cublasGemmStridedBatchedEx, void *, int, int, int, int, int, const void *, const void *, int, int, \
    long long, const void *, int, int, long long, const void *, void *, int, int, long long, int, int, int)

/// Values of the enumerations in cuda.h, library_types.h and cublas_api.h.
enum : int {
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CU_STREAM_NON_BLOCKING = 1,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CUDA_R_32F = 0,
  CUDA_R_64F = 1,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
  CUBLAS_GEMM_DEFAULT = -1,
};

static struct {
  DRIVER_FUNCTIONS(MFP_CUDA_FUNCTION_POINTER)
} driver;

static struct {
  CUBLAS_FUNCTIONS(MFP_CUDA_FUNCTION_POINTER)
} cublas;

static struct {
  void *context, *stream, *cublas_handle;
  char architecture[32], description[192];
} gpu;

static const char *GetErrorText(int status)
{
  const char *text = nullptr;
  driver.cuGetErrorString(status, &text);
  return text ? text : "unknown error";
}

static PetscErrorCode CheckStatus(const char *function, int status)
{
  PetscFunctionBegin;
  MfpCheck(status == 0, PETSC_COMM_SELF, "the GPU failed in %s: %s (CUDA error %d)", function,
           GetErrorText(status), status);
  PetscFunctionReturn(PETSC_SUCCESS);
}

#define CALL_DRIVER(function, ...) CheckStatus(#function, driver.function(__VA_ARGS__))

static PetscErrorCode CreateContext(int node_rank)
{
  int device_count = 0, device, major, minor;
  char name[128];

  PetscFunctionBegin;
  PetscCall(MfpCudaLoadLibrary((const char *[]){"libcuda.so.1", nullptr},
                               (const char *[]){DRIVER_FUNCTIONS(MFP_CUDA_FUNCTION_NAME) nullptr},
                               "this host has no NVIDIA driver; use a GPU node, or run.device = cpu",
                               &driver));
  int status = driver.cuInit(0);
  if (!status) status = driver.cuDeviceGetCount(&device_count);
  MfpCheck(device_count > 0, PETSC_COMM_SELF,
           "run.device = gpu found no GPU (%s); check CUDA_VISIBLE_DEVICES, or use run.device = cpu",
           GetErrorText(status));
  PetscCall(MfpNvrtcLoad());
  PetscCall(CALL_DRIVER(cuDeviceGet, &device, node_rank % device_count));
  PetscCall(CALL_DRIVER(cuDeviceGetName, name, sizeof name, device));
  PetscCall(CALL_DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  PetscCall(CALL_DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  snprintf(gpu.architecture, sizeof gpu.architecture, "sm_%d%d", major, minor);
  snprintf(gpu.description, sizeof gpu.description, "%s, %d visible to rank 0", name, device_count);
  PetscCall(CALL_DRIVER(cuDevicePrimaryCtxRetain, &gpu.context, device));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Open_Cuda(int node_rank, const char **description)
{
  PetscFunctionBegin;
  if (!gpu.context) PetscCall(CreateContext(node_rank));
  PetscCall(CALL_DRIVER(cuCtxSetCurrent, gpu.context));
  if (!gpu.stream) PetscCall(CALL_DRIVER(cuStreamCreate, &gpu.stream, CU_STREAM_NON_BLOCKING));
  *description = gpu.description;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Allocate_Cuda(int64_t byte_count, void **device, int64_t *available_bytes)
{
  const int status = driver.cuMemAlloc_v2(device, byte_count);
  size_t free_bytes, total_bytes;

  PetscFunctionBegin;
  if (status != CUDA_ERROR_OUT_OF_MEMORY) PetscFunctionReturn(CheckStatus("cuMemAlloc", status));
  PetscCall(CALL_DRIVER(cuMemGetInfo_v2, &free_bytes, &total_bytes));
  *device = nullptr;
  *available_bytes = (int64_t)free_bytes;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Synchronize_Cuda(void)
{
  return CALL_DRIVER(cuStreamSynchronize, gpu.stream);
}

/// A failure here repeats an earlier one, which is the one to report.
static PetscErrorCode Release_Cuda(void *device, int64_t)
{
  driver.cuStreamSynchronize(gpu.stream);
  driver.cuMemFree_v2(device);
  return PETSC_SUCCESS;
}

/// The driver has read pageable host memory by the time that the call returns.
static PetscErrorCode Upload_Cuda(void *device, const void *host, int64_t byte_count)
{
  return CALL_DRIVER(cuMemcpyHtoDAsync_v2, device, host, byte_count, gpu.stream);
}

static PetscErrorCode Download_Cuda(void *host, const void *device, int64_t byte_count)
{
  PetscFunctionBegin;
  PetscCall(CALL_DRIVER(cuMemcpyDtoHAsync_v2, host, device, byte_count, gpu.stream));
  PetscCall(Synchronize_Cuda());
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Copy_Cuda(void *destination, const void *source, int64_t byte_count)
{
  return CALL_DRIVER(cuMemcpyDtoDAsync_v2, destination, source, byte_count, gpu.stream);
}

static PetscErrorCode Zero_Cuda(void *device, int64_t byte_count)
{
  return CALL_DRIVER(cuMemsetD8Async, device, 0, byte_count, gpu.stream);
}

static PetscErrorCode LoadModule_Cuda(const char *source, void **module)
{
  MfpCacheEntry entry = {.source = source};

  PetscFunctionBegin;
  PetscCall(MfpNvrtcCompile(gpu.architecture, &entry));
  PetscCall(CALL_DRIVER(cuModuleLoad, module, entry.path));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FindKernel_Cuda(void *module, const char *name, void **function)
{
  return CALL_DRIVER(cuModuleGetFunction, function, module, name);
}

static PetscErrorCode Launch_Cuda(void *function, MfpLaunchShape shape, const void *arguments)
{
  constexpr int default_shared_bytes = 32 << 10; // The default limit of 48 KiB includes static arrays.

  PetscFunctionBegin;
  if (shape.shared_byte_count > default_shared_bytes)
    PetscCall(CALL_DRIVER(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          shape.shared_byte_count));
  PetscCall(CALL_DRIVER(cuLaunchKernel, function, shape.block_count, shape.row_count, 1, shape.thread_count,
                        1, 1, shape.shared_byte_count, gpu.stream, &arguments, nullptr));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateCublasHandle(void)
{
  PetscFunctionBegin;
  PetscCall(
      MfpCudaLoadLibrary((const char *[]){"libcublas.so.13", "libcublas.so.12", "libcublas.so", nullptr},
                         (const char *[]){CUBLAS_FUNCTIONS(MFP_CUDA_FUNCTION_NAME) nullptr},
                         "add the CUDA toolkit's lib64 directory to LD_LIBRARY_PATH", &cublas));
  int status = cublas.cublasCreate_v2(&gpu.cublas_handle);
  if (!status) status = cublas.cublasSetStream_v2(gpu.cublas_handle, gpu.stream);
  MfpCheck(status == 0, PETSC_COMM_SELF, "cuBLAS could not start: status %d", status);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// cuBLAS is column-major, so it computes the transpose of C as op(B)' op(A)'.
static PetscErrorCode Multiply_Cuda(const MfpGemm *gemm)
{
  static const int compute_types[] = {[MFP_GEMM_FLOAT32] = CUBLAS_COMPUTE_32F,
                                      [MFP_GEMM_TF32] = CUBLAS_COMPUTE_32F_FAST_TF32,
                                      [MFP_GEMM_FLOAT64] = CUBLAS_COMPUTE_64F};
  const bool is_double = gemm->precision == MFP_GEMM_FLOAT64;
  const int type = is_double ? CUDA_R_64F : CUDA_R_32F;
  const float alpha = (float)gemm->alpha, beta = (float)gemm->beta;

  PetscFunctionBegin;
  if (!gpu.cublas_handle) PetscCall(CreateCublasHandle());
  const int status = cublas.cublasGemmStridedBatchedEx(
      gpu.cublas_handle, gemm->transpose_b, gemm->transpose_a, gemm->n, gemm->m, gemm->k,
      is_double ? (const void *)&gemm->alpha : &alpha, gemm->b, type, gemm->ldb, gemm->stride_b, gemm->a,
      type, gemm->lda, gemm->stride_a, is_double ? (const void *)&gemm->beta : &beta, gemm->c, type,
      gemm->ldc, gemm->stride_c, gemm->batch_count, compute_types[gemm->precision], CUBLAS_GEMM_DEFAULT);
  MfpCheck(status == 0, PETSC_COMM_SELF,
           "cuBLAS returned status %d for a product with m = %d, n = %d, k = %d", status, gemm->m, gemm->n,
           gemm->k);
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpBackendTable mfp_cuda_backend = {.open = Open_Cuda,
                                          .allocate = Allocate_Cuda,
                                          .release = Release_Cuda,
                                          .upload = Upload_Cuda,
                                          .download = Download_Cuda,
                                          .copy = Copy_Cuda,
                                          .zero = Zero_Cuda,
                                          .synchronize = Synchronize_Cuda,
                                          .load_module = LoadModule_Cuda,
                                          .find_kernel = FindKernel_Cuda,
                                          .launch = Launch_Cuda,
                                          .multiply = Multiply_Cuda};

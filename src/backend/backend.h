/// The back-end interface: the device of a run, buffers and kernels. See doc/devices.md.
///
/// A buffer is identified by its host address, so a pointer into it identifies a subrange, and CPU code uses
/// it as an ordinary array. On a device it also has a device copy. Each access declares its side and its
/// mode, and only the stale parts of the accessed range are copied.
#pragma once

#include "base/pool.h"

/// The values of run.device, in the order of its choices.
typedef enum : int { MFP_DEVICE_CPU, MFP_DEVICE_GPU, MFP_DEVICE_EMULATED } MfpDeviceKind;

/// Collective. Makes `kind` the current back end until `pool` is destroyed. The ranks of a node are assigned
/// to its GPUs in round-robin order.
PetscErrorCode MfpBackendSelect(MfpPool pool, MPI_Comm comm, MfpDeviceKind kind);

/// Returns true if the current back end has its own memory and runs kernels, that is, if it is not the CPU.
bool MfpBackendIsDevice(void);

/// Waits for all launched kernels, and raises the first error of an earlier access or kernel.
PetscErrorCode MfpBackendSynchronize(void);

/// Returns the peak number of bytes allocated on the current device by this rank.
int64_t MfpBackendGetPeakBytes(void);

typedef enum : int {
  MFP_READ = 1,
  MFP_WRITE = 2, ///< The entire range is overwritten, so its old values are not copied.
  MFP_READ_WRITE = 3
} MfpAccess;

/// As MfpAllocate, and registers the array as a buffer. The host may fill it without declaring the access
/// until the first device access, which also allocates the device copy.
#define MfpBufferCreate(pool, count, array) MfpBufferCreateBytes(pool, count, sizeof **(array), array)
PetscErrorCode MfpBufferCreateBytes(MfpPool pool, int64_t count, size_t size, void *array);

/// Returns `array` after making its `count` elements current on the host. The range is accessible until its
/// next device access. For an array that is not in a buffer, and on the CPU, this does nothing.
#define MfpGetHostArray(array, count, access) \
  ((typeof(&*(array)))MfpGetHostBytes(array, (count) * (int64_t)sizeof *(array), access))
void *MfpGetHostBytes(const void *array, int64_t byte_count, MfpAccess access);

/// Returns the device address of `count` elements of `array` for the next launch, or `array` on the CPU. An
/// array that is not in a buffer is copied to the device now and, if written, back after that launch, which
/// is correct but slow. A failure is raised by the next launch or MfpBackendSynchronize.
#define MfpGetDeviceArray(array, count, access) \
  ((typeof(&*(array)))MfpGetDeviceBytes(array, (count) * (int64_t)sizeof *(array), access))
void *MfpGetDeviceBytes(const void *array, int64_t byte_count, MfpAccess access);

/// Zero and copy `count` elements: on the device if the destination is in a buffer there, else on the host.
#define MfpBufferZero(array, count) MfpBufferZeroBytes(array, (count) * (int64_t)sizeof *(array))
#define MfpBufferCopy(destination, source, count) \
  MfpBufferCopyBytes(destination, source, (count) * (int64_t)sizeof *(destination))
void MfpBufferZeroBytes(void *array, int64_t byte_count);
void MfpBufferCopyBytes(void *destination, const void *source, int64_t byte_count);

/// Collective. As MfpAllreduceSum, on values that may be on the device. One rank copies nothing.
PetscErrorCode MfpBufferAllreduceSum(MPI_Comm comm, int64_t count, double *values);

/// A compiled kernel. It stays valid until the process ends.
typedef struct MfpKernel_ *MfpKernel;

/// Compiles the concatenation of kernels/prelude.h and the nullptr-terminated `sources` for the current
/// device, unless it is cached, and finds the kernel `name` in it. The call hashes the sources, so keep the
/// handle for repeated launches.
PetscErrorCode MfpKernelCreate(const char *const sources[], const char *name, MfpKernel *kernel);

constexpr int MFP_MAX_GRID_ROW_COUNT = 65535;

/// The shape of a launch. An empty grid launches nothing.
typedef struct {
  int64_t block_count;   ///< gridDim.x
  int64_t row_count;     ///< gridDim.y, at most MFP_MAX_GRID_ROW_COUNT; 0 means 1.
  int thread_count;      ///< blockDim.x, a multiple of 32.
  int shared_byte_count; ///< The size of MFP_DYNAMIC_SHARED, at most 96 KiB.
} MfpLaunchShape;

/// Launches asynchronously, in order. `arguments` is the kernel's one struct parameter, which is copied.
PetscErrorCode MfpKernelLaunch(MfpKernel kernel, MfpLaunchShape shape, const void *arguments);

typedef enum : int { MFP_GEMM_FLOAT32, MFP_GEMM_TF32, MFP_GEMM_FLOAT64 } MfpGemmPrecision;

/// Row-major C [m][n] = alpha op(A) [m][k] op(B) [k][n] + beta C, for `batch_count` matrices.
typedef struct {
  MfpGemmPrecision precision;
  bool transpose_a, transpose_b;
  int m, n, k;
  double alpha, beta;
  const void *a, *b; ///< Device addresses, like `c`.
  void *c;
  int lda, ldb, ldc;
  int batch_count;                      ///< 0 means 1.
  int64_t stride_a, stride_b, stride_c; ///< In elements, between the matrices of a batch.
} MfpGemm;

/// Launches a matrix product on the current device.
PetscErrorCode MfpGemmLaunch(const MfpGemm *gemm);

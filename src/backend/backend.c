#include "backend/buffer.h"

#include <xxhash.h>

#include "backend/cache/cache.h"
#include "base/log.h"
#include "kernels/emulated_thread.h"
#include "kernels/prelude.h"

static const char thread_source[] = {
#embed "../kernels/emulated_thread.h" suffix(, 0)
};
static const char prelude_source[] = {
#embed "../kernels/prelude.h" suffix(, 0)
};

struct MfpKernel_ {
  struct MfpKernel_ *next;
  const MfpBackendTable *table;
  XXH128_hash_t source_hash;
  void *module, *function;
  char name[];
};

/// Every kernel that this process has loaded.
static MfpKernel kernels;

static PetscErrorCode DeselectBackend(void *)
{
  const PetscErrorCode error_code = MfpStagingRelease();
  mfp_backend.table = nullptr;
  mfp_backend.deferred_error = PETSC_SUCCESS;
  return error_code;
}

PetscErrorCode MfpBackendSelect(MfpPool pool, MPI_Comm comm, MfpDeviceKind kind)
{
  const MfpBackendTable *table = kind == MFP_DEVICE_GPU ? &mfp_cuda_backend : &mfp_emulated_backend;
  const char *description = "";
  MPI_Comm node_comm;
  int node_rank;

  PetscFunctionBegin;
  if (kind == MFP_DEVICE_CPU) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCheck(!mfp_backend.table, comm, PETSC_ERR_ORDER, "another run in this process is using a device");
  PetscCallMPI(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node_comm));
  PetscCallMPI(MPI_Comm_rank(node_comm, &node_rank));
  PetscCallMPI(MPI_Comm_free(&node_comm));
  PetscCall(MfpSynchronizeError(comm, table->open(node_rank, &description)));
  PetscCall(MfpPoolDefer(pool, DeselectBackend, nullptr));
  mfp_backend.table = table;
  mfp_backend.pool = pool;
  mfp_backend.peak_bytes = mfp_backend.allocated_bytes;
  MfpLog(comm, "Device: %s.", description);
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpBackendIsDevice(void)
{
  return mfp_backend.table;
}

int64_t MfpBackendGetPeakBytes(void)
{
  return mfp_backend.table ? mfp_backend.peak_bytes : 0;
}

PetscErrorCode MfpBackendSynchronize(void)
{
  PetscFunctionBegin;
  PetscCall(mfp_backend.deferred_error);
  if (mfp_backend.table) PetscCall(mfp_backend.table->synchronize());
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode LoadKernel(const char *source, const char *name, MfpKernel *kernel)
{
  struct MfpKernel_ loaded = {
      .next = kernels, .table = mfp_backend.table, .source_hash = XXH3_128bits(source, strlen(source))};

  PetscFunctionBegin;
  for (*kernel = kernels; *kernel; *kernel = (*kernel)->next) {
    if ((*kernel)->table != loaded.table || !XXH128_isEqual((*kernel)->source_hash, loaded.source_hash))
      continue;
    if (strcmp((*kernel)->name, name) == 0) PetscFunctionReturn(PETSC_SUCCESS);
    loaded.module = (*kernel)->module;
  }
  if (!loaded.module) PetscCall(loaded.table->load_module(source, &loaded.module));
  PetscCall(loaded.table->find_kernel(loaded.module, name, &loaded.function));
  *kernel = malloc(sizeof loaded + strlen(name) + 1);
  PetscCheck(*kernel, PETSC_COMM_SELF, PETSC_ERR_MEM, "could not register the kernel %s", name);
  **kernel = loaded;
  memcpy((*kernel)->name, name, strlen(name) + 1);
  kernels = *kernel;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpKernelCreate(const char *const sources[], const char *name, MfpKernel *kernel)
{
  const char *prelude, *source;
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCheck(mfp_backend.table, PETSC_COMM_SELF, PETSC_ERR_ORDER, "the kernel %s needs a device", name);
  PetscCall(MfpPoolCreate(nullptr, &scratch));
  PetscErrorCode error_code = MfpJoinSources(
      scratch, "#define MFP_JIT\n", (const char *[]){thread_source, prelude_source, nullptr}, &prelude);
  if (!error_code) error_code = MfpJoinSources(scratch, prelude, sources, &source);
  if (!error_code) error_code = LoadKernel(source, name, kernel);
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(error_code);
}

PetscErrorCode MfpKernelLaunch(MfpKernel kernel, MfpLaunchShape shape, const void *arguments)
{
  PetscFunctionBegin;
  PetscCall(mfp_backend.deferred_error);
  shape.row_count = PetscMax(shape.row_count, 1);
  PetscCheck(shape.block_count <= INT_MAX && shape.row_count <= MFP_MAX_GRID_ROW_COUNT &&
                 shape.thread_count % 32 == 0 && shape.thread_count > 0 && shape.thread_count <= 1024,
             PETSC_COMM_SELF, PETSC_ERR_ARG_OUTOFRANGE,
             "the kernel %s cannot be launched on %" PRId64 " x %" PRId64 " blocks of %d threads",
             kernel->name, shape.block_count, shape.row_count, shape.thread_count);
  if (shape.block_count > 0) PetscCall(kernel->table->launch(kernel->function, shape, arguments));
  PetscCall(MfpStagingFinish());
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGemmLaunch(const MfpGemm *gemm)
{
  MfpGemm batched = *gemm;

  PetscFunctionBegin;
  PetscCall(mfp_backend.deferred_error);
  PetscCheck(mfp_backend.table, PETSC_COMM_SELF, PETSC_ERR_ORDER, "MfpGemmLaunch needs a device");
  batched.batch_count = PetscMax(gemm->batch_count, 1);
  if (gemm->m > 0 && gemm->n > 0) PetscCall(mfp_backend.table->multiply(&batched));
  PetscCall(MfpStagingFinish());
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The emulated device, for tests: it runs the CUDA kernels' source on the CPU. Its memory is inaccessible
/// outside its own operations, and is filled with NaN when allocated.
#include <cblas.h>
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/cpu/native.h"
#include "backend/cuda/nvrtc.h"
#include "backend/emulated/threads.h"
#include "backend/table.h"

constexpr int64_t DEFAULT_CAPACITY_MIB = 4096;
constexpr int64_t ADDRESS_SPACE_BYTES = INT64_C(1) << 38;
constexpr int64_t ALLOCATION_ALIGNMENT = 1 << 16;

/// Addresses are reused only when no allocation is left.
static struct {
  char *start;
  int64_t used_bytes, live_bytes, capacity_bytes;
} arena;

static PetscErrorCode SetAccessible(bool is_accessible)
{
  PetscFunctionBegin;
  PetscCheck(!mprotect(arena.start, arena.used_bytes, is_accessible ? PROT_READ | PROT_WRITE : PROT_NONE),
             PETSC_COMM_SELF, PETSC_ERR_SYS, "mprotect failed on %" PRId64 " bytes", arena.used_bytes);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Open_Emulated(int, const char **description)
{
  const char *capacity = getenv("MFP_EMULATED_MIB");

  PetscFunctionBegin;
  if (!arena.start) {
    void *start =
        mmap(nullptr, ADDRESS_SPACE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    MfpCheck(start != MAP_FAILED, PETSC_COMM_SELF,
             "run.device = emulated cannot reserve %" PRId64 " GiB of addresses", ADDRESS_SPACE_BYTES >> 30);
    arena.start = start;
  }
  const int64_t capacity_mib = capacity ? strtoll(capacity, nullptr, 10) : DEFAULT_CAPACITY_MIB;
  arena.capacity_bytes = PetscClipInterval(capacity_mib, 0, ADDRESS_SPACE_BYTES >> 20) << 20;
  *description = "emulated on the CPU, for tests";
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FillBytes(void *device, int value, int64_t byte_count)
{
  PetscFunctionBegin;
  PetscCall(SetAccessible(true));
  memset(device, value, byte_count);
  PetscCall(SetAccessible(false));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int64_t PadByteCount(int64_t byte_count)
{
  return (byte_count + ALLOCATION_ALIGNMENT - 1) / ALLOCATION_ALIGNMENT * ALLOCATION_ALIGNMENT;
}

static PetscErrorCode Allocate_Emulated(int64_t byte_count, void **device, int64_t *available_bytes)
{
  *available_bytes =
      PetscMin(arena.capacity_bytes - arena.live_bytes, ADDRESS_SPACE_BYTES - arena.used_bytes);
  *device = byte_count <= *available_bytes ? arena.start + arena.used_bytes : nullptr;
  if (!*device) return PETSC_SUCCESS;
  arena.used_bytes += PadByteCount(byte_count);
  arena.live_bytes += byte_count;
  return FillBytes(*device, 0xff, PetscMin(byte_count + 256, PadByteCount(byte_count)));
}

static PetscErrorCode Release_Emulated(void *device, int64_t byte_count)
{
  madvise(device, PadByteCount(byte_count), MADV_DONTNEED);
  arena.live_bytes -= byte_count;
  if (arena.live_bytes == 0) arena.used_bytes = 0;
  return PETSC_SUCCESS;
}

static PetscErrorCode Copy_Emulated(void *destination, const void *source, int64_t byte_count)
{
  PetscFunctionBegin;
  PetscCall(SetAccessible(true));
  memcpy(destination, source, byte_count);
  PetscCall(SetAccessible(false));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Zero_Emulated(void *device, int64_t byte_count)
{
  return FillBytes(device, 0, byte_count);
}

static PetscErrorCode Synchronize_Emulated(void)
{
  return PETSC_SUCCESS;
}

/// If $MFP_NVRTC_ARCH names an architecture such as sm_90, NVRTC must also accept the source.
static PetscErrorCode LoadModule_Emulated(const char *source, void **module)
{
  const char *architecture = getenv("MFP_NVRTC_ARCH");
  MfpCacheEntry entry = {.source = source};

  PetscFunctionBegin;
  if (architecture && *architecture) PetscCall(MfpNvrtcCompile(architecture, &entry));
  *module = MfpNativeLoadModule(&entry, (const char *[]){"-Og", "-fno-math-errno", "-fno-strict-aliasing",
                                                         "-Werror=implicit-function-declaration", nullptr});
  MfpCheck(*module, PETSC_COMM_SELF, "run.device = emulated: %s", entry.failure);
  const MfpEmulatedThread **thread = dlsym(*module, "mfp_emulated_thread");
  *thread = &mfp_emulated_current_thread;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FindKernel_Emulated(void *module, const char *name, void **function)
{
  PetscFunctionBegin;
  *function = dlsym(module, name);
  PetscCheck(*function, PETSC_COMM_SELF, PETSC_ERR_ARG_WRONG, "the module has no kernel %s", name);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode Launch_Emulated(void *function, MfpLaunchShape shape, const void *arguments)
{
  PetscFunctionBegin;
  PetscCall(SetAccessible(true));
  PetscCall(MfpEmulatedRunGrid((void (*)(const void *))function, shape, arguments));
  PetscCall(SetAccessible(false));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// TF32 products are computed in float32.
static PetscErrorCode Multiply_Emulated(const MfpGemm *gemm)
{
  const enum CBLAS_TRANSPOSE op_a = gemm->transpose_a ? CblasTrans : CblasNoTrans,
                             op_b = gemm->transpose_b ? CblasTrans : CblasNoTrans;

  PetscFunctionBegin;
  PetscCall(SetAccessible(true));
  for (int64_t k = 0; k < gemm->batch_count; k++)
    if (gemm->precision == MFP_GEMM_FLOAT64)
      cblas_dgemm(CblasRowMajor, op_a, op_b, gemm->m, gemm->n, gemm->k, gemm->alpha,
                  (const double *)gemm->a + k * gemm->stride_a, gemm->lda,
                  (const double *)gemm->b + k * gemm->stride_b, gemm->ldb, gemm->beta,
                  (double *)gemm->c + k * gemm->stride_c, gemm->ldc);
    else
      cblas_sgemm(CblasRowMajor, op_a, op_b, gemm->m, gemm->n, gemm->k, (float)gemm->alpha,
                  (const float *)gemm->a + k * gemm->stride_a, gemm->lda,
                  (const float *)gemm->b + k * gemm->stride_b, gemm->ldb, (float)gemm->beta,
                  (float *)gemm->c + k * gemm->stride_c, gemm->ldc);
  PetscCall(SetAccessible(false));
  PetscFunctionReturn(PETSC_SUCCESS);
}

const MfpBackendTable mfp_emulated_backend = {.open = Open_Emulated,
                                              .allocate = Allocate_Emulated,
                                              .release = Release_Emulated,
                                              .upload = Copy_Emulated,
                                              .download = Copy_Emulated,
                                              .copy = Copy_Emulated,
                                              .zero = Zero_Emulated,
                                              .synchronize = Synchronize_Emulated,
                                              .load_module = LoadModule_Emulated,
                                              .find_kernel = FindKernel_Emulated,
                                              .launch = Launch_Emulated,
                                              .multiply = Multiply_Emulated,
                                              .poisons_stale_copies = true};

#include "backend/cuda/nvrtc.h"

#include "backend/cuda/library.h"

#define NVRTC_FUNCTIONS(X)                                                                    \
  X(nvrtcVersion, int *, int *)                                                               \
  X(nvrtcCreateProgram, void **, const char *, const char *, int, const void *, const void *) \
  X(nvrtcCompileProgram, void *, int, const char *const *)                                    \
  X(nvrtcGetProgramLogSize, void *, size_t *)                                                 \
  X(nvrtcGetProgramLog, void *, char *)                                                       \
  X(nvrtcGetCUBINSize, void *, size_t *)                                                      \
  X(nvrtcGetCUBIN, void *, char *)                                                            \
  X(nvrtcDestroyProgram, void **)

static struct {
  NVRTC_FUNCTIONS(MFP_CUDA_FUNCTION_POINTER)
} nvrtc;

PetscErrorCode MfpNvrtcLoad(void)
{
  if (nvrtc.nvrtcDestroyProgram) return PETSC_SUCCESS;
  return MfpCudaLoadLibrary((const char *[]){"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so", nullptr},
                            (const char *[]){NVRTC_FUNCTIONS(MFP_CUDA_FUNCTION_NAME) nullptr},
                            "add the CUDA toolkit's lib64 directory to LD_LIBRARY_PATH", &nvrtc);
}

static bool WriteCubin(void *program, const char *path)
{
  size_t size = 0;
  char *cubin = nvrtc.nvrtcGetCUBINSize(program, &size) ? nullptr : malloc(size);
  FILE *file = fopen(path, "we");
  bool succeeded =
      cubin && file && !nvrtc.nvrtcGetCUBIN(program, cubin) && fwrite(cubin, 1, size, file) == size;

  if (file && fclose(file)) succeeded = false;
  free(cubin);
  return succeeded;
}

static bool ReportCompilerLog(MfpCacheEntry *entry, void *program, int status)
{
  size_t size = 0;
  char *log = nvrtc.nvrtcGetProgramLogSize(program, &size) ? nullptr : calloc(size + 1, 1);

  if (log) nvrtc.nvrtcGetProgramLog(program, log);
  MfpCacheEntrySetFailure(entry, "NVRTC returned %d: %s", status, log ? log : "");
  free(log);
  return false;
}

/// entry->options are NVRTC's version, which only the hash uses, and its options.
static bool RunNvrtc(MfpCacheEntry *entry, const char *output_path)
{
  void *program = nullptr;
  int option_count = 0;

  while (entry->options[1 + option_count]) option_count++;
  int status = nvrtc.nvrtcCreateProgram(&program, entry->source, "kernel.cu", 0, nullptr, nullptr);
  if (!status) status = nvrtc.nvrtcCompileProgram(program, option_count, entry->options + 1);
  const bool succeeded = status ? ReportCompilerLog(entry, program, status)
                                : WriteCubin(program, output_path) ||
                                      MfpCacheEntrySetFailure(entry, "cannot write %s", output_path);
  nvrtc.nvrtcDestroyProgram(&program);
  return succeeded;
}

PetscErrorCode MfpNvrtcCompile(const char *architecture, MfpCacheEntry *entry)
{
  char version[32], target[64];
  int major = 0, minor = 0;

  PetscFunctionBegin;
  PetscCall(MfpNvrtcLoad());
  nvrtc.nvrtcVersion(&major, &minor);
  snprintf(version, sizeof version, "NVRTC %d.%d", major, minor);
  snprintf(target, sizeof target, "--gpu-architecture=%s", architecture);
  entry->options = (const char *[]){version, target, "--std=c++20", "--disable-warnings", nullptr};
  entry->compile = RunNvrtc;
  const bool is_compiled = MfpCacheFindOrCompile(entry);
  entry->options = nullptr;
  MfpCheck(is_compiled, PETSC_COMM_SELF, "cannot compile a kernel for %s: %s", architecture, entry->failure);
  PetscFunctionReturn(PETSC_SUCCESS);
}

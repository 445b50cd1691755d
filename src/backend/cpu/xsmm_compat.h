/// Generates and calls a LIBXSMM kernel for a column-major product. Debian has version 1 of the library and
/// conda-forge has version 2; only this header knows how they differ.
#pragma once

#include <libxsmm.h>

#if LIBXSMM_VERSION_MAJOR >= 2
typedef libxsmm_gemmfunction MfpXsmmKernel;
#else
typedef void (*MfpXsmmKernel)(const void *a, const void *b, void *c);
#endif

/// Returns nullptr if LIBXSMM has no kernel for the shape. `flags` are libxsmm_gemm_flags.
static inline MfpXsmmKernel MfpXsmmGenerateKernel(bool use_avx512, int element_size, int m, int n, int k,
                                                  int a_stride, int b_stride, int c_stride, int flags)
{
  const libxsmm_datatype type = element_size == sizeof(float) ? LIBXSMM_DATATYPE_F32 : LIBXSMM_DATATYPE_F64;

  libxsmm_init();
#if LIBXSMM_VERSION_MAJOR >= 2
  libxsmm_set_target_archid(use_avx512 ? LIBXSMM_X86_AVX512_SKX : LIBXSMM_X86_AVX2);
  return libxsmm_dispatch_gemm(
      libxsmm_create_gemm_shape(m, n, k, a_stride, b_stride, c_stride, type, type, type, type), flags,
      LIBXSMM_GEMM_PREFETCH_NONE);
#else
  libxsmm_descriptor_blob blob;
  const double beta = !(flags & LIBXSMM_GEMM_FLAG_BETA_0);

  libxsmm_set_target_archid(use_avx512 ? LIBXSMM_X86_AVX512_CORE : LIBXSMM_X86_AVX2);
  return (MfpXsmmKernel)libxsmm_xmmdispatch(
             libxsmm_gemm_descriptor_dinit(&blob, (libxsmm_gemm_precision)type, m, n, k, a_stride, b_stride,
                                           c_stride, 1, beta, flags, LIBXSMM_GEMM_PREFETCH_NONE))
      .xmm;
#endif
}

static inline void MfpXsmmCallKernel(MfpXsmmKernel kernel, const void *a, const void *b, void *c)
{
#if LIBXSMM_VERSION_MAJOR >= 2
  libxsmm_gemm_param arguments; // the kernel reads only these three members, and zeroing the rest is slow
  arguments.a.primary = (void *)a;
  arguments.b.primary = (void *)b;
  arguments.c.primary = c;
  kernel(&arguments);
#else
  kernel(a, b, c);
#endif
}

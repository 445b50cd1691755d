/// Kernels are written once, in files named *_simd.c that are compiled for each instruction set.
///
///     MFP_SIMD_DECLARE(void, MfpScale, int n, float *x);       in a header
///     void MFP_VARIANT(MfpScale)(int n, float *x) { ... }      in the *_simd.c file
///     MFP_SIMD(MfpScale)(n, x);                                calls the best one for this processor
#pragma once

typedef enum { MFP_ISA_GENERIC, MFP_ISA_AVX2, MFP_ISA_AVX512 } MfpIsa;

/// The best set that the processor has, or a lower one named by $MFP_ISA (generic, avx2, avx512).
extern MfpIsa mfp_isa;
extern const char *const mfp_isa_names[];

/// Whether the instruction set in use multiplies bfloat16 numbers.
bool MfpHasBfloat16(void);

#define MFP_PASTE_(name, suffix) name##_##suffix
#define MFP_PASTE(name, suffix) MFP_PASTE_(name, suffix)
#ifndef MFP_SIMD_SUFFIX
#define MFP_SIMD_SUFFIX Generic
#endif
#define MFP_VARIANT(name) MFP_PASTE(name, MFP_SIMD_SUFFIX)

#ifdef __x86_64__
#define MFP_SIMD_DECLARE(Result, name, ...) \
  Result name##_Generic(__VA_ARGS__), name##_Avx2(__VA_ARGS__), name##_Avx512(__VA_ARGS__)
#define MFP_SIMD(name) \
  (mfp_isa == MFP_ISA_AVX512 ? name##_Avx512 : mfp_isa == MFP_ISA_AVX2 ? name##_Avx2 : name##_Generic)
#else
#define MFP_SIMD_DECLARE(Result, name, ...) Result name##_Generic(__VA_ARGS__)
#define MFP_SIMD(name) name##_Generic
#endif

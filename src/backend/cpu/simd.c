#include "backend/cpu/simd.h"

#include <stdlib.h>
#include <strings.h>

MfpIsa mfp_isa = MFP_ISA_GENERIC;
const char *const mfp_isa_names[] = {"generic", "avx2", "avx512"};

__attribute__((constructor)) static void SelectIsa(void)
{
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) mfp_isa = MFP_ISA_AVX2;
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw"))
    mfp_isa = MFP_ISA_AVX512;
#endif
  const char *requested = getenv("MFP_ISA");
  for (MfpIsa isa = MFP_ISA_GENERIC; requested && isa < mfp_isa; isa++)
    if (strcasecmp(requested, mfp_isa_names[isa]) == 0) mfp_isa = isa;
}

bool MfpHasBfloat16(void)
{
#ifdef __x86_64__
  return mfp_isa == MFP_ISA_AVX512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

#include "backend/tensor.h"

#include "backend/cpu/tensor_kernels.h"
#include "backend/tensor_device.h"

const MfpTensorOperations *MfpGetHostTensorOperations(void)
{
  return MFP_SIMD(MfpGetCpuTensorOperations)();
}

const MfpTensorOperations *MfpGetTensorOperations(void)
{
  return MfpBackendIsDevice() ? &mfp_device_tensor_operations : MfpGetHostTensorOperations();
}

/// Selects the device of a unit test: the emulated one, or a GPU if $MFP_TEST_DEVICE is gpu.
#pragma once

#include "backend/backend.h"
#include "support/unit.h"

static inline bool IsGpuRequested(void)
{
  const char *device = getenv("MFP_TEST_DEVICE");
  return device && strcmp(device, "gpu") == 0;
}

/// The device is current until the returned pool is destroyed.
static inline MfpPool SelectDevice(void)
{
  MfpPool pool;
  assert_ok(MfpPoolCreate(test_pool, &pool));
  assert_ok(
      MfpBackendSelect(pool, PETSC_COMM_WORLD, IsGpuRequested() ? MFP_DEVICE_GPU : MFP_DEVICE_EMULATED));
  return pool;
}

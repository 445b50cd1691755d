/// Buffers and kernels on the emulated device, or on a GPU if $MFP_TEST_DEVICE is gpu.
#include "backend/cpu/random.h"
#include "support/device.h"

static const char random_source[] = {
#embed "../../src/kernels/random.h" suffix(, 0)
};

typedef struct {
  int64_t count;
  double *values, *results;
  MfpRandomStream stream;
} TestArguments;

static const char test_source[] =
    "typedef struct { int64_t count; double *values, *results; MfpRandomStream stream; } Arguments;\n"
    "MFP_KERNEL(Increment, Arguments) {\n"
    "  if (MfpGetThreadIndex() < arguments.count) arguments.values[MfpGetThreadIndex()] += 1;\n"
    "}\n"
    "MFP_KERNEL(SumBlocks, Arguments) {\n"
    "  __shared__ double warp_sums[2];\n"
    "  const double sum = MfpSumLanes(arguments.values[MfpGetThreadIndex()], 32);\n"
    "  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;\n"
    "  __syncthreads();\n"
    "  if (threadIdx.x == 5) arguments.results[blockIdx.x] = warp_sums[0] + warp_sums[1];\n"
    "}\n"
    "MFP_KERNEL(SkipShuffle, Arguments) { if (threadIdx.x) MfpSumLanes(1, 32); }\n"
    "MFP_KERNEL(Sample, Arguments) {\n"
    "  const int64_t i = MfpGetThreadIndex();\n"
    "  arguments.values[i] = MfpSampleUniform(arguments.stream, arguments.count + i);\n"
    "  arguments.results[i] = MfpSampleNormal(arguments.stream, arguments.count + i);\n"
    "}\n";

static PetscErrorCode LaunchKernel(const char *name, int block_count, TestArguments arguments)
{
  MfpKernel kernel;
  assert_ok(MfpKernelCreate((const char *[]){random_source, test_source, nullptr}, name, &kernel));
  return MfpKernelLaunch(kernel, (MfpLaunchShape){.block_count = block_count, .thread_count = 64},
                         &arguments);
}

TEST(random_accesses_match_a_host_array)
{
  enum : int { LENGTH = 60 };
  MfpPool pool = SelectDevice();
  double *buffer, *other, unregistered[LENGTH] = {}, expected[3][LENGTH] = {};

  assert_ok(MfpBufferCreate(pool, LENGTH, &buffer));
  assert_ok(MfpBufferCreate(pool, LENGTH, &other));
  double *const arrays[] = {buffer, other, unregistered};
  unsigned seed = 1;
  for (int step = 0; step < 2000; step++) {
    const int k = rand_r(&seed) % 3, source = (k + 1 + step % 2) % 3, first = rand_r(&seed) % LENGTH;
    const int count = rand_r(&seed) % (LENGTH - first + 1);
    double *range = arrays[k] + first, *expected_range = expected[k] + first;
    switch (rand_r(&seed) % 5) {
    case 0:
      assert_ok(LaunchKernel("Increment", 1,
                             (TestArguments){count, MfpGetDeviceArray(range, count, MFP_READ_WRITE)}));
      for (int i = 0; i < count; i++) expected_range[i]++;
      break;
    case 1:
      MfpGetHostArray(range, count, MFP_WRITE);
      for (int i = 0; i < count; i++) range[i] = expected_range[i] = step + i;
      break;
    case 2:
      MfpBufferCopy(range, arrays[source], count);
      memcpy(expected_range, expected[source], count * sizeof *range);
      break;
    case 3:
      MfpBufferZero(range, count / 4);
      memset(expected_range, 0, count / 4 * sizeof *range);
      break;
    default:
      for (int i = 0; i < count; i++)
        assert_close(MfpGetHostArray(range, count, MFP_READ)[i], expected_range[i], 0);
    }
  }
  MfpBufferZero(buffer, LENGTH);
  assert_true(IsGpuRequested() || isnan(buffer[0]));
  assert_ok(MfpBackendSynchronize());
  assert_ok(MfpPoolDestroy(&pool));
  assert_false(MfpBackendIsDevice());
}

TEST(barriers_and_shuffles_reduce_blocks)
{
  MfpPool pool = SelectDevice();
  double values[3 * 64], sums[3];

  for (int i = 0; i < 3 * 64; i++) values[i] = i;
  assert_ok(LaunchKernel("SumBlocks", 3,
                         (TestArguments){.values = MfpGetDeviceArray(values, 3 * 64, MFP_READ),
                                         .results = MfpGetDeviceArray(sums, 3, MFP_WRITE)}));
  for (int block = 0; block < 3; block++) assert_close(sums[block], 64 * 64 * block + 63 * 32, 0);
  if (!IsGpuRequested()) assert_refused(LaunchKernel("SkipShuffle", 1, (TestArguments){}), "deadlock");
  assert_ok(MfpPoolDestroy(&pool));
}

TEST(device_samples_match_the_host)
{
  enum : int { COUNT = 192 };
  constexpr int64_t first = (INT64_C(1) << 40) - 37;
  const MfpRandomStream stream = {
      .seed = 1, .purpose = 2, .iteration = 3, .sample = 4, .step = 5, .component = 6};
  MfpPool pool = SelectDevice();
  double uniforms[2][COUNT], normals[2][COUNT];

  MFP_SIMD(MfpRandomUniform)(stream, first, COUNT, uniforms[0]);
  MFP_SIMD(MfpRandomNormal)(stream, first, COUNT, 1, normals[0]);
  assert_ok(LaunchKernel("Sample", COUNT / 64,
                         (TestArguments){first, MfpGetDeviceArray(uniforms[1], COUNT, MFP_WRITE),
                                         MfpGetDeviceArray(normals[1], COUNT, MFP_WRITE), stream}));
  assert_memory_equal(uniforms[0], uniforms[1], sizeof uniforms[0]);
  for (int i = 0; i < COUNT; i++) assert_close(normals[1][i], normals[0][i], 1e-6);
  assert_ok(MfpPoolDestroy(&pool));
}

TEST(products_are_row_major)
{
  MfpPool pool = SelectDevice();
  const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, -1};
  float c[] = {10, 20};

  assert_ok(MfpGemmLaunch(&(MfpGemm){.transpose_b = true,
                                     .m = 2,
                                     .n = 1,
                                     .k = 3,
                                     .alpha = 2,
                                     .beta = 1,
                                     .a = MfpGetDeviceArray(a, 6, MFP_READ),
                                     .b = MfpGetDeviceArray(b, 3, MFP_READ),
                                     .c = MfpGetDeviceArray(c, 2, MFP_READ_WRITE),
                                     .lda = 3,
                                     .ldb = 3,
                                     .ldc = 1}));
  assert_close(c[0], 6, 0);
  assert_close(c[1], 16, 0);
  assert_ok(MfpPoolDestroy(&pool));
}

TEST(exhausted_device_memory_fails_the_next_launch)
{
  double *buffer;

  if (IsGpuRequested()) skip();
  setenv("MFP_EMULATED_MIB", "1", true);
  MfpPool pool = SelectDevice();
  unsetenv("MFP_EMULATED_MIB");
  assert_ok(MfpBufferCreate(pool, 1 << 18, &buffer));
  assert_refused(
      LaunchKernel("Increment", 1, (TestArguments){1, MfpGetDeviceArray(buffer, 1, MFP_READ_WRITE)}),
      "needs a further 2 MiB, but 1 MiB are free");
  assert_ok(MfpPoolDestroy(&pool));
}

TEST_MAIN(cmocka_unit_test(random_accesses_match_a_host_array),
          cmocka_unit_test(barriers_and_shuffles_reduce_blocks),
          cmocka_unit_test(device_samples_match_the_host), cmocka_unit_test(products_are_row_major),
          cmocka_unit_test(exhausted_device_memory_fails_the_next_launch))

/// Common setup of the unit tests: cmocka, PETSc initialization, and the pool `test_pool`.
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "backend/cpu/simd.h"
#include "base/phase.h"
#include "base/pool.h"

static MfpPool test_pool __attribute__((unused));

/// Starts a test function.
#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_ok(...)                                                       \
  do {                                                                       \
    if (__VA_ARGS__) fail_msg("%s: %s", #__VA_ARGS__, MfpErrorGetMessage()); \
  } while (0)

/// Asserts that `call` fails with a message that contains `text`.
#define assert_refused(call, text)                                                                        \
  do {                                                                                                    \
    if (!(call)) fail_msg("%s succeeded", #call);                                                         \
    if (!strstr(MfpErrorGetMessage(), text)) fail_msg("\"%s\" lacks \"%s\"", MfpErrorGetMessage(), text); \
  } while (0)

/// Asserts |actual - expected| <= tolerance; a NaN fails.
#define assert_close(actual, expected, tolerance)                      \
  do {                                                                 \
    const double actual_ = (actual), expected_ = (expected);           \
    if (!(fabs(actual_ - expected_) <= (tolerance)))                   \
      fail_msg("%s is %.17g, not %.17g", #actual, actual_, expected_); \
  } while (0)

/// Repeats a statement for each instruction set that this processor supports, ending with the best.
#define EACH_ISA() for (MfpIsa best_ = mfp_isa, isa_ = 0; isa_ <= best_ && (mfp_isa = isa_, true); isa_++)

/// Defines main, given cmocka_unit_test(...) for each test.
#define TEST_MAIN(...)                                                    \
  int main(int argc, char **argv)                                         \
  {                                                                       \
    const struct CMUnitTest tests[] = {__VA_ARGS__};                      \
    PetscCall(PetscInitialize(&argc, &argv, nullptr, nullptr));           \
    PetscCall(MfpErrorBeginCapture());                                    \
    PetscCall(MfpPhaseResetTimers());                                     \
    PetscCall(MfpPoolCreate(nullptr, &test_pool));                        \
    const int failures = cmocka_run_group_tests(tests, nullptr, nullptr); \
    if (failures) MPI_Abort(PETSC_COMM_WORLD, 1);                         \
    PetscCall(MfpPoolDestroy(&test_pool));                                \
    PetscCall(MfpErrorEndCapture());                                      \
    return PetscFinalize();                                               \
  }

/// Programs that are compiled to native code must give the interpreter's bits.
#include "support/toy_formula.h"
#include "support/unit.h"

enum : int { COUNT = 1061, REPEAT_COUNT = 3, OUTPUT_COUNT = 6 };

/// Together these formulas use every operation of kernels/ops.h that the parser or the compiler can emit.
static const char *const formulas[OUTPUT_COUNT] = {
    "x + t*t*(y[0] - x)^2 - y[1]*u + if(x < y[0], min(x, u), max(y[1], u))/(2 + abs(x))",
    "sign(x)*floor(3*y[0]) - ceil(y[1]) + (x <= u) - (floor(x) == 0) + sqrt(u)*exp(t) + -x",
    "(y[0] - x)*rsqrt(1 + (y[1] - u)^2 + (x - u)^2) + rsqrt(1e-45 + 1e45*(x > 1.4))",
    "pow(u, x) + atan2(x, y[0]) + exp(x)*log(u) - expm1(y[0])*log1p(u) + erf(y[1])",
    "(x - y[1])*(sin(x)*cos(x) + tan(u) + asin(u) - acos(u)*atan(y[0]))",
    "sinh(x)*cosh(y[0]) - tanh(y[1])"};

/// Runs the formulas with stored, added and summed outputs, and returns whether the program was native.
static bool RunFormulas(const char *policy, double results[OUTPUT_COUNT][COUNT])
{
  static double inputs[TOY_INPUTS][COUNT + REPEAT_COUNT];
  const MfpOutputKind kinds[OUTPUT_COUNT] = {MFP_OUTPUT_STORED, MFP_OUTPUT_SUMMED, MFP_OUTPUT_ADDED,
                                             MFP_OUTPUT_ADDED,  MFP_OUTPUT_SUMMED, MFP_OUTPUT_STORED};
  unsigned short seed[3] = {1, 2, 3};
  const double *input_pointers[TOY_INPUTS];
  double *output_pointers[OUTPUT_COUNT];
  MfpExpr outputs[OUTPUT_COUNT];
  MfpProgram program;
  ToyScope toy;

  assert_ok(ToyScopeCreate(test_pool, &toy));
  for (int k = 0; k < TOY_INPUTS; k++) {
    for (int i = 0; i < COUNT + REPEAT_COUNT; i++)
      inputs[k][i] = k < TOY_STATES ? 3 * erand48(seed) - 1.5 : erand48(seed);
    input_pointers[k] = inputs[k];
  }
  for (int k = 0; k < OUTPUT_COUNT; k++) {
    assert_ok(ToyParse(&toy, formulas[k], &outputs[k]));
    for (int i = 0; i < COUNT; i++) results[k][i] = 1;
    output_pointers[k] = results[k];
  }
  setenv("MFP_COMPILE", policy, true);
  assert_ok(MfpProgramCreate(
      test_pool, toy.graph,
      &(MfpProgramSignature){TOY_INPUTS, toy.inputs, nullptr, OUTPUT_COUNT, outputs, kinds}, &program));
  MfpProgramRun(program, COUNT, input_pointers, output_pointers);
  MfpProgramRunRepeatedly(program, COUNT, REPEAT_COUNT, (int64_t[]){1, 0, 1, 0, 1}, input_pointers,
                          output_pointers);
  return MfpProgramIsNative(program);
}

static double expected[OUTPUT_COUNT][COUNT], actual[OUTPUT_COUNT][COUNT];

TEST(native_code_matches_the_interpreter_bitwise)
{
  EACH_ISA () {
    assert_false(RunFormulas("never", expected));
    assert_true(RunFormulas("always", actual));
    for (int k = 0; k < OUTPUT_COUNT; k++)
      for (int i = 0; i < COUNT; i++) assert_close(actual[k][i], expected[k][i], 0);
  }
}

TEST(short_runs_are_not_compiled)
{
  assert_false(RunFormulas("auto", actual));
}

TEST(a_failing_compiler_leaves_the_program_interpreted)
{
  assert_false(RunFormulas("never", expected));
  for (const char *const *compiler = (const char *[]){"/nonexistent/cc", "false", nullptr}; *compiler;
       compiler++) {
    setenv("MFP_CC", *compiler, true);
    assert_false(RunFormulas("always", actual));
    assert_memory_equal(actual, expected, sizeof expected);
  }
  unsetenv("MFP_CC");
}

TEST_MAIN(cmocka_unit_test(native_code_matches_the_interpreter_bitwise),
          cmocka_unit_test(short_runs_are_not_compiled),
          cmocka_unit_test(a_failing_compiler_leaves_the_program_interpreted))

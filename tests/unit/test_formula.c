/// Tests formulas against C: grammar, values on every instruction set, derivatives and syntax errors.
#include <stdlib.h>

#include "support/toy_formula.h"
#include "support/unit.h"

enum { POINT_COUNT = 19, TEXT_CAPACITY = 1 << 14 };

static ToyScope CreateScope(void)
{
  ToyScope toy;
  assert_ok(ToyScopeCreate(test_pool, &toy));
  return toy;
}

static MfpExpr ParseFormula(ToyScope *toy, const char *text)
{
  MfpExpr f = MFP_ZERO;
  assert_ok(ToyParse(toy, text, &f));
  return f;
}

static MfpExpr DifferentiateFormula(ToyScope *toy, MfpExpr f, int state)
{
  MfpExpr derivative = MFP_ZERO;
  assert_ok(MfpDifferentiate(toy->graph, MFP_POPULATION_FROZEN, 1, &f, nullptr, 1, &toy->inputs[state],
                             &derivative));
  return derivative;
}

/// Evaluates at y = (3, 4), u = 1/4 and t = 5, in both a vector lane and the scalar tail.
static double EvaluateAt(ToyScope *toy, MfpExpr f, double x)
{
  double inputs[TOY_INPUTS][POINT_COUNT], values[POINT_COUNT];
  for (int i = 0; i < POINT_COUNT; i++)
    inputs[0][i] = x, inputs[1][i] = 3, inputs[2][i] = 4, inputs[3][i] = 0.25;
  assert_ok(ToyEvaluate(toy, f, POINT_COUNT,
                        (const double *[]){inputs[0], inputs[1], inputs[2], inputs[3], &(double){5}},
                        values));
  if (isfinite(values[0])) assert_close(values[POINT_COUNT - 1], values[0], 2e-15 * fabs(values[0]));
  else assert_true(isnan(values[0]) ? isnan(values[POINT_COUNT - 1]) : values[0] == values[POINT_COUNT - 1]);
  return values[0];
}

TEST(GrammarAndFunctions)
{
  // clang-format off
  const struct { const char *text; double value; } cases[] = {
      {"-x^2", -4}, {"x^3^2", 512}, {"x**-1", 0.5}, {"-x^-2*4", -1}, {"1 - x - 3", -4}, {"12/x/3", 2},
      {"x - -t", 7}, {"1e-1 + .5 + 5.", 5.6}, {"pi", M_PI}, {"t*u", 1.25}, {"(-x)^3", -8}, {"x^1.5", sqrt(8)},
      {"x^-1.5", 1 / sqrt(8)}, {"x^u", pow(2, 0.25)}, {"t/sqrt(x)", 5 / sqrt(2)},
      {"1 + x < 4", 1}, {"x >= 2", 1}, {"x > 2", 0}, {"x != 2", 0}, {"x == 2", 1}, {"3 < x < 4", 0},
      {"1 < x <= 2", 1}, {"x && t", 1}, {"0 && x || u", 1}, {"x < 1 or x > 1 and u < 1", 1}, {"!x", 0},
      {"if(x > 3, log(-x), t)", 5}, {"min(t, x, 3)", 2}, {"max(x, u)", 2}, {"clip(t, 0, x)", 2},
      {"y[1]", 4}, {"sum(y^2)", 25}, {"norm(y)", 5}, {"sum(y*[1, -1] + x)", 3}, {"[x, y][2]", 4},
      {"sum(y/x)", 3.5}, {"(2*y)[1 - 1]", 6}, {"hypot(y[0], 4)", 5}, {"mod(-x, 3)", 1}, {"round(x + 0.5)", 3},
      {"floor(-u) + 2*ceil(u)", 1}, {"sign(-x)*abs(-t)", -5}, {"log2(x) + log10(5*x) + ln(x)", 2 + M_LN2},
      {"sigmoid(x)", 1 / (1 + exp(-2))}, {"softplus(x)", log1p(exp(2))}, {"softplus(500*x)", 1000},
      {"\u2212x \u00d7 \u03c0 \u2264 0", 1}, {"x\n  + 1", 3}, {"pair(x) + mean(t)", 7}};
  // clang-format on
  ToyScope toy = CreateScope();
  EACH_ISA ()
    for (size_t k = 0; k < sizeof cases / sizeof *cases; k++) {
      const double value = EvaluateAt(&toy, ParseFormula(&toy, cases[k].text), 2);
      if (!(fabs(value - cases[k].value) < 1e-14)) fail_msg("%s is %.17g", cases[k].text, value);
    }
}

TEST(DomainBoundaries)
{
  ToyScope toy = CreateScope();
  const MfpExpr root = ParseFormula(&toy, "1/sqrt(x)");
  EACH_ISA () {
    assert_true(EvaluateAt(&toy, root, 0) == INFINITY && EvaluateAt(&toy, root, INFINITY) == 0);
    assert_true(isnan(EvaluateAt(&toy, root, -1)));
    for (int exponent = -1070; exponent < 1024; exponent += 31)
      assert_close(EvaluateAt(&toy, root, ldexp(1.37, exponent)) * sqrt(ldexp(1.37, exponent)), 1, 5e-16);
    assert_true(isnan(EvaluateAt(&toy, ParseFormula(&toy, "max(0, log(x))"), -1)));
    assert_true(isnan(EvaluateAt(&toy, ParseFormula(&toy, "min(log(x), 0)"), -1)));
    assert_close(
        EvaluateAt(&toy, DifferentiateFormula(&toy, ParseFormula(&toy, "if(x > 0, sqrt(x), 3*x)"), 0), -1), 3,
        0);
    assert_close(EvaluateAt(&toy, DifferentiateFormula(&toy, ParseFormula(&toy, "norm([x, 2*x])"), 0), 0), 0,
                 0);
    assert_close(
        EvaluateAt(&toy, DifferentiateFormula(&toy, ParseFormula(&toy, "sigmoid(x) + softplus(x)"), 0), 800),
        1, 0);
  }
}

TEST(SharedSubexpressions)
{
  ToyScope toy = CreateScope();
  assert_int_equal(ParseFormula(&toy, "sin(x*u + 1)"), ParseFormula(&toy, "sin((3 - 2) + u*x)"));
  assert_int_equal(ParseFormula(&toy, "pair(x')"), ParseFormula(&toy, "mean(1, x)"));
  assert_int_equal(ParseFormula(&toy, "mean(u*v, t*sin(x'))"), ParseFormula(&toy, "mean(u*v, t*sin(x))"));
}

TEST(SyntaxErrors)
{
  const char *const cases[][2] = {{"x +", "toy.in:7:8: in f: expected a number"},
                                  {"x +\n  (u", "toy.in:8:5: in f: expected ')'"},
                                  {"2x", "7:6: in f: expected an operator"},
                                  {"x(1 - x)", "write a product with *"},
                                  {"1 + X", "7:9: in f: unknown name 'X'; did you mean 'x'?"},
                                  {"e^x", "write exp("},
                                  {"sine(x)", "unknown function 'sine'"},
                                  {"exp(x, u)", "takes 1 argument, not 2"},
                                  {"y", "vector of 2 components"},
                                  {"y[2]", "from 0 to 1"},
                                  {"sum(y + [1, 2, 3])", "2 and 3 components"},
                                  {"x'", "only inside pair()"},
                                  {"v", "only inside pair()"},
                                  {"pair(x'')", "cannot take a prime"},
                                  {"mean(x' - x)", "use pair()"},
                                  {"mean(x*v, x)", "u and v only"},
                                  {"x + normal()", "a random draw"},
                                  {"1e999", "too large"},
                                  {"sqrt(-1)", "not a number"},
                                  {"0,5", "expected the end of the formula"}};
  MfpExpr f;
  for (size_t k = 0; k < sizeof cases / sizeof *cases; k++) {
    ToyScope toy = CreateScope();
    assert_refused(ToyParse(&toy, cases[k][0], &f), cases[k][1]);
  }
}

static const char *RepeatText(const char *fragment, int count, const char *end)
{
  char *text, *cursor;
  assert_ok(MfpAllocate(test_pool, (int64_t)(count * strlen(fragment) + strlen(end) + 1), &text));
  cursor = text;
  for (int k = 0; k < count; k++) cursor = stpcpy(cursor, fragment);
  stpcpy(cursor, end);
  return text;
}

TEST(DepthIsLimitedAndLengthIsNot)
{
  const char *const openings[] = {"(", "-", "sin(", "x^", "[", "y[", "mean("};
  ToyScope toy;
  MfpExpr f;
  for (size_t k = 0; k < sizeof openings / sizeof *openings; k++) {
    toy = CreateScope();
    assert_refused(ToyParse(&toy, RepeatText(openings[k], 100000, "x"), &f), "nested at most 500 deep");
  }
  toy = CreateScope();
  assert_close(
      EvaluateAt(&toy,
                 ParseFormula(&toy, RepeatText("abs(", 499, RepeatText("x", 1, RepeatText(")", 499, "")))),
                 -2),
      2, 0);
  assert_close(
      EvaluateAt(&toy, DifferentiateFormula(&toy, ParseFormula(&toy, RepeatText("x*u + ", 100000, "x")), 0),
                 2),
      25001, 0);
}

/// Generates a random formula and computes its value, independently of the parser.
typedef struct {
  unsigned short random[3];
  const double *point;
  char text[TEXT_CAPACITY], *end;
  double margin; ///< The minimum distance from a kink or a discontinuity.
} FormulaGenerator;

static int PickIndex(FormulaGenerator *generator, int count)
{
  return (int)(erand48(generator->random) * count);
}

static double GenerateFormula(FormulaGenerator *generator, int depth);

/// Writes a pattern with a random formula for each $, and returns their values.
static void ExpandPattern(FormulaGenerator *generator, int depth, const char *pattern, double values[])
{
  for (const char *c = pattern; *c; c++) {
    *generator->end++ = (char)(*c == '$' ? '(' : *c);
    if (*c != '$') continue;
    *values++ = GenerateFormula(generator, depth - 1);
    *generator->end++ = ')';
  }
  *generator->end = '\0';
}

// X(pattern, its value, what is zero at its kink)
// clang-format off
#define PATTERNS(X) \
  X("$ + $", a + b, 1) X("$ - $", a - b, 1) X("$*$", a * b, 1) X("$*$ - $", a * b - c, 1) \
  X("$ - $*$", a - b * c, 1) X("-$", -a, 1) X("($ - $)^2", (a - b) * (a - b), 1) X("$/(1 + $^2)", a / (1 + b * b), 1) X("$^3/8", a * a * a / 8, 1) \
  X("(2 + sin$)^cos$", pow(2 + sin(a), cos(b)), 1) X("$/sqrt(1 + $^2)", a / sqrt(1 + b * b), 1) \
  X("(1 + $^2)^-1.5", pow(1 + a * a, -1.5), 1) X("hypot($, 1)", hypot(a, 1), 1) \
  X("exp(tanh$)", exp(tanh(a)), 1) X("log(1 + $^2)", log(1 + a * a), 1) X("log1p($^2)", log1p(a * a), 1) \
  X("expm1(erf$)", expm1(erf(a)), 1) X("tan(sin$)", tan(sin(a)), 1) X("asin(sin$/2)", asin(sin(a) / 2), 1) \
  X("acos(cos$/2)", acos(cos(a) / 2), 1) X("sinh(atan$)", sinh(atan(a)), 1) X("cosh(atan$)", cosh(atan(a)), 1) \
  X("atan2($, 2 + cos$)", atan2(a, 2 + cos(b)), 1) X("sigmoid$", 1 / (1 + exp(-a)), 1) \
  X("softplus$", log1p(exp(a)), a) X("abs$", fabs(a), a) X("min($, $)", fmin(a, b), a - b) \
  X("max($, $)", fmax(a, b), a - b) X("if($ < 0.1, $, $)", a < 0.1 ? b : c, a - 0.1) \
  X("sign$*$", copysign(1, a) * b, a) X("mod($, 1)", a - floor(a), a - round(a))
// clang-format on

static double GenerateFormula(FormulaGenerator *generator, int depth)
{
#define TEXT_OF(pattern, value, kink) pattern,
#define OUTCOME_OF(pattern, value, kink) {value, kink},
  static const char *const leaves[] = {"x", "y[0]", "y[1]", "u", "t", "0", "1", "2", "-1", "0.3"};
  static const char *const patterns[] = {PATTERNS(TEXT_OF)};
  double values[3] = {0};

  if (depth == 0 || PickIndex(generator, 8) == 0) {
    const int leaf = PickIndex(generator, 2) ? PickIndex(generator, TOY_STATES)
                                             : PickIndex(generator, sizeof leaves / sizeof *leaves);
    generator->end = stpcpy(generator->end, leaves[leaf]);
    return leaf < TOY_INPUTS ? generator->point[leaf] : strtod(leaves[leaf], nullptr);
  }
  const int choice = PickIndex(generator, PickIndex(generator, 2) ? 7 : sizeof patterns / sizeof *patterns);
  ExpandPattern(generator, depth, patterns[choice], values);
  const double a = values[0], b = values[1], c = values[2], outcomes[][2] = {PATTERNS(OUTCOME_OF)};
  generator->margin = fmin(generator->margin, fabs(outcomes[choice][1]));
  return outcomes[choice][0];
}

/// Evaluates at `point` (index 0), and at two steps to either side along one state (indices 1 to 4).
static void EvaluateStencil(ToyScope *toy, MfpExpr f, const double point[], int state, double step,
                            double values[POINT_COUNT])
{
  double inputs[TOY_INPUTS][POINT_COUNT];
  for (int k = 0; k < TOY_INPUTS; k++)
    for (int i = 0; i < POINT_COUNT; i++)
      inputs[k][i] = point[k] + (k == state) * step * (double[]){0, -2, -1, 1, 2}[i % 5];
  assert_ok(ToyEvaluate(toy, f, POINT_COUNT,
                        (const double *[]){inputs[0], inputs[1], inputs[2], inputs[3], inputs[4]}, values));
}

static MfpExpr CheckDerivative(ToyScope *toy, const FormulaGenerator *generator, MfpExpr f, int state)
{
  const MfpExpr derivative = DifferentiateFormula(toy, f, state);
  const double step = 2e-5;
  double y[POINT_COUNT], exact[POINT_COUNT];
  EvaluateStencil(toy, f, generator->point, state, step, y);
  EvaluateStencil(toy, derivative, generator->point, state, step, exact);
  const double difference = (8 * (y[3] - y[2]) - (y[4] - y[1])) / (12 * step);
  const double truncation = 0.01 * fabs(difference - (y[3] - y[2]) / (2 * step));
  if (!(fabs(exact[0] - difference) < 1e-7 * (1 + fabs(difference) + fabs(y[0])) + truncation))
    fail_msg("a derivative of %s is %.12g, not %.12g", generator->text, exact[0], difference);
  return derivative;
}

/// Checks f as a sum over particles and as an increment, beside products that share its subexpressions.
static void CheckSums(ToyScope *toy, MfpExpr f, const double point[], double expected)
{
  enum { COUNT = 43 };
  const MfpExpr difference = MfpSubtract(toy->graph, toy->inputs[0], f);
  const MfpExpr outputs[] = {f, MfpMultiply(toy->graph, difference, toy->inputs[1]),
                             MfpMultiply(toy->graph, difference, difference)};
  const double exact[] = {expected, (point[0] - expected) * point[1], pow(point[0] - expected, 2)};
  double inputs[TOY_INPUTS][COUNT];
  for (int k = 0; k < TOY_INPUTS; k++)
    for (int i = 0; i < COUNT; i++) inputs[k][i] = point[k];
  for (int added = 0; added < 3; added++) {
    MfpOutputKind kinds[] = {MFP_OUTPUT_SUMMED, MFP_OUTPUT_SUMMED, MFP_OUTPUT_SUMMED};
    double results[3][COUNT] = {{1}, {1}, {1}};
    MfpProgram program;
    kinds[added] = MFP_OUTPUT_ADDED;
    assert_ok(MfpProgramCreate(toy->graph->pool, toy->graph,
                               &(MfpProgramSignature){TOY_INPUTS, toy->inputs, nullptr, 3, outputs, kinds},
                               &program));
    MfpProgramRun(program, COUNT, (const double *[]){inputs[0], inputs[1], inputs[2], inputs[3], inputs[4]},
                  (double *[]){results[0], results[1], results[2]});
    for (int k = 0; k < 3; k++)
      assert_close((results[k][0] - 1) / (k == added ? 1 : COUNT), exact[k], 1e-10 * (1 + fabs(exact[k])));
  }
}

TEST(RandomFormulasAndTheirDerivatives)
{
  static FormulaGenerator generator = {.random = {1, 2, 3}};
  int smooth_count = 0, nonlinear_count = 0;
  EACH_ISA ()
    for (int trial = 0; trial < 1000; trial++) {
      double point[TOY_INPUTS], values[POINT_COUNT];
      MfpPool pool;
      ToyScope toy;
      for (int k = 0; k < TOY_INPUTS; k++) point[k] = 3 * erand48(generator.random) - 1.5;
      generator.point = point, generator.end = generator.text, generator.margin = 1;
      const double expected = GenerateFormula(&generator, 1 + trial % 5);
      if (generator.margin < 0.01) continue;
      assert_ok(MfpPoolCreate(test_pool, &pool));
      assert_ok(ToyScopeCreate(pool, &toy));
      const MfpExpr f = ParseFormula(&toy, generator.text);
      EvaluateStencil(&toy, f, point, -1, 0, values);
      for (int i = 0; i < POINT_COUNT; i++)
        if (!(fabs(values[i] - expected) < 1e-11 * (1 + fabs(expected))))
          fail_msg("%s is %.17g, not %.17g", generator.text, values[i], expected);
      CheckSums(&toy, f, point, expected);
      for (int k = 0; k < TOY_STATES; k++)
        nonlinear_count += CheckDerivative(&toy, &generator, CheckDerivative(&toy, &generator, f, k),
                                           PickIndex(&generator, TOY_STATES)) != MFP_ZERO;
      smooth_count++;
      assert_ok(MfpPoolDestroy(&pool));
    }
  assert_true(smooth_count > 700 && nonlinear_count > 500);
}

TEST(RandomTextIsParsedOrRejected)
{
  static const char *const tokens[] = {"x",     "y",   "u",    "v",       "1",  "(",    ")", "[",  "]",
                                       ",",     "+",   "-",    "*",       "^",  "'",    "<", "&&", "mean(",
                                       "pair(", "if(", "sum(", "normal(", "\"", "\xce", " ", "e"};
  static FormulaGenerator generator = {.random = {4, 5, 6}};
  ToyScope toy = CreateScope();
  int parsed_count = 0;
  for (int trial = 0; trial < 20000; trial++) {
    MfpExpr f;
    generator.end = generator.text;
    for (int k = 0; k <= trial % 9; k++)
      generator.end = stpcpy(generator.end, tokens[PickIndex(&generator, sizeof tokens / sizeof *tokens)]);
    toy.scope->depth = 0;
    const PetscErrorCode error_code = ToyParse(&toy, generator.text, &f);
    assert_true(error_code == PETSC_SUCCESS ||
                (error_code == PETSC_ERR_USER_INPUT && strstr(MfpErrorGetMessage(), "toy.in:7:")));
    parsed_count += !error_code;
  }
  assert_true(parsed_count > 100);
}

TEST(OutputsMayReplaceInputs)
{
  ToyScope toy = CreateScope();
  const MfpExpr next[] = {ParseFormula(&toy, "x + y[1]*y[0]"), ParseFormula(&toy, "y[0]"),
                          ParseFormula(&toy, "y[1]*t - x")};
  double states[TOY_STATES][1000], *arrays[] = {states[0], states[1], states[2], nullptr, &(double){10}};
  MfpProgram program;
  for (int i = 0; i < 1000; i++) states[0][i] = i, states[1][i] = 2, states[2][i] = 3;
  assert_ok(MfpProgramCreate(
      test_pool, toy.graph,
      &(MfpProgramSignature){TOY_INPUTS, toy.inputs, nullptr, TOY_STATES, next, nullptr, toy.inputs},
      &program));
  MfpProgramRun(program, 1000, (const double *const *)arrays, arrays);
  for (int i = 0; i < 1000; i++)
    assert_true(states[0][i] == i + 6 && states[1][i] == 2 && states[2][i] == 30 - i);
}

/// Maps (a, b, c) to (a sin b, b c^2).
static void EvaluateTwist(void *call_count, int count, const double *const x[], double *const y[])
{
  ++*(int *)call_count;
  for (int i = 0; i < count; i++) y[0][i] = x[0][i] * sin(x[1][i]), y[1][i] = x[1][i] * x[2][i] * x[2][i];
}

static void DifferentiateTwist(__attribute__((unused)) void *call_count, int count, const double *const x[],
                               double *const y[])
{
  for (int i = 0; i < count; i++) {
    y[0][i] = sin(x[1][i]), y[1][i] = x[0][i] * cos(x[1][i]), y[2][i] = 0;
    y[3][i] = 0, y[4][i] = x[2][i] * x[2][i], y[5][i] = 2 * x[1][i] * x[2][i];
  }
}

TEST(Callbacks)
{
  static int call_count;
  MfpExpr f;
  assert_int_not_equal(MfpCallbackRegister(&(MfpCallback){"no name", 3, 2, EvaluateTwist}), 0);
  assert_int_not_equal(MfpCallbackRegister(&(MfpCallback){"twist", 3, 0, EvaluateTwist}), 0);
  for (int exact = 0; exact < 2; exact++) {
    ToyScope toy = CreateScope();
    assert_int_equal(MfpCallbackRegister(&(MfpCallback){"twist", 3, 2, EvaluateTwist,
                                                        exact ? DifferentiateTwist : nullptr, &call_count}),
                     0);
    call_count = 0;
    assert_close(EvaluateAt(&toy, ParseFormula(&toy, "sum(twist(x, y))"), 2), 2 * sin(3) + 48, 1e-14);
    assert_int_equal(call_count, 1);
    MfpExpr called = ParseFormula(&toy, "x*sum(twist(t, x^2, twist(x, 1, 1)[0])) + twist(t, t, 2)[1]");
    MfpExpr expanded = ParseFormula(&toy, "x*(t*sin(x^2) + x^4*sin(1)^2) + 4*t");
    const double tolerances[] = {1e-14, exact ? 1e-14 : 1e-8, exact ? 1e-8 : 1e-4};
    for (int order = 0; order < 3; order++) {
      assert_close(EvaluateAt(&toy, called, 0.7), EvaluateAt(&toy, expanded, 0.7), tolerances[order]);
      called = DifferentiateFormula(&toy, called, 0), expanded = DifferentiateFormula(&toy, expanded, 0);
    }
    assert_refused(ToyParse(&toy, "twist(y)", &f), "takes 3 numbers, not 2");
  }
}

TEST_MAIN(cmocka_unit_test(GrammarAndFunctions), cmocka_unit_test(DomainBoundaries),
          cmocka_unit_test(SharedSubexpressions), cmocka_unit_test(SyntaxErrors),
          cmocka_unit_test(DepthIsLimitedAndLengthIsNot), cmocka_unit_test(RandomFormulasAndTheirDerivatives),
          cmocka_unit_test(RandomTextIsParsedOrRejected), cmocka_unit_test(OutputsMayReplaceInputs),
          cmocka_unit_test(Callbacks))

/// The table of formula operations. The parser's function names, constant folding, the interpreter and all
/// generated kernels come from it; formula/calculus.c holds the derivatives.
#ifndef MFP_JIT
#pragma once
#endif

// Contraction is explicit, so that compiled and interpreted programs round alike.
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__CUDACC_RTC__)
#define MFP_HAS_FMA 1
#define MFP_FMA(a, b, c) fma(a, b, c)
#else
#define MFP_HAS_FMA 0
#define MFP_FMA(a, b, c) ((a) * (b) + (c))
#endif

#ifdef __CUDACC_RTC__
#define MFP_RSQRT(a) rsqrt(a)
#else
#define MFP_RSQRT(a) (1 / sqrt(a))
#endif

// X(operation, name in formulas or "", operands, cost in additions, value in terms of a, b and c)
#define MFP_ARITHMETIC(X)                                                                      \
  X(ADD, "", 2, 1, a + b)                                                                      \
  X(SUBTRACT, "", 2, 1, a - b)                                                                 \
  X(MULTIPLY, "", 2, 1, (a) * (b))                                                             \
  X(DIVIDE, "", 2, 4, a / b)                                                                   \
  X(NEGATE, "", 1, 1, -a)                                                                      \
  X(LESS, "", 2, 1, a < b ? 1.0 : 0.0)                                                         \
  X(LESS_EQUAL, "", 2, 1, a <= b ? 1.0 : 0.0)                                                  \
  X(EQUAL, "", 2, 1, a == b ? 1.0 : 0.0)                                                       \
  X(IF, "if", 3, 1, a != 0 ? b : c)                                                            \
  X(MIN, "min", 2, 1, ((a > b) | (b != b)) ? b : a)                                            \
  X(MAX, "max", 2, 1, ((a < b) | (b != b)) ? b : a)                                            \
  X(ABS, "abs", 1, 1, fabs(a))                                                                 \
  X(SIGN, "sign", 1, 2, (a > 0 ? 1.0 : 0.0) - (a < 0 ? 1.0 : 0.0))                             \
  X(FLOOR, "floor", 1, 1, floor(a))                                                            \
  X(CEIL, "ceil", 1, 1, ceil(a))                                                               \
  X(SQRT, "sqrt", 1, 8, sqrt(a))                                                               \
  X(INVERSE_ROOT, "rsqrt", 1, 4, MFP_RSQRT(a))                                                 \
  /* A product in which zero beats infinity and NaN, for derivatives of branches not taken. */ \
  X(GUARDED_MULTIPLY, "", 2, 2, ((a == 0) | (b == 0)) ? 0.0 : (a) * (b))                       \
  /* Formed only when a program is compiled. */                                                \
  X(MULTIPLY_ADD, "", 3, 1, MFP_FMA(a, b, c))                                                  \
  X(MULTIPLY_SUBTRACT, "", 3, 1, MFP_FMA(a, b, -c))                                            \
  X(SUBTRACT_PRODUCT, "", 3, 1, MFP_FMA(-a, b, c))                                             \
  X(SQUARED_DIFFERENCE, "", 2, 1, (a - b) * (a - b))                                           \
  X(SQUARED_DIFFERENCE_ADD, "", 3, 1, MFP_FMA(a - b, a - b, c))                                \
  X(COPY, "", 1, 1, a)

#define MFP_LIBRARY_FUNCTIONS(X)        \
  X(POWER, "pow", 2, 60, pow(a, b))     \
  X(ATAN2, "atan2", 2, 40, atan2(a, b)) \
  X(EXP, "exp", 1, 15, exp(a))          \
  X(LOG, "log", 1, 15, log(a))          \
  X(EXPM1, "expm1", 1, 20, expm1(a))    \
  X(LOG1P, "log1p", 1, 20, log1p(a))    \
  X(SIN, "sin", 1, 15, sin(a))          \
  X(COS, "cos", 1, 15, cos(a))          \
  X(TAN, "tan", 1, 25, tan(a))          \
  X(ASIN, "asin", 1, 25, asin(a))       \
  X(ACOS, "acos", 1, 25, acos(a))       \
  X(ATAN, "atan", 1, 25, atan(a))       \
  X(SINH, "sinh", 1, 25, sinh(a))       \
  X(COSH, "cosh", 1, 25, cosh(a))       \
  X(TANH, "tanh", 1, 25, tanh(a))       \
  X(ERF, "erf", 1, 25, erf(a))

#define MFP_ELEMENTWISE(X) MFP_ARITHMETIC(X) MFP_LIBRARY_FUNCTIONS(X)

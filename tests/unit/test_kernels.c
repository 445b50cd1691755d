// Compares each kernel with a reference implementation, in every instruction set that this processor has.
#include "backend/cpu/bfloat16.h"
#include "backend/cpu/random.h"
#include "backend/tensor.h"
#include "support/unit.h"

static MfpReal *CreateRandomArray(uint32_t seed, int count)
{
  double *samples;
  MfpReal *values;

  assert_ok(MfpAllocate(test_pool, count, &samples));
  assert_ok(MfpAllocate(test_pool, count, &values));
  MFP_SIMD(MfpRandomNormal)((MfpRandomStream){seed}, 0, count, 1, samples);
  for (int i = 0; i < count; i++) values[i] = (MfpReal)samples[i];
  return values;
}

static double RoundToBfloat16(double value)
{
  int exponent;
  const double fraction = frexp(value, &exponent);
  return ldexp(nearbyint(ldexp(fraction, 8)), exponent - 8);
}

/// Returns B in the product's layout: unchanged, or packed from itself or from its transpose.
static const MfpReal *PackRightFactor(MfpProductShape *s, int column_count, const MfpReal *b,
                                      bool from_transpose, bool bfloat16)
{
  MfpReal *panels = CreateRandomArray(4, s->k * s->n), *transpose = CreateRandomArray(5, s->n * s->k);
  const MfpReal *source = from_transpose ? transpose : b;
  const int stride = from_transpose ? s->k : s->b_stride;

  if (!s->in_panels) return b;
  for (int l = 0; l < s->k; l++)
    for (int j = 0; j < column_count; j++) transpose[j * s->k + l] = b[l * s->b_stride + j];
  s->b_stride = MfpGetPanelWidth();
  if (bfloat16)
    MFP_SIMD(MfpPackBfloat16)(s->k, column_count, source, stride, from_transpose, (uint32_t *)panels);
  else MfpPackPanels(s->k, column_count, source, stride, from_transpose, s->b_stride, panels);
  return panels;
}

static void CheckProduct(uint32_t seed)
{
  const bool bfloat16 = seed & 16;
  double u[3];
  MFP_SIMD(MfpRandomUniform)((MfpRandomStream){seed}, 0, 3, u);
  MfpProductShape s = {(int)(pow(u[0], 3) * 300), (int)(pow(u[1], 2) * 200), (int)(pow(u[2], 3) * 300),
                       .transpose_a = seed & 1,   .accumulate = seed & 2,    .in_panels = seed & 4};
  const int column_count = s.n;
  if (s.in_panels || bfloat16) s.n = MfpGetPaddedWidth(s.n);
  const int b_stride = s.b_stride = s.n + 1 + (int)seed % 5;
  s.a_stride = (s.transpose_a ? s.m : s.k) + 1 + (int)seed % 3;
  s.c_stride = s.n + 1;
  MfpReal *a = CreateRandomArray(1, (s.transpose_a ? s.k : s.m) * s.a_stride),
          *b = CreateRandomArray(2, s.k * b_stride);
  MfpReal *c = CreateRandomArray(3, s.m * s.c_stride), *initial_c = CreateRandomArray(3, s.m * s.c_stride);

  for (int l = 0; l < s.k; l++)
    for (int j = column_count; j < s.n; j++) b[l * b_stride + j] = 0;
  const MfpReal *packed = PackRightFactor(&s, column_count, b, seed & 8, bfloat16);
  if (bfloat16) MFP_SIMD(MfpMultiplyMatricesBfloat16)(s, a, packed, c);
  else MfpMultiplyMatrices(s, a, packed, c);
  for (int i = 0; bfloat16 && i < (s.transpose_a ? s.k : s.m) * s.a_stride; i++)
    a[i] = (MfpReal)RoundToBfloat16(a[i]);
  for (int i = 0; bfloat16 && i < s.k * b_stride; i++) b[i] = (MfpReal)RoundToBfloat16(b[i]);
  for (int i = 0; i < s.m; i++)
    for (int j = 0; j <= s.n; j++) {
      double sum = s.accumulate || j == s.n ? initial_c[i * s.c_stride + j] : 0;
      for (int l = 0; l < s.k && j < s.n; l++)
        sum += (double)a[s.transpose_a ? l * s.a_stride + i : i * s.a_stride + l] * b[l * b_stride + j];
      assert_close(c[i * s.c_stride + j], sum, 1e-4);
    }
}

TEST(products_of_any_shape_match_the_triple_loop)
{
  EACH_ISA ()
    for (uint32_t seed = 0; seed < 256; seed++) CheckProduct(seed);
}

TEST(activations_match_the_c_library)
{
  enum { COUNT = 4096 };
  static MfpReal x[COUNT], y[COUNT], slope[COUNT];
  MfpTensorProduct product = {.m = 1, .n = COUNT, .addend = x, .auxiliary = slope, .c = y};

  EACH_ISA () {
    for (int i = 0; i < COUNT; i++) x[i] = (MfpReal)sinh((i - COUNT / 2.0) / 300);
    product.epilogue = MFP_EPILOGUE_SWISH;
    assert_ok(MfpGetTensorOperations()->multiply(&product));
    for (int i = 0; i < COUNT; i++) {
      const double gate = 1 / (1 + exp(-(double)x[i]));
      assert_close(y[i], x[i] * gate, 1e-6 * (1 + fabs(y[i])));
      assert_close(slope[i], gate + x[i] * gate * (1 - gate), 3e-6);
    }
    product.epilogue = MFP_EPILOGUE_TANH;
    assert_ok(MfpGetTensorOperations()->multiply(&product));
    for (int i = 0; i < COUNT; i++) assert_close(y[i], tanh(x[i]), 1e-6);
    x[0] = NAN;
    assert_ok(MfpGetTensorOperations()->multiply(&product));
    assert_true(isnan(y[0]));
  }
}

TEST(stream_values_depend_only_on_their_index)
{
  const MfpRandomStream stream = {7, MFP_DRAW_BROWNIAN, 1, 2, 3, 4};
  const int64_t large_offset = (int64_t)1 << 40;
  double expected[300], subrange[300];

  MFP_SIMD(MfpRandomNormal)(stream, large_offset, 300, 1, expected);
  EACH_ISA ()
    for (int first = 0; first < 300; first += 37) {
      MFP_SIMD(MfpRandomNormal)(stream, large_offset + first, 300 - first, 1, subrange);
      for (int i = first; i < 300; i++) assert_close(subrange[i - first], expected[i], 2e-6);
    }
  MFP_SIMD(MfpRandomNormal)(stream, 0, 300, 1, subrange);
  assert_true(subrange[0] != expected[0]);
}

// The known answer that Threefry's authors publish for 13 rounds, with zeros for the key and the counter.
TEST(the_generator_is_threefry)
{
  const uint32_t words[] = {0x531c7e4f, 0x39491ee5, 0x2c855a92, 0x3d6abf9a};
  double u[64];

  EACH_ISA () {
    MFP_SIMD(MfpRandomUniform)((MfpRandomStream){0}, 0, 64, u);
    for (int k = 0; k < 4; k++) assert_true(u[16 * k] == 0.5 + 0x1p-32 * (0.5 + (int32_t)words[k]));
  }
}

// The tolerance of each statistic is 4.5 standard errors.
TEST(samples_have_the_expected_distribution)
{
  enum { COUNT = 1 << 21 };
  const double tolerance = 4.5 / sqrt(COUNT);
  double *z, *u;

  assert_ok(MfpAllocate(test_pool, COUNT, &z));
  assert_ok(MfpAllocate(test_pool, COUNT, &u));
  MFP_SIMD(MfpRandomNormal)((MfpRandomStream){1}, 0, COUNT, 1, z);
  MFP_SIMD(MfpRandomUniform)((MfpRandomStream){2}, 0, COUNT, u);
  for (int level_index = -7; level_index <= 7; level_index++) {
    const double level = level_index / 2.0, probability = erfc(-level / M_SQRT2) / 2;
    double normal = 0, uniform = 0;
    for (int i = 0; i < COUNT; i++) {
      normal += z[i] < level;
      uniform += u[i] < probability;
    }
    assert_close(normal / COUNT, probability, tolerance * sqrt(probability * (1 - probability)));
    assert_close(uniform / COUNT, probability, tolerance * sqrt(probability * (1 - probability)));
  }
  for (int lag = 1; lag <= 64; lag *= 2) {
    double product = 0, squares = 0;
    for (int i = lag; i < COUNT; i++) {
      product += z[i] * z[i - lag];
      squares += (z[i] * z[i] - 1) * (z[i - lag] * z[i - lag] - 1);
    }
    assert_close(product / COUNT, 0, tolerance);
    assert_close(squares / COUNT, 0, 2 * tolerance);
  }
}

TEST_MAIN(cmocka_unit_test(products_of_any_shape_match_the_triple_loop),
          cmocka_unit_test(activations_match_the_c_library),
          cmocka_unit_test(stream_values_depend_only_on_their_index),
          cmocka_unit_test(the_generator_is_threefry),
          cmocka_unit_test(samples_have_the_expected_distribution))

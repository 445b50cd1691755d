// The predictors' engine against an independent JAX implementation, tests/reference/predictors.py.
#include <jansson.h>

#include "backend/cpu/random.h"
#include "support/device.h"
#include "tasks/forecast/predictors/predictors.h"
#include "tasks/forecast/predictors/wasserstein.h"

enum {
  POPULATION_COUNT = 3,
  PREDICTOR_COUNT = 21,
  CHANNEL_COUNT = 3,
  CONDITION_COUNT = 5,
  INPUT_COUNT = 2,
  STEP_COUNT = 6
};
enum { ROW_COUNT = POPULATION_COUNT * PREDICTOR_COUNT, FORECAST_LENGTH = (STEP_COUNT + 1) * CHANNEL_COUNT };

static double GetPatternValue(const char *name, int index)
{
  int phase = 0;
  for (int position = 0; name[position]; position++) phase += (position + 1) * name[position];
  return sin(phase + 0.7 * ((double)index * index));
}

static void FillMatrix(const char *name, int row_count, int column_count, int stride, double scale,
                       MfpReal *matrix)
{
  for (int i = 0; i < row_count * column_count; i++)
    matrix[i / column_count * stride + i % column_count] = scale * GetPatternValue(name, i);
}

/// Returns the derivative along a fixed direction, and checks that the gradient's padding is zero.
static double ComputeDirectionalDerivative(int row_count, int column_count, const MfpReal *gradient)
{
  double derivative = 0;
  for (int row = 0; row < row_count; row++)
    for (int c = 0; c < MfpGetPaddedWidth(column_count); c++, gradient++)
      if (c < column_count) derivative += *gradient * GetPatternValue("direction", row * column_count + c);
      else assert_true(*gradient == 0);
  return derivative;
}

static void ExpectDerivative(const json_t *test, const char *name, double derivative)
{
  const json_t *expected = json_object_get(json_object_get(test, "slopes"), name);
  assert_non_null(expected);
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, 1, &derivative));
  if (!(fabs(derivative - json_number_value(expected)) <= 2e-4 * (1 + fabs(derivative))))
    fail_msg("%s has slope %g in %s", name, derivative, json_dumps(test, 0));
}

static bool HasValue(const json_t *test, const char *key, const char *value)
{
  return strcmp(json_string_value(json_object_get(test, key)), value) == 0;
}

static void CheckCase(MfpPool pool, const json_t *test, int64_t tape_bytes)
{
  const MfpPredictorsShape shape = {
      PREDICTOR_COUNT,
      CHANNEL_COUNT,
      .width = 19,
      .block_count = 2,
      .condition_count = CONDITION_COUNT,
      .input_count = INPUT_COUNT,
      .label_frequency_count = 1,
      .graphon =
          HasValue(test, "graphon", "exponential") ? MFP_COUPLING_EXPONENTIAL : MFP_COUPLING_COSINUSOIDAL,
      .interaction = HasValue(test, "interaction", "unit") ? MFP_INTERACTION_UNIT : MFP_INTERACTION_LINEAR,
      .softening = 0.2,
      .nash = HasValue(test, "equilibrium", "nash"),
      .step_count = STEP_COUNT,
      .times = (double[]){-1, -0.6, -0.25, 0, 0.3, 0.4, 1},
      .tape_bytes = tape_bytes};
  double labels[ROW_COUNT], starts[ROW_COUNT], initial[ROW_COUNT * CHANNEL_COUNT],
      initial_bar[ROW_COUNT * CHANNEL_COUNT];
  double forecasts[POPULATION_COUNT * FORECAST_LENGTH], loss = 0, initial_derivative = 0;
  MfpReal conditions[POPULATION_COUNT * MFP_PADDING] = {0}, conditions_bar[POPULATION_COUNT * MFP_PADDING];
  MfpReal inputs[POPULATION_COUNT * STEP_COUNT * INPUT_COUNT];
  MfpParameters parameters;
  MfpPredictors predictors;

  assert_ok(MfpParametersCreate(pool, &parameters));
  assert_ok(MfpPredictorsCreate(parameters, PETSC_COMM_WORLD, shape, POPULATION_COUNT, &predictors));
  assert_ok(MfpParametersSetUp(parameters, 0));
  for (MfpParameterBlock *b = parameters->blocks; b; b = b->next)
    FillMatrix(b->name, b->row_count, b->column_count, b->stride, 1 / sqrt(3 * b->row_count), b->value);
  MfpParametersPackWeights(parameters);
  FillMatrix("conditions", POPULATION_COUNT, CONDITION_COUNT, MFP_PADDING, 1, conditions);
  FillMatrix("inputs", POPULATION_COUNT * STEP_COUNT, INPUT_COUNT, INPUT_COUNT, 1, inputs);
  for (int i = 0; i < ROW_COUNT * CHANNEL_COUNT; i++) initial[i] = GetPatternValue("initial", i);
  for (int row = 0; row < ROW_COUNT; row++) {
    const int label_index = row % PREDICTOR_COUNT / 2, population = row / PREDICTOR_COUNT;
    labels[row] = pow(label_index / 10.0, 1 + population);
    starts[row] = labels[row] - 1;
  }

  for (int p = 0, count; p < POPULATION_COUNT; p += count) {
    const int row = p * PREDICTOR_COUNT;
    count = PetscMin(MfpPredictorsGetMicrobatchSize(predictors), POPULATION_COUNT - p);
    const MfpMicrobatch microbatch = {count,
                                      .training = true,
                                      .labels = labels + row,
                                      .starts = HasValue(test, "start", "observed") ? starts + row : nullptr,
                                      .initial = initial + row * CHANNEL_COUNT,
                                      .conditions = conditions + p * MFP_PADDING,
                                      .inputs = inputs + p * STEP_COUNT * INPUT_COUNT};
    assert_ok(MfpPredictorsForecast(predictors, &microbatch, forecasts));
    for (int i = 0; i < count * FORECAST_LENGTH; i++) {
      const double error = forecasts[i] - GetPatternValue("targets", p * FORECAST_LENGTH + i);
      loss += error * error;
      forecasts[i] = 2 * error;
    }
    assert_ok(MfpPredictorsForecastAdjoint(predictors, forecasts, conditions_bar + p * MFP_PADDING,
                                           initial_bar + row * CHANNEL_COUNT));
  }
  MfpGetHostArray(parameters->gradient, parameters->length, MFP_READ);
  assert_close(loss, json_number_value(json_object_get(test, "loss")), 1e-5 * loss);
  for (MfpParameterBlock *b = parameters->blocks; b; b = b->next)
    ExpectDerivative(test, b->name, ComputeDirectionalDerivative(b->row_count, b->column_count, b->gradient));
  ExpectDerivative(test, "conditions",
                   ComputeDirectionalDerivative(POPULATION_COUNT, CONDITION_COUNT, conditions_bar));
  for (int i = 0; i < ROW_COUNT * CHANNEL_COUNT; i++)
    initial_derivative += initial_bar[i] * GetPatternValue("direction", i);
  ExpectDerivative(test, "initial", initial_derivative);
}

TEST(loss_and_gradient_match_jax_in_every_instruction_set)
{
  json_t *tests = json_load_file(MFP_FIXTURES "/predictors.json", 0, nullptr);

  assert_int_equal(json_array_size(tests), 16);
  EACH_ISA ()
    for (size_t i = 0; i < json_array_size(tests); i++) {
      // Activations are saved for every step, for none, and for some.
      CheckCase(test_pool, json_array_get(tests, i), i % 3 == 0 ? 0 : i % 3 == 1 ? 1 : 100000);
    }
  json_decref(tests);
}

TEST(loss_and_gradient_match_jax_on_the_device)
{
  json_t *tests = json_load_file(MFP_FIXTURES "/predictors.json", 0, nullptr);

  for (size_t i = 0; i < json_array_size(tests); i += 5) {
    MfpPool pool = SelectDevice();
    CheckCase(pool, json_array_get(tests, i), i % 3 == 0 ? 0 : i % 3 == 1 ? 1 : 200000);
    assert_ok(MfpPoolDestroy(&pool));
  }
  json_decref(tests);
}

static int CompareDoubles(const void *a, const void *b)
{
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// In one dimension, the optimal transport plan pairs the points in sorted order.
TEST(wasserstein_distance_on_a_line_is_that_of_the_quantiles)
{
  for (uint32_t seed = 0; seed < 20; seed++) {
    const int a_count = 1 + (int)seed % 7, copy_count = 1 + (int)seed % 4, b_count = a_count * copy_count;
    double a[7], b[28], distance, expected = 0;
    MFP_SIMD(MfpRandomNormal)((MfpRandomStream){seed}, 0, a_count, 1, a);
    MFP_SIMD(MfpRandomNormal)((MfpRandomStream){seed}, a_count, b_count, 2, b);
    assert_ok(MfpComputeWassersteinSquared(1, a_count, a, b_count, b, &distance));
    qsort(a, a_count, sizeof *a, CompareDoubles);
    qsort(b, b_count, sizeof *b, CompareDoubles);
    for (int j = 0; j < b_count; j++) expected += PetscSqr(a[j / copy_count] - b[j]) / b_count;
    assert_close(distance, expected, 1e-12);
  }
}

TEST_MAIN(cmocka_unit_test(loss_and_gradient_match_jax_in_every_instruction_set),
          cmocka_unit_test(loss_and_gradient_match_jax_on_the_device),
          cmocka_unit_test(wasserstein_distance_on_a_line_is_that_of_the_quantiles))

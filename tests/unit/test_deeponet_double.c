#include "nn/deeponet.h"

#include "backend/cpu/random.h"
#include "support/device.h"

enum { MAX_COUNT = 2000 };

/// The loss is the dot product of y_bar and y. The particle count is not a multiple of the tile size.
typedef struct {
  MfpParameters parameters;
  MfpDeepOnet net;
  MfpParticleView particles;
  double labels[MAX_COUNT], weights[MAX_COUNT], states[MAX_COUNT], y_bar[MAX_COUNT], y[MAX_COUNT],
      features[MAX_COUNT];
} DeepOnetCase;

static double *SampleNormal(uint32_t sample, int64_t count, double scale, double *values)
{
  MFP_SIMD(MfpRandomNormal)((MfpRandomStream){.sample = sample}, 0, count, scale, values);
  return values;
}

static DeepOnetCase *CreateCase(MfpPool pool, MfpDeepOnetShape shape, int count)
{
  DeepOnetCase *c;
  double noise[MAX_COUNT];

  assert_ok(MfpAllocate(pool, 1, &c));
  assert_ok(MfpParametersCreate(pool, &c->parameters));
  assert_ok(MfpDeepOnetCreate(c->parameters, "net", shape, &c->net));
  assert_ok(MfpParametersSetUp(c->parameters, 3));
  for (MfpParameterBlock *block = c->parameters->blocks; block; block = block->next)
    for (int i = 0; i < block->row_count; i++) {
      SampleNormal(100 + i, block->column_count, 0.1, noise);
      for (int j = 0; j < block->column_count; j++) block->value[i * block->stride + j] += noise[j];
    }
  MfpParametersPackWeights(c->parameters);

  for (int s = 0; s < shape.state_count; s++)
    c->net->state_scaling.shift[s] = 0.3, c->net->state_scaling.scale[s] = 2 + s;
  for (int o = 0; o < shape.output_count; o++)
    c->net->output_scaling.shift[o] = 1, c->net->output_scaling.scale[o] = 0.5 + o;
  const int sample_count = MAX_COUNT / PetscMax(1, c->net->feature_count);
  assert_ok(MfpDeepOnetFitWhitening(c->net, PETSC_COMM_SELF, sample_count,
                                    SampleNormal(1, MAX_COUNT, 1.5, noise), 0.1));
  for (int p = 0; p < count; p++)
    c->labels[p] = fmod(0.37 * p, 1), c->weights[p] = (1.0 + p % 3) / (2 * count);
  SampleNormal(2, MAX_COUNT, 1, c->y_bar);
  c->particles = (MfpParticleView){count, c->labels, c->weights, SampleNormal(3, MAX_COUNT, 1, c->states)};
  return c;
}

static double ComputeLoss(DeepOnetCase *c)
{
  double loss = 0;

  MfpParametersPackWeights(c->parameters);
  assert_ok(MfpDeepOnetComputeFeatures(c->net, c->particles, c->features));
  assert_ok(MfpDeepOnetApply(c->net, c->particles, 1.9, c->features, c->y));
  for (int i = 0; i < c->particles.count * c->net->shape.output_count; i++) loss += c->y_bar[i] * c->y[i];
  return loss;
}

static void CheckDerivative(DeepOnetCase *c, double *value, double derivative)
{
  const double original = *value, step = 1e-6;

  *value = original + step;
  const double above = ComputeLoss(c);
  *value = original - step;
  const double below = ComputeLoss(c);
  *value = original;
  assert_close(derivative, (above - below) / (2 * step), 1e-6 * (1 + fabs(derivative)));
}

static void CheckGradient(MfpDeepOnetShape shape, bool saves_activations)
{
  DeepOnetCase *c = CreateCase(test_pool, shape, 77);
  double states_bar[MAX_COUNT] = {0}, features_bar[MAX_COUNT] = {0};

  if (saves_activations)
    assert_ok(MfpAllocate(test_pool, MfpDeepOnetGetTapeLength(c->net, 77), &c->particles.tape));
  ComputeLoss(c);
  assert_ok(
      MfpDeepOnetApplyAdjoint(c->net, c->particles, 1.9, c->features, c->y_bar, states_bar, features_bar));
  assert_ok(MfpDeepOnetComputeFeaturesAdjoint(c->net, c->particles, features_bar, states_bar));
  for (int i = 0; i < 77 * shape.state_count; i += 19) CheckDerivative(c, &c->states[i], states_bar[i]);
  for (MfpParameterBlock *block = c->parameters->blocks; block; block = block->next)
    for (int k = 0; k < 4; k++) {
      const int index = (block->row_count - 1) * k / 3 * block->stride + (5 * k + 1) % block->column_count;
      CheckDerivative(c, &block->value[index], block->gradient[index]);
    }
}

static MfpDeepOnetShape CreateShape(int features, int state_count, int output_count)
{
  return (MfpDeepOnetShape){.settings = {.features = features,
                                         .moment_count = 3,
                                         .label_mode_count = 3,
                                         .rank = 3,
                                         .width = 19,
                                         .depth = 3,
                                         .time_scale_count = 2,
                                         .skip = true},
                            .state_count = state_count,
                            .output_count = output_count,
                            .horizon = 2};
}

TEST(gradients_match_finite_differences)
{
  const int sizes[][2] = {{1, 1}, {2, 3}, {9, 18}};

  for (int features = MFP_FEATURES_MOMENTS; features <= MFP_FEATURES_LEARNED; features++)
    for (int k = 0; k < 3; k++)
      CheckGradient(CreateShape(features, sizes[k][0], sizes[k][1]), (features + k) % 2);
}

TEST(gradients_match_with_cells_and_without_time_features_or_skip)
{
  MfpDeepOnetShape shape = CreateShape(MFP_FEATURES_LEARNED, 2, 1);

  shape.discontinuity_count = 2;
  shape.discontinuities = (double[]){0.2, 0.7};
  CheckGradient(shape, false);
  shape.horizon = 0;
  shape.settings.moment_count = 0;
  shape.settings.depth = 1;
  shape.settings.skip = false;
  CheckGradient(shape, true);
}

/// Runs forward and backward. `bars` receives the derivatives by the states, and then by the features.
static double ComputeGradient(DeepOnetCase *c, double bars[2][MAX_COUNT])
{
  const double loss = ComputeLoss(c);

  assert_ok(MfpDeepOnetApplyAdjoint(c->net, c->particles, 1.9, c->features, c->y_bar, bars[0], bars[1]));
  assert_ok(MfpDeepOnetComputeFeaturesAdjoint(c->net, c->particles, bars[1], bars[0]));
  MfpGetHostArray(c->parameters->gradient, c->parameters->length, MFP_READ);
  return loss;
}

static void CompareDeviceWithHost(MfpDeepOnetShape shape, int particle_count)
{
  double expected_bars[2][MAX_COUNT] = {}, bars[2][MAX_COUNT] = {};
  DeepOnetCase *host = CreateCase(test_pool, shape, particle_count);
  const double expected_loss = ComputeGradient(host, expected_bars);
  MfpPool pool = SelectDevice();
  DeepOnetCase *device = CreateCase(pool, shape, particle_count);

  device->particles.uses_buffers = true;
  assert_close(ComputeGradient(device, bars), expected_loss, 1e-10 * (1 + fabs(expected_loss)));
  for (int i = 0; i < MAX_COUNT; i++)
    assert_close(bars[0][i], expected_bars[0][i], 1e-10 * (1 + fabs(bars[0][i])));
  for (int64_t i = 0; i < host->parameters->length; i++)
    assert_close(device->parameters->gradient[i], host->parameters->gradient[i],
                 1e-10 * (1 + fabs(host->parameters->gradient[i])));
  assert_ok(MfpPoolDestroy(&pool));
}

// The first three networks have fused kernels, and the others run on the device's tape.
TEST(the_device_agrees_with_the_host)
{
  MfpDeepOnetShape with_cells = CreateShape(MFP_FEATURES_LEARNED, 2, 1),
                   wide = CreateShape(MFP_FEATURES_MOMENTS, 1, 1);

  with_cells.discontinuity_count = 2;
  with_cells.discontinuities = (double[]){0.2, 0.7};
  wide.settings.width = 70;
  CompareDeviceWithHost(CreateShape(MFP_FEATURES_MOMENTS, 2, 3), 301);
  CompareDeviceWithHost(CreateShape(MFP_FEATURES_MIXED, 2, 3), 77);
  CompareDeviceWithHost(CreateShape(MFP_FEATURES_LEARNED, 2, 3), 150);
  CompareDeviceWithHost(with_cells, 77);
  CompareDeviceWithHost(wide, 1100);
  CompareDeviceWithHost(CreateShape(MFP_FEATURES_MIXED, 9, 40), 33);
}

TEST(features_are_those_documented)
{
  DeepOnetCase *moments = CreateCase(test_pool, CreateShape(MFP_FEATURES_MOMENTS, 1, 1), 70);
  DeepOnetCase *mixed = CreateCase(test_pool, CreateShape(MFP_FEATURES_MIXED, 1, 1), 70);
  double third_moment = 0, legendre = 0;

  ComputeLoss(moments);
  ComputeLoss(mixed);
  for (int p = 0; p < 70; p++) {
    const double u = mixed->labels[p], x = mixed->states[p];
    third_moment += mixed->weights[p] * (pow(fabs(x) / hypot(0.3, 2), 3) + pow(u, 3));
    legendre += mixed->weights[p] * (6 * u * u - 6 * u + 1) * pow((x - 0.3) / 2, 2);
  }
  assert_close(moments->features[2], third_moment, 1e-13);
  assert_close(mixed->features[1 * 3 + 2], legendre, 1e-13);
}

TEST(output_is_independent_of_the_particle_index)
{
  DeepOnetCase *c = CreateCase(test_pool, CreateShape(MFP_FEATURES_MIXED, 1, 2), 150);

  ComputeLoss(c);
  for (int p = 0; p < 150; p += 7) {
    double y[2];
    assert_ok(MfpDeepOnetApply(c->net, (MfpParticleView){1, &c->labels[p], nullptr, &c->states[p]}, 1.9,
                               c->features, y));
    assert_close(y[0], c->y[p], 1e-12);
    assert_close(y[1], c->y[150 + p], 1e-12);
  }
}

TEST_MAIN(cmocka_unit_test(gradients_match_finite_differences),
          cmocka_unit_test(gradients_match_with_cells_and_without_time_features_or_skip),
          cmocka_unit_test(the_device_agrees_with_the_host), cmocka_unit_test(features_are_those_documented),
          cmocka_unit_test(output_is_independent_of_the_particle_index))

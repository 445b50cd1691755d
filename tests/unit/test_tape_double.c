// Random tapes against finite differences, and the device against the CPU.
#include "nn/layers.h"
#include "support/device.h"

enum { ROW_COUNT = 3, TABLE_SIZE = 4, OPERATION_COUNT = 14, OUTPUT_COUNT = 2 };

/// A tape whose loss is the dot product of its outputs with fixed random numbers.
typedef struct {
  MfpParameters parameters;
  MfpTape tape;
  MfpTensor input, embedding, outputs[OUTPUT_COUNT];
  MfpRandomStream stream;
  MfpTapeRun run;
} TapeCase;

static int SampleInteger(TapeCase *c, int count)
{
  double uniform;

  c->stream.step++;
  MFP_SIMD(MfpRandomUniform)(c->stream, 0, 1, &uniform);
  return (int)(uniform * count);
}

static void FillRandom(uint32_t seed, int64_t row_count, MfpTensor shape, MfpReal *matrix)
{
  for (int64_t row = 0; row < row_count; row++)
    MFP_SIMD(MfpRandomNormal)((MfpRandomStream){.seed = seed}, row * 256, shape->column_count, 1,
                              matrix + row * shape->stride);
}

static MfpParameterBlock *AddBlock(TapeCase *c, int row_count, int column_count)
{
  MfpParameterBlock *block;

  assert_ok(MfpParametersAddBlock(c->parameters, "test", "block", row_count, column_count,
                                  1 / sqrt(row_count + column_count), &block));
  return block;
}

static MfpTensor AddParameter(TapeCase *c, int row_count, int column_count)
{
  return MfpTapeAddParameter(c->tape, AddBlock(c, row_count, column_count));
}

static MfpTensor AddLinear(TapeCase *c, MfpTensor x, int width, MfpTensor addend)
{
  const MfpActivation activation = SampleInteger(c, 3);
  const MfpLinearOptions options = {.activation = activation,
                                    .addend = addend,
                                    .dropout.rate =
                                        activation == MFP_ACTIVATION_SWISH ? 0.25 * SampleInteger(c, 2) : 0};

  if (SampleInteger(c, 2))
    return MfpTapeAddProduct(x, AddParameter(c, width, x->column_count), true, nullptr, options);
  const MfpLinear layer = {.weight = AddBlock(c, x->column_count, width), .bias = AddBlock(c, 1, width)};
  layer.weight->is_weight_matrix = SampleInteger(c, 2);
  return MfpTapeAddLinear(x, layer, options);
}

/// Records one operation on x and z, which have the same shape, and on `row`, which has one row for each
/// sample.
static MfpTensor AddOperation(TapeCase *c, MfpTensor x, MfpTensor z, MfpTensor row)
{
  const int width = x->column_count;
  const MfpTensor others[] = {z, row, AddParameter(c, ROW_COUNT, width), AddParameter(c, 1, width)};

  switch (SampleInteger(c, 7)) {
  case 0: return AddLinear(c, x, width, nullptr);
  case 1: return AddLinear(c, x, width, z);
  case 2: return MfpTapeAddSum(x, others[SampleInteger(c, 4)]);
  case 3: return MfpTapeAddElementwiseProduct(x, others[SampleInteger(c, 4)]);
  case 4: return MfpTapeAddNormalization(x, others[3], AddParameter(c, 1, width));
  case 5:
    return MfpTapeAddNormalization(x, MfpTapeAddRepeat(row, ROW_COUNT), x == z ? MfpTapeAddSum(z, row) : z);
  default: return MfpTapeAddDropout(x, (MfpDropout){.rate = 0.3, .index = 1});
  }
}

static TapeCase CreateCase(MfpPool pool, uint32_t seed, int64_t sample_count)
{
  static const MfpRandomStream dropout = {.purpose = MFP_DRAW_DROPOUT};
  const int widths[] = {5, 16, 19, 40, 70, 150}, width = widths[seed % 6];
  TapeCase c = {.stream.seed = seed,
                .run = {.sample_count = sample_count, .dropout = &dropout, .policy = seed / 6 % 3}};
  MfpTensor tensors[2 + OPERATION_COUNT];

  assert_ok(MfpParametersCreate(pool, &c.parameters));
  assert_ok(MfpTapeCreate(pool, &c.tape));
  c.input = MfpTapeAddInput(c.tape, 1, 1 + SampleInteger(&c, 20), true);
  MfpTensor row = AddLinear(&c, c.input, width, nullptr);
  tensors[0] = c.embedding = MfpTapeAddEmbedding(c.tape, ROW_COUNT, AddBlock(&c, TABLE_SIZE, width));
  tensors[1] = MfpTapeAddSum(tensors[0], row);
  for (int k = 2; k < 2 + OPERATION_COUNT; k++)
    tensors[k] = AddOperation(&c, tensors[k - 1], tensors[SampleInteger(&c, k)], row);
  MfpTapeMarkOutput(c.outputs[0] =
                        AddLinear(&c, tensors[1 + OPERATION_COUNT], 1 + SampleInteger(&c, 4), nullptr));
  MfpTapeMarkOutput(c.outputs[1] = tensors[SampleInteger(&c, OPERATION_COUNT)]);
  assert_ok(MfpTapeSetUp(c.tape, sample_count + 1));
  assert_ok(MfpParametersSetUp(c.parameters, seed));
  assert_ok(MfpBufferCreate(pool, MfpTapeGetSavedLength(c.tape, c.run.policy, sample_count), &c.run.saved));
  for (int i = 0; i < sample_count * ROW_COUNT; i++)
    c.embedding->indices[i] = SampleInteger(&c, TABLE_SIZE + 1) - 1;
  FillRandom(seed, sample_count, c.input, c.input->values);
  return c;
}

/// Returns the loss, and leaves its derivatives in the outputs' gradients.
static double ComputeLoss(const TapeCase *c)
{
  double loss = 0;

  MfpParametersPackWeights(c->parameters);
  assert_ok(MfpTapeRunForward(c->tape, c->run));
  for (int k = 0; k < OUTPUT_COUNT; k++) {
    MfpTensor y = c->outputs[k];
    FillRandom(k, c->run.sample_count * ROW_COUNT, y, y->gradient);
    for (int64_t i = 0; i < c->run.sample_count * ROW_COUNT * y->stride; i++)
      loss += y->values[i] * y->gradient[i];
  }
  return loss;
}

/// Overwrites the activations that are not saved, restores them, and runs backward.
static double ComputeGradient(const TapeCase *c)
{
  const double loss = ComputeLoss(c);

  assert_ok(MfpTapeRunForward(c->tape, (MfpTapeRun){.sample_count = c->run.sample_count}));
  assert_ok(MfpTapeRestore(c->tape, c->run, false));
  assert_ok(MfpTapeRunBackward(c->tape));
  MfpGetHostArray(c->parameters->gradient, c->parameters->length, MFP_READ);
  return loss;
}

static void CheckDerivative(const TapeCase *c, double *value, double derivative)
{
  const double original = *value, step = 1e-6;

  *value = original + step;
  const double above = ComputeLoss(c);
  *value = original - step;
  const double below = ComputeLoss(c);
  *value = original;
  assert_close(derivative, (above - below) / (2 * step), 1e-5 * (1 + fabs(derivative)));
}

TEST(gradients_of_random_tapes_match_finite_differences)
{
  EACH_ISA ()
    for (uint32_t seed = 0; seed < 36; seed++) {
      TapeCase c = CreateCase(test_pool, seed + 36 * mfp_isa, 1 + seed % 5);
      ComputeGradient(&c);
      CheckDerivative(&c, c.input->values, c.input->gradient[0]);
      for (const MfpParameterBlock *block = c.parameters->blocks; block; block = block->next) {
        const int index =
            SampleInteger(&c, block->row_count) * block->stride + SampleInteger(&c, block->column_count);
        if (block->gradient[index] != 0 || seed % 6 == 0)
          CheckDerivative(&c, &block->value[index], block->gradient[index]);
        for (int i = 0; i < block->row_count * block->stride; i++)
          if (i % block->stride >= block->column_count) assert_true(block->gradient[i] == 0);
      }
    }
}

TEST(the_device_agrees_with_the_cpu)
{
  for (uint32_t seed = 0; seed < 19; seed++) {
    const int sample_count = seed == 18 ? 1400 : 1 + (int)seed % 4; // the last needs two-stage reductions
    const TapeCase host = CreateCase(test_pool, seed, sample_count);
    const double expected_loss = ComputeGradient(&host);
    MfpPool pool = SelectDevice();
    const TapeCase device = CreateCase(pool, seed, sample_count);
    assert_close(ComputeGradient(&device), expected_loss, 1e-9 * (1 + fabs(expected_loss)));
    for (int64_t i = 0; i < host.parameters->length; i++)
      assert_close(device.parameters->gradient[i], host.parameters->gradient[i],
                   1e-9 * (1 + fabs(host.parameters->gradient[i])));
    for (int i = 0; i < sample_count * host.input->stride; i++)
      assert_close(device.input->gradient[i], host.input->gradient[i],
                   1e-9 * (1 + fabs(host.input->gradient[i])));
    assert_ok(MfpPoolDestroy(&pool));
  }
}

TEST(broadcasts_and_dropout_give_the_documented_values)
{
  enum { SAMPLE_COUNT = 200, WIDTH = 16 };
  TapeCase c = {};
  double sum = 0, zero_count = 0;

  assert_ok(MfpParametersCreate(test_pool, &c.parameters));
  assert_ok(MfpTapeCreate(test_pool, &c.tape));
  const MfpParameterBlock *table = AddBlock(&c, TABLE_SIZE, WIDTH), *shared = AddBlock(&c, ROW_COUNT, WIDTH);
  MfpTensor x = MfpTapeAddInput(c.tape, 1, WIDTH, false),
            rows = MfpTapeAddEmbedding(c.tape, ROW_COUNT, table);
  MfpTensor y = MfpTapeAddElementwiseProduct(MfpTapeAddSum(rows, MfpTapeAddParameter(c.tape, shared)), x);
  MfpTensor dropped = MfpTapeAddDropout(y, (MfpDropout){.rate = 0.25});
  MfpTapeMarkOutput(y);
  MfpTapeMarkOutput(dropped);
  assert_ok(MfpTapeSetUp(c.tape, SAMPLE_COUNT));
  assert_ok(MfpParametersSetUp(c.parameters, 0));
  FillRandom(0, SAMPLE_COUNT, x, x->values);
  for (int row = 0; row < SAMPLE_COUNT * ROW_COUNT; row++) rows->indices[row] = row % 5 - 1;
  assert_ok(MfpTapeRunForward(c.tape, (MfpTapeRun){.sample_count = SAMPLE_COUNT, .dropout = &c.stream}));
  const int length = SAMPLE_COUNT * ROW_COUNT * WIDTH;
  for (int i = 0; i < length; i++) {
    const int row = i / WIDTH, column = i % WIDTH;
    const double embedded = row % 5 ? table->value[(row % 5 - 1) * WIDTH + column] : 0;
    assert_close(y->values[i],
                 (embedded + shared->value[i % (ROW_COUNT * WIDTH)]) *
                     x->values[row / ROW_COUNT * WIDTH + column],
                 1e-14);
    sum += dropped->values[i] / y->values[i];
    zero_count += dropped->values[i] == 0;
  }
  assert_close(zero_count / length, 0.25, 0.02);
  assert_close(sum / length, 1, 0.027);
}

TEST(incompatible_operands_fail_at_set_up)
{
  MfpTape tape;

  assert_ok(MfpTapeCreate(test_pool, &tape));
  MfpTensor x = MfpTapeAddInput(tape, 2, 3, true);
  MfpTapeMarkOutput(MfpTapeAddRepeat(MfpTapeAddSum(x, MfpTapeAddInput(tape, 2, 4, true)), 2));
  assert_refused(MfpTapeSetUp(tape, 1), "incompatible operands");
}

TEST_MAIN(cmocka_unit_test(gradients_of_random_tapes_match_finite_differences),
          cmocka_unit_test(the_device_agrees_with_the_cpu),
          cmocka_unit_test(broadcasts_and_dropout_give_the_documented_values),
          cmocka_unit_test(incompatible_operands_fail_at_set_up))

/// Compares the evaluator on a device with the interpreter, for every kind of mean, pair and random sample.
#include "formula/calculus.h"
#include "particles/recorder.h"
#include "support/device.h"

#define NETWORKS MFP_FIXTURES "/../../input/networks/"

enum : int { POPULATION_COUNT = 2, MAX_LINE_COUNT = 32, OUTPUT_COUNT = 3 };

static MfpModel ReadModel(MfpPool pool, const char *const lines[])
{
  static const MfpSection *const sections[] = {&mfp_run_section, MFP_MODEL_SECTIONS, nullptr};
  const char *overrides[MAX_LINE_COUNT] = {"run.task=simulate", "model.states=x,y", "equations.initial.x=0"};
  int count = 3;
  MfpDeck deck;
  MfpRun run;
  MfpModel model;

  while (*lines) overrides[count++] = *lines++;
  assert_ok(MfpDeckCreate(pool, PETSC_COMM_WORLD, sections, nullptr, (MfpList){count, overrides}, &deck));
  assert_ok(MfpRunCreate(pool, PETSC_COMM_WORLD, deck, nullptr, false, &run));
  assert_ok(MfpModelCreate(MFP_MODEL_CONTEXT(run), true, &model));
  assert_ok(MfpModelSetUp(model));
  return model;
}

/// Evaluates the drifts, the gradient of drift.x, which has transposed means and swapped pairs, and the mean
/// of the initial states, on the device and on the host.
static void CompareWithHost(MfpPool pool, MfpModel model, int64_t particle_count, int copy_count,
                            double tolerance)
{
  MfpExpr gradient[2];
  MfpLabels labels;
  double *states, *results[2][OUTPUT_COUNT];

  assert_ok(MfpDifferentiate(model->graph, MFP_POPULATION_COUPLED, 1, model->drift,
                             &model->states.variables[1], 2, model->states.variables, gradient));
  assert_ok(MfpLabelsCreate(pool, PETSC_COMM_WORLD, &model->strata, particle_count, copy_count, &labels));
  const MfpOutput outputs[OUTPUT_COUNT] = {
      {.count = 2, .formulas = model->drift},
      {.count = 2, .formulas = gradient, .kind = MFP_OUTPUT_ADDED},
      {.count = 2, .formulas = model->initial, .kind = MFP_OUTPUT_SUMMED}};
  const int64_t length = 2 * POPULATION_COUNT * labels.local.count,
                lengths[] = {length, length, 2 * POPULATION_COUNT};
  assert_ok(MfpBufferCreate(pool, length, &states));
  for (int64_t i = 0; i < length; i++) states[i] = sin(1e3 * (double)(i + 7 * labels.local.first) + 1);
  for (int side = 0; side < 2; side++) {
    const MfpEvaluatorPlan plan = {.labels = &labels,
                                   .population_count = POPULATION_COUNT,
                                   .output_count = OUTPUT_COUNT,
                                   .outputs = outputs,
                                   .is_host_only = side == 0};
    MfpInputs inputs = {.step_size = 0.1,
                        .arrays[MFP_STATE] = states,
                        .stream = {.seed = 5, .purpose = MFP_DRAW_INITIAL, .sample = 3}};
    MfpEvaluator evaluator;
    assert_ok(MfpEvaluatorCreate(pool, model, &plan, &evaluator));
    for (int k = 0; k < OUTPUT_COUNT; k++) assert_ok(MfpBufferCreate(pool, lengths[k], &results[side][k]));
    for (; inputs.stream.step < 2; inputs.stream.step++, inputs.time += 0.5)
      assert_ok(MfpEvaluatorRun(evaluator, &inputs, results[side]));
  }
  for (int k = 0; k < OUTPUT_COUNT; k++) {
    const double *actual = MfpGetHostArray(results[1][k], lengths[k], MFP_READ), *expected = results[0][k];
    for (int64_t i = 0; i < lengths[k]; i++)
      assert_close(actual[i], expected[i], tolerance * (1 + fabs(expected[i])));
  }
  assert_ok(MfpBackendSynchronize());
}

TEST(means_match_the_host)
{
  MfpPool pool = SelectDevice();
  MfpModel model = ReadModel(
      pool, (const char *[]){
                "graphons.B=if(u < 0.3, 2, 1 + v)*if(v < 0.6, 1, 3)",
                "graphons.D=if(v < u, 1 + v, 0.2)*(1 + (u < 0.3))",
                "equations.drift.x=t*mean(sin(x))*cos(x) + mean(B, x*mean(D, y*x)) + mean(D, x)*mean(B, 1)",
                "equations.drift.y=mean(B, y) - x", "equations.initial.y=u^2", nullptr});

  CompareWithHost(pool, model, 9001, 1, 1e-12);
  CompareWithHost(pool, model, 3, 1, 1e-12);
  CompareWithHost(pool, model, 700, 2, 1e-12);
  assert_ok(MfpPoolDestroy(&pool));
}

TEST(networks_and_tables_match_the_host)
{
  MfpPool pool = SelectDevice();
  MfpModel model = ReadModel(pool, (const char *[]){"graphons.G=network(\"" NETWORKS "karate.txt\")",
                                                    "equations.drift.x=mean(G, x*y) + pair(G*exp(x' - y))",
                                                    "equations.drift.y=mean(G, y)*table(\"" NETWORKS
                                                    "karate_members.csv\", \"faction\")",
                                                    "equations.initial.y=u", nullptr});
  const char *looped_network = "graphons.G=network(\"" MFP_FIXTURES "/three_nodes.txt\")";
  MfpModel looped = ReadModel(pool, (const char *[]){looped_network, "equations.drift.x=mean(G, x)",
                                                     "equations.drift.y=pair(G*log(abs(x - x')))",
                                                     "equations.initial.y=u", nullptr});

  CompareWithHost(pool, model, 34, 1, 1e-12);
  CompareWithHost(pool, model, 250, 1, 1e-12);
  CompareWithHost(pool, looped, 450, 1, 1e-12);
  assert_ok(MfpPoolDestroy(&pool));
}

TEST(pairs_match_the_host)
{
  MfpPool pool = SelectDevice();
  MfpModel model = ReadModel(pool, (const char *[]){"equations.drift.x=pair((y' - y)/sqrt(1 + (x - x')^2))",
                                                    "equations.drift.y=pair(log(abs(x - x')))",
                                                    "equations.initial.y=u", nullptr});

  CompareWithHost(pool, model, 301, 1, 1e-12);
  CompareWithHost(pool, model, 2, 1, 1e-12);
  assert_ok(MfpPoolDestroy(&pool));
}

/// Normal samples have single precision, and their rounding depends on the compiler's contractions.
TEST(samples_match_the_host)
{
  MfpPool pool = SelectDevice();
  MfpModel model = ReadModel(
      pool, (const char *[]){"equations.drift.x=x", "equations.drift.y=0", "equations.initial.y=u", nullptr});
  MfpGraph *graph = model->graph;

  model->drift[1] = MFP_ZERO;
  for (MfpRole role = MFP_NORMAL; role <= MFP_COMMON_UNIFORM; role++)
    model->drift[1] = MfpAdd(graph, model->drift[1], MfpVariable(graph, role, (int)role % 3));
  CompareWithHost(pool, model, 1001, 1, 2e-6);
  CompareWithHost(pool, model, 1001, 2, 2e-6);
  assert_ok(MfpPoolDestroy(&pool));
}

TEST_MAIN(cmocka_unit_test(means_match_the_host), cmocka_unit_test(networks_and_tables_match_the_host),
          cmocka_unit_test(pairs_match_the_host), cmocka_unit_test(samples_match_the_host))

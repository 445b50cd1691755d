/// Compares each kind of graphon with the direct double sum and with closed-form integrals.
#include "graphon/legendre.h"
#include "graphon/mean.h"
#include "support/unit.h"

#define GRAPHON(name, formula)                                                                   \
  static void name(void *context, int count, const double *us, const double *vs, double *values) \
  {                                                                                              \
    for (int i = 0; i < count; i++) {                                                            \
      const double u = us[i], v = vs[i];                                                         \
      (void)context, (void)u, (void)v;                                                           \
      values[i] = (formula);                                                                     \
    }                                                                                            \
  }

GRAPHON(EvaluateZero, 0)
GRAPHON(EvaluateConstant, 2.5)
GRAPHON(EvaluateSkew, exp(-u *v) + u * v * v)
GRAPHON(EvaluateNarrow, exp(-200 * (u - v) * (u - v)))
GRAPHON(EvaluatePowerLaw, pow(u *v, -0.25))
GRAPHON(EvaluateBlocks, u < 0.2 ? (v < 0.2 ? 2 : 0.75) : (v < 0.2 ? 3 : 0.25))
GRAPHON(EvaluateManyBlocks, floor(40 * u) == floor(40 * v) ? 1 : 0.1)
GRAPHON(EvaluateSmallBlock, 1 + (fabs(u - 0.41) < 0.01 && fabs(v - 0.63) < 0.01))
GRAPHON(EvaluateKinked, fabs(u - 0.3) * cos(v))
GRAPHON(EvaluateMinimum, fmin(u, v))
GRAPHON(EvaluateDecay, exp(-5 * fabs(u - v)) * (1 + u) * (v < 0.6 ? 1 : 2))
GRAPHON(EvaluateCausal, v<u ? 1 + v : v> u ? 0 : (1 + v) / 2)
GRAPHON(EvaluateThreshold, u + v < 1)
GRAPHON(EvaluateBand, fabs(u - v) < 0.1)
GRAPHON(EvaluateDisc, u *u + v * v < 0.64)
GRAPHON(EvaluateUndefined, log(u - v))
GRAPHON(EvaluateNoise, sin(1e6 * u * v))

enum { FIELD_COUNT = 3 };

static MfpGraphon *CreateGraphon(void (*function)(void *, int, const double *, const double *, double *))
{
  MfpGraphon *graphon;
  assert_ok(MfpGraphonCreate(test_pool, PETSC_COMM_WORLD, "G", (MfpGraphonFunction){function}, &graphon));
  return graphon;
}

/// The first two fields are smooth; the last is pseudorandom.
static double EvaluateField(int field, int64_t particle, double u)
{
  return field == 0 ? 1 : field == 1 ? cos(3 * u) : sin(1e3 * (double)(particle * particle));
}

static double ComputeDoubleSum(const MfpGraphon *graphon, const MfpLabels *replicated_labels, bool transposed,
                               int field, double u)
{
  double sum = 0, value;

  for (int64_t j = 0; j < replicated_labels->global_count; j++) {
    const double *v = &replicated_labels->u[j];
    graphon->function.evaluate(graphon->function.context, 1, transposed ? v : &u, transposed ? &u : v,
                               &value);
    sum += replicated_labels->weight[j] * value * EvaluateField(field, j, *v);
  }
  return sum;
}

/// Projects in blocks of 37 particles, and compares a sample of the means with the double sum.
static void CompareWithDoubleSum(const MfpGraphon *graphon, int64_t particle_count, int copy_count,
                                 double tolerance)
{
  MfpLabels labels, replicated_labels;
  double *message, f[37], value;

  assert_ok(MfpLabelsCreate(test_pool, PETSC_COMM_WORLD, &graphon->discontinuities, particle_count,
                            copy_count, &labels));
  assert_ok(MfpLabelsCreate(test_pool, PETSC_COMM_SELF, &graphon->discontinuities, particle_count, copy_count,
                            &replicated_labels));
  for (int transposed = 0; transposed < 2; transposed++) {
    MfpMeanOperator mean;
    assert_ok(MfpMeanCreate(test_pool, graphon, &labels, transposed, FIELD_COUNT, &mean));
    assert_ok(MfpAllocate(test_pool, MfpMeanGetMessageSize(mean), &message));
    for (int repeat = 0; repeat < 2; repeat++) {
      MfpMeanBegin(mean, message);
      for (int64_t first = 0; first < labels.local.count; first += 37)
        for (int field = 0; field < FIELD_COUNT; field++) {
          const int64_t count = PetscMin(37, labels.local.count - first);
          for (int i = 0; i < count; i++)
            f[i] = EvaluateField(field, labels.local.first + first + i, labels.u[first + i]);
          MfpMeanProject(mean, field, first, count, f);
        }
      assert_ok(MfpAllreduceSum(labels.comm, MfpMeanGetMessageSize(mean), message));
      assert_ok(MfpMeanFinish(mean));
    }
    for (int64_t i = 0; i < labels.local.count; i += 1 + particle_count / 40)
      for (int field = 0; field < FIELD_COUNT; field++) {
        MfpMeanEvaluate(mean, field, i, 1, &value);
        assert_close(value, ComputeDoubleSum(graphon, &replicated_labels, transposed, field, labels.u[i]),
                     tolerance);
      }
  }
}

static void CheckFormula(void (*function)(void *, int, const double *, const double *, double *),
                         MfpGraphonKind kind, int discontinuity_count)
{
  const MfpGraphon *graphon = CreateGraphon(function);

  assert_int_equal(graphon->kind, kind);
  assert_int_equal(graphon->discontinuities.cell_count - 1, discontinuity_count);
  CompareWithDoubleSum(graphon, 1201, 1, 2e-8);
  CompareWithDoubleSum(graphon, 700, 2, 2e-8);
  CompareWithDoubleSum(graphon, discontinuity_count + 1, 1, 2e-8);
}

TEST(smooth_graphons_match_the_double_sum)
{
  CheckFormula(EvaluateZero, MFP_GRAPHON_SMOOTH, 0);
  CheckFormula(EvaluateConstant, MFP_GRAPHON_SMOOTH, 0);
  CheckFormula(EvaluateSkew, MFP_GRAPHON_SMOOTH, 0);
  CheckFormula(EvaluateNarrow, MFP_GRAPHON_SMOOTH, 0);
  CheckFormula(EvaluateKinked, MFP_GRAPHON_SMOOTH, 0);
  CheckFormula(EvaluatePowerLaw, MFP_GRAPHON_SMOOTH, 0);
  assert_int_equal(CreateGraphon(EvaluateConstant)->order, 1);
}

TEST(blocks_match_the_double_sum)
{
  CheckFormula(EvaluateBlocks, MFP_GRAPHON_SMOOTH, 1);
  CheckFormula(EvaluateManyBlocks, MFP_GRAPHON_SMOOTH, 39);
  CheckFormula(EvaluateSmallBlock, MFP_GRAPHON_SMOOTH, 4);
  assert_close(CreateGraphon(EvaluateBlocks)->discontinuities.edge[1], 0.2, 1e-16);
}

TEST(diagonal_kinks_match_the_double_sum)
{
  CheckFormula(EvaluateMinimum, MFP_GRAPHON_DIAGONAL, 0);
  CheckFormula(EvaluateDecay, MFP_GRAPHON_DIAGONAL, 1);
  CheckFormula(EvaluateCausal, MFP_GRAPHON_DIAGONAL, 0);
}

/// Compares the Galerkin mean of cos(3 v) with its integral over [low(u), high(u)].
static void CheckIntegral(const MfpGraphon *graphon, void (*limits)(double u, double *low, double *high),
                          double tolerance)
{
  enum { ORDER = 9 };
  MfpMesh mesh;
  MfpGaussRule rule;
  double *matrix, low, high, error = 0;

  assert_ok(MfpMeshCreate(test_pool, 3, &mesh));
  assert_ok(MfpMeshMerge(&mesh, &graphon->mesh));
  assert_ok(MfpGaussRuleCreate(ORDER, &rule));
  const int point_count = mesh.cell_count * ORDER;
  assert_ok(MfpAllocate(test_pool, point_count * point_count, &matrix));
  assert_ok(MfpGraphonDiscretise(graphon, &mesh, ORDER, (MfpRange){0, point_count}, point_count, matrix));
  for (int i = 0; i < point_count; i++) {
    double sum = 0;
    for (int j = 0; j < point_count; j++)
      sum += matrix[i * point_count + j] * cos(3 * MfpCellGetLabel(&mesh, j / ORDER, rule.node[j % ORDER]));
    limits(MfpCellGetLabel(&mesh, i / ORDER, rule.node[i % ORDER]), &low, &high);
    error = hypot(error, (sum - (sin(3 * high) - sin(3 * low)) / 3) *
                             sqrt(rule.weight[i % ORDER] * MfpCellGetWidth(&mesh, i / ORDER) / 2));
  }
  assert_close(error, 0, tolerance);
}

#define LIMITS(name, from, to)                          \
  static void name(double u, double *low, double *high) \
  {                                                     \
    *low = (from), *high = (to);                        \
  }
LIMITS(GetThresholdLimits, 0, 1 - u)
LIMITS(GetBandLimits, fmax(u - 0.1, 0), fmin(u + 0.1, 1))
LIMITS(GetDiscLimits, 0, sqrt(fmax(0.64 - u * u, 0)))
LIMITS(GetLowerTriangleLimits, 0, u)
GRAPHON(EvaluateLowerTriangle, v < u)

TEST(curved_discontinuities_match_their_integrals)
{
  const MfpGraphon *graphons[] = {CreateGraphon(EvaluateThreshold), CreateGraphon(EvaluateBand),
                                  CreateGraphon(EvaluateDisc)};

  CheckIntegral(graphons[0], GetThresholdLimits, 1e-9);
  CheckIntegral(graphons[1], GetBandLimits, 1e-9);
  CheckIntegral(graphons[2], GetDiscLimits, 1e-6);
  CheckIntegral(CreateGraphon(EvaluateLowerTriangle), GetLowerTriangleLimits, 1e-9);
  for (int k = 0; k < 3; k++) {
    assert_int_equal(graphons[k]->kind, MFP_GRAPHON_CURVED);
    // The double sum has a sampling error at the discontinuity.
    CompareWithDoubleSum(graphons[k], 8001, 1, 2e-3);
  }
}

TEST(networks_match_the_double_sum)
{
  enum { NODE_COUNT = 7 };
  const int64_t row_start[NODE_COUNT + 1] = {0, 2, 2, 5, 6, 6, 9, 10}; // Nodes 1 and 4 have no edges.
  const int column[] = {1, 6, 0, 2, 3, 5, 0, 1, 6, 3};
  const double weight[] = {1, 2, 0.5, -1, 3, 7, 1, 1, 4, 2};
  const MfpNetwork network = {
      .node_count = NODE_COUNT, .row_start = row_start, .column = column, .weight = weight};
  const MfpNetwork single = {
      .node_count = 1, .row_start = (int64_t[]){0, 1}, .column = (int[]){0}, .weight = weight};
  MfpGraphon *graphon;
  MfpLabels labels;

  assert_ok(MfpGraphonCreateFromNetwork(test_pool, PETSC_COMM_WORLD, "G", &network, &graphon));
  assert_close(MfpNetworkGetWeight(&network, 2.5 / NODE_COUNT, 3.5 / NODE_COUNT), 3, 0);
  CompareWithDoubleSum(graphon, NODE_COUNT, 1, 1e-13);
  CompareWithDoubleSum(graphon, 38, 2, 1e-13);
  CompareWithDoubleSum(graphon, 1000, 1, 1e-13);
  assert_refused(MfpLabelsCreate(test_pool, PETSC_COMM_WORLD, &graphon->discontinuities, 12, 2, &labels),
                 "at least 14");
  assert_ok(MfpGraphonCreateFromNetwork(test_pool, PETSC_COMM_WORLD, "G", &single, &graphon));
  CompareWithDoubleSum(graphon, 1, 1, 1e-13);
  CompareWithDoubleSum(graphon, 20, 1, 1e-13);
}

TEST(invalid_graphons_are_rejected)
{
  MfpGraphon *graphon;

  assert_refused(
      MfpGraphonCreate(test_pool, PETSC_COMM_WORLD, "G", (MfpGraphonFunction){EvaluateUndefined}, &graphon),
      "not finite");
  assert_refused(
      MfpGraphonCreate(test_pool, PETSC_COMM_WORLD, "G", (MfpGraphonFunction){EvaluateNoise}, &graphon),
      "as a network");
}

TEST(labels_fill_their_strata)
{
  MfpMesh strata;
  MfpLabels labels;
  double mass[3] = {0};

  assert_ok(MfpMeshCreate(test_pool, 1, &strata));
  assert_ok(MfpMeshAddEdges(&strata, 3, (double[]){1e-4, 0.7, 0.7 + 1e-13}));
  assert_int_equal(strata.cell_count, 3);
  assert_ok(MfpLabelsCreate(test_pool, PETSC_COMM_WORLD, &strata, 101, 2, &labels));
  assert_int_equal(labels.global_count, 102);
  for (int64_t i = 0; i < labels.local.count; i++) {
    const int64_t particle = labels.local.first + i;
    mass[MfpMeshFindCell(&strata, labels.u[i])] += labels.weight[i];
    assert_close(MfpLabelsGetLabel(&labels, particle), labels.u[i], 0);
    assert_int_equal(MfpLabelsCountBelow(&labels, labels.u[i]), particle - particle % 2);
  }
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, 3, mass));
  for (int k = 0; k < 3; k++) assert_close(mass[k], MfpCellGetWidth(&strata, k), 1e-14);
}

static PetscErrorCode EvaluateStaircase(void *context, int count, const double *u, double *values)
{
  (void)context;
  for (int i = 0; i < count; i++) {
    values[i] = floor(500 * u[i]) + sin(20 * u[i]);
    values[count + i] = fabs(u[i] - 0.1234) + sqrt(u[i]);
  }
  return PETSC_SUCCESS;
}

TEST(cuts_distinguish_discontinuities_from_kinks)
{
  const MfpLabelFunction function = {.function_count = 2, .evaluate = EvaluateStaircase};
  MfpMesh mesh;
  bool complete;

  assert_ok(MfpMeshCreate(test_pool, 1, &mesh));
  assert_ok(MfpMeshCut(&mesh, &function, MFP_CUT_DISCONTINUITIES, 10, &complete));
  assert_false(complete);
  assert_ok(MfpMeshCut(&mesh, &function, MFP_CUT_DISCONTINUITIES, 1000, &complete));
  assert_true(complete);
  assert_int_equal(mesh.cell_count, 500);
  for (int k = 0; k <= 500; k++) assert_close(mesh.edge[k], k / 500.0, 1e-15);
  assert_ok(MfpMeshCut(&mesh, &function, MFP_CUT_KINKS, 1000, nullptr));
  assert_close(mesh.edge[MfpMeshFindCell(&mesh, 0.1235)], 0.1234, 1e-6);
}

TEST_MAIN(cmocka_unit_test(smooth_graphons_match_the_double_sum),
          cmocka_unit_test(blocks_match_the_double_sum),
          cmocka_unit_test(diagonal_kinks_match_the_double_sum),
          cmocka_unit_test(curved_discontinuities_match_their_integrals),
          cmocka_unit_test(networks_match_the_double_sum), cmocka_unit_test(invalid_graphons_are_rejected),
          cmocka_unit_test(labels_fill_their_strata),
          cmocka_unit_test(cuts_distinguish_discontinuities_from_kinks))

/// Tests the adjoint of a formula model against finite differences, and its random samples.
#include <sys/mman.h>
#include <unistd.h>

#include "model/terms.h"
#include "particles/recorder.h"
#include "support/unit.h"

enum { PARAMETER_COUNT = 4, POPULATION_COUNT = 2, MAX_LINE_COUNT = 32 };

static MfpModel ReadModel(const char *const lines[])
{
  static const MfpSection *const sections[] = {&mfp_run_section, MFP_MODEL_SECTIONS, nullptr};
  const char *all[MAX_LINE_COUNT] = {"run.task=control", "model.steps=4"};
  int count = 2;
  MfpDeck deck;
  MfpRun run;
  MfpModel model;

  while (*lines) all[count++] = *lines++;
  assert_ok(MfpDeckCreate(test_pool, PETSC_COMM_WORLD, sections, nullptr, (MfpList){count, all}, &deck));
  assert_ok(MfpRunCreate(test_pool, PETSC_COMM_WORLD, deck, nullptr, false, &run));
  assert_ok(MfpModelCreate(MFP_MODEL_CONTEXT(run), true, &model));
  assert_ok(MfpModelSetUp(model));
  return model;
}

/// a = p0 + p1 x + p2 u Phi, where x is the first state and Phi = E[sin(p3 x)].
typedef struct {
  double value[PARAMETER_COUNT], gradient[PARAMETER_COUNT];
} TestFeedback;

static PetscErrorCode ComputeFeatures(void *context, const MfpPolicyView *view, double *features)
{
  const double *p = ((TestFeedback *)context)->value;
  for (int64_t i = 0; i < view->count; i++) *features += view->weights[i] * sin(p[3] * view->states[i]);
  return PETSC_SUCCESS;
}

static PetscErrorCode ComputeFeaturesAdjoint(void *context, const MfpPolicyView *view,
                                             const double *features_bar, double *states_bar)
{
  TestFeedback *feedback = context;
  for (int64_t i = 0; i < view->count; i++) {
    const double bar = *features_bar * view->weights[i] * cos(feedback->value[3] * view->states[i]);
    feedback->gradient[3] += bar * view->states[i];
    if (states_bar) states_bar[i] += bar * feedback->value[3];
  }
  return PETSC_SUCCESS;
}

static PetscErrorCode EvaluatePolicy(void *context, const MfpPolicyView *view, const double *features,
                                     double *controls)
{
  const double *p = ((TestFeedback *)context)->value;
  for (int64_t i = 0; i < view->count; i++)
    controls[i] = p[0] + p[1] * view->states[i] + p[2] * view->labels[i] * *features;
  return PETSC_SUCCESS;
}

static PetscErrorCode EvaluatePolicyAdjoint(void *context, const MfpPolicyView *view, const double *features,
                                            const double *controls_bar, double *states_bar,
                                            double *features_bar)
{
  TestFeedback *feedback = context;
  for (int64_t i = 0; i < view->count; i++) {
    feedback->gradient[0] += controls_bar[i];
    feedback->gradient[1] += controls_bar[i] * view->states[i];
    feedback->gradient[2] += controls_bar[i] * view->labels[i] * *features;
    states_bar[i] += controls_bar[i] * feedback->value[1];
    *features_bar += controls_bar[i] * feedback->value[2] * view->labels[i];
  }
  return PETSC_SUCCESS;
}

static double ComputeLoss(MfpSystem system, bool save_trajectory)
{
  assert_ok(MfpSystemStart(system, 3, 5, save_trajectory));
  assert_ok(MfpSystemSolve(system));
  double loss = (system->cost[0] + system->cost[1]) / POPULATION_COUNT;
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, 1, &loss));
  return loss;
}

/// The Nash gradient is that of the loss of particles that deviate from a frozen population.
static void CheckGradient(MfpModel model, MfpCoupling coupling, int64_t particle_count, bool antithetic)
{
  TestFeedback feedback = {{0.1, -0.6, 0.5, 0.8}};
  const MfpPolicy policy = {
      1, &feedback, ComputeFeatures, EvaluatePolicy, EvaluatePolicyAdjoint, ComputeFeaturesAdjoint};
  MfpSystemPlan plan = {PETSC_COMM_WORLD, POPULATION_COUNT,  particle_count,          7,
                        antithetic,       .policy = &policy, .save_trajectory = true, .coupling = coupling};
  MfpSystem system, perturbed;

  assert_ok(MfpSystemCreate(test_pool, model, &plan, &system));
  const double loss = ComputeLoss(system, true);
  assert_ok(MfpSystemSolveAdjoint(system, 1.0 / POPULATION_COUNT));
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, PARAMETER_COUNT, feedback.gradient));
  const TestFeedback exact = feedback;

  plan.frozen_population = coupling == MFP_POPULATION_FROZEN ? system : nullptr;
  assert_ok(MfpSystemCreate(test_pool, model, &plan, &perturbed));
  assert_close(ComputeLoss(perturbed, true), loss, 1e-12);
  memset(feedback.gradient, 0, sizeof feedback.gradient);
  assert_ok(MfpSystemSolveAdjoint(perturbed, 1.0 / POPULATION_COUNT));
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, PARAMETER_COUNT, feedback.gradient));
  for (int k = 0; k < PARAMETER_COUNT; k++) {
    const double step = 1e-6;
    feedback.value[k] = exact.value[k] + step;
    const double above = ComputeLoss(perturbed, false);
    feedback.value[k] = exact.value[k] - step;
    const double slope = (above - ComputeLoss(perturbed, false)) / (2 * step);
    feedback.value[k] = exact.value[k];
    assert_true(fabs(slope) > 1e-5);
    assert_close(exact.gradient[k], slope, 1e-7 * (1 + fabs(slope)));
    assert_close(feedback.gradient[k], slope, 1e-7 * (1 + fabs(slope)));
  }
}

static void CheckGradients(const char *const lines[])
{
  MfpModel model = ReadModel(lines);
  CheckGradient(model, MFP_POPULATION_COUPLED, 37, false);
  CheckGradient(model, MFP_POPULATION_FROZEN, 37, false);
  CheckGradient(model, MFP_POPULATION_COUPLED, 6, true);
}

#define LINES(...) ((const char *[]){"model.controls=a", __VA_ARGS__, nullptr})

TEST(SmoothGraphon)
{
  CheckGradients(LINES("graphons.G=exp(-u*v^2)", "equations.z=x - mean(G, x)",
                       "equations.initial.x=1 + 2*u + 0.5*normal()", "equations.drift.x=a - (0.4 + 0.4*u)*z",
                       "equations.diffusion.x=0.3 + exp(u)", "equations.running_cost=2*z^2 + a^2",
                       "equations.terminal_cost=2*z^2"));
}

TEST(ControlsInsideMeansAndDiffusions)
{
  CheckGradients(LINES(
      "graphons.G=if(u < 0.2, 2, 0.5) + if(v < 0.2, u, 0)", "graphons.K=exp(-abs(u - v))*(1 + u)",
      "equations.initial.x=common_normal() + uniform()", "equations.drift.x=a + mean(G, sin(a*x))*cos(x)",
      "equations.diffusion.x=0.2*a + 0.1*mean(x)", "equations.diffusion.x.common=0.3*tanh(x)",
      "equations.running_cost=mean(K, (a - mean(G, x))^2) + mean(a)*a",
      "equations.terminal_cost=(x - mean(x))^2 - x"));
}

TEST(PairsOfVectors)
{
  CheckGradients(LINES("model.states=x, y[2]", "graphons.G=if(v < 0.3, 2, 1 + u)",
                       "equations.initial.x=normal()", "equations.initial.y=u + normal()",
                       "equations.drift.x=a + mean(G, y[1])",
                       "equations.drift.y=pair(G*(y' - y)*a'/sqrt(1 + (x - x')^2 + sum(y'^2)))",
                       "equations.diffusion.y.x=[0.1, 0.3*x]", "equations.diffusion.y=0.2",
                       "equations.running_cost=a^2 + pair(tanh(x*x' + mean(G, x)'))^2",
                       "equations.terminal_cost=pair(norm(y - 2*y'))"));
}

TEST(PairsOnANetwork)
{
  static const char network[] = "graphons.G=network(\"" MFP_FIXTURES "/three_nodes.txt\")";
  CheckGradients(LINES(network, "equations.initial.x=u + normal()",
                       "equations.drift.x=a*mean(G, 1) + pair(G*tanh(x' - 2*x)*a')",
                       "equations.diffusion.x=0.3", "equations.running_cost=a^2 + mean(G^2, sin(x))*x",
                       "equations.terminal_cost=pair(G*cos(x - x'))"));
}

TEST(Bounds)
{
  CheckGradients(LINES("equations.initial.x=0.5*normal()", "equations.drift.x=a + mean(a)",
                       "equations.diffusion.x=0.5", "equations.bounds.a=-0.2 - 0.1*x^2, 0.4",
                       "equations.bounds.x=-1, 0.6 + t*u", "equations.running_cost=a^2 + x",
                       "equations.terminal_cost=(x - 1)^2"));
}

TEST(JumpsReflectionAndDiscount)
{
  CheckGradients(LINES("model.discount=0.7", "equations.initial.x=uniform()", "equations.drift.x=a + mean(x)",
                       "equations.diffusion.x=0.5 + 0.1*x", "equations.rate.x=3",
                       "equations.jump.x=normal(0, 0.3) - x/4 + a/5",
                       "equations.bounds.x=-0.3*mean(x^2), 1.5", "equations.boundary.x=reflect",
                       "equations.running_cost=a^2 + x", "equations.terminal_cost=(x - 1)^2"));
}

TEST(ConstraintsAndDensities)
{
  CheckGradients(
      LINES("model.states=x, y", "model.bandwidth=0.5", "graphons.G=1 + u*v", "equations.initial.x=uniform()",
            "equations.initial.y=normal()", "equations.drift.x=(1 + x^2)*a - 2*cos(y)^2",
            "equations.drift.y=a + x", "equations.diffusion.y=0.5", "equations.bounds.x=0, inf",
            "equations.boundary.x=constrain", "equations.bounds.y=-pi, pi", "equations.boundary.y=periodic",
            "equations.running_cost=a^2 + log(density(y)) + density(G, x)",
            "equations.terminal_cost=density(x, y)"));
}

/// The loss is the cost plus three times the mean of x^2 after the second step.
static double ComputeObservedLoss(MfpModel model, const double values[], double gradient[])
{
  const MfpModelOverrides overrides = {.parameter_values = values, .is_differentiable = gradient};
  const MfpSystemPlan plan = {.comm = PETSC_COMM_WORLD,
                              .population_count = 1,
                              .particle_count = 23,
                              .save_trajectory = gradient,
                              .differentiates_parameters = gradient};
  MfpObservation observation = {.step_index = 2, .weight = 3};
  MfpEvaluator observer;
  MfpSystem system;
  double mean = 0;

  assert_ok(MfpModelRebuild(test_pool, model, overrides, &model));
  assert_ok(MfpSystemCreate(test_pool, model, &plan, &system));
  assert_ok(MfpSystemCreateObserver(
      system, 1, &(MfpOutput){.count = 1, .formulas = model->observables, .kind = MFP_OUTPUT_SUMMED},
      &observer));
  assert_ok(MfpSystemStart(system, 0, 0, gradient));
  while (MfpSystemGetStepIndex(system) < observation.step_index) assert_ok(MfpSystemStep(system));
  assert_ok(MfpSystemObserve(system, observer, (double *[]){&mean}));
  assert_ok(MfpSystemSolve(system));
  double loss = system->cost[0] + observation.weight * mean;
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, 1, &loss));
  if (!gradient) return loss;
  assert_ok(MfpSystemCreateObservationAdjoint(system, model->observables[0], &observation.adjoint));
  assert_ok(MfpSystemSolveObservedAdjoint(system, 1, 1, &observation));
  memcpy(gradient, system->parameter_gradient, model->parameter_count * sizeof *gradient);
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, model->parameter_count, gradient));
  return loss;
}

TEST(ParameterGradients)
{
  enum { COUNT = 6 };
  MfpModel model = ReadModel(
      LINES("graphons.G=exp(-d*abs(u - v)) + d*u", "equations.d=parameter(2)",
            "equations.k=parameter([0.5, 0.8])", "equations.initial.x=k[0]*normal() + u",
            "equations.drift.x=a + mean(G, sin(k[1]*x)) + pair(G*tanh(x - (k[0]*x)'))",
            "equations.policy.a=-parameter(0.4)*x", "equations.diffusion.x=k[1]",
            "equations.bounds.x=-k[1], inf", "equations.boundary.x=reflect", "equations.rate.x=parameter(1)",
            "equations.jump.x=k[0]", "equations.running_cost=d*a^2 + (u < parameter(0.5))",
            "equations.terminal_cost=mean(G, x)^2", "observables.square=d*x^2"));
  double values[COUNT], gradient[COUNT];

  assert_int_equal(model->parameter_count, COUNT);
  for (int k = 0; k < COUNT; k++) values[k] = model->parameters[k].value;
  assert_close(ComputeObservedLoss(model, values, gradient), ComputeObservedLoss(model, values, nullptr),
               1e-12);
  for (int k = 0; k < COUNT; k++) {
    const double step = 1e-5, value = values[k];
    const bool is_biased = strcmp(model->parameters[k].name, "rate.x") == 0 ||
                           strcmp(model->parameters[k].name, "running_cost#1") == 0;
    assert_true(is_biased == (bool)isnan(gradient[k]));
    if (is_biased) continue;
    values[k] = value + step;
    const double above = ComputeObservedLoss(model, values, nullptr);
    values[k] = value - step;
    assert_close(gradient[k], (above - ComputeObservedLoss(model, values, nullptr)) / (2 * step), 1e-5);
    values[k] = value;
  }
}

TEST(ControlsAtTheHorizonAreThoseOfTheLastStep)
{
  MfpModel model =
      ReadModel(LINES("equations.initial.x=1", "equations.drift.x=a", "equations.bounds.a=-0.5*x, inf"));
  TestFeedback feedback = {{0, -1}};
  const MfpPolicy policy = {.feature_count = 1,
                            .context = &feedback,
                            .compute_features = ComputeFeatures,
                            .evaluate_policy = EvaluatePolicy};
  const MfpOutput output = {.count = 1, .formulas = model->controls.variables, .kind = MFP_OUTPUT_SUMMED};
  MfpEvaluator observer;
  MfpSystem system;
  double control = 0;

  assert_ok(MfpSystemCreate(
      test_pool, model,
      &(MfpSystemPlan){
          .comm = PETSC_COMM_WORLD, .population_count = 1, .particle_count = 5, .policy = &policy},
      &system));
  assert_ok(MfpSystemCreateObserver(system, 1, &output, &observer));
  assert_ok(MfpSystemStart(system, 0, 0, false));
  assert_ok(MfpSystemSolve(system));
  assert_ok(MfpSystemObserve(system, observer, (double *[]){&control}));
  assert_ok(MfpAllreduceSum(PETSC_COMM_WORLD, 1, &control));
  assert_close(control, -0.5 * pow(0.875, 3), 1e-14);
}

TEST(FormulasThatBreakThePeriodAreNotDifferentiable)
{
  const struct {
    const char *cost;
    bool is_periodic;
  } cases[] = {
      {"equations.running_cost=a^2 + sin(x)*mean(u*v, cos(x)) + pair(cos(x - x')) + log(density(x))", true},
      {"equations.running_cost=x^2", true},
      {"equations.running_cost=(x - 1)^2", false},
      {"equations.running_cost=cos(x)*mean(x)", false},
      {"equations.running_cost=pair(sin((x - x')/2))", false}};

  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(cases); k++) {
    MfpModel model =
        ReadModel(LINES("equations.initial.x=0", "equations.drift.x=a", "equations.bounds.x=-pi, pi",
                        "equations.boundary.x=periodic", cases[k].cost));
    assert_true(cases[k].is_periodic == !(MfpModelGetTerms(model) & ~MFP_TERMS_DIFFERENTIABLE));
  }
}

/// Steps 2^31 + 2^20 state values. All populations but the last are mapped to the same 8 MiB of memory.
TEST(StatesBeyond32BitIndices)
{
  constexpr int64_t particle_count = 1 << 20;
  constexpr int population_count = (1 << 11) + 1;
  const size_t byte_count = particle_count * sizeof(double), page_size = sysconf(_SC_PAGESIZE);
  const MfpSystemPlan plan = {
      .comm = PETSC_COMM_SELF, .population_count = population_count, .particle_count = particle_count};
  MfpModel model = ReadModel((const char *[]){"equations.initial.x=0", "equations.drift.x=4*u",
                                              "equations.running_cost=4*x", nullptr});
  MfpSystem system = nullptr;
  MfpPool pool;
  int rank_count;

  MPI_Comm_size(PETSC_COMM_WORLD, &rank_count);
  assert_ok(MfpPoolCreate(test_pool, &pool));
  if (rank_count > 1 || MfpSystemCreate(pool, model, &plan, &system))
    skip(); // It needs 16 GiB of address space.
  double *states = MfpSystemGetStates(system), *last = states + (population_count - 1) * particle_count;
  char *start = (char *)states + -(uintptr_t)states % page_size;
  const int memory = memfd_create("states", 0);
  assert_int_equal(ftruncate(memory, (off_t)byte_count), 0);
  for (int p = 0; p < population_count - 2; p++)
    assert_true(mmap(start + p * byte_count, byte_count, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED | MAP_POPULATE, memory, 0) != MAP_FAILED);
  close(memory);
  for (int64_t i = 0; i < particle_count; i++) last[i] = 7;
  assert_ok(MfpSystemStep(system));
  assert_close(system->cost[population_count - 1], 7, 1e-9);
  for (int64_t i = 0; i < particle_count; i++) assert_close(last[i], 7 + system->labels.u[i], 1e-14);
  assert_ok(MfpPoolDestroy(&pool));
}

/// An antithetic pair has one label and opposite samples, and the increments reported to a policy are those
/// of the steps.
TEST(AntitheticPairsAndIncrements)
{
  MfpModel model =
      ReadModel((const char *[]){"equations.initial.x=normal() + uniform()", "equations.drift.x=0",
                                 "equations.diffusion.x=2", "equations.diffusion.x.common=3", nullptr});
  const MfpSystemPlan plan = {PETSC_COMM_WORLD, POPULATION_COUNT, 3000, .antithetic = true};
  double before[3000], idiosyncratic[3000], common[3000];
  MfpSystem system;

  assert_ok(MfpSystemCreate(test_pool, model, &plan, &system));
  assert_ok(MfpSystemStart(system, 0, 0, false));
  const int64_t count = system->labels.local.count;
  memcpy(before, MfpSystemGetStates(system) + count, count * sizeof *before);
  for (int64_t i = 0; i < count; i += 2) {
    assert_close(before[i] + before[i + 1], 1, 1e-14);
    assert_true(before[i] != MfpSystemGetStates(system)[i]);
  }
  assert_ok(MfpSystemStep(system));
  const MfpPolicyView view = {{.size = 0.25}, 1, count};
  MfpSystemSampleIncrements(system, &view, 0, idiosyncratic);
  MfpSystemSampleIncrements(system, &view, 1, common);
  for (int64_t i = 0; i < count; i++)
    assert_close(MfpSystemGetStates(system)[count + i], before[i] + 2 * idiosyncratic[i] + 3 * common[i],
                 1e-14);
}

TEST_MAIN(cmocka_unit_test(SmoothGraphon), cmocka_unit_test(ControlsInsideMeansAndDiffusions),
          cmocka_unit_test(PairsOfVectors), cmocka_unit_test(PairsOnANetwork), cmocka_unit_test(Bounds),
          cmocka_unit_test(FormulasThatBreakThePeriodAreNotDifferentiable),
          cmocka_unit_test(StatesBeyond32BitIndices), cmocka_unit_test(JumpsReflectionAndDiscount),
          cmocka_unit_test(ConstraintsAndDensities), cmocka_unit_test(ParameterGradients),
          cmocka_unit_test(ControlsAtTheHorizonAreThoseOfTheLastStep),
          cmocka_unit_test(AntitheticPairsAndIncrements))

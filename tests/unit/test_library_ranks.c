/// The public library, from a host that starts only MPI. The last test starts PETSc too.
#include <hdf5.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "mfp/mfp.h"
#include "support/scratch_data.h"
#include "support/unit.h"

#define assert_served(call)                              \
  do {                                                   \
    if (call) fail_msg("%s: %s", #call, MfpLastError()); \
  } while (0)

#define assert_fails(call, text)                                                              \
  do {                                                                                        \
    assert_int_equal(call, MFP_FAILED);                                                       \
    if (!strstr(MfpLastError(), text)) fail_msg("\"%s\" lacks \"%s\"", MfpLastError(), text); \
  } while (0)

#define RUN(comm, outcome, ...) \
  MfpRunDeck(comm, nullptr, (const char *[]){__VA_ARGS__, nullptr}, MFP_QUIET, outcome)

#define DECAY                                                                                       \
  "run.task=simulate", "model.states=x", "model.horizon=1", "model.steps=10", "model.particles=64", \
      "equations.initial.x=1", "observables.level=x"
#define STEERING                                                                                \
  "run.task=control", "model.states=x", "model.controls=a", "model.horizon=1", "model.steps=4", \
      "equations.drift.x=a", "equations.running_cost=a^2", "control.paths=512",                 \
      "control.scoring_particles=64", "control.compare=false"

static MPI_Comm team; // ranks 0 and 2 of three are one team, and rank 1 is another, each in its own directory
static int member, members, team_number;

TEST(teams_run_different_decks_again_and_again)
{
  MfpRunOutcome outcome;
  double level, ranks;
  char drift[64];

  for (int rate = 1 + 2 * team_number, last = rate + 1 + team_number; rate <= last; rate++) {
    snprintf(drift, sizeof drift, "equations.drift.x=-%d*mean(x)", rate);
    assert_served(RUN(team, &outcome, DECAY, drift));
    assert_true(outcome.finished);
    assert_served(MfpSummaryRead(team, outcome.folder, "observables.level", &level));
    assert_served(MfpSummaryRead(team, outcome.folder, "ranks", &ranks));
    assert_close(level, pow(1 - rate / 10.0, 10), 1e-14);
    assert_close(ranks, members, 0);
    assert_false(PetscInitializeCalled);
  }
  assert_fails(MfpSummaryRead(team, outcome.folder, "observables.leval", &level), "no number named");
  assert_fails(MfpSummaryRead(team, "nowhere", "cost", &level), "nowhere");
}

TEST(a_failed_or_stopped_run_leaves_the_host_able_to_go_on)
{
  MfpRunOutcome outcome;

  assert_fails(MfpRunDeck(team, "absent.in", nullptr, MFP_QUIET, nullptr), "absent.in");
  assert_fails(MfpRunDeck(MPI_COMM_NULL, "absent.in", nullptr, 0, nullptr), "MPI_COMM_NULL");
  assert_fails(RUN(team, &outcome, DECAY, "equations.drift.x=y"), "'y'");
  assert_fails(RUN(team, &outcome, DECAY, "run.output=again", "equations.drift.x=log(u - 0.1)"), "x");
  assert_false(outcome.finished);
  assert_served(
      RUN(team, &outcome, DECAY, "run.output=again", "equations.drift.x=1", "run.wall_limit=0.000001s"));
  assert_false(outcome.finished);
  assert_served(RUN(team, &outcome, DECAY, "run.output=again", "equations.drift.x=1"));
  assert_true(outcome.finished);
  assert_served(MfpRunDeck(team, "again/resolved.in", nullptr, MFP_QUIET | MFP_CHECK_ONLY, &outcome));
  assert_false(outcome.finished);
  assert_int_not_equal(access(outcome.folder, F_OK), 0);
}

static herr_t HostHandler(hid_t stack, void *context)
{
  (void)stack, (void)context;
  return 0;
}

TEST(the_settings_and_messages_of_the_host_are_left_alone)
{
  const struct sigaction ignore = {.sa_handler = SIG_IGN};
  struct sigaction found;
  H5E_auto2_t handler;
  MPI_Request request;
  int received = 0, arrived;

  sigaction(SIGUSR1, &ignore, nullptr);
  H5Eset_auto2(H5E_DEFAULT, HostHandler, nullptr);
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, team, &request);
  assert_served(
      RUN(team, nullptr, STEERING, "equations.initial.x=normal()", "train.iterations=2", "run.output=steer"));
  MPI_Test(&request, &arrived, MPI_STATUS_IGNORE);
  assert_false(arrived);
  MPI_Send(&member, 1, MPI_INT, member, 0, team);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  sigaction(SIGUSR1, nullptr, &found);
  H5Eget_auto2(H5E_DEFAULT, &handler, nullptr);
  assert_true(found.sa_handler == SIG_IGN && handler == HostHandler &&
              uselocale(nullptr) == LC_GLOBAL_LOCALE);
}

// Hourly sales, with a holiday flag that is known ahead. The table's columns are not in the model's order.
enum { SHOPS = 11, HOURS = 160, AHEAD = 3, COLUMNS = 4, TARGETS = 2 };
static const char *const columns[COLUMNS] = {"holiday", "tea", "floors", "coffee"};
static double table[SHOPS][HOURS + AHEAD][COLUMNS], times[HOURS + AHEAD];

static void WriteShops(void)
{
  FILE *file = member == 0 ? fopen("shops.csv", "w") : nullptr;

  if (file) fputs("shop,time,holiday,tea,floors,coffee\n", file);
  for (int shop = 0; shop < SHOPS; shop++)
    for (int hour = 0; hour < HOURS + AHEAD; hour++) {
      double *row = table[shop][hour];
      times[hour] = 1704067200 + 3600 * hour; // from 2024-01-01
      row[0] = (hour + shop) % 5 == 0;
      row[1] = hour < HOURS
                   ? round(100 + 30 * sin(hour * M_PI / 12) + 20 * row[0] + 9 * sin(hour * hour + shop))
                   : NAN;
      row[2] = hour < HOURS ? 2 : NAN;
      row[3] = hour < HOURS && hour % 13 != 1 ? round(50 * shop + 10 * cos(hour * hour * 0.37)) : NAN;
      if (file)
        fprintf(file, "s%02d,2024-01-%02d %02d:00,%g,%g,%g,%g\n", shop, 1 + hour / 24, hour % 24, row[0],
                row[1], row[2], row[3]);
    }
  if (file) fclose(file);
  MPI_Barrier(team);
}

typedef struct {
  double values[3][SHOPS * AHEAD * TARGETS], times[SHOPS][AHEAD];
} Forecasts;

static MfpStatus PredictShops(MfpForecastModel model, int count, const MfpSeriesArrays *series,
                              Forecasts *out)
{
  return MfpForecastModelPredict(
      model, &(MfpForecastInput){COLUMNS, columns, count, series},
      &(MfpForecastOutput){out->values[0], out->values[1], out->values[2], *out->times});
}

static void AssertAsInFile(const Forecasts *forecasts, const char *path)
{
  FILE *file = fopen(path, "r");
  char line[256];
  int count = 0;

  while (fgets(line, sizeof line, file)) {
    char *at = strstr(line, count % TARGETS ? "coffee," : "tea,");
    if (!at) continue;
    at = strchr(at, ',');
    for (int k = 0; k < 3; k++) assert_close(forecasts->values[k][count], strtod(at + 1, &at), 1e-3);
    count++;
  }
  fclose(file);
  assert_int_equal(count, SHOPS * AHEAD * TARGETS);
}

static MfpForecastModel LoadShops(void)
{
  MfpForecastModel model;
  assert_served(MfpForecastModelLoad(team, "shop's model, #1", &model));
  return model;
}

TEST(forecasts_of_arrays_are_those_of_the_program)
{
  MfpSeriesArrays series[SHOPS];
  Forecasts all, one;

  WriteShops();
  assert_served(RUN(team, nullptr, "run.task=forecast", "run.output=shop's model, #1", "data.path=shops.csv",
                    "data.series=shop", "data.known=holiday", "data.horizon=3", "data.context=12",
                    "forecast.predictors=4", "train.iterations=5"));
  if (member == 0) unlink("shops.csv");
  MPI_Barrier(team);
  MfpForecastModel model = LoadShops();
  const MfpForecastModelInfo info = MfpForecastModelGetInfo(model);
  assert_true(info.channels == 3 && info.targets == TARGETS && info.known == 1 && info.context == 12 &&
              info.horizon == AHEAD && info.times == MFP_TIMES_DATES);
  assert_string_equal(info.names[1], "coffee");

  for (int shop = 0; shop < SHOPS; shop++)
    series[shop] = (MfpSeriesArrays){HOURS + AHEAD, *table[shop], times};
  assert_served(PredictShops(model, SHOPS, series, &all));
  AssertAsInFile(&all, "shop's model, #1/forecast.csv");
  for (int lead = 0; lead < AHEAD; lead++) assert_close(all.times[SHOPS - 1][lead], times[HOURS + lead], 0);

  // Ranks make different calls, and the context is all that matters.
  for (int shop = member; shop < SHOPS; shop += 2 + member) {
    const MfpSeriesArrays tail = {12 + AHEAD, table[shop][HOURS - 12], times + HOURS - 12};
    assert_served(PredictShops(model, 1, &tail, &one));
    for (int i = 0; i < AHEAD * TARGETS; i++)
      assert_close(one.values[0][i], all.values[0][shop * AHEAD * TARGETS + i], 1e-3);
  }
  assert_served(MfpForecastModelDestroy(&model));
  assert_null(model);
  assert_served(MfpForecastModelDestroy(&model));
}

TEST(bad_arrays_and_wrong_models_are_refused)
{
  MfpForecastModel model = LoadShops(), other;
  MfpFeedbackModel feedback;
  const MfpSeriesArrays good = {HOURS, *table[0], times};
  Forecasts out;

  assert_fails(MfpForecastModelLoad(team, "absent.h5", &other), "absent.h5");
  assert_fails(MfpForecastModelLoad(team, "empty.h5", &other), "empty.h5");
  assert_fails(MfpForecastModelLoad(team, "steer", &other), "task control");
  assert_fails(MfpForecastModelLoad(team, "steer/results.h5", &other), "a model file is needed");
  assert_fails(MfpFeedbackModelLoad(team, "shop's model, #1", &feedback), "task forecast");
  assert_fails(PredictShops(other, 1, &good, &out), "not loaded");
  assert_fails(PredictShops(model, 2, (MfpSeriesArrays[]){good, {0}}, &out), "series 1 has no rows");
  assert_fails(PredictShops(model, 1, &(MfpSeriesArrays){HOURS, *table[0]}, &out), "needs times");
  assert_fails(PredictShops(model, 1, &(MfpSeriesArrays){1, *table[0], &(double){NAN}}, &out),
               "out of range");
  assert_fails(PredictShops(model, 1, &(MfpSeriesArrays){1, (double[]){0, INFINITY, 2, 1}, times}, &out),
               "tea is infinite in row 0");
  assert_fails(PredictShops(model, 1, &(MfpSeriesArrays){1, (double[]){NAN, NAN, NAN, NAN}, times}, &out),
               "only missing");
  assert_fails(MfpForecastModelPredict(model, &(MfpForecastInput){COLUMNS, nullptr, 1, &good},
                                       &(MfpForecastOutput){0}),
               "name the columns");
  assert_fails(
      MfpForecastModelPredict(model, &(MfpForecastInput){2, columns, 1, &good}, &(MfpForecastOutput){0}),
      "needs the column coffee");
  assert_served(PredictShops(model, 1, &good, &out));
  assert_served(MfpForecastModelDestroy(&model));
  assert_false(PetscInitializeCalled);
}

// Each agent steers towards minus the population's mean m, from a random law. By symmetry the planner moves m
// at the rate -4 m / (1 + 4 (1 - t)), and an agent at the mean moves with it.
TEST(a_feedback_sees_the_law_that_all_ranks_hold)
{
  enum { COUNT = 600 };
  double u[COUNT], x[COUNT], weights[COUNT], a, whole;
  MfpFeedbackModel shared, own;

  assert_served(RUN(team, nullptr, STEERING, "run.output=law",
                    "equations.initial.x=common_normal() + 0.3*normal()",
                    "equations.terminal_cost=(x + mean(x))^2", "train.iterations=300", "model.particles=32",
                    "control.test_laws=0"));
  assert_served(MfpFeedbackModelLoad(team, "law/model.h5", &shared));
  assert_served(MfpFeedbackModelLoad(MPI_COMM_SELF, "law", &own));
  assert_true(MfpFeedbackModelGetInfo(shared).sees_law);
  assert_fails(MfpFeedbackModelEvaluate(own, 0, &(MfpParticles){1, &(double){0.5}, x}, &a), "Observe first");
  for (int side = -1; side <= 1; side += 2) {
    const double mean = 0.6 * side;
    const MfpParticles agent = {1, &(double){0.5}, &mean};
    for (int i = 0; i < COUNT; i++) u[i] = (i + 0.5) / COUNT, x[i] = mean + 0.42 * sin(i), weights[i] = 7;
    const int first = member ? 100 : 0, end = member + 1 < members ? 100 : COUNT;
    assert_served(
        MfpFeedbackModelObserve(shared, &(MfpParticles){end - first, u + first, x + first}, weights));
    assert_served(MfpFeedbackModelObserve(own, &(MfpParticles){COUNT, u, x}, nullptr));
    assert_served(MfpFeedbackModelEvaluate(shared, 0, &agent, &a));
    assert_served(MfpFeedbackModelEvaluate(own, 0, &agent, &whole));
    assert_close(a, whole, 1e-5);
    assert_close(a, -0.8 * mean, 0.05);
  }
  x[0] = member + 1 == members ? NAN : 0;
  assert_fails(MfpFeedbackModelObserve(shared, &(MfpParticles){1, u, x}, nullptr),
               "particle 0 is not finite");
  assert_fails(MfpFeedbackModelObserve(shared, &(MfpParticles){0}, nullptr), "add up to 0");
  assert_fails(MfpFeedbackModelEvaluate(own, 1.5, &(MfpParticles){1, u, u}, &a),
               "outside the feedback's horizon");
  assert_fails(MfpFeedbackModelEvaluate(own, 0, &(MfpParticles){1, &(double){2}, u}, &a), "outside [0, 1]");
  assert_served(MfpFeedbackModelDestroy(&own));
  assert_served(MfpFeedbackModelDestroy(&shared));
}

TEST(bounds_that_are_formulas_hold)
{
  const double u[] = {0.9, 0.2, 0.5}, x[] = {1, -1, 0.5};
  double a[3];
  MfpFeedbackModel model;

  assert_served(RUN(team, nullptr, STEERING, "run.output=bounded", "equations.initial.x=normal()",
                    "equations.bounds.a=5 + t + u + x, 5.001 + t + u + x", "train.iterations=1"));
  assert_served(MfpFeedbackModelLoad(team, "bounded", &model));
  assert_served(MfpFeedbackModelEvaluate(model, 0.25, &(MfpParticles){3, u, x}, a));
  for (int i = 0; i < 3; i++) assert_close(a[i], 5.2505 + u[i] + x[i], 0.000501);
  assert_served(MfpFeedbackModelDestroy(&model));
}

static PetscErrorCode CountErrors(MPI_Comm comm, int line, const char *function, const char *file,
                                  PetscErrorCode code, PetscErrorType type, const char *message, void *errors)
{
  (void)comm, (void)line, (void)function, (void)file, (void)type, (void)message;
  ++*(int *)errors;
  return code;
}

TEST(the_petsc_of_the_host_keeps_running_with_its_own_handler)
{
  int errors = 0, same;

  assert_ok(PetscInitializeNoArguments());
  MPI_Comm_compare(PETSC_COMM_WORLD, MPI_COMM_WORLD, &same);
  assert_int_equal(same, MPI_IDENT);
  assert_ok(PetscPushErrorHandler(CountErrors, &errors));
  assert_served(RUN(team, nullptr, DECAY, "equations.drift.x=2"));
  assert_fails(RUN(team, nullptr, DECAY), "drift.x");
  assert_int_equal(errors, 0);
  assert_true(
      PetscError(PETSC_COMM_SELF, __LINE__, __func__, __FILE__, PETSC_ERR_USER, PETSC_ERROR_INITIAL, " "));
  assert_int_equal(errors, 1);
  assert_true(PetscInitializeCalled);
  assert_ok(PetscFinalize());
}

int main(int argc, char **argv)
{
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(teams_run_different_decks_again_and_again),
      cmocka_unit_test(a_failed_or_stopped_run_leaves_the_host_able_to_go_on),
      cmocka_unit_test(the_settings_and_messages_of_the_host_are_left_alone),
      cmocka_unit_test(forecasts_of_arrays_are_those_of_the_program),
      cmocka_unit_test(bad_arrays_and_wrong_models_are_refused),
      cmocka_unit_test(a_feedback_sees_the_law_that_all_ranks_hold),
      cmocka_unit_test(bounds_that_are_formulas_hold),
      cmocka_unit_test(the_petsc_of_the_host_keeps_running_with_its_own_handler)};
  int rank;

  if (MfpRunDeck(MPI_COMM_WORLD, "early.in", nullptr, 0, nullptr) != MFP_FAILED ||
      !strstr(MfpLastError(), "MPI_Init"))
    return EXIT_FAILURE;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  team_number = rank % 2;
  MPI_Comm_split(MPI_COMM_WORLD, team_number, rank, &team);
  MPI_Comm_rank(team, &member);
  MPI_Comm_size(team, &members);
  if (member == 0) WriteFile("empty.h5", "");
  MPI_Bcast(scratch_directory, sizeof scratch_directory, MPI_CHAR, 0, team);
  if (chdir(scratch_directory) || cmocka_run_group_tests(tests, nullptr, nullptr))
    MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Barrier(team);
  MPI_Comm_free(&team);
  return MPI_Finalize();
}

#include "tasks/operator/operator.h"

#include "base/log.h"
#include "tasks/operator/regression.h"

typedef struct {
  const char *target, *transport;
  int sampling;
  MfpDeepOnetSettings network;
  MfpList sweep;
  int64_t query_count, test_law_count;
} OperatorSettings;

#define KEY(key, field, kind) MFP_KEY(key, OperatorSettings, field, kind)

static const MfpKey keys[] = {
    {KEY("target", target, TEXT), "",
     "the operator to learn: a formula of u, the states, and means over the law"},
    {KEY("sampling", sampling, CHOICE), "random_base",
     "draw the law of y (S2), or keep y uniform and make the transport's draws once for each law (S1)",
     .choices = "random_base|random_transport"},
    {KEY("transport", transport, TEXT), "",
     "the state as a formula of u and y; with several states, one for each"},
    MFP_DEEPONET_KEYS(OperatorSettings, network),
    {KEY("sweep", sweep, LIST), "",
     "further numbers of moments, such as 0, 1, 2, with each of which to train afresh"},
    {KEY("queries", query_count, INTEGER), "64",
     "particles of each law at which training compares network and target", 1, 1e9},
    {KEY("test_laws", test_law_count, INTEGER), "1000", "unseen laws on which the error is measured", 1, 1e7},
    {0}};

const MfpSection mfp_operator_section = {"operator", "learning a function of a particle and its law", keys};

static const MfpTrainSettings default_training = {.iterations = 20000,
                                                  .batch = 16,
                                                  .learning_rate = 0.005,
                                                  .final_rate = 0.001,
                                                  .clip = 3,
                                                  .validate_every = 200};

enum {
  DEFAULT_PARTICLE_COUNT = 987,
  EXAMPLE_LAW_COUNT = 4,
  MAX_MOMENT_COUNT = 64
}; // a Fibonacci number suits the lattice

/// One network: the main one, or one of the sweep.
typedef struct {
  MfpRegression regression;
  MfpTrainer trainer; ///< nullptr if the network is loaded
  double error, max_error;
} OperatorFit;

typedef struct {
  MfpRun run;
  OperatorSettings settings;
  MfpTrainSettings training;
  MfpModel model;
  MfpProcessGrid grid;
  MfpSampler sampler;
  int fit_count;
  OperatorFit *fits; ///< [fit_count] The main fit is last.
} OperatorTask;

static PetscErrorCode ReadSettings(OperatorTask *task)
{
  MfpRun run = task->run;

  PetscFunctionBegin;
  if (run->settings.mode == MFP_MODE_PREDICT)
    PetscCall(MfpDeckRaiseError(run->deck, "run.mode",
                                "an operator is trained or evaluated; predict is for forecasts"));
  PetscCall(MfpModelInheritDeck(MFP_MODEL_CONTEXT(run)));
  PetscCall(MfpDeckInheritSection(run->deck, &mfp_operator_section, run->model_deck));
  PetscCall(MfpDeckReadSection(run->deck, &mfp_operator_section, &task->settings));
  task->training = default_training;
  if (run->settings.mode == MFP_MODE_TRAIN)
    PetscCall(MfpTrainSettingsRead(run->deck, &default_training, &task->training));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateSampler(OperatorTask *task)
{
  MfpRun run = task->run;

  PetscFunctionBegin;
  PetscCall(MfpModelCreate(MFP_MODEL_CONTEXT(run), false, &task->model));
  PetscCall(MfpSamplerRead(task->model, task->settings.sampling, &task->sampler));
  PetscCall(MfpModelSetUp(task->model));
  PetscCall(MfpModelResolveParticleCount(task->model, DEFAULT_PARTICLE_COUNT));
  PetscCall(MfpProcessGridCreate(run->pool, run->comm, run->settings.ranks_per_population,
                                 task->training.batch, task->model->settings.particle_count, &task->grid));
  PetscCall(MfpSamplerSetUp(&task->sampler, task->grid.particle_comm, run->settings.seed));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// The moments depend only on the law of |x|. They are the default where that determines the law: for one
/// state of constant sign under a fixed transport.
static PetscErrorCode ResolveNetwork(OperatorTask *task)
{
  MfpSampler *sampler = &task->sampler;
  MfpDeepOnetSettings defaults = {.features = MFP_FEATURES_MIXED, .moment_count = 4, .rank = 16, .depth = 2};
  double has_sign[2] = {0}; // whether a non-negative and a negative state occur

  PetscFunctionBegin;
  if (task->settings.sampling == MFP_SAMPLING_RANDOM_BASE && task->model->states.count == 1) {
    PetscCall(MfpSamplerSampleLaw(sampler, 0, 0));
    for (int64_t p = 0; p < sampler->labels.local.count; p++) has_sign[sampler->states[p] < 0] = 1;
    PetscCall(MfpAllreduceMax(task->run->comm, 2, has_sign));
    if (has_sign[0] != has_sign[1]) defaults.features = MFP_FEATURES_MOMENTS;
  }
  PetscCall(MfpDeepOnetSettingsResolve(task->run->deck, "operator", &defaults, &task->settings.network));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Adds a fit with a new network or, if `load_saved` is set, with the network of run.load.
static PetscErrorCode AddFit(OperatorTask *task, const char *name, int64_t moment_count, bool load_saved)
{
  MfpRun run = task->run;
  const MfpMesh *strata = &task->model->strata;
  MfpDeepOnetShape shape = {task->settings.network, task->model->states.count, task->sampler.target.width,
                            .discontinuity_count = strata->cell_count - 1,
                            .discontinuities = strata->edge + 1};
  OperatorFit *fit = &task->fits[task->fit_count++];
  MfpParameters parameters;
  MfpDeepOnet net;

  PetscFunctionBegin;
  shape.settings.moment_count = moment_count;
  PetscCall(MfpParametersCreate(run->pool, &parameters));
  if (load_saved) PetscCall(MfpDeepOnetLoad(parameters, "operator", run->model, &net));
  else PetscCall(MfpDeepOnetCreate(parameters, "operator", shape, &net));
  MfpCheck(net->shape.state_count == shape.state_count && net->shape.output_count == shape.output_count,
           run->comm, "the saved operator maps %d states to %d values, but this deck has %d and %d",
           net->shape.state_count, net->shape.output_count, shape.state_count, shape.output_count);
  PetscCall(MfpParametersSetUp(parameters, run->settings.seed));
  if (load_saved) PetscCall(MfpParametersLoad(parameters, run->model, "parameters"));
  PetscCall(MfpRegressionCreate(&task->sampler, &task->grid, parameters, net, task->training.batch,
                                task->settings.query_count, &fit->regression));
  if (run->settings.mode == MFP_MODE_TRAIN)
    PetscCall(MfpTrainerCreate(run, name, &task->training, parameters, &mfp_regression_objective,
                               &fit->regression, &fit->trainer));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateFits(OperatorTask *task)
{
  MfpRun run = task->run;
  const MfpList sweep = run->settings.mode == MFP_MODE_TRAIN ? task->settings.sweep : (MfpList){0};
  bool is_added[MAX_MOMENT_COUNT + 1] = {false};

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, sweep.count + 1, &task->fits));
  is_added[task->settings.network.moment_count] = true;
  for (int i = 0; i < sweep.count; i++) {
    const char *name;
    char *end;
    const long moment_count = strtol(sweep.items[i], &end, 10);
    if (*end || end == sweep.items[i] || moment_count < 0 || moment_count > MAX_MOMENT_COUNT)
      PetscCall(MfpDeckRaiseError(run->deck, "operator.sweep", "'%s' is not a whole number from 0 to %d",
                                  sweep.items[i], MAX_MOMENT_COUNT));
    if (is_added[moment_count]) continue;
    is_added[moment_count] = true;
    PetscCall(MfpFormatString(run->pool, &name, "sweep/%ld", moment_count));
    PetscCall(AddFit(task, name, moment_count, false));
  }
  PetscCall(AddFit(task, "train", task->settings.network.moment_count, run->model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static const OperatorFit *GetMainFit(const OperatorTask *task)
{
  return &task->fits[task->fit_count - 1];
}

static int64_t GetMomentCount(const OperatorFit *fit)
{
  return fit->regression.net->shape.settings.moment_count;
}

static PetscErrorCode TrainAndTest(OperatorTask *task, OperatorFit *fit)
{
  MfpRun run = task->run;

  PetscFunctionBegin;
  if (task->fit_count > 1) MfpLog(run->comm, "with operator.moments = %" PRId64 ":", GetMomentCount(fit));
  if (fit->trainer) {
    if (!run->model || fit != GetMainFit(task)) PetscCall(MfpRegressionFitScalings(&fit->regression));
    PetscCall(MfpTrainerRun(fit->trainer, nullptr));
  }
  if (run->stopped) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpRegressionTest(&fit->regression, task->settings.test_law_count, &fit->error, &fit->max_error));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Writes the first test laws, with the target and the main network's value at each particle.
static PetscErrorCode WriteExamples(OperatorTask *task, MfpFile results)
{
  MfpRegression *regression = &task->fits[task->fit_count - 1].regression;
  const MfpSampler *sampler = &task->sampler;
  const int64_t particle_count = sampler->labels.global_count, state_count = task->model->states.count,
                output_count = sampler->target.width;
  const MfpRange local_range = task->grid.batch_rank == 0 ? sampler->labels.local : (MfpRange){0};

  PetscFunctionBegin;
  PetscCall(MfpFileWrite(results, "examples/labels",
                         (MfpSlab){MFP_FLOAT64, 1, {particle_count}, {local_range}, .axes = "particle"},
                         sampler->labels.u));
  for (int64_t law = 0; law < EXAMPLE_LAW_COUNT; law++) {
    const MfpSlab state_slab = {MFP_FLOAT64,
                                3,
                                {EXAMPLE_LAW_COUNT, state_count, particle_count},
                                {{law, 1}, {0, state_count}, local_range},
                                .axes = "law,state,particle"};
    const MfpSlab output_slab = {MFP_FLOAT64,
                                 3,
                                 {EXAMPLE_LAW_COUNT, output_count, particle_count},
                                 {{law, 1}, {0, output_count}, local_range},
                                 .axes = "law,output,particle"};
    PetscCall(MfpRegressionPredict(regression, law));
    PetscCall(MfpFileWrite(results, "examples/states", state_slab, sampler->states));
    PetscCall(MfpFileWrite(results, "examples/target", output_slab, sampler->values));
    PetscCall(MfpFileWrite(results, "examples/prediction", output_slab, regression->prediction));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReportSweep(const OperatorTask *task, MfpFile results)
{
  int64_t moments[MAX_MOMENT_COUNT + 1], count = 0;
  double errors[MAX_MOMENT_COUNT + 1];

  PetscFunctionBegin;
  for (int j = 0; j <= MAX_MOMENT_COUNT; j++)
    for (const OperatorFit *fit = task->fits; fit <= GetMainFit(task); fit++) {
      const char *name;
      if (GetMomentCount(fit) != j) continue;
      moments[count] = j;
      errors[count++] = fit->error;
      PetscCall(MfpFormatString(task->run->pool, &name, "%d", j));
      PetscCall(MfpRunReportReal(task->run, "sweep", name, fit->error));
    }
  PetscCall(MfpFileWrite(results, "sweep/moments", MFP_REPLICATED(MFP_INT64, "network", count), moments));
  PetscCall(
      MfpFileWrite(results, "sweep/relative_error", MFP_REPLICATED(MFP_FLOAT64, "network", count), errors));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteResults(OperatorTask *task)
{
  MfpRun run = task->run;
  const OperatorFit *main_fit = GetMainFit(task);
  MfpFile results, model;

  PetscFunctionBegin;
  PetscCall(MfpRunCreateFile(run, "results.h5", &results));
  for (const OperatorFit *fit = task->fits; main_fit->trainer && fit <= main_fit; fit++)
    PetscCall(MfpTrainerReport(fit->trainer, results));
  PetscCall(MfpRunReportReal(run, nullptr, "relative_error", main_fit->error));
  PetscCall(MfpRunReportReal(run, nullptr, "worst_relative_error", main_fit->max_error));
  if (task->fit_count > 1) PetscCall(ReportSweep(task, results));
  PetscCall(WriteExamples(task, results));
  PetscCall(MfpFileClose(&results));
  if (!main_fit->trainer) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpRunCreateFile(run, "model.h5", &model));
  PetscCall(MfpDeepOnetSave(main_fit->regression.net, model));
  PetscCall(MfpParametersSave(main_fit->regression.parameters, model, "parameters"));
  PetscCall(MfpFileClose(&model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpOperatorRun(MfpRun run)
{
  OperatorTask *task;
  bool proceed;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &task));
  task->run = run;
  PetscCall(ReadSettings(task));
  PetscCall(CreateSampler(task));
  PetscCall(ResolveNetwork(task));
  PetscCall(CreateFits(task));
  MfpLog(run->comm, "operator: %" PRId64 " particles in each law, %d features, %" PRId64 " parameters",
         task->sampler.labels.global_count, GetMainFit(task)->regression.net->feature_count,
         GetMainFit(task)->regression.parameters->parameter_count);
  PetscCall(MfpRunBegin(run, task->model->checksum, &proceed));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);
  for (int i = 0; i < task->fit_count && !run->stopped; i++) PetscCall(TrainAndTest(task, &task->fits[i]));
  if (run->stopped) PetscCall(MfpTrainerReport(GetMainFit(task)->trainer, nullptr));
  else PetscCall(WriteResults(task));
  PetscFunctionReturn(PETSC_SUCCESS);
}

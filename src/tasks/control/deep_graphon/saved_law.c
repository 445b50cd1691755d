#include "tasks/control/deep_graphon/saved_law.h"

#include "base/log.h"

/// Each state's mean, standard deviation and covariance with the standardized label are compared.
enum { MOMENT_COUNT = 3, MIN_PARTICLE_COUNT = 1 << 15 };

/// Relative to the standard deviation. It covers the sampling error between two formulas for one law.
static constexpr double max_moment_difference = 0.03;

static PetscErrorCode CreateSavedModel(MfpPool pool, MfpRun run, MfpModel *model)
{
  static const MfpSection *const sections[] = {&mfp_model_section, &mfp_graphons_section,
                                               &mfp_equations_section, &mfp_observables_section, nullptr};
  MfpModelContext context = {.pool = pool, .comm = run->comm, .saved_deck = run->model_deck};

  PetscFunctionBegin;
  PetscCall(MfpDeckCreate(pool, run->comm, sections, nullptr, (MfpList){}, &context.deck));
  PetscCall(MfpModelInheritDeck(context));
  PetscCall(MfpModelCreate(context, true, model));
  PetscCall(MfpModelSetUp(*model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Allocates and computes moments [states][MOMENT_COUNT] of the initial law.
static PetscErrorCode ComputeInitialMoments(MfpPool pool, MfpModel model, const MfpPolicy *policy,
                                            double **moments)
{
  MfpGraph *graph = model->graph;
  const int count = MOMENT_COUNT * model->states.count;
  const MfpExpr label = MfpScale(
      graph, sqrt(12), MfpSubtract(graph, MfpVariable(graph, MFP_LABEL, 0), MfpConstant(graph, 0.5)));
  const MfpSystemPlan plan = {.comm = model->comm,
                              .population_count = 1,
                              .antithetic = true,
                              .policy = policy,
                              .particle_count =
                                  PetscMax(MIN_PARTICLE_COUNT, 2 * (int64_t)model->strata.cell_count)};
  MfpEvaluator observer;
  MfpExpr *formulas;
  MfpSystem system;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, count, &formulas));
  PetscCall(MfpAllocate(pool, count, moments));
  for (int s = 0; s < model->states.count; s++) {
    const MfpExpr state = model->states.variables[s],
                  centered = MfpSubtract(graph, state, MfpMean(graph, MFP_ONE, false, state));
    formulas[MOMENT_COUNT * s] = state;
    formulas[MOMENT_COUNT * s + 1] = MfpSquare(graph, centered);
    formulas[MOMENT_COUNT * s + 2] = MfpMultiply(graph, label, centered);
  }
  PetscCall(MfpSystemCreate(pool, model, &plan, &system));
  PetscCall(MfpSystemCreateObserver(
      system, 1, &(MfpOutput){.count = count, .formulas = formulas, .kind = MFP_OUTPUT_SUMMED}, &observer));
  PetscCall(MfpSystemStart(system, MFP_SCORING_ITERATION, 0, false));
  PetscCall(MfpSystemObserve(system, observer, moments));
  PetscCall(MfpAllreduceSum(model->comm, count, *moments));
  for (int k = 1; k < count; k += MOMENT_COUNT) (*moments)[k] = sqrt((*moments)[k]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpCheckSavedInitialLaw(MfpControl control, const MfpPolicy *policy)
{
  static const char *const moment_names[MOMENT_COUNT] = {"mean", "standard deviation",
                                                         "covariance with the standardized label"};
  MfpRun run = control->run;
  MfpModel model = control->model, saved_model;
  double *moments, *saved_moments;
  MfpPool pool;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(run->pool, &pool));
  const bool was_quiet = MfpLogSetQuiet(true);
  const PetscErrorCode error_code = CreateSavedModel(pool, run, &saved_model);
  MfpLogSetQuiet(was_quiet);
  // The saved deck may refer to files that have since moved.
  if (MfpErrorIsRecoverable(run, error_code)) {
    MfpLog(run->comm,
           "This feedback suits only the initial law that it was trained on, which cannot be checked: %s",
           MfpErrorGetMessage());
    PetscFunctionReturn(MfpPoolDestroy(&pool));
  }
  PetscCall(error_code);
  PetscCall(ComputeInitialMoments(pool, model, policy, &moments));
  PetscCall(ComputeInitialMoments(pool, saved_model, policy, &saved_moments));
  for (int k = 0; k < MOMENT_COUNT * model->states.count; k++) {
    const double *saved = saved_moments + k - k % MOMENT_COUNT;
    if (fabs(moments[k] - saved_moments[k]) > max_moment_difference * saved[1] + 1e-9 * fabs(saved[0]))
      PetscCall(MfpDeckRaiseError(run->deck, "run.load",
                                  "the saved feedback does not see the law, so it suits only the initial law "
                                  "that it was trained on, but the %s of initial.%s is %.4g, expected %.4g. "
                                  "Train on a random initial law, or continue training with run.mode = train",
                                  moment_names[k % MOMENT_COUNT], model->states.names[k / MOMENT_COUNT],
                                  moments[k], saved_moments[k]));
  }
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(PETSC_SUCCESS);
}

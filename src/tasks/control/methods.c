#include "tasks/control/methods.h"

#include "base/log.h"
#include "particles/stationary.h"
#include "tasks/control/bsde/deep_bsde.h"
#include "tasks/control/deep_graphon/deep_graphon.h"
#include "tasks/control/deep_graphon/verifier.h"
#include "tasks/control/evaluate/score.h"
#include "tasks/control/evaluate/sensitivity.h"
#include "tasks/control/grid_method.h"
#include "tasks/control/riccati/riccati.h"

enum { MAX_RICCATI_UNKNOWNS = 8192 };

/// Resolves model.particles for a method without training, and checks that they resolve the graphons.
static PetscErrorCode ResolveParticles(MfpControl control)
{
  MfpModel model = control->model;
  MfpLabels labels;

  PetscFunctionBegin;
  PetscCall(MfpModelResolveParticleCount(model, MfpModelHasPairs(model) ? 512 : 8192));
  if (model->settings.particle_count < 2 * (int64_t)model->discontinuities.cell_count &&
      control->settings.scoring_particle_count == MFP_AUTO && !control->settings.player_count)
    PetscCall(MfpLabelsCreate(model->pool, model->comm, &model->discontinuities,
                              model->settings.particle_count, 2, &labels));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Methods without training use the task itself as their state.
static PetscErrorCode CreateRiccati(MfpControl control, void **method)
{
  PetscFunctionBegin;
  *method = control;
  PetscCall(MfpRiccatiCreate(control->run->pool, control->model, control->coupling, MAX_RICCATI_UNKNOWNS,
                             control->settings.riccati_time_count, &control->riccati));
  PetscCall(ResolveParticles(control));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SolveRiccati(void *method, MfpStrategy *strategy)
{
  MfpControl control = method;

  PetscFunctionBegin;
  PetscCall(MfpRiccatiSolve(control->riccati));
  strategy->policy = control->reference_policy = MfpRiccatiGetPolicy(control->riccati);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Simulates the Riccati feedback until its law is stationary, and records the observables' averages from
/// then on.
static PetscErrorCode RecordStationaryLaw(MfpControl control, MfpFile results)
{
  MfpRun run = control->run;
  MfpScorePlan plan = MfpScoreGetPlan(control, (MfpStrategy){.policy = control->reference_policy});
  const MfpSystemPlan burn_in = {.comm = run->comm,
                                 .population_count = 1,
                                 .particle_count = plan.particle_count,
                                 .seed = run->settings.seed,
                                 .policy = plan.strategy.policy};

  PetscFunctionBegin;
  PetscCall(MfpStationaryModelCreate(run->pool, control->model, burn_in, &plan.model));
  PetscCall(MfpScoreRecord(control, &plan, results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A stationary problem has no particle scoring, so its cost is the exact one.
static PetscErrorCode ReportRiccati(void *method, MfpFile results)
{
  MfpControl control = method;
  double continuous_cost, discrete_cost;

  PetscFunctionBegin;
  if (MfpModelIsStationary(control->model)) {
    PetscCall(MfpRiccatiComputeCosts(control->riccati, &continuous_cost, &discrete_cost));
    PetscCall(MfpRunReportReal(control->run, nullptr, "cost", continuous_cost));
    PetscCall(MfpRiccatiReport(control->riccati, control->run, results));
    if (control->model->observable_count > 0) PetscCall(RecordStationaryLaw(control, results));
  }
  PetscCall(MfpRunReportText(control->run, nullptr, "verification", "none"));
  PetscCall(MfpRiccatiReportSensitivities(control->riccati, control->run));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateGiven(MfpControl control, void **method)
{
  PetscFunctionBegin;
  *method = control;
  PetscCall(ResolveParticles(control));
  if (!control->model->policy)
    PetscCall(MfpDeckRaiseError(control->run->deck, "control.method",
                                "given needs a formula for each control in [equations], such as policy.%.*s",
                                MfpGetNameLength(control->model->controls.names[0]),
                                control->model->controls.names[0]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AssessGiven(void *method, MfpStrategy *strategy)
{
  return MfpAssessFixedStrategy(method, *strategy);
}

static PetscErrorCode ReportGiven(void *method, MfpFile)
{
  return MfpStrategyReportSensitivities(method, (MfpStrategy){}, nullptr, nullptr);
}

static const MfpControlMethod riccati = {.name = "riccati",
                                         .terms = MFP_RICCATI_TERMS,
                                         .create = CreateRiccati,
                                         .solve = SolveRiccati,
                                         .report = ReportRiccati};
static const MfpControlMethod given = {.name = "given",
                                       .terms = MFP_TERMS_ALL & ~(MFP_TERM_STATIONARY | MFP_TERM_ROOT),
                                       .create = CreateGiven,
                                       .solve = AssessGiven,
                                       .report = ReportGiven};

static const MfpControlMethod *const methods[] = {
    [MFP_METHOD_DEEP_GRAPHON] = &mfp_deep_graphon,
    [MFP_METHOD_DEEP_BSDE] = &mfp_deep_bsde,
    [MFP_METHOD_RICCATI] = &riccati,
    [MFP_METHOD_GIVEN] = &given,
    [MFP_METHOD_GRID] = &mfp_grid_method,
};

static PetscErrorCode CheckTerms(MfpControl control, int kind)
{
  MfpTermSupport support[PETSC_STATIC_ARRAY_LENGTH(methods)];

  // `given` solves nothing, so it is no alternative to the other methods.
  for (int k = 0; k < (int)PETSC_STATIC_ARRAY_LENGTH(methods); k++)
    support[k] = (MfpTermSupport){.name = methods[k]->name,
                                  .terms = k == MFP_METHOD_GIVEN && k != kind ? 0 : methods[k]->terms};
  return MfpModelCheckTerms(control->model, "control.method", PETSC_STATIC_ARRAY_LENGTH(methods), support,
                            kind);
}

static PetscErrorCode CreateMethod(MfpControl control, int kind, void **state)
{
  PetscFunctionBegin;
  control->settings.method = kind;
  PetscCall(CheckTerms(control, kind));
  PetscCall(methods[kind]->create(control, state));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Deep Graphon solves plain diffusions, and any model that it supports if the deck asks for training. Other
/// models take the first method that accepts them, from the most to the least exact.
static PetscErrorCode ChooseMethod(MfpControl control, void **state)
{
  static const MfpMethodKind candidates[] = {MFP_METHOD_RICCATI, MFP_METHOD_GRID, MFP_METHOD_DEEP_GRAPHON};
  MfpRun run = control->run;
  const unsigned terms = MfpModelGetTerms(control->model);
  const bool requests_training =
      MfpDeckIsKeySet(run->deck, "train.iterations") && !(terms & ~mfp_deep_graphon.terms);
  PetscErrorCode error_code = PETSC_SUCCESS;

  PetscFunctionBegin;
  if (terms == 0 || requests_training || run->model)
    PetscFunctionReturn(CreateMethod(control, MFP_METHOD_DEEP_GRAPHON, state));
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(candidates); k++) {
    if (terms & ~methods[candidates[k]]->terms) continue;
    if (error_code)
      MfpLog(run->comm, "not solved by %s: %s", methods[control->settings.method]->name,
             MfpErrorGetMessage());
    error_code = CreateMethod(control, candidates[k], state);
    if (!MfpErrorIsRecoverable(run, error_code)) PetscFunctionReturn(error_code);
  }
  PetscFunctionReturn(error_code ? error_code : CheckTerms(control, MFP_METHOD_DEEP_GRAPHON));
}

PetscErrorCode MfpControlCreateMethod(MfpControl control, const MfpControlMethod **method, void **state)
{
  PetscFunctionBegin;
  if (control->settings.method == MFP_AUTO) {
    PetscCall(ChooseMethod(control, state));
    PetscCall(MfpDeckResolveDefault(control->run->deck, "control.method", "%s",
                                    methods[control->settings.method]->name));
  } else {
    PetscCall(CreateMethod(control, control->settings.method, state));
  }
  *method = methods[control->settings.method];
  PetscFunctionReturn(PETSC_SUCCESS);
}

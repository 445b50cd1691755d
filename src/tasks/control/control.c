#include "tasks/control/control.h"

#include "model/transform.h"
#include "particles/recorder.h"
#include "tasks/control/evaluate/path_checks.h"
#include "tasks/control/evaluate/reference.h"
#include "tasks/control/evaluate/step_checks.h"
#include "tasks/control/evaluate/test_laws.h"
#include "tasks/control/grid/grid.h"
#include "tasks/control/methods.h"
#include "tasks/control/riccati/riccati.h"

/// Fails if the model has no cost, or if no formula depends on a control.
static PetscErrorCode CheckObjective(MfpModel model)
{
  bool has_control = false;
  MfpExpr *formulas;
  int count;

  PetscFunctionBegin;
  PetscCall(MfpModelListFormulas(model->pool, model, MFP_FORMULAS_DYNAMICS, &count, &formulas));
  for (int k = 0; k < count; k++) has_control |= MfpDepends(model->graph, formulas[k], MFP_ON(MFP_CONTROL));
  if (model->running_cost == MFP_ZERO && model->terminal_cost == MFP_ZERO && model->exit_cost == MFP_ZERO)
    PetscCall(MfpDeckRaiseError(model->deck, "run.task",
                                "control needs running_cost or terminal_cost in [equations]"));
  if (!has_control)
    PetscCall(MfpDeckRaiseError(model->deck, "model.controls",
                                "no drift, diffusion, rate or cost holds a control"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadProblem(MfpControl control)
{
  MfpRun run = control->run;

  PetscFunctionBegin;
  if (run->settings.mode != MFP_MODE_TRAIN && run->settings.mode != MFP_MODE_EVALUATE)
    PetscCall(MfpDeckRaiseError(run->deck, "run.mode",
                                "a control is trained or evaluated; predict and backtest are for forecasts"));
  PetscCall(MfpDeckInheritSection(run->deck, &mfp_control_section, run->model_deck));
  PetscCall(MfpDeckReadSection(run->deck, &mfp_control_section, &control->settings));
  if (run->model && control->settings.method >= MFP_METHOD_RICCATI)
    PetscCall(MfpDeckRaiseError(run->deck, "control.method",
                                "only deep_graphon and deep_bsde use the trained model in run.load"));
  PetscCall(MfpModelInheritDeck(MFP_MODEL_CONTEXT(run)));
  control->coupling =
      control->settings.equilibrium == MFP_EQUILIBRIUM_NASH ? MFP_POPULATION_FROZEN : MFP_POPULATION_COUPLED;
  PetscCall(MfpModelCreate(MFP_MODEL_CONTEXT(run), true, &control->model));
  if (control->model->controls.count == 0)
    PetscCall(MfpDeckRaiseError(run->deck, "run.task",
                                "control needs model.controls; a model without any is for simulate"));
  // Labels, weights and states are allocated before MfpRunBegin checks the remaining memory.
  PetscCall(MfpRunCheckMemory(run, "model.particles",
                              0x1p-27 * (double)control->model->settings.particle_count *
                                  (2 + control->model->states.count)));
  PetscCall(MfpModelSetUp(control->model));
  if (control->settings.method != MFP_METHOD_GIVEN) PetscCall(CheckObjective(control->model));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ResolveScoring(MfpControl control, int64_t min_particle_count)
{
  MfpControlSettings *settings = &control->settings;
  const MfpModelSettings *model = &control->model->settings;

  PetscFunctionBegin;
  if (isnan(settings->cost_tolerance))
    settings->cost_tolerance = settings->method == MFP_METHOD_RICCATI ? 1e-3 : 3e-4;
  if (settings->max_path_count == MFP_AUTO)
    settings->max_path_count =
        200000000 / (PetscMax(1, model->step_count) * control->model->states.count) + 1;
  PetscCall(
      MfpDeckResolveDefault(control->run->deck, "control.cost_tolerance", "%.15g", settings->cost_tolerance));
  // Comparing values, and not with `auto`, lets resolved.in reproduce the run.
  const int64_t default_particle_count =
      PetscMax(model->particle_count, min_particle_count / (MfpModelHasPairs(control->model) ? 8 : 1));
  if (settings->scoring_particle_count == MFP_AUTO) settings->scoring_particle_count = default_particle_count;
  control->adapts_scoring_particle_count =
      settings->scoring_particle_count == default_particle_count && !settings->player_count;
  PetscCall(MfpDeckResolveDefault(control->run->deck, "control.scoring_particles", "%" PRId64,
                                  settings->scoring_particle_count));
  PetscCall(MfpDeckResolveDefault(control->run->deck, "control.paths", "%" PRId64, settings->max_path_count));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ScoreAndReport(MfpControl control, MfpStrategy strategy, MfpFile results)
{
  const MfpScorePlan plan = MfpScoreGetPlan(control, strategy);
  MfpScore score;

  PetscFunctionBegin;
  const bool is_optimized =
      control->settings.method != MFP_METHOD_GIVEN && control->run->settings.mode == MFP_MODE_TRAIN;
  if (is_optimized) PetscCall(MfpStrategyCheckClipping(control, strategy));
  PetscCall(MfpScoreStrategy(control, &plan, &score));
  // A pole of the cost on the paths makes its mean undefined, which shows as a large standard error.
  if (is_optimized && !(score.cost_error <= control->settings.tolerance * fabs(score.cost)))
    PetscCall(MfpStrategyCheckSingularities(control, strategy));
  PetscCall(MfpScoreReport(control->run, &plan, &score));
  PetscCall(MfpStrategyReportStepError(control, strategy));
  if (control->riccati) PetscCall(MfpRiccatiReport(control->riccati, control->run, results));
  if (control->grid_solver) PetscCall(MfpGridSolverReport(control->grid_solver, control->run, results));
  PetscCall(MfpScoreRecord(control, &plan, results));
  PetscCall(MfpScoreTestLaws(control, plan, results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpControlRun(MfpRun run)
{
  MfpControl control;
  const MfpControlMethod *method;
  MfpStrategy strategy = {0};
  MfpFile results;
  void *state;
  bool proceed;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &control));
  control->run = run;
  PetscCall(ReadProblem(control));
  PetscCall(MfpReferenceDetectLinearQuadratic(control));
  PetscCall(MfpControlCreateMethod(control, &method, &state));
  PetscCall(ResolveScoring(control, method->min_scoring_particle_count));
  const bool has_horizon = !MfpModelIsStationary(control->model);
  const bool compares = !control->riccati && control->settings.compare && has_horizon;
  if (compares) PetscCall(MfpReferenceCreateRiccati(control));
  if (has_horizon) PetscCall(MfpScoreDeclareMemory(control));
  // [record] is part of the run hash.
  PetscCall(MfpDeckReadSection(run->deck, &mfp_record_section, &(MfpRecordSettings){0}));
  PetscCall(MfpRunBegin(run, control->model->checksum, &proceed));
  if (!proceed) PetscFunctionReturn(PETSC_SUCCESS);

  // The Riccati method solves the time-discrete problem exactly, and reports the continuous cost beside it.
  if (has_horizon && control->settings.method != MFP_METHOD_RICCATI &&
      !(MfpModelGetTerms(control->model) & MFP_TERM_ROOT))
    PetscCall(MfpControlCheckStepStability(control));
  if (compares) PetscCall(MfpReferenceSolveRiccati(control));
  PetscCall(method->solve(state, &strategy));
  PetscCall(MfpRunCreateFile(run, "results.h5", &results));
  if (!run->stopped && has_horizon && !method->reports_scores)
    PetscCall(ScoreAndReport(control, strategy, results));
  if (method->report) PetscCall(method->report(state, results));
  PetscCall(MfpFileClose(&results));
  PetscFunctionReturn(PETSC_SUCCESS);
}

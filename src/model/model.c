/// Reads a model's formulas from the deck.
#include "model/data.h"

#include "formula/switches.h"
#include "model/calls.h"
#include "model/equations.h"
#include "model/terms.h"
#include "model/transform.h"

/// The step size of a stationary problem until a method chooses another.
constexpr double DEFAULT_STEP_SIZE = 0.01;

static PetscErrorCode ReadSettings(MfpDeck deck, MfpModelSettings *settings)
{
  PetscFunctionBegin;
  PetscCall(MfpDeckReadSection(deck, &mfp_model_section, settings));
  if (isfinite(settings->horizon) && !isnan(settings->step_size))
    PetscCall(
        MfpDeckRaiseError(deck, "model.step_size",
                          "model.step_size is for model.horizon = inf; with the horizon %g, set model.steps",
                          settings->horizon));
  if (isfinite(settings->horizon)) settings->step_size = settings->horizon / (double)settings->step_count;
  else if (isnan(settings->step_size)) settings->step_size = DEFAULT_STEP_SIZE;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SnapTimeSwitches(void *graph, int count, MfpExpr formulas[])
{
  return MfpSnapTimeSwitches(graph, count, formulas);
}

/// Parses the deck into `model`, of which the context, the settings and `data` are set.
static PetscErrorCode ParseModel(struct MfpModel_ *model, bool has_dynamics)
{
  MfpModel snapped;
  MfpExpr *dynamics;
  int count;

  PetscFunctionBegin;
  model->alive_state = -1;
  PetscCall(MfpGraphCreate(model->pool, model->comm, &model->graph));
  PetscCall(MfpScopeCreate(model->graph, MfpModelReadData, model, &model->scope));
  model->scope->parse_custom_call = MfpModelParseCall;
  PetscCall(MfpModelDeclareVariables(model));
  PetscCall(MfpModelReadEquations(model, has_dynamics));
  if (!has_dynamics) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpModelParseRootConditions(model->scope));
  PetscCall(MfpModelListFormulas(model->pool, model, MFP_FORMULAS_DYNAMICS, &count, &dynamics));
  PetscCall(MfpModelFindWrapDiscontinuity(model, count, dynamics, &model->has_wrap_discontinuity));
  PetscCall(MfpModelTransformFormulas(model->pool, model, MFP_FORMULAS_ALL, SnapTimeSwitches, model->graph,
                                      &snapped));
  *model = *snapped;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AllocateModel(MfpModelContext context, struct MfpModel_ **model)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(context.pool, 1, model));
  **model = (struct MfpModel_){
      .pool = context.pool, .comm = context.comm, .deck = context.deck, .saved_deck = context.saved_deck};
  PetscCall(MfpAllocate(context.pool, 1, &(*model)->data));
  (*model)->data->definition = *model;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelCreate(MfpModelContext context, bool has_dynamics, MfpModel *created)
{
  struct MfpModel_ *model;

  PetscFunctionBegin;
  PetscCall(AllocateModel(context, &model));
  PetscCall(ReadSettings(model->deck, &model->settings));
  PetscCall(ParseModel(model, has_dynamics));
  *created = model;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelRebuild(MfpPool pool, MfpModel model, MfpModelOverrides overrides, MfpModel *rebuilt)
{
  const MfpModelContext context = {
      .pool = pool, .comm = model->comm, .deck = model->deck, .saved_deck = model->saved_deck};
  struct MfpModel_ *copy;

  PetscFunctionBegin;
  PetscCall(AllocateModel(context, &copy));
  copy->settings = model->settings;
  if (overrides.step_size > 0) copy->settings.step_size = overrides.step_size;
  copy->data->source = model;
  copy->data->overrides = overrides;
  PetscCall(ParseModel(copy, true));
  copy->data->overrides = (MfpModelOverrides){};
  PetscCall(MfpModelSetUp(copy));
  *rebuilt = copy;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpModelInheritDeck(MfpModelContext context)
{
  const MfpSection *sections[] = {&mfp_model_section, &mfp_graphons_section, &mfp_equations_section,
                                  &mfp_observables_section};

  PetscFunctionBegin;
  // A term that a complete model omits is zero, and must not be inherited from the saved model.
  if (MfpDeckIsKeySet(context.deck, "model.states")) PetscFunctionReturn(PETSC_SUCCESS);
  for (size_t i = 0; i < PETSC_STATIC_ARRAY_LENGTH(sections); i++)
    PetscCall(MfpDeckInheritSection(context.deck, sections[i], context.saved_deck));
  PetscFunctionReturn(PETSC_SUCCESS);
}

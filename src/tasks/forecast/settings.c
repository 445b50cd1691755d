#include "tasks/forecast/settings.h"

#include <string.h>

#include "io/text/number.h"

#define KEY(key, field, kind) MFP_KEY(key, MfpForecastSettings, field, kind)

static const MfpKey keys[] = {
    {KEY("agent", agent, CHOICE), "auto",
     "particles is the probabilistic ensemble, and the default; paper is the published point forecaster, and "
     "cylindrical its extension, which any of their keys selects",
     .choices = "cylindrical|paper|particles"},
    {KEY("graphon", graphon, CHOICE), "exponential", "how the labels weigh the predictors' interaction",
     .choices = "exponential|cosinusoidal|none"},
    {KEY("interaction", interaction, CHOICE), "unit",
     "the unit vector between two predictors, or their difference", .choices = "unit|linear"},
    {KEY("start", start, CHOICE), "origin",
     "predictors start together at the forecast origin, or each when observed", .choices = "origin|observed"},
    {KEY("labels", labels, CHOICE), "recent", "the law by which predictors are drawn from the history",
     .choices = "uniform|recent"},
    {KEY("equilibrium", equilibrium, CHOICE), "social",
     "differentiate through the other predictors, or hold them fixed as in fictitious play",
     .choices = "social|nash"},
    {KEY("predictors", predictors, INTEGER), "auto",
     "particles in a population; 0 leaves the cylindrical agent only its finite-rank term", 0, 65536},
    {KEY("width", width, INTEGER), "auto", "units in each layer of the agent", 2, 4096},
    {KEY("blocks", blocks, INTEGER), "auto", "residual blocks of the agent", 1, 32},
    {KEY("steps", steps, INTEGER), "auto", "Euler-Maruyama steps", 1, 100000},
    {KEY("step_growth", step_growth, REAL), "1", "the last step's length over the first's", 0.01, 100},
    {KEY("sigma", sigma, REAL), "0.1",
     "standard deviation of the predictors' noise over the whole clock, in training", 0, 100},
    {KEY("softening", softening, REAL), "0.1", "the distance below which the unit interaction fades", 1e-9,
     100},
    {KEY("label_frequencies", label_frequencies, INTEGER), "0",
     "sines and cosines of its label that the agent also sees", 0, 32},
    {KEY("scaling", scaling, CHOICE), "auto",
     "a further scaling of each window by its own history; by default each view has its own",
     .choices = "training|last|mean|zscore|minmax"},
    {KEY("units", units, CHOICE), "auto",
     "relative measures each window by its own size, as series of very different sizes need",
     .choices = "common|relative"},
    {KEY("loss", loss, CHOICE), "auto",
     "in training; huber counts errors far above ridge regression's only linearly",
     .choices = "squared|huber"},
    {KEY("terminal_weight", terminal_weight, REAL), "0",
     "weight of a further loss on each window's last target", 0, 1e6},
    {KEY("views", views, LIST), "",
     "the cylindrical agent has a population for each of these: joint, centred, residual, mixed, shared, "
     "own; by default all that "
     "suit the "
     "data"},
    {KEY("branch_size", branch_size, REAL), "1", "multiplies the widths of the networks", 0.05, 16},
    {KEY("dropout", dropout, REAL), "1", "multiplies the dropout rates of the networks", 0, 2},
    {KEY("refit", refit, BOOLEAN), "true",
     "after scoring, train again on all rows for model.h5 and forecast.csv; false by default for the point "
     "forecasters"},
    {KEY("history_noise", history_noise, REAL), "0",
     "deviation, in z-scores, of noise added to the test windows' history", 0, 1e3},
    {KEY("training_noise", training_noise, REAL), "0",
     "the same for the training and validation windows, to ready the model for noisier data", 0, 1e3},
    {KEY("noisy_share", noisy_share, REAL), "1", "the share of a history's rows that get either noise", 0, 1},
    {KEY("reference_predictors", reference_predictors, INTEGER), "0",
     "report the Wasserstein distance to a population this large, a multiple of forecast.predictors", 0,
     2048},
    {KEY("scored_windows", scored_windows, INTEGER), "auto",
     "score only so many test windows, evenly spread; by default all", 1, 1e15},
    {KEY("saved_windows", saved_windows, INTEGER), "auto",
     "test windows whose forecasts go in results.h5; by default up to a million values", 1, 1e9},
    {KEY("quantiles", quantiles, LIST), "", "levels, such as 0.1, 0.9; each adds a column to forecast.csv"},
    {KEY("samples", samples, INTEGER), "0", "joint sample paths to write to samples.csv", 0, 1e6},
    {KEY("origins", origins, INTEGER), "3", "rolling origins of run.mode = backtest, one horizon apart", 1,
     1000},
    {KEY("coupling", coupling, TEXT), "auto",
     "the graphon between a panel's series: none, learned, or network(\"file\") on their ids; auto uses a "
     "learned "
     "one if it validates better"},
    {KEY("members", members, LIST), "",
     "the networks of the ensemble: local, regularized, pointwise, joint, centered, mixed; by default those "
     "that suit "
     "the data"},
    {KEY("augmentation", augmentation, REAL), "0.2",
     "the fraction of training histories that get random noise; fewer are also truncated or shifted", 0, 1},
    {0},
};

const MfpSection mfp_forecast_section = {"forecast", "the forecaster", keys, nullptr};

static PetscErrorCode ResolveDefault(MfpDeck deck, const char *key, int64_t default_value, int64_t *value)
{
  PetscFunctionBegin;
  if (*value != MFP_AUTO) PetscFunctionReturn(PETSC_SUCCESS);
  *value = default_value;
  PetscCall(MfpDeckResolveDefault(deck, key, "%" PRId64, default_value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ResolvePointSettings(MfpDeck deck, int horizon, MfpForecastSettings *settings)
{
  PetscFunctionBegin;
  if (!MfpDeckGetEntry(deck, "forecast.refit")) {
    settings->refit = false;
    PetscCall(MfpDeckResolveDefault(deck, "forecast.refit", "false"));
  }
  if (settings->coupling && strcmp(settings->coupling, "auto") != 0 &&
      strcmp(settings->coupling, "none") != 0 && settings->agent != MFP_AGENT_PAPER)
    PetscCall(
        MfpDeckRaiseError(deck, "forecast.coupling",
                          "the cylindrical forecaster cannot couple series; set forecast.agent = particles"));
  const bool paper = settings->agent == MFP_AGENT_PAPER;
  PetscCall(ResolveDefault(deck, "forecast.predictors", paper ? 16 : 4, &settings->predictors));
  PetscCall(ResolveDefault(deck, "forecast.width", paper ? 64 : 16, &settings->width));
  PetscCall(ResolveDefault(deck, "forecast.blocks", paper ? 2 : 1, &settings->blocks));
  PetscCall(ResolveDefault(deck, "forecast.steps", PetscMin(horizon, paper ? 24 : 4), &settings->steps));
  if (settings->loss == MFP_AUTO) {
    settings->loss = paper ? MFP_LOSS_SQUARED : MFP_LOSS_HUBER;
    PetscCall(MfpDeckResolveDefault(deck, "forecast.loss", paper ? "squared" : "huber"));
  }

  if (paper && settings->predictors == 0)
    PetscCall(
        MfpDeckRaiseError(deck, "forecast.predictors", "the paper's agent needs at least one predictor"));

  if (settings->reference_predictors &&
      (settings->predictors == 0 || settings->reference_predictors % settings->predictors))
    PetscCall(MfpDeckRaiseError(deck, "forecast.reference_predictors",
                                "must be a multiple of forecast.predictors, which is %" PRId64,
                                settings->predictors));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A deck that sets a key that only the point forecasters have selects the cylindrical one.
static PetscErrorCode ResolveAgent(MfpDeck deck, MfpForecastSettings *settings)
{
  static const char *const point_keys[] = {"forecast.graphon",
                                           "forecast.interaction",
                                           "forecast.start",
                                           "forecast.labels",
                                           "forecast.equilibrium",
                                           "forecast.predictors",
                                           "forecast.width",
                                           "forecast.blocks",
                                           "forecast.steps",
                                           "forecast.step_growth",
                                           "forecast.sigma",
                                           "forecast.softening",
                                           "forecast.label_frequencies",
                                           "forecast.scaling",
                                           "forecast.units",
                                           "forecast.loss",
                                           "forecast.terminal_weight",
                                           "forecast.views",
                                           "forecast.reference_predictors"};
  bool has_point_key = false;

  PetscFunctionBegin;
  if (settings->agent != MFP_AUTO) PetscFunctionReturn(PETSC_SUCCESS);
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(point_keys); k++)
    has_point_key = has_point_key || MfpDeckIsKeySet(deck, point_keys[k]);
  settings->agent = has_point_key ? MFP_AGENT_CYLINDRICAL : MFP_AGENT_PARTICLES;
  PetscCall(MfpDeckResolveDefault(deck, "forecast.agent", has_point_key ? "cylindrical" : "particles"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseQuantiles(MfpPool pool, MfpDeck deck, MfpForecastSettings *settings)
{
  const MfpList *items = &settings->quantiles;
  double *levels;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, items->count, &levels));
  for (int k = 0; k < items->count; k++) {
    if (!MfpNumberParse(items->items[k], &levels[k]) || !(levels[k] > 0 && levels[k] < 1))
      PetscCall(MfpDeckRaiseError(deck, "forecast.quantiles",
                                  "the level '%s' is not a number strictly between 0 and 1",
                                  items->items[k]));
    for (int j = 0; j < k; j++)
      if (levels[j] == levels[k])
        PetscCall(MfpDeckRaiseError(deck, "forecast.quantiles", "the level %g is listed twice", levels[k]));
  }
  settings->quantile_levels = levels;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastSettingsRead(MfpPool pool, MfpDeck deck, int horizon, MfpForecastSettings *settings)
{
  PetscFunctionBegin;
  PetscCall(MfpDeckReadSection(deck, &mfp_forecast_section, settings));
  PetscCall(ResolveAgent(deck, settings));
  PetscCall(ParseQuantiles(pool, deck, settings));
  if (settings->agent != MFP_AGENT_PARTICLES) PetscCall(ResolvePointSettings(deck, horizon, settings));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpForecastSettingsCheckSaved(MfpDeck deck, const MfpForecastSettings *requested,
                                             const MfpForecastSettings *saved)
{
  // The agent's weights are valid for any positive number of predictors and any number of steps.
  const struct {
    const char *key;
    bool matches;
  } checks[] = {{"forecast.agent", requested->agent == saved->agent},
                {"forecast.coupling", !requested->coupling || !saved->coupling ||
                                          strcmp(requested->coupling, saved->coupling) == 0},
                {"forecast.graphon", requested->graphon == saved->graphon},
                {"forecast.interaction", requested->interaction == saved->interaction},
                {"forecast.start", requested->start == saved->start},
                {"forecast.scaling", requested->scaling == saved->scaling},
                {"forecast.units", requested->units == saved->units},
                {"forecast.width", requested->width == saved->width},
                {"forecast.blocks", requested->blocks == saved->blocks},
                {"forecast.label_frequencies", requested->label_frequencies == saved->label_frequencies},
                {"forecast.predictors", !requested->predictors == !saved->predictors}};
  PetscFunctionBegin;
  for (size_t k = 0; k < PETSC_STATIC_ARRAY_LENGTH(checks); k++)
    if (!checks[k].matches)
      PetscCall(
          MfpDeckRaiseError(deck, checks[k].key, "the model in run.load was trained with another value"));
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/forecast/model/design.h"

#include <string.h>

#include "base/log.h"

/// A series gets an embedding only if it has this many training windows on average.
constexpr int64_t MIN_WINDOWS_PER_EMBEDDING = 150;
constexpr int64_t MAX_EMBEDDED_SERIES_COUNT = 2048;

static PetscErrorCode RaiseCouplingSyntaxError(MfpDeck deck)
{
  return MfpDeckRaiseError(
      deck, "forecast.coupling",
      "expected auto, none, learned or network(\"file\"), with the optional arguments undirected "
      "and transpose");
}

/// Reads the file of network("file", options).
static PetscErrorCode ReadCouplingNetwork(MfpRun run, const char *text, MfpNetwork *network)
{
  MfpNetworkOptions options = {.no_loops = true};
  char file_name[4096], word[16], closing = 0;
  const char *path;
  int length = 0;

  PetscFunctionBegin;
  if (sscanf(text, "network ( \"%4095[^\"]\"%n", file_name, &length) != 1 || !length)
    PetscFunctionReturn(RaiseCouplingSyntaxError(run->deck));
  for (text += length; sscanf(text, " , %15[a-z]%n", word, &length) == 1; text += length) {
    if (strcmp(word, "undirected") == 0) options.undirected = true;
    else if (strcmp(word, "transpose") == 0) options.transpose = true;
    else if (strcmp(word, "normalize") != 0) PetscFunctionReturn(RaiseCouplingSyntaxError(run->deck));
  }
  if (sscanf(text, " %c %n", &closing, &length) != 1 || closing != ')' || text[length])
    PetscFunctionReturn(RaiseCouplingSyntaxError(run->deck));
  PetscCall(MfpDeckLocateFile(run->deck, MfpDeckGetEntry(run->deck, "forecast.coupling"), file_name, &path));
  PetscCall(MfpDeckResolveDefault(run->deck, "forecast.coupling", "network(\"%s\"%s%s)", path,
                                  options.undirected ? ", undirected" : "",
                                  options.transpose ? ", transpose" : ""));
  PetscCall(MfpNetworkRead(run->pool, run->comm, path, options, network));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether the split is by time, so that the series that are scored are also trained on.
static bool TrainsOnScoredSeries(const MfpDataset *data)
{
  int64_t shared_count = 0, scored_count = 0;
  for (const MfpSeries *series = data->series; series < data->series + data->series_count; series++) {
    scored_count += series->cut[3] > series->cut[1];
    shared_count += series->cut[3] > series->cut[1] && series->cut[1] > series->first;
  }
  return 4 * shared_count >= scored_count;
}

/// Sets config->coupling, and `coupled_count` as MfpSelectNetworks takes it.
static PetscErrorCode SelectCoupling(MfpRun run, const MfpDataset *data, const char *text,
                                     MfpEnsembleConfig *config, MfpNetwork *network, int *coupled_count)
{
  PetscFunctionBegin;
  *coupled_count = 0;
  if (!text || strcmp(text, "auto") == 0) {
    *coupled_count = MfpPanelHasCommonTimes(data) && TrainsOnScoredSeries(data);
    config->coupling = *coupled_count ? MFP_PANEL_LEARNED : MFP_PANEL_UNCOUPLED;
  } else if (strcmp(text, "none") != 0) {
    *coupled_count = MFP_MAX_NETWORK_COUNT;
    config->coupling = strcmp(text, "learned") == 0 ? MFP_PANEL_LEARNED : MFP_PANEL_NETWORK;
    if (config->coupling == MFP_PANEL_NETWORK) PetscCall(ReadCouplingNetwork(run, text, network));
    if (data->series_count < 2)
      PetscCall(MfpDeckRaiseError(run->deck, "forecast.coupling",
                                  "coupling needs at least 2 series, and the data has 1; see data.series"));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEnsembleConfigSelect(MfpRun run, const MfpDataset *data,
                                       const MfpForecastSettings *settings, int64_t window_count,
                                       MfpEnsembleConfig *config, MfpNetwork *network)
{
  const bool has_embedding = data->series_count > 1 && data->series_count <= MAX_EMBEDDED_SERIES_COUNT &&
                             window_count >= MIN_WINDOWS_PER_EMBEDDING * data->series_count &&
                             TrainsOnScoredSeries(data);
  MfpFeatureLayout layout;
  int coupled_count;

  PetscFunctionBegin;
  *config = (MfpEnsembleConfig){};
  PetscCall(MfpFeatureConfigSelect(run->pool, run->comm, data, &config->features));
  PetscCall(SelectCoupling(run, data, settings->coupling, config, network, &coupled_count));
  PetscCall(MfpFeatureLayoutCreate(run->pool, data, config->features, &layout));
  PetscCall(MfpSelectNetworks(run->pool, run->deck, settings, &layout, has_embedding, coupled_count,
                              &config->network_count, config->networks));
  if (!has_embedding && !coupled_count) PetscFunctionReturn(PETSC_SUCCESS);
  config->series_names.count = (int)data->series_count;
  PetscCall(MfpAllocate(run->pool, data->series_count, &config->series_names.items));
  for (int64_t s = 0; s < data->series_count; s++)
    config->series_names.items[s] = MfpDatasetGetSeriesName(data, s);
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpEnsembleDescribe(MfpEnsemble ensemble)
{
  static const char *const couplings[] = {[MFP_PANEL_UNCOUPLED] = "none",
                                          [MFP_PANEL_LEARNED] = "a learned graphon",
                                          [MFP_PANEL_NETWORK] = "the network"};
  const MfpFeatureConfig *features = &ensemble->config.features;
  char periods[64] = "none";
  if (features->period_count == 1) snprintf(periods, sizeof periods, "%" PRId64, features->periods[0]);
  if (features->period_count == 2)
    snprintf(periods, sizeof periods, "%" PRId64 " and %" PRId64, features->periods[0], features->periods[1]);
  MfpLog(ensemble->base.comm,
         "model: %d network%s with %" PRId64 " parameters; context %" PRId64
         "; seasonal periods: %s; coupling: %s%s",
         ensemble->config.network_count, ensemble->config.network_count == 1 ? "" : "s",
         ensemble->parameters->parameter_count, features->context, periods,
         couplings[ensemble->config.coupling],
         features->is_heterogeneous ? "; every window has its own scale" : "");
}

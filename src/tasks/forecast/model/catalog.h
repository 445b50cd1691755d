/// The networks that forecast.members can name, and the default choice for a dataset.
#pragma once

#include "tasks/forecast/model/network.h"
#include "tasks/forecast/settings.h"

constexpr int MFP_MAX_NETWORK_COUNT = 12;

/// Selects the networks, with sizes adapted to the data. `coupled_count` is how many of them read the panel's
/// fields: 0, MFP_MAX_NETWORK_COUNT for all, or 1 to append a coupled copy of the first.
PetscErrorCode MfpSelectNetworks(MfpPool pool, MfpDeck deck, const MfpForecastSettings *settings,
                                 const MfpFeatureLayout *layout, bool has_series_embedding, int coupled_count,
                                 int *count, MfpForecastNetworkConfig configs[static MFP_MAX_NETWORK_COUNT]);

#include "tasks/forecast/model/catalog.h"

#include <string.h>

// clang-format off
static const MfpForecastNetworkConfig catalog[] = {
//                 normalization          bins knots  joint   channel decoder  dropout
  {"local",       {MFP_NORMALIZE_WINDOW,  32,  32,    0, 0,   96, 1,  32},     0.1,  0},
  {"regularized", {MFP_NORMALIZE_WINDOW,  24,  8,     0, 0,   48, 1,  32},     0.3,  0.2},
  {"pointwise",   {MFP_NORMALIZE_WINDOW,   4,   2,    0, 0,   16, 1,  48},     0.3,  0.5},
  {"joint",       {MFP_NORMALIZE_DATASET, 12,  32,  128, 2,    0, 0,   0},     0.1,  0},
  {"centered",    {MFP_NORMALIZE_MEAN,    12,  32,  128, 2,    0, 0,   0},     0.1,  0},
  {"mixed",       {MFP_NORMALIZE_LAST,    12,  32,   32, 1,   64, 2,   0},     0.25, 0.15},
};
// clang-format on
constexpr int CATALOG_COUNT = sizeof catalog / sizeof *catalog;

/// Above this number of columns, a joint network has too many parameters for the data.
constexpr int MAX_JOINT_COLUMN_COUNT = 128;

static int64_t ScaleWidth(int64_t width, double factor)
{
  return width ? MfpGetPaddedWidth((int)ceil(factor * (double)width)) : 0;
}

static MfpForecastNetworkConfig AdaptConfig(MfpForecastNetworkConfig config,
                                            const MfpForecastSettings *settings,
                                            const MfpFeatureLayout *layout)
{
  const MfpDataset *data = layout->data;
  MfpForecastNetworkShape *shape = &config.shape;
  if (layout->config.is_heterogeneous) shape->normalization = MFP_NORMALIZE_WINDOW;
  if (shape->joint_width) {
    // Only a decoder sees the known columns and the season at each lead.
    if (layout->known_column_count || (data->target_count == 1 && layout->calendar_feature_count))
      shape->decoder_width = 32;
    shape->bin_count = PetscClipInterval(64 / layout->column_count, shape->bin_count, 32);
  }
  if (!shape->channel_width) {
    shape->bin_count = PetscMin(shape->bin_count, PetscMax(2, 256 / layout->column_count));
    shape->knot_count = PetscMin(shape->knot_count, PetscMax(8, 1024 / data->target_count));
  }
  shape->joint_width = ScaleWidth(shape->joint_width, settings->branch_size);
  shape->channel_width = ScaleWidth(shape->channel_width, settings->branch_size);
  shape->decoder_width = ScaleWidth(shape->decoder_width, settings->branch_size);
  config.dropout *= settings->dropout;
  config.input_dropout *= settings->dropout;
  return config;
}

static MfpList GetDefaultNames(const MfpFeatureLayout *layout)
{
  static const char *single_target[] = {"local", "regularized", "pointwise", "joint"};
  static const char *several_targets[] = {"mixed", "joint", "centered", "regularized", "pointwise"};
  const MfpDataset *data = layout->data;
  if (layout->column_count > MAX_JOINT_COLUMN_COUNT) return (MfpList){3, single_target};
  if (data->target_count > 1) return (MfpList){5, several_targets};
  return (MfpList){layout->config.is_heterogeneous && !data->covariate_count ? 3 : 4, single_target};
}

PetscErrorCode MfpSelectNetworks(MfpPool pool, MfpDeck deck, const MfpForecastSettings *settings,
                                 const MfpFeatureLayout *layout, bool has_series_embedding, int coupled_count,
                                 int *count, MfpForecastNetworkConfig configs[static MFP_MAX_NETWORK_COUNT])
{
  const MfpList names = settings->members.count ? settings->members : GetDefaultNames(layout);
  int use_counts[CATALOG_COUNT] = {};

  PetscFunctionBegin;
  if (names.count >= MFP_MAX_NETWORK_COUNT)
    PetscCall(MfpDeckRaiseError(deck, "forecast.members", "%d networks are listed, and the limit is %d",
                                names.count, MFP_MAX_NETWORK_COUNT - 1));
  for (int i = 0; i < names.count; i++) {
    int k = 0;
    while (k < CATALOG_COUNT && strcmp(names.items[i], catalog[k].name) != 0) k++;
    if (k == CATALOG_COUNT)
      PetscFunctionReturn(MfpDeckRaiseError(
          deck, "forecast.members",
          "'%s' is not one of local, regularized, pointwise, joint, centered and mixed", names.items[i]));
    configs[i] = AdaptConfig(catalog[k], settings, layout);
    configs[i].shape.has_series_embedding = has_series_embedding;
    configs[i].shape.is_coupled = coupled_count > 1;
    if (++use_counts[k] > 1)
      PetscCall(MfpFormatString(pool, &configs[i].name, "%s%d", catalog[k].name, use_counts[k]));
  }
  *count = names.count;
  if (coupled_count != 1) PetscFunctionReturn(PETSC_SUCCESS);
  configs[*count] = configs[0];
  configs[*count].name = "coupled";
  configs[(*count)++].shape.is_coupled = true;
  PetscFunctionReturn(PETSC_SUCCESS);
}

#include "tasks/forecast/point/view.h"

#include <string.h>

#include "kernels/real.h"
#include "tasks/forecast/point/ridge.h"

// clang-format off
static const MfpView catalog[] = {
//              scaling               base               bins level rank  joint    channel  dropout    shift
  {"joint",    MFP_SCALING_TRAINING, MFP_NO_BASE,       12,  false, 32, 128, 2,   0, 0,   0.1, 0.0,  0.1},
  {"centred",  MFP_SCALING_MEAN,     MFP_NO_BASE,       12,  true,  32, 128, 2,   0, 0,   0.1, 0.0,  0.0},
  {"residual", MFP_SCALING_TRAINING, MFP_RIDGE_BEST,    12,  false, 32,  96, 2,   0, 0,   0.3, 0.1,  0.0},
  {"mixed",    MFP_SCALING_LAST,     MFP_NO_BASE,       12,  true,  32,  32, 1,  64, 2,   0.25, 0.15, 0.0},
  {"shared",   MFP_SCALING_TRAINING, MFP_RIDGE_BEST,    96,  false, 112,  0, 0,  96, 1,   0.2, 0.0,  0.7},
  {"own",      MFP_SCALING_ZSCORE,   MFP_RIDGE_CENTRED, 48,  false, 112,  0, 0,  64, 1,   0.2, 0.0,  0.0},
};
// clang-format on
enum { CATALOG_COUNT = sizeof catalog / sizeof *catalog };

/// Above this number of targets, a joint network of all channels has too many parameters for the data.
enum { MAX_JOINT_TARGETS = 64 };

static int64_t ScaleWidth(int64_t width, double factor)
{
  return width ? MfpGetPaddedWidth((int)ceil(factor * (double)width)) : 0;
}

static MfpView AdaptView(MfpView view, const MfpForecastSettings *settings, const MfpDataset *data,
                         int context)
{
  if (!view.channel_width) {
    view.bin_count = PetscMin(view.bin_count, PetscMax(2, 256 / data->channel_count));
    view.rank = PetscMin(view.rank, PetscMax(8, 1024 / data->target_count));
  }
  view.bin_count = PetscMin(view.bin_count, context);
  view.rank = PetscMin(view.rank, data->horizon + 1);
  view.joint_width = ScaleWidth(view.joint_width, settings->branch_size);
  view.channel_width = ScaleWidth(view.channel_width, settings->branch_size);
  view.has_agent = view.joint_width > 0;
  view.dropout *= settings->dropout;
  view.input_dropout *= settings->dropout;
  if (settings->scaling != MFP_AUTO) view.scaling = settings->scaling;
  return view;
}

static MfpList GetDefaultNames(const MfpDataset *data)
{
  static const char *all_names[] = {"joint", "centred", "residual", "mixed", "shared", "own"},
                    *per_channel_names[] = {"shared", "own"}, *mixed_names[] = {"mixed", "shared", "own"};
  if (data->target_count <= MAX_JOINT_TARGETS) return (MfpList){6, all_names};
  return data->channel_count > data->target_count ? (MfpList){3, mixed_names}
                                                  : (MfpList){2, per_channel_names};
}

PetscErrorCode MfpViewsSelect(MfpPool pool, MfpDeck deck, const MfpForecastSettings *settings,
                              const MfpDataset *data, int context, int *count, MfpView views[MFP_MAX_VIEWS])
{
  const MfpList names = settings->views.count ? settings->views : GetDefaultNames(data);
  const char *name_list = "";
  int use_counts[CATALOG_COUNT] = {0};
  PetscFunctionBegin;
  if (settings->agent == MFP_AGENT_PAPER) {
    const int scaling = settings->scaling == MFP_AUTO ? MFP_SCALING_TRAINING : settings->scaling;
    views[0] = (MfpView){.name = "paper", .scaling = scaling, .base = MFP_NO_BASE, .has_agent = true};
    *count = 1;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  if (names.count > MFP_MAX_VIEWS)
    PetscCall(MfpDeckRaiseError(deck, "forecast.views", "at most %d views can be pooled", MFP_MAX_VIEWS));
  for (int v = 0; v < names.count; v++) {
    int k = 0;
    while (k < CATALOG_COUNT && strcmp(names.items[v], catalog[k].name) != 0) k++;
    if (k == CATALOG_COUNT)
      return MfpDeckRaiseError(deck, "forecast.views",
                               "'%s' is not one of joint, centred, residual, mixed, shared and own",
                               names.items[v]);
    views[v] = AdaptView(catalog[k], settings, data, context);
    if (++use_counts[k] > 1)
      PetscCall(MfpFormatString(pool, &views[v].name, "%s%d", catalog[k].name, use_counts[k]));
    PetscCall(MfpFormatString(pool, &name_list, "%s%s%s", name_list, v ? ", " : "", names.items[v]));
  }
  *count = names.count;
  bool has_agent = false;
  for (int v = 0; v < names.count; v++) has_agent |= views[v].has_agent;
  views[0].has_agent |= !has_agent;
  if (!settings->views.count) PetscCall(MfpDeckResolveDefault(deck, "forecast.views", "%s", name_list));
  PetscFunctionReturn(PETSC_SUCCESS);
}

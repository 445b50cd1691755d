#include "tasks/forecast/features/history_features.h"

static MfpAffineMap GetAffineMap(MfpNormalizationKind normalization, const MfpColumnStatistics *statistics,
                                 const MfpColumnHistory *history)
{
  if (normalization == MFP_NORMALIZE_WINDOW) return (MfpAffineMap){.factor = 1};
  MfpAffineMap map = {.offset = normalization == MFP_NORMALIZE_LAST ? history->values[0] : history->mean,
                      .factor = (float)PetscClipInterval(statistics->scale / history->scale, 1e-6, 1e6)};
  // A network does not extrapolate, so a level outside the training range is shifted back to its edge.
  if (normalization == MFP_NORMALIZE_DATASET)
    map.offset = (float)PetscClipInterval(
        (statistics->center + MfpGetLevelExcess(statistics, history) - history->center) / history->scale,
        -1e7, 1e7);
  return map;
}

static void ComputeSummaries(const MfpHistoryFeatures *features, const MfpColumnStatistics *statistics,
                             const MfpColumnHistory *history, MfpAffineMap map, MfpReal *values)
{
  const bool is_equivariant = features->normalization == MFP_NORMALIZE_WINDOW;
  const double level = history->center - MfpGetLevelExcess(statistics, history) - statistics->center;
  const double scale_ratio = history->scale / statistics->scale;
  const float headroom = (float)fmin((history->center - history->lower_bound) / history->scale, 1e3);
  values[0] = 0.7F * logf(history->roughness[0] + 0.01F) + 0.5F;
  values[1] = 0.7F * logf(history->roughness[2] + 0.01F) + 0.5F;
  values[2] = 0.7F * logf(history->standard_deviation / map.factor + 0.05F);
  values[3] = is_equivariant
                  ? history->bound_fraction * 2
                  : MfpCompressFeature((float)(level / statistics->scale + scale_ratio * history->values[0]));
  values[4] = MfpCompressFeature(
      is_equivariant ? history->mean : (float)(level / statistics->scale + scale_ratio * history->mean));
  if (features->summary_count == 5) return;
  values[5] = 0.7F * logf(history->roughness[1] + 0.01F) + 0.5F;
  values[6] = logf(history->roughness[3] + 0.05F) + 0.5F;
  values[7] = 2 / (1 + headroom * headroom / 4);
  values[8] = 2 - 2 * history->observed[0];
  values[9] = 2 * history->bound_fraction;
  values[10] = 4 / sqrtf((float)history->observed_count + 1);
  // The scale of small counts determines their distribution.
  values[11] = history->is_integer ? 1 / (float)history->scale : 0;
}

MfpAffineMap MFP_VARIANT(MfpHistoryFeaturesComputeColumn)(const MfpHistoryFeatures *features, int column,
                                                          const MfpColumnHistory *history, MfpReal *values)
{
  const MfpColumnStatistics *statistics = &features->layout->statistics[column];
  const MfpAffineMap map = GetAffineMap(features->normalization, statistics, history);
  const int bin_count = features->bin_count;
  const float inverse_factor = 1 / map.factor;
  float means[MFP_MAX_BIN_COUNT];
  MFP_VARIANT(MfpComputeBinMeans)(history->values, bin_count, features->edges, means);
  // The gentler compression of the levels keeps them nearly linear over their usual range.
#pragma omp simd
  for (int k = 0; k < bin_count; k++)
    values[k] = 2 * MfpCompressFeature((means[k] - map.offset) * inverse_factor / 2);
  values += bin_count;
#pragma omp simd
  for (int k = 0; k < bin_count - 1; k++) {
    const float difference =
        (means[k] - means[k + 1]) * inverse_factor / (float)features->difference_scales[k];
    values[k] = difference / (1 + fabsf(difference) / 4);
  }
  values += bin_count - 1;
  MFP_VARIANT(MfpComputeBinMeans)(history->observed, features->observed_bin_count, features->observed_edges,
                                  means);
  for (int k = 0; k < features->observed_bin_count; k++) *values++ = means[k] - 0.5F;
  ComputeSummaries(features, statistics, history, map, values);
  return map;
}

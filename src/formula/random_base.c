#include "formula/random_base.h"

enum { BIN_COUNT = 10 };

MfpExpr MfpRandomBaseBuildQuantile(MfpScope *scope, MfpExpr level)
{
  MfpGraph *graph = scope->graph;
  MfpExpr mass[BIN_COUNT], cumulative_mass[BIN_COUNT + 1] = {MFP_ZERO}, quantile_sum = MFP_ZERO;

  // Logarithms of uniform samples, normalized by their sum, are Dirichlet(1).
  for (int k = 0; k < BIN_COUNT; k++) {
    mass[k] = MfpUnary(graph, MFP_LOG, MfpVariable(graph, MFP_COMMON_UNIFORM, scope->sample_count++));
    cumulative_mass[k + 1] = MfpAdd(graph, cumulative_mass[k], mass[k]);
  }
  for (int k = 0; k < BIN_COUNT; k++) {
    const MfpExpr slope = MfpDivide(graph, cumulative_mass[BIN_COUNT], mass[k]),
                  start = MfpDivide(graph, cumulative_mass[k], mass[k]);
    const MfpExpr bin_fraction = MfpSubtract(graph, MfpMultiply(graph, slope, level), start);
    quantile_sum = MfpAdd(graph, quantile_sum, MfpClip(graph, bin_fraction, MFP_ZERO, MFP_ONE));
  }
  return MfpMultiply(graph, MfpConstant(graph, 1.0 / BIN_COUNT), quantile_sum);
}

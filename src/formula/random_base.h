/// The random base law of sampler S2, as a formula. Its density on [0, 1] is constant on each of ten bins,
/// whose masses are Dirichlet(1) and are sampled once for each population.
#pragma once

#include "formula/scope.h"

/// Returns the quantile at `level` of a new random base law. A uniform `level` gives a sample of that law.
MfpExpr MfpRandomBaseBuildQuantile(MfpScope *scope, MfpExpr level);

/// A linear combination of particle arrays, on the current back end.
#pragma once

#include "backend/backend.h"

/// Computes y += a u + b v on arrays [count], none of which overlaps y.
PetscErrorCode MfpAddCombination(int64_t count, double *y, double a, const double *u, double b,
                                 const double *v);

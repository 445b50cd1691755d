/// The integrator of stiff drift for the splitting scheme. States are [populations][components][particles].
#pragma once

#include "base/pool.h"

typedef struct {
  MPI_Comm comm;
  int population_count, component_count;
  int64_t particle_count; ///< On this rank.
  double tolerance;       ///< On every entry, relative to the largest of its component.
  void *context;
  PetscErrorCode (*evaluate_drift)(void *context, double time, const double *states, double *drifts);
  /// Computes jacobian [populations][components][block size][particles], each particle's d drift / d state
  /// within diagonal blocks. It only preconditions, so it may omit the interaction.
  PetscErrorCode (*evaluate_jacobian)(void *context, double time, const double *states, double *jacobian);
} MfpStiffProblem;

static inline int MfpStiffIntegratorGetBlockSize(int component_count)
{
  return component_count <= 16 ? component_count : 1;
}

typedef struct MfpStiffIntegrator_ *MfpStiffIntegrator;

/// Collective.
PetscErrorCode MfpStiffIntegratorCreate(MfpPool pool, const MfpStiffProblem *problem,
                                        MfpStiffIntegrator *created);

/// Collective. Follows the drift from time `from` to `to`, in place.
PetscErrorCode MfpStiffIntegratorAdvance(MfpStiffIntegrator self, double from, double to, double *states);

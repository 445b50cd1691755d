/// The labels and weights of a population's particles, in increasing order and partitioned over its ranks.
///
/// Each stratum has evenly spaced particles whose weights sum to its width, and no particle straddles an edge
/// of the strata. A discontinuity or a network node therefore adds no quadrature error to a sum over
/// particles.
#pragma once

#include "base/ranks.h"
#include "graphon/mesh.h"

typedef struct {
  MPI_Comm comm;
  int64_t global_count;  ///< The number of particles in the population.
  int copy_count;        ///< Consecutive particles on one rank with the same label: 2 for antithetic pairs.
  MfpRange local;        ///< This rank's particles.
  double *u, *weight;    ///< [local.count]; a population's weights sum to 1.
  double uniform_weight; ///< The common weight of all particles, or 0 if the weights differ.
  MfpMesh strata;
  int64_t *stratum_first; ///< [strata.cell_count + 1] each stratum's first particle.
} MfpLabels;

/// Not collective. Rounds `particle_count` up to a multiple of `copy_count`, and fails if a stratum would be
/// empty. `strata` is copied; nullptr means a single stratum.
PetscErrorCode MfpLabelsCreate(MfpPool pool, MPI_Comm comm, const MfpMesh *strata, int64_t particle_count,
                               int copy_count, MfpLabels *labels);

/// Returns the label of the particle with global index `particle`.
double MfpLabelsGetLabel(const MfpLabels *labels, int64_t particle);

/// Returns the number of particles in the population whose label is less than u.
int64_t MfpLabelsCountBelow(const MfpLabels *labels, double u);

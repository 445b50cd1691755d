/// The particle loops of graphon/mean.h: moments on cells of labels, and the evaluation of polynomials on
/// them.
#pragma once

#include <stdint.h>

#include "backend/cpu/simd.h"

/// Consecutive cells and a rank's particles in them. A particle's coordinate in its cell is s in [-1, 1].
typedef struct {
  int count, order;
  int64_t stride;       ///< The distance between the coefficients of consecutive cells.
  const double *edge;   ///< [count + 1]
  const int64_t *first; ///< [count + 1] each cell's first particle.
  const double *u, *weight;
  double uniform_weight;      ///< The common weight of all particles, or 0 if the weights differ.
  bool one_particle_per_cell; ///< The order is 1 and each cell contains one particle.
} MfpCells;

/// Computes moments[cell][b] += sum_i weight_i f_i s_i^b over the particles [first, first + count), the first
/// of which is in `cell`.
MFP_SIMD_DECLARE(void, MfpCellsProject, const MfpCells *cells, int cell, int64_t first, int64_t count,
                 const double *f, double *moments);

/// Computes values_i = sum_a coefficients[cell][a] s_i^a over the particles [first, first + count).
MFP_SIMD_DECLARE(void, MfpCellsEvaluate, const MfpCells *cells, int cell, int64_t first, int64_t count,
                 const double *coefficients, double *values);

/// Replaces f_i, indexed by particle, by sum_ab below[a][b] s_i^a (prefix_moments[b] + sum_j weight_j f_j
/// s_j^b) in one cell. The inner sum includes the cell's particles with lower labels, and half of each with
/// the same label.
MFP_SIMD_DECLARE(void, MfpCellsScan, const MfpCells *cells, int cell, int copy_count, const double *below,
                 const double *prefix_moments, double *f);

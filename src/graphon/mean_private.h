/// The state of a mean operator, which mean.c and mean_device.c share.
#pragma once

#include <petscmat.h>

#include "graphon/mean.h"
#include "graphon/moments.h"

struct MfpMean_ {
  const MfpGraphon *graphon;
  const MfpLabels *labels;
  bool transposed;
  int field_count;
  MfpRange local_cells; ///< The cells that contain this rank's particles.
  MfpCells cells;       ///< The same cells, with their particle ranges.
  int64_t size;         ///< The number of coefficients of a field on the entire mesh.
  int64_t field_stride;
  double *message;      ///< [field_count][size] moments; unused for a network.
  double *moments;      ///< The moments of the first field on the first local cell.
  double *coefficients; ///< The means' coefficients, in the layout of `moments`.

  struct {
    double *below;          ///< [local cells][order][order]
    double *prefix_moments; ///< [field_count][size] this rank's moments, then the sum over lower ranks.
    double *partial;        ///< [field_count][particles] the fields, then their prefix sums in each cell.
  } diagonal;

  struct {
    Mat matrix;            ///< This rank's rows, restricted to the columns that they use.
    Vec rows, columns;     ///< [local nodes][field_count] and [used columns][field_count]
    Vec distributed;       ///< [all nodes][field_count] the moments, or the coefficients if transposed.
    VecScatter scatter;    ///< From `distributed` to `columns`.
    Mat local_rows;        ///< The scalar matrix that `matrix` applies to each field.
    double *column_values; ///< The array of `columns`.
  } network;

  struct MfpMeanDevice *device;
};

/// Collective. Replaces diagonal.prefix_moments by its sum over the lower ranks.
PetscErrorCode MfpMeanScanRanks(MfpMeanOperator mean);

/// Collective. Gathers a network's moments into its columns or, if transposed, sums its columns into the
/// coefficients.
PetscErrorCode MfpMeanExchangeColumns(MfpMeanOperator mean);

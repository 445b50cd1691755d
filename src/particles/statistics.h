/// Weighted statistics of one column x [local particles] in bins of labels. They are computed on the current
/// back end, so that recording does not move the particles. Results are this rank's partial results, on the
/// host.
#pragma once

#include "backend/backend.h"
#include "graphon/labels.h"

typedef struct {
  const MfpLabels *labels;
  int64_t count;
  int64_t *offsets; ///< [count + 1] local particle indices.
  double *weights;  ///< [count] the total weight of each bin, over all ranks.

  // On a device, each bin is cut into slices.
  MfpKernel summarize, count_cells;
  int64_t slice_count;
  struct MfpSliceSummary *summaries; ///< [count][slice_count]
} MfpLabelBins;

/// Collective. Creates `count` bins of equal width.
PetscErrorCode MfpLabelBinsCreate(MfpPool pool, const MfpLabels *labels, int64_t count, MfpLabelBins *bins);

/// Sets moments[bin stride] to the sum of weight x, or of weight (x - centers[bin stride])^2 if `centers` is
/// given.
PetscErrorCode MfpLabelBinsSumMoments(const MfpLabelBins *bins, const double *x, const double *centers,
                                      int64_t stride, double *moments);

/// Sets `extrema` to the maximum of -x and the maximum of x. NaNs are ignored.
PetscErrorCode MfpLabelBinsFindExtrema(const MfpLabelBins *bins, const double *x, double extrema[2]);

/// Cell k of a histogram holds the x with floor((x - low) inverse_width) = k. The last also holds all larger
/// x.
typedef struct {
  double low, inverse_width;
  int64_t cell_count;
} MfpHistogramCells;

/// Sets masses [bin][cell] to the weights in each cell. The optional `factors` [local particles], from 0 to
/// 1, multiply the weights.
PetscErrorCode MfpLabelBinsCountCells(const MfpLabelBins *bins, const double *x, const double *factors,
                                      MfpHistogramCells cells, double *masses);

/// A panel as a labelled population. Series v has a standardized value x_v(t), and series u reads the graphon
/// mean m_u(t) = sum_v W(u, v) x_v(t) of the series that are present at time t.
///
/// A learned graphon has low rank, W(u, v) = sum_r phi_r(u) psi_r(v). The loadings psi are a constant and the
/// leading principal components of the panel; a network learns phi. The fields sum_v psi_r(v) x_v(t) then
/// cost O(series). A user's network gives W directly, and one field for each series.
#pragma once

#include "io/network/network.h"
#include "io/series/windows.h"
#include "io/text/names.h"
#include "kernels/real.h"
#include "tasks/forecast/features/layout.h"

/// Saved models store these numbers.
typedef enum : int64_t { MFP_PANEL_UNCOUPLED, MFP_PANEL_LEARNED, MFP_PANEL_NETWORK } MfpPanelCoupling;

constexpr int MFP_FIELD_BIN_COUNT = 5;

typedef struct {
  const MfpFeatureLayout *layout;
  MfpPanelCoupling coupling;
  int rank, channel_count, feature_count; ///< the fields of each coupled channel; the first targets
  int bin_count, bin_edges[MFP_FIELD_BIN_COUNT + 1];

  // The series of the training data, by label.
  MfpNames names;
  double *normalizations; ///< [labels][channel_count][2] the center and the scale
  double *loadings;       ///< [labels][rank]
  int64_t edge_count;
  double *network_edges; ///< [edge_count][3] the label that reads, the label that is read, and the weight

  // The current dataset.
  int *labels;           ///< [series_count] -1 for a series that was not in the training data
  int64_t *slot_offsets; ///< [series_count] the slot of time t is slot_offsets[series] + round(t)
  float *fields;         ///< [slots][channel_count][rank]; NaN where no other series is present
} MfpPanel;

/// Returns whether at least two series overlap in time, and the panel's time span is not mostly empty.
bool MfpPanelHasCommonTimes(const MfpDataset *data);

/// Creates a panel whose labels are `names`.
PetscErrorCode MfpPanelCreate(MfpPool pool, const MfpFeatureLayout *layout, MfpPanelCoupling coupling,
                              MfpList names, MfpPanel *panel);

/// Copies the edges of `network` between series of the panel, matched by name. Fails if there are none.
PetscErrorCode MfpPanelSetNetwork(MfpPanel *panel, MPI_Comm comm, const MfpNetwork *network);

/// Collective. Fits the normalizations and the loadings to the rows of `split`. The dataset's series must be
/// the labels.
PetscErrorCode MfpPanelFit(MfpPanel *panel, MPI_Comm comm, MfpSplit split);

/// Returns the bytes that MfpPanelAttach allocates for the layout's dataset.
double MfpPanelEstimateFieldBytes(const MfpPanel *panel);

/// Collective. Matches the series of the layout's dataset to the labels, and computes its fields in `pool`.
PetscErrorCode MfpPanelAttach(MfpPanel *panel, MfpPool pool, MPI_Comm comm);

/// Computes values [feature_count], which are 0 if no other series is present. Reads no time after the
/// origin.
void MfpPanelComputeFeatures(const MfpPanel *panel, const MfpWindow *window, MfpReal *values);

/// Returns the number of features of each coupled channel. They follow one indicator that any field is
/// present.
static inline int MfpPanelGetChannelFeatureCount(const MfpPanel *panel)
{
  return 1 + panel->rank * panel->bin_count;
}

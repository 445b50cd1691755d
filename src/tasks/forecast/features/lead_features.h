/// The features of one target row: the extrapolated components of the history, the lead, the calendar and the
/// known columns at that row. A model of them is shared by all leads, so it needs little data.
#pragma once

#include "tasks/forecast/features/decomposition.h"

/// The features before those of the periods, the calendar and the known columns.
constexpr int MFP_BASE_LEAD_FEATURE_COUNT = MFP_CANDIDATE_COUNT + 10;

/// Returns the number of features of the known columns, which are the last: 4 for a number, 1 for an
/// indicator.
static inline int MfpGetKnownFeatureCount(const MfpFeatureLayout *layout)
{
  int count = 0;
  for (int column = layout->column_count - layout->known_column_count; column < layout->column_count;
       column++)
    count += layout->columns[column].category < 0 ? 4 : 1;
  return count;
}

static inline int MfpGetLeadFeatureCount(const MfpFeatureLayout *layout)
{
  return MFP_BASE_LEAD_FEATURE_COUNT + 3 * (int)layout->config.period_count + layout->calendar_feature_count +
         MfpGetKnownFeatureCount(layout);
}

/// Computes the `forecasts` and `features` of a window's target row from its fitted `decomposition`.
/// `workspace` is [known_column_count].
MFP_SIMD_DECLARE(void, MfpComputeLeadFeatures, const MfpDecomposition *decomposition, const MfpWindow *window,
                 int row_offset, float *workspace, MfpLeadForecasts *forecasts, float *features);

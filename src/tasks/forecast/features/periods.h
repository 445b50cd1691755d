/// Seasonal periods, from the calendar and from the autocorrelation of the data.
#pragma once

#include "io/series/dataset.h"

/// Returns the time span of the longest series, in steps.
int MfpDatasetGetMaxLength(const MfpDataset *data);

/// Returns the calendar's shortest cycle in whole steps if it is at most `max_period`, and otherwise 1.
int MfpCalendarGetShortestPeriod(const MfpCalendar *calendar, int max_period);

/// Selects at most `max_count` increasing `periods` of at most `max_period` steps: the calendar's cycles that
/// the series are long enough to show, and then the dominant period of the rows before the test split.
PetscErrorCode MfpSelectPeriods(const MfpDataset *data, int max_period, int max_count, int *count,
                                int *periods);

/// Selects the columns that become channels, and their roles.
#pragma once

#include "io/series/raw/raw_data.h"

/// Finds the column `name`, ignoring case, or adds it with the role that the keys give it. With `is_unique`,
/// names that differ in case within one file are different columns.
PetscErrorCode MfpColumnsFindOrAdd(MfpRawData *raw, const char *name, bool is_unique, int *column);

/// Like MfpColumnsFindOrAdd, for a column that its format declares as a channel whatever its name and values.
PetscErrorCode MfpColumnsDeclare(MfpRawData *raw, const char *name, int *column);

/// Returns the index of the column `name`, preferring a case-sensitive match, or -1.
int MfpColumnsLookup(const MfpRawData *raw, const char *name);

/// Stores the column's values even without a role, since it may turn out to identify series.
void MfpColumnAssignSlot(MfpRawData *raw, MfpColumn *column);

/// Returns true if a key or a loaded model selects or excludes the column `name`.
bool MfpColumnsIsListed(const MfpRawData *raw, const char *name);

/// Returns true if `name` matches an item of `patterns`.
bool MfpListMatchesName(MfpList patterns, const char *name);

static inline void MfpExtremesAdd(MfpExtremes *extremes, double value)
{
  if (value >= extremes->second) return;
  if (value > extremes->first) extremes->second = value;
  else if (value == extremes->first) extremes->first_count++;
  else *extremes = (MfpExtremes){.first = value, .second = extremes->first, .first_count = 1};
}

/// Updates the column's statistics with a numeric cell.
static inline void MfpColumnCountNumber(MfpColumn *column, double value)
{
  column->number_count++;
  MfpExtremesAdd(&column->lowest, value);
  MfpExtremesAdd(&column->highest, -value);
  if (column->has_fractions) return;
  column->has_fractions = fabs(value) < 0x1p52 && value != (double)(int64_t)value;
  column->unit_step_count += fabs(value - column->previous_value) == 1;
  column->previous_value = value;
}

/// Updates the column's statistics with the non-numeric cell `text` at `location`. Sets `value` to a
/// placeholder, which is equal for equal texts.
PetscErrorCode MfpColumnCountText(MfpRawData *raw, MfpColumn *column, MfpLocation location, const char *text,
                                  double *value);

/// Returns the text of a `value` of a categorical column, which is a number or a placeholder.
const char *MfpColumnsGetCategoryName(const MfpRawData *raw, double value, char buffer[static 32]);

/// After reading, excludes text, counter, time-part, id and class-label columns, and checks that each key
/// matches a column.
PetscErrorCode MfpColumnsResolveRoles(MfpRawData *raw);

/// Formats the excluded columns and the reasons as a list for the log; nullptr if there are none.
PetscErrorCode MfpColumnsListExcluded(const MfpRawData *raw, const char **list);

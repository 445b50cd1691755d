/// One reader for each format of a network. Each appends the edges of one file.
#pragma once

#include "io/network/edges.h"

/// Detects the format of `source` from its first lines, and reads it into an empty `list`.
PetscErrorCode MfpEdgeListRead(MfpSource *source, MfpEdgeList *list);

/// `source` must be positioned at or before the %%MatrixMarket line.
PetscErrorCode MfpEdgeListReadMatrixMarket(MfpSource *source, MfpEdgeList *list);

/// Reads lines of two nodes, which may be tuples, and an optional weight or dictionary of attributes.
PetscErrorCode MfpEdgeListReadNetworkx(MfpSource *source, MfpEdgeList *list);

/// Reads a table of a source, a target and an optional weight. `is_konect` means that a KONECT banner has
/// declared the columns to be source, target, weight and time.
PetscErrorCode MfpEdgeListReadTable(MfpSource *source, bool is_konect, MfpEdgeList *list);

/// Returns true if `source` and `target` are conventional names of those two columns.
bool MfpAreEdgeColumnNames(const char *source, const char *target);

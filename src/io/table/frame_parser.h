/// Parses the rows of delimited text into a frame.
#pragma once

#include "io/table/frame.h"

/// Appends the remaining rows of the table's source to `frame`.
PetscErrorCode MfpFrameParseRows(MfpTable *table, MfpFrame *frame);

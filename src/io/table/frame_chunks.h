/// Parses delimited text into a frame, on all ranks if the file is large.
#pragma once

#include "io/table/frame.h"
#include "io/text/chunks.h"

/// On rank 0, creates a frame of the table's rows, whose cells belong to a child of `cell_parent`. The other
/// ranks of `comm` must be in MfpChunksServe.
PetscErrorCode MfpFrameParse(MfpPool cell_parent, MPI_Comm comm, MfpTable *table, MfpFrame *frame);

/// On another rank, parses its chunks of `table`, which it has opened as rank 0 has.
PetscErrorCode MfpFrameServe(MfpChunkServer *server, MfpTable *table);

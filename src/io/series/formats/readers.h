/// One reader for each format. Each appends the series of one file.
#pragma once

#include "io/series/raw/raw_data.h"
#include "io/table/frame.h"
#include "io/text/chunks.h"

/// Reads data.path and data.test_path, selecting each file's reader by its extension.
PetscErrorCode MfpRawDataReadFiles(MfpRawData *raw);

/// Collective. The ranks other than 0 call this during MfpRawDataReadFiles, until MfpChunksStopServers.
PetscErrorCode MfpServeFileReader(MPI_Comm comm, const MfpDataSettings *settings);

/// Reads raw->table.
PetscErrorCode MfpReadInputTable(MfpRawData *raw);

/// Parses the rows of `table`, with the other ranks of `comm`, and reads them as a frame.
PetscErrorCode MfpReadTable(MfpRawData *raw, MPI_Comm comm, MfpTable *table);

/// Reads a wide, long or transposed frame, and releases its cells.
PetscErrorCode MfpReadFrame(MfpRawData *raw, MfpFrame *frame);

/// Reads the frame if its rows are series and its columns are times, and sets `is_transposed` accordingly.
PetscErrorCode MfpReadTransposedFrame(MfpRawData *raw, MfpFrame *frame, bool *is_transposed);

/// Reads delimited text.
PetscErrorCode MfpReadDelimited(MfpRawData *raw, MfpSource *source);

PetscErrorCode MfpReadTs(MfpRawData *raw, MfpSource *source);
PetscErrorCode MfpReadTsf(MfpRawData *raw, MfpSource *source);
PetscErrorCode MfpReadArff(MfpRawData *raw, MfpSource *source);
PetscErrorCode MfpReadHdf5(MfpRawData *raw, const char *path);

/// On a rank other than 0, these parse its chunks of the file that MfpReadDelimited or MfpReadTs reads.
PetscErrorCode MfpServeDelimited(MfpChunkServer *server, MfpSource *source, const MfpDataSettings *settings);
PetscErrorCode MfpServeTs(MfpChunkServer *server, MfpSource *source, const MfpDataSettings *settings);

/// Generates the data of builtin:NAME.
PetscErrorCode MfpReadBuiltin(MfpRawData *raw, const char *name);

/// Reads raw->arrays, whose times are on the axis of a loaded model's `calendar`.
PetscErrorCode MfpReadArrays(MfpRawData *raw, const MfpCalendar *calendar);

/// Parses a large text file on all ranks. The file is divided at line starts into chunks. The other ranks
/// parse theirs into arrays, which rank 0 appends in order. Rank 0 itself parses any chunk whose rank cannot
/// see the file, met an error, or started inside a quoted cell, so the result and any error are the same on
/// any rank count.
#pragma once

#include "io/text/source.h"

enum { MFP_CHUNK_ARRAY_COUNT = 5 };

/// A parsed chunk, in a layout that its format defines.
typedef struct {
  void *arrays[MFP_CHUNK_ARRAY_COUNT];
  int64_t byte_counts[MFP_CHUNK_ARRAY_COUNT];
} MfpParsedChunk;

#define MFP_SET_CHUNK_ARRAY(chunk, index, pointer, count) \
  ((chunk)->arrays[index] = (pointer), (chunk)->byte_counts[index] = (count) * (int64_t)sizeof *(pointer))

typedef struct {
  /// Parses the remaining lines of the source into the result.
  PetscErrorCode (*parse)(void *context);
  /// Appends a chunk that follows the source's current line. Sets `is_accepted` unless it contradicts the
  /// result.
  PetscErrorCode (*append)(void *context, const MfpParsedChunk *chunk, bool *is_accepted);
  void *context;
} MfpChunkConsumer;

/// On rank 0, reads the rest of `source`. The other ranks of `comm` must be in MfpChunksServe.
PetscErrorCode MfpChunksRead(MPI_Comm comm, MfpSource *source, MfpChunkConsumer consumer);

typedef struct MfpChunkServer MfpChunkServer;

/// Collective. The ranks other than 0 call MfpChunksServe, which returns when rank 0 calls
/// MfpChunksStopServers. For each large file, `open` reads the header as rank 0 does, and calls
/// MfpChunkServerRun.
PetscErrorCode MfpChunksServe(MPI_Comm comm, const char *encoding,
                              PetscErrorCode (*open)(MfpChunkServer *, MfpSource *, const void *),
                              const void *context);
PetscErrorCode MfpChunksStopServers(MPI_Comm comm);

/// Positions the source at each of this rank's chunks, and sends what `parse` makes of its lines.
PetscErrorCode MfpChunkServerRun(MfpChunkServer *server, PetscErrorCode (*parse)(void *, MfpParsedChunk *),
                                 void *context);
